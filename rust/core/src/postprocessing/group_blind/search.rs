//! The search for feasible multipliers.

use super::constraints::{Constraints, Penalty};
use super::line_search;
use super::newton::NewtonSolver;
use super::rows::ValidationRows;
use crate::Result;
use crate::constraints::Tolerance;

/// The objective that restoring feasibility may lose without causing another attempt.
const ACCEPTABLE_LOSS: f64 = 0.001;

/// Returns the multipliers and then the intercept. They violate `constraints` only if the search
/// finds no feasible rule.
pub fn solve_multipliers(rows: &ValidationRows, constraints: &Constraints) -> Result<Vec<f64>> {
    let search = MultiplierSearch { rows, constraints };
    let mut start = search.evaluate_rule(vec![0.0; rows.term_count + 1])?;
    if start.is_feasible() {
        return Ok(start.point);
    }
    let budget_only =
        Constraints { tolerance: Tolerance { amount: 1.0, is_relative: false }, ..*constraints };
    if budget_only.compute_violation(&start.totals, &start.totals) > 0.0 {
        // The intercept alone meets the budget.
        let intercept = build_unit_vector(rows.term_count, rows.term_count);
        let step = line_search::find_best_step(
            rows,
            &budget_only,
            &start.point,
            &intercept,
            Penalty::Hard,
        )?;
        start = search.evaluate_rule(add_scaled(&start.point, &intercept, step))?;
    } else if rows.term_count == 2 {
        // One multiplier is left, so one exact search along its line finds the optimum.
        let line_optimum = search.search_line(
            start.clone(),
            &constraints.find_most_violated_direction(&start.totals),
            Penalty::Hard,
        )?;
        if line_optimum.is_feasible()
            && line_optimum.objective() >= rows.compute_constant_objective()
        {
            return Ok(line_optimum.point);
        }
    }

    if start.is_feasible() {
        return Ok(start.point);
    }

    // Restoring feasibility can lose much of the objective if groups are small, so tighten the
    // tolerance until the loss is acceptable.
    let mut newton = NewtonSolver::new(rows, constraints, start.point.clone());
    let mut best = start;
    for tolerance_fraction in [1.0, 0.8, 0.5, 0.0] {
        let approximate = search.evaluate_rule(newton.solve(tolerance_fraction)?)?;
        let repaired = search.restore_feasibility(approximate.clone())?;
        let is_acceptable = repaired.is_feasible()
            && repaired.objective() >= approximate.objective() - ACCEPTABLE_LOSS;
        if repaired.penalized_objective(Penalty::Hard) > best.penalized_objective(Penalty::Hard) {
            best = repaired;
        }
        if is_acceptable {
            break;
        }
    }
    Ok(best.point)
}

#[derive(Clone)]
struct LinearRule {
    point: Vec<f64>,
    totals: Vec<f64>,
    violation: f64,
}

impl LinearRule {
    fn is_feasible(&self) -> bool {
        self.violation == 0.0
    }

    fn objective(&self) -> f64 {
        self.totals[self.totals.len() - 1]
    }

    fn penalized_objective(&self, penalty: Penalty) -> f64 {
        self.objective() - penalty.evaluate(self.violation)
    }
}

struct MultiplierSearch<'a> {
    rows: &'a ValidationRows<'a>,
    constraints: &'a Constraints,
}

impl MultiplierSearch<'_> {
    fn evaluate_rule(&self, point: Vec<f64>) -> Result<LinearRule> {
        let totals = self.rows.compute_totals(&point)?;
        Ok(LinearRule {
            violation: self.constraints.compute_violation(&totals, &totals),
            point,
            totals,
        })
    }

    fn search_line(
        &self,
        rule: LinearRule,
        direction: &[f64],
        penalty: Penalty,
    ) -> Result<LinearRule> {
        let step = line_search::find_best_step(
            self.rows,
            self.constraints,
            &rule.point,
            direction,
            penalty,
        )?;
        if step == 0.0 {
            return Ok(rule);
        }
        let next = self.evaluate_rule(add_scaled(&rule.point, direction, step))?;
        Ok(if next.penalized_objective(penalty) > rule.penalized_objective(penalty) {
            next
        } else {
            rule
        })
    }

    /// Runs exact line searches under an increasing penalty. The intercept can always reach a
    /// constant rule.
    fn restore_feasibility(&self, mut rule: LinearRule) -> Result<LinearRule> {
        let term_count = self.rows.term_count;
        let group_count = self.constraints.group_count;
        let contrasts = (0..term_count).filter_map(|term| {
            let largest = self.rows.find_largest_term(
                term / group_count * group_count..(term / group_count + 1) * group_count,
            );
            (term != largest).then(|| {
                add_scaled(
                    &build_unit_vector(term_count, term),
                    &build_unit_vector(term_count, largest),
                    -1.0,
                )
            })
        });
        let directions: Vec<Vec<f64>> =
            contrasts.chain([build_unit_vector(term_count, term_count)]).collect();
        for penalty in [Penalty::Soft(1.0), Penalty::Soft(10.0), Penalty::Hard] {
            for _ in 0..3 {
                let previous_objective = rule.penalized_objective(penalty);
                let scaling = rule.point.clone();
                for direction in [&scaling].into_iter().chain(&directions) {
                    if rule.is_feasible() {
                        return Ok(rule);
                    }
                    rule = self.search_line(rule, direction, penalty)?;
                }
                if rule.penalized_objective(penalty) <= previous_objective + 1e-9 {
                    break;
                }
            }
        }
        Ok(rule)
    }
}

/// Returns the direction of one multiplier, or of the intercept if `index == term_count`.
fn build_unit_vector(term_count: usize, index: usize) -> Vec<f64> {
    (0..=term_count).map(|coordinate| f64::from(u8::from(coordinate == index))).collect()
}

fn add_scaled(point: &[f64], direction: &[f64], step: f64) -> Vec<f64> {
    point.iter().zip(direction).map(|(value, slope)| value + step * slope).collect()
}
