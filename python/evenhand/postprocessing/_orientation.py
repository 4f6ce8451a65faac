"""Detection of scores that rank the unfavourable class first."""

import math

import numpy as np

from evenhand._data.category_values import MISSING_CODE
from evenhand._typing import FloatArray, IndexArray, Mask
from evenhand.postprocessing._validation_set import ValidationSet

#: Uninformative scores are this many standard errors below an AUC of 0.5 once in 3 million fits.
_CRITICAL_Z = 5.0
#: The rows of the screening test, which passes nearly all correctly oriented scores.
_SCREENING_ROW_COUNT = 256
_SCREENING_Z = 3.0
_MAX_ROWS_PER_CLASS = 4096


def check_score_orientation(
    validation_set: ValidationSet, weight_type: str | None, remedy: str = ""
) -> None:
    """Raise ValueError if the AUC is significantly below 0.5, both overall and within groups.

    `weight_type` is the estimator's parameter. `remedy` ends the error message.
    """
    # A model that is fitted here has the right classes, and its out-of-fold AUC is biased low.
    if validation_set.pipeline.model.is_fitted_internally:
        return
    dataset = validation_set.dataset
    scores = validation_set.scores
    label_codes = dataset.labels.encode_labels(validation_set.positive_label)
    rows = slice(None, None, len(scores) // _SCREENING_ROW_COUNT + 1)
    labels = label_codes.take_rows(rows).to_row_codes()
    if dataset.weights is not None:
        labels[dataset.weights[rows] == 0] = MISSING_CODE
    if _is_clearly_oriented(scores[rows], labels == 1, labels == 0):
        return

    rows_by_class = _subsample_classes(validation_set)
    if not all(map(len, rows_by_class)):
        return
    indices = np.concatenate(rows_by_class)
    is_positive = np.arange(len(indices)) >= len(rows_by_class[0])
    weights = np.ones(len(indices)) if dataset.weights is None else dataset.weights[indices]
    ranks = np.unique(scores[indices], return_inverse=True)[1]
    auc = _compute_auc(ranks, is_positive, weights)
    positive_count = _compute_effective_size(weights[is_positive], weight_type)
    negative_count = _compute_effective_size(weights[~is_positive], weight_type)
    if not auc < 0.5 - _CRITICAL_Z * _compute_null_deviation(positive_count, negative_count):
        return
    # Offsets between the groups' scores can reverse the overall order alone.
    groups = dataset.groups.codes.take_rows(indices).to_row_codes()
    masks = [groups == group for group in np.unique(groups)]
    aucs = np.array([_compute_auc(ranks[mask], is_positive[mask], weights[mask]) for mask in masks])
    if np.nansum((aucs - 0.5) * [weights[mask].sum() for mask in masks]) > 0:
        return
    pos_label = validation_set.pipeline.model.classes.pos_label
    raise ValueError(
        f"The scores are reversed: their AUC for pos_label={pos_label!r} is {auc:.2f}, which is "
        f"significantly below 0.5. A higher score must mean that {pos_label!r} is more likely. "
        f"Check pos_label and y, or pass the scores of that class, such as 1 - p.{remedy}"
    )


def _is_clearly_oriented(scores: FloatArray, is_positive: Mask, is_negative: Mask) -> bool:
    positives = scores[is_positive]
    negatives = np.sort(scores[is_negative])
    if not (pair_count := len(positives) * len(negatives)):
        return False
    concordant = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
    deviation = _compute_null_deviation(len(positives), len(negatives))
    return bool(concordant.sum() / (2 * pair_count) > 0.5 + _SCREENING_Z * deviation)


def _subsample_classes(validation_set: ValidationSet) -> list[IndexArray]:
    """Return evenly spaced indices of the unfavourable class, and those of the favourable class."""
    dataset = validation_set.dataset
    label_codes = dataset.labels.encode_labels(validation_set.positive_label)
    subsamples = []
    for label in (0, 1):
        raw_codes = [raw for raw, code in enumerate(label_codes.map) if code == label]
        masks = [label_codes.raw == raw for raw in raw_codes]
        rows = np.flatnonzero(np.logical_or.reduce(masks))
        rows = rows[:: len(rows) // _MAX_ROWS_PER_CLASS + 1]
        rows = rows[dataset.groups.codes.take_rows(rows).to_row_codes() != MISSING_CODE]
        subsamples.append(rows if dataset.weights is None else rows[dataset.weights[rows] > 0])
    return subsamples


def _compute_effective_size(weights: FloatArray, weight_type: str | None) -> float:
    return weights.sum() if weight_type == "frequency" else weights.sum() ** 2 / (weights @ weights)


def _compute_auc(ranks: IndexArray, is_positive: Mask, weights: FloatArray) -> float:
    """Return the weighted AUC of dense `ranks`, or NaN if there is only one class."""
    positives = np.bincount(ranks, weights * is_positive)
    negatives = np.bincount(ranks, weights * ~is_positive)
    pair_weight = positives.sum() * negatives.sum()
    concordant_weight = positives @ (negatives.cumsum() - negatives / 2)
    return float(concordant_weight / pair_weight) if pair_weight else math.nan


def _compute_null_deviation(positive_count: float, negative_count: float) -> float:
    """Return the standard deviation of the AUC of uninformative scores (Mann-Whitney)."""
    return math.sqrt((positive_count + negative_count + 1) / (12 * positive_count * negative_count))
