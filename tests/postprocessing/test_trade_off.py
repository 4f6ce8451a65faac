import pickle

import dask.dataframe as dd
import numpy as np
import oracles
import pandas as pd
import pytest
from evenhand.exceptions import (
    ConstantPredictionWarning,
    InfeasibleConstraintWarning,
    MissingValueWarning,
    UndefinedMetricWarning,
)
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer, trade_off_curve
from expected_warnings import ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from strategies import scored_rows

pytestmark = ignore_warnings(
    InfeasibleConstraintWarning, MissingValueWarning, ConstantPredictionWarning
)
COST = [[0, 1], [0, -2]]
OPTIMIZER_OPTIONS = [
    {},
    {"randomized": False, "flip": True},
    {"constraints": "disparate_impact", "randomized": False, "budget": (0.3, 0.5)},
    {"constraints": "equalized_odds", "objective": "cost", "cost": COST, "budget": 0.4},
    {"confidence": 0.6, "on_infeasible": "keep", "weight_type": "sampling"},
]
COLUMNS = ["age", "education-num", "hours-per-week", "sex", "class"]
COLUMN_OPTIONS = {"sensitive_feature_ids": ["sex"], "pos_label": ">50K"}


def compute_expected_point(options, fitted, rows):
    probabilities = fitted.predict_proba(rows.scores, sensitive_features=rows.groups)[:, 1]
    rates = [
        oracles.compute_group_rates(name, rows.y, probabilities, rows.groups, rows.row_weights)
        for name in oracles.CONSTRAINED_RATES[fitted.constraints]
    ]
    scale = (rates[0].max() or np.nan) if fitted.constraints == "disparate_impact" else 1
    overall = oracles.compute_rates(rows.y, probabilities, rows.row_weights)
    objective = (
        -oracles.compute_objective(COST, rows.y, probabilities, rows.row_weights)
        if "cost" in options
        else overall["accuracy"]
    )
    return [
        np.ptp(rates, axis=1).max() / scale,
        objective,
        overall["accuracy"],
        overall["selection_rate"],
    ]


@ignore_warnings(UndefinedMetricWarning)
@given(
    scored_rows(groups=st.just(3)),
    scored_rows(groups=st.just(3)),
    st.sampled_from(OPTIMIZER_OPTIONS),
)
def test_curve_points_equal_separate_fits_on_validation_and_test_sets(rows, test_rows, options):
    def get_arguments(rows):
        return {
            "X": rows.scores,
            "y": rows.y,
            "sensitive_features": rows.groups,
            "sample_weight": rows.weights,
        }

    curve = trade_off_curve(
        ThresholdOptimizer(**options), **get_arguments(rows), tols=[0.3, 0, 0.1]
    )
    test_table = curve.evaluate(**get_arguments(test_rows))
    assert list(curve.table) == ["tol", "gap", "objective", "accuracy", "selection_rate", "status"]
    for row, tol in enumerate([0.3, 0, 0.1, 0.07]):
        separate = rows.fit(ThresholdOptimizer(tol=tol, **options))
        pd.testing.assert_frame_equal(curve.estimator(tol).rules_, separate.rules_)
        assert curve.estimator(tol).get_params() == separate.get_params()
        for table, data in [(curve.table, rows), (test_table, test_rows)] * (row < 3):
            assert table.iloc[row, [0, -1]].tolist() == [tol, separate.status_]
            assert_allclose(
                table.iloc[row, 1:-1].tolist(),
                compute_expected_point(options, separate, data),
                atol=1e-9,
            )


def test_curve_fits_the_model_once_and_default_tols_end_at_the_baseline_gap(adult):
    fit_sizes = []

    class CountingModel(LogisticRegression):
        def fit(self, X, y):
            fit_sizes.append(len(y))
            return super().fit(X, y)

    table = adult[COLUMNS][:2000]
    optimizer = ThresholdOptimizer(estimator=CountingModel(), **COLUMN_OPTIONS)
    curve = trade_off_curve(optimizer, table, "class")
    assert fit_sizes == [2000] + [1600] * 5
    assert not hasattr(optimizer, "rules_")
    assert curve.table["tol"].iloc[[0, -1]].tolist() == [0, curve.unmitigated["gap"]]
    assert np.all(np.diff(curve.table["accuracy"]) >= -1e-12)
    selected = curve.estimator(0.01)
    assert_array_equal(
        selected.predict_proba(table), clone(selected).fit(table, "class").predict_proba(table)
    )


