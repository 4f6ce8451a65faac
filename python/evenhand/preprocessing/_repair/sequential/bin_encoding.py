"""The encoding of each column as the ordered levels that DependenceRemover repairs."""

from typing import NamedTuple

import numpy as np

from evenhand._typing import Array, FloatArray
from evenhand.preprocessing._repair.distribution import EmpiricalDistribution
from evenhand.preprocessing._repair.sequential.records import BinEncoder

#: A numeric column with more distinct values is put into about this many bins.
_MAX_LEVEL_COUNT = 200
#: Two values share a level if their relative difference is float64 rounding error, or if it is
#: float32 rounding error and also a negligible fraction of the column's spread.
_FLOAT64_TOLERANCE = 2.0**-48
_FLOAT32_TOLERANCE = 2.0**-22
_SPREAD_TOLERANCE = 1e-5
#: A category's mean label is shrunk as if it had this many more rows with the overall mean.
_PRIOR_ROW_COUNT = 20
#: A mean label is far from normal in fewer rows than this times the kurtosis of the labels.
_ROWS_PER_KURTOSIS = 10
#: A test of mean labels passes by chance with a probability below exp(-this).
_LOG_SIGNIFICANCE = 6
#: The variance between categories must be this many times what sampling error explains.
_MIN_VARIANCE_RATIO = 3


class LabelResiduals(NamedTuple):
    """The labels minus the mean of their group, scaled to a sampling variance of 1 per row."""

    values: FloatArray
    #: 0 where a label is missing.
    weights: FloatArray
    kurtosis: float

    @classmethod
    def from_labels(
        cls, labels: FloatArray, groups: Array, weights: FloatArray, design_effect: float
    ) -> LabelResiduals | None:
        """Return None if the group determines the label."""
        weights = weights * ~np.isnan(labels)
        labels = np.nan_to_num(labels)
        totals = np.bincount(groups, weights)
        means = np.bincount(groups, weights * labels) / np.where(totals, totals, 1)
        residuals = labels - means[groups]
        variance = np.average(residuals**2, weights=weights)
        if variance < 1e-30:
            return None
        return cls(
            values=residuals / np.sqrt(variance * design_effect),
            weights=weights,
            kurtosis=np.average(np.square(residuals**2), weights=weights) / variance**2,
        )

    def estimate_means(self, codes: Array, category_count: int) -> FloatArray:
        """Return each category's mean. Those that differ only by chance get one pooled mean.

        An order by chance differences would leak each fitted row's label into its output.
        """
        totals = np.bincount(codes, self.weights, category_count)
        sums = np.bincount(codes, self.weights * self.values, category_count)
        means = sums / (totals + _PRIOR_ROW_COUNT)
        squared_z = sums**2 / (totals + _ROWS_PER_KURTOSIS * self.kurtosis)
        is_uncertain = squared_z < 2 * (_LOG_SIGNIFICANCE + np.log(category_count))
        is_pooled = is_uncertain & (totals > 0)
        totals = totals[is_pooled]
        sums = sums[is_pooled]
        if not len(totals):
            return means
        # The uncertain categories can be significant together. The bound is Laurent and Massart's.
        chi_squared = np.sum((sums - totals * sums.sum() / totals.sum()) ** 2 / totals)
        degrees_of_freedom = len(totals) - 1
        bound = (
            degrees_of_freedom
            + 2 * np.sqrt(degrees_of_freedom * _LOG_SIGNIFICANCE)
            + 2 * _LOG_SIGNIFICANCE
        )
        if chi_squared > max(bound, _MIN_VARIANCE_RATIO * degrees_of_freedom):
            return means
        return np.where(is_uncertain, sums.sum() / (totals.sum() + _PRIOR_ROW_COUNT), means)


