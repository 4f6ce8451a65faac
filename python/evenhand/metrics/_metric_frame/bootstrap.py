"""MetricFrame's bootstrap: its parameters, resampling and quantiles."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.utils import check_random_state

from evenhand._data.weights import check_total_weight
from evenhand._formatting import format_values
from evenhand._typing import Array, FloatArray
from evenhand._validation import check_integer, check_real
from evenhand.metrics._metric_frame.fast_paths import SummaryPath
from evenhand.metrics._metric_frame.from_summaries import MAX_ARRAY_SIZE, compute_slot_values
from evenhand.metrics._metric_frame.layout import SubgroupLayout
from evenhand.metrics._metric_frame.metric import Metric
from evenhand.metrics._metric_frame.rows import MetricRows
from evenhand.metrics._metric_frame.summaries import SlotValues, SummaryEntries

#: Computes a metric on some rows, or returns None if it cannot.
type RowEvaluator = Callable[[MetricRows], SlotValues | None]


def check_bootstrap_parameters(
    n_boot: object, ci_quantiles: Sequence[float] | None
) -> list[float] | None:
    """Return `ci_quantiles` as floats, or None if there is no bootstrap."""
    values = () if ci_quantiles is None else ci_quantiles
    quantiles = [check_real("Each of ci_quantiles", value) for value in values]
    if (n_boot is None) != (not quantiles):
        raise ValueError("A bootstrap needs both n_boot and ci_quantiles.")
    if n_boot is not None:
        check_integer("n_boot", n_boot, 1)
    if not all(0 < quantile < 1 for quantile in quantiles):
        raise ValueError(f"ci_quantiles must lie between 0 and 1; got {format_values(quantiles)}.")
    return quantiles or None


def resolve_seed(random_state: int | np.random.RandomState | np.random.Generator | None) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if isinstance(random_state, int):
        return check_integer("random_state", random_state, 0)
    return int(check_random_state(random_state).randint(2**31))


def resample_counts(
    metric: Metric,
    path: SummaryPath,
    entries: SummaryEntries,
    layout: SubgroupLayout,
    resample_count: int,
    generator: np.random.Generator,
) -> FloatArray:
    """Return the values by resample and slot.

    The counts of resampled rows are multinomial, so they are drawn directly.
    """
    entries = entries.consolidate()
    entries = entries.take(entries.sums["weight"] > 0)
    frequencies = entries.sums["weight"]
    size_per_resample = 8 * max(len(frequencies), layout.slot_count * len(entries.labels))
    batch_size = 1 + MAX_ARRAY_SIZE // size_per_resample
    batches = []
    for start in range(0, resample_count, batch_size):
        drawn = _draw_frequencies(generator, frequencies, min(batch_size, resample_count - start))
        resample_indexes, entry_indexes = drawn.nonzero()
        counts = drawn[resample_indexes, entry_indexes].astype(float)
        batch = entries.take(entry_indexes)
        batch = batch._replace(
            subgroup_codes=resample_indexes * len(layout.subgroups) + batch.subgroup_codes,
            sums={"row_count": counts, "weight": counts},
        )
        batch = path.select_usable_entries(batch)
        result = compute_slot_values(
            metric, path, batch, layout, metric.call_on_resample, len(drawn)
        )
        batches.append(result.values)
    return np.concatenate(batches).astype(float).reshape(resample_count, layout.slot_count)


def resample_rows(
    evaluator: RowEvaluator,
    rows: MetricRows,
    frequency_key: str | None,
    slot_count: int,
    resample_count: int,
    generator: np.random.Generator,
) -> FloatArray:
    """Return the values by resample and slot. The input `frequency_key` has frequency weights."""
    rows = rows.convert_to_arrays()
    if (is_ungrouped := rows.subgroups.codes.get_missing_mask()) is not None:
        rows = rows.take(np.flatnonzero(~is_ungrouped))
    if frequency_key is not None:
        check_total_weight(rows.data[frequency_key].sum(dtype=float))
    values = np.full((resample_count, slot_count), np.nan)
    for resample_values in values:
        if result := evaluator(_draw_resample(generator, rows, frequency_key)):
            resample_values[:] = result.values
    return values


def _draw_resample(
    generator: np.random.Generator, rows: MetricRows, frequency_key: str | None
) -> MetricRows:
    """In the resample, the input `frequency_key` says how often each row was drawn."""
    if frequency_key is None:
        return rows.take(generator.integers(len(rows), size=len(rows)))
    frequencies = rows.data[frequency_key]
    counts = _draw_frequencies(generator, frequencies.astype(float), 1)[0]
    drawn = np.flatnonzero(counts)
    resample = rows.take(drawn)
    resample.data[frequency_key] = counts[drawn].astype(np.result_type(frequencies, counts))
    return resample


def _draw_frequencies(
    generator: np.random.Generator, frequencies: FloatArray, resample_count: int
) -> Array:
    """Return how often each entry is drawn in each resample of the repeated entries."""
    if (total := frequencies.sum()) >= 2**63:
        raise ValueError(f"A bootstrap needs sample_weight to sum to under 2**63; got {total:g}.")
    return generator.multinomial(int(total), frequencies / total, resample_count)


def compute_quantiles(resamples: FloatArray, quantiles: FloatArray) -> FloatArray:
    """Return ``np.nanquantile(resamples, quantiles, axis=0)``, without its loop over columns."""
    ordered = np.sort(resamples, axis=0)
    ranks = quantiles[:, None] * np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    low = np.take_along_axis(ordered, np.floor(ranks).astype(int), 0)
    high = np.take_along_axis(ordered, np.ceil(ranks).astype(int), 0)
    with np.errstate(invalid="ignore"):  # Both may be infinite.
        return np.where(low == high, low, low + ranks % 1 * (high - low))
