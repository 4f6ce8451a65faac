//! A boosted model of the label. Repairing its score first preserves the signal for the label.

use super::levels::{LevelTable, StoredArray};
use super::regression::add_terms;
use super::sample::{EncodedSample, assign_even_bins, average_by_key};
use super::tree::{self, HistogramEntry, Split, TreeGrower};
use crate::Result;
use crate::preprocessing::repair::ranks::count_up_to;
use crate::runtime::memory;

pub const BIN_COUNT: usize = 16;
const MAX_TREES: usize = 40;
const MAX_LEAVES: usize = 12;
const LEARNING_RATE: f64 = 0.25;
const MIN_LEAF_ROWS: f64 = 30.0;
/// The mean of a skewed label is far from normal in a leaf of fewer rows than this times its
/// kurtosis.
const LEAF_ROWS_PER_KURTOSIS: f64 = 10.0;
/// A split must gain this many times, plus 2 ln(columns), the chance gain of a fixed split. About
/// 2% of leaves then split by chance, whatever the number of columns. An overfitted score would
/// leak the labels of the fitted rows into their output.
const MIN_GAIN_RATIO: f64 = 12.0;

pub struct LabelScore<'a> {
    /// The splits of all trees, concatenated.
    pub splits: StoredArray<'a, Split>,
    /// How many splits each tree has.
    pub lengths: StoredArray<'a, u32>,
    /// The additive term of each leaf of each tree.
    pub terms: StoredArray<'a, f64>,
    /// The lower edge of each level but the first.
    pub edges: StoredArray<'a, f64>,
}

impl LabelScore<'_> {
    /// Also returns each column's total gain. `labels` must have a mean of 0.
    pub(super) fn fit(sample: &EncodedSample, labels: &[f64]) -> Result<(Self, Vec<f64>)> {
        let weights = sample.weights;
        let columns = Vec::from_iter(0..sample.level_counts.len());
        let mut splits = Vec::new();
        let mut lengths = Vec::new();
        let mut terms = Vec::new();
        let mut scores = memory::try_zeros(labels.len())?;
        let mut gains = vec![0.0; columns.len()];
        let min_gain_ratio =
            sample.design_effect * (MIN_GAIN_RATIO + 2.0 * (columns.len() as f64).ln());
        let compute_moment = |order| -> Result<f64> {
            Ok(average_by_key(1, labels.iter().map(|label| (0, label.powi(order))), weights)?[0])
        };
        let kurtosis = compute_moment(4)? / compute_moment(2)?.powi(2);
        // The cap lets a label with very few positives have a score.
        let max_leaf = weights.iter().sum::<f64>() / 8.0;
        let min_leaf = (LEAF_ROWS_PER_KURTOSIS * kurtosis).min(max_leaf).max(MIN_LEAF_ROWS);
        for _ in 0..MAX_TREES {
            let entries = memory::try_collect((0..labels.len()).map(|row| {
                let weight = if labels[row].is_nan() { 0.0 } else { weights[row] };
                let value = if weight > 0.0 { weight * (labels[row] - scores[row]) } else { 0.0 };
                HistogramEntry { weight, value, slot: 1 }
            }))?;
            let iter_labeled = || entries.iter().filter(|entry| entry.weight > 0.0);
            let variance =
                iter_labeled().map(|entry| entry.value.powi(2) / entry.weight).sum::<f64>()
                    / iter_labeled().map(|entry| entry.weight).sum::<f64>();
            let grower = TreeGrower {
                levels: &sample.levels,
                level_counts: &sample.level_counts,
                entries: &entries,
                slot_count: 2,
                compute_explained_error: |sums: &[f64]| sums[1] * sums[1] / sums[0],
                min_gain: min_gain_ratio * variance,
                min_weight: min_leaf,
                max_leaves: MAX_LEAVES,
            };
            let (tree, split_gains): (Vec<Split>, Vec<f64>) =
                grower.grow(&columns)?.into_iter().unzip();
            if tree.is_empty() {
                break;
            }
            for (&[_, column, _], gain) in tree.iter().zip(split_gains) {
                gains[column as usize] += gain;
            }
            let leaves = tree::assign_leaves(&tree, &sample.levels)?;
            let mut sums = vec![(0.0, 0.0); tree.len() + 1];
            for (&leaf, entry) in leaves.iter().zip(&entries) {
                let (value, weight) = &mut sums[usize::from(leaf)];
                (*value, *weight) = (*value + entry.value, *weight + entry.weight);
            }
            let steps =
                Vec::from_iter(sums.iter().map(|(sum, weight)| LEARNING_RATE * sum / weight));
            add_terms(&mut scores, &leaves, &steps);
            lengths.push(tree.len() as u32);
            splits.extend(tree);
            terms.extend(steps);
        }
        let edges = compute_quantile_edges(&scores, weights)?.into();
        let splits = splits.into();
        let lengths = lengths.into();
        let terms = terms.into();
        Ok((Self { splits, lengths, terms, edges }, gains))
    }

    /// Sets the levels of the column `index`, from those before it.
    pub(super) fn write_levels(&self, levels: &mut LevelTable, index: usize) -> Result<()> {
        let mut scores = memory::try_zeros(levels.row_count)?;
        let mut splits = &self.splits[..];
        let mut terms = &self.terms[..];
        for &length in self.lengths.iter() {
            let length = length as usize;
            add_terms(&mut scores, &tree::assign_leaves(&splits[..length], levels)?, terms);
            (splits, terms) = (&splits[length..], &terms[length + 1..]);
        }
        for (level, bin) in
            levels.column_mut(index).iter_mut().zip(count_up_to(&self.edges, &scores))
        {
            *level = bin as u16;
        }
        Ok(())
    }
}

fn compute_quantile_edges(scores: &[f64], weights: &[f64]) -> Result<Vec<f64>> {
    let mut rows = memory::try_collect(scores.iter().copied().zip(weights.iter().copied()))?;
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let bins = assign_even_bins(&memory::try_collect(rows.iter().map(|row| row.1))?, BIN_COUNT)?;
    let starts = (1..rows.len()).filter(|&row| bins[row] != bins[row - 1]);
    Ok(starts.map(|row| rows[row].0).collect())
}
