//! Vectorized quicksort of integers, with sorting networks for short slices.

use fearless_simd::{dispatch, mask64x8, prelude::*, u64x8};
use fearless_simd_macros::simd;

use super::panel::has_wide_registers;
use super::{LANES, get_level, transpose};

/// The maximum number of keys for a sorting network. They fill half of the registers.
const MAX_NETWORK_KEYS: usize = 16 * LANES;
/// The number of keys read at a time. It is large to amortize the unpredictable branch that chooses
/// which end to read.
const STRIDE: usize = MAX_NETWORK_KEYS / 2;

pub fn sort(keys: &mut [u64]) {
    // Limit the recursion depth, so that bad pivots cannot cause quadratic time.
    let depth = 2 * keys.len().max(1).ilog2();
    dispatch!(get_level(), simd => quicksort(simd, keys, depth));
}

#[simd]
fn quicksort<S: Simd>(simd: S, keys: &mut [u64], depth: u32) {
    // Narrower registers cannot compress a vector in one instruction, and gain nothing.
    if !has_wide_registers::<S>() || depth == 0 {
        return keys.sort_unstable();
    }
    if keys.len() <= MAX_NETWORK_KEYS {
        return match keys.len().div_ceil(LANES) {
            0..=4 => sort_with_network::<S, 4>(simd, keys),
            5..=8 => sort_with_network::<S, 8>(simd, keys),
            _ => sort_with_network::<S, 16>(simd, keys),
        };
    }
    let median = |a: u64, b: u64, c: u64| a.min(b).max(a.max(b).min(c));
    let step = keys.len() / 9;
    let median_of_three =
        |index: usize| median(keys[index], keys[index + 3 * step], keys[index + 6 * step]);
    let pivot = median(
        median_of_three(step / 2),
        median_of_three(3 * step / 2),
        median_of_three(5 * step / 2),
    );
    let mut split = partition(simd, keys, pivot);
    if split < keys.len() {
        quicksort(simd, &mut keys[split..], depth - 1);
    } else if pivot > 0 {
        // The pivot is the largest key. Split off all keys that equal it, which need no sorting.
        split = partition(simd, keys, pivot - 1);
    } else {
        return;
    }
    quicksort(simd, &mut keys[..split], depth - 1);
}

/// Moves the keys up to `pivot` to the front, and counts them.
#[inline(always)]
fn partition<S: Simd>(simd: S, keys: &mut [u64], pivot: u64) -> usize {
    // Saving the keys at both ends frees space to write whole vectors there.
    let len = keys.len();
    let remainder = keys.len() % STRIDE;
    let mut saved_keys = [0; 3 * STRIDE];
    saved_keys[..STRIDE].copy_from_slice(&keys[len - STRIDE..]);
    saved_keys[STRIDE..].copy_from_slice(&keys[..2 * STRIDE]);
    let mut unread = STRIDE + remainder..len - STRIDE;
    let mut unwritten = 0..len;

    let partition_vector = {
        #[inline(always)]
        |keys: &mut [u64], unwritten: &mut std::ops::Range<usize>, vector: u64x8<S>| {
            let low = vector.simd_le(pivot);
            let partitioned = vector.compress_merge(low, vector.compress(!low).reverse());
            partitioned.store_slice(&mut keys[unwritten.start..][..LANES]);
            partitioned.store_slice(&mut keys[unwritten.end - LANES..][..LANES]);
            let count = low.to_bitmask().count_ones() as usize;
            *unwritten = unwritten.start + count..unwritten.end + count - LANES;
        }
    };
    while !unread.is_empty() {
        let from_front = unread.start - unwritten.start <= unwritten.end - unread.end;
        let first = if from_front { unread.start } else { unread.end - STRIDE };
        unread = if from_front { first + STRIDE..unread.end } else { unread.start..first };
        for vector in load_vectors::<S, { STRIDE / LANES }>(simd, &keys[first..]) {
            partition_vector(keys, &mut unwritten, vector);
        }
    }
    let (vectors, tail_keys) = saved_keys[..2 * STRIDE + remainder].as_chunks::<LANES>();
    for &key in tail_keys {
        (keys[unwritten.start], keys[unwritten.end - 1]) = (key, key);
        unwritten =
            unwritten.start + usize::from(key <= pivot)..unwritten.end - usize::from(key > pivot);
    }
    for vector in vectors {
        partition_vector(keys, &mut unwritten, u64x8::load_array_ref(simd, vector));
    }
    unwritten.start
}