def fit_categorical_encoder(
    codes: Array, category_count: int, weights: FloatArray, labels: LabelResiduals | None
) -> BinEncoder:
    """Order the categories by mean label, then frequency. An unknown one counts as the mode."""
    totals = np.bincount(codes, weights, category_count)
    means = labels.estimate_means(codes, category_count) if labels else np.zeros(category_count)
    order = np.lexsort([totals, means.round(12)])
    levels = np.argsort(order)
    return BinEncoder(
        edges=np.arange(1, category_count + 1, dtype=float),
        levels=np.append(levels, [levels[totals.argmax()]] * 2).astype(np.uint16),
        values=order.astype(float),
    )


def fit_numeric_encoder(column: FloatArray, weights: FloatArray, is_target: Array) -> BinEncoder:
    """Missing values are the lowest level. If there are none, one counts as the median.

    A level's value is the median of its rows that are `is_target`, or of all if it has none.
    """
    distribution = EmpiricalDistribution.from_values(column, weights)
    values = distribution.values
    if not len(values):
        return BinEncoder(
            edges=np.empty(0), levels=np.zeros(2, np.uint16), values=np.full(1, np.nan)
        )
    starts = _find_bin_starts(distribution)
    below = values[starts[1:] - 1]
    above = values[starts[1:]]
    edges = np.maximum(below / 2 + above / 2, np.nextafter(below, np.inf))
    outputs = _compute_bin_medians(distribution, edges)
    if not is_target.all():
        target = EmpiricalDistribution.from_values(column[is_target], weights[is_target])
        if len(target.values):
            medians = _compute_bin_medians(target, edges)
            distribution = target
            outputs = np.where(np.isnan(medians), outputs, medians)
    bins = np.arange(len(starts))
    if np.isnan(column).any():
        levels = np.append(bins + 1, 0)
        outputs = np.append(np.nan, outputs)
    else:
        median = distribution.values[distribution.find_quantile_indices(np.array([0.5]))]
        levels = np.append(bins, np.searchsorted(edges, median, "right"))
    return BinEncoder(edges=edges, levels=levels.astype(np.uint16), values=outputs)


def _find_bin_starts(distribution: EmpiricalDistribution) -> Array:
    """Return the index of the lowest value of each bin."""
    values = distribution.values
    fractions = distribution.cumulative_fractions
    # Halved, because a difference can overflow.
    halves = values / 2
    low, high = halves[distribution.find_quantile_indices(np.array([0.05, 0.95]))]
    spread = high - low or halves[-1] - halves[0]
    magnitudes = np.abs(halves[1:])
    tolerances = np.clip(
        _SPREAD_TOLERANCE * spread, _FLOAT64_TOLERANCE * magnitudes, _FLOAT32_TOLERANCE * magnitudes
    )
    # An edge between 0.3 and 0.1 + 0.2 would put all such rows on one side of it in float32.
    starts = np.flatnonzero(np.append(True, np.diff(halves) > tolerances))
    if len(starts) <= _MAX_LEVEL_COUNT:
        return starts
    # A frequent value gets a separate bin.
    frequent_indices = np.flatnonzero(np.diff(fractions[starts], append=1) >= 1 / _MAX_LEVEL_COUNT)
    quantile_indices = np.searchsorted(
        fractions[starts[1:]], np.arange(_MAX_LEVEL_COUNT) / _MAX_LEVEL_COUNT
    )
    indices = np.concatenate([quantile_indices, frequent_indices, frequent_indices + 1]).clip(
        max=len(starts) - 1
    )
    return starts[np.unique(indices)]


def _compute_bin_medians(distribution: EmpiricalDistribution, edges: FloatArray) -> FloatArray:
    """Return each bin's median, or NaN if the bin is empty."""
    values = distribution.values
    fractions = distribution.cumulative_fractions
    bounds = np.concatenate([[0], np.searchsorted(values, edges), [len(values)]])
    starts = bounds[:-1]
    ends = bounds[1:]
    middles = distribution.find_quantile_indices((fractions[starts] + fractions[ends]) / 2)
    return np.where(starts < ends, values[middles.clip(starts, ends - 1)], np.nan)
