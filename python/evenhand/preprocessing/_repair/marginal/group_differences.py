"""Whether the groups' distributions of a column differ by more than sampling error.

A repair of sampling error alone would give new rows a difference that they did not have.
"""

import numpy as np
from scipy.special import chdtrc, ndtri

from evenhand._typing import FloatArray

_SIGNIFICANCE_LEVEL = 0.1
#: Bonferroni weights for a numeric column's location, spread and missing rate, and its histogram.
_SCORE_WEIGHTS, _HISTOGRAM_WEIGHT = np.array([0.5, 0.2, 0.1]), 0.2
#: If no group has this many rows, the tests have too little power, and every column is repaired.
_MIN_ROW_COUNT = 16
#: If every group has this many, a repair adds almost no error, and also removes what tests miss.
_MAX_ROW_COUNT = 5000


def are_testable(row_counts: FloatArray) -> bool:
    """Whether groups of these sizes can leave a column unchanged."""
    has_power = len(row_counts) > 1 and row_counts.max() >= _MIN_ROW_COUNT
    return bool(has_power and row_counts.min() < _MAX_ROW_COUNT)


def select_differing_columns(p_values: FloatArray) -> set[int]:
    """Return the indices of the columns to repair.

    Where many columns differ, weak evidence in another is likely a real difference too, and many
    weak differences together reveal the group. So the level rises to the significant fraction.
    """
    level = max(_SIGNIFICANCE_LEVEL, np.mean(p_values < _SIGNIFICANCE_LEVEL))
    return set(np.flatnonzero(p_values < level).tolist())


def compute_numeric_p_value(histograms: FloatArray, missing_counts: FloatArray) -> float:
    """Test each group's row counts in ordered bins, and its count of missing values."""
    histograms = histograms[:, histograms.any(axis=0)]
    counts = np.column_stack([histograms, missing_counts])
    totals, row_counts = counts.sum(axis=0), counts.sum(axis=1)
    known_totals, frequencies = totals[:-1], totals / totals.sum()
    ranks = (known_totals.cumsum() - known_totals / 2) / known_totals.sum()
    scores = np.zeros((3, len(totals)))
    scores[0, :-1] = ndtri(ranks.clip(1e-9, 1 - 1e-9))
    scores[1, :-1] = scores[0, :-1] ** 2 - 1
    scores[2, -1] = 1
    scores -= (scores @ frequencies)[:, None]
    variances = np.outer(row_counts * (1 - row_counts / totals.sum()), scores**2 @ frequencies)
    statistics = ((counts @ scores.T) ** 2 / (variances + 1e-12)).max(axis=0)
    p_value = (chdtrc(1, statistics) / _SCORE_WEIGHTS).min() * _count_comparisons(counts)
    return min(float(p_value), compute_frequency_p_value(counts) / _HISTOGRAM_WEIGHT)


def compute_frequency_p_value(counts: FloatArray) -> float:
    """Compare each group's row counts with the other groups' by a chi-squared test.

    A constant column counts as different, so that it stays constant in new rows.
    """
    counts = counts[:, counts.any(axis=0)]
    if counts.shape[1] < 2:
        return 0.0
    fractions = counts.sum(axis=1) / counts.sum()
    expected = np.outer(fractions, counts.sum(axis=0))
    statistics = ((counts - expected) ** 2 / expected).sum(axis=1) / (1 - fractions)
    return float(chdtrc(counts.shape[1] - 1, statistics.max())) * _count_comparisons(counts)


def _count_comparisons(counts: FloatArray) -> int:
    """Return the divisor of the Bonferroni correction. Two groups have one comparison."""
    return 1 if len(counts) == 2 else len(counts)
