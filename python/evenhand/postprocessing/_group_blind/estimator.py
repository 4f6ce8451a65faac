"""GroupBlindOptimizer."""

from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import Tags, check_random_state

from evenhand._base import FittedAttribute, set_public_module
from evenhand._constraints.feasibility import solve_with_fallback
from evenhand._constraints.problem import Problem
from evenhand._constraints.uncertainty import estimate_break_probability
from evenhand._data.inputs import Inputs
from evenhand._data.partitions import is_lazy, map_rows
from evenhand._data.rows import take_row_subset
from evenhand._formatting import format_values
from evenhand._meta_estimator.introspection import copy_fitted_model, is_trainable
from evenhand._meta_estimator.response import ResponseRequest
from evenhand._meta_estimator.routing import CrossValidationLike, Keywords, select_splitter_keywords
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._scoring import compute_accuracy
from evenhand._serialization.schema import SavedKey, require
from evenhand._statistics.confusion import compute_group_weights, compute_rate
from evenhand._typing import Decisions, EstimatorLike, FloatArray, ModelLike, TableLike
from evenhand.postprocessing._group_blind.membership_model import TermClassifier
from evenhand.postprocessing._group_blind.membership_training import GroupModelConfig
from evenhand.postprocessing._group_blind.rule import GroupBlindRule
from evenhand.postprocessing._group_blind.solver import GroupBlindSolver
from evenhand.postprocessing._orientation import check_score_orientation
from evenhand.postprocessing._parity_optimizer import ParityOptimizer, PreparedSolver
from evenhand.postprocessing._validation_set import ValidationSet

#: With more distinct out-of-fold scores than this, the model is assumed not to be constant.
_MAX_CONSTANT_SCORE_COUNT = 100


class _GroupBlindOptimizerState(NamedTuple):
    pipeline: Annotated[ScorePipeline, SavedKey("intake")]
    rule: GroupBlindRule

    def check_invariants(self) -> None:
        group_count = len(self.pipeline.groups)
        membership_model = self.rule.membership_model
        require(len(self.rule.counts) == group_count > 1, "rule must have a row for each group")
        require(
            membership_model.scores_are_probabilities
            == self.pipeline.model.boundary.is_probability,
            "rule.proxy and intake.model must agree on whether scores are probabilities",
        )
        if encoding := membership_model.encoder:
            require(
                self.feature_count in (0, len(encoding.categories)),
                "rule.proxy.encoding must have an entry for each column of the model",
            )

    @property
    def feature_count(self) -> int:
        """The number of columns that the models get, or 0 if X was not a table."""
        layout = self.pipeline.column_assignment
        if layout.table_schema is None:
            return 0
        return (
            layout.table_schema.column_count
            if layout.model_indices is None
            else len(layout.model_indices)
        )

    def compute_decisions(self, _partition_index: int | None, inputs: Inputs) -> Decisions:
        X, scores = self._score_rows(inputs)
        if len(scores) and not self.rule.is_applied:
            return self.pipeline.model.predict_baseline(X, scores).view(np.uint8)
        return (self._compute_margins(X, scores) > 0).view(np.uint8)

    def compute_decision_values(self, _partition_index: int | None, inputs: Inputs) -> FloatArray:
        """Return the margins of ``classes_[1]``."""
        X, scores = self._score_rows(inputs)
        margins = self._compute_margins(X, scores)
        return margins if self.pipeline.model.classes.positive_index else -margins

    def _score_rows(self, inputs: Inputs) -> tuple[TableLike, FloatArray]:
        X, columns = self.pipeline.column_assignment.split_inputs(inputs, with_groups=False)
        model = self.pipeline.model
        return X, model.check_scores(model.compute_scores(X)) if columns.row_count else np.empty(0)

    def _compute_margins(self, X: TableLike, scores: FloatArray) -> FloatArray:
        if not (len(scores) and self.rule.is_applied):
            return scores - self.pipeline.model.boundary.cutoff
        return self.rule.compute_margins(self.rule.membership_model.compute_features(X, scores))


