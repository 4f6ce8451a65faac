"""The fitted state of DisparateImpactRemover."""

from typing import NamedTuple

import numpy as np

from evenhand import _evenhand as core
from evenhand._data.table_schema import TableSchema
from evenhand._serialization.invariants import check_indices, check_shape, check_unique
from evenhand._serialization.schema import require
from evenhand._typing import Array, Category
from evenhand.preprocessing._repair.marginal.categorical import (
    CategoricalRepair,
    fit_categorical_repair,
)
from evenhand.preprocessing._repair.marginal.derivation import Derivation
from evenhand.preprocessing._repair.marginal.group_differences import select_differing_columns
from evenhand.preprocessing._repair.marginal.numeric import (
    GroupLayout,
    NumericRepair,
    fit_numeric_repair,
)
from evenhand.preprocessing._repair.output import select_dtype_examples
from evenhand.preprocessing._repair.sample import RepairSample
from evenhand.preprocessing._repair.schema import RepairRows, RepairSchema

#: The number of quantiles in a whole model, chosen so that they fit in the cache.
_TOTAL_STEP_COUNT = 20_000
#: The bounds on the number of quantiles of one column in one group.
_MIN_STEP_COUNT = 100
_MAX_STEP_COUNT = 1024


class ColumnRepair(NamedTuple):
    """The repair of one feature. The bindings read the fields by index, so their order is fixed.

    Both are None for a numeric feature that is left unchanged.
    """

    numeric: NumericRepair | None
    categorical: CategoricalRepair | None

    def check_invariants(self) -> None:
        require(
            self.numeric is None or self.categorical is None,
            "at most one of numeric and categorical can be set",
        )

    def make_identity(self) -> ColumnRepair:
        if self.categorical is None:
            return ColumnRepair(numeric=None, categorical=None)
        # Unknown categories are still replaced.
        keep_probabilities = np.ones_like(self.categorical.keep_probability)
        return self._replace(
            categorical=self.categorical._replace(keep_probability=keep_probabilities)
        )


class MarginalRepair(NamedTuple):
    schema: RepairSchema
    seed: int
    columns: list[ColumnRepair]
    derivations: list[Derivation]

    @property
    def header(self) -> TableSchema:
        return self.schema.table_schema

    @classmethod
    def from_sample(cls, sample: RepairSample, seed: int) -> MarginalRepair:
        rows = sample.rows
        table_count = len(sample.effective_sizes) * len(rows.columns)
        step_count = min(max(_TOTAL_STEP_COUNT // table_count, _MIN_STEP_COUNT), _MAX_STEP_COUNT)
        layout = GroupLayout.from_sample(sample)
        columns = []
        features = []
        p_values = []
        for values, categories in zip(rows.columns, sample.schema.categories, strict=True):
            if categories is None:
                numeric, feature, p_value = fit_numeric_repair(sample, layout, values, step_count)
                columns.append(ColumnRepair(numeric=numeric, categorical=None))
            else:
                categorical, feature, p_value = fit_categorical_repair(
                    sample, layout, values, len(categories)
                )
                columns.append(ColumnRepair(numeric=None, categorical=categorical))
            features.append(feature)
            p_values.append(p_value)
        repaired = select_differing_columns(np.array(p_values))
        row_counts = rows.weights * (sample.effective_sizes / layout.weights)[rows.groups]
        candidates = [
            Derivation(**fields)
            for fields in core.find_derivations(features, row_counts, step_count)
        ]
        # A source and its derived columns are repaired together, or not at all.
        repaired |= {
            derivation.source for derivation in candidates if derivation.column in repaired
        }
        derivations = [derivation for derivation in candidates if derivation.source in repaired]
        repaired |= {derivation.column for derivation in derivations}
        columns = [
            column if index in repaired else column.make_identity()
            for index, column in enumerate(columns)
        ]
        return cls(schema=sample.schema, seed=seed, columns=columns, derivations=derivations)

    def check_invariants(self) -> None:
        require(0 <= self.seed < 2**64, f"seed must be in [0, 2**64); got {self.seed}")
        group_count = len(self.schema.groups)
        feature_count = len(self.schema.categories)
        require(len(self.columns) == feature_count, f"columns must have {feature_count} items")
        for column, categories in zip(self.columns, self.schema.categories, strict=True):
            require(
                (column.categorical is None) == (categories is None),
                "columns and schema.categories must have the same numeric columns",
            )
            if column.numeric:
                check_shape("row_shares", column.numeric.row_fractions, (group_count,))
            if column.categorical and categories:
                column.categorical.check_tables(group_count, len(categories))
        derived = [derivation.column for derivation in self.derivations]
        indices = [*derived, *{derivation.source for derivation in self.derivations}]
        check_indices("the columns and sources of derivations", indices, feature_count)
        check_unique("the columns and sources of derivations", indices)
        for derivation in self.derivations:
            if categories := self.schema.categories[derivation.column]:
                derivation.check_codes(categories)

    def repair_rows(self, strength: float, rows: RepairRows, output: Array) -> None:
        """Write the repaired features to `output`. `strength` is the estimator's `repair`."""
        core.repair_marginals(rows, self.columns, self.derivations, strength, self.seed, output)

    def list_dtype_examples(self, feature_index: int) -> list[Category]:
        outputs = [np.empty(0)]
        outputs += [
            derivation.list_outputs()
            for derivation in self.derivations
            if derivation.column == feature_index
        ]
        if numeric := self.columns[feature_index].numeric:
            # A partial repair of a continuous column gives fractions even if no quantile is one.
            fractions = [0.5] if len(numeric.knot_targets) and not numeric.is_integer_valued else []
            missing = [np.nan] if numeric.mask_probabilities.any() else []
            outputs += [numeric.quantiles, numeric.grid, np.array(fractions + missing)]
        return select_dtype_examples(np.concatenate(outputs))
