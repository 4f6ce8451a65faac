//! The sums over one tile: distances, softmax, losses and the moments of the gradient.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::entries::{self, CANCELLATION_THRESHOLD, SparseMetric, SparseTile};
use super::packed::Tile;
use super::parameters::Parameters;
use super::softmax::{self, DenseMetric};
use crate::Result;
use crate::runtime::memory;
use crate::simd::math::ln;
use crate::simd::panel::{
    PanelBuffer, add_dot_products, add_dot_products_prefetching, combine_columns, multiply,
};
use crate::simd::{LANES, Lanes, flatten_mut, splat, sum_lanes};

/// The parameters, arranged for the kernel.
pub struct KernelModel<'a> {
    /// Relative to the origin of the packed rows.
    pub prototypes: Vec<f64>,
    pub coef: &'a [f64],
    pub alpha: &'a [f64],
    metric: DistanceMetric<'a>,
    /// Present only in a pass that computes the gradient.
    gradient_data: Option<GradientData>,
}

enum DistanceMetric<'a> {
    Dense(DenseMetric),
    Sparse(SparseMetric<'a>),
}

struct GradientData {
    /// Features x prototypes, and for sparse rows the same matrix packed into vectors.
    by_feature: Vec<f64>,
    packed_by_feature: Vec<Lanes>,
    /// The Gram matrix of the prototypes. Empty if it would not save any work.
    gram: Vec<f64>,
    /// For each prototype, the distance that is within the rounding error of its position.
    zero_distance_tolerances: Vec<f64>,
}

impl<'a> KernelModel<'a> {
    pub fn new(
        parameters: Parameters<'a>,
        center: &[f64],
        is_sparse: bool,
        with_gradient: bool,
    ) -> Result<Self> {
        let Parameters { prototypes, coef, alpha } = parameters;
        let mut prototypes = memory::try_copy(prototypes)?;
        for prototype in prototypes.chunks_mut(alpha.len()) {
            prototype.iter_mut().zip(center).for_each(|(v, center)| *v += center);
        }
        let metric = match is_sparse {
            true => {
                DistanceMetric::Sparse(SparseMetric::new(memory::try_copy(&prototypes)?, alpha)?)
            }
            false => DistanceMetric::Dense(DenseMetric::new(&prototypes, alpha)?),
        };
        let gradient_data =
            with_gradient.then(|| GradientData::new(&prototypes, alpha, is_sparse)).transpose()?;
        Ok(Self { prototypes, coef, alpha, metric, gradient_data })
    }
}

impl GradientData {
    fn new(prototypes: &[f64], alpha: &[f64], is_sparse: bool) -> Result<Self> {
        let feature_count = alpha.len();
        let prototype_count = prototypes.len() / alpha.len();
        let mut by_feature = memory::try_with_capacity(prototypes.len())?;
        (0..feature_count)
            .for_each(|j| by_feature.extend(prototypes[j..].iter().step_by(feature_count)));
        let packed_by_feature = if is_sparse {
            entries::pack_by_feature(prototypes, feature_count)?
        } else {
            Vec::new()
        };

        let is_gram_faster = if is_sparse {
            prototype_count <= feature_count
        } else {
            2 * prototype_count < feature_count
        };
        let mut gram =
            memory::try_zeros(if is_gram_faster { prototype_count * prototype_count } else { 0 })?;
        for values in by_feature.chunks(prototype_count) {
            for (row, v) in gram.chunks_mut(prototype_count).zip(values) {
                row.iter_mut().zip(values).for_each(|(sum, other)| *sum += v * other);
            }
        }
        let compute_tolerance = |prototype: &[f64]| {
            1e-12 * prototype.iter().zip(alpha).map(|(v, alpha)| alpha * v * v).sum::<f64>().sqrt()
        };
        let zero_distance_tolerances =
            memory::try_collect(prototypes.chunks(feature_count).map(compute_tolerance))?;
        Ok(Self { by_feature, packed_by_feature, gram, zero_distance_tolerances })
    }
}

