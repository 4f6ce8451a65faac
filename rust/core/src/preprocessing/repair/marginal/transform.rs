//! The fitted tables of each column, and their application.

use std::hint::select_unpredictable;

use ndarray::ArrayViewMut2;

use super::derivation::Derivation;
use crate::Result;
use crate::data::table::OutputFloat;
use crate::preprocessing::repair::ranks::{
    GridIndex, SortedLists, clamp_to_index, count_up_to, interpolate, lerp,
};
use crate::preprocessing::repair::rows::RepairRows;
use crate::random::UniformSampler;
use crate::runtime::memory;

pub enum Marginal<'a> {
    Numeric(Numeric<'a>),
    Categorical(Categorical<'a>),
    /// A numeric column that needs no repair.
    Unchanged,
}

pub struct Numeric<'a> {
    /// Sorted values of each group, including its minimum and maximum, padded with infinity.
    pub knots: &'a [f64],
    /// For each group: 0, the fractions of its rows below and up to each knot, and 1.
    pub ranks: &'a [f64],
    /// The fraction of each group that one row represents.
    pub row_fractions: &'a [f64],
    /// The output values of all groups, in ascending order.
    pub quantiles: &'a [f64],
    /// The ranks between consecutive quantiles. Empty if they are evenly spaced.
    pub breaks: &'a [f64],
    /// Each group's probabilities that a missing value is imputed, and that another value is
    /// masked.
    pub impute_probability: &'a [f64],
    pub mask_probability: &'a [f64],
    /// Whether integer inputs must give integer outputs.
    pub is_integer_valued: bool,
    /// Whether the knots are rounded to `f32`, so that values must be too.
    pub has_float32_knots: bool,
    /// The sorted outputs of a partial repair of a discrete column. Otherwise empty.
    pub grid: &'a [f64],
    /// For each group and then for the target: the cumulative probability at each grid value.
    pub grid_ranks: &'a [f64],
    /// The target quantile of each knot, for a partial repair of a continuous column.
    /// If this and `grid` are empty, a partial repair interpolates towards the full one.
    pub knot_targets: &'a [f64],
}

/// The values are codes. The code after the last category represents an unknown one.
pub struct Categorical<'a> {
    /// For each group, the probability that each category is kept.
    pub keep_probability: &'a [f64],
    /// For each group and then for unknown categories: the CDF of the replacement category.
    pub destination_cdf: &'a [f64],
}

/// Moves each column the fraction `amount`, from 0 to 1, towards its target distribution.
pub fn repair_marginals<'a, T: OutputFloat>(
    rows: &RepairRows,
    marginals: &[Marginal<'a>],
    derivations: &[Derivation<&[f64]>],
    amount: f64,
    sampler: UniformSampler,
    out: ArrayViewMut2<T>,
) -> Result<()> {
    assert_eq!(marginals.len(), rows.table.width);
    let build_lookup = |marginal: &Marginal<'a>| match marginal {
        Marginal::Numeric(numeric) if amount == 1.0 => {
            DirectLookup::new(numeric, rows.table.row_count)
        }
        _ => Ok(None),
    };
    let lookups = marginals.iter().map(build_lookup).collect::<Result<Vec<_>>>()?;
    rows.map_tiles(out, |tile, panel| {
        if amount == 0.0 {
            return Ok(());
        }
        let length = tile.groups.len();
        let get_range = |column: usize| column * length..(column + 1) * length;
        let matches = Vec::from_iter(derivations.iter().map(|derivation| {
            let is_code = matches!(marginals[derivation.column], Marginal::Categorical(_));
            let inputs = &panel[get_range(derivation.source)];
            derivation.match_rows(inputs, &panel[get_range(derivation.column)], is_code)
        }));
        for (index, column) in panel.chunks_exact_mut(length).enumerate() {
            let draw = |purpose| tile.draw_variates(sampler, index, purpose);
            match (&marginals[index], &lookups[index]) {
                (Marginal::Unchanged, _) => {}
                (marginal, _) if amount < 1.0 => {
                    marginal.repair_partially(column, &tile.groups, amount, draw);
                }
                (Marginal::Numeric(numeric), Some(lookup)) => {
                    numeric.round_to_knot_precision(column);
                    let rows = lookup.repair(column, &tile.groups);
                    let mut values = Vec::from_iter(rows.iter().map(|&row| column[row]));
                    let tile = tile.select_rows(&rows);
                    let draw = |purpose| tile.draw_variates(sampler, index, purpose);
                    numeric.repair(&mut values, &tile.groups, draw);
                    rows.into_iter().zip(values).for_each(|(row, value)| column[row] = value);
                }
                (marginal, _) => marginal.repair_fully(column, &tile.groups, draw),
            }
        }
        for (derivation, matches) in derivations.iter().zip(matches) {
            let ranges = [derivation.source, derivation.column].map(get_range);
            let [inputs, values] = panel
                .get_disjoint_mut(ranges)
                .expect("a derivation's source and column must differ");
            derivation.recompute(inputs, &matches, values);
        }
        Ok(())
    })
}

