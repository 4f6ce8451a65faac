//! The choice of a regression for a column that earlier ones predict better than its tree does.

use super::levels::BinEncoder;
use super::linear::LinearCoding;
use super::regression::{Predictor, Regression};
use super::sample::{EncodedSample, assign_even_bins, average_by_key, sum_by_key};
use crate::Result;
use crate::runtime::memory;

/// A model must explain this fraction of the variance within groups. A categorical column needs
/// more, because a residual moves it to an unrelated category.
const MIN_R_SQUARED: f64 = 0.6;
const MIN_CATEGORICAL_R_SQUARED: f64 = 0.8;
/// A model must reduce the error of the tree, or of the previous model, to this fraction.
const MAX_ERROR_RATIO: f64 = 0.97;
/// How many of the tree's columns are tried as the key of a lookup table.
const MAX_LOOKUP_KEYS: usize = 3;
const MAX_RESIDUAL_LEVELS: usize = 200;
/// Residuals closer than this fraction of the range of the response are equal.
const RESIDUAL_TOLERANCE: f64 = 1e-9;

pub(super) struct RegressionFitter<'a> {
    sample: &'a EncodedSample<'a>,
    by_value: LinearCoding,
    by_rank: LinearCoding,
}

impl<'a> RegressionFitter<'a> {
    pub fn new(sample: &'a EncodedSample<'a>) -> Result<Self> {
        let by_value = LinearCoding::from_values(sample)?;
        Ok(Self { sample, by_value, by_rank: LinearCoding::from_ranks(sample)? })
    }

    /// The normal score of each level of `column`. All errors are measured in these units.
    pub fn get_normal_scores(&self, column: usize) -> &[f64] {
        &self.by_rank.codes[column]
    }

    /// The variance of the normal scores of `column` within the `buckets` of the rows.
    pub fn compute_variance(&self, column: usize, buckets: &[usize]) -> Result<f64> {
        let variable = self.sample.get_variable(column);
        let scores = self.get_normal_scores(column);
        let rows = || buckets.iter().copied().zip(variable.iter().map(|level| scores[level]));
        let bucket_count = buckets.iter().max().map_or(0, |last| last + 1);
        let means = average_by_key(bucket_count, rows(), self.sample.target_weights)?;
        self.average_squares(rows().map(|(bucket, score)| score - means[bucket]))
    }

    /// The best model of `column`, if one beats the tree that splits on `tree_columns`.
    pub fn fit(
        &self,
        column: usize,
        earlier: &[usize],
        tree_columns: &[usize],
        tree_error: f64,
        variance: f64,
    ) -> Result<Option<Regression<'static>>> {
        let sample = self.sample;
        let is_categorical = |column| sample.get_variable(column).is_categorical;
        let is_ordered =
            |&column: &usize| !is_categorical(column) || sample.level_counts[column] <= 2;
        let min_r_squared =
            if is_ordered(&column) { MIN_R_SQUARED } else { MIN_CATEGORICAL_R_SQUARED };

        // Each model has its responses, and a factor that corrects its error for overfitting.
        let mut models = Vec::new();
        let ordered = Vec::from_iter(earlier.iter().copied().filter(is_ordered));
        for coding in [&self.by_value, &self.by_rank].into_iter().filter(|_| is_ordered(&column)) {
            let predictor = coding.fit_predictor(sample, column, &ordered, min_r_squared)?;
            models.extend(predictor.map(|predictor| (predictor, &coding.codes[column][..], 1.0)));
        }
        // A tree can miss a relation to categories, because their order is arbitrary.
        let exact_key = earlier.iter().find(|&&key| {
            (is_categorical(key) || is_categorical(column)) && sample.determines(key, column)
        });
        for &key in exact_key.into_iter().chain(tree_columns.iter().take(MAX_LOOKUP_KEYS)) {
            let row_count = sample.row_count() as f64;
            let level_count = sample.level_counts[key] as f64;
            if sample.has_recurring_levels(sample.get_variable(key)) {
                let correction = (row_count + level_count) / (row_count - level_count);
                let predictor = self.fit_lookup(column, key, (1.0 - min_r_squared) * variance)?;
                models.extend(
                    predictor
                        .map(|predictor| (predictor, self.get_normal_scores(column), correction)),
                );
            }
        }

