"""The base class of post-processors that keep every two groups within `tol`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from evenhand._constraints.presets import create_pairwise_problem
from evenhand._constraints.problem import Problem
from evenhand._constraints.solver import RuleSolver
from evenhand._data.inputs import Inputs
from evenhand._meta_estimator.introspection import get_estimator_tags, is_fitted, is_trainable
from evenhand._meta_estimator.routing import Keywords
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._typing import Counts, TableLike
from evenhand._validation import check_boolean
from evenhand.postprocessing._base import BinaryPostProcessor, FittedRule, PostProcessorState
from evenhand.postprocessing._thresholds.baseline import Baseline
from evenhand.postprocessing._validation_set import ValidationSet


class ParityRule(FittedRule, Protocol):
    @property
    def is_applied(self) -> bool:
        """False if the model's decisions are unchanged."""

    def create_counter(self, X: TableLike, test_set: ValidationSet) -> Callable[[Self], Counts]:
        """Return a function that counts the decisions on `test_set` of any rule of one solver."""


class ParityState(PostProcessorState, Protocol):
    @property
    def rule(self) -> ParityRule: ...


class PreparedSolver(NamedTuple):
    """A fit up to its search. The rows are scored and sorted, so any `tol` is fast to solve."""

    pipeline: ScorePipeline
    problem: Problem
    #: Its two type arguments are the method's own, and are only passed back to it.
    solver: RuleSolver[Any, Any]
    baseline: Baseline


class ParityOptimizer[State: ParityState](BinaryPostProcessor[State]):
    """Has fairlearn's parameters. `trade_off_curve` accepts any subclass."""

    constraints: str
    tol: float | None
    objective: str
    cost: object
    budget: float | tuple[float, float] | None
    confidence: float | None
    prefit: bool

    def _prepare_solver(self, inputs: Inputs, keywords: Keywords) -> PreparedSolver:
        """Run the steps of ``fit`` that precede the search, and compute the baseline."""
        raise NotImplementedError

    def _ignores_unknown_groups(self) -> bool:
        return False

    def _should_fit_estimator(self) -> bool:
        return (
            is_trainable(self.estimator) and self.prefit is not True and self.prefit is not np.True_
        )

    def _create_problem(self) -> Problem:
        return create_pairwise_problem(
            constraints=self.constraints,
            tol=self.tol,
            objective=self.objective,
            cost=self.cost,
            budget=self.budget,
            confidence=self.confidence,
            on_infeasible=self.on_infeasible,
        )

    def _check_target_and_estimator(self, y: TableLike) -> None:
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        estimator = self.estimator
        if check_boolean("prefit", self.prefit):
            if get_estimator_tags(estimator) and not is_fitted(estimator):
                raise NotFittedError("prefit=True, but the estimator is not fitted.")
        elif hasattr(estimator, "fit") and not hasattr(estimator, "get_params"):
            raise ValueError(
                f"estimator, a {type(estimator).__name__}, has no get_params and cannot be cloned. "
                "Fit it first, and pass prefit=True."
            )
