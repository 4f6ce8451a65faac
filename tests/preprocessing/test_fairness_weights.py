"""fairness_weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from datasets import APPLICANTS
from entry_points import compute_to_numpy
from evenhand.exceptions import EmptySubgroupWarning, MissingValueWarning
from evenhand.preprocessing import fairness_weights
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

Y = [1, 1, 1, 0, 1, 0, 0, 0]
GROUPS = list("aaaabbbb")
EXPECTED = np.array([2, 2, 2, 6, 6, 2, 2, 2]) / 3


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_fairness_weights_match_worked_example(convert):
    assert_allclose(fairness_weights(convert(Y), sensitive_features=convert(GROUPS)), EXPECTED)


@given(st.integers(1, 5), st.integers(1, 4), st.integers(0, 99), st.booleans())
def test_fairness_weights_make_group_and_label_independent_and_keep_totals(
    group_count, class_count, seed, is_weighted
):
    random = np.random.default_rng(seed)
    subgroups = np.repeat(
        np.arange(group_count * class_count), random.integers(1, 9, group_count * class_count)
    )
    sample_weight = random.random(len(subgroups)) if is_weighted else None
    groups, y = np.divmod(subgroups, class_count)
    weights = fairness_weights(y, sensitive_features=groups, sample_weight=sample_weight)
    before, after = (
        np.bincount(subgroups, row_weights).reshape(group_count, -1)
        for row_weights in (sample_weight, weights)
    )
    assert_allclose(after, np.outer(before.sum(axis=1), before.sum(axis=0)) / before.sum())


def test_fairness_weights_match_aif360():
    pytest.importorskip("aif360", reason="AIF360 is among the benchmarks' requirements")
    from aif360_adapters import compute_aif360_weights, make_aif360_dataset

    expected = compute_aif360_weights(
        make_aif360_dataset(APPLICANTS[["a"]], (APPLICANTS["sex"] == "Male") * 1, APPLICANTS["y"])
    )
    assert_allclose(
        fairness_weights(APPLICANTS["y"], sensitive_features=APPLICANTS["sex"]), expected
    )


def test_fairness_weights_combine_several_sensitive_columns(convert_container):
    rows = convert_container(APPLICANTS)
    weights = fairness_weights(
        rows["y"], sensitive_features=rows[["sex", "decision"]], sample_weight=rows["score"]
    )
    combined = APPLICANTS["sex"] + APPLICANTS["decision"].astype(str)
    expected = fairness_weights(
        APPLICANTS["y"], sensitive_features=combined, sample_weight=APPLICANTS["score"]
    )
    assert_allclose(compute_to_numpy(weights), expected)


def test_fairness_weights_accept_in_memory_labels_with_lazy_groups(convert_to_dask):
    weights = fairness_weights(
        APPLICANTS["y"].to_numpy(), sensitive_features=convert_to_dask(APPLICANTS)["sex"]
    )
    assert_allclose(
        weights.compute(), fairness_weights(APPLICANTS["y"], sensitive_features=APPLICANTS["sex"])
    )


def test_fairness_weights_keep_weight_of_row_with_missing_group_or_label():
    with pytest.warns(MissingValueWarning, match="missing in 2 rows"):
        weights = fairness_weights(
            [*Y, None, 1, 1],
            sensitive_features=[*GROUPS, "a", None, "c"],
            sample_weight=[1] * 8 + [5, 7, 0],
        )
    assert_allclose(weights, [*EXPECTED, 5, 7, 0])


def test_fairness_weights_warn_for_empty_subgroup():
    with pytest.warns(EmptySubgroupWarning, match=r"No weights can.*\('b', 0\)"):
        weights = fairness_weights([0, 1, 1, 1], sensitive_features=list("aabb"))
    assert_array_equal(weights, [0.5, 1.5, 0.75, 0.75])


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        ([0.5, 0.1], ["a", "b"], "continuous"),
        ([0, 1], ["a"], "Inconsistent numbers"),
        ([], [], "0 samples"),
        ([0, 1], None, "needs both"),
    ],
)
def test_fairness_weights_raise_for_invalid_input(y, groups, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fairness_weights(y, sensitive_features=groups)
