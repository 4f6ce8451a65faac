"""Traversal of the estimators that are nested in a meta-estimator."""

from collections.abc import Iterator
from typing import TypeGuard

import numpy as np
from sklearn.frozen import FrozenEstimator

from evenhand._typing import EstimatorLike

_SCALAR_TYPES = {str, int, float, bool, type(None)}


def iterate_children(estimator: EstimatorLike) -> Iterator[EstimatorLike]:
    """Yield the estimators in the parameters of `estimator`, including those in a search grid."""
    if not isinstance(estimator, FrozenEstimator):
        yield from _find_estimators(estimator.get_params(deep=False))


def iterate_tree(estimator: EstimatorLike) -> Iterator[EstimatorLike]:
    """Yield every nested estimator before its parent, and `estimator` last."""
    for child in iterate_children(estimator):
        yield from iterate_tree(child)
    yield estimator


def iterate_fitted_tree(
    estimator: EstimatorLike, excluded_ids: set[int]
) -> Iterator[EstimatorLike]:
    """Yield `estimator` and all estimators in its attributes, such as the clones that it fitted."""
    visited_ids = set(excluded_ids)
    stack: list[object] = [estimator]
    while stack:
        value = stack.pop()
        if id(value) in visited_ids or isinstance(value, FrozenEstimator | type):
            continue
        visited_ids.add(id(value))
        if _is_estimator(value):
            yield value
        # scikit-learn also keeps estimators in helper objects, as CalibratedClassifierCV does.
        if _is_estimator(value) or type(value).__module__.startswith("sklearn."):
            stack.extend(getattr(value, "__dict__", {}).values())
        stack.extend(_get_items(value))


def _is_estimator(value: object) -> TypeGuard[EstimatorLike]:
    return hasattr(type(value), "fit") and hasattr(type(value), "get_params")


def _find_estimators(value: object) -> Iterator[EstimatorLike]:
    if _is_estimator(value):
        yield value
    else:
        for item in _get_items(value):
            yield from _find_estimators(item)


def _get_items(value: object) -> list[object]:
    """Return the items of a container that may hold estimators."""
    if isinstance(value, dict):
        items = list(value.values())
    elif isinstance(value, list | tuple):
        items = list(value)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        items = np.asarray(value).ravel().tolist()
    else:
        return []
    return [] if _SCALAR_TYPES.issuperset(map(type, items)) else items
