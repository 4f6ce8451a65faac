"""Inspecting and copying a caller's model. It can be from any library, so any object is valid."""

from copy import deepcopy
from typing import Any, TypeGuard

from sklearn import base
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from evenhand._data.category_values import convert_to_python_scalar
from evenhand._data.targets import build_class_array
from evenhand._meta_estimator.boosters import (
    get_booster_library,
    is_lightgbm_booster,
    is_xgboost_booster,
)
from evenhand._typing import Array, EstimatorLike, Name

_ESTIMATOR_METHODS = ("fit", "predict", "predict_proba", "decision_function")
#: In scikit-learn, CatBoost, XGBoost and LightGBM.
_FEATURE_NAME_ATTRIBUTES = ("feature_names_in_", "feature_names_", "feature_names", "feature_name")


def is_estimator(model: object) -> bool:
    """Return True for an estimator and False for a function or None. Otherwise raise TypeError."""
    if model is None:
        return False
    if isinstance(model, type):
        raise TypeError(f"estimator must be an instance; got the class {model.__name__}.")
    if any(hasattr(model, name) for name in _ESTIMATOR_METHODS):
        return True
    if not callable(model):
        raise TypeError(f"estimator must be a classifier, a function or None; got {model!r}.")
    return False


def is_trainable(model: object) -> TypeGuard[EstimatorLike]:
    """Return whether `model` can be cloned and fitted."""
    has_interface = hasattr(model, "fit") and hasattr(model, "get_params")
    # CatBoost's native booster has both methods, but cannot be cloned.
    is_excluded = isinstance(model, type | FrozenEstimator) or get_booster_library(model)
    return has_interface and not is_excluded


def get_estimator_tags(model: object) -> Tags | None:
    """Return scikit-learn's tags for `model`, or None if it has none."""
    # Older scikit-learn versions warn and return default tags for an object without this method.
    if isinstance(model, type) or not hasattr(model, "__sklearn_tags__"):
        return None
    try:
        return get_tags(model)
    except AttributeError:  # A nested estimator has no tags.
        return None


def is_regressor(model: object) -> bool:
    return get_estimator_tags(model) is not None and base.is_regressor(model)


def is_fitted(model: object) -> bool:
    """Return whether `model` can score rows. One that cannot be trained counts as fitted."""
    if not is_trainable(model):
        return True
    if isinstance(model, Pipeline) and isinstance(model.steps[-1][1], FrozenEstimator):
        # scikit-learn checks only the last step. An earlier step can also be stateless.
        steps = [step for _, step in model.steps if is_trainable(step)]
        return any(map(_has_fitted_attributes, steps)) or all(map(is_fitted, steps))
    if get_estimator_tags(model) is None:
        return _has_fitted_attributes(model)
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _has_fitted_attributes(estimator: EstimatorLike) -> bool:
    return any(name.endswith("_") for name in vars(estimator))


def copy_fitted_model[M](model: M) -> M:
    """Return a deep copy, which a refit of `model` cannot change.

    A FrozenEstimator, a function or None is returned itself.
    """
    if isinstance(model, FrozenEstimator) or not is_estimator(model):
        return model
    memo: dict[int, Any] = {}
    try:
        copied = deepcopy(model, memo)
    except Exception as error:
        raise create_copy_error(model, str(error)) from error
    # deepcopy lists the objects that it copied, at any depth, under the id of the memo.
    for original in memo.get(id(memo), ()):
        if type(original) is not FrozenEstimator and is_lightgbm_booster(original):
            # LightGBM's __deepcopy__ drops this, so predict would use the later trees too.
            memo[id(original)].best_iteration = original.best_iteration
    return copied


def create_copy_error(model: object, reason: str) -> TypeError:
    return TypeError(
        f"The estimator, a {type(model).__name__}, cannot be copied ({reason}). To share it "
        "instead, wrap it in FrozenEstimator, or pass a function that returns its scores."
    )


def get_model_classes(model: object) -> Array | None:
    """Return the two labels in ``classes_``, or None if `model` does not report any."""
    classes = getattr(model, "classes_", None) if is_estimator(model) else None
    if classes is None or len(classes) == 0:  # CatBoost's regressor has an empty list.
        return None
    labels = [convert_to_python_scalar(label) for label in classes]
    return build_class_array(labels, getattr(classes, "dtype", None), "the estimator")


def get_fitted_feature_names(model: object) -> list[Name]:
    """Return the names of the features that `model` was fitted on, if it reports them."""
    for attribute in _FEATURE_NAME_ATTRIBUTES:
        if (names := getattr(model, attribute, None)) is not None:
            return list(names() if callable(names) else names)
    return []


def has_generated_names(model: object) -> bool:
    """Return whether the feature names are those that CatBoost or LightGBM gives an array."""
    names = get_fitted_feature_names(model)
    return bool(names) and any(
        all(name == f"{prefix}{index}" for index, name in enumerate(names))
        for prefix in ("", "Column_")
    )


def get_fitted_feature_count(model: object) -> int:
    """Return the number of features that `model` was fitted on, or 0 if it does not report it."""
    if is_xgboost_booster(model):
        return model.num_features()
    return getattr(model, "n_features_in_", None) or len(get_fitted_feature_names(model))
