"""Poisson sampling of rows by their hashes, independent of row order and of partitions.

Equal rows are merged into one with their total weight. It is selected if its hash, converted to a
uniform variate, is below its inclusion probability.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evenhand import _evenhand as core
from evenhand._data.numeric import NumericView
from evenhand._data.partitions import Partitions
from evenhand._typing import FloatArray, IndexArray
from evenhand.preprocessing._repair.schema import KeyArray

#: A row's inclusion probability is at least this times its fraction of its group's weight.
_FREQUENCY_MULTIPLIER = 8192
#: Each partition lists its frequent rows with the first factor on their probabilities, and the
#: merged list is filtered with the second. No row that a single pass over all rows would select is
#: lost, provided that the reciprocals of the factors sum to less than 1.
_PARTITION_OVERSAMPLING = 1.3
_MERGED_OVERSAMPLING = 5


class HashedRows(NamedTuple):
    """The rows of a partition. Rows have equal keys if group, features and label are equal."""

    features: NumericView
    keys: KeyArray
    groups: NDArray[np.uint32]
    labels: FloatArray
    weights: FloatArray


class WeightedSubsample(NamedTuple):
    """Distinct rows, sorted by group."""

    keys: KeyArray
    groups: NDArray[np.uint32]
    #: Of shape (feature count, row count). Categories are codes, and missing numbers are NaN.
    columns: FloatArray
    labels: FloatArray
    weights: FloatArray
    #: How often each row occurred in the input.
    copy_counts: FloatArray

    def take_rows(self, indices: IndexArray) -> WeightedSubsample:
        return WeightedSubsample(
            keys=self.keys.take(indices),
            groups=self.groups.take(indices),
            columns=self.columns.take(indices, axis=1),
            labels=self.labels.take(indices),
            weights=self.weights.take(indices),
            copy_counts=self.copy_counts.take(indices),
        )


class _WeightedKeys(NamedTuple):
    keys: KeyArray
    groups: NDArray[np.uint32]
    weights: FloatArray

    def select_frequent(self, group_weights: FloatArray, oversampling: float) -> _WeightedKeys:
        """Sample the distinct keys, at `oversampling` times the probability from their weight."""
        runs = _KeyRuns.from_keys(self.keys)
        indices = runs.first_indices
        keys = self.keys[indices]
        groups = self.groups[indices]
        weights = runs.sum_values(self.weights)
        probabilities = oversampling * _FREQUENCY_MULTIPLIER * weights / group_weights[groups]
        is_selected = _convert_hash_to_uniform(keys) < probabilities
        return _WeightedKeys(
            keys=keys[is_selected], groups=groups[is_selected], weights=weights[is_selected]
        )


class _KeyRuns(NamedTuple):
    """The runs of equal keys, after a sort by group, if given, and then by key."""

    order: IndexArray
    #: The index in `order` of each run's first row.
    starts: IndexArray

    @classmethod
    def from_keys(cls, keys: KeyArray, groups: NDArray[np.uint32] | None = None) -> _KeyRuns:
        order = np.argsort(keys)
        if groups is not None:
            # NumPy's stable sort of 16-bit integers is a radix sort.
            order = order[np.argsort(groups[order].astype(np.uint16), kind="stable")]
        sorted_keys = keys[order]
        is_start = np.append(True, sorted_keys[1:] != sorted_keys[:-1])[: len(keys)]
        return cls(order=order, starts=np.flatnonzero(is_start))

    @property
    def first_indices(self) -> IndexArray:
        """The index of one row of each run."""
        return self.order[self.starts]

    def sum_values(self, values: FloatArray) -> FloatArray:
        return np.add.reduceat(values[self.order], self.starts)


def draw_subsample[Partition](
    partitions: Partitions[Partition],
    hash_rows: Callable[[Partition], HashedRows],
    sampling_rates: FloatArray,
    group_weights: FloatArray,
) -> tuple[WeightedSubsample, FloatArray | float]:
    """Return a sample, with its original weights, and its inclusion probabilities.

    A row's probability is its group's item of `sampling_rates`, or more if the row is frequent.
    """
    frequent_keys = None
    if sampling_rates.min() < 1:
        frequent_keys = _find_frequent_keys(partitions, hash_rows, group_weights)
    candidates = _merge_subsamples(
        partitions.map(
            lambda partition: _select_candidates(
                hash_rows(partition), sampling_rates, frequent_keys
            )
        )
    )
    if frequent_keys is None:
        return candidates, 1.0
    probabilities = np.clip(
        _FREQUENCY_MULTIPLIER * candidates.weights / group_weights[candidates.groups],
        sampling_rates[candidates.groups],
        1,
    )
    indices = np.flatnonzero(_convert_hash_to_uniform(candidates.keys) < probabilities)
    return candidates.take_rows(indices), probabilities[indices]


def _find_frequent_keys[Partition](
    partitions: Partitions[Partition],
    hash_rows: Callable[[Partition], HashedRows],
    group_weights: FloatArray,
) -> KeyArray:
    """Return a superset of the keys of the rows that are selected because of their weight."""

    def find_in_partition(partition: Partition) -> _WeightedKeys:
        rows = hash_rows(partition)
        keys = _WeightedKeys(keys=rows.keys, groups=rows.groups, weights=rows.weights)
        partition_weights = np.bincount(rows.groups, rows.weights).astype(float)
        return keys.select_frequent(partition_weights, _PARTITION_OVERSAMPLING)

    results = partitions.map(find_in_partition)
    merged = _WeightedKeys(
        keys=np.concatenate([result.keys for result in results]),
        groups=np.concatenate([result.groups for result in results]),
        weights=np.concatenate([result.weights for result in results]),
    )
    return merged.select_frequent(group_weights, _MERGED_OVERSAMPLING).keys


def _select_candidates(
    rows: HashedRows, sampling_rates: FloatArray, frequent_keys: KeyArray | None
) -> WeightedSubsample:
    """Return the rows that the sample can contain: all of them if `frequent_keys` is None."""
    indices = np.arange(len(rows.keys))
    if frequent_keys is not None:
        is_sampled = _convert_hash_to_uniform(rows.keys) < sampling_rates[rows.groups]
        is_frequent = pd.Index(rows.keys, copy=False).isin(frequent_keys)
        indices = indices[is_sampled | is_frequent]
    runs = _KeyRuns.from_keys(rows.keys[indices], rows.groups[indices])
    distinct_indices = indices[runs.first_indices]
    return WeightedSubsample(
        keys=rows.keys[distinct_indices],
        groups=rows.groups[distinct_indices],
        columns=_gather_columns(rows.features, distinct_indices),
        labels=rows.labels[distinct_indices],
        weights=runs.sum_values(rows.weights[indices]),
        copy_counts=runs.sum_values(np.ones(len(indices))),
    )


def _merge_subsamples(subsamples: Sequence[WeightedSubsample]) -> WeightedSubsample:
    if len(subsamples) == 1:
        return subsamples[0]
    rows = WeightedSubsample(
        keys=np.concatenate([subsample.keys for subsample in subsamples]),
        groups=np.concatenate([subsample.groups for subsample in subsamples]),
        columns=np.concatenate([subsample.columns for subsample in subsamples], axis=1),
        labels=np.concatenate([subsample.labels for subsample in subsamples]),
        weights=np.concatenate([subsample.weights for subsample in subsamples]),
        copy_counts=np.concatenate([subsample.copy_counts for subsample in subsamples]),
    )
    runs = _KeyRuns.from_keys(rows.keys, rows.groups)
    return rows.take_rows(runs.first_indices)._replace(
        weights=runs.sum_values(rows.weights), copy_counts=runs.sum_values(rows.copy_counts)
    )


def _convert_hash_to_uniform(keys: KeyArray) -> FloatArray:
    """Map the top 53 bits of each key to [0, 1)."""
    return (keys >> np.uint64(11)).view(np.int64) / 2.0**53


def _gather_columns(features: NumericView, row_indices: IndexArray) -> FloatArray:
    """Return the rows at `row_indices`, in an array of shape (feature count, row count)."""
    blocks = []
    for chunks in features.column_blocks:
        block = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        # `take` is faster than indexing, but first copies all of an array that is not C-contiguous.
        rows = block.take(row_indices, 0) if block.flags.c_contiguous else block[row_indices]
        blocks.append([rows])
    selection = NumericView(
        row_count=len(row_indices), column_blocks=blocks, columns=features.columns
    )
    columns = np.empty((len(features.columns), len(row_indices)))
    core.copy_table_with_nan(selection, columns.T)
    return columns
