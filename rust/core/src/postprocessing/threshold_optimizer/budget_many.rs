//! The best single thresholds of any number of groups within a budget.
//!
//! For a fixed window that contains all rates, this is a multiple-choice knapsack problem. A
//! Lagrangian price on the selected fraction bounds the value of a range of windows, and the
//! windows with the highest bounds are solved by dynamic programming. The result is exact on small
//! problems. On large ones the number of steps is limited.

use std::collections::BinaryHeap;

use super::candidates::{
    CandidateBatch, FIXED_POINT_SCALE, ThresholdCandidate, ThresholdEnumerator,
};
use super::group::Cut;
use crate::Result;
use crate::constraints::{ROUNDING_TOLERANCE, Tolerance};
use crate::runtime::{memory, parallel};
use crate::statistics::interval::Interval;

/// The maximum numbers of partial solutions, and of candidates per group, in the dynamic program.
const MAX_STATES: usize = 384;
const MAX_CANDIDATES: usize = 96;
/// The step limit of the search. It is 30 times higher while no solution has been found.
const MAX_STEPS: usize = 30_000_000;

pub fn solve(
    enumerators: &[ThresholdEnumerator],
    batches: &[Vec<CandidateBatch>],
    tolerance: Tolerance,
    budget: Interval,
) -> Result<Option<Vec<Cut>>> {
    let row_count = enumerators.iter().map(|enumerator| enumerator.group.row_count()).sum();
    let groups =
        parallel::map(enumerators.iter().zip(batches), row_count, |(enumerator, batches)| {
            enumerator.list_candidates(batches)
        })?;
    // The lower edge of some optimal window is a candidate's rate.
    let mut edges = memory::try_with_capacity(groups.iter().map(Vec::len).sum())?;
    edges.extend(groups.iter().flatten().map(|candidate| candidate.rate));
    edges.sort_unstable_by(f64::total_cmp);
    edges.dedup();
    let build_knapsack = |first: usize, last: usize| {
        let allowed = groups.iter().map(|candidates| {
            let rest = &candidates[candidates.partition_point(|candidate| {
                candidate.rate + ROUNDING_TOLERANCE <= edges[first]
            })..];
            &rest[..rest.partition_point(|candidate| {
                tolerance.min_allowed_rate(candidate.rate) < edges[last] + ROUNDING_TOLERANCE
            })]
        });
        Knapsack::new(allowed.collect(), budget)
    };

    let mut best = None::<(f64, Vec<Cut>)>;
    let mut steps = 0;
    let mut queue = BinaryHeap::from([(i64::MAX, 0_usize, edges.len())]);
    while let Some((upper_bound, start, end)) = queue.pop() {
        parallel::poll_interrupt()?;
        let incumbent = best.as_ref().map_or(f64::NEG_INFINITY, |best| best.0);
        if upper_bound as f64 <= incumbent
            || steps > MAX_STEPS * if best.is_some() { 1 } else { 30 }
        {
            break;
        }
        let middle = start.midpoint(end);
        if let Some(window) = build_knapsack(middle, middle) {
            best = window.solve_above(incumbent, &mut steps).or(best);
        }
        for (start, end) in [(start, middle), (middle + 1, end)] {
            if let Some(windows) = (start < end).then(|| build_knapsack(start, end - 1)).flatten() {
                steps += windows.groups.iter().map(|candidates| candidates.len()).sum::<usize>();
                queue.push((windows.compute_upper_bound() as i64, start, end));
            }
        }
    }
    Ok(best.map(|best| best.1))
}

/// The totals of one candidate per group so far, and the indices to backtrack through.
#[derive(Clone, Copy, Default)]
struct PartialSolution {
    selected_fraction: f64,
    value: f64,
    parent: usize,
    candidate: usize,
}

