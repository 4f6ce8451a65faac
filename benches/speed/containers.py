"""Time every public call that takes rows, through each container, and check that they agree."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from evenhand import metrics
from evenhand.postprocessing import (
    FairnessThresholder,
    GroupBlindOptimizer,
    ThresholdOptimizer,
    trade_off_curve,
)
from evenhand.preprocessing import (
    CorrelationRemover,
    DependenceRemover,
    DisparateImpactRemover,
    PrototypeRepresentationLearner,
    fairness_weights,
)
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, mean_absolute_error, roc_auc_score

from benches.harness import format_duration, measure_time, print_row

GROUP_NAMES = np.array(["Amer-Indian-Eskimo", "Black", "White"])
#: The number of rows on which the estimators are fitted before their other methods are timed.
TRAINING_ROW_COUNT = 700
PROTOTYPE_COUNT = 5


class Container(NamedTuple):
    vector: Callable
    table: Callable
    text: bool = False


def make_matrix_converter(order):
    return lambda columns: np.array(np.column_stack(list(columns.values())), order=order)


def make_categorical_series(values):
    return pd.Series(values, dtype="category" if values.dtype.kind == "U" else None)


CONTAINERS = {
    "NumPy": Container(vector=np.asarray, table=make_matrix_converter("C")),
    "Fortran": Container(vector=np.asarray, table=make_matrix_converter("F")),
    "pandas": Container(vector=pd.Series, table=pd.DataFrame),
    "Polars": Container(vector=pl.Series, table=pl.DataFrame),
    "Arrow": Container(vector=pa.array, table=pa.table),
    "NumPy text": Container(vector=np.asarray, table=make_matrix_converter("C"), text=True),
    "pandas text": Container(vector=pd.Series, table=pd.DataFrame, text=True),
    "pandas categories": Container(
        vector=make_categorical_series,
        table=lambda columns: pd.DataFrame(
            {name: make_categorical_series(column) for name, column in columns.items()}
        ),
        text=True,
    ),
    "Polars text": Container(vector=pl.Series, table=pl.DataFrame, text=True),
    "Arrow text": Container(vector=pa.array, table=pa.table, text=True),
}


class Inputs(NamedTuple):
    X: object
    #: X with the groups as its first column.
    grouped: object
    y: object
    scores: object
    decisions: object
    groups: object
    ids: object
    text_ids: object
    memberships: object

    @classmethod
    def from_container(cls, container, row_count, column_count):
        random = np.random.default_rng(0)
        codes = random.choice(3, row_count, p=[0.2, 0.3, 0.5])
        X = random.normal(size=(column_count, row_count)) + codes / 2
        columns = {
            f"x{index}": (9 * x).astype(int) if index % 4 == 3 else x for index, x in enumerate(X)
        }
        scores = 1 / (1 + np.exp(1 - X[0] - X[1]))
        y = random.random(row_count) < scores
        groups = GROUP_NAMES[codes] if container.text else codes
        # A numeric matrix cannot hold strings, so it gets the group codes.
        group_column = codes if container.vector is np.asarray else groups
        ids = np.arange(row_count)
        memberships = {
            f"m{index}": column
            for index, column in enumerate(random.random((PROTOTYPE_COUNT, row_count)))
        }
        return cls(
            X=container.table(columns),
            grouped=container.table({"group": group_column, **columns}),
            y=container.vector(y.astype(int)),
            scores=container.vector(scores),
            decisions=container.vector((scores > 0.5).astype(int)),
            groups=container.vector(groups),
            ids=container.vector(ids),
            text_ids=container.vector(ids.astype(str)),
            memberships=container.table(memberships),
        )


def make_preprocessing_calls(training, inputs):
    for estimator_class in (CorrelationRemover, DisparateImpactRemover, DependenceRemover):
        make_estimator = partial(estimator_class, sensitive_feature_ids=[0])
        yield (
            f"{estimator_class.__name__}.fit",
            partial(make_estimator().fit, inputs.grouped, inputs.y),
        )
        transform = make_estimator().fit(training.grouped, training.y).transform
        yield f"{estimator_class.__name__}.transform", partial(transform, inputs.grouped)
    partial_fit = CorrelationRemover(sensitive_feature_ids=[0]).fit(training.grouped).partial_fit
    yield "CorrelationRemover.partial_fit", partial(partial_fit, inputs.grouped)

    name = "PrototypeRepresentationLearner"
    make_estimator = partial(
        PrototypeRepresentationLearner, PROTOTYPE_COUNT, max_iter=5, random_state=0
    )
    yield (
        f"{name}.fit",
        partial(make_estimator().fit, inputs.X, inputs.y, sensitive_features=inputs.groups),
    )
    learner = make_estimator().fit(training.X, training.y, sensitive_features=training.groups)
    for method in ("transform", "predict", "predict_proba"):
        yield f"{name}.{method}", partial(getattr(learner, method), inputs.X)
    yield f"{name}.inverse_transform", partial(learner.inverse_transform, inputs.memberships)
    yield f"{name}.score", partial(learner.score, inputs.X, inputs.y)
    yield "fairness_weights", partial(fairness_weights, inputs.y, sensitive_features=inputs.groups)


def make_postprocessing_calls(training, inputs):
    group_keywords = {"sensitive_features": inputs.groups}
    for estimator_class in (FairnessThresholder, ThresholdOptimizer):
        name = estimator_class.__name__
        yield (
            f"{name}.fit",
            partial(estimator_class().fit, inputs.scores, inputs.y, **group_keywords),
        )
        estimator = estimator_class().fit(
            training.scores, training.y, sensitive_features=training.groups
        )
        ids = {"row_ids": inputs.ids} if estimator_class is ThresholdOptimizer else {}
        yield f"{name}.predict", partial(estimator.predict, inputs.scores, **group_keywords, **ids)
        yield (
            f"{name}.score",
            partial(estimator.score, inputs.scores, inputs.y, **group_keywords, **ids),
        )
        if estimator_class is FairnessThresholder:
            yield f"{name}.loss", partial(estimator.loss, inputs.scores, inputs.y, **group_keywords)
    predict_with_text_ids = partial(
        estimator.predict, inputs.scores, **group_keywords, row_ids=inputs.text_ids
    )
    yield f"{name}.predict, text ids", predict_with_text_ids
    yield f"{name}.predict_proba", partial(estimator.predict_proba, inputs.scores, **group_keywords)
    compute_curve = partial(trade_off_curve, ThresholdOptimizer())
    yield "trade_off_curve", partial(compute_curve, inputs.scores, inputs.y, **group_keywords)
    curve = compute_curve(training.scores, training.y, sensitive_features=training.groups)
    yield (
        "TradeOffCurve.evaluate",
        partial(curve.evaluate, inputs.scores, inputs.y, **group_keywords),
    )


def make_meta_estimator_calls(training, inputs):
    model = LogisticRegression().fit(training.X, training.y)
    group_keywords = {"sensitive_features": inputs.groups}
    yield "LogisticRegression.predict_proba", partial(model.predict_proba, inputs.X)
    estimator = FairnessThresholder(model, sensitive_feature_ids=[0]).fit(
        training.grouped, training.y
    )
    yield "FairnessThresholder.predict, groups in X", partial(estimator.predict, inputs.grouped)
    make_estimator = partial(GroupBlindOptimizer, model, prefit=True)
    yield (
        "GroupBlindOptimizer.fit",
        partial(make_estimator().fit, inputs.X, inputs.y, **group_keywords),
    )
    blind_optimizer = make_estimator().fit(
        training.X, training.y, sensitive_features=training.groups
    )
    yield "GroupBlindOptimizer.predict", partial(blind_optimizer.predict, inputs.X)
    yield (
        "GroupBlindOptimizer.decision_function",
        partial(blind_optimizer.decision_function, inputs.X),
    )
    yield "GroupBlindOptimizer.score", partial(blind_optimizer.score, inputs.X, inputs.y)
    scorer = metrics.make_fairness_scorer("demographic_parity_difference")
    yield "make_fairness_scorer", partial(scorer, model, inputs.X, inputs.y, **group_keywords)


def make_metric_calls(training, inputs):
    labels_and_decisions = (inputs.y, inputs.decisions)
    group_keywords = {"sensitive_features": inputs.groups}
    for name in ("selection_rate", "true_positive_rate", "mean_prediction", "count"):
        yield name, partial(getattr(metrics, name), *labels_and_decisions)
    for name in ("equalized_odds_difference", "accuracy_score_ratio", "f1_score_group_min"):
        yield name, partial(getattr(metrics, name), *labels_and_decisions, **group_keywords)
    derived = metrics.make_derived_metric(metric=f1_score, transform="difference")
    yield "make_derived_metric", partial(derived, *labels_and_decisions, **group_keywords)
    yield (
        "FairnessMetrics.report",
        lambda: metrics.FairnessMetrics(*labels_and_decisions, **group_keywords).report(),
    )
    audit = metrics.FairnessMetrics(
        training.y, training.decisions, sensitive_features=training.groups
    )
    yield "FairnessMetrics.update", partial(audit.update, *labels_and_decisions, **group_keywords)

    def compute_by_group(metric, y_pred):
        return metrics.MetricFrame(
            metrics=metric, y_true=inputs.y, y_pred=y_pred, **group_keywords
        ).by_group

    yield "MetricFrame, F1", partial(compute_by_group, f1_score, inputs.decisions)
    for metric in (mean_absolute_error, roc_auc_score):
        yield f"MetricFrame, {metric.__name__}", partial(compute_by_group, metric, inputs.scores)


PARTS = {
    "preprocessing": make_preprocessing_calls,
    "postprocessing": make_postprocessing_calls,
    "meta-estimators": make_meta_estimator_calls,
    "metrics": make_metric_calls,
}
#: The methods that accept a single row. The others need every group and label.
SINGLE_ROW_METHODS = ("transform", "predict", "decision_function", "update")


def convert_to_comparable(result):
    """Return the numeric part of `result` as an array, or 0 for an estimator."""
    if isinstance(result, pd.DataFrame):
        result = result.drop(columns="group", errors="ignore").select_dtypes("number")
    return np.asarray(result if hasattr(result, "shape") or np.isscalar(result) else 0, float)


def run_parts(parts, row_count, column_count):
    print(f"\n{row_count:,} x {column_count}\n")
    print_row("Call", *CONTAINERS, "Slowest over fastest")
    print_row(*["---"] * (len(CONTAINERS) + 2))
    inputs_by_container = [
        (
            Inputs.from_container(container, TRAINING_ROW_COUNT, column_count),
            Inputs.from_container(container, row_count, column_count),
        )
        for container in CONTAINERS.values()
    ]
    for part in parts:
        for row in zip(*(PARTS[part](*inputs) for inputs in inputs_by_container), strict=True):
            name = row[0][0]
            calls = [call for _, call in row]
            if row_count == 1 and not any(word in name for word in SINGLE_ROW_METHODS):
                continue
            results, times = zip(*(measure_time(call, 0.1) for call in calls), strict=True)
            for container, result in zip(CONTAINERS.values(), results, strict=True):
                # CorrelationRemover treats strings as categories but group codes as numbers.
                if not (container.text and name.startswith("CorrelationRemover")):
                    assert_allclose(
                        convert_to_comparable(result),
                        convert_to_comparable(results[0]),
                        atol=1e-9,
                        err_msg=name,
                    )
            print_row(name, *map(format_duration, times), f"{max(times) / min(times):.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 777, 230_000])
    parser.add_argument("--width", type=int, default=13)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for row_count in options.rows:
        run_parts(options.parts or PARTS, row_count, options.width)
