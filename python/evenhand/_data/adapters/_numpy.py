"""The adapter for NumPy arrays and sequences, which is the base class of the other adapters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse

from evenhand._data.category_values import convert_to_python_scalar
from evenhand._data.factorization import Factorization, RowFactorization, factorize_array
from evenhand._typing import Array, Column, IndexArray, Name, TableLike

#: The dtypes that the core reads without conversion.
_CORE_DTYPES = frozenset(np.dtype(code) for code in "dfbhilqBHILQ")
#: By row count. A short column is not factorized: each row gets a separate code.
_IDENTITY_FACTORIZATIONS: list[RowFactorization] = [
    (np.arange(size, dtype=np.uint8), [*range(size)]) for size in range(17)
]

#: Column blocks, each a list of one chunk, and the indices of the requested columns in them.
type BlockSelection = tuple[list[list[Array]], Sequence[int]]


class ContainerAdapter:
    """Uniform access to the tables and vectors of one library."""

    #: Concatenating shorter chunks is faster than passing them to the core separately.
    MIN_CHUNK_LENGTH = 8192

    def get_column_names(self, data: TableLike) -> list[Name] | None:
        """Return the column names, or None if `data` is not a data frame."""
        return None

    def get_row_index(self, data: TableLike) -> pd.Index | None:
        """Return the row labels, or None if `data` has none."""
        return None

    def convert_to_column(self, data: TableLike) -> Column | None:
        """Return `data` as a column, or None if it is not a vector of this library."""
        return None

    def get_column(self, table: TableLike, column_index: int) -> Column:
        return table[:, column_index]

    def get_column_blocks(
        self, table: TableLike, column_indices: Sequence[int]
    ) -> BlockSelection | None:
        """Return the columns as blocks, or None if that is no faster than one at a time."""
        return None

    def select_columns(self, table: TableLike, column_indices: list[int]) -> TableLike:
        return table[:, column_indices]

    def take_rows(self, data: TableLike, rows: IndexArray | slice) -> TableLike:
        """Return the given rows of a column, or of any X that a model accepts."""
        if scipy.sparse.issparse(data):
            return data.tocsr()[rows]
        if isinstance(data, list | tuple) and not isinstance(rows, slice):
            return [data[row] for row in rows]
        return data[rows]

    def get_dtype(self, column: Column) -> object:
        """Return the NumPy dtype of a numeric column, regardless of nulls and chunks."""
        return column.dtype

    def is_categorical(self, column: Column) -> bool:
        """Return whether `column` holds strings or has a categorical dtype."""
        kind = column.dtype.kind
        return _find_first_string(column) is not None if kind == "O" else kind in "UST"

    def get_ordered_categories(self, column: Column) -> list[object]:
        """Return the categories of an ordered categorical column, and else an empty list."""
        return []

    def get_chunks(self, column: Column) -> list[Array]:
        """Return `column` as arrays, copied only if necessary. Nulls may become NaN."""
        return [column]

    def to_lossless_array(self, column: Column) -> Array:
        """Return `column` as one array, without casting values to represent nulls."""
        return column

    def export_arrow_strings(self, column: Column) -> TableLike | None:
        """Return a table that exports an Arrow string column as one chunk, and else None."""
        return None

    def factorize(self, column: Column, limit: int) -> Factorization:
        if (row_count := len(column)) < len(_IDENTITY_FACTORIZATIONS):
            raw_codes, rows = _IDENTITY_FACTORIZATIONS[row_count]
        else:
            raw_codes, rows = factorize_array(column, limit)
        if (kind := column.dtype.kind) in "biu":  # `item` returns a Python scalar.
            return raw_codes, [*map(column.item, rows)]
        return raw_codes, [
            *map(
                convert_to_python_scalar,
                map(column.__getitem__ if kind in "mM" else column.item, rows),
            )
        ]


NUMPY_ADAPTER = ContainerAdapter()


def convert_to_array(data: TableLike, name: str) -> Array:
    """Return `data` as an ndarray, without coercing its values to a common type."""
    if type(data) is np.ndarray:
        return data
    if scipy.sparse.issparse(data):
        raise TypeError(f"{name} is sparse, but dense data is required. Use toarray().")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return np.where(data.mask, None, data.data.astype(object))  # type: ignore[call-overload]
    if isinstance(data, list | tuple):
        first = data[0] if data else None
        is_nested = isinstance(first, list | tuple) or getattr(first, "ndim", 0) > 0
        return np.array(data, dtype=object) if is_nested else np.fromiter(data, object, len(data))
    return np.asarray(data)


def convert_to_numeric(array: Array, name: str) -> Array:
    """Return `array` in a real dtype that the core reads. Missing values become NaN."""
    if array.dtype in _CORE_DTYPES:
        return array if array.flags.aligned else array.copy(order="K")
    kind = array.dtype.kind
    if kind == "b":
        byte_values = array.view(np.uint8)  # Any nonzero byte is true.
        return byte_values if byte_values.max(initial=0) <= 1 else np.minimum(byte_values, 1)
    if kind in "iuf":
        native_dtype = array.dtype.newbyteorder("=")
        with np.errstate(over="ignore"):
            return array.astype(native_dtype if native_dtype in _CORE_DTYPES else np.float64)
    if kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if kind not in "OUST":
        raise ValueError(f"{name} must hold numbers, but has the type {array.dtype}.")
    array = np.require(array, object, "A")
    if (text := _find_first_string(array)) is not None:
        raise ValueError(f"{name} must hold numbers, but holds the text {text!r}.")
    try:
        return np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{name} must hold numbers: {error}") from None


def _find_first_string(objects: Array) -> str | bytes | None:
    flat = objects.ravel(order="K")
    if pd.api.types.infer_dtype(flat) in ("floating", "integer", "mixed-integer-float", "boolean"):
        return None
    return next((value for value in flat if isinstance(value, str | bytes)), None)