impl PartialSolution {
    fn from_candidate(
        index: usize,
        &ThresholdCandidate { selected_fraction, value, .. }: &ThresholdCandidate,
    ) -> Self {
        Self { selected_fraction, value: value as f64, parent: 0, candidate: index }
    }

    fn add_totals(self, other: Self) -> Self {
        Self {
            selected_fraction: self.selected_fraction + other.selected_fraction,
            value: self.value + other.value,
            ..other
        }
    }

    fn compute_net_value(&self, price: f64) -> f64 {
        self.value - price * self.selected_fraction
    }
}

struct Knapsack<'a> {
    groups: Vec<&'a [ThresholdCandidate]>,
    budget: Interval,
    /// The price of selection that gives the tightest bound. Negative if too few rows would be
    /// selected.
    price: f64,
}

impl<'a> Knapsack<'a> {
    /// Returns `None` if not even a mixture of the candidates meets the budget.
    fn new(groups: Vec<&'a [ThresholdCandidate]>, budget: Interval) -> Option<Self> {
        if groups.iter().any(|candidates| candidates.is_empty()) {
            return None;
        }
        let budget = Interval {
            low: budget.low - ROUNDING_TOLERANCE,
            high: budget.high + ROUNDING_TOLERANCE,
        };
        let mut knapsack = Self { groups, budget, price: 0.0 };
        let mut infeasible = knapsack.sum_best(|partial| partial.value);
        let sign = match infeasible.selected_fraction {
            selected_fraction if selected_fraction > budget.high => 1.0,
            selected_fraction if selected_fraction < budget.low => -1.0,
            _ => return Some(knapsack),
        };
        let is_infeasible = |partial: PartialSolution| {
            sign * (partial.selected_fraction - Self::get_active_limit(budget, sign)) > 0.0
        };
        let mut feasible = knapsack.sum_best(|partial| -sign * partial.selected_fraction);
        if is_infeasible(feasible) {
            return None;
        }
        // The price at which the two solutions tie is the best one, unless a third beats them.
        for _ in 0..32 {
            let price = (infeasible.value - feasible.value)
                / (infeasible.selected_fraction - feasible.selected_fraction);
            let third = knapsack.sum_best(|partial| partial.compute_net_value(price));
            knapsack.price = price;
            if third.compute_net_value(price)
                <= feasible.compute_net_value(price) + FIXED_POINT_SCALE * 1e-9
            {
                break;
            }
            *(if is_infeasible(third) { &mut infeasible } else { &mut feasible }) = third;
        }
        Some(knapsack)
    }

    fn get_active_limit(budget: Interval, price: f64) -> f64 {
        if price > 0.0 { budget.high } else { budget.low }
    }

    /// Returns the totals of each group's candidate with the highest `score`.
    fn sum_best(&self, score: impl Fn(&PartialSolution) -> f64) -> PartialSolution {
        self.groups
            .iter()
            .map(|candidates| find_best_candidate(candidates, &score))
            .fold(PartialSolution::default(), PartialSolution::add_totals)
    }

    /// No solution has a higher value.
    fn compute_upper_bound(&self) -> f64 {
        let best = self.sum_best(|partial| partial.compute_net_value(self.price));
        best.compute_net_value(self.price)
            + self.price * Self::get_active_limit(self.budget, self.price)
    }

