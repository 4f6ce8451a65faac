//! Exact line search over the multipliers of a rule.
//!
//! Each row's decision changes at one step size, its breakpoint. Rows are binned by breakpoint,
//! each bin's sums bound the objective inside it, and only the bins that may contain the optimum
//! are sorted.

use super::constraints::{Constraints, Penalty};
use super::rows::{BLOCK_ROWS, ValidationRows};
use crate::Result;
use crate::runtime::{memory, parallel};

const BIN_COUNT: usize = 256;
/// A row whose breakpoint is beyond this step size is treated as constant.
const MAX_STEP: f64 = 1e9;
/// Breakpoints within this relative distance count as one, since rounding could reorder them.
const STEP_TOLERANCE: f64 = 1e-11;

#[derive(Clone, Copy)]
struct StepCandidate {
    step: f64,
    value: f64,
}

/// The step size at which a row becomes selected (`sign` is 1) or rejected (`sign` is -1).
#[derive(Clone, Copy)]
struct Breakpoint {
    step: f64,
    sign: f64,
    row: usize,
}

struct Line<'a> {
    rows: &'a ValidationRows<'a>,
    point: &'a [f64],
    direction: &'a [f64],
}

impl Line<'_> {
    /// A row whose decision is constant has an infinite breakpoint.
    #[inline(always)]
    fn find_breakpoint(&self, row: usize) -> Breakpoint {
        let residual = self.rows.compute_residual(row, self.point);
        let slope = self.rows.compute_offset(row, self.direction);
        let step = residual / slope;
        let (step, selected) = if step.abs() < MAX_STEP {
            (step, slope > 0.0)
        } else {
            (f64::INFINITY, residual > 0.0)
        };
        Breakpoint { step, sign: if selected { -1.0 } else { 1.0 }, row }
    }

    /// The lower edges of the bins, from a sample.
    fn estimate_bin_edges(&self) -> [f64; BIN_COUNT] {
        let sample = (0..self.rows.len()).step_by(self.rows.len() / (8 * BIN_COUNT) + 1);
        let mut steps: Vec<f64> =
            sample.map(|row| self.find_breakpoint(row).step.min(MAX_STEP)).collect();
        steps.sort_unstable_by(f64::total_cmp);
        std::array::from_fn(|bin| steps[bin * steps.len() / BIN_COUNT])
    }
}

/// For each bin, the range of its breakpoints, and its rows' changes to the totals.
struct Bins {
    width: usize,
    /// The totals before the first breakpoint.
    initial_totals: Vec<f64>,
    /// For each bin, the increases of the totals and then the decreases.
    deltas: Vec<f64>,
    step_ranges: Vec<[f64; 2]>,
}

impl Bins {
    fn new(width: usize) -> Self {
        let step_ranges = vec![[f64::INFINITY, f64::NEG_INFINITY]; BIN_COUNT];
        Self {
            width,
            initial_totals: vec![0.0; width],
            deltas: vec![0.0; 2 * BIN_COUNT * width],
            step_ranges,
        }
    }

    /// Bins the rows, and writes each row's bin index to `row_bins`.
    fn from_line(line: &Line, row_bins: &mut [u8]) -> Result<Self> {
        let edges = line.estimate_bin_edges();
        let width = line.rows.term_count + 2;
        let bin_block = |(): &mut (), (block, row_bins): (usize, &mut [u8])| {
            let mut bins = Self::new(width);
            for (row, slot) in (block * BLOCK_ROWS..).zip(row_bins) {
                let Breakpoint { step, sign, .. } = line.find_breakpoint(row);
                line.rows.add_row(&mut bins.initial_totals, row, (1.0 - sign) / 2.0);
                if step.is_finite() {
                    let halves = (0..BIN_COUNT.ilog2()).rev().map(|level| 1 << level);
                    let bin = halves
                        .fold(0, |bin, half| bin + half * usize::from(edges[bin + half] <= step));
                    for (index, amount) in line.rows.compute_contributions(row) {
                        let is_decrease = usize::from(sign * amount < 0.0);
                        bins.deltas[(2 * bin + is_decrease) * width + index] += sign * amount;
                    }
                    bins.extend_range(bin, [step, step]);
                    *slot = bin as u8;
                }
            }
            Ok(bins)
        };
        let mut merged = Self::new(width);
        parallel::fold(row_bins.chunks_mut(BLOCK_ROWS).enumerate(), bin_block, |part| {
            let sums = merged.initial_totals.iter_mut().chain(&mut merged.deltas);
            sums.zip(part.initial_totals.iter().chain(&part.deltas))
                .for_each(|(sum, part)| *sum += part);
            part.step_ranges
                .iter()
                .enumerate()
                .for_each(|(bin, &range)| merged.extend_range(bin, range));
            Ok(())
        })?;
        Ok(merged)
    }

