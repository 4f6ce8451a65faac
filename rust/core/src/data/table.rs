//! Tables in the caller's layout, converted to and from panels one tile of rows at a time.
//!
//! This is the only module that handles dtypes and memory layouts.

use std::ops::Range;

use fearless_simd::{dispatch, f64x4, prelude::*};
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use num_traits::{AsPrimitive, Float};

use crate::runtime::{memory, parallel};
use crate::simd::panel::{PanelBuffer, are_all_within};
use crate::simd::{LANES, Lanes, flatten, flatten_mut, get_level, prefetch};
use crate::{Error, Result};

/// A rectangular part of a table, of any dtype and strides.
pub trait ArrayChunk: Sync {
    fn shape(&self) -> (usize, usize);

    /// Whether it has several columns, and a row's values are contiguous.
    fn is_row_major(&self) -> bool;

    /// Copies `rows` of each column that has a slot into that column of `panel`, from row
    /// `first_row`.
    fn read(
        &self,
        rows: Range<usize>,
        slots: &[ColumnSlot],
        panel: (&mut [Lanes], usize),
        first_row: usize,
    );
}

/// A column's index in the panel, or `None` if it is not selected.
pub type ColumnSlot = Option<usize>;

impl<T: AsPrimitive<f64> + Sync> ArrayChunk for ArrayView2<'_, T> {
    fn shape(&self) -> (usize, usize) {
        self.dim()
    }

    fn is_row_major(&self) -> bool {
        self.ncols() > 1 && self.strides()[1] == 1
    }

    fn read(
        &self,
        rows: Range<usize>,
        slots: &[ColumnSlot],
        panel: (&mut [Lanes], usize),
        first_row: usize,
    ) {
        dispatch!(get_level(), simd => read_view(simd, self, rows, slots, panel, first_row));
    }
}

#[inline(always)]
fn read_view<S: Simd, T: AsPrimitive<f64>>(
    simd: S,
    view: &ArrayView2<T>,
    mut rows: Range<usize>,
    slots: &[ColumnSlot],
    (panel, len): (&mut [Lanes], usize),
    mut first_row: usize,
) {
    let width = slots.len();
    let lane_count = rows.len() / LANES;
    if width >= 4 && view.strides()[1] == 1 && first_row.is_multiple_of(LANES) && lane_count > 0 {
        assert!(
            rows.end <= view.nrows()
                && width == view.ncols()
                && first_row / LANES + lane_count <= len
        );
        let stride = view.strides()[0];
        let first_value = view.as_ptr().wrapping_offset(rows.start as isize * stride);
        // The hardware prefetcher cannot follow four strided columns, so prefetch the next tile.
        let mut next_tile = first_value.wrapping_offset(rows.len() as isize * stride);
        let mut discarded = Lanes::default();
        let columns = panel.len() / len;
        let panel = panel.as_mut_ptr();
        for first in iter_quad_starts(width) {
            let mut targets = [&raw mut discarded; 4];
            let mut steps = [0; 4];
            for (index, slot) in slots[first..first + 4].iter().enumerate() {
                if let Some(slot) = *slot {
                    assert!(slot < columns);
                    (targets[index], steps[index]) =
                        (panel.wrapping_add(slot * len + first_row / LANES), 1);
                }
            }
            let mut source = first_value.wrapping_add(first);
            for _ in 0..lane_count {
                for half in 0..2 {
                    let mut block = [[0.0; 4]; 4];
                    for values in &mut block {
                        for (column, value) in values.iter_mut().enumerate() {
                            // SAFETY: the rows and columns were asserted to lie in the view.
                            *value = unsafe { source.add(column).read() }.as_();
                        }
                        source = source.wrapping_offset(stride);
                    }
                    for (target, column) in targets.into_iter().zip(transpose_4x4(simd, block)) {
                        // SAFETY: it is `discarded`, or a lane that was asserted to lie in the
                        // panel.
                        unsafe { target.cast::<[f64; 4]>().add(half).write(column) };
                    }
                    prefetch(next_tile, 0);
                    prefetch(next_tile, 8 * size_of::<T>());
                    next_tile = next_tile.wrapping_add(16);
                }
                for (target, step) in targets.iter_mut().zip(steps) {
                    *target = target.wrapping_add(step);
                }
            }
        }
        rows.start += lane_count * LANES;
        first_row += lane_count * LANES;
    }
    if rows.is_empty() {
        return;
    }
    for (column, slot) in slots.iter().enumerate() {
        let Some(slot) = slot else { continue };
        let target = &mut flatten_mut(&mut panel[slot * len..][..len])[first_row..][..rows.len()];
        let source = view.column(column);
        if let Some(source) = source.as_slice() {
            let source = &source[rows.clone()];
            let (targets, last_targets) = target.as_chunks_mut::<LANES>();
            let (values, last_values) = source.as_chunks::<LANES>();
            for (target, values) in targets.iter_mut().zip(values) {
                prefetch(values, size_of_val(source)); // The next tile.
                // All are loaded before any is stored, or the copy would not vectorize.
                let mut converted = [0.0; LANES];
                for (converted, value) in converted.iter_mut().zip(values) {
                    *converted = value.as_();
                }
                *target = converted;
            }
            for (target, value) in last_targets.iter_mut().zip(last_values) {
                *target = value.as_();
            }
        } else {
            for (target, row) in target.iter_mut().zip(rows.clone()) {
                *target = source[row].as_();
            }
        }
    }
}

