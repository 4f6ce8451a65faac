//! The repairs behind `DisparateImpactRemover` and `DependenceRemover`.

use evenhand_core::preprocessing::repair::marginal::derivation::Derivation;
use evenhand_core::preprocessing::repair::marginal::{self, Categorical, Marginal, Numeric};
use evenhand_core::preprocessing::repair::rows::RepairRows;
use evenhand_core::preprocessing::repair::sequential::{
    self, BinEncoder, ConditionalQuantileMap, LabelScore, Predictor, Regression, Sample,
    SequentialTransport, StoredArray,
};
use evenhand_core::random::UniformSampler;
use numpy::{Element, PyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::conversion::arrays::{
    CodesArg, FloatVector, FloatVectorOutput, OutArg, TableArg, Vector, as_optional_slice,
    write_detached,
};
use crate::conversion::errors::run_detached;

type VectorOutput<'py, T> = Bound<'py, PyArray1<T>>;

fn borrow_array<'a, T: Element + Clone>(vector: &'a Vector<T>) -> PyResult<StoredArray<'a, T>> {
    Ok(vector.as_slice()?.into())
}

fn borrow_splits<'a>(vector: &'a Vector<u32>) -> PyResult<StoredArray<'a, [u32; 3]>> {
    Ok(vector.as_slice()?.as_chunks().0.into())
}

#[derive(FromPyObject)]
pub struct RepairRowsArg<'py> {
    table: TableArg<'py>,
    groups: CodesArg<'py>,
    ids: Option<Vector<'py, u64>>,
}

impl RepairRowsArg<'_> {
    fn view(&self) -> PyResult<RepairRows<'_>> {
        let table = self.table.view()?;
        let groups = self.groups.view()?;
        Ok(RepairRows { table, groups, ids: as_optional_slice(&self.ids)? })
    }
}

#[pyfunction]
pub fn hash_rows(py: Python, rows: RepairRowsArg, mut out: PyReadwriteArray1<u64>) -> PyResult<()> {
    let rows = rows.view()?;
    let out = out.as_slice_mut()?;
    run_detached(py, || rows.write_keys(out))
}

#[pyfunction]
pub fn copy_table_with_nan(py: Python, table: TableArg, out: OutArg) -> PyResult<()> {
    let table = table.view()?;
    write_detached!(py, out => table.try_map_rows(out, 0, table.choose_tile_rows(), |_, _, _| Ok(())))
}

/// The fields of Python's `Numeric`, read by index: attribute lookups would dominate a one-row
/// call.
struct NumericArg<'py> {
    /// `knots`, `ranks`, `row_fractions`, `quantiles`, `breaks`, `impute_probability` and
    /// `mask_probability`.
    tables: [FloatVector<'py>; 7],
    is_integer_valued: bool,
    has_float32_knots: bool,
    /// `grid`, `grid_ranks` and `knot_targets`, which only a partial repair reads.
    partial_tables: Option<[FloatVector<'py>; 3]>,
}

impl<'py> NumericArg<'py> {
    fn read(record: &Bound<'py, PyTuple>, is_partial: bool) -> PyResult<Self> {
        let read =
            |index| -> PyResult<FloatVector<'py>> { record.get_borrowed_item(index)?.extract() };
        Ok(Self {
            tables: [read(0)?, read(1)?, read(2)?, read(3)?, read(4)?, read(5)?, read(6)?],
            is_integer_valued: record.get_borrowed_item(7)?.extract()?,
            has_float32_knots: record.get_borrowed_item(8)?.extract()?,
            partial_tables: if is_partial { Some([read(9)?, read(10)?, read(11)?]) } else { None },
        })
    }

    fn view(&self) -> PyResult<Numeric<'_>> {
        let [knots, ranks, row_fractions, quantiles, breaks, impute_probability, mask_probability] =
            &self.tables;
        let view_partial = |index: usize| {
            self.partial_tables.as_ref().map_or(Ok(&[][..]), |tables| tables[index].as_slice())
        };
        Ok(Numeric {
            knots: knots.as_slice()?,
            ranks: ranks.as_slice()?,
            row_fractions: row_fractions.as_slice()?,
            quantiles: quantiles.as_slice()?,
            breaks: breaks.as_slice()?,
            impute_probability: impute_probability.as_slice()?,
            mask_probability: mask_probability.as_slice()?,
            is_integer_valued: self.is_integer_valued,
            has_float32_knots: self.has_float32_knots,
            grid: view_partial(0)?,
            grid_ranks: view_partial(1)?,
            knot_targets: view_partial(2)?,
        })
    }
}

