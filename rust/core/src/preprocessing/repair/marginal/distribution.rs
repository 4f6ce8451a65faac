//! Discrete distributions, and searches of sorted values in sorted tables.

use crate::Result;
use crate::preprocessing::repair::ranks::interpolate;
use crate::runtime::memory;

/// A weighted distribution, which is also a quantile function of steps.
#[derive(Clone)]
pub struct Distribution {
    /// Sorted.
    pub values: Vec<f64>,
    /// 0, and then the cumulative probability at each value.
    pub ranks: Vec<f64>,
}

impl Distribution {
    /// Returns `None` if all values are NaN, which must be sorted last.
    pub fn from_sorted(values: &[f64], weights: &[f64]) -> Result<Option<Self>> {
        let values = &values[..values.partition_point(|value| !value.is_nan())];
        if values.is_empty() {
            return Ok(None);
        }
        let distinct = memory::try_zeros(values.len())?;
        let ranks = memory::try_zeros(values.len() + 1)?;
        let pairs = values.iter().copied().zip(weights.iter().copied());
        Ok(Some(Self { values: distinct, ranks }.accumulate(pairs)))
    }

    /// Builds a distribution from pairs of a value and a weight, in any order.
    pub fn from_pairs(pairs: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_by(|left, right| left.0.total_cmp(&right.0));
        let values = vec![0.0; pairs.len()];
        let ranks = vec![0.0; pairs.len() + 1];
        Self { values, ranks }.accumulate(pairs.into_iter())
    }

    /// Overwrites the buffers with sorted `pairs`.
    fn accumulate(mut self, pairs: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut count = 0;
        let mut total = 0.0;
        let mut previous = f64::NAN;
        for (value, weight) in pairs {
            count += usize::from(value != previous);
            total += weight;
            previous = value;
            // Adding 0 removes the sign of -0.
            self.values[count - 1] = value + 0.0;
            self.ranks[count] = total;
        }
        self.values.truncate(count);
        self.ranks.truncate(count + 1);
        self.ranks.iter_mut().for_each(|rank| *rank /= total);
        self
    }

    pub fn iter_probabilities(&self) -> impl Iterator<Item = f64> {
        self.ranks.array_windows().map(|[start, end]| end - start)
    }

    pub fn iter_pairs(&self) -> impl Iterator<Item = (f64, f64)> {
        self.values.iter().copied().zip(self.iter_probabilities())
    }

    pub fn compute_max_probability(&self) -> f64 {
        self.iter_probabilities().fold(0.0, |max, next| if next > max { next } else { max })
    }

    /// Returns the index of the quantile at each of the sorted `ranks`.
    pub fn find_quantiles(&self, ranks: &[f64]) -> Vec<usize> {
        count_below(&self.ranks[1..self.values.len()], ranks)
    }

    /// Evaluates the distribution function at sorted `values`.
    pub fn compute_ranks(&self, values: &[f64]) -> Vec<f64> {
        count_at_most(&self.values, values).into_iter().map(|count| self.ranks[count]).collect()
    }

    pub fn is_evenly_spaced(&self) -> bool {
        let count = self.values.len() as f64;
        self.ranks.iter().enumerate().all(|(index, &rank)| rank == index as f64 / count)
    }

    /// Returns the same distribution without empty or repeated steps.
    pub fn merge_steps(&self) -> Self {
        let mut values = Vec::new();
        let mut ranks = Vec::new();
        for (&value, &[start, end]) in self.values.iter().zip(self.ranks.array_windows()) {
            if start < end && values.last() != Some(&value) {
                values.push(value);
                ranks.push(start);
            }
        }
        ranks.push(1.0);
        Self { values, ranks }
    }
}

/// Returns `step_count + 1` evenly spaced ranks from 0 to 1.
pub fn make_even_ranks(step_count: usize) -> Vec<f64> {
    (0..=step_count).map(|index| index as f64 / step_count as f64).collect()
}

/// Returns a number that is at least `low` and below `high`.
pub fn compute_midpoint(low: f64, high: f64) -> f64 {
    let midpoint = low / 2.0 + high / 2.0;
    if midpoint < high { midpoint.max(low) } else { low }
}

pub fn compute_midpoints(values: &[f64]) -> Vec<f64> {
    values.array_windows().map(|&[low, high]| compute_midpoint(low, high)).collect()
}

/// Returns the sorted distinct values.
pub fn merge_values(values: impl Iterator<Item = f64>) -> Result<Vec<f64>> {
    let mut merged = Vec::new();
    values.into_iter().try_for_each(|value| memory::try_push(&mut merged, value))?;
    // The stable sort merges runs that are already sorted.
    merged.sort_by(f64::total_cmp);
    merged.dedup();
    Ok(merged)
}

/// Counts the sorted `items` below each of the sorted `queries`.
pub fn count_below(items: &[f64], queries: &[f64]) -> Vec<usize> {
    count_preceding(items, queries, |item, query| item < query)
}

/// Counts the sorted `items` that are at most each of the sorted `queries`.
pub fn count_at_most(items: &[f64], queries: &[f64]) -> Vec<usize> {
    count_preceding(items, queries, |item, query| item <= query)
}

fn count_preceding(
    items: &[f64],
    queries: &[f64],
    precedes: impl Fn(f64, f64) -> bool,
) -> Vec<usize> {
    let mut count = 0;
    let advance = |&query: &f64| {
        while items.get(count).is_some_and(|&item| precedes(item, query)) {
            count += 1;
        }
        count
    };
    queries.iter().map(advance).collect()
}

/// Evaluates a nondecreasing piecewise linear function at sorted `queries`.
pub fn interpolate_sorted(inputs: &[f64], outputs: &[f64], queries: &[f64]) -> Vec<f64> {
    let mut previous = outputs[0];
    let evaluate = |(count, query): (usize, &f64)| {
        let low = count.saturating_sub(1);
        let high = count.min(inputs.len() - 1);
        let width = inputs[high] - inputs[low];
        let fraction = if width > 0.0 { (query - inputs[low]) / width } else { 0.0 };
        // Rounding errors must not reverse the order.
        previous = interpolate(outputs[low], outputs[high], fraction).max(previous);
        previous
    };
    count_at_most(inputs, queries).into_iter().zip(queries).map(evaluate).collect()
}
