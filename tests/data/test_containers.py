"""Edge cases of NumPy, pandas, Polars and Arrow containers."""

import pickle
from decimal import Decimal
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute
import pytest
from datasets import APPLICANTS, FEATURES
from entry_points import fit_on_score_column, predict_from_score_column
from evenhand import metrics
from evenhand.exceptions import MissingValueWarning
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from evenhand.preprocessing import (
    CorrelationRemover,
    DisparateImpactRemover,
    PrototypeRepresentationLearner,
)
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from registry import get_entry
from sklearn.linear_model import LogisticRegression
from strategies import make_packed_view

pytestmark = ignore_warnings(*SHORT_FIT_WARNINGS)
IS_MALE = (APPLICANTS["sex"] == "Male").to_numpy()
Y = APPLICANTS["y"].to_numpy()
NUMBERS = APPLICANTS[FEATURES].assign(male=IS_MALE)


def run_with_group_vector(
    groups, y=Y, decisions=APPLICANTS["decision"], scores=APPLICANTS["score"], weights=None
):
    """Return the results of every entry point that takes its groups as a vector."""
    rows = {"sensitive_features": groups, "sample_weight": weights}
    learner = PrototypeRepresentationLearner(max_iter=3, random_state=0)
    optimizer = ThresholdOptimizer().fit(scores, y, **rows)
    return np.r_[
        metrics.equalized_odds_difference(y, decisions, **rows),
        metrics.selection_rate(y, decisions, sample_weight=weights),
        FairnessMetrics(y, decisions, **rows).report(None, "tp")["tp"],
        FairnessThresholder().fit(scores, y, **rows).threshold_,
        optimizer.rules_["threshold_0"],
        learner.fit(NUMBERS, y, **rows).loss_,
    ]


def run_with_group_column(X, group):
    """Return the results of every entry point that takes its groups as a column of X."""
    ids = {"sensitive_feature_ids": [group]}
    learner = PrototypeRepresentationLearner(max_iter=3, random_state=0, **ids)
    thresholder = FairnessThresholder(LogisticRegression(), cv=2, **ids).fit(X, Y)
    optimizer = ThresholdOptimizer(estimator=LogisticRegression(), cv=2, **ids).fit(X, Y)
    scorer = metrics.make_fairness_scorer("demographic_parity_ratio", **ids)
    return np.c_[
        CorrelationRemover(**ids).fit_transform(X),
        learner.fit_transform(X, Y),
        thresholder.predict(X),
        optimizer.predict_proba(X),
        np.full(len(Y), scorer(thresholder, X, Y)),
    ]


def test_metric_accepts_fields_of_packed_records():
    records = pd.DataFrame({"g": list("mf") * 50, "d": [True, False] * 50}).to_records()
    difference = metrics.demographic_parity_difference(
        None, records["d"], sensitive_features=records["g"]
    )
    assert difference == 1


