//! The minimum-norm solution of a small least-squares problem whose columns may be collinear.
//!
//! This is modified Gram-Schmidt with pivoting. Unlike a library's SVD, it can be interrupted and
//! can report a failed allocation.

use fearless_simd::dispatch;

use crate::Result;
use crate::runtime::{memory, parallel};
use crate::simd::panel::{dot, norm, scale, subtract_combination};
use crate::simd::{LANES, Lanes, flatten, flatten_mut, get_level};

/// A residual below this relative norm is rounding error accumulated over the rows.
const RANK_TOLERANCE: f64 = 1e-11;

type Column = Vec<Lanes>;

/// A column of `row_count` rows that starts with `values` and ends in zeros.
pub fn build_padded_column(row_count: usize, values: impl Iterator<Item = f64>) -> Result<Column> {
    let mut column = memory::try_zeros(row_count.div_ceil(LANES))?;
    flatten_mut(&mut column).iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    Ok(column)
}

pub struct LeastSquares {
    width: usize,
    /// The independent columns, in pivot order. Their residuals are normalized.
    basis: Vec<ReducedColumn>,
    /// An orthonormal basis of the design's null space.
    null_space: Vec<Column>,
}

/// A column of the design, split into its projections on the basis and a residual.
struct ReducedColumn {
    index: usize,
    projections: Vec<f64>,
    residual: Column,
    residual_norm: f64,
}

impl LeastSquares {
    /// Factors columns of norm 1 or 0. `noise` holds the rounding error of each column.
    pub fn new(design: Vec<Column>, noise: &[f64]) -> Result<Self> {
        let width = design.len();
        let initialize_column = |(index, residual): (usize, Column)| ReducedColumn {
            index,
            projections: Vec::new(),
            residual_norm: compute_norm(&residual),
            residual,
        };
        let mut remaining =
            memory::try_collect(design.into_iter().enumerate().map(initialize_column))?;
        let mut solver =
            Self { width, basis: memory::try_with_capacity(width)?, null_space: Vec::new() };
        while let Some(pivot) = (0..remaining.len())
            .max_by(|&a, &b| remaining[a].residual_norm.total_cmp(&remaining[b].residual_norm))
        {
            parallel::poll_interrupt()?;
            let mut column = remaining.swap_remove(pivot);
            // The linear combination of columns that equals this column's negated residual.
            let mut direction = solver.back_substitute(memory::try_copy(&column.projections)?)?;
            flatten_mut(&mut direction)[column.index] = -1.0;
            let rounding =
                flatten(&direction).iter().zip(noise).map(|(factor, noise)| factor * noise);
            if column.residual_norm
                > RANK_TOLERANCE * compute_norm(&direction)
                    + compute_norm(&build_padded_column(width, rounding)?)
            {
                normalize(&mut column.residual);
                orthogonalize_columns(&mut remaining, &column.residual)?;
                solver.basis.push(column);
            } else {
                solver.remove_null_component(&mut direction);
                normalize(&mut direction);
                memory::try_push(&mut solver.null_space, direction)?;
            }
        }
        Ok(solver)
    }

    /// Returns the minimum-norm coefficients among those that fit `target` best.
    pub fn solve(&self, mut target: Column) -> Result<Column> {
        let projections =
            self.basis.iter().map(|unit| remove_projection(&unit.residual, &mut target));
        let mut coefficients = self.back_substitute(memory::try_collect(projections)?)?;
        self.remove_null_component(&mut coefficients);
        Ok(coefficients)
    }

    /// Returns the combination of the independent columns that has these `projections`.
    fn back_substitute(&self, mut projections: Vec<f64>) -> Result<Column> {
        let mut coefficients = build_padded_column(self.width, std::iter::empty())?;
        for (index, column) in self.basis.iter().enumerate().rev() {
            let coefficient = projections[index] / column.residual_norm;
            flatten_mut(&mut coefficients)[column.index] = coefficient;
            projections.iter_mut().zip(&column.projections).for_each(
                |(projection, column_projection)| *projection -= coefficient * column_projection,
            );
        }
        Ok(coefficients)
    }

    fn remove_null_component(&self, coefficients: &mut Column) {
        for unit in &self.null_space {
            remove_projection(unit, coefficients);
        }
    }
}

/// Removes from each of `columns` its projection on the new basis vector `unit`.
fn orthogonalize_columns(columns: &mut [ReducedColumn], unit: &[Lanes]) -> Result<()> {
    let lane_count = columns.len() * unit.len();
    let reduce_chunk = |chunk: &mut [ReducedColumn]| {
        for column in chunk {
            memory::try_push(
                &mut column.projections,
                remove_projection(unit, &mut column.residual),
            )?;
            column.residual_norm = compute_norm(&column.residual);
        }
        Ok(())
    };
    parallel::map(columns.chunks_mut(32), lane_count, reduce_chunk).map(drop)
}

/// Subtracts from `column` its projection on `unit`, and returns the coefficient.
fn remove_projection(unit: &[Lanes], column: &mut [Lanes]) -> f64 {
    dispatch!(get_level(), simd => {
        let projection = dot(simd, unit, column);
        subtract_combination(simd, column, unit, &[projection], unit.len());
        projection
    })
}

fn compute_norm(column: &[Lanes]) -> f64 {
    dispatch!(get_level(), simd => norm(simd, column))
}

fn normalize(column: &mut [Lanes]) {
    let factor = compute_norm(column).recip();
    dispatch!(get_level(), simd => scale(simd, column, factor));
}