        let mut max_error = (MAX_ERROR_RATIO * tree_error).min((1.0 - min_r_squared) * variance);
        let mut best = None;
        for (predictor, responses, correction) in models {
            let response = self.build_response_encoder(column, responses)?;
            let residuals = predictor.compute_residuals(&sample.levels, column, responses)?;
            let error =
                correction * self.compute_error(column, &predictor, &response, &residuals)?;
            // The margin excludes a tree whose error is only that of rounding.
            if error + 1e-12 < max_error {
                max_error = MAX_ERROR_RATIO * error;
                best = Some((predictor, response, residuals));
            }
        }
        let Some((predictor, response, residuals)) = best else { return Ok(None) };
        let range = response.edges.last().zip(response.edges.first()).map_or(0.0, |(a, b)| a - b);
        let residual = self.build_residual_encoder(&residuals, RESIDUAL_TOLERANCE * range)?;
        Ok(Some(Regression { predictor, response, residual }))
    }

    /// For each level of `key`, the normal score of the majority of its rows, or else their mean.
    /// `None` if even the means have more than `max_error`.
    fn fit_lookup(
        &self,
        column: usize,
        key: usize,
        max_error: f64,
    ) -> Result<Option<Predictor<'static>>> {
        let sample = self.sample;
        let variable = sample.get_variable(column);
        let keys = sample.get_variable(key);
        let scores = self.get_normal_scores(column);
        let rows = || keys.iter().zip(variable.iter().map(|level| scores[level]));
        let mut terms = average_by_key(keys.level_count, rows(), sample.target_weights)?;
        if self.average_squares(rows().map(|(key, score)| score - terms[key]))? > max_error {
            return Ok(None);
        }
        let pairs = keys.iter().zip(variable.iter()).map(|(key, level)| key * scores.len() + level);
        let weights = sum_by_key(terms.len() * scores.len(), pairs, sample.target_weights)?;
        for (term, weights) in terms.iter_mut().zip(weights.chunks_exact(scores.len())) {
            let present = || scores.iter().zip(weights).filter(|(score, _)| !score.is_nan());
            let total: f64 = present().map(|(_, weight)| weight).sum();
            let majority = present().find(|(_, weight)| **weight > total / 2.0);
            *term = majority.map_or(*term, |(&score, _)| score);
        }
        let columns = vec![key as u32].into();
        let lengths = vec![terms.len() as u32].into();
        Ok(Some(Predictor { columns, lengths, terms: terms.into() }))
    }

    /// The mean squared error of the predicted level, with an intercept for each group, in the
    /// rows that have all the model's columns.
    fn compute_error(
        &self,
        column: usize,
        predictor: &Predictor,
        response: &BinEncoder,
        residuals: &[f64],
    ) -> Result<f64> {
        let sample = self.sample;
        let mut residuals = memory::try_copy(&residuals[..sample.row_count()])?;
        for &input in predictor.columns.iter() {
            let variable = sample.get_variable(input as usize);
            let scores = self.get_normal_scores(input as usize);
            for (residual, level) in residuals.iter_mut().zip(variable.iter()) {
                *residual = if scores[level].is_nan() { f64::NAN } else { *residual };
            }
        }
        let rows = || sample.iter_groups().zip(residuals.iter().copied());
        let intercepts = average_by_key(sample.group_count, rows(), sample.target_weights)?;
        let variable = sample.get_variable(column);
        let scores = self.get_normal_scores(column);
        let predictions =
            memory::try_collect(rows().zip(variable.iter()).map(|((group, residual), level)| {
                response.values[level] - residual + intercepts[group]
            }))?;
        let mut predicted_levels = memory::try_zeros(predictions.len())?;
        response.encode(&predictions, &mut predicted_levels);
        let pairs = variable.iter().zip(predicted_levels).zip(predictions);
        self.average_squares(pairs.map(|((actual, predicted), prediction)| {
            if prediction.is_nan() {
                f64::NAN
            } else {
                scores[actual] - scores[usize::from(predicted)]
            }
        }))
    }

    fn average_squares(&self, errors: impl Iterator<Item = f64>) -> Result<f64> {
        let squares = errors.map(|error| (0, error * error));
        Ok(average_by_key(1, squares, self.sample.target_weights)?[0])
    }

    /// Encodes a number as the nearest level that has a target weight.
    fn build_response_encoder(
        &self,
        column: usize,
        responses: &[f64],
    ) -> Result<BinEncoder<'static>> {
        let weights = self.sample.get_variable(column).sum_weights(self.sample.target_weights)?;
        let is_output = |&level: &usize| weights[level] > 0.0 && !responses[level].is_nan();
        let mut levels = Vec::from_iter((0..responses.len()).filter(is_output));
        let edges =
            levels.array_windows().map(|&[a, b]| responses[a].midpoint(responses[b])).collect();
        levels.push(responses.iter().position(|response| response.is_nan()).unwrap_or(0));
        let levels = levels.into_iter().map(|level| level as u16).collect();
        Ok(BinEncoder { edges, levels, values: responses.to_vec().into() })
    }

    /// Bins of about equal weight, each with its median. Missing residuals are the lowest level.
    fn build_residual_encoder(
        &self,
        residuals: &[f64],
        tolerance: f64,
    ) -> Result<BinEncoder<'static>> {
        let sample = self.sample;
        let mut rows = memory::try_collect(residuals.iter().copied().zip(0..sample.row_count()))?;
        rows.retain(|(residual, _)| !residual.is_nan());
        rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let sum = |rows: &[(f64, usize)], weights: &[f64]| -> f64 {
            rows.iter().map(|&(_, row)| weights[row]).sum()
        };
        let ties = memory::try_collect(rows.chunk_by(|a, b| b.0 - a.0 <= tolerance))?;
        let bins = if ties.len() <= MAX_RESIDUAL_LEVELS {
            Vec::from_iter(0..ties.len())
        } else {
            let weights = memory::try_collect(ties.iter().map(|rows| sum(rows, sample.weights)))?;
            assign_even_bins(&weights, MAX_RESIDUAL_LEVELS)?
        };

        let has_missing = rows.len() < sample.row_count();
        let mut edges = Vec::new();
        let mut values = Vec::from_iter(has_missing.then_some(f64::NAN));
        let mut ties = ties.iter();
        let mut end = 0;
        for bin in bins.chunk_by(|a, b| a == b) {
            let start = end;
            end += ties.by_ref().take(bin.len()).map(|rows| rows.len()).sum::<usize>();
            edges.extend((start > 0).then(|| rows[start - 1].0.midpoint(rows[start].0)));
            let mut remaining_half = sum(&rows[start..end], sample.target_weights) / 2.0;
            let median = rows[start..end].iter().find(|&&(_, row)| {
                remaining_half -= sample.target_weights[row];
                remaining_half <= 0.0
            });
            values.push(median.unwrap_or(&rows[start]).0);
        }
        let levels = (u16::from(has_missing)..values.len() as u16).chain([0]).collect();
        Ok(BinEncoder { edges: edges.into(), levels, values: values.into() })
    }
}
