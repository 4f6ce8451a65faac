"""Checks of parameter values."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from statistics import NormalDist

import numpy as np


def check_real(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a float. Raise unless it is a finite number in [low, high]."""
    if not isinstance(value, float | int | Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if not (low <= value <= high and abs(value) < 1e300):  # type: ignore[operator]
        raise ValueError(f"{name} must be finite and lie in [{low:g}, {high:g}]; got {value!r}.")
    return float(value)


def check_integer(name: str, value: object, low: int) -> int:
    if not isinstance(value, int | Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    if not low <= int(value) < 2**62:
        raise ValueError(f"{name} must be at least {low}, and below 2**62; got {value!r}.")
    return int(value)


def check_boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_option(name: str, value: object, options: Collection[str]) -> str:
    if not (isinstance(value, str) and value in options):
        formatted_options = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {formatted_options}; got {value!r}.")
    return value


def compute_z_score(confidence: object, comparisons: int = 1) -> float:
    """Return the z-score of two-sided intervals, with a Bonferroni correction for `comparisons`."""
    if not 0 < (level := check_real("confidence", confidence)) < 1:
        raise ValueError(f"confidence must lie between 0 and 1, as 0.95 does; got {confidence!r}.")
    return -NormalDist().inv_cdf((1 - level) / 2 / comparisons)
