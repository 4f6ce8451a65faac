//! An additive model of a column, given earlier ones, whose residual a quantile map repairs.
//!
//! A leaf is too coarse for a column that is nearly a function of earlier ones. The column's rank
//! in the leaf would repeat the row's *unrepaired* position there, and the difference from the
//! repaired position reveals the group. The residual does not depend on that position.

use super::levels::{BinEncoder, LevelTable, StoredArray};
use crate::Result;
use crate::runtime::memory;

pub struct Regression<'a> {
    pub predictor: Predictor<'a>,
    /// Its `values` are the column's levels in the model's units, NaN for the missing level.
    pub response: BinEncoder<'a>,
    pub residual: BinEncoder<'a>,
}

pub struct Predictor<'a> {
    pub columns: StoredArray<'a, u32>,
    /// How many levels each of the columns has.
    pub lengths: StoredArray<'a, u32>,
    /// The additive term of each level of each of the columns.
    pub terms: StoredArray<'a, f64>,
}

impl Predictor<'_> {
    pub(super) fn predict(&self, levels: &LevelTable) -> Result<Vec<f64>> {
        let mut predictions = memory::try_zeros(levels.row_count)?;
        let mut terms = &self.terms[..];
        for (&column, &length) in self.columns.iter().zip(self.lengths.iter()) {
            add_terms(&mut predictions, levels.column(column as usize), terms);
            terms = &terms[length as usize..];
        }
        Ok(predictions)
    }

    /// The response of each row's level of `column`, minus its prediction.
    pub(super) fn compute_residuals(
        &self,
        levels: &LevelTable,
        column: usize,
        responses: &[f64],
    ) -> Result<Vec<f64>> {
        let mut residuals = self.predict(levels)?;
        for (residual, &level) in residuals.iter_mut().zip(levels.column(column)) {
            *residual = responses[usize::from(level)] - *residual;
        }
        Ok(residuals)
    }
}

impl Regression<'_> {
    /// The level of each row's residual.
    pub(super) fn encode_residuals(&self, levels: &LevelTable, column: usize) -> Result<Vec<u16>> {
        let residuals = self.predictor.compute_residuals(levels, column, &self.response.values)?;
        let mut residual_levels = memory::try_zeros(levels.row_count)?;
        self.residual.encode(&residuals, &mut residual_levels);
        Ok(residual_levels)
    }

    /// Replaces the residual levels in `column` by the levels nearest to prediction plus residual.
    pub(super) fn decode_residuals(&self, levels: &mut LevelTable, column: usize) -> Result<()> {
        let mut responses = self.predictor.predict(levels)?;
        add_terms(&mut responses, levels.column(column), &self.residual.values);
        self.response.encode(&responses, levels.column_mut(column));
        Ok(())
    }
}

pub(super) fn add_terms(sums: &mut [f64], indices: &[u16], terms: &[f64]) {
    for (sum, &index) in sums.iter_mut().zip(indices) {
        *sum += terms[usize::from(index)];
    }
}
