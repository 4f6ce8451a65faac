"""The assignment of each group to the reference or the nonreference side."""

from collections.abc import Iterable

from evenhand._constraints.problem import NONREFERENCE, REFERENCE
from evenhand._data.groups import find_group_index
from evenhand._data.unknown_groups import find_default_reference
from evenhand._formatting import format_values
from evenhand._statistics.confusion import compute_group_weights
from evenhand._typing import Category
from evenhand.postprocessing._validation_set import ValidationSet


def assign_sides(validation_set: ValidationSet, reference_groups: object) -> list[int]:
    """Return the index of each group's side."""
    groups = validation_set.pipeline.groups
    if len(groups) < 2:
        raise ValueError(
            f"sensitive_features must have at least two groups; got only {format_values(groups)}."
        )
    if reference_groups is None:
        group_weights = compute_group_weights(validation_set.count_all_rejected())
        reference_codes = {find_default_reference(groups, group_weights)}
    else:
        reference_codes = {
            find_group_index(group, groups, "reference_groups")
            for group in _normalize_reference_groups(reference_groups, groups)
        }
    if not 0 < len(reference_codes) < len(groups):
        raise ValueError("reference_groups must name some of the groups, but not all.")
    return [REFERENCE if code in reference_codes else NONREFERENCE for code in range(len(groups))]


def _normalize_reference_groups(value: object, groups: list[Category]) -> Iterable[object]:
    # A tuple is one group if the groups are combinations, and otherwise a list of groups.
    if isinstance(value, tuple) and isinstance(groups[0], tuple):
        return value if any(isinstance(item, tuple) for item in value) else [value]
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
