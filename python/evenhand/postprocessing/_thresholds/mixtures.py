"""A probability distribution over thresholds for each group."""

from typing import Annotated, NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.rows import take_row_subset
from evenhand._meta_estimator.response import ScoringModel
from evenhand._meta_estimator.score_pipeline import PredictionBatch
from evenhand._serialization.invariants import check_range, check_shape
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, FloatArray, Mask

#: The core's limit on the thresholds in one mixture.
_MAX_THRESHOLD_COUNT = 4
_ROUNDING_ERROR = 1e-9


class ThresholdMixtures(NamedTuple):
    """A row for each group, or no rows if the model's decisions are unchanged.

    With probability `p_ignore`, a decision is positive with probability `constant`. Otherwise one
    of the thresholds is drawn. The bindings read and return these fields by name.
    """

    thresholds: FloatArray
    #: Whether the threshold selects the scores at or below it.
    flipped: Mask
    #: The mixture weight of each threshold.
    mixture_weights: Annotated[FloatArray, SavedKey("shares")]
    p_ignore: FloatArray
    constant: FloatArray

    @classmethod
    def create_empty(cls) -> ThresholdMixtures:
        return cls(
            thresholds=np.empty((0, 2)),
            flipped=np.empty((0, 2), bool),
            mixture_weights=np.empty((0, 2)),
            p_ignore=np.empty(0),
            constant=np.empty(0),
        )

    def check_invariants(self) -> None:
        check_shape("thresholds", self.thresholds, (None, None))
        group_count, threshold_count = self.thresholds.shape
        check_range("the number of thresholds", threshold_count, 2, _MAX_THRESHOLD_COUNT)
        check_range("thresholds", self.thresholds, -np.inf, np.inf)
        check_shape("flipped", self.flipped, self.thresholds.shape)
        check_shape("shares", self.mixture_weights, self.thresholds.shape)
        check_shape("p_ignore", self.p_ignore, (group_count,))
        check_shape("constant", self.constant, (group_count,))
        for name in ("mixture_weights", "p_ignore", "constant"):
            check_range(name, getattr(self, name), -_ROUNDING_ERROR, 1 + _ROUNDING_ERROR)
        require(
            np.all(np.abs(self.mixture_weights.sum(axis=1) - 1) <= _ROUNDING_ERROR),
            "each row of shares must sum to 1",
        )

    @property
    def group_count(self) -> int:
        return len(self.mixture_weights)

    @property
    def is_randomized(self) -> bool:
        """Whether any group's decisions have a random component."""
        is_fractional = (self.mixture_weights > 0) & (self.mixture_weights < 1)
        return bool(is_fractional.any() or self.p_ignore.any())

    def repeat_rows(self, count: int) -> ThresholdMixtures:
        fields = self._asdict().items()
        return ThresholdMixtures(**{name: np.repeat(rows, count, axis=0) for name, rows in fields})

    def compute_probabilities(
        self, model: ScoringModel, batch: PredictionBatch, out: FloatArray
    ) -> FloatArray:
        """Fill `out` with each row's probability of the favourable decision, and return it."""
        core.compute_rule_probabilities(batch.scores, batch.group_codes, model.boundary, self, out)
        has_no_rule = (
            batch.group_codes.get_missing_mask()
            if len(self.mixture_weights)
            else np.ones(len(out), bool)
        )
        if has_no_rule is not None and (indices := np.flatnonzero(has_no_rule)).size:
            out[indices] = model.predict_baseline(
                take_row_subset(batch.X, indices), batch.scores[indices]
            )
        return out

    def to_columns(self) -> dict[str, Array]:
        """Return the columns that describe the mixtures in ``rules_``."""
        columns: dict[str, Array] = {}
        for index in range(self.mixture_weights.shape[1]):
            columns[f"operator_{index}"] = np.where(self.flipped[:, index], "<=", ">")
            columns[f"threshold_{index}"] = self.thresholds[:, index]
            columns[f"p_{index}"] = self.mixture_weights[:, index]
        return {**columns, "p_ignore": self.p_ignore, "constant": self.constant}
