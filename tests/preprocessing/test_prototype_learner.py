"""PrototypeRepresentationLearner on dense input."""

import warnings

import fairlearn.preprocessing
import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.sparse
from evenhand.exceptions import (
    ConstantPredictionWarning,
    ConvergenceWarning,
    IgnoredParameterWarning,
)
from evenhand.preprocessing import PrototypeRepresentationLearner
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from numpy_prototypes import NumpyPrototypeObjective
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from strategies import feature_matrices, random_generators

pytestmark = ignore_warnings(*SHORT_FIT_WARNINGS)
NUMERIC_COLUMNS = ["fnlwgt", "capital-gain", "capital-loss", "hours-per-week", "age"]


def make_learner(*args, **options):
    return PrototypeRepresentationLearner(*args, **{"random_state": 0, **options})


def compute_expected_terms(fitted, X, y, groups):
    parameters = fitted.prototypes_, fitted.coef_, fitted.alpha_
    return oracles.compute_prototype_terms(X, y, groups, np.ones(len(X)), *parameters)


@pytest.fixture(scope="module")
def sample(adult):
    rows = adult[:2000]
    X = scale(rows[["education-num", *NUMERIC_COLUMNS]].to_numpy(float))
    return X, (rows["class"] == ">50K").to_numpy(int), (rows["sex"] == "Male").to_numpy(int)


@pytest.mark.parametrize(
    ("has_labels", "has_many_groups"), [(True, False), (False, False), (True, True)]
)
def test_fit_matches_fairlearn_on_adult_example(adult, has_labels, has_many_groups):
    groups = adult["race"].cat.codes if has_many_groups else adult["race"] == "White"
    X, X_test, y, _, groups, _ = train_test_split(
        scale(adult[NUMERIC_COLUMNS]),
        adult["class"] == ">50K",
        groups,
        test_size=0.3,
        random_state=42,
    )
    rows = slice(5000 if has_many_groups or not has_labels else None)
    X, y, groups = (array[rows] for array in (X, y, groups))
    options = {"n_prototypes": 4, "reconstruct_weight": 1.0, "max_iter": 10, "random_state": 0}
    learner = make_learner(**options)
    reference = fairlearn.preprocessing.PrototypeRepresentationLearner(**options)
    for model in (learner, reference):
        model.fit(X, y if has_labels else None, sensitive_features=groups)
    expected = compute_expected_terms(reference, X, y.to_numpy(), groups.to_numpy(int)) @ [
        1,
        has_labels,
        1,
    ]
    assert learner.loss_ == pytest.approx(expected, abs=1e-4)
    assert repr(clone(learner).set_params(reconstruct_weight="auto")) == repr(reference)
    assert learner.n_iter_ == reference.n_iter_
    assert_allclose(learner.transform(X_test), reference.transform(X_test), atol=0.01)
    if has_labels:
        assert np.mean(learner.predict(X_test) == reference.predict(X_test)) > 0.999
        assert learner.classes_.dtype == reference.classes_.dtype


@given(feature_matrices(), st.integers(1, 9), random_generators)
def test_transform_is_softmax_of_distances(simd_level, X, prototype_count, random):
    y = np.arange(len(X)) % 2
    groups = np.r_[0, 1, random.integers(0, 3, len(X) - 2)]
    fitted = make_learner(prototype_count, max_iter=3).fit(X, y, sensitive_features=groups)
    memberships = fitted.transform(X)
    assert_allclose(
        memberships, oracles.compute_memberships(X, fitted.prototypes_, fitted.alpha_), atol=1e-9
    )
    assert_allclose(memberships.sum(axis=1), 1, rtol=1e-14)
    assert_allclose(
        fitted.predict_proba(X),
        np.c_[1 - memberships @ fitted.coef_, memberships @ fitted.coef_],
        atol=1e-14,
    )
    assert_array_equal(fitted.predict(X), fitted.predict_proba(X)[:, 1] > 0.5)
    assert_allclose(fitted.inverse_transform(memberships), memberships @ fitted.prototypes_)


def test_inverse_transform_raises_for_invalid_memberships():
    X = np.random.default_rng(0).normal(size=(40, 3))
    fitted = make_learner(2, max_iter=3).fit(X, X[:, 0] > 0, sensitive_features=X[:, 1] > 0)
    with pytest.raises(ValueError, match=r"Column 1 of X contains NaN .* row 2"):
        fitted.inverse_transform([[1, 0], [0, 1], [0, np.nan]])
    with pytest.raises(ValueError, match="3 columns, not one for each prototype"):
        fitted.inverse_transform(X)


