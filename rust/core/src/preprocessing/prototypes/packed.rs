//! The training rows, laid out once for the many passes of a fit.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Mutex;

use fearless_simd::dispatch;

use super::entries::PackedEntries;
use super::features::Features;
use super::sparse::ShiftedCsrMatrix;
use crate::Result;
use crate::data::codes::{Codes, MISSING, Subgroups};
use crate::data::table::Table;
use crate::runtime::{memory, parallel};
use crate::simd::panel::PanelBuffer;
use crate::simd::{LANES, Lanes, flatten, flatten_mut, get_level};

/// The maximum number of lanes in a tile. Products take three lanes at a time, and an odd number
/// spreads a panel's columns over the cache sets.
pub(super) const TILE_LANES: usize = 21;

/// Rows in tiles. A tile's rows have the same group and label, so the kernel needs neither per row.
pub struct PackedDataset {
    pub(super) blocks: Vec<Block>,
    /// The tiles' panels, concatenated: the features if they are dense, then the weights if there
    /// are any. A single allocation gets huge pages, which fill several times faster than small
    /// ones.
    pub(super) panels: Vec<Lanes>,
    pub(super) layout: PanelLayout,
    pub(super) group_count: usize,
    /// The center, relative to the origin of the packed rows. Zero for dense rows.
    pub(super) center: Vec<f64>,
}

#[derive(Clone, Copy)]
pub(super) struct PanelLayout {
    /// The number of features in a panel. Zero for sparse rows.
    pub dense_width: usize,
    pub is_weighted: bool,
}

impl PanelLayout {
    pub fn column_count(self) -> usize {
        self.dense_width + usize::from(self.is_weighted)
    }
}

/// The unit of work of a thread.
pub(super) struct Block {
    pub tiles: Vec<Tile>,
    /// Its lanes, among those of all blocks.
    pub lanes: Range<usize>,
    pub entries: Option<PackedEntries>,
    pub cache: Mutex<DistanceCache>,
}

/// Each tile's distances and memberships, at the point whose hash is `point_hash`.
#[derive(Default)]
pub(super) struct DistanceCache {
    pub point_hash: Option<u128>,
    pub panels: Vec<Lanes>,
}

pub(super) struct Tile {
    pub group: usize,
    pub is_second_class: bool,
    pub row_count: usize,
    /// Its first lane, among those of its block.
    pub first_lane: usize,
    /// The weighted sum of the squares of all its values.
    pub sum_of_squares: f64,
}

impl Tile {
    pub fn lane_count(&self) -> usize {
        self.row_count.div_ceil(LANES)
    }
}

impl PackedDataset {
    /// Rows whose group or label is `MISSING`, or whose weight is 0, are excluded.
    pub fn new(
        features: &Features,
        center: &[f64],
        codes: [Codes; 2],
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        let subgroups = Subgroups(&codes);
        let width = center.len();
        let row_count = codes[0].row_count();
        // Each subgroup of a block ends in a partial lane, so the block size grows with their
        // number.
        let mut block_rows = (row_count / 16).clamp(1024, 8192).max(128 * subgroups.count());
        let (origin, source, dense_width) = match features {
            Features::Dense(table) => (memory::try_copy(center)?, RowSource::Dense(table), width),
            Features::Sparse(sparse) => {
                // A block's entries must outnumber its sums, whose size is proportional to `width`.
                block_rows = block_rows
                    .max((16 * width).saturating_mul(row_count) / (sparse.entry_count() + 1));
                let origin = sparse.choose_origin(center, weights)?;
                let source = RowSource::Sparse(sparse.shift_origin(&origin)?);
                (origin, source, 0)
            }
        };
        let layout = PanelLayout { dense_width, is_weighted: weights.is_some() };
        // Wide tiles are shorter, to stay in cache. Even a sparse tile may have to be densified.
        let tile_lanes =
            ((1 << 18) / width).clamp(1, if dense_width > 200 { 9 } else { TILE_LANES });
        let packer = Packer { source, origin: &origin, subgroups, weights, layout, tile_lanes };

        let row_ranges = parallel::split_range(0..row_count, block_rows);
        let plans = parallel::map(row_ranges, row_count, |rows| packer.plan_block(rows))?;
        let size = plans.iter().map(|plan| plan.lane_count).sum::<usize>() * layout.column_count();
        let mut panels = memory::try_with_capacity(size)?;
        let mut blocks = Vec::new();
        let mut uninitialized = panels.spare_capacity_mut();
        let mut end = 0;
        let jobs = plans.into_iter().map(|plan| {
            let block_panels = uninitialized
                .split_off_mut(..plan.lane_count * layout.column_count())
                .expect("the capacity covers every plan");
            end += plan.lane_count;
            (end - plan.lane_count..end, plan, block_panels)
        });
        let pack_job = |buffer: &mut PanelBuffer, (lanes, plan, uninitialized)| {
            packer.pack_block(plan, lanes, fill_zeros(uninitialized), buffer)
        };
        parallel::fold(jobs, pack_job, |block| memory::try_push(&mut blocks, block))?;
        // SAFETY: every job has run, and together they have initialized `size` items.
        unsafe { panels.set_len(size) };
        let center =
            memory::try_collect(center.iter().zip(&origin).map(|(value, offset)| value - offset))?;
        Ok(Self { blocks, panels, layout, group_count: codes[0].category_count, center })
    }
}

