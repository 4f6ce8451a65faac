"""Inside scikit-learn's machinery, and around real models."""

import pickle

import lightgbm
import numpy as np
import polars as pl
import pytest
from evenhand._data import category_index
from evenhand.exceptions import IgnoredParameterWarning, UnknownCategoryWarning
from evenhand.metrics import (
    demographic_parity_difference,
    demographic_parity_ratio,
    make_fairness_scorer,
)
from evenhand.postprocessing import FairnessThresholder, GroupBlindOptimizer, ThresholdOptimizer
from evenhand.preprocessing import (
    CorrelationRemover,
    DependenceRemover,
    DisparateImpactRemover,
    PrototypeRepresentationLearner,
)
from expected_warnings import SEARCH_WARNINGS, SHORT_FIT_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

pytestmark = ignore_warnings(
    *SEARCH_WARNINGS, *SHORT_FIT_WARNINGS, IgnoredParameterWarning, UnknownCategoryWarning
)
FEATURES = ["age", "education-num", "hours-per-week"]


class PicksPositive:
    """The checks use labels that have no default pos_label, and cannot pass one."""

    def fit(self, X, y, *, sample_weight=None):
        try:
            self.pos_label = np.unique(np.asarray(y))[-1]
        except TypeError, IndexError:
            self.pos_label = None
        try:
            return super().fit(X, y, sample_weight=sample_weight)
        finally:
            self.pos_label = None


class Thresholder(PicksPositive, FairnessThresholder):
    pass


class Optimizer(PicksPositive, ThresholdOptimizer):
    def predict(self, X):
        return super().predict(X, random_state=0)


class Blind(PicksPositive, GroupBlindOptimizer):
    """The checks' columns are continuous, so they cannot be the groups."""

    def _job(self, inputs, keywords, with_own):
        groups = None if inputs.y is None else np.arange(len(np.asarray(inputs.y))) % 2
        # The check of weights, on wide data, needs a repeated row to stay in its group.
        if type(inputs.X) is np.ndarray and inputs.X.dtype == float and inputs.X.shape[1:] > (9,):
            groups = inputs.X[:, 0] > 0.5
        return super()._job(inputs._replace(sensitive_features=groups), keywords, with_own)


POST = {
    "estimator": LogisticRegression(tol=1e-12),
    "sensitive_feature_ids": [0],
    "handle_unknown": "ignore",
}


def expected_failures(estimator):
    if not getattr(estimator, "randomized", False):
        return {}
    return {"check_classifiers_train": "predict flips coins, so it need not be the likelier class"}