@given(feature_matrices(), random_generators)
def test_fit_with_integer_weights_equals_fit_on_shuffled_repeated_rows(X, random):
    X = scale(X)
    y = np.arange(len(X)) % 2
    groups = np.r_[0, 1, random.integers(0, 3, len(X) - 2)]
    repeats = np.r_[1, 1, random.integers(0, 4, len(X) - 2)]
    rows = random.permutation(np.repeat(np.arange(len(X)), repeats))
    weighted = make_learner(3, max_iter=2).fit(
        X, y, sensitive_features=groups, sample_weight=repeats
    )
    repeated = make_learner(3, max_iter=2).fit(X[rows], y[rows], sensitive_features=groups[rows])
    assert weighted.loss_ == pytest.approx(repeated.loss_, rel=1e-6)


@pytest.mark.parametrize("weights", [(0.1, 1, 10), (0.01, 1, 50)])
def test_fit_improves_on_baseline_optimizer_and_reports_exact_objective(sample, weights):
    X, y, groups = sample
    improvements = []
    for seed in range(3):
        fitted = make_learner(4, *weights, random_state=seed).fit(X, y, sensitive_features=groups)
        terms = compute_expected_terms(fitted, X, y, groups)
        assert_allclose(list(fitted.loss_terms_.values()), terms, atol=1e-9)
        assert fitted.loss_ == pytest.approx(terms @ weights, abs=1e-8)
        assert fitted.loss_curve_[-1] == fitted.loss_
        assert len(fitted.loss_curve_) == fitted.n_iter_ <= 1000
        assert np.all(np.diff(fitted.loss_curve_) <= 0)
        improvements.append(
            1 - fitted.loss_ / NumpyPrototypeObjective(X, y, groups, 4, weights).fit(seed).fun
        )
    assert np.mean(improvements) > 0.05


@pytest.mark.parametrize("max_iter", [1, 5, 20, 41, 42, 43, 44, 45, 80])
def test_max_iter_bounds_all_stages_and_warns_if_reached(sample, max_iter):
    X, y, groups = sample
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = make_learner(4, 0.01, 1, 50, max_iter=max_iter).fit(
            X, y, sensitive_features=groups
        )
    assert fitted.n_iter_ <= max_iter
    assert any(warning.category is ConvergenceWarning for warning in caught) == (
        fitted.n_iter_ == max_iter
    )


def test_fit_with_huge_fairness_weight_is_no_worse_than_constant_model(sample):
    X, y, groups = sample
    constant = X.shape[1] - y.mean() * np.log(y.mean()) - (1 - y.mean()) * np.log(1 - y.mean())
    assert make_learner(4, 1, 1, 1e9).fit(X, y, sensitive_features=groups).loss_ <= constant + 1e-9


def test_n_init_and_warm_start_lower_loss(sample):
    X, y, groups = sample
    losses = [
        make_learner(4, max_iter=5, n_init=n_init).fit(X, y, sensitive_features=groups).loss_
        for n_init in (1, 2, 8)
    ]
    assert losses[0] >= losses[1] >= losses[2] < losses[0]
    warm = make_learner(4, max_iter=5, warm_start=True).fit(X, y, sensitive_features=groups)
    assert warm.fit(X, y, sensitive_features=groups).loss_ < losses[0]
    with pytest.raises(ValueError, match="same n_prototypes"):
        warm.set_params(n_prototypes=5).fit(X, y, sensitive_features=groups)


@pytest.mark.parametrize("init", ["random", "k-means++"])
@pytest.mark.parametrize(
    "case",
    [
        "unscaled",
        "duplicates",
        "constant",
        "large offset",
        "few rows",
        "one-row group",
        "all equal",
    ],
)
def test_fit_gives_finite_results_on_degenerate_data(adult, sample, case, init):
    X, y, groups = (array[:300] for array in sample)
    X, y, groups = {
        "unscaled": (adult[NUMERIC_COLUMNS][:300], y, groups),
        "duplicates": (np.repeat(X[:3], 100, axis=0), y, groups),
        "constant": (np.c_[X, np.full(300, 7.0)], y, groups),
        "large offset": (X + 1e9, y, groups),
        "few rows": (X[:3], [0, 1, 0], [0, 1, 1]),
        "one-row group": (X, y, np.arange(300) == 0),
        "all equal": (np.ones((300, 2)), y, groups),
    }[case]
    fitted = make_learner(6, init=init).fit(X, y, sensitive_features=groups)
    results = [
        fitted.loss_,
        fitted.prototypes_,
        fitted.alpha_,
        fitted.transform(X),
        fitted.predict_proba(X),
    ]
    assert all(np.isfinite(result).all() for result in results)


def test_kmeans_init_is_translation_invariant(sample):
    X, y, groups = sample
    centered, shifted = (
        make_learner(4, 1.0, init="k-means++").fit(X + offset, y, sensitive_features=groups)
        for offset in (0, 1e9)
    )
    assert shifted.loss_ == pytest.approx(centered.loss_, rel=0.01)
    assert compute_expected_terms(shifted, X + 1e9, y, groups).sum() == pytest.approx(
        shifted.loss_, rel=1e-5
    )


