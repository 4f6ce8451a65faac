"""ThresholdOptimizer."""

from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from evenhand._base import FittedAttribute, set_public_module
from evenhand._constraints.feasibility import solve_with_fallback
from evenhand._constraints.problem import ODDS_DIFFERENCE, Problem
from evenhand._data.inputs import Inputs
from evenhand._data.partitions import map_rows
from evenhand._meta_estimator.response import ResponseRequest
from evenhand._meta_estimator.routing import CrossValidationLike, Keywords
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._plotting import Axes
from evenhand._scoring import PartitionPredictor, compute_accuracy
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import compute_group_weights, compute_rate
from evenhand._typing import Decisions, FloatArray, ModelLike, TableLike
from evenhand._validation import check_boolean, check_integer, check_option
from evenhand.postprocessing._base import parse_handle_unknown
from evenhand.postprocessing._orientation import check_score_orientation
from evenhand.postprocessing._parity_optimizer import ParityOptimizer, PreparedSolver
from evenhand.postprocessing._threshold_optimizer.plot import plot_group_curves
from evenhand.postprocessing._threshold_optimizer.rule import GroupThresholdRule
from evenhand.postprocessing._threshold_optimizer.sampler import BernoulliSampler
from evenhand.postprocessing._threshold_optimizer.solver import (
    GroupThresholdSolver,
    ThresholdSearchOptions,
)
from evenhand.postprocessing._thresholds.baseline import fit_baseline
from evenhand.postprocessing._validation_set import ValidationSet

_PREDICT_METHODS = ("auto", "predict_proba", "decision_function", "predict")


class _ThresholdOptimizerState(NamedTuple):
    pipeline: Annotated[ScorePipeline, SavedKey("intake")]
    rule: GroupThresholdRule

    def check_invariants(self) -> None:
        group_count = len(self.pipeline.groups)
        require(len(self.rule.counts) == group_count > 0, "rule must have a row for each group")

    def compute_probabilities(self, inputs: Inputs, ignore_unknown: bool) -> FloatArray:
        model = self.pipeline.model
        batch = self.pipeline.read_batch(inputs, ignore_unknown)
        positive_index = model.classes.positive_index
        by_class = np.empty((2, len(batch.scores)))
        favourable = self.rule.mixtures.compute_probabilities(
            model, batch, by_class[positive_index]
        )
        np.subtract(1.0, favourable, by_class[1 - positive_index])
        return by_class.T

    def compute_decisions(
        self,
        partition_index: int | None,
        inputs: Inputs,
        sampler: BernoulliSampler,
        ignore_unknown: bool,
    ) -> Decisions:
        rule = self.rule
        batch = self.pipeline.read_batch(inputs, ignore_unknown)
        probabilities = rule.mixtures.compute_probabilities(
            self.pipeline.model, batch, np.empty(len(batch.scores))
        )
        if rule.min_batch_size == 0:
            return probabilities.astype(np.uint8)
        return sampler.draw_decisions(probabilities, batch, partition_index, rule.min_batch_size)


