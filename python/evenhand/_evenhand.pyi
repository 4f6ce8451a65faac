"""The Rust core. The Python package validates everything before it gets here.

Records go in as objects with named attributes, and come out as dicts with those names.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray

from evenhand._constraints.problem import Problem
from evenhand._data.categorical import CategoryCodes
from evenhand._data.dataset import ScoredDataset
from evenhand._data.factorization import RawCodes
from evenhand._data.numeric import NumericView
from evenhand._meta_estimator.response import Boundary
from evenhand._statistics.confusion import RateComparison
from evenhand._typing import (
    Array,
    Category,
    Counts,
    Decisions,
    FloatArray,
    IndexArray,
    Mask,
    TableLike,
)
from evenhand.metrics._metric_frame.from_losses import Loss
from evenhand.postprocessing._reject_option.rule import Adjustment
from evenhand.postprocessing._thresholds.mixtures import ThresholdMixtures
from evenhand.preprocessing._prototypes.model import PrototypeModel
from evenhand.preprocessing._prototypes.optimization import OptimizerSettings
from evenhand.preprocessing._prototypes.table import SparseFeatures
from evenhand.preprocessing._prototypes.training_set import ObjectiveSource
from evenhand.preprocessing._repair.marginal.derivation import Derivation, FeatureSummary
from evenhand.preprocessing._repair.marginal.model import ColumnRepair
from evenhand.preprocessing._repair.marginal.numeric import SortedColumn
from evenhand.preprocessing._repair.schema import RepairRows
from evenhand.preprocessing._repair.sequential.model import (
    SequentialTransport,
    TransportTrainingSet,
)
from evenhand.preprocessing._repair.sequential.records import BinEncoder
from evenhand.preprocessing._summary import MomentSummary

__all__ = [
    "NonFiniteError",
    "PackedDataset",
    "RejectOptionSearch",
    "ThresholdSearch",
    "__version__",
    "aggregate_groups",
    "check_scores",
    "compare_groups",
    "compute_binary_rate",
    "compute_constraint_violations",
    "compute_effective_sample_size",
    "compute_ranking_areas",
    "compute_rate",
    "compute_rule_probabilities",
    "copy_table",
    "copy_table_with_nan",
    "count_confusion",
    "decide_reject_option",
    "draw_bernoulli",
    "estimate_rate",
    "evaluate_prototypes",
    "factorize_arrow_strings",
    "factorize_objects",
    "factorize_records",
    "find_derivations",
    "fit_numeric_marginal",
    "fit_prototypes",
    "fit_transport",
    "gather_groups",
    "get_simd_levels",
    "get_threads",
    "hash_ids",
    "hash_rows",
    "hash_text_ids",
    "map_prototypes",
    "merge_summaries",
    "minimize",
    "reconstruct_features",
    "remove_effects",
    "repair_marginals",
    "repair_sequentially",
    "set_simd_level",
    "set_threads",
    "solve_group_blind",
    "solve_projection",
    "sum_losses",
    "sum_subgroup_weights",
    "summarize_table",
]
__version__: str

class NonFiniteError(ValueError): ...

def get_threads() -> int: ...
def set_threads(count: int) -> None: ...
def get_simd_levels() -> list[str]:
    """The instruction sets that this processor has, best first."""

def set_simd_level(name: str) -> None: ...
def copy_table(table: NumericView, out: Array) -> None: ...

# Each fills `out` with codes and returns a row for each code, or None past `limit` codes.
def factorize_records(
    bytes: NDArray[np.uint8], size: int, out: RawCodes, limit: int
) -> list[int] | None: ...
def factorize_arrow_strings(table: TableLike, out: RawCodes, limit: int) -> list[int] | None: ...
def factorize_objects(
    objects: Array, convert_value: Callable[[object], Category], out: RawCodes, limit: int
) -> list[int] | None: ...
def hash_ids(ids: Array, as_id: Callable[[object], int | str], out: NDArray[np.uint64]) -> None: ...
def hash_text_ids(ids: TableLike, out: NDArray[np.uint64]) -> bool:
    """False if some id is null or blank."""

def draw_bernoulli(
    probabilities: FloatArray,
    scores: FloatArray,
    seed: int,
    keys: NDArray[np.uint64] | None,
    out: Decisions,
) -> None:
    """Without keys, the draws depend on all the probabilities and scores, and on the row index."""

@type_check_only
class _Score(TypedDict):
    splits: NDArray[np.uint32]
    lengths: NDArray[np.uint32]
    terms: FloatArray
    edges: FloatArray

@type_check_only
class _BinEncoder(TypedDict):
    edges: FloatArray
    levels: NDArray[np.uint16]
    values: FloatArray

@type_check_only
class _Regression(TypedDict):
    columns: NDArray[np.uint32]
    lengths: NDArray[np.uint32]
    terms: FloatArray
    response: _BinEncoder
    residual: _BinEncoder

@type_check_only
class _QuantileMap(TypedDict):
    column: int
    regression: _Regression | None
    splits: NDArray[np.uint32]
    pooled_ranks: NDArray[np.uint16]
    min_spans: NDArray[np.uint16]
    target_ranks: NDArray[np.uint16]
    subgroups: NDArray[np.uint32]
    pooled_vertices: NDArray[np.uint16]
    subgroup_vertices: NDArray[np.uint16]
    subgroup_sizes: FloatArray

@type_check_only
class _Transport(TypedDict):
    score: _Score | None
    quantile_maps: list[_QuantileMap]

def copy_table_with_nan(table: NumericView, out: Array) -> None:
    """Like `copy_table`, but it lets NaN through."""

def hash_rows(rows: RepairRows, out: NDArray[np.uint64]) -> None: ...
def fit_transport(sample: TransportTrainingSet, scales: list[BinEncoder]) -> _Transport: ...
def repair_sequentially(
    rows: RepairRows, chain: SequentialTransport, seed: int, out: Array
) -> None: ...
def repair_marginals(
    rows: RepairRows,
    marginals: list[ColumnRepair],
    derivations: list[Derivation],
    amount: float,
    seed: int,
    out: Array,
) -> None: ...

@type_check_only
class _NumericTables(TypedDict):
    knots: FloatArray
    ranks: FloatArray
    quantiles: FloatArray
    breaks: FloatArray
    is_integer_valued: bool
    has_float32_knots: bool
    grid: FloatArray
    grid_ranks: FloatArray
    knot_targets: FloatArray

def fit_numeric_marginal(
    column: SortedColumn, step_count: int
) -> tuple[_NumericTables, FloatArray, int, bool]:
    """Return the tables, the histograms, the number of values and whether they are on a grid."""

@type_check_only
class _Derivation(TypedDict):
    column: int
    source: int
    inputs: FloatArray
    outputs: FloatArray
    missing_output: FloatArray
    is_stepped: bool
    is_integer_valued: bool

def find_derivations(
    features: list[FeatureSummary], row_counts: FloatArray, step_count: int
) -> list[_Derivation]: ...

@type_check_only
class _Estimates(TypedDict):
    value: FloatArray
    low: FloatArray
    high: FloatArray

def count_confusion(
    groups: CategoryCodes,
    true_labels: CategoryCodes,
    predicted: CategoryCodes,
    weights: FloatArray | None,
) -> Counts: ...
def compute_rate(name: str, counts: Counts) -> FloatArray: ...
def compute_binary_rate(name: str, true_labels: Array, predicted: Array) -> float | None:
    """None if the rate is undefined, or unless the int64 or uint8 values are all 0 or 1."""

def compute_effective_sample_size(name: str, counts: Counts) -> FloatArray: ...
def estimate_rate(name: str, counts: Counts, z: float) -> _Estimates: ...
def compare_groups(
    comparison: RateComparison, counts: Counts, reference: Counts, z: float
) -> _Estimates: ...
def sum_subgroup_weights(columns: list[CategoryCodes], weights: FloatArray | None) -> FloatArray:
    """The weight of each combination of codes, with the last column varying fastest."""

def sum_losses(
    loss: Loss,
    columns: list[CategoryCodes],
    targets: FloatArray,
    is_target_per_subgroup: bool,
    predicted: FloatArray,
    weights: FloatArray | None,
) -> dict[str, FloatArray]:
    """By subgroup: "row_count", "weight", "loss", "target_mean", "target_sum_of_squares"."""

def compute_ranking_areas(rows: ScoredDataset) -> dict[str, FloatArray]:
    """Each group's "roc_auc" and "average_precision"."""

