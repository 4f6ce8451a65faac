"""MetricFrame."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from evenhand._base import set_public_module
from evenhand._data.inputs import Inputs
from evenhand._data.weights import WeightType, check_weight_type
from evenhand._formatting import format_values
from evenhand._serialization.mixins import VersionedPickleMixin
from evenhand._typing import Name, TableLike
from evenhand.metrics._functions.gaps import ComparisonMethod
from evenhand.metrics._metric_frame.bootstrap import check_bootstrap_parameters, resolve_seed
from evenhand.metrics._metric_frame.evaluation import MetricEvaluator
from evenhand.metrics._metric_frame.metric import parse_metrics
from evenhand.metrics._metric_frame.results import FrameResults, StratumResult, check_scalar_results


@set_public_module("evenhand.metrics")
class MetricFrame(VersionedPickleMixin):
    """Any metrics, for each group and overall, with fairlearn's tables.

    evenhand's and scikit-learn's common metrics are computed for all groups at once. Any other
    function is called once for each group. The frame keeps results, and no rows or functions.

    Parameters
    ----------
    metrics : function, or dict of functions by name
        Each is called as ``function(y_true, y_pred, **sample_params)``. Bind other arguments with
        ``functools.partial``.
    y_true, y_pred : vector or table with n_samples rows
        `y_true` may be None if no metric needs it.
    sensitive_features : vector, dict or table with n_samples rows
        Several columns form one group for each combination.
    control_features : vector, dict or table with n_samples rows, optional
        Groups are compared only among rows that are equal in these.
    sample_params : dict, optional
        Arguments that have an entry for each row, such as ``sample_weight``. For a dict of
        metrics, a dict of such dicts by the metric's name.
    n_boot : int, optional
        The number of bootstrap resamples.
    ci_quantiles : list of float, optional
        The quantiles of the resamples that the ``*_ci`` results use, as ``[0.025, 0.975]``.
    random_state : int, RandomState or Generator, optional
    weight_type : {"frequency", "sampling"}, optional
        What a ``sample_weight`` in `sample_params` means. A bootstrap resamples the repeated rows
        for "frequency", and the rows with their weights for "sampling". It requires this parameter
        if the weights are integers and some exceed 1.

    Examples
    --------
    >>> from sklearn.metrics import recall_score
    >>> from evenhand.metrics import MetricFrame, selection_rate
    >>> frame = MetricFrame(
    ...     metrics={"recall": recall_score, "selected": selection_rate},
    ...     y_true=[1, 1, 0, 0, 1, 1, 0, 0],
    ...     y_pred=[1, 1, 1, 0, 1, 0, 0, 0],
    ...     sensitive_features={"sex": list("mmmmffff")},
    ... )
    >>> frame.by_group.loc["f"].to_dict()
    {'recall': 0.5, 'selected': 0.25}
    >>> frame.difference().to_dict()
    {'recall': 0.5, 'selected': 0.5}
    """

    _fit_type = FrameResults

    def __init__(
        self,
        *,
        metrics: Callable[..., object] | Mapping[str, Callable[..., object]],
        y_true: TableLike,
        y_pred: TableLike,
        sensitive_features: TableLike,
        control_features: TableLike = None,
        sample_params: Mapping[str, TableLike] | None = None,
        n_boot: int | None = None,
        ci_quantiles: Sequence[float] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        weight_type: WeightType | None = None,
    ) -> None:
        required = {} if y_true is None else {"y_true": y_true}
        required |= {"y_pred": y_pred, "sensitive_features": sensitive_features}
        for name, value in required.items():
            if value is None or isinstance(value, str | int | float):
                raise ValueError(f"{name} must hold one entry per row; got {value!r}.")
        quantiles = check_bootstrap_parameters(n_boot, ci_quantiles)
        parsed_metrics, param_data = parse_metrics(metrics, sample_params)
        inputs = Inputs(
            X={"y_true": y_true, "y_pred": y_pred, **param_data},
            sensitive_features=sensitive_features,
            control_features=control_features,
        )
        evaluator = MetricEvaluator(
            parsed_metrics,
            inputs,
            weight_type=check_weight_type(weight_type),
            has_bootstrap=n_boot is not None,
        )
        results = [evaluator.evaluate_metric(metric) for metric in parsed_metrics]
        evaluator.warn_missing_values()
        names = [metric.name for metric in parsed_metrics]
        values = [result.values for result in results]
        resamples = []
        if n_boot:
            check_scalar_results(names, values, "n_boot requires them.")
            seed = resolve_seed(random_state)
            resamples = [result.resample(n_boot, np.random.default_rng(seed)) for result in results]
        self._fit = FrameResults(
            layout=evaluator.layout,
            names=names,
            is_single_metric=not isinstance(metrics, Mapping),
            values=values,
            resamples=resamples,
            n_boot=n_boot,
            quantiles=quantiles,
        )

    @property
    def sensitive_levels(self) -> list[Name]:
        """The names of the sensitive features."""
        return list(self._fit.layout.features.sensitive)

    @property
    def control_levels(self) -> list[Name] | None:
        """The names of the control features, or None."""
        return list(self._fit.layout.features.control) or None

    @property
    def n_boot(self) -> int | None:
        """The number of resamples, or None."""
        return self._fit.n_boot

    @property
    def ci_quantiles(self) -> list[float] | None:
        """The quantiles that the ``*_ci`` results use, in their order, or None."""
        return self._fit.quantiles

    @property
    def overall(self) -> StratumResult:
        """The metrics on all rows, or on those of each combination of the control features."""
        fit = self._fit
        return fit.build_stratum_result([values[fit.subgroup_count :] for values in fit.values])

    @property
    def by_group(self) -> pd.Series | pd.DataFrame:
        """The metrics of each group. A combination of features without rows has NaN."""
        fit = self._fit
        columns = [values[: fit.subgroup_count] for values in fit.values]
        return fit.build_table(columns, fit.layout.build_subgroup_index())

    @property
    def overall_ci(self) -> list[StratumResult]:
        """`overall`, at each of `ci_quantiles`."""
        fit = self._fit
        resamples = [values[:, fit.subgroup_count :] for values in fit.get_resamples()]
        return [*map(fit.build_stratum_result, fit.compute_quantile_columns(resamples))]

    @property
    def by_group_ci(self) -> list[pd.Series | pd.DataFrame]:
        """`by_group`, at each of `ci_quantiles`."""
        fit = self._fit
        resamples = [values[:, : fit.subgroup_count] for values in fit.get_resamples()]
        index = fit.layout.build_subgroup_index()
        by_quantile = fit.compute_quantile_columns(resamples)
        return [fit.build_table(columns, index) for columns in by_quantile]

    def group_min(self, errors: str = "raise") -> StratumResult:
        """Return each metric's minimum among the groups.

        Parameters
        ----------
        errors : {"raise", "coerce"}, default="raise"
            Whether a metric that does not return numbers is an error, or has NaN.

        Returns
        -------
        Shaped as `overall`.
        """
        return self._fit.compute_aggregate("group_min", "between_groups", errors)

    def group_max(self, errors: str = "raise") -> StratumResult:
        """Return each metric's maximum among the groups. See `group_min`."""
        return self._fit.compute_aggregate("group_max", "between_groups", errors)

    def difference(
        self, method: ComparisonMethod = "between_groups", errors: str = "coerce"
    ) -> StratumResult:
        """Return each metric's largest difference.

        A group whose value is NaN is excluded with a warning. If that leaves one group of
        several, the result is NaN.

        Parameters
        ----------
        method : {"between_groups", "to_overall"}, default="between_groups"
            Compare the two extreme groups, or each group with `overall`.
        errors : {"raise", "coerce"}, default="coerce"
            Whether a metric that does not return numbers is an error, or has NaN.

        Returns
        -------
        Shaped as `overall`.
        """
        return self._fit.compute_aggregate("difference", method, errors)

    def ratio(
        self, method: ComparisonMethod = "between_groups", errors: str = "coerce"
    ) -> StratumResult:
        """Return each metric's smallest ratio. See `difference`."""
        return self._fit.compute_aggregate("ratio", method, errors)

    def group_min_ci(self) -> list[StratumResult]:
        """Return `group_min` at each of `ci_quantiles`."""
        return self._fit.compute_aggregate_quantiles("group_min", "between_groups")

    def group_max_ci(self) -> list[StratumResult]:
        """Return `group_max` at each of `ci_quantiles`."""
        return self._fit.compute_aggregate_quantiles("group_max", "between_groups")

    def difference_ci(self, method: ComparisonMethod = "between_groups") -> list[StratumResult]:
        """Return `difference` at each of `ci_quantiles`."""
        return self._fit.compute_aggregate_quantiles("difference", method)

    def ratio_ci(self, method: ComparisonMethod = "between_groups") -> list[StratumResult]:
        """Return `ratio` at each of `ci_quantiles`."""
        return self._fit.compute_aggregate_quantiles("ratio", method)

    def __repr__(self) -> str:
        names = format_values(self._fit.names)
        features = format_values(self.sensitive_levels)
        return f"<MetricFrame of {names} by {features}, with {self._fit.subgroup_count:,} groups>"
