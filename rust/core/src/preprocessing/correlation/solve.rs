//! From a summary to regression coefficients.

use fearless_simd::dispatch;
use ndarray::ArrayView2;

use super::least_squares::{LeastSquares, build_padded_column};
use super::summary::{QrSummary, check_finite};
use crate::Result;
use crate::runtime::{memory, parallel};
use crate::simd::panel::{norm, scale};
use crate::simd::{flatten, get_level};

/// The relative size of the rounding in stored values.
const RELATIVE_ROUNDING: f64 = 2.0 * f64::EPSILON;

pub struct Solution {
    /// The mean of each predictor: the numeric sensitive columns, then the indicators.
    pub mean: Vec<f64>,
    /// Predictors x other columns.
    pub beta: Vec<f64>,
}

/// Regresses the other columns on the numeric sensitive ones and on `indicators`, which gives
/// the one-hot encoding of each group's categories.
///
/// The rank is determined on columns scaled to unit variance, so that it does not depend on units.
pub fn solve_regression(summary: &QrSummary, indicators: ArrayView2<f64>) -> Result<Solution> {
    let width = summary.width;
    let sensitive_count = summary.sensitive_count();
    let group_count = summary.weights.len();
    let other_count = width - sensitive_count;
    let predictor_count = sensitive_count + indicators.ncols();
    let row_count = sensitive_count + group_count;
    let total_weight: f64 = summary.weights.iter().sum();

    // Builds a short column with the same inner products as the centered full column: the
    // within-group part, then the between-group part. Indicators are indexed after the table's
    // columns.
    let condense_column = |column: usize| {
        let group_mean = |group: usize| match column.checked_sub(width) {
            None => summary.means[group * width + column],
            Some(indicator) => indicators[[group, indicator]],
        };
        let weighted_offset = |group: usize| {
            summary.weights[group] / total_weight * (group_mean(group) - group_mean(0))
        };
        let mean = group_mean(0) + (0..group_count).map(weighted_offset).sum::<f64>();
        let within =
            |row: usize| if column < width { summary.factor[row * width + column] } else { 0.0 };
        let between = |group: usize| summary.weights[group].sqrt() * (group_mean(group) - mean);
        let condensed = (0..sensitive_count).map(within).chain((0..group_count).map(between));
        build_padded_column(row_count, condensed.map(|value| value / total_weight.sqrt()))
            .map(|condensed| (mean, condensed))
    };

    let allocate_vector = || memory::try_with_capacity::<f64>(predictor_count);
    let mut mean = allocate_vector()?;
    let mut scales = allocate_vector()?;
    let mut noise = allocate_vector()?;
    let mut design = memory::try_with_capacity(predictor_count)?;
    for column in (0..sensitive_count).chain(width..width + indicators.ncols()) {
        parallel::poll_interrupt()?;
        let (center, mut condensed) = condense_column(column)?;
        let standard_deviation = dispatch!(get_level(), simd => norm(simd, &condensed));
        let is_constant = standard_deviation <= RELATIVE_ROUNDING * center.abs()
            || standard_deviation < f64::MIN_POSITIVE;
        let factor = if is_constant { 0.0 } else { standard_deviation.recip() };
        dispatch!(get_level(), simd => scale(simd, &mut condensed, factor));
        check_finite(flatten(&condensed))?;
        design.push(condensed);
        mean.push(center);
        scales.push(factor);
        noise.push(RELATIVE_ROUNDING * center.abs() * factor);
    }
    if predictor_count == 0 || other_count == 0 {
        return Ok(Solution { mean, beta: Vec::new() });
    }

    let design = LeastSquares::new(design, &noise)?;
    let regress = |other| design.solve(condense_column(sensitive_count + other)?.1);
    let scaled = parallel::map(0..other_count, row_count * predictor_count, regress)?;
    let get_coefficient = |index: usize| {
        flatten(&scaled[index % other_count])[index / other_count] * scales[index / other_count]
    };
    let beta = memory::try_collect((0..predictor_count * other_count).map(get_coefficient))?;
    check_finite(&beta)?;
    Ok(Solution { mean, beta })
}
