"""Counting the rows of one call: from labels, predictions and groups to an accumulator."""

from dataclasses import replace
from functools import cache, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.adapters import get_adapter
from evenhand._data.categorical import MAX_METRIC_GROUPS, CategoricalColumn, CategoryCodes
from evenhand._data.category_values import (
    MISSING_CODE,
    check_category_parameter,
    convert_to_python_scalar,
    normalize_category,
)
from evenhand._data.columns import NO_COLUMNS
from evenhand._data.dataset import EncodedDataset
from evenhand._data.inputs import Inputs, align_inputs
from evenhand._data.missing_values import MissingValueCounts, MissingValuePolicy
from evenhand._data.partitions import Partitions
from evenhand._data.rows import check_aligned_rows
from evenhand._data.weights import WeightSummary
from evenhand._statistics.confusion import POSITIVE, UNLABELED
from evenhand._typing import Category, Column, Counts
from evenhand.metrics._confusion.accumulator import ConfusionAccumulator, GroupedCounts
from evenhand.metrics._labels import merge_labels

_UNWEIGHTED = WeightSummary.from_weights(None)


class CountOptions(NamedTuple):
    pos_label: object
    #: Whether the sensitive columns are combined, or audited one by one.
    intersect: bool
    #: Count a prediction as positive if it is correct, whatever the class.
    by_correctness: bool = False
    #: The counts of earlier batches. This batch's columns are reordered to match theirs.
    previous: ConfusionAccumulator | None = None
    #: Also compute what only reports show: the order of categories, and the rows without a group.
    for_reports: bool = False
    #: y_true may hold anything. It is only checked to be aligned with the other inputs.
    ignores_labels: bool = False


class CountedBatch(NamedTuple):
    """The counts of one call's rows, and the facts about those rows that are not counts."""

    accumulator: ConfusionAccumulator
    missing_counts: MissingValueCounts
    #: For each audited attribute, the number of rows in which it is missing.
    ungrouped_row_counts: list[int]
    #: With `CountOptions.for_reports`: the summary of the sample weights.
    weights: WeightSummary

    def merge(self, other: CountedBatch) -> CountedBatch:
        return CountedBatch(
            accumulator=self.accumulator.merge(other.accumulator),
            missing_counts=MissingValueCounts.sum_counts(
                [self.missing_counts, other.missing_counts]
            ),
            ungrouped_row_counts=[
                *map(add, self.ungrouped_row_counts, other.ungrouped_row_counts, strict=True)
            ],
            weights=self.weights.merge(other.weights),
        )


def count_batch(options: CountOptions, inputs: Inputs) -> CountedBatch:
    """Count the rows. y_pred defaults to y_true, and sensitive_features to a single group."""
    if inputs.y is None and inputs.y_pred is None:
        raise ValueError("There are no labels to count: y_true and y_pred are both None.")
    partitions = Partitions(partial(_count_partition, options), inputs)
    return reduce(CountedBatch.merge, partitions.gather())


