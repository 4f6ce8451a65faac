//! Binned columns: the encoding of values as levels, and a table of levels.

use std::borrow::Cow;

use crate::Result;
use crate::preprocessing::repair::ranks::count_up_to;
use crate::runtime::memory;

/// An array that is owned after a fit, and borrowed from the caller in a repair.
pub type StoredArray<'a, T> = Cow<'a, [T]>;

/// Converts a column's values to levels, and levels to values.
pub struct BinEncoder<'a> {
    /// The lower edge of each bin but the first.
    pub edges: StoredArray<'a, f64>,
    /// The level of each bin, and then that of a missing value.
    pub levels: StoredArray<'a, u16>,
    /// The value of each level.
    pub values: StoredArray<'a, f64>,
}

impl BinEncoder<'_> {
    pub(super) fn encode(&self, column: &[f64], levels: &mut [u16]) {
        let missing_bin = self.edges.len() + 1;
        for ((level, value), bin) in
            levels.iter_mut().zip(column).zip(count_up_to(&self.edges, column))
        {
            *level = self.levels[if value.is_nan() { missing_bin } else { bin }];
        }
    }
}

/// Levels in column-major order.
pub(super) struct LevelTable {
    items: Vec<u16>,
    pub row_count: usize,
}

impl LevelTable {
    /// Allocates one more column than `width`, for the score.
    pub fn new(row_count: usize, width: usize) -> Result<Self> {
        Ok(Self { items: memory::try_zeros(row_count * (width + 1))?, row_count })
    }

    pub fn from_panel(encoders: &[BinEncoder], panel: &[f64], row_count: usize) -> Result<Self> {
        let mut levels = Self::new(row_count, encoders.len())?;
        for (index, (encoder, column)) in
            encoders.iter().zip(panel.chunks_exact(row_count)).enumerate()
        {
            encoder.encode(column, levels.column_mut(index));
        }
        Ok(levels)
    }

    #[inline(always)]
    pub fn column(&self, index: usize) -> &[u16] {
        &self.items[index * self.row_count..][..self.row_count]
    }

    pub fn column_mut(&mut self, index: usize) -> &mut [u16] {
        &mut self.items[index * self.row_count..][..self.row_count]
    }
}
