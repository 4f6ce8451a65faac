//! The stages of a fit from one start.

use std::iter::repeat_n;

use super::objective::{DatasetTotals, Evaluation, PrototypeLoss, SumSource};
use super::optimize::{Objective, minimize};
use super::parameters::Parameters;
use crate::runtime::memory;
use crate::{Error, Result};

pub struct FitSettings {
    /// The weights of the reconstruction, classification and fairness terms.
    pub term_weights: [f64; 3],
    pub tol: f64,
    pub max_iter: usize,
}

/// The best point so far, by the unsmoothed objective.
#[derive(Default)]
pub struct FitResult {
    pub point: Vec<f64>,
    pub loss: f64,
    pub terms: [f64; 3],
    /// The weighted fraction of rows that are predicted as the second class.
    pub selected_fraction: f64,
    /// `loss` after each iteration.
    pub loss_curve: Vec<f64>,
    /// Whether the last stage stalled before reaching `tol`. After an earlier stall, the next stage
    /// continues.
    pub stalled: bool,
}

enum StageStart {
    /// The final iterate of the previous stage.
    Last,
    /// The initial point, moved to the mean of the data.
    CenteredStart,
    /// The best point so far.
    Best,
}

/// A stage's starting point, its smoothing `mu`, and its factor on `tol`.
type Stage = (StageStart, f64, f64);

/// L-BFGS-B stalls where the fairness term is not differentiable, often after shrinking `alpha` to
/// 0. So one path continues from there, and a second is smoothed from the start. The better result
/// is then refined with less smoothing. Convergence on a smoothed term is slow, hence the tighter
/// tolerance.
const REFINEMENT_STAGES: [Stage; 5] = [
    (StageStart::Last, 1e-2, 0.01),
    (StageStart::CenteredStart, 1e-1, 0.01),
    (StageStart::Last, 1e-2, 0.01),
    (StageStart::Best, 1e-3, 0.01),
    (StageStart::Last, 1e-4, 1.0),
];

/// The iterations on all rows before switching to a sample. They match fairlearn's iterates.
const INITIAL_ITERATIONS: usize = 10;

/// The stages on all rows after a sample, whose group differences have sampling error.
const FINAL_STAGES: [Stage; 2] = [(StageStart::Last, 1e-3, 10.0), (StageStart::Best, 1e-4, 1.0)];

/// Fits rows that are centered on their mean, and calls `progress` with the best loss after each
/// iteration.
///
/// If given, a `sample` of the rows, weighted to represent all of them, runs most iterations.
pub fn fit_prototypes(
    all_rows: (&dyn SumSource, &DatasetTotals),
    sample: Option<(&dyn SumSource, &DatasetTotals)>,
    start: &[f64],
    settings: &FitSettings,
    progress: &mut dyn FnMut(f64) -> Result<()>,
) -> Result<FitResult> {
    let mut optimizer = StagedOptimizer::new(all_rows, start, settings, progress)?;
    let max_iter = settings.max_iter;
    let Some(sample) = sample else {
        let point = optimizer.run_stage(memory::try_copy(start)?, 0.0, 1.0, max_iter)?;
        if optimizer.best.loss_curve.len() < max_iter {
            optimizer.run_stages(point, &REFINEMENT_STAGES, max_iter)?;
            optimizer.compare_with_constant_model()?;
        }
        return Ok(optimizer.best);
    };

    let point = optimizer.run_stage(
        memory::try_copy(start)?,
        0.0,
        1.0,
        INITIAL_ITERATIONS.min(max_iter),
    )?;
    // The sample needs as many iterations as all rows would. Only every second one is counted, to
    // leave some for the final stages. Its loss is not that of all rows, so the curve stays
    // constant.
    let remaining_iterations = max_iter - optimizer.best.loss_curve.len();
    let mut is_counted = true;
    let mut record_alternate_iterations = |_| {
        is_counted = !is_counted;
        if is_counted { optimizer.record_iteration() } else { Ok(()) }
    };
    let mut sample_optimizer =
        StagedOptimizer::new(sample, start, settings, &mut record_alternate_iterations)?;
    let point = sample_optimizer.run_stage(point, 0.0, 1.0, remaining_iterations)?;
    sample_optimizer.run_stages(point, &REFINEMENT_STAGES, remaining_iterations)?;
    let point = sample_optimizer.best.point;

    optimizer.update_best(&point)?;
    if optimizer.loss.is_nonsmooth() {
        optimizer.run_stages(point, &FINAL_STAGES, max_iter)?;
    } else {
        let point = memory::try_copy(&optimizer.best.point)?;
        optimizer.run_stage(point, 0.0, 1.0, max_iter - optimizer.best.loss_curve.len())?;
    }
    optimizer.compare_with_constant_model()?;
    Ok(optimizer.best)
}

