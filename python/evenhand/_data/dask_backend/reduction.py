"""Computing a small result from each partition, and combining the results."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from evenhand._data.adapters import get_adapter
from evenhand._data.dask_backend.alignment import split_inputs
from evenhand._data.dask_backend.collections import flatten_inputs
from evenhand._data.dask_backend.tasks import ConfiguredTask
from evenhand._data.inputs import Inputs
from evenhand._data.rows import build_order_error, count_rows
from evenhand._data.weights import check_total_weight
from evenhand._typing import TableLike


class _IndexDigest(NamedTuple):
    """Hashes of one input's index in one partition."""

    #: Independent of the order of the labels.
    label_hash: int
    order_hash: int


class _PartitionResult[Value]:
    def __init__(self, value: Value, digests: list[_IndexDigest], byte_count: int = 0) -> None:
        self.value = value
        self.digests = digests
        self._byte_count = byte_count

    def __sizeof__(self) -> int:
        return self._byte_count  # Dask cannot measure the arrays behind a `Table`.


class LazyPartitions[Partition]:
    """The result of `read` for each non-empty partition of `inputs`."""

    def __init__(self, read: Callable[[Inputs], Partition], inputs: Inputs, persist: bool) -> None:
        import dask

        read_partition = dask.delayed(_read_partition)
        task = ConfiguredTask(read)
        self._partitions = [read_partition(task, **partition) for partition in split_inputs(inputs)]
        if persist:
            self._partitions = list(dask.persist(*self._partitions))

    def reduce[Summary, Result](
        self,
        function: Callable[[int, Partition], Summary],
        combine: Callable[[list[Summary]], Result],
    ) -> Result:
        from dask import delayed

        @ConfiguredTask
        def summarize_partition(
            index: int, partition: _PartitionResult[Partition] | None
        ) -> _PartitionResult[Summary] | None:
            if partition is None:
                return None
            return _PartitionResult(
                value=function(index, partition.value), digests=partition.digests
            )

        def combine_summaries(*results: _PartitionResult[Summary] | None) -> Result:
            summaries = [result for result in results if result]
            check_total_weight(len(summaries))
            _check_index_order([summary.digests for summary in summaries])
            return combine([summary.value for summary in summaries])

        summarize = delayed(summarize_partition, traverse=False)
        results = [summarize(index, partition) for index, partition in enumerate(self._partitions)]
        return delayed(combine_summaries)(*results).compute()


def _read_partition[Partition](
    read: Callable[[Inputs], Partition], **fields: TableLike
) -> _PartitionResult[Partition] | None:
    from dask.sizeof import sizeof

    partition = Inputs(**fields)
    leaves = flatten_inputs(partition)
    if not any(map(count_rows, leaves)):
        return None
    indexes = [
        index for leaf in leaves if (index := get_adapter(leaf).get_row_index(leaf)) is not None
    ]
    return _PartitionResult(
        value=read(partition),
        digests=[_hash_index(index) for index in indexes] if len(indexes) > 1 else [],
        byte_count=sum(map(sizeof, leaves)),
    )


def _hash_index(index: pd.Index) -> _IndexDigest:
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    return _IndexDigest(label_hash=int(hashes.sum()), order_hash=zlib.crc32(hashes.tobytes()))


def _check_index_order(partitions: list[list[_IndexDigest]]) -> None:
    """No partition has a whole index, so the orders of the indexes are compared by digest."""
    order_by_labels: dict[int, list[int]] = {}
    for digests in zip(*partitions, strict=True):
        label_hash = sum(digest.label_hash for digest in digests) % 2**64
        order = [digest.order_hash for digest in digests]
        if order_by_labels.setdefault(label_hash, order) != order:
            raise build_order_error("Two of the inputs")