@pytest.mark.parametrize("dtype", [object, "U6", "S6", bool, "i2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("byte_offset", [0, 1])
def test_every_vector_may_be_a_field_of_packed_records(dtype, byte_offset):
    groups = np.asarray(APPLICANTS["sex"] if np.dtype(dtype).kind in "OUS" else IS_MALE).astype(
        dtype
    )
    vectors = [groups, Y, *APPLICANTS[["decision", "score"]].to_numpy().T, 1.0 + np.arange(600) % 3]
    fields = [make_packed_view(values, byte_offset) for values in vectors]
    assert_array_equal(run_with_group_vector(*fields), run_with_group_vector(*vectors))
    fitted = FairnessThresholder().fit(vectors[3], Y, sensitive_features=groups)
    assert_array_equal(
        fitted.predict(fields[3], sensitive_features=fields[0]),
        fitted.predict(vectors[3], sensitive_features=groups),
    )


def make_nonstandard_booleans(flags):
    """Return equal booleans, in which true is stored as various nonzero bytes."""
    return (flags * np.resize(np.uint8([255, 1, 2]), flags.shape)).view(bool)


def test_boolean_vector_reads_any_nonzero_byte_as_true():
    vectors = {"groups": IS_MALE, "y": Y == 1, "decisions": APPLICANTS["decision"].to_numpy(bool)}
    vectors["weights"] = np.arange(600) % 5 > 0
    assert_array_equal(
        run_with_group_vector(
            **{name: make_nonstandard_booleans(values) for name, values in vectors.items()}
        ),
        run_with_group_vector(**vectors),
    )


@pytest.mark.parametrize("container", [np.ascontiguousarray, np.asfortranarray, pd.DataFrame])
def test_boolean_table_reads_any_nonzero_byte_as_1(container):
    flags = np.c_[IS_MALE, APPLICANTS[FEATURES] > 0]
    for transformer in (
        CorrelationRemover(sensitive_feature_ids=[0]),
        PrototypeRepresentationLearner(max_iter=3, random_state=0, sensitive_feature_ids=[0]),
    ):
        assert_array_equal(
            transformer.fit_transform(container(make_nonstandard_booleans(flags)), Y),
            transformer.fit_transform(flags, Y),
        )


class Tensor:
    """Like one element of a torch tensor, which hashes by identity."""

    ndim = 0
    shape = ()
    __hash__ = object.__hash__

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return Tensor(self.value == getattr(other, "value", other))

    def __lt__(self, other):
        return Tensor(self.value < getattr(other, "value", other))

    def __bool__(self):
        return bool(self.value)

    def __float__(self):
        return float(self.value)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.value, dtype)

    def item(self):
        return self.value

    tolist = item


@pytest.mark.parametrize("scalar", [Tensor, np.array, pa.scalar])
def test_boxed_scalar_groups_are_matched_by_value_or_raise(scalar):
    try:
        actual = run_with_group_vector([scalar(int(value)) for value in IS_MALE])
    except (ValueError, TypeError) as error:
        actual = str(error)
    if isinstance(actual, str):
        assert "sensitive_features" in actual
    else:
        assert_array_equal(actual, run_with_group_vector(IS_MALE))


class PolarsSubclass(pl.DataFrame):
    pass


@pytest.mark.parametrize(
    ("X", "group"),
    [
        (pl.from_pandas(NUMBERS.rename(columns={"b": "^b$"})), "male"),
        (pl.from_pandas(NUMBERS.rename(columns={"b": "*", "male": "^a$"})), "^a$"),
        (PolarsSubclass({name: NUMBERS[name].to_numpy() for name in NUMBERS}), "male"),
    ],
    ids=["pattern", "patterns", "subclass"],
)
def test_polars_pattern_names_and_subclasses_match_pandas(X, group):
    assert_allclose(
        run_with_group_column(X, group), run_with_group_column(NUMBERS, "male"), atol=1e-9
    )


@pytest.mark.parametrize("make_container", [pl.DataFrame, pa.table], ids=["Polars", "Arrow"])
@pytest.mark.parametrize("number", [1, 1.0], ids=["integers", "floats"])
def test_numeric_null_is_never_read_as_0(make_container, number):
    X = make_container({"g": [0, 1, 0, 1], "x": [number, None, 2 * number, 3 * number]})
    with pytest.raises(
        ValueError, match="'x' of X contains NaN or a missing value, first in row 1"
    ):
        CorrelationRemover(sensitive_feature_ids=["g"]).fit(X)
    with pytest.warns(MissingValueWarning, match="Excluded 1 row"):
        difference = metrics.demographic_parity_difference(
            None, [1, 0, 1, 1], sensitive_features=X["x"]
        )
    assert difference == 0


@pytest.mark.parametrize(
    "column",
    [pl.Series([[1], [2]], dtype=pl.Array(int, 1)), pl.Series([1, 2]).cast(pl.Datetime)],
    ids=["arrays", "times"],
)
def test_fit_raises_for_non_numeric_polars_columns_with_numeric_storage(column):
    with pytest.raises(ValueError, match="Column 'x' of X must hold"):
        CorrelationRemover(sensitive_feature_ids=["g"]).fit(
            pl.DataFrame({"g": [0, 1], "x": column})
        )


@pytest.mark.parametrize(
    "make_container",
    [
        pd.Series,
        pl.Series,
        pa.array,
        lambda y: pl.concat(map(pl.Series, np.split(y, 2)), rechunk=False),
        lambda y: pa.chunked_array(np.split(y, 2)),
    ],
    ids=["pandas", "Polars", "Arrow", "Polars chunks", "Arrow chunks"],
)
def test_classes_have_the_type_of_the_labels(make_container):
    y = make_container(Y.astype(np.int8))
    fitted = ThresholdOptimizer().fit(APPLICANTS["score"], y, sensitive_features=IS_MALE)
    assert fitted.classes_.dtype == np.int8


def test_polars_integers_of_128_bits_are_numbers():
    X = pl.from_pandas(NUMBERS).with_columns(pl.col("male").cast(pl.Int128))
    remover = CorrelationRemover(sensitive_feature_ids=["male"])
    assert_allclose(remover.fit_transform(X), remover.fit_transform(NUMBERS), atol=1e-12)
    assert_array_equal(run_with_group_vector(X["male"]), run_with_group_vector(IS_MALE))


def test_arrow_buffer_may_be_unaligned():
    values = pa.py_buffer(b"x" + np.arange(4.0).tobytes()).slice(1)
    X = pa.table({"g": [0, 1, 0, 1], "x": pa.Array.from_buffers(pa.float64(), 4, [None, values])})
    output = CorrelationRemover(sensitive_feature_ids=["g"]).fit_transform(X)
    assert_allclose(output[:, 0], [0.5, 0.5, 2.5, 2.5])


@pytest.mark.parametrize("names", [[False, True], [True, False]])
def test_pandas_columns_named_false_and_true(names):
    X = NUMBERS[["a", "male"]]
    assert_allclose(
        run_with_group_column(X.set_axis(names, axis=1), names[1]),
        run_with_group_column(X, "male"),
        atol=1e-9,
    )


@pytest.mark.parametrize("name", ["chunks", "divisions", "shape"])
def test_dask_column_may_have_the_name_of_an_attribute(convert_to_dask, name):
    rows = convert_to_dask(APPLICANTS.assign(**{name: 1.0}))
    scorer = get_entry("make_fairness_scorer")
    assert scorer.run(rows) == scorer.run(APPLICANTS)
    X = NUMBERS.rename(columns={"b": name})
    remover = CorrelationRemover(sensitive_feature_ids=["male"])
    assert_allclose(remover.fit_transform(convert_to_dask(X)).compute(), remover.fit_transform(X))


def make_chunked_dictionary(values):
    """Return chunks whose dictionaries have different orders, and each contain the null."""
    chunks = [pa.array(part.tolist()) for part in np.split(values, [7, 300])]
    return pa.chunked_array([chunk.dictionary_encode(null_encoding="encode") for chunk in chunks])


@ignore_warnings(MissingValueWarning)
@pytest.mark.parametrize("null_rows", [slice(0), slice(None, None, 50)], ids=["no nulls", "nulls"])
def test_chunked_arrow_dictionaries(null_rows):
    sex = APPLICANTS["sex"].to_numpy(copy=True)
    sex[[0, 7]] = ["Male", "Female"]
    sex[null_rows] = None
    assert_array_equal(
        run_with_group_vector(make_chunked_dictionary(sex)), run_with_group_vector(sex)
    )
    remover = CorrelationRemover(sensitive_feature_ids=["sex"])
    assert_allclose(
        remover.fit_transform(
            pa.table({"sex": make_chunked_dictionary(sex), "a": APPLICANTS["a"]})
        ),
        remover.fit_transform(pd.DataFrame({"sex": sex, "a": APPLICANTS["a"]})),
    )


def export_polars_categorical(values):
    column = pl.Series(values).cast(pl.Categorical)
    return column.to_arrow(compat_level=pl.CompatLevel.newest())


@ignore_warnings(MissingValueWarning)
@pytest.mark.parametrize("chunk_starts", [[0], [0, 250]], ids=["one chunk", "two chunks"])
@pytest.mark.parametrize(
    ("pair", "convert"),
    [
        (["a", "b"], export_polars_categorical),
        (["a", "b"], lambda values: pyarrow.compute.run_end_encode(pa.array(values))),
        (["a", "b"], partial(pa.array, type=pa.string_view())),
        ([b"a", b"b"], partial(pa.array, type=pa.binary_view())),
        ([bytes(16), b"\xff" * 16], partial(pa.array, type=pa.uuid())),
        ([Decimal("1.5"), Decimal(2)], partial(pa.array, type=pa.decimal32(5, 1))),
        ([Decimal("1.5"), Decimal(2)], partial(pa.array, type=pa.decimal64(12, 1))),
        (np.float16([1, 2]), partial(pa.array, type=pa.float16())),
    ],
    ids=["Polars", "run-end", "string_view", "binary_view", "uuid", "dec32", "dec64", "float16"],
)
def test_groups_with_nulls_work_in_each_arrow_type(pair, convert, chunk_starts):
    values = [None if row % 50 == 0 else pair[int(is_male)] for row, is_male in enumerate(IS_MALE)]
    array = convert(values)
    groups = pa.chunked_array(
        [array[start:stop] for start, stop in pairwise([*chunk_starts, len(array)])]
    )
    assert_array_equal(run_with_group_vector(groups), run_with_group_vector(values))
    # A zero weight makes the repair take rows of the table.
    remover = DisparateImpactRemover(sensitive_feature_ids=["g"])
    remover.fit(pa.table({"g": groups, "a": APPLICANTS["a"]}), sample_weight=np.arange(600) % 7)
    assert remover.groups_ == [*sorted(set(groups.to_pylist()) - {None}), None]


def test_stored_arrays_may_be_unaligned():
    """Dask unpickles arrays from a network buffer without copying them."""
    remover = CorrelationRemover(sensitive_feature_ids=["male"]).fit(NUMBERS)
    buffers = []
    data = pickle.dumps(remover, protocol=5, buffer_callback=buffers.append)
    unaligned = [memoryview(b"x" + bytes(buffer.raw()))[1:] for buffer in buffers]
    loaded = pickle.loads(data, buffers=unaligned)
    assert not loaded.beta_.flags.aligned
    assert_array_equal(loaded.transform(NUMBERS), remover.transform(NUMBERS))


def test_predict_reads_a_dict_of_scalars_as_one_row(make_postprocessor):
    X = APPLICANTS[["sex", *FEATURES]]
    fitted = make_postprocessor(LogisticRegression(), sensitive_feature_ids=["sex"]).fit(X, Y)
    rows = X[:20].to_dict("records")
    assert_array_equal(np.concatenate(list(map(fitted.predict, rows))), fitted.predict(X[:20]))
    fitted = fit_on_score_column(make_postprocessor(), APPLICANTS)
    single_prediction = fitted.predict(
        [APPLICANTS["score"][0]], sensitive_features={"sex": APPLICANTS["sex"][0]}
    )
    assert_array_equal(single_prediction, predict_from_score_column(fitted, APPLICANTS[:1]))
