//! A mergeable summary of rows that is sufficient for least squares.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;

use super::triangularize::{MIN_PARALLEL_ROWS, triangularize};
use crate::data::codes::Subgroups;
use crate::data::table::Table;
use crate::runtime::{memory, parallel};
use crate::simd::panel::PanelBuffer;
use crate::simd::{LANES, Lanes, flatten, flatten_mut, get_level, splat, sum_lanes};
use crate::{Error, Result};

pub struct QrSummary {
    pub width: usize,
    /// The weight of each group.
    pub weights: Vec<f64>,
    /// Groups x columns.
    pub means: Vec<f64>,
    /// Sensitive columns x columns: the top rows of the QR factor of the rows, each centered on
    /// its group's mean. Unlike a covariance matrix, it does not square the condition number.
    pub factor: Vec<f64>,
}

/// The weights and groups of a tile's rows.
#[derive(Default)]
struct TileWeights {
    /// Each row's weight, and the weight's square root. Both are 0 past the last row.
    weights: Vec<Lanes>,
    sqrt_weights: Vec<Lanes>,
    /// The groups that have weight here, and each row's index among them.
    groups: Vec<TileGroup>,
    row_group_indices: Vec<usize>,
    /// With at most `LANES` groups: for each group, its rows' weights, and 0 for the other rows.
    weights_by_group: Vec<Lanes>,
}

struct TileGroup {
    group: usize,
    weight: f64,
    first_row: usize,
}

impl TileWeights {
    /// Sets `row_count` rows of one group and weight 1.
    fn fill_uniform(&mut self, row_count: usize) -> Result<()> {
        if self.groups.first().is_none_or(|tile_group| tile_group.weight != row_count as f64) {
            self.groups = vec![TileGroup { group: 0, weight: row_count as f64, first_row: 0 }];
            self.weights = memory::try_zeros(row_count.div_ceil(LANES))?;
            flatten_mut(&mut self.weights)[..row_count].fill(1.0);
            (self.sqrt_weights, self.weights_by_group) =
                (self.weights.clone(), self.weights.clone());
        }
        Ok(())
    }

    /// Sets the rows from `(group, weight)` pairs. A row whose group is out of range gets weight 0.
    fn fill(
        &mut self,
        group_count: usize,
        rows: impl ExactSizeIterator<Item = (usize, f64)>,
    ) -> Result<()> {
        let mut index_of_group = memory::try_filled(group_count, usize::MAX)?;
        self.groups.clear();
        self.row_group_indices = memory::try_with_capacity(rows.len())?;
        self.weights = memory::try_zeros(rows.len().div_ceil(LANES))?;
        for (row, (group, weight)) in rows.enumerate() {
            let Some(index) = index_of_group.get_mut(group).filter(|_| weight > 0.0) else {
                self.row_group_indices.push(0);
                continue;
            };
            if *index == usize::MAX {
                *index = self.groups.len();
                memory::try_push(
                    &mut self.groups,
                    TileGroup { group, weight: 0.0, first_row: row },
                )?;
            }
            self.groups[*index].weight += weight;
            self.row_group_indices.push(*index);
            flatten_mut(&mut self.weights)[row] = weight;
        }
        let sqrt_weights = self.weights.iter().map(|lanes| Lanes(lanes.0.map(f64::sqrt)));
        self.sqrt_weights = memory::try_collect(sqrt_weights)?;
        let len = self.weights.len();
        let has_few_groups = (1..=LANES).contains(&self.groups.len());
        self.weights_by_group =
            memory::try_zeros(if has_few_groups { self.groups.len() * len } else { 0 })?;
        let rows = self.row_group_indices.iter().zip(flatten(&self.weights)).enumerate();
        for (row, (tile_group, &weight)) in rows.filter(|_| has_few_groups) {
            flatten_mut(&mut self.weights_by_group)[tile_group * len * LANES + row] = weight;
        }
        Ok(())
    }
}

impl QrSummary {
    pub fn empty(group_count: usize, sensitive_count: usize, width: usize) -> Result<Self> {
        let means = memory::try_zeros(group_count * width)?;
        let factor = memory::try_zeros(sensitive_count * width)?;
        Ok(Self { width, weights: memory::try_zeros(group_count)?, means, factor })
    }