@pytest.mark.parametrize(
    ("weights", "advice"),
    [
        ((100, 1, 1), "reconstruction term dominates: lower reconstruct_weight"),
        ((0.01, 1, 1e6), "fairness term dominates: lower fairness_weight"),
    ],
)
def test_fit_warns_with_cause_of_constant_predictions(sample, weights, advice):
    X, y, groups = sample
    if weights[2] > 1:
        groups = y
    else:
        X = np.c_[X, 10 * np.random.default_rng(0).normal(size=len(X))]
    with pytest.warns(ConstantPredictionWarning, match=f"one class for nearly every row.*{advice}"):
        make_learner(2, *weights).fit(X, y, sensitive_features=groups)


def test_verbose_fit_shows_progress_bar_without_warnings(sample, capsys):
    X, y, groups = sample
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fitted = make_learner(4, 0.01, verbose=1).fit(X, y, sensitive_features=groups)
    assert f"{fitted.n_iter_}/{fitted.n_iter_}" in capsys.readouterr().err


def test_fit_drops_loss_terms_without_groups_or_labels(sample):
    X, y, groups = sample
    with pytest.warns(IgnoredParameterWarning, match="fairness term is dropped"):
        assert make_learner(max_iter=5).fit(X, y).loss_terms_["fairness"] == 0
    unlabelled = make_learner(max_iter=5).fit(X, sensitive_features=groups)
    assert unlabelled.classes_ is None
    assert unlabelled.loss_ == pytest.approx(sum(unlabelled.loss_terms_.values()))
    with pytest.raises(ValueError, match="fitted without y"):
        unlabelled.predict(X)
    with pytest.raises(ValueError, match="missing label, in 1 row"):
        make_learner().fit(X, [None, *y[1:]], sensitive_features=groups)


def test_fit_excludes_sensitive_columns_from_features(sample):
    X, y, groups = sample
    frame = pd.DataFrame(X).add_prefix("x")
    frame.insert(2, "sex", np.where(groups, "m", "f"))
    named = make_learner(max_iter=10, sensitive_feature_ids=["sex"]).fit(frame, y)
    assert_allclose(
        named.transform(frame),
        make_learner(max_iter=10).fit(X, y, sensitive_features=groups).transform(X),
    )
    with pytest.raises(ValueError, match="not both"):
        named.fit(frame, y, sensitive_features=groups)


def test_default_weights_exceed_majority_class_accuracy_on_adult(adult):
    X, X_test, y, y_test, groups, _ = train_test_split(
        scale(adult[NUMERIC_COLUMNS]),
        adult["class"] == ">50K",
        adult["race"] == "White",
        test_size=0.3,
        random_state=42,
    )
    assert make_learner(4).fit(X, y, sensitive_features=groups).score(X_test, y_test) > 0.8


@pytest.mark.parametrize("container", ["dense", "sparse", "dask"])
def test_auto_reconstruct_weight_divides_by_weighted_variance(sample, container, convert_to_dask):
    X, y, groups = sample
    X = X * np.arange(1, 7) + 5
    weights = np.random.default_rng(0).integers(3, size=len(X)) * 0.7
    variance = np.cov(X.T, aweights=weights, bias=True).trace()
    convert = {
        "dense": np.asarray,
        "sparse": scipy.sparse.csr_array,
        "dask": lambda X: convert_to_dask(pd.DataFrame(X)),
    }[container]
    fitted = make_learner(max_iter=2).fit(
        convert(X), y, sensitive_features=groups, sample_weight=weights
    )
    assert fitted.loss_ == pytest.approx(
        np.dot([*fitted.loss_terms_.values()], [0.1 / variance, 1, 1])
    )
    assert fitted.reconstruct_weight == "auto"


@pytest.mark.parametrize("case", ["no labels", "no target weight", "constant features"])
def test_auto_reconstruct_weight_is_otherwise_one(sample, case):
    X, y, groups = sample
    X = np.full_like(X, 0.1) if case == "constant features" else X
    y = None if case == "no labels" else y
    options = {"max_iter": 3, "target_weight": float(case != "no target weight")}
    actual, expected = (
        make_learner(2, weight, **options).fit(X, y, sensitive_features=groups)
        for weight in ("auto", 1)
    )
    assert_array_equal(actual.prototypes_, expected.prototypes_)


def test_fit_raises_for_unknown_reconstruct_weight(sample):
    with pytest.raises(ValueError, match="reconstruct_weight must be a number or 'auto'"):
        make_learner(reconstruct_weight="balanced").fit(*sample[:2])
