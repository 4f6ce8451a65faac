//! The threshold searches, against brute force.

use evenhand_core::constraints::{ROUNDING_TOLERANCE, Tolerance};
use evenhand_core::postprocessing::reject_option::{self, RejectOptionCriteria, ThresholdStrategy};
use evenhand_core::postprocessing::threshold_optimizer::{self, Objective, ThresholdSearchOptions};
use evenhand_core::statistics::confusion::Counts;
use evenhand_core::statistics::interval::Interval;
use evenhand_core::statistics::rates::{Comparison, Rate};

use crate::support::dataset::TestDataset;
use crate::support::{BOUNDARY, assert_close, run_at_every_level};

const TOL: f64 = 0.05;

fn find_best_accuracy(pairs: impl Iterator<Item = [(f64, f64); 2]>) -> f64 {
    let allowed =
        pairs.filter(|[first, second]| (first.0 - second.0).abs() <= TOL + ROUNDING_TOLERANCE);
    allowed.map(|[first, second]| first.1 + second.1).fold(0.0, f64::max)
}

#[test]
fn threshold_search_matches_brute_force() {
    for steps in [16.0, 1024.0] {
        let dataset = TestDataset::new(900, steps);
        let [first, second] = [0, 1].map(|group| {
            let cuts = dataset.iter_group(group).map(|(score, _)| score).chain([-1.0]);
            Vec::from_iter(cuts.map(|cut| dataset.evaluate_group(group, |score| score > cut)))
        });
        let best =
            find_best_accuracy(first.iter().flat_map(|&a| second.iter().map(move |&b| [a, b])));
        run_at_every_level(|| {
            let objective = Objective::Rates(vec![Rate::Accuracy]);
            let options =
                ThresholdSearchOptions { rates: vec![Rate::SelectionRate], objective, flip: false };
            let search = threshold_optimizer::ThresholdSearch::new(
                dataset.as_scored_rows(),
                BOUNDARY,
                options,
            )
            .unwrap();
            let tolerance = Tolerance { amount: TOL, is_relative: false };
            let budget = Interval { low: 0.0, high: 1.0 };
            let [deterministic, randomized] = [
                threshold_optimizer::ThresholdSearch::solve_deterministic,
                threshold_optimizer::ThresholdSearch::solve_randomized,
            ]
            .map(|solve| {
                let counts =
                    search.compute_counts(&solve(&search, tolerance, budget).unwrap().unwrap());
                let gap =
                    Comparison::Difference(Rate::SelectionRate).compute(&counts[0], &counts[1]);
                assert!(gap.abs() <= TOL + 1e-9);
                Rate::Accuracy.compute(&counts.into_iter().sum::<Counts>())
            });
            assert_close(&[deterministic], &[best], 1e-12);
            assert!(randomized >= best - 1e-12);
        });
    }
}

#[test]
fn reject_option_search_finds_the_minimum_feasible_loss() {
    let dataset = TestDataset::new(900, 1024.0);
    let adjusted = |favored: u8, threshold: f64| {
        [0, 1].map(|group| {
            let is_uncertain = |score: f64| score.max(1.0 - score) <= threshold;
            dataset.evaluate_group(group, |score| {
                if is_uncertain(score) { group == favored } else { score > 0.5 }
            })
        })
    };
    let thresholds = (512..=1024).map(|step| f64::from(step) / 1024.0);
    let best = find_best_accuracy(
        thresholds.flat_map(|threshold| [adjusted(0, threshold), adjusted(1, threshold)]),
    );
    run_at_every_level(|| {
        let criteria = RejectOptionCriteria {
            comparison: Comparison::Difference(Rate::SelectionRate),
            range: Interval { low: -TOL, high: TOL },
            cost: [[0.0, 1.0], [1.0, 0.0]],
        };
        let search =
            reject_option::RejectOptionSearch::new(dataset.as_scored_rows(), BOUNDARY).unwrap();
        let actual =
            search.search_thresholds(&criteria, ThresholdStrategy::Exact, &[0, 1], 0).unwrap();
        assert!(actual.unadjusted.constraint_violation > 0.0);
        assert_close(
            &[actual.best.constraint_violation, 1.0 - actual.best.loss],
            &[0.0, best],
            1e-12,
        );
    });
}
