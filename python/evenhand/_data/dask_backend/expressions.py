"""Keeping the rows of Dask DataFrames aligned through Dask's query optimizer.

The optimizer decides the partitions, and so the rows of ``sample`` and ``random_split``: it must
run, as it does in ``compute()``. This module holds every use of Dask's expression internals.
"""

import re
from collections.abc import Sequence

from evenhand._data.dask_backend.collections import is_lazy
from evenhand._typing import TableLike

#: The row order after a shuffle depends on the run, or on the columns that are selected later.
_SHUFFLE_TASK = re.compile("diskshuffle|taskshuffle|simpleshuffle|p2pshuffle|hashjoinp2p")
#: A persisted collection keeps the name of its shuffle, but has none of these tasks.
_PENDING_SHUFFLE_TASK = re.compile("barrier|^group-")
#: Dask raises when it moves a column selection below one of these operations.
_UNPROJECTABLE_OPERATIONS = frozenset({"Categorize", "NLargest", "NSmallest"})


def are_co_aligned(first: TableLike, second: TableLike) -> bool:
    """Return whether two frames have corresponding partitions, however they are optimized."""
    from dask.dataframe import dask_expr

    if first.npartitions != second.npartitions:
        return False
    # Dask accepts separate reads of one Parquet dataset, but then merges their files differently.
    first_sources, second_sources = (
        {source._name for source in frame.expr.find_operations(dask_expr.io.IO)}
        for frame in (first, second)
    )
    return first_sources == second_sources and dask_expr._expr.are_co_aligned(
        first.expr, second.expr
    )


def protect_frame(frame: TableLike) -> TableLike:
    """Return an equal frame that is safe to pass to ``map_partitions`` beside its own columns."""
    from dask.dataframe.dask_expr import new_collection

    expression = frame.expr
    for node in frame.expr.walk():
        if type(node).__name__ in _UNPROJECTABLE_OPERATIONS:
            expression = expression.substitute(node, _require_columns(new_collection(node)).expr)
    return _require_columns(new_collection(expression))


def _require_columns(frame: TableLike) -> TableLike:
    """Tell the optimizer that every column is in use.

    It infers the input columns of ``map_partitions`` from the output columns. Without this step it
    reads or shuffles one source twice, with different columns and so with different row orders.
    """
    if frame.ndim == 1:
        return frame
    return frame.map_partitions(_return_partition, meta=frame._meta, enforce_metadata=False)


def _return_partition(partition: TableLike) -> TableLike:
    return partition


def _zip_partitions(*partitions: TableLike) -> tuple[TableLike, ...]:
    return partitions


def zip_frames(frames: Sequence[TableLike]) -> TableLike:
    """Return an optimized collection whose partitions are tuples, from co-aligned `frames`."""
    import dask.dataframe

    zipped = dask.dataframe.map_partitions(
        _zip_partitions,
        *map(protect_frame, frames),
        meta=(None, object),
        enforce_metadata=False,
        clear_divisions=True,
    )
    return zipped.optimize(fuse=False)


def check_shuffles(inputs: Sequence[TableLike], are_aligned: bool) -> None:
    """Raise ValueError unless the row order after every pending shuffle is the same in all."""
    shuffles = set(map(_find_pending_shuffles, inputs))
    if len(shuffles) > 1 or (any(shuffles) and not are_aligned):
        raise ValueError(
            "The inputs do not all come from one run of a shuffle, merge or sort, so their rows "
            "may be in different orders. Pass columns of one Dask DataFrame, without .values, or "
            "persist() it first."
        )


def _find_pending_shuffles(data: TableLike) -> frozenset[str]:
    keys = data.__dask_graph__() if is_lazy(data) else ()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    is_pending = any(map(_PENDING_SHUFFLE_TASK.search, names))
    return frozenset(name for name in names if is_pending and _SHUFFLE_TASK.search(name))