/// Views of the parts of a block's result, which is one vector so that blocks merge by addition.
///
/// A *distance gradient weight* is the objective's derivative by a distance, divided by that
/// distance. A *reconstruction gradient weight* is a membership times -2 times the derivative by
/// the row's squared error.
pub struct BlockSums<'a> {
    /// The features' sums, weighted by each prototype's distance gradient weights and then by its
    /// reconstruction gradient weights. The layout is that of [`entries::pack_by_feature`].
    pub moments: &'a mut [Lanes],
    /// Groups x prototypes.
    pub memberships: &'a mut [f64],
    /// The squared error, the log loss, and the weight predicted as the second class.
    pub scalars: &'a mut [f64],
    pub distance_gradient_weights: &'a mut [f64],
    pub coef_gradient: &'a mut [f64],
    /// Each feature's sum of squares, weighted by the distance gradient weights of all prototypes.
    pub second_moments: &'a mut [f64],
    /// Reconstruction gradient weights x memberships, over the tiles whose `moments` are of the
    /// rows and not of their residuals.
    pub cross_products: &'a mut [f64],
}

impl<'a> BlockSums<'a> {
    fn compute_part_sizes(model: &KernelModel, group_count: usize) -> (usize, [usize; 6]) {
        let prototype_count = model.coef.len();
        let feature_count = model.alpha.len();
        match &model.gradient_data {
            None => (0, [group_count * prototype_count, 0, 0, 0, 0, 0]),
            Some(GradientData { gram, .. }) => (
                feature_count * (2 * prototype_count).div_ceil(LANES),
                [
                    group_count * prototype_count,
                    3,
                    prototype_count,
                    prototype_count,
                    feature_count,
                    gram.len(),
                ],
            ),
        }
    }

    pub fn compute_lane_count(model: &KernelModel, group_count: usize) -> usize {
        let (moments, other_sizes) = Self::compute_part_sizes(model, group_count);
        moments + other_sizes.iter().sum::<usize>().div_ceil(LANES)
    }

    pub fn from_lanes(lanes: &'a mut [Lanes], model: &KernelModel, group_count: usize) -> Self {
        let (moments, other_sizes) = Self::compute_part_sizes(model, group_count);
        let (moments, rest) = lanes.split_at_mut(moments);
        let mut rest = flatten_mut(rest);
        let [
            memberships,
            scalars,
            distance_gradient_weights,
            coef_gradient,
            second_moments,
            cross_products,
        ] = other_sizes.map(|size| rest.split_off_mut(..size).unwrap_or_default());
        Self {
            moments,
            memberships,
            scalars,
            distance_gradient_weights,
            coef_gradient,
            second_moments,
            cross_products,
        }
    }
}

#[derive(Clone, Copy)]
pub enum TileValues<'a> {
    Dense(&'a [Lanes]),
    Sparse(SparseTile<'a>),
}

#[derive(Clone, Copy)]
pub struct TileRows<'a> {
    pub tile: &'a Tile,
    pub values: TileValues<'a>,
    /// Zero past the last row.
    pub weights: &'a [Lanes],
}

#[derive(Default)]
pub struct Scratch {
    derivatives: PanelBuffer,
    residuals: PanelBuffer,
    densified: PanelBuffer,
}

/// Writes the distances and then the memberships. `prefetch_next` prefetches the next tile.
#[inline(always)]
pub fn compute_memberships<S: Simd>(
    simd: S,
    model: &KernelModel,
    rows: TileRows,
    prefetch_next: bool,
    distances_and_memberships: &mut [Lanes],
) {
    let len = rows.weights.len();
    let (distances, memberships) =
        distances_and_memberships.split_at_mut(distances_and_memberships.len() / 2);
    match (rows.values, &model.metric) {
        (TileValues::Dense(panel), DistanceMetric::Dense(metric)) => {
            softmax::compute_distances(simd, metric, (panel, len), prefetch_next, distances);
        }
        (TileValues::Sparse(tile), DistanceMetric::Sparse(metric)) => {
            entries::compute_distances(simd, tile, metric, distances);
        }
        _ => unreachable!("the metric must match the format of the rows"),
    }
    softmax::compute_memberships(simd, distances, len, memberships);
}

