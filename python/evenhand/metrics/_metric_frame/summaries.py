"""Sufficient statistics of a MetricFrame's rows. Those of partitions are concatenated."""

import math
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.categorical import CategoricalColumn
from evenhand._data.category_values import MISSING_CODE
from evenhand._typing import Array, Category, FloatArray, IndexArray, Mask
from evenhand.metrics._labels import merge_labels
from evenhand.metrics._metric_frame.rows import MetricRows

NO_LABEL = -1


class SlotValues(NamedTuple):
    """A metric's value in each slot."""

    values: Array
    #: Where the metric function would have warned of a division of 0 by 0.
    is_undefined: Mask | None = None


def sum_by_index(indexes: IndexArray, amounts: Array, size: int) -> FloatArray:
    return np.bincount(indexes, amounts, size).astype(float, copy=False)


class SummaryEntries(NamedTuple):
    """Each entry sums some rows that have the same subgroup, label and decision."""

    subgroup_codes: IndexArray
    #: Indexes in `labels`, or NO_LABEL.
    label_codes: IndexArray
    decision_codes: IndexArray
    labels: list[Category]
    #: Always has "row_count" and "weight".
    sums: dict[str, FloatArray]
    #: For probabilities: each label's column in y_pred. All partitions must agree on it.
    label_columns: frozenset[tuple[Category, int]] = frozenset()
    #: The number of columns in y_pred.
    column_count: int = 1

    @classmethod
    def from_unlabeled_sums(
        cls, subgroup_codes: IndexArray, sums: dict[str, FloatArray]
    ) -> SummaryEntries:
        no_labels = np.full(len(subgroup_codes), NO_LABEL)
        return cls(
            subgroup_codes=subgroup_codes,
            label_codes=no_labels,
            decision_codes=no_labels,
            labels=[],
            sums=sums,
        )

    def take(self, selection: IndexArray | Mask) -> SummaryEntries:
        return self._replace(
            subgroup_codes=self.subgroup_codes[selection],
            label_codes=self.label_codes[selection],
            decision_codes=self.decision_codes[selection],
            sums={name: values[selection] for name, values in self.sums.items()},
        )

    def consolidate(self) -> SummaryEntries:
        """Merge the counts of equal entries, in an order that no partitioning changes."""
        # Rows without a label come last within a subgroup, as `ConfusionSummarizer` lists them.
        shape = self.subgroup_codes.max(initial=0) + 1, len(self.labels) + 1, len(self.labels) + 1
        codes = self.subgroup_codes, self.label_codes, self.decision_codes
        keys = np.ravel_multi_index(codes, shape, mode="wrap")
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        sums = {
            name: sum_by_index(inverse, self.sums[name], len(first))
            for name in ("row_count", "weight")
        }
        return self.take(first)._replace(sums=sums)

    def drop_unlabeled(self) -> SummaryEntries:
        has_label = self.label_codes != NO_LABEL
        return self if has_label.all() else self.take(has_label)

    def sum_by_subgroup(self, amounts: Array, subgroup_count: int) -> FloatArray:
        return sum_by_index(self.subgroup_codes, amounts, subgroup_count)

    def sum_by_class(
        self, class_codes: IndexArray, amounts: Array, subgroup_count: int
    ) -> FloatArray:
        """Return the sums of `amounts` by subgroup and class."""
        class_count = len(self.labels)
        indexes = self.subgroup_codes * class_count + class_codes
        sums = sum_by_index(indexes, amounts, subgroup_count * class_count)
        return sums.reshape(subgroup_count, class_count)

    def find_true_labels(self) -> list[Category]:
        return self._find_observed_labels(self.label_codes)

    def find_predicted_labels(self) -> list[Category]:
        return self._find_observed_labels(self.decision_codes)

    def _find_observed_labels(self, codes: IndexArray) -> list[Category]:
        counts = np.bincount(codes + 1, minlength=len(self.labels) + 1)[1:].tolist()
        return [label for label, count in zip(self.labels, counts, strict=True) if count]


class Summarizer(Protocol):
    """Metrics whose summarizers are equal share one pass over the rows."""

    def __hash__(self) -> int: ...

    def summarize(self, rows: MetricRows, weights: FloatArray | None) -> SummaryEntries | None:
        """Return None if the inputs are not of a type that it supports."""


