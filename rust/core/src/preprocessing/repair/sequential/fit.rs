//! Fits a sequential transport to a sample of rows.

use super::levels::{BinEncoder, LevelTable};
use super::model::{ColumnModel, encode_variable, fit_model, select_repairs};
use super::quantile_map::{ConditionalQuantileMap, compute_span};
use super::quantile_map_fit::Partition;
use super::redundancy::{MAX_VARIANCE_RATIO, RankedRow, find_redundant_subgroups};
use super::regression::Regression;
use super::regression_fit::RegressionFitter;
use super::sample::{EncodedSample, Sample, Variable, average_by_key};
use super::score::{self, LabelScore};
use super::significance::select_strengths;
use super::transport::SequentialTransport;
use crate::Result;
use crate::preprocessing::repair::ranks::{SortedLists, lerp};
use crate::random::UniformSampler;
use crate::runtime::{memory, parallel};
use crate::simd::{LANES, Lanes, flatten};

pub fn fit_transport(
    sample: &Sample,
    encoders: &[BinEncoder],
) -> Result<SequentialTransport<'static>> {
    let Sample { ref table, groups, weights, counts, target_weights, is_categorical, .. } = *sample;
    let width = table.width;
    let len = table.row_count.div_ceil(LANES);
    let mut panel = memory::try_zeros::<Lanes>(width * len)?;
    table.read(0..table.row_count, &mut panel, len);
    let mut encoded = EncodedSample {
        levels: LevelTable::from_panel(encoders, flatten(&panel), len * LANES)?,
        level_counts: encoders.iter().map(|encoder| encoder.values.len()).collect(),
        group_count: groups.iter().max().map_or(0, |&max_group| max_group as usize + 1),
        encoders,
        is_categorical,
        groups,
        weights,
        counts,
        target_weights,
        design_effect: sample.design_effect,
    };
    drop(panel);

    let mut order = Vec::from_iter(0..width);
    let mut score = None;
    if let Some(labels) = sample.labels {
        let (fitted, gains) = LabelScore::fit(&encoded, labels)?;
        if !fitted.lengths.is_empty() {
            fitted.write_levels(&mut encoded.levels, width)?;
            encoded.level_counts.push(score::BIN_COUNT);
            order.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]));
            score = Some(fitted);
        }
    }
    order_nested_categories(&encoded, &mut order);
    if score.is_some() {
        order.insert(0, width);
    }
    let fitter = RegressionFitter::new(&encoded)?;
    let value_count = table.row_count * width;
    let fits = parallel::map(order.iter().enumerate(), value_count, |(index, &column)| {
        fit_model(&encoded, &fitter, column, &order[..index])
    })?;
    let (models, differences): (Vec<_>, Vec<_>) = fits.into_iter().unzip();
    let strengths = select_strengths(&differences, score.is_some());
    let strengths = select_repairs(&encoded, &models, strengths)?;
    let quantile_maps =
        parallel::map(models.into_iter().zip(strengths), value_count, |(model, strength)| {
            match strength {
                Some(strength) => fit_quantile_map(&encoded, &fitter, model, strength),
                None => encoded.build_identity_map(model.column),
            }
        })?;
    Ok(SequentialTransport { score, quantile_maps })
}

/// Moves a categorical column before any coarser column that it determines, such as a city before
/// its state. A lookup table then predicts the coarser one exactly.
fn order_nested_categories(sample: &EncodedSample, order: &mut [usize]) {
    for index in 0..order.len() {
        let fine = order[index];
        let is_coarser = |&coarse: &usize| {
            sample.level_counts[coarse] < sample.level_counts[fine]
                && sample.determines(fine, coarse)
        };
        if sample.is_categorical[fine]
            && let Some(first) = order[..index].iter().position(is_coarser)
        {
            order[first..=index].rotate_right(1);
        }
    }
}

