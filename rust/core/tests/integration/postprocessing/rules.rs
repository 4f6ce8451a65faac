//! Applying decision rules, against naive loops.

use evenhand_core::Error;
use evenhand_core::data::codes::{Codes, MISSING, RawCodes};
use evenhand_core::postprocessing::boundary::DecisionBoundary;
use evenhand_core::postprocessing::reject_option::{Adjustment, decide};
use evenhand_core::postprocessing::threshold_optimizer::{
    Threshold, ThresholdMixture, compute_probabilities,
};

use crate::support::{BOUNDARY, LENGTHS, assert_close, generate_integers, run_at_every_level};

/// Sixteenths, so that many fall exactly on a threshold.
fn generate_scores(row_count: usize) -> Vec<f64> {
    generate_integers(0, row_count, 17).into_iter().map(|step| f64::from(step) / 16.0).collect()
}

#[test]
fn compute_probabilities_mixes_thresholds() {
    let thresholds = [(0.25, false), (0.75, true), (0.5, false), (0.3, false)]
        .map(|(score, flipped)| Threshold { score, flipped });
    let deterministic = ThresholdMixture {
        thresholds,
        mixture_weights: [1.0, 0.0, 0.0, 0.0],
        ..ThresholdMixture::default()
    };
    let compute_expected = |rule: &ThresholdMixture, score: f64| {
        let selects = |threshold: &Threshold| {
            if threshold.flipped { score <= threshold.score } else { score > threshold.score }
        };
        let parts = rule
            .thresholds
            .iter()
            .zip(rule.mixture_weights)
            .filter(|(threshold, _)| selects(threshold));
        let selected: f64 = parts.map(|(_, weight)| weight).sum();
        rule.p_ignore * rule.constant + (1.0 - rule.p_ignore) * selected
    };
    run_at_every_level(|| {
        for row_count in LENGTHS {
            let scores = generate_scores(row_count);
            let raw = generate_integers(1, row_count, 3);
            let groups = Codes::new(RawCodes::U8(&raw), &[0, 1, MISSING], 2);
            for mixture_weights in [[0.3, 0.7, 0.0, 0.0], [0.1, 0.2, 0.3, 0.4]] {
                let rules = [
                    deterministic,
                    ThresholdMixture { thresholds, mixture_weights, p_ignore: 0.2, constant: 0.6 },
                ];
                let expected = Vec::from_iter(scores.iter().zip(&raw).map(|(&score, &group)| {
                    let rule = rules.get(usize::from(group));
                    rule.map_or(f64::from(score > 0.5), |rule| compute_expected(rule, score))
                }));
                let mut actual = vec![f64::NAN; row_count];
                compute_probabilities(&scores, groups, &rules, BOUNDARY, &mut actual).unwrap();
                assert_close(&actual, &expected, 1e-15);
            }
        }
    });
}

#[test]
fn decide_changes_only_uncertain_decisions() {
    run_at_every_level(|| {
        for row_count in LENGTHS {
            let scores = generate_scores(row_count);
            let raw = generate_integers(1, row_count, 3);
            let sides = Codes::new(RawCodes::U8(&raw), &[0, 1, MISSING], 2);
            for (favored, tie_is_positive) in [(0, false), (1, true)] {
                let expected = Vec::from_iter(scores.iter().zip(&raw).map(|(&score, &side)| {
                    u8::from(match score {
                        _ if side < 2 && 0.25 < score && score < 0.75 => side as usize == favored,
                        0.5 => tie_is_positive,
                        _ => score > 0.5,
                    })
                }));
                let boundary = DecisionBoundary { tie_is_positive, ..BOUNDARY };
                let adjustment = Adjustment { favored, threshold: 0.75 };
                let mut actual = vec![2; row_count];
                decide(&scores, sides, boundary, adjustment, &mut actual).unwrap();
                assert_eq!(actual, expected);
            }
        }
    });
}

#[test]
fn check_scores_rejects_an_invalid_score_in_any_lane() {
    run_at_every_level(|| {
        for row in 0..67 {
            let mut scores = generate_scores(67);
            for score in [-0.1, 1.1] {
                scores[row] = score;
                assert_eq!(
                    BOUNDARY.check_scores(&scores),
                    Err(Error::NotProbability { row, score })
                );
            }
            scores[row] = f64::NAN;
            let result = BOUNDARY.check_scores(&scores);
            assert!(
                matches!(result, Err(Error::NonFiniteScore { row: actual_row, .. }) if actual_row == row)
            );
        }
    });
}