def gather_groups(
    groups: CategoryCodes,
    starts: list[int],
    records: NDArray[np.uint8],
    size: int,
    out: NDArray[np.uint8],
) -> None: ...
def aggregate_groups(
    name: str, values: FloatArray, sizes: list[int], overall: FloatArray | None
) -> list[float]:
    """A result for each run of values. The runs' `sizes` repeat until the values end."""

@type_check_only
class _Summary(TypedDict):
    weights: FloatArray
    means: FloatArray
    factor: FloatArray

@type_check_only
class _Projection(TypedDict):
    mean: FloatArray
    beta: FloatArray

def summarize_table(
    table: NumericView, sensitive: int, groups: CategoryCodes | None, weights: FloatArray | None
) -> _Summary: ...
def merge_summaries(first: MomentSummary, second: MomentSummary) -> _Summary: ...
def solve_projection(summary: MomentSummary, indicators: FloatArray) -> _Projection: ...
def remove_effects(
    table: NumericView,
    mean: FloatArray,
    slopes: FloatArray,
    offsets: list[tuple[CategoryCodes, FloatArray]],
    out: Array,
) -> None: ...

@type_check_only
class _OptimizerResult(TypedDict):
    point: FloatArray
    loss: float
    terms: list[float]
    selected_fraction: float
    loss_curve: list[float]
    stalled: bool

