"""The search for each group's thresholds. The rows are sorted once, for any number of problems."""

from evenhand import _evenhand as core
from evenhand._constraints.problem import Problem
from evenhand._constraints.solver import CandidateRule
from evenhand._data.categorical import CategoryCodes
from evenhand._typing import Counts
from evenhand.postprocessing._thresholds.linear_program import solve_by_column_generation
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures
from evenhand.postprocessing._validation_set import ValidationSet


class ThresholdSearch:
    """The problems that it solves may differ from `problem` only in `bound` and `budget`."""

    def __init__(
        self,
        validation_set: ValidationSet,
        problem: Problem,
        *,
        flip: bool = False,
        groups: CategoryCodes | None = None,
    ) -> None:
        """`groups` replaces the groups of the validation set."""
        if groups is None:
            groups = validation_set.dataset.groups.codes
        rows = validation_set.create_scored_rows(groups)
        self._core = core.ThresholdSearch(
            rows, validation_set.pipeline.model.boundary, problem, flip
        )

    def solve_randomized(self, problem: Problem) -> CandidateRule[ThresholdMixtures]:
        if fields := self._core.solve_randomized(problem):
            return self._create_candidate(ThresholdMixtures(**fields))
        return self._create_candidate(solve_by_column_generation(self._core, problem))

    def solve_deterministic(self, problem: Problem) -> CandidateRule[ThresholdMixtures] | None:
        """Return one threshold for each group, or None if no such rule meets the budget."""
        fields = self._core.solve_deterministic(problem)
        return self._create_candidate(ThresholdMixtures(**fields)) if fields else None

    def count_decisions(self, mixtures: ThresholdMixtures) -> Counts:
        """Return each group's expected counts."""
        return self._core.compute_counts(mixtures)

    def compute_curves(self, is_randomized: bool, max_point_count: int) -> list[Counts]:
        """Return the counts along each group's trade-off curve."""
        return self._core.compute_curves(is_randomized, max_point_count)

    def compute_min_batch_size(self, mixtures: ThresholdMixtures) -> int:
        return self._core.compute_min_batch_size(mixtures)

    def _create_candidate(self, mixtures: ThresholdMixtures) -> CandidateRule[ThresholdMixtures]:
        return CandidateRule(parameters=mixtures, counts=self._core.compute_counts(mixtures))
