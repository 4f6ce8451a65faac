//! The input of a repair: the rows' values, their groups, and their random keys.

use std::ops::Range;

use fearless_simd::dispatch;
use ndarray::ArrayViewMut2;

use crate::data::codes::{Codes, Subgroups};
use crate::data::table::{OutputFloat, Table};
use crate::random::{UniformSampler, extend_key};
use crate::runtime::parallel;
use crate::simd::panel::PanelBuffer;
use crate::simd::{LANES, Lanes, flatten, flatten_mut, get_level};
use crate::{Error, Result};

/// NaN is a missing value, and infinity an error.
pub struct RepairRows<'a> {
    pub table: Table<'a>,
    pub groups: Codes<'a>,
    /// Without these, a row's key is a hash of its group and values.
    pub ids: Option<&'a [u64]>,
}

/// The groups and keys of a tile's rows, padded to whole lanes.
pub(super) struct RowTile {
    pub groups: Vec<usize>,
    keys: Vec<u64>,
}

impl RowTile {
    pub fn select_rows(&self, rows: &[usize]) -> Self {
        Self {
            groups: rows.iter().map(|&row| self.groups[row]).collect(),
            keys: rows.iter().map(|&row| self.keys[row]).collect(),
        }
    }

    /// Draws a uniform variate for each row, independently for each `column` and `purpose`.
    pub fn draw_variates(
        &self,
        sampler: UniformSampler,
        column: usize,
        purpose: usize,
    ) -> Vec<f64> {
        let sampler = sampler.reseed_with(&[column as f64, purpose as f64]);
        let mut variates = vec![0.0; self.keys.len()];
        dispatch!(get_level(), _ => fill_variates(sampler, &self.keys, &mut variates));
        variates
    }
}

#[inline(always)]
fn fill_variates(sampler: UniformSampler, keys: &[u64], variates: &mut [f64]) {
    for (variate, &key) in variates.iter_mut().zip(keys) {
        *variate = sampler.draw_uniform(key);
    }
}

#[inline(always)]
fn extend_keys(keys: &mut [u64], panel: &[f64]) {
    for column in panel.chunks_exact(keys.len()) {
        for (key, &value) in keys.iter_mut().zip(column) {
            *key = extend_key(*key, value);
        }
    }
}

#[inline(always)]
fn has_infinity(values: &[f64]) -> bool {
    values.iter().fold(false, |has_any, value| has_any | value.is_infinite())
}

impl RepairRows<'_> {
    fn build_tile(&self, rows: Range<usize>, panel: &[Lanes], len: usize) -> Result<RowTile> {
        if dispatch!(get_level(), _ => has_infinity(flatten(panel))) {
            return Err(Error::NonFinite);
        }
        let mut groups = vec![0; len * LANES];
        let mut keys = vec![0; len * LANES];
        Subgroups(&[self.groups]).for_each(rows.clone(), |row, group| {
            groups[row - rows.start] = group as usize;
            keys[row - rows.start] = match self.ids {
                Some(ids) => ids[row],
                None => extend_key(0, group.into()),
            };
        });
        if self.ids.is_none() {
            dispatch!(get_level(), _ => extend_keys(&mut keys, flatten(panel)));
        }
        Ok(RowTile { groups, keys })
    }

    pub fn write_keys(&self, out: &mut [u64]) -> Result<()> {
        let block_rows = self.table.choose_block_rows();
        let tile_rows = self.table.choose_tile_rows();
        let blocks = parallel::split_range(0..self.table.row_count, block_rows)
            .zip(out.chunks_mut(block_rows));
        parallel::for_each(blocks, |buffer: &mut PanelBuffer, (block, out)| {
            for (rows, out) in
                parallel::split_range(block, tile_rows).zip(out.chunks_mut(tile_rows))
            {
                let len = rows.len().div_ceil(LANES);
                let panel = buffer.get_panel(self.table.width, len)?;
                self.table.read(rows.clone(), panel, len);
                out.copy_from_slice(&self.build_tile(rows, panel, len)?.keys[..out.len()]);
            }
            Ok(())
        })
    }

    /// Runs `repair` in place on each tile's panel, and writes the result to `out`.
    pub(super) fn map_tiles<T: OutputFloat>(
        &self,
        out: ArrayViewMut2<T>,
        repair: impl Fn(&RowTile, &mut [f64]) -> Result<()> + Sync,
    ) -> Result<()> {
        // Tall tiles use each column's tables many times while those are in the cache.
        let tile_rows = ((4096 / self.table.width.max(1)).clamp(32, 256) | 1) * LANES;
        self.table.try_map_rows(out, 0, tile_rows, |rows, panel, len| {
            parallel::poll_interrupt()?;
            repair(&self.build_tile(rows, panel, len)?, flatten_mut(panel))
        })
    }
}
