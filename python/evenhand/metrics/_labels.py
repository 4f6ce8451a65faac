"""Merging the classes of y_true and y_pred, and resolving the positive label."""

from functools import reduce
from operator import sub

from evenhand._data.category_index import collect_categories
from evenhand._data.category_values import check_category_parameter, normalize_category
from evenhand._data.columns import read_single_column
from evenhand._data.inputs import Inputs
from evenhand._data.partitions import Partitions
from evenhand._data.targets import MAX_LABELS, find_positive_label, read_labels
from evenhand._formatting import format_values
from evenhand._typing import Category, TableLike

_BINARY_ENCODINGS = {frozenset({-1, 1}), frozenset({0, 1})}


def merge_labels(first: list[Category], second: list[Category]) -> list[Category]:
    """Return the sorted union of two lists of classes."""
    if first == second:
        return first
    if not first:
        return second
    return collect_categories(
        map(normalize_category, first + second),
        "The set of different labels in y_true and y_pred",
        MAX_LABELS,
    )


def resolve_positive_label(
    pos_label: object, true_labels: list[Category], predicted_labels: list[Category]
) -> Category:
    """Return the positive class. All other classes count as negative."""
    labels = merge_labels(true_labels, predicted_labels)
    if len(labels) > 2:
        if pos_label is None:
            raise ValueError(
                f"There are {len(labels):,} different labels in y_true and y_pred: "
                f"{format_values(labels)}. With more than two, pos_label is required."
            )
        check_same_encoding(true_labels, predicted_labels)
    return find_positive_label(pos_label, labels)


def resolve_selected_label(
    pos_label: object, predicted_labels: list[Category], y_true: TableLike
) -> Category:
    """Return the positive label of a selection rate, for which `y_true` may hold anything.

    Only if no row has `pos_label` as its prediction is `y_true` read, to distinguish a class that
    is never predicted from a misspelled one.
    """
    if pos_label is not None and y_true is not None:
        positive = normalize_category(check_category_parameter(pos_label, "pos_label"))
        if positive not in predicted_labels:
            true_labels = _read_classes(y_true)
            if positive in true_labels or set(predicted_labels) < set(true_labels):
                return resolve_positive_label(pos_label, true_labels, predicted_labels)
    return resolve_positive_label(pos_label, [], predicted_labels)


def _read_classes(y_true: TableLike) -> list[Category]:
    """Return the classes in `y_true`, or none if it does not hold class labels."""

    def read_partition(inputs: Inputs) -> list[Category]:
        return read_labels(read_single_column(inputs.y, "y_true"), "y_true").categories

    try:
        return reduce(merge_labels, Partitions(read_partition, Inputs(y=y_true)).gather())
    except TypeError, ValueError:
        return []


def check_same_encoding(true_labels: list[Category], predicted_labels: list[Category]) -> None:
    """Raise ValueError if the two lists look like different encodings of the same classes.

    It is not an error if each list merely omits some of many classes.
    """
    labels = merge_labels(true_labels, predicted_labels)
    if len(labels) == max(len(true_labels), len(predicted_labels)):
        return
    all_labels = true_labels + predicted_labels
    integers = [int(label) for label in all_labels if isinstance(label, int | float)]
    is_shifted = (
        len(integers) == 2 * len(true_labels) == 2 * len(predicted_labels) > 2
        and len(set(map(sub, integers, integers[len(true_labels) :], strict=False))) == 1
    )
    is_disjoint = len(labels) == len(all_labels) > 2
    encodings = {frozenset(true_labels), frozenset(predicted_labels)}
    has_mixed_types = len({isinstance(label, str) for label in labels}) > 1
    if is_shifted or is_disjoint or encodings == _BINARY_ENCODINGS or has_mixed_types:
        raise ValueError(
            f"y_true and y_pred use different labels: {format_values(true_labels)} against "
            f"{format_values(predicted_labels)}."
        )
