"""A matrix or data frame, with uniform access to its columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenhand import _evenhand as core
from evenhand._data.adapters import (
    ContainerAdapter,
    convert_to_array,
    convert_to_numeric,
    get_adapter,
)
from evenhand._data.numeric import NumericView, read_floats, read_numeric_chunks
from evenhand._data.rows import check_aligned_rows, is_frame, is_mapping, is_record
from evenhand._data.table_schema import TableSchema, get_unnamed_schema
from evenhand._typing import Array, Column, FloatArray, Name, TableLike


@dataclass(slots=True, init=False, repr=False, eq=False)
class Table:
    """A matrix or a data frame. Columns are converted only on access."""

    data: TableLike
    schema: TableSchema
    row_count: int
    _adapter: ContainerAdapter

    def __init__(self, data: TableLike, name: str = "X") -> None:
        data, names = (data, None) if type(data) is np.ndarray else _read_column_names(data, name)
        if len(shape := data.shape) != 2:
            raise ValueError(
                f"{name} must be a table with rows of equal length, but has the shape {shape}."
                " Reshape your data: reshape(-1, 1) for one column, or reshape(1, -1) for one row."
            )
        self.data = data
        self.row_count = shape[0]
        self.schema = (
            get_unnamed_schema(shape[1])
            if names is None
            else TableSchema(names=names, column_count=shape[1])
        )
        self._adapter = get_adapter(data)

    def get_column(self, column_index: int) -> Column:
        return self._adapter.get_column(self.data, column_index)

    def is_categorical(self, column_index: int) -> bool:
        return get_adapter(column := self.get_column(column_index)).is_categorical(column)

    def describe_column(self, column_index: int) -> str:
        return f"Column {self.schema.get_column_id(column_index)!r} of X"

    def select_columns(self, column_indices: list[int]) -> TableLike:
        """Return the given columns, in the caller's container type."""
        if column_indices == list(range(self.schema.column_count)):
            return self.data
        return self._adapter.select_columns(self.data, column_indices)

    def get_numeric_view(self, column_indices: Sequence[int]) -> NumericView:
        """Return the given columns as the core reads them, without a copy if possible."""
        if type(data := self.data) is np.ndarray and data.dtype.kind in "fiub":
            column_blocks = [[convert_to_numeric(data, "X")]]
            columns = column_indices
            return NumericView(self.row_count, column_blocks, columns)
        if selection := self._adapter.get_column_blocks(data, column_indices):
            blocks, block_indices = selection
            return NumericView(
                row_count=self.row_count, column_blocks=blocks, columns=block_indices
            )
        blocks = [self._read_chunks(column_index) for column_index in column_indices]
        return NumericView(
            row_count=self.row_count, column_blocks=blocks, columns=range(len(column_indices))
        )

    def copy_to_matrix(self, column_indices: Sequence[int]) -> FloatArray:
        """Return a float64 copy of the given columns. Raise ValueError unless all are finite."""
        matrix = np.empty((self.row_count, len(column_indices)))
        try:
            core.copy_table(self.get_numeric_view(column_indices), matrix)
        except core.NonFiniteError:
            raise self.build_non_finite_error(column_indices) from None
        return matrix

    def _read_chunks(self, column_index: int) -> list[Array]:
        return read_numeric_chunks(
            self.get_column(column_index), self.describe_column(column_index)
        )

    def check_not_empty(self, require_rows: bool = True) -> None:
        if self.schema.column_count == 0 or (require_rows and self.row_count == 0):
            unit = "sample" if self.schema.column_count else "feature"
            raise ValueError(
                f"X has 0 {unit}(s) (shape={self.data.shape}) while a minimum of 1 is required."
            )

    def build_non_finite_error(self, column_indices: Sequence[int]) -> ValueError:
        """Return an error that names the column for which the core raised NonFiniteError."""
        max_magnitudes = {}
        for column_index in column_indices:
            values = read_floats(self.get_column(column_index), self.describe_column(column_index))
            if (non_finite_rows := np.flatnonzero(~np.isfinite(values))).size:
                cause = (
                    "NaN or a missing value" if np.isnan(values[non_finite_rows[0]]) else "infinity"
                )
                return ValueError(
                    f"{self.describe_column(column_index)} contains {cause}, "
                    f"first in row {non_finite_rows[0]}."
                )
            max_magnitudes[column_index] = np.abs(values).max(initial=0)
        largest = self.describe_column(max(max_magnitudes, key=max_magnitudes.__getitem__))
        return ValueError(f"{largest} is too large in scale to compute with. Rescale it.")


def _read_column_names(data: TableLike, name: str) -> tuple[TableLike, list[Name] | None]:
    """Return a data frame and its column names, or an array and None."""
    if (names := get_adapter(data).get_column_names(data)) is None:
        if is_mapping(data):
            return _read_column_names(_convert_mapping(data, name), name)
        if (column := get_adapter(data).convert_to_column(data)) is not None:
            data = get_adapter(column).to_lossless_array(
                column
            )  # NumPy cannot convert every type itself.
        return convert_to_array(data, name), None
    if len(set(names)) < len(names):
        duplicate_name = Counter(names).most_common(1)[0][0]
        raise ValueError(f"{name} has more than one column named {duplicate_name!r}.")
    return data, names


def _convert_mapping(data: Mapping[Name, TableLike], name: str) -> pd.DataFrame:
    """Return one record, or a dict of columns, as a frame. Columns are aligned by position."""
    if is_record(data):
        return pd.DataFrame([data])
    names = [f"{name}[{key!r}]" for key in data]
    columns = dict(zip(data, map(_convert_vector, data.values(), names, strict=True), strict=True))
    check_aligned_rows(names, list(data.values()))
    indexes = (get_adapter(column).get_row_index(column) for column in data.values())
    frame = pd.DataFrame(columns)
    return frame.set_axis(next((index for index in indexes if index is not None), frame.index))


def _convert_vector(data: TableLike, name: str) -> pd.Series:
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data).reset_index(drop=True)
    if is_frame(data):
        raise ValueError(f"{name} must hold one value per row; got a {type(data).__name__}.")
    column = get_adapter(data).convert_to_column(data)
    array = (
        convert_to_array(data, name)
        if column is None
        else get_adapter(column).to_lossless_array(column)
    )
    if array.ndim != 1 or array.dtype.kind == "V":
        raise ValueError(f"{name} must hold one value per row; got the shape {array.shape}.")
    # pandas would convert a huge integer to a float, and overflow.
    with suppress(OverflowError):
        return pd.Series(array, copy=False).infer_objects()
    return pd.Series(array, dtype=object)