@pytest.mark.usefixtures("synchronous_dask")
def test_unmitigated_point_is_the_baseline_in_memory_and_on_dask(adult):
    table = adult[COLUMNS][:2000]
    X = table[COLUMNS[:3]]
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.3).fit(X, table["class"])
    optimizer = ThresholdOptimizer(estimator=model, prefit=True, **COLUMN_OPTIONS)
    dask_table = dd.from_pandas(table.sort_values("sex", ignore_index=True), npartitions=4)
    curve, dask_curve = (trade_off_curve(optimizer, rows, "class") for rows in (table, dask_table))
    assert curve.unmitigated["selection_rate"] == np.mean(model.predict(X) == ">50K")
    pd.testing.assert_frame_equal(dask_curve.table, curve.table)
    pd.testing.assert_frame_equal(dask_curve.evaluate(dask_table, "class"), curve.table)
    with pytest.raises(ValueError, match="Unknown groups 'X'"):
        curve.evaluate(table.assign(sex="X"), "class")


@pytest.fixture
def small_inputs():
    scores = [0.9, 0.8, 0.6, 0.2, 0.7, 0.4, 0.2, 0.1]
    y = ["$a$"] * 3 + ["b", "$a$", "b", "b", "b"]
    return {"X": scores, "y": y, "sensitive_features": list("mmmmffff")}


def test_plot_shows_tolerances_baseline_and_test_set(small_inputs):
    curve = trade_off_curve(
        ThresholdOptimizer(pos_label="$a$"), **small_inputs, tols=[0, 0.25, 0.5]
    )
    assert len(curve.plot().get_legend().get_texts()) == 2
    test_table = curve.evaluate(**small_inputs | {"y": small_inputs["y"][::-1]})
    ax = curve.plot()
    assert [text.get_text() for text in ax.texts] == ["0", "0.25", "0.5"]
    expected = [curve.table, curve.unmitigated.to_frame().T, test_table]
    for line, table in zip(ax.lines, expected, strict=False):
        assert_allclose(line.get_xydata(), table[["gap", "objective"]])
    assert not ax.title.get_parse_math()


def test_pickle_keeps_the_points_but_not_the_rows(small_inputs):
    curve = trade_off_curve(ThresholdOptimizer(pos_label="$a$"), **small_inputs, tols=[0, 0.25])
    saved = pickle.dumps(curve)
    assert b"postprocessing._" not in saved
    loaded = pickle.loads(saved)
    pd.testing.assert_frame_equal(loaded.evaluate(**small_inputs), curve.table)
    pd.testing.assert_frame_equal(loaded.estimator(0.25).rules_, curve.estimator(0.25).rules_)
    with pytest.raises(ValueError, match=r"has only 0.0, 0.25"):
        loaded.estimator(0.1)


def test_infeasible_point_is_listed_and_raises_only_in_estimator(small_inputs):
    optimizer = ThresholdOptimizer(pos_label="$a$", confidence=0.9, on_infeasible="raise")
    curve = trade_off_curve(optimizer, **small_inputs, tols=[0.1, 1])
    assert curve.table["status"].tolist() == ["infeasible", "adjusted"]
    with pytest.raises(ValueError, match="too few rows"):
        curve.estimator(0.1)


def test_trade_off_curve_raises_for_invalid_arguments(small_inputs):
    with pytest.raises(TypeError, match="must have a tol"):
        trade_off_curve(FairnessThresholder(), **small_inputs)
    for tols in ([], 0.1, [0.1, 2], [np.nan]):
        with pytest.raises(ValueError, match="tols"):
            trade_off_curve(ThresholdOptimizer(pos_label="b"), **small_inputs, tols=tols)
