//! Fits the tables of a numeric column.

use super::distribution::{
    Distribution, compute_midpoints, count_below, interpolate_sorted, merge_values,
};
use super::knots::{
    Knot, MIN_SMOOTHED_VALUE_COUNT, SmoothedDistribution, is_resolved_by_float32, round_to_float32,
    select_knots,
};
use super::target::compute_target;
use crate::Result;
use crate::runtime::memory;

/// A column is discrete if one value has this fraction of a group, and this many rows.
const MIN_MODE_FRACTION: f64 = 0.01;
const MIN_MODE_COUNT: f64 = 5.0;
/// It also is if this fraction of the rows have a value that two groups have.
const MIN_SHARED_FRACTION: f64 = 0.05;
/// On a grid that fraction grows with the rows, so its minimum falls below this many.
const FULL_SHARED_ROW_COUNT: f64 = 400.0;
/// A table too small to be smoothed keeps its exact medians, unless it has this many such rows.
const MIN_SHARED_COUNT: usize = 20;
/// That fraction, and the edges of the histograms, are estimated from about this many rows.
const PROBE_COUNT: usize = 256;
/// The mean number of rows in a bin of the pooled histogram, if there are enough probes.
const BIN_ROW_COUNT: f64 = 8.0;

pub struct SortedColumn<'a> {
    /// Sorted by group, and then by value with NaN last.
    pub values: &'a [f64],
    pub weights: &'a [f64],
    /// The index of each group's first row, and then the number of rows.
    pub offsets: &'a [usize],
    /// Each group's weight and effective number of rows, without its missing values.
    pub group_weights: &'a [f64],
    pub row_counts: &'a [f64],
    /// The indices of the groups that define the target.
    pub target_groups: &'a [usize],
}

/// [`super::Numeric`] documents the tables.
pub struct NumericFit {
    pub knots: Vec<f64>,
    pub ranks: Vec<f64>,
    pub quantiles: Vec<f64>,
    pub breaks: Vec<f64>,
    pub is_integer_valued: bool,
    pub has_float32_knots: bool,
    pub grid: Vec<f64>,
    pub grid_ranks: Vec<f64>,
    pub knot_targets: Vec<f64>,
    /// Each group's effective number of rows in each of some common bins.
    pub histograms: Vec<f64>,
    /// The number of distinct pairs of a group and a value.
    pub value_count: usize,
    /// Whether the column is discrete, and its target has only observed values.
    pub is_on_grid: bool,
}

