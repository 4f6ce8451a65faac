//! Weighted confusion counts per group.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use fearless_simd::dispatch;

use crate::Result;
use crate::data::codes::{Codes, Subgroups};
use crate::runtime::{memory, parallel};
use crate::simd::get_level;

/// The label code of a row without a label. Negative is 0, and positive is 1.
pub const UNLABELED: usize = 2;
/// The number of label codes, `UNLABELED` included.
pub const LABEL_COUNT: usize = 3;

/// The sums of some rows' weights and squared weights. The latter gives the effective sample size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct WeightSums {
    pub weight: f64,
    pub squared_weight: f64,
}

impl WeightSums {
    pub fn from_weight(weight: f64) -> Self {
        Self { weight, squared_weight: weight * weight }
    }

    pub fn from_row_count(row_count: usize) -> Self {
        let row_count = row_count as i64 as f64; // A signed conversion is one instruction.
        Self { weight: row_count, squared_weight: row_count }
    }
}

impl Add for WeightSums {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            weight: self.weight + other.weight,
            squared_weight: self.squared_weight + other.squared_weight,
        }
    }
}

impl Sub for WeightSums {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self {
            weight: self.weight - other.weight,
            squared_weight: self.squared_weight - other.squared_weight,
        }
    }
}

/// A confusion matrix, indexed by label and then prediction. The positive class is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Counts(pub [[WeightSums; 2]; LABEL_COUNT]);

impl Counts {
    #[inline(always)]
    pub fn from_fn(get_entry: impl Fn(usize, usize) -> WeightSums) -> Self {
        let row = |label| [get_entry(label, 0), get_entry(label, 1)];
        Self([row(0), row(1), row(UNLABELED)])
    }

    /// The counts if every decision were reversed.
    pub fn flipped(self) -> Self {
        Self::from_fn(|label, predicted| self.0[label][1 - predicted])
    }

    /// The total of `cost[label][predicted]` over the rows that have a label.
    #[inline(always)]
    pub fn compute_cost(&self, cost: &[[f64; 2]; 2]) -> f64 {
        let row = |label: usize| {
            self.0[label][0].weight * cost[label][0] + self.0[label][1].weight * cost[label][1]
        };
        row(0) + row(1)
    }
}

impl Add for Counts {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::from_fn(|label, predicted| self.0[label][predicted] + other.0[label][predicted])
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}

/// The expected counts of a rule that is applied with some probability.
impl Mul<f64> for Counts {
    type Output = Self;
    fn mul(self, probability: f64) -> Self {
        Self::from_fn(|label, predicted| {
            let WeightSums { weight, squared_weight } = self.0[label][predicted];
            WeightSums {
                weight: weight * probability,
                squared_weight: squared_weight * probability,
            }
        })
    }
}

/// Counts each group's rows in one pass. `columns` are the group, label and prediction.
pub fn count_confusion(columns: [Codes; 3], weights: Option<&[f64]>) -> Result<Vec<Counts>> {
    assert_eq!([columns[1].category_count, columns[2].category_count], [LABEL_COUNT, 2]);
    memory::try_copy(bytemuck::cast_slice(&sum_weights_by_subgroup(&columns, weights)?))
}

/// The counts of all rows together, if every label and prediction is 0 or 1.
pub fn count_binary<T: Copy + Into<i64> + Sync, P: Copy + Into<i64> + Sync>(
    labels: &[T],
    predictions: &[P],
) -> Result<Option<Counts>> {
    const BLOCK_ROWS: usize = 1 << 16;
    let blocks = labels.chunks(BLOCK_ROWS).zip(predictions.chunks(BLOCK_ROWS));
    let counts = parallel::map(blocks, labels.len(), |(labels, predictions)| {
        Ok(count_binary_block(labels, predictions))
    });
    Ok(counts?.into_iter().sum())
}

fn count_binary_block<T: Copy + Into<i64>, P: Copy + Into<i64>>(
    labels: &[T],
    predictions: &[P],
) -> Option<Counts> {
    let mut bit_union = 0;
    let mut positive = 0;
    let mut selected = 0;
    let mut true_positives = 0;
    dispatch!(get_level(), _ => {
        for (&label, &predicted) in labels.iter().zip(predictions) {
            let (label, predicted): (i64, i64) = (label.into(), predicted.into());
            bit_union |= label | predicted;
            positive += label as usize & 1;
            selected += predicted as usize & 1;
            true_positives += (label & predicted) as usize & 1;
        }
    });
    let true_negatives = labels.len() + true_positives - positive - selected;
    let rows = [
        [true_negatives, selected - true_positives],
        [positive - true_positives, true_positives],
        [0, 0],
    ];
    (bit_union >> 1 == 0).then(|| Counts(rows.map(|row| row.map(WeightSums::from_row_count))))
}

/// Sums the weights of each combination of the codes in `columns`.
pub fn sum_weights_by_subgroup(
    columns: &[Codes],
    weights: Option<&[f64]>,
) -> Result<Vec<WeightSums>> {
    let subgroups = Subgroups(columns);
    let row_count = columns[0].row_count();
    let mut totals = memory::try_zeros::<WeightSums>(subgroups.count())?;
    let sum_block = |(): &mut (), rows| match weights {
        // Integer addition has lower latency, which matters when many rows are in one subgroup.
        None => {
            let block_sums = accumulate_by_subgroup(subgroups, rows, |_| 1)?;
            memory::try_collect(block_sums.into_iter().map(WeightSums::from_row_count))
        }
        Some(weights) => {
            accumulate_by_subgroup(subgroups, rows, |row| WeightSums::from_weight(weights[row]))
        }
    };
    let blocks = parallel::split_range(0..row_count, (4 * subgroups.count()).max(1 << 14));
    parallel::fold(blocks, sum_block, |block_sums| {
        for (total, &part) in totals.iter_mut().zip(&block_sums) {
            *total = *total + part;
        }
        Ok(())
    })?;
    Ok(totals)
}

fn accumulate_by_subgroup<T: Copy + Default + Add<Output = T>>(
    subgroups: Subgroups,
    rows: std::ops::Range<usize>,
    get_amount: impl Fn(usize) -> T,
) -> Result<Vec<T>> {
    let mut totals = memory::try_zeros::<T>(subgroups.count())?;
    subgroups.for_each(rows, |row, subgroup| {
        if let Some(total) = totals.get_mut(subgroup as usize) {
            *total = *total + get_amount(row);
        }
    });
    Ok(totals)
}
