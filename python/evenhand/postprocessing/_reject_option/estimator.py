"""FairnessThresholder."""

import math
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from evenhand._base import FittedAttribute, set_public_module
from evenhand._constraints.feasibility import solve_with_fallback
from evenhand._constraints.presets import create_bias_metric_problem
from evenhand._constraints.problem import NONREFERENCE, REFERENCE, CostMatrix, Problem, parse_cost
from evenhand._data.categorical import CategoryCodes
from evenhand._data.category_values import MISSING_CODE
from evenhand._data.dataset import EncodedDataset
from evenhand._data.inputs import Inputs
from evenhand._data.partitions import Partitions
from evenhand._data.weights import AmbiguousWeightsError, check_total_weight
from evenhand._meta_estimator.introspection import is_fitted
from evenhand._meta_estimator.response import Boundary, ResponseRequest
from evenhand._meta_estimator.routing import CrossValidationLike, Keywords
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._plotting import Axes
from evenhand._scoring import (
    PartitionPredictor,
    compute_accuracy,
    count_confusion,
    read_true_labels,
)
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import BIAS_METRICS, normalize_metric_name
from evenhand._typing import Array, Category, Decisions, FloatArray, ModelLike, TableLike
from evenhand._validation import check_integer, check_option, check_real
from evenhand.postprocessing._base import BinaryPostProcessor, parse_handle_unknown
from evenhand.postprocessing._orientation import check_score_orientation
from evenhand.postprocessing._reject_option.loss import (
    check_loss_function,
    create_custom_loss,
    resolve_cost,
)
from evenhand.postprocessing._reject_option.plot import plot_adjustment_curve
from evenhand.postprocessing._reject_option.rule import NO_ADJUSTMENT, SIDE_NAMES, RejectOptionRule
from evenhand.postprocessing._reject_option.solver import (
    RejectOptionSearchOptions,
    RejectOptionSolver,
)
from evenhand.postprocessing._validation_set import ValidationSet

_RESPONSE_METHODS = ("auto", "predict_proba", "decision_function")


class _FairnessThresholderState(NamedTuple):
    pipeline: Annotated[ScorePipeline, SavedKey("intake")]
    rule: RejectOptionRule

    def check_invariants(self) -> None:
        require(len(self.rule.sides) == len(self.pipeline.groups), "each group must have a side")

    def compute_decisions(self, inputs: Inputs, ignore_unknown: bool) -> Decisions:
        batch = self.pipeline.read_batch(inputs, ignore_unknown)
        adjustment = self.rule.adjustment or NO_ADJUSTMENT
        sides = self.rule.encode_sides(batch.group_codes)
        return adjustment.compute_decisions(batch.scores, sides, self.pipeline.model.boundary)

    def compute_custom_loss(
        self, inputs: Inputs, function: Callable[..., float], cost: CostMatrix, ignore_unknown: bool
    ) -> float:
        model = self.pipeline.model

        def read_partition(partition: Inputs) -> tuple[EncodedDataset, FloatArray, Array]:
            batch = self.pipeline.read_batch(partition, ignore_unknown)
            # A row without a side counts in the loss too, and has the raw code 2.
            raw_sides = self.rule.encode_sides(batch.group_codes).to_row_codes().clip(max=2)
            return read_true_labels(model.classes, partition), batch.scores, raw_sides

        datasets, scores, raw_sides = zip(*Partitions(read_partition, inputs).gather(), strict=True)
        dataset = EncodedDataset.concatenate(datasets)
        dataset.missing_counts.emit_warning()
        check_total_weight(len(dataset.labels.categories))
        compute_loss = create_custom_loss(
            CategoryCodes(
                raw=np.concatenate(raw_sides),
                map=[NONREFERENCE, REFERENCE, MISSING_CODE],
                category_count=2,
            ),
            function=function,
            cost=cost,
            model=model,
            dataset=dataset,
            scores=np.concatenate(scores),
        )
        return compute_loss(self.rule.adjustment or NO_ADJUSTMENT)


