"""Reading sample weights, and their type (frequency or sampling), which intervals depend on."""

from typing import Literal, NamedTuple

import numpy as np

from evenhand._data.numeric import read_floats
from evenhand._statistics.confusion import convert_to_frequency_counts
from evenhand._typing import Column, Counts, FloatArray

type WeightType = Literal["frequency", "sampling"]


def read_weights(column: Column | None) -> FloatArray | None:
    if column is None:
        return None
    weights = read_floats(column, "sample_weight")
    min_weight = weights.min(initial=0)
    max_weight = weights.max(initial=0)
    if not (min_weight >= 0 and max_weight < np.inf):
        raise ValueError("sample_weight must be finite, not missing and not negative.")
    # Intervals need the squares of the weights.
    if max_weight > 1e100 or 0 < max_weight < 1e-100:
        raise ValueError(
            f"The largest sample_weight is {max_weight:g}. Rescale the weights to be near 1."
        )
    return weights


def check_total_weight(total_weight: float) -> None:
    if not total_weight > 0:
        raise ValueError(
            "There are 0 samples to use: the input is empty, or every row has a missing "
            "group or label, or a sample_weight of zero."
        )


class AmbiguousWeightsError(ValueError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` is False for a fitted attribute that raises."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} requires weight_type, because sample_weight holds integers above 1. "
            'Pass weight_type="frequency" if each weight is a number of identical rows, or '
            'weight_type="sampling" for survey weights.'
        )


class WeightSummary(NamedTuple):
    """A mergeable summary of sample weights."""

    is_integer_valued: bool
    exceeds_one: bool

    @classmethod
    def from_weights(cls, weights: FloatArray | None) -> WeightSummary:
        if weights is None:
            return cls(is_integer_valued=True, exceeds_one=False)
        # The prefix detects most fractional weights without a pass over all rows.
        is_integer_valued = all(
            np.array_equal(values, np.rint(values)) for values in (weights[:64], weights)
        )
        return cls(
            is_integer_valued=is_integer_valued, exceeds_one=bool(weights.max(initial=0) > 1)
        )

    def merge(self, other: WeightSummary) -> WeightSummary:
        return WeightSummary(
            is_integer_valued=self.is_integer_valued and other.is_integer_valued,
            exceeds_one=self.exceeds_one or other.exceeds_one,
        )

    def resolve_weight_type(self, weight_type: WeightType | None) -> WeightType | None:
        """Return `weight_type`, or else the type that the weights imply. None is ambiguous."""
        if weight_type == "frequency" and not self.is_integer_valued:
            raise ValueError('weight_type="frequency" requires integers in sample_weight.')
        if weight_type is None and not (self.is_integer_valued and self.exceeds_one):
            return "sampling"
        return weight_type


def check_weight_type(weight_type: object) -> WeightType | None:
    if weight_type is None:
        return None
    if isinstance(weight_type, str) and weight_type in ("frequency", "sampling"):
        return "frequency" if weight_type == "frequency" else "sampling"
    raise ValueError(f"weight_type must be 'frequency', 'sampling' or None; got {weight_type!r}.")


def apply_weight_type(counts: Counts, weight_type: WeightType | None, purpose: str) -> Counts:
    """Return the counts from which to compute intervals. `purpose` names them in the error."""
    if weight_type is None:
        raise AmbiguousWeightsError(purpose)
    return convert_to_frequency_counts(counts) if weight_type == "frequency" else counts
