//! Parallel folds whose results do not depend on the thread count.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::memory;
use crate::{Error, Result};

static THREAD_COUNT: AtomicUsize = AtomicUsize::new(1);
static INTERRUPT_CHECK: OnceLock<fn() -> bool> = OnceLock::new();

pub fn get_thread_count() -> usize {
    THREAD_COUNT.load(Relaxed)
}

pub fn set_thread_count(count: usize) {
    THREAD_COUNT.store(count.max(1), Relaxed);
}

/// Installs the function that long jobs call, on their calling thread, to detect an interrupt.
pub fn set_interrupt_check(check: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| check);
}

/// Returns `Error::Interrupted` if an interrupt is pending. It is cheap enough to call every few
/// microseconds.
pub(crate) fn poll_interrupt() -> Result<()> {
    thread_local!(static LAST_POLL: Cell<Instant> = Cell::new(Instant::now()));
    if LAST_POLL.get().elapsed() > Duration::from_millis(100) {
        LAST_POLL.set(Instant::now());
        let is_worker = rayon::current_thread_index().is_some();
        if !is_worker && INTERRUPT_CHECK.get().is_some_and(|check| check()) {
            return Err(Error::Interrupted);
        }
    }
    Ok(())
}

/// Splits `rows` into consecutive ranges of length `size`. The last may be shorter.
pub fn split_range(rows: Range<usize>, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let end = rows.end;
    rows.step_by(size).map(move |start| start..end.min(start + size))
}

/// Runs `work` on every item and passes the results to `merge` in the order of the items.
///
/// Each thread keeps one `Scratch` between its items. The first error in item order is returned.
pub fn fold<Item, Scratch: Default, Part: Send>(
    items: impl ExactSizeIterator<Item = Item> + Send,
    work: impl Fn(&mut Scratch, Item) -> Result<Part> + Sync,
    merge: impl FnMut(Part) -> Result<()> + Send,
) -> Result<()> {
    let worker_count = get_thread_count().min(items.len()).saturating_sub(1);
    let Some(pool) = (worker_count > 0).then(get_pool).flatten() else {
        return fold_sequentially(items, work, merge);
    };

    let queue = Mutex::new(Some(items.enumerate()));
    let merger = Mutex::new(OrderedMerger {
        next_index: 0,
        pending: BTreeMap::new(),
        merge,
        result: Ok(()),
    });
    let run = || {
        let mut scratch = Scratch::default();
        let take_item = || lock(&queue).as_mut()?.next();
        while let Some((index, item)) = take_item() {
            let poll_result = poll_interrupt();
            let part = poll_result.clone().and_then(|()| work(&mut scratch, item));
            if !lock(&merger).accept(index, part) || poll_result.is_err() {
                *lock(&queue) = None;
                return poll_result;
            }
        }
        Ok(())
    };
    run_on_pool(&pool, worker_count, &run)?;
    lock(&merger).result.clone()
}

pub fn for_each<Item, Scratch: Default>(
    items: impl ExactSizeIterator<Item = Item> + Send,
    work: impl Fn(&mut Scratch, Item) -> Result<()> + Sync,
) -> Result<()> {
    fold(items, work, Ok)
}

/// Collects the result of `work` for every item. With a small `row_count`, it runs on the calling
/// thread only.
pub fn map<Item, Part: Send>(
    items: impl ExactSizeIterator<Item = Item> + Send,
    row_count: usize,
    work: impl Fn(Item) -> Result<Part> + Sync,
) -> Result<Vec<Part>> {
    let mut parts = memory::try_with_capacity(items.len())?;
    let push_part = |part| {
        parts.push(part);
        Ok(())
    };
    if row_count < 8192 {
        fold_sequentially(items, |(): &mut (), item| work(item), push_part)?;
    } else {
        fold(items, |(): &mut (), item| work(item), push_part)?;
    }
    Ok(parts)
}

/// [`fold`] on the calling thread alone.
fn fold_sequentially<Item, Scratch: Default, Part>(
    mut items: impl Iterator<Item = Item>,
    work: impl Fn(&mut Scratch, Item) -> Result<Part>,
    mut merge: impl FnMut(Part) -> Result<()>,
) -> Result<()> {
    let mut scratch = Scratch::default();
    items.try_for_each(|item| {
        poll_interrupt()?;
        merge(work(&mut scratch, item)?)
    })
}

/// Buffers the parts that finish early, and merges each as soon as all earlier ones are merged.
struct OrderedMerger<Part, Merge> {
    next_index: usize,
    pending: BTreeMap<usize, Result<Part>>,
    merge: Merge,
    result: Result<()>,
}

