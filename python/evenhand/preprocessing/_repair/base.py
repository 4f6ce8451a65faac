"""The base class of DisparateImpactRemover and DependenceRemover."""

from collections.abc import Callable
from numbers import Integral
from typing import ClassVar, Protocol, Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from evenhand import _evenhand as core
from evenhand._base import FittedAttribute
from evenhand._data.adapters.frames import build_typed_frame
from evenhand._data.inputs import Inputs, align_inputs
from evenhand._data.partitions import get_meta, is_lazy, map_rows
from evenhand._data.row_ids import compute_row_keys
from evenhand._data.rows import is_frame
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._typing import Array, Category, TableLike
from evenhand._validation import check_integer
from evenhand.preprocessing._base import Transformer, get_output_library, read_checked_table
from evenhand.preprocessing._repair.category_checks import check_known_categories
from evenhand.preprocessing._repair.output import (
    build_output_array,
    build_output_columns,
    extract_categorical_outputs,
)
from evenhand.preprocessing._repair.repeated_rows import compute_batch_keys
from evenhand.preprocessing._repair.sample import RepairSample, draw_sample
from evenhand.preprocessing._repair.schema import RepairRows, RepairSchema

#: A wide table's sample is limited to this many values, but has at least `_MIN_SAMPLE_SIZE` rows.
_MAX_SAMPLE_VALUE_COUNT = 2**23
_MIN_SAMPLE_SIZE = 2**14

#: Writes the repaired features of the rows to the array.
type RepairFunction = Callable[[RepairRows, Array], None]


class _RepairModel(Protocol):
    @property
    def schema(self) -> RepairSchema: ...

    @property
    def header(self) -> TableSchema: ...

    def list_dtype_examples(self, feature_index: int) -> list[Category]:
        """Return values such that a dtype which holds them holds a numeric feature's outputs."""


class BaseRepairer[Model: _RepairModel](Transformer[Model]):
    """Samples the input and converts the output. A subclass fits and applies the model."""

    _max_sample_size: ClassVar[int]
    _uses_y: ClassVar[bool]

    sensitive_feature_ids: object
    random_state: object

    groups_ = FittedAttribute[list[Category]]("schema.groups")

    def _fit_model(self, sample: RepairSample, seed: int) -> Model:
        raise NotImplementedError

    def _get_repair_function(self) -> RepairFunction:
        """Bind the current model and parameters, so that a refit cannot change lazy output."""
        raise NotImplementedError

    def _get_min_batch_size(self) -> int:
        """Return the minimum row count without `row_ids`, or 0 if rows use their content keys."""
        return self._fitted.schema.min_batch_size

    def fit(self, X: TableLike, y: TableLike = None, sample_weight: TableLike = None) -> Self:
        """Learn how the features are distributed in each group.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : vector of shape (n_samples,), optional
            Classes or numbers. Only DependenceRemover uses them.
        sample_weight : vector of shape (n_samples,), optional
            Integer weights count as repeated rows. For other weights, only the ratios matter.

        Returns
        -------
        self
        """
        self._fit = self._sample_and_fit(Inputs(X=X, y=y, sample_weight=sample_weight))
        return self

    def _sample_and_fit(self, inputs: Inputs) -> Model:
        seed = _resolve_seed(self.random_state)
        column_count = Table(get_meta(inputs.X)).schema.column_count
        size_limit = max(_MAX_SAMPLE_VALUE_COUNT // max(column_count, 1), _MIN_SAMPLE_SIZE)
        sample = draw_sample(
            inputs if self._uses_y else inputs._replace(y=None),
            self.sensitive_feature_ids,
            sample_size=min(size_limit, self._max_sample_size),
        )
        return self._fit_model(sample, seed)

    def fit_transform(
        self,
        X: TableLike,
        y: TableLike = None,
        sample_weight: TableLike = None,
        *,
        row_ids: TableLike = None,
    ) -> TableLike:
        """Call `fit` and then `transform`. If either raises, the estimator is unchanged.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : vector of shape (n_samples,), optional
        sample_weight : vector of shape (n_samples,), optional
        row_ids : vector of shape (n_samples,), optional

        Returns
        -------
        table of shape (n_samples, n_other)
        """
        previous_state = vars(self).copy()
        self._fit = self._sample_and_fit(Inputs(X=X, y=y, sample_weight=sample_weight))
        try:
            return self.transform(X, row_ids=row_ids)
        except BaseException:
            self.__dict__ = previous_state
            raise

    def transform(self, X: TableLike, *, row_ids: TableLike = None) -> TableLike:
        """Drop the sensitive columns, and repair the others.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        row_ids : vector of shape (n_samples,), optional
            Integers or strings. A row's random draws then depend only on its id. Without them,
            they depend on its values. If the rows in `fit` were often repeated, they depend on
            the batch and the row index instead, and a batch of very few rows raises ValueError.

        Returns
        -------
        ndarray of shape (n_samples, n_other)
            The dtype is object if a column holds text, and otherwise float. With `set_output`, a
            frame with the dtypes of X. Dask input gives lazy output.
        """
        model = self._fitted
        schema = model.schema
        repair_rows = self._get_repair_function()
        estimator_type = type(self)
        library = self._select_output_library(X)
        names = None if library == "default" else self.get_feature_names_out().tolist()
        min_batch_size = self._get_min_batch_size()

        def transform_partition(partition_index: int | None, inputs: Inputs) -> TableLike:
            table = read_checked_table(inputs.X, schema.table_schema, estimator_type)
            rows, categorical_inputs = schema.encode_table(table)
            if inputs.row_ids is not None:
                aligned = align_inputs(inputs._replace(X=table.data))
                rows = rows._replace(ids=compute_row_keys(aligned.row_ids))
            output = rows.table.allocate_output(len(schema.categories))
            try:
                if min_batch_size and rows.ids is None:
                    keys = compute_batch_keys(rows, partition_index, min_batch_size)
                    rows = rows._replace(ids=keys)
                repair_rows(rows, output)
            except core.NonFiniteError:
                raise schema.create_infinity_error(table) from None
            check_known_categories(schema, table, categorical_inputs)
            categorical_outputs = extract_categorical_outputs(output, schema, categorical_inputs)
            if names is None:
                return build_output_array(output, categorical_outputs)
            columns = build_output_columns(
                output, categorical_outputs, schema, table, model.list_dtype_examples
            )
            return build_typed_frame(library, names, columns, table.data)

        inputs = Inputs(X=X, row_ids=row_ids)
        return map_rows(transform_partition, inputs, self.get_feature_names_out)

    def _select_output_library(self, X: TableLike) -> str:
        if is_lazy(X):
            return "pandas" if is_frame(get_meta(X)) else "default"
        library = get_output_library(self)
        return library if library in ("pandas", "polars") else "default"

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the names of the columns that `transform` keeps.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the columns of X, if fit did not see them.

        Returns
        -------
        ndarray of str
        """
        return np.delete(
            self._get_input_names(input_features), self._fitted.schema.sensitive_columns
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        return tags


def _resolve_seed(random_state: object) -> int:
    if isinstance(random_state, Integral):
        return check_integer("random_state", random_state, 0)
    return int(check_random_state(random_state).randint(2**31))
