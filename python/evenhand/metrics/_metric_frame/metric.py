"""A metric of a MetricFrame: its function, sample parameters and fast path."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from evenhand._data.category_values import convert_to_python_scalar, normalize_category
from evenhand._formatting import format_values
from evenhand._typing import Array, TableLike
from evenhand.metrics._functions.overall import count
from evenhand.metrics._metric_frame.fast_paths import FastPath, MetricFunction, find_fast_path
from evenhand.metrics._metric_frame.layout import SubgroupLayout

#: Calls a metric with a slot's index, y_true, y_pred and sample parameters.
type SlotCaller = Callable[[int, Array | None, Array, dict[str, Array]], object]


class Metric(NamedTuple):
    name: object
    function: MetricFunction
    #: For each sample parameter, its key in `MetricRows.data`.
    param_keys: dict[str, str]
    fast_path: FastPath | None
    #: scikit-learn's functions all need labels, and receive them normalized.
    is_from_sklearn: bool

    @classmethod
    def from_function(
        cls, name: object, function: MetricFunction, param_keys: dict[str, str]
    ) -> Metric:
        if not callable(function):
            raise TypeError(f"Each of the metrics must be a function; got {function!r}.")
        base, options = _unwrap_partial(function)
        if is_from_sklearn := str(getattr(base, "__module__", "")).startswith("sklearn.metrics"):
            options = {key: _normalize_option(key, value) for key, value in options.items()}
            function = partial(base, **options)
        supported_params = set() if base is count else {"sample_weight"}
        is_supported = (
            param_keys.keys() <= supported_params
            and "sample_weight" not in options
            and type(base) is type(count)  # Another callable may be unhashable.
        )
        return cls(
            name=name,
            function=function,
            param_keys=param_keys,
            fast_path=find_fast_path(base, options) if is_supported else None,
            is_from_sklearn=is_from_sklearn,
        )

    @property
    def weight_key(self) -> str | None:
        return self.param_keys.get("sample_weight")

    def make_caller(self, layout: SubgroupLayout) -> SlotCaller:
        """Return a caller that adds the metric's name and the slot to any error."""

        def call_metric(
            slot: int, y_true: Array | None, y_pred: Array, params: dict[str, Array]
        ) -> object:
            with annotate_metric_error(self, partial(layout.describe_slot, slot)):
                return self.function(y_true, y_pred, **params)

        return call_metric

    def call_on_resample(
        self, slot: int, y_true: Array | None, y_pred: Array, params: dict[str, Array]
    ) -> object:
        """Return NaN if the function raises, as it may if a resampled group has only one class."""
        try:
            return self.function(y_true, y_pred, **params)
        except ValueError, ZeroDivisionError:
            return np.nan


class annotate_metric_error:
    """A context that adds the metric's name, and the slot, to an error. It keeps the error's type.

    It is entered once for each subgroup, and a class is faster than `contextlib.contextmanager`.
    """

    def __init__(self, metric: Metric, describe_slot: Callable[[], str] | None = None) -> None:
        self._metric = metric
        self._describe_slot = describe_slot

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception):
            return
        note = f"The metric {self._metric.name!r} failed"
        if self._describe_slot:
            note += f" on {self._describe_slot()}"
        if len(error.args) == 1 and str(error) == error.args[0]:
            error.args = (f"{note}: {error}",)
        else:
            error.add_note(f"{note}.")


def parse_metrics(
    metrics: MetricFunction | Mapping[str, MetricFunction], sample_params: object
) -> tuple[list[Metric], dict[str, TableLike]]:
    """Return the metrics, and their sample parameters by key. A shared one has a single key."""
    params_by_metric = _check_sample_params(sample_params)
    if not isinstance(metrics, Mapping):
        name = getattr(metrics, "__name__", "metric")
        metrics = {name: metrics}
        params_by_metric = {name: params_by_metric}
    if unknown := [name for name in params_by_metric if name not in metrics]:
        raise ValueError(
            f"sample_params has {format_values(unknown)}, but for a dict of metrics it needs a "
            f"dict under each one's name: {format_values(list(metrics))}."
        )
    parsed_metrics = []
    data = {}
    key_by_identity: dict[tuple[int, bool], str] = {}
    for name, function in metrics.items():
        param_keys = {}
        for param, value in _check_sample_params(params_by_metric.get(name)).items():
            if value is None:
                continue
            if np.isscalar(value):
                raise ValueError(
                    f"The sample parameter {param} must hold one entry per row; got {value!r}. "
                    "Bind other arguments with functools.partial."
                )
            # A bootstrap replaces frequency weights, so they share no key with another parameter.
            identity = id(value), param == "sample_weight"
            key = param_keys[param] = key_by_identity.setdefault(identity, f"{param} of {name!r}")
            data[key] = value
        parsed_metrics.append(Metric.from_function(name, function, param_keys))
    return parsed_metrics, data


def get_function_name(function: MetricFunction) -> str:
    """Return the name of `function`, or of the function that it wraps if it is a partial."""
    return getattr(getattr(function, "func", function), "__name__", "metric")


def _check_sample_params(sample_params: object) -> Mapping[str, TableLike]:
    if not (sample_params is None or isinstance(sample_params, Mapping)):
        raise ValueError(f"sample_params must be a dict; got {type(sample_params).__name__}.")
    return sample_params or {}


def _unwrap_partial(function: MetricFunction) -> tuple[MetricFunction, dict[str, object]]:
    """Return the innermost function, and the keyword arguments that are bound to it."""
    options: dict[str, object] = {}
    while type(function) is partial and not function.args:
        options = function.keywords | options
        function = function.func
    return function, options


def _normalize_option(key: str, value: TableLike) -> object:
    """Normalize `labels` and `pos_label` as the labels in the rows are normalized."""
    if key == "labels" and np.ndim(value) == 1:
        return [normalize_category(convert_to_python_scalar(label)) for label in value]
    return normalize_category(convert_to_python_scalar(value)) if key == "pos_label" else value
