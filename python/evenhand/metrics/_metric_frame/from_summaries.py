"""A metric's value in every slot, from the entries of a summary."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from evenhand._typing import Array, Mask
from evenhand.metrics._metric_frame.fast_paths import SummaryPath
from evenhand.metrics._metric_frame.from_rows import convert_results
from evenhand.metrics._metric_frame.layout import SubgroupLayout
from evenhand.metrics._metric_frame.metric import Metric, SlotCaller
from evenhand.metrics._metric_frame.summaries import SlotValues, SummaryEntries

#: The maximum size of an intermediate array, by slot and class or by resample and entry.
MAX_ARRAY_SIZE = 1 << 20


def compute_slot_values(
    metric: Metric,
    path: SummaryPath,
    entries: SummaryEntries,
    layout: SubgroupLayout,
    caller: SlotCaller,
    resample_count: int = 1,
) -> SlotValues:
    """Return flat arrays by resample and slot.

    `entries` may hold several resamples, whose subgroups are numbered consecutively.
    """
    subgroup_count = len(layout.subgroups)
    stratum_count = len(layout.stratum_sizes)

    def compute_values(entries: SummaryEntries, size: int, first_slot: int) -> tuple[Array, Mask]:
        if path.formula is None:
            samples = _expand_counts_to_samples(entries, size, bool(metric.weight_key))
            results = [
                caller(slot, *arguments) if arguments else np.nan
                for slot, arguments in enumerate(samples, first_slot)
            ]
            return convert_results(results), np.zeros(size, bool)
        with np.errstate(all="ignore"):
            result = path.formula(entries, size)
        has_weight = entries.sum_by_subgroup(entries.sums["weight"], size) > 0
        values = result.values if has_weight.all() else np.where(has_weight, result.values, np.nan)
        return values, np.zeros(size, bool) if result.is_undefined is None else result.is_undefined

    offsets = np.arange(resample_count)[:, None] * stratum_count
    stratum_codes = (offsets + layout.compute_stratum_codes()).ravel()
    stratum_entries = entries._replace(subgroup_codes=stratum_codes[entries.subgroup_codes])
    by_subgroup = compute_values(entries, resample_count * subgroup_count, 0)
    by_stratum = compute_values(stratum_entries, resample_count * stratum_count, subgroup_count)
    values, is_undefined = (
        np.concatenate([array.reshape(resample_count, -1) for array in pair], axis=1).ravel()
        for pair in zip(by_subgroup, by_stratum, strict=True)
    )
    return SlotValues(values=values, is_undefined=is_undefined)


def _expand_counts_to_samples(
    entries: SummaryEntries, slot_count: int, is_weighted: bool
) -> Iterator[tuple[Array, Array, dict[str, Array]] | None]:
    """Yield, for each slot, weighted rows that have its confusion matrix, or None if it is 0."""
    entries = entries.take(np.argsort(entries.subgroup_codes, kind="stable"))
    is_numeric = all(isinstance(label, int | float) for label in entries.labels)
    labels = np.array(entries.labels) if is_numeric else np.fromiter(entries.labels, object)
    y_true = labels[entries.label_codes]
    y_pred = labels[entries.decision_codes]
    weights = entries.sums["weight"].astype(float if is_weighted else np.int64)
    for start, stop in pairwise(np.searchsorted(entries.subgroup_codes, np.arange(slot_count + 1))):
        rows = slice(start, stop)
        has_weight = weights[rows].any()
        yield (y_true[rows], y_pred[rows], {"sample_weight": weights[rows]}) if has_weight else None
