//! How a model's scores determine its baseline decisions.

use std::ops::Range;

use fearless_simd::dispatch;

use crate::runtime::parallel;
use crate::simd::get_level;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct DecisionBoundary {
    /// Whether scores are probabilities, as opposed to decision values.
    pub is_probability: bool,
    pub cutoff: f64,
    /// The decision for a score that equals the cutoff.
    pub tie_is_positive: bool,
}

impl DecisionBoundary {
    #[inline(always)]
    pub fn is_positive(&self, score: f64) -> bool {
        (score > self.cutoff) | (self.tie_is_positive & (score == self.cutoff))
    }

    #[inline(always)]
    pub fn compute_certainty(&self, score: f64) -> f64 {
        if self.is_probability && self.cutoff == 0.5 {
            score.max(1.0 - score)
        } else {
            self.min_certainty() + (score - self.cutoff).abs()
        }
    }

    pub fn min_certainty(&self) -> f64 {
        if self.is_probability { 0.5 } else { 0.0 }
    }

    /// Fails if a score is not finite, or is outside [0, 1] while `is_probability` is true.
    pub fn check_scores(&self, scores: &[f64]) -> Result<()> {
        let blocks = parallel::split_range(0..scores.len(), 1 << 16);
        parallel::for_each(blocks, |(): &mut (), rows| self.check_rows(scores, rows))
    }

    pub(super) fn check_rows(&self, scores: &[f64], rows: Range<usize>) -> Result<()> {
        let scores = &scores[rows.clone()];
        let (low, high) = if self.is_probability { (0.0, 1.0) } else { (f64::MIN, f64::MAX) };
        let is_valid = |score: &f64| (*score >= low) & (*score <= high);
        // Checking every score is faster than an early exit, because it vectorizes.
        if dispatch!(get_level(), _ => scores.iter().fold(true, |all_valid, score| all_valid & is_valid(score)))
        {
            return Ok(());
        }
        let (row, &score) = rows
            .zip(scores)
            .find(|(_, score)| !is_valid(score))
            .expect("the fold found an invalid score");
        Err(if score.is_finite() {
            Error::NotProbability { row, score }
        } else {
            Error::NonFiniteScore { row, score }
        })
    }
}
