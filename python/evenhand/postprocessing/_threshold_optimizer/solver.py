"""The `RuleSolver` of ThresholdOptimizer."""

from typing import NamedTuple

import numpy as np

from evenhand._constraints.feasibility import describe_fallback, keeps_model
from evenhand._constraints.problem import ODDS_DIFFERENCE, Problem
from evenhand._constraints.solver import CandidateRule, OptimizationResult
from evenhand._typing import Counts
from evenhand.postprocessing._parity_solver import ParitySolver
from evenhand.postprocessing._threshold_optimizer.rule import GroupThresholdRule
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures
from evenhand.postprocessing._thresholds.search import ThresholdSearch
from evenhand.postprocessing._validation_set import ValidationSet


class ThresholdSearchOptions(NamedTuple):
    randomized: bool
    flip: bool
    max_curve_point_count: int
    #: The values of the parameters `constraints` and `objective`.
    constraint_name: str
    objective_name: str


class GroupThresholdSolver(ParitySolver[ThresholdMixtures]):
    def __init__(
        self, validation_set: ValidationSet, problem: Problem, options: ThresholdSearchOptions
    ) -> None:
        super().__init__(validation_set.pipeline, validation_set.compute_row_fraction(problem))
        self.is_stepwise = not options.randomized
        self._options = options
        self._model_counts = None
        if validation_set.model_decisions is not None:
            self._model_counts = validation_set.count_model_decisions()
        self._search = ThresholdSearch(validation_set, problem, flip=options.flip)
        self._curves = self._search.compute_curves(
            options.randomized, options.max_curve_point_count
        )
        # Whether a rate is defined depends only on the labels, so any point of a curve shows it.
        counts = np.array([curve[0] for curve in self._curves])
        problem.check_defined(
            counts, self._groups, options.constraint_name, self._classes.pos_label
        )

    def find_optimal(self, problem: Problem) -> CandidateRule[ThresholdMixtures] | None:
        if self._options.randomized:
            return self._search.solve_randomized(problem)
        return self._search.solve_deterministic(problem)

    def count_at_parity(self, problem: Problem) -> Counts:
        return self._search.solve_randomized(problem).counts

    def build_result(
        self, problem: Problem, candidate: CandidateRule[ThresholdMixtures], failure: str
    ) -> OptimizationResult[GroupThresholdRule]:
        warnings = self._detect_constant_predictions(problem, candidate.counts)
        if keeps_model(problem, failure):
            assert self._model_counts is not None
            candidate = CandidateRule(
                parameters=ThresholdMixtures.create_empty(), counts=self._model_counts
            )
            warnings = ()
        x_metric, y_metric = self._get_metric_names(problem)
        rule = GroupThresholdRule(
            mixtures=candidate.parameters,
            problem=problem,
            status="infeasible" if failure else "adjusted",
            counts=candidate.counts,
            curves=self._curves,
            min_batch_size=self._search.compute_min_batch_size(candidate.parameters),
            x_metric=x_metric,
            y_metric=y_metric,
        )
        return OptimizationResult(
            rule=rule, failure=failure, fallback=describe_fallback(problem), warnings=warnings
        )

    def _get_metric_names(self, problem: Problem) -> tuple[str, str]:
        """Return fairlearn's ``x_metric_`` and ``y_metric_``."""
        options = self._options
        if problem.comparison == ODDS_DIFFERENCE:
            return "false_positive_rate", "true_positive_rate"
        if problem.comparison.rates == ("selection_rate",):
            return "selection_rate", options.objective_name
        return options.constraint_name.removesuffix("_parity"), options.objective_name
