//! Confusion counts, sorted runs and ranking areas, against naive loops.

use evenhand_core::data::codes::{Codes, MISSING, RawCodes};
use evenhand_core::statistics::by_group::ranking::compute_areas;
use evenhand_core::statistics::confusion::{Counts, LABEL_COUNT, count_confusion};
use evenhand_core::statistics::sorted::SortedRuns;

use crate::support::dataset::TestDataset;
use crate::support::{
    LENGTHS, assert_close, generate_integers, generate_uniform, make_codes, run_at_every_level,
};

#[test]
fn count_confusion_matches_a_loop_over_rows() {
    const GROUP_OF: [u32; 5] = [2, MISSING, 0, 1, 2];
    run_at_every_level(|| {
        for row_count in LENGTHS {
            let raw_groups =
                Vec::from_iter(generate_integers(0, row_count, 5).into_iter().map(u32::from));
            let labels = generate_integers(1, row_count, 3);
            let rejected = generate_integers(2, row_count, 2);
            let columns = [
                Codes::new(RawCodes::U32(&raw_groups), &GROUP_OF, 3),
                make_codes(&labels, LABEL_COUNT),
                Codes::new(RawCodes::U8(&rejected), &[1, 0], 2),
            ];
            for weights in [None, Some(&generate_uniform(3, row_count)[..])] {
                let mut expected = [Counts::default(); 3];
                for row in 0..row_count {
                    let group = GROUP_OF[raw_groups[row] as usize] as usize;
                    let Some(Counts(entries)) = expected.get_mut(group) else { continue };
                    let sums = &mut entries[labels[row] as usize][1 - rejected[row] as usize];
                    let weight = weights.map_or(1.0, |weights| weights[row]);
                    sums.weight += weight;
                    sums.squared_weight += weight * weight;
                }
                let actual = count_confusion(columns, weights).unwrap();
                assert_close(bytemuck::cast_slice(&actual), bytemuck::cast_slice(&expected), 1e-12);
            }
        }
    });
}

#[test]
fn collect_distinct_returns_sorted_values() {
    for (row_count, steps) in [(1, 8.0), (700, 8.0), (40_001, 1e9)] {
        let dataset = TestDataset::new(row_count, steps);
        let mut expected = Vec::from_iter(dataset.scores.iter().map(|score| score - 0.5));
        expected.sort_by(f64::total_cmp);
        expected.dedup();
        run_at_every_level(|| {
            let sorted =
                SortedRuns::new(dataset.as_scored_rows(), 1, |score| (0, score - 0.5)).unwrap();
            assert_eq!(sorted.collect_distinct().unwrap(), expected);
        });
    }
}

#[test]
fn roc_auc_is_the_fraction_of_concordant_pairs() {
    let dataset = TestDataset::new(900, 64.0);
    let expected = [0, 1].map(|group| {
        let filter_by_label =
            |label: bool| dataset.iter_group(group).filter(move |row| row.1 == label);
        let margins = filter_by_label(true)
            .flat_map(|high| filter_by_label(false).map(move |low| high.0 - low.0));
        let credit = |margin: f64| (f64::from(margin > 0.0) + f64::from(margin >= 0.0)) / 2.0;
        margins.clone().map(credit).sum::<f64>() / margins.count() as f64
    });
    run_at_every_level(|| {
        let actual = compute_areas(dataset.as_scored_rows()).unwrap();
        assert_close(&[actual[0].roc_auc, actual[1].roc_auc], &expected, 1e-12);
    });
}
