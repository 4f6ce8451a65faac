"""The prototype learner's training rows, in memory or on Dask's workers."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import scipy.sparse
from sklearn.cluster import kmeans_plusplus

from evenhand import _evenhand as core
from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS, CategoryCodes
from evenhand._data.category_index import index_groups
from evenhand._data.category_values import normalize_category
from evenhand._data.dataset import EncodedDataset
from evenhand._data.inputs import Inputs, align_with_table
from evenhand._data.missing_values import MissingValuePolicy
from evenhand._data.partitions import Partitions, get_partition_table
from evenhand._data.rows import take_row_subset
from evenhand._data.table import Table
from evenhand._data.targets import build_class_array, collect_original_labels
from evenhand._data.weights import check_total_weight
from evenhand._formatting import format_row_count
from evenhand._statistics.confusion import get_weights
from evenhand._typing import Category, FloatArray, IndexArray, TableLike
from evenhand.preprocessing._missing_groups import count_weighted_rows
from evenhand.preprocessing._prototypes.table import (
    SparseTable,
    read_table,
    select_features,
    summarize_table,
)
from evenhand.preprocessing._summary import MomentSummary

#: k-means++ selects from this many rows, or from 20 per prototype if that is more.
_MIN_SEEDING_SIZE = 4096
_SEEDING_ROWS_PER_PROTOTYPE = 20
#: The size of a subsample, in rows.
_ROWS_PER_PARAMETER = 100
_MIN_SUBSAMPLE_SIZE = 10_000
#: The fairness term weights all groups equally, so small groups and rare labels are oversampled.
_MIN_GROUP_SIZE = 8000
_MIN_SUBGROUP_SIZE = 500
#: A larger subsample would save too little time to justify its memory.
_MAX_SUBSAMPLE_FRACTION = 0.25
#: Random draws are made for this many rows at a time, which bounds their memory.
_DRAW_BLOCK_SIZE = 1 << 15


class WeightTotals(NamedTuple):
    #: The number of features.
    feature_count: int
    #: The last is the weight of the rows without a group.
    group_weights: list[float]
    #: The weighted fraction of the second class.
    base_rate: float


#: What the optimizer sums over: packed rows, or a function that sums on the workers.
type ObjectiveSource = tuple[
    core.PackedDataset | Callable[[FloatArray, FloatArray | None], FloatArray], WeightTotals
]


class _SubgroupCodes(NamedTuple):
    #: Rows without a group have one more code, which the fairness term excludes.
    groups: CategoryCodes
    #: 1 for the second class.
    labels: CategoryCodes


class _TrainingPartition(NamedTuple):
    table: Table
    dataset: EncodedDataset

    @classmethod
    def from_inputs(cls, sensitive_indices: list[int], inputs: Inputs) -> _TrainingPartition:
        table = get_partition_table(inputs, read_table)
        columns = align_with_table(inputs, table, sensitive_indices)
        dataset = EncodedDataset.from_columns(columns, MissingValuePolicy(on_missing_group="keep"))
        return cls(table=table, dataset=dataset)

    def encode_subgroups(self, groups: list[Category], second_class: Category) -> _SubgroupCodes:
        labels = self.dataset.labels
        is_second_class = [int(label == second_class) for label in labels.categories]
        return _SubgroupCodes(
            groups=self.dataset.groups.encode_with_categories(groups, missing=len(groups)),
            labels=labels.codes.remap_codes(is_second_class, 2, 0),
        )

    def count_weighted_rows(self) -> int:
        weights = self.dataset.weights
        return self.table.row_count if weights is None else int(np.count_nonzero(weights))

    def replace_weights(self, weights: FloatArray | None) -> _TrainingPartition:
        return self._replace(dataset=self.dataset._replace(weights=weights))

    def binarize_weights(self) -> _TrainingPartition:
        weights = self.dataset.weights
        return self.replace_weights(None if weights is None else np.sign(weights))

    def take_rows(self, rows: IndexArray) -> _TrainingPartition:
        table = read_table(take_row_subset(self.table.data, rows))
        return _TrainingPartition(table=table, dataset=self.dataset.take_rows(rows))


def _draw_subsample(
    partition: _TrainingPartition, codes: _SubgroupCodes, row_weights: FloatArray, first_key: int
) -> _TrainingPartition:
    """Draw rows in proportion to their weights, and weight them by the inverse probability.

    `row_weights` has, by group and class, the weight that one drawn row represents. A row with a
    larger weight is always drawn.
    """
    input_weights = partition.dataset.weights
    row_count = partition.table.row_count
    drawn_rows = []
    drawn_weights = []
    for start in range(0, row_count, _DRAW_BLOCK_SIZE):
        rows = np.arange(start, min(start + _DRAW_BLOCK_SIZE, row_count))
        rows = rows if input_weights is None else rows[input_weights[rows] > 0]
        groups = codes.groups.take_rows(rows).to_row_codes()
        labels = codes.labels.take_rows(rows).to_row_codes()
        weights = 1.0 if input_weights is None else input_weights[rows]
        new_weights = np.maximum(row_weights[groups, labels], weights)
        is_drawn = np.empty(len(rows), bool)
        keys = np.arange(first_key, first_key + len(rows), dtype=np.uint64)
        core.draw_bernoulli(weights / new_weights, new_weights, 0, keys, is_drawn.view(np.uint8))
        first_key += len(rows)
        drawn_rows.append(rows[is_drawn])
        drawn_weights.append(new_weights[is_drawn])
    subsample = partition.take_rows(np.concatenate(drawn_rows))
    return subsample.replace_weights(np.concatenate(drawn_weights))


#: Selects rows of a partition, given its index.
type _RowSelector = Callable[[int | None, _TrainingPartition], _TrainingPartition]


class _PartitionDescription(NamedTuple):
    summary: MomentSummary
    groups: list[Category]
    labels: list[Category]
    label_type: object
    missing_label_count: int
    missing_group_count: int


class _SeedingRows(NamedTuple):
    features: TableLike
    weights: FloatArray


def _sum_arrays(arrays: list[FloatArray]) -> FloatArray:
    return np.sum(arrays, axis=0)


def _describe_partition(
    feature_indices: list[int], partition: _TrainingPartition
) -> _PartitionDescription:
    dataset = partition.dataset
    is_group_missing = dataset.groups.codes.get_missing_mask()
    return _PartitionDescription(
        summary=summarize_table(partition.table, feature_indices, dataset.weights),
        groups=dataset.groups.categories,
        labels=dataset.labels.raw_values,
        label_type=dataset.label_dtype,
        missing_label_count=dataset.missing_counts.unlabeled_count,
        missing_group_count=count_weighted_rows(is_group_missing, dataset.weights),
    )


def _run_kmeans_plusplus(
    prototype_count: int, center: FloatArray, seed: int, partitions: list[_SeedingRows]
) -> FloatArray:
    """Return `prototype_count` of the rows, relative to `center`."""
    blocks = [partition.features for partition in partitions]
    if is_sparse := any(map(scipy.sparse.issparse, blocks)):
        values = scipy.sparse.vstack(list(map(scipy.sparse.csr_array, blocks)), "csr")
        # Centring would fill in a column that is mostly zeros, whose mean is near 0 anyway.
        is_dense = 2 * np.bincount(values.indices, minlength=len(center)) > values.shape[0]
        origin = scipy.sparse.csr_array([center * is_dense])[np.zeros(values.shape[0], int)]
    else:
        values = np.concatenate(blocks)
        origin = center
    centered = values - origin
    _, rows = kmeans_plusplus(
        centered / (abs(centered).max() or 1.0),  # Squared distances must not overflow.
        min(prototype_count, centered.shape[0]),
        sample_weight=np.concatenate([partition.weights for partition in partitions]),
        random_state=seed,
    )
    selected = values[np.resize(rows, prototype_count)]
    return (selected.toarray() if is_sparse else selected) - center


class PrototypeTrainingSet:
    """Reads and checks the rows, and provides the sums over them that the optimizer needs."""

    def __init__(
        self, feature_indices: list[int], sensitive_indices: list[int], inputs: Inputs
    ) -> None:
        self._feature_indices = feature_indices
        read_partition = partial(_TrainingPartition.from_inputs, sensitive_indices)
        self._partitions = Partitions(read_partition, inputs, persist=True)
        descriptions = self._partitions.map(partial(_describe_partition, feature_indices))
        if missing_count := sum(partition.missing_label_count for partition in descriptions):
            raise ValueError(
                f"y contains NaN or another missing label, in {format_row_count(missing_count)}."
            )
        summary = reduce(MomentSummary.merge, [partition.summary for partition in descriptions])
        check_total_weight(summary.weights.sum())
        #: The core works on centred rows, which keeps the precision of data with a large offset.
        self.center: FloatArray = summary.means[0]
        groups = [group for partition in descriptions for group in partition.groups]
        self.groups = index_groups(groups, "sensitive_features", MAX_ESTIMATOR_GROUPS).categories
        self.missing_group_count = sum(partition.missing_group_count for partition in descriptions)
        labels = collect_original_labels(
            [label for partition in descriptions for label in partition.labels]
        )
        self.classes = (
            None if inputs.y is None else build_class_array(labels, descriptions[0].label_type)
        )
        self._encode_subgroups = partial(
            _TrainingPartition.encode_subgroups,
            groups=self.groups,
            second_class=normalize_category(labels[-1]) if labels else None,
        )
        self._subgroup_weights = self._sum_subgroup_weights(lambda _, partition: partition)
        self.totals = self._build_totals(self._subgroup_weights)

    def _sum_subgroup_weights(self, select_rows: _RowSelector) -> FloatArray:
        """Return the weight of the selected rows, by group and class."""
        encode_subgroups = self._encode_subgroups

        def sum_partition(index: int | None, partition: _TrainingPartition) -> FloatArray:
            selected = select_rows(index, partition)
            codes = encode_subgroups(selected)
            labels = codes.labels.remap_codes([0, 1], 3)
            counts = core.count_confusion(
                codes.groups, labels, codes.labels, selected.dataset.weights
            )
            return get_weights(counts).sum(axis=1)

        return self._partitions.reduce(sum_partition, _sum_arrays)

    def _build_totals(self, subgroup_weights: FloatArray) -> WeightTotals:
        return WeightTotals(
            feature_count=len(self._feature_indices),
            group_weights=subgroup_weights.sum(axis=1).tolist(),
            base_rate=subgroup_weights[:, 1].sum() / subgroup_weights.sum(),
        )

    def _compute_row_offsets(self) -> tuple[dict[int | None, int], int]:
        """Return each partition's offset among the rows of nonzero weight, and their count."""
        row_counts: dict[int | None, int] = self._partitions.reduce(
            lambda index, partition: (index, partition.count_weighted_rows()), dict
        )
        *offsets, total_count = accumulate(row_counts.values(), initial=0)
        return dict(zip(row_counts, offsets, strict=True)), total_count

    def pack_all_rows(self) -> ObjectiveSource:
        return self._pack_rows(lambda _, partition: partition, self.totals)

    def pack_subsample(self, parameter_count: int) -> ObjectiveSource | None:
        """Draw a subsample that is independent of the partitions, or None if it saves little."""
        sample_size = max(_ROWS_PER_PARAMETER * parameter_count, _MIN_SUBSAMPLE_SIZE)
        offsets, row_count = self._compute_row_offsets()
        max_size = _MAX_SUBSAMPLE_FRACTION * row_count
        if sample_size > max_size:
            return None
        weights = self._subgroup_weights
        group_weights = weights.sum(axis=1, keepdims=True)
        group_sizes = np.maximum(sample_size * group_weights / weights.sum(), _MIN_GROUP_SIZE)
        requested_sizes = np.maximum(
            group_sizes * weights / np.where(group_weights, group_weights, 1), _MIN_SUBGROUP_SIZE
        )
        row_counts = self._sum_subgroup_weights(lambda _, partition: partition.binarize_weights())
        if np.minimum(requested_sizes, row_counts).sum() > max_size:
            return None
        encode_subgroups = self._encode_subgroups

        def select_rows(index: int | None, partition: _TrainingPartition) -> _TrainingPartition:
            codes = encode_subgroups(partition)
            return _draw_subsample(partition, codes, weights / requested_sizes, offsets[index])

        totals = self._build_totals(self._sum_subgroup_weights(select_rows))
        return self._pack_rows(select_rows, totals)

    def _pack_rows(self, select_rows: _RowSelector, totals: WeightTotals) -> ObjectiveSource:
        # The function that goes to the workers must not refer to self.
        feature_indices = self._feature_indices
        center = self.center
        encode_subgroups = self._encode_subgroups

        def pack_partition(index: int | None, partition: _TrainingPartition) -> core.PackedDataset:
            selected = select_rows(index, partition)
            features = select_features(selected.table, feature_indices)
            codes = encode_subgroups(selected)
            weights = selected.dataset.weights
            return core.PackedDataset(features, center, codes.groups, codes.labels, weights)

        def sum_on_workers(point: FloatArray, slopes: FloatArray | None) -> FloatArray:
            return self._partitions.reduce(
                lambda index, partition: pack_partition(index, partition).compute_sums(
                    point, slopes
                ),
                _sum_arrays,
            )

        if self._partitions.local:
            return pack_partition(None, self._partitions.local[0]), totals
        return sum_on_workers, totals

    def seed_prototypes(self, prototype_count: int, random: np.random.RandomState) -> FloatArray:
        """Run k-means++ on a sample that is independent of the partitions."""
        feature_indices = self._feature_indices
        offsets, row_count = self._compute_row_offsets()
        sample_size = max(_MIN_SEEDING_SIZE, _SEEDING_ROWS_PER_PROTOTYPE * prototype_count)
        if row_count <= sample_size:
            sampled_rows = np.arange(row_count)
        else:
            sampled_rows = np.sort(random.randint(row_count, size=sample_size))
        seed = random.randint(2**31)

        def take_sample(index: int | None, partition: _TrainingPartition) -> _SeedingRows:
            rows = sampled_rows - offsets[index]
            rows = rows[(rows >= 0) & (rows < partition.count_weighted_rows())]
            if partition.dataset.weights is not None:
                rows = np.flatnonzero(partition.dataset.weights)[rows]
            sample = partition.take_rows(rows)
            table = sample.table
            weights = sample.dataset.weights
            if isinstance(table, SparseTable):
                features = table.data[:, feature_indices]
            else:
                features = table.copy_to_matrix(feature_indices)
            return _SeedingRows(
                features=features, weights=np.ones(table.row_count) if weights is None else weights
            )

        return self._partitions.reduce(
            take_sample, partial(_run_kmeans_plusplus, prototype_count, self.center, seed)
        )
