//! The kernels behind `MetricFrame`.

use evenhand_core::data::codes::{Codes, Subgroups};
use evenhand_core::runtime::memory;
use evenhand_core::statistics::by_group::aggregate::Aggregation;
use evenhand_core::statistics::by_group::losses::{self, LossInputs, LossSums, Targets};
use evenhand_core::statistics::by_group::{gather, ranking};
use evenhand_core::statistics::confusion;
use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::conversion::arrays::{
    CodesArg, FloatVector, FloatVectorOutput, Vector, as_optional_slice,
};
use crate::conversion::errors::{convert_error, parse_name, run_detached};
use crate::conversion::scored_rows::ScoredRowsArg;

fn view_code_columns<'a>(columns: &'a [CodesArg]) -> PyResult<Vec<Codes<'a>>> {
    columns.iter().map(CodesArg::view).collect()
}

fn collect_field<'py, T>(
    py: Python<'py>,
    records: &[T],
    get_field: fn(&T) -> f64,
) -> PyResult<FloatVectorOutput<'py>> {
    Ok(PyArray1::from_vec(
        py,
        memory::try_collect(records.iter().map(get_field)).map_err(convert_error)?,
    ))
}

#[pyfunction]
pub fn sum_subgroup_weights<'py>(
    py: Python<'py>,
    columns: Vec<CodesArg>,
    weights: Option<FloatVector>,
) -> PyResult<FloatVectorOutput<'py>> {
    let columns = view_code_columns(&columns)?;
    let weights = as_optional_slice(&weights)?;
    collect_field(
        py,
        &run_detached(py, || confusion::sum_weights_by_subgroup(&columns, weights))?,
        |subgroup| subgroup.weight,
    )
}

#[derive(IntoPyObject)]
pub struct LossSumsOutput<'py> {
    row_count: FloatVectorOutput<'py>,
    weight: FloatVectorOutput<'py>,
    loss: FloatVectorOutput<'py>,
    target_mean: FloatVectorOutput<'py>,
    target_sum_of_squares: FloatVectorOutput<'py>,
}

#[derive(FromPyObject)]
pub struct LossArg {
    name: String,
    parameter: f64,
}

#[pyfunction]
pub fn sum_losses<'py>(
    py: Python<'py>,
    loss: LossArg,
    columns: Vec<CodesArg>,
    targets: FloatVector,
    is_target_per_subgroup: bool,
    predicted: FloatVector,
    weights: Option<FloatVector>,
) -> PyResult<LossSumsOutput<'py>> {
    let columns = view_code_columns(&columns)?;
    let targets = targets.as_slice()?;
    let loss_function = parse_name(&loss.name)?;
    let rows = LossInputs {
        subgroups: Subgroups(&columns),
        targets: if is_target_per_subgroup {
            Targets::PerSubgroup(targets)
        } else {
            Targets::PerRow(targets)
        },
        predictions: predicted.as_slice()?,
        weights: as_optional_slice(&weights)?,
    };
    let sums: Vec<LossSums> =
        run_detached(py, || losses::sum_losses(rows, loss_function, loss.parameter))?;
    Ok(LossSumsOutput {
        row_count: collect_field(py, &sums, |sums| sums.row_count)?,
        weight: collect_field(py, &sums, |sums| sums.weight)?,
        loss: collect_field(py, &sums, |sums| sums.loss)?,
        target_mean: collect_field(py, &sums, |sums| sums.target_mean)?,
        target_sum_of_squares: collect_field(py, &sums, |sums| sums.target_sum_of_squares)?,
    })
}

#[derive(IntoPyObject)]
pub struct RankingAreasOutput<'py> {
    roc_auc: FloatVectorOutput<'py>,
    average_precision: FloatVectorOutput<'py>,
}

#[pyfunction]
pub fn compute_ranking_areas<'py>(
    py: Python<'py>,
    rows: ScoredRowsArg,
) -> PyResult<RankingAreasOutput<'py>> {
    let rows = rows.view()?;
    let areas = run_detached(py, || ranking::compute_areas(rows))?;
    Ok(RankingAreasOutput {
        roc_auc: collect_field(py, &areas, |areas| areas.roc_auc)?,
        average_precision: collect_field(py, &areas, |areas| areas.average_precision)?,
    })
}

#[pyfunction]
pub fn gather_groups(
    py: Python,
    groups: CodesArg,
    starts: Vec<usize>,
    records: Vector<u8>,
    size: usize,
    mut out: PyReadwriteArray1<u8>,
) -> PyResult<()> {
    let groups = groups.view()?;
    let records = records.as_slice()?;
    let out = out.as_slice_mut()?;
    run_detached(py, || gather::gather_by_group(groups, &starts, records, size, out))
}

#[pyfunction]
pub fn aggregate_groups(
    name: &str,
    values: FloatVector,
    sizes: Vec<usize>,
    overall: Option<FloatVector>,
) -> PyResult<Vec<f64>> {
    let (aggregation, overall): (Aggregation, _) =
        (parse_name(name)?, as_optional_slice(&overall)?);
    assert!(!sizes.contains(&0));
    let mut remaining = values.as_slice()?;
    let mut results = Vec::new();
    for &size in sizes.iter().cycle() {
        let Some(groups) = remaining.split_off(..size) else { break };
        let result = aggregation.compute(groups, overall.map(|overall| overall[results.len()]));
        memory::try_push(&mut results, result).map_err(convert_error)?;
    }
    Ok(results)
}
