"""The Polars adapter. A column is a NumPy view of null-free numbers, or a Series.

Column names are never passed back to Polars, which would read "^a$" as a pattern.
"""

import sys
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from evenhand._data.adapters._numpy import BlockSelection, ContainerAdapter
from evenhand._data.category_values import convert_to_python_scalar
from evenhand._data.factorization import (
    Factorization,
    factorize_array,
    factorize_arrow_strings,
    factorize_pairs,
)
from evenhand._typing import Array, Column, Name, TableLike

#: Types without a NumPy equivalent.
_INT128_TYPES = ("Int128", "UInt128")
_VIEWABLE_TYPES = frozenset(
    {"Float32", "Float64"} | {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
)


class _NativeSeries(Protocol):
    """The private Rust object behind a Polars Series."""

    def dtype(self) -> object: ...

    def has_nulls(self) -> bool: ...

    def to_numpy_view(self) -> Array | None: ...


class PolarsAdapter(ContainerAdapter):
    def get_column_names(self, data: TableLike) -> list[Name] | None:
        if hasattr(type(data), "collect"):
            raise TypeError("A Polars LazyFrame has no rows yet. Call its collect() first.")
        return getattr(data, "columns", None)

    def convert_to_column(self, data: TableLike) -> Column | None:
        if not isinstance(data, sys.modules["polars"].Series):
            return None
        return data if (view := _get_numpy_view(getattr(data, "_s", None))) is None else view

    def get_column(self, table: TableLike, column_index: int) -> Column:
        return self.convert_to_column(table.to_series(column_index))

    def get_column_blocks(
        self, table: TableLike, column_indices: Sequence[int]
    ) -> BlockSelection | None:
        if not hasattr(table, "_df"):
            return None
        columns = table._df.get_columns()
        blocks = []
        for column_index in column_indices:
            if (view := _get_numpy_view(columns[column_index])) is None:
                return None
            blocks.append([view])
        return blocks, range(len(blocks))

    def select_columns(self, table: TableLike, column_indices: list[int]) -> TableLike:
        return sys.modules["polars"].DataFrame([table.to_series(index) for index in column_indices])

    def get_dtype(self, column: Column) -> object:
        return column.clear().to_numpy().dtype if _has_numpy_dtype(column) else object

    def is_categorical(self, column: Column) -> bool:
        return _get_type_name(column) in ("String", "Categorical", "Enum")

    def get_ordered_categories(self, column: Column) -> list[object]:
        return column.dtype.categories.to_list() if _get_type_name(column) == "Enum" else []

    def get_chunks(self, column: Column) -> list[Array]:
        chunk_count = column.n_chunks()
        if _get_type_name(column) in _INT128_TYPES or column.has_nulls():
            column = column.alias("")
            chunks = [column.cast(float) if _get_type_name(column) in _INT128_TYPES else column]
        elif 1 < chunk_count <= 1 + len(column) // self.MIN_CHUNK_LENGTH:
            chunks = column.get_chunks()
        else:
            chunks = [column]
        return [chunk.to_numpy() for chunk in chunks]

    def to_lossless_array(self, column: Column) -> Array:
        if column.has_nulls() or _get_type_name(column) in _INT128_TYPES:
            return np.fromiter(column.to_list(), object, len(column))
        return column.to_numpy()

    def export_arrow_strings(self, column: Column) -> TableLike | None:
        return column.alias("").rechunk().to_frame() if _get_type_name(column) == "String" else None

    def factorize(self, column: Column, limit: int) -> Factorization:
        column = column.alias("")
        type_name = _get_type_name(column)
        if (text := self.export_arrow_strings(column)) is not None:
            raw_codes, rows = factorize_arrow_strings(text, limit)
        elif not _has_numpy_dtype(
            physical := column if type_name == "Boolean" else column.to_physical()
        ):
            return super().factorize(np.fromiter(column.to_list(), object, len(column)), limit)
        elif column.has_nulls():
            value_codes, _ = factorize_array(physical.fill_null(strategy="zero").to_numpy(), limit)
            raw_codes, rows = factorize_pairs(value_codes, column.is_null().to_numpy(), 2, limit)
        else:
            raw_codes, rows = factorize_array(physical.to_numpy(), limit)
        return raw_codes, [convert_to_python_scalar(column.item(row)) for row in rows]


def _get_numpy_view(series: _NativeSeries | None) -> Array | None:
    """Return a zero-copy view of `series` that the core reads, or None if there is none.

    Reading 20 columns through the public API takes as long as the rest of a call on 1,000 rows.
    """
    if series is None:
        return None
    try:
        # A view would show null as 0, and may panic on another type.
        is_viewable = type(series.dtype()).__name__ in _VIEWABLE_TYPES and not series.has_nulls()
        return series.to_numpy_view() if is_viewable else None
    except AttributeError:
        return None


def _get_type_name(column: Column) -> str:
    return type(column.dtype).__name__


def _has_numpy_dtype(column: Column) -> bool:
    type_name = _get_type_name(column)
    return type_name not in _INT128_TYPES and (column.dtype.is_numeric() or type_name == "Boolean")


POLARS_ADAPTER = PolarsAdapter()
