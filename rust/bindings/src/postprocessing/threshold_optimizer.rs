//! The search and the rules of `ThresholdOptimizer`.

use evenhand_core::postprocessing::threshold_optimizer::{
    self, Column, MAX_THRESHOLDS, Objective, Threshold, ThresholdMixture, ThresholdSearchOptions,
};
use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use super::boundary::BoundaryArg;
use crate::constraints::ProblemArg;
use crate::conversion::arrays::{
    CodesArg, FloatVector, FloatVectorOutput, Matrix, MatrixOutput, create_matrix,
};
use crate::conversion::errors::{parse_name, run_detached};
use crate::conversion::scored_rows::ScoredRowsArg;
use crate::statistics::confusion::{CountsOutput, create_counts_array};

/// Each array has one row per group. The matrices have one column per threshold.
#[derive(FromPyObject)]
pub struct RulesArg<'py> {
    thresholds: Matrix<'py, f64>,
    flipped: Matrix<'py, bool>,
    mixture_weights: Matrix<'py, f64>,
    p_ignore: FloatVector<'py>,
    constant: FloatVector<'py>,
}

impl RulesArg<'_> {
    fn to_rules(&self) -> PyResult<Vec<ThresholdMixture>> {
        let scores = self.thresholds.view();
        let flipped = self.flipped.view();
        let mixture_weights = self.mixture_weights.view();
        let constant_rules = self.p_ignore.view().into_iter().zip(self.constant.view());
        assert!(
            scores.ncols() <= MAX_THRESHOLDS,
            "a rule has more than {MAX_THRESHOLDS} thresholds"
        );
        let build_rule = |(group, (&p_ignore, &constant))| {
            let mut rule = ThresholdMixture { p_ignore, constant, ..ThresholdMixture::default() };
            for index in 0..scores.ncols() {
                let position = (group, index);
                rule.thresholds[index] =
                    Threshold { score: scores[position], flipped: flipped[position] };
                rule.mixture_weights[index] = mixture_weights[position];
            }
            rule
        };
        Ok(constant_rules.enumerate().map(build_rule).collect())
    }
}

#[derive(IntoPyObject)]
pub struct RulesOutput<'py> {
    thresholds: MatrixOutput<'py>,
    flipped: MatrixOutput<'py, bool>,
    mixture_weights: MatrixOutput<'py>,
    p_ignore: FloatVectorOutput<'py>,
    constant: FloatVectorOutput<'py>,
}

/// The core's solvers mix at most two thresholds, so only two are returned.
fn convert_rules<'py>(py: Python<'py>, rules: &[ThresholdMixture]) -> PyResult<RulesOutput<'py>> {
    let shape = [rules.len(), 2];
    let thresholds = || rules.iter().flat_map(|rule| &rule.thresholds[..2]);
    Ok(RulesOutput {
        thresholds: create_matrix(
            py,
            thresholds().map(|threshold| threshold.score).collect(),
            shape,
        )?,
        flipped: create_matrix(
            py,
            thresholds().map(|threshold| threshold.flipped).collect(),
            shape,
        )?,
        mixture_weights: create_matrix(
            py,
            rules.iter().flat_map(|rule| &rule.mixture_weights[..2]).copied().collect(),
            shape,
        )?,
        p_ignore: PyArray1::from_iter(py, rules.iter().map(|rule| rule.p_ignore)),
        constant: PyArray1::from_iter(py, rules.iter().map(|rule| rule.constant)),
    })
}

#[derive(IntoPyObject)]
pub struct ColumnsOutput<'py> {
    group: Bound<'py, PyArray1<isize>>,
    threshold: FloatVectorOutput<'py>,
    flipped: Bound<'py, PyArray1<bool>>,
    value: FloatVectorOutput<'py>,
    rates: MatrixOutput<'py>,
    selected_fraction: FloatVectorOutput<'py>,
}