@set_public_module("evenhand.postprocessing")
class GroupBlindOptimizer(ParityOptimizer[_GroupBlindOptimizerState]):
    """Equalize a rate across groups, with one rule that needs no group at prediction.

    A second model estimates each row's group from its features. The rule moves the first model's
    score by terms from those estimates, and their multipliers are tuned against the true groups of
    the validation set. It is deterministic.

    This acts through a proxy for the group, which some laws treat like using the group itself.

    Parameters
    ----------
    estimator : estimator, function or None
        A function returns each row's probability of `pos_label`. With None, X is those scores.
    constraints : str, default="demographic_parity"
    tol : float, default=0.05
    objective : str, default="accuracy_score"
    cost : array of shape (2, 2), optional
    budget : float or (float, float), optional
    confidence : float, optional
    on_infeasible : {"closest", "keep", "raise"}, default="closest"
        These seven are as in `ThresholdOptimizer`. A rule that gives all samples the same decision
        counts as infeasible too.
    group_estimator : classifier with ``predict_proba``, optional
        Cloned, and fitted on the same columns as `estimator`. The default is small boosted trees,
        which take numbers, categories, text values and NaN.
    prefit : bool, default=False
        Use a copy of the fitted estimator. X is then the validation set.
    sensitive_feature_ids : list of str or int, optional
        Columns of X that hold the groups. Neither model sees them, and `predict` needs none.
    pos_label : label, optional
        The favourable outcome. Required unless the labels are 0/1, -1/1 or booleans.
    cv : int, splitter, list of folds or None, default=5
        The folds that give an unfitted estimator's scores: for an integer, stratified and shuffled
        with a fixed seed. A splitter also chooses the group model's held-out rows. None uses
        the training output of both models.
    random_state : int, RandomState or None, default=0
        Seeds the group model and the choice of its held-out rows.
    weight_type : {"frequency", "sampling"}, optional
        Whether `sample_weight` counts identical rows or holds survey weights. With integer weights
        above 1, `confidence` and `break_probability_` require it.

    Attributes
    ----------
    status_ : {"adjusted", "infeasible"}
    rates_ : pandas.DataFrame
        Each group's count, and its rates on the validation set before and after. Under a budget or
        costs, "before" is the best single threshold for all groups.
    group_auc_ : float
        How well the features predict the groups, as a mean AUC over groups: 0.5 is chance level.
        The lower it is, the more accuracy the constraint costs.
    break_probability_ : float
        The estimated probability that the population violates `tol`.
    estimator_, group_estimator_, classes_, pos_label_
        The fitted or resolved values.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from evenhand.datasets import load_adult
    >>> from evenhand.postprocessing import GroupBlindOptimizer
    >>> adult = load_adult().frame[:5000]
    >>> X = adult[["age", "education-num", "hours-per-week"]]
    >>> fair = GroupBlindOptimizer(LogisticRegression(), tol=0.05, pos_label=">50K")
    >>> rates = fair.fit(X, adult["class"], sensitive_features=adult["sex"]).rates_
    >>> bool(rates["selection_rate_after"].diff().abs().max() <= 0.05)
    True
    >>> fair.predict(X).shape
    (5000,)
    """

    _fit_type = _GroupBlindOptimizerState

    group_estimator_ = FittedAttribute[TermClassifier]("rule.membership_model.estimator")
    group_auc_ = FittedAttribute[float]("rule.membership_model.auc")

    def __init__(
        self,
        estimator: ModelLike | None,
        *,
        constraints: str = "demographic_parity",
        tol: float | None = 0.05,
        objective: str = "accuracy_score",
        cost: object = None,
        budget: float | tuple[float, float] | None = None,
        confidence: float | None = None,
        on_infeasible: str = "closest",
        group_estimator: EstimatorLike | None = None,
        prefit: bool = False,
        sensitive_feature_ids: object = None,
        pos_label: object = None,
        cv: CrossValidationLike = 5,
        random_state: int | np.random.RandomState | None = 0,
        weight_type: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.tol = tol
        self.objective = objective
        self.cost = cost
        self.budget = budget
        self.confidence = confidence
        self.on_infeasible = on_infeasible
        self.group_estimator = group_estimator
        self.prefit = prefit
        self.sensitive_feature_ids = sensitive_feature_ids
        self.pos_label = pos_label
        self.cv = cv
        self.random_state = random_state
        self.weight_type = weight_type

    def fit(
        self,
        X: TableLike,
        y: TableLike,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
        **params: TableLike,
    ) -> Self:
        """Fit the models and the rule.

        Parameters
        ----------
        X : any input of both models, in memory
        y : vector of shape (n_samples,), or the name of a column of X
        sensitive_features : vector or table with n_samples rows, optional
        sample_weight : vector of shape (n_samples,), optional
        **params
            For the estimator's fit, or for `cv`, as ``groups``.

        Returns
        -------
        self
        """
        inputs = Inputs(
            X=X, sensitive_features=sensitive_features, y=y, sample_weight=sample_weight
        )
        problem = self._check_parameters(inputs)
        seed = self._draw_seed()
        inputs, params = self._expand_weights(inputs, params)
        validation_set, problem = self._build_validation_set(problem, inputs, params)
        solver = self._create_solver(validation_set, problem, params, seed)
        result = solve_with_fallback(solver, problem)
        return self._store_result(validation_set.pipeline, result)

    def _check_parameters(self, inputs: Inputs) -> Problem:
        """Validate the parameters, and return the problem that they describe."""
        group_estimator = self.group_estimator
        if group_estimator is not None and not (
            is_trainable(group_estimator) and hasattr(group_estimator, "predict_proba")
        ):
            raise TypeError(
                "group_estimator must be a classifier with predict_proba that can be cloned and "
                f"fitted; got {group_estimator!r}."
            )
        if any(map(is_lazy, inputs)):
            raise ValueError(
                "fit trains group_estimator, so X must be in memory: fit on a sample. predict "
                "accepts Dask input."
            )
        problem = self._create_problem()
        self._check_target_and_estimator(inputs.y)
        return problem

    def _draw_seed(self) -> int:
        """Call this before any model is fitted, since that can advance the same generator."""
        return int(check_random_state(self.random_state).randint(2**31))

    def _build_validation_set(
        self, problem: Problem, inputs: Inputs, keywords: Keywords
    ) -> tuple[ValidationSet, Problem]:
        config = self._create_validation_config(problem, ResponseRequest(method="auto"))._replace(
            requires_model_decisions=True,
            requires_training_set=True,
            hides_groups_from_function=True,
        )
        if not config.should_fit_estimator:
            # The splitter's keywords are then used only for the membership model.
            split_names = select_splitter_keywords(self.cv, keywords)
            keywords = {name: value for name, value in keywords.items() if name not in split_names}
        validation_set, problem = self._score_inputs(config, problem, inputs, keywords)
        check_score_orientation(validation_set, self.weight_type)
        _check_no_sensitive_columns(validation_set.pipeline)
        _check_scores_vary(validation_set)
        return validation_set, problem

    def _create_solver(
        self, validation_set: ValidationSet, problem: Problem, keywords: Keywords, seed: int
    ) -> GroupBlindSolver:
        config = GroupModelConfig(
            estimator=self.group_estimator,
            cv=self.cv,
            split_keywords=select_splitter_keywords(self.cv, keywords),
            requires_holdout=problem.confidence is not None,
            seed=seed,
        )
        return GroupBlindSolver(validation_set, problem, self.constraints, config)

    def _prepare_solver(self, inputs: Inputs, keywords: Keywords) -> PreparedSolver:
        problem = self._check_parameters(inputs)
        seed = self._draw_seed()
        inputs, keywords = self._expand_weights(inputs, keywords)
        validation_set, problem = self._build_validation_set(problem, inputs, keywords)
        solver = self._create_solver(validation_set, problem, keywords, seed)
        return PreparedSolver(
            pipeline=validation_set.pipeline,
            problem=problem,
            solver=solver,
            baseline=solver.baseline,
        )

    @property
    def break_probability_(self) -> float | None:
        """The estimated probability that the population violates the bound."""
        rule = self._fitted.rule
        # The membership model's training rows can understate the gap.
        counts = rule.counts if rule.holdout_counts is None else rule.holdout_counts
        return estimate_break_probability(rule.problem, counts)

    @property
    def rates_(self) -> pd.DataFrame:
        """Each group's count, and its rates on the validation set before and after."""
        groups = self._fitted.pipeline.groups
        rule = self._fitted.rule
        rates = {
            f"{name}_{stage}": compute_rate(name, counts)
            for name in ("selection_rate", "tpr", "fpr")
            for stage, counts in (("before", rule.baseline_counts), ("after", rule.counts))
        }
        return pd.DataFrame({"group": groups, "count": compute_group_weights(rule.counts), **rates})

    def predict(self, X: TableLike) -> TableLike:
        """Return the decisions.

        Parameters
        ----------
        X : as in `fit`, with or without the sensitive columns

        Returns
        -------
        ndarray of shape (n_samples,)
            Dask input gives lazy output.
        """
        return self._predict_labels(self._fitted.compute_decisions, Inputs(X=X))

    def decision_function(self, X: TableLike) -> TableLike:
        """Return the adjusted scores, which are above 0 where `predict` gives ``classes_[1]``.

        Parameters
        ----------
        X : as in `predict`

        Returns
        -------
        ndarray of shape (n_samples,)
            Dask input gives lazy output.
        """
        return map_rows(self._fitted.compute_decision_values, Inputs(X=X))

    def score(self, X: TableLike, y: TableLike, sample_weight: TableLike = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        state = self._fitted
        inputs = Inputs(X=X, y=y, sample_weight=sample_weight)
        return compute_accuracy(state.compute_decisions, state.pipeline.model.classes, inputs)

    def _get_external_models(self) -> dict[int, str]:
        return super()._get_external_models() | {id(self.group_estimator_): "group_estimator"}

    def _check_external_models(self) -> None:
        super()._check_external_models()
        rule = self._fit.rule
        estimator = self.group_estimator_
        rule.membership_model.check_estimator(self._fit.feature_count)
        if self.group_estimator is not None:
            self.group_estimator = clone(estimator)
        membership_model = rule.membership_model._replace(estimator=copy_fitted_model(estimator))
        self._fit = self._fit._replace(rule=rule._replace(membership_model=membership_model))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= self.group_estimator is not None
        return tags


def _check_no_sensitive_columns(pipeline: ScorePipeline) -> None:
    layout = pipeline.column_assignment
    schema = layout.table_schema
    if not schema:
        return
    model_indices = (
        range(schema.column_count) if layout.model_indices is None else layout.model_indices
    )
    group_names = (
        [name for name in pipeline.attribute_names if name is not None] if schema.names else []
    )
    sensitive_columns = [
        schema.get_column_id(index)
        for index in model_indices
        if index in layout.group_indices or schema.get_column_id(index) in group_names
    ]
    if sensitive_columns:
        raise ValueError(
            f"The model uses the sensitive columns {format_values(sensitive_columns)}, so its "
            "decisions cannot be group-blind. Fit it without them, and name them in "
            "sensitive_feature_ids."
        )


def _check_scores_vary(validation_set: ValidationSet) -> None:
    """Raise for a constant model, with which the rule would depend only on the estimated group."""
    model = validation_set.pipeline.model
    if len(np.unique(model.check_scores(validation_set.scores))) > _MAX_CONSTANT_SCORE_COUNT:
        return
    # Each fold's model can have another constant, so the final model is tested.
    training_set = validation_set.training_set
    assert training_set
    if (
        np.ptp(model.compute_scores(take_row_subset(training_set.X, training_set.validation_rows)))
        == 0
    ):
        raise ValueError("The model gives every row the same score, so there is nothing to adjust.")
