"""The fitted rule of GroupBlindOptimizer."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from evenhand._constraints.problem import Problem
from evenhand._serialization.invariants import check_range, check_shape
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import NEGATIVE, POSITIVE, check_counts
from evenhand._typing import Counts, FloatArray, TableLike
from evenhand.postprocessing._group_blind.membership_model import (
    GroupMembershipModel,
    MembershipFeatures,
)
from evenhand.postprocessing._validation_set import ValidationSet

_MAX_COEFFICIENT = 1e100


class GroupBlindRule(NamedTuple):
    membership_model: Annotated[GroupMembershipModel, SavedKey("proxy")]
    #: The gain in utility from selecting a row, by its label.
    gains: FloatArray
    #: One for each constraint term, then the intercept. None if the decisions are unchanged.
    multipliers: FloatArray | None
    problem: Problem
    status: str
    #: The counts of the final decisions.
    counts: Counts
    baseline_counts: Annotated[Counts, SavedKey("before")]
    #: The counts of the final decisions on the membership model's holdout set, if it has one.
    holdout_counts: Annotated[Counts | None, SavedKey("held_out_counts")]

    def check_invariants(self) -> None:
        term_count = len(self.membership_model.term_calibrations)
        rates = self.problem.comparison.rates
        require(self.problem.pairwise, "problem must be pairwise")
        require(self.membership_model.rates == rates, "proxy.rates must be the rates of problem")
        require(self.status in ("adjusted", "infeasible"), f"unknown status {self.status!r}")
        require(self.is_applied or self.status == "infeasible", "multipliers are missing")
        check_counts("counts", self.counts, (None,))
        group_count = len(self.counts)
        require(term_count == len(rates) * group_count, "proxy must have each rate of each group")
        check_counts("before", self.baseline_counts, (group_count,))
        if self.holdout_counts is not None:
            check_counts("holdout_counts", self.holdout_counts, (group_count,))
        check_shape("gains", self.gains, (2,))
        check_range("gains", self.gains, -_MAX_COEFFICIENT, _MAX_COEFFICIENT)
        if self.multipliers is not None:
            check_shape("multipliers", self.multipliers, (term_count + 1,))
            check_range("multipliers", self.multipliers[:-1], -_MAX_COEFFICIENT, _MAX_COEFFICIENT)
            check_range("the intercept", self.multipliers[-1], -_MAX_COEFFICIENT, np.inf)

    @property
    def is_applied(self) -> bool:
        return self.multipliers is not None

    def compute_margins(self, features: MembershipFeatures) -> FloatArray:
        assert self.multipliers is not None
        return compute_margins(features, self.gains, self.multipliers)

    def create_counter(
        self, X: TableLike, test_set: ValidationSet
    ) -> Callable[[GroupBlindRule], Counts]:
        """Return a function from any rule of one solver to its counts on `test_set`."""
        scores = test_set.pipeline.model.check_scores(test_set.scores)
        features = self.membership_model.compute_features(X, scores)
        return lambda rule: test_set.count_decisions(rule.compute_margins(features) > 0)


def compute_margins(
    features: MembershipFeatures, gains: FloatArray, multipliers: FloatArray
) -> FloatArray:
    """Return each row's adjusted score, which is above 0 for the favourable decision."""
    # The expected gain has a far lower variance than the gain under the observed label.
    expected_gains = (
        gains[NEGATIVE] + (gains[POSITIVE] - gains[NEGATIVE]) * features.positive_probabilities
    )
    return expected_gains - features.terms @ multipliers[:-1] - multipliers[-1]