def concatenate_entries(
    parts: Sequence[SummaryEntries], subgroup_maps: Sequence[IndexArray]
) -> SummaryEntries:
    """`subgroup_maps` has, for each part, the merged code of each of its subgroups."""
    if len(parts) == 1:
        return parts[0]
    labels = reduce(merge_labels, [part.labels for part in parts])
    with_subgroup_maps = zip(parts, subgroup_maps, strict=True)
    with_label_maps = [(part, _build_code_map(part.labels, labels)) for part in parts]
    return SummaryEntries(
        subgroup_codes=np.concatenate(
            [code_map[part.subgroup_codes] for part, code_map in with_subgroup_maps]
        ),
        label_codes=np.concatenate(
            [code_map[part.label_codes] for part, code_map in with_label_maps]
        ),
        decision_codes=np.concatenate(
            [code_map[part.decision_codes] for part, code_map in with_label_maps]
        ),
        labels=labels,
        sums={name: np.concatenate([part.sums[name] for part in parts]) for name in parts[0].sums},
        label_columns=frozenset().union(*(part.label_columns for part in parts)),
        column_count=parts[0].column_count,
    )


class SizeSummarizer(NamedTuple):
    """Counts each subgroup's rows."""

    #: Summarizers compare as tuples, so each type needs a distinct value.
    name: Hashable = "sizes"

    def summarize(self, rows: MetricRows, weights: FloatArray | None) -> SummaryEntries:
        sizes = core.sum_subgroup_weights([rows.subgroups.codes], None)
        sums = {"row_count": sizes, "weight": sizes}
        return SummaryEntries.from_unlabeled_sums(np.arange(len(sizes)), sums)


class ConfusionSummarizer(NamedTuple):
    """Counts each subgroup's rows by label and decision."""

    name: Hashable = "confusion"
    #: If False, y_true is not read, and every row counts as unlabeled.
    reads_labels: bool = True

    def summarize(self, rows: MetricRows, weights: FloatArray | None) -> SummaryEntries | None:
        y_true = (
            rows.labels if self.reads_labels else CategoricalColumn.from_constant(len(rows), None)
        )
        y_pred = rows.decisions
        if y_true is None or y_pred is None:
            return None
        columns = [rows.subgroups.codes, y_true.encode_missing_last(), y_pred.codes]
        shape = [column.category_count for column in columns]
        if math.prod(shape) <= max(len(rows), 1 << 16):
            row_counts = core.sum_subgroup_weights(columns, None)
            observed_keys = row_counts.nonzero()[0]
            totals = row_counts = row_counts[observed_keys]
            if weights is not None:
                totals = core.sum_subgroup_weights(columns, weights)[observed_keys]
        else:  # Most combinations have no rows.
            codes = np.array([column.to_row_codes() for column in columns])
            has_group = codes[0] != MISSING_CODE
            keys = np.ravel_multi_index(tuple(codes[:, has_group]), shape)
            observed_keys, entry_indexes = np.unique(keys, return_inverse=True)
            totals = row_counts = np.bincount(entry_indexes).astype(float)
            if weights is not None:
                totals = sum_by_index(entry_indexes, weights[has_group], len(observed_keys))
        subgroup_codes, label_codes, decision_codes = np.unravel_index(observed_keys, shape)
        true_labels, label_codes = _drop_unused_values(y_true, label_codes)
        predicted_labels, decision_codes = _drop_unused_values(y_pred, decision_codes)
        labels = merge_labels(true_labels, predicted_labels)
        return SummaryEntries(
            subgroup_codes=subgroup_codes,
            label_codes=_build_code_map(true_labels, labels)[label_codes],
            decision_codes=_build_code_map(predicted_labels, labels)[decision_codes],
            labels=labels,
            sums={"row_count": row_counts, "weight": totals},
        )


def _drop_unused_values(
    column: CategoricalColumn, codes: IndexArray
) -> tuple[list[Category], IndexArray]:
    """Return the values that occur in `codes`, and `codes` renumbered for them.

    The other values occur only in rows without a group. The code for a missing value stays last.
    """
    counts = np.bincount(codes, minlength=len(column.categories)).tolist()[: len(column.categories)]
    if all(counts):
        return column.categories, codes
    values = [value for value, count in zip(column.categories, counts, strict=True) if count]
    return values, np.cumsum([0, *map(bool, counts)])[codes]


def _build_code_map(labels: list[Category], all_labels: list[Category]) -> IndexArray:
    """Return the index of each label in `all_labels`, followed by NO_LABEL."""
    index_by_label = {label: index for index, label in enumerate(all_labels)}
    return np.array([*map(index_by_label.__getitem__, labels), NO_LABEL])
