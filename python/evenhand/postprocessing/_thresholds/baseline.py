"""The unmitigated decisions with which a constrained rule is compared."""

from typing import NamedTuple

from evenhand._constraints.budget import solve_within_budget
from evenhand._constraints.problem import NO_BUDGET, SELECTION_RATE_DIFFERENCE, Problem
from evenhand._typing import Counts
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures
from evenhand.postprocessing._thresholds.search import ThresholdSearch
from evenhand.postprocessing._validation_set import ValidationSet


class Baseline(NamedTuple):
    #: Empty if the baseline is the model's decisions.
    mixtures: ThresholdMixtures
    #: Each group's counts on the validation set.
    counts: Counts


def fit_baseline(
    validation_set: ValidationSet, problem: Problem, *, randomized: bool = False, flip: bool = False
) -> Baseline:
    """Return the optimal common threshold under a budget or costs, or else the model itself."""
    if problem.objective and problem.budget == NO_BUDGET:
        mixtures = ThresholdMixtures.create_empty()
    else:
        mixtures = fit_common_threshold(validation_set, problem, randomized=randomized, flip=flip)
    return Baseline(mixtures=mixtures, counts=count_baseline(validation_set, problem, mixtures))


def fit_common_threshold(
    validation_set: ValidationSet, problem: Problem, *, randomized: bool = False, flip: bool = False
) -> ThresholdMixtures:
    """Return the optimal single threshold for all groups under the objective and the budget.

    If tied scores make the budget infeasible, the result is the closest threshold, or with
    `randomized` a mixture of thresholds.
    """
    group_count = len(validation_set.pipeline.groups)
    single_group = validation_set.dataset.groups.codes.remap_codes([0] * group_count, 1)
    unconstrained = problem._replace(comparison=SELECTION_RATE_DIFFERENCE).replace_tol(1.0)
    search = ThresholdSearch(validation_set, unconstrained, flip=flip, groups=single_group)
    candidate, meets_budget = solve_within_budget(
        unconstrained, search.solve_deterministic, validation_set.compute_row_fraction(problem)
    )
    if randomized and not meets_budget:
        candidate = search.solve_randomized(unconstrained)
    return candidate.parameters.repeat_rows(group_count)


def count_baseline(rows: ValidationSet, problem: Problem, mixtures: ThresholdMixtures) -> Counts:
    """Return each group's counts under `mixtures`, or under the model if `mixtures` is empty."""
    if mixtures.group_count:
        return ThresholdSearch(rows, problem).count_decisions(mixtures)
    return rows.count_model_decisions()
