"""A fingerprint identifies a fitted model for any input type, and contains no sample's data."""

import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from evenhand._meta_estimator.fingerprint import Fingerprint, compute_fingerprint
from evenhand._serialization import json_codec
from evenhand._serialization.schema import dump_record, load_record
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

RANDOM = np.random.default_rng(0)
NUMBERS = RANDOM.normal(size=(400, 3))
LABELS, OTHER_LABELS = (NUMBERS[:, 0] + RANDOM.normal(size=(2, 400)) > 0).astype(int)
TEXTS = [
    f"secret{index} " + " ".join(RANDOM.choice(["late", "paid", "loan", "card", "new"], 4))
    for index in range(400)
]
FRAME = pd.DataFrame(
    {
        "income": 50_000 + 9_000 * NUMBERS[:, 0],
        "region": pd.Categorical(RANDOM.choice(["north", "south", "east"], 400)),
        "code": RANDOM.choice([10, 20, 50], 400),
        "job": RANDOM.choice(["clerk", "nurse"], 400),
        "note": TEXTS,
        "born": pd.date_range("1970-01-01", periods=400),
        "day": [date(2020, 1, 1)] * 400,
        "amount": [Decimal(index) for index in range(400)],
        "owner": NUMBERS[:, 1] > 0,
    }
)


def make_linear_model(*steps):
    return make_pipeline(*steps, LogisticRegression())


def flatten_images(images):
    return images.reshape(len(images), -1)


FRAME_MODEL = make_linear_model(
    make_column_transformer(
        (OneHotEncoder(), ["region", "code", "job"]), (TfidfVectorizer(), "note")
    )
)
CASES = {
    "array": (LogisticRegression(), NUMBERS),
    "float32 tree": (DecisionTreeClassifier(random_state=0), NUMBERS.astype("f4")),
    "nested list": (LogisticRegression(), NUMBERS.tolist()),
    "NaN": (HistGradientBoostingClassifier(max_iter=5), np.where(NUMBERS > 1, np.nan, NUMBERS)),
    "object array": (make_linear_model(OneHotEncoder()), FRAME[["code", "job"]].to_numpy()),
    "string array": (make_linear_model(OneHotEncoder()), FRAME[["job"]].to_numpy(str)),
    "pandas": (FRAME_MODEL, FRAME),
    "polars": (FRAME_MODEL, pl.from_pandas(FRAME)),
    "arrow": (LogisticRegression(), pa.table({"a": NUMBERS[:, 0], "b": NUMBERS[:, 1]})),
    "categorical": (HistGradientBoostingClassifier(max_iter=5), FRAME[["income", "region"]]),
    "text list": (make_linear_model(TfidfVectorizer()), TEXTS),
    "text series": (make_linear_model(TfidfVectorizer()), FRAME["note"]),
    "polars series": (make_linear_model(TfidfVectorizer()), pl.Series(TEXTS)),
    "records": (make_linear_model(DictVectorizer()), FRAME[["code", "job"]].to_dict("records")),
    "sparse": (LogisticRegression(), scipy.sparse.coo_array(NUMBERS.clip(0))),
    "wide sparse": (LogisticRegression(), HashingVectorizer(n_features=2**14).transform(TEXTS)),
    "kernel": (SVC(kernel="precomputed"), NUMBERS @ NUMBERS.T),
    "images": (
        make_linear_model(FunctionTransformer(flatten_images)),
        RANDOM.random((400, 10, 10, 3)) / 10,
    ),
}


def get_response_method(model):
    return getattr(model, "predict_proba", None) or model.decision_function


def serialize_fingerprint(model, X):
    return json_codec.dumps(
        dump_record(compute_fingerprint(model, get_response_method(model), X)), {}
    )


@pytest.mark.parametrize("name", CASES)
def test_check_model_accepts_same_model_and_rejects_other_fit(name):
    template, X = CASES[name]
    model, other_model = (clone(template).fit(X, y) for y in (LABELS, OTHER_LABELS))
    fingerprint = load_record(Fingerprint, json_codec.loads(serialize_fingerprint(model, X), print))
    reloaded = pickle.loads(pickle.dumps(model))
    fingerprint.check_model("estimator", reloaded, get_response_method(reloaded))
    with pytest.raises(ValueError, match="differs from the stored fingerprint"):
        fingerprint.check_model("estimator", other_model, get_response_method(other_model))


@pytest.mark.parametrize("row_count", [12, 30, 400])
def test_compute_fingerprint_stores_no_individual_value(row_count):
    frame = FRAME[["income", "note"]][:row_count].assign(id=pd.Categorical(TEXTS[:row_count]))
    fingerprint = compute_fingerprint(None, lambda rows: rows["income"], frame)
    assert fingerprint.outputs is not None
    assert "secret" not in repr(fingerprint)
    assert not np.isin(fingerprint.schema.domains[0].values, frame["income"]).any()


def test_check_model_accepts_rounding_differences():
    model = LogisticRegression().fit(NUMBERS, LABELS)
    fingerprint = compute_fingerprint(model, model.predict_proba, NUMBERS)
    model.coef_ *= 1 + 1e-4
    assert fingerprint.check_model("estimator", model, model.predict_proba) is None


def test_check_model_names_parameter_and_feature_counts():
    model, narrow_model = (LogisticRegression().fit(NUMBERS[:, :count], LABELS) for count in (3, 2))
    fingerprint = compute_fingerprint(model, model.predict_proba, NUMBERS)
    with pytest.raises(ValueError, match=r"group_estimator is not .* 2 features; expected 3"):
        fingerprint.check_model("group_estimator", narrow_model, narrow_model.predict_proba)


@pytest.mark.parametrize(
    ("predict", "X"),
    [
        (lambda rows: RANDOM.random(len(rows)), NUMBERS),
        (lambda rows: [TEXTS.index(text) for text in rows], TEXTS),
        (lambda rows: np.full(len(rows), np.nan), NUMBERS),
        (len, [np.zeros(index % 5) for index in range(400)]),
    ],
    ids=["random", "lookup", "NaN", "ragged"],
)
def test_compute_fingerprint_omits_outputs_that_are_not_reproducible(predict, X):
    assert compute_fingerprint(predict, predict, X) == Fingerprint(
        feature_count=0, schema=None, outputs=None
    )