/// Centers the prototypes on the origin, and moves their probabilities halfway to `base_rate`.
fn center_parameters(
    Parameters { prototypes, coef, alpha }: Parameters,
    base_rate: f64,
) -> Result<Vec<f64>> {
    let mean = |feature| {
        prototypes.iter().skip(feature).step_by(alpha.len()).sum::<f64>() / coef.len() as f64
    };
    let means = memory::try_collect((0..alpha.len()).map(mean))?;
    let centered = prototypes.iter().zip(means.iter().cycle()).map(|(value, mean)| value - mean);
    let midpoints = coef.iter().map(|coef| coef.midpoint(base_rate));
    memory::try_collect(centered.chain(midpoints).chain(repeat_n(1.0, alpha.len())))
}

struct StagedOptimizer<'a> {
    loss: PrototypeLoss<'a>,
    start: Parameters<'a>,
    base_rate: f64,
    tol: f64,
    mu: f64,
    /// The last point evaluated, cached because it is nearly always the next iterate.
    last_evaluation: Option<(Vec<f64>, Evaluation)>,
    best: FitResult,
    progress: &'a mut dyn FnMut(f64) -> Result<()>,
}

impl<'a> StagedOptimizer<'a> {
    fn new(
        (rows, totals): (&'a dyn SumSource, &'a DatasetTotals),
        start: &'a [f64],
        settings: &FitSettings,
        progress: &'a mut dyn FnMut(f64) -> Result<()>,
    ) -> Result<Self> {
        let mut optimizer = Self {
            loss: PrototypeLoss::new(rows, totals, settings.term_weights),
            start: Parameters::from_point(start, totals.feature_count),
            base_rate: totals.base_rate,
            tol: settings.tol,
            mu: 0.0,
            last_evaluation: None,
            best: FitResult { loss: f64::INFINITY, ..FitResult::default() },
            progress,
        };
        optimizer.update_best(start)?;
        if optimizer.best.loss.is_finite() { Ok(optimizer) } else { Err(Error::NonFinite) }
    }

    /// Runs `stages` from `point`, if the loss is nonsmooth. They divide the remainder of
    /// `max_iter`.
    fn run_stages(&mut self, mut point: Vec<f64>, stages: &[Stage], max_iter: usize) -> Result<()> {
        let stages = if self.loss.is_nonsmooth() { stages } else { &[] };
        for (stage_index, (stage_start, mu, tolerance_factor)) in stages.iter().enumerate() {
            let stage_start = match stage_start {
                StageStart::Last => point,
                StageStart::CenteredStart => center_parameters(self.start, self.base_rate)?,
                StageStart::Best => memory::try_copy(&self.best.point)?,
            };
            let remaining_iterations = max_iter - self.best.loss_curve.len();
            point = self.run_stage(
                stage_start,
                *mu,
                *tolerance_factor,
                remaining_iterations.div_ceil(stages.len() - stage_index),
            )?;
        }
        Ok(())
    }

    /// Ensures that the result is no worse than mapping every row to the mean.
    fn compare_with_constant_model(&mut self) -> Result<()> {
        self.update_best(&self.start.build_constant_point(0.0, self.base_rate, 1.0)?)?;
        if let Some(last_loss) = self.best.loss_curve.last_mut() {
            *last_loss = self.best.loss;
        }
        Ok(())
    }

    /// Runs L-BFGS-B with smoothing `mu` and `tolerance_factor * tol`. Returns the final iterate.
    fn run_stage(
        &mut self,
        start: Vec<f64>,
        mu: f64,
        tolerance_factor: f64,
        max_iter: usize,
    ) -> Result<Vec<f64>> {
        if mu != self.mu {
            (self.mu, self.last_evaluation) = (mu, None);
        }
        let bounds = self.start.build_bounds()?;
        let tol = tolerance_factor * self.tol;
        let result = minimize(self, start, &bounds, tol, max_iter)?;
        self.best.stalled = result.stalled;
        Ok(result.point)
    }

    fn evaluate_cached(&mut self, point: &[f64]) -> Result<&Evaluation> {
        let last_evaluation = match self.last_evaluation.take() {
            Some(last_evaluation) if last_evaluation.0 == point => last_evaluation,
            _ => (memory::try_copy(point)?, self.loss.evaluate(point, self.mu)?),
        };
        Ok(&self.last_evaluation.insert(last_evaluation).1)
    }

    fn update_best(&mut self, point: &[f64]) -> Result<()> {
        let &Evaluation { loss, terms, selected_fraction, .. } = self.evaluate_cached(point)?;
        if loss < self.best.loss {
            self.best.point = memory::try_copy(point)?;
            (self.best.loss, self.best.terms, self.best.selected_fraction) =
                (loss, terms, selected_fraction);
        }
        Ok(())
    }

    /// Counts an iteration.
    fn record_iteration(&mut self) -> Result<()> {
        memory::try_push(&mut self.best.loss_curve, self.best.loss)?;
        (self.progress)(self.best.loss)
    }
}

impl Objective for StagedOptimizer<'_> {
    fn evaluate(&mut self, point: &[f64]) -> Result<(f64, Vec<f64>)> {
        let evaluation = self.evaluate_cached(point)?;
        Ok((evaluation.smoothed_loss, memory::try_copy(&evaluation.gradient)?))
    }

    fn record_iterate(&mut self, point: &[f64]) -> Result<()> {
        self.update_best(point)?;
        self.record_iteration()
    }
}
