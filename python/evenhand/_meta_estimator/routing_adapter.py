"""Metadata routing for estimators that do not support it, for the duration of one fit.

scikit-learn cannot route to CatBoost (no routing interface), to AdaBoost (it raises), or to a class
whose annotations name a ``TYPE_CHECKING`` import. An instance gets a subclass instead of a wrapper,
so that its parameter names, tags and attributes stay the same.
"""

import inspect
from functools import cache

from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from evenhand._signature import get_signature
from evenhand._typing import EstimatorLike, TableLike

_ORIGINAL_CLASS = "_evenhand_original_class"


def supports_routing(estimator: EstimatorLike) -> bool:
    if not hasattr(estimator, "get_metadata_routing"):
        return False
    try:
        get_routing_for_object(estimator)
    except NotImplementedError, NameError:
        return False
    return True


def install_adapter(estimator: EstimatorLike) -> None:
    """Make `estimator` request the parameters of its ``fit``, and run that with routing off."""
    if not is_adapted(estimator):
        estimator.__class__ = _create_adapter_class(estimator.__class__)


def is_adapted(estimator: EstimatorLike) -> bool:
    return hasattr(type(estimator), _ORIGINAL_CLASS)


def remove_routing_state(estimator: EstimatorLike) -> None:
    """Remove the adapter and the requests, whose layout depends on the scikit-learn version."""
    getattr(estimator, "__dict__", {}).pop("_metadata_request", None)
    if is_adapted(estimator):
        estimator.__class__ = getattr(estimator, _ORIGINAL_CLASS)


@cache
def _create_adapter_class(base: type[EstimatorLike]) -> type:
    def fit(self: EstimatorLike, *args: TableLike, **params: object) -> object:
        with config_context(enable_metadata_routing=False):
            return base.fit(self, *args, **params)

    def get_request(self: EstimatorLike) -> MetadataRequest:
        if hasattr(self, "_metadata_request"):
            return clone(self._metadata_request)
        return _create_default_request(base)

    fit.__signature__ = get_signature(base.fit)  # type: ignore[attr-defined]
    namespace = {
        "__module__": __name__,
        "__slots__": (),
        "fit": fit,
        "get_metadata_routing": get_request,
        "_get_metadata_request": get_request,
        _ORIGINAL_CLASS: base,
    }
    metaclass: type[type] = type(base)
    return metaclass(base.__name__, (base,), namespace)


def _create_default_request(estimator_class: type) -> MetadataRequest:
    request = MetadataRequest(owner=estimator_class.__name__)
    for method_name in ("fit", "score"):
        if not inspect.isfunction(method := getattr(estimator_class, method_name, None)):
            continue
        # The first three parameters are self, X and y.
        for parameter in list(get_signature(method).parameters.values())[3:]:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                getattr(request, method_name).add_request(param=parameter.name, alias=True)
    return request
