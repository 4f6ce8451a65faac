"""The migration from format 1 to format 2."""

from collections.abc import Callable

import numpy as np

from evenhand._data.category_values import normalize_category
from evenhand._serialization.schema import State
from evenhand._statistics.confusion import BIAS_METRICS
from evenhand._typing import Counts

#: The attributes that scikit-learn sets on an estimator.
_SKLEARN_KEYS = ("_metadata_request", "_sklearn_output_config")
_ZERO_ONE_COST = [[0.0, 1.0], [1.0, 0.0]]


def migrate(class_name: str, old: State) -> State:
    if class_name not in _FIT_MIGRATIONS:  # A scorer has not changed.
        return old
    if class_name == "FairnessMetrics":
        return {"_fit": _migrate_fairness_metrics(old)}
    new = {
        key: value for key, value in old.items() if key in _SKLEARN_KEYS or not _is_fitted_key(key)
    }
    if class_name == "ThresholdOptimizer":
        new = {"cost": None, "budget": None, **new}
    return new | {"_fit": _FIT_MIGRATIONS[class_name](old)} if "_column_names" in old else new


def _is_fitted_key(key: str) -> bool:
    return key.startswith("_") or key.endswith("_")


def _migrate_table_schema(old: State) -> State | None:
    width = old.get("n_features_in_")
    return None if width is None else {"names": old["_column_names"], "width": width}


def _add_unlabeled_counts(counts: Counts) -> Counts:
    return np.concatenate([counts, np.zeros_like(counts[..., :1, :, :])], axis=-3)


def _migrate_correlation_remover(old: State) -> State:
    subgroups, weights, means, factor = old["_summary"]
    normalized_subgroups = [*map(normalize_category, subgroups)]  # As later batches will be.
    subgroups = (
        normalized_subgroups if len(set(normalized_subgroups)) == len(subgroups) else subgroups
    )
    fields = ("position", "categories", "offsets")
    return {
        "header": _migrate_table_schema(old),
        "sensitive": old["_sensitive"],
        "numeric": old["_numeric"],
        "categorical": [dict(zip(fields, column, strict=True)) for column in old["_offsets"]],
        "summary": {"cells": subgroups, "weights": weights, "means": means, "factor": factor},
        "beta": old["beta_"],
        "sensitive_mean": old["sensitive_mean_"],
        "slopes": old["_slopes"],
        "mean": old["_mean"],
    }


def _migrate_prototype_learner(old: State) -> State:
    unchanged_keys = ("prototypes", "coef", "alpha", "loss", "loss_terms", "loss_curve")
    renamed = {
        "header": _migrate_table_schema(old),
        "features": old["_numeric"],
        "labels": old["classes_"],
    }
    return renamed | {name: old[f"{name}_"] for name in unchanged_keys}


def _migrate_score_pipeline(old: State) -> State:
    estimator = old["estimator_"]
    method = old["_method"]
    response_format = {None: "favourable", "predict_proba": "probabilities"}.get(method, "second")
    layout = {
        "header": _migrate_table_schema(old),
        "model": old["_model_columns"],
        "groups": old["_group_columns"],
        "self_checking": getattr(estimator, "feature_names_in_", None) is not None,
    }
    probability, cutoff, tie = old["_boundary"]
    model = {
        "estimator": estimator,
        "trained": estimator is not old["estimator"],
        "method": method,
        "reading": "labels"
        if method == "predict" and hasattr(estimator, "classes_")
        else response_format,
        "classes": {"labels": old["classes_"], "positive": old["_positive"]},
        "boundary": {"probability": probability, "cutoff": cutoff, "tie_is_positive": bool(tie)},
    }
    return {
        "layout": layout,
        "model": model,
        "attributes": old["_attributes"],
        "groups": old["_groups"],
    }


def _build_problem(
    rates: tuple[str, ...], is_ratio: bool, low: float, high: float, **fields: object
) -> State:
    """Return the stored problem, with the fields that a fitted model uses."""
    return {
        "comparison": {"rates": rates, "ratio": is_ratio},
        "bound": {"low": low, "high": high},
        "cost": _ZERO_ONE_COST,
        "budget": {"low": 0.0, "high": 1.0},
        "confidence": None,
        "on_infeasible": "closest",
        **fields,
    }


