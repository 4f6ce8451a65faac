//! The prototype kernels against naive loops, at every instruction set.

use evenhand_core::Error;
use evenhand_core::preprocessing::prototypes::{
    CsrMatrix, DatasetTotals, Features, OutputKind, PackedDataset, Parameters, PrototypeLoss,
    map_rows, reconstruct,
};
use ndarray::{Array1, Array2, ArrayView2, Axis, aview1};

use crate::support::{
    assert_close, generate_integers, generate_matrix, generate_uniform, make_codes, make_table,
    run_at_every_level,
};

/// Rows, features and prototypes.
const SHAPES: [(usize, usize, usize); 3] = [(13, 1, 2), (67, 6, 5), (1100, 3, 9)];

fn generate_half_sparse(row_count: usize, feature_count: usize) -> Array2<f64> {
    generate_matrix(0, row_count, feature_count)
        .mapv(|value| if value.abs() < 0.5 { 0.0 } else { value })
}

fn check_dense_and_sparse(values: &Array2<f64>, check: impl Fn(&Features)) {
    check(&Features::Dense(make_table(values.view())));
    let entries = || values.indexed_iter().filter(|&(_, &value)| value != 0.0);
    let (columns, nonzero_values): (Vec<u32>, Vec<f64>) =
        entries().map(|((_, column), &value)| (column as u32, value)).unzip();
    let rows = Vec::from_iter(entries().map(|((row, _), _)| row));
    let starts =
        Vec::from_iter((0..=values.nrows()).map(|index| rows.partition_point(|&row| row < index)));
    let all = Vec::from_iter(0..values.ncols());
    check(&Features::Sparse(
        CsrMatrix::new(&starts, (&columns, &nonzero_values), all.len(), &all).unwrap(),
    ));
}

fn compute_expected_memberships(
    values: &Array2<f64>,
    Parameters { prototypes, coef, alpha }: Parameters,
) -> Array2<f64> {
    let similarities = Array2::from_shape_fn((values.nrows(), coef.len()), |(row, k)| {
        let square = |j| alpha[j] * (values[[row, j]] - prototypes[k * alpha.len() + j]).powi(2);
        (-(0..alpha.len()).map(square).sum::<f64>().sqrt()).exp()
    });
    &similarities / &similarities.sum_axis(Axis(1)).insert_axis(Axis(1))
}

#[test]
fn map_rows_matches_a_softmax_of_distances() {
    run_at_every_level(|| {
        for (row_count, feature_count, prototype_count) in SHAPES {
            let mut values = generate_half_sparse(row_count, feature_count);
            let point = generate_uniform(1, prototype_count * (feature_count + 1) + feature_count);
            let parameters = Parameters::from_point(&point, feature_count);
            let expected = compute_expected_memberships(&values, parameters);
            let map_features = |features: &Features, output_kind, width| {
                let mut out = Array2::zeros((row_count, width));
                map_rows(features, parameters, output_kind, out.view_mut()).map(|()| out)
            };
            check_dense_and_sparse(&values, |features| {
                let classes = map_features(features, OutputKind::Probabilities, 2).unwrap();
                assert_close(
                    &map_features(features, OutputKind::Memberships, prototype_count).unwrap(),
                    &expected,
                    1e-14,
                );
                assert_close(classes.column(1), &expected.dot(&aview1(parameters.coef)), 1e-14);
            });

            let by_feature = generate_matrix(2, feature_count, prototype_count);
            let mut reconstructed = values.clone();
            reconstruct(
                &make_table(expected.view()),
                by_feature.as_slice().unwrap(),
                reconstructed.view_mut(),
            )
            .unwrap();
            assert_close(&reconstructed, &expected.dot(&by_feature.t()), 1e-14);

            // Instruction sets differ in what their minimum and maximum do with NaN.
            values[[row_count / 2, 0]] = f64::NAN;
            check_dense_and_sparse(&values, |features| {
                assert_eq!(
                    map_features(features, OutputKind::Probabilities, 2),
                    Err(Error::NonFinite)
                );
            });
        }
    });
}

#[test]
fn loss_matches_naive_objective_and_finite_differences() {
    const TERM_WEIGHTS: [f64; 3] = [0.3, 1.0, 5.0];
    for (row_count, feature_count, prototype_count) in SHAPES {
        let values = generate_half_sparse(row_count, feature_count);
        let weights = Array1::from(generate_uniform(1, row_count));
        let groups = generate_integers(2, row_count, 2);
        let labels = generate_integers(3, row_count, 2);
        let get_group_weights =
            |group| &weights * &aview1(&groups).mapv(|row_group| f64::from(row_group == group));
        let objective = |point: &[f64]| {
            let parameters = Parameters::from_point(point, feature_count);
            let memberships = compute_expected_memberships(&values, parameters);
            let prototypes =
                ArrayView2::from_shape((prototype_count, feature_count), parameters.prototypes);
            let errors = (memberships.dot(&prototypes.unwrap()) - &values).pow2().sum_axis(Axis(1));
            let first_class = aview1(&labels).mapv(|label| f64::from(label == 0));
            let log_losses = -(memberships.dot(&aview1(parameters.coef)) - first_class).abs().ln();
            let [first, second] = [0, 1].map(|group| {
                get_group_weights(group).dot(&memberships) / get_group_weights(group).sum()
            });
            let mean = |by_row: Array1<f64>| weights.dot(&by_row) / weights.sum();
            let terms = [
                mean(errors),
                mean(log_losses),
                (first - second).abs().sum() / prototype_count as f64,
            ];
            aview1(&terms).dot(&aview1(&TERM_WEIGHTS))
        };
        let point = generate_uniform(4, prototype_count * (feature_count + 1) + feature_count);
        let evaluate_perturbed = |index: usize, step: f64| {
            let mut point = point.clone();
            point[index] += step;
            objective(&point)
        };
        let gradient = Vec::from_iter((0..point.len()).map(|index| {
            (evaluate_perturbed(index, 1e-6) - evaluate_perturbed(index, -1e-6)) / 2e-6
        }));

        let group_weights = vec![get_group_weights(0).sum(), get_group_weights(1).sum(), 0.0];
        let totals = DatasetTotals { feature_count, group_weights, base_rate: 0.5 };
        let center = vec![0.0; feature_count];
        let columns = [make_codes(&groups, 3), make_codes(&labels, 2)];
        run_at_every_level(|| {
            check_dense_and_sparse(&values, |features| {
                let packed =
                    PackedDataset::new(features, &center, columns, weights.as_slice()).unwrap();
                let actual = PrototypeLoss::new(&packed, &totals, TERM_WEIGHTS)
                    .evaluate(&point, 0.0)
                    .unwrap();
                assert_close([&actual.loss], [&objective(&point)], 1e-13);
                assert_close(&actual.gradient, &gradient, 1e-7);
            });
        });
    }
}