impl<Part, Merge: FnMut(Part) -> Result<()>> OrderedMerger<Part, Merge> {
    /// Returns whether the job should continue.
    fn accept(&mut self, index: usize, part: Result<Part>) -> bool {
        self.pending.insert(index, part);
        while self.result.is_ok()
            && let Some(part) = self.pending.remove(&self.next_index)
        {
            self.result = part.and_then(&mut self.merge);
            self.next_index += 1;
        }
        self.result.is_ok()
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread of this job panicked")
}

type Job<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// Runs `job` on this thread, and on up to `worker_count` workers that become idle before it
/// returns.
///
/// A rayon scope would also wait for the workers that are asleep or busy with another job.
fn run_on_pool(pool: &ThreadPool, worker_count: usize, job: Job) -> Result<()> {
    // SAFETY: workers use the job only under the slot's read lock, and `JobGuard` removes the job
    // under the write lock before this function returns or unwinds.
    let borrowed_job = unsafe { std::mem::transmute::<Job, Job<'static>>(job) };
    let shared = Arc::new((RwLock::new(Some(borrowed_job)), Mutex::new(None)));
    let (job_slot, panic) = &*shared;
    let guard = JobGuard(job_slot);
    for _ in 0..worker_count {
        let shared = Arc::clone(&shared);
        pool.spawn(move || {
            let (job_slot, panic) = &*shared;
            if let Ok(job_slot) = job_slot.try_read()
                && let Some(job) = *job_slot
                && let Err(payload) = catch_unwind(AssertUnwindSafe(job))
            {
                *lock(panic) = Some(payload);
            }
        });
    }
    let result = job();
    drop(guard);
    lock(panic).take().map_or(result, |payload| resume_unwind(payload))
}

/// When dropped, waits for the workers that started the job, and removes it so that no other can.
struct JobGuard<'a>(&'a RwLock<Option<Job<'static>>>);

impl Drop for JobGuard<'_> {
    fn drop(&mut self) {
        // Spin briefly: blocking and waking would take longer than the workers' last items.
        let finished = Instant::now();
        while self.0.try_write().is_err() && finished.elapsed() < Duration::from_micros(300) {
            std::thread::yield_now();
        }
        *self.0.write().expect("the write lock is never held during a panic") = None;
    }
}

/// Returns this process's thread pool, or `None` if the job must run sequentially.
fn get_pool() -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    // Never wait: after a fork, the lock may belong to a thread that no longer exists.
    let mut slot = POOL.try_lock().ok()?;
    let process_id = std::process::id();
    let size = get_thread_count() - 1;
    // A forked child has none of its parent's threads, and must not try to stop them.
    std::mem::forget(slot.take_if(|(owner, _)| *owner != process_id));
    if slot.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() != size) {
        // A thread aborts if it gets its stack and then no heap, which glibc maps 64 MiB at a time.
        memory::probe_allocation(size.saturating_mul(4 << 20).saturating_add(64 << 20)).ok()?;
        let builder = ThreadPoolBuilder::new().thread_name(|index| format!("evenhand-{index}"));
        *slot = Some((process_id, Arc::new(builder.num_threads(size).build().ok()?)));
    }
    slot.as_ref().map(|(_, pool)| Arc::clone(pool))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_keeps_item_order_and_returns_the_first_error() {
        set_thread_count(4);
        let sleep_if_even = |item: usize| {
            std::thread::sleep(Duration::from_micros(200 * (1 - item as u64 % 2)));
            Ok(item)
        };
        assert_eq!(map(0..100, usize::MAX, sleep_if_even), Ok((0..100).collect()));

        let fail_from_ten = |item| match sleep_if_even(item)? {
            0..10 => Ok(()),
            bytes => Err(Error::OutOfMemory { bytes }),
        };
        assert_eq!(map(0..100, usize::MAX, fail_from_ten), Err(Error::OutOfMemory { bytes: 10 }));
    }

    fn make_single_worker_pool() -> ThreadPool {
        ThreadPoolBuilder::new().num_threads(1).build().unwrap()
    }

    #[test]
    fn run_on_pool_does_not_wait_for_a_busy_worker() {
        let pool = make_single_worker_pool();
        let (release, receiver) = std::sync::mpsc::channel();
        pool.spawn(move || receiver.recv().unwrap());
        let run_count = AtomicUsize::new(0);
        let count_run = || {
            run_count.fetch_add(1, Relaxed);
            Ok(())
        };
        assert_eq!(run_on_pool(&pool, 1, &count_run), Ok(()));
        release.send(()).unwrap();
        // The worker reaches the emptied job slot before it runs this closure.
        assert_eq!(pool.install(|| run_count.load(Relaxed)), 1);
    }

    #[test]
    #[should_panic(expected = "in the worker")]
    fn run_on_pool_propagates_a_worker_panic() {
        let barrier = std::sync::Barrier::new(2);
        let _ = run_on_pool(&make_single_worker_pool(), 1, &|| {
            barrier.wait();
            assert!(rayon::current_thread_index().is_none(), "in the worker");
            Ok(())
        });
    }
}
