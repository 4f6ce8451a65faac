"""DependenceRemover's method for numeric columns, in NumPy and scikit-learn."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor


class BucketDistributions:
    """The empirical distribution of values in [0, 1) within each leaf bucket."""

    def __init__(self, buckets, values):
        self.sorted_keys = np.sort(buckets + values)
        self.starts = np.searchsorted(self.sorted_keys, np.arange(buckets.max() + 2))

    def compute_ranks(self, buckets, values, uniform_variates):
        below, at_or_below = (
            np.searchsorted(self.sorted_keys, buckets + values, side) for side in ("left", "right")
        )
        start = self.starts[buckets]
        end = self.starts[buckets + 1]
        return (below - start + uniform_variates * (at_or_below - below + 1)) / (end - start + 1)

    def compute_quantiles(self, buckets, ranks):
        start = self.starts[buckets]
        end = self.starts[buckets + 1]
        return self.sorted_keys[start + (ranks * (end - start)).astype(int)] - buckets


class NumpyDependenceRemover:
    """For the groups 0 and 1. It draws from a generator, which is cheaper than hashing."""

    def __init__(self, X, groups, y):
        self.values = np.sort(X, axis=0).T.copy()
        self.model = HistGradientBoostingClassifier(max_depth=4, random_state=0).fit(X, y)
        original = self.encode_columns(X)
        self.conditional_maps = []
        for index in range(original.shape[1]):
            tree = DecisionTreeRegressor(min_samples_leaf=100, max_leaf_nodes=128, max_features=8)
            leaves = tree.fit(self.get_previous_columns(original, index), original[:, index]).apply(
                self.get_previous_columns(original, index)
            )
            pooled = BucketDistributions(leaves, original[:, index])
            ranks = pooled.compute_ranks(leaves, original[:, index], 0.5)
            self.conditional_maps.append(
                (tree, pooled, BucketDistributions(2 * leaves + groups, ranks))
            )

    @staticmethod
    def get_previous_columns(columns, index):
        return columns[:, :index] if index else np.zeros((len(columns), 1))

    def encode_columns(self, X):
        """Return the model's score in 16 bins, and each column's rank among the fitted values."""
        score = np.floor(15.99 * self.model.predict_proba(X)[:, 1]) / 16
        positions = map(np.searchsorted, self.values[:, :-1], X.T, strict=True)
        return np.array([score, *(column / self.values.shape[1] for column in positions)]).T

    def transform(self, X, groups):
        original = self.encode_columns(X)
        random = np.random.default_rng(0)
        repaired = np.empty_like(original)
        for index, (tree, pooled, by_group) in enumerate(self.conditional_maps):
            leaves = tree.apply(self.get_previous_columns(original, index))
            ranks = pooled.compute_ranks(leaves, original[:, index], random.random(len(X)))
            ranks = by_group.compute_ranks(2 * leaves + groups, ranks, random.random(len(X)))
            repaired[:, index] = pooled.compute_quantiles(
                tree.apply(self.get_previous_columns(repaired, index)), ranks
            )
        positions = np.rint(repaired[:, 1:].T * self.values.shape[1]).astype(int)
        return np.take_along_axis(self.values, positions, axis=1).T
