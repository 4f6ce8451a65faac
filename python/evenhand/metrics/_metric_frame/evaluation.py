"""Reading a MetricFrame's inputs, and evaluating each metric by the fastest applicable path."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.categorical import MAX_METRIC_GROUPS
from evenhand._data.category_index import index_groups
from evenhand._data.category_values import MISSING_CODE
from evenhand._data.inputs import Inputs
from evenhand._data.missing_values import MissingValueCounts
from evenhand._data.partitions import Partitions
from evenhand._data.weights import (
    AmbiguousWeightsError,
    WeightSummary,
    WeightType,
    check_total_weight,
)
from evenhand._formatting import emit_warning, format_row_count
from evenhand._typing import Array, Category, FloatArray, IndexArray
from evenhand.exceptions import MissingValueWarning, UndefinedMetricWarning
from evenhand.metrics._labels import check_same_encoding
from evenhand.metrics._metric_frame import from_rows
from evenhand.metrics._metric_frame.bootstrap import RowEvaluator, resample_counts, resample_rows
from evenhand.metrics._metric_frame.fast_paths import RankingPath, SummaryPath
from evenhand.metrics._metric_frame.from_losses import ProbabilityLoss
from evenhand.metrics._metric_frame.from_summaries import MAX_ARRAY_SIZE, compute_slot_values
from evenhand.metrics._metric_frame.layout import SubgroupLayout
from evenhand.metrics._metric_frame.metric import Metric, annotate_metric_error
from evenhand.metrics._metric_frame.rows import FeatureNames, MetricRows
from evenhand.metrics._metric_frame.summaries import (
    NO_LABEL,
    ConfusionSummarizer,
    SizeSummarizer,
    SlotValues,
    Summarizer,
    SummaryEntries,
    concatenate_entries,
)

#: One pass over the rows: a summarizer, and the key of its weights.
type _PassKey = tuple[Summarizer, str | None]
#: Takes the number of resamples, and returns the values by resample and slot.
type _Resampler = Callable[[int, np.random.Generator], FloatArray]


class EvaluatedMetric(NamedTuple):
    values: Array
    resample: _Resampler


class _PartitionSummary(NamedTuple):
    features: FeatureNames
    subgroups: list[Category]
    row_count: int
    grouped_row_count: int
    entries: dict[_PassKey, SummaryEntries | None]
    #: By the key of the weights.
    weight_summaries: dict[str, WeightSummary]


class MetricEvaluator:
    """Reads the inputs once. On Dask, rows are gathered only if some metric needs them."""

    def __init__(
        self,
        metrics: Sequence[Metric],
        inputs: Inputs,
        weight_type: WeightType | None,
        has_bootstrap: bool,
    ) -> None:
        checks_weights = weight_type == "frequency" or (weight_type is None and has_bootstrap)
        weight_keys = {
            metric.weight_key for metric in metrics if metric.weight_key and checks_weights
        }
        self._partitions = Partitions(MetricRows.from_inputs, inputs)
        parts = self._partitions.map(
            partial(_summarize_partition, _plan_passes(metrics), weight_keys)
        )
        for key in weight_keys:
            summary = reduce(WeightSummary.merge, [part.weight_summaries[key] for part in parts])
            if summary.resolve_weight_type(weight_type) is None:
                raise AmbiguousWeightsError("n_boot")
        self._parts = parts
        self._has_frequency_weights = weight_type == "frequency"
        self._grouped_row_count = sum(part.grouped_row_count for part in parts)
        check_total_weight(self._grouped_row_count)
        subgroups, self._subgroup_maps = _merge_subgroups(parts)
        self.layout = SubgroupLayout.from_subgroups(parts[0].features, subgroups)
        self._y_true = inputs.X["y_true"]
        self._unlabeled_row_count = 0

    def evaluate_metric(self, metric: Metric) -> EvaluatedMetric:
        path = metric.fast_path
        needs_labels = (
            path.needs_labels if isinstance(path, SummaryPath) else metric.is_from_sklearn
        )
        if needs_labels and self._y_true is None:
            raise ValueError(f"The metric {metric.name!r} needs y_true, which is None.")
        if isinstance(path, SummaryPath) and (result := self._evaluate_summary(metric, path)):
            return result
        if isinstance(path, RankingPath) and (result := self._evaluate_ranking(metric, path)):
            return result
        return self._evaluate_function(metric, needs_labels)

    def warn_missing_values(self) -> None:
        row_count = sum(part.row_count for part in self._parts)
        MissingValueCounts(
            ungrouped_count=row_count - self._grouped_row_count,
            unlabeled_count=self._unlabeled_row_count,
        ).emit_warning()

    @cached_property
    def _rows(self) -> MetricRows:
        return MetricRows.concatenate(
            self._partitions.local or self._partitions.map(MetricRows.convert_to_arrays)
        )

    def _merge_entries(self, metric: Metric, path: SummaryPath) -> SummaryEntries | None:
        """Return the summary of all rows, as it is for rows in memory."""
        is_shared = (path.summarizer, metric.weight_key) not in self._parts[0].entries
        summarizer = ConfusionSummarizer() if is_shared else path.summarizer
        summaries = [part.entries[summarizer, metric.weight_key] for part in self._parts]
        parts = [entries for entries in summaries if entries is not None]
        entries = None
        if len(parts) == len(summaries):
            entries = concatenate_entries(parts, self._subgroup_maps)
        if is_shared and entries is not None:
            return entries._replace(label_codes=np.full_like(entries.label_codes, NO_LABEL))
        # If a class is missing from a partition, its labels may not determine their columns.
        may_be_ambiguous = len(summaries) > 1 and isinstance(path.summarizer, ProbabilityLoss)
        if may_be_ambiguous and (
            entries is None or not path.supports_entries(path.select_usable_entries(entries))
        ):
            with annotate_metric_error(metric):
                return _summarize_rows(path.summarizer, self._rows, metric.weight_key)
        return entries

    def _evaluate_summary(self, metric: Metric, path: SummaryPath) -> EvaluatedMetric | None:
        """Return None if the fast path does not apply to these inputs."""
        if (all_entries := self._merge_entries(metric, path)) is None:
            return None
        layout = self.layout
        entries = path.select_usable_entries(all_entries)
        check_total_weight(entries.sums["weight"].sum())
        with annotate_metric_error(metric):
            if path.check_pos_label:
                path.check_pos_label(entries.find_predicted_labels(), self._y_true)
            is_supported = path.supports_entries(entries)
        if not is_supported:
            if not path.compares_classes:
                return None
            path = path._replace(formula=None)
        if layout.slot_count * len(entries.labels) > MAX_ARRAY_SIZE:
            return None
        self._record_labeled_row_count(int(entries.sums["row_count"].sum()))
        if path.compares_classes:
            check_same_encoding(entries.find_true_labels(), entries.find_predicted_labels())
        result = compute_slot_values(metric, path, entries, layout, metric.make_caller(layout))
        self._warn_undefined(metric, result)

        def evaluate_resample(rows: MetricRows) -> SlotValues | None:
            resampled = _summarize_rows(path.summarizer, rows, metric.weight_key)
            if resampled is None or not resampled.label_columns <= entries.label_columns:
                return None
            resampled = path.select_usable_entries(resampled)
            return compute_slot_values(metric, path, resampled, layout, metric.call_on_resample)

        has_counts = not metric.weight_key or self._has_frequency_weights
        resample: _Resampler
        if has_counts and isinstance(path.summarizer, ConfusionSummarizer | SizeSummarizer):
            resample = partial(resample_counts, metric, path, all_entries, layout)
        else:
            resample = partial(self._resample_rows, metric, evaluate_resample, None)
        return EvaluatedMetric(values=result.values, resample=resample)

    def _evaluate_ranking(self, metric: Metric, path: RankingPath) -> EvaluatedMetric | None:
        """Return None if the fast path does not apply to these inputs."""
        evaluator = partial(from_rows.compute_ranking_area, metric, path, layout=self.layout)
        with annotate_metric_error(metric):
            result = evaluator(self._rows)
        if result is None:
            return None
        if (labels := self._rows.labels) and MISSING_CODE in labels.codes.map:
            columns = [self._rows.subgroups.codes, labels.codes]
            self._record_labeled_row_count(int(core.sum_subgroup_weights(columns, None).sum()))
        self._warn_undefined(metric, result)
        return EvaluatedMetric(
            values=result.values, resample=partial(self._resample_rows, metric, evaluator, None)
        )

    def _evaluate_function(self, metric: Metric, needs_labels: bool) -> EvaluatedMetric:
        rows = self._rows
        layout = self.layout
        if needs_labels:
            with annotate_metric_error(metric):
                rows = from_rows.normalize_labels(rows)
            self._record_labeled_row_count(_count_grouped_rows(rows))
        elif not metric.fast_path and (mask := from_rows.find_unlabeled_rows(rows)) is not None:
            emit_warning(
                f"y_true is missing in {format_row_count(int(mask.sum()))}. The metric "
                f"{metric.name!r} receives these rows unchanged, since it may not need labels.",
                MissingValueWarning,
            )
        result = from_rows.call_on_slots(metric, metric.make_caller(layout), rows, layout)
        evaluator = partial(from_rows.call_on_slots, metric, metric.call_on_resample, layout=layout)
        return EvaluatedMetric(
            values=result.values, resample=partial(self._resample_rows, metric, evaluator, rows)
        )

    def _resample_rows(
        self,
        metric: Metric,
        evaluator: RowEvaluator,
        rows: MetricRows | None,
        resample_count: int,
        generator: np.random.Generator,
    ) -> FloatArray:
        """If `rows` is None, all rows are used. They are not gathered before this call."""
        return resample_rows(
            evaluator,
            rows or self._rows,
            frequency_key=metric.weight_key if self._has_frequency_weights else None,
            slot_count=self.layout.slot_count,
            resample_count=resample_count,
            generator=generator,
        )

    def _record_labeled_row_count(self, row_count: int) -> None:
        check_total_weight(row_count)
        unlabeled_row_count = self._grouped_row_count - row_count
        self._unlabeled_row_count = max(self._unlabeled_row_count, unlabeled_row_count)

    def _warn_undefined(self, metric: Metric, result: SlotValues) -> None:
        if (is_undefined := result.is_undefined) is not None and is_undefined.any():
            emit_warning(
                f"The metric {metric.name!r} is ill-defined for the groups "
                f"{self.layout.format_subgroups(is_undefined)}, which are missing a class or have "
                f"too few rows. The first of them gets {result.values[is_undefined][0]:g}, which "
                "is what the function returns in this case.",
                UndefinedMetricWarning,
            )


def _plan_passes(metrics: Sequence[Metric]) -> dict[_PassKey, Metric]:
    """Return the distinct passes, each with the first metric that needs it, for errors."""
    passes = {
        (metric.fast_path.summarizer, metric.weight_key): metric
        for metric in reversed(metrics)
        if isinstance(metric.fast_path, SummaryPath)
    }
    # A pass that reads the labels also gives the counts of the decisions alone.
    return {
        (summarizer, weight_key): metric
        for (summarizer, weight_key), metric in passes.items()
        if summarizer != ConfusionSummarizer(reads_labels=False)
        or (ConfusionSummarizer(), weight_key) not in passes
    }


def _summarize_partition(
    passes: dict[_PassKey, Metric], weight_keys: Collection[str], rows: MetricRows
) -> _PartitionSummary:
    entries = {}
    for (summarizer, weight_key), metric in passes.items():
        with annotate_metric_error(metric):
            entries[summarizer, weight_key] = _summarize_rows(summarizer, rows, weight_key)
    return _PartitionSummary(
        features=rows.features,
        subgroups=rows.subgroups.categories,
        row_count=len(rows),
        grouped_row_count=_count_grouped_rows(rows),
        entries=entries,
        weight_summaries={key: _summarize_weights(rows, key) for key in weight_keys},
    )


def _summarize_rows(
    summarizer: Summarizer, rows: MetricRows, weight_key: str | None
) -> SummaryEntries | None:
    return summarizer.summarize(rows, rows.read_sample_weights(weight_key))


def _summarize_weights(rows: MetricRows, key: str) -> WeightSummary:
    try:
        return WeightSummary.from_weights(rows.read_sample_weights(key))
    except TypeError, ValueError:  # A custom metric may take any weights, but these are no counts.
        return WeightSummary(is_integer_valued=False, exceeds_one=True)


def _count_grouped_rows(rows: MetricRows) -> int:
    codes = rows.subgroups.codes
    return (
        int(core.sum_subgroup_weights([codes], None).sum())
        if MISSING_CODE in codes.map
        else len(rows)
    )


def _merge_subgroups(parts: list[_PartitionSummary]) -> tuple[list[Category], list[IndexArray]]:
    """Return all subgroups and, for several parts, the merged codes of each part's subgroups."""
    if len(parts) == 1:
        return parts[0].subgroups, []
    all_subgroups = [subgroup for part in parts for subgroup in part.subgroups]
    index = index_groups(all_subgroups, "sensitive_features", MAX_METRIC_GROUPS)
    part_ends = np.cumsum([len(part.subgroups) for part in parts])
    return index.categories, np.split(np.array(index.codes, int), part_ends[:-1])