@set_public_module("evenhand.postprocessing")
class FairnessThresholder(BinaryPostProcessor[_FairnessThresholderState]):
    """Bring a bias metric into range by changing a model's least certain decisions.

    This is reject-option classification (Kamiran, Karim and Zhang, 2012), as in MATLAB's
    ``fairnessThresholder``. Groups are pooled into a reference and a nonreference side. Rows whose
    certainty is below a threshold become positive on one side and negative on the other. The fit
    finds the threshold with the minimum loss among those that bring the metric into range.

    Parameters
    ----------
    estimator : classifier, function or None, default=None
        A fitted classifier is copied, and X is the validation set. An unfitted one is cloned and
        fitted, and the search uses its out-of-fold scores. A function returns each row's
        probability of `pos_label`. With None, X itself is that column of scores.
    sensitive_feature_ids : list of str or int, optional
        Columns of X that hold the groups, instead of `sensitive_features`.
    bias_metric : {"di", "spd", "eod", "aaod"}, default="di"
        Disparate impact, or the statistical parity, equal opportunity or average absolute odds
        difference, of the nonreference side against the reference. MATLAB's names work too.
    bias_metric_range : (float, float), optional
        Inclusive. The default is (0.8, 1.25) for "di", (0, 0.05) for "aaod", else (-0.05, 0.05).
    reference_groups : group or list of groups, optional
        By default the most frequent group that is not named "unknown" or similar.
    pos_label : label, optional
        The favourable outcome. Required unless the labels are 0/1, -1/1 or booleans.
    loss_function : {"error", "cost"} or function, default="error"
        A function takes ``(y_true, y_pred)``, and ``y_score``, ``cost`` and ``sample_weight`` if it
        declares them. It is evaluated on at most ``max_thresholds or 100`` candidates in range.
    cost : array of shape (2, 2), optional
        ``cost[true][predicted]``, in the order of `classes_`.
    max_thresholds : int, optional
        Search MATLAB's grid of this many quantiles. By default the search is exact.
    threshold : float, optional
        Apply this threshold without a search.
    favor : {"auto", "nonreference", "reference"}, default="auto"
        The side whose uncertain rows become positive. "auto" tries both.
    cutoff : float, optional
        The score for `pos_label` at which the model's own decision changes, if not 0.5 (or 0).
    confidence : float, optional
        Certify, at this level, that the metric is in range on the population too. An unfitted
        estimator is then fitted on three fifths of the rows, and certified on the rest.
    on_infeasible : {"closest", "keep", "raise"}, default="closest"
        If no threshold is in range: apply the closest, keep the model's decisions, or raise
        ValueError.
    response_method : {"auto", "predict_proba", "decision_function"}, default="auto"
        With "decision_function", functions and raw scores may be any real numbers.
    cv : int, splitter, list of folds or None, default=5
        The folds for an unfitted estimator: for an integer, stratified and shuffled with a fixed
        seed. None searches on its training scores.
    handle_unknown : {"error", "ignore"}, default="error"
        With "ignore", rows whose group is missing or unknown keep the model's decision.
    weight_type : {"frequency", "sampling"}, optional
        Whether `sample_weight` counts identical rows or holds survey weights. With integer weights
        above 1, `confidence`, `break_probability_` and `bias_metric_interval_` require it.

    Attributes
    ----------
    status_ : {"adjusted", "already_fair", "pooled_only", "infeasible"}
        "pooled_only" means that the default sides are in range, but some group by itself is not.
    break_probability_ : float
        The estimated probability that the metric is out of range on the population.
    threshold_, favor_, bias_metric_value_, validation_loss_ : float, str, float, float
        The adjustment and its results. All are None if no adjustment is applied.
    bias_metric_interval_ : (float, float)
        The interval of the metric of the final decisions, at `confidence` or else 95%.
    groups_ : pandas.DataFrame
        Each group's count, selection rate and metric against the reference side.
    curve_ : pandas.DataFrame
        The direction, threshold, metric and loss of at most 1,000 candidates.
    estimator_, classes_, pos_label_, reference_groups_, bias_metric_range_
        The fitted or resolved values.

    Examples
    --------
    >>> from evenhand.postprocessing import FairnessThresholder
    >>> scores = [0.9, 0.8, 0.7, 0.2, 0.9, 0.45, 0.4, 0.1]
    >>> y, sex = [1, 1, 1, 0, 1, 1, 1, 0], list("mmmmffff")
    >>> fair = FairnessThresholder(reference_groups="m").fit(scores, y, sensitive_features=sex)
    >>> round(fair.threshold_, 2), fair.bias_metric_value_
    (0.65, 1.0)
    >>> fair.predict([0.42, 0.42], sensitive_features=["f", "m"])
    array([1, 0])
    """

    __metadata_request__predict: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}
    _fit_type = _FairnessThresholderState

    bias_metric_value_ = FittedAttribute[float | None]("rule.metric_value")
    validation_loss_ = FittedAttribute[float | None]("rule.loss")

    def __init__(
        self,
        estimator: ModelLike | None = None,
        *,
        sensitive_feature_ids: object = None,
        bias_metric: str = "di",
        bias_metric_range: object = None,
        reference_groups: object = None,
        pos_label: object = None,
        loss_function: str | Callable[..., float] = "error",
        cost: object = None,
        max_thresholds: int | None = None,
        threshold: float | None = None,
        favor: str = "auto",
        cutoff: float | None = None,
        confidence: float | None = None,
        on_infeasible: str = "closest",
        response_method: str = "auto",
        cv: CrossValidationLike = 5,
        handle_unknown: str = "error",
        weight_type: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.sensitive_feature_ids = sensitive_feature_ids
        self.bias_metric = bias_metric
        self.bias_metric_range = bias_metric_range
        self.reference_groups = reference_groups
        self.pos_label = pos_label
        self.loss_function = loss_function
        self.cost = cost
        self.max_thresholds = max_thresholds
        self.threshold = threshold
        self.favor = favor
        self.cutoff = cutoff
        self.confidence = confidence
        self.on_infeasible = on_infeasible
        self.response_method = response_method
        self.cv = cv
        self.handle_unknown = handle_unknown
        self.weight_type = weight_type

    def fit(
        self,
        X: TableLike,
        y: TableLike = None,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
        **params: TableLike,
    ) -> Self:
        """Fit the threshold.

        Parameters
        ----------
        X : any input of the estimator, or the scores themselves
        y : vector of shape (n_samples,), or the name of a column of X
            Optional if `threshold` is set and the estimator has ``classes_``.
        sensitive_features : vector or table with n_samples rows, optional
        sample_weight : vector of shape (n_samples,), optional
        **params
            For the fit of an unfitted estimator, or for `cv`, as ``groups``.

        Returns
        -------
        self
        """
        inputs = Inputs(
            X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight
        )
        problem = self._check_parameters(y)
        validation_set, problem = self._build_validation_set(problem, inputs, params)
        solver = self._create_solver(validation_set, problem)
        result = solve_with_fallback(solver, problem)
        return self._store_result(validation_set.pipeline, result)

    def _check_parameters(self, y: TableLike) -> Problem:
        """Validate the parameters, and return the problem that they describe."""
        problem = create_bias_metric_problem(
            metric=self._parse_bias_metric(),
            metric_range=self.bias_metric_range,
            confidence=self.confidence,
            on_infeasible=self.on_infeasible,
        )
        problem = problem._replace(cost=resolve_cost(self.loss_function, self.cost))
        if self.cutoff is not None:
            check_real("cutoff", self.cutoff)
        check_option("response_method", self.response_method, _RESPONSE_METHODS)
        check_option("favor", self.favor, ("auto", *SIDE_NAMES))
        if self.max_thresholds is not None:
            check_integer("max_thresholds", self.max_thresholds, 1)
        parse_handle_unknown(self.handle_unknown)
        if y is None and self.threshold is None:
            raise ValueError("The search requires y to be passed, but the target y is None.")
        return problem

    def _build_validation_set(
        self, problem: Problem, inputs: Inputs, keywords: Keywords
    ) -> tuple[ValidationSet, Problem]:
        cutoff = None if self.cutoff is None else float(self.cutoff)
        request = ResponseRequest(
            method=self.response_method, cutoff=cutoff, uses_boundary_distance=True
        )
        config = self._create_validation_config(problem, request)
        validation_set, problem = self._score_inputs(config, problem, inputs, keywords)
        check_score_orientation(validation_set, self.weight_type)
        return validation_set, problem

    def _create_solver(self, validation_set: ValidationSet, problem: Problem) -> RejectOptionSolver:
        model = validation_set.pipeline.model
        create_loss = None
        if callable(self.loss_function):
            create_loss = partial(
                create_custom_loss,
                function=self.loss_function,
                cost=parse_cost(self.cost),  # In the order of classes_, unlike problem.cost.
                model=model,
                dataset=validation_set.dataset,
                scores=validation_set.scores,
            )
        options = RejectOptionSearchOptions(
            metric=self._parse_bias_metric(),
            reference_groups=self.reference_groups,
            favor=self.favor,
            fixed_threshold=self._parse_threshold(model.boundary),
            max_thresholds=None if self.max_thresholds is None else int(self.max_thresholds),
            create_custom_loss=create_loss,
        )
        return RejectOptionSolver(validation_set, problem, options)

    def _parse_bias_metric(self) -> str:
        return check_option("bias_metric", normalize_metric_name(self.bias_metric), BIAS_METRICS)

    def _parse_threshold(self, boundary: Boundary) -> float | None:
        if self.threshold is None:
            return None
        if not boundary.is_probability:
            return check_real("threshold", self.threshold, 0)
        # The search can end just above the maximum certainty, and its result must be valid here.
        max_threshold = math.nextafter(0.5 + max(boundary.cutoff, 1 - boundary.cutoff), math.inf)
        return check_real("threshold", self.threshold, 0.5, max_threshold)

    def _should_fit_estimator(self) -> bool:
        return not is_fitted(self.estimator)

    def _check_output_parameters(self) -> None:
        parse_handle_unknown(self.handle_unknown)
        check_loss_function(self.loss_function)
        parse_cost(self.cost)

    @property
    def threshold_(self) -> float | None:
        """The certainty below which decisions are changed. None if no adjustment is applied."""
        adjustment = self._fitted.rule.adjustment
        return None if adjustment is None else adjustment.threshold

    @property
    def favor_(self) -> str | None:
        """The side whose uncertain rows become positive. None if no adjustment is applied."""
        adjustment = self._fitted.rule.adjustment
        return None if adjustment is None else SIDE_NAMES[adjustment.favored]

    @property
    def bias_metric_interval_(self) -> tuple[float, float] | None:
        """The interval of the metric of the final decisions, at `confidence` or else 95%."""
        rule = self._fitted.rule
        if rule.problem.weight_type is None:
            raise AmbiguousWeightsError("bias_metric_interval_")
        return rule.interval

    @property
    def bias_metric_range_(self) -> tuple[float, float]:
        """The range that the fit used."""
        bound = self._fitted.rule.problem.bound
        return bound.low, bound.high

    @property
    def reference_groups_(self) -> list[Category]:
        """The groups of the reference side."""
        return list(compress(self._fitted.pipeline.groups, self._fitted.rule.sides))

    @property
    def curve_(self) -> pd.DataFrame:
        """The direction, threshold, metric and loss of at most 1,000 candidates."""
        keys = ["favored", "threshold"]
        table = pd.DataFrame(self._fitted.rule.curve._asdict())
        table = table.drop_duplicates(keys).sort_values(keys)
        table.insert(0, "direction", np.take(SIDE_NAMES, table.pop("favored").astype(int)))
        return table.reset_index(drop=True)

    @property
    def groups_(self) -> pd.DataFrame:
        """Each group's count, selection rate and metric against the reference side."""
        return pd.DataFrame(
            {"group": self._fitted.pipeline.groups, **self._fitted.rule.group_table}
        )

    def _create_predictor(self) -> PartitionPredictor:
        state = self._fitted
        ignore_unknown = parse_handle_unknown(self.handle_unknown)
        return lambda _, partition: state.compute_decisions(partition, ignore_unknown)

    def predict(self, X: TableLike, *, sensitive_features: TableLike = None) -> TableLike:
        """Return the adjusted decisions.

        Parameters
        ----------
        X : any input of the estimator, or the scores themselves
        sensitive_features : vector or table with n_samples rows, optional

        Returns
        -------
        ndarray of shape (n_samples,)
            Dask input gives lazy output.
        """
        inputs = Inputs(X=X, sensitive_features=sensitive_features)
        return self._predict_labels(self._create_predictor(), inputs)

    def score(
        self,
        X: TableLike,
        y: TableLike,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
    ) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X, y, sensitive_features, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        inputs = Inputs(
            X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight
        )
        return compute_accuracy(
            self._create_predictor(), self._fitted.pipeline.model.classes, inputs
        )

    def loss(
        self,
        X: TableLike,
        y: TableLike,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
    ) -> float:
        """Return the `loss_function` of `predict`.

        Parameters
        ----------
        X, y, sensitive_features, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        state = self._fitted
        cost = resolve_cost(self.loss_function, self.cost)
        inputs = Inputs(
            X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight
        )
        if callable(self.loss_function):
            ignore_unknown = parse_handle_unknown(self.handle_unknown)
            return state.compute_custom_loss(inputs, self.loss_function, cost, ignore_unknown)
        classes = state.pipeline.model.classes
        problem = state.rule.problem._replace(cost=cost).orient_cost(classes)
        counts = count_confusion(self._create_predictor(), classes, inputs)
        return problem.compute_objective(counts).item()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the metric and the loss by threshold, with the range and the choice marked.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
            The metric's axes. The loss is on a twin.
        """
        return plot_adjustment_curve(self._fitted.pipeline, self._fitted.rule, self.curve_, ax)
