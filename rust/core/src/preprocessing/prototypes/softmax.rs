//! From rows to distances, memberships and probabilities, for fitting and predicting alike.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::Result;
use crate::runtime::memory;
use crate::simd::math::exp;
use crate::simd::panel::{combine_columns, has_wide_registers, sum_row_terms};
use crate::simd::{Lanes, prefetch, splat};

/// The prototypes scaled by `sqrt(alpha)`, which makes the distance Euclidean.
pub struct DenseMetric {
    scales: Vec<f64>,
    prototypes: Vec<f64>,
}

impl DenseMetric {
    pub fn new(prototypes: &[f64], alpha: &[f64]) -> Result<Self> {
        let scales = memory::try_collect(alpha.iter().map(|alpha| alpha.sqrt()))?;
        let mut prototypes = memory::try_copy(prototypes)?;
        for prototype in prototypes.chunks_mut(alpha.len()) {
            prototype.iter_mut().zip(&scales).for_each(|(v, scale)| *v *= scale);
        }
        Ok(Self { scales, prototypes })
    }
}

/// Fills one column per prototype with the rows' distances. `prefetch_next` prefetches an equally
/// long range of memory after `rows`.
#[simd]
pub fn compute_distances<S: Simd>(
    simd: S,
    metric: &DenseMetric,
    (rows, len): (&[Lanes], usize),
    prefetch_next: bool,
    distances: &mut [Lanes],
) {
    let prototype_count = distances.len() / len;
    let scales = &metric.scales[..rows.len() / len];
    let read_count = prototype_count.div_ceil(if has_wide_registers::<S>() { 8 } else { 4 });
    let prefetch_step = if prefetch_next { size_of::<Lanes>().div_ceil(read_count) } else { 0 };
    let mut prefetch_offset = size_of_val(rows);
    // Subtract before squaring: the expanded square cancels for rows near a prototype.
    sum_row_terms(
        simd,
        (rows, len),
        (&metric.prototypes, prototype_count),
        #[inline(always)]
        |feature, value| {
            prefetch(rows.as_ptr(), prefetch_offset);
            prefetch_offset += prefetch_step;
            value * scales[feature]
        },
        #[inline(always)]
        |value, prototype, sum| (value - prototype).mul_add(value - prototype, sum),
        #[inline(always)]
        |k, lane, squared| distances[k * len + lane].store(squared.sqrt()),
    );
}

/// Fills one column per prototype with the softmax of minus the distances.
#[simd]
pub fn compute_memberships<S: Simd>(
    simd: S,
    distances: &[Lanes],
    len: usize,
    memberships: &mut [Lanes],
) {
    let prototype_count = distances.len() / len;
    for lane in 0..len {
        let mut min_distance = distances[lane].load(simd);
        for k in 1..prototype_count {
            min_distance = min_distance.min(distances[k * len + lane].load(simd));
        }
        for k in 0..prototype_count {
            memberships[k * len + lane].store(min_distance - distances[k * len + lane].load(simd));
        }
    }
    for lanes in memberships.iter_mut() {
        lanes.store(exp(lanes.load(simd)));
    }
    for lane in 0..len {
        let mut sum = splat(simd, 0.0);
        for k in 0..prototype_count {
            sum += memberships[k * len + lane].load(simd);
        }
        let scale = splat(simd, 1.0) / sum;
        for k in 0..prototype_count {
            let lanes = &mut memberships[k * len + lane];
            lanes.store(lanes.load(simd) * scale);
        }
    }
}

/// Fills two columns with the probabilities of the first and the second class.
#[simd]
pub fn compute_class_probabilities<S: Simd>(
    simd: S,
    memberships: &[Lanes],
    coef: &[f64],
    classes: &mut [Lanes],
) {
    let len = classes.len() / 2;
    combine_columns(
        simd,
        (memberships, len),
        (coef, 1),
        #[inline(always)]
        |_, lane, second_class| {
            let second_class = second_class.min(1.0);
            classes[lane].store(splat(simd, 1.0) - second_class);
            classes[len + lane].store(second_class);
        },
    );
}
