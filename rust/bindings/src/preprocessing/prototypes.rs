//! The prototype learner, and the optimizer under it.

use evenhand_core::Result;
use evenhand_core::preprocessing::prototypes::optimize::{self, Bounds, Objective};
use evenhand_core::preprocessing::prototypes::{
    self, CsrMatrix, DatasetTotals, Features, FitResult, FitSettings, Parameters, PrototypeLoss,
    SumRequest, SumSource,
};
use evenhand_core::runtime::memory;
use numpy::{PyArray1, PyReadwriteArray2};
use pyo3::prelude::*;

use crate::conversion::arrays::{
    CodesArg, FloatVector, FloatVectorOutput, Matrix, OutArg, TableArg, Vector, as_optional_slice,
    view_mut, write_detached,
};
use crate::conversion::errors::{convert_error, run_attached, run_detached};

#[derive(FromPyObject)]
pub struct SparseArg<'py> {
    starts: Vector<'py, usize>,
    indices: Vector<'py, u32>,
    values: FloatVector<'py>,
    width: usize,
    columns: Vec<usize>,
}

#[derive(FromPyObject)]
pub enum FeaturesArg<'py> {
    Dense(TableArg<'py>),
    Sparse(SparseArg<'py>),
}

impl FeaturesArg<'_> {
    fn view(&self) -> PyResult<Features<'_>> {
        match self {
            Self::Dense(table) => table.view().map(Features::Dense),
            Self::Sparse(SparseArg { starts, indices, values, width, columns }) => {
                let entries = (indices.as_slice()?, values.as_slice()?);
                let sparse = CsrMatrix::new(starts.as_slice()?, entries, *width, columns);
                sparse.map(Features::Sparse).map_err(convert_error)
            }
        }
    }
}

#[pyclass(frozen, module = "evenhand._evenhand")]
pub struct PackedDataset(prototypes::PackedDataset);

#[pymethods]
impl PackedDataset {
    #[new]
    fn new(
        py: Python,
        table: FeaturesArg,
        center: FloatVector,
        groups: CodesArg,
        labels: CodesArg,
        weights: Option<FloatVector>,
    ) -> PyResult<Self> {
        let table = table.view()?;
        let center = center.as_slice()?;
        let weights = as_optional_slice(&weights)?;
        let codes = [groups.view()?, labels.view()?];
        run_detached(py, || {
            prototypes::PackedDataset::new(&table, center, codes, weights).map(Self)
        })
    }

    fn compute_sums<'py>(
        &self,
        py: Python<'py>,
        point: FloatVector,
        slopes: Option<FloatVector>,
    ) -> PyResult<FloatVectorOutput<'py>> {
        let request = SumRequest { point: point.as_slice()?, slopes: as_optional_slice(&slopes)? };
        Ok(PyArray1::from_vec(py, run_detached(py, || self.0.compute_sums(request))?))
    }
}

/// Rows in this process, or a Python function that computes the sums over distributed rows.
#[derive(FromPyObject)]
pub enum SumSourceArg {
    Local(Py<PackedDataset>),
    Remote(Py<PyAny>),
}

impl SumSource for SumSourceArg {
    fn can_reuse_membership_pass(&self, prototype_count: usize) -> bool {
        matches!(self, Self::Local(packed) if packed.get().0.can_reuse_membership_pass(prototype_count))
    }

    fn compute_sums(&self, request: SumRequest) -> Result<Vec<f64>> {
        match self {
            Self::Local(packed) => packed.get().0.compute_sums(request),
            Self::Remote(compute_sums) => {
                let point = memory::try_copy(request.point)?;
                let slopes = request.slopes.map(memory::try_copy).transpose()?;
                run_attached(|py| {
                    let to_array = |values| PyArray1::from_vec(py, values);
                    let sums = compute_sums.call1(py, (to_array(point), slopes.map(to_array)))?;
                    sums.extract::<FloatVector>(py)?.try_to_vec()
                })
            }
        }
    }
}

#[derive(FromPyObject)]
pub struct TotalsArg {
    feature_count: usize,
    group_weights: Vec<f64>,
    base_rate: f64,
}

fn convert_totals(
    TotalsArg { feature_count, group_weights, base_rate }: TotalsArg,
) -> DatasetTotals {
    DatasetTotals { feature_count, group_weights, base_rate }
}

#[derive(FromPyObject)]
pub struct SettingsArg {
    term_weights: [f64; 3],
    tol: f64,
    max_iter: usize,
}

#[derive(FromPyObject)]
pub struct ParametersArg<'py> {
    prototypes: Matrix<'py, f64>,
    coef: FloatVector<'py>,
    alpha: FloatVector<'py>,
}

