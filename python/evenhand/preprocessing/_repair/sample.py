"""The sample that a repair is fitted on. It depends neither on row order nor on partitions."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.inputs import Inputs
from evenhand._data.numeric import NumericView, read_floats
from evenhand._data.partitions import Partitions, attach_table, get_meta
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._formatting import emit_warning, format_row_count
from evenhand._typing import Column, FloatArray
from evenhand.exceptions import MissingValueWarning
from evenhand.preprocessing._missing_groups import warn_missing_groups
from evenhand.preprocessing._repair.input_summary import (
    LABEL_COLUMN,
    InputSummary,
    TrainingPartition,
    summarize_input,
)
from evenhand.preprocessing._repair.repeated_rows import find_min_batch_size
from evenhand.preprocessing._repair.schema import (
    Categories,
    EncodedCategories,
    RepairRows,
    RepairSchema,
)
from evenhand.preprocessing._repair.subsampling import HashedRows, WeightedSubsample, draw_subsample

#: A group with a smaller fraction of the weight is repaired, but does not define the target.
MIN_TARGET_GROUP_FRACTION = 0.01


class RepairSample(NamedTuple):
    schema: RepairSchema
    #: Their weights are divided by their inclusion probabilities.
    rows: WeightedSubsample
    label_categories: Categories
    #: The effective sample size of each group.
    effective_sizes: FloatArray

    def find_group_slices(self) -> list[slice]:
        offsets = np.searchsorted(self.rows.groups, np.arange(len(self.effective_sizes) + 1))
        return [slice(start, stop) for start, stop in pairwise(offsets.tolist())]


def draw_sample(inputs: Inputs, sensitive_feature_ids: object, sample_size: int) -> RepairSample:
    """Select all rows if there are at most `sample_size`, or else one to two times that many."""
    table = Table(get_meta(inputs.X))
    table.check_not_empty(require_rows=False)
    sensitive_columns, feature_columns = _split_columns(table.schema, sensitive_feature_ids)
    has_labels = inputs.y is not None
    partitions = Partitions(TrainingPartition.from_inputs, attach_table(inputs, table))
    summary = summarize_input(
        partitions, table, sensitive_columns, feature_columns + [LABEL_COLUMN] * has_labels
    )
    schema = RepairSchema(
        table_schema=table.schema,
        sensitive_columns=sensitive_columns,
        groups=summary.groups,
        categories=[summary.categories.get(index) for index in feature_columns],
        min_batch_size=0,
    )
    label_categories = summary.categories.get(LABEL_COLUMN)
    sampling_rates, effective_sizes = _allocate_sample(summary, sample_size)
    rows, probabilities = draw_subsample(
        partitions,
        partial(_hash_rows, schema, label_categories),
        sampling_rates,
        summary.group_weights,
    )
    occurrence_counts = rows.weights if summary.has_integer_weights else rows.copy_counts
    rows = rows._replace(weights=rows.weights / probabilities)
    min_batch_size = find_min_batch_size(
        rows.columns, rows.groups, rows.weights, occurrence_counts, has_labels=has_labels
    )
    _warn_missing_values(summary)
    return RepairSample(
        schema=schema._replace(min_batch_size=min_batch_size),
        rows=rows,
        label_categories=label_categories,
        effective_sizes=effective_sizes,
    )


def _split_columns(
    table_schema: TableSchema, sensitive_feature_ids: object
) -> tuple[list[int], list[int]]:
    """Return the indices of the sensitive columns and of the features."""
    if not (sensitive_columns := table_schema.find_column_indices(sensitive_feature_ids)):
        raise ValueError("sensitive_feature_ids must name at least one column of X.")
    if not (feature_columns := table_schema.get_other_indices(sensitive_columns)):
        raise ValueError(
            f"X has {table_schema.column_count} feature(s), all in sensitive_feature_ids, so "
            "there is nothing to repair."
        )
    return sensitive_columns, feature_columns


def _allocate_sample(summary: InputSummary, sample_size: int) -> tuple[FloatArray, FloatArray]:
    """Return each group's sampling rate and effective sample size."""
    row_counts = summary.group_row_counts
    group_count = len(summary.groups)
    # A small group is sampled at a higher rate.
    requested_sizes = sample_size * np.maximum(row_counts / row_counts.sum(), 1 / group_count)
    if row_counts.sum() <= sample_size:
        rates = np.ones(group_count)
    else:
        rates = np.minimum(requested_sizes / row_counts, 1)
    # Only integer weights can be row counts. The scale of other weights is arbitrary.
    observation_counts = summary.group_weights if summary.has_integer_weights else row_counts
    return rates, np.minimum(observation_counts, np.maximum(requested_sizes, rates * row_counts))


def _hash_rows(
    schema: RepairSchema, label_categories: Categories, partition: TrainingPartition
) -> HashedRows:
    row_count = partition.table.row_count
    rows, _ = schema.encode_table(partition.table)
    try:
        keys = rows.compute_content_keys()
    except core.NonFiniteError:
        raise schema.create_infinity_error(partition.table) from None
    if partition.y is None:
        labels = np.zeros(row_count)
    else:
        labels = _read_labels(partition.y, label_categories)
        label_table = NumericView(row_count=row_count, column_blocks=[[labels]], columns=[0])
        # The odd multiplier keeps every bit, and makes the sum asymmetric in features and label.
        keys = 3 * keys + RepairRows(table=label_table, groups=rows.groups).compute_content_keys()
    return HashedRows(
        features=rows.table,
        keys=keys,
        groups=rows.groups.to_row_codes(),
        labels=labels,
        weights=np.ones(row_count) if partition.weights is None else partition.weights,
    )


def _read_labels(y: Column, categories: Categories) -> FloatArray:
    """Return the values of a numeric `y`, or the codes of a categorical one."""
    if categories is not None:
        return EncodedCategories.from_column(y, "y", categories).codes.astype(float)
    labels = read_floats(y, "y")
    if np.isinf(labels).any():
        raise ValueError("y contains infinity.")
    return labels


def _warn_missing_values(summary: InputSummary) -> None:
    missing_group_count = int(summary.group_row_counts[-1]) if summary.groups[-1] is None else 0
    warn_missing_groups(missing_group_count, "are repaired as a group of their own")
    if summary.missing_label_count:
        emit_warning(
            f"y is missing in {format_row_count(summary.missing_label_count)}. These rows are "
            "repaired, and excluded only from the model of y.",
            MissingValueWarning,
        )
