"""The row reader: it encodes groups and labels, reads weights, and excludes incomplete rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.adapters import get_adapter
from evenhand._data.categorical import (
    MAX_ESTIMATOR_GROUPS,
    CategoricalColumn,
    CategoryCodes,
    concatenate_factorizations,
)
from evenhand._data.inputs import AlignedColumns
from evenhand._data.missing_values import MissingValueCounts, MissingValuePolicy
from evenhand._data.targets import MAX_LABELS, read_decisions, read_labels
from evenhand._data.weights import read_weights
from evenhand._typing import Category, Counts, Decisions, FloatArray, IndexArray, Mask, Name

_NO_MISSING_VALUES = MissingValueCounts()


class EncodedDataset(NamedTuple):
    """The encoded groups, labels, predictions and weights of a set of rows.

    An excluded row stays in the arrays, with a missing group or no weight, and adds no category.
    """

    #: One for the intersection, or one per sensitive column. Without any, all rows are one group.
    groupings: list[CategoricalColumn]
    #: All missing, if there is no y.
    labels: CategoricalColumn
    predictions: list[CategoricalColumn]
    weights: FloatArray | None
    attribute_names: list[Name]
    #: The dtype of y, or None if there is no y.
    label_dtype: object
    missing_counts: MissingValueCounts
    #: For each of `groupings`, the number of rows with weight that it excludes as missing.
    ungrouped_row_counts: list[int]

    @classmethod
    def from_columns(cls, columns: AlignedColumns, policy: MissingValuePolicy) -> EncodedDataset:
        """Encode `columns`, and exclude the rows that have no weight or that `policy` excludes."""
        y = columns.y
        weights = read_weights(columns.weights)
        predictions = [*map(read_decisions, columns.predictions.columns)]
        if y is None:
            labels = CategoricalColumn.from_constant(columns.row_count, None)
        else:
            labels = read_labels(y, policy.y_name)
        groupings = _read_groupings(columns, policy)
        dataset = cls(
            groupings=groupings,
            labels=labels,
            predictions=predictions,
            weights=weights,
            attribute_names=columns.groups.names,
            label_dtype=None if y is None else get_adapter(y).get_dtype(y),
            missing_counts=_NO_MISSING_VALUES,
            ungrouped_row_counts=[0] * len(groupings),
        )
        has_weight = None if weights is None or weights.all() else weights > 0
        has_label = None if y is None else _get_present_mask(labels)
        if (
            has_weight is None
            and has_label is None
            and not any(map(CategoricalColumn.has_missing, groupings))
        ):
            return dataset
        return dataset._exclude_rows(policy, has_weight, has_label)

    def _exclude_rows(
        self, policy: MissingValuePolicy, has_weight: Mask | None, has_label: Mask | None
    ) -> EncodedDataset:
        group_masks = [
            None if policy.on_missing_group == "keep" else _get_present_mask(grouping)
            for grouping in self.groupings
        ]
        # A row with one missing attribute is still included for the other attributes.
        has_any_group = _unite_masks(group_masks)
        missing_counts = MissingValueCounts(
            ungrouped_count=_count_missing_rows(_intersect_masks(*group_masks), has_weight),
            unlabeled_count=_count_missing_rows(has_label, has_weight, has_any_group),
        )
        is_usable = _intersect_masks(
            has_weight, None if policy.on_missing_label == "keep" else has_label
        )
        is_included = _intersect_masks(is_usable, has_any_group)
        return self._replace(
            groupings=[grouping.restrict_categories(is_usable) for grouping in self.groupings],
            labels=self.labels.restrict_categories(is_included),
            predictions=[column.restrict_categories(is_included) for column in self.predictions],
            missing_counts=missing_counts,
            ungrouped_row_counts=[_count_missing_rows(mask, has_weight) for mask in group_masks],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[EncodedDataset]) -> EncodedDataset:
        """Concatenate an estimator's partitions, which have one grouping and no predictions."""
        if len(parts) == 1:
            return parts[0]
        groups = [part.groups for part in parts]
        weights = [part.weights for part in parts]
        missing_counts = MissingValueCounts.sum_counts(part.missing_counts for part in parts)
        return parts[0]._replace(
            groupings=[
                CategoricalColumn.from_groups(
                    concatenate_factorizations(groups), "sensitive_features", MAX_ESTIMATOR_GROUPS
                )
            ],
            labels=CategoricalColumn.from_labels(
                concatenate_factorizations([part.labels for part in parts]), "y", MAX_LABELS
            ),
            weights=None if weights[0] is None else np.concatenate(weights),  # type: ignore[arg-type]
            missing_counts=missing_counts,
            ungrouped_row_counts=[missing_counts.ungrouped_count],
        )

    @property
    def groups(self) -> CategoricalColumn:
        (grouping,) = self.groupings
        return grouping

    def get_included_indices(self, labeled_only: bool = False) -> IndexArray:
        """Return the indices of the included rows, or of those that also have a label."""
        has_weight = None if self.weights is None else self.weights > 0
        is_included = _intersect_masks(
            has_weight,
            _get_present_mask(self.groups),
            _get_present_mask(self.labels) if labeled_only else None,
        )
        return (
            np.arange(len(self.labels.codes.raw))
            if is_included is None
            else np.flatnonzero(is_included)
        )

    def take_rows(self, rows: IndexArray) -> EncodedDataset:
        return self._replace(
            groupings=[grouping.take_rows(rows) for grouping in self.groupings],
            labels=self.labels.take_rows(rows),
            predictions=[column.take_rows(rows) for column in self.predictions],
            weights=None if self.weights is None else self.weights[rows],
        )

    def compute_confusion_counts(self, positive_label: Category, decisions: Decisions) -> Counts:
        """Return each group's confusion counts. `positive_label` must be normalized."""
        label_codes = self.labels.encode_labels(positive_label)
        return core.count_confusion(
            self.groups.codes,
            label_codes,
            CategoryCodes(raw=decisions, map=[0, 1], category_count=2),
            self.weights,
        )


class ScoredDataset(NamedTuple):
    """Scored rows, as the core's threshold searches and ranking metrics read them."""

    scores: FloatArray
    groups: CategoryCodes
    #: The label codes.
    labels: CategoryCodes
    weights: FloatArray | None


def _read_groupings(columns: AlignedColumns, policy: MissingValuePolicy) -> list[CategoricalColumn]:
    group_columns = columns.groups.columns
    if not group_columns:
        return [CategoricalColumn.from_constant(columns.row_count, 0)]
    if policy.intersect:
        return [
            CategoricalColumn.from_columns(group_columns, "sensitive_features", policy.max_groups)
        ]
    return [
        CategoricalColumn.from_columns([column], "sensitive_features", policy.max_groups)
        for column in group_columns
    ]


# In the functions below, None is the mask that is true for every row.
def _get_present_mask(column: CategoricalColumn) -> Mask | None:
    is_missing = column.codes.get_missing_mask()
    return None if is_missing is None else ~is_missing


def _intersect_masks(*masks: Mask | None) -> Mask | None:
    arrays = [mask for mask in masks if mask is not None]
    return np.logical_and.reduce(arrays) if arrays else None


def _unite_masks(masks: list[Mask | None]) -> Mask | None:
    arrays = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(arrays) if len(arrays) == len(masks) else None


def _count_missing_rows(is_present: Mask | None, *filters: Mask | None) -> int:
    """Count the rows that are in all `filters` but not in `is_present`."""
    is_missing = None if is_present is None else _intersect_masks(~is_present, *filters)
    return 0 if is_missing is None else int(np.count_nonzero(is_missing))
