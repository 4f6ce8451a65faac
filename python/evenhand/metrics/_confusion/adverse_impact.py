"""Each group's selection rate against a reference: the table of the four-fifths rule."""

from typing import NamedTuple

import numpy as np

from evenhand._data.groups import find_most_frequent_group
from evenhand._statistics.confusion import (
    BIAS_METRICS,
    POSITIVE,
    compute_group_weights,
    compute_rate,
    get_weights,
)
from evenhand._typing import Array, Category, Counts, FloatArray, Mask, Name
from evenhand._validation import check_real, compute_z_score
from evenhand.metrics._confusion.family_wise import compute_adjusted_upper_bounds

BELOW = "below the threshold"
UNCERTAIN = "below, but within sampling error"
NOT_BELOW = "not below"
TOO_SMALL = "too small to judge"
NO_RATIO = "no ratio"
UNKNOWN = "unknown group"
#: Rounding must not put 4 in 15 against 5 in 15 below four fifths.
ROUNDING_FACTOR = 1 - 1e-12


class AdverseImpactCriteria(NamedTuple):
    threshold: float
    min_share: float
    confidence: float

    @classmethod
    def from_parameters(
        cls, threshold: object, min_share: object, confidence: object
    ) -> AdverseImpactCriteria:
        compute_z_score(confidence)
        return cls(
            threshold=check_real("threshold", threshold, 0, 1),
            min_share=check_real("min_share", min_share, 0, 1),
            confidence=check_real("confidence", confidence),
        )


class ImpactAssessment(NamedTuple):
    #: A row for each group, and one more if some rows have a missing group.
    columns: dict[str, Array]
    #: The index of the reference group, or None if there are no ratios.
    reference: int | None
    is_reference_explicit: bool


class AttributeImpact(NamedTuple):
    """The adverse impact of one model's decisions by one attribute."""

    attribute: Name
    #: The last is None if some rows have a missing group.
    groups: list[Category]
    counts: Counts
    impact: ImpactAssessment

    def find_groups(self, verdict: str) -> list[Category]:
        """Return the groups with `verdict`, by ascending selection rate."""
        columns = self.impact.columns
        rows = np.argsort(columns["selection_rate"], kind="stable")
        return [self.groups[row] for row in rows if columns["verdict"][row] == verdict]


class _Ratios(NamedTuple):
    """The fields are columns of the table."""

    impact_ratio: FloatArray
    impact_ratio_low: FloatArray
    impact_ratio_high: FloatArray
    adjusted_upper_bound: FloatArray


def assess_impact(
    counts: Counts, is_known: Mask, explicit_reference: int | None, criteria: AdverseImpactCriteria
) -> ImpactAssessment:
    """Assess one model's `counts` by group. Only the groups in `is_known` are compared."""
    weights = compute_group_weights(counts)
    rates = compute_rate("selection_rate", counts)
    is_large = weights >= criteria.min_share * weights[is_known].sum() * ROUNDING_FACTOR
    group_count = int(is_known.sum())
    if explicit_reference is None:
        is_eligible = is_known & is_large
        # The maximum number of pairs whose true ratio equals the threshold if none is below it.
        comparison_count = group_count**2 // 4
    else:
        is_eligible = np.arange(len(counts)) == explicit_reference
        is_large |= is_eligible
        comparison_count = group_count - 1
    is_eligible &= rates > 0

    reference = None
    ratios = _Ratios(**{name: np.full(len(counts), np.nan) for name in _Ratios._fields})
    if is_eligible.any():
        is_highest = is_eligible & (rates >= rates[is_eligible].max() * ROUNDING_FACTOR)
        reference = find_most_frequent_group(weights * is_highest)
        z = compute_z_score(criteria.confidence)
        estimates = BIAS_METRICS["di"].comparison.compare_to_reference(
            counts[is_known], counts[reference], z
        )
        bounds = compute_adjusted_upper_bounds(
            counts[is_known],
            is_eligible[is_known],
            level=(1 - criteria.confidence) / max(comparison_count, 1),
        )
        for column, values in (
            (ratios.impact_ratio, estimates.value),
            (ratios.impact_ratio_low, estimates.low),
            (ratios.impact_ratio_high, estimates.high),
            (ratios.adjusted_upper_bound, bounds),
        ):
            column[is_known] = values
            column[reference] = 1

    columns = {
        "count": weights,
        "selected": get_weights(counts)[..., POSITIVE].sum(axis=1),
        "selection_rate": rates,
        **ratios._asdict(),
        "verdict": _select_verdicts(ratios, is_known, is_large, criteria.threshold),
    }
    return ImpactAssessment(
        columns=columns, reference=reference, is_reference_explicit=explicit_reference is not None
    )


def _select_verdicts(ratios: _Ratios, is_known: Mask, is_large: Mask, threshold: float) -> Array:
    """Return, for each group, the first verdict whose condition holds."""
    limit = threshold * ROUNDING_FACTOR
    conditions = [
        (UNKNOWN, ~is_known),
        (NOT_BELOW, np.where(is_large, ratios.impact_ratio, ratios.impact_ratio_low) >= limit),
        (BELOW, ratios.adjusted_upper_bound < limit),
        (TOO_SMALL, ~is_large),
        (NO_RATIO, np.isnan(ratios.impact_ratio)),
    ]
    verdicts, masks = zip(*conditions, strict=True)
    return np.select(masks, verdicts, UNCERTAIN)
