//! The search and the decisions of `FairnessThresholder`.

use evenhand_core::postprocessing::reject_option::{
    self, Adjustment, Candidate, RejectOptionCriteria, ThresholdStrategy,
};
use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::boundary::BoundaryArg;
use crate::constraints::ProblemArg;
use crate::conversion::arrays::{CodesArg, FloatVector, FloatVectorOutput};
use crate::conversion::errors::run_detached;
use crate::conversion::scored_rows::ScoredRowsArg;
use crate::statistics::confusion::{CountsArg, CountsOutput, create_counts_array, view_counts};

fn build_criteria(problem: ProblemArg) -> PyResult<RejectOptionCriteria> {
    let comparison = problem.comparison.to_comparison()?;
    Ok(RejectOptionCriteria { comparison, range: problem.bound.into(), cost: problem.cost })
}

#[derive(FromPyObject)]
pub struct AdjustmentArg {
    favored: usize,
    threshold: f64,
}

impl From<AdjustmentArg> for Adjustment {
    fn from(AdjustmentArg { favored, threshold }: AdjustmentArg) -> Self {
        Self { favored, threshold }
    }
}

#[derive(IntoPyObject)]
pub struct CandidateOutput {
    favored: usize,
    threshold: f64,
    metric: f64,
    constraint_violation: f64,
    loss: f64,
}

impl From<Candidate> for CandidateOutput {
    fn from(
        Candidate { favored, threshold, metric, constraint_violation, loss }: Candidate,
    ) -> Self {
        Self { favored, threshold, metric, constraint_violation, loss }
    }
}

#[derive(IntoPyObject)]
pub struct CurveOutput<'py> {
    favored: FloatVectorOutput<'py>,
    threshold: FloatVectorOutput<'py>,
    metric: FloatVectorOutput<'py>,
    loss: FloatVectorOutput<'py>,
}

#[derive(IntoPyObject)]
pub struct SearchResultOutput<'py> {
    unadjusted: CandidateOutput,
    best: CandidateOutput,
    curve: CurveOutput<'py>,
    feasible: Vec<CandidateOutput>,
}

#[pyclass(frozen, module = "evenhand._evenhand")]
pub struct RejectOptionSearch(reject_option::RejectOptionSearch);

#[pymethods]
impl RejectOptionSearch {
    #[new]
    fn new(py: Python, rows: ScoredRowsArg, boundary: BoundaryArg) -> PyResult<Self> {
        let rows = rows.view()?;
        run_detached(py, || reject_option::RejectOptionSearch::new(rows, boundary.into()).map(Self))
    }

    fn compute_counts<'py>(
        &self,
        py: Python<'py>,
        problem: ProblemArg,
        adjustment: AdjustmentArg,
    ) -> PyResult<CountsOutput<'py>> {
        create_counts_array(
            py,
            &self.0.compute_counts(&build_criteria(problem)?, adjustment.into()),
        )
    }

    fn search_thresholds<'py>(
        &self,
        py: Python<'py>,
        problem: ProblemArg,
        fixed: Option<f64>,
        grid: Option<usize>,
        favored: Vec<usize>,
        max_feasible_count: usize,
    ) -> PyResult<SearchResultOutput<'py>> {
        let criteria = build_criteria(problem)?;
        let strategy = fixed
            .map(ThresholdStrategy::Fixed)
            .or(grid.map(ThresholdStrategy::Grid))
            .unwrap_or(ThresholdStrategy::Exact);
        let result = run_detached(py, || {
            self.0.search_thresholds(&criteria, strategy, &favored, max_feasible_count)
        })?;
        let collect_field =
            |field: fn(&Candidate) -> f64| PyArray1::from_iter(py, result.curve.iter().map(field));
        Ok(SearchResultOutput {
            unadjusted: result.unadjusted.into(),
            best: result.best.into(),
            curve: CurveOutput {
                favored: collect_field(|candidate| candidate.favored as f64),
                threshold: collect_field(|candidate| candidate.threshold),
                metric: collect_field(|candidate| candidate.metric),
                loss: collect_field(|candidate| candidate.loss),
            },
            feasible: result.feasible.into_iter().map(Into::into).collect(),
        })
    }
}

#[pyfunction]
pub fn compute_constraint_violations<'py>(
    py: Python<'py>,
    problem: ProblemArg,
    counts: CountsArg,
    reference: CountsArg,
) -> PyResult<FloatVectorOutput<'py>> {
    let criteria = build_criteria(problem)?;
    let reference = &view_counts(&reference)?[0];
    let violations =
        view_counts(&counts)?.iter().map(|counts| criteria.evaluate(counts, reference).1);
    Ok(PyArray1::from_iter(py, violations))
}

#[pyfunction]
pub fn decide_reject_option(
    py: Python,
    scores: FloatVector,
    sides: CodesArg,
    boundary: BoundaryArg,
    adjustment: AdjustmentArg,
    mut out: PyReadwriteArray1<u8>,
) -> PyResult<()> {
    let scores = scores.as_slice()?;
    let sides = sides.view()?;
    let out = out.as_slice_mut()?;
    run_detached(py, || {
        reject_option::decide(scores, sides, boundary.into(), adjustment.into(), out)
    })
}
