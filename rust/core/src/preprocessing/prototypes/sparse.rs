//! Sparse rows in SciPy's CSR format.

use std::ops::Range;

use crate::Result;
use crate::data::table::ColumnSlot;
use crate::runtime::memory;

/// Selected columns of a matrix whose rows have sorted column indices without duplicates.
pub struct CsrMatrix<'a> {
    /// Where each row's entries start, and where the last row's end.
    starts: &'a [usize],
    columns: &'a [u32],
    values: &'a [f64],
    selected_columns: &'a [usize],
    slots: Vec<ColumnSlot>,
}

impl<'a> CsrMatrix<'a> {
    /// The features are the `selected_columns` of a matrix with `width` columns.
    pub fn new(
        starts: &'a [usize],
        (columns, values): (&'a [u32], &'a [f64]),
        width: usize,
        selected_columns: &'a [usize],
    ) -> Result<Self> {
        let mut slots = memory::try_filled(width, None)?;
        for (slot, &column) in selected_columns.iter().enumerate() {
            slots[column] = Some(slot);
        }
        Ok(Self { starts, columns, values, selected_columns, slots })
    }

    pub fn row_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn width(&self) -> usize {
        self.selected_columns.len()
    }

    pub(super) fn entry_count(&self) -> usize {
        self.values.len()
    }

    fn get_entry_range(&self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    /// Returns `center` for the features that are stored in nearly all rows of positive weight, and
    /// zero for the rest, whose mean cannot be large relative to their spread, so they can stay
    /// sparse.
    pub(super) fn choose_origin(
        &self,
        center: &[f64],
        weights: Option<&[f64]>,
    ) -> Result<Vec<f64>> {
        let mut entry_counts = memory::try_zeros::<usize>(self.slots.len())?;
        let mut row_count = 0;
        for row in
            (0..self.row_count()).filter(|&row| weights.is_none_or(|weights| weights[row] > 0.0))
        {
            row_count += 1;
            self.columns[self.get_entry_range(row)]
                .iter()
                .for_each(|&column| entry_counts[column as usize] += 1);
        }
        let is_dense =
            self.selected_columns.iter().map(|&column| 8 * entry_counts[column] > 7 * row_count);
        memory::try_collect(
            is_dense.zip(center).map(|(is_dense, &value)| if is_dense { value } else { 0.0 }),
        )
    }

    pub(super) fn shift_origin(&'a self, origin: &[f64]) -> Result<ShiftedCsrMatrix<'a>> {
        let offsets = origin.iter().copied().enumerate().filter(|&(_, offset)| offset != 0.0);
        let offsets = memory::try_collect(offsets)?;
        let mut slots = memory::try_copy(&self.slots)?;
        offsets.iter().for_each(|&(feature, _)| slots[self.selected_columns[feature]] = None);
        Ok(ShiftedCsrMatrix { sparse: self, slots, offsets })
    }
}

/// Sparse rows minus an origin. Every row has an entry for each feature whose origin is not zero.
pub(super) struct ShiftedCsrMatrix<'a> {
    sparse: &'a CsrMatrix<'a>,
    /// The panel column of each unshifted feature.
    slots: Vec<ColumnSlot>,
    offsets: Vec<(usize, f64)>,
}

impl ShiftedCsrMatrix<'_> {
    pub fn width(&self) -> usize {
        self.sparse.width()
    }

    /// Returns an upper bound on the number of entries of `row`.
    pub fn get_max_entry_count(&self, row: usize) -> usize {
        self.sparse.get_entry_range(row).len() + self.offsets.len()
    }

    /// Calls `visit(feature, value)` on each entry of `row`.
    #[inline(always)]
    pub fn for_each(&self, row: usize, mut visit: impl FnMut(usize, f64)) {
        let entry_range = self.sparse.get_entry_range(row);
        let columns = &self.sparse.columns[entry_range.clone()];
        let values = &self.sparse.values[entry_range];
        for &(feature, offset) in &self.offsets {
            let search_result =
                columns.binary_search(&(self.sparse.selected_columns[feature] as u32));
            visit(feature, search_result.map_or(0.0, |index| values[index]) - offset);
        }
        for (&column, &value) in columns.iter().zip(values) {
            if let Some(feature) = self.slots[column as usize] {
                visit(feature, value);
            }
        }
    }
}
