//! Bound-constrained L-BFGS-B with SciPy's defaults. No other file names the crate behind it.

use std::cell::RefCell;

use basin::{
    BoxBounds, ConstraintDescription, ConstraintSet, ConstraintSolveError, Constraints,
    CostFunction, Executor, FirstOrderState, Gradient, Lbfgsb, State, StepOutcome, Termination,
};

use crate::runtime::memory;
use crate::{Error, Result};

pub trait Objective {
    /// The value and the gradient at `point`.
    fn evaluate(&mut self, point: &[f64]) -> Result<(f64, Vec<f64>)>;

    /// Called with each new iterate.
    fn record_iterate(&mut self, point: &[f64]) -> Result<()>;
}

pub struct Bounds {
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
}

/// The final iterate of a run.
pub struct MinimizeResult {
    pub point: Vec<f64>,
    /// The line search failed before `tol` or `max_iter` was reached.
    pub stalled: bool,
}

/// Minimizes from `start`. `tol` serves as both SciPy's `ftol` and its `gtol`.
pub fn minimize(
    objective: &mut dyn Objective,
    start: Vec<f64>,
    bounds: &Bounds,
    tol: f64,
    max_iter: usize,
) -> Result<MinimizeResult> {
    probe_solver_allocation(&start)?;
    let objective = RefCell::new(objective);
    let solver = Lbfgsb::new()
        .with_absolute_projected_gradient_tolerance(tol)
        .with_relative_cost_reduction_tolerance(tol);
    let unwrap_error = |error| match error {
        ConstraintSolveError::Evaluation(error) => error,
        other => Error::Solver(other.to_string()),
    };
    let problem = Problem { objective: &objective, bounds };
    let executor = Executor::new(problem, solver, FirstOrderState::new(start));
    let mut stepper = executor.max_iter(max_iter as u64).into_stepper().map_err(unwrap_error)?;
    loop {
        let previous_iteration = stepper.iter();
        let step_outcome = stepper.step().map_err(unwrap_error)?;
        let point = stepper.state().param();
        if stepper.iter() > previous_iteration {
            objective.borrow_mut().record_iterate(point)?;
        }
        if let StepOutcome::Stopped(report) = step_outcome {
            // The solver fails only after retrying with its history cleared, and keeps the last
            // accepted iterate. So a restart would not help, and the point is valid.
            let stalled =
                !matches!(report.termination, Termination::Converged(_) | Termination::Limit(_));
            return Ok(MinimizeResult { point: memory::try_copy(point)?, stalled });
        }
    }
}

/// The solver allocates in each iteration and aborts on failure, so probe before it runs.
fn probe_solver_allocation(point: &[f64]) -> Result<()> {
    memory::probe_allocation(48 * size_of_val(point))
}

struct Problem<'a, 'b> {
    objective: &'a RefCell<&'b mut dyn Objective>,
    bounds: &'a Bounds,
}

impl CostFunction for Problem<'_, '_> {
    type Param = Vec<f64>;
    type Output = f64;
    type Error = Error;

    fn cost(&self, point: &Vec<f64>) -> Result<f64> {
        Ok(self.cost_and_gradient(point)?.0)
    }
}

impl Gradient for Problem<'_, '_> {
    type Gradient = Vec<f64>;

    fn gradient(&self, point: &Vec<f64>) -> Result<Vec<f64>> {
        Ok(self.cost_and_gradient(point)?.1)
    }

    fn cost_and_gradient(&self, point: &Vec<f64>) -> Result<(f64, Vec<f64>)> {
        let evaluation = self.objective.borrow_mut().evaluate(point)?;
        probe_solver_allocation(point)?;
        Ok(evaluation)
    }
}

impl Constraints for Problem<'_, '_> {
    type Set = ConstraintSet<BoxBounds<Vec<f64>>>;

    fn constraints(&self) -> <Self::Set as ConstraintDescription>::Borrowed<'_> {
        let Bounds { lower, upper } = self.bounds;
        ConstraintSet::new().with_bounds(BoxBounds::new(Some(lower), Some(upper)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `x²`, but undefined below a limit.
    struct Parabola(f64);

    impl Objective for Parabola {
        fn evaluate(&mut self, point: &[f64]) -> Result<(f64, Vec<f64>)> {
            let x = if point[0] < self.0 { f64::NAN } else { point[0] };
            Ok((x * x, vec![2.0 * x]))
        }

        fn record_iterate(&mut self, _: &[f64]) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn minimize_reports_a_failed_line_search_as_stalled() {
        let bounds = Bounds { lower: vec![-9.0], upper: vec![9.0] };
        let run = |limit| minimize(&mut Parabola(limit), vec![3.0], &bounds, 1e-6, 99).unwrap();
        assert!(!run(-9.0).stalled);
        let blocked = run(3.0);
        assert!(blocked.stalled);
        assert_eq!(blocked.point, [3.0]);
    }
}
