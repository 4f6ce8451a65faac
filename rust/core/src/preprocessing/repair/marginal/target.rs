//! The distribution that a numeric column gets in every group.

use super::distribution::{
    Distribution, compute_midpoints, count_at_most, count_below, make_even_ranks, merge_values,
};
use crate::Result;

/// The most steps of a target that has the exact ranks of the groups' values.
const MAX_EXACT_STEP_COUNT: usize = 2048;
/// Medians are not moved to observed values if that would merge more than this many times the
/// probability of any group's most frequent value, as it would if the groups do not overlap.
const MAX_MERGED_RATIO: f64 = 1.5;

/// Returns the median of the groups' quantile functions.
pub fn compute_target(
    groups: &[&Distribution],
    weights: &[f64],
    step_count: usize,
    is_discrete: bool,
    is_integer_valued: bool,
) -> Result<Distribution> {
    let is_binary = |group: &&Distribution| group.values.iter().all(|v| (0.0..=1.0).contains(v));
    if is_integer_valued && groups.iter().all(is_binary) {
        // Booleans and indicators are categories.
        let pairs = groups.iter().zip(weights).flat_map(|(group, weight)| {
            group.iter_pairs().map(move |(value, probability)| (value, probability * weight))
        });
        return Ok(round_to_integers(&Distribution::from_pairs(pairs)));
    }
    let mut target = compute_medians(groups, step_count)?;
    if is_discrete {
        target = round_to_observed_values(target, groups, step_count)?;
    }
    Ok(if is_integer_valued {
        round_to_integers(&target.merge_steps())
    } else if target.is_evenly_spaced() {
        target
    } else {
        target.merge_steps()
    })
}

fn compute_medians(groups: &[&Distribution], step_count: usize) -> Result<Distribution> {
    let mut ranks = make_even_ranks(step_count);
    if groups.iter().all(|group| group.values.len() < step_count) {
        let all_ranks = groups.iter().flat_map(|group| &group.ranks);
        let exact = merge_values(all_ranks.map(|rank| (rank * 1e12).round_ties_even() / 1e12))?;
        if exact.len() <= MAX_EXACT_STEP_COUNT {
            ranks = exact;
        }
    }
    let midpoints = compute_midpoints(&ranks);
    let indices = Vec::from_iter(groups.iter().map(|group| group.find_quantiles(&midpoints)));
    let mut quantiles = vec![0.0; groups.len()];
    let compute_median = |step: usize| {
        for ((quantile, group), indices) in quantiles.iter_mut().zip(groups).zip(&indices) {
            *quantile = group.values[indices[step]];
        }
        quantiles.sort_unstable_by(f64::total_cmp);
        quantiles[(groups.len() - 1) / 2].midpoint(quantiles[groups.len() / 2])
    };
    Ok(Distribution { values: (0..midpoints.len()).map(compute_median).collect(), ranks })
}

fn round_to_observed_values(
    target: Distribution,
    groups: &[&Distribution],
    step_count: usize,
) -> Result<Distribution> {
    let observed = merge_values(groups.iter().flat_map(|group| &group.values).copied())?;
    let lower_counts = count_at_most(&observed, &target.values);
    let upper_indices = count_below(&observed, &target.values);
    let mut merged = vec![0.0; observed.len()];
    for (step, probability) in target.iter_probabilities().enumerate() {
        if lower_counts[step] == upper_indices[step] {
            merged[upper_indices[step]] += probability;
        }
    }
    let max_probabilities = groups.iter().map(|group| group.compute_max_probability());
    let max_merged = MAX_MERGED_RATIO * max_probabilities.fold(1.0 / step_count as f64, f64::max);
    let intervals = (0..target.values.len()).map(|step| {
        if merged[upper_indices[step]] > max_merged {
            [target.values[step]; 2]
        } else {
            [observed[lower_counts[step] - 1], observed[upper_indices[step]]]
        }
    });
    if observed.len() <= step_count {
        return Ok(round_randomly(&target, intervals));
    }
    // On a fine grid the nearest value suffices, and evenly spaced steps are faster to look up.
    let round = |([lower, upper], &value): ([f64; 2], &f64)| {
        if value > lower.midpoint(upper) { upper } else { lower }
    };
    Ok(Distribution { values: intervals.zip(&target.values).map(round).collect(), ..target })
}

fn round_to_integers(target: &Distribution) -> Distribution {
    round_randomly(target, target.values.iter().map(|value| [value.floor(), value.ceil()]))
}

/// Divides each step's probability between the ends of its interval, and so keeps the mean.
fn round_randomly(
    target: &Distribution,
    intervals: impl Iterator<Item = [f64; 2]>,
) -> Distribution {
    let mut lower_pairs = Vec::new();
    let mut upper_pairs = Vec::new();
    for ((value, probability), [lower, upper]) in target.iter_pairs().zip(intervals) {
        let width = upper / 2.0 - lower / 2.0;
        let fraction = if width > 0.0 { (value / 2.0 - lower / 2.0) / width } else { 0.0 };
        // Rounded, so that a median which misses a value by a rounding error adds no step.
        let fraction = (fraction * 1e9).round_ties_even() / 1e9;
        lower_pairs.push((lower, probability * (1.0 - fraction)));
        upper_pairs.push((upper, probability * fraction));
    }
    Distribution::from_pairs(lower_pairs.into_iter().chain(upper_pairs)).merge_steps()
}
