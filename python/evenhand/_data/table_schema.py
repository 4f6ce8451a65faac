"""A table's column names, and the resolution of column ids to indices."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from numbers import Integral
from typing import Annotated, NamedTuple

import numpy as np

from evenhand._formatting import format_values
from evenhand._serialization.invariants import check_range, check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Name


class TableSchema(NamedTuple):
    """The names and the number of a table's columns."""

    names: list[Name] | None
    column_count: Annotated[int, SavedKey("width")]

    def check_invariants(self) -> None:
        check_range("width", self.column_count, 0, 2**31)
        if self.names is not None:
            require(
                len(self.names) == self.column_count, "names must have one item for each column"
            )
            check_unique("names", self.names)

    def get_column_id(self, column_index: int) -> Name:
        """Return the name of a column, or its index if the columns have no names."""
        return column_index if self.names is None else self.names[column_index]

    def find_column_indices(self, ids: object, name: str = "sensitive_feature_ids") -> list[int]:
        """Return the indices of the columns `ids`, the value of the parameter `name`.

        An integer id is a position, unless some column has an integer as its name.
        """
        if ids is None:
            return []
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            ids = [ids]
        elif iter(ids) is ids:
            raise TypeError(f"{name} must be a list: an iterator would be empty at the next fit.")
        names = self.names or []
        indices = range(self.column_count)
        keys = [*map(_get_lookup_key, ids)]
        non_string_types = set(map(type, names)) - {str}
        index_by_key = dict(
            zip(map(_get_lookup_key, names) if non_string_types else names, indices, strict=False)
        )
        has_integer_names = any(
            issubclass(name_type, Integral) for name_type in non_string_types - {bool}
        )
        if not has_integer_names and set(map(type, keys)) != {str}:  # A string is never a position.
            index_by_key.update(enumerate(indices))
        with suppress(KeyError, TypeError):
            return [*dict.fromkeys(map(index_by_key.__getitem__, keys))]
        if any(
            key.__hash__ is None or (type(key) is _BooleanName and key not in index_by_key)
            for key in keys
        ):
            raise TypeError(f"{name} must hold names or positions of columns; got {ids!r}.")
        unknown_ids = [key for key in keys if key not in index_by_key]
        available = format_values(names) if names else f"{self.column_count} feature(s), unnamed"
        raise ValueError(f"{name}: columns {unknown_ids} not found in X, which has {available}.")

    def get_other_indices(self, column_indices: Iterable[int]) -> list[int]:
        """Return the indices of all columns except `column_indices`."""
        return [*filterfalse(set(column_indices).__contains__, range(self.column_count))]


@lru_cache
def get_unnamed_schema(column_count: int) -> TableSchema:
    return TableSchema(names=None, column_count=column_count)


class _BooleanName(NamedTuple):
    """The column name True or False, which must not match the position 1 or 0."""

    value: bool


def _get_lookup_key(column_id: object) -> object:
    return (
        _BooleanName(value=bool(column_id))
        if type(column_id) is bool or type(column_id) is np.bool_
        else column_id
    )