/// The first column of each block of four, for `width >= 4`. The last two blocks may overlap.
#[inline(always)]
fn iter_quad_starts(width: usize) -> impl Iterator<Item = usize> {
    (0..width.div_ceil(4)).map(move |block| (4 * block).min(width - 4))
}

#[inline(always)]
fn transpose_4x4<S: Simd>(simd: S, [a, b, c, d]: [[f64; 4]; 4]) -> [[f64; 4]; 4] {
    let (ac_low, ac_high) = f64x4::load_array(simd, a).interleave(f64x4::load_array(simd, c));
    let (bd_low, bd_high) = f64x4::load_array(simd, b).interleave(f64x4::load_array(simd, d));
    let (first, second) = ac_low.interleave(bd_low);
    let (third, fourth) = ac_high.interleave(bd_high);
    [*first, *second, *third, *fourth]
}

/// Adjacent columns, as consecutive chunks of rows.
struct ColumnBlock<'a> {
    chunks: Vec<(Range<usize>, Box<dyn ArrayChunk + 'a>)>,
    slots: Vec<ColumnSlot>,
}

/// Selected columns of a matrix, of a list of columns, or of a list of chunked columns.
pub struct Table<'a> {
    column_blocks: Vec<ColumnBlock<'a>>,
    pub row_count: usize,
    pub width: usize,
}

impl<'a> Table<'a> {
    /// `columns` holds distinct indices into the concatenated columns of `column_blocks`.
    pub fn new(
        row_count: usize,
        column_blocks: Vec<Vec<Box<dyn ArrayChunk + 'a>>>,
        columns: &[usize],
    ) -> Result<Self> {
        let get_width = |column_block: &[Box<dyn ArrayChunk + 'a>]| column_block[0].shape().1;
        let mut slots = memory::try_filled(
            column_blocks.iter().map(|column_block| get_width(column_block)).sum(),
            None,
        )?;
        for (slot, &column) in columns.iter().enumerate() {
            slots[column] = Some(slot);
        }
        let mut slots = slots.into_iter();
        let mut blocks = memory::try_with_capacity(column_blocks.len())?;
        for column_block in column_blocks {
            let slots = memory::try_collect(slots.by_ref().take(get_width(&column_block)))?;
            let mut end = 0;
            let assign_rows = |chunk: Box<dyn ArrayChunk + 'a>| {
                let start = end;
                end += chunk.shape().0;
                (start..end, chunk)
            };
            let chunks = memory::try_collect(column_block.into_iter().map(assign_rows))?;
            assert_eq!(end, row_count, "each column block must have row_count rows");
            blocks.push(ColumnBlock { chunks, slots });
        }
        Ok(Self { column_blocks: blocks, row_count, width: columns.len() })
    }

    /// Rows per tile: few enough to stay in cache, and an odd number of lanes, so that the columns
    /// of a panel map to different cache sets.
    pub fn choose_tile_rows(&self) -> usize {
        ((1024 / self.width.max(1)).clamp(32, 64) | 1) * LANES
    }

    /// Rows per tile for a compute-heavy kernel. Reading a tile prefetches the next, which arrives
    /// during the arithmetic only if it is short. Column-major tables need long reads instead.
    pub fn choose_short_tile_rows(&self) -> usize {
        if self.column_blocks.iter().all(|column_block| column_block.chunks[0].1.is_row_major()) {
            (40 / self.width.max(1)).clamp(1, 11) * 3 * LANES
        } else {
            self.choose_tile_rows()
        }
    }

    /// Rows per block, the unit of work of a thread.
    pub fn choose_block_rows(&self) -> usize {
        16 * self.choose_tile_rows()
    }

    /// Fills the top of `panel` with `rows`, and the rest of their last lanes with zeros.
    pub fn read(&self, rows: Range<usize>, panel: &mut [Lanes], len: usize) {
        if !rows.len().is_multiple_of(LANES) {
            for column in panel.chunks_exact_mut(len) {
                column[rows.len() / LANES] = Lanes::default();
            }
        }
        for ColumnBlock { chunks, slots } in &self.column_blocks {
            let first = chunks.partition_point(|(chunk_rows, _)| chunk_rows.end <= rows.start);
            for (chunk_rows, chunk) in
                chunks[first..].iter().take_while(|(chunk_rows, _)| chunk_rows.start < rows.end)
            {
                let start = rows.start.max(chunk_rows.start);
                let end = rows.end.min(chunk_rows.end);
                chunk.read(
                    start - chunk_rows.start..end - chunk_rows.start,
                    slots,
                    (panel, len),
                    start - rows.start,
                );
            }
        }
    }

