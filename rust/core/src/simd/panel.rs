//! Small matrix products on panels whose columns are `len` lanes long.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::{LANES, Lanes, Vector, flatten, prefetch, splat, sum_lanes};
use crate::Result;
use crate::runtime::memory;

/// A panel's allocation, reused between tiles.
#[derive(Default)]
pub struct PanelBuffer(Vec<Lanes>);

impl PanelBuffer {
    /// A panel of unspecified contents.
    pub fn get_panel(&mut self, columns: usize, len: usize) -> Result<&mut [Lanes]> {
        let lanes = columns.saturating_mul(len);
        if self.0.len() < lanes {
            self.0 = memory::try_zeros(lanes)?;
        }
        Ok(&mut self.0[..lanes])
    }
}

/// Calls `sink(output, lane, sum)` with each row's sum of a term over the panel's columns.
///
/// `prepare(column, value)` sees each value as it is loaded, and `term(value, coefficient, sum)`
/// adds one term. `coefficients` has a row per output.
#[inline(always)]
pub fn sum_row_terms<S: Simd>(
    simd: S,
    (panel, len): (&[Lanes], usize),
    (coefficients, output_count): (&[f64], usize),
    mut prepare: impl FnMut(usize, Vector<S>) -> Vector<S>,
    term: impl Fn(Vector<S>, f64, Vector<S>) -> Vector<S>,
    mut sink: impl FnMut(usize, usize, Vector<S>),
) {
    let column_count = panel.len() / len;
    // Blocks of several outputs and lanes reuse each load and fill the registers.
    macro_rules! block {
        ($first:expr, $count:literal, $lane:expr, $lanes:literal) => {{
            let rows: [&[f64]; $count] = std::array::from_fn(|row| {
                &coefficients[($first + row) * column_count..][..column_count]
            });
            let mut sums = [[splat(simd, 0.0); $lanes]; $count];
            for column in 0..column_count {
                let mut values = [splat(simd, 0.0); $lanes];
                for (offset, value) in values.iter_mut().enumerate() {
                    // SAFETY: `column < panel.len() / len` and `$lane + offset < len`.
                    let lanes = unsafe { panel.get_unchecked(column * len + $lane + offset) };
                    *value = prepare(column, lanes.load(simd));
                }
                for row in 0..$count {
                    for offset in 0..$lanes {
                        sums[row][offset] =
                            term(values[offset], rows[row][column], sums[row][offset]);
                    }
                }
            }
            for row in 0..$count {
                for offset in 0..$lanes {
                    sink($first + row, $lane + offset, sums[row][offset]);
                }
            }
        }};
    }
    macro_rules! outputs {
        ($first:expr, $count:literal) => {{
            let triples = if has_wide_registers::<S>() { len / 3 } else { 0 };
            for triple in 0..triples {
                block!($first, $count, 3 * triple, 3);
            }
            for lane in 3 * triples..len {
                block!($first, $count, lane, 1);
            }
            $count
        }};
    }
    let mut first = 0;
    while first < output_count {
        first += match output_count - first {
            1 => outputs!(first, 1),
            2 => outputs!(first, 2),
            3 | 6 => outputs!(first, 3),
            5 | 9 | 10 => outputs!(first, 5),
            8.. if has_wide_registers::<S>() => outputs!(first, 8),
            _ => outputs!(first, 4),
        };
    }
}

/// Whether a register holds a whole `Lanes`. There are then 32 of them.
#[inline(always)]
pub fn has_wide_registers<S: Simd>() -> bool {
    S::f64s::LEN == LANES
}

/// Calls `sink(output, lane, value)` with linear combinations of the panel's columns.
#[inline(always)]
pub fn combine_columns<S: Simd>(
    simd: S,
    panel: (&[Lanes], usize),
    coefficients: (&[f64], usize),
    sink: impl FnMut(usize, usize, Vector<S>),
) {
    sum_row_terms(
        simd,
        panel,
        coefficients,
        #[inline(always)]
        |_, value| value,
        #[inline(always)]
        |value, coefficient, sum| value.mul_add(coefficient, sum),
        sink,
    );
}

/// Fills `out` with the products of the rows of a panel with those of `matrix`.
#[simd]
pub fn multiply<S: Simd>(
    simd: S,
    matrix: &[f64],
    (panel, len): (&[Lanes], usize),
    out: &mut [Lanes],
) {
    combine_columns(
        simd,
        (panel, len),
        (matrix, out.len() / len),
        #[inline(always)]
        |k, lane, product| out[k * len + lane].store(product),
    );
}

/// Subtracts from each column of `target` a linear combination of the columns of `panel`.
#[simd]
pub fn subtract_combination<S: Simd>(
    simd: S,
    target: &mut [Lanes],
    panel: &[Lanes],
    coefficients: &[f64],
    len: usize,
) {
    combine_columns(
        simd,
        (panel, len),
        (coefficients, target.len() / len),
        #[inline(always)]
        |column, lane, value| {
            let slot = &mut target[column * len + lane];
            slot.store(slot.load(simd) - value);
        },
    );
}

/// Adds the dot product of `left`'s column `i` and `right`'s column `j` to `out[i * stride + j]`.
#[inline(always)]
pub fn add_dot_products<S: Simd>(
    simd: S,
    out: (&mut [f64], usize),
    left: &[Lanes],
    right: &[Lanes],
    len: usize,
) {
    add_dot_products_prefetching(simd, out, left, right, len, 0);
}

