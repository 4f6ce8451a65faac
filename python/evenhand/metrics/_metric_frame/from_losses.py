"""Regression and probability losses of all subgroups at once, from sums of losses."""

import math
from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.adapters import get_adapter
from evenhand._data.categorical import CategoryCodes
from evenhand._data.category_values import MISSING_CODE
from evenhand._typing import Array, Category, FloatArray, IndexArray
from evenhand.metrics._metric_frame.rows import MetricRows
from evenhand.metrics._metric_frame.summaries import SlotValues, SummaryEntries


class Loss(NamedTuple):
    """Sums a loss between two numeric columns. The core reads both fields."""

    name: str
    parameter: float = 0.0

    def summarize(self, rows: MetricRows, weights: FloatArray | None) -> SummaryEntries | None:
        subgroups = rows.subgroups.codes
        ignores_targets = self.name == "prediction"
        targets = (
            np.zeros(subgroups.category_count) if ignores_targets else rows.read_numbers("y_true")
        )
        if targets is None or (predictions := rows.read_numbers("y_pred")) is None:
            return None
        subgroup_codes, sums = self.sum_by_key(
            [subgroups], targets, predictions, weights, has_target_per_key=ignores_targets
        )
        return _finalize_entries(SummaryEntries.from_unlabeled_sums(subgroup_codes, sums))

    def sum_by_key(
        self,
        key_columns: list[CategoryCodes],
        targets: Array,
        predictions: Array,
        weights: FloatArray | None,
        *,
        has_target_per_key: bool,
    ) -> tuple[IndexArray, dict[str, FloatArray]]:
        """Return keys, which may repeat, and their sums. A key is a flat index of `key_columns`."""
        row_count = len(predictions)
        key_count = math.prod(column.category_count for column in key_columns)
        needs_conversion = not all(
            array.dtype == float and array.flags.c_contiguous for array in (targets, predictions)
        )
        # Conversion in chunks keeps the memory use low.
        chunk_size = max(1 << 16 if needs_conversion else row_count, 64 * key_count, 1)
        parts = []
        for start in range(0, max(row_count, 1), chunk_size):
            chunk = slice(start, start + chunk_size)
            parts.append(
                core.sum_losses(
                    self,
                    [column.take_rows(chunk) for column in key_columns],
                    np.ascontiguousarray(targets if has_target_per_key else targets[chunk], float),
                    has_target_per_key,
                    np.ascontiguousarray(predictions[chunk], float),
                    None if weights is None else weights[chunk],
                )
            )
        sums = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return np.tile(np.arange(key_count), len(parts)), sums


