//! Reorders records so that each group is contiguous.

use crate::Result;
use crate::data::codes::{Codes, Subgroups};
use crate::runtime::{memory, parallel};

/// Copies records of `record_size` bytes to `out`, ordered by group and then by row.
///
/// `starts` has the row of `out` at which each group starts. Rows without a group are excluded.
pub fn gather_by_group(
    groups: Codes,
    starts: &[usize],
    records: &[u8],
    record_size: usize,
    out: &mut [u8],
) -> Result<()> {
    let columns = [groups];
    let mut next_positions = memory::try_copy(starts)?;
    for rows in parallel::split_range(0..groups.row_count(), 1 << 16) {
        parallel::poll_interrupt()?;
        // With a compile-time size, a copy is one instruction.
        macro_rules! copy {
            ($record_size:expr) => {
                Subgroups(&columns).for_each(rows, |row, group| {
                    if let Some(position) = next_positions.get_mut(group as usize) {
                        out[*position * $record_size..][..$record_size]
                            .copy_from_slice(&records[row * $record_size..][..$record_size]);
                        *position += 1;
                    }
                })
            };
        }
        match record_size {
            1 => copy!(1),
            4 => copy!(4),
            8 => copy!(8),
            _ => copy!(record_size),
        }
    }
    Ok(())
}
