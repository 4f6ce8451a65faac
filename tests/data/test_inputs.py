"""Results are independent of the container, the dtype and the memory layout."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from evenhand.exceptions import MissingValueWarning
from evenhand.metrics import FairnessMetrics
from evenhand.preprocessing import CorrelationRemover, PrototypeRepresentationLearner
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from strategies import MATRIX_CONTAINERS, VECTOR_CONTAINERS, feature_matrices, random_generators

pytestmark = ignore_warnings(*SHORT_FIT_WARNINGS, MissingValueWarning)


def apply_transformers(X):
    y = np.arange(len(X)) % 2
    learner = PrototypeRepresentationLearner(5, max_iter=2, random_state=0)
    return np.c_[
        CorrelationRemover(sensitive_feature_ids=[1]).fit_transform(X),
        learner.fit_transform(X, y, sensitive_features=y),
    ]


def count_group_sizes(groups):
    row_count = len(next(iter(groups.values())) if isinstance(groups, dict) else groups)
    report = FairnessMetrics(np.ones(row_count), sensitive_features=groups, intersect=True).report(
        None, "count"
    )
    return dict(zip(report["group"].tolist(), report["count"], strict=True))


@given(feature_matrices())
def test_transform_is_independent_of_container_and_layout(X):
    original = X.copy()
    expected = apply_transformers(X)
    for name, container in MATRIX_CONTAINERS.items():
        assert_array_equal(apply_transformers(container(X)), expected, err_msg=name)
    assert_array_equal(X, original)


def test_transform_reads_long_chunks():
    X = np.random.default_rng(0).normal(size=(50_001, 5))
    for name in ("polars in chunks", "arrow", "pandas on arrow"):
        assert_array_equal(apply_transformers(MATRIX_CONTAINERS[name](X)), apply_transformers(X))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", list("?bhiqBHIQefd"))
def test_transform_accepts_every_real_dtype(simd_level, dtype, order):
    X = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 100, (301, 6))
    result = apply_transformers(X.astype(dtype, order))
    assert result.dtype == ("f" if dtype == "f" else "d")
    assert_allclose(result, apply_transformers(X.astype(float)), rtol=1e-6, atol=1e-30)


def test_transform_accepts_mixed_dtypes_and_memory_maps(tmp_path):
    X = np.random.default_rng(0).integers(0, 2, (99, 6))
    dtypes = [bool, "Int8", "boolean", "category", np.float32, "int64[pyarrow]"]
    frame = pd.DataFrame(X).astype(dict(enumerate(dtypes)))
    np.save(tmp_path / "X.npy", X)
    for container in (
        frame,
        pl.DataFrame(X).cast({"column_0": pl.Boolean, "column_2": pl.Decimal(5, 0)}),
        np.load(tmp_path / "X.npy", "r"),
    ):
        assert_array_equal(apply_transformers(container), apply_transformers(X))


POOLS = [["a", "b", "é" * 40, "a\0b", "a\0c"], [-1, 0, 7, 300], [0.5, 2.0, -3.25], [True, False]]


@given(st.sampled_from(POOLS), st.booleans(), random_generators, st.sampled_from([5, 17, 300]))
def test_group_sizes_are_independent_of_the_container(pool, with_missing, rng, row_count):
    choices = pool + [None] * with_missing
    values = [pool[0], *(choices[index] for index in rng.integers(len(choices), size=row_count))]
    expected = {value: values.count(value) for value in set(values) - {None}}
    for name, container in VECTOR_CONTAINERS.items():
        if name != "categorical" or pool is not POOLS[0]:  # pandas itself merges "a\0b" and "a\0c".
            assert count_group_sizes(container(values)) == expected, name


@pytest.mark.parametrize(
    "column",
    [
        np.array(["a", "", "b", "b"] * 9),
        np.ma.array(["a", "z", "b", "b"] * 9, mask=[0, 1, 0, 0] * 9),
        pd.Categorical(["a", "", "b", "b"] * 9, ["unused", "b", "a", ""]),
        pl.Series(["a", None, "b", "b"] * 9, dtype=pl.Categorical),
        pl.Series(["a", None, "b", "b"] * 9, dtype=pl.Enum(["b", "unused", "a"])),
        pa.array(["z"] + ["a", None, "b", "b"] * 9, pa.string_view())[1:],
        [value for _ in range(9) for value in ("a", float("nan"), np.str_("b"), "b")],
    ],
)
def test_group_sizes_are_independent_of_string_and_null_representation(column):
    assert count_group_sizes(column) == {"a": 9, "b": 18}


def test_groups_are_matched_by_value():
    assert count_group_sizes([1, 1.0, True, np.int8(1), "1", 0.0, -0.0] * 3) == {
        0: 6,
        1: 12,
        "1": 3,
    }
    assert count_group_sizes(np.array([0.0, -0.0, np.nan, -np.nan] * 9)) == {0: 18}
    large_integers = [2**60, 2**60 + 1, None]
    for column in (
        pd.array(large_integers),
        pl.Series(large_integers),
        pa.array(large_integers),
        pl.Series(large_integers, dtype=pl.Int128),
        pl.Series(large_integers).cast(pl.Decimal(38, 0)),
    ):
        assert count_group_sizes(column) == {2**60: 1, 2**60 + 1: 1}
    assert count_group_sizes([["a", 1], ["a", 1.0], ["b", None], ["b", 2]]) == {
        ("a", 1): 2,
        ("b", 2): 1,
    }
    assert (
        count_group_sizes(np.arange(70_000) % 300 * 1000)
        == pd.Series(np.arange(70_000) % 300 * 1000).value_counts().to_dict()
    )
