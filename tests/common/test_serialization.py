"""Pickle, joblib, skops and JSON keep every result. Edited JSON raises at load, or works."""

import copy
import json
import pickle
import pickletools
import re
import warnings

import joblib
import numpy as np
import pytest
import saved_models
import skops.io
from datasets import APPLICANTS
from hypothesis import settings
from numpy.testing import assert_array_equal
from registry import Capability, compute_array, is_estimator, parametrize_entries
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

EDIT_COUNT = 5 * settings().max_examples
REPLACEMENTS = [None, True, -1, 0, 1, 5, 10**9, 10**12, -4.0, 0.5, 1e308, "this", [], {}, [[1], 2]]
REPLACEMENTS += [{"$float": ["nan"]}, {"$float": ["inf"]}]
#: An edit can give a valid model of other columns or groups, which then rejects the test's data.
DATA_MISMATCH = r"(?i)unknown|feature|column|reference_group|too large in scale|row_ids"


def assert_same_output(entry, actual, expected):
    outputs = [compute_array(entry.apply(result, APPLICANTS)) for result in (actual, expected)]
    assert_array_equal(*outputs)


def load_json(original, text):
    return type(original).from_json(text, **saved_models.get_external_models(original))


@parametrize_entries(Capability.PICKLE)
def test_pickle_joblib_and_copy_keep_the_output(entry, tmp_path):
    result = entry.build(APPLICANTS)
    joblib.dump(result, tmp_path / "model")
    assert_same_output(entry, pickle.loads(pickle.dumps(result)), result)
    assert_same_output(entry, joblib.load(tmp_path / "model", mmap_mode="r"), result)
    assert_same_output(entry, copy.deepcopy(result), result)


@parametrize_entries(Capability.JSON)
def test_skops_keeps_the_output(entry):
    result = entry.build(APPLICANTS)
    data = skops.io.dumps(result)
    untrusted = skops.io.get_untrusted_types(data=data)
    own_types = [name for name in untrusted if not name.startswith("sklearn.")]
    assert f"{type(result).__module__}.{type(result).__name__}" in own_types
    assert_same_output(entry, skops.io.loads(data, trusted=untrusted), result)


@parametrize_entries(Capability.PICKLE)
def test_pickle_names_no_private_module(entry):
    data = pickle.dumps(entry.build(APPLICANTS))
    texts = [text for _, text, _ in pickletools.genops(data) if isinstance(text, str)]
    assert [text for text in texts if re.match(r"evenhand\.(\w+\.)*_", text)] == []


@parametrize_entries(where=is_estimator)
@pytest.mark.parametrize("alias", ["mass", False, None])
def test_metadata_requests_are_stored_as_plain_data(entry, alias):
    with config_context(enable_metadata_routing=True):
        fitted = entry.build(APPLICANTS).set_fit_request(sample_weight=alias)
        data = pickle.dumps(fitted)
    assert b"_metadata_requests" not in data
    for loaded in (pickle.loads(data), load_json(fitted, fitted.to_json())):
        for estimator in (loaded, clone(loaded)):
            assert estimator._get_metadata_request().fit.requests["sample_weight"] == alias
            assert pickle.dumps(estimator.__getstate__()["_requests"]) == pickle.dumps(
                fitted.__getstate__()["_requests"]
            )


@parametrize_entries(Capability.JSON)
def test_json_is_strict_and_keeps_every_bit(entry):
    result = entry.build(APPLICANTS)
    text = result.to_json()
    json.loads(text, parse_constant=pytest.fail)
    loaded = load_json(result, text)
    assert loaded.to_json() == text
    assert_same_output(entry, loaded, result)


@parametrize_entries(where=is_estimator)
def test_to_json_raises_before_fit(entry):
    with pytest.raises(NotFittedError):
        clone(entry.estimator).to_json()


