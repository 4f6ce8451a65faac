"""Checks on groups that several metrics and plots share."""

from evenhand._formatting import emit_warning
from evenhand._typing import Category, TableLike
from evenhand.exceptions import UndefinedMetricWarning

_MAX_PLOTTED_GROUPS = 200


def check_has_groups(sensitive_features: TableLike) -> None:
    if sensitive_features is None:
        raise ValueError("sensitive_features is None, so there are no groups to compare.")


def warn_single_group(group: Category) -> None:
    emit_warning(
        f"sensitive_features has only one group, {group!r}, so the result always indicates parity.",
        UndefinedMetricWarning,
    )


def check_plotted_group_count(group_count: int, alternative: str) -> None:
    """Raise ValueError for too many groups. The message recommends `alternative`."""
    if group_count > _MAX_PLOTTED_GROUPS:
        raise ValueError(
            f"{group_count:,} groups are too many to draw; the limit is {_MAX_PLOTTED_GROUPS}. "
            f"Use {alternative}."
        )
