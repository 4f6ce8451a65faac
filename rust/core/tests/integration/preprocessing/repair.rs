//! The repairs, at every instruction set.

use std::sync::OnceLock;

use evenhand_core::preprocessing::repair::marginal::{self, Marginal, Numeric};
use evenhand_core::preprocessing::repair::rows::RepairRows;
use evenhand_core::preprocessing::repair::sequential::{self, BinEncoder, Sample};
use evenhand_core::random::{UniformSampler, extend_key};
use ndarray::Array2;

use crate::support::{
    generate_integers, generate_matrix, generate_uniform, make_codes, make_table,
    run_at_every_level,
};

const ROW_COUNT: usize = 6001;

fn make_rows<'a>(
    values: &'a Array2<f64>,
    groups: &'a [u8],
    ids: Option<&'a [u64]>,
) -> RepairRows<'a> {
    RepairRows { table: make_table(values.view()), groups: make_codes(groups, 2), ids }
}

/// Returns the difference between the groups' fractions of rows that satisfy `predicate`.
fn compute_group_difference(groups: &[u8], predicate: impl Fn(usize) -> bool) -> f64 {
    let [first, second] = [0, 1].map(|group| {
        let group_rows = Vec::from_iter((0..groups.len()).filter(|&row| groups[row] == group));
        group_rows.iter().filter(|&&row| predicate(row)).count() as f64 / group_rows.len() as f64
    });
    (first - second).abs()
}

#[test]
fn write_keys_hashes_group_and_values() {
    let mut values = generate_matrix(0, 301, 5);
    let groups = generate_integers(1, 301, 2);
    (values[[3, 1]], values[[4, 4]]) = (-f64::NAN, -0.0);
    let key = |row: usize| {
        values.row(row).fold(extend_key(0, groups[row].into()), |key, &x| extend_key(key, x))
    };
    run_at_every_level(|| {
        let mut keys = vec![0; groups.len()];
        make_rows(&values, &groups, None).write_keys(&mut keys).unwrap();
        assert_eq!(keys, Vec::from_iter((0..groups.len()).map(key)));
    });
}

#[test]
fn repair_marginals_draws_a_random_rank_among_ties() {
    // A fifth of the first group has the value 0, and three fifths of the second. The rest have 1.
    let groups = generate_integers(0, ROW_COUNT, 2);
    let draws = generate_uniform(1, ROW_COUNT);
    let zeros = [0.2, 0.6];
    let value = |(row, _)| f64::from(draws[row] >= zeros[usize::from(groups[row])]);
    let values = Array2::from_shape_fn((ROW_COUNT, 1), value);
    let ids = Vec::from_iter(0..ROW_COUNT as u64);
    let marginal = Marginal::Numeric(Numeric {
        knots: &[0.0, 1.0, 0.0, 1.0],
        ranks: &[0.0, 0.0, 0.2, 0.2, 1.0, 1.0, 0.0, 0.0, 0.6, 0.6, 1.0, 1.0],
        row_fractions: &[1e-3; 2],
        quantiles: &[0.0, 1.0],
        breaks: &[0.4],
        impute_probability: &[0.0; 2],
        mask_probability: &[0.0; 2],
        is_integer_valued: true,
        has_float32_knots: false,
        grid: &[],
        grid_ranks: &[],
        knot_targets: &[],
    });
    let expected = Array2::from_shape_fn((ROW_COUNT, 1), |(row, _)| {
        let variate = UniformSampler::new(7).reseed_with(&[0.0, 0.0]).draw_uniform(ids[row]);
        let zeros = zeros[usize::from(groups[row])];
        let rank =
            if values[[row, 0]] == 0.0 { variate * zeros } else { zeros + variate * (1.0 - zeros) };
        f64::from(rank >= 0.4)
    });
    assert!(compute_group_difference(&groups, |row| expected[[row, 0]] == 0.0) < 0.03);
    run_at_every_level(|| {
        let rows = make_rows(&values, &groups, Some(&ids));
        let mut out = Array2::<f64>::zeros((ROW_COUNT, 1));
        let marginals = std::slice::from_ref(&marginal);
        marginal::repair_marginals(
            &rows,
            marginals,
            &[],
            1.0,
            UniformSampler::new(7),
            out.view_mut(),
        )
        .unwrap();
        assert_eq!(out, expected);
    });
}

#[test]
fn repair_sequentially_hides_a_group_that_two_columns_jointly_reveal() {
    let groups = generate_integers(0, ROW_COUNT, 2);
    let mut values = generate_matrix(1, ROW_COUNT, 2);
    for (mut row, &group) in values.rows_mut().into_iter().zip(&groups) {
        row[1] = row[1].abs().copysign(if group == 0 { row[0] } else { -row[0] });
    }
    let compute_sign_difference = |values: &Array2<f64>| {
        compute_group_difference(&groups, |row| values[[row, 0]] * values[[row, 1]] > 0.0)
    };
    assert_eq!(compute_sign_difference(&values), 1.0);

    let edges = Vec::from_iter((-7..8).map(|step| f64::from(step) / 8.0));
    let midpoints = Vec::from_iter((-8..8).map(|step| (f64::from(step) + 0.5) / 8.0));
    let levels = Vec::from_iter((0..16).chain([8]));
    let encoders = [(); 2].map(|()| BinEncoder {
        edges: (&edges).into(),
        levels: (&levels).into(),
        values: (&midpoints).into(),
    });
    let group_codes = Vec::from_iter(groups.iter().map(|&group| group.into()));
    let ones = [1.0; ROW_COUNT];
    let first = OnceLock::new();
    run_at_every_level(|| {
        let sample = Sample {
            table: make_table(values.view()),
            groups: &group_codes,
            weights: &ones,
            counts: &ones,
            target_weights: &ones,
            design_effect: 1.0,
            labels: None,
            is_categorical: &[false; 2],
        };
        let fitted = sequential::fit_transport(&sample, &encoders).unwrap();
        let mut out = Array2::zeros((ROW_COUNT, 2));
        let rows = make_rows(&values, &groups, None);
        sequential::repair_sequentially(
            &rows,
            &encoders,
            &fitted,
            UniformSampler::new(0),
            out.view_mut(),
        )
        .unwrap();
        assert!(
            compute_sign_difference(&out) < 0.05,
            "the group difference is {}",
            compute_sign_difference(&out)
        );
        assert_eq!(&out, first.get_or_init(|| out.clone()));
    });
}