@parametrize_entries(Capability.JSON)
def test_from_json_raises_for_other_text(entry):
    result = entry.build(APPLICANTS)
    state = json.loads(result.to_json())
    texts = ["", "model", "null", "1", "[]", "{}", "[" * 100_000, result.to_json()[:-9]]
    changes = {"evenhand": "Other"}, {"to_json": 1}, {"_format": 1}
    texts += [json.dumps(state | change) for change in changes]
    for text in texts:
        with pytest.raises(ValueError, match="not a saved"):
            load_json(result, text)
    with pytest.raises(ValueError, match="newer evenhand"):
        load_json(result, json.dumps(state | {"_format": state["_format"] + 1}))


def find_paths(value, path=()):
    """Yield the path to each value in parsed JSON. Of a long list, only the ends."""
    keys = (
        value
        if isinstance(value, dict)
        else sorted({*range(len(value))[:3], len(value) - 1} - {-1})
    )
    for key in keys:
        yield (*path, key)
        if isinstance(value[key], dict | list):
            yield from find_paths(value[key], (*path, key))


def edit_value(parent, key, random):
    """Apply one random edit to `parent[key]`, and return its description."""
    value = parent[key]
    operation = random.choice(["replace", "replace", "resize", "delete"])
    if operation == "delete":
        del parent[key]
    elif operation == "resize" and isinstance(value, dict) and "$array" in value:
        _, shape, items = value["$array"]
        shapes = [
            shape[::-1],
            [len(items)],
            [1, *shape],
            [0, *shape[1:]],
            [shape[0] + 1, *shape[1:]] if shape else [2],
        ]
        new_shape = shapes[random.integers(len(shapes))]
        value["$array"][1:] = new_shape, (items * 3)[: int(np.prod(new_shape))]
        return f"reshape to {new_shape}"
    elif operation == "resize" and isinstance(value, list):
        parent[key] = value[:-1] if random.random() < 0.5 else value + value[-1:]
    else:
        parent[key] = REPLACEMENTS[random.integers(len(REPLACEMENTS))]
        return f"replace with {parent[key]!r}"
    return operation


def use_loaded_object(entry, loaded):
    for name in dir(loaded):
        if name.endswith("_") and not name.startswith("_"):
            getattr(loaded, name, None)
    repr(loaded)
    output = compute_array(entry.apply(loaded, APPLICANTS))
    if Capability.ROW_OUTPUT in entry.capabilities:
        assert len(output) == len(APPLICANTS)
    if entry.get_reported_rates and hasattr(loaded, "predict_proba") and "score" in entry.columns:
        probabilities = loaded.predict_proba(
            APPLICANTS["score"], sensitive_features=APPLICANTS["sex"]
        )
        assert np.all((probabilities >= -1e-9) & (probabilities <= 1 + 1e-9))
    # An edited repair may output missing values, and an edited audit undefined rates.
    if (
        Capability.ROW_OUTPUT in entry.capabilities
        and Capability.HIDES_GROUP not in entry.capabilities
    ):
        assert np.isfinite(output).all()
    loaded.to_json()


@parametrize_entries(Capability.JSON)
def test_edited_json_raises_at_load_or_works(entry):
    result = entry.build(APPLICANTS)
    text = result.to_json()
    paths = list(find_paths(json.loads(text)))
    random = np.random.default_rng(0)
    outcomes = set()
    for _ in range(EDIT_COUNT):
        state = parent = json.loads(text)
        *parent_path, key = paths[random.integers(len(paths))]
        for step in parent_path:
            parent = parent[step]
        description = f"{[*parent_path, key]}: {edit_value(parent, key, random)}"
        try:
            loaded = load_json(result, json.dumps(state))
        except ValueError:
            outcomes.add("rejected")
            continue
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                use_loaded_object(entry, loaded)
            outcomes.add("works")
        except BaseException as error:  # A Rust panic is not an Exception.
            error.add_note(description)
            if not (isinstance(error, ValueError) and re.search(DATA_MISMATCH, str(error))):
                raise
    assert outcomes == {"rejected", "works"}
