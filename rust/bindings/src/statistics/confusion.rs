//! Confusion counts and metrics. Counts are passed as an array with the axes group, label,
//! prediction, and (sum of weights, sum of squared weights).

use evenhand_core::statistics::confusion::{self, Counts, LABEL_COUNT};
use evenhand_core::statistics::interval::Interval;
use evenhand_core::statistics::rates::{Comparison, Rate};
use ndarray::IxDyn;
use numpy::prelude::*;
use numpy::{PyArray1, PyArray4};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::conversion::arrays::{
    BinaryLabelsArg, CodesArg, FloatVector, FloatVectorOutput, InputArray, as_optional_slice,
};
use crate::conversion::errors::{parse_name, run_detached};

pub type CountsArg<'py> = InputArray<'py, f64, IxDyn>;
pub type CountsOutput<'py> = Bound<'py, PyArray4<f64>>;

pub fn view_counts<'a>(counts: &'a CountsArg) -> PyResult<&'a [Counts]> {
    Ok(bytemuck::cast_slice(counts.as_slice()?))
}

pub fn create_counts_array<'py>(py: Python<'py>, counts: &[Counts]) -> PyResult<CountsOutput<'py>> {
    PyArray1::from_slice(py, bytemuck::cast_slice(counts)).reshape([
        counts.len(),
        LABEL_COUNT,
        2,
        2,
    ])
}

#[pyfunction]
pub fn count_confusion<'py>(
    py: Python<'py>,
    groups: CodesArg,
    true_labels: CodesArg,
    predicted: CodesArg,
    weights: Option<FloatVector>,
) -> PyResult<CountsOutput<'py>> {
    let columns = [groups.view()?, true_labels.view()?, predicted.view()?];
    let weights = as_optional_slice(&weights)?;
    create_counts_array(py, &run_detached(py, || confusion::count_confusion(columns, weights))?)
}

#[derive(FromPyObject)]
pub struct ComparisonArg {
    rates: Vec<String>,
    pub is_ratio: bool,
}

impl ComparisonArg {
    pub fn parse_rates(&self) -> PyResult<Vec<Rate>> {
        self.rates.iter().map(|name| parse_name(name)).collect()
    }

    pub fn to_comparison(&self) -> PyResult<Comparison> {
        Ok(match self.parse_rates()?[..] {
            [rate] if self.is_ratio => Comparison::Ratio(rate),
            [rate] => Comparison::Difference(rate),
            [first, second] => Comparison::MeanAbsolute([first, second]),
            _ => return Err(PyValueError::new_err("comparison.rates must have length 1 or 2")),
        })
    }
}

/// Each group's value, and the endpoints of its confidence interval.
#[derive(IntoPyObject)]
pub struct EstimatesOutput<'py> {
    value: FloatVectorOutput<'py>,
    low: FloatVectorOutput<'py>,
    high: FloatVectorOutput<'py>,
}

fn collect_estimates<'py>(
    py: Python<'py>,
    counts: &[Counts],
    estimate: impl Fn(&Counts) -> (f64, Interval),
) -> EstimatesOutput<'py> {
    let (values, intervals): (Vec<_>, Vec<_>) = counts.iter().map(estimate).unzip();
    let collect_endpoints = |get_endpoint: fn(&Interval) -> f64| {
        let get_endpoint_or_nan = |(value, interval): (&f64, _)| {
            if value.is_nan() { *value } else { get_endpoint(interval) }
        };
        PyArray1::from_iter(py, values.iter().zip(&intervals).map(get_endpoint_or_nan))
    };
    let low = collect_endpoints(|interval| interval.low);
    let high = collect_endpoints(|interval| interval.high);
    EstimatesOutput { value: PyArray1::from_vec(py, values), low, high }
}

#[pyfunction]
pub fn compute_rate<'py>(
    py: Python<'py>,
    name: &str,
    counts: CountsArg,
) -> PyResult<FloatVectorOutput<'py>> {
    let rate: Rate = parse_name(name)?;
    Ok(PyArray1::from_iter(py, view_counts(&counts)?.iter().map(|counts| rate.compute(counts))))
}

#[pyfunction]
pub fn compute_binary_rate(
    py: Python,
    name: &str,
    true_labels: BinaryLabelsArg,
    predicted: BinaryLabelsArg,
) -> PyResult<Option<f64>> {
    macro_rules! count_labels {
        ($true_labels:ident, $predicted:ident) => {{
            let true_labels = $true_labels.as_slice()?;
            let predicted = $predicted.as_slice()?;
            run_detached(py, || confusion::count_binary(true_labels, predicted))?
        }};
    }
    let counts = match (true_labels, predicted) {
        (BinaryLabelsArg::I64(true_labels), BinaryLabelsArg::I64(predicted)) => {
            count_labels!(true_labels, predicted)
        }
        (BinaryLabelsArg::I64(true_labels), BinaryLabelsArg::U8(predicted)) => {
            count_labels!(true_labels, predicted)
        }
        (BinaryLabelsArg::U8(true_labels), BinaryLabelsArg::I64(predicted)) => {
            count_labels!(true_labels, predicted)
        }
        (BinaryLabelsArg::U8(true_labels), BinaryLabelsArg::U8(predicted)) => {
            count_labels!(true_labels, predicted)
        }
    };
    let rate: Rate = parse_name(name)?;
    Ok(counts.map(|counts| rate.compute(&counts)).filter(|value| !value.is_nan()))
}

#[pyfunction]
pub fn compute_effective_sample_size<'py>(
    py: Python<'py>,
    name: &str,
    counts: CountsArg,
) -> PyResult<FloatVectorOutput<'py>> {
    let (rate, counts): (Rate, _) = (parse_name(name)?, view_counts(&counts)?);
    Ok(PyArray1::from_iter(
        py,
        counts.iter().map(|counts| rate.compute_effective_sample_size(counts)),
    ))
}

#[pyfunction]
pub fn estimate_rate<'py>(
    py: Python<'py>,
    name: &str,
    counts: CountsArg,
    z: f64,
) -> PyResult<EstimatesOutput<'py>> {
    let rate: Rate = parse_name(name)?;
    Ok(collect_estimates(py, view_counts(&counts)?, |counts| {
        (rate.compute(counts), rate.estimate(counts, z).to_interval())
    }))
}

#[pyfunction]
pub fn compare_groups<'py>(
    py: Python<'py>,
    comparison: ComparisonArg,
    counts: CountsArg,
    reference: CountsArg,
    z: f64,
) -> PyResult<EstimatesOutput<'py>> {
    let comparison = comparison.to_comparison()?;
    let reference = &view_counts(&reference)?[0];
    Ok(collect_estimates(py, view_counts(&counts)?, |counts| {
        (comparison.compute(counts, reference), comparison.compute_interval(counts, reference, z))
    }))
}
