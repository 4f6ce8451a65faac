"""Calling an estimator's `predict` from a scorer, with the groups that the estimator requests."""

from typing import NamedTuple

from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

from evenhand._signature import get_signature
from evenhand._typing import Name, PredictorLike, TableLike


class SensitiveFeatureSource(NamedTuple):
    """Sensitive features that a scorer can pass to `predict`."""

    groups: TableLike
    #: The metadata that they were routed from, or None if they are columns of X.
    metadata_name: str | None
    column_names: list[Name]


def predict_for_scoring(
    estimator: PredictorLike, X: TableLike, sources: list[SensitiveFeatureSource]
) -> TableLike:
    """Predict, with the groups if they are required, and with a fixed `random_state`."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    final_step = estimator
    while hasattr(final_step, "steps"):
        final_step = final_step.steps[-1][1]
    parameters = get_signature(final_step.predict).parameters
    is_routed = final_step is not estimator and get_config()["enable_metadata_routing"]
    arguments: dict[str, object] = {}
    reads_groups_from_X = getattr(final_step, "sensitive_feature_ids", None) is not None
    if "sensitive_features" in parameters and not reads_groups_from_X:
        key = "sensitive_features"
        key = _get_alias(final_step, "predict", key) if is_routed else key
        arguments[key] = _select_groups(final_step, sources)
    if "random_state" in parameters:
        key = _get_alias(final_step, "predict", "random_state") if is_routed else "random_state"
        if not is_routed or _is_routed_to_predict(estimator, key):
            arguments[key] = 0
    return estimator.predict(X, **arguments)


def _is_routed_to_predict(estimator: object, name: str) -> bool:
    try:
        return bool(get_routing_for_object(estimator).consumes("predict", [name]))
    except NameError:  # scikit-learn routes nothing to a class whose annotations it cannot resolve.
        return False


def _get_alias(estimator: object, method: str, parameter: str) -> str:
    """Return the name of the metadata that `method` receives as `parameter`."""
    if not hasattr(estimator, "_get_metadata_request"):
        return parameter
    try:
        alias = getattr(estimator._get_metadata_request(), method).requests.get(parameter)
    except NameError:  # As in `_is_routed_to_predict`: such a class has no requests.
        return parameter
    return alias if isinstance(alias, str) else parameter


def _select_groups(estimator: object, sources: list[SensitiveFeatureSource]) -> TableLike:
    """Return the groups of the first source that matches what `estimator` was fitted with."""
    requested = "sensitive_features"
    if get_config()["enable_metadata_routing"]:
        aliases = {_get_alias(estimator, method, requested) for method in ("fit", "predict")}
        requested = min(aliases - {requested}, default=requested)
    fitted_names = getattr(estimator, "_attributes", None)
    for source in sources:
        has_same_columns = (
            source.metadata_name is None
            and source.column_names == fitted_names
            and None not in source.column_names
        )
        if source.metadata_name == requested or has_same_columns:
            return source.groups
    raise ValueError(
        f"The estimator's predict requires the metadata {requested!r}, which may differ from the "
        "scorer's groups. Set the estimator's sensitive_feature_ids, or enable metadata routing "
        f"and call the scorer's set_score_request(estimator_sensitive_features={requested!r})."
    )
