//! Reject-option classification (Kamiran, Karim and Zhang, 2012).
//!
//! There are two sides, nonreference (0) and reference (1). Rows whose certainty is below a
//! threshold become positive on the favored side and negative on the other.

use super::apply::apply_rule;
use super::boundary::DecisionBoundary;
use super::sampling::sample_evenly;
use crate::Result;
use crate::constraints::ROUNDING_TOLERANCE;
use crate::data::codes::{Codes, MISSING};
use crate::runtime::{memory, parallel};
use crate::statistics::confusion::{Counts, LABEL_COUNT, WeightSums};
use crate::statistics::interval::Interval;
use crate::statistics::rates::{Comparison, Rate};
use crate::statistics::sorted::{
    ByLabel, ScoredRows, SortedRun, SortedRuns, Sweep, find_adjacent_values, find_threshold_between,
};

/// The points kept of each direction's curve. Both curves and the best candidate fit in 1,000 rows.
const CURVE_POINTS: usize = 499;

pub struct RejectOptionCriteria {
    pub comparison: Comparison,
    pub range: Interval,
    /// By label and prediction.
    pub cost: [[f64; 2]; 2],
}

impl RejectOptionCriteria {
    /// Returns the metric and its distance from `range`, which is 0 inside it.
    #[inline(always)]
    pub fn evaluate(&self, group: &Counts, reference: &Counts) -> (f64, f64) {
        let metric = self.comparison.compute(group, reference);
        let excess = (self.range.low - metric).max(metric - self.range.high);
        let constraint_violation = match metric.is_finite() {
            false => f64::INFINITY,
            true if excess > ROUNDING_TOLERANCE => excess,
            true => 0.0,
        };
        (metric, constraint_violation)
    }
}

/// Which thresholds to try.
#[derive(Clone, Copy)]
pub enum ThresholdStrategy {
    /// One for every distinct adjustment.
    Exact,
    /// MATLAB's grid of at most this many.
    Grid(usize),
    Fixed(f64),
}

#[derive(Clone, Copy)]
pub struct Adjustment {
    pub favored: usize,
    pub threshold: f64,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub favored: usize,
    pub threshold: f64,
    pub metric: f64,
    pub constraint_violation: f64,
    pub loss: f64,
}

pub struct SearchResult {
    /// The candidate that changes nothing.
    pub unadjusted: Candidate,
    /// The candidate with the minimum loss among those with the minimum constraint violation.
    pub best: Candidate,
    pub curve: Vec<Candidate>,
    /// Evenly spaced feasible candidates, for a loss that only the caller can compute.
    pub feasible: Vec<Candidate>,
}

/// Rows sorted once, for any number of searches.
pub struct RejectOptionSearch {
    sorted: SortedRuns,
    boundary: DecisionBoundary,
}

impl RejectOptionSearch {
    /// The groups of `rows` are the two sides.
    pub fn new(rows: ScoredRows, boundary: DecisionBoundary) -> Result<Self> {
        boundary.check_scores(rows.scores)?;
        let classify_score =
            |score| (usize::from(boundary.is_positive(score)), boundary.compute_certainty(score));
        Ok(Self { sorted: SortedRuns::new(rows, 2, classify_score)?, boundary })
    }

    /// Each side's counts after an adjustment.
    pub fn compute_counts(
        &self,
        criteria: &RejectOptionCriteria,
        adjustment: Adjustment,
    ) -> [Counts; 2] {
        let direction =
            DirectionSearch::new(&self.sorted, adjustment.favored, self.boundary, criteria);
        direction.compute_counts(direction.count_below(adjustment.threshold))
    }