    pub fn sensitive_count(&self) -> usize {
        self.factor.len() / self.width.max(1)
    }

    /// Summarizes a table in one read.
    pub fn from_table(
        table: &Table,
        sensitive_count: usize,
        groups: Subgroups,
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        let create_empty = || Self::empty(groups.count(), sensitive_count, table.width);
        // A wide factor is parallelized by columns: blocks of rows would be slow to interrupt and
        // merge.
        let (tile_rows, block_rows) = match sensitive_count {
            ..MIN_PARALLEL_ROWS => (table.choose_tile_rows(), table.choose_block_rows()),
            _ => (65 * LANES, table.row_count.max(1)),
        };
        let is_uniform = groups.0.is_empty() && weights.is_none();
        let summarize_block = |(buffer, tile): &mut (PanelBuffer, TileWeights),
                               block: Range<usize>| {
            let mut summary = create_empty()?;
            for rows in parallel::split_range(block, tile_rows) {
                if is_uniform {
                    tile.fill_uniform(rows.len())?;
                } else {
                    let mut row_weights = Vec::with_capacity(rows.len());
                    groups.for_each(rows.clone(), |row, group| {
                        row_weights
                            .push((group as usize, weights.map_or(1.0, |weights| weights[row])));
                    });
                    tile.fill(groups.count(), row_weights.into_iter())?;
                }
                summary.add_tile(buffer, tile, &[], |panel, len| table.read(rows, panel, len))?;
            }
            Ok(summary)
        };
        let mut merged = create_empty()?;
        let blocks = parallel::split_range(0..table.row_count, block_rows);
        parallel::fold(blocks, summarize_block, |part| merged.merge(&part))?;
        Ok(merged)
    }

    /// Adds the rows of `other`, which has the same columns and groups.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if self.weights.iter().all(|&weight| weight == 0.0) {
            self.weights.copy_from_slice(&other.weights);
            self.means.copy_from_slice(&other.means);
            self.factor.copy_from_slice(&other.factor);
        } else {
            // The other rows are equivalent to their group means, weighted, and their factor.
            let mut tile = TileWeights::default();
            tile.fill(self.weights.len(), other.weights.iter().copied().enumerate())?;
            self.add_tile(&mut PanelBuffer::default(), &tile, &other.factor, |panel, len| {
                write_rows(panel, len, 0, &other.means);
            })?;
        }
        check_finite(self.means.iter().chain(&self.factor))
    }

    /// Adds a tile's rows, which `read` writes to a panel, and the already `centered` rows.
    fn add_tile(
        &mut self,
        buffer: &mut PanelBuffer,
        tile: &TileWeights,
        centered: &[f64],
        read: impl FnOnce(&mut [Lanes], usize),
    ) -> Result<()> {
        if self.width == 0 {
            tile.groups
                .iter()
                .for_each(|tile_group| self.weights[tile_group.group] += tile_group.weight);
            return Ok(());
        }
        let centered_start = tile.weights.len();
        let len = (centered_start + (centered.len() / self.width).div_ceil(LANES)).max(1);
        let panel = buffer.get_panel(self.width, len)?;
        read(panel, len);
        if tile.groups.is_empty() {
            // Rows without weight add nothing, but NaN among them is still an error.
            let rows = |column| &flatten(column)[..centered_start * LANES];
            return check_finite(panel.chunks_exact(len).flat_map(rows));
        }
        write_rows(panel, len, centered_start, centered);
        dispatch!(get_level(), simd => center_tile(simd, self, tile, panel, len))?;
        triangularize(panel, len, &mut self.factor)
    }
}

/// Writes a row-major matrix into the panel, starting at `first_lane`, padded with zeros.
fn write_rows(panel: &mut [Lanes], len: usize, first_lane: usize, rows: &[f64]) {
    let width = panel.len() / len;
    for (lane, rows) in rows.chunks(LANES * width).enumerate() {
        for (index, column) in panel.chunks_exact_mut(len).enumerate() {
            let value = |row| rows.get(row * width + index).copied().unwrap_or(0.0);
            column[first_lane + lane] = Lanes(std::array::from_fn(value));
        }
    }
}

