"""The tables by which DisparateImpactRemover repairs a numeric column."""

from typing import Annotated, NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._serialization.invariants import check_finite, check_range, check_shape
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import FloatArray, Mask
from evenhand.preprocessing._repair.marginal.derivation import FeatureSummary
from evenhand.preprocessing._repair.marginal.group_differences import (
    are_testable,
    compute_numeric_p_value,
)
from evenhand.preprocessing._repair.sample import MIN_TARGET_GROUP_FRACTION, RepairSample


class NumericRepair(NamedTuple):
    """The core documents the fields. The bindings read them by index, so their order is fixed."""

    knots: FloatArray
    ranks: FloatArray
    #: The reciprocal of each group's effective sample size.
    row_fractions: Annotated[FloatArray, SavedKey("row_shares")]
    quantiles: FloatArray
    breaks: FloatArray
    impute_probabilities: Annotated[FloatArray, SavedKey("fill")]
    mask_probabilities: Annotated[FloatArray, SavedKey("blank")]
    is_integer_valued: Annotated[bool, SavedKey("whole")]
    has_float32_knots: bool
    grid: FloatArray
    grid_ranks: FloatArray
    knot_targets: FloatArray

    def check_invariants(self) -> None:
        for name, field in self._asdict().items():
            if isinstance(field, np.ndarray):
                check_shape(name, field, (None,))
        group_count = len(self.row_fractions)
        require(group_count and len(self.knots), "row_shares and knots must not be empty")
        knots = self.knots.reshape(group_count, -1)
        check_finite("the first knots", knots[:, 0])
        _check_sorted("knots", knots)
        check_shape("ranks", self.ranks, (2 * (knots.size + group_count),))
        check_cumulative("ranks", self.ranks.reshape(group_count, -1))
        for key, probabilities in (
            ("row_shares", self.row_fractions),
            ("fill", self.impute_probabilities),
            ("blank", self.mask_probabilities),
        ):
            check_shape(key, probabilities, (group_count,))
            check_range(key, probabilities, 0, 1)
        require(len(self.quantiles), "quantiles must not be empty")
        for name in ("quantiles", "breaks", "grid"):
            check_finite(name, getattr(self, name))
            _check_sorted(name, getattr(self, name))
        if len(self.breaks):
            check_shape("breaks", self.breaks, (len(self.quantiles) - 1,))
        check_shape("grid_ranks", self.grid_ranks, ((group_count + 1) * len(self.grid),))
        if len(self.grid):
            check_cumulative("grid_ranks", self.grid_ranks.reshape(group_count + 1, -1))
        if len(self.knot_targets):
            check_shape("knot_targets", self.knot_targets, self.knots.shape)
            check_finite("knot_targets", self.knot_targets)


def _check_sorted(name: str, rows: FloatArray) -> None:
    require((rows[..., 1:] >= rows[..., :-1]).all(), f"{name} must be sorted")


def check_cumulative(name: str, rows: FloatArray) -> None:
    """Check that each row holds cumulative probabilities."""
    check_range(name, rows, 0, 1)
    _check_sorted(name, rows)
    require((rows[:, -1] == 1).all(), f"{name} must end with 1")


def select_target_groups(weights: FloatArray, has_missing_group: bool) -> Mask:
    """Select the groups that define the target. The missing group, if any, is the last."""
    min_weight = MIN_TARGET_GROUP_FRACTION * weights.sum() * (1 - 1e-12)
    is_known = np.arange(len(weights)) < len(weights) - has_missing_group
    if (is_large := is_known & (weights >= min_weight)).any():
        return is_large
    return is_known & (weights > 0) if weights[is_known].sum() >= min_weight else ~is_known


class GroupLayout(NamedTuple):
    """The properties of a sample's groups that are the same for every column."""

    slices: list[slice]
    #: The index of each group's first row, and then the number of rows.
    offsets: list[int]
    #: Each group's total weight.
    weights: FloatArray
    has_equal_weights: bool
    defines_target: Mask
    is_testable: bool

    @classmethod
    def from_sample(cls, sample: RepairSample) -> GroupLayout:
        slices = sample.find_group_slices()
        row_weights = sample.rows.weights
        starts = [rows.start for rows in slices]
        weights = np.add.reduceat(row_weights, starts)
        return cls(
            slices=slices,
            offsets=[*starts, len(row_weights)],
            weights=weights,
            has_equal_weights=all(np.ptp(row_weights[rows]) == 0 for rows in slices),
            defines_target=select_target_groups(weights, None in sample.schema.groups),
            is_testable=are_testable(sample.effective_sizes),
        )


