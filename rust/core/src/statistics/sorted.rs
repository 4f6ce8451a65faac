//! Rows split by group and label, sorted once, and then swept in order of value.

use std::array;

use super::confusion::{LABEL_COUNT, UNLABELED, WeightSums};
use crate::Result;
use crate::data::codes::{Codes, MISSING, Subgroups};
use crate::runtime::{memory, parallel};
use crate::simd::sort::sort;

/// Rows with a score. Those whose group is `MISSING`, or whose weight is 0, are excluded.
#[derive(Clone, Copy)]
pub struct ScoredRows<'a> {
    pub scores: &'a [f64],
    pub groups: Codes<'a>,
    /// Any or all of them may be `UNLABELED`.
    pub labels: Codes<'a>,
    pub weights: Option<&'a [f64]>,
}

/// One value for each label in each of `N` sets of rows.
pub type ByLabel<T, const N: usize> = [[T; LABEL_COUNT]; N];

/// An integer that sorts as `value` does.
#[inline(always)]
fn encode_key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits(); // Adding 0 turns -0 into 0.
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

#[inline(always)]
fn decode_key(key: u64) -> f64 {
    f64::from_bits(key ^ ((!key as i64 >> 63) as u64 | 1 << 63))
}

/// One sorted run for each group, part and label.
pub struct SortedRuns {
    keys: Vec<u64>,
    /// If weighted: for each row, the weight sums of its run up to and including it.
    cumulative_weights: Vec<WeightSums>,
    /// Where each run starts, and where the last one ends.
    starts: Vec<usize>,
    part_count: usize,
}

impl SortedRuns {
    /// `classify_score` returns a score's part, below `part_count`, and the value to sort by.
    pub fn new(
        rows: ScoredRows,
        part_count: usize,
        classify_score: impl Fn(f64) -> (usize, f64) + Sync,
    ) -> Result<Self> {
        let Some(weights) = rows.weights else {
            let (keys, starts) = sort_runs(rows, part_count, classify_score, |_, key| key, sort)?;
            return Ok(Self { keys, cumulative_weights: Vec::new(), starts, part_count });
        };
        // The weight is the secondary sort key, so that no sum depends on the input order.
        let pack_pair =
            |row: usize, key| u128::from(key) << 64 | u128::from(weights[row].to_bits());
        let (pairs, starts) =
            sort_runs(rows, part_count, classify_score, pack_pair, <[u128]>::sort_unstable)?;
        let keys = memory::try_collect(pairs.iter().map(|pair| (pair >> 64) as u64))?;
        let mut cumulative_weights = memory::try_with_capacity(pairs.len())?;
        for run in starts.windows(2) {
            // Kahan summation: the rounding error of a long run could otherwise decide a
            // constraint.
            let mut sum = WeightSums::default();
            let mut compensation = WeightSums::default();
            cumulative_weights.extend(pairs[run[0]..run[1]].iter().map(|&pair| {
                let added = WeightSums::from_weight(f64::from_bits(pair as u64)) - compensation;
                let previous = sum;
                sum = previous + added;
                compensation = sum - previous - added;
                sum
            }));
        }
        Ok(Self { keys, cumulative_weights, starts, part_count })
    }

    pub fn row_count(&self) -> usize {
        self.keys.len()
    }

    pub fn group_count(&self) -> usize {
        self.starts.len() / (LABEL_COUNT * self.part_count)
    }

    /// The distinct values of all runs together, in ascending order.
    pub fn collect_distinct(&self) -> Result<Vec<f64>> {
        let mut keys = memory::try_copy(&self.keys)?;
        sort_slices(vec![&mut keys], sort)?;
        keys.dedup();
        Ok(keys.into_iter().map(decode_key).collect())
    }

    pub fn get_runs(&self, group: usize, part: usize) -> [SortedRun<'_>; LABEL_COUNT] {
        array::from_fn(|label| {
            let index = (group * LABEL_COUNT + label) * self.part_count + part;
            let rows = self.starts[index]..self.starts[index + 1];
            let cumulative_weights = self.cumulative_weights.get(rows.clone()).unwrap_or_default();
            SortedRun { cumulative_weights, keys: &self.keys[rows] }
        })
    }
}

