"""The treatment of rows with a missing group or label, and the warning that reports them."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS
from evenhand._formatting import emit_warning, format_row_count
from evenhand._typing import Name
from evenhand.exceptions import MissingValueWarning


class MissingValuePolicy(NamedTuple):
    """The options of the row reader."""

    on_missing_group: Literal["keep", "exclude"] = "exclude"
    #: Kept rows are included in every computation that requires no label.
    on_missing_label: Literal["keep", "exclude"] = "keep"
    max_groups: int = MAX_ESTIMATOR_GROUPS
    #: Whether the sensitive columns form combined groups, or each is a separate grouping.
    intersect: bool = True
    y_name: str = "y"


class MissingValueCounts(NamedTuple):
    """Among rows with weight, the number without a group, and of others without a label."""

    ungrouped_count: int = 0
    unlabeled_count: int = 0

    @classmethod
    def sum_counts(cls, parts: Iterable[MissingValueCounts]) -> MissingValueCounts:
        parts = list(parts)
        return cls(
            ungrouped_count=sum(part.ungrouped_count for part in parts),
            unlabeled_count=sum(part.unlabeled_count for part in parts),
        )

    def emit_warning(self, ungrouped_by_attribute: Sequence[tuple[Name, int]] = ()) -> None:
        """`ungrouped_by_attribute` has the row counts of attributes that are audited separately."""
        messages = []
        if self.ungrouped_count and len(ungrouped_by_attribute) > 1:
            counts = ", ".join(
                f"{attribute!r} in {format_row_count(row_count)}"
                for attribute, row_count in ungrouped_by_attribute
                if row_count
            )
            messages.append(
                f"sensitive_features has missing values: {counts}. A row is excluded only from the "
                "comparisons by the attributes that are missing in it."
            )
        elif self.ungrouped_count:
            messages.append(
                f"Excluded {format_row_count(self.ungrouped_count)} whose group is missing."
            )
        if self.unlabeled_count:
            verb = "has" if self.unlabeled_count == 1 else "have"
            messages.append(
                f"{format_row_count(self.unlabeled_count)} {verb} no label. Such rows are excluded "
                "from label-dependent computations and included in all others."
            )
        if messages:
            emit_warning(" ".join(messages), MissingValueWarning)
