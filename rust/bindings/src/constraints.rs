//! The post-processors' optimization problem, as an argument.

use evenhand_core::constraints::Tolerance;
use evenhand_core::statistics::interval::Interval;
use pyo3::prelude::*;

use crate::statistics::confusion::ComparisonArg;

#[derive(Clone, Copy, FromPyObject)]
pub struct RangeArg {
    low: f64,
    high: f64,
}

impl From<RangeArg> for Interval {
    fn from(RangeArg { low, high }: RangeArg) -> Self {
        Self { low, high }
    }
}

/// The optimization problem of a post-processor.
#[derive(FromPyObject)]
pub struct ProblemArg {
    pub comparison: ComparisonArg,
    pub bound: RangeArg,
    /// The rates whose mean is maximized. Without any, the mean cost is minimized.
    pub objective: Vec<String>,
    pub cost: [[f64; 2]; 2],
    pub budget: RangeArg,
}

impl ProblemArg {
    /// Converts `bound` to a tolerance between any two groups.
    pub fn to_tolerance(&self) -> Tolerance {
        let is_relative = self.comparison.is_ratio;
        Tolerance {
            amount: if is_relative { 1.0 - self.bound.low } else { self.bound.high },
            is_relative,
        }
    }
}
