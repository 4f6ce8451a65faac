"""Dispatch between in-memory inputs and Dask collections.

An estimator processes one partition and merges the results, so it needs no Dask code.
"""

from collections.abc import Callable, Sequence

import numpy as np

from evenhand._data import dask_backend
from evenhand._data.dask_backend import get_meta, is_lazy
from evenhand._data.inputs import Inputs
from evenhand._data.table import Table
from evenhand._typing import Array, Name, TableLike

__all__ = [
    "Partitions",
    "attach_table",
    "get_meta",
    "get_partition_table",
    "is_lazy",
    "map_rows",
    "map_table",
    "select_columns",
]


class Partitions[Partition]:
    """The result of `read` for each partition of `inputs`. Empty Dask partitions are skipped."""

    def __init__(
        self, read: Callable[[Inputs], Partition], inputs: Inputs, persist: bool = False
    ) -> None:
        """With `persist`, the partitions stay on the workers for many passes."""
        self._lazy = (
            dask_backend.LazyPartitions(read, inputs, persist)
            if any(map(is_lazy, inputs))
            else None
        )
        #: The single partition of in-memory inputs. Empty for Dask inputs.
        self.local = [] if self._lazy else [read(inputs)]

    def reduce[Summary, Result](
        self,
        function: Callable[[int | None, Partition], Summary],
        combine: Callable[[list[Summary]], Result],
    ) -> Result:
        """Return `combine` of every `function(index, partition)`. Only that leaves the workers.

        The in-memory partition has the index None.
        """
        if self._lazy:
            return self._lazy.reduce(function, combine)
        return combine([function(None, self.local[0])])

    def map[Summary](self, function: Callable[[Partition], Summary]) -> list[Summary]:
        """Return `function` of each partition, in order. The results must be small."""
        return self.reduce(lambda _, partition: function(partition), list)

    def gather(self) -> list[Partition]:
        """Return the partitions themselves, which must be small."""
        return self.local or self.map(lambda partition: partition)


def attach_table(inputs: Inputs, table: Table) -> Inputs:
    """Replace X by `table`, so that it is read only once, unless Dask will partition it."""
    return inputs if any(map(is_lazy, inputs)) else inputs._replace(X=table)


def get_partition_table(partition: Inputs, read: Callable[[TableLike], Table] = Table) -> Table:
    """Return a partition's X as a `Table`, which `attach_table` may have stored already."""
    return partition.X if isinstance(partition.X, Table) else read(partition.X)


def select_columns(X: TableLike, column_indices: list[int]) -> TableLike:
    return (
        dask_backend.select_columns(X, column_indices)
        if is_lazy(X)
        else Table(X).select_columns(column_indices)
    )


def map_rows(
    function: Callable[[int | None, Inputs], Array],
    inputs: Inputs,
    names: Callable[[], Sequence[Name] | Array] | None = None,
) -> TableLike:
    """Return `function(index, partition)`: an array, or a lazy collection for Dask inputs.

    `names` returns the column names of a two-dimensional result.
    """
    for data in inputs:
        if data is not None and type(data) is not np.ndarray and is_lazy(data):
            return dask_backend.map_partitions(function, inputs, names and names())
    return function(None, inputs)


def map_table(
    function: Callable[[TableLike], Array],
    X: TableLike,
    names: Callable[[], Sequence[Name] | Array] | None,
) -> TableLike:
    """As `map_rows`, for a function of X alone."""
    if is_lazy(X):
        return map_rows(lambda _, partition: function(partition.X), Inputs(X=X), names)
    return function(X)
