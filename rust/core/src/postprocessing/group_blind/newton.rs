//! Damped Newton steps on the dual problem, with decisions smoothed at a decreasing temperature.
//!
//! The gradient comes from the true groups and the Hessian from the modeled ones. Coordinate
//! search alone ends far from the optimum once there are several groups.

use super::constraints::Constraints;
use super::rows::ValidationRows;
use crate::Result;

/// Pairs of a temperature and the maximum number of steps at it.
const SCHEDULE: [(f64, usize); 4] = [(0.05, 12), (0.02, 8), (0.01, 8), (0.004, 8)];
/// The maximum root mean square change of the rows' residuals in one step.
const MAX_STEP_RMS: f64 = 0.1;
const MAX_SWEEPS: usize = 200;

pub struct NewtonSolver<'a> {
    rows: &'a ValidationRows<'a>,
    constraints: &'a Constraints,
    point: Vec<f64>,
    /// The nonnegative dual variable of each inequality.
    duals: Vec<f64>,
}

impl<'a> NewtonSolver<'a> {
    /// `start` may have an intercept that meets the budget.
    pub fn new(rows: &'a ValidationRows, constraints: &'a Constraints, start: Vec<f64>) -> Self {
        let mut duals = vec![0.0; constraints.build_inequalities(1.0).len()];
        let intercept = start[rows.term_count];
        (duals[0], duals[1]) = (intercept.max(0.0), (-intercept).max(0.0));
        Self { rows, constraints, point: start, duals }
    }

    /// Returns multipliers that approximately meet the tolerance scaled by `tolerance_fraction`.
    /// Each call starts from the previous result.
    pub fn solve(&mut self, tolerance_fraction: f64) -> Result<Vec<f64>> {
        let inequalities = self.constraints.build_inequalities(tolerance_fraction);
        let width = self.rows.term_count + 1;
        let point = &mut self.point;
        let stages = if tolerance_fraction == 1.0 { &SCHEDULE[..] } else { &SCHEDULE[2..] };
        for &(temperature, max_steps) in stages {
            for _ in 0..max_steps {
                let (mut rates, hessian) = compute_smoothed_totals(self.rows, point, temperature)?;
                // Hildreth's method: each dual variable in turn is set to satisfy its inequality in
                // the linearized model.
                let mut duals = self.duals.clone();
                let mut change = vec![0.0; width];
                for _ in 0..MAX_SWEEPS {
                    let mut max_update = 0.0_f64;
                    for (inequality, dual) in inequalities.iter().zip(&mut duals) {
                        let get_sensitivity =
                            |index: usize| inequality.evaluate(&hessian[index * width..]);
                        let curvature: f64 = inequality
                            .coefficients
                            .iter()
                            .map(|&(term, factor)| factor * get_sensitivity(term))
                            .sum();
                        let step = ((inequality.evaluate(&rates) - inequality.upper_bound)
                            / curvature)
                            .max(-*dual);
                        if step != 0.0 {
                            *dual += step;
                            inequality
                                .coefficients
                                .iter()
                                .for_each(|&(term, factor)| change[term] += step * factor);
                            (0..width)
                                .for_each(|index| rates[index] -= step * get_sensitivity(index));
                            max_update = max_update.max((step * curvature).abs());
                        }
                    }
                    if max_update < 1e-7 {
                        break;
                    }
                }
                let step_rms = estimate_step_rms(self.rows, &change);
                let step_scale = (MAX_STEP_RMS / step_rms).min(1.0);
                point
                    .iter_mut()
                    .zip(change)
                    .for_each(|(value, change)| *value += step_scale * change);
                self.duals
                    .iter_mut()
                    .zip(duals)
                    .for_each(|(old, new)| *old += step_scale * (new - *old));
                if step_rms < temperature / 100.0 {
                    break;
                }
            }
        }
        Ok(point.clone())
    }
}

/// Returns the totals of the smoothed decisions, and their negated modeled derivatives by the
/// multipliers.
fn compute_smoothed_totals(
    rows: &ValidationRows,
    point: &[f64],
    temperature: f64,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let width = rows.term_count + 1;
    let mut totals = rows.sum_rows(width + 1 + width * width, |sums, row| {
        let (totals, hessian) = sums.split_at_mut(width + 1);
        let distance = rows.compute_residual(row, point) / temperature;
        if distance.abs() > 9.0 {
            return rows.add_row(totals, row, u8::from(distance > 0.0).into());
        }
        let selected = (1.0 + (-distance).exp()).recip();
        rows.add_row(totals, row, selected);
        let slope = rows.weight_fraction(row) * selected * (1.0 - selected) / temperature;
        let terms = rows.terms(row);
        for (hessian_row, term) in hessian.chunks_exact_mut(width).zip(terms.iter().chain(&[1.0])) {
            hessian_row
                .iter_mut()
                .zip(terms)
                .for_each(|(entry, other)| *entry += slope * term * other);
            hessian_row[width - 1] += slope * term;
        }
    })?;
    let mut hessian = totals.split_off(width + 1);
    // The group model overstates the accuracy of a step, so inflate the Hessian to shorten it.
    hessian.iter_mut().for_each(|entry| *entry *= 1.5);
    hessian.iter_mut().step_by(width + 1).for_each(|entry| *entry = 1.001 * *entry + 1e-6);
    Ok((totals, hessian))
}

/// Estimates the root mean square change of the residuals on a sample of the rows.
fn estimate_step_rms(rows: &ValidationRows, change: &[f64]) -> f64 {
    let sample = (0..rows.len()).step_by(rows.len() / 4096 + 1);
    let sample_size = sample.len() as f64;
    (sample.map(|row| rows.compute_offset(row, change).powi(2)).sum::<f64>() / sample_size).sqrt()
}