    /// Tries the thresholds with each side in `favored`. Ties go to the earlier of those sides,
    /// then to the smaller threshold.
    pub fn search_thresholds(
        &self,
        criteria: &RejectOptionCriteria,
        strategy: ThresholdStrategy,
        favored: &[usize],
        max_feasible_count: usize,
    ) -> Result<SearchResult> {
        let grid = match strategy {
            ThresholdStrategy::Exact => None,
            ThresholdStrategy::Grid(count) => Some(build_hazen_grid(&self.sorted, count)?),
            ThresholdStrategy::Fixed(threshold) => Some(vec![threshold]),
        };
        let create_search =
            |favored| DirectionSearch::new(&self.sorted, favored, self.boundary, criteria);
        let results =
            parallel::map(favored.iter(), self.sorted.row_count(), |&favored| match &grid {
                None => create_search(favored).search_exhaustively(max_feasible_count),
                Some(grid) => create_search(favored).search_thresholds(grid, max_feasible_count),
            })?;
        let scale = create_search(0).loss_scale;
        let merged = results.into_iter().reduce(|mut first, second| {
            if is_better(&second.best, &first.best, scale) {
                first.best = second.best;
            }
            first.curve.extend(second.curve);
            first.feasible.extend(second.feasible);
            first
        });
        let mut result = merged.expect("favored must not be empty");
        result.feasible = sample_evenly(&result.feasible, max_feasible_count);
        if !matches!(strategy, ThresholdStrategy::Fixed(_)) {
            // An infeasible adjustment is used only if it improves on the unadjusted decisions.
            let best = &result.best;
            let unadjusted = &result.unadjusted;
            if best.constraint_violation > 0.0 && !is_better(best, unadjusted, scale) {
                result.best = result.unadjusted;
            }
        }
        Ok(result)
    }
}

#[inline(always)]
fn is_better(new: &Candidate, old: &Candidate, loss_scale: f64) -> bool {
    let is_as_close = new.constraint_violation <= old.constraint_violation
        || (old.constraint_violation > 0.0
            && new.constraint_violation <= old.constraint_violation + ROUNDING_TOLERANCE);
    let is_closer = new.constraint_violation < old.constraint_violation - ROUNDING_TOLERANCE
        || (new.constraint_violation == 0.0 && old.constraint_violation > 0.0);
    // Among candidates with an infinite violation, prefer one whose metric is defined.
    let is_defined = new.metric.is_finite() || !old.metric.is_finite();
    is_closer
        || (is_as_close && is_defined && new.loss < old.loss - ROUNDING_TOLERANCE * loss_scale)
}

/// Hazen's quantiles of the distinct certainties, at `1 / (k + 1)` to `k / (k + 1)`.
fn build_hazen_grid(sorted: &SortedRuns, max_count: usize) -> Result<Vec<f64>> {
    let distinct = sorted.collect_distinct()?;
    let size = distinct.len();
    let count = max_count.min(distinct.len());
    memory::try_collect((1..count + 1).map(|step| {
        // The position step * size / (count + 1) - 1/2, in integers so that an integral one is
        // exact.
        let numerator = (2 * step * size).saturating_sub(count + 1);
        let denominator = 2 * (count + 1);
        let index = numerator / denominator;
        let fraction = (numerator % denominator) as f64 / denominator as f64;
        let low = distinct[index];
        let high = distinct[(index + 1).min(size - 1)];
        low + fraction * (high - low)
    }))
}

/// The last certainty that an adjustment changes, and the number of changed rows in each run.
type SweepPosition = (f64, ByLabel<usize, 2>);

/// The adjustments that favor one side.
struct DirectionSearch<'a> {
    favored: usize,
    /// By side and label: the rows whose decision can change, their weights, and the other rows'
    /// weights.
    runs: ByLabel<SortedRun<'a>, 2>,
    changeable: ByLabel<WeightSums, 2>,
    fixed: ByLabel<WeightSums, 2>,
    boundary: DecisionBoundary,
    criteria: &'a RejectOptionCriteria,
    inverse_total_weight: f64,
    loss_scale: f64,
}

