"""Group names that stand for a missing value, such as "Unknown"."""

import re

import numpy as np

from evenhand._data.category_values import normalize_category
from evenhand._data.groups import find_most_frequent_group
from evenhand._typing import Category, FloatArray

_UNKNOWN_NAMES = frozenset({"unknown", "missing", "not available", "not provided", "n/a", "?"})
_SEPARATORS = re.compile(r"[\s_-]+")


def is_unknown_group(group: Category) -> bool:
    """Return whether `group`, or any part of an intersection, is named as unknown."""
    if isinstance(group, tuple):
        return any(map(is_unknown_group, group))
    group = normalize_category(group)
    if isinstance(group, bytes):
        group = group.decode(errors="replace")
    return isinstance(group, str) and _SEPARATORS.sub(" ", group.casefold()) in _UNKNOWN_NAMES


def find_default_reference(groups: list[Category], weights: FloatArray) -> int:
    """Return the index of the most frequent group that is not named as unknown, if there is one."""
    index = find_most_frequent_group(weights)
    if is_unknown_group(groups[index]):
        is_known = ~np.array([*map(is_unknown_group, groups)])
        if is_known.any():
            return find_most_frequent_group(weights * is_known)
    return index
