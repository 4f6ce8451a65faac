//! Ranks and quantiles, looked up in sorted tables for many rows at once.

use std::hint::select_unpredictable;

use crate::Result;
use crate::runtime::memory;

/// The number of binary searches that are interleaved.
const BATCH_SIZE: usize = 64;

/// Sorted lists of equal length, concatenated.
#[derive(Clone, Copy)]
pub struct SortedLists<'a, T> {
    pub items: &'a [T],
    pub len: usize,
}

impl<T: Copy + PartialOrd> SortedLists<'_, T> {
    #[inline(always)]
    pub fn get(&self, list: usize, index: usize) -> T {
        self.items[list * self.len + index]
    }

    /// Counts the items of each row's list that are at most the row's value. NaN gives 0.
    ///
    /// The searches are interleaved, so that their loads overlap.
    pub fn count_up_to(&self, mut lists: impl Iterator<Item = usize>, values: &[T]) -> Vec<usize> {
        let mut counts = vec![0; values.len()];
        for (counts, values) in counts.chunks_mut(BATCH_SIZE).zip(values.chunks(BATCH_SIZE)) {
            let mut starts = [self.items.as_ptr(); BATCH_SIZE];
            for (start, list) in starts[..values.len()].iter_mut().zip(&mut lists) {
                *start = self.items[list * self.len..][..self.len].as_ptr();
            }
            // Each row's count lies from its cursor to `remaining` items later.
            let mut cursors = starts;
            let mut remaining = self.len;
            while remaining > 0 {
                let steps = [remaining.div_ceil(2), (remaining / 2).div_ceil(2)];
                let rows = cursors.iter_mut().zip(values);
                // SAFETY: `remaining` items from each cursor on can be read, and the steps sum to
                // no more.
                unsafe {
                    match steps {
                        [step, 0] => {
                            rows.for_each(|(cursor, value)| advance_cursor(cursor, value, [step]))
                        }
                        _ => rows.for_each(|(cursor, value)| advance_cursor(cursor, value, steps)),
                    }
                }
                remaining /= 4;
            }
            for ((count, cursor), start) in counts.iter_mut().zip(cursors).zip(starts) {
                *count = (cursor.addr() - start.addr()) / size_of::<T>();
            }
        }
        counts
    }
}

/// Advances `cursor` by each step that passes no item above `value`.
///
/// # Safety
///
/// No step is 0, and as many items as the steps add up to can be read from `cursor` on.
#[inline(always)]
unsafe fn advance_cursor<T: PartialOrd, const N: usize>(
    cursor: &mut *const T,
    value: &T,
    steps: [usize; N],
) {
    *cursor = steps.into_iter().fold(*cursor, |cursor, step| {
        let next = cursor.wrapping_add(step);
        // SAFETY: the caller guarantees that the item before `next` can be read.
        select_unpredictable(unsafe { &*next.sub(1) } <= value, next, cursor)
    });
}

/// How many of some sorted items are at most each value.
pub fn count_up_to<T: Copy + PartialOrd>(items: &[T], values: &[T]) -> Vec<usize> {
    SortedLists { items, len: items.len() }.count_up_to(std::iter::repeat(0), values)
}

/// Truncates `position` to an integer in `0..=max_index`. NaN gives 0.
#[inline(always)]
pub fn clamp_to_index(position: f64, max_index: u32) -> usize {
    let position = if position > 0.0 { position } else { 0.0 };
    let position = if position < max_index.into() { position } else { max_index.into() };
    // SAFETY: it lies from 0 to `max_index`. A cast would check that again, which takes longer.
    unsafe { position.to_int_unchecked::<i64>() as usize }
}

/// An index that shortens searches in sorted lists, which may be padded with infinity: a grid of
/// equal buckets, and the number of items of each list below each bucket.
pub struct GridIndex<'a> {
    lists: SortedLists<'a, f64>,
    origin: f64,
    scale: f64,
    counts_below: Vec<u16>,
    /// No list has more items than this in one bucket.
    window: usize,
}

impl<'a> GridIndex<'a> {
    const BUCKET_COUNT: usize = 2048;
    /// The number of items at each end of a list that may lie outside the grid.
    const OUTLIER_COUNT: usize = 2;
    /// The number of items that are compared at once.
    const MIN_WINDOW: usize = 4;

