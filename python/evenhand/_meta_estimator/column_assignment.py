"""Which columns of X are the model's features, and which are the sensitive features."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
import scipy.sparse

from evenhand._data.inputs import AlignedColumns, Inputs, align_inputs, is_column_id
from evenhand._data.rows import is_frame, is_mapping, is_record
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._formatting import format_values
from evenhand._meta_estimator.introspection import (
    get_fitted_feature_count,
    get_fitted_feature_names,
    has_generated_names,
    is_estimator,
)
from evenhand._serialization.invariants import check_indices, check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Name, TableLike


class ColumnAssignment(NamedTuple):
    """The roles of the columns that X had in fit."""

    #: None if X is not a table.
    table_schema: Annotated[TableSchema | None, SavedKey("header")]
    #: The indices of the model's columns. None if it gets X unchanged.
    model_indices: Annotated[list[int] | None, SavedKey("model")]
    #: The indices of the sensitive columns. Empty if they are passed as sensitive_features.
    group_indices: Annotated[list[int], SavedKey("groups")]
    #: Whether the model checks feature names. It then decides whether a missing column is an error.
    estimator_validates_features: Annotated[bool, SavedKey("self_checking")]

    def check_invariants(self) -> None:
        column_count = self.table_schema.column_count if self.table_schema else 0
        require(column_count < 2**31, f"header.width must be below 2**31; got {column_count}")
        require(
            self.table_schema or self.model_indices is None, "model must be None without a header"
        )
        for name, indices in (("model", self.model_indices or []), ("groups", self.group_indices)):
            check_indices(name, indices, column_count)
            check_unique(name, indices)

    @classmethod
    def from_inputs(
        cls,
        X: TableLike,
        y: TableLike,
        sensitive_feature_ids: object,
        estimator: object,
        uses_remaining_columns: bool,
    ) -> ColumnAssignment:
        """Assign the columns of `X`.

        With `uses_remaining_columns`, the model gets all but the label and the sensitive columns.
        Otherwise an estimator gets those that it was fitted on, and a function gets `X` unchanged.
        """
        selects_columns = sensitive_feature_ids is not None or is_column_id(y)
        if selects_columns and getattr(X, "ndim", 2) != 2:
            raise ValueError(
                "X is not a table, so y and sensitive_feature_ids cannot name its columns."
            )
        if not (selects_columns or is_frame(X) or (isinstance(X, np.ndarray) and X.ndim == 2)):
            return cls(
                table_schema=None,
                model_indices=None,
                group_indices=[],
                estimator_validates_features=False,
            )
        table = Table(X)
        if selects_columns:
            table.check_not_empty(require_rows=False)
        schema = table.schema
        label_indices = schema.find_column_indices([y], "y") if is_column_id(y) else []
        group_indices = schema.find_column_indices(sensitive_feature_ids)
        model_indices = None
        if uses_remaining_columns:
            model_indices = schema.get_other_indices(label_indices + group_indices)
        elif is_estimator(estimator):
            model_indices = _find_fitted_columns(estimator, schema, label_indices, group_indices)
        if schema.names is None and not (label_indices or group_indices):
            model_indices = None
        elif model_indices == [] and estimator is not None:
            raise ValueError(
                f"X has {schema.column_count} feature(s), and y and sensitive_feature_ids name "
                "all of them, so estimator has no features."
            )
        return cls(
            table_schema=schema,
            model_indices=model_indices,
            group_indices=group_indices,
            estimator_validates_features=False,
        )

    @property
    def feature_indices(self) -> Sequence[int]:
        """The indices of the columns that the model gets. Empty if X is not a table."""
        if self.model_indices is not None:
            return self.model_indices
        return range(self.table_schema.column_count if self.table_schema else 0)

    def split_inputs(
        self, inputs: Inputs, with_groups: bool = True
    ) -> tuple[TableLike, AlignedColumns]:
        """Return the model's input and the other columns, and the groups if `with_groups`."""
        X = inputs.X
        if type(X) is not np.ndarray:
            X = self._normalize_rows(X)
            inputs = inputs._replace(X=X)
        table = None
        group_indices = self.group_indices if with_groups else []
        if self.table_schema and (group_indices or self._requires_selection(X)):
            table = Table(X)
            if group_indices:
                group_indices = _locate_columns(self.table_schema, table.schema, group_indices)
            if self.model_indices is not None and (
                with_groups or not self._has_only_features(table.schema)
            ):
                X = table.select_columns(
                    _locate_columns(
                        self.table_schema,
                        table.schema,
                        self.model_indices,
                        self.estimator_validates_features,
                    )
                )
        aligned = align_inputs(inputs, table, group_indices)
        if with_groups and not aligned.groups.names:
            raise ValueError(
                "The groups are unknown: pass sensitive_features or set sensitive_feature_ids."
            )
        return X, aligned

    def _requires_selection(self, X: TableLike) -> bool:
        """Return whether the model's columns can differ from those of `X`, or be in other order."""
        if self.table_schema is None or self.model_indices is None:
            return False
        column_count = self.table_schema.column_count
        is_subset = len(self.model_indices) != column_count
        return is_subset or self.model_indices != list(range(column_count)) or is_frame(X)

    def _has_only_features(self, schema: TableSchema) -> bool:
        """Return whether `schema` is that of an array with just the model's columns."""
        return schema.names is None and schema.column_count == len(self.model_indices or ())

    def _normalize_rows(self, X: TableLike) -> TableLike:
        """Convert a mapping, or an array-like that cannot be indexed. Return any other `X`."""
        if is_mapping(X):
            if self.table_schema:
                return Table(X).data
            return [X] if is_record(X) else X
        is_unindexable = hasattr(X, "__array__") and not hasattr(X, "__getitem__")
        return np.asarray(X) if is_unindexable and not scipy.sparse.issparse(X) else X