@set_public_module("evenhand.postprocessing")
class ThresholdOptimizer(ParityOptimizer[_ThresholdOptimizerState]):
    """Fit a threshold for each group, so that a rate is equal across groups to within `tol`.

    This is the method of Hardt, Price and Srebro (2016). Among the rules that meet the constraint
    on the validation set, the fit finds exactly the one with the best objective. By default a
    rule may mix two thresholds at random; ``randomized=False`` disables that.

    Parameters
    ----------
    estimator : estimator, function or None, default=None
        A function returns each row's probability of `pos_label`. With None, X is those scores.
    constraints : str, default="demographic_parity"
        "demographic_parity" (or "selection_rate_parity"), "disparate_impact", "equalized_odds",
        or "{true,false}_{positive,negative}_rate_parity".
    objective : str, default="accuracy_score"
        The overall metric to maximize: "accuracy_score" or "balanced_accuracy_score"; or, except
        with "equalized_odds", "selection_rate", "true_positive_rate" or "true_negative_rate".
        "cost" minimizes the mean of `cost`.
    grid_size : int, default=1000
        The maximum number of segments of each curve in `plot`. The search itself uses no grid.
    flip : bool, default=False
        Allow rules that select the low scores of a group. Without it, scores whose AUC is
        significantly below 0.5 are an error.
    prefit : bool, default=False
        Use a copy of the fitted estimator, also after ``clone``. X is then the validation set.
    predict_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        "auto" takes the first that the estimator has. With one of the last two, functions and
        raw scores may be any real numbers.
    tol : float, optional
        The maximum gap between groups' rates. For "disparate_impact", the lowest selection rate
        is at least ``1 - tol`` of the highest, so 0.2 is the four-fifths rule. None means 0.
    cost : array of shape (2, 2), optional
        ``cost[true][predicted]``, in the order of `classes_`. Negative entries are profits.
    budget : float or (float, float), optional
        The maximum fraction of all rows that get the favourable decision, or a minimum and a
        maximum fraction. It is met to within the weight of one row.
    randomized : bool, default=True
        False gives one threshold per group, and so the same decision for a person every time.
        It needs `tol`, and a constraint other than "equalized_odds".
    confidence : float, optional
        Certify, at this level, that `tol` holds on the population too. Without `prefit`, the
        estimator is then fitted on three fifths of the rows, and certified on the rest.
    on_infeasible : {"closest", "keep", "raise"}, default="closest"
        If no rule is certified, or none meets the budget: apply the closest rule, keep the model's
        decisions, or raise ValueError.
    sensitive_feature_ids : list of str or int, optional
        Columns of X that hold the groups, instead of `sensitive_features`.
    pos_label : label, optional
        The favourable outcome. Required unless the labels are 0/1, -1/1 or booleans.
    cv : int, splitter, list of folds or None, default=5
        Without `prefit`, the folds that give the scores: for an integer, stratified and shuffled
        with a fixed seed. None uses the training scores.
    handle_unknown : {"error", "ignore"}, default="error"
        With "ignore", rows whose group is missing or unknown keep the model's decision.
    weight_type : {"frequency", "sampling"}, optional
        Whether `sample_weight` counts identical rows or holds survey weights. With integer weights
        above 1, `confidence` and `break_probability_` require it.

    Attributes
    ----------
    rules_ : pandas.DataFrame
        A row per group. With probability ``p_ignore`` the decision is positive with probability
        ``constant``. Otherwise it is ``score <operator_0> threshold_0`` with probability ``p_0``,
        and so on for each further threshold. The other columns are the rule's rates on the
        validation set.
    status_ : {"adjusted", "infeasible"}
    break_probability_ : float
        The estimated probability that the population violates `tol`.
    x_metric_, y_metric_ : str
        The constrained rate and the objective, or for equalized odds the two rates.
    estimator_, classes_, pos_label_
        The fitted or resolved values.

    Examples
    --------
    >>> from evenhand.postprocessing import ThresholdOptimizer
    >>> scores = [0.9, 0.8, 0.6, 0.2, 0.7, 0.4, 0.2, 0.1]
    >>> y, sex = [1, 1, 0, 0, 1, 1, 0, 0], list("mmmmffff")
    >>> fair = ThresholdOptimizer(randomized=False, tol=0.05).fit(scores, y, sensitive_features=sex)
    >>> fair.rules_[["group", "threshold_0", "selection_rate"]]
      group  threshold_0  selection_rate
    0     f          0.3             0.5
    1     m          0.7             0.5
    """

    __metadata_request__predict: ClassVar = dict.fromkeys(
        ["sensitive_features", "random_state", "row_ids"], True
    )
    __metadata_request__predict_proba: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True, "row_ids": True}
    _fit_type = _ThresholdOptimizerState

    x_metric_ = FittedAttribute[str]("rule.x_metric")
    y_metric_ = FittedAttribute[str]("rule.y_metric")

    def __init__(
        self,
        *,
        estimator: ModelLike | None = None,
        constraints: str = "demographic_parity",
        objective: str = "accuracy_score",
        grid_size: int = 1000,
        flip: bool = False,
        prefit: bool = False,
        predict_method: str = "auto",
        tol: float | None = None,
        cost: object = None,
        budget: float | tuple[float, float] | None = None,
        randomized: bool = True,
        confidence: float | None = None,
        on_infeasible: str = "closest",
        sensitive_feature_ids: object = None,
        pos_label: object = None,
        cv: CrossValidationLike = 5,
        handle_unknown: str = "error",
        weight_type: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.objective = objective
        self.grid_size = grid_size
        self.flip = flip
        self.prefit = prefit
        self.predict_method = predict_method
        self.tol = tol
        self.cost = cost
        self.budget = budget
        self.randomized = randomized
        self.confidence = confidence
        self.on_infeasible = on_infeasible
        self.sensitive_feature_ids = sensitive_feature_ids
        self.pos_label = pos_label
        self.cv = cv
        self.handle_unknown = handle_unknown
        self.weight_type = weight_type

    def fit(
        self,
        X: TableLike,
        y: TableLike,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
        **kwargs: TableLike,
    ) -> Self:
        """Fit each group's rule.

        Parameters
        ----------
        X : any input of the estimator, or the scores themselves
        y : vector of shape (n_samples,), or the name of a column of X
        sensitive_features : vector or table with n_samples rows, optional
        sample_weight : vector of shape (n_samples,), optional
        **kwargs
            For the estimator's fit, or for `cv`, as ``groups``.

        Returns
        -------
        self
        """
        inputs = Inputs(
            X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight
        )
        problem = self._check_parameters(y)
        validation_set, problem = self._build_validation_set(
            problem, inputs, kwargs, requires_model_decisions=self.on_infeasible == "keep"
        )
        solver = self._create_solver(validation_set, problem)
        result = solve_with_fallback(solver, problem)
        return self._store_result(validation_set.pipeline, result)

    def _check_parameters(self, y: TableLike) -> Problem:
        """Validate the parameters, and return the problem that they describe."""
        self._check_output_parameters()
        check_boolean("flip", self.flip)
        check_integer("grid_size", self.grid_size, 1)
        problem = self._create_problem()
        if not check_boolean("randomized", self.randomized):
            if problem.comparison == ODDS_DIFFERENCE:
                raise ValueError(
                    "equalized_odds requires randomized=True: one threshold cannot set two rates."
                )
            if self.tol is None:
                raise ValueError(
                    "randomized=False requires tol: single thresholds rarely give equal rates."
                )
        check_option("predict_method", self.predict_method, _PREDICT_METHODS)
        self._check_target_and_estimator(y)
        return problem

    def _build_validation_set(
        self, problem: Problem, inputs: Inputs, keywords: Keywords, requires_model_decisions: bool
    ) -> tuple[ValidationSet, Problem]:
        config = self._create_validation_config(
            problem, ResponseRequest(method=self.predict_method)
        )
        config = config._replace(requires_model_decisions=requires_model_decisions)
        validation_set, problem = self._score_inputs(config, problem, inputs, keywords)
        # With flip=True a rule can select low scores, so reversed scores are valid.
        if not self.flip:
            remedy = " flip=True allows rules that select low scores."
            check_score_orientation(validation_set, self.weight_type, remedy)
        return validation_set, problem

    def _create_solver(
        self, validation_set: ValidationSet, problem: Problem
    ) -> GroupThresholdSolver:
        options = ThresholdSearchOptions(
            randomized=bool(self.randomized),
            flip=bool(self.flip),
            max_curve_point_count=int(self.grid_size) + 1,
            constraint_name=self.constraints,
            objective_name=self.objective,
        )
        return GroupThresholdSolver(validation_set, problem, options)

    def _prepare_solver(self, inputs: Inputs, keywords: Keywords) -> PreparedSolver:
        problem = self._check_parameters(inputs.y)
        validation_set, problem = self._build_validation_set(
            problem, inputs, keywords, requires_model_decisions=True
        )
        solver = self._create_solver(validation_set, problem)
        baseline = fit_baseline(
            validation_set, problem, randomized=bool(self.randomized), flip=bool(self.flip)
        )
        return PreparedSolver(
            pipeline=validation_set.pipeline, problem=problem, solver=solver, baseline=baseline
        )

    def _check_output_parameters(self) -> None:
        parse_handle_unknown(self.handle_unknown)

    def _ignores_unknown_groups(self) -> bool:
        return parse_handle_unknown(self.handle_unknown)

    @property
    def rules_(self) -> pd.DataFrame:
        """Each group's thresholds and mixture weights, and the rates that they give."""
        state = self._fitted
        mixtures = state.rule.mixtures
        counts = state.rule.counts[: mixtures.group_count]
        return pd.DataFrame(
            {
                "group": state.pipeline.groups[: mixtures.group_count],
                **mixtures.to_columns(),
                "count": compute_group_weights(counts),
                **{name: compute_rate(name, counts) for name in ("selection_rate", "tpr", "fpr")},
            }
        )

    def predict_proba(self, X: TableLike, *, sensitive_features: TableLike = None) -> TableLike:
        """Return the probability of each decision under the rules, not that of each true class.

        Parameters
        ----------
        X : any input of the estimator, or the scores themselves
        sensitive_features : vector or table with n_samples rows, optional

        Returns
        -------
        ndarray of shape (n_samples, 2)
            In the order of `classes_`. Dask input gives lazy output.
        """
        state = self._fitted
        ignore_unknown = parse_handle_unknown(self.handle_unknown)
        return map_rows(
            lambda _, partition: state.compute_probabilities(partition, ignore_unknown),
            Inputs(X=X, sensitive_features=sensitive_features),
            state.pipeline.model.classes.labels.tolist,
        )

    def predict(
        self,
        X: TableLike,
        *,
        sensitive_features: TableLike = None,
        random_state: int | np.random.RandomState | None = None,
        row_ids: TableLike = None,
    ) -> TableLike:
        """Return the decisions.

        Parameters
        ----------
        X : any input of the estimator, or the scores themselves
        sensitive_features : vector or table with n_samples rows, optional
        random_state : int, RandomState or None, default=None
            With an integer, the same call gives the same decisions. Other rows get other draws.
        row_ids : vector of shape (n_samples,), optional
            Integers or strings. A row's draw then depends on its id and the seed (by default 0)
            alone, so a person gets the same decision in any batch or partition.

        Returns
        -------
        ndarray of shape (n_samples,)
            Dask input gives lazy output.
        """
        inputs = Inputs(X=X, sensitive_features=sensitive_features, row_ids=row_ids)
        return self._predict_labels(self._create_predictor(random_state, row_ids), inputs)

    def score(
        self,
        X: TableLike,
        y: TableLike,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
        row_ids: TableLike = None,
    ) -> float:
        """Return the accuracy of `predict`, with ``random_state=0``.

        Parameters
        ----------
        X, y, sensitive_features, sample_weight
            As in `fit`.
        row_ids
            As in `predict`.

        Returns
        -------
        float
        """
        inputs = Inputs(
            X=X,
            sensitive_features=sensitive_features,
            y=y,
            sample_weight=sample_weight,
            row_ids=row_ids,
        )
        predict = self._create_predictor(0, row_ids)
        return compute_accuracy(predict, self._fitted.pipeline.model.classes, inputs)

    def _create_predictor(self, random_state: object, row_ids: TableLike) -> PartitionPredictor:
        state = self._fitted
        # A deterministic rule must not advance the caller's generator.
        sampler = BernoulliSampler.from_random_state(
            random_state if state.rule.min_batch_size else 0, row_ids is not None
        )
        ignore_unknown = parse_handle_unknown(self.handle_unknown)
        return lambda index, partition: state.compute_decisions(
            index, partition, sampler, ignore_unknown
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each group's trade-off curve, and the point that its rule takes.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_group_curves(self._fitted.pipeline, self._fitted.rule, ax)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.randomized is not False
        return tags
