//! The search for each group's rule: sorts the rows once, and dispatches to the solvers.

use std::sync::OnceLock;

use super::candidates::{CandidateBatch, ThresholdEnumerator};
use super::group::{Cut, GainMatrix, LinearMetric, SortedGroup, Threshold, build_success_matrix};
use super::hull::Hull;
use super::rule::{self, ThresholdMixture};
use super::{budget_many, budget_pair, deterministic, randomized};
use crate::constraints::{ROUNDING_TOLERANCE, Tolerance};
use crate::postprocessing::boundary::DecisionBoundary;
use crate::postprocessing::sampling::sample_evenly;
use crate::runtime::parallel;
use crate::statistics::confusion::{Counts, LABEL_COUNT};
use crate::statistics::interval::Interval;
use crate::statistics::rates::Rate;
use crate::statistics::sorted::{ScoredRows, SortedRuns};
use crate::{Error, Result};

/// Accuracy is added to every objective with this weight, to break ties.
const TIE_BREAK_WEIGHT: f64 = 1e-9;

pub enum Objective {
    /// The mean of these rates, over the rows of all groups, is maximized.
    Rates(Vec<Rate>),
    /// The mean of `cost[label][predicted]` is minimized.
    Cost([[f64; 2]; 2]),
}

/// The options that are the same for every solve of a search.
pub struct ThresholdSearchOptions {
    /// One rate to equalize, or the false and the true positive rate.
    pub rates: Vec<Rate>,
    pub objective: Objective,
    /// Whether a rule may select the low scores instead of the high ones.
    pub flip: bool,
}

/// One group's single threshold, as a column of a linear program.
pub struct Column {
    pub group: usize,
    pub threshold: Threshold,
    pub value: f64,
    pub rates: Vec<f64>,
    /// Its contribution to the selected fraction of all rows.
    pub selected_fraction: f64,
}

pub struct ThresholdSearch {
    sorted: SortedRuns,
    options: ThresholdSearchOptions,
    gain: GainMatrix,
    /// The gain whose total is the selected fraction of all rows.
    selection_gain: GainMatrix,
    /// These two are computed on first use.
    hulls: OnceLock<Vec<Hull>>,
    batches: OnceLock<Vec<Vec<CandidateBatch>>>,
}

impl ThresholdSearch {
    /// Solving requires that the rates are defined in every group.
    pub fn new(
        rows: ScoredRows,
        boundary: DecisionBoundary,
        options: ThresholdSearchOptions,
    ) -> Result<Self> {
        u32::try_from(rows.scores.len()).map_err(|_| Error::TooManyRows)?;
        boundary.check_scores(rows.scores)?;
        let sorted = SortedRuns::new(rows, 1, |score| (0, -score))?;
        let total_counts: Counts =
            split_groups(&sorted).iter().map(|group| group.compute_counts(Cut::default())).sum();
        let gain = options.objective.build_gain(&total_counts);
        let selection_gain = build_rate_gain(Rate::SelectionRate, &total_counts);
        Ok(Self {
            sorted,
            options,
            gain,
            selection_gain,
            hulls: OnceLock::new(),
            batches: OnceLock::new(),
        })
    }

    /// Returns the best mixtures, or `None` if the costs or the budget require a linear program.
    pub fn solve_randomized(
        &self,
        tolerance: Tolerance,
        budget: Interval,
    ) -> Result<Option<Vec<ThresholdMixture>>> {
        let groups = split_groups(&self.sorted);
        let hulls = self.get_hulls()?;
        let rules = match self.options.rates[..] {
            [_] => Some(randomized::solve_single_rate(&groups, hulls, tolerance)),
            _ => randomized::solve_equalized_odds(&groups, hulls, &self.gain, tolerance.amount),
        };
        Ok(rules.and_then(|rules| match self.find_violated_limit(&rules, budget) {
            None => Some(rules),
            // The objective is concave, so the best rules within the budget lie on its limit.
            Some(limit) => (self.options.rates == [Rate::SelectionRate])
                .then(|| randomized::solve_at_selected_fraction(&groups, hulls, tolerance, limit)),
        }))
    }

