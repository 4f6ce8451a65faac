"""The regression on the sensitive columns that CorrelationRemover fits and applies."""

from functools import partial, reduce
from typing import Annotated, NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS, CategoryCodes
from evenhand._data.category_index import find_category_indices, sort_categories
from evenhand._data.inputs import Inputs, align_inputs
from evenhand._data.partitions import Partitions, get_partition_table
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._data.weights import check_total_weight, read_weights
from evenhand._serialization.invariants import check_finite, check_shape
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, Category, FloatArray
from evenhand.preprocessing._features import (
    check_categories,
    check_column_indices,
    encode_sensitive_columns,
)
from evenhand.preprocessing._missing_groups import warn_missing_groups
from evenhand.preprocessing._summary import MomentSummary, count_missing_categories


class CategoricalEffect(NamedTuple):
    """The effect of one categorical sensitive column."""

    column_index: Annotated[int, SavedKey("position")]
    categories: list[Category]
    #: What each category (column) adds to each output column (row).
    offsets: FloatArray

    def check_invariants(self) -> None:
        check_categories("categories", self.categories, MAX_ESTIMATOR_GROUPS + 1)
        check_shape("offsets", self.offsets, (None, len(self.categories)))
        check_finite("offsets", self.offsets)

    def encode_column(self, table: Table) -> CategoryCodes:
        return encode_sensitive_columns(table, [self.column_index], self.categories, "categories")


class SensitiveRegression(NamedTuple):
    header: TableSchema
    sensitive_indices: Annotated[list[int], SavedKey("sensitive")]
    #: The numeric sensitive columns, and then the non-sensitive columns.
    numeric_indices: Annotated[list[int], SavedKey("numeric")]
    categorical_effects: Annotated[list[CategoricalEffect], SavedKey("categorical")]
    summary: MomentSummary
    beta: FloatArray
    sensitive_mean: FloatArray
    #: The parts of `beta` and `sensitive_mean` for numeric columns, in the core's layout.
    numeric_slopes: Annotated[FloatArray, SavedKey("slopes")]
    numeric_mean: Annotated[FloatArray, SavedKey("mean")]

    def check_invariants(self) -> None:
        sensitive = self.sensitive_indices
        categorical = self.categorical_indices
        check_column_indices("sensitive", sensitive, self.header)
        require(
            categorical == [index for index in sensitive if index in categorical],
            "categorical must be a subsequence of sensitive",
        )
        require(
            len(self.numeric_indices) + len(categorical) == self.header.column_count > 0
            and self.numeric_indices == _get_numeric_indices(self.header, sensitive, categorical),
            "numeric must list the numeric sensitive columns and then the other columns",
        )
        numeric_count = len(sensitive) - len(categorical)
        output_count = self.header.column_count - len(sensitive)
        indicator_count = sum(len(effect.categories) for effect in self.categorical_effects)
        predictor_count = numeric_count + indicator_count
        shapes = {
            "beta": (predictor_count, output_count),
            "sensitive_mean": (predictor_count,),
            "numeric_slopes": (numeric_count * output_count,),
            "numeric_mean": (numeric_count,),
        }
        for name, shape in shapes.items():
            check_shape(name, getattr(self, name), shape)
            check_finite(name, getattr(self, name))
        for effect in self.categorical_effects:
            check_shape("offsets", effect.offsets, (output_count, None))
        factor_shape = (numeric_count, len(self.numeric_indices))
        check_shape("summary.factor", self.summary.factor, factor_shape)
        require(
            all(len(combination) == len(categorical) for combination in self.summary.combinations),
            f"each of summary.cells must have {len(categorical)} items",
        )

    @property
    def categorical_indices(self) -> list[int]:
        return [effect.column_index for effect in self.categorical_effects]

    @property
    def categories(self) -> list[list[Category] | None]:
        by_index = {effect.column_index: effect.categories for effect in self.categorical_effects}
        return [by_index.get(index) for index in self.sensitive_indices]

    def remove_effects(self, alpha: float, table: Table) -> Array:
        slopes = self.numeric_slopes if alpha == 1 else alpha * self.numeric_slopes
        offsets = [
            (effect.encode_column(table), alpha * effect.offsets)
            for effect in self.categorical_effects
        ]
        numbers = table.get_numeric_view(self.numeric_indices)
        out = numbers.allocate_output(self.beta.shape[1])
        try:
            core.remove_effects(numbers, self.numeric_mean, slopes, offsets, out)
        except core.NonFiniteError:
            raise table.build_non_finite_error(self.numeric_indices) from None
        return out