#[derive(IntoPyObject)]
pub struct FitOutput<'py> {
    point: FloatVectorOutput<'py>,
    loss: f64,
    terms: [f64; 3],
    selected_fraction: f64,
    loss_curve: Vec<f64>,
    stalled: bool,
}

#[pyfunction]
pub fn fit_prototypes<'py>(
    py: Python<'py>,
    all: (SumSourceArg, TotalsArg),
    sample: Option<(SumSourceArg, TotalsArg)>,
    start: FloatVector,
    settings: SettingsArg,
    progress: Option<Py<PyAny>>,
) -> PyResult<FitOutput<'py>> {
    let start = start.as_slice()?;
    let SettingsArg { term_weights, tol, max_iter } = settings;
    let mut report_progress = |loss: f64| match &progress {
        Some(progress) => run_attached(|py| progress.call1(py, (loss,)).map(drop)),
        None => Ok(()),
    };
    let settings = FitSettings { term_weights, tol, max_iter };
    let rows = all.0;
    let totals = convert_totals(all.1);
    let sample = sample.map(|(rows, totals)| (rows, convert_totals(totals)));
    let FitResult { point, loss, terms, selected_fraction, loss_curve, stalled } =
        run_detached(py, || {
            let sample = sample.as_ref().map(|(rows, totals)| (rows as &dyn SumSource, totals));
            prototypes::fit_prototypes(
                (&rows, &totals),
                sample,
                start,
                &settings,
                &mut report_progress,
            )
        })?;
    Ok(FitOutput {
        point: PyArray1::from_vec(py, point),
        loss,
        terms,
        selected_fraction,
        loss_curve,
        stalled,
    })
}

#[pyfunction]
pub fn evaluate_prototypes<'py>(
    py: Python<'py>,
    rows: (SumSourceArg, TotalsArg),
    point: Vec<f64>,
    term_weights: [f64; 3],
    mu: f64,
) -> PyResult<(f64, FloatVectorOutput<'py>)> {
    let (rows, totals) = (rows.0, convert_totals(rows.1));
    let evaluation =
        run_detached(py, || PrototypeLoss::new(&rows, &totals, term_weights).evaluate(&point, mu))?;
    Ok((evaluation.smoothed_loss, PyArray1::from_vec(py, evaluation.gradient)))
}

#[pyfunction]
pub fn map_prototypes(
    py: Python,
    table: FeaturesArg,
    parameters: ParametersArg,
    output_kind: &str,
    out: OutArg,
) -> PyResult<()> {
    let table = table.view()?;
    let ParametersArg { prototypes, coef, alpha } = parameters;
    let coef = coef.as_slice()?;
    let alpha = alpha.as_slice()?;
    assert_eq!(
        prototypes.shape(),
        [coef.len(), table.width()],
        "prototypes_ must have shape (n_prototypes, n_features)"
    );
    assert_eq!(alpha.len(), table.width(), "alpha_ must have length n_features");
    let output_kind = output_kind.parse().expect("unknown output kind");
    let view = prototypes.view();
    let row_major = view.as_standard_layout();
    let prototypes = row_major.as_slice().expect("the standard layout is contiguous");
    let parameters = Parameters { prototypes, coef, alpha };
    write_detached!(py, out => prototypes::map_rows(&table, parameters, output_kind, out))
}

#[pyfunction]
pub fn reconstruct_features(
    py: Python,
    memberships: TableArg,
    by_feature: Matrix<f64>,
    mut out: PyReadwriteArray2<f64>,
) -> PyResult<()> {
    let memberships = memberships.view()?;
    let by_feature = by_feature.try_to_vec()?;
    let out = view_mut(&mut out)?;
    run_detached(py, || prototypes::reconstruct(&memberships, &by_feature, out))
}

/// A Python function as an objective, for tests of the optimizer.
struct PythonObjective {
    function: Py<PyAny>,
    iterates: Vec<Vec<f64>>,
}

impl Objective for PythonObjective {
    fn evaluate(&mut self, point: &[f64]) -> Result<(f64, Vec<f64>)> {
        run_attached(|py| self.function.call1(py, (PyArray1::from_slice(py, point),))?.extract(py))
    }

    fn record_iterate(&mut self, point: &[f64]) -> Result<()> {
        self.iterates.push(point.to_vec());
        Ok(())
    }
}

#[pyfunction]
pub fn minimize(
    py: Python,
    function: Py<PyAny>,
    start: Vec<f64>,
    bounds: (Vec<f64>, Vec<f64>),
    tol: f64,
    max_iter: usize,
) -> PyResult<Vec<Vec<f64>>> {
    let mut objective = PythonObjective { function, iterates: vec![start.clone()] };
    let (lower, upper) = bounds;
    run_detached(py, || {
        optimize::minimize(&mut objective, start, &Bounds { lower, upper }, tol, max_iter)
    })?;
    Ok(objective.iterates)
}