/// Sorts the items directly, which is several times faster than sorting row indices.
fn sort_runs<T: Copy + Default + Ord + Send>(
    rows: ScoredRows,
    part_count: usize,
    classify_score: impl Fn(f64) -> (usize, f64) + Sync,
    make_item: impl Fn(usize, u64) -> T + Sync,
    sort: fn(&mut [T]),
) -> Result<(Vec<T>, Vec<usize>)> {
    assert_eq!(rows.labels.category_count, LABEL_COUNT);
    let columns = [rows.groups, rows.labels];
    let subgroups = Subgroups(&columns);
    let row_count = rows.scores.len();
    let run_count = subgroups.count() * part_count;
    let is_included = |row: usize, subgroup| {
        subgroup != MISSING && rows.weights.is_none_or(|weights| weights[row] > 0.0)
    };
    // Each block has state for every run, so it must have more rows than there are runs.
    let blocks =
        || parallel::split_range(0..row_count, (row_count / 64).max(1 << 14).max(4 * run_count));

    let sizes = parallel::map(blocks(), row_count, |block| {
        let mut sizes = vec![0; run_count];
        subgroups.for_each(block, |row, subgroup| {
            if is_included(row, subgroup) {
                sizes[subgroup as usize * part_count + classify_score(rows.scores[row]).0] += 1;
            }
        });
        Ok(sizes)
    })?;
    let mut items = memory::try_zeros::<T>(sizes.iter().flatten().sum())?;
    // Each block writes to a disjoint range of each run.
    let mut write_ranges: Vec<Vec<_>> =
        sizes.iter().map(|_| Vec::with_capacity(run_count)).collect();
    let mut starts = vec![0];
    let mut rest = &mut items[..];
    for run in 0..run_count {
        for (write_ranges, sizes) in write_ranges.iter_mut().zip(&sizes) {
            write_ranges.push(
                rest.split_off_mut(..sizes[run])
                    .expect("the run sizes sum to the length of items")
                    .iter_mut(),
            );
        }
        starts.push(starts[run] + sizes.iter().map(|sizes| sizes[run]).sum::<usize>());
    }
    parallel::map(blocks().zip(write_ranges), row_count, |(block, mut write_ranges)| {
        subgroups.for_each(block, |row, subgroup| {
            if is_included(row, subgroup) {
                let (part, value) = classify_score(rows.scores[row]);
                if let Some(slot) = write_ranges[subgroup as usize * part_count + part].next() {
                    *slot = make_item(row, encode_key(value));
                }
            }
        });
        Ok(())
    })?;

    let mut rest = &mut items[..];
    let take_run = |run: &[usize]| {
        rest.split_off_mut(..run[1] - run[0]).expect("the run sizes sum to the length of items")
    };
    sort_slices(starts.windows(2).map(take_run).collect(), sort)?;
    Ok((items, starts))
}

fn sort_slices<T: Ord + Send>(mut slices: Vec<&mut [T]>, sort: fn(&mut [T])) -> Result<()> {
    let item_count = slices.iter().map(|slice| slice.len()).sum::<usize>();
    // Long slices are first split at their medians, for parallelism and to stay interruptible.
    let max_len = (item_count / parallel::get_thread_count()).clamp(1 << 14, 1 << 21);
    while !slices.is_empty() {
        slices.sort_by_key(|slice| std::cmp::Reverse(slice.len()));
        let long_count = slices.partition_point(|slice| slice.len() > max_len);
        if long_count == 0 {
            parallel::map(slices.drain(..), item_count, |slice| {
                sort(slice);
                Ok(())
            })?;
        }
        let halves = parallel::map(
            slices.drain(..long_count).collect::<Vec<_>>().into_iter(),
            item_count,
            |slice| {
                let (low, _, high) = slice.select_nth_unstable(slice.len() / 2);
                Ok([low, high])
            },
        )?;
        slices.extend(halves.into_iter().flatten());
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct SortedRun<'a> {
    keys: &'a [u64],
    cumulative_weights: &'a [WeightSums],
}

impl SortedRun<'_> {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Whether two rows sampled at `stride` are tied. Always true if `2 * stride` rows are tied.
    pub fn has_ties(&self, stride: usize) -> bool {
        !self.keys.iter().step_by(stride).is_sorted_by(|a, b| a < b)
    }

    /// How many rows have a value below `threshold`.
    pub fn count_below(&self, threshold: f64) -> usize {
        self.keys.partition_point(|&key| key < encode_key(threshold))
    }

    /// The weight sums of the first `consumed` rows.
    #[inline(always)]
    pub fn sum_first(&self, consumed: usize) -> WeightSums {
        self.cumulative_weights
            .get(consumed.wrapping_sub(1))
            .copied()
            .unwrap_or(WeightSums::from_row_count(consumed))
    }

    #[inline(always)]
    fn get_key(&self, row: usize) -> u64 {
        self.keys.get(row).copied().unwrap_or(u64::MAX)
    }

    pub fn sum_all(&self) -> WeightSums {
        self.sum_first(self.len())
    }
}

