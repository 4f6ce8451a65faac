"""Sparse input gives PrototypeRepresentationLearner the same results as the dense table."""

import tracemalloc

import dask.array
import numpy as np
import oracles
import pytest
import scipy.sparse
import threadpoolctl
from evenhand.preprocessing import PrototypeRepresentationLearner
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from strategies import random_generators

pytestmark = ignore_warnings(*SHORT_FIT_WARNINGS)
FORMATS = [
    getattr(scipy.sparse, f"{name}_{sparse_type}")
    for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
    for sparse_type in ("array", "matrix")
]


def make_learner(prototype_count=3, **options):
    return PrototypeRepresentationLearner(
        prototype_count, **{"random_state": 0, "max_iter": 4, **options}
    )


def make_problem(row_count=60, column_count=12, random=None):
    random = random or np.random.default_rng(0)
    X = random.normal(size=(row_count, column_count)) * (
        random.random((row_count, column_count)) < 0.25
    )
    return X, np.arange(row_count) % 2, np.arange(row_count) % 3


def assert_sparse_matches_dense(X, sparse, y, options=(), atol=1e-8, **inputs):
    expected, actual = (
        make_learner(**dict(options)).fit(table, y, **inputs) for table in (X, sparse)
    )
    assert actual.loss_ == pytest.approx(expected.loss_, rel=atol)
    assert_allclose(actual.transform(X), expected.transform(X), atol=100 * atol)
    for method in (expected.transform, expected.predict_proba):
        assert_allclose(method(sparse), method(X), atol=1e-11)
        assert method(sparse).dtype == method(X).dtype
    assert_array_equal(expected.predict(sparse), expected.predict(X))
    assert expected.score(sparse, y) == expected.score(X, y)


@pytest.mark.parametrize("sparse_type", FORMATS)
def test_sparse_matches_dense_for_each_format_with_sensitive_column(sparse_type):
    X, y, groups = make_problem()
    X[:, 4] = groups
    assert_sparse_matches_dense(X, sparse_type(X), y, {"sensitive_feature_ids": [4]})


@given(
    random_generators, st.integers(6, 400), st.integers(1, 30), st.integers(1, 18), st.booleans()
)
def test_sparse_matches_dense_for_any_shape_and_simd_level(
    simd_level, random, row_count, column_count, prototype_count, is_weighted
):
    X, y, groups = make_problem(row_count, column_count, random)
    X[:, 0] = random.normal(size=row_count) * (random.random(row_count) < 0.95)
    weights = np.r_[np.ones(6), random.integers(0, 3, row_count - 6)] if is_weighted else None
    inputs = {"sensitive_features": groups, "sample_weight": weights}
    assert_sparse_matches_dense(
        X,
        scipy.sparse.csr_array(X),
        y,
        {"prototype_count": prototype_count, "max_iter": 2},
        **inputs,
    )


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_sparse_matches_dense_for_each_dtype(dtype):
    X, y, groups = make_problem()
    X = np.abs(3 * X).astype(dtype)
    assert_sparse_matches_dense(X, scipy.sparse.csr_array(X), y, sensitive_features=groups)


def test_fit_sums_duplicate_unsorted_entries_without_modifying_input():
    X, y, groups = make_problem()
    row_count, column_count = X.shape
    indices = np.tile(np.arange(column_count, dtype=np.int64)[::-1], 2 * row_count)
    values = np.tile(X[:, ::-1] / 2, 2).ravel()
    row_offsets = np.arange(row_count + 1) * 2 * column_count
    sparse = scipy.sparse.csr_array((values.copy(), indices.copy(), row_offsets), X.shape)
    assert_sparse_matches_dense(X, sparse, y, sensitive_features=groups)
    assert_array_equal(sparse.indices, indices)
    assert_array_equal(sparse.data, values)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_matches_dense_for_rows_at_prototypes_and_large_offset(offset):
    X, y, groups = make_problem()
    X = X[np.arange(60) % 7]
    X[:, 1] += offset
    sparse = scipy.sparse.csr_array(X)
    options = {"init": "k-means++", "max_iter": 2}
    assert_sparse_matches_dense(
        X, sparse, y, options, 1e-6 if offset else 1e-8, sensitive_features=groups
    )
    fitted = make_learner(init="k-means++", max_iter=0).fit(sparse, y, sensitive_features=groups)
    expected = oracles.compute_memberships(X, fitted.prototypes_, fitted.alpha_)
    assert_allclose(fitted.transform(sparse), expected, atol=1e-13)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_fit_and_predict_raise_for_non_finite_value(value, message):
    X, y, groups = make_problem()
    fitted = make_learner().fit(X, y, sensitive_features=groups)
    X[5, 7] = value
    for call in (fitted.predict, lambda X: fitted.fit(X, y, sensitive_features=groups)):
        with pytest.raises(ValueError, match=f"Column 7 of X contains {message}.*row 5"):
            call(scipy.sparse.csr_array(X))


def test_transform_raises_for_invalid_column_count_or_index():
    X, y, groups = make_problem()
    fitted = make_learner().fit(X, y, sensitive_features=groups)
    sparse = scipy.sparse.csr_array(X)
    with pytest.raises(ValueError, match="X has 11 features"):
        fitted.transform(sparse[:, 1:])
    sparse.indices[-1] = 12
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        fitted.transform(sparse)


@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_fit_and_predict_do_not_densify_input(init):
    row_count = 40_000  # The dense table would take 6 GB.
    random = np.random.default_rng(0)
    ids = random.integers(10_000, size=(row_count, 2))
    y = np.arange(row_count) % 2
    pipeline = make_pipeline(OneHotEncoder(), make_learner(init=init, fairness_weight=0))
    tracemalloc.start()
    assert pipeline.fit(ids, y).predict(ids).shape == (row_count,)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6


def test_fit_is_identical_across_threads_and_close_on_dask(synchronous_dask):
    X, y, groups = make_problem(9000)
    sparse = scipy.sparse.csr_matrix(X)
    results = []
    for thread_count in (1, 3):
        with threadpoolctl.threadpool_limits(thread_count, user_api="evenhand"):
            results.append(
                make_learner().fit(sparse, y, sensitive_features=groups).transform(sparse)
            )
    assert_array_equal(*results)
    lazy = dask.array.from_array(X, (4000, -1)).map_blocks(scipy.sparse.csr_matrix)
    fitted = make_learner().fit(lazy, y, sensitive_features=groups)
    assert_allclose(fitted.transform(lazy).compute(), results[0], atol=1e-9)
