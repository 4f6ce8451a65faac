"""The first pass of a repair's fit, which finds the groups and the categories of the input."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from evenhand._data.adapters import get_adapter
from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS, CategoricalColumn, factorize_columns
from evenhand._data.category_index import collect_categories, index_groups
from evenhand._data.category_values import TooManyCategoriesError, normalize_category
from evenhand._data.inputs import Inputs, align_with_table
from evenhand._data.numeric import read_floats
from evenhand._data.partitions import Partitions, get_partition_table
from evenhand._data.rows import take_row_subset
from evenhand._data.table import Table
from evenhand._data.weights import check_total_weight, read_weights
from evenhand._typing import Category, Column, FloatArray
from evenhand.preprocessing._features import describe_columns
from evenhand.preprocessing._repair.category_checks import (
    check_not_amounts,
    is_declared_categorical,
)
from evenhand.preprocessing._repair.schema import MAX_CATEGORY_COUNT

#: The column index that denotes y.
LABEL_COLUMN = -1


class TrainingPartition(NamedTuple):
    """The rows of a partition whose weight is positive."""

    table: Table
    y: Column | None
    weights: FloatArray | None

    @classmethod
    def from_inputs(cls, inputs: Inputs) -> TrainingPartition:
        table = get_partition_table(inputs)
        aligned = align_with_table(inputs, table)
        weights = read_weights(aligned.weights)
        if weights is None or weights.all():
            return cls(table=table, y=aligned.y, weights=weights)
        indices = np.flatnonzero(weights)
        return cls(
            table=Table(take_row_subset(table.data, indices)),
            y=None if aligned.y is None else take_row_subset(aligned.y, indices),
            weights=weights[indices],
        )

    def get_column_and_name(self, column_index: int) -> tuple[Column, str]:
        if column_index == LABEL_COLUMN:
            return self.y, "y"
        return self.table.get_column(column_index), self.table.describe_column(column_index)


class InputSummary(NamedTuple):
    #: The last is None if the group of any row is missing.
    groups: list[Category]
    group_row_counts: FloatArray
    group_weights: FloatArray
    has_integer_weights: bool
    #: The categories of each categorical column, by column index.
    categories: dict[int, list[Category]]
    missing_label_count: int


class _PartitionSummary(NamedTuple):
    group_row_counts: dict[Category, float]
    group_weights: dict[Category, float]
    has_integer_weights: bool
    #: The distinct values of each categorical column, by column index.
    categories: dict[int, list[Category]]
    #: The indices of the categorical columns of X that hold text, without a categorical dtype.
    text_columns: set[int]
    missing_label_count: int


def summarize_input(
    partitions: Partitions[TrainingPartition],
    table: Table,
    sensitive_columns: list[int],
    other_columns: list[int],
) -> InputSummary:
    """Summarize all partitions. `table` supplies the column names for error messages."""
    summarize = partial(_summarize_partition, sensitive_columns, other_columns)
    summaries = partitions.map(partial(summarize, None))
    categorical_columns = {index for summary in summaries for index in summary.categories}
    if any(summary.categories.keys() != categorical_columns for summary in summaries):
        # An object column is detected as text only in the partitions where it has a string.
        summaries = partitions.map(partial(summarize, categorical_columns))

    groups, row_counts, weights = _merge_groups(
        summaries, describe_columns(table, sensitive_columns)
    )
    for index in sorted(set().union(*(summary.text_columns for summary in summaries))):
        values = {value for summary in summaries for value in summary.categories[index]}
        check_not_amounts(values, table.describe_column(index))
    return InputSummary(
        groups=groups,
        group_row_counts=row_counts,
        group_weights=weights,
        has_integer_weights=all(summary.has_integer_weights for summary in summaries),
        categories={
            index: _merge_categories(summaries, table, index) for index in categorical_columns
        },
        missing_label_count=sum(summary.missing_label_count for summary in summaries),
    )


def _summarize_partition(
    sensitive_columns: list[int],
    other_columns: list[int],
    categorical_columns: set[int] | None,
    partition: TrainingPartition,
) -> _PartitionSummary:
    """If `categorical_columns` is None, detect them from the columns of this partition."""
    categories = {}
    text_columns = set()
    for index in other_columns:
        column, name = partition.get_column_and_name(index)
        if categorical_columns is None:
            is_categorical = get_adapter(column).is_categorical(column)
        else:
            is_categorical = index in categorical_columns
        if is_categorical:
            if index != LABEL_COLUMN and not is_declared_categorical(column):
                text_columns.add(index)
            categories[index] = _list_categories(column, name, is_text=index in text_columns)
    groups = CategoricalColumn.from_columns(
        [partition.table.get_column(index) for index in sensitive_columns],
        describe_columns(partition.table, sensitive_columns),
        MAX_ESTIMATOR_GROUPS,
    )
    group_codes = groups.encode_missing_last().to_row_codes()

    def sum_by_group(weights: FloatArray | None) -> dict[Category, float]:
        totals = zip(
            [*groups.categories, None], np.bincount(group_codes, weights).tolist(), strict=False
        )
        return {group: total for group, total in totals if total}

    return _PartitionSummary(
        group_row_counts=sum_by_group(None),
        group_weights=sum_by_group(partition.weights),
        has_integer_weights=partition.weights is None or not (partition.weights % 1).any(),
        categories=categories,
        text_columns=text_columns,
        missing_label_count=_count_missing_labels(
            partition.y, is_categorical=LABEL_COLUMN in categories
        ),
    )


def _list_categories(column: Column, name: str, is_text: bool) -> list[Category]:
    try:
        _, categories = factorize_columns([column], name, MAX_CATEGORY_COUNT)
    except TooManyCategoriesError:
        if is_text:  # Unparsed numbers are the likelier cause, and need a different message.
            first_rows = take_row_subset(column, np.arange(MAX_CATEGORY_COUNT))
            _, first_values = factorize_columns([first_rows], name, MAX_CATEGORY_COUNT)
            check_not_amounts(first_values, name)
        raise
    return categories


def _count_missing_labels(y: Column | None, is_categorical: bool) -> int:
    if y is None:
        return 0
    if not is_categorical:
        return int(np.isnan(read_floats(y, "y")).sum())
    codes, labels = factorize_columns([y], "y", MAX_CATEGORY_COUNT)
    return int(np.bincount(codes, minlength=len(labels))[[label is None for label in labels]].sum())


def _merge_groups(
    summaries: list[_PartitionSummary], name: str
) -> tuple[list[Category], FloatArray, FloatArray]:
    """Return the groups, with None last if any is missing, and their row counts and weights."""
    values = [group for summary in summaries for group in summary.group_row_counts]
    check_total_weight(len(values))
    index = index_groups(values, name, MAX_ESTIMATOR_GROUPS)
    codes = np.minimum(index.codes, len(index.categories))
    row_counts = [count for summary in summaries for count in summary.group_row_counts.values()]
    weights = [
        summary.group_weights[group] for summary in summaries for group in summary.group_row_counts
    ]
    groups = index.categories + [None] * (None in values)
    return groups, np.bincount(codes, row_counts), np.bincount(codes, weights)


def _merge_categories(
    summaries: list[_PartitionSummary], table: Table, column_index: int
) -> list[Category]:
    values = [value for summary in summaries for value in summary.categories[column_index]]
    if column_index != LABEL_COLUMN:
        return _sort_feature_categories(values, table.describe_column(column_index))
    classes = collect_categories(map(normalize_category, values), "y", MAX_CATEGORY_COUNT)
    return classes + [None] * (None in values)


def _sort_feature_categories(values: Iterable[Category], name: str) -> list[Category]:
    """Unlike groups, these are not normalized, because `transform` outputs them."""
    categories = sorted(set(values), key=lambda value: (value is None, str(value), repr(value)))
    if len(categories) > MAX_CATEGORY_COUNT:
        raise TooManyCategoriesError(name, MAX_CATEGORY_COUNT)
    return categories
