"""The search for the rule closest to a budget that tied scores can make infeasible."""

from collections.abc import Callable

from evenhand._constraints.problem import Problem
from evenhand._constraints.solver import CandidateRule
from evenhand._statistics.confusion import compute_overall_selection_rate

#: Returns the optimal rule, or None if no rule satisfies both the bound and the budget.
type RuleSearch[Parameters] = Callable[[Problem], CandidateRule[Parameters] | None]

DEFAULT_BUDGET_PRECISION = 1e-6
_ROUNDING_ERROR = 1e-9


def add_row_tolerance(problem: Problem, row_fraction: float) -> Problem:
    """Widen the budget by just under `row_fraction`, the relative weight of one row."""
    return problem.widen_budget(row_fraction - _ROUNDING_ERROR)


def solve_within_budget[Parameters](
    problem: Problem,
    search: RuleSearch[Parameters],
    row_fraction: float,
    precision: float = DEFAULT_BUDGET_PRECISION,
) -> tuple[CandidateRule[Parameters], bool]:
    """Return the optimal rule among those closest to the budget, and whether it meets the budget.

    A violation under `row_fraction`, the relative weight of one row, counts as meeting it. The
    minimum violation is found by bisection, to within `precision`.
    """
    if candidate := search(problem):
        return candidate, True

    def compute_violation(candidate: CandidateRule[Parameters]) -> float:
        selection_rate = compute_overall_selection_rate(candidate.counts)
        return max(problem.budget.low - selection_rate, selection_rate - problem.budget.high)

    infeasible_margin = 0.0
    if not (closest := search(add_row_tolerance(problem, row_fraction))):
        infeasible_margin = row_fraction - _ROUNDING_ERROR
        closest = search(problem.widen_budget(1.0))
    assert closest, "selecting no rows satisfies any bound"
    feasible_margin = compute_violation(closest)
    while feasible_margin - infeasible_margin > precision:
        margin = (infeasible_margin + feasible_margin) / 2
        if candidate := search(problem.widen_budget(margin)):
            closest = candidate
            feasible_margin = min(margin, compute_violation(candidate))
        else:
            infeasible_margin = margin
    return closest, compute_violation(closest) < row_fraction - _ROUNDING_ERROR / 2
