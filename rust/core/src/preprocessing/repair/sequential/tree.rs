//! Trees on levels, grown from histograms.
//!
//! A tree is a list of splits. Every row starts in leaf 0, and split `i` moves some rows of one
//! leaf to leaf `i + 1`. That runs on whole vectors of rows, with no branch and no gather.

use fearless_simd::dispatch;

use super::levels::LevelTable;
use crate::Result;
use crate::runtime::{memory, parallel};
use crate::simd::get_level;

/// A leaf, a column, and the greatest level of that column which stays in the leaf.
pub type Split = [u32; 3];

/// Below the root, a tree considers only this many columns: those that split the root best.
const MAX_COLUMNS: usize = 32;

/// The leaf of each row.
pub(super) fn assign_leaves(splits: &[Split], levels: &LevelTable) -> Result<Vec<u16>> {
    #[inline(always)]
    fn apply_splits(splits: &[Split], levels: &LevelTable, leaves: &mut [u16]) {
        for (&[parent, column, max_level], child) in splits.iter().zip(1..) {
            for (leaf, &level) in leaves.iter_mut().zip(levels.column(column as usize)) {
                *leaf = if (*leaf == parent as u16) & (level > max_level as u16) {
                    child
                } else {
                    *leaf
                };
            }
        }
    }
    let mut leaves = memory::try_zeros(levels.row_count)?;
    dispatch!(get_level(), _ => apply_splits(splits, levels, &mut leaves));
    Ok(leaves)
}

/// A row's contribution to a histogram: `weight` to the first sum, and `value` to the sum `slot`.
#[derive(Clone, Copy)]
pub struct HistogramEntry {
    pub weight: f64,
    pub value: f64,
    pub slot: usize,
}

pub(super) struct TreeGrower<'a, Criterion> {
    pub levels: &'a LevelTable,
    /// How many levels each column has.
    pub level_counts: &'a [usize],
    pub entries: &'a [HistogramEntry],
    /// How many sums there are, the weight included.
    pub slot_count: usize,
    /// The squared error that a leaf with these sums explains.
    pub compute_explained_error: Criterion,
    pub min_gain: f64,
    pub min_weight: f64,
    pub max_leaves: usize,
}

#[derive(Clone, Copy)]
struct SplitCandidate {
    gain: f64,
    column: usize,
    max_level: usize,
}

struct Leaf {
    rows: Vec<u32>,
    best: Option<SplitCandidate>,
}

impl<Criterion: Fn(&[f64]) -> f64> TreeGrower<'_, Criterion> {
    /// Splits the best leaf first. Returns the splits, each with its gain.
    pub fn grow(&self, columns: &[usize]) -> Result<Vec<(Split, f64)>> {
        let rows = memory::try_collect(0..self.entries.len() as u32)?;
        let mut candidates = self.find_candidates(&rows, columns)?;
        candidates.truncate(MAX_COLUMNS);
        let columns: Vec<usize> = candidates.iter().map(|candidate| candidate.column).collect();
        let mut leaves = vec![Leaf { rows, best: candidates.first().copied() }];
        let mut splits = vec![];
        while leaves.len() < self.max_leaves {
            let candidates =
                leaves.iter().enumerate().filter_map(|(index, leaf)| Some((index, leaf.best?)));
            let Some((index, candidate)) = candidates
                .max_by(|(_, a), (_, b)| a.gain.total_cmp(&b.gain))
                .filter(|(_, candidate)| candidate.gain > self.min_gain)
            else {
                break;
            };
            let levels = self.levels.column(candidate.column);
            let stays_in_leaf =
                |row: &&u32| usize::from(levels[**row as usize]) <= candidate.max_level;
            let (low, high) = leaves[index].rows.iter().partition(stays_in_leaf);
            let build_leaf = |rows: Vec<u32>| -> Result<Leaf> {
                Ok(Leaf { best: self.find_candidates(&rows, &columns)?.first().copied(), rows })
            };
            leaves[index] = build_leaf(low)?;
            leaves.push(build_leaf(high)?);
            splits.push((
                [index, candidate.column, candidate.max_level].map(|part| part as u32),
                candidate.gain,
            ));
        }
        Ok(splits)
    }

    /// Returns the best split of each column that has one, in descending order of gain.
    fn find_candidates(&self, rows: &[u32], columns: &[usize]) -> Result<Vec<SplitCandidate>> {
        let entries = memory::try_collect(rows.iter().map(|&row| self.entries[row as usize]))?;
        let mut totals = vec![0.0; self.slot_count];
        entries.iter().for_each(|entry| entry.add_to(&mut totals));
        let mut candidates = Vec::new();
        let mut histogram = Vec::new();
        for &column in columns.iter().filter(|_| totals[0] >= 2.0 * self.min_weight) {
            parallel::poll_interrupt()?;
            histogram.clear();
            histogram.resize(self.level_counts[column] * self.slot_count, 0.0);
            let levels = self.levels.column(column);
            for (&row, entry) in rows.iter().zip(&entries) {
                entry.add_to(&mut histogram[usize::from(levels[row as usize]) * self.slot_count..]);
            }
            candidates.extend(self.find_best_candidate(column, &histogram, &totals));
        }
        candidates.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        Ok(candidates)
    }

    fn find_best_candidate(
        &self,
        column: usize,
        histogram: &[f64],
        totals: &[f64],
    ) -> Option<SplitCandidate> {
        let mut low = vec![0.0; self.slot_count];
        let mut high = totals.to_vec();
        let unsplit = (self.compute_explained_error)(totals);
        let mut best = None::<SplitCandidate>;
        for (max_level, sums) in histogram.chunks_exact(self.slot_count).enumerate() {
            if sums[0] == 0.0 {
                continue;
            }
            for ((low, high), sum) in low.iter_mut().zip(&mut high).zip(sums) {
                (*low, *high) = (*low + sum, *high - sum);
            }
            if low[0].min(high[0]) >= self.min_weight {
                let gain = (self.compute_explained_error)(&low)
                    + (self.compute_explained_error)(&high)
                    - unsplit;
                if best.is_none_or(|best| gain > best.gain) {
                    best = Some(SplitCandidate { gain, column, max_level });
                }
            }
        }
        best
    }
}

impl HistogramEntry {
    #[inline(always)]
    fn add_to(&self, sums: &mut [f64]) {
        sums[0] += self.weight;
        sums[self.slot] += self.value;
    }
}
