"""Assigning equal codes to equal values. The core is 3 to 21 times as fast as pandas."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenhand import _evenhand as core
from evenhand._data.category_values import TooManyCategoriesError, convert_to_python_scalar
from evenhand._typing import Array, Category, TableLike

type RawCodes = NDArray[np.uint8] | NDArray[np.uint32]
#: The code of each row, and the index of a representative row for each code.
type RowFactorization = tuple[RawCodes, list[int]]
#: The code of each row, and the Python scalar of each code. Values may repeat.
type Factorization = tuple[RawCodes, list[Category]]
_UINT8 = np.dtype(np.uint8)
_UINT32 = np.dtype(np.uint32)


def factorize_array(array: Array, limit: int) -> RowFactorization:
    """Factorize `array`. Raise `TooManyCategoriesError` if it needs more than `limit` codes."""
    if array.dtype.kind in "OT":
        # A field of packed records is not aligned.
        objects = np.require(array, object, "A")
        return _run_kernel(
            partial(core.factorize_objects, objects, convert_to_python_scalar),
            len(array),
            limit,
            [_UINT32],
        )
    if array.dtype.char in "gV" or array.itemsize == 0:  # Equal values can have different bytes.
        return factorize_array(array.astype(float if array.dtype.char == "g" else object), limit)
    data = np.ascontiguousarray(array).view(_UINT8)
    return _run_kernel(partial(core.factorize_records, data, array.itemsize), len(array), limit)


def factorize_arrow_strings(table: TableLike, limit: int) -> RowFactorization:
    """Factorize the result of an adapter's `export_arrow_strings`."""
    return _run_kernel(partial(core.factorize_arrow_strings, table), len(table), limit)


def factorize_pairs(
    first_codes: RawCodes, second_codes: Array, second_code_count: int, limit: int
) -> RowFactorization:
    """Factorize the combinations of two code arrays."""
    pairs: Array = np.multiply(
        first_codes, second_code_count, dtype=np.uint32 if first_codes.itemsize == 1 else np.uint64
    )
    pairs += second_codes
    return factorize_array(pairs, limit)


def _run_kernel(
    kernel: Callable[[RawCodes, int], list[int] | None],
    row_count: int,
    limit: int,
    dtypes: Sequence[DTypeLike] = (_UINT8, _UINT32),
) -> RowFactorization:
    """Run `kernel` with the narrowest of `dtypes` that can hold the codes."""
    for dtype in dtypes:
        raw_codes: RawCodes = np.empty(row_count, dtype)
        if (representative_rows := kernel(raw_codes, limit) if row_count else []) is not None:
            return raw_codes, representative_rows
    raise TooManyCategoriesError
