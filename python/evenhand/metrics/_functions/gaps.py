"""Functions that return the difference or ratio between the groups' rates."""

import math
from collections.abc import Callable
from typing import Literal, Protocol, get_args

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.inputs import Inputs
from evenhand._formatting import emit_warning, format_values
from evenhand._statistics.confusion import RATE_REQUIREMENTS, RATE_TITLES, compute_rate
from evenhand._typing import Mask, TableLike
from evenhand._validation import check_option
from evenhand.exceptions import UndefinedMetricWarning
from evenhand.metrics._checks import check_has_groups, warn_single_group
from evenhand.metrics._functions.counting import RateCounts, count_for_rate
from evenhand.metrics._functions.docstrings import publish_function

type ComparisonMethod = Literal["between_groups", "to_overall"]
type GapKind = Literal["difference", "ratio"]

COMPARISON_METHODS = get_args(ComparisonMethod.__value__)
#: The functions that `make_fairness_scorer` accepts by name. Their factories register them.
GAP_FUNCTIONS: dict[str, Callable[..., float]] = {}

_GAP_PARAMETERS = """
    sensitive_features : vector or table with n_samples rows
        Several columns form one group for each observed combination.
    method : {"between_groups", "to_overall"}, default="between_groups"
        Compare the two extreme groups, or each group with all rows together."""
_AGG_PARAMETER = """
    agg : {"worst_case", "mean"}, default="worst_case"
        How to combine the gaps in the two rates."""


class GapFunction(Protocol):
    def __call__(
        self,
        y_true: TableLike,
        y_pred: TableLike,
        *,
        sensitive_features: TableLike,
        method: ComparisonMethod = ...,
        sample_weight: TableLike = ...,
        pos_label: object = ...,
    ) -> float: ...


class OddsGapFunction(Protocol):
    def __call__(
        self,
        y_true: TableLike,
        y_pred: TableLike,
        *,
        sensitive_features: TableLike,
        method: ComparisonMethod = ...,
        sample_weight: TableLike = ...,
        agg: Literal["worst_case", "mean"] = ...,
        pos_label: object = ...,
    ) -> float: ...


def make_gap_function(
    prefix: str, kind: GapKind, rate_name: str, example_result: float
) -> GapFunction:
    """Make the function ``{prefix}_{kind}``, which compares one rate."""

    def compute_gap(
        y_true: TableLike,
        y_pred: TableLike,
        *,
        sensitive_features: TableLike,
        method: ComparisonMethod = "between_groups",
        sample_weight: TableLike = None,
        pos_label: object = None,
    ) -> float:
        inputs = Inputs(
            sensitive_features=sensitive_features,
            y=y_true,
            sample_weight=sample_weight,
            y_pred=y_pred,
        )
        return _compute_gaps([rate_name], kind, method, pos_label, inputs)[0]

    title = f"the {RATE_TITLES[rate_name]}"
    return _register_gap_function(compute_gap, prefix, kind, title, example_result)


def make_odds_function(kind: GapKind, example_result: float) -> OddsGapFunction:
    """Make the function ``equalized_odds_{kind}``."""

    def compute_gap(
        y_true: TableLike,
        y_pred: TableLike,
        *,
        sensitive_features: TableLike,
        method: ComparisonMethod = "between_groups",
        sample_weight: TableLike = None,
        agg: Literal["worst_case", "mean"] = "worst_case",
        pos_label: object = None,
    ) -> float:
        check_option("agg", agg, ("worst_case", "mean"))
        inputs = Inputs(
            sensitive_features=sensitive_features,
            y=y_true,
            sample_weight=sample_weight,
            y_pred=y_pred,
        )
        gaps = _compute_gaps(["tpr", "fpr"], kind, method, pos_label, inputs)
        if agg == "mean":
            return sum(gaps) / len(gaps)
        return max(gaps) if kind == "difference" else min(gaps)

    title = "the true or the false positive rate"
    return _register_gap_function(
        compute_gap, "equalized_odds", kind, title, example_result, _AGG_PARAMETER
    )


def _register_gap_function[Function: Callable[..., float]](
    function: Function,
    prefix: str,
    kind: GapKind,
    title: str,
    example_result: float,
    extra_parameters: str = "",
) -> Function:
    name = f"{prefix}_{kind}"
    GAP_FUNCTIONS[name] = function
    extreme, parity = ("largest", 0) if kind == "difference" else ("smallest", 1)
    return publish_function(
        function,
        name=name,
        summary=f"Return the {extreme} {kind} between groups in {title}.",
        details=f"{parity} is parity. A group whose rate is undefined is excluded with a warning,\n"
        "    and it is an error if fewer than two groups remain.",
        example_result=example_result,
        parameters=_GAP_PARAMETERS + extra_parameters,
        example_arguments=', sensitive_features=list("aaaabbbb")',
    )


def _compute_gaps(
    rate_names: list[str],
    kind: GapKind,
    method: ComparisonMethod,
    pos_label: object,
    inputs: Inputs,
) -> list[np.float64]:
    """Return the gap in each rate, except in those whose ratio is 0/0."""
    check_option("method", method, COMPARISON_METHODS)
    check_has_groups(inputs.sensitive_features)
    rate_counts = count_for_rate(rate_names[0], pos_label, inputs)
    counts = rate_counts.counts
    gaps = []
    zero_rate_titles = []
    for rate_name in rate_names:
        rates = compute_rate(rate_name, counts)
        if math.isnan(sum(rates.tolist())):
            _report_undefined_groups(rate_name, np.isnan(rates), rate_counts)
        overall = compute_rate(rate_name, counts.sum(axis=0)) if method == "to_overall" else None
        (gap,) = core.aggregate_groups(kind, rates, [len(rates)], overall)
        if math.isnan(gap):
            zero_rate_titles.append(RATE_TITLES[rate_name])
        else:
            gaps.append(np.float64(gap))
    if zero_rate_titles:
        reason = (
            f"The {' and the '.join(zero_rate_titles)} is 0 in every group "
            f"{rate_counts.label_note}, so its ratio is undefined."
        )
        if not gaps:
            raise ValueError(f"{reason} Use the difference instead.")
        emit_warning(f"{reason} It is excluded.", UndefinedMetricWarning)
    if len(rate_counts.groups) == 1:
        warn_single_group(rate_counts.groups[0])
    return gaps


def _report_undefined_groups(rate_name: str, is_undefined: Mask, rate_counts: RateCounts) -> None:
    """Warn, or raise ValueError if the rate is defined for fewer than two groups."""
    groups = [rate_counts.groups[code] for code in np.flatnonzero(is_undefined)]
    reason = (
        f"The {RATE_TITLES[rate_name]} is undefined for the groups {format_values(groups)}, which "
        f"have no {RATE_REQUIREMENTS[rate_name]} {rate_counts.label_note}."
    )
    if np.count_nonzero(~is_undefined) < 2:
        raise ValueError(f"{reason} Fewer than two groups remain, so there is nothing to compare.")
    emit_warning(f"{reason} They are excluded.", UndefinedMetricWarning)
