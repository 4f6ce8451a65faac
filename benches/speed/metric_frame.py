"""MetricFrame's rows of the speed table: building a frame, and reading its differences."""

from functools import partial

import fairlearn.metrics as fairlearn
import numpy as np
import pandas as pd
from evenhand import metrics
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from benches.harness import Case

RANDOM = np.random.default_rng(0)
COUNT_METRICS = {"precision": sk.precision_score, "f1": sk.f1_score}


def mean_residual(y_true, y_pred):
    return (y_true - y_pred).mean()


def make_case(title, label, functions, y, predicted, groups, **bootstrap):
    def compute_difference(module):
        frame = module.MetricFrame(
            metrics=functions, y_true=y, y_pred=predicted, sensitive_features=groups, **bootstrap
        )
        return frame.difference_ci() if bootstrap else frame.difference()

    check = partial(assert_allclose, atol=0.02 if bootstrap else 1e-9)  # The resamples differ.
    lower_bound = ("sum", lambda: (y.sum(), predicted.sum()))
    peer = ("fairlearn", partial(compute_difference, fairlearn))
    return Case(
        call_name=f"MetricFrame: {title}",
        data_label=label,
        function=partial(compute_difference, metrics),
        peer=peer,
        lower_bound=lower_bound,
        check=check,
    )


def make_classification(row_count, group_count=8):
    scores = RANDOM.random(row_count)
    y = (RANDOM.random(row_count) < scores).astype(int)
    return y, scores, (scores > 0.5).astype(int), RANDOM.integers(group_count, size=row_count)


def make_cases():
    y, scores, decisions, groups = make_classification(1_000_000)
    targets = scores + RANDOM.normal(size=len(y))
    label = "1,000,000, 8 groups"
    names = pd.Series(np.array([f"group {code}" for code in range(8)])[groups])
    regression_metrics = {"mae": sk.mean_absolute_error, "r2": sk.r2_score}
    yield make_case("precision, F1", label, COUNT_METRICS, y, decisions, groups)
    yield make_case("precision, F1", f"{label}, pandas strings", COUNT_METRICS, y, decisions, names)
    yield make_case("MAE, R²", label, regression_metrics, targets, scores, groups)
    yield make_case("log loss", label, sk.log_loss, y, scores, groups)
    yield make_case("ROC AUC", label, sk.roc_auc_score, y, scores, groups)
    yield make_case("a user's function", label, mean_residual, targets, scores, groups)

    y, _, decisions, groups = make_classification(30_000)
    bootstrap = {"n_boot": 100, "ci_quantiles": [0.1, 0.9], "random_state": 0}
    yield make_case(
        "F1, 100 resamples", "30,000, 8 groups", sk.f1_score, y, decisions, groups, **bootstrap
    )
    y, _, decisions, groups = make_classification(1000)
    yield make_case("precision, F1", "1,000, 8 groups", COUNT_METRICS, y, decisions, groups)
    y, _, decisions, groups = make_classification(200_000, 10_000)
    yield make_case("F1", "200,000, 10,000 groups", sk.f1_score, y, decisions, groups)
