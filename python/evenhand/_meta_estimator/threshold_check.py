"""Comparison of an estimator's `predict` with its scores thresholded at the boundary's cutoff."""

import numpy as np

from evenhand._data.rows import take_row_subset
from evenhand._meta_estimator.response import ResponseRequest, ScoringModel, infer_scoring_model
from evenhand._typing import FloatArray, IndexArray, Mask, TableLike

_EVENLY_SPACED_ROW_COUNT = 1000
#: A score within this distance of the cutoff can round to either class.
_ROUNDING_TOLERANCE = 1e-6
#: The fraction of rows on which calibrated probabilities may disagree with `predict`.
_MAX_CALIBRATION_MISMATCH = 0.03


def verify_decision_threshold(
    model: ScoringModel, X: TableLike, scores: FloatArray, is_cutoff_explicit: bool
) -> ScoringModel:
    """Raise ValueError if `predict` does not threshold `scores` at the default cutoff.

    An explicit cutoff may differ from the estimator's. If it is the same, the
    returned model classifies a score that equals the cutoff as `predict` does.
    """
    if model.method in (None, "predict") or not hasattr(model.estimator, "predict"):
        return model
    cutoff = model.boundary.cutoff
    probe_rows = _select_probe_rows(scores, cutoff)
    predictions = model.try_predict_positive(take_row_subset(X, probe_rows))
    if predictions is None:
        return model
    probe_scores = scores[probe_rows]
    is_unambiguous = np.abs(probe_scores - cutoff) > _ROUNDING_TOLERANCE
    is_consistent = not np.any(is_unambiguous & (predictions != (probe_scores > cutoff)))
    tie_predictions = predictions[probe_scores == cutoff]
    if is_cutoff_explicit and is_consistent and tie_predictions.size:
        boundary = model.boundary._replace(tie_is_positive=bool(tie_predictions[0]))
        return model._replace(boundary=boundary)
    if is_cutoff_explicit or is_consistent:
        return model

    remedy = f"Set cutoff to the score at which it starts to predict {model.classes.pos_label!r}"
    if model.method == "predict_proba" and hasattr(model.estimator, "decision_function"):
        margin_decisions = _threshold_decision_function(model, X)
        if np.array_equal(margin_decisions[probe_rows], predictions):
            if _is_calibration_noise(margin_decisions, scores > cutoff):
                return model
            remedy += ', or response_method to "decision_function"'
    raise ValueError(
        f"estimator.predict does not threshold the scores of {model.method} at {cutoff:g}. "
        f"{remedy}."
    )


def compute_baseline_decisions(model: ScoringModel, X: TableLike, scores: FloatArray) -> Mask:
    """Return the estimator's unmitigated decisions for `X`, whose scores are `scores`.

    If thresholding reproduces `predict` on the probe rows, that saves a second pass over `X`.
    """
    if model.method is None or len(scores) < 3 * _EVENLY_SPACED_ROW_COUNT:
        return model.predict_baseline(X, scores)
    probe_rows = _select_probe_rows(scores, model.boundary.cutoff)
    decisions = model.boundary.classify_scores(scores)
    probe_decisions = model.predict_baseline(take_row_subset(X, probe_rows), scores[probe_rows])
    if np.array_equal(probe_decisions, decisions[probe_rows]):
        return decisions
    return model.predict_baseline(X, scores)


def _select_probe_rows(scores: FloatArray, cutoff: float) -> IndexArray:
    """Return evenly spaced rows, the extreme scores, and the scores nearest to `cutoff`.

    A different threshold changes one of the nearest scores' decisions, however few rows it affects.
    """
    distances = scores - cutoff
    nearest_above = np.where(distances > _ROUNDING_TOLERANCE, distances, np.inf).argmin()
    nearest_below = np.where(distances < -_ROUNDING_TOLERANCE, distances, -np.inf).argmax()
    nearest = np.abs(distances).argmin()
    return np.union1d(
        [nearest_above, nearest_below, nearest, scores.argmin(), scores.argmax()],
        np.linspace(0, len(scores) - 1, _EVENLY_SPACED_ROW_COUNT, dtype=np.intp),
    )


def _threshold_decision_function(model: ScoringModel, X: TableLike) -> Mask:
    margin_model, margins = infer_scoring_model(
        estimator=model.estimator,
        trained=False,
        classes=model.classes,
        request=ResponseRequest(method="decision_function"),
        X=X,
    )
    return margins > margin_model.boundary.cutoff


def _is_calibration_noise(margin_decisions: Mask, probability_decisions: Mask) -> bool:
    """An SVC calibrates `predict_proba` separately from `predict`, so they differ on a few rows."""
    minority_fraction = min(margin_decisions.mean(), 1 - margin_decisions.mean())
    mismatch_fraction = np.mean(margin_decisions != probability_decisions)
    return bool(mismatch_fraction <= min(_MAX_CALIBRATION_MISMATCH, minority_fraction / 2))