/// [`add_dot_products`], which also prefetches the memory `prefetch_offset` bytes past `left`.
#[simd]
pub fn add_dot_products_prefetching<S: Simd>(
    simd: S,
    (out, stride): (&mut [f64], usize),
    left: &[Lanes],
    right: &[Lanes],
    len: usize,
    prefetch_offset: usize,
) {
    let left_count = left.len() / len;
    let right_count = right.len() / len;
    for i in (0..left_count).step_by(3) {
        let mut j = 0;
        while j < right_count {
            let out = (&mut out[i * stride + j..], stride);
            let left = &left[i * len..];
            let right = &right[j * len..];
            macro_rules! block {
                ($columns:literal) => {{
                    match left_count - i {
                        1 => add_dot_product_block::<S, 1, $columns>(
                            simd,
                            out,
                            left,
                            right,
                            len,
                            prefetch_offset,
                        ),
                        2 => add_dot_product_block::<S, 2, $columns>(
                            simd,
                            out,
                            left,
                            right,
                            len,
                            prefetch_offset,
                        ),
                        _ => add_dot_product_block::<S, 3, $columns>(
                            simd,
                            out,
                            left,
                            right,
                            len,
                            prefetch_offset,
                        ),
                    }
                    $columns
                }};
            }
            j += match right_count - j {
                1 => block!(1),
                2 => block!(2),
                3 => block!(3),
                8.. if has_wide_registers::<S>() => block!(8),
                _ => block!(4),
            };
        }
    }
}

/// Each accumulator is one native register, whatever its width.
#[inline(always)]
fn add_dot_product_block<S: Simd, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    (out, stride): (&mut [f64], usize),
    left: &[Lanes],
    right: &[Lanes],
    len: usize,
    prefetch_offset: usize,
) {
    let width = S::f64s::LEN;
    let left = flatten(&left[..ROWS * len]);
    let right = flatten(&right[..COLUMNS * len]);
    let zero = S::f64s::splat(simd, 0.0);
    let mut sums = [[zero; COLUMNS]; ROWS];
    for step in 0..len * LANES / width {
        let mut values = [zero; ROWS];
        for (i, value) in values.iter_mut().enumerate() {
            let index = i * len * LANES + step * width;
            // SAFETY: `left` has `ROWS` columns, and the steps stay within one.
            let chunk = unsafe { left.get_unchecked(index..index + width) };
            prefetch(chunk.as_ptr(), prefetch_offset);
            *value = S::f64s::from_slice(simd, chunk);
        }
        for j in 0..COLUMNS {
            let index = j * len * LANES + step * width;
            // SAFETY: likewise, `right` has `COLUMNS` columns.
            let other =
                S::f64s::from_slice(simd, unsafe { right.get_unchecked(index..index + width) });
            for (sums, value) in sums.iter_mut().zip(values) {
                sums[j] = value.mul_add(other, sums[j]);
            }
        }
    }
    for (i, mut sums) in sums.into_iter().enumerate() {
        // Each round adds adjacent lanes, and packs two accumulators into one register.
        for round in 0..width.ilog2() {
            let count = COLUMNS.div_ceil(1 << round);
            for pair in 0..count.div_ceil(2) {
                let (even, odd) = sums[2 * pair].deinterleave(sums[(2 * pair + 1).min(count - 1)]);
                sums[pair] = even + odd;
            }
        }
        let out = &mut out[i * stride..][..COLUMNS];
        for register in 0..COLUMNS / width {
            let out = &mut out[register * width..][..width];
            (S::f64s::from_slice(simd, out) + sums[register]).store_slice(out);
        }
        for j in COLUMNS / width * width..COLUMNS {
            out[j] += sums[j / width].as_slice()[j % width];
        }
    }
}

/// The dot product of two columns.
#[simd]
pub fn dot<S: Simd>(simd: S, left: &[Lanes], right: &[Lanes]) -> f64 {
    // Four alternating accumulators hide the latency of the addition.
    let mut sums = [splat(simd, 0.0); 4];
    for (left, right) in left.iter().zip(right) {
        sums = [sums[1], sums[2], sums[3], left.load(simd).mul_add(right.load(simd), sums[0])];
    }
    sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))
}

/// The Euclidean norm of a column, even where the squares would overflow or underflow.
#[inline(always)]
pub fn norm<S: Simd>(simd: S, column: &[Lanes]) -> f64 {
    let squares = dot(simd, column, column);
    if (1e-280..1e280).contains(&squares) {
        return squares.sqrt();
    }
    let values = flatten(column).iter();
    let max_magnitude = values
        .clone()
        .fold(f64::MIN_POSITIVE, |max_magnitude, value| max_magnitude.max(value.abs()));
    max_magnitude * values.map(|value| (value / max_magnitude).powi(2)).sum::<f64>().sqrt()
}

#[simd]
pub fn scale<S: Simd>(simd: S, column: &mut [Lanes], factor: f64) {
    for lanes in column {
        lanes.store(lanes.load(simd) * factor);
    }
}

/// Whether every value has a magnitude of at most `limit`. NaN does not.
#[simd]
pub fn are_all_within<S: Simd>(simd: S, panel: &[Lanes], limit: f64) -> bool {
    let mut within = splat(simd, 0.0).simd_le(limit);
    for lanes in panel {
        within &= lanes.load(simd).abs().simd_le(limit);
    }
    within.all_true()
}

/// Subtracts one number from each column.
#[simd]
pub fn subtract_offsets<S: Simd>(simd: S, panel: &mut [Lanes], offsets: &[f64], len: usize) {
    for (column, &offset) in panel.chunks_exact_mut(len).zip(offsets) {
        for lanes in column {
            lanes.store(lanes.load(simd) - offset);
        }
    }
}