def _migrate_fairness_thresholder(old: State) -> State:
    favored, threshold, metric, _, loss = old["_curve"].T.copy()
    adjustment = {"favored": int(old["favor_"] == "reference"), "threshold": old["threshold_"]}
    comparison = BIAS_METRICS[old["_metric"]].comparison
    rule = {
        "adjustment": None if old["threshold_"] is None else adjustment,
        "sides": old["_sides"],
        "problem": _build_problem(
            comparison.rates,
            comparison.is_ratio,
            *old["bias_metric_range_"],
            pairwise=False,
            objective=(),
        ),
        "metric": old["_metric"],
        "status": old["status_"],
        "value": old["bias_metric_value_"],
        "loss": old["validation_loss_"],
        "interval": old["bias_metric_interval_"],
        "counts": np.zeros((2, 3, 2, 2)),  # Not stored in format 1, so break_probability_ is None.
        "curve": {"favored": favored, "threshold": threshold, "metric": metric, "loss": loss},
        "table": old["_group_table"],
    }
    return {"intake": _migrate_score_pipeline(old), "rule": rule}


def _migrate_threshold_optimizer(old: State) -> State:
    rules = old["_rules"].reshape(-1, 7)
    x_axis, y_axis = old["_axes"]
    p_second, p_ignore, constant = rules[:, 4:].T.copy()
    is_equalized_odds = old["constraints"] == "equalized_odds"
    tol = old["tol"] or 0.0
    is_ratio = old["constraints"] == "disparate_impact"
    bound = (1.0 - tol, np.inf) if is_ratio else (-float(tol), float(tol))
    rates = tuple(x_axis + y_axis if is_equalized_odds else x_axis)
    rule = {
        "rules": {
            "thresholds": rules[:, :2].copy(),
            "flipped": rules[:, 2:4] == 1,
            "shares": np.column_stack([1 - p_second, p_second]),
            "p_ignore": p_ignore,
            "constant": constant,
        },
        "problem": _build_problem(rates, is_ratio, *bound, pairwise=True, objective=tuple(y_axis)),
        "status": old["status_"],
        # Without rules, the stored counts belong to a rule that is not applied.
        "counts": _add_unlabeled_counts(old["_counts"]) * bool(len(rules)),
        "curves": [*map(_add_unlabeled_counts, old["_curves"])],
        # Format 1 did not store whether scores are tied, so a single row requires an id.
        "fewest_rows": 2 * bool(p_second.any() or p_ignore.any()),
        "x_metric": old["x_metric_"],
        "y_metric": old["y_metric_"],
    }
    return {"intake": _migrate_score_pipeline(old), "rule": rule}


def _migrate_fairness_metrics(old: State) -> State:
    accumulator = old["_state"]
    attribute_counts = zip(
        accumulator["groups"], map(_add_unlabeled_counts, accumulator["counts"]), strict=True
    )
    # Format 1 stored the number of rows without a group, but not their weights or decisions.
    ungrouped = (
        np.full((len(accumulator["models"]), 1, 3, 2, 2), np.nan)
        if accumulator["n_left_out"]
        else None
    )
    return {
        "tally": {
            "models": accumulator["models"],
            "attributes": accumulator["attributes"],
            "true_labels": accumulator["labels"],
            "predicted_labels": accumulator["labels"],
            "audited": [
                {"groups": groups, "counts": counts, "ungrouped": ungrouped}
                for groups, counts in attribute_counts
            ],
            "incomplete": {"ungrouped": accumulator["n_left_out"], "unlabelled": 0},
        },
        "reference": old["_reference"],
        **{
            name: old[f"_{name}"]
            for name in ("pos_label", "intersect", "has_truth", "has_predictions")
        },
    }


_FIT_MIGRATIONS: dict[str, Callable[[State], State]] = {
    "CorrelationRemover": _migrate_correlation_remover,
    "PrototypeRepresentationLearner": _migrate_prototype_learner,
    "FairnessThresholder": _migrate_fairness_thresholder,
    "ThresholdOptimizer": _migrate_threshold_optimizer,
    "FairnessMetrics": _migrate_fairness_metrics,
}
