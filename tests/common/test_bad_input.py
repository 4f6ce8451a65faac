"""Bad input raises a ValueError or TypeError that names the cause, and changes nothing."""

import datetime
import inspect
import pickle
import re
import traceback
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from datasets import APPLICANTS
from evenhand.exceptions import EvenhandWarning, IgnoredParameterWarning, MissingValueWarning
from expected_warnings import ignore_warnings
from hypothesis import given, settings
from hypothesis import strategies as st
from registry import Capability, compute_array, is_estimator, parametrize_entries
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

ROW_COUNT = 60
SMALL_FRAME = APPLICANTS[:ROW_COUNT].assign(weight=1.0)
VALID_TABLE = {name: SMALL_FRAME[name].to_numpy() for name in SMALL_FRAME}
SOME_EXAMPLES = settings(max_examples=settings().max_examples // 2)
#: An error from inside NumPy or the bindings names none of these.
INPUT_NAMES = (
    r"\b(X|y|y_true|y_pred|y_score)\b|sensitive_features|sample_weight|row_ids|score|group|label"
    r"|class|Lazy|The metric"
)
INVALID_VALUES = [
    np.nan,
    np.inf,
    -np.inf,
    1e308,
    -1e308,
    1e160,
    1e99,
    1e-99,
    5e-324,
    0,
    -1,
    2,
    0.5,
    10**400,
    True,
    None,
    pd.NA,
    pd.NaT,
    "",
    "x",
    "1.5",
    b"x",
    1j,
    [],
    [1],
    (1, 2),
    {},
    datetime.date(2020, 1, 1),
    object,
]
INVALID_INPUTS = [
    *INVALID_VALUES,
    np.zeros((ROW_COUNT, 0)),
    np.zeros((0, 3)),
    np.zeros((ROW_COUNT, 2, 2)),
    np.zeros(ROW_COUNT + 1),
    np.zeros(ROW_COUNT),
    np.zeros((ROW_COUNT, 3)),
    [[1], [1, 2]] * (ROW_COUNT // 2),
    set(range(ROW_COUNT)),
    range(ROW_COUNT),
    pd.DataFrame(),
    pd.DataFrame(np.ones((ROW_COUNT, 2)), columns=["a", "a"]),
    pl.DataFrame(),
    pl.LazyFrame({"a": [1]}),
    pl.Series([None] * ROW_COUNT),
    pl.Series(range(ROW_COUNT), dtype=pl.Int128),
    pl.Series([object()] * ROW_COUNT),
    pl.Series([[1]] * ROW_COUNT),
    pl.Series([{"a": 1}] * ROW_COUNT),
    pa.nulls(ROW_COUNT),
    pa.array([[1], None] * (ROW_COUNT // 2)),
    pa.table({}),
    scipy.sparse.eye(ROW_COUNT, 3),
    np.zeros(ROW_COUNT, "M8[ns]"),
    np.zeros(ROW_COUNT, "i4,f8"),
    np.zeros(ROW_COUNT, "U0"),
    {"a": [1]},
    np.array(1.0),
]


@st.composite
def corrupted_columns(draw, column):
    """Another object altogether, or `column` with invalid values in some rows."""
    if draw(st.integers(0, 2)) == 0:
        return draw(st.sampled_from(INVALID_INPUTS))
    array = column.astype(object)
    for _ in range(draw(st.integers(1, 2))):
        value = draw(st.sampled_from(INVALID_VALUES))
        start = draw(st.integers(0, 5))
        for index in range(start, len(array), draw(st.sampled_from([1, 2, 3, 1000]))):
            array[index] = value
    return array.tolist() if draw(st.booleans()) else array


def corrupt_table(data, names):
    name = data.draw(st.sampled_from(names))
    return VALID_TABLE | {name: data.draw(corrupted_columns(VALID_TABLE[name]))}


def get_input_columns(entry):
    return [*entry.columns, *["weight"] * (Capability.WEIGHTS in entry.capabilities)]


def is_passed_to_a_model(entry, error):
    """X goes to a wrapped model unchecked, so that model's own errors reach the caller."""
    has_model = getattr(entry.estimator, "estimator", None) is not None
    frames = traceback.extract_tb(error.__traceback__)
    return has_model and any("sklearn/linear_model" in frame.filename for frame in frames)


def call_and_check_error(entry, function):
    """Return the result of `function`, or None if it raised an acceptable error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return function()
        except Exception as error:
            message = " ".join([str(error), *getattr(error, "__notes__", [])])
            names_input = isinstance(error, ValueError | TypeError) and re.search(
                INPUT_NAMES, message
            )
            if not (names_input or is_passed_to_a_model(entry, error)):
                raise
    return None


def assert_valid_weights(weights):
    if isinstance(weights, pl.Series):
        weights = weights.to_list()  # Polars cannot convert Int128 to NumPy.
    if weights is not None:
        weights = np.asarray(weights, float)
        assert np.all(np.isfinite(weights) & (weights >= 0))


@parametrize_entries(where=lambda entry: not is_estimator(entry))
@SOME_EXAMPLES
@given(st.data())
def test_call_on_corrupted_input_raises_a_named_error_or_gives_numbers(entry, data):
    table = corrupt_table(data, get_input_columns(entry))
    result = call_and_check_error(entry, lambda: entry.run(table, SMALL_FRAME))
    if result is not None:
        assert_valid_weights(table["weight"])


@parametrize_entries(where=is_estimator)
@given(st.data())
def test_fit_on_corrupted_input_raises_a_named_error_and_changes_nothing(entry, data):
    fitted = entry.build(VALID_TABLE)
    state = pickle.dumps(fitted)
    table = corrupt_table(data, get_input_columns(entry))
    if call_and_check_error(entry, lambda: entry.fit(fitted, table)) is None:
        assert pickle.dumps(fitted) == state
    else:
        assert_valid_weights(table["weight"])


@parametrize_entries(where=is_estimator)
@given(st.data())
def test_output_for_corrupted_input_raises_a_named_error_or_is_finite(entry, data):
    fitted = entry.build(VALID_TABLE)
    table = corrupt_table(data, [name for name in (*entry.columns, "id") if name != "y"])
    output = call_and_check_error(entry, lambda: compute_array(entry.apply(fitted, table)))
    if output is not None:
        # A repair accepts missing features, and may keep them.
        may_be_missing = Capability.HIDES_GROUP in entry.capabilities
        assert np.all(np.isfinite(output) | (np.isnan(output) & may_be_missing))


@parametrize_entries(Capability.WEIGHTS)
@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf])
def test_invalid_weight_raises(entry, weight):
    weights = np.r_[weight, np.ones(len(APPLICANTS) - 1)]
    with pytest.raises(ValueError, match="sample_weight"):
        entry.build(APPLICANTS.assign(weight=weights))


@parametrize_entries(where=lambda entry: entry.names != ("count",))
def test_empty_input_raises(entry):
    with pytest.raises(ValueError, match="0 sample"):
        entry.run(APPLICANTS[:0])


@parametrize_entries(
    Capability.GROUPS, where=lambda entry: "Correlation" not in entry.label.title()
)
@pytest.mark.parametrize("decimals", [2, 15])
def test_group_probabilities_as_groups_raise(entry, decimals):
    """CorrelationRemover is exempt: a numeric sensitive column is a regressor there."""
    with pytest.raises(
        ValueError, match=r"more than 20 distinct non-integer values.*Bin the values"
    ):
        entry.build(APPLICANTS.assign(sex=APPLICANTS["score"].round(decimals)))


@pytest.fixture(scope="module")
def frame_of_distinct_groups():
    row_count = 100_001
    frame = APPLICANTS.sample(row_count, replace=True, random_state=0, ignore_index=True)
    return frame.assign(sex=pd.Categorical(np.arange(row_count)))


@parametrize_entries(Capability.GROUPS)
def test_too_many_groups_raise(entry, frame_of_distinct_groups):
    with pytest.raises(ValueError, match=r"more than 10*,000 distinct"):
        entry.build(frame_of_distinct_groups)


#: The parameters that take None, apart from those whose default it is.
NULLABLE_PARAMETERS = {"estimator", "sensitive_feature_ids", "tol", "budget", "group_estimator"}
BOOLEAN_PARAMETERS = {"flip", "prefit", "randomized", "warm_start"}
#: The minimum value of each integer parameter.
INTEGER_PARAMETERS = dict.fromkeys(["n_prototypes", "n_init", "max_thresholds", "grid_size"], 1) | {
    "max_iter": 0,
    "verbose": 0,
    "sensitive_feature_ids": 0,
}


def is_valid_parameter(name, value, default):
    """Return whether one of INVALID_VALUES is meaningful for the parameter `name`."""
    if value is None:
        return default is None or name in NULLABLE_PARAMETERS
    if isinstance(value, list | tuple | dict):
        is_range = name == "bias_metric_range" and value == (1, 2)
        return is_range or name in ("sensitive_feature_ids", "reference_groups")
    if name == "pos_label":
        return isinstance(value, int) and value in (0, 1)
    if name in BOOLEAN_PARAMETERS:
        return value is True
    if not isinstance(value, int | float) or not abs(value) < np.inf:
        return name == "threshold" and isinstance(value, float) and value == np.inf
    if name in INTEGER_PARAMETERS:
        return isinstance(value, int) and value >= INTEGER_PARAMETERS[name]
    if name in ("tol", "threshold", "budget", "repair") or name.endswith("_weight"):
        return value >= 0
    return 0 < value < 1 if name == "confidence" else name in ("alpha", "cutoff")


@ignore_warnings(MissingValueWarning)
@parametrize_entries(where=lambda entry: is_estimator(entry) and entry.variant != "unfitted")
def test_invalid_parameter_raises_an_error_that_names_it(entry):
    parameters = entry.estimator.get_params(deep=False)
    signature = inspect.signature(type(entry.estimator)).parameters
    # With other sensitive columns or no model, it is the data that is invalid.
    for name in parameters.keys() - {"cv", "random_state", "sensitive_feature_ids"}:
        for value in INVALID_VALUES:
            is_valid = is_valid_parameter(name, value, signature[name].default)
            estimator = type(entry.estimator)(**parameters | {name: value})
            try:
                output = compute_array(entry.apply(entry.fit(estimator, SMALL_FRAME), SMALL_FRAME))
                message = None
            except (ValueError, TypeError, IgnoredParameterWarning) as error:
                message = str(error)
            if message is None:
                assert is_valid, (name, value)
                assert np.isfinite(output).all(), (name, value)
            elif name != "estimator" or value is not None:
                assert re.search(f"{name}|overflows", message), (name, value, message)


@parametrize_entries(where=is_estimator)
def test_output_before_fit_raises(entry):
    with pytest.raises(NotFittedError):
        entry.apply(clone(entry.estimator), APPLICANTS)


@parametrize_entries(where=is_estimator)
def test_warning_raised_as_an_error_leaves_the_estimator_unchanged(entry):
    fitted = entry.build(APPLICANTS)
    state = pickle.dumps(fitted)
    frame = APPLICANTS.assign(sex=APPLICANTS["sex"].mask(APPLICANTS.index % 9 == 0))
    with pytest.raises(EvenhandWarning):
        entry.fit(fitted, frame)
    assert pickle.dumps(fitted) == state


@parametrize_entries(where=is_estimator)
def test_fitted_attributes_are_read_only(entry):
    fitted = entry.build(APPLICANTS)
    names = [name for name in dir(fitted) if name.endswith("_") and not name.startswith("_")]
    assert names
    for name in names:
        with pytest.raises(AttributeError):
            setattr(fitted, name, None)
