"""The fitted steps from the arguments of a prediction method to each row's score and group."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from evenhand._data.categorical import CategoryCodes
from evenhand._data.columns import NamedColumns
from evenhand._data.groups import match_groups
from evenhand._data.inputs import Inputs
from evenhand._meta_estimator.column_assignment import ColumnAssignment
from evenhand._meta_estimator.response import ScoringModel
from evenhand._serialization.invariants import check_unique
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Category, Column, FloatArray, Name, TableLike


@dataclass(slots=True)
class PredictionBatch:
    """The scored rows of one call or partition, to which a rule is applied."""

    #: The model's input.
    X: TableLike
    scores: FloatArray
    group_codes: CategoryCodes
    row_ids: Column | None


class ScorePipeline(NamedTuple):
    """Selects the model's columns, scores the rows, and encodes their groups."""

    column_assignment: Annotated[ColumnAssignment, SavedKey("layout")]
    model: ScoringModel
    #: The name of each sensitive column.
    attribute_names: Annotated[list[Name], SavedKey("attributes")]
    #: The groups seen in fit, by code. With several sensitive columns, each is a tuple.
    groups: list[Category]

    def check_invariants(self) -> None:
        column_count = len(self.attribute_names)
        require(column_count, "attributes must not be empty")
        require(self.groups, "groups must not be empty")
        require(None not in self.groups, "groups must not contain None")
        check_unique("groups", self.groups)
        require(
            len(self.column_assignment.group_indices) in (0, column_count),
            f"layout.groups must be empty or have {column_count} indices, one for each attribute",
        )
        if column_count > 1:
            require(
                all(
                    isinstance(group, tuple) and len(group) == column_count for group in self.groups
                ),
                f"groups must be tuples of {column_count} values, one for each attribute",
            )
        self._check_model_columns()

    def _check_model_columns(self) -> None:
        table_schema = self.column_assignment.table_schema
        fingerprint = self.model.fingerprint
        if table_schema is None or fingerprint is None or fingerprint.schema is None:
            return
        indices = self.column_assignment.feature_indices
        row_schema = fingerprint.schema
        require(
            row_schema.row_shape == (len(indices),),
            f"layout selects {len(indices)} columns, but the model takes {row_schema.row_shape}",
        )
        if table_schema.names and row_schema.names:
            names = [table_schema.get_column_id(index) for index in indices]
            require(names == row_schema.names, f"layout must select the columns {row_schema.names}")

    def reorder_group_columns(self, group_columns: NamedColumns) -> NamedColumns:
        """Return `group_columns` in the order that they had in fit."""
        # A single column is unambiguous, so its name may differ from the name in fit.
        if len(group_columns.names) == len(self.attribute_names) == 1:
            return group_columns
        return group_columns.reorder_columns(self.attribute_names, "sensitive_features")

    def read_batch(self, inputs: Inputs, ignore_unknown: bool) -> PredictionBatch:
        """Score `inputs`. A group unseen in fit raises ValueError, unless `ignore_unknown`."""
        X, aligned = self.column_assignment.split_inputs(inputs)
        group_columns = self.reorder_group_columns(aligned.groups)
        group_codes = match_groups(group_columns.columns, self.groups, ignore_unknown)
        scores = self.model.compute_scores(X) if aligned.row_count else np.empty(0)
        return PredictionBatch(X, scores, group_codes, aligned.row_ids)
