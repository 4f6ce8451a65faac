"""Class labels, and the choice of the positive label."""

from collections.abc import Sequence
from numbers import Number
from typing import Annotated, NamedTuple

import numpy as np

from evenhand._data.categorical import CategoricalColumn, factorize_columns
from evenhand._data.category_index import check_spellings, collect_categories, find_category_indices
from evenhand._data.category_values import (
    MISSING_CODE,
    TooManyCategoriesError,
    check_category_parameter,
    convert_to_python_scalar,
    is_fractional,
    normalize_category,
)
from evenhand._formatting import format_values
from evenhand._serialization.invariants import check_indices, check_shape, check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, Category, Column, Decisions, Mask

MAX_LABELS = 10_000


class BinaryClasses(NamedTuple):
    """The two classes of a binary classifier."""

    #: In the original representation and dtype, the model's or the caller's.
    labels: Array
    #: The index of the positive label.
    positive_index: Annotated[int, SavedKey("positive")]

    @classmethod
    def from_labels(cls, labels: Array, pos_label: object) -> BinaryClasses:
        values = labels.tolist()
        return cls(
            labels=labels, positive_index=values.index(find_positive_label(pos_label, values))
        )

    def check_invariants(self) -> None:
        check_shape("labels", self.labels, (2,))
        labels = [convert_to_python_scalar(label) for label in self.labels.tolist()]
        check_unique("labels", labels)
        require(None not in labels, "labels must not be missing")
        check_indices("positive", self.positive_index, 2)

    @property
    def pos_label(self) -> Category:
        return self.labels.tolist()[self.positive_index]

    def decode_decisions(self, is_positive: Decisions | Mask) -> Array:
        """Return the positive label where `is_positive` is 1, and the negative label elsewhere."""
        labels = self.labels if self.positive_index else self.labels[::-1]
        if labels.dtype.kind in "biuf" and labels.tolist() == [0, 1]:
            return is_positive.astype(labels.dtype)  # Several times faster than `take`.
        return labels.take(is_positive)

    def check_known_labels(self, labels: Sequence[Category]) -> None:
        if (classes := self.labels.tolist()) == labels:
            return
        pairs = zip(labels, find_category_indices(labels, classes), strict=True)
        if unknown_labels := [label for label, index in pairs if index == MISSING_CODE]:
            raise ValueError(
                f"y has the labels {format_values(unknown_labels)}; "
                f"the classes are {format_values(classes)}."
            )


def read_labels(column: Column, name: str) -> CategoricalColumn:
    try:
        labels = CategoricalColumn.from_labels(
            factorize_columns([column], name, MAX_LABELS), name, MAX_LABELS
        )
    except TooManyCategoriesError:
        labels = None
    if labels is None or (
        labels.categories != [0, 1] and any(map(is_fractional, labels.categories))
    ):
        raise ValueError(
            f"Unknown label type: {name} is continuous, but must hold class labels. "
            "Convert scores or probabilities to decisions first."
        )
    return labels


def read_decisions(column: Column) -> CategoricalColumn:
    decisions = read_labels(column, "y_pred")
    if decisions.has_missing():
        raise ValueError(
            "y_pred contains NaN or another missing value. Every row needs a decision."
        )
    return decisions


def collect_original_labels(raw_values: Sequence[Category]) -> list[Category]:
    """Return the distinct labels, sorted and in their original representation.

    A label that occurs in several spellings is returned in normalized form, if that is one of them.
    """
    if raw_values == [0, 1]:
        return [*raw_values]
    spellings = {normalize_category(value): value for value in sorted(set(raw_values), key=repr)}
    labels = collect_categories(spellings, "y", MAX_LABELS)
    return [label if label in raw_values else spellings[label] for label in labels]


def check_binary_labels(labels: Sequence[Category], name: str) -> None:
    if len(labels) > 2:
        raise ValueError(
            f"Only binary classification is supported, but there are {len(labels):,} different "
            f"labels in {name}: {format_values(labels)}."
        )


def build_class_array(labels: Sequence[Category], dtype: object, name: str = "y") -> Array:
    """Return `classes_`, in the `dtype` of the caller's labels. Raise unless there are two."""
    check_binary_labels(labels, name)
    if len(labels) < 2:
        raise ValueError(
            f"{name} must have two classes, but has only one class: {format_values(labels)}."
        )
    if isinstance(dtype, np.dtype) and dtype.kind in "biufUS":
        return np.array(labels, dtype.newbyteorder("="))
    if all(isinstance(label, int | float) for label in labels):
        return np.array(labels)
    return np.fromiter(labels, object)


def find_positive_label(pos_label: object, labels: Sequence[Category]) -> Category:
    """Return the positive label. If `labels` has only one item, it may be another value."""
    if pos_label is None:
        if labels == [0, 1]:
            return labels[1]
        if not ({0, 1}.issuperset(labels) or {-1, 1}.issuperset(labels)):
            raise ValueError(
                f"The labels are {format_values(labels)}, so pos_label must specify the "
                "positive label. Only 0/1, -1/1 and boolean labels have a default."
            )
        pos_label = True if labels and isinstance(labels[0], bool) else 1
    positive = check_category_parameter(pos_label, "pos_label")
    if (index := find_category_indices([positive], labels)[0]) != MISSING_CODE:
        return labels[index]
    has_other_type = any(
        isinstance(label, Number) != isinstance(positive, Number) for label in labels
    )
    if len(labels) > 1 or has_other_type or positive is None:
        raise ValueError(
            f"pos_label={pos_label!r} is not one of the labels, {format_values(labels)}."
        )
    check_spellings(
        [*map(normalize_category, [*labels, positive])], "Together with pos_label, the data"
    )
    return positive