/// Returns the midpoint of `previous` and `next`, or the next float if that is not above
/// `previous`.
pub fn find_threshold_between(previous: f64, next: f64) -> f64 {
    previous.midpoint(next).max(previous.next_up())
}

/// Returns the values on both sides of a position in the runs: the last consumed one and the next.
pub fn find_adjacent_values<const N: usize>(
    runs: &ByLabel<SortedRun, N>,
    consumed: ByLabel<usize, N>,
) -> (Option<f64>, Option<f64>) {
    let keys = |offset: usize| {
        let pairs = runs.as_flattened().iter().zip(consumed.as_flattened());
        pairs.filter_map(move |(run, consumed)| run.keys.get(consumed.wrapping_sub(offset)))
    };
    (keys(1).max().map(|&key| decode_key(key)), keys(0).min().map(|&key| decode_key(key)))
}

/// A position in some runs, which moves through their distinct values in ascending order.
pub struct Sweep<'a, const N: usize> {
    runs: ByLabel<SortedRun<'a>, N>,
    /// How many rows of each run are at or below the last value.
    pub consumed: ByLabel<usize, N>,
    next_keys: ByLabel<u64, N>,
    min_key: u64,
    is_fully_labeled: bool,
}

impl<'a, const N: usize> Sweep<'a, N> {
    #[inline(always)]
    pub fn new(runs: ByLabel<SortedRun<'a>, N>, consumed: ByLabel<usize, N>) -> Self {
        let next_keys: ByLabel<u64, N> = array::from_fn(|set| {
            array::from_fn(|label| runs[set][label].get_key(consumed[set][label]))
        });
        let min_key = next_keys.into_iter().flatten().fold(u64::MAX, u64::min);
        let is_fully_labeled = runs.iter().all(|set| set[UNLABELED].is_empty());
        Self { runs, consumed, next_keys, min_key, is_fully_labeled }
    }

    /// Consumes one row of each run of `label` that is at `key`, and returns their minimum next
    /// key.
    #[inline(always)]
    fn advance(&mut self, label: usize, key: u64) -> u64 {
        let mut min_key = u64::MAX;
        // No branch depends on which run comes next, since that cannot be predicted.
        for set in 0..N {
            self.consumed[set][label] += usize::from(self.next_keys[set][label] == key);
            self.next_keys[set][label] = self.runs[set][label].get_key(self.consumed[set][label]);
            min_key = min_key.min(self.next_keys[set][label]);
        }
        min_key
    }
}

impl<const N: usize> Iterator for Sweep<'_, N> {
    type Item = f64;

    /// Consumes all the rows that have the next value.
    #[inline(always)]
    fn next(&mut self) -> Option<f64> {
        let key = self.min_key;
        if key == u64::MAX {
            return None;
        }
        while self.min_key == key {
            self.min_key = self.advance(0, key).min(self.advance(1, key));
            if !self.is_fully_labeled {
                self.min_key = self.min_key.min(self.advance(UNLABELED, key));
            }
        }
        Some(decode_key(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encode_key_preserves_order() {
        let values = [f64::MIN, -1.0, -1e-320, 0.0, 1e-320, 0.5, f64::MAX];
        assert!(values.map(encode_key).is_sorted());
        assert_eq!(values.map(encode_key).map(decode_key), values);
        assert_eq!(encode_key(-0.0), encode_key(0.0));
    }

    #[test]
    fn threshold_separates_adjacent_floats() {
        for previous in [0.5, 0.5f64.next_up(), -3.0, 0.0] {
            assert_eq!(find_threshold_between(previous, previous.next_up()), previous.next_up());
        }
        assert_eq!(find_threshold_between(1.0, 2.0), 1.5);
    }
}
