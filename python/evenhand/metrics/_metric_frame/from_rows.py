"""Metrics that need the rows: areas from one sort, and any function, called on each subgroup."""

from collections.abc import Iterator
from itertools import pairwise
from numbers import Real

import numpy as np
import pandas as pd

from evenhand import _evenhand as core
from evenhand._data.categorical import CategoryCodes
from evenhand._data.dataset import ScoredDataset
from evenhand._data.targets import read_labels
from evenhand._typing import Array, Mask, TableLike
from evenhand.metrics._metric_frame.fast_paths import RankingPath
from evenhand.metrics._metric_frame.layout import SubgroupLayout
from evenhand.metrics._metric_frame.metric import Metric, SlotCaller
from evenhand.metrics._metric_frame.rows import MetricRows
from evenhand.metrics._metric_frame.summaries import SlotValues

#: In characters.
_MAX_PADDING = 1 << 26


def _build_groupings(
    rows: MetricRows, layout: SubgroupLayout
) -> tuple[CategoryCodes, CategoryCodes]:
    """Return each row's subgroup, and each row's stratum."""
    subgroups = rows.subgroups.codes
    stratum_codes = layout.compute_stratum_codes().tolist()
    return subgroups, subgroups.remap_codes(stratum_codes, len(layout.stratum_sizes))


def compute_ranking_area(
    metric: Metric, path: RankingPath, rows: MetricRows, layout: SubgroupLayout
) -> SlotValues | None:
    """Return None unless there is one finite score for each row, and at most two classes."""
    labels = rows.labels
    scores = rows.read_numbers("y_pred")
    if labels is None or scores is None or not 0 < len(labels.categories) <= 2:
        return None
    positive = labels.categories[-1] if path.pos_label is None else path.pos_label
    scores = np.ascontiguousarray(scores, float)
    if not np.isfinite(scores.sum()) or len({*labels.categories, positive}) > 2:
        return None
    label_codes = labels.encode_labels(positive)
    weights = rows.read_sample_weights(metric.weight_key)
    groupings = _build_groupings(rows, layout)
    areas = [
        core.compute_ranking_areas(
            ScoredDataset(scores=scores, groups=groups, labels=label_codes, weights=weights)
        )[path.area_name]
        for groups in groupings
    ]
    values = np.concatenate(areas)
    if not (is_nan := np.isnan(values)).any():
        return SlotValues(values=values)
    labeled = labels.codes.remap_codes([0] * len(labels.categories), 1)
    labeled_weights = [
        core.sum_subgroup_weights([groups, labeled], weights) for groups in groupings
    ]
    is_undefined = is_nan & (np.concatenate(labeled_weights) > 0)
    if path.area_name == "average_precision":
        values[is_undefined] = 0
    return SlotValues(values=values, is_undefined=is_undefined)


def find_unlabeled_rows(rows: MetricRows) -> Mask | None:
    """Return the mask of the rows whose y_true is missing, or None if there are none."""
    if rows.data["y_true"] is None or (y_true := rows.read_array("y_true")).dtype.kind in "biuUS":
        return None
    is_missing = pd.isna(y_true).reshape(len(y_true), -1).any(axis=1)
    return is_missing if is_missing.any() else None


def normalize_labels(rows: MetricRows) -> MetricRows:
    """Return the labeled rows as arrays, with normalized classes in y_true and y_pred."""
    rows = rows.convert_to_arrays()
    for key in ("y_true", "y_pred"):
        if (array := rows.data[key]) is not None and array.dtype.kind in "OUST" and array.ndim == 1:
            classes = read_labels(array, key)
            value_by_code = np.fromiter([*classes.categories, None], object)
            rows.data[key] = value_by_code[classes.encode_missing_last().to_row_codes()]
    is_unlabeled = find_unlabeled_rows(rows)
    return rows if is_unlabeled is None else rows.take(np.flatnonzero(~is_unlabeled))


def call_on_slots(
    metric: Metric, caller: SlotCaller, rows: MetricRows, layout: SubgroupLayout
) -> SlotValues:
    keys = ["y_true", "y_pred", *metric.param_keys.values()]
    arrays = [
        None if rows.data[key] is None else _convert_text(rows.read_array(key)) for key in keys
    ]

    def call_on_groups(groups: CategoryCodes, first_slot: int) -> Iterator[object]:
        bounds = [0, *core.sum_subgroup_weights([groups], None).cumsum().astype(int).tolist()]
        # These are copies, which the function may change.
        sorted_arrays = [
            None if array is None else _sort_by_group(array, groups, bounds) for array in arrays
        ]
        for slot, (start, stop) in enumerate(pairwise(bounds), first_slot):
            slices: list[TableLike] = [
                None if array is None else array[start:stop] for array in sorted_arrays
            ]
            params = dict(zip(metric.param_keys, slices[2:], strict=True))
            yield caller(slot, slices[0], slices[1], params) if start < stop else np.nan

    subgroups, strata = _build_groupings(rows, layout)
    results = [*call_on_groups(subgroups, 0), *call_on_groups(strata, subgroups.category_count)]
    return SlotValues(values=convert_results(results))


def _convert_text(array: Array) -> Array:
    """Return an object array of strings with NumPy's string dtype, and any other unchanged."""
    if array.dtype != object or not array.size or not isinstance(array.flat[0], str):
        return array
    strings = array.ravel()
    if pd.api.types.infer_dtype(strings, skipna=False) != "string":
        return array
    lengths = np.fromiter(map(len, strings), np.intp, len(strings))
    width = max(int(lengths.max()), 1)
    # Every item gets the width of the longest, so one long document could exhaust the memory.
    if width * len(strings) > 16 * lengths.sum() + _MAX_PADDING:
        return array
    return array.astype(f"U{width}")


def _sort_by_group(array: Array, groups: CategoryCodes, bounds: list[int]) -> Array:
    """Return a copy of the rows that have a group, stably sorted by it."""
    if array.dtype.hasobject or not array.flags.c_contiguous:
        return array[_sort_by_group(np.arange(len(array)), groups, bounds)]
    result = np.empty((bounds[-1], *array.shape[1:]), array.dtype)
    source_bytes = array.reshape(-1).view(np.uint8)
    result_bytes = result.reshape(-1).view(np.uint8)
    core.gather_groups(groups, bounds[:-1], source_bytes, array[:1].nbytes, result_bytes)
    return result


def convert_results(results: list[object]) -> Array:
    """Return a numeric array if all `results` are numbers or None, and otherwise one of objects."""
    results = [result[()] if isinstance(result, np.ndarray) else result for result in results]
    results = [np.nan if result is None else result for result in results]
    if all(isinstance(result, Real | np.bool_) for result in results):
        return np.array(results)
    return np.fromiter(results, object, len(results))