pub fn fit_numeric(column: &SortedColumn, step_count: usize) -> Result<NumericFit> {
    let read_group = |&[start, end]: &[usize; 2]| {
        Distribution::from_sorted(&column.values[start..end], &column.weights[start..end])
    };
    let observed = column.offsets.array_windows().map(read_group).collect::<Result<Vec<_>>>()?;
    // A group that has no values is ranked as the largest is.
    let zero = Distribution { values: vec![0.0], ranks: vec![0.0, 1.0] };
    let weighted = observed.iter().zip(column.group_weights);
    let largest = weighted.max_by(|left, right| left.1.total_cmp(right.1));
    let fallback = largest.and_then(|(group, _)| group.as_ref()).unwrap_or(&zero);
    let groups = Vec::from_iter(observed.iter().map(|group| group.as_ref().unwrap_or(fallback)));
    let observed = Vec::from_iter(observed.iter().flatten());

    let probes = select_probes(column.values);
    let has_frequent_value = |&index: &usize| {
        let min_fraction = MIN_MODE_FRACTION.max(MIN_MODE_COUNT / column.row_counts[index]);
        groups[index].compute_max_probability() >= min_fraction - 1e-12
    };
    let is_discrete = column.target_groups.iter().any(has_frequent_value)
        || has_shared_values(&observed, &probes, column.values.len());
    let mut target_values = column.target_groups.iter().flat_map(|&index| &groups[index].values);
    let is_integer_valued = target_values.all(|value| value.fract() == 0.0);
    let needs_smoothing = |row_count| SmoothedDistribution::is_needed(row_count, step_count);
    let mut edges = Vec::new();
    if is_discrete && column.row_counts.iter().copied().any(needs_smoothing) {
        let values = groups.iter().flat_map(|group| &group.values).copied();
        edges = compute_midpoints(&merge_values(values)?);
    }
    let smooth = |(group, &row_count): (&&Distribution, &f64)| {
        needs_smoothing(row_count).then(|| SmoothedDistribution::new(group, row_count, &edges))?
    };
    let smoothed = Vec::from_iter(groups.iter().zip(column.row_counts).map(smooth));

    let resample = |&index: &usize| {
        smoothed[index].as_ref().filter(|_| !is_discrete).map(|group| group.resample(step_count))
    };
    let resampled = Vec::from_iter(column.target_groups.iter().map(resample));
    let (target_groups, weights): (Vec<_>, Vec<_>) = (column.target_groups.iter().zip(&resampled))
        .map(|(&index, group)| {
            let weight = if observed.is_empty() { 1.0 } else { column.group_weights[index] };
            (group.as_ref().unwrap_or(groups[index]), weight)
        })
        .unzip();
    let target =
        compute_target(&target_groups, &weights, step_count, is_discrete, is_integer_valued)?;

    let (group_knots, has_float32_knots) = compute_knots(&groups, &smoothed, &edges, step_count);
    let (knots, ranks) = pack_knots(&group_knots)?;
    let (mut grid, mut grid_ranks, mut knot_targets) = Default::default();
    if is_discrete {
        (grid, grid_ranks) = compute_grid(&groups, &smoothed, &target, step_count);
    } else {
        knot_targets = compute_knot_targets(&ranks, groups.len(), &target);
    }
    let is_observed = |value: &f64| {
        groups.iter().any(|group| group.values.binary_search_by(|v| v.total_cmp(value)).is_ok())
    };
    let inner_ranks = &target.ranks[1..target.values.len()];
    Ok(NumericFit {
        knots,
        ranks,
        breaks: if target.is_evenly_spaced() { Vec::new() } else { inner_ranks.to_vec() },
        is_integer_valued,
        has_float32_knots,
        grid,
        grid_ranks,
        knot_targets,
        histograms: compute_histograms(&groups, column.row_counts, &probes),
        value_count: observed.iter().map(|group| group.values.len()).sum(),
        is_on_grid: is_discrete && target.values.iter().all(is_observed),
        quantiles: target.values,
    })
}

/// Returns a sorted sample of the values that are not NaN.
fn select_probes(values: &[f64]) -> Vec<f64> {
    let known = || values.iter().copied().filter(|value| !value.is_nan());
    let mut probes = Vec::from_iter(known().step_by((known().count() / PROBE_COUNT).max(1)));
    probes.sort_by(f64::total_cmp);
    probes
}

/// Whether different groups often have the same value, as they do on a grid.
fn has_shared_values(groups: &[&Distribution], probes: &[f64], row_count: usize) -> bool {
    let mut group_counts = vec![0; probes.len()];
    for group in groups {
        for (probe, index) in count_below(&group.values, probes).into_iter().enumerate() {
            group_counts[probe] += usize::from(group.values.get(index) == Some(&probes[probe]));
        }
    }
    let shared_count = group_counts.iter().filter(|&&count| count > 1).count();
    let is_small = groups.iter().all(|group| group.values.len() < MIN_SMOOTHED_VALUE_COUNT);
    let min_fraction = MIN_SHARED_FRACTION * (row_count as f64 / FULL_SHARED_ROW_COUNT).min(1.0);
    shared_count as f64 > min_fraction * probes.len() as f64
        && !(is_small && shared_count < MIN_SHARED_COUNT)
}

