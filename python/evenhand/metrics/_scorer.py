"""make_fairness_scorer."""

from collections.abc import Callable
from typing import ClassVar, NoReturn

from sklearn.utils.metadata_routing import MetadataRequest

from evenhand._base import set_public_module
from evenhand._data.inputs import check_single_group_source, is_column_id
from evenhand._data.partitions import get_meta, select_columns
from evenhand._data.table import Table
from evenhand._serialization.mixins import VersionedPickleMixin
from evenhand._signature import get_signature
from evenhand._typing import PredictorLike, TableLike
from evenhand._validation import check_option
from evenhand.metrics._functions.gaps import GAP_FUNCTIONS
from evenhand.metrics._scorer_routing import SensitiveFeatureSource, predict_for_scoring

_ESTIMATOR_GROUPS = "estimator_sensitive_features"
_ROW_PARAMETERS = ("sensitive_features", "sample_weight")


@set_public_module("evenhand.metrics")
def make_fairness_scorer(
    metric: str | Callable[..., float], *, sensitive_feature_ids: object = None, **kwargs: object
) -> FairnessScorer:
    """Make a scorer for ``cross_validate`` and ``GridSearchCV``. Greater is better.

    Parameters
    ----------
    metric : function or str
        One of the ``*_difference`` or ``*_ratio`` functions, or its name. Differences are negated.
    sensitive_feature_ids : list of str or int, optional
        Columns of X that hold the groups. Without it, the scorer asks for ``sensitive_features``
        through metadata routing.
    **kwargs
        Passed to `metric`, as ``pos_label`` or ``method``. A fixed ``sensitive_features`` or
        ``sample_weight`` is for a caller that always scores the same rows, such as
        ``permutation_importance``.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``. It also takes ``sample_weight``, and asks for it in routing.
        If the estimator's ``predict`` needs other groups than those scored, it gets
        ``estimator_sensitive_features``, which routing fills from ``sensitive_features``.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from evenhand.metrics import demographic_parity_difference, make_fairness_scorer
    >>> X, y = [[0, 1], [0, 2], [1, 3], [1, 4]], [0, 1, 1, 1]
    >>> scorer = make_fairness_scorer(demographic_parity_difference, sensitive_feature_ids=[0])
    >>> scorer(DecisionTreeClassifier().fit(X, y), X, y)
    -0.5
    """
    suffixes = ("_difference", "_ratio")
    if isinstance(metric, str):
        metric = GAP_FUNCTIONS[check_option("metric", metric, GAP_FUNCTIONS)]
    if not callable(metric) or not getattr(metric, "__name__", "").endswith(suffixes):
        raise ValueError(
            "metric must be a function whose name ends in _difference or _ratio, which determines "
            f"whether greater is better; got {metric!r}. Pass its options to make_fairness_scorer."
        )
    get_signature(metric).bind(None, None, **{"sensitive_features": None, **kwargs})
    if sensitive_feature_ids is not None and kwargs.get("sensitive_features") is not None:
        raise ValueError("Pass either sensitive_features or sensitive_feature_ids, not both.")
    return FairnessScorer(metric, sensitive_feature_ids, kwargs)


