//! A group's decision rule, and applying it.

use super::group::{Cut, SortedGroup, Threshold};
use crate::Result;
use crate::data::codes::Codes;
use crate::postprocessing::apply::apply_rule;
use crate::postprocessing::boundary::DecisionBoundary;
use crate::statistics::confusion::{Counts, WeightSums};
use crate::statistics::sorted::Sweep;

/// The maximum number of thresholds in an optimum: one, plus one for each rate and the budget.
pub const MAX_THRESHOLDS: usize = 4;
/// The standard deviation that repeated random draws may add to a group's rate.
const MAX_RATE_DEVIATION: f64 = 0.01;

/// With probability `p_ignore`, selects with probability `constant`. Otherwise applies one of the
/// thresholds, drawn according to `mixture_weights`.
#[derive(Clone, Copy, Default)]
pub struct ThresholdMixture {
    pub thresholds: [Threshold; MAX_THRESHOLDS],
    pub mixture_weights: [f64; MAX_THRESHOLDS],
    pub p_ignore: f64,
    pub constant: f64,
}

impl ThresholdMixture {
    /// The rule that takes the second cut with probability `p_second`.
    pub(super) fn from_cuts(group: &SortedGroup, cuts: [Cut; 2], p_second: f64) -> Self {
        let [first, second] = cuts.map(|cut| group.convert_to_threshold(cut));
        let mixture_weights = [1.0 - p_second, p_second, 0.0, 0.0];
        Self { thresholds: [first, second, first, first], mixture_weights, ..Self::default() }
    }

    /// Returns the probability of a positive decision. Only the first `N` weights may be nonzero.
    #[inline(always)]
    fn compute_probability<const N: usize>(&self, score: f64) -> f64 {
        let selected = |index: usize| {
            let threshold = self.thresholds[index];
            f64::from(u8::from((score > threshold.score) != threshold.flipped))
        };
        // Summing differences from the first threshold gives exactly 0 or 1 if all agree.
        let change = |index: usize| self.mixture_weights[index] * (selected(index) - selected(0));
        let mixed = (1..N).fold(selected(0), |mixed, index| mixed + change(index));
        mixed + self.p_ignore * (self.constant - mixed)
    }

    /// The expected counts in a group.
    pub(super) fn compute_counts(&self, group: &SortedGroup) -> Counts {
        let parts = self.thresholds.iter().zip(self.mixture_weights);
        let mixed: Counts = parts
            .map(|(&threshold, weight)| {
                group.compute_counts(group.convert_to_cut(threshold)) * weight
            })
            .sum();
        let none_selected = group.compute_counts(Cut::default());
        let constant_counts =
            none_selected * (1.0 - self.constant) + none_selected.flipped() * self.constant;
        mixed * (1.0 - self.p_ignore) + constant_counts * self.p_ignore
    }

    fn is_randomized(&self) -> bool {
        self.p_ignore > 0.0 || self.mixture_weights[0] < 1.0
    }
}

/// Writes each row's probability of a positive decision. A row without a rule keeps its baseline
/// decision.
pub fn compute_probabilities(
    scores: &[f64],
    groups: Codes,
    rules: &[ThresholdMixture],
    boundary: DecisionBoundary,
    out: &mut [f64],
) -> Result<()> {
    let get_baseline = |score| u8::from(boundary.is_positive(score)).into();
    let get_rule = |group: u32| rules.get(group as usize);
    if rules.iter().all(|rule| rule.mixture_weights[2..] == [0.0; 2]) {
        apply_rule(scores, groups, boundary, out, |score, group| {
            get_rule(group)
                .map_or_else(|| get_baseline(score), |rule| rule.compute_probability::<2>(score))
        })
    } else {
        apply_rule(scores, groups, boundary, out, |score, group| {
            get_rule(group)
                .map_or_else(|| get_baseline(score), |rule| rule.compute_probability::<4>(score))
        })
    }
}

/// Returns the minimum batch size for random draws that are seeded from the batch's content, or 0
/// if no rule is randomized.
///
/// Batches with the same content get the same variates, so tied scores bias a group's rate. A batch
/// of `n` rows repeats only if its other rows do, and has `n` variates.
pub(super) fn compute_min_batch_size(groups: &[SortedGroup], rules: &[ThresholdMixture]) -> usize {
    if !rules.iter().any(ThresholdMixture::is_randomized) {
        return 0;
    }
    let count_pairs =
        |row_count: usize| WeightSums::from_row_count(row_count).weight * (row_count as f64 - 1.0);
    let mut tied_pairs = 0.0;
    let mut variance = 0.0_f64;
    for (group, rule) in groups.iter().zip(rules) {
        // Ties in fewer than `stride` rows cannot add up to `MAX_RATE_DEVIATION`.
        let stride = group.row_count() >> 14;
        if stride > 0 && !group.runs.iter().any(|run| run.has_ties(stride)) {
            continue;
        }
        let mut sweep = Sweep::new([group.runs], [[0; 3]]);
        let mut consumed_count = 0;
        let mut weighted_variance = 0.0;
        while let Some(negated_score) = sweep.next() {
            let tied_count = sweep.consumed[0].iter().sum::<usize>() - consumed_count;
            consumed_count += tied_count;
            if tied_count > 1 {
                let probability = rule.compute_probability::<MAX_THRESHOLDS>(-negated_score);
                tied_pairs += count_pairs(tied_count);
                weighted_variance += count_pairs(tied_count) * probability * (1.0 - probability);
            }
        }
        variance = variance.max(weighted_variance / count_pairs(consumed_count));
    }
    let tie_probability = tied_pairs / count_pairs(groups.iter().map(SortedGroup::row_count).sum());
    let is_within_deviation = |&row_count: &usize| {
        variance * tie_probability.powi(row_count as i32 - 1) / row_count as f64
            <= MAX_RATE_DEVIATION.powi(2)
    };
    (1..).find(is_within_deviation).expect("the variance is at most a quarter")
}