class ProbabilityLoss(NamedTuple):
    """Sums the "log" or "brier" loss of probabilities, by subgroup and label."""

    name: str
    #: All classes, if the caller named them.
    classes: tuple[Category, ...] | None = None
    pos_label: Category = None

    def summarize(self, rows: MetricRows, weights: FloatArray | None) -> SummaryEntries | None:
        if (labels := rows.labels) is None:
            return None
        column = rows.read_column("y_pred")
        # Of one column, only the dtype is needed here, so its first chunk suffices.
        y_pred = (
            rows.read_array("y_pred")
            if column is None
            else get_adapter(column).get_chunks(column)[0]
        )
        column_count = y_pred.shape[1] if y_pred.ndim == 2 else 1
        label_columns = self._find_label_columns(labels.categories, column_count)
        if label_columns is None or y_pred.ndim > 2 or y_pred.dtype.kind not in "biuf":
            return None
        epsilon = float(np.finfo(y_pred.dtype if y_pred.dtype.kind == "f" else float).eps)
        loss = Loss(name=self.name, parameter=epsilon)
        targets = np.array(label_columns, float)
        predictions = rows.read_numbers("y_pred")
        if predictions is None:  # Reduce the matrix to one number for each row.
            sum_error = np.abs(y_pred.sum(axis=1) - 1).max()
            if not (y_pred.min() >= 0 and y_pred.max() <= 1 and sum_error <= epsilon**0.5):
                return None
            true_columns = labels.codes.remap_codes(
                label_columns, column_count, missing=0
            ).to_row_codes()
            predictions = np.take_along_axis(y_pred, true_columns[:, None], 1)[:, 0].astype(float)
            targets = np.ones(len(label_columns))
            if self.name == "brier":
                squares = np.einsum("ij,ij->i", y_pred, y_pred, dtype=float)
                loss = Loss(name="prediction")
                predictions = squares - 2 * predictions + 1
                predictions /= 2 if column_count == 2 else 1
        subgroups = rows.subgroups.codes
        targets = np.tile(targets, subgroups.category_count)
        keys, sums = loss.sum_by_key(
            [subgroups, labels.codes], targets, predictions, weights, has_target_per_key=True
        )
        subgroup_codes, label_codes = np.divmod(keys, max(len(label_columns), 1))
        return _finalize_entries(
            SummaryEntries(
                subgroup_codes=subgroup_codes,
                label_codes=label_codes,
                decision_codes=label_codes,
                labels=labels.categories,
                sums=sums,
                label_columns=frozenset(zip(labels.categories, label_columns, strict=True)),
                column_count=column_count,
            )
        )

    def supports_entries(self, entries: SummaryEntries) -> bool:
        """Return whether each subgroup by itself maps labels to the same columns of y_pred."""
        columns = self._find_label_columns(entries.labels, entries.column_count)
        if columns is None:
            return False
        if entries.label_columns != set(zip(entries.labels, columns, strict=True)):
            return False
        if self.classes or (self.name == "brier" and entries.column_count == 1):
            return True
        subgroup_count = int(entries.subgroup_codes.max()) + 1
        counts = entries.sum_by_class(
            entries.label_codes, entries.sums["row_count"], subgroup_count
        )
        return len(columns) > 1 and bool((counts.all(axis=1) == counts.any(axis=1)).all())

    def _find_label_columns(self, labels: list[Category], column_count: int) -> list[int] | None:
        """Return each label's column. A single column is column 1, and implies column 0."""
        if self.name == "brier" and column_count == 1:
            has_default_labels = {0, 1}.issuperset(labels) or {-1, 1}.issuperset(labels)
            if len(labels) > 2 or (self.pos_label is None and not has_default_labels):
                return None
            positive = 1 if self.pos_label is None else self.pos_label
            return [int(label == positive) for label in labels]
        if self.classes is None and len(labels) < 2 and column_count <= 2:
            return [int(label == 1) for label in labels]  # `supports_entries` verifies this.
        column_by_label = {label: column for column, label in enumerate(self.classes or labels)}
        columns = [column_by_label.get(label, MISSING_CODE) for label in labels]
        is_complete = len(column_by_label) == max(column_count, 2) and MISSING_CODE not in columns
        return columns if is_complete else None


def _finalize_entries(entries: SummaryEntries) -> SummaryEntries | None:
    """Drop the entries without rows. Return None if a sum is not finite."""
    is_finite = np.isfinite(
        entries.sums["loss"].sum() + entries.sums["target_sum_of_squares"].sum()
    )
    return entries.take(entries.sums["row_count"] > 0) if is_finite else None


def compute_mean_loss(entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    losses = entries.sum_by_subgroup(entries.sums["loss"], subgroup_count)
    weights = entries.sum_by_subgroup(entries.sums["weight"], subgroup_count)
    return SlotValues(values=losses / weights)


def compute_root_mean_loss(entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    return SlotValues(values=np.sqrt(compute_mean_loss(entries, subgroup_count).values))


def compute_r2(force_finite: bool, entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    row_counts = entries.sum_by_subgroup(entries.sums["row_count"], subgroup_count)
    losses = entries.sum_by_subgroup(entries.sums["loss"], subgroup_count)
    entries = entries.take(entries.sums["weight"] > 0)
    weights = entries.sums["weight"]
    means = entries.sums["target_mean"]
    # Subtracting one of a subgroup's means first makes the deviations of equal means exactly 0.
    # Their weighted average can differ from them by a rounding error.
    origins = np.zeros(subgroup_count)
    origins[entries.subgroup_codes] = means
    deviations = means - origins[entries.subgroup_codes]
    deviation_sums = entries.sum_by_subgroup(weights * deviations, subgroup_count)
    mean_deviations = deviation_sums / entries.sum_by_subgroup(weights, subgroup_count)
    deviations -= mean_deviations[entries.subgroup_codes]
    sums_of_squares = entries.sum_by_subgroup(
        entries.sums["target_sum_of_squares"] + weights * deviations**2, subgroup_count
    )
    values = 1 - losses / sums_of_squares
    if force_finite:
        values = np.where(sums_of_squares > 0, values, losses == 0)
    return SlotValues(values=np.where(row_counts < 2, np.nan, values), is_undefined=row_counts < 2)
