//! The rows that a transport is fitted on, as values and as levels.

use super::levels::{BinEncoder, LevelTable};
use crate::Result;
use crate::data::table::Table;
use crate::runtime::memory;

pub struct Sample<'a> {
    pub table: Table<'a>,
    pub groups: &'a [u32],
    /// The number of rows that each sampled row represents, overall and within its group.
    pub weights: &'a [f64],
    pub counts: &'a [f64],
    /// `weights`, but 0 in the groups that do not define the output distribution.
    pub target_weights: &'a [f64],
    /// The factor by which unequal weights inflate the variance of a mean. At least 1.
    pub design_effect: f64,
    /// With a mean of 0. NaN where a row has none.
    pub labels: Option<&'a [f64]>,
    /// Whether the levels of each column are unordered.
    pub is_categorical: &'a [bool],
}

pub(super) struct EncodedSample<'a> {
    pub levels: LevelTable,
    /// How many levels each column has. The score, if there is one, is the last column.
    pub level_counts: Vec<usize>,
    pub encoders: &'a [BinEncoder<'a>],
    pub is_categorical: &'a [bool],
    pub groups: &'a [u32],
    pub weights: &'a [f64],
    pub counts: &'a [f64],
    pub target_weights: &'a [f64],
    pub design_effect: f64,
    pub group_count: usize,
}

/// What a quantile map repairs: a column, or its residual.
#[derive(Clone, Copy)]
pub(super) struct Variable<'a> {
    pub levels: &'a [u16],
    pub level_count: usize,
    pub is_categorical: bool,
}

impl Variable<'_> {
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.levels.iter().map(|&level| level.into())
    }

    /// The total weight of each level.
    pub fn sum_weights(&self, weights: &[f64]) -> Result<Vec<f64>> {
        sum_by_key(self.level_count, self.iter(), weights)
    }
}

impl EncodedSample<'_> {
    pub fn row_count(&self) -> usize {
        self.groups.len()
    }

    pub fn get_variable(&self, column: usize) -> Variable<'_> {
        Variable {
            levels: &self.levels.column(column)[..self.row_count()],
            level_count: self.level_counts[column],
            is_categorical: self.is_categorical.get(column) == Some(&true),
        }
    }

    pub fn iter_groups(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().map(|&group| group as usize)
    }

    /// The index of each row's combination of leaf and group.
    pub fn compute_buckets(&self, leaves: &[u16]) -> Result<Vec<usize>> {
        let rows = leaves.iter().zip(self.iter_groups());
        memory::try_collect(rows.map(|(&leaf, group)| usize::from(leaf) * self.group_count + group))
    }

    /// Whether enough rows share a level to test a lookup table. Unique levels determine anything.
    pub fn has_recurring_levels(&self, variable: Variable) -> bool {
        self.row_count() >= variable.level_count + (variable.level_count / 4).max(10)
    }

    /// Whether the level of the column `fine` determines that of `coarse` in every row.
    pub fn determines(&self, fine: usize, coarse: usize) -> bool {
        let fine = self.get_variable(fine);
        let coarse = self.get_variable(coarse);
        if coarse.level_count < 2 || !self.has_recurring_levels(fine) {
            return false;
        }
        let mut mapping = vec![None; fine.level_count];
        fine.iter()
            .zip(coarse.levels)
            .all(|(key, level)| *mapping[key].get_or_insert(level) == level)
    }
}

/// Assigns consecutive `weights` to `bin_count` bins of about equal weight.
pub(super) fn assign_even_bins(weights: &[f64], bin_count: usize) -> Result<Vec<usize>> {
    let assign_bin = |rank: f64| ((rank * bin_count as f64) as usize).min(bin_count - 1);
    memory::try_collect(compute_midranks(weights).map(assign_bin))
}

/// The fraction of the total that lies before the middle of each weight.
pub(super) fn compute_midranks(weights: &[f64]) -> impl Iterator<Item = f64> {
    let total = weights.iter().sum::<f64>();
    let mut cumulative = 0.0;
    weights.iter().map(move |weight| {
        cumulative += weight;
        (cumulative - weight / 2.0) / total
    })
}

/// The sum of the values that have each key.
pub(super) fn sum_by_key(
    key_count: usize,
    keys: impl Iterator<Item = usize>,
    values: &[f64],
) -> Result<Vec<f64>> {
    let mut sums = memory::try_zeros(key_count)?;
    keys.zip(values).for_each(|(key, value)| sums[key] += value);
    Ok(sums)
}

/// The weighted mean, by key, of the values that are not NaN. 0 for a key without any.
pub(super) fn average_by_key(
    key_count: usize,
    rows: impl Iterator<Item = (usize, f64)>,
    weights: &[f64],
) -> Result<Vec<f64>> {
    let mut sums = memory::try_zeros::<(f64, f64)>(key_count)?;
    for ((key, value), weight) in rows.zip(weights).filter(|((_, value), _)| !value.is_nan()) {
        sums[key].0 += weight * value;
        sums[key].1 += weight;
    }
    memory::try_collect(
        sums.iter().map(|&(sum, total)| if total > 0.0 { sum / total } else { 0.0 }),
    )
}