/// Adds a tile to `sums`, given the output of [`compute_memberships`].
#[simd]
pub fn sum_tile<S: Simd>(
    simd: S,
    model: &KernelModel,
    rows: TileRows,
    distances_and_memberships: &[Lanes],
    slopes: Option<&[f64]>,
    scratch: &mut Scratch,
    sums: &mut BlockSums,
) -> Result<()> {
    let TileRows { tile, values, weights } = rows;
    let prototype_count = model.coef.len();
    let len = weights.len();
    let (distances, memberships) = distances_and_memberships.split_at(prototype_count * len);
    add_dot_products(
        simd,
        (&mut sums.memberships[tile.group * prototype_count..], 0),
        weights,
        memberships,
        len,
    );
    let (Some([error_slope, log_loss_slope, membership_slopes @ ..]), Some(gradient_data)) =
        (slopes, &model.gradient_data)
    else {
        return Ok(());
    };
    let membership_slopes = &membership_slopes[tile.group * prototype_count..][..prototype_count];
    let (factors, per_row) = scratch
        .derivatives
        .get_panel(2 * prototype_count + 2, len)?
        .split_at_mut(2 * prototype_count * len);
    let (probability_slopes, row_gradient_weights) = per_row.split_at_mut(len);
    let (distance_gradient_weights, reconstruction_gradient_weights) =
        factors.split_at_mut(prototype_count * len);

    // At first, the distance gradient weights' columns hold the residuals' products with the
    // prototypes.
    let expanded_error = compute_expanded_error(
        simd,
        model,
        gradient_data,
        rows,
        memberships,
        distance_gradient_weights,
    );
    let mut residuals: &mut [Lanes] = &mut [];
    sums.scalars[0] += match expanded_error {
        Some(error) => error,
        None => {
            let feature_count = model.alpha.len();
            let panel = match values {
                TileValues::Dense(panel) => panel,
                TileValues::Sparse(tile) => {
                    let panel = scratch.densified.get_panel(feature_count, len)?;
                    panel.fill(Lanes::default());
                    tile.for_each(|j, lane, row_in_lane, x| {
                        panel[j * len + lane].0[row_in_lane] += x
                    });
                    panel
                }
            };
            residuals = scratch.residuals.get_panel(feature_count, len)?;
            let error = compute_residuals(
                simd,
                &gradient_data.by_feature,
                (panel, weights),
                memberships,
                residuals,
            );
            multiply(simd, &model.prototypes, (residuals, len), distance_gradient_weights);
            error
        }
    };
    let [log_loss, selected] =
        compute_log_loss(simd, model, rows, memberships, *log_loss_slope, probability_slopes);
    sums.scalars[1] += log_loss;
    sums.scalars[2] += selected;
    add_dot_products(simd, (sums.coef_gradient, 0), probability_slopes, memberships, len);

    // The derivatives by the memberships, and through the softmax their mean.
    let means = &mut *row_gradient_weights;
    means.fill(Lanes::default());
    let columns = distance_gradient_weights
        .chunks_exact_mut(len)
        .zip(reconstruction_gradient_weights.chunks_exact_mut(len));
    for (k, ((distance_gradient_weights, reconstruction_gradient_weights), memberships)) in
        columns.zip(memberships.chunks_exact(len)).enumerate()
    {
        let coef = model.coef[k];
        let membership_slope = membership_slopes[k];
        for lane in 0..len {
            let weight = weights[lane].load(simd);
            let membership = memberships[lane].load(simd);
            let slope = distance_gradient_weights[lane]
                .load(simd)
                .mul_add(-2.0 * error_slope, membership_slope);
            let slope = slope.mul_add(weight, probability_slopes[lane].load(simd) * coef);
            distance_gradient_weights[lane].store(slope);
            reconstruction_gradient_weights[lane].store(membership * weight * (-2.0 * error_slope));
            means[lane].store(membership.mul_add(slope, means[lane].load(simd)));
        }
    }
    let means = row_gradient_weights;
    let row_gradient_weights = probability_slopes;
    row_gradient_weights.fill(Lanes::default());
    let columns = memberships.chunks_exact(len).zip(distances.chunks_exact(len));
    for (k, (distance_gradient_weights, (memberships, distances))) in
        distance_gradient_weights.chunks_exact_mut(len).zip(columns).enumerate()
    {
        let zero_distance_tolerance = gradient_data.zero_distance_tolerances[k];
        let mut sum = splat(simd, 0.0);
        for lane in 0..len {
            let distance = distances[lane].load(simd);
            let gradient_weight = memberships[lane].load(simd)
                * (means[lane].load(simd) - distance_gradient_weights[lane].load(simd));
            // At distance 0 the distance is not differentiable, and 0 is a subgradient.
            let gradient_weight = distance
                .simd_gt(zero_distance_tolerance)
                .select(gradient_weight / distance, splat(simd, 0.0));
            distance_gradient_weights[lane].store(gradient_weight);
            row_gradient_weights[lane]
                .store(row_gradient_weights[lane].load(simd) + gradient_weight);
            sum += gradient_weight;
        }
        sums.distance_gradient_weights[k] += sum_lanes(sum);
    }

    let factors = if expanded_error.is_some() {
        add_dot_products(
            simd,
            (sums.cross_products, prototype_count),
            reconstruction_gradient_weights,
            memberships,
            len,
        );
        &*factors
    } else {
        add_panel_moments(
            simd,
            sums.moments,
            (residuals, len),
            (reconstruction_gradient_weights, prototype_count),
            0,
        );
        &*distance_gradient_weights
    };
    add_moments(simd, values, factors, row_gradient_weights, sums);
    Ok(())
}

