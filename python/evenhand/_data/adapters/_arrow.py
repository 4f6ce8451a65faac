"""The PyArrow adapter. A column is a NumPy view of null-free numbers, or a ChunkedArray."""

import importlib
import sys
from collections.abc import Sequence

import numpy as np

from evenhand._data.adapters._numpy import BlockSelection, ContainerAdapter, convert_to_numeric
from evenhand._data.category_values import convert_to_python_scalar
from evenhand._data.factorization import (
    Factorization,
    factorize_array,
    factorize_arrow_strings,
    factorize_pairs,
)
from evenhand._typing import Array, Column, IndexArray, Name, TableLike

_STRING_TYPES = ("string", "large_string", "string_view")


class ArrowAdapter(ContainerAdapter):
    def get_column_names(self, data: TableLike) -> list[Name] | None:
        return getattr(data, "column_names", None)

    def convert_to_column(self, data: TableLike) -> Column | None:
        arrow = sys.modules["pyarrow"]
        if isinstance(data, arrow.ChunkedArray):
            if data.num_chunks != 1:
                return _convert_encoding(data)
            data = data.chunk(0)
        if isinstance(data, (arrow.IntegerArray, arrow.FloatingPointArray)) and not data.null_count:
            return data.to_numpy()
        if isinstance(data, arrow.Array):
            return _convert_encoding(arrow.chunked_array([data]))
        return None

    def get_column(self, table: TableLike, column_index: int) -> Column:
        return self.convert_to_column(table.column(column_index))

    def get_column_blocks(
        self, table: TableLike, column_indices: Sequence[int]
    ) -> BlockSelection | None:
        blocks = []
        for column in map(table.columns.__getitem__, column_indices):
            if type(view := self.convert_to_column(column)) is not np.ndarray:
                return None
            blocks.append([convert_to_numeric(view, "X")])
        return blocks, range(len(blocks))

    def select_columns(self, table: TableLike, column_indices: list[int]) -> TableLike:
        return table.select(column_indices)

    def take_rows(self, data: TableLike, rows: IndexArray | slice) -> TableLike:
        if isinstance(rows, slice):
            return data[rows]
        try:
            return data.take(rows)
        except NotImplementedError:  # Arrow cannot take rows of a view or run-end encoded type.
            return _convert_for_take(data).take(rows)

    def get_dtype(self, column: Column) -> object:
        empty = self.convert_to_column(sys.modules["pyarrow"].nulls(0, column.type))
        return getattr(empty, "dtype", object)

    def is_categorical(self, column: Column) -> bool:
        return str(column.type) in _STRING_TYPES or hasattr(column.type, "index_type")

    def get_ordered_categories(self, column: Column) -> list[object]:
        chunks = column.chunks if getattr(column.type, "ordered", False) else []
        return max((chunk.dictionary for chunk in chunks), key=len).to_pylist() if chunks else []

    def get_chunks(self, column: Column) -> list[Array]:
        column = _decode_dictionary(column)
        has_long_chunks = 0 < column.num_chunks <= 1 + len(column) // self.MIN_CHUNK_LENGTH
        chunks = column.chunks if has_long_chunks else [_combine_chunks(column)]
        return [np.asarray(chunk) for chunk in chunks]

    def to_lossless_array(self, column: Column) -> Array:
        array = _combine_chunks(_decode_dictionary(column))
        # NumPy would get the storage of an extension type, such as the bytes of a UUID.
        if array.null_count or _is_extension(array.type):
            return np.fromiter(array.to_pylist(), object)
        return np.asarray(array)

    def export_arrow_strings(self, column: Column) -> TableLike | None:
        return (
            _wrap_in_table(_combine_chunks(column)) if str(column.type) in _STRING_TYPES else None
        )

    def factorize(self, column: Column, limit: int) -> Factorization:
        # Each chunk may have a different dictionary.
        array = _combine_chunks(column if column.num_chunks == 1 else _decode_dictionary(column))
        if array.type.num_fields:
            raise TypeError(f"its type is {array.type}")
        if str(array.type) in _STRING_TYPES:
            raw_codes, rows = factorize_arrow_strings(_wrap_in_table(array), limit)
        elif array.null_count or hasattr(array, "indices") or _is_extension(array.type):
            storage = array.storage if _is_extension(array.type) else array
            indices = storage.dictionary_encode().indices
            value_codes, _ = factorize_array(np.asarray(indices.fill_null(0)), limit)
            raw_codes, rows = factorize_pairs(value_codes, np.asarray(indices.is_null()), 2, limit)
        else:
            raw_codes, rows = factorize_array(np.asarray(array), limit)
        return raw_codes, [convert_to_python_scalar(array[row].as_py()) for row in rows]


def _is_extension(data_type: Column) -> bool:
    return hasattr(data_type, "storage_type")


def _convert_encoding(column: Column) -> Column:
    """Return an equal column, in a type that Arrow's ``cast``, ``take`` and hashing support."""
    arrow = sys.modules["pyarrow"]
    if arrow.types.is_run_end_encoded(column.type):
        return _convert_encoding(importlib.import_module("pyarrow.compute").run_end_decode(column))
    if not hasattr(column.type, "index_type"):
        supported_type = _get_supported_type(column.type, keep_string_view=True)
        return column if supported_type is None else column.cast(supported_type)
    if (value_type := _get_supported_type(column.type.value_type, keep_string_view=False)) is None:
        return column
    return column.cast(arrow.dictionary(column.type.index_type, value_type, column.type.ordered))


def _get_supported_type(data_type: Column, *, keep_string_view: bool) -> Column | None:
    """Return None if `data_type` is supported already."""
    arrow = sys.modules["pyarrow"]
    if arrow.types.is_decimal32(data_type) or arrow.types.is_decimal64(data_type):
        return arrow.decimal128(data_type.precision, data_type.scale)
    if arrow.types.is_float16(data_type):
        return arrow.float64()
    if arrow.types.is_binary_view(data_type):
        return arrow.large_binary()
    if arrow.types.is_string_view(data_type) and not keep_string_view:
        return arrow.large_string()
    return None


def _convert_for_take(data: TableLike) -> TableLike:
    if hasattr(data, "column_names"):
        columns = [_convert_for_take(column) for column in data.columns]
        return sys.modules["pyarrow"].table(columns, names=data.column_names)
    column = _convert_encoding(data)
    return column.cast("large_string") if str(column.type) == "string_view" else column


def _wrap_in_table(array: Column) -> TableLike:
    return sys.modules["pyarrow"].table({"": array})


def _decode_dictionary(column: Column) -> Column:
    return column.cast(column.type.value_type) if hasattr(column.type, "index_type") else column


def _combine_chunks(column: Column) -> Column:
    if column.num_chunks == 1:
        return column.chunk(0)
    if str(column.type) == "string":  # The combined strings may exceed 2 GB.
        column = column.cast("large_string")
    return column.combine_chunks()


ARROW_ADAPTER = ArrowAdapter()
