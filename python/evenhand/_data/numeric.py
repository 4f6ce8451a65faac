"""Numeric columns in the forms that the core reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evenhand._data.adapters import convert_to_numeric, get_adapter
from evenhand._typing import Array, Column, FloatArray

_FLOAT64 = np.dtype(np.float64)


@dataclass(slots=True)
class NumericView:
    """A selection of numeric columns, as the core reads them."""

    row_count: int
    #: Column blocks, from left to right. Each is a list of row chunks, from top to bottom.
    column_blocks: list[list[Array]]
    #: The selected columns, as indices into the columns of all blocks.
    columns: Sequence[int]

    def allocate_output(self, column_count: int) -> Array:
        """Allocate an output in the input's memory order, as float32 if the input is float32."""
        order: Literal["C", "F"]
        if len(blocks := self.column_blocks) == 1 and (matrix := blocks[0][0]).ndim == 2:
            row_stride, column_stride = matrix.strides
            order = "F" if abs(row_stride) < abs(column_stride) else "C"
            dtype = matrix.dtype
        else:
            order = "F"
            dtype = _find_common_dtype(blocks)
        return np.empty((self.row_count, column_count), "f" if dtype.char == "f" else "d", order)


def _find_common_dtype(blocks: list[list[Array]]) -> np.dtype[np.generic]:
    if blocks and blocks[0][0].dtype is _FLOAT64:  # No other type could widen it.
        return _FLOAT64
    return np.result_type(np.uint8, *{chunk.dtype for block in blocks for chunk in block})


def read_numeric_chunks(column: Column, name: str) -> list[Array]:
    """Return a numeric column as row chunks, copied only if necessary. Missing values are NaN."""
    chunks = [convert_to_numeric(chunk, name) for chunk in get_adapter(column).get_chunks(column)]
    if chunks[0].ndim != 1:
        raise ValueError(f"{name} must hold one number per row.")
    return chunks


def read_floats(column: Column, name: str) -> FloatArray:
    """Return a numeric column as one contiguous float64 vector."""
    if type(column) is np.ndarray and column.dtype is _FLOAT64 and column.flags.carray:
        return column
    chunks = read_numeric_chunks(column, name)
    return np.ascontiguousarray(chunks[0] if len(chunks) == 1 else np.concatenate(chunks), float)