    /// Fills `out`, which is in C or Fortran order, with a function of each row.
    ///
    /// `compute(rows, panel, len)` gets a tile followed by `scratch_columns` columns, and writes
    /// its results to the last columns. The result and scratch columns are checked to be finite, so
    /// a NaN in the tile must propagate to them.
    pub fn map_rows<T: OutputFloat>(
        &self,
        out: ArrayViewMut2<T>,
        scratch_columns: usize,
        compute: impl Fn(Range<usize>, &mut [Lanes], usize) + Sync,
    ) -> Result<()> {
        let columns = self.width + scratch_columns;
        let checked_columns = scratch_columns.max(out.ncols());
        self.try_map_rows(out, scratch_columns, self.choose_tile_rows(), |rows, panel, len| {
            compute(rows, panel, len);
            let checked = &panel[if checked_columns == 0 { 0 } else { (columns - checked_columns) * len }..];
            let is_finite =
                dispatch!(get_level(), simd => are_all_within(simd, checked, T::max_value().into()));
            is_finite.then_some(()).ok_or(Error::NonFinite)
        })
    }

    /// Like [`Self::map_rows`] with tiles of `tile_rows` rows, for a `compute` that validates the
    /// values.
    pub fn try_map_rows<T: OutputFloat>(
        &self,
        mut out: ArrayViewMut2<T>,
        scratch_columns: usize,
        tile_rows: usize,
        compute: impl Fn(Range<usize>, &mut [Lanes], usize) -> Result<()> + Sync,
    ) -> Result<()> {
        assert_eq!(out.nrows(), self.row_count, "out must have as many rows as the table");
        // Threads that write to the same fresh huge page wait for each other's page faults.
        let block_rows = self.choose_block_rows().max(self.row_count / 32);
        let blocks = parallel::split_range(0..self.row_count, block_rows)
            .zip(out.axis_chunks_iter_mut(Axis(0), block_rows));
        parallel::for_each(blocks, |buffer: &mut PanelBuffer, (block, mut out)| {
            let columns = self.width + scratch_columns;
            for (rows, out) in parallel::split_range(block, tile_rows)
                .zip(out.axis_chunks_iter_mut(Axis(0), tile_rows))
            {
                let len = rows.len().div_ceil(LANES);
                let panel = buffer.get_panel(columns, len)?;
                self.read(rows.clone(), &mut panel[..self.width * len], len);
                compute(rows, panel, len)?;
                let results = &panel[(columns - out.ncols()) * len..];
                dispatch!(get_level(), simd => write_view(simd, out, results, len));
            }
            Ok(())
        })
    }
}

/// The float types of results.
pub trait OutputFloat: Float + Into<f64> + Send {
    fn from_f64(value: f64) -> Self;
}

impl OutputFloat for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }
}

impl OutputFloat for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

#[inline(always)]
fn write_view<S: Simd, T: OutputFloat>(
    simd: S,
    mut out: ArrayViewMut2<T>,
    panel: &[Lanes],
    len: usize,
) {
    let width = out.ncols();
    let columns = panel.chunks_exact(len);
    if width > 1
        && let Some(rows) = out.as_slice_mut()
    {
        let transposed_rows = if width >= 4 { rows.len() / width / 4 * 4 } else { 0 };
        let (blocks, rows) = rows.split_at_mut(transposed_rows * width);
        let sources = flatten(panel).as_chunks::<4>().0;
        assert!(sources.len() == width * len * (LANES / 4) && transposed_rows <= len * LANES);
        for (quad, four_rows) in blocks.chunks_exact_mut(4 * width).enumerate() {
            for first in iter_quad_starts(width) {
                let mut block = [[0.0; 4]; 4];
                for (column, values) in block.iter_mut().enumerate() {
                    // SAFETY: the panel was asserted to hold `width` columns of at least
                    // `transposed_rows` rows.
                    *values = unsafe {
                        *sources.get_unchecked((first + column) * len * (LANES / 4) + quad)
                    };
                }
                for (row, values) in transpose_4x4(simd, block).into_iter().enumerate() {
                    for (column, value) in values.into_iter().enumerate() {
                        // SAFETY: `row < 4`, and `iter_quad_starts` keeps `first + column` below
                        // `width`.
                        unsafe {
                            *four_rows.get_unchecked_mut(row * width + first + column) =
                                T::from_f64(value)
                        };
                    }
                }
            }
        }
        for (index, column) in columns.enumerate() {
            for (row, &value) in
                rows.chunks_exact_mut(width).zip(&flatten(column)[transposed_rows..])
            {
                row[index] = T::from_f64(value);
            }
        }
        return;
    }
    for (mut target, column) in out.columns_mut().into_iter().zip(columns) {
        let target = target.as_slice_mut().expect("the output is in C or Fortran order");
        for (target, &value) in target.iter_mut().zip(flatten(column)) {
            *target = T::from_f64(value);
        }
    }
}
