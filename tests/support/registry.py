"""Every public name, with its capabilities and how to call it. tests/common runs over this.

An entry takes a table with the columns of `datasets.APPLICANTS`, in any container. A column named
"weight" is its `sample_weight`.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import dask
import numpy as np
import pandas as pd
import pytest
from datasets import APPLICANTS, FEATURES, get_weights, select_columns
from evenhand import metrics, postprocessing, preprocessing
from matplotlib import pyplot
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, recall_score


class Capability(enum.Flag):
    #: The result depends on the column "sex".
    GROUPS = enum.auto()
    #: The column "y" holds class labels, which may be text.
    LABELS = enum.auto()
    WEIGHTS = enum.auto()
    #: The call, or the fit, takes Dask input.
    DASK = enum.auto()
    #: `apply` gives one output for each row, and a lazy one for Dask input.
    ROW_OUTPUT = enum.auto()
    PICKLE = enum.auto()
    JSON = enum.auto()
    #: The output has the same distribution in every group.
    HIDES_GROUP = enum.auto()


class MissingPolicy(enum.Enum):
    """The treatment of a row whose group, or label, is missing."""

    #: The result is that of the table without the row, with a warning.
    EXCLUDED = enum.auto()
    #: The row counts in whatever does not need the missing value, with a warning.
    RETAINED = enum.auto()
    #: The value is not needed: it changes nothing, and there is no warning.
    UNUSED = enum.auto()
    ERROR = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Entry:
    #: The public names that this exercises.
    names: tuple[str, ...]
    variant: str = ""
    capabilities: Capability
    #: The columns that it reads, apart from "weight" and "id".
    columns: tuple[str, ...]
    #: From a table and an optional `pos_label` to a fitted estimator, or to any other result.
    build: Callable
    #: From that result and a table to numbers.
    apply: Callable = lambda result, table: result
    missing_group: MissingPolicy = MissingPolicy.EXCLUDED
    missing_label: MissingPolicy = MissingPolicy.EXCLUDED
    #: The unfitted estimator, if `build` fits one, and its fit on a table.
    estimator: object = None
    fit: Callable | None = None
    #: From a fitted post-processor to the selection rate that it reports for each group.
    get_reported_rates: Callable | None = None
    #: The fraction of outputs that may change if the same rows are split into other folds.
    fold_tolerance: float = 0.0

    @property
    def label(self):
        return f"{self.names[0]} {self.variant}".strip()

    def run(self, table, output_table=APPLICANTS, **options):
        """Return the numbers that a call on `table` gives. Row outputs are for `output_table`."""
        return compute_array(self.apply(self.build(table, **options), output_table))

    def assert_equivalent(self, actual, expected, *, folds_differ=False, atol=1e-7):
        assert actual.shape == expected.shape
        if folds_differ and self.fold_tolerance:
            assert np.mean(~np.isclose(actual, expected, atol=atol)) <= self.fold_tolerance
        else:
            np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=atol)


def compute_array(result):
    return np.asarray(dask.compute(result)[0], dtype=float)


def _get_weight_keywords(table):
    return {} if (weights := get_weights(table)) is None else {"sample_weight": weights}


def _get_label_keywords(pos_label):
    return {} if pos_label is None else {"pos_label": pos_label}


GROUPED = Capability.GROUPS | Capability.WEIGHTS | Capability.DASK
ESTIMATOR = GROUPED | Capability.ROW_OUTPUT | Capability.PICKLE | Capability.JSON
TABLE_COLUMNS = ["sex", *FEATURES]
MODEL = LogisticRegression().fit(APPLICANTS[FEATURES], APPLICANTS["y"])
BY_SEX = {"sensitive_feature_ids": ["sex"]}


# Estimators


def _make_estimator_entry(estimator, fit, **fields):
    def build(table, pos_label=None):
        unfitted = clone(estimator)
        if pos_label is not None and "pos_label" in unfitted.get_params():
            unfitted.set_params(pos_label=pos_label)
        return fit(unfitted, table)

    defaults = {"columns": (*TABLE_COLUMNS, "y"), "capabilities": ESTIMATOR | Capability.LABELS}
    return Entry(
        names=(type(estimator).__name__,),
        build=build,
        estimator=estimator,
        fit=fit,
        **defaults | fields,
    )


def _fit_table(estimator, table):
    X = select_columns(table, TABLE_COLUMNS)
    return estimator.fit(X, table["y"], sample_weight=get_weights(table))


def _fit_scores(estimator, table):
    return estimator.fit(
        table["score"],
        table["y"],
        sensitive_features=table["sex"],
        sample_weight=get_weights(table),
    )


def _transform_table(transformer, table):
    return transformer.transform(select_columns(table, TABLE_COLUMNS))


def _repair_table(transformer, table):
    return transformer.transform(select_columns(table, TABLE_COLUMNS), row_ids=table["id"])


def _predict_table(estimator, table):
    return estimator.predict(select_columns(table, TABLE_COLUMNS)) == estimator.pos_label_


def _predict_scores(estimator, table):
    row_ids = {"row_ids": table["id"]} if hasattr(estimator, "randomized") else {}
    decisions = estimator.predict(table["score"], sensitive_features=table["sex"], **row_ids)
    return decisions == estimator.pos_label_


def _make_rate_getter(attribute, column):
    return lambda estimator: getattr(estimator, attribute).set_index("group")[column]


_REPORTED_RATES = {
    postprocessing.FairnessThresholder: _make_rate_getter("groups_", "selection_rate"),
    postprocessing.ThresholdOptimizer: _make_rate_getter("rules_", "selection_rate"),
    postprocessing.GroupBlindOptimizer: _make_rate_getter("rates_", "selection_rate_after"),
}


def _make_score_entry(variant, estimator):
    return _make_estimator_entry(
        estimator,
        _fit_scores,
        variant=variant,
        columns=("score", "sex", "y"),
        apply=_predict_scores,
        missing_label=MissingPolicy.RETAINED,
        get_reported_rates=_REPORTED_RATES[type(estimator)],
    )


def _make_model_entry(variant, estimator, **fields):
    """The model is fitted already, on the labels 0 and 1, unless `fields` say otherwise."""
    defaults = {"capabilities": ESTIMATOR, "get_reported_rates": _REPORTED_RATES[type(estimator)]}
    return _make_estimator_entry(
        estimator,
        _fit_table,
        variant=variant,
        apply=_predict_table,
        missing_label=MissingPolicy.RETAINED,
        **defaults | fields,
    )


_IN_MEMORY = ESTIMATOR & ~Capability.DASK
#: The reported rates of a model that is fitted inside are out-of-fold estimates.
_CROSS_FITTED = {
    "capabilities": _IN_MEMORY | Capability.LABELS,
    "fold_tolerance": 0.12,
    "get_reported_rates": None,
}
_DETERMINISTIC = {"randomized": False, "tol": 0.05}

POST_PROCESSORS = [
    _make_score_entry("scores", postprocessing.FairnessThresholder()),
    _make_model_entry("fitted", postprocessing.FairnessThresholder(MODEL, **BY_SEX)),
    _make_model_entry(
        "unfitted",
        postprocessing.FairnessThresholder(LogisticRegression(), cv=3, **BY_SEX),
        **_CROSS_FITTED,
    ),
    _make_score_entry("scores", postprocessing.ThresholdOptimizer(constraints="equalized_odds")),
    _make_model_entry(
        "fitted",
        postprocessing.ThresholdOptimizer(
            estimator=MODEL, prefit=True, budget=0.4, **_DETERMINISTIC, **BY_SEX
        ),
    ),
    _make_model_entry(
        "unfitted",
        postprocessing.ThresholdOptimizer(
            estimator=LogisticRegression(), cv=3, **_DETERMINISTIC, **BY_SEX
        ),
        **_CROSS_FITTED,
    ),
    _make_model_entry(
        "fitted",
        postprocessing.GroupBlindOptimizer(MODEL, prefit=True, tol=0.15, cv=2, **BY_SEX),
        capabilities=_IN_MEMORY,
        fold_tolerance=0.25,
    ),
    _make_model_entry(
        "unfitted",
        postprocessing.GroupBlindOptimizer(
            LogisticRegression(), group_estimator=LogisticRegression(), tol=0.15, cv=2, **BY_SEX
        ),
        **_CROSS_FITTED | {"fold_tolerance": 0.25},
    ),
]

TRANSFORMERS = [
    _make_estimator_entry(
        preprocessing.CorrelationRemover(**BY_SEX),
        _fit_table,
        capabilities=ESTIMATOR,
        columns=tuple(TABLE_COLUMNS),
        apply=_transform_table,
        missing_group=MissingPolicy.RETAINED,
        missing_label=MissingPolicy.UNUSED,
    ),
    _make_estimator_entry(
        preprocessing.DisparateImpactRemover(**BY_SEX),
        _fit_table,
        capabilities=ESTIMATOR | Capability.HIDES_GROUP,
        columns=tuple(TABLE_COLUMNS),
        apply=_repair_table,
        missing_group=MissingPolicy.RETAINED,
        missing_label=MissingPolicy.UNUSED,
    ),
    _make_estimator_entry(
        preprocessing.DependenceRemover(**BY_SEX),
        _fit_table,
        capabilities=ESTIMATOR | Capability.LABELS | Capability.HIDES_GROUP,
        apply=_repair_table,
        missing_group=MissingPolicy.RETAINED,
        missing_label=MissingPolicy.RETAINED,
    ),
    _make_estimator_entry(
        preprocessing.PrototypeRepresentationLearner(3, max_iter=4, random_state=0, **BY_SEX),
        _fit_table,
        apply=_transform_table,
        missing_group=MissingPolicy.RETAINED,
        missing_label=MissingPolicy.ERROR,
    ),
]


def _build_curve(table, pos_label=None):
    return postprocessing.trade_off_curve(
        postprocessing.ThresholdOptimizer(pos_label=pos_label),
        table["score"],
        table["y"],
        sensitive_features=table["sex"],
        sample_weight=get_weights(table),
        tols=[0.01, 0.1],
    )


def _get_curve_values(curve, table):
    evaluated = curve.evaluate(
        table["score"], _recode_labels(curve, table), sensitive_features=table["sex"]
    )
    return pd.concat([curve.table, evaluated]).select_dtypes("number")


def _recode_labels(curve, table):
    return curve.estimator(0.1).classes_[table["y"]]


def _sum_fairness_weights(table, pos_label=None):
    """Return the total weight of each subgroup and its moments, which row order cannot change."""
    weights = preprocessing.fairness_weights(
        table["y"], sensitive_features=table["sex"], sample_weight=get_weights(table)
    )
    weights = compute_array(weights)
    return [weights.sum(), weights @ compute_array(table["a"]), weights @ compute_array(table["b"])]


OTHER_MITIGATION = [
    Entry(
        names=("trade_off_curve", "TradeOffCurve"),
        capabilities=GROUPED | Capability.LABELS | Capability.PICKLE,
        columns=("score", "sex", "y"),
        build=_build_curve,
        apply=_get_curve_values,
        missing_label=MissingPolicy.RETAINED,
    ),
    Entry(
        names=("fairness_weights",),
        capabilities=GROUPED | Capability.LABELS,
        columns=("sex", "y"),
        build=_sum_fairness_weights,
        missing_group=MissingPolicy.RETAINED,
        missing_label=MissingPolicy.RETAINED,
    ),
]


# Metrics


def _make_function_entry(name):
    """Return the entry for a function of y_true and y_pred, by the conventions of its name."""
    takes_scores = name.startswith(("log_loss", "mean_", "r2_", "roc_auc"))
    is_regression = name.startswith(("mean_", "r2_"))
    is_grouped = name.endswith(("_difference", "_ratio", "_group_min", "_group_max"))
    uses_labels = not name.startswith(("demographic", "selection", "mean_prediction", "count"))
    takes_pos_label = not name.startswith(("accuracy", "balanced", "zero_one", "count"))
    prediction = "score" if takes_scores else "decision"

    def build(table, pos_label=None):
        keywords = {} if name == "count" else _get_weight_keywords(table)
        if is_grouped:
            keywords["sensitive_features"] = table["sex"]
        if takes_pos_label and not takes_scores:
            keywords |= _get_label_keywords(pos_label)
        return getattr(metrics, name)(table["y"], table[prediction], **keywords)

    capabilities = Capability.DASK
    for capability, is_supported in [
        (Capability.GROUPS, is_grouped),
        (Capability.WEIGHTS, name != "count"),
        (Capability.LABELS, uses_labels and not is_regression),
    ]:
        if is_supported:
            capabilities |= capability
    return Entry(
        names=(name,),
        capabilities=capabilities,
        columns=(prediction, *["sex"] * is_grouped, *["y"] * uses_labels),
        build=build,
        missing_label=MissingPolicy.EXCLUDED if uses_labels else MissingPolicy.UNUSED,
    )


def _build_audit(table, pos_label=None):
    return metrics.FairnessMetrics(
        table["y"],
        table["decision"],
        sensitive_features=table["sex"],
        sample_weight=get_weights(table),
        pos_label=pos_label,
    )


def _get_audit_values(audit, table):
    rates = ["selection_rate", "size_ratio", "tpr", "fpr", "ppv", "npv", "accuracy"]
    return audit.report("all", rates).select_dtypes("number")


def _build_metric_frame(table, pos_label=None):
    label_keywords = _get_label_keywords(pos_label)
    functions = {
        "recall": partial(recall_score, **label_keywords),
        "fpr": partial(metrics.false_positive_rate, **label_keywords),
    }
    return metrics.MetricFrame(
        metrics=functions,
        y_true=table["y"],
        y_pred=table["decision"],
        sensitive_features=table["sex"],
        sample_params=dict.fromkeys(functions, _get_weight_keywords(table)),
    )


def _get_metric_frame_values(frame, table):
    return np.vstack([frame.by_group, frame.overall, frame.difference(), frame.ratio()])


class RecordedModel:
    """A model whose decisions are a column of X."""

    def predict(self, X):
        return X["decision"]


def _call_scorer(table, pos_label=None):
    scorer = metrics.make_fairness_scorer(
        "equalized_odds_ratio", **BY_SEX, **_get_label_keywords(pos_label)
    )
    X = select_columns(table, ["sex", "decision"])
    return scorer(RecordedModel(), X, table["y"], **_get_weight_keywords(table))


def _call_derived_metric(table, pos_label=None):
    function = partial(fbeta_score, beta=2, **_get_label_keywords(pos_label))
    derived = metrics.make_derived_metric(metric=function, transform="difference")
    keywords = _get_weight_keywords(table)
    return derived(table["y"], table["decision"], sensitive_features=table["sex"], **keywords)


_FUNCTION_NAMES = """
    accuracy_score_difference accuracy_score_group_min accuracy_score_ratio
    balanced_accuracy_score_group_min count demographic_parity_difference demographic_parity_ratio
    equal_opportunity_difference equal_opportunity_ratio equalized_odds_difference
    equalized_odds_ratio f1_score_group_min false_negative_rate false_negative_rate_difference
    false_negative_rate_ratio false_positive_rate false_positive_rate_difference
    false_positive_rate_ratio log_loss_group_max mean_absolute_error_group_max mean_prediction
    mean_squared_error_group_max precision_score_group_min r2_score_group_min
    recall_score_group_min roc_auc_score_group_min selection_rate selection_rate_difference
    selection_rate_ratio true_negative_rate true_negative_rate_difference true_negative_rate_ratio
    true_positive_rate true_positive_rate_difference true_positive_rate_ratio
    zero_one_loss_difference zero_one_loss_group_max zero_one_loss_ratio
