"""Conversion and normalization of a single group, label or category."""

import unicodedata
from decimal import Decimal
from enum import Enum
from fractions import Fraction

import numpy as np
import pandas as pd

from evenhand._typing import Category

#: The code of a missing value.
MISSING_CODE = 2**32 - 1

#: Whitespace, and the zero-width characters that files and web forms often contain.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u2060\ufeff"


class TooManyCategoriesError(ValueError):
    def __init__(self, name: str = "", limit: int = 0) -> None:
        super().__init__(name, limit)

    def __str__(self) -> str:
        name, limit = self.args
        return (
            f"{name} has more than {limit:,} distinct values, which is the limit. "
            "The column may be continuous: if so, bin its values."
        )


def convert_to_python_scalar(value: object) -> Category:
    """Return `value` as a Python scalar, or None for any representation of a missing value."""
    if type(value) is int or type(value) is bool or value is None:
        return value
    if type(value) is str:
        return value if value.strip(_PADDING) else None
    if type(value) is float:
        return value + 0.0 if value == value else None  # -0.0 becomes 0.0
    if isinstance(value, tuple):
        parts = tuple(map(convert_to_python_scalar, value))
        return None if None in parts else parts
    if isinstance(value, np.datetime64 | np.timedelta64):
        return convert_to_python_scalar(pd.Series([value]).iloc[0])
    if isinstance(value, np.generic):
        return convert_to_python_scalar(
            float(value) if isinstance(value, np.floating) else value.item()
        )
    if value is pd.NA or value is np.ma.masked:
        return None
    if hasattr(value, "as_py"):  # An Arrow scalar.
        return convert_to_python_scalar(value.as_py())
    if getattr(value, "shape", None) == ():  # A tensor, which may hash by identity.
        return convert_to_python_scalar(
            value.item() if hasattr(value, "item") else np.asarray(value).item()
        )
    if isinstance(value, complex):
        raise ValueError(f"Complex data not supported: found {value}.")
    if type(value).__eq__ is object.__eq__ and not isinstance(value, Enum):
        raise TypeError(f"{value!r} is compared by identity, not by value.")
    hash(value)
    return None if value != value or (isinstance(value, bytes) and not value.strip()) else value


def normalize_category(value: Category) -> Category:
    """Return a Python scalar with its text stripped of whitespace, and in Unicode form NFKC."""
    if type(value) is str:
        return unicodedata.normalize("NFKC", value).strip(_PADDING)
    if type(value) is tuple:
        return tuple(map(normalize_category, value))
    return value.strip() if type(value) is bytes else value


def strip_padding(text: str) -> str:
    return text.strip(_PADDING)


def is_normalized(value: Category) -> bool:
    """Return whether all text in `value` is in Unicode's form NFKC."""
    if type(value) is tuple:
        return all(map(is_normalized, value))
    return type(value) is not str or unicodedata.is_normalized("NFKC", value)


def is_fractional(value: Category) -> bool:
    if type(value) in (int, str):  # The check for a Fraction is slow.
        return False
    return isinstance(value, float | Decimal | Fraction) and not float(value).is_integer()


def check_category_parameter(value: object, name: str) -> Category:
    """Return the group or label in the parameter `name` as a Python scalar, or raise TypeError."""
    try:
        return convert_to_python_scalar(value)
    except TypeError, ValueError:
        raise TypeError(f"{name} must be a string, a number or a boolean; got {value!r}.") from None