class SortedColumn(NamedTuple):
    """The input of the core's fit of a numeric column, which documents the fields."""

    values: FloatArray
    weights: FloatArray
    offsets: list[int]
    group_weights: FloatArray
    row_counts: FloatArray
    target_groups: list[int]


def fit_numeric_repair(
    sample: RepairSample, layout: GroupLayout, values: FloatArray, step_count: int
) -> tuple[NumericRepair, FeatureSummary, float]:
    """Return a column's tables, its description, and the p-value of its group differences."""
    group_weights = layout.weights
    defines_target = layout.defines_target
    if (is_missing := np.isnan(values)).any():
        group_weights = np.add.reduceat(sample.rows.weights * ~is_missing, layout.offsets[:-1])
        if group_weights.any():
            defines_target = select_target_groups(group_weights, None in sample.schema.groups)
    known_rates = np.minimum(group_weights / layout.weights, 1)
    sorted_values, sorted_weights = _sort_within_groups(values, sample.rows.weights, layout)
    column = SortedColumn(
        values=sorted_values,
        weights=sorted_weights,
        offsets=layout.offsets,
        group_weights=group_weights,
        row_counts=sample.effective_sizes * known_rates,
        target_groups=defines_target.nonzero()[0].tolist(),
    )
    tables, histograms, value_count, is_on_grid = core.fit_numeric_marginal(column, step_count)
    impute_probabilities, mask_probabilities = _compute_missing_value_changes(
        1 - known_rates, layout
    )
    repair = NumericRepair(
        knots=tables["knots"],
        ranks=tables["ranks"],
        row_fractions=1 / sample.effective_sizes,
        quantiles=tables["quantiles"],
        breaks=tables["breaks"],
        impute_probabilities=impute_probabilities,
        mask_probabilities=mask_probabilities,
        is_integer_valued=tables["is_integer_valued"],
        has_float32_knots=tables["has_float32_knots"],
        grid=tables["grid"],
        grid_ranks=tables["grid_ranks"],
        knot_targets=tables["knot_targets"],
    )
    p_value = 0.0
    if layout.is_testable and value_count:
        histograms = histograms.reshape(len(sample.effective_sizes), -1)
        p_value = compute_numeric_p_value(histograms, sample.effective_sizes - column.row_counts)
    return (
        repair,
        FeatureSummary(
            values=values, is_categorical=False, is_on_grid=is_on_grid, value_count=value_count
        ),
        p_value,
    )


def _sort_within_groups(
    values: FloatArray, weights: FloatArray, layout: GroupLayout
) -> tuple[FloatArray, FloatArray]:
    """Sort here, since NumPy's vectorized sorts are faster than Rust's."""
    if layout.has_equal_weights:
        return np.concatenate([np.sort(values[rows]) for rows in layout.slices]), weights
    order = np.concatenate([rows.start + values[rows].argsort() for rows in layout.slices])
    return values[order], weights[order]


def _compute_missing_value_changes(
    rates: FloatArray, layout: GroupLayout
) -> tuple[FloatArray, FloatArray]:
    """Return each group's probabilities of imputing a missing value and of masking another."""
    zeros = np.zeros(len(rates))
    if not rates.any():
        return zeros, zeros
    if (rates == 1).all():
        return zeros, zeros + 1
    pooled_rate = min(np.average(rates, weights=layout.weights * layout.defines_target), 1)
    impute_probabilities = np.divide(
        rates - pooled_rate, rates, out=zeros.copy(), where=rates > pooled_rate
    )
    mask_probabilities = np.divide(
        pooled_rate - rates, 1 - rates, out=zeros, where=rates < pooled_rate
    )
    return impute_probabilities, mask_probabilities
