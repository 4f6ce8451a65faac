//! Applies a rule to each row's score and group, in parallel.

use fearless_simd::dispatch;

use super::boundary::DecisionBoundary;
use crate::Result;
use crate::data::codes::{Codes, Subgroups};
use crate::runtime::parallel;
use crate::simd::get_level;

/// Validates `scores`, and fills `out` with `rule(score, group)`.
#[inline(always)]
pub fn apply_rule<T: Send>(
    scores: &[f64],
    groups: Codes,
    boundary: DecisionBoundary,
    out: &mut [T],
    rule: impl Fn(f64, u32) -> T + Sync,
) -> Result<()> {
    const BLOCK_ROWS: usize = 1 << 15;
    let blocks = parallel::split_range(0..scores.len(), BLOCK_ROWS).zip(out.chunks_mut(BLOCK_ROWS));
    parallel::for_each(blocks, |(): &mut (), (block, out)| {
        boundary.check_rows(scores, block.clone())?;
        Subgroups(&[groups]).for_each_batch(block.clone(), |rows, groups| {
            let out = &mut out[rows.start - block.start..];
            let scores = &scores[rows];
            dispatch!(get_level(), _ => for ((out, &score), &group) in out.iter_mut().zip(scores).zip(groups) {
                *out = rule(score, group);
            });
        });
        Ok(())
    })
}
