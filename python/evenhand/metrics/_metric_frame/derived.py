"""Functions that compute one number from a metric's values in the groups."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Literal, Protocol

from evenhand._base import set_public_module
from evenhand._serialization.mixins import VersionedPickleMixin
from evenhand._signature import get_signature
from evenhand._typing import TableLike
from evenhand._validation import check_option
from evenhand.metrics._functions.gaps import COMPARISON_METHODS, GAP_FUNCTIONS, ComparisonMethod
from evenhand.metrics._metric_frame.frame import MetricFrame
from evenhand.metrics._metric_frame.metric import get_function_name

type Transform = Literal["difference", "ratio", "group_min", "group_max"]
_TRANSFORM_TITLES = {
    "difference": "largest difference between groups in",
    "ratio": "smallest ratio between groups in",
    "group_min": "minimum of the groups' values of",
    "group_max": "maximum of the groups' values of",
}


class DerivedFunction(Protocol):
    def __call__(
        self,
        y_true: TableLike,
        y_pred: TableLike,
        *,
        sensitive_features: TableLike,
        **other_params: object,
    ) -> float: ...


@set_public_module("evenhand.metrics")
def make_derived_metric(
    *,
    metric: Callable[..., float],
    transform: Transform,
    sample_param_names: Iterable[str] | None = None,
) -> DerivedMetric:
    """Make a function that computes one number from a metric's values in the groups.

    Parameters
    ----------
    metric : function
        Any that `MetricFrame` takes, unless it has a parameter called ``method``.
    transform : {"difference", "ratio", "group_min", "group_max"}
    sample_param_names : list of str, default=["sample_weight"]
        The keywords that have an entry for each row.

    Returns
    -------
    callable
        ``function(y_true, y_pred, *, sensitive_features, method="between_groups", **keywords)``.
        A result that would be NaN is an error.

    Examples
    --------
    >>> from sklearn.metrics import recall_score
    >>> from evenhand.metrics import make_derived_metric
    >>> recall_ratio = make_derived_metric(metric=recall_score, transform="ratio")
    >>> print(recall_ratio([1, 1, 1, 1], [1, 1, 1, 0], sensitive_features=list("aabb")))
    0.5
    """
    if not callable(metric):
        raise ValueError(f"metric must be a function; got {metric!r}.")
    bound_keywords = getattr(metric, "keywords", {})
    if "method" in get_signature(metric).parameters and "method" not in bound_keywords:
        raise ValueError(
            "metric has a parameter named method, which conflicts with that of the derived "
            "function. Bind it with functools.partial."
        )
    names = ["sample_weight"] if sample_param_names is None else sample_param_names
    names = [names] if isinstance(names, str) else list(names)
    return DerivedMetric(metric, check_option("transform", transform, _TRANSFORM_TITLES), names)


@set_public_module("evenhand.metrics")
class DerivedMetric(VersionedPickleMixin):
    """What `make_derived_metric` returns. It has a public path so that it can be pickled."""

    _saved_keys: ClassVar[dict[str, str]] = {
        "_sample_param_names": "_per_row",
        "_metric_name": "_stem",
    }

    def __init__(
        self, metric: Callable[..., float], transform: str, sample_param_names: list[str]
    ) -> None:
        self._metric = metric
        self._transform = transform
        self._sample_param_names = sample_param_names
        self._metric_name = get_function_name(metric)
        self.__name__ = f"{self._metric_name}_{transform}"

    def __call__(
        self,
        y_true: TableLike,
        y_pred: TableLike,
        *,
        sensitive_features: TableLike,
        method: ComparisonMethod = "between_groups",
        **other_params: object,
    ) -> float:
        if self._transform in ("group_min", "group_max"):
            method = "between_groups"  # These transforms ignore `method`, so any value is valid.
        check_option("method", method, COMPARISON_METHODS)
        sample_params = {name: other_params.pop(name, None) for name in self._sample_param_names}
        function = partial(self._metric, **other_params)
        function.__name__ = self._metric_name  # type: ignore[attr-defined]
        frame = MetricFrame(
            metrics=function,
            y_true=y_true,
            y_pred=y_pred,
            sensitive_features=sensitive_features,
            sample_params=sample_params,
        )
        value: float = frame._fit.compute_aggregate(self._transform, method, "raise")
        if math.isnan(value):
            raise ValueError(
                f"{self.__name__} is undefined: too few groups have a value, or it is 0/0."
            )
        return value

    def __repr__(self) -> str:
        return f"make_derived_metric(metric={self._metric_name}, transform={self._transform!r})"


_DOCSTRING_TEMPLATE = """Return the {title} scikit-learn's ``{metric_name}``.

    A group whose value is NaN is excluded with a warning. A result of NaN is an error.

    Parameters
    ----------
    y_true, y_pred : vector of shape (n_samples,)
    sensitive_features : vector or table with n_samples rows
        Several columns form one group for each observed combination.
    **other_params
        ``sample_weight``, other keywords of ``{metric_name}``, and for a gap ``method``.

    Returns
    -------
    numpy.float64

    Examples
    --------
    >>> from evenhand.metrics import {name}
    >>> y_true, y_pred = [1, 1, 0, 0, 1, 1, 0, 0], [1, 1, 0, 0, 1, 0, 0, 0]
    >>> print(round({name}(y_true, y_pred, sensitive_features=list("aaaabbbb")), 3))
    {example_result}
    """


def make_derived_function(
    metric: Callable[..., float], transform: Transform, example_result: float
) -> DerivedFunction:
    """Make one of the predefined derived metrics, which are functions with a docstring."""
    derived = DerivedMetric(metric, transform, ["sample_weight"])

    def compute_metric(
        y_true: TableLike,
        y_pred: TableLike,
        *,
        sensitive_features: TableLike,
        **other_params: Any,
    ) -> float:
        return derived(y_true, y_pred, sensitive_features=sensitive_features, **other_params)

    name = compute_metric.__name__ = compute_metric.__qualname__ = derived.__name__
    compute_metric.__doc__ = _DOCSTRING_TEMPLATE.format(
        title=_TRANSFORM_TITLES[transform],
        metric_name=metric.__name__,
        name=name,
        example_result=example_result,
    )
    if transform in ("difference", "ratio"):
        GAP_FUNCTIONS[name] = compute_metric
    return set_public_module("evenhand.metrics")(compute_metric)
