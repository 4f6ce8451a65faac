"""Splitting the inputs of a call into delayed partitions with the same boundaries."""

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from evenhand._data.dask_backend.collections import (
    flatten_inputs,
    get_first_lazy,
    get_known_sizes,
    has_rows,
    is_array,
    is_lazy,
    is_lazy_frame,
)
from evenhand._data.dask_backend.expressions import are_co_aligned, check_shuffles, zip_frames
from evenhand._data.inputs import Inputs
from evenhand._data.rows import count_rows, take_row_subset
from evenhand._typing import TableLike

if TYPE_CHECKING:
    import dask.delayed

type Delayed = dask.delayed.Delayed
#: The start and stop of a range of rows.
type RowRange = tuple[int, int]


def split_inputs(inputs: Inputs) -> list[dict[str, Delayed]]:
    """Return each partition's inputs by field name, with the first lazy input's boundaries."""
    from dask import delayed

    reference = get_first_lazy(inputs)
    blocks_by_id = get_blocks(flatten_inputs(inputs))
    reference_blocks = blocks_by_id[id(reference)]
    reference_sizes = get_known_sizes(reference)

    def split_input(data: TableLike) -> list[Delayed]:
        nonlocal reference_sizes
        if not has_rows(data):
            return [data] * len(reference_blocks)
        if type(data) is dict:
            partitions = zip(*map(split_input, data.values()), strict=True)
            return [dict(zip(data, columns, strict=True)) for columns in partitions]
        if is_lazy(data):
            blocks = blocks_by_id[id(data)]
            # Partitions of unknown length are checked when they are read.
            same_count = len(blocks) == len(reference_blocks)
            if same_count and _get_boundaries(data) == _get_boundaries(reference):
                return blocks
            sizes = get_known_sizes(data) or count_block_rows(blocks)
        else:
            sizes = [count_rows(data)]
        reference_sizes = reference_sizes or count_block_rows(reference_blocks)
        check_row_counts(expected=sum(reference_sizes), actual=sum(sizes))
        ranges = _get_row_ranges(reference_sizes)
        if not is_lazy(data):
            return [delayed(take_row_subset(data, slice(*rows)), traverse=False) for rows in ranges]
        block_ranges = list(zip(_get_row_ranges(sizes), blocks, strict=True))
        return [delayed(_join_slices)(_find_overlaps(rows, block_ranges)) for rows in ranges]

    partitions = zip(*map(split_input, inputs), strict=True)
    return [dict(zip(Inputs._fields, partition, strict=True)) for partition in partitions]


def get_blocks(leaves: Sequence[TableLike]) -> dict[int, list[Delayed]]:
    """Return the delayed partitions of each lazy input, by its id."""
    from dask import delayed

    blocks_by_id = {}
    aligned_groups: list[list[TableLike]] = []
    for data in filter(is_lazy, leaves):
        if is_array(data):
            full_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            blocks_by_id[id(data)] = list(full_rows.to_delayed(optimize_graph=False).ravel())
        elif group := next(
            (frames for frames in aligned_groups if are_co_aligned(frames[0], data)), None
        ):
            group.append(data)
        else:
            aligned_groups.append([data])
    only_frames = all(map(is_lazy_frame, leaves))
    # Arrays are not optimized again here, so the shuffles in their graphs are the final ones.
    are_aligned = not aligned_groups or (only_frames and len(aligned_groups) == 1)
    check_shuffles(leaves, are_aligned)
    for frames in aligned_groups:
        partitions = zip_frames(frames).to_delayed(optimize_graph=False)
        for index, frame in enumerate(frames):
            blocks_by_id[id(frame)] = [
                delayed(operator.getitem)(partition, index) for partition in partitions
            ]
    return blocks_by_id


def count_block_rows(blocks: Sequence[Delayed]) -> list[int]:
    from dask import compute, delayed

    return list(compute(*map(delayed(count_rows), blocks)))


def check_row_counts(*, expected: int, actual: int) -> None:
    if actual != expected:
        raise ValueError(f"Inconsistent numbers of samples: {expected:,} rows and {actual:,} rows.")


def concatenate_blocks(blocks: Sequence[TableLike]) -> TableLike:
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    return blocks[0].append(blocks[1:]) if isinstance(blocks[0], pd.Index) else pd.concat(blocks)


def _get_boundaries(data: TableLike) -> Sequence[object] | None:
    """Return the partitions' index labels or sizes, or None if neither is known."""
    return data.divisions if getattr(data, "known_divisions", False) else get_known_sizes(data)


def _get_row_ranges(sizes: Sequence[int]) -> list[RowRange]:
    return list(pairwise(accumulate(sizes, initial=0)))


def _find_overlaps(
    rows: RowRange, block_ranges: list[tuple[RowRange, Delayed]]
) -> list[list[Delayed | int]]:
    """Return each block that holds some of `rows`, with their start and stop within it."""
    start, stop = rows
    overlaps = [
        [block, max(start, first) - first, min(stop, last) - first]
        for (first, last), block in block_ranges
        if first < stop and start < last
    ]
    return overlaps or [[block_ranges[0][1], 0, 0]]


def _join_slices(overlaps: list[list[TableLike]]) -> TableLike:
    return concatenate_blocks(
        [take_row_subset(block, slice(start, stop)) for block, start, stop in overlaps]
    )
