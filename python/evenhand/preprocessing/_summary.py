"""Mergeable summaries of a table's rows: the means, and what least squares needs."""

from collections.abc import Sequence
from itertools import compress
from typing import Annotated, NamedTuple, cast

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS, CategoricalColumn, CategoryCodes
from evenhand._data.category_index import collect_categories, index_groups
from evenhand._data.table import Table
from evenhand._serialization.invariants import check_finite, check_range, check_shape
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Category, FloatArray
from evenhand.preprocessing._features import check_categories
from evenhand.preprocessing._missing_groups import count_weighted_rows

#: A combination of categories, in which None is the category of a missing value.
type Combination = tuple[Category, ...]

_COMBINATION_NAME = "The combination of the categorical sensitive columns"


class MomentSummary(NamedTuple):
    #: The observed combinations. Without categorical columns, only the empty one.
    combinations: Annotated[list[Combination], SavedKey("cells")]
    #: The total weight and the column means of each combination.
    weights: FloatArray
    means: FloatArray
    #: The rows for the sensitive columns of R, in the QR decomposition of the centred table.
    factor: FloatArray

    @classmethod
    def from_table(
        cls,
        table: Table,
        numeric_indices: Sequence[int],
        weights: FloatArray | None,
        sensitive_count: int = 0,
        categorical_indices: Sequence[int] = (),
    ) -> MomentSummary:
        """Summarize the numeric columns, sensitive ones first, by combination of categories."""
        combinations: list[Combination] = [()]
        codes = None
        if categorical_indices:
            combinations, codes = _encode_combinations(table, categorical_indices)
        try:
            moments = core.summarize_table(
                table.get_numeric_view(numeric_indices), sensitive_count, codes, weights
            )
        except core.NonFiniteError:
            raise table.build_non_finite_error(numeric_indices) from None
        summary = cls(combinations=combinations, **moments)
        if not categorical_indices:
            return summary
        return summary._reindex(list(compress(combinations, summary.weights)))

    def check_invariants(self) -> None:
        check_categories("cells", self.combinations, MAX_ESTIMATOR_GROUPS)
        check_shape("weights", self.weights, (len(self.combinations),))
        check_range("weights", self.weights, 0, 1e200)
        require(self.weights.any(), "weights must not all be 0")
        check_shape("means", self.means, (len(self.combinations), None))
        check_shape("factor", self.factor, (None, self.means.shape[1]))
        check_finite("means", self.means)
        check_finite("factor", self.factor)

    def merge(self, other: MomentSummary) -> MomentSummary:
        index = index_groups(
            self.combinations + other.combinations, _COMBINATION_NAME, MAX_ESTIMATOR_GROUPS
        )
        # A category keeps the spelling that it had in the earlier rows.
        respelled = [index.categories[code] for code in index.codes[len(self.combinations) :]]
        other = other._replace(combinations=cast(list[Combination], respelled))
        union = self.combinations + other.combinations
        left = self._reindex(union)
        right = other._reindex(union)
        return MomentSummary(combinations=left.combinations, **core.merge_summaries(left, right))

    def _reindex(self, requested: list[Combination]) -> MomentSummary:
        """Return the summary with a row for each of `requested`, sorted. New rows have weight 0."""
        combinations = cast(
            list[Combination],
            collect_categories(requested, _COMBINATION_NAME, MAX_ESTIMATOR_GROUPS),
        )
        row_by_combination = {key: row for row, key in enumerate(self.combinations)}
        rows = [row_by_combination.get(key, -1) for key in combinations]  # -1 is the row of zeros.
        means = np.vstack([self.means, np.zeros(self.means.shape[1])])
        return MomentSummary(
            combinations=combinations,
            weights=np.append(self.weights, 0)[rows],
            means=means[rows],
            factor=self.factor,
        )


def count_missing_categories(
    table: Table, indices: Sequence[int], weights: FloatArray | None
) -> int:
    """Count the weighted rows in which one of the columns at `indices` is missing."""
    combinations, codes = _encode_combinations(table, indices)
    is_missing = np.array([None in combination for combination in combinations])
    return count_weighted_rows(is_missing[codes.to_row_codes()], weights)


def _encode_combinations(
    table: Table, indices: Sequence[int]
) -> tuple[list[Combination], CategoryCodes]:
    """Return the combinations of the columns at `indices`, and each row's index among them."""
    columns = [
        CategoricalColumn.from_columns(
            [table.get_column(index)], table.describe_column(index), MAX_ESTIMATOR_GROUPS
        )
        for index in indices
    ]
    categories = [[*column.categories, None] for column in columns]
    column_codes = [column.encode_missing_last() for column in columns]
    if len(columns) == 1:
        return [(category,) for category in categories[0]], column_codes[0]
    combined = CategoricalColumn.from_columns(
        [codes.to_row_codes() for codes in column_codes], _COMBINATION_NAME, MAX_ESTIMATOR_GROUPS
    )
    combinations = [
        tuple(map(list.__getitem__, categories, code_tuple, strict=True))
        for code_tuple in cast(list[tuple[int, ...]], combined.categories)
    ]
    return combinations, combined.codes
