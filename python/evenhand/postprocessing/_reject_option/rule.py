"""The fitted rule of FairnessThresholder."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._constraints.problem import NONREFERENCE, Problem
from evenhand._data.categorical import CategoryCodes
from evenhand._meta_estimator.response import Boundary
from evenhand._serialization.invariants import check_finite, check_indices, check_range, check_shape
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import BIAS_METRICS, check_counts
from evenhand._typing import Array, Counts, Decisions, FloatArray

#: By the side's index, which the core uses too.
SIDE_NAMES = ("nonreference", "reference")
_STATUSES = ("adjusted", "already_fair", "pooled_only", "infeasible")


class Adjustment(NamedTuple):
    """Rows with a certainty below `threshold` are positive only on the side `favored`.

    The bindings read these fields by name.
    """

    favored: int
    threshold: float

    def check_invariants(self) -> None:
        check_indices("favored", self.favored, len(SIDE_NAMES))
        check_range("threshold", self.threshold, 0, math.inf)

    def compute_decisions(
        self, scores: FloatArray, sides: CategoryCodes, boundary: Boundary
    ) -> Decisions:
        decisions = np.empty(len(scores), np.uint8)
        core.decide_reject_option(scores, sides, boundary, self, decisions)
        return decisions


NO_ADJUSTMENT = Adjustment(favored=NONREFERENCE, threshold=0.0)


class EvaluatedAdjustment(NamedTuple):
    """An adjustment with its results on the validation set. The bindings return these fields."""

    favored: int
    threshold: float
    metric: float
    #: The constraint violation: the distance from `metric` to the bound, or 0 within it.
    constraint_violation: float
    loss: float

    @property
    def adjustment(self) -> Adjustment:
        return Adjustment(favored=self.favored, threshold=self.threshold)


class AdjustmentCurve(NamedTuple):
    """The columns of ``curve_``. The bindings return these fields by name."""

    favored: FloatArray
    threshold: FloatArray
    metric: FloatArray
    loss: FloatArray

    def check_invariants(self) -> None:
        check_shape("favored", self.favored, (None,))
        for name, column in self._asdict().items():
            check_shape(name, column, self.favored.shape)
        require(np.isin(self.favored, (0, 1)).all(), "favored must be 0 or 1")
        check_range("threshold", self.threshold, 0, math.inf)

    def prepend_points(self, points: list[EvaluatedAdjustment], step: int = 1) -> AdjustmentCurve:
        """Return `points`, followed by every `step`th point of this curve."""
        return AdjustmentCurve(
            **{
                name: np.concatenate([[getattr(point, name) for point in points], column[::step]])
                for name, column in self._asdict().items()
            }
        )


class RejectOptionRule(NamedTuple):
    #: None if the model's decisions are unchanged.
    adjustment: Adjustment | None
    #: The index of each group's side.
    sides: list[int]
    problem: Problem
    metric: str
    status: str
    metric_value: Annotated[float | None, SavedKey("value")]
    loss: float | None
    interval: tuple[float, float] | None
    #: Each side's counts of the final decisions.
    counts: Counts
    curve: AdjustmentCurve
    #: The comparison of each single group with the reference side.
    group_table: Annotated[dict[str, Array], SavedKey("table")]

    def check_invariants(self) -> None:
        require(set(self.sides) == {0, 1}, "sides must contain both 0 and 1, and nothing else")
        require(self.metric in BIAS_METRICS, f"unknown metric {self.metric!r}")
        comparison = BIAS_METRICS[self.metric].comparison
        require(
            self.problem.comparison == comparison and not self.problem.pairwise,
            f"problem must bound the metric {self.metric!r}",
        )
        require(self.status in _STATUSES, f"unknown status {self.status!r}")
        require(self.adjustment or self.status != "adjusted", "adjustment is missing")
        check_finite("value", self.metric_value or 0)
        check_range("loss", self.loss or 0, -math.inf, math.inf)
        if self.interval is not None:
            low, high = self.interval
            require(not low > high, "interval must be (low, high)")
        check_counts("counts", self.counts, (len(SIDE_NAMES),))
        names = {"reference", "count", "selection_rate", self.metric, "in_range"}
        require(self.group_table.keys() == names, f"table must have the columns {sorted(names)}")
        for name, column in self.group_table.items():
            check_shape(f"table[{name!r}]", column, (len(self.sides),))
            require(column.dtype.kind in "bif", f"table[{name!r}] must be numeric")

    def encode_sides(self, groups: CategoryCodes) -> CategoryCodes:
        return groups.remap_codes(self.sides, 2)
