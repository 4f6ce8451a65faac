"""Comparison of an estimator's decisions with the true labels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from evenhand._data.category_values import normalize_category
from evenhand._data.columns import NO_COLUMNS
from evenhand._data.dataset import EncodedDataset
from evenhand._data.inputs import Inputs, align_inputs
from evenhand._data.missing_values import MissingValueCounts, MissingValuePolicy
from evenhand._data.partitions import Partitions
from evenhand._data.targets import BinaryClasses
from evenhand._data.weights import check_total_weight
from evenhand._statistics.confusion import compute_rate, get_labeled_weights
from evenhand._typing import Counts, Decisions

#: Returns the decisions for a partition, given its index. The index is None for data in memory.
type PartitionPredictor = Callable[[int | None, Inputs], Decisions]


def read_true_labels(classes: BinaryClasses, inputs: Inputs) -> EncodedDataset:
    """Return the labels and weights as one group, since rows of any group get a decision."""
    if inputs.y is None:
        raise ValueError("Scoring requires y to be passed, but the target y is None.")
    columns = replace(align_inputs(inputs), groups=NO_COLUMNS)
    dataset = EncodedDataset.from_columns(columns, MissingValuePolicy())
    classes.check_known_labels(dataset.labels.categories)
    return dataset


def count_confusion(predict: PartitionPredictor, classes: BinaryClasses, inputs: Inputs) -> Counts:
    """Return the confusion counts of all rows together."""

    def count_partition(index: int | None, partition: Inputs) -> tuple[Counts, MissingValueCounts]:
        dataset = read_true_labels(classes, partition)
        decisions = predict(index, partition._replace(y=None, sample_weight=None))
        counts = dataset.compute_confusion_counts(normalize_category(classes.pos_label), decisions)
        return counts.sum(axis=0), dataset.missing_counts

    results = Partitions(lambda partition: partition, inputs).reduce(count_partition, list)
    MissingValueCounts.sum_counts(missing_counts for _, missing_counts in results).emit_warning()
    total: Counts = np.sum([counts for counts, _ in results], axis=0)
    check_total_weight(get_labeled_weights(total).sum())
    return total


def compute_accuracy(predict: PartitionPredictor, classes: BinaryClasses, inputs: Inputs) -> float:
    return compute_rate("accuracy", count_confusion(predict, classes, inputs)).item()
