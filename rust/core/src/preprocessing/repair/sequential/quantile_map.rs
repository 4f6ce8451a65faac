//! The repair of one column, conditional on the earlier ones.

use super::levels::{LevelTable, StoredArray};
use super::regression::Regression;
use super::tree::{self, Split};
use crate::Result;
use crate::preprocessing::repair::ranks::{SortedLists, lerp};
use crate::preprocessing::repair::rows::RowTile;
use crate::random::UniformSampler;

/// Ranks are stored as integers from 0 to this.
pub const MAX_RANK: u16 = u16::MAX;

pub struct ConditionalQuantileMap<'a> {
    pub column: usize,
    /// If present, the levels in the tables are those of its residual.
    pub regression: Option<Regression<'a>>,
    pub splits: StoredArray<'a, Split>,
    /// For each leaf, the rank among all its rows at which each level starts, and then `MAX_RANK`.
    pub pooled_ranks: StoredArray<'a, u16>,
    /// For each leaf, the width to which a level's range of ranks is extended.
    pub min_spans: StoredArray<'a, u16>,
    /// Like `pooled_ranks`, for the groups that define the output distribution. Empty if all do.
    pub target_ranks: StoredArray<'a, u16>,
    /// For each leaf and group, the index of its *subgroup*: the group's rows in that leaf, or in
    /// several merged leaves.
    pub subgroups: StoredArray<'a, u32>,
    /// For each subgroup, the vertices of a piecewise linear map from pooled ranks to ranks within
    /// the subgroup.
    pub pooled_vertices: StoredArray<'a, u16>,
    pub subgroup_vertices: StoredArray<'a, u16>,
    /// The row count of each subgroup, or 0 if its ranks are replaced by random ones.
    pub subgroup_sizes: StoredArray<'a, f64>,
}

impl ConditionalQuantileMap<'_> {
    pub(super) fn repair(
        &self,
        tile: &RowTile,
        sampler: UniformSampler,
        original: &LevelTable,
        repaired: &mut LevelTable,
    ) -> Result<()> {
        let leaf_count = self.splits.len() + 1;
        let vertex_count = self.pooled_vertices.len() / self.subgroup_sizes.len();
        let pooled_ranks =
            SortedLists { items: &self.pooled_ranks, len: self.pooled_ranks.len() / leaf_count };
        let subgroups =
            SortedLists { items: &self.subgroups, len: self.subgroups.len() / leaf_count };
        let [pooled_vertices, subgroup_vertices] = [&self.pooled_vertices, &self.subgroup_vertices]
            .map(|items| SortedLists { items, len: vertex_count });

        let residuals = self
            .regression
            .as_ref()
            .map(|model| model.encode_residuals(original, self.column))
            .transpose()?;
        let levels = residuals.as_deref().unwrap_or(original.column(self.column));

        // The rank among all rows of the leaf.
        let leaves = tree::assign_leaves(&self.splits, original)?;
        let mut ranks = tile.draw_variates(sampler, self.column, 0);
        for ((rank, &leaf), &level) in ranks.iter_mut().zip(&leaves).zip(levels) {
            let (low, high) =
                compute_span(pooled_ranks, &self.min_spans, leaf.into(), level.into());
            *rank = lerp(low.into(), high.into(), *rank);
        }

        // The corresponding rank within the subgroup.
        let get_subgroup =
            |(&leaf, &group): (&u16, &usize)| subgroups.get(leaf.into(), group) as usize;
        let subgroups = Vec::from_iter(leaves.iter().zip(&tile.groups).map(get_subgroup));
        let counts =
            pooled_vertices.count_up_to(subgroups.iter().copied(), &quantize_ranks(&ranks));
        let variates = tile.draw_variates(sampler, self.column, 1);
        for (((rank, subgroup), next), variate) in
            ranks.iter_mut().zip(subgroups).zip(counts).zip(variates)
        {
            let start = f64::from(pooled_vertices.get(subgroup, next - 1));
            let end = pooled_vertices.get(subgroup, next);
            let fraction = (*rank - start) / (f64::from(end) - start);
            let subgroup_rank = lerp(
                subgroup_vertices.get(subgroup, next - 1).into(),
                subgroup_vertices.get(subgroup, next).into(),
                fraction,
            );
            // A new row is uniform over the n + 1 intervals between the n fitted rows.
            *rank = (subgroup_rank * self.subgroup_sizes[subgroup] + variate * f64::from(MAX_RANK))
                / (self.subgroup_sizes[subgroup] + 1.0);
        }

        // The quantile in the leaf of the repaired row.
        let leaves = tree::assign_leaves(&self.splits, repaired)?;
        let target_ranks = if self.target_ranks.is_empty() {
            pooled_ranks
        } else {
            SortedLists { items: &self.target_ranks, ..pooled_ranks }
        };
        let counts = target_ranks
            .count_up_to(leaves.iter().map(|&leaf| leaf.into()), &quantize_ranks(&ranks));
        for (level, count) in repaired.column_mut(self.column).iter_mut().zip(counts) {
            *level = count as u16 - 1;
        }
        self.regression
            .as_ref()
            .map_or(Ok(()), |model| model.decode_residuals(repaired, self.column))
    }
}

/// The range from which the rank of a row with this `leaf` and `level` is drawn.
#[inline(always)]
pub(super) fn compute_span(
    pooled_ranks: SortedLists<u16>,
    min_spans: &[u16],
    leaf: usize,
    level: usize,
) -> (u16, u16) {
    let low = pooled_ranks.get(leaf, level);
    let high = pooled_ranks.get(leaf, level + 1);
    let padding = min_spans[leaf].saturating_sub(high - low) / 2;
    (low.saturating_sub(padding), high.saturating_add(padding))
}

/// A rank below `MAX_RANK` always lies in a level, or a linear segment, of nonzero width.
fn quantize_ranks(ranks: &[f64]) -> Vec<u16> {
    ranks.iter().map(|&rank| (rank as u16).min(MAX_RANK - 1)).collect()
}