fn compute_histograms(groups: &[&Distribution], row_counts: &[f64], probes: &[f64]) -> Vec<f64> {
    let stride = probes.len() as f64 * BIN_ROW_COUNT / row_counts.iter().sum::<f64>();
    let stride = (stride.round() as usize).max(1);
    let inner_edges = probes.iter().copied().skip(stride - 1).step_by(stride);
    let edges = [vec![f64::NEG_INFINITY], inner_edges.collect(), vec![f64::INFINITY]].concat();
    let mut histograms = Vec::new();
    for (group, row_count) in groups.iter().zip(row_counts) {
        let ranks = group.compute_ranks(&edges);
        histograms.extend(ranks.array_windows().map(|[start, end]| (end - start) * row_count));
    }
    histograms
}

/// Returns each group's knots, and whether they are rounded to `f32`.
fn compute_knots(
    groups: &[&Distribution],
    smoothed: &[Option<SmoothedDistribution>],
    edges: &[f64],
    step_count: usize,
) -> (Vec<Vec<Knot>>, bool) {
    let knots = Vec::from_iter(groups.iter().zip(smoothed).map(|pair| match pair {
        (group, None) => select_knots(group, step_count),
        (_, Some(group)) if !edges.is_empty() => group.select_discrete_knots(edges, step_count),
        (_, Some(group)) => group.select_continuous_knots(step_count),
    }));
    // With knots and values both rounded, a tie is found whichever type fit and transform get.
    if knots.iter().all(|knots| is_resolved_by_float32(knots)) {
        return (knots.iter().map(|knots| round_to_float32(knots)).collect(), true);
    }
    (knots, false)
}

/// Returns the `knots` and `ranks` tables.
fn pack_knots(groups: &[Vec<Knot>]) -> Result<(Vec<f64>, Vec<f64>)> {
    let width = groups.iter().map(Vec::len).fold(1, usize::max);
    let mut values = memory::try_filled(groups.len() * width, f64::INFINITY)?;
    let mut ranks = memory::try_filled(groups.len() * (2 * width + 2), 1.0)?;
    let rows = values.chunks_mut(width).zip(ranks.chunks_mut(2 * width + 2));
    for (knots, (values, ranks)) in groups.iter().zip(rows) {
        ranks[0] = 0.0;
        for (index, knot) in knots.iter().enumerate() {
            values[index] = knot.value;
            ranks[2 * index + 1] = knot.start;
            ranks[2 * index + 2] = knot.end;
        }
    }
    Ok((values, ranks))
}

/// Evaluates the piecewise linear function through the middle of each step at each knot's rank.
fn compute_knot_targets(ranks: &[f64], group_count: usize, target: &Distribution) -> Vec<f64> {
    let midpoints = compute_midpoints(&target.ranks);
    let evaluate = |ranks: &[f64]| {
        let pairs = ranks[1..].as_chunks().0.iter();
        let knot_ranks = Vec::from_iter(pairs.map(|[start, end]| (start + end) / 2.0));
        interpolate_sorted(&midpoints, &target.values, &knot_ranks)
    };
    ranks.chunks(ranks.len() / group_count).flat_map(evaluate).collect()
}

/// Returns the outputs of a partial repair, and the groups' and the target's ranks at them.
fn compute_grid(
    groups: &[&Distribution],
    smoothed: &[Option<SmoothedDistribution>],
    target: &Distribution,
    step_count: usize,
) -> (Vec<f64>, Vec<f64>) {
    let pairs = groups.iter().copied().chain([target]).flat_map(Distribution::iter_pairs);
    let knots = select_knots(&Distribution::from_pairs(pairs), step_count);
    let grid = Vec::from_iter(knots.iter().map(|knot| knot.value));
    // Every value counts as the nearest one of the grid.
    let mut edges = compute_midpoints(&grid);
    edges.push(f64::INFINITY);
    let group_ranks = groups.iter().zip(smoothed).flat_map(|pair| match pair {
        (group, None) => group.compute_ranks(&edges),
        (_, Some(group)) => group.compute_ranks(&edges),
    });
    (grid, group_ranks.chain(target.compute_ranks(&edges)).collect())
}
