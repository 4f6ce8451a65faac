"""The random keys of rows that have no `row_ids`.

A key is normally a hash of the row, so equal rows get equal outputs. Where rows repeat, a model
can memorize which outputs each group has. The key then depends on the batch and the row index.
"""

import numpy as np
from numpy.typing import NDArray

from evenhand._data.categorical import CategoryCodes
from evenhand._data.numeric import NumericView
from evenhand._formatting import format_row_count
from evenhand._typing import FloatArray, IndexArray, Mask
from evenhand.preprocessing._repair.schema import KeyArray, RepairRows

#: Smaller batches of a discrete table can recur, and would repeat their draws.
_MIN_BATCH_SIZE = 20
#: The minimum is at most this fraction of the rows in fit, so that cross-validation works.
_MAX_BATCH_FRACTION = 0.1
#: The fraction of a group's rows that can be repeated without a measurable leak.
_MAX_REPEATED_FRACTION = 0.1
#: Fewer repeated rows are no evidence about the rows that `transform` will receive.
_MIN_REPEATED_COUNT = 50
#: A row with more of its group's weight is repeated even if its values are unique to it.
_MAX_RARE_FRACTION = 0.02


def find_min_batch_size(
    columns: FloatArray,
    groups: NDArray[np.uint32],
    weights: FloatArray,
    counts: FloatArray,
    has_labels: bool,
) -> int:
    """Return the minimum row count without `row_ids`, or 0 if repeated rows are too rare to leak.

    The arguments describe distinct rows, sorted by group, and `counts` is how often each occurred.
    With `has_labels`, some of them can differ only in their label.
    """
    if groups[0] == groups[-1]:
        return 0
    if has_labels:
        indices, inverse = _find_distinct_rows(columns, groups)
        weights = np.bincount(inverse, weights)
        counts = np.bincount(inverse, counts)
        groups = groups[indices]
    else:
        indices = np.arange(len(groups))
    if not (is_repeated := counts > 1).any():
        return 0
    fractions = weights / np.bincount(groups, weights)[groups]

    def is_leaking(is_repeated: Mask) -> bool:
        is_affected = np.bincount(groups, fractions * is_repeated) > _MAX_REPEATED_FRACTION
        return bool(counts[is_repeated & is_affected[groups]].sum() >= _MIN_REPEATED_COUNT)

    # A rare row with a value that no other row has is weighted or resampled continuous data.
    # New rows will not equal it, and its copies are no harder to recognize in the input.
    for column in columns:
        if not is_leaking(is_repeated):
            return 0
        _, inverse, value_counts = np.unique(
            column[indices], return_inverse=True, return_counts=True
        )
        is_repeated &= (value_counts[inverse] > 1) | (fractions > _MAX_RARE_FRACTION)
    if not is_leaking(is_repeated):
        return 0
    return int(min(_MIN_BATCH_SIZE, _MAX_BATCH_FRACTION * counts.sum()))


def _find_distinct_rows(
    columns: FloatArray, groups: NDArray[np.uint32]
) -> tuple[IndexArray, IndexArray]:
    """Return the index of one copy of each distinct row, and each row's index among those."""
    group_count = int(groups[-1]) + 1
    table = NumericView(
        row_count=len(groups), column_blocks=[[columns.T]], columns=range(len(columns))
    )
    codes = CategoryCodes(raw=groups, map=[*range(group_count)], category_count=group_count)
    keys = RepairRows(table=table, groups=codes).compute_content_keys()
    distinct_keys, inverse = np.unique(keys, return_inverse=True)
    indices = np.empty(len(distinct_keys), np.intp)
    indices[inverse] = np.arange(len(keys))
    return indices, inverse


def compute_batch_keys(
    rows: RepairRows, partition_index: int | None, min_batch_size: int
) -> KeyArray:
    """Return keys from the content of the batch, the index of its partition and the row index."""
    row_count = rows.table.row_count
    if partition_index is None and 0 < row_count < min_batch_size:
        raise ValueError(
            f"transform received {format_row_count(row_count)} with row_ids=None. The rows in fit "
            f"were often repeated, so batches under {min_batch_size} rows would repeat their "
            "random draws and reveal the group. Pass row_ids, or a larger batch."
        )
    keys = np.arange(1, 2 * row_count, 2, dtype=np.uint64)
    # Odd multipliers keep every bit of a row's hash, and make the sum depend on the row order.
    offset = int(rows.compute_content_keys() @ keys)
    if partition_index is not None:
        offset += (partition_index + 1) << 40
    keys += np.uint64(offset % 2**64)
    return keys
