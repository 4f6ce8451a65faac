"""Fitted prototypes, and mapping rows onto them."""

from typing import Annotated, NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.category_values import convert_to_python_scalar
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._data.targets import BinaryClasses
from evenhand._serialization.invariants import check_finite, check_range, check_shape, check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, Decisions, FloatArray
from evenhand.preprocessing._features import check_column_indices
from evenhand.preprocessing._prototypes.table import select_features

#: Bounds the width of a stored table, which no array of the model does.
_MAX_SENSITIVE_COUNT = 2**16


class PrototypeModel(NamedTuple):
    header: TableSchema
    feature_indices: Annotated[list[int], SavedKey("features")]
    prototypes: FloatArray
    coef: FloatArray
    alpha: FloatArray
    #: None if fit had no labels.
    labels: Array | None
    loss: float
    loss_terms: dict[str, float]
    loss_curve: list[float]

    def check_invariants(self) -> None:
        check_column_indices("features", self.feature_indices, self.header)
        require(
            self.header.column_count - len(self.feature_indices) <= _MAX_SENSITIVE_COUNT,
            f"header.width must exceed the feature count by at most {_MAX_SENSITIVE_COUNT:,}",
        )
        require(self.feature_indices == sorted(self.feature_indices), "features must be sorted")
        check_shape("coef", self.coef, (None,))
        require(self.feature_indices and len(self.coef), "features and coef must not be empty")
        check_range("coef", self.coef, 0, 1)
        check_shape("prototypes", self.prototypes, (len(self.coef), len(self.feature_indices)))
        check_finite("prototypes", self.prototypes)
        check_shape("alpha", self.alpha, (len(self.feature_indices),))
        check_range("alpha", self.alpha, 0, np.finfo(float).max)
        if self.labels is not None:
            check_shape("labels", self.labels, (2,))
            check_unique("labels", self.labels.tolist())
            require(
                None not in map(convert_to_python_scalar, self.labels.tolist()),
                "labels must not be missing",
            )

    @property
    def n_iter(self) -> int:
        return len(self.loss_curve)

    @property
    def classes(self) -> BinaryClasses:
        return BinaryClasses(labels=self.get_labels(), positive_index=1)

    def get_labels(self) -> Array:
        if self.labels is None:
            raise ValueError(
                "This model was fitted without y, so it can transform but not predict."
            )
        return self.labels

    def compute_memberships(self, table: Table) -> Array:
        return self._map_rows(table, "memberships")

    def compute_probabilities(self, table: Table) -> FloatArray:
        return self._map_rows(table, "probabilities", np.empty((table.row_count, 2)))

    def compute_decisions(self, table: Table) -> Decisions:
        """Return 1 for each row in the second class, and 0 for the others."""
        decisions = self._map_rows(table, "decisions", np.empty((table.row_count, 1)))
        return decisions.astype(np.uint8).ravel()

    def reconstruct_features(self, memberships: Table) -> FloatArray:
        if (width := memberships.schema.column_count) != len(self.coef):
            raise ValueError(f"X has {width} columns, not one for each prototype.")
        out = np.empty((memberships.row_count, len(self.feature_indices)))
        try:
            core.reconstruct_features(
                memberships.get_numeric_view(range(width)), self.prototypes.T, out
            )
        except core.NonFiniteError:
            raise memberships.build_non_finite_error(range(width)) from None
        return out

    def _map_rows(self, table: Table, output_kind: str, out: Array | None = None) -> Array:
        features = select_features(table, self.feature_indices)
        out = features.allocate_output(len(self.coef)) if out is None else out
        try:
            core.map_prototypes(features, self, output_kind, out)
        except core.NonFiniteError:
            raise table.build_non_finite_error(self.feature_indices) from None
        return out
