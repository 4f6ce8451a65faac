//! The optimal single threshold per group, without a budget.
//!
//! All groups' rates must lie in one window. As the window slides, each threshold is allowed over
//! one span of its positions, and each group's best allowed threshold is a sliding-window maximum.

use std::collections::VecDeque;

use super::candidates::{CandidateBatch, ThresholdCandidate, ThresholdEnumerator, merge_by_key};
use super::group::Cut;
use crate::Result;
use crate::constraints::{ROUNDING_TOLERANCE, Tolerance};
use crate::runtime::{memory, parallel};
use crate::statistics::interval::Interval;

/// The value of a group that has no allowed threshold. It exceeds all other values in magnitude.
const INFEASIBLE_VALUE: i64 = -(1 << 52);

/// A value, and the range `enter..leave` of the window's lower edge in which it is allowed.
#[derive(Clone, Copy)]
struct WindowSpan {
    enter: f64,
    leave: f64,
    value: i64,
}

impl WindowSpan {
    /// The span over which some rate in `rates` is allowed.
    fn new(rates: Interval, value: i64, tolerance: Tolerance) -> Self {
        Self {
            enter: tolerance.min_allowed_rate(rates.low),
            leave: rates.high + ROUNDING_TOLERANCE,
            value,
        }
    }

    fn from_candidate(candidate: &ThresholdCandidate, tolerance: Tolerance) -> Self {
        Self::new(
            Interval { low: candidate.rate, high: candidate.rate },
            candidate.value,
            tolerance,
        )
    }
}

pub fn solve(
    enumerators: &[ThresholdEnumerator],
    batches: &[Vec<CandidateBatch>],
    tolerance: Tolerance,
) -> Result<Vec<Cut>> {
    let count_cuts =
        |groups: &[Vec<CandidateBatch>]| groups.iter().flatten().map(|batch| batch.len).sum();
    let mut remaining = prune_batches(batches, tolerance)?;
    if count_cuts(&remaining) > count_cuts(batches) / 2 {
        // The window is narrower than the spacing of the rates, so few pairs of rates fit in it.
        let compatible_rates = find_compatible_rates(enumerators, &remaining, tolerance)?;
        for batches in &mut remaining {
            batches.retain(|batch| {
                let low = tolerance.min_allowed_rate(batch.rates.low);
                let next = compatible_rates.get(
                    compatible_rates.partition_point(|&rate| rate + ROUNDING_TOLERANCE <= low),
                );
                next.is_some_and(|&rate| {
                    tolerance.min_allowed_rate(rate) < batch.rates.high + ROUNDING_TOLERANCE
                })
            });
        }
    } else if count_cuts(&remaining) > 1 << 12 {
        // Smaller batches give tighter bounds.
        let split = |(enumerator, batches): (&ThresholdEnumerator, &Vec<CandidateBatch>)| {
            Ok(enumerator.split_batches(batches))
        };
        remaining = prune_batches(
            &parallel::map(enumerators.iter().zip(&remaining), count_cuts(&remaining), split)?,
            tolerance,
        )?;
    }
    let enumerated = parallel::map(
        enumerators.iter().zip(&remaining),
        count_cuts(&remaining),
        |(enumerator, batches)| {
            let candidates = enumerator.list_candidates(batches)?;
            let spans = memory::try_collect(
                candidates.iter().map(|candidate| WindowSpan::from_candidate(candidate, tolerance)),
            )?;
            Ok((candidates, spans))
        },
    )?;
    let (candidates, spans): (Vec<Vec<ThresholdCandidate>>, Vec<Vec<WindowSpan>>) =
        enumerated.into_iter().unzip();
    let (position, _) = find_best_total(&compute_total_values(&spans)?)
        .expect("selecting no rows meets any tolerance");
    let select_cut = |(candidates, spans): (&Vec<ThresholdCandidate>, &Vec<WindowSpan>)| {
        let pairs = candidates.iter().zip(spans);
        let allowed = pairs.filter(|(_, span)| (span.enter..span.leave).contains(&position));
        allowed
            .rev()
            .max_by_key(|(candidate, _)| candidate.value)
            .expect("the best window contains a candidate of every group")
            .0
            .cut
    };
    Ok(candidates.iter().zip(&spans).map(select_cut).collect())
}

/// The rates of the first group that share a window with some rate of the last.
fn find_compatible_rates(
    enumerators: &[ThresholdEnumerator],
    batches: &[Vec<CandidateBatch>],
    tolerance: Tolerance,
) -> Result<Vec<f64>> {
    let outer_groups = [0, enumerators.len() - 1].into_iter();
    let mut rates = parallel::map(outer_groups, enumerators[0].group.row_count(), |group| {
        enumerators[group].map_candidates(&batches[group], |candidate| candidate.rate, |&rate| rate)
    })?;
    let mut first = rates.swap_remove(0);
    let last = &rates[0];
    let mut next = 0;
    first.retain(|&rate| {
        next += last[next..]
            .iter()
            .take_while(|&&other| other + ROUNDING_TOLERANCE <= tolerance.min_allowed_rate(rate))
            .count();
        last.get(next)
            .is_some_and(|&other| tolerance.min_allowed_rate(other) < rate + ROUNDING_TOLERANCE)
    });
    Ok(first)
}

