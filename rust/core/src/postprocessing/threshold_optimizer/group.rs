//! One group's sorted rows, and the effect of a single threshold on them.

use std::array;

use crate::statistics::confusion::{Counts, LABEL_COUNT, WeightSums};
use crate::statistics::rates::Rate;
use crate::statistics::sorted::{SortedRun, Sweep, find_adjacent_values, find_threshold_between};

/// Selects the scores above `score`, or if `flipped` the others.
#[derive(Clone, Copy, Default)]
pub struct Threshold {
    pub score: f64,
    pub flipped: bool,
}

/// A single threshold, as the number of rows of each label that score above it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cut {
    pub above: [u32; LABEL_COUNT],
    pub flipped: bool,
}

/// The contribution of a unit of weight to a total, by label and prediction.
pub type GainMatrix = [[f64; 2]; LABEL_COUNT];

/// A quantity that is linear in the weight selected of each label.
#[derive(Clone, Copy)]
pub struct LinearMetric {
    pub base: f64,
    pub slopes: [f64; LABEL_COUNT],
    /// Dividing last keeps a rate of 1 exact.
    pub divisor: f64,
}

impl LinearMetric {
    #[inline(always)]
    pub fn evaluate(&self, [negative, positive, unlabeled]: [f64; LABEL_COUNT]) -> f64 {
        let [first, second, third] = self.slopes;
        (self.base + first * negative + second * positive + third * unlabeled) / self.divisor
    }
}

/// The runs hold negated scores, so they are in descending order of score.
pub struct SortedGroup<'a> {
    pub runs: [SortedRun<'a>; LABEL_COUNT],
    total_weights: [WeightSums; LABEL_COUNT],
}

impl<'a> SortedGroup<'a> {
    pub fn new(runs: [SortedRun<'a>; LABEL_COUNT]) -> Self {
        Self { runs, total_weights: runs.map(|run| run.sum_all()) }
    }

    pub fn row_count(&self) -> usize {
        self.runs.iter().map(SortedRun::len).sum()
    }

    /// `first`, and every later cut up to the one that has all rows above it.
    #[inline(always)]
    pub fn iter_cuts(&self, first: Cut) -> CutIterator<'a> {
        let sweep = Sweep::new([self.runs], [first.above.map(|row_count| row_count as usize)]);
        CutIterator { sweep, flipped: first.flipped, is_started: false }
    }

    #[inline(always)]
    pub fn sum_selected(&self, cut: Cut) -> [f64; LABEL_COUNT] {
        let mut selected = [0.0; LABEL_COUNT];
        for (label, selected) in selected.iter_mut().enumerate() {
            let above = self.runs[label].sum_first(cut.above[label] as usize).weight;
            *selected = if cut.flipped { self.total_weights[label].weight - above } else { above };
        }
        selected
    }

    pub fn compute_counts(&self, cut: Cut) -> Counts {
        Counts::from_fn(|label, predicted| {
            let above = self.runs[label].sum_first(cut.above[label] as usize);
            if (predicted == 1) != cut.flipped { above } else { self.total_weights[label] - above }
        })
    }

    pub fn build_gain_metric(&self, gain: &GainMatrix) -> LinearMetric {
        let base = gain
            .iter()
            .zip(self.total_weights)
            .map(|(gain, total_weights)| gain[0] * total_weights.weight)
            .sum();
        LinearMetric {
            base,
            slopes: gain.map(|[rejected, selected]| selected - rejected),
            divisor: 1.0,
        }
    }

    /// The denominator of `rate` must not depend on the decisions.
    pub fn build_rate_metric(&self, rate: Rate) -> LinearMetric {
        let divisor = rate.denominator(&self.compute_counts(Cut::default()));
        LinearMetric { divisor, ..self.build_gain_metric(&build_success_matrix(rate)) }
    }

    pub fn convert_to_threshold(&self, cut: Cut) -> Threshold {
        let score = match find_adjacent_values(
            &[self.runs],
            [cut.above.map(|row_count| row_count as usize)],
        ) {
            (None, _) => f64::INFINITY,
            (_, None) => f64::NEG_INFINITY,
            (Some(previous), Some(next)) => -find_threshold_between(previous, next),
        };
        Threshold { score, flipped: cut.flipped }
    }

    pub fn convert_to_cut(&self, Threshold { score, flipped }: Threshold) -> Cut {
        Cut { above: self.runs.map(|run| run.count_below(-score) as u32), flipped }
    }
}

/// 1 for the rows that count towards a rate.
pub fn build_success_matrix(rate: Rate) -> GainMatrix {
    array::from_fn(|label| {
        [0, 1].map(|predicted| u8::from(rate.is_success(label, predicted)).into())
    })
}

pub struct CutIterator<'a> {
    sweep: Sweep<'a, 1>,
    flipped: bool,
    is_started: bool,
}

impl Iterator for CutIterator<'_> {
    type Item = Cut;

    #[inline(always)]
    fn next(&mut self) -> Option<Cut> {
        if std::mem::replace(&mut self.is_started, true) {
            self.sweep.next()?;
        }
        let [[negative, positive, unlabeled]] = self.sweep.consumed;
        let above = [negative as u32, positive as u32, unlabeled as u32];
        Some(Cut { above, flipped: self.flipped })
    }
}
