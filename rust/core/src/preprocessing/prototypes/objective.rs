//! The loss and its gradient, from sums over the rows.

use super::parameters::Parameters;
use crate::Result;
use crate::runtime::memory;

/// The input of one pass over the rows.
pub struct SumRequest<'a> {
    pub point: &'a [f64],
    /// The objective's derivatives by the summed squared error, by the summed log loss, and by each
    /// group's summed membership of each prototype. If `None`, only the memberships are summed.
    pub slopes: Option<&'a [f64]>,
}

/// The training rows, either packed in memory or distributed over other machines.
pub trait SumSource {
    /// Returns one vector, so that partitions merge by addition: the memberships (groups x
    /// prototypes), the squared error, the log loss, the weight predicted as the second class, and
    /// the gradient.
    fn compute_sums(&self, request: SumRequest) -> Result<Vec<f64>>;

    /// Whether a memberships-only pass is cached for the next full pass, and so costs nothing
    /// extra.
    fn can_reuse_membership_pass(&self, prototype_count: usize) -> bool;
}

/// What is known about the rows before the first pass.
pub struct DatasetTotals {
    pub feature_count: usize,
    /// The weight of each group, and then that of the rows without a group.
    pub group_weights: Vec<f64>,
    /// The weighted fraction of the second class.
    pub base_rate: f64,
}

pub struct Evaluation {
    /// The reconstruction, classification and fairness terms, unweighted and unsmoothed.
    pub terms: [f64; 3],
    /// The unsmoothed objective.
    pub loss: f64,
    /// The weighted fraction of rows that are predicted as the second class.
    pub selected_fraction: f64,
    /// The objective with the fairness term smoothed, and its gradient.
    pub smoothed_loss: f64,
    pub gradient: Vec<f64>,
}

pub struct PrototypeLoss<'a> {
    rows: &'a dyn SumSource,
    totals: &'a DatasetTotals,
    term_weights: [f64; 3],
    /// The last evaluation's slopes, and whether the one before had the same.
    slopes: Vec<f64>,
    are_slopes_stable: bool,
}

impl<'a> PrototypeLoss<'a> {
    pub fn new(rows: &'a dyn SumSource, totals: &'a DatasetTotals, term_weights: [f64; 3]) -> Self {
        Self { rows, totals, term_weights, slopes: Vec::new(), are_slopes_stable: false }
    }

    /// Whether the fairness term has any effect.
    pub fn is_nonsmooth(&self) -> bool {
        self.term_weights[2] > 0.0 && self.totals.group_weights.len() > 2
    }

    /// Evaluates with each `|t|` of the fairness term replaced by `sqrt(t² + mu²) - mu`.
    pub fn evaluate(&mut self, point: &[f64], mu: f64) -> Result<Evaluation> {
        let parameters = Parameters::from_point(point, self.totals.feature_count);
        let group_count = self.totals.group_weights.len();
        let total_weight: f64 = self.totals.group_weights.iter().sum();
        if self.slopes.is_empty() {
            self.slopes = memory::try_zeros(2 + group_count * parameters.coef.len())?;
            self.slopes[0] = self.term_weights[0] / total_weight;
            self.slopes[1] = self.term_weights[1] / total_weight;
        }

        // The gradient needs the group means, so in general a memberships-only pass comes first.
        // Without smoothing only their order matters, and while that is stable, one full pass with
        // the previous slopes does both.
        let should_speculate = self.are_slopes_stable
            && mu == 0.0
            && !self.rows.can_reuse_membership_pass(parameters.coef.len());
        let has_slopes = should_speculate || !self.is_nonsmooth();
        let mut sums = self
            .rows
            .compute_sums(SumRequest { point, slopes: has_slopes.then_some(&self.slopes) })?;
        let (fairness, smoothed_fairness, membership_slopes) =
            self.compute_fairness_term(&sums, parameters.coef.len(), mu)?;
        self.are_slopes_stable = membership_slopes == self.slopes[2..];
        self.slopes[2..].copy_from_slice(&membership_slopes);
        if !has_slopes || (!self.are_slopes_stable && self.is_nonsmooth()) {
            sums = self.rows.compute_sums(SumRequest { point, slopes: Some(&self.slopes) })?;
        }

        let (scalars, gradient) = sums[membership_slopes.len()..].split_at(3);
        let terms = [scalars[0] / total_weight, scalars[1] / total_weight, fairness];
        let [reconstruction_weight, classification_weight, fairness_weight] = self.term_weights;
        let smooth_terms = reconstruction_weight * terms[0] + classification_weight * terms[1];
        Ok(Evaluation {
            terms,
            loss: smooth_terms + fairness_weight * fairness,
            selected_fraction: scalars[2] / total_weight,
            smoothed_loss: smooth_terms + fairness_weight * smoothed_fairness,
            gradient: memory::try_copy(gradient)?,
        })
    }

    /// The fairness term, its smoothed value, and the objective's slopes by the summed memberships.
    fn compute_fairness_term(
        &self,
        memberships: &[f64],
        prototype_count: usize,
        mu: f64,
    ) -> Result<(f64, f64, Vec<f64>)> {
        let weights = &self.totals.group_weights;
        let group_count = weights.len() - 1;
        let pair_count =
            (prototype_count * group_count * group_count.saturating_sub(1) / 2).max(1) as f64;
        let mut fairness = 0.0;
        let mut smoothed_fairness = 0.0;
        let mut slopes = memory::try_zeros(weights.len() * prototype_count)?;
        for k in 0..prototype_count {
            let means = memory::try_collect(
                (0..group_count)
                    .map(|group| memberships[group * prototype_count + k] / weights[group]),
            )?;
            let mut mean_slopes = memory::try_zeros::<f64>(group_count)?;
            for first in 0..group_count {
                for second in 0..first {
                    let difference = means[first] - means[second];
                    let magnitude = if mu == 0.0 {
                        difference.abs()
                    } else {
                        (difference * difference + mu * mu).sqrt()
                    };
                    let slope = difference / magnitude.max(f64::MIN_POSITIVE);
                    fairness += difference.abs();
                    smoothed_fairness += magnitude - mu;
                    mean_slopes[first] += slope;
                    mean_slopes[second] -= slope;
                }
            }
            for (group, mean_slope) in mean_slopes.iter().enumerate() {
                slopes[group * prototype_count + k] =
                    self.term_weights[2] * mean_slope / (pair_count * weights[group]);
            }
        }
        Ok((fairness / pair_count, smoothed_fairness / pair_count, slopes))
    }
}
