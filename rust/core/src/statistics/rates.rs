//! The definitions of the rates and the bias metrics. 0 / 0 gives NaN.

use strum::EnumString;

use super::confusion::{Counts, WeightSums};
use super::interval::{Estimate, Interval};

/// A proportion that is computed from a group's confusion counts.
#[derive(Clone, Copy, Debug, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Rate {
    Tpr,
    Tnr,
    Fpr,
    Fnr,
    Fdr,
    For,
    Ppv,
    Npv,
    SelectionRate,
    RejectionRate,
    Accuracy,
}

impl Rate {
    /// Returns the successes (the numerator) and the failures (the rest of the denominator).
    #[inline(always)]
    pub fn split_counts(self, counts: &Counts) -> (WeightSums, WeightSums) {
        let [[tn, fp], [r#fn, tp], [rejected, selected]] = counts.0;
        match self {
            Self::Tpr => (tp, r#fn),
            Self::Tnr => (tn, fp),
            Self::Fpr => (fp, tn),
            Self::Fnr => (r#fn, tp),
            Self::Fdr => (fp, tp),
            Self::For => (r#fn, tn),
            Self::Ppv => (tp, fp),
            Self::Npv => (tn, r#fn),
            Self::SelectionRate => (tp + fp + selected, tn + r#fn + rejected),
            Self::RejectionRate => (tn + r#fn + rejected, tp + fp + selected),
            Self::Accuracy => (tp + tn, fp + r#fn),
        }
    }

    #[inline(always)]
    pub fn denominator(self, counts: &Counts) -> f64 {
        let (successes, failures) = self.split_counts(counts);
        successes.weight + failures.weight
    }

    #[inline(always)]
    pub fn compute(self, counts: &Counts) -> f64 {
        self.split_counts(counts).0.weight / self.denominator(counts)
    }

    /// The rate with its interval, `z` standard errors to each side.
    pub fn estimate(self, counts: &Counts, z: f64) -> Estimate {
        Estimate::from_wilson(self.compute(counts), self.compute_effective_sample_size(counts), z)
    }

    /// Returns the number of unweighted rows that would estimate the rate as precisely.
    ///
    /// Kish's formula assumes that weights are independent of the outcome. The estimate from the
    /// outcome's variance does not, but is unstable with few successes or failures. This takes the
    /// smaller of the two.
    pub fn compute_effective_sample_size(self, counts: &Counts) -> f64 {
        let (successes, failures) = self.split_counts(counts);
        let total = successes + failures;
        let rate = self.compute(counts);
        let squared_deviations = successes.squared_weight * (1.0 - rate).powi(2)
            + failures.squared_weight * rate.powi(2);
        // `min` ignores the NaN that a rate of 0 or 1 gives.
        (total.weight.powi(2) / total.squared_weight)
            .min(successes.weight * failures.weight / squared_deviations)
            .max(1.0)
    }

    /// Whether a row with this label and prediction counts towards the rate.
    pub fn is_success(self, label: usize, predicted: usize) -> bool {
        let row = Counts::from_fn(|row_label, row_predicted| {
            WeightSums::from_row_count(usize::from(
                (row_label, row_predicted) == (label, predicted),
            ))
        });
        self.split_counts(&row).0.weight > 0.0
    }
}

/// A comparison of a group with the reference group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Difference(Rate),
    Ratio(Rate),
    /// The mean of the absolute differences in two rates whose denominators are disjoint.
    MeanAbsolute([Rate; 2]),
}

impl Comparison {
    #[inline(always)]
    pub fn compute(self, group: &Counts, reference: &Counts) -> f64 {
        let compute_difference = |rate: Rate| rate.compute(group) - rate.compute(reference);
        match self {
            Self::Difference(rate) => compute_difference(rate),
            Self::Ratio(rate) => rate.compute(group) / rate.compute(reference),
            Self::MeanAbsolute([first, second]) => {
                (compute_difference(first).abs() + compute_difference(second).abs()) / 2.0
            }
        }
    }

    pub fn compute_interval(self, group: &Counts, reference: &Counts, z: f64) -> Interval {
        let compute_difference =
            |rate: Rate, z| rate.estimate(group, z).subtract(rate.estimate(reference, z));
        match self {
            Self::Difference(rate) => compute_difference(rate, z).to_interval(),
            Self::Ratio(rate) => rate.estimate(group, z).divide(rate.estimate(reference, z)),
            Self::MeanAbsolute([first, second]) => {
                // |a| + |b| is the larger of |a + b| and |a - b|, and both have intervals.
                let compute_magnitudes = |z| {
                    let a = compute_difference(first, z);
                    let b = compute_difference(second, z);
                    [a.subtract(b.negate()), a.subtract(b)].map(|sum| sum.to_interval().abs())
                };
                // Either can make the lower endpoint too high, so each gets half the error
                // probability.
                let adjusted_z = (z * z + 2.0 * std::f64::consts::LN_2).sqrt();
                let [a, b] = compute_magnitudes(adjusted_z);
                let [c, d] = compute_magnitudes(z);
                let high = (c.high.max(d.high) / 2.0).clamp(0.0, 1.0);
                Interval { low: a.low.max(b.low) / 2.0, high }
            }
        }
    }
}
