//! The least squares behind `CorrelationRemover`.

use evenhand_core::data::codes::Subgroups;
use evenhand_core::preprocessing::correlation::{self, Effects, QrSummary};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::conversion::arrays::{
    CodesArg, FloatVector, FloatVectorOutput, Matrix, MatrixOutput, OutArg, TableArg,
    as_optional_slice, create_matrix, write_detached,
};
use crate::conversion::errors::run_detached;

#[derive(FromPyObject)]
pub struct SummaryArg<'py> {
    weights: FloatVector<'py>,
    means: Matrix<'py, f64>,
    factor: Matrix<'py, f64>,
}

impl SummaryArg<'_> {
    fn to_summary(&self) -> PyResult<QrSummary> {
        Ok(QrSummary {
            width: self.means.shape()[1],
            weights: self.weights.try_to_vec()?,
            means: self.means.try_to_vec()?,
            factor: self.factor.try_to_vec()?,
        })
    }
}

#[derive(IntoPyObject)]
pub struct SummaryOutput<'py> {
    weights: FloatVectorOutput<'py>,
    means: MatrixOutput<'py>,
    factor: MatrixOutput<'py>,
}

#[derive(IntoPyObject)]
pub struct SolutionOutput<'py> {
    mean: FloatVectorOutput<'py>,
    beta: MatrixOutput<'py>,
}

fn convert_summary(py: Python, summary: QrSummary) -> PyResult<SummaryOutput> {
    let group_count = summary.weights.len();
    let sensitive_count = summary.sensitive_count();
    Ok(SummaryOutput {
        weights: PyArray1::from_vec(py, summary.weights),
        means: create_matrix(py, summary.means, [group_count, summary.width])?,
        factor: create_matrix(py, summary.factor, [sensitive_count, summary.width])?,
    })
}

#[pyfunction]
#[pyo3(name = "summarize")]
pub fn summarize_table<'py>(
    py: Python<'py>,
    table: TableArg,
    sensitive: usize,
    groups: Option<CodesArg>,
    weights: Option<FloatVector>,
) -> PyResult<SummaryOutput<'py>> {
    let table = table.view()?;
    let weights = as_optional_slice(&weights)?;
    let groups = groups.as_ref().map(CodesArg::view).transpose()?;
    convert_summary(
        py,
        run_detached(py, || {
            QrSummary::from_table(&table, sensitive, Subgroups(groups.as_slice()), weights)
        })?,
    )
}

#[pyfunction]
pub fn merge_summaries<'py>(
    py: Python<'py>,
    first: SummaryArg,
    second: SummaryArg,
) -> PyResult<SummaryOutput<'py>> {
    let mut first = first.to_summary()?;
    let second = second.to_summary()?;
    run_detached(py, || first.merge(&second))?;
    convert_summary(py, first)
}

#[pyfunction]
pub fn solve_projection<'py>(
    py: Python<'py>,
    summary: SummaryArg,
    indicators: Matrix<f64>,
) -> PyResult<SolutionOutput<'py>> {
    let summary = summary.to_summary()?;
    let indicators = indicators.view();
    let solution = run_detached(py, || correlation::solve_regression(&summary, indicators))?;
    let shape = [solution.mean.len(), summary.width - summary.sensitive_count()];
    let beta = create_matrix(py, solution.beta, shape)?;
    Ok(SolutionOutput { mean: PyArray1::from_vec(py, solution.mean), beta })
}

#[pyfunction]
pub fn remove_effects(
    py: Python,
    table: TableArg,
    mean: FloatVector,
    slopes: FloatVector,
    offsets: Vec<(CodesArg, Matrix<f64>)>,
    out: OutArg,
) -> PyResult<()> {
    let offsets = offsets.iter().map(|(codes, offsets)| Ok((codes.view()?, offsets.view())));
    let offsets = &offsets.collect::<PyResult<Vec<_>>>()?;
    let table = table.view()?;
    let effects = Effects { mean: mean.as_slice()?, slopes: slopes.as_slice()?, offsets };
    write_detached!(py, out => correlation::remove_effects(&table, &effects, out))
}
