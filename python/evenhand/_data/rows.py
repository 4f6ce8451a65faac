"""Counting, selecting and aligning the rows of any container."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from evenhand._data.adapters import get_adapter
from evenhand._typing import IndexArray, TableLike


def is_mapping(data: TableLike) -> bool:
    # A sparse matrix may be a dict.
    return not hasattr(data, "shape") and isinstance(data, Mapping)


def is_record(data: TableLike) -> bool:
    """Return whether `data` is one row, as a dict of scalars."""
    return is_mapping(data) and all(map(pd.api.types.is_scalar, data.values()))


def is_frame(data: TableLike) -> bool:
    return get_adapter(data).get_column_names(data) is not None


def take_row_subset(data: TableLike, rows: IndexArray | slice) -> TableLike:
    if type(data) is dict:
        return {name: take_row_subset(column, rows) for name, column in data.items()}
    return get_adapter(data).take_rows(data, rows)


def count_rows(data: TableLike) -> int:
    if shape := getattr(data, "shape", None):
        return shape[0]
    if type(data) is dict and data:
        return 1 if is_record(data) else count_rows(next(iter(data.values())))
    try:
        return len(data if hasattr(data, "__len__") else np.asarray(data))
    except TypeError:
        raise TypeError(f"X must hold one entry per row; got {type(data).__name__}.") from None


def check_aligned_rows(names: Sequence[str], inputs: Sequence[TableLike]) -> int:
    """Return the row count of `inputs`. Raise ValueError unless they align by position."""
    first_name = ""
    expected_count = -1
    indexes: list[tuple[str, pd.Index]] = []
    for name, data in zip(names, inputs, strict=True):
        if data is None:
            continue
        for part in data.values() if type(data) is dict and not is_record(data) else (data,):
            actual_count = count_rows(part)
            if expected_count < 0:
                first_name = name
                expected_count = actual_count
            elif actual_count != expected_count:
                raise ValueError(
                    f"Inconsistent numbers of samples: {first_name} has {expected_count:,} rows, "
                    f"but {name} has {actual_count:,}."
                )
            if (
                type(part) is not np.ndarray
                and (index := get_adapter(part).get_row_index(part)) is not None
            ):
                _check_index_order(name, index, indexes)
    return expected_count


def _check_index_order(
    name: str, index: pd.Index, earlier_indexes: list[tuple[str, pd.Index]]
) -> None:
    if any(index.equals(other) for _, other in earlier_indexes):
        return
    for other_name, other in earlier_indexes:
        if index.nlevels == other.nlevels and index.isin(other).all() and other.isin(index).all():
            raise build_order_error(f"{other_name} and {name}")
    earlier_indexes.append((name, index))


def build_order_error(input_names: str) -> ValueError:
    return ValueError(
        f"{input_names} have the same index labels in different orders, so their alignment is "
        "ambiguous. Reindex to align them by label, or pass arrays to align them by position."
    )
