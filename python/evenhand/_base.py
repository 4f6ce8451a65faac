"""The base class of the estimators, each of which holds one immutable fitted record."""

from collections.abc import Callable
from operator import attrgetter
from types import SimpleNamespace
from typing import Self, overload

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import AutoRequestMixin, get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from evenhand._data.table_schema import TableSchema
from evenhand._serialization import json_codec
from evenhand._serialization.mixins import JsonMixin
from evenhand._serialization.schema import State
from evenhand._typing import Array
from evenhand._validation import check_option


def set_public_module[T](module: str) -> Callable[[T], T]:
    """Make pickles refer to the public `module`, so that private modules can be moved."""

    def set_module(target: T) -> T:
        target.__module__ = module
        return target

    return set_module


def get_feature_names(schema: TableSchema | None) -> Array | None:
    """Return the column names, or None unless all of them are strings."""
    if (
        schema is None
        or not schema.names
        or not all(isinstance(name, str) for name in schema.names)
    ):
        return None
    return np.array(schema.names, dtype=object)


class EvenhandEstimator[Fit](JsonMixin, AutoRequestMixin, BaseEstimator):
    """`fit` computes the whole fitted record and assigns it last, so a failure changes nothing."""

    _fit: Fit

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in self.__dict__

    @property
    def _fitted(self) -> Fit:
        # check_is_fitted takes longer than a whole one-row prediction.
        if "_fit" not in self.__dict__:
            check_is_fitted(self)
        return self._fit

    def _get_table_schema(self) -> TableSchema | None:
        """Return the schema of X in `fit`, or None if X was not a table."""
        raise NotImplementedError

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X in fit, if it was a table."""
        if (schema := self._get_table_schema()) is None:
            raise AttributeError("X was not a table, so there is no n_features_in_.")
        return schema.column_count

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns of X in fit, if all were strings."""
        if (names := get_feature_names(self._get_table_schema())) is None:
            raise AttributeError("The columns of X had no names, so there is no feature_names_in_.")
        return names

    def _get_json_state(self) -> State:
        check_is_fitted(self)
        return self.__getstate__()

    def __getstate__(self) -> State:
        state = super().__getstate__()
        # The layout of scikit-learn's request objects changes between its versions.
        if (stored_request := state.pop("_metadata_request", None)) is not None:
            # Only get_routing_for_object applies the default request for sample_weight.
            request = get_routing_for_object(
                SimpleNamespace(get_metadata_routing=lambda: stored_request)
            )
            state["_requests"] = {
                method: dict(getattr(request, method).requests)
                for method in vars(request)
                if hasattr(self, f"set_{method}_request")
            }
        return state

    def _restore_state(self, state: State) -> None:
        requests = state.pop("_requests", {})
        super()._restore_state(state)
        with config_context(enable_metadata_routing=True):
            for method, aliases in requests.items():
                getattr(self, f"set_{method}_request")(**aliases)

    def _load_json_state(self, state: State) -> None:
        super()._load_json_state(state)
        self.get_params(deep=False)  # Raises if a parameter is missing.
        output_config = vars(self).get("_sklearn_output_config", {})
        for container in output_config.values():
            check_option("The output of set_output", container, ("default", "pandas", "polars"))

    def _get_external_models(self) -> dict[int, str]:
        models = {}
        for name, value in self.get_params(deep=False).items():
            try:
                json_codec.encode_value(value, {})
            except TypeError:
                models[id(value)] = name
        return models


class FittedAttribute[T]:
    """A read-only public attribute that exposes the dotted `path` of the fitted record."""

    def __init__(self, path: str) -> None:
        self._get = attrgetter(f"_fitted.{path}")

    @overload
    def __get__(self, estimator: None, owner: type) -> Self: ...
    @overload
    def __get__(self, estimator: object, owner: type) -> T: ...
    def __get__(self, estimator: object, owner: type) -> T | Self:
        return self if estimator is None else self._get(estimator)

    def __set__(self, estimator: object, value: T) -> None:
        raise AttributeError("Fitted attributes are read-only. Set parameters, and fit again.")
