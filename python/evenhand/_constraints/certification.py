"""The search for a rule whose bound holds on the population, at a confidence level.

It works with any solver: the bound is tightened by the margins of the confidence intervals. Bounds
in this module are arrays (low, high) on the scale of `convert_to_additive_scale`.
"""

import math

import numpy as np

from evenhand._constraints.problem import Problem, Range
from evenhand._constraints.solver import CandidateRule, CertificationFailure, RuleSolver
from evenhand._constraints.uncertainty import (
    BOUND_TOLERANCE,
    GapIntervals,
    compute_rate_resolution,
    convert_to_additive_scale,
    estimate_break_probability,
)
from evenhand._typing import Counts, FloatArray

#: The maximum loss of utility, beyond that of exact parity, for a certified rule and a fallback.
_MAX_CERTIFIED_UTILITY_LOSS = 0.01
_MAX_FALLBACK_UTILITY_LOSS = 0.004
_MAX_TIGHTENING_COUNT = 6
_MAX_BISECTION_COUNT = 8
_MARGIN_GROWTH_FACTOR = 1.01
#: Replaces an infinite endpoint, so that it can be bisected.
_MAX_ENDPOINT = 10


def certify_rule[Parameters, Rule](
    solver: RuleSolver[Parameters, Rule], problem: Problem, initial: CandidateRule[Parameters]
) -> tuple[CandidateRule[Parameters], CertificationFailure | None]:
    """Return a certified rule and None, or else the closest rule and why it is not certified.

    `initial` is the optimal rule without a confidence level. Its margins are the minimum margins of
    every other rule, so that no rule gains from rates near 0 or 1, where intervals are narrow.
    """
    bound = convert_to_additive_scale(problem, problem.bound)
    initial_counts = solver.count_for_certificate(initial)
    initial_intervals = GapIntervals.from_counts(problem, initial_counts)
    min_margins = initial_intervals.margins
    if initial_intervals.is_within(bound, min_margins):
        return initial, None
    if not solver.can_tighten:
        return initial, _explain_failure(problem, min_margins, initial_counts)

    parity_bound = np.full(2, np.clip(0, *bound))
    parity_counts = solver.count_at_parity(_replace_bound(problem, parity_bound))
    parity_utility = min(
        problem.compute_utility(initial_counts), problem.compute_utility(parity_counts)
    )
    # The rates can be in a window narrower than their resolution only by coincidence.
    min_half_width = solver.is_stepwise * compute_rate_resolution(problem, initial_counts)
    narrowest_bound = np.clip(parity_bound + np.array([-1, 1]) * min_half_width, *bound)

    def search(
        tightened_bound: FloatArray, max_utility_loss: float
    ) -> tuple[CandidateRule[Parameters], Counts] | None:
        candidate = solver.find_tightened(_replace_bound(problem, tightened_bound))
        if candidate is None:
            return None
        counts = solver.count_for_certificate(candidate)
        # With tied scores, a tight bound can admit only rules of low utility.
        is_acceptable = problem.compute_utility(counts) >= parity_utility - max_utility_loss
        return (candidate, counts) if is_acceptable else None

    margins = min_margins
    for _ in range(_MAX_TIGHTENING_COUNT):
        tight_bound = _tighten_bound(problem, bound, margins)
        if not _compute_width(tight_bound) >= _compute_width(narrowest_bound):
            tight_bound = narrowest_bound
            break
        if not (solution := search(tight_bound, _MAX_CERTIFIED_UTILITY_LOSS)):
            break
        candidate, counts = solution
        intervals = GapIntervals.from_counts(problem, counts)
        if intervals.is_within(bound, min_margins):
            return candidate, None
        margins = _MARGIN_GROWTH_FACTOR * np.maximum(margins, intervals.margins)

    # No rule is certified. Bisect for the tightest bound that has an acceptable rule.
    closest = initial
    closest_counts = initial_counts
    loose_bound = np.nan_to_num(bound, posinf=_MAX_ENDPOINT, neginf=-_MAX_ENDPOINT)
    trial_bound = tight_bound
    for _ in range(_MAX_BISECTION_COUNT):
        if solution := search(trial_bound, _MAX_FALLBACK_UTILITY_LOSS):
            closest, closest_counts = solution
            loose_bound = trial_bound
            if trial_bound is tight_bound:
                break
        else:
            tight_bound = trial_bound
        trial_bound = (tight_bound + loose_bound) / 2
    return closest, _explain_failure(problem, min_margins, closest_counts)


def _compute_width(bound: FloatArray) -> float:
    low, high = bound
    return high - low


def _replace_bound(problem: Problem, bound: FloatArray) -> Problem:
    low, high = (np.exp(bound) if problem.comparison.is_ratio else bound).tolist()
    return problem._replace(bound=Range(low=low, high=high))


def _tighten_bound(problem: Problem, bound: FloatArray, margins: FloatArray) -> FloatArray:
    """Return `bound` reduced by the widest margins. The result's endpoints may cross."""
    low, high = bound
    lower_margin, upper_margin = margins.max(axis=1, initial=0)
    if problem.pairwise:
        lower_margin = upper_margin = max(lower_margin, upper_margin)
    elif len(problem.comparison.rates) > 1 and low == 0:
        lower_margin = 0  # The interval of an absolute value never extends below 0.
    return np.array(
        [
            low + lower_margin if np.isfinite(low) else low,
            high - upper_margin if np.isfinite(high) else high,
        ]
    )


def _explain_failure(
    problem: Problem, initial_margins: FloatArray, closest_counts: Counts
) -> CertificationFailure:
    probability = estimate_break_probability(problem, closest_counts)
    return CertificationFailure(
        cause=_describe_cause(problem, initial_margins),
        risk=f"has a {probability:.0%} chance of violating the bound",
        counts=closest_counts,
    )


def _describe_cause(problem: Problem, margins: FloatArray) -> str:
    bound = convert_to_additive_scale(problem, problem.bound)
    tight_width = _compute_width(_tighten_bound(problem, bound, margins))
    width = _compute_width(bound)
    goal = f"to certify that bound at confidence={problem.confidence}"
    if not BOUND_TOLERANCE < width < math.inf or tight_width > width / 2:
        return f"The bound or the rules are too coarse {goal}: more rows alone will not help."
    # Margins shrink with the square root of the row count, and should leave a third of the width.
    factor = (1.5 * (width - tight_width) / width) ** 2
    quantity = f"About {math.ceil(factor):,} times as many" if math.isfinite(factor) else "More"
    labels = "no labels" if problem.comparison.rates == ("selection_rate",) else "labels"
    return f"There are too few rows {goal}. {quantity} would help, and they need {labels}."
