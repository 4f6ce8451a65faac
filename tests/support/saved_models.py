"""A case for every kind of serializable model, with the results that loading must preserve.

The stored pickles refer to `Classifier`, `Regressor`, `function` and `misses` by name, and contain
the case names, the result keys and the results for this data. Do not change any of those.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from evenhand.datasets import load_adult
from evenhand.exceptions import MissingValueWarning
from evenhand.metrics import (
    FairnessMetrics,
    MetricFrame,
    count,
    make_derived_metric,
    make_fairness_scorer,
    selection_rate,
)
from evenhand.postprocessing import (
    FairnessThresholder,
    GroupBlindOptimizer,
    ThresholdOptimizer,
    trade_off_curve,
)
from evenhand.preprocessing import (
    CorrelationRemover,
    DependenceRemover,
    DisparateImpactRemover,
    PrototypeRepresentationLearner,
)
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import confusion_matrix, fbeta_score, mean_squared_error, recall_score
from sklearn.utils.validation import validate_data

ADULT = load_adult().frame[:1000]
NUMERIC_FEATURES = (ADULT[["age", "education-num"]] - [38, 10]) / [13, 3]
SEX = ADULT["sex"].astype(str)
Y = ADULT["class"].astype(str)
IS_WHITE = ADULT["race"] == "White"
IS_HIGH_INCOME = Y == ">50K"
WEIGHTS = ADULT["fnlwgt"] / 1e5
FEATURES = NUMERIC_FEATURES.assign(married=(ADULT["marital-status"] == "Married-civ-spouse") * 1.0)
X = FEATURES.assign(sex=SEX)
SCORES = 1 / (1 + np.exp(2.4 - FEATURES @ [0.4, 0.9, 2.3]))


class LeastSquares(BaseEstimator):
    """A linear model whose pickle, unlike scikit-learn's estimators', loads in any version."""

    def _fit_coefficients(self, X, target):
        X = validate_data(self, X)
        self.coef_ = np.linalg.lstsq(np.c_[X, np.ones(len(X))], target, rcond=None)[0].round(3)
        return self

    def _compute_scores(self, X):
        return (validate_data(self, X, reset=False) @ self.coef_[:-1] + self.coef_[-1]).round(9)


class Regressor(RegressorMixin, LeastSquares):
    def fit(self, X, y):
        return self._fit_coefficients(X, np.asarray(y, float))

    def predict(self, X):
        return self._compute_scores(X)


class Classifier(ClassifierMixin, LeastSquares):
    def fit(self, X, y):
        self.classes_, codes = np.unique(np.asarray(y), return_inverse=True)
        return self._fit_coefficients(X, 4.0 * codes - 2)

    def decision_function(self, X):
        return self._compute_scores(X)

    def predict_proba(self, X):
        return 1 / (1 + np.exp(np.outer(self._compute_scores(X), [1, -1])))

    def predict(self, X):
        return self.classes_[(self._compute_scores(X) > 0).astype(int)]


def function(X):
    return 1 / (1 + np.exp(2.4 - X[list(FEATURES)].to_numpy() @ [0.4, 0.9, 2.3]))


def misses(y_true, y_pred):
    return np.mean(y_true != y_pred)


class Case:
    """An unfitted model and the rows on which to fit and evaluate it."""

    def __init__(self, model, X=X, y=Y, groups=None, weights=None, compares_attributes=True):
        self.model = model
        self.X = X
        self.y = y
        self.weights = weights
        self.compares_attributes = compares_attributes
        self.groups = {} if groups is None else {"sensitive_features": groups}

    def fit(self):
        return clone(self.model).fit(self.X, self.y, sample_weight=self.weights, **self.groups)

    def compute_results(self, model):
        results = {}
        if hasattr(model, "transform"):
            output = model.transform(self.X[:20])
            results = {"transform": output, "output": type(output).__name__}
            results["names"] = model.get_feature_names_out()
        if getattr(model, "classes_", None) is not None:
            groups = {name: column[:80] for name, column in self.groups.items()}
            groups = {} if hasattr(model, "transform") else groups
            if hasattr(model, "predict_proba"):
                results["predict_proba"] = model.predict_proba(self.X[:80], **groups)
            if not getattr(model, "randomized", False):
                results["predict"] = model.predict(self.X[:80], **groups)
        if hasattr(model, "loss") and self.y is not None:
            results["loss"] = model.loss(self.X, self.y, **self.groups)
        for name in dir(model) if self.compares_attributes else []:
            if name.endswith("_") and not name.startswith("_") and hasattr(model, name):
                results[name] = getattr(model, name)
        if "curve_" in results:
            results["curve_"] = results["curve_"][::40]
        return results


class PartialFitCase(Case):
    def fit(self):
        with warnings.catch_warnings(action="ignore", category=MissingValueWarning):
            return clone(self.model).partial_fit(self.X[:10]).partial_fit(self.X[10:300])

    def compute_results(self, model):
        before = convert_to_builtins(super().compute_results(model))
        with warnings.catch_warnings(action="ignore", category=MissingValueWarning):
            model.partial_fit(self.X[300:])
        return before | {"resumed": model.transform(self.X[:20])}


class RoutingCase(Case):
    def fit(self):
        with config_context(enable_metadata_routing=True):
            return super().fit().set_fit_request(sensitive_features="sex", sample_weight=True)

    def compute_results(self, model):
        with config_context(enable_metadata_routing=True):
            requests = [
                sorted(
                    estimator.get_metadata_routing().consumes("fit", ["sex", "sample_weight", "x"])
                )
                for estimator in (model, clone(model))
            ]
        return super().compute_results(model) | {"requests": requests}


class UnfittedCase(Case):
    def fit(self):
        return clone(self.model)

    def compute_results(self, model):
        results = {"repr": repr(model), "fitted": hasattr(model, "n_features_in_")}
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model.fit(self.X, self.y)
        # Only stored results must stay fixed: a new fit may improve, so its output is excluded.
        return results | {"width": model.n_features_in_}


class AuditCase:
    def __init__(self, y_true, y_pred, groups, weights=None, **options):
        self.labels = (y_true, y_pred)
        self.options = options
        self.rows = {"sensitive_features": groups, "sample_weight": weights}

    def fit(self):
        return FairnessMetrics(*self.labels, **self.rows, **self.options)

    def compute_results(self, audit):
        return {
            "report": audit.report("all", "all", 0.9),
            "reference_group": audit.reference_group,
            "pos_label": audit.pos_label,
            "added": (audit + self.fit()).report("all", "count"),
            "updated": audit.update(*self.labels, **self.rows).report("all", "count"),
        }


class ScorerCase:
    def __init__(self, metric, requests, groups=None, **options):
        self.metric = metric
        self.requests = requests
        self.groups = groups
        self.options = options

    def fit(self):
        return make_fairness_scorer(self.metric, **self.options).set_score_request(**self.requests)

    def compute_results(self, scorer):
        rows = FEATURES.assign(male=SEX == "Male")
        return {
            "repr": repr(scorer),
            "score": scorer(Classifier().fit(rows, Y), rows, Y, sensitive_features=self.groups),
            "requests": sorted(
                scorer.get_metadata_routing().consumes("score", ["race", "sample_weight"])
            ),
        }


class RowIdCase(Case):
    """An estimator with random draws, whose results with `row_ids` are fixed across releases."""

    def compute_results(self, model):
        integer_ids = np.arange(len(self.X)) * 7919
        text_ids = [f"José {row_id}" for row_id in integer_ids]
        method = model.transform if hasattr(model, "transform") else model.predict
        return {
            "integer ids": method(self.X, row_ids=integer_ids, **self.groups)[:300],
            "text ids": method(self.X, row_ids=text_ids, **self.groups)[:300],
        }


class TransformRequestCase(Case):
    def fit(self):
        with config_context(enable_metadata_routing=True):
            model = super().fit().set_fit_request(sample_weight=False)
            return model.set_transform_request(row_ids="person")

    def compute_results(self, model):
        with config_context(enable_metadata_routing=True):
            routings = [model.get_metadata_routing(), clone(model).get_metadata_routing()]
        return {
            "fit": [sorted(routing.consumes("fit", ["sample_weight"])) for routing in routings],
            "transform": [
                sorted(routing.consumes("transform", ["person", "row_ids"])) for routing in routings
            ],
        }


class MetricFrameCase:
    def __init__(self, **arguments):
        self.arguments = {"y_true": IS_HIGH_INCOME, "y_pred": SCORES > 0.3} | arguments

    def fit(self):
        return MetricFrame(**self.arguments)

    def compute_results(self, frame):
        results = {
            "repr": repr(frame),
            "levels": [frame.sensitive_levels, frame.control_levels],
            "overall": frame.overall,
            "by_group": frame.by_group,
            "group_min": frame.group_min("coerce"),
            "difference": frame.difference(),
            "ratio": frame.ratio("to_overall"),
        }
        if frame.n_boot:
            results["ci_quantiles"] = frame.ci_quantiles
            results["by_group_ci"] = frame.by_group_ci
            results["difference_ci"] = frame.difference_ci()
        return {name: _expose_index(value) for name, value in results.items()}


def _expose_index(value):
    if isinstance(value, list):
        return [_expose_index(item) for item in value]
    if isinstance(value, pd.Series | pd.DataFrame):
        return pd.DataFrame(value).reset_index()
    return value


class DerivedMetricCase:
    def __init__(self, y_pred, keywords, **arguments):
        self.y_pred = y_pred
        self.keywords = keywords
        self.arguments = arguments

    def fit(self):
        return make_derived_metric(**self.arguments)

    def compute_results(self, metric):
        value = metric(IS_HIGH_INCOME * 1, self.y_pred, sensitive_features=SEX, **self.keywords)
        return {"repr": repr(metric), "name": metric.__name__, "value": float(value)}


class TradeOffCase(Case):
    def fit(self):
        curve = trade_off_curve(self.model, self.X, self.y, tols=[0.001, 0.05, 0.2], **self.groups)
        curve.evaluate(self.X, self.y, **self.groups)
        return curve

    def compute_results(self, curve):
        with warnings.catch_warnings(record=True, action="always") as records:
            curve.estimator(0.001)
        messages = [str(record.message) for record in records]
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            estimator = curve.estimator(0.05)
        return {
            "repr": repr(curve),
            "table": curve.table,
            "unmitigated": curve.unmitigated.to_dict(),
            "evaluate": curve.evaluate(self.X, self.y, **self.groups),
            "messages": messages,
            "estimator": super().compute_results(estimator),
        }


def convert_to_builtins(value):
    """Convert `value` to built-in types, which load under every version of NumPy and pandas."""
    if isinstance(value, BaseEstimator):
        return {"class": type(value).__name__, "coef": value.coef_.tolist()}
    if isinstance(value, pd.DataFrame):
        return convert_to_builtins(value.to_dict("list"))
    if isinstance(value, np.ndarray | np.generic):
        return convert_to_builtins(value.tolist())
    if isinstance(value, dict):
        return {key: convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(convert_to_builtins, value))
    return value


BY_SEX = {"sensitive_feature_ids": ["sex"]}
MODEL = Classifier().fit(FEATURES, Y)


def make_thresholder(estimator=None, **options):
    return FairnessThresholder(estimator, **{"pos_label": ">50K", **options})


def make_optimizer(estimator=None, **options):
    prefit = hasattr(estimator, "coef_") and not isinstance(estimator, FrozenEstimator)
    return ThresholdOptimizer(
        estimator=estimator, prefit=prefit, **{"pos_label": ">50K", **options}
    )


def make_learner(**options):
    return PrototypeRepresentationLearner(3, 0.1, max_iter=30, random_state=0, **options)


def make_post_processor_cases(make_estimator, method_parameter):
    two_columns = {"sensitive_feature_ids": ["sex", "white"]}
    array_model = Classifier().fit(FEATURES.to_numpy(), IS_HIGH_INCOME)
    padded_case = Case(
        make_estimator(pos_label=" >50K"), SCORES, " " + Y, SEX.replace("Male", " Male")
    )
    mixed_padding_case = Case(
        make_estimator(), SCORES, groups=SEX.mask((SEX == "Male") & (SEX.index % 5 == 0), " Male")
    )
    # Loading may normalize the groups' names and order.
    padded_case.compares_attributes = mixed_padding_case.compares_attributes = False
    first_class = {"pos_label": "<=50K", **BY_SEX}
    if make_estimator is make_thresholder:
        first_class["bias_metric"] = "spd"  # The default ratio is already in range.
    return {
        "fitted model": Case(make_estimator(MODEL, **BY_SEX), X.assign(label=Y), "label"),
        "model fitted inside": Case(make_estimator(Classifier(), **BY_SEX)),
        "frozen model": Case(make_estimator(FrozenEstimator(MODEL)), FEATURES, groups=SEX),
        "function": Case(make_estimator(function, **BY_SEX), weights=WEIGHTS),
        "array": Case(
            make_estimator(array_model, sensitive_feature_ids=[0], pos_label=None),
            np.c_[SEX == "Male", FEATURES],
            IS_HIGH_INCOME,
        ),
        "several columns of X": Case(
            make_estimator(MODEL, **two_columns), X.assign(white=IS_WHITE)
        ),
        "several group columns": Case(
            make_estimator(), SCORES, groups=pd.concat([SEX, IS_WHITE], axis=1)
        ),
        "first class": Case(make_estimator(MODEL, **first_class)),
        "decision values": Case(
            make_estimator(MODEL, **{method_parameter: "decision_function"}, **BY_SEX)
        ),
        "decision values for the first class": Case(
            make_estimator(MODEL, **first_class, **{method_parameter: "decision_function"})
        ),
        "spaces": padded_case,
        "two spellings": mixed_padding_case,
        "requests": RoutingCase(make_estimator(MODEL), FEATURES, groups=SEX),
        "unfitted": UnfittedCase(make_estimator(Classifier(), **BY_SEX)),
        "unfitted around a fitted model": UnfittedCase(make_estimator(MODEL, **BY_SEX)),
    }


def _make_score_case(model):
    return Case(model, SCORES, groups=SEX)


def _make_group_blind_optimizer(estimator, **options):
    return GroupBlindOptimizer(
        estimator, group_estimator=Classifier(), tol=0.1, pos_label=">50K", **BY_SEX, **options
    )


_MIXED = X.assign(work=ADULT["workclass"].astype(object).fillna("?"), weight=WEIGHTS)
_DISCRETE = _MIXED.assign(weight=WEIGHTS.round(1))
_NARROW_RANGE = {"bias_metric_range": (0.99, 1.01), "confidence": 0.95}
_DETERMINISTIC = {"randomized": False, "tol": 0.01}
_DECISIONS = {"old": SCORES > 0.5, "new": SCORES > 0.3}
_ATTRIBUTES = {"sex": SEX, "white": IS_WHITE, "band": (ADULT["age"] > 45) * 1}
_REMOVER = CorrelationRemover(sensitive_feature_ids=["sex", "age"], alpha=0.8)
_CASES_BY_KIND = {
    "thresholder": {
        **make_post_processor_cases(make_thresholder, "response_method"),
        "already fair": _make_score_case(make_thresholder(bias_metric_range=(0, np.inf))),
        "closest": _make_score_case(make_thresholder(**_NARROW_RANGE)),
        "keep": _make_score_case(make_thresholder(on_infeasible="keep", **_NARROW_RANGE)),
        "fixed threshold": Case(make_thresholder(MODEL, threshold=0.7, **BY_SEX), y=None),
        "cutoff and cost": _make_score_case(
            make_thresholder(cutoff=0.3, loss_function="cost", cost=np.array([[0, 1], [4, 0]]))
        ),
        "loss function": _make_score_case(
            make_thresholder(loss_function=misses, bias_metric="spd")
        ),
    },
    "optimizer": {
        **make_post_processor_cases(make_optimizer, "predict_method"),
        "regressor": Case(
            make_optimizer(Regressor(), pos_label=None, **BY_SEX), y=IS_HIGH_INCOME * 1
        ),
        "regressor for the first class": Case(
            make_optimizer(Regressor(), pos_label=-1, **BY_SEX), y=IS_HIGH_INCOME * 2 - 1
        ),
        "row ids": RowIdCase(
            make_optimizer(constraints="equalized_odds"), SCORES.round(1), groups=SEX
        ),
        "equalized odds": _make_score_case(make_optimizer(constraints="equalized_odds")),
        "single thresholds": _make_score_case(make_optimizer(**_DETERMINISTIC)),
        "flip": Case(
            make_optimizer(flip=True), SCORES.where(SEX == "Male", 1 - SCORES), groups=SEX
        ),
        "infinite thresholds": _make_score_case(
            make_optimizer(objective="selection_rate", **_DETERMINISTIC)
        ),
        "closest": _make_score_case(
            make_optimizer(confidence=0.999, **_DETERMINISTIC | {"tol": 0.001})
        ),
        "keep": _make_score_case(
            make_optimizer(
                confidence=0.999, on_infeasible="keep", **_DETERMINISTIC | {"tol": 0.001}
            )
        ),
    },
    "blind": {
        "fitted model": Case(_make_group_blind_optimizer(MODEL, prefit=True)),
        "costs and a budget": Case(
            _make_group_blind_optimizer(
                Classifier(), objective="cost", cost=[[0, 1], [3, 0]], budget=0.3
            )
        ),
        "unfitted": UnfittedCase(_make_group_blind_optimizer(Classifier())),
    },
    "repair": {
        "each column": Case(DisparateImpactRemover(repair=0.8, **BY_SEX), _MIXED, weights=WEIGHTS),
        "all columns": Case(DependenceRemover(**BY_SEX).set_output(transform="pandas"), _MIXED),
        "each column, row ids": RowIdCase(DisparateImpactRemover(repair=0.8, **BY_SEX), _DISCRETE),
        "all columns, row ids": RowIdCase(DependenceRemover(**BY_SEX), _DISCRETE),
        "requests": TransformRequestCase(DisparateImpactRemover(**BY_SEX), _DISCRETE),
        "unfitted": UnfittedCase(DependenceRemover(**BY_SEX)),
    },
    "remover": {
        "array": Case(CorrelationRemover(sensitive_feature_ids=[2]), FEATURES.to_numpy("f"), None),
        "set_output": Case(clone(_REMOVER).set_output(transform="pandas"), weights=WEIGHTS),
        "categories in batches": PartialFitCase(
            CorrelationRemover(sensitive_feature_ids=["work", "age", "sex"]),
            X.assign(work=ADULT["workclass"]),
        ),
        "spaces": Case(
            _REMOVER, X.assign(sex=SEX.replace("Male", " Male")), compares_attributes=False
        ),
        "unfitted": UnfittedCase(_REMOVER),
    },
    "learner": {
        "set_output": Case(make_learner(**BY_SEX).set_output(transform="pandas")),
        "without y": Case(make_learner(init="k-means++"), FEATURES.to_numpy(), None, SEX),
        "requests": RoutingCase(make_learner(), FEATURES, IS_HIGH_INCOME, SEX, WEIGHTS),
        "unfitted": UnfittedCase(make_learner(**BY_SEX)),
        "default weights": Case(
            PrototypeRepresentationLearner(max_iter=30, random_state=0, **BY_SEX)
        ),
    },
    "audit": {
        "several attributes": AuditCase(
            IS_HIGH_INCOME, _DECISIONS, _ATTRIBUTES, WEIGHTS, reference_group={"sex": "Female"}
        ),
        "intersect": AuditCase(
            IS_HIGH_INCOME, SCORES > 0.3, pd.concat([SEX, IS_WHITE], axis=1), intersect=True
        ),
        "labels only": AuditCase(Y, None, SEX, pos_label="<=50K"),
        "decisions only": AuditCase(None, SCORES > 0.5, SEX.to_numpy()),
        "integer weights": AuditCase(
            IS_HIGH_INCOME, SCORES > 0.3, SEX, ADULT["fnlwgt"], weight_type="sampling"
        ),
    },
    "metric frame": {
        "one metric": MetricFrameCase(metrics=recall_score, sensitive_features=SEX),
        "control features": MetricFrameCase(
            metrics={"count": count, "selected": selection_rate, "matrix": confusion_matrix},
            sensitive_features={"sex": SEX, "white": IS_WHITE},
            control_features=_ATTRIBUTES["band"],
            sample_params={"selected": {"sample_weight": WEIGHTS}},
        ),
        "bootstrap": MetricFrameCase(
            metrics={"recall": recall_score, "misses": misses},
            sensitive_features=SEX,
            n_boot=20,
            ci_quantiles=[0.05, 0.95],
            random_state=0,
        ),
    },
    "derived metric": {
        "partial": DerivedMetricCase(
            (SCORES > 0.3) * 1,
            {"sample_weight": WEIGHTS, "method": "to_overall"},
            metric=partial(fbeta_score, beta=2),
            transform="ratio",
        ),
        "regression": DerivedMetricCase(
            SCORES, {}, metric=mean_squared_error, transform="group_max", sample_param_names=[]
        ),
    },
    "curve": {
        "randomized": TradeOffCase(make_optimizer(), SCORES, groups=SEX),
        "confidence": TradeOffCase(
            make_optimizer(MODEL, confidence=0.9, **_DETERMINISTIC, **BY_SEX)
        ),
        "budget": TradeOffCase(make_optimizer(MODEL, budget=(0.4, 0.45), **BY_SEX)),
        "blind": TradeOffCase(_make_group_blind_optimizer(MODEL, prefit=True)),
    },
    "scorer": {
        "columns": ScorerCase(
            "equalized_odds_difference",
            {"sample_weight": False},
            sensitive_feature_ids=["male"],
            pos_label=">50K",
            agg="mean",
        ),
        "routed": ScorerCase(
            "demographic_parity_ratio", {"sensitive_features": "race"}, IS_WHITE, pos_label=">50K"
        ),
    },
}
CASES = {
    f"{kind}: {name}": case
    for kind, cases in _CASES_BY_KIND.items()
    for name, case in cases.items()
}


def fit_case(name):
    """Return the fitted model of the case `name`, ignoring the warnings of its fit."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return CASES[name].fit()


def get_external_models(model):
    """Return the keyword arguments that `from_json` requires to load `model`."""
    names = ("estimator", "group_estimator")
    models = {name: getattr(model, f"{name}_", None) for name in names}
    if callable(getattr(model, "loss_function", None)):
        models["loss_function"] = model.loss_function
    return {name: value for name, value in models.items() if value is not None}


def compute_case_results(name, model):
    """Return the attributes and outputs of `model`. This may call its `partial_fit`."""
    return convert_to_builtins(CASES[name].compute_results(model))