// The purposes of a column's uniform variates. Seeded results depend on these numbers.
/// The rank among ties, or whether a category changes.
const RANK: usize = 0;
/// Whether a value is imputed or masked, or the category that it changes to.
const REPLACEMENT: usize = 1;
/// Whether a partial repair applies a change.
const APPLICATION: usize = 2;
/// The rounding of an interpolated integer.
const ROUNDING: usize = 3;

/// Less than the cumulative probability of a distribution's last value, after rounding errors.
const MAX_RANK: f64 = 1.0 - 1e-14;

impl Marginal<'_> {
    fn repair_fully(&self, column: &mut [f64], groups: &[usize], draw: impl Fn(usize) -> Vec<f64>) {
        match self {
            Self::Numeric(numeric) => {
                numeric.round_to_knot_precision(column);
                numeric.repair(column, groups, draw);
            }
            Self::Categorical(categorical) => categorical.repair(column, groups, draw),
            Self::Unchanged => {}
        }
    }

    fn repair_partially(
        &self,
        column: &mut [f64],
        groups: &[usize],
        amount: f64,
        draw: impl Fn(usize) -> Vec<f64> + Copy,
    ) {
        let mut repaired = column.to_vec();
        match self {
            Self::Numeric(numeric) if numeric.grid.len() + numeric.knot_targets.len() > 0 => {
                numeric.round_to_knot_precision(&mut repaired);
                if numeric.grid.is_empty() {
                    numeric.interpolate_values(column, &repaired, groups, amount, draw);
                } else {
                    let ranks = numeric.compute_ranks(&repaired, groups, draw(RANK));
                    numeric.write_mixture_quantiles(column, &ranks, groups, amount);
                }
                if !numeric.has_missing_values(column) {
                    return;
                }
                numeric.repair(&mut repaired, groups, draw);
                for ((value, new), variate) in
                    column.iter_mut().zip(repaired).zip(draw(APPLICATION))
                {
                    if variate < amount && (value.is_nan() || new.is_nan()) {
                        *value = new;
                    }
                }
            }
            _ => {
                self.repair_fully(&mut repaired, groups, draw);
                for ((value, new), variate) in
                    column.iter_mut().zip(repaired).zip(draw(APPLICATION))
                {
                    *value = self.interpolate_repair(*value, new, amount, variate);
                }
            }
        }
    }

    /// Interpolates numbers by `amount`. Other values are replaced with probability `amount`.
    #[inline(always)]
    fn interpolate_repair(&self, old: f64, new: f64, amount: f64, variate: f64) -> f64 {
        match self {
            Self::Numeric(numeric) if !(old.is_nan() || new.is_nan()) => {
                let mut interpolated = (1.0 - amount) * old + amount * new;
                if numeric.is_integer_valued && old == old.floor() {
                    interpolated = interpolated.floor()
                        + f64::from(variate < interpolated - interpolated.floor());
                }
                interpolated.clamp(old.min(new), old.max(new))
            }
            _ if variate < amount => new,
            _ => old,
        }
    }
}

