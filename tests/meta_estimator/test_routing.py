"""Metadata routing to the wrapped estimator, the splitter and the scorer."""

import pickle
from typing import TYPE_CHECKING

import numpy as np
import pytest
import skops.io
from datasets import APPLICANTS, FEATURES
from evenhand import postprocessing, preprocessing
from evenhand.exceptions import ConstantPredictionWarning
from evenhand.metrics import demographic_parity_difference, make_fairness_scorer
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from expected_warnings import ignore_warnings
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.callback import FitCallback
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metadata_routing import MetadataRouter

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

X = APPLICANTS[FEATURES]
Y = APPLICANTS["y"]
SEX = APPLICANTS["sex"] == "Male"
#: It has the values of SEX, so that swapping the two gives a wrong score and no error.
RACE = (APPLICANTS["b"] > 0).rename("race")
WEIGHTS = 1.0 + 9 * (APPLICANTS["a"] > 0)
FAMILY_IDS = np.arange(len(APPLICANTS)) // 7
WEIGHTED_KEYWORDS = {"sensitive_features": SEX, "sample_weight": WEIGHTS}


@pytest.fixture
def _enable_routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def _parametrize_routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield


def get_rule_table(fitted):
    return (fitted.curve_ if hasattr(fitted, "curve_") else fitted.rules_).select_dtypes("number")


def compute_parity_score(decisions, groups):
    return -demographic_parity_difference(None, decisions, sensitive_features=groups)


def make_parity_scorer(**options):
    return make_fairness_scorer(demographic_parity_difference, **options)


@pytest.mark.usefixtures("_parametrize_routing")
def test_fit_routes_groups_to_splitter(make_postprocessor):
    folds = list(GroupKFold(3).split(X, Y, FAMILY_IDS))
    expected = make_postprocessor(LogisticRegression(), cv=folds).fit(X, Y, sensitive_features=SEX)
    fitted = make_postprocessor(LogisticRegression(), cv=GroupKFold(3))
    fitted.fit(X, Y, sensitive_features=SEX, groups=FAMILY_IDS)
    assert_array_equal(get_rule_table(fitted), get_rule_table(expected))


@pytest.mark.usefixtures("_parametrize_routing")
def test_fit_routes_groups_of_nonzero_weight_rows_to_splitter(make_postprocessor):
    is_included = FAMILY_IDS % 3 > 0
    fitted, expected = (
        make_postprocessor(LogisticRegression(), cv=GroupKFold(3)) for _ in range(2)
    )
    fitted.fit(X, Y, sensitive_features=SEX, groups=FAMILY_IDS, sample_weight=is_included)
    expected.fit(
        X[is_included],
        Y[is_included],
        sensitive_features=SEX[is_included],
        groups=FAMILY_IDS[is_included],
    )
    assert_allclose(get_rule_table(fitted), get_rule_table(expected))


@pytest.mark.usefixtures("_enable_routing")
def test_cross_validate_routes_metadata_to_splitter_and_estimator(make_postprocessor):
    model = LogisticRegression().set_fit_request(sample_weight="importance")
    post_processor = make_postprocessor(model, cv=GroupKFold(2))
    router = post_processor.get_metadata_routing()
    assert isinstance(router, MetadataRouter)
    params = {"sensitive_features": SEX, "groups": FAMILY_IDS, "importance": WEIGHTS}
    assert router.consumes("fit", [*params, "other"]) == set(params)
    train = np.arange(400)
    test = np.arange(400, 600)
    fitted = cross_validate(
        post_processor,
        X,
        Y,
        cv=[(train, test)],
        params=params,
        return_estimator=True,
        error_score="raise",
    )["estimator"][0]
    expected = LogisticRegression().fit(X[:400], Y[:400], WEIGHTS[:400])
    assert_allclose(fitted.estimator_.coef_, expected.coef_)


