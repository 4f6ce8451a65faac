//! A group's threshold candidates, in batches that are enumerated only if they may hold the
//! optimum.

use super::group::{Cut, LinearMetric, SortedGroup};
use crate::Result;
use crate::runtime::memory;
use crate::statistics::interval::Interval;

/// Objectives are summed in fixed point at this scale, so that running totals are exact.
pub const FIXED_POINT_SCALE: f64 = (1u64 << 50) as f64;

#[derive(Clone, Copy)]
pub struct ThresholdCandidate {
    pub cut: Cut,
    pub rate: f64,
    /// Its contribution to the selected fraction of all rows.
    pub selected_fraction: f64,
    pub value: i64,
}

/// Consecutive cuts: their ranges of rate and selected fraction, and the first with the highest
/// value.
#[derive(Clone, Copy)]
pub struct CandidateBatch {
    first: Cut,
    pub len: usize,
    pub rates: Interval,
    pub selected_fraction: Interval,
    pub best: ThresholdCandidate,
}

/// Enumerates one group's candidates, with their rate, objective value and selected fraction.
pub struct ThresholdEnumerator<'a> {
    pub group: &'a SortedGroup<'a>,
    pub flip: bool,
    pub rate: LinearMetric,
    pub value: LinearMetric,
    pub selected_fraction: LinearMetric,
}

impl ThresholdEnumerator<'_> {
    #[inline(always)]
    fn compute_value(&self, cut: Cut) -> i64 {
        // A constant divisor of 1 saves a division for each cut.
        (LinearMetric { divisor: 1.0, ..self.value }.evaluate(self.group.sum_selected(cut))
            * FIXED_POINT_SCALE) as i64
    }

    #[inline(always)]
    fn build_candidate(&self, cut: Cut) -> ThresholdCandidate {
        let weights = self.group.sum_selected(cut);
        let rate = self.rate.evaluate(weights);
        let selected_fraction = self.selected_fraction.evaluate(weights);
        ThresholdCandidate { cut, rate, selected_fraction, value: self.compute_value(cut) }
    }

    /// Batches all cuts, in order of the best candidates' rates.
    pub fn build_batches(&self) -> Vec<CandidateBatch> {
        let orientations =
            [false, true].map(|flipped| (Cut { flipped, ..Cut::default() }, usize::MAX));
        let batch_size = self.group.row_count().isqrt().div_ceil(2).max(1);
        self.batch_ranges(orientations.into_iter().take(1 + usize::from(self.flip)), batch_size)
    }

    /// The same cuts, in smaller batches.
    pub fn split_batches(&self, batches: &[CandidateBatch]) -> Vec<CandidateBatch> {
        let batch_size = batches.iter().map(|batch| batch.len).max().unwrap_or(1).isqrt();
        self.batch_ranges(batches.iter().map(|batch| (batch.first, batch.len)), batch_size)
    }

    /// Each of `ranges` is a first cut, and the maximum number of cuts to take from there.
    fn batch_ranges(
        &self,
        ranges: impl Iterator<Item = (Cut, usize)>,
        batch_size: usize,
    ) -> Vec<CandidateBatch> {
        let mut batches = Vec::new();
        for (start, mut remaining) in ranges {
            let mut cuts = self.group.iter_cuts(start);
            while remaining > 0
                && let Some(first) = cuts.next()
            {
                let mut last = first;
                let mut len = 1;
                let mut best = (first, self.compute_value(first));
                while len < batch_size.min(remaining)
                    && let Some(cut) = cuts.next()
                {
                    (last, len) = (cut, len + 1);
                    let value = self.compute_value(cut);
                    if value > best.1 {
                        best = (cut, value);
                    }
                }
                let start = self.build_candidate(first);
                let end = self.build_candidate(last);
                let to_interval = |a: f64, b: f64| Interval { low: a.min(b), high: a.max(b) };
                let rates = to_interval(start.rate, end.rate);
                let selected_fraction = to_interval(start.selected_fraction, end.selected_fraction);
                batches.push(CandidateBatch {
                    first,
                    len,
                    rates,
                    selected_fraction,
                    best: self.build_candidate(best.0),
                });
                remaining -= len;
            }
        }
        if self.flip {
            batches.sort_by(|a, b| a.best.rate.total_cmp(&b.best.rate));
        }
        batches
    }

    /// Returns the candidates of `batches`, in order of rate.
    pub fn list_candidates(&self, batches: &[CandidateBatch]) -> Result<Vec<ThresholdCandidate>> {
        self.map_candidates(batches, |candidate| candidate, |candidate| candidate.rate)
    }

    /// Applies `convert` to the candidates of `batches`, and orders the results by `get_rate`.
    pub fn map_candidates<T>(
        &self,
        batches: &[CandidateBatch],
        convert: impl Fn(ThresholdCandidate) -> T,
        get_rate: impl Fn(&T) -> f64,
    ) -> Result<Vec<T>> {
        let mut converted = memory::try_with_capacity(batches.iter().map(|batch| batch.len).sum())?;
        for batch in batches {
            for cut in self.group.iter_cuts(batch.first).take(batch.len) {
                converted.push(convert(self.build_candidate(cut)));
            }
        }
        if self.flip {
            merge_by_key(&mut converted, get_rate)?;
        }
        Ok(converted)
    }
}

/// Sorts items that consist of sorted runs, which the stable sort detects and merges.
pub fn merge_by_key<T>(items: &mut [T], key: impl Fn(&T) -> f64) -> Result<()> {
    // That sort aborts if its allocation fails, so probe first.
    memory::probe_allocation(size_of_val(items))?;
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    Ok(())
}
