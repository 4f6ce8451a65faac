//! The fit of `DisparateImpactRemover`.

use evenhand_core::preprocessing::repair::marginal::derivation::{self, Feature};
use evenhand_core::preprocessing::repair::marginal::fit::{self, SortedColumn};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::conversion::arrays::{FloatVector, FloatVectorOutput};
use crate::conversion::errors::run_detached;

#[derive(FromPyObject)]
pub struct SortedColumnArg<'py> {
    values: FloatVector<'py>,
    weights: FloatVector<'py>,
    offsets: Vec<usize>,
    group_weights: FloatVector<'py>,
    row_counts: FloatVector<'py>,
    target_groups: Vec<usize>,
}

#[derive(IntoPyObject)]
pub struct NumericOutput<'py> {
    knots: FloatVectorOutput<'py>,
    ranks: FloatVectorOutput<'py>,
    quantiles: FloatVectorOutput<'py>,
    breaks: FloatVectorOutput<'py>,
    is_integer_valued: bool,
    has_float32_knots: bool,
    grid: FloatVectorOutput<'py>,
    grid_ranks: FloatVectorOutput<'py>,
    knot_targets: FloatVectorOutput<'py>,
}

/// Returns the tables, the histograms, the number of values and whether they are on a grid.
#[pyfunction]
pub fn fit_numeric_marginal<'py>(
    py: Python<'py>,
    column: SortedColumnArg,
    step_count: usize,
) -> PyResult<(NumericOutput<'py>, FloatVectorOutput<'py>, usize, bool)> {
    let column = SortedColumn {
        values: column.values.as_slice()?,
        weights: column.weights.as_slice()?,
        offsets: &column.offsets,
        group_weights: column.group_weights.as_slice()?,
        row_counts: column.row_counts.as_slice()?,
        target_groups: &column.target_groups,
    };
    let fit = run_detached(py, || fit::fit_numeric(&column, step_count))?;
    let convert = |values: &[f64]| PyArray1::from_slice(py, values);
    let tables = NumericOutput {
        knots: convert(&fit.knots),
        ranks: convert(&fit.ranks),
        quantiles: convert(&fit.quantiles),
        breaks: convert(&fit.breaks),
        is_integer_valued: fit.is_integer_valued,
        has_float32_knots: fit.has_float32_knots,
        grid: convert(&fit.grid),
        grid_ranks: convert(&fit.grid_ranks),
        knot_targets: convert(&fit.knot_targets),
    };
    Ok((tables, convert(&fit.histograms), fit.value_count, fit.is_on_grid))
}

#[derive(FromPyObject)]
pub struct FeatureArg<'py> {
    values: FloatVector<'py>,
    is_categorical: bool,
    is_on_grid: bool,
    value_count: usize,
}

impl FeatureArg<'_> {
    fn view(&self) -> PyResult<Feature<'_>> {
        let Self { is_categorical, is_on_grid, value_count, .. } = *self;
        Ok(Feature { values: self.values.as_slice()?, is_categorical, is_on_grid, value_count })
    }
}

#[derive(IntoPyObject)]
pub struct DerivationOutput<'py> {
    column: usize,
    source: usize,
    inputs: FloatVectorOutput<'py>,
    outputs: FloatVectorOutput<'py>,
    missing_output: FloatVectorOutput<'py>,
    is_stepped: bool,
    is_integer_valued: bool,
}

#[pyfunction]
pub fn find_derivations<'py>(
    py: Python<'py>,
    features: Vec<FeatureArg>,
    row_counts: FloatVector,
    step_count: usize,
) -> PyResult<Vec<DerivationOutput<'py>>> {
    let features = features.iter().map(FeatureArg::view).collect::<PyResult<Vec<_>>>()?;
    let row_counts = row_counts.as_slice()?;
    let derivations =
        run_detached(py, || derivation::find_derivations(&features, row_counts, step_count))?;
    let converted = derivations.iter().map(|derivation| DerivationOutput {
        column: derivation.column,
        source: derivation.source,
        inputs: PyArray1::from_slice(py, &derivation.inputs),
        outputs: PyArray1::from_slice(py, &derivation.outputs),
        missing_output: PyArray1::from_slice(py, &derivation.missing_output),
        is_stepped: derivation.is_stepped,
        is_integer_valued: derivation.is_integer_valued,
    });
    Ok(converted.collect())
}
