"""The metrics' rows of the speed table."""

from functools import partial

import fairlearn.metrics as fairlearn
import numpy as np
import pandas as pd
import polars as pl
from evenhand import metrics
from numpy.testing import assert_allclose

from benches.harness import Case

RANDOM = np.random.default_rng(0)
GROUP_NAMES = np.array(["White", "Black", "Asian-Pac-Islander", "Other"])


def make_fairlearn_case(name, label, y, decisions, **options):
    function, peer_function = (
        partial(getattr(module, name), y, decisions, **options) for module in (metrics, fairlearn)
    )
    lower_bound = ("sum", lambda: (y.sum(), decisions.sum()))
    return Case(
        call_name=name,
        data_label=label,
        function=function,
        peer=("fairlearn", peer_function),
        lower_bound=lower_bound,
        check=assert_allclose,
    )


def make_report_case(label, y, decisions, groups):
    functions = {
        "selection_rate": fairlearn.selection_rate,
        "tpr": fairlearn.true_positive_rate,
        "fpr": fairlearn.false_positive_rate,
    }
    return Case(
        call_name="FairnessMetrics.report",
        data_label=label,
        function=lambda: metrics.FairnessMetrics(y, decisions, sensitive_features=groups).report(
            "all", list(functions)
        ),
        peer=(
            "fairlearn",
            lambda: (
                fairlearn.MetricFrame(
                    metrics=functions, y_true=y, y_pred=decisions, sensitive_features=groups
                ).by_group
            ),
        ),
        check=lambda actual, expected: assert_allclose(actual[list(functions)], expected),
    )


def make_cases():
    for row_count in (1000, 1_000_000):
        y, decisions, codes = (RANDOM.integers(count, size=row_count) for count in (2, 2, 4))
        groupings = {"integer groups": codes}
        if row_count > 1000:
            groupings["categorical groups"] = pd.Series(GROUP_NAMES[codes], dtype="category")
            groupings["pandas strings"] = pd.Series(GROUP_NAMES[codes])
        for label, groups in groupings.items():
            for name in ("demographic_parity_difference", "equalized_odds_difference"):
                yield make_fairlearn_case(
                    name, f"{row_count:,}, {label}", y, decisions, sensitive_features=groups
                )
        yield make_report_case(f"{row_count:,}", y, decisions, codes)
        for name in ("selection_rate", "true_positive_rate"):
            yield make_fairlearn_case(name, f"{row_count:,}", y, decisions)

    variants = {
        "NumPy strings": {"sensitive_features": GROUP_NAMES[codes]},
        "Polars strings": {"sensitive_features": pl.Series(GROUP_NAMES[codes])},
        "a string object per row": {"sensitive_features": GROUP_NAMES[codes].astype(object)},
        "50 groups, weights": {
            "sensitive_features": RANDOM.integers(50, size=row_count),
            "sample_weight": RANDOM.random(row_count),
        },
        "two attributes": {"sensitive_features": np.c_[codes, RANDOM.integers(2, size=row_count)]},
    }
    for label, options in variants.items():
        yield make_fairlearn_case(
            "demographic_parity_difference", f"{row_count:,}, {label}", y, decisions, **options
        )
    yield make_fairlearn_case(
        "accuracy_score_ratio", f"{row_count:,}", y, decisions, sensitive_features=codes
    )
    y, decisions, codes = (np.tile(column, 10) for column in (y, decisions, codes))
    function = partial(metrics.equalized_odds_difference, y, decisions, sensitive_features=codes)
    yield Case(
        call_name="equalized_odds_difference",
        data_label="10,000,000, integer groups",
        function=function,
        lower_bound=("sum", lambda: (y.sum(), decisions.sum())),
    )
