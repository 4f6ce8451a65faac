"""The fitted rule of ThresholdOptimizer."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from evenhand._constraints.problem import Problem
from evenhand._serialization.invariants import check_range
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import check_counts
from evenhand._typing import Counts, TableLike
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures
from evenhand.postprocessing._thresholds.search import ThresholdSearch
from evenhand.postprocessing._validation_set import ValidationSet


class GroupThresholdRule(NamedTuple):
    mixtures: Annotated[ThresholdMixtures, SavedKey("rules")]
    problem: Problem
    status: str
    #: The expected counts of the final decisions.
    counts: Counts
    #: The counts along each group's trade-off curve.
    curves: list[Counts]
    #: The minimum row count of a call with a fixed seed and no ids. 0 if the rule is deterministic.
    min_batch_size: Annotated[int, SavedKey("fewest_rows")]
    x_metric: str
    y_metric: str

    def check_invariants(self) -> None:
        group_count = len(self.curves)
        require(self.problem.pairwise, "problem must be pairwise")
        require(self.status in ("adjusted", "infeasible"), f"unknown status {self.status!r}")
        require(
            self.mixtures.group_count in (0, group_count), "rules must have a row for each group"
        )
        require(self.is_applied or self.status == "infeasible", "an adjusted model must have rules")
        check_counts("counts", self.counts, (group_count,))
        for curve in self.curves:
            check_counts("curves", curve, (None,))
            require(len(curve), "curves must not be empty")
        check_range("min_batch_size", self.min_batch_size, int(self.mixtures.is_randomized), 2**31)

    @property
    def is_applied(self) -> bool:
        return self.mixtures.group_count > 0

    def create_counter(
        self, X: TableLike, test_set: ValidationSet
    ) -> Callable[[GroupThresholdRule], Counts]:
        """Return a function from any rule of one solver to its expected counts on `test_set`."""
        search = ThresholdSearch(test_set, self.problem)
        return lambda rule: search.count_decisions(rule.mixtures)
