//! A model's decision boundary as an argument, and the validation of scores against it.

use evenhand_core::postprocessing::boundary::DecisionBoundary;
use pyo3::prelude::*;

use crate::conversion::arrays::FloatVector;
use crate::conversion::errors::run_detached;

#[derive(FromPyObject)]
pub struct BoundaryArg {
    is_probability: bool,
    cutoff: f64,
    tie_is_positive: bool,
}

impl From<BoundaryArg> for DecisionBoundary {
    fn from(BoundaryArg { is_probability, cutoff, tie_is_positive }: BoundaryArg) -> Self {
        Self { is_probability, cutoff, tie_is_positive }
    }
}

#[pyfunction]
pub fn check_scores(py: Python, scores: FloatVector, boundary: BoundaryArg) -> PyResult<()> {
    let scores = scores.as_slice()?;
    run_detached(py, || DecisionBoundary::from(boundary).check_scores(scores))
}
