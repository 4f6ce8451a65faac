"""Helpers for the tests of the two post-processors that take groups in `predict`."""

import dask
import numpy as np
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer


def compute_to_numpy(result):
    return np.asarray(dask.compute(result)[0])


def make_fairness_thresholder(estimator=None, **options):
    return FairnessThresholder(estimator, **options)


def make_threshold_optimizer(estimator=None, **options):
    """Return an optimizer that, like FairnessThresholder, is deterministic and infers `prefit`."""
    prefit = hasattr(estimator, "n_features_in_") or not hasattr(estimator, "fit")
    defaults = {"prefit": prefit, "randomized": False, "tol": 0.05}
    return ThresholdOptimizer(estimator=estimator, **defaults | options)


def fit_on_score_column(estimator, rows):
    return estimator.fit(rows["score"], rows["y"], sensitive_features=rows["sex"])


def predict_from_score_column(fitted, rows, **options):
    return compute_to_numpy(
        fitted.predict(rows["score"], sensitive_features=rows["sex"], **options)
    )
