//! How each column depends on the earlier ones, and which columns therefore need a repair.

use super::quantile_map_fit::Tree;
use super::regression::Regression;
use super::regression_fit::RegressionFitter;
use super::sample::{EncodedSample, Variable};
use super::significance::GroupDifference;
use crate::Result;
use crate::runtime::{memory, parallel};

/// A column is adjusted for a changed one only if its tree gains more than this from it, in the
/// units of `Tree::gains`. The best of many splits often gains less by chance.
const MIN_INPUT_GAIN: f64 = 12.0;

pub(super) struct ColumnModel {
    pub column: usize,
    pub regression: Option<Regression<'static>>,
    /// Of the residual, if there is a regression.
    pub tree: Tree,
    /// The variance of the column's normal scores within groups, and within the leaves too.
    pub variance: f64,
    pub tree_error: f64,
}

impl ColumnModel {
    /// The regression's columns, and then the others that have more than `min_gain` in the tree.
    pub fn list_inputs(&self, min_gain: f64) -> Vec<usize> {
        let predictors = self.regression.iter().flat_map(|model| model.predictor.columns.iter());
        let mut inputs = Vec::from_iter(predictors.map(|&column| column as usize));
        for (&column, &gain) in self.tree.columns.iter().zip(&self.tree.gains) {
            if gain > min_gain && !inputs.contains(&column) {
                inputs.push(column);
            }
        }
        inputs
    }
}

pub(super) fn fit_model(
    sample: &EncodedSample,
    fitter: &RegressionFitter,
    column: usize,
    earlier: &[usize],
) -> Result<(ColumnModel, GroupDifference)> {
    let mut tree = sample.grow_tree(sample.get_variable(column), earlier)?;
    let mut partition = sample.partition_rows(&tree.splits)?;
    let variance = fitter.compute_variance(column, &memory::try_collect(sample.iter_groups())?)?;
    let tree_error = fitter.compute_variance(column, &partition.buckets)?;
    let regression = fitter.fit(column, earlier, &tree.columns, tree_error, variance)?;
    let mut residual_levels = Vec::new();
    let variable = encode_variable(sample, column, regression.as_ref(), &mut residual_levels)?;
    if regression.is_some() {
        tree = sample.grow_tree(variable, earlier)?;
        partition = sample.partition_rows(&tree.splits)?;
    }
    let difference = GroupDifference::from_sample(sample, variable, &partition)?;
    Ok((ColumnModel { column, regression, tree, variance, tree_error }, difference))
}

/// The `column`, or else its residual from the `regression`, whose levels go into `buffer`.
pub(super) fn encode_variable<'a>(
    sample: &'a EncodedSample,
    column: usize,
    regression: Option<&Regression>,
    buffer: &'a mut Vec<u16>,
) -> Result<Variable<'a>> {
    let Some(regression) = regression else { return Ok(sample.get_variable(column)) };
    *buffer = regression.encode_residuals(&sample.levels, column)?;
    let levels = &buffer[..sample.row_count()];
    let level_count = regression.residual.values.len();
    Ok(Variable { levels, level_count, is_categorical: false })
}

/// The strength of each model's repair, or `None` if its column stays unchanged. `strengths` are
/// those that the differences given the earlier columns call for.
pub(super) fn select_repairs(
    sample: &EncodedSample,
    models: &[ColumnModel],
    mut strengths: Vec<f64>,
) -> Result<Vec<Option<f64>>> {
    // A difference can be too diffuse to be significant in an input, such as one of many
    // categories, and yet explain that of a later column. Then both need a repair.
    let is_changed = find_changed_columns(models, &strengths);
    let root = sample.partition_rows(&[])?;
    let value_count = sample.row_count() * models.len();
    let is_missed = parallel::map(models.iter(), value_count, |model| {
        if is_changed[model.column] || model.list_inputs(0.0).is_empty() {
            return Ok(false);
        }
        let difference =
            GroupDifference::from_sample(sample, sample.get_variable(model.column), &root)?;
        Ok(difference.is_significant(models.len()))
    })?;
    let mut is_required = vec![false; models.len()];
    for ((model, strength), is_missed) in models.iter().zip(&mut strengths).zip(is_missed).rev() {
        if is_missed || is_required[model.column] {
            *strength = 1.0;
            model.list_inputs(MIN_INPUT_GAIN).iter().for_each(|&input| is_required[input] = true);
        }
    }
    let is_changed = find_changed_columns(models, &strengths);
    Ok(models
        .iter()
        .zip(strengths)
        .map(|(model, strength)| is_changed[model.column].then_some(strength))
        .collect())
}

/// By column index, whether a column is repaired or must follow an input that changes.
fn find_changed_columns(models: &[ColumnModel], strengths: &[f64]) -> Vec<bool> {
    let mut is_changed = vec![false; models.len()];
    for (model, &strength) in models.iter().zip(strengths) {
        let inputs = model.list_inputs(MIN_INPUT_GAIN);
        is_changed[model.column] = strength > 0.0 || inputs.iter().any(|&input| is_changed[input]);
    }
    is_changed
}
