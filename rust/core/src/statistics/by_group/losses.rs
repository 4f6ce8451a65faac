//! Sums a loss by subgroup, in one pass.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use strum::EnumString;

use crate::Result;
use crate::data::codes::Subgroups;
use crate::runtime::{memory, parallel};

/// The loss of one row. It is NaN or infinite outside the function's domain.
#[derive(Clone, Copy, Debug, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum LossFunction {
    Absolute,
    Squared,
    SquaredLog,
    Relative,
    /// The parameter is the quantile.
    Pinball,
    /// Probabilities are clipped to `[parameter, 1 - parameter]`.
    Log,
    Brier,
    /// The prediction itself.
    Prediction,
}

#[derive(Clone, Copy)]
pub enum Targets<'a> {
    /// A row whose target is NaN is excluded.
    PerRow(&'a [f64]),
    PerSubgroup(&'a [f64]),
}

#[derive(Clone, Copy)]
pub struct LossInputs<'a> {
    pub subgroups: Subgroups<'a>,
    pub targets: Targets<'a>,
    pub predictions: &'a [f64],
    pub weights: Option<&'a [f64]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct LossSums {
    pub row_count: f64,
    pub weight: f64,
    pub loss: f64,
    /// The targets' weighted mean, and their sum of squared deviations from it.
    pub target_mean: f64,
    pub target_sum_of_squares: f64,
}

impl LossSums {
    fn merge_block(&mut self, block: &BlockSums) {
        self.row_count += block.row_count;
        self.loss += block.loss;
        if block.weight > 0.0 {
            let offset = block.deviations / block.weight;
            let mean_difference = block.origin + offset - self.target_mean;
            let previous_weight = self.weight;
            self.weight += block.weight;
            let weight_fraction = block.weight / self.weight;
            self.target_mean += mean_difference * weight_fraction;
            self.target_sum_of_squares += block.squared_deviations - offset * block.deviations
                + previous_weight * weight_fraction * mean_difference * mean_difference;
        }
    }
}

/// Deviations are from the block's first target, which limits cancellation and gives a constant
/// target a sum of squares of exactly 0.
#[derive(Clone, Copy, Default)]
struct BlockSums {
    row_count: f64,
    weight: f64,
    loss: f64,
    origin: f64,
    deviations: f64,
    squared_deviations: f64,
}

pub fn sum_losses(inputs: LossInputs, loss: LossFunction, parameter: f64) -> Result<Vec<LossSums>> {
    let probability_or_nan = |p: f64| if (0.0..=1.0).contains(&p) { p } else { f64::NAN };
    match loss {
        LossFunction::Absolute => sum_with_loss(inputs, |y, p| (y - p).abs()),
        LossFunction::Squared => sum_with_loss(inputs, |y, p| (y - p).powi(2)),
        LossFunction::SquaredLog => sum_with_loss(inputs, |y, p| (y.ln_1p() - p.ln_1p()).powi(2)),
        LossFunction::Relative => {
            sum_with_loss(inputs, |y, p| (y - p).abs() / y.abs().max(f64::EPSILON))
        }
        LossFunction::Pinball => {
            sum_with_loss(inputs, |y, p| (parameter * (y - p)).max((parameter - 1.0) * (y - p)))
        }
        LossFunction::Log => sum_with_loss(inputs, |y, p| {
            let true_class_probability = (1.0 - y - probability_or_nan(p)).abs();
            -true_class_probability.clamp(parameter, 1.0 - parameter).ln()
        }),
        LossFunction::Brier => sum_with_loss(inputs, |y, p| (y - probability_or_nan(p)).powi(2)),
        LossFunction::Prediction => sum_with_loss(inputs, |_, p| p),
    }
}

fn sum_with_loss(
    inputs: LossInputs,
    loss: impl Fn(f64, f64) -> f64 + Sync,
) -> Result<Vec<LossSums>> {
    let subgroup_count = inputs.subgroups.count();
    let sum_block = |(): &mut (), block: Range<usize>| {
        let mut block_sums = memory::try_zeros::<BlockSums>(subgroup_count)?;
        inputs.subgroups.for_each(block, |row, subgroup| {
            let Some(sums) = block_sums.get_mut(subgroup as usize) else { return };
            let target = match inputs.targets {
                Targets::PerRow(targets) => targets[row],
                Targets::PerSubgroup(targets) => targets[subgroup as usize],
            };
            if target.is_nan() {
                return;
            }
            if sums.weight == 0.0 {
                sums.origin = target;
            }
            let weight = inputs.weights.map_or(1.0, |weights| weights[row]);
            let deviation = target - sums.origin;
            sums.row_count += 1.0;
            sums.weight += weight;
            sums.loss += weight * loss(target, inputs.predictions[row]);
            sums.deviations += weight * deviation;
            sums.squared_deviations += weight * deviation * deviation;
        });
        Ok(block_sums)
    };
    let mut totals = memory::try_zeros::<LossSums>(subgroup_count)?;
    let blocks =
        parallel::split_range(0..inputs.predictions.len(), (4 * subgroup_count).max(1 << 14));
    parallel::fold(blocks, sum_block, |block_sums| {
        totals.iter_mut().zip(&block_sums).for_each(|(total, block)| total.merge_block(block));
        Ok(())
    })?;
    Ok(totals)
}
