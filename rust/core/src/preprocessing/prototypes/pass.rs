//! One pass over the packed rows: sums the tiles in parallel, and converts the sums to a gradient.

use fearless_simd::dispatch;
use xxhash_rust::xxh3::xxh3_128;

use super::kernel::{self, BlockSums, KernelModel, Scratch, TileRows, TileValues};
use super::objective::{SumRequest, SumSource};
use super::packed::{Block, PackedDataset, TILE_LANES, Tile};
use super::parameters::Parameters;
use crate::Result;
use crate::runtime::{memory, parallel};
use crate::simd::panel::PanelBuffer;
use crate::simd::{LANES, Lanes, flatten, flatten_mut, get_level};

impl SumSource for PackedDataset {
    fn compute_sums(&self, SumRequest { point, slopes }: SumRequest) -> Result<Vec<f64>> {
        let parameters = Parameters::from_point(point, self.center.len());
        let is_sparse = self.layout.dense_width == 0;
        let model = KernelModel::new(parameters, &self.center, is_sparse, slopes.is_some())?;
        let prototype_count = parameters.coef.len();
        let hash = self
            .can_cache_distances(prototype_count)
            .then(|| xxh3_128(bytemuck::cast_slice(point)));
        let lane_count = BlockSums::compute_lane_count(&model, self.group_count);

        let sum_block = |(buffer, scratch): &mut (PanelBuffer, Scratch), block: &Block| {
            let mut part = memory::try_zeros(lane_count)?;
            let mut sums = BlockSums::from_lanes(&mut part, &model, self.group_count);
            // A pass for the memberships alone is followed by a full one at the same point.
            let mut cache = parallel::lock(&block.cache);
            let is_cached = hash.is_some() && cache.point_hash.take() == hash;
            let use_cache = is_cached || (hash.is_some() && slopes.is_none());
            if use_cache && cache.panels.len() != 2 * prototype_count * block.lanes.len() {
                cache.panels = memory::try_zeros(2 * prototype_count * block.lanes.len())?;
            }
            let mut ones = [Lanes::default(); TILE_LANES];
            for tile in &block.tiles {
                let rows = self.get_tile_rows(block, tile, &mut ones);
                let distances_and_memberships = match use_cache {
                    true => {
                        &mut cache.panels[2 * prototype_count * tile.first_lane..]
                            [..2 * prototype_count * tile.lane_count()]
                    }
                    false => buffer.get_panel(2 * prototype_count, tile.lane_count())?,
                };
                dispatch!(get_level(), simd => {
                    if !is_cached {
                        kernel::compute_memberships(simd, &model, rows, slopes.is_none(), distances_and_memberships);
                    }
                    kernel::sum_tile(simd, &model, rows, distances_and_memberships, slopes, scratch, &mut sums)
                })?;
            }
            if use_cache {
                cache.point_hash = hash;
            }
            Ok(part)
        };
        let mut totals = memory::try_zeros::<Lanes>(lane_count)?;
        parallel::fold(self.blocks.iter(), sum_block, |part: Vec<Lanes>| {
            let pairs = flatten_mut(&mut totals).iter_mut().zip(flatten(&part));
            dispatch!(get_level(), _ => pairs.for_each(|(total, part)| *total += part));
            Ok(())
        })?;

        let sums = BlockSums::from_lanes(&mut totals, &model, self.group_count);
        let mut result = memory::try_with_capacity(sums.memberships.len() + 3 + point.len())?;
        result.extend_from_slice(sums.memberships);
        if slopes.is_some() {
            result.extend_from_slice(sums.scalars);
            push_gradient(&model, &sums, &mut result)?;
        }
        Ok(result)
    }

    /// Dense rows take too long to fetch from memory a second time.
    fn can_reuse_membership_pass(&self, prototype_count: usize) -> bool {
        self.layout.dense_width == 0 && self.can_cache_distances(prototype_count)
    }
}

impl PackedDataset {
    /// Whether the distances and memberships are small, absolutely or relative to the rows.
    fn can_cache_distances(&self, prototype_count: usize) -> bool {
        let lane_count = self.blocks.last().map_or(0, |block| block.lanes.end);
        let entries = self.blocks.iter().flat_map(|block| &block.entries);
        let row_bytes = size_of_val(&self.panels[..])
            + entries.map(|entries| entries.byte_count()).sum::<usize>();
        2 * prototype_count * lane_count * size_of::<Lanes>() <= (row_bytes / 2).max(8 << 20)
    }

    /// `ones` is the buffer for the weights of an unweighted tile.
    fn get_tile_rows<'a>(
        &'a self,
        block: &'a Block,
        tile: &'a Tile,
        ones: &'a mut [Lanes],
    ) -> TileRows<'a> {
        let len = tile.lane_count();
        let column_count = self.layout.column_count();
        let panel = &self.panels[(block.lanes.start + tile.first_lane) * column_count..]
            [..len * column_count];
        let (dense, mut weights) = panel.split_at(self.layout.dense_width * len);
        if !self.layout.is_weighted {
            ones[..len].fill(Lanes([1.0; _]));
            flatten_mut(&mut ones[..len])[tile.row_count..].fill(0.0);
            weights = &ones[..len];
        }
        let sparse = block.entries.as_ref().map(|entries| entries.get_tile(tile.first_lane, len));
        TileRows {
            tile,
            values: sparse.map_or(TileValues::Dense(dense), TileValues::Sparse),
            weights,
        }
    }
}

/// The distance's derivatives are `alpha (v - x) / distance` by a prototype and
/// `(x - v)² / (2 distance)` by `alpha`. Both expand into the moments of the pass.
fn push_gradient(model: &KernelModel, sums: &BlockSums, gradient: &mut Vec<f64>) -> Result<()> {
    let prototype_count = model.coef.len();
    let feature_count = model.alpha.len();
    let mut doubled_alpha_gradient = memory::try_copy(sums.second_moments)?;
    for (k, prototype) in model.prototypes.chunks(feature_count).enumerate() {
        for (j, v) in prototype.iter().enumerate() {
            let [distance_moment, reconstruction_moment] = [k, prototype_count + k]
                .map(|index| sums.moments[index / LANES * feature_count + j].0[index % LANES]);
            let weighted_offset = v * sums.distance_gradient_weights[k] - distance_moment;
            gradient.push(reconstruction_moment + model.alpha[j] * weighted_offset);
            doubled_alpha_gradient[j] += v * (weighted_offset - distance_moment);
        }
        let start = gradient.len() - feature_count;
        let cross_products = sums.cross_products.iter().skip(k * prototype_count);
        for (cross_product, other) in cross_products.zip(model.prototypes.chunks(feature_count)) {
            gradient[start..]
                .iter_mut()
                .zip(other)
                .for_each(|(slope, v)| *slope -= cross_product * v);
        }
    }
    gradient.extend_from_slice(sums.coef_gradient);
    gradient.extend(doubled_alpha_gradient.iter().map(|doubled| doubled / 2.0));
    Ok(())
}
