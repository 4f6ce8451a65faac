//! Subtracts the fitted effects of the sensitive columns.

use fearless_simd::dispatch;
use ndarray::{ArrayView2, ArrayViewMut2};

use crate::Result;
use crate::data::codes::{Codes, Subgroups};
use crate::data::table::{OutputFloat, Table};
use crate::simd::panel::{subtract_combination, subtract_offsets};
use crate::simd::{flatten_mut, get_level};

/// The fitted effects to subtract from the nonsensitive columns.
pub struct Effects<'a> {
    /// The mean of each numeric sensitive column.
    pub mean: &'a [f64],
    /// For each other column, its slope on each numeric sensitive column.
    pub slopes: &'a [f64],
    /// Each categorical sensitive column, with an offset for each other column and category.
    pub offsets: &'a [(Codes<'a>, ArrayView2<'a, f64>)],
}

/// Writes the table's nonsensitive columns, minus `effects`, to `out`.
pub fn remove_effects<T: OutputFloat>(
    table: &Table,
    effects: &Effects,
    out: ArrayViewMut2<T>,
) -> Result<()> {
    table.map_rows(out, 0, |rows, panel, len| {
        let (sensitive_columns, other_columns) = panel.split_at_mut(effects.mean.len() * len);
        dispatch!(get_level(), simd => {
            subtract_offsets(simd, sensitive_columns, effects.mean, len);
            subtract_combination(simd, other_columns, sensitive_columns, effects.slopes, len);
        });
        for (categories, offsets) in effects.offsets {
            let mut codes = Vec::with_capacity(rows.len());
            Subgroups(&[*categories]).for_each(rows.clone(), |_, code| codes.push(code as usize));
            for (column, offsets) in other_columns.chunks_exact_mut(len).zip(offsets.rows()) {
                for (value, &code) in flatten_mut(column).iter_mut().zip(&codes) {
                    *value -= offsets[code];
                }
            }
        }
    })
}
