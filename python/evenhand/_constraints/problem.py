"""The optimization problem that a decision rule solves: a constraint, an objective and a budget."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from evenhand._data.targets import BinaryClasses
from evenhand._data.weights import WeightType
from evenhand._formatting import format_values
from evenhand._serialization.schema import require
from evenhand._statistics.confusion import (
    BIAS_METRICS,
    RATE_REQUIREMENTS,
    RATE_TITLES,
    IntervalEstimates,
    RateComparison,
    compute_rate,
    get_labeled_weights,
)
from evenhand._typing import Category, Counts, FloatArray
from evenhand._validation import check_option, check_real, compute_z_score

type CostMatrix = list[list[float]]

ZERO_ONE_COST = [[0.0, 1.0], [1.0, 0.0]]
_MAX_COST = 1e100

#: Indexes of the two sides in the counts of a problem that is not pairwise.
NONREFERENCE = 0
REFERENCE = 1

SELECTION_RATE_DIFFERENCE = RateComparison(rates=("selection_rate",))
SELECTION_RATE_RATIO = RateComparison(rates=("selection_rate",), is_ratio=True)
TPR_DIFFERENCE = RateComparison(rates=("tpr",))
FPR_DIFFERENCE = RateComparison(rates=("fpr",))
ODDS_DIFFERENCE = RateComparison(rates=("fpr", "tpr"))
_PAIRWISE_COMPARISONS = (
    SELECTION_RATE_DIFFERENCE,
    SELECTION_RATE_RATIO,
    TPR_DIFFERENCE,
    FPR_DIFFERENCE,
    ODDS_DIFFERENCE,
)

MIN_COST = ()
MAX_ACCURACY = ("accuracy",)
MAX_BALANCED_ACCURACY = ("tpr", "tnr")
MAX_SELECTION_RATE = ("selection_rate",)
MAX_TPR = ("tpr",)
MAX_TNR = ("tnr",)
_OBJECTIVES = MIN_COST, MAX_ACCURACY, MAX_BALANCED_ACCURACY, MAX_SELECTION_RATE, MAX_TPR, MAX_TNR


class Range(NamedTuple):
    """A closed interval."""

    low: float
    high: float


NO_BUDGET = Range(low=0.0, high=1.0)


class Problem(NamedTuple):
    """The bindings read `comparison`, `bound`, `objective`, `cost` and `budget` by name."""

    comparison: RateComparison
    bound: Range
    #: Whether `bound` applies to each rate of every two groups, or to the comparison of two sides.
    pairwise: bool
    #: The rates whose mean is maximized. If it is empty, the mean cost is minimized.
    objective: tuple[str, ...]
    #: By label and decision, in the order of the classes. `orient_cost` puts the favourable last.
    cost: CostMatrix
    #: The permitted selection rate of all groups together.
    budget: Range
    confidence: float | None
    on_infeasible: str
    #: How confidence intervals interpret the sample weights. None if that is ambiguous.
    weight_type: WeightType | None

    def check_invariants(self) -> None:
        side_comparisons = [metric.comparison for metric in BIAS_METRICS.values()]
        require(
            self.comparison in (_PAIRWISE_COMPARISONS if self.pairwise else side_comparisons),
            f"comparison is not supported; got {self.comparison}",
        )
        require(self.objective in _OBJECTIVES, f"unknown objective {self.objective}")
        is_ratio = self.comparison.is_ratio
        limits = Range(low=0.0, high=math.inf) if is_ratio else Range(low=-1.0, high=1.0)
        parse_range("bound", self.bound, limits)
        require(not self.pairwise or 0 <= self.tol <= 1, "tol must be in [0, 1]")
        parse_cost(self.cost)
        parse_range("budget", self.budget, NO_BUDGET)
        parse_on_infeasible(self.on_infeasible)
        parse_confidence(self.confidence)

    @property
    def tol(self) -> float:
        """The maximum gap between two groups of a pairwise problem."""
        return 1 - self.bound.low if self.comparison.is_ratio else self.bound.high

    @property
    def objective_title(self) -> str:
        if self.objective == MIN_COST:
            return "mean cost"
        if self.objective == MAX_BALANCED_ACCURACY:
            return "balanced accuracy"
        return RATE_TITLES[self.objective[0]]

    def replace_tol(self, tol: float) -> Problem:
        """Return the same problem with a maximum gap of `tol` between two groups."""
        if not self.comparison.is_ratio:
            return self._replace(bound=Range(low=-tol, high=tol))
        return self._replace(bound=Range(low=1 - tol, high=1 / (1 - tol) if tol < 1 else math.inf))

    def widen_budget(self, margin: float) -> Problem:
        budget = Range(low=self.budget.low - margin, high=self.budget.high + margin)
        return self._replace(budget=budget)

    def orient_cost(self, classes: BinaryClasses) -> Problem:
        """Return the problem with the favourable class last on both axes of `cost`."""
        if classes.positive_index:
            return self
        return self._replace(cost=[row[::-1] for row in self.cost[::-1]])

    def compare_sides(self, counts: Counts, z_score: float) -> IntervalEstimates:
        """Return the comparison of the nonreference side with the reference side."""
        return self.comparison.compare_to_reference(
            counts[[NONREFERENCE]], counts[REFERENCE], z_score
        )

    def compute_rates(self, counts: Counts) -> list[FloatArray]:
        """Return each constrained rate of each group."""
        return [compute_rate(name, counts) for name in self.comparison.rates]

    def compute_gap(self, rates: list[FloatArray]) -> FloatArray:
        """Return the minimum `tol` that `rates` satisfy. The groups are on the last axis."""
        low = np.fmin.reduce(rates, axis=-1)
        high = np.fmax.reduce(rates, axis=-1)
        scale = np.where(high > 0, high, 1) if self.comparison.is_ratio else 1
        return ((high - low) / scale).max(0)

    def compute_reported_gap(self, rates: list[FloatArray]) -> FloatArray:
        """Return the gap, or NaN where fewer than two groups have a rate or a ratio is 0/0."""
        is_defined = np.count_nonzero(~np.isnan(np.array(rates)), axis=-1) >= 2
        if self.comparison.is_ratio:
            is_defined &= np.fmax.reduce(rates, axis=-1) > 0
        return np.where(is_defined.all(axis=0), self.compute_gap(rates), np.nan)

    def compute_min_tol(self, counts: Counts) -> float:
        """Return the minimum `tol` that the groups' counts satisfy."""
        return self.compute_gap(self.compute_rates(counts)).item()

    def compute_objective(self, counts: Counts) -> FloatArray:
        """Return the mean of the objective's rates, or the mean cost, of each confusion matrix."""
        if self.objective:
            return np.mean([compute_rate(name, counts) for name in self.objective], axis=0)
        weights = get_labeled_weights(counts).reshape(-1, 4)
        with np.errstate(invalid="ignore"):
            return weights @ np.ravel(self.cost) / weights.sum(axis=1)

    def compute_utility(self, counts: Counts) -> float:
        """Return the objective of all groups together, to be maximized, with a range of width 1."""
        total = counts.sum(axis=0)
        if self.objective:
            return self.compute_objective(total).item()
        label_weights = get_labeled_weights(total).sum(axis=1)
        cost_range = np.abs(np.diff(self.cost)).ravel() @ label_weights / label_weights.sum()
        return -self.compute_objective(total).item() / (cost_range or 1)

    def check_defined(
        self, counts: Counts, groups: list[Category], constraint_name: str, pos_label: Category
    ) -> None:
        """Raise ValueError if a constrained rate of a group, or the objective, is 0/0."""
        label_note = f"(pos_label is {pos_label!r})"
        for name in self.comparison.rates:
            is_undefined = map(math.isnan, compute_rate(name, counts).tolist())
            if undefined_groups := list(compress(groups, is_undefined)):
                requirement = RATE_REQUIREMENTS.get(name, "rows in the validation set")
                raise ValueError(
                    f"{constraint_name} is undefined for the groups "
                    f"{format_values(undefined_groups)}, which have no {requirement} {label_note}."
                )
        total = counts.sum(axis=0)
        for name in (*self.objective, "accuracy"):
            if math.isnan(compute_rate(name, total).item()):
                raise ValueError(
                    f"The objective is undefined: y has no {RATE_REQUIREMENTS[name]} {label_note}."
                )


