"""Routing `sample_weight` and the other keywords of `fit` to the wrapped estimator and to `cv`.

Only scikit-learn's metadata routing reaches every step of a meta-estimator, so a weighted fit of
one uses it even if the caller has it off.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeGuard

from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from evenhand._meta_estimator.estimator_tree import (
    iterate_children,
    iterate_fitted_tree,
    iterate_tree,
)
from evenhand._meta_estimator.introspection import is_trainable
from evenhand._meta_estimator.routing_adapter import (
    install_adapter,
    is_adapted,
    remove_routing_state,
    supports_routing,
)
from evenhand._signature import get_signature
from evenhand._typing import (
    Array,
    EstimatorLike,
    FloatArray,
    IndexArray,
    ModelLike,
    SplitterLike,
    TableLike,
)

#: The keyword arguments of a ``fit`` or ``split`` call.
type Keywords = dict[str, TableLike]
#: The `cv` parameter: a fold count, a splitter, (train, test) pairs, or None for no splitting.
type CrossValidationLike = int | SplitterLike | Iterable[tuple[IndexArray, IndexArray]] | None


class _RequestOwner(Protocol):
    """scikit-learn's private interface to the metadata requests of an estimator."""

    _metadata_request: MetadataRequest

    def _get_metadata_request(self) -> MetadataRequest: ...


class RoutedEstimator(NamedTuple):
    """An unfitted estimator, with the keywords for its ``fit`` and for the splitter."""

    estimator: EstimatorLike
    enable_metadata_routing: bool
    fit_keywords: Keywords
    split_keywords: Keywords

    def fit_clone(self, X: TableLike, y: Array, keywords: Keywords) -> EstimatorLike:
        """Fit a clone of `estimator`. `keywords` is `fit_keywords` for the rows of `X`."""
        fitted = clone(self.estimator)
        with config_context(enable_metadata_routing=self.enable_metadata_routing):
            fitted.fit(X, y, **keywords)
        templates = list(iterate_tree(self.estimator))
        if any(hasattr(nested, "_metadata_request") or is_adapted(nested) for nested in templates):
            # An estimator that `clone` shares with the template belongs to the caller.
            for nested in iterate_fitted_tree(fitted, excluded_ids=set(map(id, templates))):
                remove_routing_state(nested)
        return fitted


def build_metadata_router(
    owner: str, estimator: ModelLike | None, cv: CrossValidationLike
) -> MetadataRouter:
    """Return the router over `estimator`, which must be trainable, and its splitter."""
    assert is_trainable(estimator)
    with config_context(enable_metadata_routing=True):
        builder = _RequestBuilder(estimator, is_routing_enabled=True)
        return _create_router(owner, builder.estimator, cv)


def route_metadata(
    estimator: ModelLike | None,
    cv: CrossValidationLike,
    sample_weight: FloatArray | None,
    sensitive_features: TableLike,
    keywords: Keywords,
) -> RoutedEstimator:
    """Assign `sample_weight`, `sensitive_features` and `keywords` to `estimator` and `cv`.

    `estimator` must be trainable.
    """
    assert is_trainable(estimator)
    is_routing_enabled = get_config()["enable_metadata_routing"]
    split_keywords = select_splitter_keywords(cv, keywords)
    fit_keywords = {name: value for name, value in keywords.items() if name not in split_keywords}
    metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
    needs_routing = is_routing_enabled or (metadata and list(iterate_children(estimator)))
    if not (needs_routing and hasattr(estimator, "get_metadata_routing")):
        if metadata:
            _check_accepts_weights(estimator)
        fit_keywords = metadata | fit_keywords
        return RoutedEstimator(
            estimator=estimator,
            enable_metadata_routing=is_routing_enabled,
            fit_keywords=fit_keywords,
            split_keywords=split_keywords,
        )

    with config_context(enable_metadata_routing=True):
        builder = _RequestBuilder(estimator, is_routing_enabled)
        if metadata:
            builder.require_weights(builder.estimator)
        if not is_routing_enabled:
            keywords = split_keywords | builder.request_keywords(fit_keywords)
        elif sensitive_features is not None:
            metadata["sensitive_features"] = sensitive_features
        fit_router = _create_router("fit", builder.estimator, cv)
        fit_router.validate_metadata(method="fit", params=keywords)
        routed = fit_router.route_params(caller="fit", params=metadata | keywords)
    return RoutedEstimator(
        estimator=builder.estimator,
        enable_metadata_routing=True,
        fit_keywords=dict(routed["estimator"]["fit"]),
        split_keywords=dict(routed["splitter"]["split"]),
    )


def select_splitter_keywords(cv: CrossValidationLike, keywords: Keywords) -> Keywords:
    """Return the `keywords` that `cv` requests for ``split``."""
    requested = get_routing_for_object(cv).consumes("split", keywords) if keywords else ()
    return {name: keywords[name] for name in requested}