/// Updates the group means, then centers the tile's rows and scales them by their weights' roots.
///
/// With earlier weight `W` and mean `M`, and the tile's `w` and `M + d`, the scatter grows by
/// the tile's own plus `d² w W / (W + w)`. Centering on `M + d (1 - sqrt(W / (W + w)))` gives the
/// rows exactly that scatter. All sums are of differences from `M`, so nothing cancels.
#[simd]
fn center_tile<S: Simd>(
    simd: S,
    summary: &mut QrSummary,
    tile: &TileWeights,
    panel: &mut [Lanes],
    len: usize,
) -> Result<()> {
    let QrSummary { width, weights, means, .. } = summary;
    // The factors that convert a sum of differences to the shifts of a group's mean and center.
    let mut steps = memory::try_with_capacity(tile.groups.len())?;
    for &TileGroup { group, weight, first_row } in &tile.groups {
        let old_weight = weights[group];
        if old_weight == 0.0 {
            for (mean, column) in means[group * *width..].iter_mut().zip(panel.chunks_exact(len)) {
                *mean = flatten(column)[first_row];
            }
        }
        weights[group] += weight;
        let new_weight = weights[group];
        steps.push((
            new_weight.recip(),
            (new_weight + new_weight * (old_weight / new_weight).sqrt()).recip(),
        ));
    }

    let mut origins = memory::try_zeros(steps.len())?;
    let mut sums = memory::try_zeros(steps.len())?;
    for (index, column) in panel.chunks_exact_mut(len).enumerate() {
        let column = &mut column[..tile.weights.len()];
        for (origin, tile_group) in origins.iter_mut().zip(&tile.groups) {
            *origin = means[tile_group.group * *width + index];
        }
        if !tile.weights_by_group.is_empty() {
            let tile_groups = origins.iter().zip(tile.weights_by_group.chunks_exact(column.len()));
            for (sum, (&origin, weights)) in sums.iter_mut().zip(tile_groups) {
                *sum = sum_weighted_differences(simd, column, weights, origin);
            }
        } else {
            sums.fill(0.0);
            let rows =
                flatten(column).iter().zip(flatten(&tile.weights)).zip(&tile.row_group_indices);
            for ((value, weight), &tile_group) in rows {
                sums[tile_group] += weight * (value - origins[tile_group]);
            }
        }
        for (((origin, sum), tile_group), step) in
            origins.iter_mut().zip(&sums).zip(&tile.groups).zip(&steps)
        {
            means[tile_group.group * *width + index] += sum * step.0;
            *origin += sum * step.1;
        }
        if let [origin] = origins[..] {
            for (lanes, sqrt_weights) in column.iter_mut().zip(&tile.sqrt_weights) {
                lanes.store((lanes.load(simd) - origin) * sqrt_weights.load(simd));
            }
        } else if !summary.factor.is_empty() {
            let rows = flatten_mut(column)
                .iter_mut()
                .zip(flatten(&tile.sqrt_weights))
                .zip(&tile.row_group_indices);
            for ((value, sqrt_weight), &tile_group) in rows {
                *value = (*value - origins[tile_group]) * sqrt_weight;
            }
        }
    }
    Ok(())
}

#[inline(always)]
fn sum_weighted_differences<S: Simd>(
    simd: S,
    column: &[Lanes],
    weights: &[Lanes],
    origin: f64,
) -> f64 {
    // Two alternating accumulators hide the latency of the addition.
    let mut sums = [splat(simd, 0.0); 2];
    for (lanes, weights) in column.iter().zip(weights) {
        sums = [sums[1], (lanes.load(simd) - origin).mul_add(weights.load(simd), sums[0])];
    }
    sum_lanes(sums[0] + sums[1])
}

pub fn check_finite<'a>(values: impl IntoIterator<Item = &'a f64>) -> Result<()> {
    if values.into_iter().all(|value| value.is_finite()) { Ok(()) } else { Err(Error::NonFinite) }
}
