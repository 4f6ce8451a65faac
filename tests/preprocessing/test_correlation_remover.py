"""CorrelationRemover."""

import itertools

import fairlearn.preprocessing
import numpy as np
import pandas as pd
import polars as pl
import pytest
from evenhand.exceptions import MissingValueWarning
from evenhand.preprocessing import CorrelationRemover
from expected_warnings import ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from strategies import feature_matrices, random_generators

RANDOM = np.random.default_rng(0)


def make_remover(*ids, **options):
    return CorrelationRemover(sensitive_feature_ids=list(ids), **options)


def assert_close_by_column(actual, expected, tolerance=1e-9):
    scale = np.abs(expected).max(axis=0) + 1e-300
    assert_allclose(actual / scale, expected / scale, rtol=0, atol=tolerance)


@st.composite
def problems(draw):
    """Draw a table and the indices of its sensitive columns."""
    X = draw(feature_matrices())
    sensitive_count = draw(st.integers(0, min(X.shape[1] - 1, 4)))
    return X, draw(st.permutations(range(X.shape[1])))[:sensitive_count]


@given(problems(), st.floats(0, 1))
def test_correlation_remover_matches_fairlearn_at_every_simd_level(simd_level, problem, alpha):
    X, ids = problem
    remover = make_remover(*ids, alpha=alpha).fit(X)
    reference = fairlearn.preprocessing.CorrelationRemover(
        sensitive_feature_ids=ids, alpha=alpha
    ).fit(X)
    assert_close_by_column(remover.transform(X), reference.transform(X))
    assert_allclose(remover.beta_, reference.beta_, rtol=1e-7, atol=1e-9)
    assert_allclose(remover.sensitive_mean_, reference.sensitive_mean_, atol=1e-12)
    assert remover.lookup_ == reference.lookup_


@given(problems(), random_generators)
def test_transform_removes_weighted_correlation(problem, random):
    X, ids = problem
    weights = random.exponential(size=len(X))
    output = make_remover(*ids).fit(X, sample_weight=weights).transform(X)
    covariance = np.atleast_2d(np.cov(np.c_[X[:, ids], output].T, aweights=weights))
    assert np.abs(covariance[: len(ids), len(ids) :]).max(initial=0) < 1e-9


@given(problems(), st.floats(-1, 2))
def test_transform_is_linear_in_alpha(problem, alpha):
    X, ids = problem
    expected = alpha * make_remover(*ids).fit_transform(X) + (1 - alpha) * np.delete(X, ids, axis=1)
    assert_close_by_column(make_remover(*ids, alpha=alpha).fit_transform(X), expected)


@given(problems(), random_generators)
def test_fit_with_integer_weights_equals_fit_on_shuffled_repeated_rows(problem, random):
    X, ids = problem
    repeats = np.r_[np.ones(6, int), random.integers(0, 4, len(X) - 6)]
    repeated = random.permutation(np.repeat(X, repeats, axis=0))
    weighted = make_remover(*ids).fit(X, sample_weight=repeats)
    assert_close_by_column(weighted.transform(X), make_remover(*ids).fit(repeated).transform(X))


@ignore_warnings(MissingValueWarning)
@given(feature_matrices(rows=st.integers(40, 3000)), random_generators, st.integers(1, 6))
def test_partial_fit_on_categories_equals_fit_on_one_hot_columns(X, random, batch_count):
    first = np.sort(random.choice(["a", "b", "c", ""], len(X)))  # Sorted, so batches add groups.
    second = pd.Categorical(random.integers(0, 2, len(X)))
    frame = pd.DataFrame(X).add_prefix("x").assign(first=first, second=second)
    weights = random.integers(1, 4, len(X))
    one_hot = pd.get_dummies(frame, dtype=float)
    ids = ["x0", *one_hot.columns[X.shape[1] :]]
    expected = make_remover(*ids).fit(one_hot, sample_weight=weights).transform(one_hot)

    batched = make_remover("first", "x0", "second")
    for start, stop in itertools.pairwise(np.linspace(0, len(X), batch_count + 1, dtype=int)):
        batched.partial_fit(frame[start:stop], sample_weight=weights[start:stop])
    assert_close_by_column(batched.transform(frame), expected)


def test_fit_transform_matches_fairlearn_on_full_one_hot_encoding(adult):
    X = pd.get_dummies(adult[["age", "fnlwgt", "race", "sex"]], dtype=float)
    ids = list(X.columns[2:])
    expected = fairlearn.preprocessing.CorrelationRemover(sensitive_feature_ids=ids).fit_transform(
        X
    )
    assert_close_by_column(make_remover(*ids).fit_transform(X), expected)
    assert_close_by_column(
        make_remover("race", "sex").fit_transform(adult[["age", "fnlwgt", "race", "sex"]]), expected
    )


