"""The columns, groups and categories that fit saw, and the encoding of a table for the core."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand import _evenhand as core
from evenhand._data.categorical import MAX_ESTIMATOR_GROUPS, CategoryCodes, factorize_columns
from evenhand._data.category_index import find_category_indices
from evenhand._data.category_values import MISSING_CODE
from evenhand._data.numeric import NumericView, read_floats, read_numeric_chunks
from evenhand._data.table import Table
from evenhand._data.table_schema import TableSchema
from evenhand._serialization.invariants import check_range
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, Category, Column
from evenhand.preprocessing._features import (
    check_categories,
    check_column_indices,
    encode_sensitive_columns,
)

MAX_CATEGORY_COUNT = 1_000

#: A column's categories, of which None is the missing value. None for a numeric column.
type Categories = list[Category] | None
#: A 64-bit hash for each row.
type KeyArray = NDArray[np.uint64]


class RepairRows(NamedTuple):
    """The input of the core's repairs. The bindings read the fields by name."""

    table: NumericView
    groups: CategoryCodes
    #: The keys of the random draws. If None, the core uses the content keys.
    ids: KeyArray | None = None

    def compute_content_keys(self) -> KeyArray:
        """Return a hash of each row's group and values."""
        keys = np.empty(self.table.row_count, np.uint64)
        core.hash_rows(self, keys)
        return keys


class EncodedCategories(NamedTuple):
    """A categorical column, as indices into `categories`."""

    codes: Array
    #: The categories that fit saw, followed by the unknown ones.
    categories: list[Category]

    @classmethod
    def from_column(
        cls, column: Column, name: str, known_categories: list[Category]
    ) -> EncodedCategories:
        raw_codes, values = factorize_columns([column], name, len(column))
        code_by_category = {category: code for code, category in enumerate(known_categories)}
        code_map = [
            code_by_category.setdefault(value, len(code_by_category))
            if code == MISSING_CODE
            else code
            for value, code in zip(
                values, find_category_indices(values, known_categories), strict=True
            )
        ]
        return cls(
            codes=np.array(code_map, np.min_scalar_type(len(code_by_category))).take(raw_codes),
            categories=list(code_by_category),
        )


class RepairSchema(NamedTuple):
    """A feature is a column that is not sensitive. A feature index counts only those columns."""

    table_schema: Annotated[TableSchema, SavedKey("header")]
    sensitive_columns: Annotated[list[int], SavedKey("sensitive")]
    #: None is the group of the rows whose group is missing.
    groups: list[Category]
    #: By feature index.
    categories: list[Categories]
    #: The minimum row count of `transform` without `row_ids`. 0 if rows use their content keys.
    min_batch_size: int

    def check_invariants(self) -> None:
        check_column_indices("sensitive", self.sensitive_columns, self.table_schema)
        require(
            self.sensitive_columns and self.categories, "sensitive and categories must not be empty"
        )
        feature_count = self.table_schema.column_count - len(self.sensitive_columns)
        require(
            len(self.categories) == feature_count, f"categories must have {feature_count} items"
        )
        check_categories("groups", self.groups, MAX_ESTIMATOR_GROUPS + 1)
        for categories in self.categories:
            if categories is not None:
                check_categories("categories", categories, MAX_CATEGORY_COUNT)
        check_range("min_batch_size", self.min_batch_size, 0, np.inf)

    @property
    def feature_columns(self) -> list[int]:
        """The column index of each feature."""
        return self.table_schema.get_other_indices(self.sensitive_columns)

    def encode_table(self, table: Table) -> tuple[RepairRows, dict[int, EncodedCategories]]:
        """Return the rows, and the categorical features by feature index."""
        feature_columns = self.feature_columns
        categorical_features = {
            feature_index: EncodedCategories.from_column(
                table.get_column(column_index), table.describe_column(column_index), categories
            )
            for feature_index, column_index in enumerate(feature_columns)
            if (categories := self.categories[feature_index]) is not None
        }
        if categorical_features:
            # All unknown categories get one code, or a row's key would depend on its batch.
            blocks = [
                read_numeric_chunks(
                    table.get_column(column_index), table.describe_column(column_index)
                )
                if (categories := self.categories[feature_index]) is None
                else [np.minimum(categorical_features[feature_index].codes, len(categories))]
                for feature_index, column_index in enumerate(feature_columns)
            ]
            features = NumericView(
                row_count=table.row_count, column_blocks=blocks, columns=range(len(blocks))
            )
        else:
            features = table.get_numeric_view(feature_columns)
        groups = encode_sensitive_columns(table, self.sensitive_columns, self.groups, "groups")
        return RepairRows(table=features, groups=groups), categorical_features

    def create_infinity_error(self, table: Table) -> ValueError:
        """Return an error that names the column and row for which the core raised."""
        for column_index, categories in zip(self.feature_columns, self.categories, strict=True):
            if categories is not None:
                continue
            name = table.describe_column(column_index)
            is_infinite = np.isinf(read_floats(table.get_column(column_index), name))
            if is_infinite.any():
                return ValueError(f"{name} contains infinity, first in row {is_infinite.argmax()}.")
        return ValueError("X contains infinity.")