    /// Returns `None` if `search_count` searches would not amortize building it.
    pub fn new(lists: SortedLists<'a, f64>, search_count: usize) -> Result<Option<Self>> {
        let list_count = lists.items.len() / lists.len;
        if !(16..=u16::MAX.into()).contains(&lists.len)
            || search_count < list_count * Self::BUCKET_COUNT
        {
            return Ok(None);
        }
        let iter_finite = || {
            let all_lists = lists.items.chunks_exact(lists.len);
            all_lists.map(|list| &list[..list.partition_point(|item| item.is_finite())])
        };
        let iter_inner = || {
            iter_finite().flat_map(|list| {
                list.iter().skip(Self::OUTLIER_COUNT).rev().skip(Self::OUTLIER_COUNT)
            })
        };
        let origin = iter_inner().copied().fold(f64::INFINITY, f64::min);
        let scale =
            Self::BUCKET_COUNT as f64 / (iter_inner().copied().fold(origin, f64::max) - origin);
        if !(scale.is_finite() && scale > 0.0) {
            return Ok(None);
        }
        let mut grid_index = Self { lists, origin, scale, counts_below: Vec::new(), window: 0 };
        let mut counts_below = memory::try_zeros::<u16>(list_count * Self::BUCKET_COUNT)?;
        let (per_list, _) = counts_below.as_chunks_mut::<{ GridIndex::BUCKET_COUNT }>();
        for (sizes, list) in per_list.iter_mut().zip(iter_finite()) {
            list.iter().for_each(|&item| sizes[grid_index.find_bucket(item)] += 1);
        }
        grid_index.window =
            counts_below.iter().copied().map(usize::from).fold(Self::MIN_WINDOW, usize::max);
        for sizes in counts_below.as_chunks_mut::<{ GridIndex::BUCKET_COUNT }>().0 {
            let mut cumulative = 0;
            let max_start = (lists.len - grid_index.window) as u16;
            sizes.iter_mut().for_each(|size| {
                (*size, cumulative) = (max_start.min(cumulative), cumulative + *size)
            });
        }
        Ok(Some(Self { counts_below, ..grid_index }))
    }

    #[inline(always)]
    fn find_bucket(&self, value: f64) -> usize {
        clamp_to_index((value - self.origin) * self.scale, Self::BUCKET_COUNT as u32 - 1)
    }

    /// How many items of a list are at most a finite value.
    #[inline(always)]
    pub fn count_up_to(&self, list: usize, value: f64) -> usize {
        let start =
            usize::from(self.counts_below[list * Self::BUCKET_COUNT + self.find_bucket(value)]);
        let window = &self.lists.items[list * self.lists.len + start..][..self.window];
        start
            + match window.first_chunk::<{ GridIndex::MIN_WINDOW }>() {
                Some(items) if self.window == Self::MIN_WINDOW => {
                    items.iter().filter(|&&item| item <= value).count()
                }
                _ => window.partition_point(|&item| item <= value),
            }
    }
}

/// Interpolates linearly from `low` to `high`.
#[inline(always)]
pub fn lerp(low: f64, high: f64, fraction: f64) -> f64 {
    low + fraction * (high - low)
}

/// Linear interpolation that stays between `start` and `end`, and does not overflow.
#[inline(always)]
pub fn interpolate(start: f64, end: f64, fraction: f64) -> f64 {
    let (low, high) = if start < end { (start, end) } else { (end, start) };
    let value = (1.0 - fraction) * start + fraction * end;
    if value < low {
        low
    } else if value > high {
        high
    } else {
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_up_to_matches_a_linear_scan() {
        for len in 0..20 {
            let items: Vec<f64> = (0..2 * len).map(|index| (index / 3) as f64).collect();
            let values = [-1.0, 0.0, 0.5, 2.0, 5.0, 9.0, 99.0, f64::NAN];
            for list in 0..2 {
                let list_items = &items[list * len..][..len];
                let expected =
                    values.map(|value| list_items.iter().filter(|&&item| item <= value).count());
                let lists = SortedLists { items: &items, len };
                assert_eq!(lists.count_up_to(std::iter::repeat(list), &values), expected);
            }
        }
    }

    #[test]
    fn grid_index_matches_binary_search() {
        for power in [1, 3, 15] {
            let mut items = Vec::from_iter((-100..100).map(|index| f64::from(index).powi(power)));
            items[170..].fill(f64::INFINITY);
            let lists = SortedLists { items: &items, len: 100 };
            let grid_index = GridIndex::new(lists, usize::MAX).unwrap().unwrap();
            let values =
                Vec::from_iter((-300..300).map(|half| (f64::from(half) / 2.0).powi(power)));
            for list in 0..2 {
                let actual =
                    Vec::from_iter(values.iter().map(|&value| grid_index.count_up_to(list, value)));
                assert_eq!(actual, lists.count_up_to(std::iter::repeat(list), &values));
            }
        }
    }
}