    #[inline(always)]
    fn extend_range(&mut self, bin: usize, [low, high]: [f64; 2]) {
        let [min_step, max_step] = &mut self.step_ranges[bin];
        (*min_step, *max_step) = (min_step.min(low), max_step.max(high));
    }

    /// Returns `totals` plus a bin's increases (`delta_kind` is 0) or its decreases (1).
    fn add_deltas(&self, totals: &[f64], bin: usize, delta_kind: usize) -> Vec<f64> {
        let deltas = &self.deltas[(2 * bin + delta_kind) * self.width..];
        totals.iter().zip(deltas).map(|(total, amount)| total + amount).collect()
    }
}

/// A bin that has rows.
struct OccupiedBin {
    bin: usize,
    totals: Vec<f64>,
    upper_bound: f64,
}

/// Returns the step along `direction` from `point` that maximizes the penalized objective.
pub fn find_best_step(
    rows: &ValidationRows,
    constraints: &Constraints,
    point: &[f64],
    direction: &[f64],
    penalty: Penalty,
) -> Result<f64> {
    let line = Line { rows, point, direction };
    let mut row_bins = memory::try_zeros::<u8>(rows.len())?;
    let bins = Bins::from_line(&line, &mut row_bins)?;
    let compute_upper_bound = |low: &[f64], high: &[f64]| {
        high[rows.term_count + 1] - penalty.evaluate(constraints.compute_violation(low, high))
    };
    let mut best = StepCandidate { step: 0.0, value: f64::NEG_INFINITY };
    // Evaluates the rule between two consecutive breakpoints. Ties go to the shorter step.
    let consider_step = |best: &mut StepCandidate, previous: f64, next: f64, totals: &[f64]| {
        let step = match (previous, next) {
            _ if previous < -STEP_TOLERANCE && next > STEP_TOLERANCE => 0.0,
            (f64::NEG_INFINITY, _) => next - 1.0,
            (_, f64::INFINITY) => previous + 1.0,
            _ if next - previous > STEP_TOLERANCE * previous.abs().max(1.0) => {
                previous.midpoint(next)
            }
            _ => return,
        };
        let value = compute_upper_bound(totals, totals);
        if value > best.value || (value == best.value && step.abs() < best.step.abs()) {
            *best = StepCandidate { step, value };
        }
    };

    let mut occupied_bins = Vec::new();
    let mut totals = bins.initial_totals.clone();
    let mut previous = f64::NEG_INFINITY;
    for bin in (0..BIN_COUNT).filter(|&bin| bins.step_ranges[bin][0].is_finite()) {
        consider_step(&mut best, previous, bins.step_ranges[bin][0], &totals);
        let high = bins.add_deltas(&totals, bin, 0);
        let low = bins.add_deltas(&totals, bin, 1);
        let next_totals = bins.add_deltas(&high, bin, 1);
        occupied_bins.push(OccupiedBin {
            bin,
            totals: std::mem::replace(&mut totals, next_totals),
            upper_bound: compute_upper_bound(&low, &high),
        });
        previous = bins.step_ranges[bin][1];
    }
    consider_step(&mut best, previous, f64::INFINITY, &totals);

    occupied_bins.retain(|occupied| {
        occupied.upper_bound > best.value
            && bins.step_ranges[occupied.bin][0] < bins.step_ranges[occupied.bin][1]
    });
    let mut is_candidate_bin = [false; BIN_COUNT];
    occupied_bins.iter().for_each(|occupied| is_candidate_bin[occupied.bin] = true);
    let mut breakpoints = Vec::new();
    for (row, _) in
        row_bins.iter().enumerate().filter(|&(_, &bin)| is_candidate_bin[usize::from(bin)])
    {
        memory::try_push(&mut breakpoints, line.find_breakpoint(row))?;
    }
    breakpoints.retain(|breakpoint| breakpoint.step.is_finite());
    breakpoints.sort_unstable_by(|a, b| a.step.total_cmp(&b.step).then(a.row.cmp(&b.row)));
    for (OccupiedBin { mut totals, .. }, breakpoints) in occupied_bins
        .into_iter()
        .zip(breakpoints.chunk_by(|a, b| row_bins[a.row] == row_bins[b.row]))
    {
        for pair in breakpoints.windows(2) {
            rows.add_row(&mut totals, pair[0].row, pair[0].sign);
            consider_step(&mut best, pair[0].step, pair[1].step, &totals);
        }
    }
    Ok(best.step)
}
