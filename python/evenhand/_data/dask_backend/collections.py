"""Properties of a Dask collection that are known without computing it."""

from collections.abc import Sequence

import numpy as np

from evenhand._typing import TableLike


def is_lazy(data: TableLike) -> bool:
    if data is None or type(data) is np.ndarray:
        return False
    if type(data) is dict:
        return any(map(is_lazy, data.values()))
    return hasattr(type(data), "__dask_graph__") and type(data).__module__.startswith("dask")


def is_array(data: TableLike) -> bool:
    return hasattr(type(data), "chunks")  # A frame may have a column of that name.


def is_lazy_frame(data: TableLike) -> bool:
    """Return whether `data` is a Dask DataFrame, Series or Index."""
    return type(data) is not dict and is_lazy(data) and not is_array(data)


def has_rows(data: TableLike) -> bool:
    """Return False for an input that is None or names a column of X."""
    return not (data is None or isinstance(data, str | int))


def flatten_inputs(inputs: Sequence[TableLike]) -> list[TableLike]:
    """Return the inputs that have rows, with each dict replaced by its values."""
    leaves = [leaf for data in inputs for leaf in (data.values() if type(data) is dict else [data])]
    return [leaf for leaf in leaves if has_rows(leaf)]


def get_first_lazy(inputs: Sequence[TableLike]) -> TableLike:
    return next(filter(is_lazy, flatten_inputs(inputs)))


def get_known_sizes(data: TableLike) -> list[int] | None:
    """Return the row count of each partition, if it is known."""
    return list(data.chunks[0]) if is_array(data) and not np.isnan(data.shape[0]) else None


def get_meta(data: TableLike) -> TableLike:
    """Return an in-memory value with the columns and dtypes of `data`."""
    if not is_lazy(data):
        return data
    if type(data) is dict:
        return {name: get_meta(column) for name, column in data.items()}
    if not is_array(data):
        return data._meta
    if np.isnan(data.shape[1:]).any():
        data = data.copy().compute_chunk_sizes()
    return np.empty((0, *data.shape[1:]), data.dtype)


def select_columns(table: TableLike, column_indices: list[int]) -> TableLike:
    return table[:, column_indices] if is_array(table) else table.iloc[:, column_indices]