def _create_router(owner: str, estimator: EstimatorLike, cv: CrossValidationLike) -> MetadataRouter:
    return (
        MetadataRouter(owner=owner)
        .add(estimator=estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        .add(splitter=cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    )


class _RequestBuilder:
    """Sets metadata requests on its attribute `estimator`, a clone of the caller's.

    scikit-learn's own estimators request `sample_weight` by default. Here every estimator that
    has that parameter does, unless the caller set its request to False or to an alias.
    """

    def __init__(self, estimator: EstimatorLike, is_routing_enabled: bool) -> None:
        """`is_routing_enabled` is the caller's setting. This class needs routing on."""
        self.estimator = clone(estimator)
        # `clone` shares frozen and prefit estimators, which must not be modified.
        self._shared_ids = set(map(id, iterate_tree(estimator)))
        for nested in iterate_tree(self.estimator):
            if self._is_shared(nested):
                continue
            if not supports_routing(nested) or (
                not is_routing_enabled and _bypasses_routing(nested)
            ):
                install_adapter(nested)
            for method in ("fit", "transform", "predict", "score"):
                if _get_requests(nested, method).get("sample_weight", False) is None:
                    _set_request(nested, method, "sample_weight", True)

    def require_weights(self, estimator: EstimatorLike) -> None:
        """Raise ValueError unless every predictor in `estimator` can receive `sample_weight`."""
        if self._is_shared(estimator):
            return
        predictors = _get_delegates(estimator)
        if isinstance(estimator, Pipeline) or (predictors and not _resamples_by_weight(estimator)):
            for predictor in predictors:
                self.require_weights(predictor)
            if any(map(_consumes_weights, predictors)) and not _consumes_weights(estimator):
                raise _create_weights_error(estimator)
            return
        _check_accepts_weights(estimator)
        if "sample_weight" not in _get_requests(estimator, "fit"):  # It takes **params.
            _set_request(estimator, "fit", "sample_weight", True)

    def request_keywords(self, keywords: Keywords) -> Keywords:
        """Convert keywords for routing off, such as ``step__name``, to requests and their keys."""
        converted: Keywords = {}
        for name, value in keywords.items():
            key = self._request_keyword(self.estimator, name, key=re.sub(r"\W", "_", name))
            if converted.setdefault(key, value) is not value:
                raise ValueError(
                    f"fit got several values for {key!r} together with sample_weight. Enable "
                    "metadata routing, and give each value an alias."
                )
        return converted

    def _request_keyword(self, estimator: EstimatorLike, name: str, key: str) -> str:
        """Make `estimator` route `key` to where it passes `name`. Return the key to use."""
        if isinstance(estimator, Pipeline):
            step_name, _, parameter = name.partition("__")
            if not (parameter and hasattr(estimator.named_steps.get(step_name), "fit")):
                raise ValueError(
                    f"fit got the keyword {name!r}, but a Pipeline expects step__parameter, with "
                    f"one of the steps {list(estimator.named_steps)}."
                )
            return self._request_keyword(estimator.named_steps[step_name], parameter, key)
        if self._is_shared(estimator):
            return key
        delegates = _get_delegates(estimator)
        if not delegates or name in _get_requests(estimator, "fit"):
            _set_request(estimator, "fit", name, key)
            return key
        # A Pipeline transforms X_val, and a splitter requests groups, under that name only.
        key = re.sub(r"\W", "_", name)
        if not get_routing_for_object(estimator).consumes("fit", [name]):
            for delegate in delegates:
                key = self._request_keyword(delegate, name, key)
        return key

    def _is_shared(self, estimator: EstimatorLike) -> bool:
        return id(estimator) in self._shared_ids or isinstance(estimator, FrozenEstimator)


def _is_router(estimator: EstimatorLike) -> bool:
    return isinstance(get_routing_for_object(estimator), MetadataRouter)


def _bypasses_routing(estimator: EstimatorLike) -> bool:
    """Return whether this is a meta-estimator that passes keywords to its children itself."""
    return bool(list(iterate_children(estimator))) and not _is_router(estimator)


def _get_delegates(estimator: EstimatorLike) -> list[EstimatorLike]:
    """Return the nested estimators that make the predictions of a router."""
    if isinstance(estimator, Pipeline):
        return [step for _, step in estimator.steps[-1:] if hasattr(step, "fit")]
    if not _is_router(estimator):
        return []
    return [*filter(_is_predictor, iterate_children(estimator))]


def _is_predictor(estimator: EstimatorLike) -> bool:
    if isinstance(estimator, Pipeline):
        return _is_predictor(estimator.steps[-1][1])
    # An unfitted estimator may hide `predict` on the instance.
    return hasattr(type(estimator), "predict")


def _consumes_weights(estimator: EstimatorLike) -> bool:
    return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))


def _resamples_by_weight(estimator: EstimatorLike) -> bool:
    # Importing this would slow the start of every program that only serves thresholds.
    from sklearn.ensemble import BaggingClassifier, BaggingRegressor

    return isinstance(estimator, BaggingClassifier | BaggingRegressor)


def _owns_requests(estimator: EstimatorLike) -> TypeGuard[_RequestOwner]:
    return hasattr(estimator, "_get_metadata_request")


def _get_requests(estimator: EstimatorLike, method: str) -> dict[str, bool | str | None]:
    """Return the requests of `estimator` itself, without those of its children."""
    if not _owns_requests(estimator):
        return {}
    return getattr(estimator._get_metadata_request(), method).requests


def _set_request(estimator: EstimatorLike, method: str, parameter: str, alias: bool | str) -> None:
    """Unlike set_fit_request, this also accepts a `parameter` that is nested of ``**params``."""
    if parameter not in _get_requests(estimator, method):
        # With routing on, scikit-learn's estimators can ignore an unknown keyword.
        # The adapter fits with routing off, where they raise.
        install_adapter(estimator)
    assert _owns_requests(estimator)
    request = estimator._get_metadata_request()
    getattr(request, method).add_request(param=parameter, alias=alias)
    estimator._metadata_request = request


def _check_accepts_weights(estimator: EstimatorLike) -> None:
    parameters = get_signature(estimator.fit).parameters
    has_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not ("sample_weight" in parameters or has_keywords):
        raise _create_weights_error(estimator)


def _create_weights_error(estimator: EstimatorLike) -> ValueError:
    return ValueError(
        f"The estimator, a {type(estimator).__name__}, cannot be fitted with sample_weight. "
        "Pass an estimator that is already fitted, or one that supports sample_weight."
    )
