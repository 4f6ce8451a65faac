"""The pre-processors' warning about rows whose group is missing."""

import numpy as np

from evenhand._formatting import emit_warning, format_row_count
from evenhand._typing import FloatArray, Mask
from evenhand.exceptions import MissingValueWarning


def count_weighted_rows(mask: Mask | None, weights: FloatArray | None) -> int:
    """Count the rows in `mask` whose weight is not 0. None selects no row."""
    if mask is None:
        return 0
    return int(np.count_nonzero(mask if weights is None else weights[mask]))


def warn_missing_groups(row_count: int, treatment: str) -> None:
    """Warn unless `row_count` is 0. `treatment` completes the sentence "Such rows ..."."""
    if row_count:
        emit_warning(
            f"The group is missing in {format_row_count(row_count)}. Such rows {treatment}.",
            MissingValueWarning,
        )