fn fit_quantile_map(
    sample: &EncodedSample,
    fitter: &RegressionFitter,
    model: ColumnModel,
    strength: f64,
) -> Result<ConditionalQuantileMap<'static>> {
    let column = model.column;
    let regression = model.regression.as_ref();
    let mut residual_levels = Vec::new();
    let variable = encode_variable(sample, column, regression, &mut residual_levels)?;
    let partition = sample.partition_rows(&model.tree.splits)?;
    let mut quantile_map =
        sample.build_quantile_map(column, variable, &model.tree, &partition, strength)?;
    let (values, variance) = if let Some(Regression { response, residual, .. }) = regression {
        let variance =
            compute_total_variance(sample, sample.get_variable(column), &response.values)?;
        (&residual.values[..], variance)
    } else if model.tree_error < MAX_VARIANCE_RATIO * model.variance {
        (fitter.get_normal_scores(column), model.variance)
    } else {
        return Ok(quantile_map);
    };
    let values = Vec::from_iter(values.iter().map(|value| value / variance.sqrt()));
    let inputs = model.list_inputs(0.0);
    randomize_redundant_ranks(sample, &mut quantile_map, variable, &values, &partition, &inputs)?;
    Ok(ConditionalQuantileMap { regression: model.regression, ..quantile_map })
}

/// The variance of a variable whose levels have `values`.
fn compute_total_variance(
    sample: &EncodedSample,
    variable: Variable,
    values: &[f64],
) -> Result<f64> {
    let weights = variable.sum_weights(sample.target_weights)?;
    let mean = average_by_key(1, values.iter().map(|&value| (0, value)), &weights)?[0];
    Ok(average_by_key(1, values.iter().map(|value| (0, (value - mean).powi(2))), &weights)?[0])
}

/// Sets the size of each subgroup whose ranks depend on `columns` to 0, which makes them random.
/// `values` are the levels of `variable`, in standard deviations of the quantile map's column.
fn randomize_redundant_ranks(
    sample: &EncodedSample,
    quantile_map: &mut ConditionalQuantileMap,
    variable: Variable,
    values: &[f64],
    partition: &Partition,
    columns: &[usize],
) -> Result<()> {
    let tie_breaker = UniformSampler::new(quantile_map.column as u64);
    let rows = variable.iter().enumerate().filter(|&(_, level)| !values[level].is_nan());
    let pooled_ranks =
        SortedLists { items: &quantile_map.pooled_ranks, len: variable.level_count + 1 };
    let mut rows = memory::try_collect(rows.map(|(index, level)| {
        let (low, high) = compute_span(
            pooled_ranks,
            &quantile_map.min_spans,
            partition.leaves[index].into(),
            level,
        );
        let rank = lerp(low.into(), high.into(), tie_breaker.draw_uniform(index as u64));
        let bucket = partition.buckets[index];
        RankedRow {
            index,
            bucket,
            subgroup: quantile_map.subgroups[bucket] as usize,
            rank,
            value: values[level],
        }
    }))?;
    let mut is_redundant =
        find_redundant_subgroups(sample, &rows, quantile_map.subgroup_sizes.len(), columns)?;
    // Duplicate rows are merged in the sample. If many are, a row's duplicates are in other groups.
    if sample.weights.iter().sum::<f64>() > 1.5 * sample.row_count() as f64 {
        rows.iter_mut().for_each(|row| row.bucket = partition.leaves[row.index].into());
        let across_groups =
            find_redundant_subgroups(sample, &rows, quantile_map.subgroup_sizes.len(), columns)?;
        is_redundant
            .iter_mut()
            .zip(across_groups)
            .for_each(|(is_redundant, is_redundant_across)| *is_redundant |= is_redundant_across);
    }
    for (size, is_redundant) in quantile_map.subgroup_sizes.to_mut().iter_mut().zip(is_redundant) {
        *size = if is_redundant { 0.0 } else { *size };
    }
    Ok(())
}