@final
class PackedDataset:
    def __new__(
        cls,
        table: NumericView | SparseFeatures,
        center: FloatArray,
        groups: CategoryCodes,
        labels: CategoryCodes,
        weights: FloatArray | None,
    ) -> PackedDataset: ...
    def compute_sums(self, point: FloatArray, slopes: FloatArray | None) -> FloatArray:
        """One pass over the rows. The sums of separate partitions add up."""

def fit_prototypes(
    all: ObjectiveSource,
    sample: ObjectiveSource | None,
    start: FloatArray,
    settings: OptimizerSettings,
    progress: Callable[[float], None] | None,
) -> _OptimizerResult: ...
def evaluate_prototypes(
    rows: ObjectiveSource, point: Sequence[float], term_weights: Sequence[float], mu: float
) -> tuple[float, FloatArray]:
    """The objective and its gradient, for tests."""

def map_prototypes(
    table: NumericView | SparseFeatures, parameters: PrototypeModel, output_kind: str, out: Array
) -> None:
    """`output_kind` is "memberships", "probabilities" or "decisions"."""

def reconstruct_features(
    memberships: NumericView, by_feature: FloatArray, out: FloatArray
) -> None: ...
def minimize(
    function: Callable[[FloatArray], tuple[float, FloatArray]],
    start: Sequence[float],
    bounds: tuple[Sequence[float], Sequence[float]],
    tol: float,
    max_iter: int,
) -> list[list[float]]:
    """The start and every iterate of the optimiser, for tests."""

@type_check_only
class _Candidate(TypedDict):
    favored: int
    threshold: float
    metric: float
    constraint_violation: float
    loss: float

@type_check_only
class _SearchResult(TypedDict):
    unadjusted: _Candidate
    best: _Candidate
    curve: dict[str, FloatArray]
    feasible: list[_Candidate]

@final
class RejectOptionSearch:
    def __new__(cls, rows: ScoredDataset, boundary: Boundary) -> RejectOptionSearch: ...
    def compute_counts(self, problem: Problem, adjustment: Adjustment) -> Counts: ...
    def search_thresholds(
        self,
        problem: Problem,
        fixed: float | None,
        grid: int | None,
        favored: list[int],
        max_feasible_count: int,
    ) -> _SearchResult: ...

def compute_constraint_violations(
    problem: Problem, counts: Counts, reference: Counts
) -> FloatArray: ...
def decide_reject_option(
    scores: FloatArray,
    sides: CategoryCodes,
    boundary: Boundary,
    adjustment: Adjustment,
    out: Decisions,
) -> None: ...

@type_check_only
class _ThresholdMixtures(TypedDict):
    thresholds: FloatArray
    flipped: Mask
    mixture_weights: FloatArray
    p_ignore: FloatArray
    constant: FloatArray

@type_check_only
class _Columns(TypedDict):
    group: IndexArray
    threshold: FloatArray
    flipped: Mask
    value: FloatArray
    rates: FloatArray
    selected_fraction: FloatArray

@final
class ThresholdSearch:
    def __new__(
        cls, rows: ScoredDataset, boundary: Boundary, problem: Problem, flip: bool
    ) -> ThresholdSearch: ...
    def solve_randomized(self, problem: Problem) -> _ThresholdMixtures | None:
        """None if the costs or the budget call for a linear programme."""

    def solve_deterministic(self, problem: Problem) -> _ThresholdMixtures | None:
        """None if no single thresholds meet the budget."""

    def compute_counts(self, rules: ThresholdMixtures) -> Counts: ...
    def compute_min_batch_size(self, rules: ThresholdMixtures) -> int: ...
    def compute_curves(self, randomized: bool, points: int) -> list[Counts]: ...
    def build_initial_columns(self) -> _Columns: ...
    def find_best_columns(self, rate_prices: FloatArray, selection_price: float) -> _Columns: ...

def compute_rule_probabilities(
    scores: FloatArray,
    groups: CategoryCodes,
    boundary: Boundary,
    rules: ThresholdMixtures,
    out: FloatArray,
) -> None: ...
def check_scores(scores: FloatArray, boundary: Boundary) -> None: ...
def solve_group_blind(
    margins: FloatArray,
    terms: FloatArray,
    term_codes: CategoryCodes,
    weights: FloatArray | None,
    problem: Problem,
) -> FloatArray:
    """One for each cell, and then the intercept."""