fn fill_zeros(uninitialized: &mut [MaybeUninit<Lanes>]) -> &mut [Lanes] {
    uninitialized.fill(MaybeUninit::new(Lanes::default()));
    // SAFETY: every item has just been written.
    unsafe { &mut *(std::ptr::from_mut(uninitialized) as *mut [Lanes]) }
}

enum RowSource<'a> {
    Dense(&'a Table<'a>),
    Sparse(ShiftedCsrMatrix<'a>),
}

struct Packer<'a> {
    source: RowSource<'a>,
    origin: &'a [f64],
    subgroups: Subgroups<'a>,
    weights: Option<&'a [f64]>,
    layout: PanelLayout,
    tile_lanes: usize,
}

/// The tiles of a block of rows, before their values are copied.
struct BlockPlan {
    rows: Range<usize>,
    tiles: Vec<Tile>,
    lane_count: usize,
}

impl Packer<'_> {
    /// Calls `visit(row, subgroup)` on each row that has a subgroup and a positive weight.
    #[inline(always)]
    fn for_each_included(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        self.subgroups.for_each(rows, |row, subgroup| {
            if subgroup != MISSING && self.weights.is_none_or(|weights| weights[row] > 0.0) {
                visit(row, subgroup as usize);
            }
        });
    }

    fn plan_block(&self, rows: Range<usize>) -> Result<BlockPlan> {
        let mut sizes = memory::try_zeros::<usize>(self.subgroups.count())?;
        self.for_each_included(rows.clone(), |_, subgroup| sizes[subgroup] += 1);
        let mut tiles = Vec::new();
        let mut first_lane = 0;
        for (subgroup, &size) in sizes.iter().enumerate() {
            for row_indices in parallel::split_range(0..size, self.tile_lanes * LANES) {
                let group = subgroup / 2;
                let is_second_class = subgroup % 2 == 1;
                let tile = Tile {
                    group,
                    is_second_class,
                    row_count: row_indices.len(),
                    first_lane,
                    sum_of_squares: 0.0,
                };
                first_lane += tile.lane_count();
                memory::try_push(&mut tiles, tile)?;
            }
        }
        Ok(BlockPlan { rows, tiles, lane_count: first_lane })
    }

    /// Returns the row index at each position of each lane. Padding is unspecified.
    fn compute_row_order(&self, plan: &BlockPlan) -> Result<Vec<usize>> {
        let mut next_positions = memory::try_zeros(self.subgroups.count())?;
        for tile in plan.tiles.iter().rev() {
            next_positions[2 * tile.group + usize::from(tile.is_second_class)] =
                tile.first_lane * LANES;
        }
        let starts = memory::try_copy(&next_positions)?;
        let mut order = memory::try_zeros(plan.lane_count * LANES)?;
        self.for_each_included(plan.rows.clone(), |row, subgroup| {
            order[next_positions[subgroup]] = row;
            next_positions[subgroup] += 1;
        });
        if let RowSource::Sparse(rows) = &self.source {
            // Rows of similar length need little padding.
            for (start, end) in starts.into_iter().zip(next_positions) {
                order[start..end].sort_unstable_by_key(|&row| rows.get_max_entry_count(row));
            }
        }
        Ok(order)
    }

    fn pack_block(
        &self,
        plan: BlockPlan,
        lanes: Range<usize>,
        panels: &mut [Lanes],
        buffer: &mut PanelBuffer,
    ) -> Result<Block> {
        let order = self.compute_row_order(&plan)?;
        let BlockPlan { rows, mut tiles, .. } = plan;
        let get_row_indices = |tile: &Tile| &order[tile.first_lane * LANES..][..tile.row_count];
        let entries = match &self.source {
            RowSource::Dense(table) => {
                self.scatter_dense_rows(
                    table,
                    rows,
                    tiles.iter().map(|tile| (tile, get_row_indices(tile))),
                    panels,
                    buffer,
                )?;
                None
            }
            RowSource::Sparse(rows) => Some(PackedEntries::new(
                rows,
                tiles.iter().flat_map(|tile| get_row_indices(tile).chunks(LANES)),
            )?),
        };
        for tile in &mut tiles {
            let len = tile.lane_count();
            let columns = self.layout.column_count();
            let panel = &mut panels[tile.first_lane * columns..][..len * columns];
            let (values, weights) = panel.split_at_mut(self.layout.dense_width * len);
            let mut squares = [Lanes::default(); TILE_LANES];
            dispatch!(get_level(), simd => for column in values.chunks_exact(len) {
                for (sum, x) in squares.iter_mut().zip(column) {
                    sum.store(x.load(simd) * x.load(simd) + sum.load(simd));
                }
            });
            if let Some(entries) = &entries {
                let add_square = |_, lane: usize, row_in_lane: usize, x: f64| {
                    squares[lane].0[row_in_lane] += x * x
                };
                entries.get_tile(tile.first_lane, len).for_each(add_square);
            }
            if let Some(row_weights) = self.weights {
                let pairs = flatten_mut(weights).iter_mut().zip(flatten_mut(&mut squares));
                for ((weight, square), &row) in pairs.zip(get_row_indices(tile)) {
                    (*weight, *square) = (row_weights[row], *square * row_weights[row]);
                }
            }
            tile.sum_of_squares = flatten(&squares[..len]).iter().sum();
        }
        Ok(Block { tiles, lanes, entries, cache: Mutex::default() })
    }

    /// Copies dense `rows` into the panels of their tiles.
    fn scatter_dense_rows<'a>(
        &self,
        table: &Table,
        rows: Range<usize>,
        tiles: impl Iterator<Item = (&'a Tile, &'a [usize])>,
        panels: &mut [Lanes],
        buffer: &mut PanelBuffer,
    ) -> Result<()> {
        let mut pending =
            memory::try_collect(tiles.map(|(tile, row_indices)| (tile, row_indices, 0)))?;
        let panel_values = flatten_mut(panels);
        for part in parallel::split_range(rows, table.choose_tile_rows()) {
            let len = part.len().div_ceil(LANES);
            let panel = buffer.get_panel(table.width, len)?;
            table.read(part.clone(), panel, len);
            // A tile's rows are in ascending order, so each part continues after the previous one.
            for (tile, row_indices, written_count) in &mut pending {
                let (current, remaining) =
                    row_indices.split_at(row_indices.partition_point(|&row| row < part.end));
                if current.is_empty() {
                    continue;
                }
                let mut index =
                    tile.first_lane * self.layout.column_count() * LANES + *written_count;
                for (values, origin) in panel.chunks_exact(len).map(flatten).zip(self.origin) {
                    for (target, row) in panel_values[index..].iter_mut().zip(current) {
                        *target = values[row - part.start] - origin;
                    }
                    index += tile.lane_count() * LANES;
                }
                (*row_indices, *written_count) = (remaining, *written_count + current.len());
            }
        }
        Ok(())
    }
}
