//! Sparse least squares between columns, within groups, on a numeric coding of their levels.

use super::regression::Predictor;
use super::sample::{EncodedSample, average_by_key, compute_midranks};
use crate::Result;
use crate::runtime::{memory, parallel};

/// Predictors are selected on at most this many rows, and then fitted on all.
const MAX_SELECTION_ROWS: usize = 4096;
const MAX_PREDICTORS: usize = 32;
/// A predictor must remove this fraction of the remaining variance.
const MIN_RELATIVE_GAIN: f64 = 0.002;
/// A fraction of a variance that is rounding error.
const EPSILON: f64 = 1e-10;

pub(super) struct LinearCoding {
    /// For each column, the numeric code of each level: near 0 on average, and NaN if it is
    /// missing.
    pub codes: Vec<Vec<f64>>,
    /// The fraction of each column that is not missing.
    present_fractions: Vec<f64>,
    covariance: Covariance,
}

impl LinearCoding {
    /// Codes levels by their values, in which sums and differences are linear.
    pub fn from_values(sample: &EncodedSample) -> Result<Self> {
        Self::new(sample, |column| {
            let Some(encoder) = sample.encoders.get(column) else {
                return compute_normal_scores(sample, column);
            };
            let weights = sample.get_variable(column).sum_weights(sample.target_weights)?;
            let levels = encoder.values.iter().zip(&weights).filter(|(_, weight)| **weight > 0.0);
            let max_magnitude =
                levels.fold(f64::MIN_POSITIVE, |max, (value, _)| max.max(value.abs()));
            // The clamp keeps the sums finite for outliers that have no target weight.
            let codes =
                || encoder.values.iter().map(|value| (value / max_magnitude).clamp(-1e6, 1e6));
            let mean = average_by_key(1, codes().map(|code| (0, code)), &weights)?[0];
            Ok(codes().map(|code| code - mean).collect())
        })
    }

    /// Codes levels by their normal scores, in which monotonic functions are linear.
    pub fn from_ranks(sample: &EncodedSample) -> Result<Self> {
        Self::new(sample, |column| compute_normal_scores(sample, column))
    }

    fn new(sample: &EncodedSample, encode: impl Fn(usize) -> Result<Vec<f64>>) -> Result<Self> {
        let columns = Vec::from_iter(0..sample.level_counts.len());
        let codes = columns.iter().map(|&column| encode(column)).collect::<Result<Vec<_>>>()?;
        let rows = find_complete_rows(sample, &codes, &[])?;
        let step = rows.len().div_ceil(MAX_SELECTION_ROWS).max(1);
        let rows = Vec::from_iter(rows.into_iter().step_by(step));
        let present_fractions = Vec::from_iter(codes.iter().enumerate().map(|(column, codes)| {
            let levels = sample.levels.column(column);
            let present = rows.iter().filter(|&&row| !codes[usize::from(levels[row])].is_nan());
            present.count() as f64 / rows.len() as f64
        }));
        let covariance = Covariance::compute(sample, &codes, &columns, &rows)?;
        Ok(Self { codes, present_fractions, covariance })
    }

    /// A model of `column` from some `candidates`. `None` if its R² is below `min_r_squared`.
    pub fn fit_predictor(
        &self,
        sample: &EncodedSample,
        column: usize,
        candidates: &[usize],
        min_r_squared: f64,
    ) -> Result<Option<Predictor<'static>>> {
        let (selected, r_squared) = self.covariance.regress(column, candidates);
        let mut columns = Vec::from_iter(selected.iter().map(|&(column, _)| column));
        // Missing values attenuate the first R², so the model is fitted again without them.
        let attenuation =
            columns.iter().map(|&candidate| self.present_fractions[candidate]).fold(1.0, f64::min);
        if r_squared <= min_r_squared * attenuation * self.present_fractions[column] {
            return Ok(None);
        }
        let indices = Vec::from_iter(0..columns.len());
        columns.push(column);
        let rows = find_complete_rows(sample, &self.codes, &columns)?;
        let covariance = Covariance::compute(sample, &self.codes, &columns, &rows)?;
        let (selected, r_squared) = covariance.regress(indices.len(), &indices);
        let selected = || selected.iter().map(|&(index, slope)| (columns[index], slope));
        let terms = selected().flat_map(|(column, slope)| {
            self.codes[column]
                .iter()
                .map(move |code| if code.is_nan() { 0.0 } else { slope * code })
        });
        Ok((r_squared >= min_r_squared).then(|| Predictor {
            columns: selected().map(|(column, _)| column as u32).collect(),
            lengths: selected().map(|(column, _)| sample.level_counts[column] as u32).collect(),
            terms: terms.collect(),
        }))
    }
}

fn compute_normal_scores(sample: &EncodedSample, column: usize) -> Result<Vec<f64>> {
    let values = sample.encoders.get(column).map(|encoder| &encoder.values);
    let is_missing = |level: usize| values.is_some_and(|values| values[level].is_nan());
    let mut weights = sample.get_variable(column).sum_weights(sample.weights)?;
    for (level, weight) in weights.iter_mut().enumerate() {
        *weight = if is_missing(level) { 0.0 } else { *weight };
    }
    let scores = compute_midranks(&weights).enumerate().map(|(level, rank)| {
        // Tukey's lambda distribution, which approximates the normal one at lambda = 0.14.
        let score = 4.91 * (rank.powf(0.14) - (1.0 - rank).max(0.0).powf(0.14));
        if is_missing(level) { f64::NAN } else { score }
    });
    Ok(scores.collect())
}

