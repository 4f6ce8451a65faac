"""The pandas adapter. A column is a Series' NumPy, Arrow or extension array."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from evenhand._data.adapters._numpy import BlockSelection, ContainerAdapter, convert_to_numeric
from evenhand._data.category_values import convert_to_python_scalar
from evenhand._data.factorization import Factorization, factorize_array
from evenhand._typing import Array, Column, IndexArray, Name, TableLike


class PandasAdapter(ContainerAdapter):
    def get_column_names(self, data: TableLike) -> list[Name] | None:
        if not isinstance(data, pd.DataFrame):
            return None
        # Converting Arrow strings takes four times as long through pandas.
        is_arrow_backed = (
            getattr(data.columns.dtype, "storage", None) == "pyarrow" and not data.columns.hasnans
        )
        return (
            data.columns.array.__arrow_array__().to_pylist()
            if is_arrow_backed
            else data.columns.tolist()
        )

    def get_row_index(self, data: TableLike) -> pd.Index | None:
        return data.index if isinstance(data, pd.Series | pd.DataFrame) else None

    def convert_to_column(self, data: TableLike) -> Column | None:
        if isinstance(data, pd.Series):
            return _unwrap_array(data.array)
        if isinstance(data, pd.Index):
            return _unwrap_array(data.to_flat_index().array)
        return _unwrap_array(data) if isinstance(data, pd.api.extensions.ExtensionArray) else None

    def get_column(self, table: TableLike, column_index: int) -> Column:
        # The public API builds a Series per column, which takes as long as reading 20,000 rows.
        if hasattr(table, "_get_column_array"):
            return _unwrap_array(table._get_column_array(column_index))
        return _unwrap_array(table.iloc[:, column_index].array)

    def get_column_blocks(
        self, table: TableLike, column_indices: Sequence[int]
    ) -> BlockSelection | None:
        # pandas stores columns of one dtype in blocks, which have no public API.
        try:
            frame_blocks = [
                (block.values, block.mgr_locs.as_array.tolist()) for block in table._mgr.blocks
            ]
        except AttributeError:
            return None
        blocks = []
        included_indices: list[int] = []
        requested_indices = set(column_indices)
        for values, block_indices in frame_blocks:
            if not requested_indices.isdisjoint(block_indices):
                if type(values) is not np.ndarray or values.dtype.kind not in "fiub":
                    return None
                blocks.append([convert_to_numeric(values.T, "X")])
                included_indices += block_indices
        offset_by_index = {
            column_index: offset for offset, column_index in enumerate(included_indices)
        }
        return blocks, [offset_by_index[column_index] for column_index in column_indices]

    def select_columns(self, table: TableLike, column_indices: list[int]) -> TableLike:
        return table.take(column_indices, axis=1)

    def take_rows(self, data: TableLike, rows: IndexArray | slice) -> TableLike:
        return data[rows] if self.get_row_index(data) is None else data.iloc[rows]

    def is_categorical(self, column: Column) -> bool:
        return isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype)

    def get_ordered_categories(self, column: Column) -> list[object]:
        return column.categories.tolist() if getattr(column, "ordered", False) else []

    def get_chunks(self, column: Column) -> list[Array]:
        return [pd.Series(column, copy=False).to_numpy()]

    def to_lossless_array(self, column: Column) -> Array:
        return np.asarray(column.astype(object) if pd.isna(column).any() else column)

    def factorize(self, column: Column, limit: int) -> Factorization:
        if isinstance(column, pd.arrays.StringArray):
            return super().factorize(np.asarray(column), limit)
        codes = column.codes if isinstance(column, pd.Categorical) else column.factorize()[0]
        raw_codes, rows = factorize_array(codes, limit)
        if codes.dtype == np.int8:  # With few categories, `tolist` is faster than `take`.
            categories = [*column.categories.tolist(), None]
            return raw_codes, [convert_to_python_scalar(categories[codes[row]]) for row in rows]
        return raw_codes, [*map(convert_to_python_scalar, column.take(rows).tolist())]


def _unwrap_array(array: Column) -> Column:
    if type(array) is np.ndarray:
        return array
    if type(array) is pd.arrays.NumpyExtensionArray:
        return np.asarray(array)
    return array.__arrow_array__() if isinstance(array, pd.arrays.ArrowExtensionArray) else array


PANDAS_ADAPTER = PandasAdapter()
