"""Upper bounds on ratios of selection rates, adjusted for multiple comparisons.

Each bound combines the Clopper-Pearson bounds of two rates by the method of variance estimates
recovery (MOVER).
"""

import numpy as np
from scipy.special import betaincinv, ndtri

from evenhand import _evenhand as core
from evenhand._statistics.confusion import compute_rate
from evenhand._typing import Counts, FloatArray, IndexArray, Mask

#: Above this, `betaincinv` is slow, and an expansion is within 0.001 standard errors of it.
_MAX_EXACT_COUNT = 1e5


def compute_adjusted_upper_bounds(counts: Counts, is_reference: Mask, level: float) -> FloatArray:
    """Return each group's lowest upper bound on its ratio to any group in `is_reference`.

    `level` is the one-sided error probability of one comparison. Every reference must have a
    selection rate above 0.
    """
    rates = compute_rate("selection_rate", counts)
    sizes = core.compute_effective_sample_size("selection_rate", counts)
    upper_margins = _compute_lower_margins(compute_rate("rejection_rate", counts), sizes, level)
    reference_rates = rates[is_reference]
    lower_margins = _compute_lower_margins(reference_rates, sizes[is_reference], level)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        best = _find_best_references(reference_rates, lower_margins, upper_margins / rates)
        reference_rates = reference_rates[best]
        lower_margins = lower_margins[best]
        # The root of: bound * reference_rate - rate = hypot(upper_margin, bound * lower_margin).
        leading = reference_rates**2 - lower_margins**2
        root = np.sqrt((rates * lower_margins) ** 2 + leading * upper_margins**2)
        return np.where(leading > 0, (rates * reference_rates + root) / leading, np.inf)


def _compute_lower_margins(rates: FloatArray, sizes: FloatArray, level: float) -> FloatArray:
    """Return the distance from each rate to its Clopper-Pearson lower bound."""
    alpha = rates * sizes
    beta = (1 - rates) * sizes + 1
    is_large = np.minimum(alpha, beta) > _MAX_EXACT_COUNT
    is_exact = ~is_large & (alpha > 0)
    bounds = np.zeros(len(rates))
    bounds[is_exact] = betaincinv(alpha[is_exact], beta[is_exact], level)
    bounds[is_large] = _approximate_beta_quantile(alpha[is_large], beta[is_large], level)
    return np.maximum(rates - bounds, 0)


def _approximate_beta_quantile(alpha: FloatArray, beta: FloatArray, level: float) -> FloatArray:
    """Return the Cornish-Fisher expansion with the skewness term."""
    total = alpha + beta
    mean = alpha / total
    z = float(ndtri(level))
    deviation = np.sqrt(mean * (1 - mean) / (total + 1))
    return mean + z * deviation + (z**2 - 1) * (1 - 2 * mean) / (3 * (total + 2))


def _find_best_references(
    rates: FloatArray, margins: FloatArray, relative_margins: FloatArray
) -> IndexArray:
    """Return the index of the reference that gives each group its lowest bound, in O(k log k).

    `rates` and `margins` describe the references. For a group with the rate p and the upper margin
    q p, the bound is p / x, where x solves (rate - x)^2 - margin^2 = (q x)^2. So the best reference
    depends only on q, the group's entry in `relative_margins`. Without x^2, the left side is a line
    in x, and the best references form the upper envelope of these lines.
    """
    lower_bounds = rates - margins
    order = np.lexsort((-lower_bounds, -rates))
    # A reference with a lower rate than another can be better only through a higher lower bound.
    running_max = np.maximum.accumulate(lower_bounds[order])
    candidates = order[np.diff(running_max, prepend=-1) > 0]
    slopes = (-2 * rates[candidates]).tolist()
    intercepts = (lower_bounds * (rates + margins))[candidates].tolist()

    envelope = [0]
    crossings: list[float] = []
    for line in range(1, len(candidates)):
        while True:
            last = envelope[-1]
            crossing = (intercepts[last] - intercepts[line]) / (slopes[line] - slopes[last])
            if not crossings or crossing > crossings[-1]:
                break
            envelope.pop()
            crossings.pop()
        envelope.append(line)
        crossings.append(crossing)

    references = candidates[envelope]
    x = np.maximum(crossings, 0)
    squares = (rates[references[1:]] - x) ** 2 - margins[references[1:]] ** 2
    # The q at which x is each crossing. It falls as x rises, and is 0 past the highest lower bound.
    limits = np.where(x < running_max[-1], np.sqrt(np.maximum(squares, 0)) / x, 0)
    return references[np.searchsorted(-limits, -relative_margins, side="right")]