@estimator_checks.parametrize_with_checks(
    [
        CorrelationRemover(),
        CorrelationRemover(sensitive_feature_ids=[0]),
        PrototypeRepresentationLearner(max_iter=10),
        Thresholder(**POST),
        Optimizer(**POST),
        Optimizer(**POST, randomized=False, tol=0.5),
        Blind(LogisticRegression(tol=1e-12), tol=0.5, cv=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check, monkeypatch):
    # The checks' first column is continuous, and has to serve as the groups.
    monkeypatch.setattr(category_index, "MAX_FRACTIONAL_GROUPS", 1000)
    check(estimator)


@pytest.mark.parametrize(
    "transformer",
    [
        CorrelationRemover(sensitive_feature_ids=[0]),
        DependenceRemover(sensitive_feature_ids=[0]),
        DisparateImpactRemover(sensitive_feature_ids=[0]),
        PrototypeRepresentationLearner(max_iter=10),
    ],
)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
def test_checks_of_column_names(transformer, check):
    getattr(estimator_checks, check)(type(transformer).__name__, transformer)


@pytest.fixture(scope="module")
def data(adult):
    rows = adult.sample(2000, random_state=0)
    return rows[["sex", *FEATURES]], rows["class"] == ">50K"


def test_set_output_keeps_the_index_and_names_the_columns(data):
    X, y = data
    both = make_column_transformer(
        (CorrelationRemover(sensitive_feature_ids=["sex"]), ["sex", "age"]),
        (PrototypeRepresentationLearner(max_iter=3, sensitive_feature_ids=["sex"]), list(X)),
        verbose_feature_names_out=False,
    )
    out = both.set_output(transform="pandas").fit_transform(X, y)
    assert list(out) == [
        "age",
        "prototyperepresentationlearner0",
        "prototyperepresentationlearner1",
    ]
    assert out.index.equals(X.index)
    in_polars = both.set_output(transform="polars").fit_transform(pl.from_pandas(X), y.to_numpy())
    assert in_polars.columns == list(out)
    assert_allclose(in_polars["age"], out["age"])


def test_a_parallel_grid_search_trades_accuracy_for_parity(data):
    pipeline = make_pipeline(
        CorrelationRemover(sensitive_feature_ids=["sex"]), LogisticRegression()
    )
    scoring = {
        "accuracy": "accuracy",
        "parity": make_fairness_scorer(
            "demographic_parity_difference", sensitive_feature_ids=["sex"]
        ),
    }
    search = GridSearchCV(
        pipeline,
        {"correlationremover__alpha": [0, 1]},
        scoring=scoring,
        refit="parity",
        n_jobs=2,
        error_score="raise",
    )
    search.fit(*data)
    assert search.best_params_ == {"correlationremover__alpha": 1}
    assert np.all(search.cv_results_["mean_test_parity"] < 0)
    assert b"evenhand.metrics._" not in pickle.dumps(search)


def test_metadata_routing_reaches_transformer_post_processor_and_scorer(data):
    X, y, groups = data[0][FEATURES], data[1], data[0]["sex"]
    folds = list(KFold(2).split(X))
    with config_context(enable_metadata_routing=True):
        learner = PrototypeRepresentationLearner(4, 0.01, max_iter=20, random_state=0)
        pipeline = make_pipeline(
            StandardScaler(), learner, FairnessThresholder(LogisticRegression())
        )
        scorer = make_fairness_scorer(demographic_parity_ratio)
        results = cross_validate(
            pipeline,
            X,
            y,
            cv=folds,
            scoring=scorer,
            params={"sensitive_features": groups},
            return_estimator=True,
            error_score="raise",
        )
        for (_, test), fitted, score in zip(
            folds, results["estimator"], results["test_score"], strict=True
        ):
            assert fitted[1].loss_terms_["fairness"] > 0
            decisions = fitted.predict(X.iloc[test], sensitive_features=groups.iloc[test])
            assert score == demographic_parity_ratio(
                None, decisions, sensitive_features=groups.iloc[test]
            )
        search = GridSearchCV(
            pipeline[-1], {"bias_metric": ["di", "spd"]}, cv=2, error_score="raise"
        )
        assert search.fit(X, y, sensitive_features=groups).best_score_ > 0.7


def test_a_clone_keeps_its_routing_requests_and_its_fitted_model(data):
    model = LogisticRegression().fit(data[0][FEATURES], data[1])
    with config_context(enable_metadata_routing=True):
        twin = clone(FairnessThresholder(model).set_fit_request(sensitive_features="race"))
        assert twin.get_metadata_routing().consumes("fit", ["race"]) == {"race"}
    assert twin.estimator is model


def test_scorers_refuse_what_they_cannot_orient_or_group(data):
    with pytest.raises(ValueError, match="ends in _difference or _ratio"):
        make_fairness_scorer(lambda *_: 0)
    with pytest.raises(TypeError, match="'positive'"):
        make_fairness_scorer(demographic_parity_difference, positive=1)
    with pytest.raises(ValueError, match="no groups"):
        make_fairness_scorer(demographic_parity_difference)(None, *data)


@pytest.mark.parametrize(
    "wrapper",
    [
        FairnessThresholder(bias_metric="spd"),
        ThresholdOptimizer(randomized=False, tol=0.05, prefit=True),
    ],
)
@pytest.mark.parametrize("kind", ["lightgbm", "text", "calibrated apart"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_real_models(data, wrapper, kind):
    X, y = data
    groups, X, model = X["sex"], X, lightgbm.LGBMClassifier(n_estimators=20, verbose=-1)
    if kind == "text":
        X = [f"{sex} age{age // 10} school{years}" for sex, age, years, _ in X.to_numpy()]
        model = make_pipeline(CountVectorizer(), LogisticRegression())
    elif kind == "calibrated apart":
        X, model = (
            StandardScaler().fit_transform(X[FEATURES]),
            SVC(probability=True, random_state=0),
        )
    fitted = (
        clone(wrapper).set_params(estimator=model.fit(X, y)).fit(X, y, sensitive_features=groups)
    )
    before, after = (
        demographic_parity_difference(y, each, sensitive_features=groups)
        for each in (model.predict(X), fitted.predict(X, sensitive_features=groups))
    )
    assert after <= 0.05 < before


def test_a_second_fit_starts_afresh(data):
    X, y = data
    fitted = FairnessThresholder(LogisticRegression()).fit(
        X[FEATURES], y, sensitive_features=X["sex"]
    )
    fitted.set_params(estimator=None).fit(
        [0.9, 0.8, 0.7, 0.4], [1, 1, 1, 0], sensitive_features=list("aabb")
    )
    assert not hasattr(fitted, "feature_names_in_")
    assert fitted.groups_["group"].tolist() == ["a", "b"]


def test_a_scorer_repeats_its_coin_flips_and_sees_through_a_search(data):
    X, y, groups = data[0][FEATURES], data[1], data[0]["sex"]
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            ThresholdOptimizer(estimator=LogisticRegression(), constraints="equalized_odds"),
            {"flip": [False]},
            cv=2,
        )
        search.fit(X, y, sensitive_features=groups)
        scorer = make_fairness_scorer(demographic_parity_difference)
        assert len({scorer(search, X, y, sensitive_features=groups) for _ in range(5)}) == 1