/// Returns the tile's squared error as `|x|² - 2 m·Vx + m·VVᵀm`, without forming residuals, and
/// writes the residuals' `products` with the prototypes. Returns `None` if that is no faster, or
/// would cancel.
#[simd]
fn compute_expanded_error<S: Simd>(
    simd: S,
    model: &KernelModel,
    GradientData { gram, packed_by_feature, .. }: &GradientData,
    TileRows { tile, values, weights }: TileRows,
    memberships: &[Lanes],
    products: &mut [Lanes],
) -> Option<f64> {
    let prototype_count = model.coef.len();
    let len = weights.len();
    if gram.is_empty() {
        return None;
    }
    match values {
        TileValues::Dense(panel) => multiply(simd, &model.prototypes, (panel, len), products),
        TileValues::Sparse(tile) => entries::project(simd, tile, packed_by_feature, products),
    }
    let mut explained = splat(simd, 0.0);
    let mut magnitude = splat(simd, 0.0);
    combine_columns(
        simd,
        (memberships, len),
        (gram, prototype_count),
        #[inline(always)]
        |k, lane, reconstructed| {
            let index = k * len + lane;
            let product = products[index].load(simd);
            let membership = memberships[index].load(simd);
            let residual = product - reconstructed;
            let membership = membership * weights[lane].load(simd);
            products[index].store(residual);
            explained += membership * (product + residual);
            magnitude += membership * gram[k * prototype_count + k];
        },
    );
    let error = tile.sum_of_squares - sum_lanes(explained);
    (error.is_finite()
        && error >= CANCELLATION_THRESHOLD * (tile.sum_of_squares + sum_lanes(magnitude)))
    .then_some(error)
}

/// Fills `residuals` with the rows minus their reconstructions, and returns the squared error.
#[simd]
fn compute_residuals<S: Simd>(
    simd: S,
    by_feature: &[f64],
    (panel, weights): (&[Lanes], &[Lanes]),
    memberships: &[Lanes],
    residuals: &mut [Lanes],
) -> f64 {
    let len = weights.len();
    multiply(simd, by_feature, (memberships, len), residuals);
    let mut error = splat(simd, 0.0);
    for (residuals, values) in residuals.chunks_exact_mut(len).zip(panel.chunks_exact(len)) {
        let mut sum = splat(simd, 0.0);
        for ((reconstructed, value), weight) in residuals.iter_mut().zip(values).zip(weights) {
            let residual = value.load(simd) - reconstructed.load(simd);
            reconstructed.store(residual);
            sum = (residual * weight.load(simd)).mul_add(residual, sum);
        }
        error += sum;
    }
    sum_lanes(error)
}

