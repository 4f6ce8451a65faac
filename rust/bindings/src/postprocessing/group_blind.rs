//! The search of `GroupBlindOptimizer`.

use evenhand_core::postprocessing::group_blind::{self, Constraints, ValidationRows};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::constraints::ProblemArg;
use crate::conversion::arrays::{
    CodesArg, FloatVector, FloatVectorOutput, Matrix, as_optional_slice,
};
use crate::conversion::errors::run_detached;

#[pyfunction]
pub fn solve_group_blind<'py>(
    py: Python<'py>,
    margins: FloatVector,
    terms: Matrix<f64>,
    term_codes: CodesArg,
    weights: Option<FloatVector>,
    problem: ProblemArg,
) -> PyResult<FloatVectorOutput<'py>> {
    let margins = margins.as_slice()?;
    let terms = terms.as_slice()?;
    let term_codes = term_codes.view()?;
    let weights = as_optional_slice(&weights)?;
    let rate_count = problem.comparison.parse_rates()?.len();
    let tolerance = problem.to_tolerance();
    let budget = problem.budget.into();
    let constraints = Constraints {
        rate_count,
        group_count: term_codes.category_count / rate_count,
        tolerance,
        budget,
    };
    let point = run_detached(py, || {
        group_blind::solve_multipliers(
            &ValidationRows::new(margins, terms, term_codes, weights)?,
            &constraints,
        )
    })?;
    Ok(PyArray1::from_vec(py, point))
}
