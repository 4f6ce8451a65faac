"""The part of `RuleSolver` that is common to all pairwise problems: the budget and the messages."""

from abc import ABC, abstractmethod

import numpy as np

from evenhand._constraints.budget import (
    DEFAULT_BUDGET_PRECISION,
    add_row_tolerance,
    solve_within_budget,
)
from evenhand._constraints.formatting import format_bound, format_compared
from evenhand._constraints.problem import MAX_ACCURACY, Problem
from evenhand._constraints.solver import CandidateRule, CertificationFailure, PendingWarning
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._statistics.confusion import (
    NEGATIVE,
    POSITIVE,
    UNLABELED,
    compute_group_weights,
    compute_overall_selection_rate,
    get_weights,
)
from evenhand._typing import Counts
from evenhand.exceptions import ConstantPredictionWarning

#: A decision is rare if its fraction is this many times below both its class's and the budget's.
_RARE_DECISION_FACTOR = 10


class ParitySolver[Parameters](ABC):
    """A subclass adds `find_optimal`, and `is_stepwise`, `count_at_parity` and `build_result`.

    `row_fraction` and `budget_precision` are as in `solve_within_budget`.
    """

    can_tighten = True

    def __init__(
        self,
        pipeline: ScorePipeline,
        row_fraction: float,
        budget_precision: float = DEFAULT_BUDGET_PRECISION,
    ) -> None:
        self._groups = pipeline.groups
        self._classes = pipeline.model.classes
        self._row_fraction = row_fraction
        self._budget_precision = budget_precision

    @abstractmethod
    def find_optimal(self, problem: Problem) -> CandidateRule[Parameters] | None:
        """Return the optimal rule, or None if no rule satisfies both the bound and the budget."""

    def find_closest(self, problem: Problem) -> tuple[CandidateRule[Parameters], str]:
        candidate, meets_budget = solve_within_budget(
            problem, self.find_optimal, self._row_fraction, self._budget_precision
        )
        if meets_budget:
            return candidate, ""
        budget = problem.budget
        selection_rate = compute_overall_selection_rate(candidate.counts)
        return candidate, (
            f"No rule within tol={format_bound(problem.tol)} selects from "
            f"{format_bound(budget.low)} to {format_bound(budget.high)} of the rows, as budget "
            "requires. The closest selects "
            f"{format_compared(selection_rate, budget.low, budget.high)}. "
            f"(The favourable outcome is {self._classes.pos_label!r}.)"
        )

    def find_tightened(self, problem: Problem) -> CandidateRule[Parameters] | None:
        candidate = self.find_optimal(problem)
        # A tighter bound can need the budget's tolerance even if the requested bound did not.
        if candidate is None and self._row_fraction:
            return self.find_optimal(add_row_tolerance(problem, self._row_fraction))
        return candidate

    def count_for_certificate(self, candidate: CandidateRule[Parameters]) -> Counts:
        return candidate.counts

    def describe_uncertified(
        self, problem: Problem, closest: CandidateRule[Parameters], failure: CertificationFailure
    ) -> str:
        gap = problem.compute_reported_gap(problem.compute_rates(closest.counts)).item()
        gap_description = (
            "an undefined gap" if np.isnan(gap) else f"a gap of {format_compared(gap, problem.tol)}"
        )
        smallest_group = self._groups[int(compute_group_weights(failure.counts).argmin())]
        return (
            f"No rule is certain to keep the groups within tol={format_bound(problem.tol)}. "
            f"{failure.cause} The smallest group is {smallest_group!r}. The closest rule has "
            f"{gap_description} on the validation set, and {failure.risk}. "
            f"(The favourable outcome is {self._classes.pos_label!r}.)"
        )

    def _detect_constant_predictions(
        self, problem: Problem, counts: Counts
    ) -> tuple[PendingWarning, ...]:
        """Return a warning if one decision is rare, unless the objective or budget implies that."""
        if len(problem.objective) == 1 and problem.objective != MAX_ACCURACY:
            return ()
        weights = get_weights(counts).sum(axis=0).tolist()
        decision_weights = [sum(column) for column in zip(*weights, strict=True)]
        label_weights = [sum(row) for row in weights[:UNLABELED]]
        max_fractions = {NEGATIVE: 1 - problem.budget.low, POSITIVE: problem.budget.high}
        warnings = []
        for decision, max_fraction in max_fractions.items():
            expected_fraction = min(label_weights[decision] / sum(label_weights), max_fraction)
            actual_fraction = decision_weights[decision] / sum(decision_weights)
            if actual_fraction < expected_fraction / _RARE_DECISION_FACTOR:
                majority_label = self._classes.decode_decisions(np.array([not decision])).tolist()[
                    0
                ]
                message = (
                    "The optimal rule under the constraint gives nearly all samples the same "
                    f"decision, {majority_label!r} (the favourable outcome is "
                    f"{self._classes.pos_label!r}). Increase tol, merge small groups, or use more "
                    "rows or a better model."
                )
                warnings.append(PendingWarning(message=message, category=ConstantPredictionWarning))
        return tuple(warnings)