fn convert_columns<'py>(py: Python<'py>, columns: &[Column]) -> PyResult<ColumnsOutput<'py>> {
    let collect_field =
        |field: fn(&Column) -> f64| PyArray1::from_iter(py, columns.iter().map(field));
    let rates = columns.iter().flat_map(|column| &column.rates).copied().collect();
    Ok(ColumnsOutput {
        group: PyArray1::from_iter(py, columns.iter().map(|column| column.group as isize)),
        threshold: collect_field(|column| column.threshold.score),
        flipped: PyArray1::from_iter(py, columns.iter().map(|column| column.threshold.flipped)),
        value: collect_field(|column| column.value),
        rates: create_matrix(py, rates, [columns.len(), columns[0].rates.len()])?,
        selected_fraction: collect_field(|column| column.selected_fraction),
    })
}

#[pyclass(frozen, module = "evenhand._evenhand")]
pub struct ThresholdSearch(threshold_optimizer::ThresholdSearch);

#[pymethods]
impl ThresholdSearch {
    #[new]
    fn new(
        py: Python,
        rows: ScoredRowsArg,
        boundary: BoundaryArg,
        problem: ProblemArg,
        flip: bool,
    ) -> PyResult<Self> {
        let objective = match &problem.objective[..] {
            [] => Objective::Cost(problem.cost),
            rates => Objective::Rates(
                rates.iter().map(|rate| parse_name(rate)).collect::<PyResult<_>>()?,
            ),
        };
        let options =
            ThresholdSearchOptions { rates: problem.comparison.parse_rates()?, objective, flip };
        let rows = rows.view()?;
        run_detached(py, || {
            threshold_optimizer::ThresholdSearch::new(rows, boundary.into(), options).map(Self)
        })
    }

    fn solve_randomized<'py>(
        &self,
        py: Python<'py>,
        problem: ProblemArg,
    ) -> PyResult<Option<RulesOutput<'py>>> {
        let rules = run_detached(py, || {
            self.0.solve_randomized(problem.to_tolerance(), problem.budget.into())
        })?;
        rules.map(|rules| convert_rules(py, &rules)).transpose()
    }

    fn solve_deterministic<'py>(
        &self,
        py: Python<'py>,
        problem: ProblemArg,
    ) -> PyResult<Option<RulesOutput<'py>>> {
        let rules = run_detached(py, || {
            self.0.solve_deterministic(problem.to_tolerance(), problem.budget.into())
        })?;
        rules.map(|rules| convert_rules(py, &rules)).transpose()
    }

    fn compute_counts<'py>(&self, py: Python<'py>, rules: RulesArg) -> PyResult<CountsOutput<'py>> {
        create_counts_array(py, &self.0.compute_counts(&rules.to_rules()?))
    }

    fn compute_min_batch_size(&self, py: Python, rules: RulesArg) -> PyResult<usize> {
        let rules = rules.to_rules()?;
        run_detached(py, || Ok(self.0.compute_min_batch_size(&rules)))
    }

    fn compute_curves<'py>(
        &self,
        py: Python<'py>,
        randomized: bool,
        points: usize,
    ) -> PyResult<Vec<CountsOutput<'py>>> {
        run_detached(py, || self.0.compute_curves(randomized, points))?
            .iter()
            .map(|curve| create_counts_array(py, curve))
            .collect()
    }

    fn build_initial_columns<'py>(&self, py: Python<'py>) -> PyResult<ColumnsOutput<'py>> {
        convert_columns(py, &run_detached(py, || self.0.build_initial_columns())?)
    }

    fn find_best_columns<'py>(
        &self,
        py: Python<'py>,
        rate_prices: FloatVector,
        selection_price: f64,
    ) -> PyResult<ColumnsOutput<'py>> {
        let rate_prices = rate_prices.as_slice()?;
        convert_columns(
            py,
            &run_detached(py, || self.0.find_best_columns(rate_prices, selection_price))?,
        )
    }
}

#[pyfunction]
pub fn compute_rule_probabilities(
    py: Python,
    scores: FloatVector,
    groups: CodesArg,
    boundary: BoundaryArg,
    rules: RulesArg,
    mut out: PyReadwriteArray1<f64>,
) -> PyResult<()> {
    let scores = scores.as_slice()?;
    let groups = groups.view()?;
    let out = out.as_slice_mut()?;
    let rules = rules.to_rules()?;
    run_detached(py, || {
        threshold_optimizer::compute_probabilities(scores, groups, &rules, boundary.into(), out)
    })
}
