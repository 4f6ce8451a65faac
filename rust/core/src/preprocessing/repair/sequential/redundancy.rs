//! Finds the subgroups in which a rank still depends on the earlier columns.
//!
//! Such a rank reveals a row's unrepaired values, whatever the form of the dependence. If the
//! variable hardly varies in the subgroup, a random rank can replace it at little cost.
//!
//! The measure is Chatterjee's coefficient: 1 minus the ratio of the rank distance between nearest
//! neighbors to that between random pairs. It is 0 under independence, and near 1 for a function.

use super::sample::EncodedSample;
use crate::Result;
use crate::random::UniformSampler;
use crate::runtime::memory;

/// A subgroup keeps its ranks if it has more than this fraction of the column's variance.
pub const MAX_VARIANCE_RATIO: f64 = 0.6;
/// The coefficient must exceed the first, plus the second times the subgroup's variance ratio.
const MIN_COEFFICIENT: f64 = 0.03;
const VARIANCE_PENALTY: f64 = 0.6;
/// The standard errors by which the coefficient must exceed 0, in all subgroups or in one.
const MIN_POOLED_Z: f64 = 3.0;
const MIN_SUBGROUP_Z: f64 = 4.0;
/// A subgroup's estimates are shrunk as if it had this many more pairs, with the mean of all
/// subgroups.
const PRIOR_PAIRS: f64 = 100.0;
/// Neighbors are searched in the first column, in the first two, and so on up to this many.
const MAX_COLUMNS: usize = 4;
const KEY_BITS: usize = 10;

/// A row of the sample whose variable is not missing.
pub(super) struct RankedRow {
    pub index: usize,
    /// Only rows of one bucket are paired. A bucket lies in one leaf.
    pub bucket: usize,
    pub subgroup: usize,
    pub rank: f64,
    /// The variable, in standard deviations of the column.
    pub value: f64,
}

/// Sums over pairs of rows.
#[derive(Clone, Copy, Default)]
struct PairSums {
    count: f64,
    rank_distance: f64,
    variance: f64,
}

impl PairSums {
    fn add(self, other: Self, weight: f64) -> Self {
        Self {
            count: self.count + weight * other.count,
            rank_distance: self.rank_distance + weight * other.rank_distance,
            variance: self.variance + weight * other.variance,
        }
    }

    fn compute_coefficient(self, random: Self) -> f64 {
        1.0 - self.rank_distance / random.rank_distance
    }

    fn compute_z(self, random: Self) -> f64 {
        self.compute_coefficient(random) * (self.count / 0.8).sqrt()
    }

    fn compute_variance(self) -> f64 {
        self.variance / self.count
    }
}

/// Whether each subgroup's ranks are to be replaced. `columns` are the most relevant first.
pub(super) fn find_redundant_subgroups(
    sample: &EncodedSample,
    rows: &[RankedRow],
    subgroup_count: usize,
    columns: &[usize],
) -> Result<Vec<bool>> {
    let mut is_redundant = vec![false; subgroup_count];
    let shuffler = UniformSampler::new(u64::MAX);
    let random = sum_pairs(rows, subgroup_count, |row| {
        (shuffler.draw_uniform(row as u64) * f64::from(u32::MAX)) as u64
    })?;
    // The ranks of a constant subgroup are random already.
    let is_narrow = |&subgroup: &usize| {
        random[subgroup].variance > 0.0 && random[subgroup].compute_variance() <= MAX_VARIANCE_RATIO
    };
    let narrow_subgroups = Vec::from_iter((0..subgroup_count).filter(is_narrow));
    let pool = |sums: &[PairSums]| {
        narrow_subgroups
            .iter()
            .fold(PairSums::default(), |total, &subgroup| total.add(sums[subgroup], 1.0))
    };
    let pooled_random = pool(&random);
    if narrow_subgroups.is_empty() {
        return Ok(is_redundant);
    }
    let prior_weight = (PRIOR_PAIRS / pooled_random.count).min(1.0);
    for column_count in 1..=columns.len().min(MAX_COLUMNS) {
        let keys = compute_morton_keys(sample, &columns[..column_count])?;
        let near = sum_pairs(rows, subgroup_count, |row| keys[row])?;
        let pooled_near = pool(&near);
        for (subgroup, is_redundant) in is_redundant.iter_mut().enumerate() {
            let is_significant = pooled_near.compute_z(pooled_random) > MIN_POOLED_Z
                || near[subgroup].compute_z(random[subgroup]) > MIN_SUBGROUP_Z;
            let near = near[subgroup].add(pooled_near, prior_weight);
            let random = random[subgroup].add(pooled_random, prior_weight);
            let variance = random.compute_variance();
            *is_redundant |= is_significant
                && variance <= MAX_VARIANCE_RATIO
                && near.compute_coefficient(random) > MIN_COEFFICIENT + VARIANCE_PENALTY * variance;
        }
    }
    Ok(is_redundant)
}

/// For each subgroup, the sums over the rows of a bucket that are consecutive in the order of
/// `key`.
fn sum_pairs(
    rows: &[RankedRow],
    subgroup_count: usize,
    key: impl Fn(usize) -> u64,
) -> Result<Vec<PairSums>> {
    let keys =
        rows.iter().map(|row| (row.bucket as u64) << (KEY_BITS * MAX_COLUMNS) | key(row.index));
    let mut order = memory::try_collect(keys.zip(rows))?;
    order.sort_by_key(|&(key, _)| key);
    let mut sums = vec![PairSums::default(); subgroup_count];
    for [(_, a), (_, b)] in order.array_windows().filter(|[(_, a), (_, b)]| a.bucket == b.bucket) {
        let rank_distance = (a.rank - b.rank).abs();
        let variance = (a.value - b.value).powi(2) / 2.0;
        sums[a.subgroup] =
            sums[a.subgroup].add(PairSums { count: 1.0, rank_distance, variance }, 1.0);
    }
    Ok(sums)
}

/// Interleaves the bits of each row's levels, so that similar rows have similar keys.
fn compute_morton_keys(sample: &EncodedSample, columns: &[usize]) -> Result<Vec<u64>> {
    let mut keys = memory::try_zeros(sample.row_count())?;
    for (offset, &column) in columns.iter().rev().enumerate() {
        let variable = sample.get_variable(column);
        let spread_bits = Vec::from_iter((0..variable.level_count).map(|level| {
            let scaled = ((level << KEY_BITS) / variable.level_count) as u64;
            (0..KEY_BITS)
                .map(|bit| (scaled >> bit & 1) << (bit * columns.len() + offset))
                .sum::<u64>()
        }));
        keys.iter_mut().zip(variable.iter()).for_each(|(key, level)| *key |= spread_bits[level]);
    }
    Ok(keys)
}
