"""Classification metrics of all subgroups at once, from confusion counts."""

from typing import NamedTuple

import numpy as np

from evenhand._statistics.confusion import (
    NEGATIVE,
    POSITIVE,
    UNLABELED,
    compute_rate,
    get_cell_weights,
)
from evenhand._typing import Category, Counts, FloatArray, Mask
from evenhand.metrics._labels import resolve_positive_label
from evenhand.metrics._metric_frame.summaries import SlotValues, SummaryEntries, sum_by_index


class _ClassCounts(NamedTuple):
    """Weights by subgroup and class, for each class against the rest."""

    true_positives: FloatArray
    false_negatives: FloatArray
    false_positives: FloatArray
    #: Whether any row of the subgroup has the class as its label or decision.
    is_present: Mask

    @classmethod
    def from_entries(cls, entries: SummaryEntries, subgroup_count: int) -> _ClassCounts:
        labels = entries.label_codes
        decisions = entries.decision_codes
        weights = entries.sums["weight"]
        error_weights = weights * (labels != decisions)
        is_present = np.zeros((subgroup_count, len(entries.labels)), bool)
        is_present[entries.subgroup_codes, labels] = True
        is_present[entries.subgroup_codes, decisions] = True
        return cls(
            true_positives=entries.sum_by_class(labels, weights - error_weights, subgroup_count),
            false_negatives=entries.sum_by_class(labels, error_weights, subgroup_count),
            false_positives=entries.sum_by_class(decisions, error_weights, subgroup_count),
            is_present=is_present,
        )

    def pool_classes(self, classes: list[int] | slice = slice(None)) -> _ClassCounts:
        """Return the sums over `classes`, as one class."""
        return _ClassCounts(
            true_positives=self.true_positives[:, classes].sum(axis=1, keepdims=True),
            false_negatives=self.false_negatives[:, classes].sum(axis=1, keepdims=True),
            false_positives=self.false_positives[:, classes].sum(axis=1, keepdims=True),
            is_present=np.ones((len(self.is_present), 1), bool),
        )

    def compute_class_rates(self, rate_name: str) -> FloatArray:
        """The rate must not depend on true negatives."""
        shape = self.true_positives.shape
        counts: Counts = np.zeros((*shape, 3, 2, 2))
        get_cell_weights(counts, label=POSITIVE, decision=POSITIVE)[:] = self.true_positives
        get_cell_weights(counts, label=POSITIVE, decision=NEGATIVE)[:] = self.false_negatives
        get_cell_weights(counts, label=NEGATIVE, decision=POSITIVE)[:] = self.false_positives
        return compute_rate(rate_name, counts).reshape(shape)

    def compute_tversky_index(self, costs: TverskyCosts) -> FloatArray:
        return self.true_positives / (
            self.true_positives
            + costs.false_negative * self.false_negatives
            + costs.false_positive * self.false_positives
        )


class TverskyCosts(NamedTuple):
    """The F scores and the Jaccard index are special cases of the Tversky index."""

    false_negative: float
    false_positive: float


