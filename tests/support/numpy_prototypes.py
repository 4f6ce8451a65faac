"""The prototype objective in plain NumPy with analytic gradients, minimised by SciPy.

This is the baseline that a skilled user could write: every expensive step is one matrix product.
"""

import numpy as np
from scipy.optimize import minimize

EPS = np.finfo(float).eps


class NumpyPrototypeObjective:
    def __init__(self, X, y, groups, prototype_count, weights):
        self.X = X
        self.squares = X * X
        self.y = np.asarray(y, float)
        self.prototype_count = prototype_count
        self.weights = weights
        _, self.groups, self.group_sizes = np.unique(
            groups, return_inverse=True, return_counts=True
        )
        self.group_mean_matrix = (
            self.groups == np.arange(len(self.group_sizes))[:, None]
        ) / self.group_sizes[:, None]
        self.pair_count = prototype_count * len(self.group_sizes) * (len(self.group_sizes) - 1) / 2

    def split_parameters(self, parameters):
        prototypes, coef, alpha = np.split(
            parameters, [self.prototype_count * self.X.shape[1], -self.X.shape[1]]
        )
        return prototypes.reshape(self.prototype_count, -1), coef, alpha

    def compute_memberships(self, X, squares, parameters):
        """Return memberships and distances as prototypes x rows, for contiguous reductions."""
        V, _, alpha = self.split_parameters(parameters)
        distance = (-2 * V * alpha) @ X.T + squares @ alpha + (V * V @ alpha)[:, None]
        np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
        M = np.exp(distance.min(axis=0) - distance)
        M /= M.sum(axis=0)
        return M, distance

    def __call__(self, parameters):
        """Return the loss and its gradient. V is the prototypes, and M the memberships."""
        X = self.X
        y = self.y
        row_count = len(self.X)
        reconstruction_weight, label_weight, fairness_weight = self.weights
        V, coef, alpha = self.split_parameters(parameters)
        M, distance = self.compute_memberships(X, self.squares, parameters)
        error = M.T @ V
        error -= X
        p = np.clip(coef @ M, EPS, 1 - EPS)
        label_probabilities = np.where(y == 1, p, 1 - p)
        means = M @ self.group_mean_matrix.T
        gaps = means[:, :, None] - means[:, None, :]
        loss = (
            reconstruction_weight * np.vdot(error, error) / row_count
            - label_weight * np.log(label_probabilities).mean()
        )
        loss += fairness_weight * np.abs(gaps).sum() / 2 / self.pair_count

        # The gradients of the loss with respect to p, M, V and alpha, by the chain rule.
        p_gradient = label_weight / row_count * (1 - 2 * y) / label_probabilities
        M_gradient = (2 * reconstruction_weight / row_count * V) @ error.T + np.outer(
            coef, p_gradient
        )
        M_gradient += (
            fairness_weight / self.pair_count * np.sign(gaps).sum(axis=2) @ self.group_mean_matrix
        )
        distance_gradient_weights = (
            M * (np.einsum("kn,kn->n", M, M_gradient) - M_gradient) / np.maximum(distance, 1e-150)
        )
        distance_gradient_weights[distance == 0] = 0
        moments = distance_gradient_weights @ X
        totals = distance_gradient_weights.sum(axis=1)[:, None]
        V_gradient = 2 * reconstruction_weight / row_count * (M @ error) + alpha * (
            V * totals - moments
        )
        alpha_gradient = distance_gradient_weights.sum(axis=0) @ self.squares + (
            V * (V * totals - 2 * moments)
        ).sum(axis=0)
        return loss, np.concatenate([V_gradient.ravel(), M @ p_gradient, alpha_gradient / 2])

    def fit(self, seed, max_iter=1000, tol=1e-6):
        """Run SciPy's L-BFGS-B from the initial parameters of `init="random"`."""
        random = np.random.RandomState(seed)
        prototype_count = self.prototype_count
        width = self.X.shape[1]
        start = np.concatenate(
            [random.rand(prototype_count * width), random.rand(prototype_count), np.ones(width)]
        )
        bounds = (
            [(None, None)] * (prototype_count * width)
            + [(0, 1)] * prototype_count
            + [(0, None)] * width
        )
        options = {"maxiter": max_iter}
        return minimize(
            self, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=tol, options=options
        )
