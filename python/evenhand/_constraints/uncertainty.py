"""The sampling error of a rule's constrained rates: whether its bound holds on the population."""

import math
from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._constraints.problem import Problem, Range
from evenhand._data.weights import apply_weight_type
from evenhand._statistics.confusion import RateComparison, compute_rate
from evenhand._typing import Counts, FloatArray
from evenhand._validation import compute_z_score

BOUND_TOLERANCE = 1e-12
_POSTERIOR_DRAW_COUNT = 4000


class GapIntervals(NamedTuple):
    """The confidence interval of each comparison, on the scale of `convert_to_additive_scale`."""

    values: FloatArray
    #: The distances from the values to the lower endpoints, and those to the upper endpoints.
    margins: FloatArray

    @classmethod
    def from_counts(cls, problem: Problem, counts: Counts) -> GapIntervals:
        comparison = problem.comparison
        counts = apply_weight_type(counts, problem.weight_type, "confidence")
        if problem.pairwise:
            # The Bonferroni correction makes the intervals of all pairs hold simultaneously.
            pair_count = max(math.comb(len(counts), 2), 1)
            z_score = compute_z_score(problem.confidence, len(comparison.rates) * pair_count)
            estimates = [
                RateComparison(rates=(name,), is_ratio=comparison.is_ratio).compare_to_reference(
                    counts[:group], counts[group], z_score
                )
                for name in comparison.rates
                for group in range(len(counts))
            ]
        else:
            estimates = [problem.compare_sides(counts, compute_z_score(problem.confidence))]
        values, low, high = convert_to_additive_scale(problem, np.hstack(estimates))
        with np.errstate(invalid="ignore"):
            margins = np.array([values - low, high - values])
        return cls(values=values, margins=np.where(np.isnan(margins), np.inf, margins))

    def is_within(self, bound: FloatArray, min_margins: FloatArray) -> bool:
        """Return whether `bound` contains every interval, widened to at least `min_margins`."""
        lower_margins, upper_margins = np.maximum(self.margins, min_margins)
        low, high = bound
        with np.errstate(invalid="ignore"):
            is_above_low = self.values - lower_margins >= low - BOUND_TOLERANCE
            is_below_high = self.values + upper_margins <= high + BOUND_TOLERANCE
        return bool((is_above_low & is_below_high).all())


def convert_to_additive_scale(problem: Problem, values: FloatArray | Range) -> FloatArray:
    """Return the logarithms of ratios, and differences unchanged."""
    with np.errstate(divide="ignore"):
        return np.log(values) if problem.comparison.is_ratio else np.array(values)


def is_certified(problem: Problem, counts: Counts) -> bool:
    """Return whether the bound contains the intervals of a rule that was not searched for."""
    intervals = GapIntervals.from_counts(problem, counts)
    return intervals.is_within(convert_to_additive_scale(problem, problem.bound), intervals.margins)


def compute_rate_resolution(problem: Problem, counts: Counts) -> float:
    """Return the change that one row makes to the rate of the smallest group."""
    rate_names = problem.comparison.rates
    counts = apply_weight_type(counts, problem.weight_type, "confidence")
    row_count = min(core.compute_effective_sample_size(name, counts).min() for name in rate_names)
    overall_rate = compute_rate(rate_names[0], counts.sum(axis=0)).item()
    return 1 / max(row_count * overall_rate if problem.comparison.is_ratio else row_count, 1)


def estimate_break_probability(problem: Problem, counts: Counts) -> float | None:
    """Return the probability that the population violates the bound, or None if a rate is 0/0.

    It is estimated from draws of each rate's posterior under the Jeffreys prior.
    """
    counts = apply_weight_type(counts, problem.weight_type, "break_probability_")
    generator = np.random.default_rng(0)
    draws = []
    for name in problem.comparison.rates:
        rates = compute_rate(name, counts)
        if np.isnan(rates).any():
            return None
        row_counts = core.compute_effective_sample_size(name, counts)
        successes = np.clip(rates, 0, 1) * row_counts
        shape = (_POSTERIOR_DRAW_COUNT, len(counts))
        draws.append(generator.beta(successes + 0.5, row_counts - successes + 0.5, shape))
    if problem.pairwise:
        return float(np.mean(problem.compute_gap(draws) > problem.tol))
    nonreference, reference = np.moveaxis(np.array(draws), 2, 0)
    gaps = nonreference / reference if problem.comparison.is_ratio else nonreference - reference
    values = np.abs(gaps).mean(axis=0) if len(gaps) > 1 else gaps[0]
    return float(np.mean((values < problem.bound.low) | (values > problem.bound.high)))