    /// Returns a solution with a value above `incumbent`, and that value.
    fn solve_above(&self, incumbent: f64, steps: &mut usize) -> Option<(f64, Vec<Cut>)> {
        let price = self.price;
        // The total by which a better solution may fall short of the groups' best net values.
        let max_shortfall = self.compute_upper_bound() - incumbent;
        if max_shortfall <= 0.0 {
            return None;
        }
        let mut best_net_values = Vec::new();
        let shortlist = |candidates: &&[ThresholdCandidate]| {
            let best_net_value =
                find_best_candidate(candidates, |partial| partial.compute_net_value(price))
                    .compute_net_value(price);
            best_net_values.push(best_net_value);
            let partials = candidates
                .iter()
                .enumerate()
                .map(|(index, candidate)| PartialSolution::from_candidate(index, candidate));
            prune_states(
                partials
                    .filter(|partial| {
                        best_net_value - partial.compute_net_value(price) < max_shortfall
                    })
                    .collect(),
                MAX_CANDIDATES,
                price,
            )
        };
        let shortlists: Vec<Vec<PartialSolution>> = self.groups.iter().map(shortlist).collect();
        let get_selected_range = |list: &Vec<PartialSolution>| {
            [list[0].selected_fraction, list[list.len() - 1].selected_fraction]
        };
        let mut remaining_range = shortlists
            .iter()
            .map(get_selected_range)
            .fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);

        let mut layers = vec![vec![PartialSolution::default()]];
        let mut best_net_total = 0.0;
        for (list, net_value) in shortlists.iter().zip(best_net_values) {
            remaining_range = [
                remaining_range[0] - get_selected_range(list)[0],
                remaining_range[1] - get_selected_range(list)[1],
            ];
            best_net_total += net_value;
            let is_viable = |partial: &PartialSolution| {
                partial.selected_fraction + remaining_range[0] <= self.budget.high
                    && partial.selected_fraction + remaining_range[1] >= self.budget.low
                    && best_net_total - partial.compute_net_value(price) < max_shortfall
            };
            let states = layers[layers.len() - 1].iter().enumerate();
            *steps += states.len() * list.len();
            let extended = states.flat_map(|(parent, state)| {
                list.iter().map(move |&candidate| PartialSolution {
                    parent,
                    ..state.add_totals(candidate)
                })
            });
            // The last layer compares actual values, so the price does not apply.
            let price = if layers.len() == shortlists.len() { 0.0 } else { price };
            layers.push(prune_states(extended.filter(is_viable).collect(), MAX_STATES, price));
        }

        let mut state = *layers.pop()?.iter().max_by(|a, b| a.value.total_cmp(&b.value))?;
        let value = state.value;
        let mut cuts = Vec::new();
        for (candidates, layer) in self.groups.iter().zip(&layers).rev() {
            cuts.push(candidates[state.candidate].cut);
            state = layer[state.parent];
        }
        cuts.reverse();
        (value > incumbent).then_some((value, cuts))
    }
}

fn find_best_candidate(
    candidates: &[ThresholdCandidate],
    score: impl Fn(&PartialSolution) -> f64,
) -> PartialSolution {
    let mut best = (f64::NEG_INFINITY, PartialSolution::default());
    for partial in candidates.iter().map(|candidate| PartialSolution::from_candidate(0, candidate))
    {
        if score(&partial) > best.0 {
            best = (score(&partial), partial);
        }
    }
    best.1
}

/// Sorts by selected fraction. With more than `max_count` states, keeps only the best in each of
/// that many intervals.
fn prune_states(
    mut partials: Vec<PartialSolution>,
    max_count: usize,
    price: f64,
) -> Vec<PartialSolution> {
    if partials.len() <= max_count {
        partials.sort_by(|a, b| a.selected_fraction.total_cmp(&b.selected_fraction));
        return partials;
    }
    let fractions = || partials.iter().map(|partial| partial.selected_fraction);
    let min_fraction = fractions().fold(f64::MAX, f64::min);
    let max_fraction = fractions().fold(f64::MIN, f64::max);
    let scale = (max_count - 1) as f64 / (max_fraction - min_fraction).max(ROUNDING_TOLERANCE);
    let mut kept = vec![None::<PartialSolution>; max_count];
    for partial in partials {
        let slot = &mut kept[((partial.selected_fraction - min_fraction) * scale + 0.5) as usize];
        if slot.is_none_or(|kept| partial.compute_net_value(price) > kept.compute_net_value(price))
        {
            *slot = Some(partial);
        }
    }
    kept.into_iter().flatten().collect()
}