class _PartitionSummary(NamedTuple):
    categorical_indices: list[int]
    summary: MomentSummary
    missing_group_count: int


def fit_regression(
    schema: TableSchema, sensitive: list[int], inputs: Inputs, previous: SensitiveRegression | None
) -> SensitiveRegression:
    """Fit `inputs` together with the rows that `previous` was fitted on."""
    known_categorical = previous.categorical_indices if previous else None
    summarize = partial(_summarize_partition, sensitive, known_categorical)
    partitions = Partitions(summarize, inputs).gather()
    categorical = partitions[0].categorical_indices
    if any(partition.categorical_indices != categorical for partition in partitions):
        raise ValueError("A sensitive column holds text in some partitions but not in others.")
    summaries = [partition.summary for partition in partitions]
    summary = reduce(MomentSummary.merge, [previous.summary, *summaries] if previous else summaries)
    check_total_weight(sum(summary.weights.tolist()))
    regression = _solve_regression(schema, sensitive, categorical, summary)
    missing_group_count = sum(partition.missing_group_count for partition in partitions)
    warn_missing_groups(missing_group_count, "form a category of their own")
    return regression


def _get_numeric_indices(
    schema: TableSchema, sensitive: list[int], categorical: list[int]
) -> list[int]:
    return [index for index in sensitive if index not in categorical] + schema.get_other_indices(
        sensitive
    )


def _summarize_partition(
    sensitive: list[int], categorical: list[int] | None, inputs: Inputs
) -> _PartitionSummary:
    """If `categorical` is None, the types of the columns determine it."""
    table = get_partition_table(inputs)
    if categorical is None:
        table.check_not_empty()
        categorical = [*filter(table.is_categorical, sensitive)]
    weights = None
    if inputs.sample_weight is not None:
        weights = read_weights(align_inputs(inputs._replace(X=table.data)).weights)
    numeric = _get_numeric_indices(table.schema, sensitive, categorical)
    numeric_count = len(sensitive) - len(categorical)
    summary = MomentSummary.from_table(table, numeric, weights, numeric_count, categorical)
    missing_group_count = 0
    if any(None in combination for combination in summary.combinations):
        missing_group_count = count_missing_categories(table, categorical, weights)
    return _PartitionSummary(
        categorical_indices=categorical, summary=summary, missing_group_count=missing_group_count
    )


def _solve_regression(
    schema: TableSchema, sensitive: list[int], categorical: list[int], summary: MomentSummary
) -> SensitiveRegression:
    numeric = _get_numeric_indices(schema, sensitive, categorical)
    numeric_count = len(sensitive) - len(categorical)
    # The core's predictors are the numeric columns, then each categorical column's indicators.
    predictors_by_column = {index: [row] for row, index in enumerate(numeric[:numeric_count])}
    categories_by_column: dict[int, list[Category]] = {}
    indicators = np.empty((len(summary.combinations), 0))
    for index, values in zip(categorical, zip(*summary.combinations, strict=True), strict=True):
        categories = sort_categories(values) + [None] * (None in values)
        start = numeric_count + indicators.shape[1]
        categories_by_column[index] = categories
        predictors_by_column[index] = list(range(start, start + len(categories)))
        one_hot = np.eye(len(categories))[find_category_indices(values, categories)]
        indicators = np.hstack([indicators, one_hot])
    try:
        solution = core.solve_projection(summary, indicators)
    except core.NonFiniteError:
        raise ValueError("The columns of X differ too much in scale. Rescale them.") from None
    mean = solution["mean"]
    beta = solution["beta"]

    def compute_offsets(rows: list[int]) -> FloatArray:
        return (beta[rows] - (mean[rows, None] * beta[rows]).sum(axis=0)).T.copy()

    effects = [
        CategoricalEffect(
            column_index=index,
            categories=categories_by_column[index],
            offsets=compute_offsets(predictors_by_column[index]),
        )
        for index in categorical
    ]
    public_order = [row for index in sensitive for row in predictors_by_column[index]]
    return SensitiveRegression(
        header=schema,
        sensitive_indices=sensitive,
        numeric_indices=numeric,
        categorical_effects=effects,
        summary=summary,
        beta=beta.take(public_order, axis=0),
        sensitive_mean=mean.take(public_order),
        numeric_slopes=beta[:numeric_count].T.flatten(),
        numeric_mean=mean[:numeric_count].copy(),
    )
