"""The trees and tables by which DependenceRemover repairs a row."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand import _evenhand as core
from evenhand._data.numeric import NumericView
from evenhand._data.table_schema import TableSchema
from evenhand._serialization.invariants import check_indices
from evenhand._serialization.schema import SavedKey, require
from evenhand._typing import Array, Category, FloatArray, Mask
from evenhand.preprocessing._repair.output import select_dtype_examples
from evenhand.preprocessing._repair.sample import MIN_TARGET_GROUP_FRACTION, RepairSample
from evenhand.preprocessing._repair.schema import RepairRows, RepairSchema
from evenhand.preprocessing._repair.sequential.bin_encoding import (
    LabelResiduals,
    fit_categorical_encoder,
    fit_numeric_encoder,
)
from evenhand.preprocessing._repair.sequential.records import (
    SCORE_LEVEL_COUNT,
    BinEncoder,
    ColumnRegression,
    ConditionalQuantileMap,
    LabelScore,
)
from evenhand.preprocessing._repair.subsampling import WeightedSubsample

if TYPE_CHECKING:
    from evenhand._evenhand import _QuantileMap

#: A column is continuous if it has more distinct values than this fraction of the distinct rows.
_MIN_UNIQUE_FRACTION = 0.75
#: With fewer distinct rows, no column counts as continuous.
_MIN_CONTINUOUS_ROW_COUNT = 50
#: A lower median count of a row is no sign of replication.
_MIN_REPLICATION = 1.5


class TransportTrainingSet(NamedTuple):
    """The input of the core's fit, which documents the fields."""

    table: NumericView
    groups: NDArray[np.uint32]
    weights: FloatArray
    counts: FloatArray
    target_weights: FloatArray
    design_effect: float
    labels: FloatArray | None
    is_categorical: list[bool]


class SequentialTransport(NamedTuple):
    """The bindings read `scales`, `score` and `links` by name. `links` is in repair order."""

    schema: RepairSchema
    seed: int
    encoders: Annotated[list[BinEncoder], SavedKey("scales")]
    score: LabelScore | None
    quantile_maps: Annotated[list[ConditionalQuantileMap], SavedKey("links")]

    @property
    def header(self) -> TableSchema:
        return self.schema.table_schema

    @classmethod
    def from_sample(cls, sample: RepairSample, seed: int) -> SequentialTransport:
        schema = sample.schema
        rows = sample.rows
        # The trees use the weights as sample sizes in their tests, so they must sum to row counts.
        group_weights = np.bincount(rows.groups, rows.weights)
        scaling = sample.effective_sizes / group_weights
        replication = _estimate_replication(sample, rows.weights * scaling[rows.groups])
        scaling /= replication
        weights = rows.weights * scaling.min()
        is_target = _select_target_groups(schema.groups, group_weights)[rows.groups]
        labels = _encode_labels(sample, weights)
        design_effect = _compute_design_effect(rows, weights, is_replicated=replication > 1)
        residuals = None
        if labels is not None:
            residuals = LabelResiduals.from_labels(labels, rows.groups, weights, design_effect)
        encoders = [
            fit_numeric_encoder(column, weights, is_target)
            if categories is None
            else fit_categorical_encoder(
                column.astype(np.intp), len(categories), weights * is_target, residuals
            )
            for column, categories in zip(rows.columns, schema.categories, strict=True)
        ]
        training_set = TransportTrainingSet(
            table=NumericView(
                row_count=len(weights),
                column_blocks=[[rows.columns.T]],
                columns=range(len(encoders)),
            ),
            groups=rows.groups,
            weights=weights,
            counts=rows.weights * scaling[rows.groups],
            target_weights=weights * is_target,
            design_effect=design_effect,
            labels=labels,
            is_categorical=[categories is not None for categories in schema.categories],
        )
        fitted = core.fit_transport(training_set, encoders)
        return cls(
            schema=schema,
            seed=seed,
            encoders=encoders,
            score=None if fitted["score"] is None else LabelScore(**fitted["score"]),
            quantile_maps=[_build_quantile_map(fields) for fields in fitted["quantile_maps"]],
        )

    def repair_rows(self, rows: RepairRows, output: Array) -> None:
        core.repair_sequentially(rows, self, self.seed, output)

    def list_dtype_examples(self, feature_index: int) -> list[Category]:
        return select_dtype_examples(self.encoders[feature_index].values)

    def check_invariants(self) -> None:
        require(0 <= self.seed < 2**64, "seed must be an unsigned 64-bit integer")
        feature_count = len(self.schema.categories)
        require(len(self.encoders) == feature_count, f"scales must have {feature_count} items")
        for encoder, categories in zip(self.encoders, self.schema.categories, strict=True):
            require(
                categories is None
                or np.array_equal(np.sort(encoder.values), range(len(categories))),
                "In scales, a categorical column's values must be the indices of its categories",
            )
        level_counts = [len(encoder.values) for encoder in self.encoders]
        if self.score:
            check_indices("The columns in score.splits", self.score.splits[1::3], feature_count)
            level_counts.append(SCORE_LEVEL_COUNT)
        require(
            sorted(quantile_map.column for quantile_map in self.quantile_maps)
            == list(range(len(level_counts))),
            f"links must have each of the {len(level_counts)} columns once",
        )
        earlier_columns = set[int]()
        for quantile_map in self.quantile_maps:
            quantile_map.check_dimensions(level_counts, len(self.schema.groups), earlier_columns)
            earlier_columns.add(quantile_map.column)