@pytest.mark.usefixtures("_enable_routing")
@pytest.mark.parametrize("weight_request", [True, None, False])
def test_fit_weights_estimator_unless_request_is_false(make_postprocessor, weight_request):
    model = LogisticRegression().set_fit_request(sample_weight=weight_request)
    fitted = make_postprocessor(model).fit(X, Y, **WEIGHTED_KEYWORDS)
    expected = LogisticRegression().fit(X, Y, None if weight_request is False else WEIGHTS)
    assert_allclose(fitted.estimator_.coef_, expected.coef_)
    counts = fitted.groups_ if hasattr(fitted, "groups_") else fitted.rules_
    assert counts["count"].sum() == WEIGHTS.sum()


@pytest.mark.usefixtures("_parametrize_routing")
@pytest.mark.parametrize(
    "nest_step",
    [
        lambda step: step,
        lambda step: make_column_transformer((step, FEATURES)),
        lambda step: make_column_transformer((make_pipeline(step), ["a"]), remainder=step),
        make_union,
    ],
    ids=["pipeline", "columns", "pipeline and remainder in columns", "union"],
)
def test_fit_routes_weights_to_nested_steps(make_postprocessor, nest_step):
    model = make_pipeline(nest_step(StandardScaler()), LogisticRegression())
    before = repr(model.get_metadata_routing())
    scaled = make_postprocessor(model).fit(X, Y, **WEIGHTED_KEYWORDS).estimator_[0].transform(X)
    assert_allclose(np.average(scaled, axis=0, weights=WEIGHTS), 0, atol=1e-12)
    assert repr(model.get_metadata_routing()) == before


@pytest.mark.usefixtures("_enable_routing")
def test_fit_does_not_weight_nested_step_whose_request_is_false(make_postprocessor):
    step = StandardScaler().set_fit_request(sample_weight=False)
    model = make_pipeline(make_column_transformer((step, FEATURES)), LogisticRegression())
    pipeline = make_postprocessor(model).fit(X, Y, **WEIGHTED_KEYWORDS).estimator_
    scaled = pipeline[0].transform(X)
    assert_allclose(scaled.mean(axis=0), 0, atol=1e-12)
    assert_allclose(pipeline[-1].coef_, LogisticRegression().fit(scaled, Y, WEIGHTS).coef_)


def cross_validate_by_race(estimator, scoring, data=X, **params):
    """Return the score on one fold, and the parity by race of the decisions made by sex."""
    train, test = next(KFold(2).split(X))
    results = cross_validate(
        estimator,
        data,
        Y,
        cv=[(train, test)],
        scoring=scoring,
        params=params,
        return_estimator=True,
        error_score="raise",
    )
    fitted = results["estimator"][0]
    rows = data.iloc[test]
    if hasattr(fitted, "steps"):
        rows = fitted[:-1].transform(rows)
        fitted = fitted[-1]
    decisions = fitted.predict(rows, sensitive_features=SEX.iloc[test])
    return results["test_score"][0], compute_parity_score(decisions, RACE.iloc[test])


@pytest.mark.usefixtures("_enable_routing")
@pytest.mark.parametrize("is_in_pipeline", [False, True])
def test_scorer_uses_different_sensitive_feature_than_estimator(make_postprocessor, is_in_pipeline):
    estimator = make_postprocessor(LogisticRegression())
    estimator = make_pipeline(StandardScaler(), estimator) if is_in_pipeline else estimator
    aliased = make_parity_scorer().set_score_request(sensitive_features="race")
    actual, expected = cross_validate_by_race(estimator, aliased, sensitive_features=SEX, race=RACE)
    assert actual == expected
    by_column = make_parity_scorer(sensitive_feature_ids=["race"])
    actual, expected = cross_validate_by_race(
        estimator, by_column, X.assign(race=RACE), sensitive_features=SEX
    )
    assert actual == expected


@pytest.mark.usefixtures("_enable_routing")
def test_scorer_requires_alias_of_estimator_sensitive_features(make_postprocessor):
    estimator = make_postprocessor(LogisticRegression()).set_fit_request(sensitive_features="sex")
    estimator.set_predict_request(sensitive_features="sex")
    aliased = make_parity_scorer().set_score_request(sensitive_features="race")
    with pytest.raises(ValueError, match="estimator_sensitive_features"):
        cross_validate_by_race(estimator, aliased, sex=SEX, race=RACE)
    aliased.set_score_request(estimator_sensitive_features="sex")
    actual, expected = cross_validate_by_race(estimator, aliased, sex=SEX, race=RACE)
    assert actual == expected


