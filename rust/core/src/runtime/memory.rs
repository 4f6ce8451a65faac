//! Fallible allocation, for sizes that grow with the input: these return an error where `vec!`
//! would abort.

use std::hash::Hash;
use std::hint::black_box;

use foldhash::HashMap;

use crate::{Error, Result};

/// Returns an empty vector with capacity for `len` items.
pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let mut items = Vec::<T>::new();
    items.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes })?;
    #[cfg(target_os = "linux")]
    advise_huge_pages(items.as_mut_ptr().cast(), bytes);
    Ok(items)
}

pub fn try_filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut items = try_with_capacity(len)?;
    items.resize(len, value);
    Ok(items)
}

pub fn try_zeros<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    try_filled(len, T::default())
}

/// Collects an iterator that knows a bound on its length.
pub fn try_collect<T>(items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut collected = try_with_capacity(
        items.size_hint().1.expect("the iterator must have an upper size bound"),
    )?;
    collected.extend(items);
    Ok(collected)
}

pub fn try_copy<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    try_collect(items.iter().copied())
}

pub fn try_push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    items.try_reserve(1).map_err(|_| Error::OutOfMemory { bytes: 2 * size_of_val(&items[..]) })?;
    items.push(item);
    Ok(())
}

/// Inserts a key that `map` does not have.
pub fn try_insert<K: Eq + Hash, V>(map: &mut HashMap<K, V>, key: K, value: V) -> Result<()> {
    let bytes = 2 * map.len() * size_of::<(K, V)>();
    map.try_reserve(1).map_err(|_| Error::OutOfMemory { bytes })?;
    map.insert(key, value);
    Ok(())
}

/// Fails unless `bytes` can be allocated now. Call it before code that aborts when out of memory.
pub fn probe_allocation(bytes: usize) -> Result<()> {
    // An allocation that nothing uses may be optimized away.
    try_with_capacity::<u8>(bytes).map(|allocation| drop(black_box(allocation)))
}

/// Faulting in 4 KiB pages costs more than most passes over them.
#[cfg(target_os = "linux")]
fn advise_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= 2 * HUGE_PAGE {
        let offset = start.align_offset(HUGE_PAGE);
        // SAFETY: the range lies inside the allocation, and this advice changes no contents.
        unsafe { libc::madvise(start.add(offset).cast(), bytes - offset, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn try_zeros_returns_an_error_for_an_impossible_size() {
        assert_eq!(try_zeros::<u64>(1 << 58), Err(Error::OutOfMemory { bytes: 1 << 61 }));
    }
}