#[derive(FromPyObject)]
struct CategoricalArg<'py> {
    keep_probability: FloatVector<'py>,
    destination_cdf: FloatVector<'py>,
}

/// The numeric and the categorical record. At most one is set.
type MarginalArg<'py> = (Option<Bound<'py, PyTuple>>, Option<CategoricalArg<'py>>);

#[derive(FromPyObject)]
pub struct DerivationArg<'py> {
    column: usize,
    source: usize,
    inputs: FloatVector<'py>,
    outputs: FloatVector<'py>,
    missing_output: FloatVector<'py>,
    is_stepped: bool,
    is_integer_valued: bool,
}

impl DerivationArg<'_> {
    fn view(&self) -> PyResult<Derivation<&[f64]>> {
        Ok(Derivation {
            column: self.column,
            source: self.source,
            inputs: self.inputs.as_slice()?,
            outputs: self.outputs.as_slice()?,
            missing_output: self.missing_output.as_slice()?,
            is_stepped: self.is_stepped,
            is_integer_valued: self.is_integer_valued,
        })
    }
}

#[pyfunction]
pub fn repair_marginals(
    py: Python,
    rows: RepairRowsArg,
    marginals: Bound<PyAny>,
    derivations: Vec<DerivationArg>,
    amount: f64,
    seed: u64,
    out: OutArg,
) -> PyResult<()> {
    let records: Vec<MarginalArg> = marginals.extract()?;
    let mut numerics = Vec::with_capacity(records.len());
    for (record, _) in &records {
        let read = |record| NumericArg::read(record, amount < 1.0);
        numerics.push(record.as_ref().map(read).transpose()?);
    }
    let mut marginals = Vec::with_capacity(records.len());
    for (numeric, (_, categorical)) in numerics.iter().zip(&records) {
        marginals.push(match (numeric, categorical) {
            (Some(numeric), _) => Marginal::Numeric(numeric.view()?),
            (None, Some(categorical)) => Marginal::Categorical(Categorical {
                keep_probability: categorical.keep_probability.as_slice()?,
                destination_cdf: categorical.destination_cdf.as_slice()?,
            }),
            (None, None) => Marginal::Unchanged,
        });
    }
    let derivations = derivations.iter().map(DerivationArg::view).collect::<PyResult<Vec<_>>>()?;
    let rows = rows.view()?;
    let sampler = UniformSampler::new(seed);
    write_detached!(py, out => marginal::repair_marginals(&rows, &marginals, &derivations, amount, sampler, out))
}

#[derive(FromPyObject)]
pub struct BinEncoderArg<'py> {
    edges: FloatVector<'py>,
    levels: Vector<'py, u16>,
    values: FloatVector<'py>,
}

impl BinEncoderArg<'_> {
    fn view(&self) -> PyResult<BinEncoder<'_>> {
        Ok(BinEncoder {
            edges: borrow_array(&self.edges)?,
            levels: borrow_array(&self.levels)?,
            values: borrow_array(&self.values)?,
        })
    }
}

fn view_encoders<'a>(encoders: &'a [BinEncoderArg]) -> PyResult<Vec<BinEncoder<'a>>> {
    encoders.iter().map(BinEncoderArg::view).collect()
}

#[derive(FromPyObject)]
struct RegressionArg<'py> {
    columns: Vector<'py, u32>,
    lengths: Vector<'py, u32>,
    terms: FloatVector<'py>,
    response: BinEncoderArg<'py>,
    residual: BinEncoderArg<'py>,
}

