"""The optimal threshold mixtures under any costs and budget, by column generation.

The variables of the linear program are the probabilities of single thresholds. It starts with each
group's convex hull. The core then prices the other thresholds at the current dual values, and those
that improve the objective are added, until there are none.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.optimize import OptimizeResult, linprog

from evenhand import _evenhand as core
from evenhand._constraints.problem import Problem
from evenhand._typing import FloatArray, IndexArray, Mask
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures

#: Makes the contribution of one row in millions much larger than the solver's tolerances.
_OBJECTIVE_SCALE = 1e3
_TOLERANCE = 1e-10


class _ThresholdColumns(NamedTuple):
    """The columns of the linear program. The bindings return these fields by name."""

    group: IndexArray
    threshold: FloatArray
    flipped: Mask
    #: The contribution to the objective.
    value: FloatArray
    #: The group's constrained rates, on the second axis.
    rates: FloatArray
    #: The contribution to the selection rate of all groups together.
    selected_fraction: FloatArray

    def get_keys(self) -> list[tuple[int, float, bool]]:
        return list(
            zip(self.group.tolist(), self.threshold.tolist(), self.flipped.tolist(), strict=True)
        )

    def append_columns(self, other: _ThresholdColumns, mask: Mask) -> _ThresholdColumns:
        return _ThresholdColumns(
            **{
                name: np.concatenate([values, getattr(other, name)[mask]])
                for name, values in self._asdict().items()
            }
        )


def solve_by_column_generation(search: core.ThresholdSearch, problem: Problem) -> ThresholdMixtures:
    columns = _ThresholdColumns(**search.build_initial_columns())
    group_count = int(columns.group[-1]) + 1
    known_keys = set(columns.get_keys())
    while True:
        result = _solve_restricted_program(columns, group_count, problem)
        prices = -result.ineqlin.marginals / _OBJECTIVE_SCALE
        upper_prices, lower_prices = prices[:-2].reshape(2, group_count, -1)
        rate_prices = upper_prices - lower_prices
        selection_price = prices[-2] - prices[-1]
        best = _ThresholdColumns(**search.find_best_columns(rate_prices.ravel(), selection_price))
        rate_costs = (best.rates * rate_prices).sum(axis=1)
        net_values = best.value - rate_costs - best.selected_fraction * selection_price
        is_entering = net_values + result.eqlin.marginals / _OBJECTIVE_SCALE > _TOLERANCE
        is_entering &= [key not in known_keys for key in best.get_keys()]
        if not is_entering.any():
            return _create_mixtures(columns, result.x[: len(columns.group)], group_count)
        columns = columns.append_columns(best, is_entering)
        known_keys.update(columns.get_keys()[-group_count:])


def _solve_restricted_program(
    columns: _ThresholdColumns, group_count: int, problem: Problem
) -> OptimizeResult:
    """The variables are the columns' probabilities, followed by the maximum of each rate.

    The inequalities are the upper bounds of the groups' rates, their lower bounds, and the budget.
    """
    column_count, rate_count = columns.rates.shape
    row_indices = (columns.group[:, None] * rate_count + np.arange(rate_count)).ravel()
    column_indices = np.arange(column_count).repeat(rate_count)
    rates = scipy.sparse.coo_array(
        (columns.rates.ravel(), (row_indices, column_indices)),
        shape=(group_count * rate_count, column_count),
    )
    max_rates = scipy.sparse.coo_array(np.tile(np.eye(rate_count), (group_count, 1)))
    min_ratio = problem.bound.low if problem.comparison.is_ratio else 1
    max_difference = 0 if problem.comparison.is_ratio else problem.tol
    selection_rates = scipy.sparse.coo_array(
        [columns.selected_fraction, -columns.selected_fraction]
    )
    group_indicators = scipy.sparse.coo_array(
        (np.ones(column_count), (columns.group, np.arange(column_count))),
        shape=(group_count, column_count + rate_count),
    )
    rate_limits = np.repeat([0, max_difference], group_count * rate_count)
    result = linprog(
        c=np.r_[-_OBJECTIVE_SCALE * columns.value, np.zeros(rate_count)],
        A_ub=scipy.sparse.bmat(
            [[rates, -max_rates], [-rates, min_ratio * max_rates], [selection_rates, None]]
        ),
        b_ub=np.r_[rate_limits, problem.budget.high, -problem.budget.low],
        A_eq=group_indicators,
        b_eq=np.ones(group_count),
        method="highs-ds",  # The simplex method ends on a vertex, which mixes few thresholds.
        options={"presolve": False, "primal_feasibility_tolerance": _TOLERANCE},
    )
    if not result.success:
        raise ValueError(f"The linear program for the groups' thresholds failed: {result.message}")
    return result


def _create_mixtures(
    columns: _ThresholdColumns, probabilities: FloatArray, group_count: int
) -> ThresholdMixtures:
    active_indices = np.flatnonzero(probabilities > _TOLERANCE)
    indices_by_group = []
    p_ignore = np.zeros(group_count)
    constant = np.zeros(group_count)
    for group in range(group_count):
        indices = active_indices[columns.group[active_indices] == group]
        if len(indices) > 2 and (infinite := indices[np.isinf(columns.threshold[indices])]).size:
            # Infinite thresholds select all or no rows, so their mixture ignores the score.
            p_ignore[group] = probabilities[infinite].sum()
            constant[group] = np.average(
                columns.rates[infinite, 0], weights=probabilities[infinite]
            )
            indices = np.setdiff1d(indices, infinite)
        indices_by_group.append(indices)
    width = max(2, *map(len, indices_by_group))
    padded_indices = np.array([np.resize(indices, width) for indices in indices_by_group])
    is_active = np.arange(width) < np.array([[len(indices)] for indices in indices_by_group])
    mixture_weights = probabilities[padded_indices] * is_active
    mixture_weights /= mixture_weights.sum(axis=1, keepdims=True)
    return ThresholdMixtures(
        thresholds=columns.threshold[padded_indices],
        flipped=columns.flipped[padded_indices],
        mixture_weights=mixture_weights,
        p_ignore=p_ignore,
        constant=constant,
    )
