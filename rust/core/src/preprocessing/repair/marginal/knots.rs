//! The knots by which a value's rank in its group is found.

use super::distribution::{
    Distribution, compute_midpoint, compute_midpoints, count_below, interpolate_sorted,
    make_even_ranks,
};

/// A smoothed distribution function is linear over this many rows, and over fewer in the tails.
const SEGMENT_ROW_COUNT: f64 = 32.0;
const TAIL_ROW_COUNTS: [f64; 2] = [2.0, 8.0];
/// A value keeps its own probability if it fills a segment, or if it has this many rows and
/// this multiple of the mean probability of its two neighbors among all groups' values.
const MIN_ATOM_ROW_COUNT: f64 = 8.0;
const MIN_ATOM_RATIO: f64 = 3.0;
/// A group with fewer other values is not smoothed, so a small table gets the exact repair.
pub const MIN_SMOOTHED_VALUE_COUNT: usize = 16;
/// Keeps the ranks between two knots strictly inside one step of the target.
const RANK_MARGIN: f64 = 1e-9;

#[derive(Clone, Copy)]
pub struct Knot {
    pub value: f64,
    /// The fraction of the group below the value, and the fraction up to and including it.
    pub start: f64,
    pub end: f64,
}

fn merge_repeats(knots: impl Iterator<Item = Knot>) -> Vec<Knot> {
    let mut knots = Vec::from_iter(knots);
    knots.dedup_by(|next, kept| {
        let is_repeat = next.value == kept.value;
        if is_repeat {
            kept.end = next.end;
        }
        is_repeat
    });
    knots
}

pub fn round_to_float32(knots: &[Knot]) -> Vec<Knot> {
    merge_repeats(knots.iter().map(|&knot| Knot { value: (knot.value as f32).into(), ..knot }))
}

/// Whether rounding merges only knots that are one number up to a rounding error.
pub fn is_resolved_by_float32(knots: &[Knot]) -> bool {
    let is_resolved = |[low, high]: [f64; 2]| {
        let rounded = f64::from(low as f32);
        low as f32 != high as f32
            || ((low == rounded || high == rounded) && high.fract() != 0.0)
            || high - low <= 1e-14 * high.abs()
    };
    knots.iter().all(|knot| knot.value.abs() < f64::from(f32::MAX) / 2.0)
        && knots.array_windows().all(|[low, high]| is_resolved([low.value, high.value]))
}

/// All values between two knots lie in one step of the target, so they need no rank.
pub fn select_knots(group: &Distribution, step_count: usize) -> Vec<Knot> {
    let indices = if group.values.len() <= step_count {
        Vec::from_iter(0..group.values.len())
    } else {
        group.find_quantiles(&make_even_ranks(step_count))
    };
    merge_repeats(indices.into_iter().map(|index| Knot {
        value: group.values[index],
        start: group.ranks[index],
        end: group.ranks[index + 1],
    }))
}

/// The vertices of a piecewise linear distribution function.
///
/// The gaps between the values of a small sample are random. Ranked by those values, new rows
/// would crowd some outputs and miss others, in a pattern that identifies the group.
pub struct SmoothedDistribution {
    values: Vec<f64>,
    ranks: Vec<f64>,
}

impl SmoothedDistribution {
    /// Whether a group has too few rows for each step to be ranked by its own values.
    pub fn is_needed(row_count: f64, step_count: usize) -> bool {
        row_count > 0.0 && row_count < SEGMENT_ROW_COUNT * step_count as f64
    }

