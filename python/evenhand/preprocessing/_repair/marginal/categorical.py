"""The tables by which DisparateImpactRemover repairs a categorical column."""

from typing import Annotated, NamedTuple

import numpy as np

from evenhand._serialization.invariants import check_range, check_shape
from evenhand._serialization.schema import SavedKey
from evenhand._typing import FloatArray
from evenhand.preprocessing._repair.marginal.derivation import FeatureSummary
from evenhand.preprocessing._repair.marginal.group_differences import compute_frequency_p_value
from evenhand.preprocessing._repair.marginal.numeric import GroupLayout, check_cumulative
from evenhand.preprocessing._repair.sample import RepairSample


class CategoricalRepair(NamedTuple):
    """The bindings read the fields by name."""

    #: For each group and category, the probability that a row keeps its category.
    keep_probability: Annotated[FloatArray, SavedKey("stay")]
    #: Cumulative probabilities of the new category: for each group, then for unknown categories.
    destination_cdf: Annotated[FloatArray, SavedKey("destinations")]

    def check_tables(self, group_count: int, category_count: int) -> None:
        check_shape("stay", self.keep_probability, (group_count * category_count,))
        check_range("stay", self.keep_probability, 0, 1)
        check_shape("destinations", self.destination_cdf, ((group_count + 1) * category_count,))
        check_cumulative("destinations", self.destination_cdf.reshape(-1, category_count))


def fit_categorical_repair(
    sample: RepairSample, layout: GroupLayout, codes: FloatArray, category_count: int
) -> tuple[CategoricalRepair, FeatureSummary, float]:
    """Return a column's tables, its description, and the p-value of its group differences.

    The tables give each group the pooled frequencies with the minimum number of changes.
    """
    group_count = len(sample.effective_sizes)
    subgroups = sample.rows.groups * category_count + codes.astype(np.intp)
    flat_weights = np.bincount(subgroups, sample.rows.weights, group_count * category_count)
    weights = flat_weights.reshape(group_count, category_count)
    frequencies = weights / weights.sum(axis=1)[:, None]
    target_weights = weights[layout.defines_target]
    pooled = target_weights.sum(axis=0) / target_weights.sum()
    keep_probabilities = np.divide(
        pooled, frequencies, out=np.ones(weights.shape), where=frequencies > pooled + 1e-12
    )
    deficits = np.vstack([np.maximum(pooled - frequencies, 0), pooled])
    deficits[~deficits.any(axis=1)] = pooled
    cumulative = deficits.cumsum(axis=1)
    repair = CategoricalRepair(
        keep_probability=keep_probabilities.ravel(),
        destination_cdf=(cumulative / cumulative[:, -1:]).ravel(),
    )
    value_count = int(np.count_nonzero(weights))
    feature = FeatureSummary(
        values=codes, is_categorical=True, is_on_grid=True, value_count=value_count
    )
    p_value = 0.0
    if layout.is_testable:
        p_value = compute_frequency_p_value(frequencies * sample.effective_sizes[:, None])
    return repair, feature, p_value