/// The rows that have a target weight, and a value in each of `columns`.
fn find_complete_rows(
    sample: &EncodedSample,
    codes: &[Vec<f64>],
    columns: &[usize],
) -> Result<Vec<usize>> {
    let mut rows = memory::try_collect(0..sample.row_count())?;
    rows.retain(|&row| sample.target_weights[row] > 0.0);
    for &column in columns {
        let levels = sample.levels.column(column);
        rows.retain(|&row| !codes[column][usize::from(levels[row])].is_nan());
    }
    Ok(rows)
}

/// Weighted sums of products of deviations from the group means. A missing value has none.
struct Covariance {
    lower_triangle: Vec<Vec<f64>>,
    row_count: usize,
}

impl Covariance {
    fn compute(
        sample: &EncodedSample,
        codes: &[Vec<f64>],
        columns: &[usize],
        rows: &[usize],
    ) -> Result<Self> {
        let weights = memory::try_collect(rows.iter().map(|&row| sample.target_weights[row]))?;
        let sqrt_weights = memory::try_collect(weights.iter().map(|weight| weight.sqrt()))?;
        let center_column = |&column: &usize| {
            let levels = sample.levels.column(column);
            let codes = &codes[column];
            let get_entry =
                |&row: &usize| (sample.groups[row] as usize, codes[usize::from(levels[row])]);
            let means = average_by_key(sample.group_count, rows.iter().map(get_entry), &weights)?;
            memory::try_collect(rows.iter().map(get_entry).zip(&sqrt_weights).map(
                |((group, code), sqrt_weight)| {
                    if code.is_nan() { 0.0 } else { sqrt_weight * (code - means[group]) }
                },
            ))
        };
        let deviations = columns.iter().map(center_column).collect::<Result<Vec<_>>>()?;
        let mut lower_triangle = Vec::new();
        for (index, column) in deviations.iter().enumerate() {
            parallel::poll_interrupt()?;
            let products = deviations[..=index].iter().map(|other| compute_dot(column, other));
            lower_triangle.push(memory::try_collect(products)?);
        }
        Ok(Self { lower_triangle, row_count: rows.len() })
    }

    fn get(&self, first: usize, second: usize) -> f64 {
        self.lower_triangle[first.max(second)][first.min(second)]
    }

    /// Forward selection, by a pivoted Cholesky factorization. Returns the predictors, each with
    /// its coefficient, and R².
    fn regress(&self, response: usize, candidates: &[usize]) -> (Vec<(usize, f64)>, f64) {
        // The best of n independent candidates gains about 2 ln(n) by chance.
        let chance_gain = (4.0 + 2.0 * (candidates.len() as f64).ln()) / self.row_count as f64;
        let total = self.get(response, response);
        let mut variances =
            Vec::from_iter(candidates.iter().map(|&candidate| self.get(candidate, candidate)));
        let mut products =
            Vec::from_iter(candidates.iter().map(|&candidate| self.get(candidate, response)));
        let mut remaining = total;
        let mut steps = Vec::<(usize, Vec<f64>, f64)>::new();
        while steps.len() < MAX_PREDICTORS && remaining > EPSILON * total {
            let gains = candidates.iter().enumerate().filter_map(|(index, &column)| {
                let is_independent = variances[index] > EPSILON * self.get(column, column);
                is_independent.then(|| (index, products[index].powi(2) / variances[index]))
            });
            let Some((pivot, gain)) = gains
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .filter(|&(_, gain)| gain > remaining * chance_gain.max(MIN_RELATIVE_GAIN))
            else {
                break;
            };
            let norm = variances[pivot].sqrt();
            let projection = products[pivot] / norm;
            let factor = Vec::from_iter(candidates.iter().enumerate().map(|(index, &column)| {
                let known_terms: f64 = steps.iter().map(|(_, f, _)| f[index] * f[pivot]).sum();
                (self.get(column, candidates[pivot]) - known_terms) / norm
            }));
            for (index, get_entry) in factor.iter().enumerate() {
                variances[index] -= get_entry * get_entry;
                products[index] -= get_entry * projection;
            }
            remaining -= gain;
            steps.push((pivot, factor, projection));
        }

        let mut solution = Vec::<(usize, f64)>::new();
        for (pivot, factor, projection) in steps.iter().rev() {
            let known_terms: f64 =
                solution.iter().map(|&(index, slope)| factor[index] * slope).sum();
            solution.push((*pivot, (projection - known_terms) / factor[*pivot]));
        }
        // A later predictor can make an earlier one superfluous.
        let solution = solution.into_iter().rev().map(|(index, slope)| (candidates[index], slope));
        let nonzero = solution.filter(|&(candidate, slope)| {
            slope * slope * self.get(candidate, candidate) > EPSILON * total
        });
        (nonzero.collect(), if total > 0.0 { 1.0 - remaining / total } else { 0.0 })
    }
}

/// The order of the additions is fixed, so the sum does not depend on the instruction set.
fn compute_dot(first: &[f64], second: &[f64]) -> f64 {
    let (first, first_rest) = first.as_chunks::<8>();
    let (second, second_rest) = second.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (first, second) in first.iter().zip(second) {
        for ((sum, a), b) in sums.iter_mut().zip(first).zip(second) {
            *sum += a * b;
        }
    }
    sums.iter().sum::<f64>() + first_rest.iter().zip(second_rest).map(|(a, b)| a * b).sum::<f64>()
}