#[inline(always)]
fn load_vectors<S: Simd, const N: usize>(simd: S, keys: &[u64]) -> [u64x8<S>; N] {
    let mut vectors = [u64x8::splat(simd, 0); N];
    for (vector, keys) in vectors.iter_mut().zip(keys[..N * LANES].as_chunks().0) {
        *vector = u64x8::load_array_ref(simd, keys);
    }
    vectors
}

/// Batcher's bitonic sort in `N` vectors. Consecutive indices are in consecutive vectors, so that
/// most comparisons need no shuffle.
#[simd]
fn sort_with_network<S: Simd, const N: usize>(simd: S, keys: &mut [u64]) {
    let mut padded = [[u64::MAX; LANES]; N];
    padded.as_flattened_mut()[..keys.len()].copy_from_slice(keys);
    let mut vectors = load_vectors::<S, N>(simd, padded.as_flattened());
    macro_rules! merges {
        ($([$mirror:literal $(, $distance:literal)*])*) => {$(
            if $mirror < N * LANES {
                compare_exchange::<S, N, $mirror>(simd, &mut vectors);
                $(compare_exchange::<S, N, $distance>(simd, &mut vectors);)*
            }
        )*};
    }
    merges!([1] [3, 1] [7, 2, 1] [15, 4, 2, 1] [31, 8, 4, 2, 1] [63, 16, 8, 4, 2, 1]);
    merges!([127, 32, 16, 8, 4, 2, 1]);
    for (vector, keys) in transpose(vectors).into_iter().zip(&mut padded) {
        vector.store_array(keys);
    }
    keys.copy_from_slice(&padded.as_flattened()[..keys.len()]);
}

/// Orders each pair of keys whose indices differ in the bits `FLIP`.
#[inline(always)]
fn compare_exchange<S: Simd, const N: usize, const FLIP: usize>(
    simd: S,
    vectors: &mut [u64x8<S>; N],
) {
    let previous = *vectors;
    let vector_mask = FLIP % N;
    let lane_mask = FLIP / N % LANES;
    let first_lanes =
        (0..LANES).fold(0, |bits, lane| bits | u64::from(lane < lane ^ lane_mask) << lane);
    for (index, vector) in vectors.iter_mut().enumerate() {
        let other = u64x8::from_fn(simd, |lane| previous[index ^ vector_mask][lane ^ lane_mask]);
        let first = if lane_mask > 0 || index > index ^ vector_mask { first_lanes } else { 0xff };
        *vector = mask64x8::from_bitmask(simd, first).select(vector.min(other), vector.max(other));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::UniformSampler;

    #[test]
    fn sort_matches_the_standard_library() {
        let random = |row: u64| UniformSampler::new(0).draw_uniform(row).to_bits();
        let patterns: [&dyn Fn(u64) -> u64; 6] = [
            &random,
            &|row| random(row) >> 9 & 3,
            &|row| u64::MAX - (random(row) >> 9 & 1),
            &|row| row,
            &|row| row.abs_diff(200),
            &|_| 0,
        ];
        for pattern in patterns {
            for len in (0..600).chain([10_007]) {
                let mut keys: Vec<u64> = (0..len).map(pattern).collect();
                let mut expected = keys.clone();
                expected.sort_unstable();
                sort(&mut keys);
                assert_eq!(keys, expected);
            }
        }
    }
}