"""
_OF_DECISIONS = {"columns": ("decision", "sex", "y")}

METRICS = [
    *map(_make_function_entry, _FUNCTION_NAMES.split()),
    Entry(
        names=("FairnessMetrics",),
        capabilities=GROUPED | Capability.LABELS | Capability.PICKLE | Capability.JSON,
        build=_build_audit,
        apply=_get_audit_values,
        missing_label=MissingPolicy.RETAINED,
        **_OF_DECISIONS,
    ),
    Entry(
        names=("MetricFrame",),
        capabilities=GROUPED | Capability.LABELS | Capability.PICKLE,
        build=_build_metric_frame,
        apply=_get_metric_frame_values,
        **_OF_DECISIONS,
    ),
    Entry(
        names=("make_fairness_scorer", "FairnessScorer"),
        capabilities=GROUPED | Capability.LABELS,
        build=_call_scorer,
        **_OF_DECISIONS,
    ),
    Entry(
        names=("make_derived_metric", "DerivedMetric"),
        capabilities=GROUPED | Capability.LABELS,
        build=_call_derived_metric,
        **_OF_DECISIONS,
    ),
]


# Plots. Each gives numbers that it has drawn.


def _get_line_areas(ax, table):
    return [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in ax.lines]


def _get_line_points(axes, table):
    return np.concatenate([line.get_xydata() for ax in np.ravel(axes) for line in ax.lines])


def _make_axes():
    pyplot.close("all")
    return pyplot.figure().subplots()


def _plot_roc_curves(table, pos_label=None):
    return metrics.plot_roc_curve_by_group(
        table["y"],
        table["score"],
        sensitive_features=table["sex"],
        pos_label=pos_label,
        ax=_make_axes(),
    )


def _plot_model_comparison(table, pos_label=None):
    return metrics.plot_model_comparison(
        y_preds={"model": table["decision"]},
        y_true=table["y"],
        sensitive_features=table["sex"],
        x_axis_metric=partial(metrics.selection_rate, **_get_label_keywords(pos_label)),
        y_axis_metric=partial(metrics.equalized_odds_ratio, **_get_label_keywords(pos_label)),
        ax=_make_axes(),
    )


def _plot_metric_frame(table, pos_label=None):
    frame = _build_metric_frame(table, pos_label)
    return metrics.plot_metric_frame(frame, subplots=False, ax=_make_axes())


def _plot_threshold_optimizer(table, pos_label=None):
    optimizer = _fit_scores(postprocessing.ThresholdOptimizer(pos_label=pos_label), table)
    return postprocessing.plot_threshold_optimizer(optimizer, _make_axes(), show_plot=False)


def _plot_correlations(table, pos_label=None):
    pyplot.close("all")
    X = select_columns(table, TABLE_COLUMNS)
    return preprocessing.plot_correlations(preprocessing.CorrelationRemover(**BY_SEX).fit(X), X)


_PLOT = Capability.GROUPS | Capability.DASK

PLOTS = [
    Entry(
        names=("plot_roc_curve_by_group",),
        capabilities=_PLOT | Capability.LABELS,
        columns=("score", "sex", "y"),
        build=_plot_roc_curves,
        apply=_get_line_areas,
    ),
    Entry(
        names=("plot_model_comparison",),
        capabilities=_PLOT | Capability.LABELS,
        build=_plot_model_comparison,
        apply=lambda ax, table: ax.collections[0].get_offsets(),
        missing_group=MissingPolicy.RETAINED,
        missing_label=MissingPolicy.RETAINED,
        **_OF_DECISIONS,
    ),
    Entry(
        names=("plot_metric_frame",),
        capabilities=_PLOT | Capability.LABELS | Capability.WEIGHTS,
        build=_plot_metric_frame,
        apply=_get_line_points,
        **_OF_DECISIONS,
    ),
    Entry(
        names=("plot_threshold_optimizer",),
        capabilities=_PLOT | Capability.LABELS | Capability.WEIGHTS,
        columns=("score", "sex", "y"),
        build=_plot_threshold_optimizer,
        apply=_get_line_areas,
        missing_label=MissingPolicy.RETAINED,
    ),
    Entry(
        names=("plot_correlations",),
        capabilities=_PLOT,
        columns=tuple(TABLE_COLUMNS),
        build=_plot_correlations,
        apply=lambda figure, table: [ax.images[0].get_array() for ax in figure.axes[:2]],
        missing_group=MissingPolicy.RETAINED,
        missing_label=MissingPolicy.UNUSED,
    ),
]

ENTRIES = [*POST_PROCESSORS, *TRANSFORMERS, *OTHER_MITIGATION, *METRICS, *PLOTS]

#: These take no rows, and have contracts of their own in tests/common/test_registry.py.
DATASET_LOADERS = ["load_adult"]
WARNING_CLASSES = [
    "AlreadyFairWarning",
    "ConstantPredictionWarning",
    "ConvergenceWarning",
    "EmptySubgroupWarning",
    "EvenhandWarning",
    "IgnoredParameterWarning",
    "InfeasibleConstraintWarning",
    "MissingValueWarning",
    "PooledGroupsWarning",
    "UndefinedMetricWarning",
    "UnknownCategoryWarning",
]


def get_entry(label):
    return next(entry for entry in ENTRIES if entry.label == label)


def parametrize_entries(capabilities=None, where=lambda entry: True):
    """Run a test for each entry that has all of `capabilities` and satisfies `where`."""
    entries = [
        entry
        for entry in ENTRIES
        if (capabilities is None or capabilities in entry.capabilities) and where(entry)
    ]
    assert entries
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.label)


def is_estimator(entry):
    return entry.estimator is not None
