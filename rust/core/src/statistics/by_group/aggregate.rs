//! Aggregates a metric's values by group into one number.

use strum::EnumString;

#[derive(Clone, Copy, Debug, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Aggregation {
    GroupMin,
    GroupMax,
    Difference,
    Ratio,
}

impl Aggregation {
    /// Excludes groups whose value is NaN. A difference or ratio is relative to `overall` if that
    /// is given, and otherwise between the extremes.
    pub fn compute(self, values: &[f64], overall: Option<f64>) -> f64 {
        let defined_values = || values.iter().copied().filter(|value| !value.is_nan());
        let low = defined_values().fold(f64::NAN, f64::min);
        let high = defined_values().fold(f64::NAN, f64::max);
        let smaller_ratio = |value: f64, overall: f64| match value / overall {
            ratio if ratio > 1.0 => overall / value,
            ratio => ratio,
        };
        match (self, overall) {
            (Self::GroupMin, _) => low,
            (Self::GroupMax, _) => high,
            // If only one of several groups is defined, comparing it with itself would report
            // parity.
            _ if values.len() > 1 && defined_values().nth(1).is_none() => f64::NAN,
            (Self::Difference, None) => high - low,
            (Self::Difference, Some(overall_value)) => {
                (high - overall_value).abs().max((low - overall_value).abs())
            }
            (Self::Ratio, None) => low / high,
            (Self::Ratio, Some(overall_value)) => {
                smaller_ratio(low, overall_value).min(smaller_ratio(high, overall_value))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aggregation_excludes_nan_groups_without_reporting_parity() {
        assert_eq!(Aggregation::Difference.compute(&[0.25, f64::NAN, 1.0], None), 0.75);
        assert_eq!(Aggregation::Ratio.compute(&[0.4, 1.0], Some(0.5)), 0.5);
        assert_eq!(Aggregation::Difference.compute(&[0.25], None), 0.0);
        assert!(Aggregation::Difference.compute(&[0.25, f64::NAN], None).is_nan());
        assert_eq!(Aggregation::GroupMin.compute(&[0.25, f64::NAN], None), 0.25);
    }
}