def parse_on_infeasible(on_infeasible: object) -> str:
    return str(check_option("on_infeasible", on_infeasible, ("closest", "keep", "raise")))


def parse_confidence(confidence: object) -> float | None:
    if confidence is None:
        return None
    compute_z_score(confidence)  # Raises unless it is in (0, 1).
    return check_real("confidence", confidence)


def parse_cost(cost: object) -> CostMatrix:
    if cost is None:
        return ZERO_ONE_COST
    matrix = _convert_to_floats(cost, shape=(2, 2))
    if matrix is None or not np.all(np.abs(matrix) < _MAX_COST):
        raise ValueError(f"cost must be a 2 x 2 matrix of finite numbers; got {cost!r}.")
    return matrix.tolist()


def parse_budget(budget: object) -> Range:
    if budget is None:
        return NO_BUDGET
    max_rate = _convert_to_floats(budget, shape=())
    if max_rate is not None and 0 <= max_rate <= 1:
        return Range(low=0.0, high=max_rate.item())
    return parse_range("budget", budget, NO_BUDGET, ", or one fraction of the rows in [0, 1]")


def parse_range(name: str, value: object, limits: Range, message_suffix: str = "") -> Range:
    """Return `value` as a range. Raise ValueError unless it is an ordered pair within `limits`."""
    endpoints = _convert_to_floats(value, shape=(2,))
    if endpoints is not None:
        low, high = endpoints.tolist()
        if limits.low <= low <= high <= limits.high:
            return Range(low=low, high=high)
    raise ValueError(
        f"{name} must be (low, high) within [{limits.low:g}, {limits.high:g}]{message_suffix}; "
        f"got {value!r}."
    )


def _convert_to_floats(value: object, shape: tuple[int, ...]) -> FloatArray | None:
    """Return None unless `value` is numeric and has `shape`."""
    try:
        array = np.asarray(value)
    except ValueError:  # A ragged sequence.
        return None
    return array.astype(float) if array.shape == shape and array.dtype.kind in "iuf" else None