impl<'a> DirectionSearch<'a> {
    fn new(
        sorted: &'a SortedRuns,
        favored: usize,
        boundary: DecisionBoundary,
        criteria: &'a RejectOptionCriteria,
    ) -> Self {
        let get_runs = |is_fixed: bool| {
            [0, 1].map(|side| sorted.get_runs(side, usize::from((side == favored) == is_fixed)))
        };
        let sum_runs = |runs: ByLabel<SortedRun, 2>| runs.map(|side| side.map(|run| run.sum_all()));
        let runs = get_runs(false);
        let mut direction = Self {
            favored,
            runs,
            changeable: sum_runs(runs),
            fixed: sum_runs(get_runs(true)),
            boundary,
            criteria,
            inverse_total_weight: 0.0,
            loss_scale: criteria
                .cost
                .as_flattened()
                .iter()
                .fold(0.0, |max_cost, cost| cost.abs().max(max_cost)),
        };
        let total_counts: Counts =
            direction.compute_counts([[0; LABEL_COUNT]; 2]).into_iter().sum();
        direction.inverse_total_weight = Rate::Accuracy.denominator(&total_counts).recip();
        direction
    }

    /// Each side's counts once the first `consumed` rows of each run have changed.
    #[inline(always)]
    fn compute_counts(&self, consumed: ByLabel<usize, 2>) -> [Counts; 2] {
        [self.compute_side_counts(0, consumed[0]), self.compute_side_counts(1, consumed[1])]
    }

    #[inline(always)]
    fn compute_side_counts(&self, side: usize, consumed: [usize; LABEL_COUNT]) -> Counts {
        let mut counts = Counts::default();
        for (label, entries) in counts.0.iter_mut().enumerate() {
            let changed = self.runs[side][label].sum_first(consumed[label]);
            let unchanged = self.changeable[side][label] - changed;
            let adjusted = self.fixed[side][label] + changed;
            *entries =
                if side == self.favored { [unchanged, adjusted] } else { [adjusted, unchanged] };
        }
        counts
    }

    fn count_below(&self, threshold: f64) -> ByLabel<usize, 2> {
        self.runs.map(|side| side.map(|run| run.count_below(threshold)))
    }

    #[inline(always)]
    fn compute_loss(&self, [nonreference, reference]: [Counts; 2]) -> f64 {
        let cost = &self.criteria.cost;
        (nonreference.compute_cost(cost) + reference.compute_cost(cost)) * self.inverse_total_weight
    }

    #[inline(always)]
    fn build_candidate(&self, threshold: f64, consumed: ByLabel<usize, 2>) -> Candidate {
        let [nonreference, reference] = self.compute_counts(consumed);
        let (metric, constraint_violation) = self.criteria.evaluate(&nonreference, &reference);
        let loss = self.compute_loss([nonreference, reference]);
        Candidate { favored: self.favored, threshold, metric, constraint_violation, loss }
    }

    fn build_unadjusted(&self) -> Candidate {
        self.build_candidate(self.boundary.min_certainty(), [[0; LABEL_COUNT]; 2])
    }

    fn evaluate_threshold(&self, threshold: f64) -> Candidate {
        self.build_candidate(threshold, self.count_below(threshold))
    }

    fn evaluate_after_certainty(&self, last_certainty: f64) -> Candidate {
        self.evaluate_after_position((last_certainty, self.count_below(last_certainty.next_up())))
    }

    fn evaluate_after_position(&self, (last_certainty, consumed): SweepPosition) -> Candidate {
        let DecisionBoundary { is_probability, .. } = self.boundary;
        let max_certainty = if is_probability {
            self.boundary.compute_certainty(0.0).max(self.boundary.compute_certainty(1.0))
        } else {
            last_certainty
        };
        self.build_candidate(
            find_threshold_between(
                last_certainty,
                find_adjacent_values(&self.runs, consumed).1.unwrap_or(max_certainty),
            ),
            consumed,
        )
    }