@set_public_module("evenhand.metrics")
class FairnessScorer(VersionedPickleMixin):
    """What `make_fairness_scorer` returns. It has a public path so that searches can be pickled."""

    _saved_keys: ClassVar[dict[str, str]] = {"_sensitive_feature_ids": "_ids"}

    def __init__(
        self,
        metric: Callable[..., float],
        sensitive_feature_ids: object,
        options: dict[str, object],
    ) -> None:
        self._metric = metric
        self._sensitive_feature_ids = sensitive_feature_ids
        self._options = options
        self._requests: dict[str, bool | str | None] = {"sample_weight": True}
        if sensitive_feature_ids is None:
            self._requests["sensitive_features"] = True
        for name in _ROW_PARAMETERS:
            if options.get(name) is not None:
                self._requests[name] = False

    def __call__(
        self,
        estimator: PredictorLike,
        X: TableLike,
        y: TableLike = None,
        *,
        sensitive_features: TableLike = None,
        sample_weight: TableLike = None,
        estimator_sensitive_features: TableLike = None,
    ) -> float:
        sensitive_features = self._resolve_rows("sensitive_features", sensitive_features)
        sample_weight = self._resolve_rows("sample_weight", sample_weight)
        scored_source = self._read_scored_groups(X, sensitive_features)
        sources = [scored_source]
        if estimator_sensitive_features is not None:
            sources.insert(0, self._wrap_metadata(_ESTIMATOR_GROUPS, estimator_sensitive_features))
        y_pred = predict_for_scoring(estimator, X, sources)
        if is_column_id(y):
            y = select_columns(X, Table(get_meta(X)).schema.find_column_indices([y], "y"))
        options = self._get_scalar_options()
        if sample_weight is not None:
            options["sample_weight"] = sample_weight
        value = float(self._metric(y, y_pred, sensitive_features=scored_source.groups, **options))
        # Subtraction, unlike negation, does not turn 0.0 into -0.0.
        return 0.0 - value if self._metric.__name__.endswith("_difference") else value

    def _read_scored_groups(
        self, X: TableLike, sensitive_features: TableLike
    ) -> SensitiveFeatureSource:
        if self._sensitive_feature_ids is not None:
            schema = Table(get_meta(X)).schema
            indexes = schema.find_column_indices(self._sensitive_feature_ids)
            check_single_group_source(sensitive_features, indexes)
            return SensitiveFeatureSource(
                groups=select_columns(X, indexes),
                metadata_name=None,
                column_names=[schema.names[index] if schema.names else None for index in indexes],
            )
        if sensitive_features is None:
            raise ValueError(
                "The scorer has no groups. Set its sensitive_feature_ids, or enable metadata "
                "routing and pass sensitive_features."
            )
        return self._wrap_metadata("sensitive_features", sensitive_features)

    def _wrap_metadata(self, parameter: str, groups: TableLike) -> SensitiveFeatureSource:
        return SensitiveFeatureSource(
            groups=groups, metadata_name=self._get_metadata_name(parameter), column_names=[]
        )

    def _resolve_rows(self, name: str, passed: TableLike) -> TableLike:
        """Return the per-row input `name`: `passed` by the caller, or fixed in the scorer."""
        if (fixed := self._options.get(name)) is None:
            return passed
        if passed is not None:
            raise ValueError(f"{name} is fixed in make_fairness_scorer, and was passed again.")
        return fixed

    def _get_scalar_options(self) -> dict[str, object]:
        return {name: value for name, value in self._options.items() if name not in _ROW_PARAMETERS}

    def __repr__(self) -> str:
        options = {"sensitive_feature_ids": self._sensitive_feature_ids}
        options |= self._get_scalar_options()
        arguments = [self._metric.__name__]
        arguments += [f"{name}={value!r}" for name, value in options.items() if value is not None]
        arguments += [
            f"{name}=..." for name in _ROW_PARAMETERS if self._options.get(name) is not None
        ]
        return f"make_fairness_scorer({', '.join(arguments)})"

    def set_score_request(self, **requests: bool | str | None) -> FairnessScorer:
        """Set the metadata that routing passes, as for scikit-learn's scorers."""
        for name in requests:
            check_option("The request", name, (*_ROW_PARAMETERS, _ESTIMATOR_GROUPS))
        self._requests.update(requests)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata request for scikit-learn's routing."""
        request = MetadataRequest(owner=repr(self))
        default_requests = {_ESTIMATOR_GROUPS: self._get_metadata_name(_ESTIMATOR_GROUPS)}
        for name, alias in (default_requests | self._requests).items():
            request.score.add_request(param=name, alias=alias)
        return request

    def _get_metadata_name(self, parameter: str) -> str:
        """Return the metadata that routing passes as `parameter`, which holds groups."""
        alias = self._requests.get(parameter)
        if isinstance(alias, str):
            return alias
        return parameter if alias else "sensitive_features"

    def _accept_sample_weight(self) -> bool:
        # GridSearchCV calls this on each of several scorers if routing is disabled.
        return self._options.get("sample_weight") is None

    @property
    def _score_func(self) -> NoReturn:
        # TunedThresholdClassifierCV reads this first when it extracts a scorer's metric.
        raise _GroupsRequiredError(
            "A fairness scorer requires the groups, which TunedThresholdClassifierCV does not "
            "forward. Use ThresholdOptimizer, which tunes thresholds under a fairness constraint."
        )


class _GroupsRequiredError(TypeError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` and ``inspect`` skip the property."""
