"""Matching groups against those that `fit` saw."""

from collections.abc import Sequence

import numpy as np

from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS, CategoryCodes, factorize_columns
from evenhand._data.category_index import check_spellings, find_category_indices, index_groups
from evenhand._data.category_values import (
    MISSING_CODE,
    check_category_parameter,
    normalize_category,
)
from evenhand._formatting import emit_warning, format_row_count, format_values
from evenhand._typing import Category, Column, FloatArray
from evenhand.exceptions import EvenhandWarning, MissingValueWarning, UnknownCategoryWarning


def match_groups(
    columns: Sequence[Column], known_groups: list[Category], ignore_unknown: bool
) -> CategoryCodes:
    """Return each row's index in `known_groups`.

    An unknown or missing group raises ValueError, or with `ignore_unknown` warns and is missing.
    """
    raw_codes, raw_values = factorize_columns(columns, "sensitive_features", MAX_ESTIMATOR_GROUPS)
    code_map = find_category_indices(raw_values, known_groups)
    category_count = len(known_groups)
    codes = CategoryCodes(raw_codes, code_map, category_count)
    if MISSING_CODE not in codes.map:
        return codes
    unmatched_values = [
        value for value, code in zip(raw_values, codes.map, strict=True) if code == MISSING_CODE
    ]
    unknown_groups = index_groups(
        unmatched_values, "sensitive_features", len(raw_values)
    ).categories
    if unknown_groups:
        check_spellings(
            [*map(normalize_category, known_groups + unknown_groups)],
            "Together with the groups in fit, sensitive_features",
        )
    row_counts = np.bincount(raw_codes, minlength=len(raw_values))
    missing_count = int(row_counts[[value is None for value in raw_values]].sum())
    problems: dict[type[EvenhandWarning], str] = {}
    if unknown_groups:
        unknown_count = int(row_counts[np.equal(codes.map, MISSING_CODE)].sum()) - missing_count
        problems[UnknownCategoryWarning] = (
            f"Unknown groups {format_values(unknown_groups)}; "
            f"fit saw {format_values(known_groups)}. "
            f"The group is unknown in {format_row_count(unknown_count)}."
        )
    if missing_count:
        problems[MissingValueWarning] = (
            f"The group is missing in {format_row_count(missing_count)}."
        )
    if not ignore_unknown:
        advice = 'With handle_unknown="ignore", such rows keep the baseline prediction.'
        raise ValueError(" ".join([*problems.values(), advice]))
    for category, problem in problems.items():
        emit_warning(f"{problem} Such rows keep the baseline prediction.", category)
    return codes


def find_most_frequent_group(weights: FloatArray) -> int:
    """Return the index of the first group with the maximum weight, up to rounding error."""
    return int(np.argmax(weights >= weights.max() * (1 - 1e-12)))


def find_group_index(group: object, groups: list[Category], name: str) -> int:
    """Return the index in `groups` of `group`, the value of the parameter `name`."""
    (index,) = find_category_indices([check_category_parameter(group, name)], groups)
    if index == MISSING_CODE:
        raise ValueError(f"{name}: {group!r} is not among the groups, {format_values(groups)}.")
    return index
