"""The encoding of sensitive columns after fit, and checks of stored columns and categories."""

from collections.abc import Sequence

from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS, CategoryCodes, factorize_columns
from evenhand._data.category_index import find_category_indices
from evenhand._data.category_values import MISSING_CODE
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._formatting import format_values
from evenhand._serialization.invariants import check_indices, check_unique
from evenhand._serialization.schema import require
from evenhand._typing import Category


def check_column_indices(name: str, indices: list[int], table_schema: TableSchema) -> None:
    """Check that stored indices refer to distinct columns."""
    check_indices(name, indices, table_schema.column_count)
    check_unique(name, indices)


def check_categories(name: str, values: Sequence[Category], max_count: int) -> None:
    """Check a stored list of groups or categories."""
    require(0 < len(values) <= max_count, f"{name} must have from 1 to {max_count:,} items")
    check_unique(name, values)


def describe_columns(table: Table, column_indices: Sequence[int]) -> str:
    """Return the name of a column, or of a combination of columns, for error messages."""
    if len(column_indices) == 1:
        return table.describe_column(column_indices[0])
    labels = [table.schema.get_column_id(index) for index in column_indices]
    return f"The combination of the columns {format_values(labels)} of X"


def encode_sensitive_columns(
    table: Table, column_indices: Sequence[int], known_values: list[Category], noun: str
) -> CategoryCodes:
    """Encode each row's combination of the columns as its index in `known_values`.

    Raise ValueError for any other value. The message calls the values `noun`, such as "groups".
    """
    name = describe_columns(table, column_indices)
    raw_codes, values = factorize_columns(
        [*map(table.get_column, column_indices)], name, MAX_ESTIMATOR_GROUPS
    )
    code_map = find_category_indices(values, known_values)
    if MISSING_CODE in code_map:
        unknown_values = dict.fromkeys(
            value for value, code in zip(values, code_map, strict=True) if code == MISSING_CODE
        )
        message = (
            f"{name} has the unknown {noun} {format_values(list(unknown_values))}; "
            f"fit saw {format_values(known_values)}."
        )
        if None in unknown_values or None in known_values:
            message += " (None denotes a missing value.)"
        raise ValueError(message)
    return CategoryCodes(raw=raw_codes, map=code_map, category_count=len(known_values))
