"""to_json stores the same state as a pickle, bit for bit, and from_json runs no code."""

import json
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import saved_models
from datasets import APPLICANTS, FEATURES
from entry_points import fit_on_score_column, predict_from_score_column
from evenhand.exceptions import PooledGroupsWarning
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from evenhand.preprocessing import CorrelationRemover
from expected_warnings import ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from saved_models import CASES
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

PICKLE_ONLY = "scorer", "metric frame", "derived metric", "curve"
FITTED_CASES = [
    name for name in CASES if "unfitted" not in name and not name.startswith(PICKLE_ONLY)
]
REPRESENTATIVE_CASES = [
    "thresholder: closest",
    "optimizer: flip",
    "remover: categories in batches",
    "learner: without y",
    "audit: several attributes",
]


def round_trip_json(model):
    return type(model).from_json(model.to_json(), **saved_models.get_external_models(model))


def iterate_entries(value):
    """Yield each container in parsed JSON, with each of its keys."""
    keys = value if isinstance(value, dict) else range(min(len(value), 3))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iterate_entries(value[key])


@pytest.mark.parametrize("name", FITTED_CASES)
def test_json_round_trip_is_bit_exact_and_strict(name):
    model = saved_models.fit_case(name)
    text = model.to_json()
    loaded = round_trip_json(model)
    json.loads(text.encode(), parse_constant=pytest.fail)
    assert type(loaded) is type(model)
    assert loaded.to_json() == text
    # Unlike ==, repr distinguishes 1 from 1.0 and True, and 0.0 from -0.0, and NaN equals NaN.
    assert repr(saved_models.compute_case_results(name, loaded)) == repr(
        saved_models.compute_case_results(name, model)
    )


def test_json_round_trip_keeps_seeded_predictions():
    fitted = fit_on_score_column(ThresholdOptimizer(constraints="equalized_odds"), APPLICANTS)
    assert_array_equal(
        *(
            predict_from_score_column(model, APPLICANTS, random_state=3)
            for model in (fitted, round_trip_json(fitted))
        )
    )


def test_parameters_keep_their_types():
    options = {"bias_metric_range": (0.8, np.inf), "reference_groups": ["Male"], "cv": 3}
    fitted = fit_on_score_column(FairnessThresholder(**options), APPLICANTS)
    loaded = round_trip_json(fitted)
    assert repr(loaded.get_params()) == repr(fitted.get_params())
    assert fit_on_score_column(clone(loaded), APPLICANTS).threshold_ == fitted.threshold_


@ignore_warnings(PooledGroupsWarning)
@pytest.mark.parametrize(
    "pair",
    [
        (False, True),
        (1, "1"),
        (2**63 + 1, 2**63 + 2),
        (0.1, 2.0),
        ("NaN", "Infinity"),
        ('"\\', "é\U0001f600"),
        (b"a", b"\xff"),
        (("a", 1), ("a", 2.5)),
        (pd.Timestamp("2020-01-01"), pd.Timestamp("2021-01-01")),
        (pd.Interval(0, 25), pd.Interval(25, 99)),
    ],
    ids=str,
)
def test_groups_keep_their_types(make_postprocessor, pair):
    groups = pd.Series([pair[sex == "Male"] for sex in APPLICANTS["sex"]], dtype=object)
    rows = APPLICANTS.assign(sex=groups)
    fitted = fit_on_score_column(make_postprocessor(), rows)
    audit = FairnessMetrics(rows["y"], sensitive_features=groups)
    assert_array_equal(
        predict_from_score_column(round_trip_json(fitted), rows),
        predict_from_score_column(fitted, rows),
    )
    actual, expected = (
        model.report()["group"].tolist() for model in (round_trip_json(audit), audit)
    )
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("dtype", [bool, "i1", "u8", "f4", "U3", object])
def test_labels_keep_their_types(make_postprocessor, dtype):
    y = APPLICANTS["y"].to_numpy().astype(dtype)
    fitted = make_postprocessor(pos_label=y[APPLICANTS["y"].argmax()])
    fitted.fit(APPLICANTS["score"], y, sensitive_features=APPLICANTS["sex"])
    loaded = round_trip_json(fitted)
    assert_array_equal(
        predict_from_score_column(loaded, APPLICANTS),
        predict_from_score_column(fitted, APPLICANTS),
        strict=True,
    )
    assert_array_equal(loaded.classes_, fitted.classes_, strict=True)
    assert type(loaded.pos_label_) is type(fitted.pos_label_)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("thresholder: fitted model", "estimator"),
        ("thresholder: loss function", "loss_function"),
        ("optimizer: model fitted inside", "estimator"),
        ("optimizer: frozen model", "estimator"),
        ("optimizer: function", "estimator"),
    ],
)
def test_from_json_error_names_the_missing_model_or_function(name, parameter):
    model = saved_models.fit_case(name)
    with pytest.raises(ValueError, match=parameter):
        type(model).from_json(model.to_json())


