"""The stored results of a MetricFrame, their aggregates, and their tables."""

from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand import _evenhand as core
from evenhand._formatting import emit_warning
from evenhand._serialization.invariants import check_range, check_shape, check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, FloatArray, Name
from evenhand._validation import check_option
from evenhand.exceptions import UndefinedMetricWarning
from evenhand.metrics._checks import warn_single_group
from evenhand.metrics._functions.gaps import COMPARISON_METHODS, ComparisonMethod
from evenhand.metrics._metric_frame.bootstrap import compute_quantiles
from evenhand.metrics._metric_frame.layout import SubgroupLayout, TableIndex, build_flat_index

#: Whatever one metric function returns. A dict of metrics, or control features, make it a Series,
#: and both make it a DataFrame.
type StratumResult = Any

#: The kinds of dtype that each aggregate preserves. Any other kind becomes float.
_PRESERVED_KINDS = {"ratio": "f", "difference": "fiu", "group_min": "fiub", "group_max": "fiub"}


class FrameResults(NamedTuple):
    layout: SubgroupLayout
    names: list[Name]
    #: Whether `metrics` was a function, and not a dict.
    is_single_metric: Annotated[bool, SavedKey("single")]
    #: For each metric: by slot, and by resample and slot.
    values: list[Array]
    resamples: list[FloatArray]
    n_boot: int | None
    quantiles: list[float] | None

    def check_invariants(self) -> None:
        check_unique("names", self.names)
        require(len(self.values) == len(self.names), "values must have one array for each name")
        require(
            not self.is_single_metric or len(self.names) == 1, "single requires exactly one name"
        )
        for values in self.values:
            check_shape("values", values, (self.layout.slot_count,))
            require(values.dtype.kind in "biufO", "values must hold numbers or objects")
        if self.n_boot is None:
            require(not (self.resamples or self.quantiles), "a bootstrap requires n_boot")
            return
        require(self.n_boot > 0 and self.quantiles, "a bootstrap requires resamples and quantiles")
        check_range("quantiles", self.quantiles or [], 0, 1)
        require(len(self.resamples) == len(self.names), "resamples must match names")
        for resamples in self.resamples:
            check_shape("resamples", resamples, (self.n_boot, self.layout.slot_count))

    @property
    def subgroup_count(self) -> int:
        return len(self.layout.subgroups)

    def get_resamples(self) -> list[FloatArray]:
        if not self.n_boot:
            raise ValueError("There are no resamples. Pass n_boot and ci_quantiles to MetricFrame.")
        return self.resamples

    def compute_aggregate(
        self, aggregate: str, method: ComparisonMethod, errors: str
    ) -> StratumResult:
        if check_option("errors", errors, ("raise", "coerce")) == "raise":
            check_scalar_results(self.names, self.values, 'Remove it, or pass errors="coerce".')
        columns = []
        for name, values in zip(self.names, self.values, strict=True):
            if values.dtype == object:
                values = np.array([item if isinstance(item, Real) else np.nan for item in values])
            elif (
                values.dtype.kind == "f"
                and (is_nan := np.isnan(values[: self.subgroup_count])).any()
            ):
                emit_warning(
                    f"The metric {name!r} is NaN for the groups "
                    f"{self.layout.format_subgroups(is_nan)}, so its {aggregate} excludes them.",
                    UndefinedMetricWarning,
                )
            column = self._aggregate_slots(aggregate, method, values[None])[0]
            is_preserved = values.dtype.kind in _PRESERVED_KINDS[aggregate]
            columns.append(column.astype(values.dtype) if is_preserved else column)
        if self.subgroup_count == 1 and aggregate in ("difference", "ratio"):
            warn_single_group(self.layout.subgroups[0])
        # In fairlearn's tables, one empty combination of features converts all integers to floats.
        if self.layout.has_empty_combinations():
            columns = [
                column if column.dtype.kind == "f" else column.astype(float) for column in columns
            ]
        return self.build_stratum_result(columns)

    def compute_aggregate_quantiles(
        self, aggregate: str, method: ComparisonMethod
    ) -> list[StratumResult]:
        resamples = [
            self._aggregate_slots(aggregate, method, values) for values in self.get_resamples()
        ]
        return [*map(self.build_stratum_result, self.compute_quantile_columns(resamples))]

    def _aggregate_slots(
        self, aggregate: str, method: ComparisonMethod, values: Array
    ) -> FloatArray:
        """Reduce `values` by resample and slot to results by resample and stratum."""
        values = values.astype(float)
        to_overall = check_option("method", method, COMPARISON_METHODS) == "to_overall"
        by_subgroup = values[:, : self.subgroup_count].ravel()
        by_stratum = values[:, self.subgroup_count :].ravel() if to_overall else None
        results = core.aggregate_groups(
            aggregate, by_subgroup, self.layout.stratum_sizes, by_stratum
        )
        return np.array(results).reshape(len(values), -1)

    def compute_quantile_columns(self, resamples: list[FloatArray]) -> list[list[FloatArray]]:
        """Return, for each quantile, a column for each metric."""
        quantiles = np.array(self.quantiles)
        tables = [compute_quantiles(values, quantiles) for values in resamples]
        return [[table[index] for table in tables] for index in range(len(quantiles))]

    def build_stratum_result(self, columns: Sequence[Array]) -> StratumResult:
        if self.layout.features.control:
            return self.build_table(columns, self.layout.build_stratum_index())
        if self.is_single_metric:
            return columns[0][0]
        values = np.concatenate(_unify_dtypes(columns)) if columns else np.empty(0)
        return pd.Series(values, build_flat_index(self.names), copy=False)

    def build_table(self, columns: Sequence[Array], index: TableIndex) -> pd.Series | pd.DataFrame:
        if not columns:
            return pd.DataFrame(index=index.combinations)
        values = np.column_stack(_unify_dtypes(columns))
        if len(index.observed_rows) < len(index.combinations):
            dtype = values.dtype if values.dtype.kind == "f" else float
            padded = np.full((len(index.combinations), len(columns)), np.nan, dtype)
            padded = padded.astype(object) if values.dtype.kind in "bO" else padded
            padded[index.observed_rows] = values
            values = padded
        table = pd.DataFrame(values, index.combinations, build_flat_index(self.names))
        table = table.infer_objects() if values.dtype == object else table
        return table.iloc[:, 0] if self.is_single_metric else table


def check_scalar_results(names: list[Name], values: list[Array], advice: str) -> None:
    for name, metric_values in zip(names, values, strict=True):
        if metric_values.dtype == object:
            raise ValueError(f"The metric {name!r} does not return numeric scalars. {advice}")


def _unify_dtypes(columns: Sequence[Array]) -> list[Array]:
    """Convert all `columns` to objects if one has objects, or if booleans and numbers are mixed."""
    kinds = {column.dtype.kind for column in columns}
    needs_objects = "O" in kinds or ("b" in kinds and len(kinds) > 1)
    return [column.astype(object) if needs_objects else column for column in columns]