def _locate_columns(
    fitted: TableSchema, actual: TableSchema, indices: list[int], allow_missing: bool = False
) -> list[int]:
    """Convert `indices` into `fitted` to indices into `actual`, by name if both have names."""
    if fitted.names is not None and actual.names is not None and actual.names != fitted.names:
        index_by_name = {name: index for index, name in enumerate(actual.names)}
        names = [fitted.names[index] for index in indices]
        if not allow_missing and (missing := [name for name in names if name not in index_by_name]):
            raise ValueError(f"X is missing the columns {format_values(missing)}, which fit used.")
        return [index_by_name[name] for name in names if name in index_by_name]
    if actual.column_count != fitted.column_count:
        # scikit-learn's estimator checks match this text.
        raise ValueError(
            f"X has {actual.column_count} features, but evenhand is expecting "
            f"{fitted.column_count} features as input."
        )
    return indices


def _find_fitted_columns(
    estimator: object, schema: TableSchema, label_indices: list[int], group_indices: list[int]
) -> list[int]:
    """Return the indices of the columns that `estimator` was fitted on.

    They include the sensitive columns only if its feature names or its feature count show that.
    """
    feature_count = get_fitted_feature_count(estimator)
    by_index = schema.get_other_indices(label_indices)
    if len(by_index) != feature_count:
        by_index = schema.get_other_indices(label_indices + group_indices)
    by_name = match_feature_names(estimator, schema)
    # A generated name such as "0" is an index into the model's input, not a column name of X.
    if has_generated_names(estimator) and len(by_index) == feature_count:
        return by_name if sorted(by_name) == by_index else by_index
    # The estimator itself raises if it needs a column that is missing.
    return by_name or by_index


def match_feature_names(estimator: object, schema: TableSchema) -> list[int]:
    """Return the index in `schema` of each feature of `estimator`, in the estimator's order."""
    columns = list(enumerate(schema.names or []))
    # The boosters convert names to strings, and LightGBM replaces spaces with underscores.
    index_by_name: dict[Name, int] = {str(name).replace(" ", "_"): index for index, name in columns}
    index_by_name.update((str(name), index) for index, name in columns)
    index_by_name.update((name, index) for index, name in columns)
    return [
        index_by_name[name] for name in get_fitted_feature_names(estimator) if name in index_by_name
    ]