impl RegressionArg<'_> {
    fn view(&self) -> PyResult<Regression<'_>> {
        let predictor = Predictor {
            columns: borrow_array(&self.columns)?,
            lengths: borrow_array(&self.lengths)?,
            terms: borrow_array(&self.terms)?,
        };
        Ok(Regression {
            predictor,
            response: self.response.view()?,
            residual: self.residual.view()?,
        })
    }
}

#[derive(FromPyObject)]
pub struct ScoreArg<'py> {
    splits: Vector<'py, u32>,
    lengths: Vector<'py, u32>,
    terms: FloatVector<'py>,
    edges: FloatVector<'py>,
}

impl ScoreArg<'_> {
    fn view(&self) -> PyResult<LabelScore<'_>> {
        Ok(LabelScore {
            splits: borrow_splits(&self.splits)?,
            lengths: borrow_array(&self.lengths)?,
            terms: borrow_array(&self.terms)?,
            edges: borrow_array(&self.edges)?,
        })
    }
}

#[derive(FromPyObject)]
pub struct QuantileMapArg<'py> {
    column: usize,
    splits: Vector<'py, u32>,
    pooled_ranks: Vector<'py, u16>,
    min_spans: Vector<'py, u16>,
    target_ranks: Vector<'py, u16>,
    regression: Option<RegressionArg<'py>>,
    subgroups: Vector<'py, u32>,
    pooled_vertices: Vector<'py, u16>,
    subgroup_vertices: Vector<'py, u16>,
    subgroup_sizes: FloatVector<'py>,
}

impl QuantileMapArg<'_> {
    fn view(&self) -> PyResult<ConditionalQuantileMap<'_>> {
        Ok(ConditionalQuantileMap {
            column: self.column,
            splits: borrow_splits(&self.splits)?,
            pooled_ranks: borrow_array(&self.pooled_ranks)?,
            min_spans: borrow_array(&self.min_spans)?,
            target_ranks: borrow_array(&self.target_ranks)?,
            regression: self.regression.as_ref().map(RegressionArg::view).transpose()?,
            subgroups: borrow_array(&self.subgroups)?,
            pooled_vertices: borrow_array(&self.pooled_vertices)?,
            subgroup_vertices: borrow_array(&self.subgroup_vertices)?,
            subgroup_sizes: borrow_array(&self.subgroup_sizes)?,
        })
    }
}

#[derive(FromPyObject)]
pub struct TransportArg<'py> {
    encoders: Vec<BinEncoderArg<'py>>,
    score: Option<ScoreArg<'py>>,
    quantile_maps: Vec<QuantileMapArg<'py>>,
}

#[pyfunction]
pub fn repair_sequentially(
    py: Python,
    rows: RepairRowsArg,
    chain: TransportArg,
    seed: u64,
    out: OutArg,
) -> PyResult<()> {
    let rows = rows.view()?;
    let encoders = view_encoders(&chain.encoders)?;
    let chain = SequentialTransport {
        score: chain.score.as_ref().map(ScoreArg::view).transpose()?,
        quantile_maps: chain
            .quantile_maps
            .iter()
            .map(QuantileMapArg::view)
            .collect::<PyResult<_>>()?,
    };
    write_detached!(py, out => sequential::repair_sequentially(&rows, &encoders, &chain, UniformSampler::new(seed), out))
}

#[derive(FromPyObject)]
pub struct SampleArg<'py> {
    table: TableArg<'py>,
    groups: Vector<'py, u32>,
    weights: FloatVector<'py>,
    counts: FloatVector<'py>,
    target_weights: FloatVector<'py>,
    design_effect: f64,
    labels: Option<FloatVector<'py>>,
    is_categorical: Vec<bool>,
}

#[derive(IntoPyObject)]
struct ScoreOutput<'py> {
    splits: VectorOutput<'py, u32>,
    lengths: VectorOutput<'py, u32>,
    terms: FloatVectorOutput<'py>,
    edges: FloatVectorOutput<'py>,
}

#[derive(IntoPyObject)]
struct BinEncoderOutput<'py> {
    edges: FloatVectorOutput<'py>,
    levels: VectorOutput<'py, u16>,
    values: FloatVectorOutput<'py>,
}

