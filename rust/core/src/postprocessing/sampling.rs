//! Downsampling of curves and candidate lists.

/// Returns at most `count` of `items`, evenly spaced from the first to the last.
pub fn sample_evenly<T: Copy>(items: &[T], count: usize) -> Vec<T> {
    let count = count.min(items.len());
    (0..count).map(|index| items[index * (items.len() - 1) / (count - 1).max(1)]).collect()
}
