//! The QR step: Householder reflections that fold a panel's rows into a triangular factor.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{ArrayViewMut2, Axis};

use crate::Result;
use crate::runtime::parallel;
use crate::simd::panel::{add_dot_products, norm, scale, subtract_combination};
use crate::simd::{Lanes, get_level};

/// A factor with at least this many rows is updated in parallel over its columns.
pub const MIN_PARALLEL_ROWS: usize = 256;
/// Reflections are applied this many at a time, as matrix products, to this many columns.
const BATCH_SIZE: usize = 32;
const CHUNK_COLUMNS: usize = 16;

/// Updates `factor`, the top rows of a QR factor, with the rows of `panel`, which is overwritten.
pub fn triangularize(mut panel: &mut [Lanes], len: usize, factor: &mut [f64]) -> Result<()> {
    let width = panel.len() / len;
    let is_parallel = factor.len() / width >= MIN_PARALLEL_ROWS;
    let batches = factor.chunks_mut(BATCH_SIZE * width);
    let last_batch = batches.len().saturating_sub(1);
    for (index, rows) in batches.enumerate() {
        let reflection_count = rows.len() / width;
        let rows = ArrayViewMut2::from_shape((reflection_count, width), rows)
            .expect("the length is a multiple of width");
        let (diagonal_block, mut rest) =
            rows.split_at(Axis(1), index * BATCH_SIZE).1.split_at(Axis(1), reflection_count);
        let vectors;
        (vectors, panel) = panel.split_at_mut(reflection_count * len);
        let mut batch = Reflections::default();
        dispatch!(get_level(), simd => compute_reflections(simd, &mut batch, diagonal_block, vectors, len));

        let reflect = |(): &mut (), (top, columns): (ArrayViewMut2<f64>, &mut [Lanes])| {
            // Nothing reads the panel after the last batch.
            let update_panel = index < last_batch;
            dispatch!(get_level(), simd => apply_reflections::<_, CHUNK_COLUMNS>(simd, &batch, vectors, top, columns, update_panel));
            Ok(())
        };
        let mut chunks = rest
            .axis_chunks_iter_mut(Axis(1), CHUNK_COLUMNS)
            .zip(panel.chunks_mut(CHUNK_COLUMNS * len));
        if is_parallel {
            parallel::for_each(chunks, reflect)?;
        } else {
            chunks.try_for_each(|chunk| reflect(&mut (), chunk))?;
        }
    }
    Ok(())
}

/// Reflection `k` is `I - taus[k] u u'`, where `u` is 1 in row `k` of the factor and vector `k` in
/// the panel. It then negates that row, which keeps the diagonal positive.
#[derive(Default)]
struct Reflections {
    taus: [f64; BATCH_SIZE],
    /// The dot products of each vector with those before it.
    dot_products: [[f64; BATCH_SIZE]; BATCH_SIZE],
}

/// Computes the reflections that eliminate `columns` into `diagonal_block`, and stores their
/// vectors in `columns`.
#[simd]
fn compute_reflections<S: Simd>(
    simd: S,
    batch: &mut Reflections,
    mut diagonal_block: ArrayViewMut2<f64>,
    columns: &mut [Lanes],
    len: usize,
) {
    for k in 0..diagonal_block.nrows() {
        let (vectors, column) = columns[..(k + 1) * len].split_at_mut(k * len);
        if k > 0 {
            let above = diagonal_block.view_mut().split_at(Axis(0), k).0;
            let above = above.split_at(Axis(1), k + 1).0.split_at(Axis(1), k).1;
            apply_reflections::<S, 1>(simd, batch, vectors, above, column, true);
        }
        let old_diagonal = diagonal_block[[k, k]];
        let new_diagonal = old_diagonal.hypot(norm(simd, column));
        // With a zero vector and a tau of 2, nothing changes.
        let is_negligible = new_diagonal < f64::MIN_POSITIVE;
        batch.taus[k] = if is_negligible { 2.0 } else { 1.0 + old_diagonal / new_diagonal };
        scale(simd, column, if is_negligible { 0.0 } else { new_diagonal.recip() / batch.taus[k] });
        add_dot_products(simd, (&mut batch.dot_products[k], 1), vectors, column, len);
        diagonal_block[[k, k]] = new_diagonal;
    }
}

/// Reflects up to `COLUMNS` columns: their `top` in the factor and, with `update_panel`, the rest.
#[inline(always)]
fn apply_reflections<S: Simd, const COLUMNS: usize>(
    simd: S,
    batch: &Reflections,
    vectors: &[Lanes],
    mut top: ArrayViewMut2<f64>,
    columns: &mut [Lanes],
    update_panel: bool,
) {
    let (reflection_count, width) = top.dim();
    let len = vectors.len() / reflection_count;
    // The multiple of each vector to subtract from each column.
    let mut coefficients = [[0.0; COLUMNS]; BATCH_SIZE];
    add_dot_products(simd, (coefficients.as_flattened_mut(), COLUMNS), vectors, columns, len);
    for (k, row) in top.rows_mut().into_iter().enumerate() {
        let mut row_coefficients = coefficients[k];
        for (earlier, dot_product) in coefficients[..k].iter().zip(&batch.dot_products[k]) {
            for column in 0..COLUMNS {
                row_coefficients[column] -= dot_product * earlier[column];
            }
        }
        for (coefficient, value) in
            row_coefficients.iter_mut().zip(row.into_slice().expect("rows are contiguous"))
        {
            *coefficient = batch.taus[k] * (*coefficient + *value);
            *value = *coefficient - *value;
        }
        coefficients[k] = row_coefficients;
    }
    if update_panel {
        let mut by_column = [[0.0; BATCH_SIZE]; COLUMNS];
        let by_column = &mut by_column.as_flattened_mut()[..width * reflection_count];
        for (column, by_vector) in by_column.chunks_exact_mut(reflection_count).enumerate() {
            for (coefficient, coefficients) in by_vector.iter_mut().zip(&coefficients) {
                *coefficient = coefficients[column];
            }
        }
        subtract_combination(simd, columns, vectors, by_column, len);
    }
}
