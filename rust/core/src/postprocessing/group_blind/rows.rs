//! The validation set, and the evaluation of a rule on it.
//!
//! A vector of totals holds each constraint term's rate, then the selected fraction of all rows,
//! then the objective.

use std::ops::Range;

use crate::Result;
use crate::data::codes::{Codes, MISSING, Subgroups};
use crate::runtime::{memory, parallel};

pub const BLOCK_ROWS: usize = 1 << 14;

pub struct ValidationRows<'a> {
    margins: &'a [f64],
    /// Rows x constraint terms, in row-major order.
    terms: &'a [f64],
    weights: Option<&'a [f64]>,
    /// The constraint term of each row's true group, or `term_count` if it has none.
    row_terms: Vec<u32>,
    /// The reciprocal of each term's total weight, and then of the weight of all rows.
    inverse_weights: Vec<f64>,
    pub term_count: usize,
}

impl<'a> ValidationRows<'a> {
    pub fn new(
        margins: &'a [f64],
        terms: &'a [f64],
        term_codes: Codes,
        weights: Option<&'a [f64]>,
    ) -> Result<Self> {
        assert_eq!(terms.len(), margins.len() * term_codes.category_count);
        let mut row_terms = memory::try_with_capacity(margins.len())?;
        let mut sums = vec![0.0; term_codes.category_count + 1];
        Subgroups(&[term_codes]).for_each(0..margins.len(), |row, term| {
            let term = if term == MISSING { term_codes.category_count as u32 } else { term };
            sums[term as usize] += weights.map_or(1.0, |weights| weights[row]);
            row_terms.push(term);
        });
        sums[term_codes.category_count] = sums.iter().sum();
        let inverse_weights = sums.into_iter().map(f64::recip).collect();
        Ok(Self {
            margins,
            terms,
            weights,
            row_terms,
            inverse_weights,
            term_count: term_codes.category_count,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.margins.len()
    }

    pub(super) fn find_largest_term(&self, terms: Range<usize>) -> usize {
        terms
            .min_by(|&a, &b| self.inverse_weights[a].total_cmp(&self.inverse_weights[b]))
            .expect("the range of terms is not empty")
    }

    #[inline(always)]
    pub(super) fn terms(&self, row: usize) -> &[f64] {
        &self.terms[row * self.term_count..][..self.term_count]
    }

    /// Returns the amount that the multipliers and intercept in `point` subtract from a margin.
    #[inline(always)]
    pub(super) fn compute_offset(&self, row: usize, point: &[f64]) -> f64 {
        self.terms(row)
            .iter()
            .zip(point)
            .fold(point[self.term_count], |sum, (term, multiplier)| sum + term * multiplier)
    }

    #[inline(always)]
    pub(super) fn compute_residual(&self, row: usize, point: &[f64]) -> f64 {
        self.margins[row] - self.compute_offset(row, point)
    }

    #[inline(always)]
    fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    /// A row's fraction of the total weight.
    #[inline(always)]
    pub(super) fn weight_fraction(&self, row: usize) -> f64 {
        self.weight(row) * self.inverse_weights[self.term_count]
    }

    /// Returns the `(index, amount)` of the three totals that selecting `row` adds to. The first
    /// amount is 0 if the row has no constraint term.
    #[inline(always)]
    pub(super) fn compute_contributions(&self, row: usize) -> [(usize, f64); 3] {
        let term = self.row_terms[row] as usize;
        let weight_fraction = self.weight_fraction(row);
        let rate = if term < self.term_count {
            self.weight(row) * self.inverse_weights[term]
        } else {
            0.0
        };
        [
            (term, rate),
            (self.term_count, weight_fraction),
            (self.term_count + 1, weight_fraction * self.margins[row]),
        ]
    }

    #[inline(always)]
    pub(super) fn add_row(&self, totals: &mut [f64], row: usize, scale: f64) {
        for (index, amount) in self.compute_contributions(row) {
            totals[index] += scale * amount;
        }
    }

    /// Sums vectors of length `width` over the rows. `add_row` adds one row's vector.
    #[inline(always)]
    pub(super) fn sum_rows(
        &self,
        width: usize,
        add_row: impl Fn(&mut [f64], usize) + Sync,
    ) -> Result<Vec<f64>> {
        let mut sums = vec![0.0; width];
        let sum_block = |(): &mut (), block: Range<usize>| {
            let mut part = vec![0.0; width];
            block.for_each(|row| add_row(&mut part, row));
            Ok(part)
        };
        parallel::fold(parallel::split_range(0..self.len(), BLOCK_ROWS), sum_block, |part| {
            sums.iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
            Ok(())
        })?;
        Ok(sums)
    }

    pub(super) fn compute_totals(&self, point: &[f64]) -> Result<Vec<f64>> {
        self.sum_rows(self.term_count + 2, |totals, row| {
            self.add_row(totals, row, u8::from(self.compute_residual(row, point) > 0.0).into());
        })
    }

    /// Returns the objective of the better constant rule: select all rows, or select none.
    pub(super) fn compute_constant_objective(&self) -> f64 {
        (0..self.len())
            .map(|row| self.weight_fraction(row) * self.margins[row])
            .sum::<f64>()
            .max(0.0)
    }
}
