"""Calibration of the label's model and of the group model, each also on the other's output.

The label's score can carry information about the group, and vice versa. If the features are weak
proxies, using that gains over a percentage point of accuracy. More than one knot overfits.
"""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from evenhand._serialization.invariants import check_finite, check_shape
from evenhand._serialization.schema import SavedKey
from evenhand._typing import FloatArray, Mask

#: Relative to the mean loss, so that repeating rows or rescaling weights does not change the fit.
_L2_PENALTY = 1e-4
_MIN_PROBABILITY = 1e-4


def compute_log_odds(probabilities: FloatArray) -> FloatArray:
    return logit(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


class PiecewiseLogisticModel(NamedTuple):
    """A logistic regression that is piecewise linear in each input, with a knot at its mean."""

    knots: FloatArray
    slopes_below: Annotated[FloatArray, SavedKey("below")]
    slopes_above: Annotated[FloatArray, SavedKey("above")]
    intercept: float

    def check_invariants(self) -> None:
        check_shape("knots", self.knots, (None,))
        check_shape("below", self.slopes_below, self.knots.shape)
        check_shape("above", self.slopes_above, self.knots.shape)
        slopes = [self.slopes_below, self.slopes_above]
        check_finite("coefficients", np.r_[self.knots, *slopes, self.intercept])
        # The product is the log odds of a score of 0. An overflow would give inf - inf.
        with np.errstate(over="ignore"):
            check_finite("knots * slopes", 1e8 * self.knots * slopes)

    @classmethod
    def fit(
        cls, inputs: FloatArray, targets: Mask, weights: FloatArray | None
    ) -> PiecewiseLogisticModel:
        weights = np.ones(len(inputs)) if weights is None else weights
        knots = np.average(inputs, axis=0, weights=weights)
        deviations = np.sqrt(np.average((inputs - knots) ** 2, axis=0, weights=weights))
        # The first input is a score in any unit. The others are log odds, which must not be
        # scaled up if they are nearly constant.
        min_deviations = np.r_[1e-9 * abs(knots[0]) + 1e-300, np.ones(len(knots) - 1)]
        scales = 1 / np.maximum(deviations, min_deviations)
        standardized = (inputs - knots) * scales
        design_matrix = np.hstack([standardized, np.maximum(standardized, 0)])
        regression = LogisticRegression(alpha=_L2_PENALTY, solver="newton-cholesky", tol=1e-6)
        regression.fit(design_matrix, targets, weights / weights.sum())
        slopes, slope_changes = regression.coef_.reshape(2, -1) * scales
        return cls(
            knots=knots,
            slopes_below=slopes,
            slopes_above=slopes + slope_changes,
            intercept=regression.intercept_.item(),
        )

    def predict_probability(self, inputs: FloatArray) -> FloatArray:
        offsets = inputs - self.knots
        products = np.where(offsets > 0, offsets * self.slopes_above, offsets * self.slopes_below)
        return expit(products.sum(axis=1) + self.intercept)