    /// Returns the best single thresholds, if any have a selected fraction within `budget`.
    pub fn solve_deterministic(
        &self,
        tolerance: Tolerance,
        budget: Interval,
    ) -> Result<Option<Vec<ThresholdMixture>>> {
        let groups = split_groups(&self.sorted);
        let batches = self.get_batches()?;
        let enumerators: Vec<ThresholdEnumerator> =
            groups.iter().map(|group| self.build_enumerator(group)).collect();
        let build_rules = |cuts: Vec<Cut>| -> Vec<ThresholdMixture> {
            groups
                .iter()
                .zip(cuts)
                .map(|(group, cut)| ThresholdMixture::from_cuts(group, [cut; 2], 0.0))
                .collect()
        };
        let unbudgeted = build_rules(deterministic::solve(&enumerators, batches, tolerance)?);
        if self.find_violated_limit(&unbudgeted, budget).is_none() {
            return Ok(Some(unbudgeted));
        }
        let solve_within_budget =
            if enumerators.len() == 2 { budget_pair::solve } else { budget_many::solve };
        Ok(solve_within_budget(&enumerators, batches, tolerance, budget)?.map(build_rules))
    }

    /// Returns the limit of `budget` that `rules` violate, if any.
    fn find_violated_limit(&self, rules: &[ThresholdMixture], budget: Interval) -> Option<f64> {
        let selected = Rate::SelectionRate.compute(&self.compute_counts(rules).into_iter().sum());
        let nearest = selected.clamp(budget.low, budget.high);
        ((selected - nearest).abs() > ROUNDING_TOLERANCE).then_some(nearest)
    }

    /// Each group's expected counts under its rule.
    pub fn compute_counts(&self, rules: &[ThresholdMixture]) -> Vec<Counts> {
        split_groups(&self.sorted)
            .iter()
            .zip(rules)
            .map(|(group, rule)| rule.compute_counts(group))
            .collect()
    }

    /// Returns the minimum batch size for random draws that are seeded from the batch's content.
    pub fn compute_min_batch_size(&self, rules: &[ThresholdMixture]) -> usize {
        rule::compute_min_batch_size(&split_groups(&self.sorted), rules)
    }

    /// Returns the counts at up to `max_points` points of each group's trade-off curve.
    pub fn compute_curves(&self, randomized: bool, max_points: usize) -> Result<Vec<Vec<Counts>>> {
        let curve_cuts: Vec<Vec<Cut>> = if randomized {
            self.get_hulls()?.iter().map(|hull| hull.iter_cuts().collect()).collect()
        } else {
            self.get_batches()?
                .iter()
                .map(|batches| batches.iter().map(|batch| batch.best.cut).collect())
                .collect()
        };
        let compute_curve = |(group, cuts): (&SortedGroup, Vec<Cut>)| {
            sample_evenly(&cuts, max_points)
                .into_iter()
                .map(|cut| group.compute_counts(cut))
                .collect()
        };
        Ok(split_groups(&self.sorted).iter().zip(curve_cuts).map(compute_curve).collect())
    }