def count_rows(entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    row_counts = entries.sum_by_subgroup(entries.sums["row_count"], subgroup_count)
    return SlotValues(values=row_counts.astype(np.int64))


def check_pos_label(pos_label: object, entries: SummaryEntries) -> bool:
    """Return True, or raise ValueError if `pos_label` is invalid for the classes in `entries`."""
    resolve_positive_label(pos_label, entries.find_true_labels(), entries.find_predicted_labels())
    return True


def compute_binary_rate(
    rate_name: str, positive: Category, entries: SummaryEntries, subgroup_count: int
) -> SlotValues:
    # NO_LABEL, which is -1, selects the last item.
    binary_codes = np.array([*(label == positive for label in entries.labels), UNLABELED])
    labels = binary_codes[entries.label_codes]
    decisions = binary_codes[entries.decision_codes]
    # The flat index of each entry's weight in `Counts`, whose last axes have the shape (3, 2, 2).
    indexes = ((entries.subgroup_codes * 3 + labels) * 2 + decisions) * 2
    counts = sum_by_index(indexes, entries.sums["weight"], subgroup_count * 12)
    rates = compute_rate(rate_name, counts)
    return SlotValues(values=rates, is_undefined=np.isnan(rates))


def compute_accuracy(entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    pooled = _ClassCounts.from_entries(entries, subgroup_count).pool_classes()
    return SlotValues(values=pooled.compute_class_rates("tpr")[:, 0])


def compute_error_rate(entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    pooled = _ClassCounts.from_entries(entries, subgroup_count).pool_classes()
    return SlotValues(values=pooled.compute_class_rates("fnr")[:, 0])


def compute_balanced_accuracy(
    adjusted: bool, entries: SummaryEntries, subgroup_count: int
) -> SlotValues:
    counts = _ClassCounts.from_entries(entries, subgroup_count)
    recalls = counts.compute_class_rates("tpr")
    chance_level = 1 / (~np.isnan(recalls)).sum(axis=1)
    scores = np.nansum(recalls, axis=1) * chance_level
    return SlotValues(
        values=(scores - chance_level) / (1 - chance_level) if adjusted else scores,
        is_undefined=(np.isnan(recalls) & counts.is_present).sum(axis=1) > 0,
    )


class _Disagreement(NamedTuple):
    """Probabilities of a difference, for two rows that are drawn independently from a subgroup."""

    between_labels: FloatArray
    between_decisions: FloatArray
    #: Between the first row's label and the second row's decision.
    expected: FloatArray
    #: Between one row's label and decision: the error rate.
    observed: FloatArray

    @classmethod
    def from_entries(cls, entries: SummaryEntries, subgroup_count: int) -> _Disagreement:
        counts = _ClassCounts.from_entries(entries, subgroup_count)
        label_weights = counts.true_positives + counts.false_negatives
        decision_weights = counts.true_positives + counts.false_positives
        label_fractions = label_weights / label_weights.sum(axis=1, keepdims=True)
        decision_fractions = decision_weights / decision_weights.sum(axis=1, keepdims=True)
        return cls(
            between_labels=(label_fractions * (1 - label_fractions)).sum(axis=1),
            between_decisions=(decision_fractions * (1 - decision_fractions)).sum(axis=1),
            expected=(label_fractions * (1 - decision_fractions)).sum(axis=1),
            observed=counts.false_negatives.sum(axis=1) / label_weights.sum(axis=1),
        )


def compute_matthews_correlation(entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    disagreement = _Disagreement.from_entries(entries, subgroup_count)
    covariance = disagreement.expected - disagreement.observed
    scale = np.sqrt(disagreement.between_labels * disagreement.between_decisions)
    return SlotValues(values=np.where(scale == 0, 0.0, covariance / scale))


def compute_cohen_kappa(entries: SummaryEntries, subgroup_count: int) -> SlotValues:
    disagreement = _Disagreement.from_entries(entries, subgroup_count)
    return SlotValues(
        values=1 - disagreement.observed / disagreement.expected,
        is_undefined=disagreement.expected == 0,
    )


class AveragedScore(NamedTuple):
    """A score of each class against the rest, combined as scikit-learn's `average` specifies."""

    #: The name of a rate, or the costs of a Tversky index.
    score: str | TverskyCosts
    average: str
    pos_label: Category
    zero_division: float
    warns: bool

    def supports_entries(self, entries: SummaryEntries) -> bool:
        labels = entries.labels
        is_binary = len(labels) < 2 or (len(labels) == 2 and self.pos_label in labels)
        return is_binary or self.average != "binary"

    def compute_values(self, entries: SummaryEntries, subgroup_count: int) -> SlotValues:
        counts = _ClassCounts.from_entries(entries, subgroup_count)
        if self.average == "binary":
            counts = counts.pool_classes(
                [index for index, label in enumerate(entries.labels) if label == self.pos_label]
            )
        elif self.average == "micro":
            counts = counts.pool_classes()
        if isinstance(self.score, str):
            scores = counts.compute_class_rates(self.score)
        else:
            scores = counts.compute_tversky_index(self.score)
        is_undefined = np.isnan(scores) & counts.is_present
        scores[is_undefined] = self.zero_division
        class_weights = 1.0 - np.isnan(scores)
        if self.average == "weighted":
            support = class_weights * (counts.true_positives + counts.false_negatives)
            class_weights = np.where(support.any(axis=1, keepdims=True), support, class_weights)
        scores[class_weights == 0] = 0
        return SlotValues(
            values=(scores * class_weights).sum(axis=1) / class_weights.sum(axis=1),
            is_undefined=is_undefined.sum(axis=1) > 0 if self.warns else None,
        )