def _count_partition(options: CountOptions, inputs: Inputs) -> CountedBatch:
    if options.ignores_labels and inputs.y is not None:
        inputs = _drop_labels(inputs)
    aligned = align_inputs(inputs)
    has_predictions = inputs.y_pred is not None
    if previous := options.previous:
        aligned.groups = aligned.groups.reorder_columns(previous.attributes, "sensitive_features")
        if has_predictions:
            aligned.predictions = aligned.predictions.reorder_columns(previous.models, "y_pred")
    policy = _get_policy(has_predictions, options.intersect)
    dataset = EncodedDataset.from_columns(aligned, policy)
    counts = _count_groupings(options, dataset, [grouping.codes for grouping in dataset.groupings])
    by_attribute = [
        GroupedCounts(groups=grouping.categories, counts=group_counts, ungrouped=None)
        for grouping, group_counts in zip(dataset.groupings, counts, strict=True)
    ]
    orders = None
    weights = _UNWEIGHTED
    if options.for_reports:
        weights = WeightSummary.from_weights(dataset.weights)
        orders = [*map(_read_category_order, aligned.groups.columns)]
        if dataset.missing_counts.ungrouped_count:
            # `dataset` omits the labels that only ungrouped rows have, so all rows are read again.
            all_rows = EncodedDataset.from_columns(replace(aligned, groups=NO_COLUMNS), policy)
            ungrouped_codes = [
                grouping.codes.remap_codes([MISSING_CODE] * len(grouping.categories), 1, 0)
                for grouping in dataset.groupings
            ]
            ungrouped_counts = _count_groupings(options, all_rows, ungrouped_codes)
            by_attribute = [
                grouped._replace(ungrouped=ungrouped if ungrouped.any() else None)
                for grouped, ungrouped in zip(by_attribute, ungrouped_counts, strict=True)
            ]
    accumulator = ConfusionAccumulator(
        models=aligned.predictions.names or [None],
        attributes=dataset.attribute_names,
        true_labels=dataset.labels.categories,
        predicted_labels=reduce(
            merge_labels, [column.categories for column in dataset.predictions or [dataset.labels]]
        ),
        by_attribute=by_attribute,
        category_orders=orders if orders and any(orders) else None,
    )
    return CountedBatch(
        accumulator=accumulator,
        missing_counts=dataset.missing_counts,
        ungrouped_row_counts=dataset.ungrouped_row_counts,
        weights=weights,
    )


def _drop_labels(inputs: Inputs) -> Inputs:
    """Return `inputs` without y_true, after checking that it is aligned with the others."""
    y_true = inputs.y
    y_pred = inputs.y_pred
    are_arrays = type(y_true) is type(y_pred) is np.ndarray
    if not (are_arrays and y_true.shape == y_pred.shape):  # Arrays have no index to compare.
        names = "y_true", "y_pred", "sensitive_features", "sample_weight"
        check_aligned_rows(names, (y_true, y_pred, inputs.sensitive_features, inputs.sample_weight))
    return Inputs(
        sensitive_features=inputs.sensitive_features,
        sample_weight=inputs.sample_weight,
        y_pred=y_pred,
    )


@cache
def _get_policy(has_predictions: bool, intersect: bool) -> MissingValuePolicy:
    return MissingValuePolicy(
        on_missing_group="exclude",
        on_missing_label="keep" if has_predictions else "exclude",
        max_groups=MAX_METRIC_GROUPS,
        intersect=intersect,
        y_name="y_true",
    )


def _read_category_order(column: Column) -> list[Category]:
    return [
        normalize_category(convert_to_python_scalar(value))
        for value in get_adapter(column).get_ordered_categories(column)
    ]


def _count_groupings(
    options: CountOptions, dataset: EncodedDataset, groupings: list[CategoryCodes]
) -> list[Counts]:
    """Return, for each grouping, the counts by model and group."""
    labels = dataset.labels
    predictions = dataset.predictions or [labels]
    weights = dataset.weights
    if options.by_correctness:
        # A correct prediction counts as a true positive, and an incorrect one as a false negative.
        label_codes = labels.codes.remap_codes(
            [POSITIVE] * len(labels.categories), 3, missing=UNLABELED
        )
        decisions = [_encode_correctness(labels, column) for column in predictions]
    else:
        positive: Category = 1
        if options.pos_label is not None:
            positive = normalize_category(check_category_parameter(options.pos_label, "pos_label"))
        label_codes = labels.encode_labels(positive)
        decisions = [column.encode_decisions(positive) for column in predictions]
    if len(groupings) == len(decisions) == 1:  # Stacking takes as long as counting 500 rows.
        return [core.count_confusion(groupings[0], label_codes, decisions[0], weights)[None]]
    return [
        np.array([core.count_confusion(groups, label_codes, codes, weights) for codes in decisions])
        for groups in groupings
    ]


def _encode_correctness(labels: CategoricalColumn, predictions: CategoricalColumn) -> CategoryCodes:
    is_correct = (
        predictions.encode_with_categories(labels.categories).to_row_codes()
        == labels.codes.to_row_codes()
    )
    return CategoryCodes(raw=is_correct.view(np.uint8), map=[0, 1], category_count=2)
