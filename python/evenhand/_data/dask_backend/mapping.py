"""Lazy results with one row for each input row."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from evenhand._data.adapters import get_adapter
from evenhand._data.dask_backend.alignment import (
    check_row_counts,
    concatenate_blocks,
    count_block_rows,
    get_blocks,
    split_inputs,
)
from evenhand._data.dask_backend.collections import (
    flatten_inputs,
    get_first_lazy,
    get_known_sizes,
    get_meta,
    has_rows,
    is_lazy,
    is_lazy_frame,
)
from evenhand._data.dask_backend.expressions import are_co_aligned, check_shuffles, protect_frame
from evenhand._data.dask_backend.reduction import LazyPartitions
from evenhand._data.dask_backend.tasks import ConfiguredTask
from evenhand._data.inputs import Inputs
from evenhand._data.rows import count_rows, take_row_subset
from evenhand._typing import Array, Name, TableLike

#: Computes the output of a partition, given its index.
type PartitionFunction = Callable[[int, Inputs], TableLike]


def map_partitions(
    function: Callable[[int | None, Inputs], Array],
    inputs: Inputs,
    names: Sequence[Name] | Array | None,
) -> TableLike:
    """Return `function` of each partition, as a Dask frame if X is one and else as an array."""
    # Without rows, `function` checks the columns and shows the dtype of its result.
    empty_inputs = inputs.map_fields(
        lambda data: take_row_subset(get_meta(data), slice(0)) if has_rows(data) else data
    )
    empty_output = function(None, empty_inputs)
    reference = get_first_lazy(inputs)
    leaves = flatten_inputs(inputs)
    returns_frame = is_lazy(inputs.X) and is_lazy_frame(reference)
    reference_index = next(index for index, leaf in enumerate(leaves) if leaf is reference)
    _check_row_order(inputs)

    def convert_output(values: Array | pd.DataFrame, index: pd.Index) -> pd.Series | pd.DataFrame:
        if isinstance(values, pd.DataFrame):
            return values
        if names is None:
            return pd.Series(values, index, dtype=values.dtype)
        return pd.DataFrame(values, index, names, copy=False)

    def compute_output(index: int, partition: Inputs) -> TableLike:
        partition_leaves = flatten_inputs(partition)
        is_empty = not any(map(count_rows, partition_leaves))
        values = empty_output if is_empty else function(index, partition)
        if isinstance(values, np.ndarray):
            values = values.astype(empty_output.dtype, copy=False)
        if returns_frame:
            return convert_output(values, partition_leaves[reference_index].index)
        return values

    if returns_frame:
        return _map_frame(
            compute_output, inputs, convert_output(empty_output, reference._meta.index)
        )
    return _map_array(compute_output, inputs, empty_output)


def _map_array(function: PartitionFunction, inputs: Inputs, empty_output: Array) -> TableLike:
    import dask.array

    task = dask.delayed(ConfiguredTask(lambda index, **fields: function(index, Inputs(**fields))))
    outputs = [task(index, **partition) for index, partition in enumerate(split_inputs(inputs))]
    sizes: Sequence[float] = get_known_sizes(get_first_lazy(inputs)) or [np.nan] * len(outputs)
    blocks = [
        dask.array.from_delayed(output, (size, *empty_output.shape[1:]), empty_output.dtype)
        for output, size in zip(outputs, sizes, strict=True)
    ]
    return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


def _map_frame(
    function: PartitionFunction, inputs: Inputs, meta: pd.Series | pd.DataFrame
) -> TableLike:
    """Return a frame that is co-aligned with X. Dask assigns any other frame by index label.

    The optimizer may still merge the partitions of X. An input that is not co-aligned with X is
    therefore passed whole, and each partition takes its rows by their position in X.
    """
    import dask.dataframe

    reference = get_first_lazy(inputs)
    leaves = flatten_inputs(inputs)
    is_aligned = [is_lazy_frame(leaf) and are_co_aligned(reference, leaf) for leaf in leaves]
    check_shuffles(leaves, all(is_aligned))
    protected_reference = protect_frame(reference)
    row_count = None if all(is_aligned) else _count_lazy_rows(reference)
    arguments = [
        protect_frame(leaf) if row_count is None or aligned else _collect_rows(leaf, row_count)
        for leaf, aligned in zip(leaves, is_aligned, strict=True)
    ]
    # Only the structure is kept, so that a task holds no reference to a whole input.
    layout = inputs.map_fields(
        lambda data: dict.fromkeys(data) if type(data) is dict else ... if has_rows(data) else data
    )

    def map_partition(
        row_numbers: TableLike, *arguments: TableLike, partition_info: dict[str, int]
    ) -> TableLike:
        rows = slice(0)
        if row_count is not None and len(row_numbers):
            rows = slice(int(row_numbers.iloc[0]) - 1, int(row_numbers.iloc[-1]))
        partition_leaves = (
            argument if aligned else take_row_subset(argument, rows)
            for argument, aligned in zip(arguments, is_aligned, strict=True)
        )
        return function(partition_info["number"], _rebuild_inputs(layout, partition_leaves))

    return dask.dataframe.map_partitions(
        ConfiguredTask(map_partition),
        protected_reference if row_count is None else _build_row_numbers(protected_reference),
        *arguments,
        meta=meta,
        enforce_metadata=False,
        transform_divisions=False,
    )


def _rebuild_inputs(layout: Inputs, leaves: Iterator[TableLike]) -> Inputs:
    """Invert `flatten_inputs`. In `layout`, an ellipsis stands for one leaf."""

    def rebuild_input(entry: TableLike) -> TableLike:
        if type(entry) is dict:
            return {name: next(leaves) for name in entry}
        return next(leaves) if entry is ... else entry

    return layout.map_fields(rebuild_input)


def _build_row_numbers(frame: TableLike) -> TableLike:
    """Return a co-aligned Series that counts the rows of `frame` from 1."""
    ones = frame.map_partitions(_make_ones, meta=_make_ones(frame._meta), enforce_metadata=False)
    return ones.cumsum()


def _make_ones(partition: TableLike) -> pd.Series:
    return pd.Series(1, partition.index, np.int64, "row_number")


def _count_lazy_rows(data: TableLike) -> int:
    return sum(get_known_sizes(data) or count_block_rows(get_blocks([data])[id(data)]))


def _collect_rows(data: TableLike, row_count: int) -> TableLike:
    """Return all rows of `data` as one delayed value."""
    from dask import delayed

    if not is_lazy(data):
        check_row_counts(expected=row_count, actual=count_rows(data))
        return delayed(data, traverse=False)
    check_row_counts(expected=row_count, actual=_count_lazy_rows(data))
    return delayed(concatenate_blocks)(get_blocks([data])[id(data)])


def _check_row_order(inputs: Inputs) -> None:
    """Compare the indexes now, if one label can be in different partitions of two inputs."""
    leaves = flatten_inputs(inputs)
    frames = [leaf for leaf in leaves if is_lazy_frame(leaf)]
    local_count = sum(get_adapter(leaf).get_row_index(leaf) is not None for leaf in leaves)
    if local_count + len(frames) < 2:
        return
    if local_count or not all(are_co_aligned(frames[0], frame) for frame in frames[1:]):
        LazyPartitions(lambda _: None, inputs, persist=False).reduce(lambda *_: None, list)
