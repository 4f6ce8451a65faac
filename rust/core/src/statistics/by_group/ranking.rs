//! The areas under each group's ROC curve and precision-recall curve.

use crate::Result;
use crate::runtime::parallel;
use crate::statistics::confusion::LABEL_COUNT;
use crate::statistics::sorted::{ScoredRows, SortedRun, SortedRuns, Sweep};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankingAreas {
    /// NaN unless both classes have weight.
    pub roc_auc: f64,
    /// NaN unless the positive class has weight.
    pub average_precision: f64,
}

/// Scores must be finite. Rows without a label count in neither area.
pub fn compute_areas(rows: ScoredRows) -> Result<Vec<RankingAreas>> {
    let sorted = SortedRuns::new(rows, 1, |score| (0, score))?;
    parallel::map(0..sorted.group_count(), sorted.row_count(), |group| {
        Ok(compute_group_areas(sorted.get_runs(group, 0)))
    })
}

fn compute_group_areas(runs: [SortedRun; LABEL_COUNT]) -> RankingAreas {
    let [negatives, positives] = [0, 1].map(|label| runs[label].sum_all().weight);
    let mut sweep = Sweep::new([runs], [[0; LABEL_COUNT]]);
    let mut below = [0.0; 2];
    let mut concordant_pairs = 0.0;
    let mut precision_sum = 0.0;
    while sweep.next().is_some() {
        let at_or_below =
            [0, 1].map(|label| runs[label].sum_first(sweep.consumed[0][label]).weight);
        let tied_positives = at_or_below[1] - below[1];
        let true_positives = positives - below[1];
        // A positive row is concordant with each lower negative row, and a tie counts half.
        concordant_pairs += tied_positives * (below[0] + at_or_below[0]);
        precision_sum += tied_positives * true_positives
            / (true_positives + (negatives - below[0])).max(f64::MIN_POSITIVE);
        below = at_or_below;
    }
    RankingAreas {
        roc_auc: concordant_pairs / (2.0 * positives * negatives),
        average_precision: precision_sum / positives,
    }
}