/// Returns each group's batches that may contain the optimum.
fn prune_batches(
    groups: &[Vec<CandidateBatch>],
    tolerance: Tolerance,
) -> Result<Vec<Vec<CandidateBatch>>> {
    // A batch's best candidate gives a feasible value. Extended over the batch's range of rates, it
    // gives an upper bound.
    let build_feasible_spans = |batches: &Vec<CandidateBatch>| {
        batches.iter().map(|batch| WindowSpan::from_candidate(&batch.best, tolerance)).collect()
    };
    let build_upper_span =
        |batch: &CandidateBatch| WindowSpan::new(batch.rates, batch.best.value, tolerance);
    let build_upper_spans = |batches: &Vec<CandidateBatch>| {
        // Flipped batches overlap the others, and `find_value_changes` needs both ends sorted.
        let mut spans: Vec<WindowSpan> = batches.iter().map(build_upper_span).collect();
        for later in 1..spans.len() {
            spans[later].leave = spans[later].leave.max(spans[later - 1].leave);
        }
        for later in (1..spans.len()).rev() {
            spans[later - 1].enter = spans[later - 1].enter.min(spans[later].enter);
        }
        spans
    };
    let incumbent = find_best_total(&compute_total_values(
        &groups.iter().map(build_feasible_spans).collect::<Vec<_>>(),
    )?);
    let incumbent = incumbent.map_or(INFEASIBLE_VALUE / 2, |(_, total)| total);
    let bounds = compute_total_values(&groups.iter().map(build_upper_spans).collect::<Vec<_>>())?;
    let mut remaining = bounds.windows(2).filter(|pair| pair[0].1 >= incumbent);
    let first = remaining.next().expect("some upper bound is at least the incumbent");
    let from = first[0].0;
    let to = remaining.next_back().unwrap_or(first)[1].0;
    // The optimum is at least `incumbent`, which implies a minimum value for each group.
    let overlaps = |batch: &&CandidateBatch| {
        build_upper_span(batch).leave > from && build_upper_span(batch).enter < to
    };
    let find_max_value = |batches: &Vec<CandidateBatch>| {
        batches
            .iter()
            .filter(overlaps)
            .map(|batch| batch.best.value)
            .max()
            .unwrap_or(INFEASIBLE_VALUE)
    };
    let max_shortfall = groups.iter().map(find_max_value).sum::<i64>() - incumbent;
    let filter_batches = |batches: &Vec<CandidateBatch>| {
        let min_value = find_max_value(batches) - max_shortfall;
        batches
            .iter()
            .filter(overlaps)
            .filter(|batch| batch.best.value >= min_value)
            .copied()
            .collect()
    };
    Ok(groups.iter().map(filter_batches).collect())
}

/// The sum of the groups' best allowed values, at each position where it may change.
fn compute_total_values(groups: &[Vec<WindowSpan>]) -> Result<Vec<(f64, i64)>> {
    let span_count = groups.iter().map(Vec::len).sum();
    let changes = parallel::map(groups.iter(), span_count, |spans| find_value_changes(spans))?;
    let mut merged = memory::try_with_capacity(changes.iter().map(Vec::len).sum())?;
    changes.iter().for_each(|changes| merged.extend_from_slice(changes));
    merge_by_key(&mut merged, |change: &(f64, i64)| change.0)?;
    merged.dedup_by(|new, kept| {
        kept.1 += if new.0 == kept.0 { new.1 } else { 0 };
        new.0 == kept.0
    });
    let mut total = INFEASIBLE_VALUE * groups.len() as i64;
    for (_, change) in &mut merged {
        total += *change;
        *change = total;
    }
    Ok(merged)
}

/// Returns the first of the highest totals, if it has a candidate for every group.
fn find_best_total(totals: &[(f64, i64)]) -> Option<(f64, i64)> {
    totals
        .iter()
        .rev()
        .copied()
        .max_by_key(|&(_, total)| total)
        .filter(|&(_, total)| total > INFEASIBLE_VALUE / 2)
}

/// Each position at which a group's best allowed value changes, and by how much.
fn find_value_changes(spans: &[WindowSpan]) -> Result<Vec<(f64, i64)>> {
    let mut changes = memory::try_with_capacity(2 * spans.len())?;
    // The allowed candidates that may become the best, as (leave, value), by descending value.
    let mut monotonic_queue = VecDeque::<(f64, i64)>::from(memory::try_with_capacity(spans.len())?);
    let mut entering = spans.iter().filter(|span| span.enter < span.leave).peekable();
    let mut current = INFEASIBLE_VALUE;
    loop {
        let next_leave = monotonic_queue.front().map_or(f64::INFINITY, |front| front.0);
        let position = if let Some(span) = entering.next_if(|span| span.enter <= next_leave) {
            let value = span.value;
            while monotonic_queue.back().is_some_and(|back| back.1 <= value) {
                monotonic_queue.pop_back();
            }
            monotonic_queue.push_back((span.leave, value));
            span.enter
        } else if monotonic_queue.pop_front().is_some() {
            next_leave
        } else {
            return Ok(changes);
        };
        let best = monotonic_queue.front().map_or(INFEASIBLE_VALUE, |front| front.1);
        if best != current {
            changes.push((position, best - current));
            current = best;
        }
    }
}