def test_scorer_passes_its_columns_only_to_estimator_fitted_on_them(make_postprocessor):
    data = X.assign(sex=SEX, race=RACE)
    fitted = make_postprocessor(LogisticRegression().fit(X, Y)).fit(data, Y, sensitive_features=SEX)
    decisions = fitted.predict(data, sensitive_features=SEX)
    assert make_parity_scorer(sensitive_feature_ids=["sex"])(
        fitted, data, Y
    ) == compute_parity_score(decisions, SEX)
    by_race = make_parity_scorer(sensitive_feature_ids=["race"])
    with pytest.raises(ValueError, match="sensitive_features"):
        by_race(fitted, data, Y)
    assert by_race(fitted, data, Y, estimator_sensitive_features=SEX) == compute_parity_score(
        decisions, RACE
    )


@pytest.mark.usefixtures("_enable_routing")
def test_scorer_is_deterministic_for_randomized_pipeline():
    optimizer = ThresholdOptimizer(estimator=LogisticRegression(), constraints="equalized_odds")
    pipeline = make_pipeline(StandardScaler(), optimizer).fit(X, Y, sensitive_features=SEX)
    decisions = optimizer.predict(pipeline[0].transform(X), sensitive_features=SEX, random_state=0)
    scores = {make_parity_scorer()(pipeline, X, Y, sensitive_features=SEX) for _ in range(5)}
    assert scores == {compute_parity_score(decisions, SEX)}


@pytest.mark.usefixtures("_parametrize_routing")
def test_fit_raises_for_unknown_keyword():
    with pytest.raises((TypeError, ValueError), match="weigths"):
        FairnessThresholder(LogisticRegression()).fit(X, Y, sensitive_features=SEX, weigths=WEIGHTS)


def test_scorer_works_in_threshold_tuner_or_raises_error_that_names_it():
    tuner = TunedThresholdClassifierCV(
        LogisticRegression(),
        scoring=make_parity_scorer(sensitive_feature_ids=["sex"]),
        thresholds=5,
        cv=2,
    )
    try:
        is_handled = tuner.fit(X.assign(sex=SEX), Y).best_score_ <= 0
    except (ValueError, TypeError) as error:
        is_handled = "TunedThresholdClassifierCV" in str(error)
    assert is_handled


@ignore_warnings(ConstantPredictionWarning)
def test_fit_weights_column_transformer_before_estimator_without_routing(make_postprocessor):
    model = make_pipeline(
        make_column_transformer((StandardScaler(), [0])), AdaBoostClassifier(n_estimators=5)
    )
    column_transformer, booster = (
        make_postprocessor(model)
        .fit(X, Y, sensitive_features=SEX, sample_weight=WEIGHTS)
        .estimator_
    )
    scaler = column_transformer.transformers_[0][1]
    assert_allclose(scaler.mean_, np.average(np.asarray(X)[:, 0], weights=WEIGHTS))
    expected = AdaBoostClassifier(n_estimators=5).fit(column_transformer.transform(X), Y, WEIGHTS)
    assert_allclose(booster.estimator_errors_, expected.estimator_errors_)


def make_branched_pipeline(final_step=None):
    branches = make_column_transformer((StandardScaler(), FEATURES))
    return Pipeline([("columns", branches), ("final-step", final_step or LogisticRegression())])


def fit_estimator(model, **params):
    """Return `model` as a post-processor fits it."""
    optimizer = ThresholdOptimizer(estimator=model, cv=None)
    return optimizer.fit(X, Y, sensitive_features=SEX, **params).estimator_


META_ESTIMATORS = {
    "pipeline": lambda model: model,
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2),
    "search": lambda model: GridSearchCV(model, {"columns__remainder": ["drop"]}, cv=2),
    "voting": lambda model: VotingClassifier([("only", model)], voting="soft"),
    "stacking": lambda model: StackingClassifier([("only", model)], cv=2),
    "threshold": lambda model: FixedThresholdClassifier(model, threshold=0.4),
}


