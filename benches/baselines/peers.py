"""Adapters that run the peer libraries on the same problem as evenhand."""

import logging
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.base import clone


def make_aif360_reject_option(scores, y, groups):
    """Return the fit and predict functions of AIF360's method, for 1 threshold and 100 margins."""
    logging.disable(logging.WARNING)  # AIF360 logs a warning for each missing optional package.
    from aif360.algorithms.postprocessing import RejectOptionClassification
    from aif360.datasets import BinaryLabelDataset

    frame = pd.DataFrame({"group": groups, "y": y})
    labeled = BinaryLabelDataset(df=frame, label_names=["y"], protected_attribute_names=["group"])
    predicted = labeled.copy(deepcopy=True)
    predicted.scores = scores[:, None]
    method = RejectOptionClassification([{"group": 1}], [{"group": 0}], 0.5, 0.51, 1, 100)
    return lambda: method.fit(labeled, predicted), lambda: method.predict(predicted).labels.ravel()


def fit_oxonfair_parity(scores, y, groups, tol):
    """Fit OxonFair for accuracy with a parity gap of at most `tol`. Return its predict function."""
    import oxonfair
    from oxonfair import group_metrics

    data = oxonfair.DataDict(y, np.column_stack([1 - scores, scores]), groups)
    predictor = oxonfair.FairPredictor(None, data)
    predictor.fit(group_metrics.accuracy, group_metrics.pos_pred_rate.max_diff, tol)
    return lambda: np.asarray(predictor.predict(data))


def compute_oxonfair_frontier(scores, y, groups):
    """Return OxonFair's frontier of accuracy against the parity gap, as two arrays."""
    import oxonfair
    from oxonfair import group_metrics

    predictor = oxonfair.FairPredictor(
        None, oxonfair.DataDict(y, np.column_stack([1 - scores, scores]), groups)
    )
    predictor.compute_frontier(
        group_metrics.accuracy, group_metrics.pos_pred_rate.max_diff, True, False
    )
    return predictor.frontier[0]


def fit_oxonfair_inferred(model, X, y, groups, tol, **options):
    """Fit OxonFair on groups that a second model infers. The validation set is a third of X."""
    import oxonfair
    from oxonfair import group_metrics
    from oxonfair.learners import efficient_compute

    train = slice(len(y) // 3, None)
    validation = slice(len(y) // 3)
    label_model, group_model = (clone(model).fit(X[train], target[train]) for target in (y, groups))
    data = oxonfair.DataDict(y[validation], X[validation], groups[validation])
    predictor = oxonfair.FairPredictor(label_model, data, inferred_groups=group_model, **options)
    search = efficient_compute.grid_search

    def search_coarser_grid(*arguments, steps, **options):
        # For five groups the default grid needs over 24 GB, and this path ignores grid_width.
        return search(
            *arguments,
            steps=steps if groups.max() < 3 else 10 if predictor.threshold else 16,
            **options,
        )

    with mock.patch.object(efficient_compute, "grid_search", search_coarser_grid):
        predictor.fit(group_metrics.accuracy, group_metrics.pos_pred_rate.max_diff, tol)
    return lambda X: np.asarray(predictor.predict(X))


def fit_exponentiated_gradient(model, X, y, groups, tol):
    """fairlearn bounds each group against all rows, so the bound is scaled to a gap near `tol`."""
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient

    bound = tol * np.bincount(groups).max() / len(groups)
    fitted = ExponentiatedGradient(model, DemographicParity(difference_bound=bound))
    fitted.fit(X, y, sensitive_features=groups)
    return lambda X: fitted.predict(X, random_state=0)


def repair_with_aif360(dataset):
    """Return the features after AIF360's DisparateImpactRemover, which has no `transform`."""
    from aif360.algorithms.preprocessing import DisparateImpactRemover

    return DisparateImpactRemover().fit_transform(dataset).features[:, :-1]
