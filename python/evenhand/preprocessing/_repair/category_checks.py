"""Checks for numbers stored as text in `fit`, and for unknown categories in `transform`."""

import re
from collections import Counter
from collections.abc import Iterable
from numbers import Number
from unicodedata import normalize

import numpy as np

from evenhand._data.table import Table
from evenhand._formatting import emit_warning, format_row_count, format_values
from evenhand._typing import Category, Column
from evenhand.exceptions import UnknownCategoryWarning
from evenhand.preprocessing._repair.schema import EncodedCategories, RepairSchema

_CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[¢-¥\u20a0-\u20c0]|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR|Rs\.?|kr\.?|zł)"
)
_SIGN = r"[-+\u2212]"
_DIGITS = r"(?:(?:\d{1,3}(?:[,.'\u2019 ]\d{2,3})*[,.'\u2019 ]\d{3}|\d+)(?:[.,]\d+)?|\.\d+)"
_AMOUNT = re.compile(
    rf"\(?{_SIGN}?(?:{_CURRENCY} ?)?[-(\u2212]?{_DIGITS}(?:[eE][-+]\d+)?"
    rf"(?: ?(?:%|{_CURRENCY}))?-?\)?"
)
#: Digits alone can be a code, such as a postcode.
_CODE = re.compile(r"-?\d+|\d+\+")
#: A few values of this form can be labels, such as "36 months".
_QUANTITY = re.compile(
    rf"{_SIGN}?(?:{_CURRENCY} ?)?{_DIGITS}(?: [^\W\d]\D*|[kKM]|(?!st|nd|rd|th)[a-z]{{2,3}})"
)
#: At least this many distinct integers, with a unit or beside a placeholder, are measurements.
_MIN_MEASUREMENT_COUNT = 10
#: The fraction of the distinct values that can be placeholders, such as "?" or "#DIV/0!".
_MAX_PLACEHOLDER_FRACTION = 0.25


def is_declared_categorical(column: Column) -> bool:
    """Whether the column has a categorical dtype of pandas, Polars or Arrow, rather than text."""
    dtype = column.dtype if hasattr(column, "dtype") else column.type
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def check_not_amounts(values: Iterable[Category], column_name: str) -> None:
    """Raise ValueError if the values of a text column are numbers that were not parsed."""
    forms = {value: _classify_value(value) for value in values if value is not None}
    counts = Counter(forms.values())
    if counts["text"] > max(_MAX_PLACEHOLDER_FRACTION * len(forms), 1 if len(forms) > 2 else 0):
        return
    measurement_count = counts["quantity"] + (counts["integer"] if counts["text"] else 0)
    if counts["amount"] or measurement_count >= _MIN_MEASUREMENT_COUNT:
        examples = [
            min((value for value in forms if forms[value] == form), key=str)
            for form in ("amount", "quantity", "integer", "text")
            if counts[form]
        ]
        raise ValueError(
            f"{column_name} holds numbers as text, such as {format_values(examples)}. Convert it "
            "to numbers, or give it a categorical dtype to repair it as unordered categories."
        )


def _classify_value(value: Category) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = normalize("NFKC", text).strip()
    if _CODE.fullmatch(text):
        return "text" if len(text) > 1 and text.startswith("0") else "integer"
    if _AMOUNT.fullmatch(text):
        return "amount"
    return "quantity" if _QUANTITY.fullmatch(text) else "text"


def check_known_categories(
    schema: RepairSchema, table: Table, columns: dict[int, EncodedCategories]
) -> None:
    """Raise ValueError for categories of another type than in fit, and warn of other new ones."""
    messages = []
    for feature_index, column in columns.items():
        categories = column.categories
        known = schema.categories[feature_index] or []
        if len(categories) == len(known):
            continue
        # A categorical dtype can list categories that no row has.
        counts = np.bincount(column.codes, minlength=len(categories))[len(known) :]
        unknown = [categories[len(known) + index] for index in np.flatnonzero(counts)]
        if unknown:
            column_name = table.describe_column(schema.feature_columns[feature_index])
            _check_category_types(unknown, known, column_name)
            messages.append(
                f"{column_name} has a category that fit did not see in "
                f"{format_row_count(int(counts.sum()))}: {format_values(unknown)}."
            )
    if messages:
        emit_warning(" ".join(messages), UnknownCategoryWarning)


def _check_category_types(unknown: list[Category], known: list[Category], column_name: str) -> None:
    known_by_type = {_get_comparable_type(value): value for value in known if value is not None}
    known_by_text = {str(value): value for value in known if value is not None}
    for value in unknown:
        if value is None or not known_by_type:
            continue
        example = known_by_text.get(str(value))
        if example is None and _get_comparable_type(value) in known_by_type:
            continue
        if example is None:
            example = next(iter(known_by_type.values()))
        raise ValueError(
            f"{column_name} has the category {value!r} of type {type(value).__name__}, but fit "
            f"saw type {type(example).__name__}, such as {example!r}. Convert the column to the "
            "type that it had in fit."
        )


def _get_comparable_type(value: Category) -> type:
    return Number if isinstance(value, Number) else type(value)
