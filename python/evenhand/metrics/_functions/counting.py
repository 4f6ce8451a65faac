"""Reading the confusion counts that one rate needs."""

from typing import NamedTuple

import numpy as np

from evenhand._data.inputs import Inputs
from evenhand._data.targets import find_positive_label
from evenhand._data.weights import check_total_weight
from evenhand._statistics.confusion import RATE_TITLES
from evenhand._typing import Category, Counts
from evenhand.metrics._confusion.counting import CountOptions, count_batch
from evenhand.metrics._labels import (
    check_same_encoding,
    resolve_positive_label,
    resolve_selected_label,
)


class RateCounts(NamedTuple):
    groups: list[Category]
    counts: Counts
    #: The parenthesis about the labels in a message that says that the rate is undefined.
    label_note: str


def count_for_rate(rate_name: str, pos_label: object, inputs: Inputs) -> RateCounts:
    is_selection_rate = rate_name == "selection_rate"
    if inputs.y_pred is None or (inputs.y is None and not is_selection_rate):
        missing_input = "y_pred" if inputs.y_pred is None else "y_true"
        raise ValueError(f"The {RATE_TITLES[rate_name]} needs {missing_input}, which is None.")
    options = CountOptions(
        pos_label=pos_label,
        intersect=True,
        by_correctness=rate_name == "accuracy",
        ignores_labels=is_selection_rate,
    )
    batch = count_batch(options, inputs)
    accumulator = batch.accumulator
    if len(accumulator.models) > 1:
        raise ValueError(f"y_pred must be a single column, but has {len(accumulator.models)}.")
    batch.missing_counts.emit_warning()
    grouped = accumulator.by_attribute[0]
    counts = grouped.counts[0]
    check_total_weight(int(np.count_nonzero(counts)))
    true_labels = accumulator.true_labels
    predicted_labels = accumulator.predicted_labels
    if rate_name == "accuracy":
        check_same_encoding(true_labels, predicted_labels)
        if pos_label is not None:
            find_positive_label(pos_label, accumulator.labels)
        return RateCounts(groups=grouped.groups, counts=counts, label_note="(all are missing)")
    if is_selection_rate:
        positive = resolve_selected_label(pos_label, predicted_labels, inputs.y)
    else:
        positive = resolve_positive_label(pos_label, true_labels, predicted_labels)
    return RateCounts(
        groups=grouped.groups, counts=counts, label_note=f"(positive is {positive!r})"
    )
