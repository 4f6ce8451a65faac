"""The base class of estimators that wrap a model: cloning, metadata routing and storage."""

from typing import Protocol, Self

from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter

from evenhand._base import EvenhandEstimator, FittedAttribute
from evenhand._data.table_schema import TableSchema
from evenhand._formatting import format_values
from evenhand._meta_estimator.introspection import get_estimator_tags
from evenhand._meta_estimator.model_identity import verify_loaded_model
from evenhand._meta_estimator.routing import CrossValidationLike, build_metadata_router
from evenhand._meta_estimator.score_pipeline import ScorePipeline
from evenhand._typing import ModelLike, Name


class MetaEstimatorState(Protocol):
    """A fitted state that holds the wrapped model."""

    @property
    def pipeline(self) -> ScorePipeline: ...

    def _replace(self, *, pipeline: ScorePipeline) -> Self: ...


class MetaEstimator[State: MetaEstimatorState](MetaEstimatorMixin, EvenhandEstimator[State]):
    """Wraps a model that is either already fitted, or cloned and fitted in ``fit``."""

    estimator: ModelLike | None
    sensitive_feature_ids: object
    cv: CrossValidationLike

    estimator_ = FittedAttribute[ModelLike | None]("pipeline.model.estimator")
    #: The names of the sensitive columns, by which a scorer distinguishes them from its own.
    _attributes = FittedAttribute[list[Name]]("pipeline.attribute_names")

    def _should_fit_estimator(self) -> bool:
        """Return whether ``fit`` clones and fits the model, or uses it as already fitted."""
        raise NotImplementedError

    def _copy_unfitted(self, **params: object) -> Self:
        """Return a shallow copy without the fitted state, and with `params` replaced."""
        copy = type(self).__new__(type(self))
        attributes = {name: value for name, value in vars(self).items() if name != "_fit"}
        copy.__dict__.update(attributes | params)
        return copy

    def __sklearn_clone__(self) -> Self:
        if self._should_fit_estimator():
            return super().__sklearn_clone__()
        # A clone of a fitted model would be unfitted, so the model is shared.
        copy = EvenhandEstimator.__sklearn_clone__(self._copy_unfitted(estimator=None))
        copy.estimator = self.estimator
        return copy

    def set_params(self, **params: object) -> Self:
        """Set parameters. Those of a model that is never refitted cannot be set.

        Parameters
        ----------
        **params : dict

        Returns
        -------
        self
        """
        nested_names = [name for name in params if name.startswith("estimator__")]
        if nested_names and not self._copy_unfitted(**params)._should_fit_estimator():
            raise ValueError(
                f"Cannot set {format_values(nested_names)}: estimator is already fitted and is "
                "never refitted. Pass an unfitted estimator to tune its parameters."
            )
        return super().set_params(**params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the metadata requests of this estimator, its model and its splitter.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
        """
        owner = type(self).__name__
        if self._should_fit_estimator():
            return build_metadata_router(owner, self.estimator, self.cv).add_self_request(self)
        return MetadataRouter(owner).add_self_request(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.no_validation = True  # X is passed to the model without validation.
        if model_tags := get_estimator_tags(self.estimator):
            model_input = model_tags.input_tags
            tags.input_tags.allow_nan = model_input.allow_nan
            tags.input_tags.sparse = model_input.sparse and self.sensitive_feature_ids is None
            tags.input_tags.pairwise = model_input.pairwise and self._should_fit_estimator()
        return tags

    def _get_table_schema(self) -> TableSchema | None:
        return self._fitted.pipeline.column_assignment.table_schema

    def _get_external_models(self) -> dict[int, str]:
        fitted_model = {} if self.estimator_ is None else {id(self.estimator_): "estimator"}
        return super()._get_external_models() | fitted_model

    def _check_external_models(self) -> None:
        pipeline = self._fit.pipeline
        model = verify_loaded_model(pipeline.model, pipeline.column_assignment)
        if model.is_fitted_internally:
            self.estimator = clone(model.estimator)
        self._fit = self._fit._replace(pipeline=pipeline._replace(model=model))
