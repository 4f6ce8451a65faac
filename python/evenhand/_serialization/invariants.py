"""Checks for the ``check_invariants`` method of a stored record. Each raises ValueError."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from evenhand._serialization.schema import require
from evenhand._typing import Array, Category


def check_shape(name: str, array: Array, shape: tuple[int | None, ...]) -> None:
    """None in `shape` matches any length."""
    matches = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    require(matches, f"{name} must have shape {shape}; got {array.shape}")


def check_range(name: str, values: ArrayLike, low: float, high: float) -> None:
    """Check that every value is in [low, high], which excludes NaN."""
    array = np.asarray(values, float)
    require(np.all((array >= low) & (array <= high)), f"{name} must be in [{low:g}, {high:g}]")


def check_finite(name: str, values: ArrayLike) -> None:
    require(np.isfinite(np.asarray(values, float)).all(), f"{name} must be finite")


def check_indices(name: str, indices: ArrayLike, length: int) -> None:
    """Check that every value is a valid index into a sequence of `length` items."""
    check_range(name, indices, 0, length - 1)


def check_unique(name: str, values: Sequence[Category]) -> None:
    require(len(set(values)) == len(values), f"{name} must have no duplicates")
