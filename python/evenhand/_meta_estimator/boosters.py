"""scikit-learn's scoring methods for the native boosters of XGBoost, LightGBM and CatBoost.

Their ``predict`` returns probabilities or log odds, depending on the library and the objective.
The libraries are optional, so they are recognized by name and never imported.
"""

import json
from functools import lru_cache, partial
from typing import Literal, Protocol, TypeGuard

from sklearn.frozen import FrozenEstimator

from evenhand._typing import ScoreFunction

type _Library = Literal["xgboost", "lightgbm", "catboost"]

_CLASS_NAMES: dict[tuple[str, str], _Library | None] = {
    ("xgboost", "Booster"): "xgboost",
    ("lightgbm", "Booster"): "lightgbm",
    ("catboost", "CatBoost"): "catboost",
    # These subclasses of CatBoost have scikit-learn's interface, or no probabilities.
    ("catboost", "CatBoostClassifier"): None,
    ("catboost", "CatBoostRegressor"): None,
    ("catboost", "CatBoostRanker"): None,
}
#: By library and scikit-learn method: the native method and its keywords.
_NATIVE_CALLS: dict[tuple[_Library | None, str], tuple[str, dict[str, object]]] = {
    ("xgboost", "predict"): ("inplace_predict", {}),
    ("xgboost", "predict_proba"): ("inplace_predict", {}),
    ("xgboost", "decision_function"): ("inplace_predict", {"predict_type": "margin"}),
    ("lightgbm", "predict_proba"): ("predict", {}),
    ("lightgbm", "decision_function"): ("predict", {"raw_score": True}),
    ("catboost", "predict_proba"): ("predict", {"prediction_type": "Probability"}),
    ("catboost", "decision_function"): ("predict", {"prediction_type": "RawFormulaVal"}),
}
_PROBABILITY_OBJECTIVES = {
    "xgboost": ("binary:logistic", "reg:logistic", "multi:softprob"),
    "lightgbm": ("binary", "cross_entropy", "multiclass"),
    "catboost": ("Logloss", "CrossEntropy", "MultiClass"),
}
_LOG_ODDS_OBJECTIVES = ("binary:logitraw",)


class _XGBoostBooster(Protocol):
    def num_features(self) -> int: ...
    def save_config(self) -> str: ...


class _LightGBMBooster(Protocol):
    best_iteration: int

    def model_to_string(self, num_iteration: int) -> str: ...


class _CatBoostBooster(Protocol):
    def get_all_params(self) -> dict[str, object]: ...


def is_xgboost_booster(model: object) -> TypeGuard[_XGBoostBooster]:
    return get_booster_library(model) == "xgboost"


def is_lightgbm_booster(model: object) -> TypeGuard[_LightGBMBooster]:
    return get_booster_library(model) == "lightgbm"


def _is_catboost_booster(model: object) -> TypeGuard[_CatBoostBooster]:
    return get_booster_library(model) == "catboost"


def get_booster_library(model: object) -> _Library | None:
    """Return the library of a native booster, frozen or not, and None for any other model."""
    model_class: type = type(model)
    if model_class is FrozenEstimator and hasattr(model, "estimator"):
        model_class = type(model.estimator)
    return _get_class_library(model_class)


@lru_cache
def _get_class_library(model_class: type) -> _Library | None:
    for base in model_class.__mro__:
        if (key := (base.__module__.partition(".")[0], base.__name__)) in _CLASS_NAMES:
            return _CLASS_NAMES[key]
    return None


def has_method(model: object, name: str) -> bool:
    """Return whether `get_method` gives a meaningful method for `name`."""
    library = get_booster_library(model)
    if library is None or name == "predict":
        return hasattr(model, name)
    objective = _get_objective(model)
    if objective in _PROBABILITY_OBJECTIVES[library]:
        return True
    return name == "decision_function" and objective in _LOG_ODDS_OBJECTIVES


def get_method(model: object, name: str) -> ScoreFunction:
    """Return scikit-learn's method `name` of `model`, or a booster's equivalent."""
    native_call = _NATIVE_CALLS.get((get_booster_library(model), name))
    if native_call is None:
        return getattr(model, name)
    native_name, keywords = native_call
    return partial(getattr(model, native_name), **keywords)


def _get_objective(booster: object) -> str:
    if is_xgboost_booster(booster):
        return json.loads(booster.save_config())["learner"]["objective"]["name"]
    if is_lightgbm_booster(booster):
        # `params` may have any alias of the objective; the model's text has the canonical name.
        _, _, description = booster.model_to_string(num_iteration=1).partition("\nobjective=")
        return description.split(maxsplit=1)[0] if description else ""
    assert _is_catboost_booster(booster)
    return str(booster.get_all_params().get("loss_function")).partition(":")[0]
