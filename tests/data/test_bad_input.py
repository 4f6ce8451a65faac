"""Specific errors and limits. tests/common/test_bad_input.py has the general contract."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from evenhand import metrics
from evenhand.exceptions import (
    AlreadyFairWarning,
    MissingValueWarning,
    UndefinedMetricWarning,
    UnknownCategoryWarning,
)
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from evenhand.preprocessing import CorrelationRemover, PrototypeRepresentationLearner
from expected_warnings import SEARCH_WARNINGS, SHORT_FIT_WARNINGS, ignore_warnings
from sklearn.base import clone
from strategies import MATRIX_CONTAINERS

pytestmark = ignore_warnings(
    *SEARCH_WARNINGS,
    *SHORT_FIT_WARNINGS,
    MissingValueWarning,
    UnknownCategoryWarning,
    UndefinedMetricWarning,
)
ROW_COUNT = 24
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(ROW_COUNT, 3))
VALID_INPUTS = {
    "y": np.arange(ROW_COUNT) % 2,
    "sensitive_features": np.arange(ROW_COUNT) // 12,
    "sample_weight": np.ones(ROW_COUNT),
}
TRANSFORMERS = [
    CorrelationRemover(sensitive_feature_ids=[0]),
    PrototypeRepresentationLearner(max_iter=30, random_state=0),
]


def fit_transformer(estimator, X, **inputs):
    if isinstance(estimator, CorrelationRemover):
        return estimator.fit(X, sample_weight=inputs["sample_weight"])
    return estimator.fit(X, **inputs)


@pytest.mark.parametrize("estimator", TRANSFORMERS)
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(
    "container", ["fortran", "list", "pandas nullable", "polars in chunks", "arrow"]
)
def test_transformer_error_names_the_non_finite_column(estimator, value, cause, container):
    X = TABLE.copy()
    X[20, 2] = value
    message = rf"Column '?c?2'? of X contains {cause}.*row 20"
    with pytest.raises(ValueError, match=message):
        fit_transformer(
            clone(estimator),
            MATRIX_CONTAINERS[container](X),
            **VALID_INPUTS | {"sample_weight": np.arange(ROW_COUNT) < 20},
        )
    with pytest.raises(ValueError, match=message):
        fit_transformer(
            clone(estimator), MATRIX_CONTAINERS[container](TABLE), **VALID_INPUTS
        ).transform(MATRIX_CONTAINERS[container](X))


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_correlation_remover_error_names_a_column_of_numeric_strings(container):
    with pytest.raises(
        ValueError, match="Column 'b' of X must hold numbers, but holds the text '1'"
    ):
        CorrelationRemover().fit(container({"a": [1, 2], "b": ["1", "2"]}))


def test_fairness_metrics_raises_for_too_many_intersections():
    groups = np.indices((400, 400)).reshape(2, -1).T[:100_001]
    with pytest.raises(ValueError, match=r"more than 100,000 distinct.*may be continuous"):
        FairnessMetrics(np.ones(len(groups)), sensitive_features=groups, intersect=True)


def test_sensitive_features_take_twenty_non_integer_values_in_each_column():
    values = np.arange(42) // 2 + 0.5
    y = np.ones(40)
    groups = {"a": values[:40], "b": np.arange(40)}
    assert len(FairnessMetrics(y, sensitive_features=groups, intersect=True).report()) == 40
    with pytest.raises(ValueError, match="more than 20 distinct non-integer values"):
        FairnessMetrics(y, sensitive_features=values[:40]).update([1], sensitive_features=[99.5])
    with pytest.raises(ValueError, match="more than 20 distinct non-integer values"):
        FairnessMetrics(
            np.ones(42), sensitive_features={"a": values, "b": [0] * 42}, intersect=True
        )


def test_estimators_accept_the_maximum_group_count():
    groups = np.arange(200_000) // 2
    scores = RNG.random(200_000)
    y = np.arange(200_000) % 2
    assert len(FairnessMetrics(y, y, sensitive_features=groups).report()) == 100_000
    fitted = ThresholdOptimizer(constraints="equalized_odds").fit(
        scores, y, sensitive_features=groups % 1000
    )
    assert np.ptp(fitted.rules_["tpr"]) < 1e-9
    frame = pd.DataFrame({"g": pd.Categorical(groups % 1000), "z": scores + groups % 1000})
    output = CorrelationRemover(sensitive_feature_ids=["g"]).fit_transform(frame)
    assert np.ptp(np.bincount(groups % 1000, output[:, 0])) < 1e-6


def test_fit_keeps_the_previous_state_if_a_warning_raises():
    fitted = FairnessThresholder().fit(
        [0.9, 0.8, 0.7, 0.4], [1, 1, 1, 0], sensitive_features=list("aabb")
    )
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(AlreadyFairWarning, match="already fair"),
    ):
        fitted.fit([0.9, 0.1, 0.9, 0.1], [1, 0, 1, 0], sensitive_features=list("ccdd"))
    assert (fitted.status_, fitted.reference_groups_) == ("adjusted", ["a"])


@pytest.mark.parametrize("transformer_class", [CorrelationRemover, PrototypeRepresentationLearner])
def test_fit_raises_for_a_polars_int128_vector_as_table(transformer_class):
    with pytest.raises(ValueError, match="X must be a table"):
        transformer_class().fit(pl.Series(range(ROW_COUNT), dtype=pl.Int128))


def test_accuracy_difference_compares_huge_integer_labels_exactly():
    huge = 10**400
    with pytest.raises(ValueError, match="use different labels"):
        metrics.accuracy_score_difference(
            [huge, huge + 1, huge + 2], [huge + 1, huge + 2, huge + 3], sensitive_features=[0, 1, 1]
        )


def test_fit_raises_for_y_without_columns():
    with pytest.raises(ValueError, match="y must be a single column, but has 0"):
        PrototypeRepresentationLearner().fit(TABLE, np.zeros((ROW_COUNT, 0)))
