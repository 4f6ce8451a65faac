//! Scores with their groups, labels and weights, as an argument.

use evenhand_core::statistics::sorted::ScoredRows;
use pyo3::prelude::*;

use super::arrays::{CodesArg, FloatVector, as_optional_slice};

#[derive(FromPyObject)]
pub struct ScoredRowsArg<'py> {
    scores: FloatVector<'py>,
    groups: CodesArg<'py>,
    labels: CodesArg<'py>,
    weights: Option<FloatVector<'py>>,
}

impl ScoredRowsArg<'_> {
    pub fn view(&self) -> PyResult<ScoredRows<'_>> {
        let groups = self.groups.view()?;
        let labels = self.labels.view()?;
        let scores = self.scores.as_slice()?;
        let weights = as_optional_slice(&self.weights)?;
        Ok(ScoredRows { scores, groups, labels, weights })
    }
}
