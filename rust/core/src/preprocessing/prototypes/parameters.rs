//! The layout of the vector that the optimizer moves.

use std::iter::repeat_n;

use super::optimize::Bounds;
use crate::Result;
use crate::runtime::memory;

#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    /// Prototypes x features.
    pub prototypes: &'a [f64],
    /// The probability of the second class at each prototype.
    pub coef: &'a [f64],
    /// The weight of each feature in the distance.
    pub alpha: &'a [f64],
}

impl<'a> Parameters<'a> {
    /// Splits `point` into `prototypes`, `coef` and `alpha`, in that order.
    pub fn from_point(point: &'a [f64], feature_count: usize) -> Self {
        let prototype_count = (point.len() - feature_count) / (feature_count + 1);
        let (prototypes, rest) = point.split_at(prototype_count * feature_count);
        let (coef, alpha) = rest.split_at(prototype_count);
        Self { prototypes, coef, alpha }
    }

    /// Returns a vector of this layout in which each part is constant.
    pub fn build_constant_point(&self, prototypes: f64, coef: f64, alpha: f64) -> Result<Vec<f64>> {
        let first_two =
            repeat_n(prototypes, self.prototypes.len()).chain(repeat_n(coef, self.coef.len()));
        memory::try_collect(first_two.chain(repeat_n(alpha, self.alpha.len())))
    }

    pub fn build_bounds(&self) -> Result<Bounds> {
        Ok(Bounds {
            lower: self.build_constant_point(f64::NEG_INFINITY, 0.0, 0.0)?,
            upper: self.build_constant_point(f64::INFINITY, 1.0, f64::INFINITY)?,
        })
    }
}