@pytest.mark.usefixtures("_parametrize_routing")
@pytest.mark.parametrize("name", META_ESTIMATORS)
def test_fit_weights_meta_estimator_as_metadata_routing_does(name):
    model = META_ESTIMATORS[name](make_branched_pipeline())
    fitted = fit_estimator(model, sample_weight=WEIGHTS)
    with config_context(enable_metadata_routing=True):
        expected = clone(model).fit(X, Y, sample_weight=WEIGHTS).predict_proba(X)
    assert not np.allclose(expected, clone(model).fit(X, Y).predict_proba(X), atol=1e-3)
    assert b"_metadata_request" not in pickle.dumps(fitted)
    saved = skops.io.dumps(fitted)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    with config_context(enable_metadata_routing=False):
        assert_allclose(loaded.predict_proba(X), expected)


@pytest.mark.usefixtures("_parametrize_routing")
@pytest.mark.parametrize("name", META_ESTIMATORS)
def test_fit_raises_if_nested_predictor_lacks_sample_weight(name):
    model = META_ESTIMATORS[name](make_branched_pipeline(KNeighborsClassifier()))
    with pytest.raises(ValueError, match="KNeighborsClassifier, cannot be fitted with sample_w"):
        fit_estimator(model, sample_weight=WEIGHTS)


def test_fit_weights_step_with_internal_cross_validation():
    columns, fitted = fit_estimator(
        make_branched_pipeline(RidgeClassifierCV()), sample_weight=WEIGHTS
    )
    assert_allclose(fitted.coef_, RidgeClassifierCV().fit(columns.transform(X), Y, WEIGHTS).coef_)


@pytest.mark.parametrize("child", [LogisticRegression(), KNeighborsClassifier()], ids=repr)
def test_fit_lets_bagging_resample_by_weight(child):
    model = BaggingClassifier(child, n_estimators=3, max_samples=300, random_state=0)
    expected = clone(model).fit(X, Y, sample_weight=WEIGHTS).predict_proba(X)
    assert_allclose(fit_estimator(model, sample_weight=WEIGHTS).predict_proba(X), expected)


@pytest.mark.usefixtures("_parametrize_routing")
def test_fit_weights_candidates_of_parallel_search():
    booster = AdaBoostClassifier(n_estimators=3, random_state=0)
    model = GridSearchCV(make_branched_pipeline(), {"final-step": [booster]}, cv=2, n_jobs=2)
    with parallel_config(backend="threading"):
        best = fit_estimator(model, sample_weight=WEIGHTS).best_estimator_
    with config_context(enable_metadata_routing=False):
        expected = clone(booster).fit(best[0].transform(X), Y, WEIGHTS)
    assert_allclose(best[-1].estimator_errors_, expected.estimator_errors_)
    assert type(best[-1]) is type(booster) is AdaBoostClassifier
    assert b"evenhand" not in pickle.dumps(best)


@pytest.mark.parametrize("enable_routing", [False, True])
def test_fit_transforms_validation_set_of_weighted_pipeline(enable_routing):
    booster = HistGradientBoostingClassifier(max_iter=8, early_stopping=True, random_state=0)
    prefix = "" if enable_routing else "final-step__"
    params = {f"{prefix}X_val": X[:99] + 1, f"{prefix}y_val": Y[:99]}
    with config_context(enable_metadata_routing=enable_routing):
        columns, fitted = fit_estimator(
            make_branched_pipeline(booster), sample_weight=WEIGHTS, **params
        )
    expected = clone(booster).fit(
        columns.transform(X), Y, WEIGHTS, X_val=columns.transform(X[:99] + 1), y_val=Y[:99]
    )
    assert_allclose(fitted.validation_score_, expected.validation_score_)


def test_fit_passes_step_keywords_through_weighted_search():
    model = GridSearchCV(make_branched_pipeline(), {"final-step__tol": [1e-4]}, cv=GroupKFold(2))
    params = {"groups": FAMILY_IDS, "final-step__sample_weight": 1 / WEIGHTS}
    columns, fitted = fit_estimator(model, sample_weight=WEIGHTS, **params).best_estimator_
    expected = LogisticRegression().fit(columns.transform(X), Y, 1 / WEIGHTS)
    assert_allclose(fitted.coef_, expected.coef_)
    assert_allclose(np.average(columns.transform(X), axis=0, weights=WEIGHTS), 0, atol=1e-12)