impl<'a> Numeric<'a> {
    fn get_knot_lists(&self) -> SortedLists<'a, f64> {
        SortedLists { items: self.knots, len: self.knots.len() / self.row_fractions.len() }
    }

    fn round_to_knot_precision(&self, column: &mut [f64]) {
        if self.has_float32_knots {
            for value in column {
                *value = (*value as f32).clamp(f32::MIN, f32::MAX).into();
            }
        }
    }

    /// Whether the input has a missing value, or the output can have one.
    fn has_missing_values(&self, column: &[f64]) -> bool {
        self.mask_probability.iter().any(|&probability| probability > 0.0)
            || column.iter().fold(false, |has_nan, value| has_nan | value.is_nan())
    }

    /// Replaces each variate by the value's rank in its group. A missing value keeps its variate.
    fn compute_ranks(&self, column: &[f64], groups: &[usize], mut variates: Vec<f64>) -> Vec<f64> {
        let knots = self.get_knot_lists();
        let knot_counts = knots.count_up_to(groups.iter().copied(), column);
        for (((variate, &value), &group), knot_count) in
            variates.iter_mut().zip(column).zip(groups).zip(knot_counts)
        {
            if !value.is_nan() {
                *variate = self.compute_rank(knots, group, knot_count, value, *variate);
            }
        }
        variates
    }

    /// Writes the quantiles of the mixture of each row's group, at weight `1 - amount`, and the
    /// target. Interpolated values would lie between the grid values, at offsets that identify
    /// the group. The mixture is no more informative of the group than the input.
    fn write_mixture_quantiles(
        &self,
        column: &mut [f64],
        ranks: &[f64],
        groups: &[usize],
        amount: f64,
    ) {
        let length = self.grid.len();
        let target_ranks = &self.grid_ranks[self.row_fractions.len() * length..];
        // The binary searches advance together, so that their loads overlap.
        let mut indices = vec![0; column.len()];
        let mut remaining = length;
        while remaining > 1 {
            let step = remaining / 2;
            for ((index, &rank), &group) in indices.iter_mut().zip(ranks).zip(groups) {
                let probe = *index + step - 1;
                let bound =
                    lerp(self.grid_ranks[group * length + probe], target_ranks[probe], amount);
                *index = select_unpredictable(bound <= rank.min(MAX_RANK), probe + 1, *index);
            }
            remaining -= step;
        }
        for (value, index) in column.iter_mut().zip(indices) {
            *value = if value.is_nan() { *value } else { self.grid[index] };
        }
    }

    /// Moves each value towards a piecewise linear target. A step function would leave empty
    /// intervals in the output, at positions that identify the group.
    fn interpolate_values(
        &self,
        column: &mut [f64],
        rounded_column: &[f64],
        groups: &[usize],
        amount: f64,
        draw: impl Fn(usize) -> Vec<f64>,
    ) {
        let knots = self.get_knot_lists();
        let targets = SortedLists { items: self.knot_targets, len: knots.len };
        let knot_counts = knots.count_up_to(groups.iter().copied(), rounded_column);
        let variates = if self.is_integer_valued { draw(ROUNDING) } else { Vec::new() };
        for (row, (value, &group)) in column.iter_mut().zip(groups).enumerate() {
            let indices = [knot_counts[row].saturating_sub(1), knot_counts[row].min(knots.len - 1)];
            // Halved, so that their difference does not overflow.
            let [low, high] = indices.map(|index| knots.get(group, index) / 2.0);
            let fraction =
                if low < high { (rounded_column[row] / 2.0 - low) / (high - low) } else { 0.0 };
            let [low_target, high_target] = indices.map(|index| targets.get(group, index));
            let interpolated =
                interpolate(*value, interpolate(low_target, high_target, fraction), amount);
            *value = if self.is_integer_valued && *value == value.floor() {
                interpolated.floor()
                    + f64::from(variates[row] < interpolated - interpolated.floor())
            } else {
                interpolated
            };
        }
    }

    fn repair(&self, column: &mut [f64], groups: &[usize], draw: impl Fn(usize) -> Vec<f64>) {
        let ranks = self.compute_ranks(column, groups, draw(RANK));
        let has_missing = self.has_missing_values(column);
        let missing_mask = has_missing.then(|| {
            let draw_missing = |((value, &group), variate): ((&f64, &usize), f64)| {
                if value.is_nan() {
                    variate >= self.impute_probability[group]
                } else {
                    variate < self.mask_probability[group]
                }
            };
            Vec::from_iter(column.iter().zip(groups).zip(draw(REPLACEMENT)).map(draw_missing))
        });
        self.write_quantiles(&ranks, column);
        for (value, is_missing) in column.iter_mut().zip(missing_mask.unwrap_or_default()) {
            *value = if is_missing { f64::NAN } else { *value };
        }
    }

    /// Returns the rank within its group of a value that is at or above `knot_count` knots.
    #[inline(always)]
    fn compute_rank(
        &self,
        knots: SortedLists<f64>,
        group: usize,
        knot_count: usize,
        value: f64,
        variate: f64,
    ) -> f64 {
        let previous_knot = knots.get(group, knot_count.saturating_sub(1));
        let index =
            2 * (group * (knots.len + 1) + knot_count) - usize::from(previous_knot == value);
        let low = self.ranks[index];
        let high = self.ranks[index + 1];
        if low < high || knot_count == 0 || knot_count == knots.len {
            return lerp(low, high, variate);
        }
        // A new value between two adjacent fitted rows. If all such values had the same rank, a
        // small group would be identifiable by its few distinct outputs.
        let fraction = (value - previous_knot) / (knots.get(group, knot_count) - previous_knot);
        if low < 1.0 { (low + (fraction - 0.5) * self.row_fractions[group]).max(0.0) } else { low }
    }

    fn write_quantiles(&self, ranks: &[f64], column: &mut [f64]) {
        let count = self.quantiles.len();
        if self.breaks.is_empty() {
            for (value, rank) in column.iter_mut().zip(ranks) {
                *value = self.quantiles[clamp_to_index(rank * count as f64, count as u32 - 1)];
            }
        } else {
            for (value, step) in column.iter_mut().zip(count_up_to(self.breaks, ranks)) {
                *value = self.quantiles[step];
            }
        }
    }
}

