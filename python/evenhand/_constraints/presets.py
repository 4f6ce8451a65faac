"""The problems that fairlearn's and MATLAB's parameter values name."""

import math
from typing import NamedTuple

from evenhand._constraints.problem import (
    FPR_DIFFERENCE,
    MAX_ACCURACY,
    MAX_BALANCED_ACCURACY,
    MAX_SELECTION_RATE,
    MAX_TNR,
    MAX_TPR,
    MIN_COST,
    NO_BUDGET,
    ODDS_DIFFERENCE,
    SELECTION_RATE_DIFFERENCE,
    SELECTION_RATE_RATIO,
    TPR_DIFFERENCE,
    ZERO_ONE_COST,
    Problem,
    Range,
    parse_budget,
    parse_confidence,
    parse_cost,
    parse_on_infeasible,
    parse_range,
)
from evenhand._statistics.confusion import BIAS_METRICS
from evenhand._validation import check_option, check_real

#: By fairlearn's `constraints`. Parity in a rate is equivalent to parity in its complement.
_COMPARISONS = {
    "demographic_parity": SELECTION_RATE_DIFFERENCE,
    "selection_rate_parity": SELECTION_RATE_DIFFERENCE,
    "disparate_impact": SELECTION_RATE_RATIO,
    "true_positive_rate_parity": TPR_DIFFERENCE,
    "false_negative_rate_parity": TPR_DIFFERENCE,
    "false_positive_rate_parity": FPR_DIFFERENCE,
    "true_negative_rate_parity": FPR_DIFFERENCE,
    "equalized_odds": ODDS_DIFFERENCE,
}
#: By fairlearn's `objective`.
_EQUALIZED_ODDS_OBJECTIVES: dict[str, tuple[str, ...]] = {
    "accuracy_score": MAX_ACCURACY,
    "balanced_accuracy_score": MAX_BALANCED_ACCURACY,
    "cost": MIN_COST,
}
_OBJECTIVES = _EQUALIZED_ODDS_OBJECTIVES | {
    "selection_rate": MAX_SELECTION_RATE,
    "true_positive_rate": MAX_TPR,
    "true_negative_rate": MAX_TNR,
}


class _MetricRanges(NamedTuple):
    default: Range
    #: The values that the metric can take.
    limits: Range


#: By MATLAB's `bias_metric`.
_METRIC_RANGES = {
    "di": _MetricRanges(default=Range(low=0.8, high=1.25), limits=Range(low=0, high=math.inf)),
    "spd": _MetricRanges(default=Range(low=-0.05, high=0.05), limits=Range(low=-1, high=1)),
    "eod": _MetricRanges(default=Range(low=-0.05, high=0.05), limits=Range(low=-1, high=1)),
    "aaod": _MetricRanges(default=Range(low=0.0, high=0.05), limits=Range(low=0, high=1)),
}


def create_pairwise_problem(
    constraints: str,
    tol: float | None,
    objective: str,
    cost: object,
    budget: object,
    confidence: float | None,
    on_infeasible: str,
) -> Problem:
    """Validate fairlearn's parameters, and return the problem that bounds every two groups."""
    comparison = _COMPARISONS[check_option("constraints", constraints, _COMPARISONS)]
    objectives = _EQUALIZED_ODDS_OBJECTIVES if comparison == ODDS_DIFFERENCE else _OBJECTIVES
    rates = objectives[check_option(f"With {constraints}, objective", objective, objectives)]
    if (cost is not None) != (rates == MIN_COST):
        raise ValueError(
            'objective="cost" and cost must be set together; got '
            f"objective={objective!r} and cost={cost!r}."
        )
    if confidence is not None and tol is None:
        raise ValueError("confidence requires tol: no sample can certify exactly equal rates.")
    problem = Problem(
        comparison=comparison,
        bound=Range(low=0.0, high=0.0),
        pairwise=True,
        objective=rates,
        on_infeasible=parse_on_infeasible(on_infeasible),
        confidence=parse_confidence(confidence),
        cost=parse_cost(cost),
        budget=parse_budget(budget),
        weight_type="sampling",
    )
    return problem.replace_tol(0.0 if tol is None else check_real("tol", tol, 0, 1))


def create_bias_metric_problem(
    *, metric: str, metric_range: object, confidence: float | None, on_infeasible: str
) -> Problem:
    """Validate MATLAB's parameters, and return the problem that bounds `metric` of two sides."""
    ranges = _METRIC_RANGES[metric]
    bound = ranges.default
    if metric_range is not None:
        bound = parse_range("bias_metric_range", metric_range, ranges.limits, f" for {metric!r}")
    return Problem(
        comparison=BIAS_METRICS[metric].comparison,
        bound=bound,
        pairwise=False,
        objective=MIN_COST,
        on_infeasible=parse_on_infeasible(on_infeasible),
        confidence=parse_confidence(confidence),
        cost=ZERO_ONE_COST,
        budget=NO_BUDGET,
        weight_type="sampling",
    )
