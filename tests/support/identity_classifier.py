"""A classifier for passing precomputed scores to libraries that require an estimator."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Returns the first column of X as the probability of class 1."""

    classes_ = np.array([0, 1])

    def fit(self, X, y):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])