    /// Returns a linear program's initial columns. Selecting no rows and all rows keeps it
    /// feasible.
    pub fn build_initial_columns(&self) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for (index, (group, hull)) in
            split_groups(&self.sorted).iter().zip(self.get_hulls()?).enumerate()
        {
            let select_all =
                group.convert_to_cut(Threshold { score: f64::NEG_INFINITY, flipped: false });
            let cuts = [Cut::default(), select_all].into_iter().chain(hull.iter_cuts());
            columns.extend(cuts.map(|cut| self.build_column(index, group, cut)));
        }
        Ok(columns)
    }

    /// Returns each group's best column under these dual prices of its rates and selected fraction.
    pub fn find_best_columns(
        &self,
        rate_prices: &[f64],
        selection_price: f64,
    ) -> Result<Vec<Column>> {
        self.map_groups(|index, group| {
            let rates = self.options.rates.iter().map(|&rate| group.build_rate_metric(rate));
            let prices = rate_prices[index * self.options.rates.len()..].iter().copied();
            let mut net = group.build_gain_metric(&self.gain);
            for (metric, price) in rates
                .zip(prices)
                .chain([(group.build_gain_metric(&self.selection_gain), selection_price)])
            {
                for (net, slope) in net.slopes.iter_mut().zip(metric.slopes) {
                    *net -= price * slope / metric.divisor;
                }
            }
            self.build_column(index, group, find_best_cut(group, net, self.options.flip))
        })
    }

    fn map_groups<T: Send>(
        &self,
        work: impl Fn(usize, &SortedGroup) -> T + Sync,
    ) -> Result<Vec<T>> {
        let groups = split_groups(&self.sorted);
        let indexed_groups = groups.iter().enumerate();
        parallel::map(indexed_groups, self.sorted.row_count(), |(index, group)| {
            Ok(work(index, group))
        })
    }

    fn get_or_compute<'a, T: Send>(
        &self,
        slot: &'a OnceLock<Vec<T>>,
        compute: impl Fn(&SortedGroup) -> T + Sync,
    ) -> Result<&'a [T]> {
        if let Some(values) = slot.get() {
            return Ok(values);
        }
        let values = self.map_groups(|_, group| compute(group))?;
        Ok(slot.get_or_init(|| values))
    }

    fn get_hulls(&self) -> Result<&[Hull]> {
        self.get_or_compute(&self.hulls, |group| {
            let second = self.options.rates.get(1).map(|&rate| group.build_rate_metric(rate));
            let y = second.unwrap_or(group.build_gain_metric(&self.gain));
            Hull::from_group(
                group,
                self.options.flip,
                group.build_rate_metric(self.options.rates[0]),
                y,
            )
        })
    }

    fn get_batches(&self) -> Result<&[Vec<CandidateBatch>]> {
        self.get_or_compute(&self.batches, |group| self.build_enumerator(group).build_batches())
    }

    fn build_enumerator<'a>(&self, group: &'a SortedGroup) -> ThresholdEnumerator<'a> {
        ThresholdEnumerator {
            group,
            flip: self.options.flip,
            rate: group.build_rate_metric(self.options.rates[0]),
            value: group.build_gain_metric(&self.gain),
            selected_fraction: group.build_gain_metric(&self.selection_gain),
        }
    }

    fn build_column(&self, index: usize, group: &SortedGroup, cut: Cut) -> Column {
        let selected = group.sum_selected(cut);
        Column {
            group: index,
            threshold: group.convert_to_threshold(cut),
            value: group.build_gain_metric(&self.gain).evaluate(selected),
            rates: self
                .options
                .rates
                .iter()
                .map(|&rate| group.build_rate_metric(rate).evaluate(selected))
                .collect(),
            selected_fraction: group.build_gain_metric(&self.selection_gain).evaluate(selected),
        }
    }
}

fn split_groups(sorted: &SortedRuns) -> Vec<SortedGroup<'_>> {
    (0..sorted.group_count()).map(|group| SortedGroup::new(sorted.get_runs(group, 0))).collect()
}

fn find_best_cut(group: &SortedGroup, metric: LinearMetric, flip: bool) -> Cut {
    let mut best = (Cut::default(), f64::MIN);
    for &flipped in &[false, true][..=usize::from(flip)] {
        for cut in group.iter_cuts(Cut { flipped, ..Cut::default() }) {
            let value = metric.evaluate(group.sum_selected(cut));
            if value > best.1 {
                best = (cut, value);
            }
        }
    }
    best.0
}

/// Returns the gain whose total is `rate` over all rows.
fn build_rate_gain(rate: Rate, total_counts: &Counts) -> GainMatrix {
    build_success_matrix(rate)
        .map(|row| row.map(|success| success / rate.denominator(total_counts)))
}

impl Objective {
    /// A gain whose total lies between -1 and 1, apart from the tie-break.
    fn build_gain(&self, total_counts: &Counts) -> GainMatrix {
        let mut gain = [[0.0; 2]; LABEL_COUNT];
        let mut add = |part: GainMatrix, weight: f64| {
            for (total, part) in gain.as_flattened_mut().iter_mut().zip(part.as_flattened()) {
                *total += weight * part;
            }
        };
        add(build_rate_gain(Rate::Accuracy, total_counts), TIE_BREAK_WEIGHT);
        match self {
            Self::Rates(rates) => {
                rates.iter().for_each(|&rate| {
                    add(build_rate_gain(rate, total_counts), (rates.len() as f64).recip())
                });
            }
            Self::Cost(cost) => {
                // Only the cost saved by selecting a row matters, and only up to scale.
                let savings = cost.map(|[rejected, selected]| rejected - selected);
                let compute_max_saving = |label: usize| {
                    savings[label].abs()
                        * (total_counts.0[label][0].weight + total_counts.0[label][1].weight)
                };
                let max_saving = compute_max_saving(0) + compute_max_saving(1);
                if max_saving > 0.0 {
                    add([[0.0, savings[0]], [0.0, savings[1]], [0.0; 2]], max_saving.recip());
                }
            }
        }
        gain
    }
}