/// A fast path for continuous columns: most values lie between two knots, where the output does not
/// depend on the variate.
struct DirectLookup<'a> {
    grid_index: GridIndex<'a>,
    /// For each group and knot count: the last of those knots, and the output, or NaN if it varies.
    outputs: Vec<[f64; 2]>,
    stride: usize,
}

impl<'a> DirectLookup<'a> {
    fn new(numeric: &Numeric<'a>, row_count: usize) -> Result<Option<Self>> {
        let knots = numeric.get_knot_lists();
        let is_continuous = numeric.breaks.is_empty()
            && numeric.mask_probability.iter().all(|&probability| probability == 0.0);
        let Some(grid_index) = GridIndex::new(knots, if is_continuous { row_count } else { 0 })?
        else {
            return Ok(None);
        };
        let mut ends = memory::try_copy(numeric.ranks)?;
        numeric.write_quantiles(numeric.ranks, &mut ends);
        let stride = knots.len + 1;
        let intervals = numeric.ranks.as_chunks().0.iter().zip(ends.as_chunks().0).enumerate();
        let outputs =
            memory::try_collect(intervals.map(|(index, (&[low, high], &[first, last]))| {
                let knot = knots.get(index / stride, (index % stride).saturating_sub(1));
                [knot, if low < high && first == last { first } else { f64::NAN }]
            }))?;
        Ok(Some(Self { grid_index, outputs, stride }))
    }

    /// Returns the indices of the rows that it left unchanged.
    #[inline(never)]
    fn repair(&self, column: &mut [f64], groups: &[usize]) -> Vec<usize> {
        let mut unresolved_rows = Vec::new();
        for (row, (value, &group)) in column.iter_mut().zip(groups).enumerate() {
            let [knot, output] =
                self.outputs[group * self.stride + self.grid_index.count_up_to(group, *value)];
            if knot < *value && !output.is_nan() {
                *value = output;
            } else {
                unresolved_rows.push(row);
            }
        }
        unresolved_rows
    }
}

impl Categorical<'_> {
    fn repair(&self, codes: &mut [f64], groups: &[usize], draw: impl Fn(usize) -> Vec<f64>) {
        let len = self.destination_cdf.len() - self.keep_probability.len();
        let unknown_list = self.keep_probability.len() / len;
        let select_list = |(&code, &group): (&f64, &usize)| {
            if (code as usize) < len { group } else { unknown_list }
        };
        let destinations = SortedLists { items: self.destination_cdf, len }
            .count_up_to(codes.iter().zip(groups).map(select_list), &draw(REPLACEMENT));
        for (((code, group), variate), destination) in
            codes.iter_mut().zip(groups).zip(draw(RANK)).zip(destinations)
        {
            if *code as usize >= len
                || variate >= self.keep_probability[group * len + *code as usize]
            {
                *code = destination as f64;
            }
        }
    }
}
