"""The tables that the prototype learner reads: any dense one, or a SciPy sparse matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from evenhand._data.adapters import convert_to_numeric
from evenhand._data.numeric import NumericView
from evenhand._data.table import Table
from evenhand._typing import Array, Column, FloatArray, TableLike
from evenhand.preprocessing._summary import MomentSummary


class SparseFeatures(NamedTuple):
    """Selected columns of a CSR matrix, as the core reads them."""

    #: CSR's row pointers and column indices.
    starts: NDArray[np.uintp]
    indices: NDArray[np.uint32]
    values: FloatArray
    width: int
    columns: Sequence[int]
    #: Whether the caller's values are float32.
    is_float32: bool

    def allocate_output(self, column_count: int) -> Array:
        return np.empty((len(self.starts) - 1, column_count), "f" if self.is_float32 else "d")


class SparseTable(Table):
    """A float64 CSR matrix, which shares the caller's arrays if they have that format."""

    __slots__ = ("_is_float32",)

    def __init__(self, data: TableLike) -> None:
        shape = data.shape
        # This raises what a dense table of the wrong shape would.
        super().__init__(np.broadcast_to(0.0, shape))
        if shape[1] >= 2**31:
            raise ValueError(f"X has {shape[1]:,} columns, which exceeds the limit of 2**31 - 1.")
        matrix = data.tocsr()
        values = np.ascontiguousarray(convert_to_numeric(matrix.data, "X"), float)
        # A new object, since SciPy's format checks modify a matrix in place.
        self.data = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), shape)
        try:
            self.data.check_format()
        except ValueError as error:
            raise ValueError(f"X is not a valid sparse matrix: {error}") from None
        if not self.data.has_canonical_format:
            # Duplicate entries are summed in the input's dtype, as in toarray().
            matrix = matrix.copy()
            matrix.sum_duplicates()
            self.data = SparseTable(matrix).data
        self._is_float32 = data.dtype == np.float32

    def get_column(self, index: int) -> Column:
        return self.data[:, [index]].toarray()[:, 0]

    def select_entries(self, indices: Sequence[int]) -> SparseFeatures:
        return SparseFeatures(
            starts=self.data.indptr.astype(np.uintp),
            indices=np.ascontiguousarray(self.data.indices, np.int32).view(np.uint32),
            values=self.data.data,
            width=self.schema.column_count,
            columns=indices,
            is_float32=self._is_float32,
        )

    def build_non_finite_error(self, indices: Sequence[int]) -> ValueError:
        """Describe the column with the largest magnitude, which alone is made dense."""
        selected = self.data[:, indices]
        largest = selected.indices[np.argmax(np.abs(selected.data))] if selected.nnz else 0
        return super().build_non_finite_error([indices[largest]])


def read_table(X: TableLike) -> Table:
    return SparseTable(X) if type(X) is not np.ndarray and scipy.sparse.issparse(X) else Table(X)


def select_features(table: Table, indices: Sequence[int]) -> NumericView | SparseFeatures:
    if isinstance(table, SparseTable):
        return table.select_entries(indices)
    return table.get_numeric_view(indices)


def summarize_table(
    table: Table, indices: Sequence[int], weights: FloatArray | None
) -> MomentSummary:
    """Return the total weight, and the means of the columns at `indices`."""
    if not isinstance(table, SparseTable):
        return MomentSummary.from_table(table, indices, weights)
    weights = np.ones(table.row_count) if weights is None else weights
    total_weight = weights.sum()
    means = ((weights / (total_weight or 1)) @ table.data)[indices]
    if not np.isfinite(means).all():
        raise table.build_non_finite_error(indices)
    return MomentSummary(
        combinations=[()],
        weights=np.array([total_weight]),
        means=means[None],
        factor=np.empty((0, len(means))),
    )
