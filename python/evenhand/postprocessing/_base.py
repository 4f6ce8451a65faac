"""The base class of post-processors that make binary decisions from a wrapped model's scores."""

from typing import ClassVar, Protocol, Self

from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from evenhand._base import FittedAttribute
from evenhand._constraints.problem import Problem
from evenhand._constraints.solver import OptimizationResult
from evenhand._constraints.uncertainty import estimate_break_probability
from evenhand._data.inputs import Inputs
from evenhand._data.partitions import map_rows
from evenhand._data.weights import check_weight_type
from evenhand._formatting import emit_warning
from evenhand._meta_estimator.base import MetaEstimator, MetaEstimatorState
from evenhand._meta_estimator.response import ResponseRequest
from evenhand._meta_estimator.routing import Keywords
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._scoring import PartitionPredictor
from evenhand._typing import Array, Category, Counts, TableLike
from evenhand._validation import check_option
from evenhand.postprocessing._frequency_weights import expand_frequency_weights, resolve_weight_type
from evenhand.postprocessing._validation_builder import ValidationConfig, build_validation_set
from evenhand.postprocessing._validation_set import ValidationSet


class FittedRule(Protocol):
    """The stored result of a method's solver."""

    @property
    def problem(self) -> Problem: ...

    @property
    def counts(self) -> Counts: ...


class PostProcessorState(MetaEstimatorState, Protocol):
    """A pipeline, which scores rows, and a rule, which converts the scores to decisions."""

    @property
    def rule(self) -> FittedRule: ...


class BinaryPostProcessor[State: PostProcessorState](ClassifierMixin, MetaEstimator[State]):
    """The steps that each subclass's ``fit`` and ``predict`` call. It defines neither."""

    __metadata_request__fit: ClassVar = {"sensitive_features": True}

    pos_label: object
    on_infeasible: str
    weight_type: str | None

    classes_ = FittedAttribute[Array]("pipeline.model.classes.labels")
    pos_label_ = FittedAttribute[Category]("pipeline.model.classes.pos_label")
    status_ = FittedAttribute[str]("rule.status")

    @property
    def break_probability_(self) -> float | None:
        """The estimated probability that the population violates the bound."""
        rule = self._fitted.rule
        return estimate_break_probability(rule.problem, rule.counts)

    def _create_validation_config(
        self, problem: Problem, request: ResponseRequest
    ) -> ValidationConfig:
        return ValidationConfig(
            estimator=self.estimator,
            should_fit_estimator=self._should_fit_estimator(),
            response_request=request,
            sensitive_feature_ids=self.sensitive_feature_ids,
            pos_label=self.pos_label,
            cv=self.cv,
            requires_holdout=problem.confidence is not None,
        )

    def _score_inputs(
        self, config: ValidationConfig, problem: Problem, inputs: Inputs, keywords: Keywords
    ) -> tuple[ValidationSet, Problem]:
        """Return the validation set, and `problem` adapted to its classes and weights."""
        weight_type = check_weight_type(self.weight_type)
        if config.should_fit_estimator:
            inputs, keywords = self._expand_weights(inputs, keywords)
        validation_set = build_validation_set(config, inputs, keywords)
        problem = resolve_weight_type(problem, validation_set, weight_type)
        return validation_set, problem.orient_cost(validation_set.pipeline.model.classes)

    def _expand_weights(self, inputs: Inputs, keywords: Keywords) -> tuple[Inputs, Keywords]:
        """Replace frequency weights with repeated rows, for a fit that trains a model."""
        if check_weight_type(self.weight_type) != "frequency":
            return inputs, keywords
        # A kernel has a column for each training row.
        if self.__sklearn_tags__().input_tags.pairwise:
            return inputs, keywords
        return expand_frequency_weights(inputs, keywords, self.cv)

    def _store_result[Rule](
        self, pipeline: ScorePipeline, result: OptimizationResult[Rule]
    ) -> Self:
        """Raise or warn as `result` and `on_infeasible` require, and then set the fitted state."""
        if result.failure and self.on_infeasible == "raise":
            raise ValueError(result.failure)
        if result.failure:
            emit_warning(f"{result.failure} {result.fallback}".rstrip(), result.failure_category)
        for warning in result.warnings:
            emit_warning(warning.message, warning.category)
        self._fit = self._fit_type(pipeline=pipeline, rule=result.rule)
        return self

    def _predict_labels(self, predict: PartitionPredictor, inputs: Inputs) -> TableLike:
        classes = self._fit.pipeline.model.classes
        return map_rows(
            lambda index, partition: classes.decode_decisions(predict(index, partition)), inputs
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True  # A constraint can cost any amount of accuracy.
        return tags


def parse_handle_unknown(handle_unknown: str) -> bool:
    """Validate `handle_unknown`, and return whether unknown groups are ignored."""
    return check_option("handle_unknown", handle_unknown, ("error", "ignore")) == "ignore"
