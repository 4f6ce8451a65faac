"""The metrics that are the columns of `FairnessMetrics.report`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from evenhand._statistics.confusion import (
    BIAS_METRICS,
    NEGATIVE,
    POSITIVE,
    RATE_TITLES,
    IntervalEstimates,
    compute_group_weights,
    estimate_rate,
    get_cell_weights,
    normalize_metric_name,
)
from evenhand._typing import Counts, FloatArray
from evenhand._validation import check_option


class _ConfusionCell(NamedTuple):
    label: int
    decision: int
    title: str


_CONFUSION_CELLS = {
    "tp": _ConfusionCell(label=POSITIVE, decision=POSITIVE, title="true positives"),
    "tn": _ConfusionCell(label=NEGATIVE, decision=NEGATIVE, title="true negatives"),
    "fp": _ConfusionCell(label=NEGATIVE, decision=POSITIVE, title="false positives"),
    "fn": _ConfusionCell(label=POSITIVE, decision=NEGATIVE, title="false negatives"),
}
COUNT_METRICS = ["count", *_CONFUSION_CELLS]
GROUP_METRICS = ["count", "size_ratio", *_CONFUSION_CELLS, *RATE_TITLES]
ALL_METRICS = [*BIAS_METRICS, *GROUP_METRICS]
#: The metrics that need only one of y_true and y_pred.
_SINGLE_INPUT_METRICS = {"spd", "di", "count", "size_ratio", "selection_rate", "rejection_rate"}


def list_available_metrics(candidates: Iterable[str], has_both_inputs: bool) -> list[str]:
    """Return the `candidates` that can be computed. The inputs are y_true and y_pred."""
    return [name for name in candidates if has_both_inputs or name in _SINGLE_INPUT_METRICS]


def check_metric_name(parameter: str, name: object, available: list[str]) -> str:
    """Return the normalized `name`. Raise ValueError unless it is in `available`."""
    name = normalize_metric_name(name)
    needs_both_inputs = name in ALL_METRICS and name not in _SINGLE_INPUT_METRICS
    if needs_both_inputs and set(available) <= _SINGLE_INPUT_METRICS:
        raise ValueError(
            f"{name} compares predictions with labels, so it needs both y_true and y_pred."
        )
    return check_option(parameter, name, available)


def resolve_metric_names(parameter: str, requested: object, available: list[str]) -> list[str]:
    """Return the metrics in `requested`, which is None, "all", a name or several names."""
    if requested is None:
        return []
    if isinstance(requested, str) and requested == "all":
        return available
    if isinstance(requested, Iterable) and not isinstance(requested, str):
        return [check_metric_name(parameter, name, available) for name in requested]
    return [check_metric_name(parameter, requested, available)]


def get_metric_title(name: str) -> str:
    if name in BIAS_METRICS:
        return BIAS_METRICS[name].title
    if name in _CONFUSION_CELLS:
        return _CONFUSION_CELLS[name].title
    return {**RATE_TITLES, "count": "count", "size_ratio": "share of all rows"}[name]


def compute_columns(
    name: str, counts: Counts, reference_index: int, z: float | None
) -> dict[str, FloatArray]:
    """Return a metric's value for each group and, unless `z` is None, its interval's bounds."""
    if name == "count":
        return {name: compute_group_weights(counts)}
    if cell := _CONFUSION_CELLS.get(name):
        return {name: get_cell_weights(counts, label=cell.label, decision=cell.decision)}
    if name in BIAS_METRICS:
        comparison = BIAS_METRICS[name].comparison
        estimates = comparison.compare_to_reference(counts, counts[reference_index], z or 0.0)
        # The comparison of the reference with itself has no sampling error.
        estimates.low[reference_index] = estimates.value[reference_index]
        estimates.high[reference_index] = estimates.value[reference_index]
    elif name == "size_ratio":
        estimates = _estimate_size_ratios(counts, z or 0.0)
    else:
        estimates = estimate_rate(name, counts, z or 0.0)
    if z is None:
        return {name: estimates.value}
    return {name: estimates.value, f"{name}_low": estimates.low, f"{name}_high": estimates.high}


def _estimate_size_ratios(counts: Counts, z: float) -> IntervalEstimates:
    """A group's fraction of all rows is the selection rate of a rule that selects that group."""
    group_totals = counts.sum(axis=(1, 2))
    membership_counts = np.zeros_like(counts)
    membership_counts[:, NEGATIVE, POSITIVE] = group_totals
    membership_counts[:, NEGATIVE, NEGATIVE] = group_totals.sum(axis=0) - group_totals
    return estimate_rate("selection_rate", membership_counts, z)