def _build_quantile_map(fields: _QuantileMap) -> ConditionalQuantileMap:
    regression = None
    if model := fields["regression"]:
        regression = ColumnRegression(
            columns=model["columns"],
            lengths=model["lengths"],
            terms=model["terms"],
            response=BinEncoder(**model["response"]),
            residual=BinEncoder(**model["residual"]),
        )
    return ConditionalQuantileMap(
        column=fields["column"],
        regression=regression,
        splits=fields["splits"],
        pooled_ranks=fields["pooled_ranks"],
        min_spans=fields["min_spans"],
        target_ranks=fields["target_ranks"],
        subgroups=fields["subgroups"],
        pooled_vertices=fields["pooled_vertices"],
        subgroup_vertices=fields["subgroup_vertices"],
        subgroup_sizes=fields["subgroup_sizes"],
    )


def _select_target_groups(groups: list[Category], weights: FloatArray) -> Mask:
    """Whether each group defines the output distribution: if it is neither small nor missing."""
    is_known = np.array([group is not None for group in groups])
    is_large = is_known & (weights >= MIN_TARGET_GROUP_FRACTION * weights.sum())
    if not is_known.any():
        return ~is_known
    # A leaf needs target rows, so small groups count if together they are the majority.
    return is_large if 2 * weights[is_large].sum() >= weights[is_known].sum() else is_known


def _estimate_replication(sample: RepairSample, counts: FloatArray) -> float:
    """Return the number of copies per observation, in the unit of `counts`.

    Rows with a continuous column are equal only if they are copies, as after oversampling or a
    join. Counting copies would allow leaves of a few observations, which reveal the group.
    """
    median_count = float(np.median(counts))
    if median_count < _MIN_REPLICATION or len(counts) < _MIN_CONTINUOUS_ROW_COUNT:
        return 1.0
    has_continuous_column = any(
        categories is None and len(np.unique(column)) > _MIN_UNIQUE_FRACTION * len(column)
        for column, categories in zip(sample.rows.columns, sample.schema.categories, strict=True)
    )
    return median_count if has_continuous_column else 1.0


def _compute_design_effect(
    rows: WeightedSubsample, weights: FloatArray, is_replicated: bool
) -> float:
    """Return Kish's factor, by which unequal weights inflate a variance: 1 for true counts."""
    if is_replicated:
        # The largest weights can be true counts, as of a row of zeros.
        weights = np.minimum(weights, np.quantile(weights, 0.99))
        squares = weights**2
    elif (rows.weights % 1).any():
        squares = weights**2 / rows.copy_counts
    else:
        return 1.0
    return max(float(squares.sum() / weights.sum()), 1.0)


def _encode_labels(sample: RepairSample, weights: FloatArray) -> FloatArray | None:
    """Return the labels as centered numbers, NaN if missing, or None if they are constant."""
    labels = sample.rows.labels
    categories = sample.label_categories
    if categories is not None:
        codes = labels.astype(np.intp)
        class_count = len(categories) - (None in categories)
        # With more than two classes, the label is whether a row has the most frequent one.
        positive_class = (
            1 if class_count <= 2 else np.bincount(codes, weights)[:class_count].argmax()
        )
        labels = np.where(codes < class_count, codes == positive_class, np.nan)
    is_known = ~np.isnan(labels)
    if not is_known.any() or labels[is_known].min() == labels[is_known].max():
        return None
    labels = labels / np.abs(labels[is_known]).max()
    return labels - np.average(labels[is_known], weights=weights[is_known])