    fn search_exhaustively(&self, max_feasible_count: usize) -> Result<SearchResult> {
        let row_count = self.runs.iter().flatten().map(SortedRun::len).sum();
        let mut feasible =
            memory::try_with_capacity(if max_feasible_count > 0 { row_count } else { 0 })?;
        let unadjusted = self.build_unadjusted();
        let mut best = unadjusted;
        let mut best_certainty = None;
        let mut curve = StridedSample::default();
        let mut sweep = Sweep::new(self.runs, [[0; LABEL_COUNT]; 2]);
        while let Some(last_certainty) = sweep.next() {
            let consumed = sweep.consumed;
            curve.push((last_certainty, consumed));
            if best.constraint_violation == 0.0
                && max_feasible_count == 0
                && self.compute_loss(self.compute_counts(consumed)) >= best.loss
            {
                continue;
            }
            let candidate = self.build_candidate(last_certainty, consumed);
            if is_better(&candidate, &best, self.loss_scale) {
                (best, best_certainty) = (candidate, Some(last_certainty));
            }
            if max_feasible_count > 0 && candidate.constraint_violation == 0.0 {
                feasible.push(last_certainty);
            }
        }
        let curve = sample_evenly(&curve.kept, CURVE_POINTS - 1)
            .into_iter()
            .map(|position| self.evaluate_after_position(position));
        let feasible = sample_evenly(&feasible, max_feasible_count).into_iter();
        Ok(SearchResult {
            unadjusted,
            best: best_certainty
                .map_or(unadjusted, |last_certainty| self.evaluate_after_certainty(last_certainty)),
            curve: [unadjusted].into_iter().chain(curve).collect(),
            feasible: feasible
                .map(|last_certainty| self.evaluate_after_certainty(last_certainty))
                .collect(),
        })
    }

    fn search_thresholds(
        &self,
        thresholds: &[f64],
        max_feasible_count: usize,
    ) -> Result<SearchResult> {
        let mut candidates = memory::try_collect(
            thresholds.iter().map(|&threshold| self.evaluate_threshold(threshold)),
        )?;
        let choose_better =
            |best, new| if is_better(&new, &best, self.loss_scale) { new } else { best };
        let best =
            candidates.iter().copied().reduce(choose_better).expect("thresholds must not be empty");
        let curve = sample_evenly(&candidates, CURVE_POINTS);
        candidates.retain(|candidate| candidate.constraint_violation == 0.0);
        Ok(SearchResult {
            unadjusted: self.build_unadjusted(),
            best,
            curve,
            feasible: sample_evenly(&candidates, max_feasible_count),
        })
    }
}

/// An evenly spaced sample of a sequence of unknown length. The stride doubles whenever it is full.
#[derive(Default)]
struct StridedSample {
    kept: Vec<SweepPosition>,
    seen_count: usize,
    skip_mask: usize,
}

impl StridedSample {
    #[inline(always)]
    fn push(&mut self, item: SweepPosition) {
        if self.seen_count & self.skip_mask == 0 {
            self.kept.push(item);
            if self.kept.len() == 4 * CURVE_POINTS {
                self.kept = self.kept.iter().copied().step_by(2).collect();
                self.skip_mask = 2 * self.skip_mask + 1;
            }
        }
        self.seen_count += 1;
    }
}

/// Writes 1 for each positive decision. A row whose side is `MISSING` keeps its baseline decision.
pub fn decide(
    scores: &[f64],
    sides: Codes,
    boundary: DecisionBoundary,
    Adjustment { favored, threshold }: Adjustment,
    out: &mut [u8],
) -> Result<()> {
    let favored = favored as u32;
    apply_rule(scores, sides, boundary, out, move |score, side| {
        let is_adjusted = (side != MISSING) & (boundary.compute_certainty(score) < threshold);
        u8::from((is_adjusted & (side == favored)) | (!is_adjusted & boundary.is_positive(score)))
    })
}
