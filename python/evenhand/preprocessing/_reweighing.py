"""fairness_weights: sample weights under which group and label are independent."""

from collections import defaultdict
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from evenhand._base import set_public_module
from evenhand._data.categorical import MAX_METRIC_GROUPS
from evenhand._data.category_index import collect_categories, index_groups
from evenhand._data.category_values import MISSING_CODE, normalize_category
from evenhand._data.dataset import EncodedDataset
from evenhand._data.factorization import RawCodes, factorize_pairs
from evenhand._data.inputs import Inputs, align_inputs
from evenhand._data.missing_values import MissingValueCounts, MissingValuePolicy
from evenhand._data.partitions import Partitions, map_rows
from evenhand._data.targets import MAX_LABELS
from evenhand._data.weights import check_total_weight
from evenhand._formatting import emit_warning, format_row_count, format_values
from evenhand._typing import Category, FloatArray, TableLike
from evenhand.exceptions import EmptySubgroupWarning, MissingValueWarning

#: A group and a class.
type Subgroup = tuple[Category, Category]

_POLICY = MissingValuePolicy(on_missing_label="exclude", max_groups=MAX_METRIC_GROUPS, y_name="y")
_MAX_LISTED_SUBGROUPS = 5


class _SubgroupTotals(NamedTuple):
    weights: list[tuple[Subgroup | None, float]]
    missing_counts: MissingValueCounts


class _SubgroupPartition(NamedTuple):
    #: Each row's index in `subgroups`, which has None for the excluded rows.
    codes: RawCodes
    subgroups: list[Subgroup | None]
    weights: FloatArray | None
    missing_counts: MissingValueCounts

    @classmethod
    def from_inputs(cls, inputs: Inputs) -> _SubgroupPartition:
        dataset = EncodedDataset.from_columns(align_inputs(inputs._replace(X=None)), _POLICY)
        groups = dataset.groups.codes
        labels = dataset.labels.codes
        codes, example_rows = factorize_pairs(
            groups.raw, labels.raw, len(labels.map), len(groups.raw)
        )
        pairs = ((groups.map[groups.raw[row]], labels.map[labels.raw[row]]) for row in example_rows)
        # Partitions may spell a group differently.
        group_keys = [*map(normalize_category, dataset.groups.categories)]
        subgroups = [
            None
            if MISSING_CODE in (group, label)
            else (group_keys[group], dataset.labels.categories[label])
            for group, label in pairs
        ]
        return cls(
            codes=codes,
            subgroups=subgroups,
            weights=dataset.weights,
            missing_counts=dataset.missing_counts,
        )

    def compute_totals(self) -> _SubgroupTotals:
        sums = np.bincount(self.codes, self.weights).tolist()
        return _SubgroupTotals(
            weights=list(zip(self.subgroups, sums, strict=True)), missing_counts=self.missing_counts
        )

    def apply_factors(self, factors: dict[Subgroup | None, float]) -> FloatArray:
        factor_by_code = np.array([factors.get(key, 1.0) for key in self.subgroups], float)
        out = factor_by_code.take(self.codes)
        return out if self.weights is None else np.multiply(out, self.weights, out=out)


@set_public_module("evenhand.preprocessing")
def fairness_weights(
    y: TableLike, *, sensitive_features: TableLike, sample_weight: TableLike = None
) -> TableLike:
    """Compute sample weights so that group and label are independent.

    This is the reweighing of Kamiran and Calders (2012), and MATLAB's ``fairnessWeights``. A row
    of group g and class k gets ``n_g * n_k / (n * n_gk)`` times its input weight, where each n is a
    sum of weights. A row whose group or label is missing keeps its input weight.

    Parameters
    ----------
    y : vector of shape (n_samples,)
        Any number of classes.
    sensitive_features : vector or table of n_samples rows
        Several columns form one group per combination.
    sample_weight : vector of shape (n_samples,), optional

    Returns
    -------
    ndarray of shape (n_samples,)
        To pass to a model as ``sample_weight``. Dask input gives lazy output.

    Examples
    --------
    >>> from evenhand.preprocessing import fairness_weights
    >>> fairness_weights([1, 1, 1, 0, 1, 0, 0, 0], sensitive_features=list("aaaabbbb")).round(2)
    array([0.67, 0.67, 0.67, 2.  , 2.  , 0.67, 0.67, 0.67])
    """
    if y is None or sensitive_features is None:
        raise TypeError("fairness_weights needs both y and sensitive_features.")
    inputs = Inputs(X=None, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight)
    partitions = Partitions(_SubgroupPartition.from_inputs, inputs)
    totals = partitions.map(_SubgroupPartition.compute_totals)
    factors = _compute_factors([item for partition in totals for item in partition.weights])
    missing = MissingValueCounts.sum_counts([partition.missing_counts for partition in totals])
    if missing_count := missing.ungrouped_count + missing.unlabeled_count:
        emit_warning(
            f"The group or label is missing in {format_row_count(missing_count)}. "
            "Such rows keep their own weight.",
            MissingValueWarning,
        )
    if partitions.local:
        return partitions.local[0].apply_factors(factors)
    return map_rows(
        lambda _, partition: _SubgroupPartition.from_inputs(partition).apply_factors(factors),
        inputs._replace(X=y),
    )


def _compute_factors(totals: list[tuple[Subgroup | None, float]]) -> dict[Subgroup | None, float]:
    """Return each subgroup's expected weight under independence, over its observed weight."""
    subgroup_weights = defaultdict[Subgroup, float](float)
    group_weights = defaultdict[Category, float](float)
    class_weights = defaultdict[Category, float](float)
    for subgroup, weight in totals:
        if subgroup and weight:
            group, label = subgroup
            subgroup_weights[subgroup] += weight
            group_weights[group] += weight
            class_weights[label] += weight
    total_weight = sum(class_weights.values())
    check_total_weight(total_weight)
    all_subgroups = product(
        index_groups(list(group_weights), "sensitive_features", MAX_METRIC_GROUPS).categories,
        collect_categories(class_weights, "y", MAX_LABELS),
    )
    if empty_count := len(group_weights) * len(class_weights) - len(subgroup_weights):
        empty_subgroups = (key for key in all_subgroups if key not in subgroup_weights)
        examples = list(islice(empty_subgroups, _MAX_LISTED_SUBGROUPS))
        emit_warning(
            f"No weights can make group and label independent: {empty_count:,} pair(s) of a group "
            f"and a class have no rows, such as {format_values(examples)}.",
            EmptySubgroupWarning,
        )
    return {
        (group, label): group_weights[group] / weight * (class_weights[label] / total_weight)
        for (group, label), weight in subgroup_weights.items()
    }
