"""Confusion counts, and the core's rates and comparisons on them."""

from typing import Annotated, NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._serialization.invariants import check_finite, check_range, check_shape
from evenhand._serialization.schema import SavedKey
from evenhand._typing import Counts, FloatArray

compute_rate = core.compute_rate

#: Indexes of the label axis of `Counts`. The decision axis has the first two.
NEGATIVE = 0
POSITIVE = 1
UNLABELED = 2
#: Indexes of the last axis.
_WEIGHT = 0
_SQUARED_WEIGHT = 1

#: Above any sum of valid weights, and low enough for its square to be finite.
_MAX_TOTAL_WEIGHT = 1e125

RATE_TITLES = {
    "tpr": "true positive rate",
    "tnr": "true negative rate",
    "fpr": "false positive rate",
    "fnr": "false negative rate",
    "fdr": "false discovery rate",
    "for": "false omission rate",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "selection_rate": "selection rate",
    "rejection_rate": "rejection rate",
    "accuracy": "accuracy",
}

#: The samples that a group requires for a rate to be defined.
RATE_REQUIREMENTS = {
    "tpr": "positive labels",
    "fnr": "positive labels",
    "fpr": "negative labels",
    "tnr": "negative labels",
    "accuracy": "labels",
}


class IntervalEstimates(NamedTuple):
    """Each group's point estimate, and the bounds of its confidence interval."""

    value: FloatArray
    low: FloatArray
    high: FloatArray


class RateComparison(NamedTuple):
    """The difference or ratio of one rate, or the mean absolute difference of two."""

    rates: tuple[str, ...]
    is_ratio: Annotated[bool, SavedKey("ratio")] = False

    def compare_to_reference(
        self, counts: Counts, reference: Counts, z: float = 0.0
    ) -> IntervalEstimates:
        """Compare each group with `reference`, with intervals of `z` standard errors."""
        return IntervalEstimates(**core.compare_groups(self, counts, reference, z))


class BiasMetric(NamedTuple):
    title: str
    comparison: RateComparison


BIAS_METRICS = {
    "spd": BiasMetric(
        title="statistical parity difference", comparison=RateComparison(rates=("selection_rate",))
    ),
    "di": BiasMetric(
        title="disparate impact",
        comparison=RateComparison(rates=("selection_rate",), is_ratio=True),
    ),
    "eod": BiasMetric(
        title="equal opportunity difference", comparison=RateComparison(rates=("tpr",))
    ),
    "aaod": BiasMetric(
        title="average absolute odds difference", comparison=RateComparison(rates=("fpr", "tpr"))
    ),
}
_SHORT_NAMES = {metric.title.replace(" ", ""): name for name, metric in BIAS_METRICS.items()}


def normalize_metric_name(name: object) -> object:
    """Return `name` in lower case, with MATLAB's long bias metric names abbreviated."""
    return _SHORT_NAMES.get(name.lower(), name.lower()) if isinstance(name, str) else name


def get_weights(counts: Counts) -> FloatArray:
    """Return a view of the total weights. Its last two axes are the label and the decision."""
    return counts[..., _WEIGHT]


def get_squared_weights(counts: Counts) -> FloatArray:
    """Return a view of the sums of squared weights, with the axes of `get_weights`."""
    return counts[..., _SQUARED_WEIGHT]


def get_labeled_weights(counts: Counts) -> FloatArray:
    """Return a view of the confusion matrices, which exclude the unlabeled samples."""
    return counts[..., :UNLABELED, :, _WEIGHT]


def get_cell_weights(counts: Counts, *, label: int, decision: int) -> FloatArray:
    """Return a view of the weight of the samples with one label and one decision."""
    return counts[..., label, decision, _WEIGHT]


def compute_group_weights(counts: Counts) -> FloatArray:
    return get_weights(counts).sum(axis=(-1, -2))


def compute_overall_selection_rate(counts: Counts) -> float:
    """Return the selection rate of all groups together."""
    return compute_rate("selection_rate", counts.sum(axis=0)).item()


def estimate_rate(name: str, counts: Counts, z: float) -> IntervalEstimates:
    return IntervalEstimates(**core.estimate_rate(name, counts, z))


def convert_to_frequency_counts(counts: Counts) -> Counts:
    """Return `counts` as if each weight were a number of repeated rows."""
    # Each repeated row has the weight 1, so the sum of squared weights equals the sum of weights.
    return counts[..., [_WEIGHT, _WEIGHT]].copy()


def check_counts(name: str, counts: Counts, leading_shape: tuple[int | None, ...]) -> None:
    """Check stored counts. Expected counts of a randomized rule can round to below 0."""
    check_shape(name, counts, (*leading_shape, 3, 2, 2))
    check_finite(name, counts)
    check_range(name, counts, -1e-9 * counts.max(initial=0), _MAX_TOTAL_WEIGHT**2)
    check_range(name, get_weights(counts), -np.inf, _MAX_TOTAL_WEIGHT)
