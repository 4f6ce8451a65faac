"""Fitting the wrapped estimator on folds, so that a rule is tuned on out-of-sample scores."""

from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import PredefinedSplit, StratifiedKFold, check_cv

from evenhand._data.rows import count_rows, take_row_subset
from evenhand._meta_estimator.introspection import get_estimator_tags
from evenhand._meta_estimator.routing import CrossValidationLike, Keywords, RoutedEstimator
from evenhand._typing import Array, EstimatorLike, FloatArray, IndexArray, TableLike

#: The fraction of rows in a holdout set. The others train the model.
HOLDOUT_FRACTION = 0.4
#: One training row has little influence on a score that this many rows have in common.
_MIN_TIE_SIZE = 20


class Fold(NamedTuple):
    train: IndexArray
    test: IndexArray


class FoldTrainer(NamedTuple):
    """Splits the rows of `X` and `y`, and fits clones of an estimator on subsets of them."""

    routed_estimator: RoutedEstimator
    X: TableLike
    y: Array
    #: The indices of the rows that a model may be trained on.
    usable_rows: IndexArray

    @property
    def is_pairwise(self) -> bool:
        """Whether X is a kernel matrix, with a column for each training row."""
        tags = get_estimator_tags(self.routed_estimator.estimator)
        return tags is not None and tags.input_tags.pairwise

    def take_features(self, rows: IndexArray, training_rows: IndexArray) -> TableLike:
        """Return `rows` of X, as input for a model that is fitted on `training_rows`."""
        X = self.X if len(rows) == len(self.y) else take_row_subset(self.X, rows)
        if self.is_pairwise and len(training_rows) < len(self.y):
            return np.asarray(X)[:, training_rows]
        return X

    def fit_estimator(self, rows: IndexArray) -> EstimatorLike:
        """Return a clone of the estimator that is fitted on `rows`."""
        if len(np.unique(self.y[rows])) < 2:
            raise ValueError("A training fold has only one class: y has too few rows of the other.")
        keywords = take_keywords(self.routed_estimator.fit_keywords, rows, len(self.y))
        return self.routed_estimator.fit_clone(
            self.take_features(rows, rows), self.y[rows], keywords
        )

    def create_folds(self, cv: CrossValidationLike) -> list[Fold]:
        """Return the nonempty folds of `cv`. Their test sets partition the usable rows."""
        is_fold_list = isinstance(cv, Iterable) and not isinstance(cv, str)
        if is_fold_list or isinstance(cv, PredefinedSplit):
            folds = self._restrict_predefined_folds(cv)
        else:
            folds = self._split_usable_rows(cv)
        test_rows = np.concatenate([self.usable_rows[:0], *(fold.test for fold in folds)])
        if not np.array_equal(np.sort(test_rows), self.usable_rows):
            raise ValueError("cv must put every row in exactly one test fold.")
        return [fold for fold in folds if len(fold.test)]

    def _restrict_predefined_folds(self, cv: CrossValidationLike) -> list[Fold]:
        """The indices in `cv` refer to all rows of X, including the excluded ones."""
        all_rows = np.arange(len(self.y))
        return [
            Fold(
                train=np.intersect1d(all_rows[train], self.usable_rows),
                test=np.intersect1d(all_rows[test], self.usable_rows),
            )
            for train, test in check_cv(cv).split()
        ]

    def _split_usable_rows(self, cv: CrossValidationLike) -> list[Fold]:
        usable_rows = self.usable_rows
        label_codes = np.unique(self.y[usable_rows], return_inverse=True)[1]
        X = self.take_features(usable_rows, usable_rows)
        keywords = take_keywords(self.routed_estimator.split_keywords, usable_rows, len(self.y))
        if isinstance(cv, Integral):
            # Unshuffled folds of sorted rows would make every fold's model extrapolate.
            cv = StratifiedKFold(cv, shuffle=True, random_state=0)
        splitter = check_cv(cv, label_codes, classifier=True)
        return [
            Fold(train=usable_rows[np.sort(train)], test=usable_rows[np.sort(test)])
            for train, test in splitter.split(X, label_codes, **keywords)
        ]

    def create_holdout_fold(self, cv: CrossValidationLike, group_codes: Array) -> Fold:
        """Return one split, whose test set has about `HOLDOUT_FRACTION` of the usable rows."""
        if cv is None:
            raise ValueError(
                "confidence requires rows that the model has not seen, but cv=None trains it on "
                "all rows."
            )
        if isinstance(cv, Integral):
            test_rows = self._sample_stratified_holdout(group_codes)
        else:
            test_rows = self._merge_leading_test_folds(cv)
        return Fold(train=np.setdiff1d(self.usable_rows, test_rows), test=test_rows)

    def _sample_stratified_holdout(self, group_codes: Array) -> IndexArray:
        """Sample systematically from the shuffled rows, sorted by group and label."""
        rows = np.random.RandomState(0).permutation(self.usable_rows)
        rows = rows[np.lexsort((self.y[rows] == self.y[rows[0]], group_codes[rows]))]
        steps = np.floor(np.arange(len(rows) + 1) * HOLDOUT_FRACTION - HOLDOUT_FRACTION / 2)
        return np.sort(rows[np.diff(steps) > 0])

    def _merge_leading_test_folds(self, cv: CrossValidationLike) -> IndexArray:
        test_sets = [fold.test for fold in self.create_folds(cv)]
        fractions = np.cumsum([len(test_set) for test_set in test_sets]) / len(self.usable_rows)
        fold_count = 1 + np.abs(fractions - HOLDOUT_FRACTION).argmin()
        return np.sort(np.concatenate(test_sets[:fold_count]))


def take_keywords(keywords: Keywords, rows: IndexArray, row_count: int) -> Keywords:
    """Return `keywords` with `rows` taken from each value that has `row_count` rows."""

    def take_rows(value: TableLike) -> TableLike:
        is_sized = isinstance(value, list | dict) or getattr(value, "shape", None)
        return (
            take_row_subset(value, rows) if is_sized and count_rows(value) == row_count else value
        )

    return {name: take_rows(value) for name, value in keywords.items()}


def restore_final_ties(
    out_of_fold_scores: FloatArray, final_scores: FloatArray, fold_indices: IndexArray
) -> FloatArray:
    """Return `out_of_fold_scores`, but `final_scores` for the final model's large ties.

    Each fold's tree gives a leaf's rows a different score, so a threshold tuned on those would
    separate rows that the final tree cannot. Such a leaf is too large to be overfitted. A forest's
    ties are overfitted, but they recur in the folds' models or are far from the out-of-fold scores.
    """
    tie_scores, tie_indices, tie_sizes = np.unique(
        final_scores, return_inverse=True, return_counts=True
    )
    if tie_sizes.max() < _MIN_TIE_SIZE:
        return out_of_fold_scores
    occurs_in_fold = [
        np.isin(tie_scores, out_of_fold_scores[fold_indices == fold_index])
        for fold_index in np.unique(fold_indices)
    ]
    drift = np.abs(np.bincount(tie_indices, out_of_fold_scores) / tie_sizes - tie_scores)
    is_reliable = (
        (tie_sizes >= _MIN_TIE_SIZE)
        & (np.sum(occurs_in_fold, axis=0) < 2)
        & (drift <= out_of_fold_scores.std() / 2)
    )
    return np.where(is_reliable[tie_indices], final_scores, out_of_fold_scores)
