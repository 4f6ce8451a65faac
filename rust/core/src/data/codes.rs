//! Groups and labels as category codes.

use std::ops::Range;

use fearless_simd::dispatch;

use crate::runtime::parallel;
use crate::simd::get_level;

/// Rows decoded at a time.
const BATCH_ROWS: usize = 256;

/// The code of a row whose group or label is missing, or that is excluded.
pub const MISSING: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub enum RawCodes<'a> {
    U8(&'a [u8]),
    U32(&'a [u32]),
}

/// One code below `category_count` per row, stored as `map[raw[row]]`.
///
/// Sorting, pooling or dropping values changes only the short `map`, never the long `raw`.
#[derive(Clone, Copy)]
pub struct Codes<'a> {
    raw: RawCodes<'a>,
    /// `None` if it maps each code to itself, which is common and vectorizes.
    map: Option<&'a [u32]>,
    pub category_count: usize,
}

impl<'a> Codes<'a> {
    pub fn new(raw: RawCodes<'a>, map: &'a [u32], category_count: usize) -> Self {
        let is_remapped = map.iter().zip(0..).any(|(&code, raw)| code != raw);
        Self { raw, map: is_remapped.then_some(map), category_count }
    }

    pub fn row_count(&self) -> usize {
        match self.raw {
            RawCodes::U8(raw) => raw.len(),
            RawCodes::U32(raw) => raw.len(),
        }
    }

    #[inline(always)]
    fn decode(&self, rows: Range<usize>, codes: &mut [u32]) {
        #[inline(always)]
        fn decode<T: Copy + Into<u32>>(raw: &[T], map: Option<&[u32]>, codes: &mut [u32]) {
            let pairs = codes.iter_mut().zip(raw.iter().map(|&raw| raw.into()));
            match map {
                None => pairs.for_each(|(code, raw)| *code = raw),
                Some(&[first, second]) => {
                    pairs.for_each(|(code, raw)| *code = if raw == 0 { first } else { second });
                }
                Some(map) => pairs.for_each(|(code, raw)| *code = map[raw as usize]),
            }
        }
        match self.raw {
            RawCodes::U8(raw) => decode(&raw[rows], self.map, codes),
            RawCodes::U32(raw) => decode(&raw[rows], self.map, codes),
        }
    }
}

/// The combinations of several columns of codes, numbered with the last column varying fastest.
///
/// With no columns, all rows are in subgroup 0.
#[derive(Clone, Copy)]
pub struct Subgroups<'a>(pub &'a [Codes<'a>]);

impl Subgroups<'_> {
    pub fn count(&self) -> usize {
        self.0.iter().map(|codes| codes.category_count).product()
    }

    #[inline(always)]
    fn decode(&self, rows: Range<usize>, subgroups: &mut [u32]) {
        let [first, rest @ ..] = self.0 else { return };
        first.decode(rows.clone(), subgroups);
        for codes in rest {
            let digits = &mut [0; BATCH_ROWS][..rows.len()];
            codes.decode(rows.clone(), digits);
            for (subgroup, &digit) in subgroups.iter_mut().zip(&*digits) {
                let combined =
                    subgroup.wrapping_mul(codes.category_count as u32).wrapping_add(digit);
                *subgroup =
                    if (*subgroup == MISSING) | (digit == MISSING) { MISSING } else { combined };
            }
        }
    }

    /// Calls `visit(row, subgroup)` on each row. The subgroup is `MISSING` if any of its codes is.
    #[inline(always)]
    pub fn for_each(&self, rows: Range<usize>, mut visit: impl FnMut(usize, u32)) {
        self.for_each_batch(rows, |rows, subgroups| {
            for (row, &subgroup) in rows.zip(subgroups) {
                visit(row, subgroup);
            }
        });
    }

    /// Like [`Self::for_each`], for batches of up to `BATCH_ROWS` rows.
    #[inline(always)]
    pub fn for_each_batch(&self, rows: Range<usize>, mut visit: impl FnMut(Range<usize>, &[u32])) {
        let mut subgroups = [0; BATCH_ROWS];
        for rows in parallel::split_range(rows, BATCH_ROWS) {
            let subgroups = &mut subgroups[..rows.len()];
            dispatch!(get_level(), _ => self.decode(rows.clone(), subgroups));
            visit(rows, subgroups);
        }
    }
}