    /// Returns `None` if the group has too few rare values.
    ///
    /// The `edges` lie between all groups' values, and are empty if the column is continuous.
    pub fn new(group: &Distribution, row_count: f64, edges: &[f64]) -> Option<Self> {
        let Distribution { values, ranks } = group;
        let first = values[0];
        let last = values[values.len() - 1];
        let atoms = find_atoms(group, row_count, edges);
        if values.len() - atoms.len() < MIN_SMOOTHED_VALUE_COUNT || (last - first).is_infinite() {
            return None;
        }
        // An odd count puts no boundary at the median, which can be as near to two ranks.
        let mut boundaries = make_even_ranks((row_count / SEGMENT_ROW_COUNT) as usize | 1);
        for tail_row_count in TAIL_ROW_COUNTS {
            boundaries.extend([tail_row_count / row_count, 1.0 - tail_row_count / row_count]);
        }
        boundaries.sort_by(f64::total_cmp);
        let mut starts = count_below(&compute_midpoints(ranks), &boundaries);
        starts.extend(atoms.iter().flat_map(|&atom| [atom, atom + 1]));
        starts.retain(|start| (1..values.len()).contains(start));
        starts.sort_unstable();
        starts.dedup();
        let mut smoothed = Self { values: vec![first, last], ranks: vec![0.0, 1.0] };
        for start in starts {
            smoothed.values.push(compute_midpoint(values[start - 1], values[start]));
            smoothed.ranks.push(ranks[start]);
        }
        for atom in atoms {
            smoothed.values.extend([values[atom]; 2]);
            smoothed.ranks.extend([ranks[atom], ranks[atom + 1]]);
        }
        smoothed.values.sort_by(f64::total_cmp);
        smoothed.ranks.sort_by(f64::total_cmp);
        Some(smoothed)
    }

    pub fn compute_ranks(&self, values: &[f64]) -> Vec<f64> {
        interpolate_sorted(&self.values, &self.ranks, values)
    }

    fn compute_quantiles(&self, ranks: &[f64]) -> Vec<f64> {
        interpolate_sorted(&self.ranks, &self.values, ranks)
    }

    /// Returns the distribution with one value for each step.
    pub fn resample(&self, step_count: usize) -> Distribution {
        let ranks = make_even_ranks(step_count);
        Distribution { values: self.compute_quantiles(&compute_midpoints(&ranks)), ranks }
    }

    pub fn select_continuous_knots(&self, step_count: usize) -> Vec<Knot> {
        let ranks = make_even_ranks(step_count);
        merge_repeats(self.compute_quantiles(&ranks).into_iter().zip(ranks).map(|(value, rank)| {
            Knot { value, start: (rank - RANK_MARGIN).max(0.0), end: (rank + RANK_MARGIN).min(1.0) }
        }))
    }

    /// Takes knots from the `edges` between observed values, so that ties get random ranks.
    pub fn select_discrete_knots(&self, edges: &[f64], step_count: usize) -> Vec<Knot> {
        let values = if edges.len() > step_count {
            let quantiles = self.compute_quantiles(&make_even_ranks(step_count / 2 - 1));
            let counts = count_below(edges, &quantiles).into_iter();
            let pairs = counts.flat_map(|count| [count.max(1) - 1, count.min(edges.len() - 1)]);
            let mut indices = Vec::from_iter(pairs);
            indices.sort_unstable();
            indices.into_iter().map(|index| edges[index]).collect()
        } else {
            edges.to_vec()
        };
        let pairs = self.compute_ranks(&values).into_iter().zip(values);
        merge_repeats(pairs.map(|(rank, value)| Knot { value, start: rank, end: rank }))
    }
}

/// Returns the indices of the values that keep their own probability.
fn find_atoms(group: &Distribution, row_count: f64, edges: &[f64]) -> Vec<usize> {
    let counts = Vec::from_iter(group.iter_probabilities().map(|fraction| fraction * row_count));
    let positions = count_below(edges, &group.values);
    let is_atom = |&index: &usize| {
        let neighbors = (index.saturating_sub(1)..counts.len().min(index + 2))
            .filter(|&other| positions[other].abs_diff(positions[index]) == 1);
        let mean_count = neighbors.map(|other| counts[other]).sum::<f64>() / 2.0;
        let min_count = (MIN_ATOM_RATIO * mean_count).clamp(MIN_ATOM_ROW_COUNT, SEGMENT_ROW_COUNT);
        counts[index] >= min_count - 1e-9
    };
    (0..counts.len()).filter(is_atom).collect()
}
