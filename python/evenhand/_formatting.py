"""Formatting of error messages, and emission of warnings."""

import os
import warnings
from collections.abc import Sequence

from evenhand.exceptions import EvenhandWarning

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep
_MAX_LISTED_VALUES = 10


def format_values(values: Sequence[object]) -> str:
    """Return the first `values` as a comma-separated list, and the count of the others."""
    text = ", ".join(repr(value) for value in values[:_MAX_LISTED_VALUES])
    omitted_count = len(values) - _MAX_LISTED_VALUES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def emit_warning(message: str, category: type[EvenhandWarning]) -> None:
    """Warn at the first caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def format_row_count(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