@pytest.mark.parametrize("alpha", [1, 0.5])
def test_transform_matches_fairlearn_on_diabetes_example(external_data, alpha):
    data = external_data.read_table("diabetes.csv.gz")[
        ["race", "time_in_hospital", "had_inpatient_days", "medicare"]
    ]
    X = pd.get_dummies(data.astype({"had_inpatient_days": "category", "medicare": "category"}))
    X = X[["time_in_hospital", "race_AfricanAmerican", "had_inpatient_days_True", "medicare_True"]]
    options = {"sensitive_feature_ids": ["race_AfricanAmerican"], "alpha": alpha}
    remover = CorrelationRemover(**options)
    reference = fairlearn.preprocessing.CorrelationRemover(**options)
    assert repr(remover.fit(X)) == repr(reference.fit(X))
    assert_close_by_column(remover.transform(X), reference.transform(X))


@pytest.mark.parametrize("ulp_count", [0, 1])
def test_fit_transform_is_identity_for_constant_sensitive_column(ulp_count):
    constant = 0.1 + np.spacing(0.1) * ulp_count * RANDOM.integers(0, 2, 1000)
    X = np.c_[constant, RANDOM.normal(5, 1, (1000, 2))]
    assert_array_equal(make_remover(0).fit_transform(X), X[:, 1:])


def test_fit_transform_equalizes_group_means_for_float32_one_hot_columns():
    group = RANDOM.integers(0, 3, 100_000)
    X = np.c_[np.eye(3)[group], 5 + group + RANDOM.normal(size=len(group))].astype(np.float32)
    output = make_remover(0, 1, 2).fit_transform(X)
    assert output.dtype == np.float32
    assert np.ptp([output[group == code].mean(dtype=float) for code in range(3)]) < 1e-6


@pytest.mark.parametrize(("scale", "offset"), [(1e12, 0), (1e-200, 0), (1e200, 0), (1e3, 1.7e12)])
def test_fit_transform_is_independent_of_sensitive_column_scale(scale, offset):
    flag = RANDOM.integers(0, 2, 100_000)
    other = RANDOM.normal(size=100_000)
    z = flag + other + RANDOM.normal(size=100_000)
    output = make_remover(0, 1).fit_transform(np.c_[other * scale + offset, flag, z])
    assert np.abs(np.corrcoef([output[:, 0], flag, other])[0, 1:]).max() < 1e-7


def test_fit_transform_ignores_collinear_sensitive_column():
    seconds = 1.7e9 + RANDOM.uniform(0, 100, 5000)
    z = seconds - 1.7e9 + RANDOM.normal(size=5000)
    actual = make_remover(0, 1).fit_transform(np.c_[seconds, seconds / 3600, z])
    assert_allclose(actual, make_remover(0).fit_transform(np.c_[seconds, z]), atol=1e-5)


def test_transform_accepts_missing_category_and_raises_for_unknown():
    frame = pl.DataFrame({"g": ["b", None, "a", "", "a", "b"], "z": [1.0, 10, 4, 12, 6, 3]})
    with pytest.warns(MissingValueWarning, match="missing in 2 rows"):
        fitted = make_remover("g").fit(frame)
    assert fitted.categories_ == [["a", "b", None]]
    assert_allclose(fitted.transform(frame).ravel(), [5, 5, 5, 7, 7, 7])
    with pytest.raises(
        ValueError, match=r"Column 'g'.*unknown categories \['?c|unknown categories 'c'"
    ):
        fitted.transform(pl.DataFrame({"g": ["c"], "z": [1.0]}))
    with pytest.raises(ValueError, match="unknown categories None"):
        make_remover("g").fit(frame[[0, 2]]).transform(frame)


def test_fit_excludes_category_of_zero_weight():
    frame = pd.DataFrame({"g": list("aabbc"), "z": [1.0, 2, 3, 4, 1e300]})
    assert make_remover("g").fit(frame, sample_weight=[1, 1, 1, 1, 0]).categories_ == [["a", "b"]]


def test_transform_matches_integer_column_names_and_checks_their_order():
    frame = pd.DataFrame(RANDOM.normal(size=(20, 3)), columns=[2, 1, 0])
    fitted = make_remover(0).fit(frame)
    assert_allclose(fitted.transform(frame), make_remover(2).fit_transform(frame.to_numpy()))
    with pytest.raises(ValueError, match="fit had 2, 1, 0"):
        fitted.transform(frame[[0, 1, 2]])


def test_transform_accepts_empty_and_one_row_shapes():
    X = RANDOM.normal(size=(5, 2))
    assert make_remover(0, 1).fit_transform(X).shape == (5, 0)
    assert make_remover(0).fit(X).transform(X[:0]).shape == (0, 1)
    assert_array_equal(make_remover(0).fit_transform(X[:1]), X[:1, 1:])
    assert make_remover("g").fit_transform(pd.DataFrame({"g": list("ab")})).shape == (2, 0)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "Polars"])
def test_fit_transform_keeps_order_of_columns_with_interleaved_dtypes(convert):
    X = np.random.default_rng(0).integers(99, size=(50, 6))
    frame = pd.DataFrame(X).astype({0: float, 2: np.float32, 3: np.uint8, 5: float}).add_prefix("x")
    remover = CorrelationRemover(sensitive_feature_ids=[4, 2])
    assert_allclose(remover.fit_transform(convert(frame)), remover.fit_transform(X))