/// Writes the objective's derivatives by the probability to `probability_slopes`. Returns the
/// tile's log loss, and its weight predicted as the second class.
#[simd]
fn compute_log_loss<S: Simd>(
    simd: S,
    model: &KernelModel,
    TileRows { tile, weights, .. }: TileRows,
    memberships: &[Lanes],
    log_loss_slope: f64,
    probability_slopes: &mut [Lanes],
) -> [f64; 2] {
    multiply(simd, model.coef, (memberships, weights.len()), probability_slopes);
    // The probability of the row's true class is `offset + sign * p`.
    let (offset, sign) = if tile.is_second_class { (0.0, 1.0) } else { (1.0, -1.0) };
    let mut log_loss = splat(simd, 0.0);
    let mut selected = splat(simd, 0.0);
    for (slot, weight) in probability_slopes.iter_mut().zip(weights) {
        let probability = slot.load(simd);
        let weight = weight.load(simd);
        let true_class_probability =
            probability.mul_add(sign, offset).max(f64::EPSILON).min(1.0 - f64::EPSILON);
        log_loss -= weight * ln(true_class_probability);
        selected += probability.simd_gt(0.5).select(weight, splat(simd, 0.0));
        // The slope is not zeroed where the probability is clipped, so the optimizer can leave that
        // region.
        slot.store(weight * (-sign * log_loss_slope) / true_class_probability);
    }
    [sum_lanes(log_loss), sum_lanes(selected)]
}

/// Adds the features' sums with each column of `factors`, and their squares' with
/// `row_gradient_weights`.
#[simd]
fn add_moments<S: Simd>(
    simd: S,
    values: TileValues,
    factors: &[Lanes],
    row_gradient_weights: &[Lanes],
    BlockSums { moments, second_moments, .. }: &mut BlockSums,
) {
    let len = row_gradient_weights.len();
    match values {
        TileValues::Dense(panel) => {
            // This is the longest step, so it best hides the prefetch of the next tile.
            add_panel_moments(simd, moments, (panel, len), (factors, 0), size_of_val(panel));
            for (moment, column) in second_moments.iter_mut().zip(panel.chunks_exact(len)) {
                let mut sum = splat(simd, 0.0);
                for (value, gradient_weight) in column.iter().zip(row_gradient_weights) {
                    sum = (value.load(simd) * gradient_weight.load(simd))
                        .mul_add(value.load(simd), sum);
                }
                *moment += sum_lanes(sum);
            }
        }
        TileValues::Sparse(tile) => {
            entries::add_moments(
                simd,
                tile,
                (moments, factors),
                (second_moments, row_gradient_weights),
            );
        }
    }
}

/// Adds the products of `panel` and `factors` to the moments from index `first` on, and prefetches
/// `prefetch_offset` bytes ahead.
#[inline(always)]
fn add_panel_moments<S: Simd>(
    simd: S,
    moments: &mut [Lanes],
    (panel, len): (&[Lanes], usize),
    (mut factors, mut first): (&[Lanes], usize),
    prefetch_offset: usize,
) {
    while !factors.is_empty() {
        let part = first / LANES;
        let offset = first % LANES;
        let (current_factors, rest) = factors.split_at(factors.len().min((LANES - offset) * len));
        let out = &mut flatten_mut(&mut moments[part * panel.len() / len..])[offset..];
        add_dot_products_prefetching(
            simd,
            (out, LANES),
            panel,
            current_factors,
            len,
            prefetch_offset,
        );
        (factors, first) = (rest, (part + 1) * LANES);
    }
}