#[derive(IntoPyObject)]
struct RegressionOutput<'py> {
    columns: VectorOutput<'py, u32>,
    lengths: VectorOutput<'py, u32>,
    terms: FloatVectorOutput<'py>,
    response: BinEncoderOutput<'py>,
    residual: BinEncoderOutput<'py>,
}

fn convert_regression<'py>(py: Python<'py>, regression: &Regression) -> RegressionOutput<'py> {
    let convert_encoder = |encoder: &BinEncoder| BinEncoderOutput {
        edges: PyArray1::from_slice(py, &encoder.edges),
        levels: PyArray1::from_slice(py, &encoder.levels),
        values: PyArray1::from_slice(py, &encoder.values),
    };
    RegressionOutput {
        columns: PyArray1::from_slice(py, &regression.predictor.columns),
        lengths: PyArray1::from_slice(py, &regression.predictor.lengths),
        terms: PyArray1::from_slice(py, &regression.predictor.terms),
        response: convert_encoder(&regression.response),
        residual: convert_encoder(&regression.residual),
    }
}

#[derive(IntoPyObject)]
struct QuantileMapOutput<'py> {
    column: usize,
    splits: VectorOutput<'py, u32>,
    pooled_ranks: VectorOutput<'py, u16>,
    min_spans: VectorOutput<'py, u16>,
    target_ranks: VectorOutput<'py, u16>,
    regression: Option<RegressionOutput<'py>>,
    subgroups: VectorOutput<'py, u32>,
    pooled_vertices: VectorOutput<'py, u16>,
    subgroup_vertices: VectorOutput<'py, u16>,
    subgroup_sizes: FloatVectorOutput<'py>,
}

#[derive(IntoPyObject)]
pub struct TransportOutput<'py> {
    score: Option<ScoreOutput<'py>>,
    quantile_maps: Vec<QuantileMapOutput<'py>>,
}

#[pyfunction]
pub fn fit_transport<'py>(
    py: Python<'py>,
    sample: SampleArg,
    scales: Vec<BinEncoderArg>,
) -> PyResult<TransportOutput<'py>> {
    let scales = view_encoders(&scales)?;
    let sample = Sample {
        table: sample.table.view()?,
        groups: sample.groups.as_slice()?,
        weights: sample.weights.as_slice()?,
        counts: sample.counts.as_slice()?,
        target_weights: sample.target_weights.as_slice()?,
        design_effect: sample.design_effect,
        labels: as_optional_slice(&sample.labels)?,
        is_categorical: &sample.is_categorical,
    };
    let SequentialTransport { score, quantile_maps } =
        run_detached(py, || sequential::fit_transport(&sample, &scales))?;
    let score = score.map(|score| ScoreOutput {
        splits: PyArray1::from_slice(py, score.splits.as_flattened()),
        lengths: PyArray1::from_slice(py, &score.lengths),
        terms: PyArray1::from_slice(py, &score.terms),
        edges: PyArray1::from_slice(py, &score.edges),
    });
    let quantile_maps = quantile_maps.iter().map(|quantile_map| QuantileMapOutput {
        column: quantile_map.column,
        splits: PyArray1::from_slice(py, quantile_map.splits.as_flattened()),
        pooled_ranks: PyArray1::from_slice(py, &quantile_map.pooled_ranks),
        min_spans: PyArray1::from_slice(py, &quantile_map.min_spans),
        target_ranks: PyArray1::from_slice(py, &quantile_map.target_ranks),
        regression: quantile_map
            .regression
            .as_ref()
            .map(|regression| convert_regression(py, regression)),
        subgroups: PyArray1::from_slice(py, &quantile_map.subgroups),
        pooled_vertices: PyArray1::from_slice(py, &quantile_map.pooled_vertices),
        subgroup_vertices: PyArray1::from_slice(py, &quantile_map.subgroup_vertices),
        subgroup_sizes: PyArray1::from_slice(py, &quantile_map.subgroup_sizes),
    });
    Ok(TransportOutput { score, quantile_maps: quantile_maps.collect() })
}
