"""Missing groups, unknown categories, numbers as text and edited state in the pre-processors."""

from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from evenhand.exceptions import MissingValueWarning, UnknownCategoryWarning
from evenhand.preprocessing import (
    CorrelationRemover,
    DependenceRemover,
    DisparateImpactRemover,
    PrototypeRepresentationLearner,
    fairness_weights,
)
from expected_warnings import SHORT_FIT_WARNINGS, ignore_warnings

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"sex": RANDOM.choice(["F", "M"], 1200), "pay": RANDOM.normal(size=1200)})
Y = X["pay"] > 0
INDICES = np.arange(len(X))
SENSITIVE_OPTIONS = {"sensitive_feature_ids": ["sex"]}


@pytest.fixture(params=[DisparateImpactRemover, DependenceRemover])
def remover(request):
    return request.param(**SENSITIVE_OPTIONS)


def compute_fairness_weights(X, y, sample_weight):
    return fairness_weights(y, sensitive_features=X["sex"], sample_weight=sample_weight)


@ignore_warnings(*SHORT_FIT_WARNINGS)
@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    "fit",
    [
        CorrelationRemover(**SENSITIVE_OPTIONS).fit_transform,
        CorrelationRemover(**SENSITIVE_OPTIONS).partial_fit,
        DisparateImpactRemover(**SENSITIVE_OPTIONS).fit_transform,
        DependenceRemover(**SENSITIVE_OPTIONS).fit_transform,
        PrototypeRepresentationLearner(max_iter=1, **SENSITIVE_OPTIONS).fit_transform,
        compute_fairness_weights,
    ],
)
def test_fit_warns_once_with_count_of_missing_groups(fit, is_lazy, convert_to_dask):
    table = X.assign(sex=X["sex"].mask(INDICES % 100 == 0))
    with pytest.warns(MissingValueWarning, match="missing in 11 rows") as caught:
        fit(convert_to_dask(table) if is_lazy else table, Y, sample_weight=(INDICES > 0) * 2.5)
    assert sum(warning.category is MissingValueWarning for warning in caught) == 1


@pytest.mark.parametrize(
    ("fit_values", "values", "message"),
    [
        (["10", "20"], [10, 20], "type int, but fit saw type str"),
        (pd.Categorical([10, 20]), ["10", "20"], "type str, but fit saw type int"),
        (["True", "False"], [True, False], "type bool, but fit saw type str"),
        (["a", "b"], [b"a", b"b"], "type bytes, but fit saw type str"),
    ],
)
def test_transform_raises_for_categories_of_another_type(remover, fit_values, values, message):
    remover.fit(X.assign(code=pd.Series(fit_values).array.take(INDICES % 2)))
    with pytest.raises(ValueError, match=f"'code' of X .*{message}"):
        remover.transform(X[:2].assign(code=values))


def test_transform_warns_with_count_of_unknown_categories(remover):
    remover.fit(X.assign(job=np.where(Y, "a", "b")))
    jobs = pd.Categorical(["a", "c", "c", "d"], categories=list("abcde"))
    with pytest.warns(UnknownCategoryWarning, match=r"'job' of X .* 3 rows: 'c', 'd'\.$"):
        remover.transform(X[:4].assign(job=jobs))
    assert len(remover.transform(X[:1].assign(job=jobs[:1]))) == 1


@pytest.mark.parametrize(
    "template",
    [
        *("{},000", "${}000", "{}.000,50 €", "1\u00a0{}0,5", "{}'000", "USD {}", "({}.50)", "{}-"),
        *("\u2212{}", "{}%", "{}.5", "{} kg", "{}k", " £{} ", "1,{},000", "1.{}E+04"),
    ],
)
def test_fit_raises_for_amounts_as_text(remover, template):
    amounts = [template.format(10 + index % 40) for index in INDICES]
    with pytest.raises(ValueError, match=r"'amount' of X holds numbers as text.*categorical dtype"):
        remover.fit(X.assign(amount=amounts))


@pytest.mark.parametrize(
    "amounts",
    [[f"{50_000 + index:,}" for index in INDICES], (INDICES % 40).astype(str)],
    ids=["many amounts", "integers"],
)
def test_fit_raises_for_amounts_with_placeholder(remover, amounts):
    with pytest.raises(ValueError, match="'amount' of X holds numbers as text"):
        remover.fit(X.assign(amount=["?", *amounts[1:]]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_fit_accepts_amounts_only_with_categorical_dtype(remover, convert):
    table = X.assign(amount=np.where(Y, "$5", "$1,000"))
    output = remover.fit_transform(convert(table.astype({"amount": "category"})))
    assert set(output[:, 1]) == {"$5", "$1,000"}
    with pytest.raises(ValueError, match="numbers as text"):
        remover.fit(convert(table))


@pytest.mark.parametrize("template", ["{}", "0{}", "A{}", "{}th", "{}-99", "2024-01-{}"])
def test_fit_accepts_codes_as_text(remover, template):
    codes = [template.format(10 + index % 20) for index in INDICES]
    assert set(remover.fit_transform(X.assign(code=codes))[:, 1]) == set(codes)


def generate_edits(value):
    """Yield copies of serialized state, each with one invalid or unusual field."""
    if isinstance(value, dict):
        for key, field in value.items():
            yield from (value | {key: edit} for edit in generate_edits(field))
    elif isinstance(value, list) and value:
        yield from (value[:-1], value + value[-1:])
        for index, item in enumerate(value):
            yield from (
                [*value[:index], edit, *value[index + 1 :]] for edit in generate_edits(item)
            )
    elif isinstance(value, np.ndarray):
        yield from (value[:-1], value[None], value[::-1].copy())
        if value.dtype == float:
            yield from (np.full_like(value, fill_value) for fill_value in (np.nan, 0, -1, np.inf))
    elif type(value) is int:
        yield from (-1, value + 1, 10**12)


@ignore_warnings(*SHORT_FIT_WARNINGS, UnknownCategoryWarning)
@pytest.mark.parametrize(
    ("model", "third_column"),
    [
        (DisparateImpactRemover(sensitive_feature_ids=[0], repair=0.5), INDICES % 3),
        (DisparateImpactRemover(sensitive_feature_ids=[0]), pd.Categorical(INDICES % 3)),
        (CorrelationRemover(sensitive_feature_ids=[0, 2]), INDICES % 3),
        (PrototypeRepresentationLearner(sensitive_feature_ids=[0], max_iter=2), INDICES % 3),
    ],
)
def test_edited_state_raises_or_gives_finite_output(model, third_column):
    table = X.assign(third=third_column)
    state = model.fit(table, Y).__getstate__()
    outputs = []
    for edited_fit in generate_edits(state["_fit"]):
        with suppress(ValueError):
            model.__setstate__(state | {"_fit": edited_fit})
            outputs.append(model.transform(table[:30]))
    assert outputs
    assert all(np.isfinite(output).all() for output in outputs)