@pytest.mark.parametrize("name", ["weigths", "final-step__weigths", "other__sample_weight"])
def test_fit_raises_for_unknown_keyword_of_weighted_pipeline(name):
    with pytest.raises((TypeError, ValueError), match=name.split("__")[-1]):
        fit_estimator(make_branched_pipeline(), sample_weight=WEIGHTS, **{name: WEIGHTS})


class TaskRecorder(FitCallback):
    def __init__(self):
        self.tasks = []

    def on_fit_task_begin(self, estimator, context):
        self.tasks.append(context.task_name)

    def on_fit_task_end(self, estimator, context):
        pass


@pytest.mark.usefixtures("_parametrize_routing")
def test_fit_calls_callbacks_of_weighted_pipeline():
    weighted, unweighted = TaskRecorder(), TaskRecorder()
    fit_estimator(make_branched_pipeline().set_callbacks(weighted), sample_weight=WEIGHTS)
    fit_estimator(make_branched_pipeline().set_callbacks(unweighted))
    assert weighted.tasks == unweighted.tasks != []


class AnnotatedClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None):
        self.model_ = LogisticRegression().fit(X, y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        return self.model_.predict_proba(X)

    def predict(self, X: ArrayLike) -> ArrayLike:
        return self.model_.predict(X)


class AnnotatedTransformer(TransformerMixin, BaseEstimator):
    def fit(self, X: ArrayLike, y: ArrayLike | None = None):
        return self

    def transform(self, X: ArrayLike) -> ArrayLike:
        return X


class KeywordClassifier(AnnotatedClassifier):
    """A third-party estimator whose signature does not name sample_weight."""

    def fit(self, X, y, **params):
        return super().fit(X, y, **params)


@pytest.mark.usefixtures("_parametrize_routing")
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("classifier", [AnnotatedClassifier(), KeywordClassifier()], ids=repr)
def test_fit_weights_estimator_with_type_checking_annotations(classifier, is_nested):
    model = make_pipeline(AnnotatedTransformer(), classifier) if is_nested else classifier
    fitted = pickle.loads(pickle.dumps(fit_estimator(model, sample_weight=WEIGHTS)))
    assert_allclose(
        fitted.predict_proba(X), LogisticRegression().fit(X, Y, WEIGHTS).predict_proba(X)
    )


@pytest.mark.usefixtures("_enable_routing")
def test_fit_does_not_modify_frozen_step():
    scaler = StandardScaler().set_fit_request(sample_weight="importance").fit(X)
    before = pickle.dumps(scaler)
    model = make_pipeline(FrozenEstimator(scaler), LogisticRegression())
    fitted = fit_estimator(model, sample_weight=WEIGHTS)
    assert_allclose(
        fitted[-1].coef_, LogisticRegression().fit(scaler.transform(X), Y, WEIGHTS).coef_
    )
    assert pickle.dumps(scaler) == before


ESTIMATOR_CLASSES = [
    value
    for module in (preprocessing, postprocessing)
    for value in map(vars(module).get, module.__all__)
    if isinstance(value, type) and issubclass(value, BaseEstimator)
]


@pytest.mark.usefixtures("_enable_routing")
@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_pipeline_routes_weights_to_estimator_by_default(estimator_class):
    params = {"sensitive_feature_ids": ["sex"]}
    names = estimator_class._get_param_names()
    params |= {"estimator": LogisticRegression()} if "estimator" in names else {}
    params |= {"random_state": 0} if "random_state" in names else {}
    estimator = estimator_class(**params)
    data = X.assign(sex=SEX)
    steps = [estimator, LogisticRegression()] if hasattr(estimator, "transform") else [estimator]
    fitted = make_pipeline(*clone(steps)).fit(data, Y, sample_weight=WEIGHTS)[0]
    assert fitted.to_json() == clone(estimator).fit(data, Y, sample_weight=WEIGHTS).to_json()
    assert fitted.to_json() != clone(estimator).fit(data, Y).to_json()
