//! Two-sided confidence intervals: Wilson's for rates, Newcombe's for differences, MOVER for
//! ratios.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// The range of absolute values.
    pub(super) fn abs(self) -> Self {
        Self { low: self.low.max(-self.high).max(0.0), high: self.high.max(-self.low) }
    }
}

/// A value, and its distances to the endpoints of its confidence interval.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    lower_margin: f64,
    upper_margin: f64,
}

impl Estimate {
    pub fn from_wilson(rate: f64, sample_size: f64, z: f64) -> Self {
        let prior = z * z / sample_size;
        // The lower root of Wilson's quadratic, in a form that is exactly 0 at a rate of 0.
        let spread = prior / 2.0 + (prior * (rate * (1.0 - rate) + prior / 4.0)).sqrt();
        let compute_margin =
            |proportion: f64| proportion * spread / (proportion + spread).max(f64::MIN_POSITIVE);
        Self {
            value: rate,
            lower_margin: compute_margin(rate),
            upper_margin: compute_margin(1.0 - rate),
        }
    }

    pub fn to_interval(self) -> Interval {
        Interval { low: self.value - self.lower_margin, high: self.value + self.upper_margin }
    }

    pub fn negate(self) -> Self {
        Self {
            value: -self.value,
            lower_margin: self.upper_margin,
            upper_margin: self.lower_margin,
        }
    }

    /// The difference of independent estimates.
    pub fn subtract(self, other: Self) -> Self {
        let combine_margins = |a: f64, b: f64| (a * a + b * b).sqrt();
        Self {
            value: self.value - other.value,
            lower_margin: combine_margins(self.lower_margin, other.upper_margin),
            upper_margin: combine_margins(self.upper_margin, other.lower_margin),
        }
    }

    /// The ratio of independent rates.
    pub fn divide(self, other: Self) -> Interval {
        Interval { low: self.compute_min_ratio(other), high: other.compute_min_ratio(self).recip() }
    }

    /// The `r` at which the interval of `self - r * other` starts at 0.
    fn compute_min_ratio(self, other: Self) -> f64 {
        let p = self.value;
        let q = other.value;
        if p == 0.0 {
            return 0.0;
        }
        let constant = (p - self.lower_margin) * (p + self.lower_margin);
        let discriminant = (q * self.lower_margin).powi(2) + constant * other.upper_margin.powi(2);
        constant / (p * q + discriminant.sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate_rate(successes: usize, trials: usize) -> Estimate {
        Estimate::from_wilson(successes as f64 / trials as f64, trials as f64, 1.959_964)
    }

    #[test]
    fn wilson_endpoints_are_z_standard_errors_from_the_rate() {
        let Interval { low, high } = estimate_rate(81, 263).to_interval();
        for endpoint in [low, high] {
            let standard_errors =
                (81.0 / 263.0 - endpoint).abs() / (endpoint * (1.0 - endpoint) / 263.0).sqrt();
            assert!((standard_errors - 1.959_964).abs() < 1e-12);
        }
        assert_eq!(estimate_rate(0, 20).to_interval().low, 0.0);
        assert_eq!(estimate_rate(20, 20).to_interval().high, 1.0);
    }

    #[test]
    fn ratio_lower_bound_makes_the_scaled_difference_reach_zero() {
        let a = estimate_rate(56, 70);
        let b = estimate_rate(48, 80);
        let r = a.divide(b).low;
        let scaled = Estimate {
            value: r * b.value,
            lower_margin: r * b.lower_margin,
            upper_margin: r * b.upper_margin,
        };
        assert!(a.subtract(scaled).to_interval().low.abs() < 1e-12);
    }
}
