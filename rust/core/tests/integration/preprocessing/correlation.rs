//! Removing linear effects, against Gram-Schmidt.

use evenhand_core::Error;
use evenhand_core::data::codes::Subgroups;
use evenhand_core::preprocessing::correlation::{
    Effects, QrSummary, remove_effects, solve_regression,
};
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use crate::support::{
    assert_close, generate_integers, generate_matrix, generate_uniform, make_codes, make_table,
    run_at_every_level,
};

/// Returns the residuals of `other_columns` under weighted least squares with an intercept, by
/// Gram-Schmidt.
fn compute_residuals(
    predictors: &[Array1<f64>],
    other_columns: ArrayView2<f64>,
    weights: &[f64],
) -> Array2<f64> {
    let weights = Array1::from(weights.to_vec());
    let mut columns = vec![Array1::ones(weights.len())];
    columns.extend_from_slice(predictors);
    columns.extend(other_columns.columns().into_iter().map(|column| column.to_owned()));
    for pivot in 0..=predictors.len() {
        let (basis, rest) = columns[pivot..].split_first_mut().unwrap();
        let weighted = &*basis * &weights;
        let dual = &weighted / weighted.dot(basis);
        for column in rest {
            let slope = dual.dot(column);
            column.scaled_add(-slope, basis);
        }
    }
    Array2::from_shape_fn(other_columns.dim(), |(row, other)| {
        columns[1 + predictors.len() + other][row]
    })
}

fn check_projection(
    values: ArrayView2<f64>,
    sensitive_count: usize,
    groups: u8,
    is_weighted: bool,
) {
    let row_count = values.nrows();
    let other_columns = values.slice(s![.., sensitive_count..]);
    let group = generate_integers(2, row_count, groups);
    let weights = if is_weighted { generate_uniform(3, row_count) } else { vec![1.0; row_count] };
    let mut predictors =
        Vec::from_iter((0..sensitive_count).map(|index| values.column(index).to_owned()));
    let indicator = |code| group.iter().map(|&row_code| f64::from(row_code == code)).collect();
    predictors.extend((1..groups).map(indicator));
    // The remover keeps each column's mean.
    let means = Array1::from(weights.clone()).dot(&other_columns) / weights.iter().sum::<f64>();
    let expected = compute_residuals(&predictors, other_columns, &weights) + means;

    let table = make_table(values);
    let categories = [make_codes(&group, groups.into())];
    let subgroups = Subgroups(if groups > 1 { &categories } else { &[] });
    let one_hot = Array2::eye(groups.into());
    let indicators = one_hot.slice(s![.., 1..]);
    run_at_every_level(|| {
        let summary = QrSummary::from_table(
            &table,
            sensitive_count,
            subgroups,
            is_weighted.then_some(&weights),
        )
        .unwrap();
        let solution = solve_regression(&summary, indicators).unwrap();
        let beta =
            ArrayView2::from_shape((predictors.len(), other_columns.ncols()), &solution.beta);
        let (slopes, steps) = beta.unwrap().split_at(Axis(0), sensitive_count);
        let (mean, indicator_means) = solution.mean.split_at(sensitive_count);
        let offsets = (&indicators - &Array1::from(indicator_means.to_vec())).dot(&steps);
        let slopes = Vec::from_iter(slopes.t().iter().copied());
        let effects = Effects { mean, slopes: &slopes, offsets: &[(categories[0], offsets.t())] };
        let mut actual = Array2::zeros(other_columns.dim());
        remove_effects(&table, &effects, actual.view_mut()).unwrap();
        assert_close(&actual, &expected, 1e-11);
    });
}

#[test]
fn remove_effects_matches_least_squares_residuals() {
    for (row_count, sensitive_count, width) in
        [(21, 1, 2), (203, 3, 10), (601, 13, 30), (8400, 2, 5)]
    {
        let c_order = generate_matrix(0, row_count, width) + 3.0;
        let transposed = generate_matrix(1, width, row_count);
        for (groups, is_weighted) in [(1, false), (1, true), (3, false), (3, true)] {
            check_projection(c_order.view(), sensitive_count, groups, is_weighted);
            check_projection(transposed.t(), sensitive_count, groups, is_weighted);
        }
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow unless optimized")]
fn remove_effects_handles_hundreds_of_sensitive_columns() {
    check_projection(generate_matrix(0, 531, 262).view(), 257, 1, false);
}

#[test]
fn summary_rejects_nan_in_any_lane() {
    run_at_every_level(|| {
        for position in ndarray::indices((19, 5)) {
            let mut values = generate_matrix(0, 19, 5);
            values[position] = f64::NAN;
            let summary =
                QrSummary::from_table(&make_table(values.view()), 2, Subgroups(&[]), None);
            assert_eq!(summary.err(), Some(Error::NonFinite));
        }
    });
}