def test_from_json_requires_the_splitter(make_postprocessor):
    X = APPLICANTS[["sex", *FEATURES]]
    splitter = KFold(2)
    fitted = make_postprocessor(LogisticRegression(), cv=splitter, sensitive_feature_ids=["sex"])
    text = fitted.fit(X, APPLICANTS["y"]).to_json()
    load = type(fitted).from_json
    with pytest.raises(ValueError, match=r"\bcv\b"):
        load(text, estimator=fitted.estimator_)
    loaded = load(text, estimator=fitted.estimator_, cv=splitter)
    assert loaded.cv is splitter
    assert_array_equal(loaded.predict(X), fitted.predict(X))
    with pytest.raises((ValueError, TypeError), match="estimater"):
        load(text, estimator=fitted.estimator_, cv=splitter, estimater=None)


@pytest.mark.parametrize(
    "value",
    [
        {"$fraction": ["1e999999999"]},
        {"$fraction": ["1e999999999", None]},
        {"$decimal": ["1e999999999"]},
        {"$tuple": {"$range": [0, 10**12, 1]}},
        {"$range": [0, 10**12, 1]},
        {"$array": ["<f8", [1], {"$range": [0, 10**6, 1]}]},
        {"$array": ["<f8", [1, 10**6], [{"$range": [0, 10**6, 1]}]]},
        {"$array": ["<f8", [0, 10**12], []]},
        {"$array": ["<U500000000", [2], ["a", "b"]]},
        {"$array": ["(1000000,)f8", [1], [0.0]]},
        {"$random": ["MT19937", {"$array": ["<u4", [624], [1] * 624]}, 10**6, 0, 0.0]},
    ],
    ids=lambda value: str(value)[:50],
)
def test_from_json_rejects_short_text_that_implies_a_huge_value(value):
    state = json.loads(saved_models.fit_case("remover: array").to_json())
    with pytest.raises(ValueError, match="not a saved CorrelationRemover"):
        CorrelationRemover.from_json(json.dumps(state | {"sensitive_feature_ids": value}))


def test_from_json_raises_for_a_number_as_estimator():
    model = saved_models.fit_case("optimizer: flip")
    saved = json.loads(model.to_json())
    for parent, key in list(iterate_entries(saved)):
        if key == "estimator":
            parent[key] = -1
    with pytest.raises(ValueError, match="cannot be loaded: estimator must be"):
        type(model).from_json(json.dumps(saved))


@given(st.sampled_from(REPRESENTATIVE_CASES), st.data())
def test_from_json_of_corrupt_text_loads_or_raises_and_imports_nothing(name, data):
    model = saved_models.fit_case(name)
    saved = json.loads(model.to_json())
    entries = list(iterate_entries(saved))
    parent, key = entries[data.draw(st.integers(0, len(entries) - 1))]
    parent[key] = data.draw(st.sampled_from([None, -1, 0.5, "this", "this.s", [], {}, [[1], 2]]))
    if data.draw(st.booleans()):
        del parent[key]
    with suppress(ValueError):
        assert type(type(model).from_json(json.dumps(saved))) is type(model)
    assert "this" not in sys.modules
