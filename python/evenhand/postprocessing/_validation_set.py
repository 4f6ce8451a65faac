"""The scored rows on which a rule is optimized or evaluated."""

from typing import NamedTuple

import numpy as np

from evenhand._constraints.problem import NO_BUDGET, Problem
from evenhand._data.categorical import CategoryCodes
from evenhand._data.category_values import normalize_category
from evenhand._data.dataset import EncodedDataset, ScoredDataset
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._typing import Category, Counts, Decisions, FloatArray, IndexArray, Mask, TableLike


class TrainingSet(NamedTuple):
    """All rows of a fit in memory, and the indices of those that form the validation set."""

    #: The model's input.
    X: TableLike
    dataset: EncodedDataset
    validation_rows: IndexArray


class ValidationSet(NamedTuple):
    """The score, group, label and weight of each row, and the pipeline that scored it."""

    pipeline: ScorePipeline
    dataset: EncodedDataset
    scores: FloatArray
    #: The decisions of the unmitigated model, if they were requested.
    model_decisions: Mask | None
    training_set: TrainingSet | None = None

    @property
    def positive_label(self) -> Category:
        """The normalized favourable label."""
        return normalize_category(self.pipeline.model.classes.pos_label)

    def create_scored_rows(self, groups: CategoryCodes) -> ScoredDataset:
        """Return the core's input for a search, with the rows divided into `groups`."""
        label_codes = self.dataset.labels.encode_labels(self.positive_label)
        return ScoredDataset(
            scores=self.scores, groups=groups, labels=label_codes, weights=self.dataset.weights
        )

    def count_decisions(self, decisions: Decisions | Mask) -> Counts:
        return self.dataset.compute_confusion_counts(self.positive_label, decisions.view(np.uint8))

    def count_all_rejected(self) -> Counts:
        """Return the counts of the rule that selects no rows."""
        return self.count_decisions(np.zeros(len(self.scores), bool))

    def count_model_decisions(self) -> Counts:
        assert self.model_decisions is not None
        return self.count_decisions(self.model_decisions)

    def compute_row_fraction(self, problem: Problem) -> float:
        """Return the maximum weight of a row over the total weight, or 0 without a budget."""
        if problem.budget == NO_BUDGET:
            return 0.0
        rows = self.dataset.get_included_indices()
        if self.dataset.weights is None:
            return 1 / len(rows)
        weights = self.dataset.weights[rows]
        return float((1 if problem.weight_type == "frequency" else weights.max()) / weights.sum())

    def take(self, rows: IndexArray) -> ValidationSet:
        return ValidationSet(
            pipeline=self.pipeline,
            dataset=self.dataset.take_rows(rows),
            scores=self.scores[rows],
            model_decisions=None if self.model_decisions is None else self.model_decisions[rows],
        )
