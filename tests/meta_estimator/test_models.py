"""The post-processors with each kind of wrapped model, output format and saved state."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from datasets import APPLICANTS, FEATURES
from entry_points import (
    compute_to_numpy,
    fit_on_score_column,
    make_threshold_optimizer,
    predict_from_score_column,
)
from evenhand.exceptions import AlreadyFairWarning, UnknownCategoryWarning
from evenhand.postprocessing import FairnessThresholder, GroupBlindOptimizer, ThresholdOptimizer
from expected_warnings import ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    PredefinedSplit,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

X = APPLICANTS[FEATURES].to_numpy()
Y = APPLICANTS["y"].to_numpy()
IS_MALE = (APPLICANTS["sex"] == "Male").to_numpy()
SEX_KEYWORDS = {"sensitive_features": APPLICANTS["sex"]}
MODEL = LogisticRegression().fit(X, Y)
PROBABILITIES = MODEL.predict_proba(X)[:, 1]


def fit_and_predict(post_processor, X=X, y=Y):
    return post_processor.fit(X, y, **SEX_KEYWORDS).predict(X, **SEX_KEYWORDS)


def predict_from_scores(post_processor, scores=PROBABILITIES):
    rows = APPLICANTS.assign(score=scores)
    return predict_from_score_column(fit_on_score_column(post_processor, rows), rows)


def make_margin_post_processor(make_postprocessor, *model, **options):
    post_processor = make_postprocessor(*model, **options)
    name = (
        "response_method" if isinstance(post_processor, FairnessThresholder) else "predict_method"
    )
    return post_processor.set_params(**{name: "decision_function"})


def test_predict_is_unchanged_after_caller_refits_model(make_postprocessor, convert_container):
    model = LogisticRegression().fit(APPLICANTS[FEATURES], Y)
    rows = convert_container(APPLICANTS)
    fitted = make_postprocessor(model, sensitive_feature_ids=["sex"]).fit(rows, "y")
    before = compute_to_numpy(fitted.predict(rows))
    model.fit(APPLICANTS[FEATURES], 1 - Y)
    assert_array_equal(compute_to_numpy(fitted.predict(rows)), before)
    assert fitted.estimator_ is not model
    assert clone(fitted).estimator is fitted.estimator is model


def test_fit_does_not_copy_frozen_estimator_or_function(make_postprocessor):
    class Function:
        def __call__(self, X):
            return MODEL.predict_proba(X)[:, 1]

    function = Function()
    assert make_postprocessor(function).fit(X, Y, **SEX_KEYWORDS).estimator_ is function
    assert (
        make_postprocessor(FrozenEstimator(MODEL)).fit(X, Y, **SEX_KEYWORDS).estimator_.estimator
        is MODEL
    )


@ignore_warnings(AlreadyFairWarning)
@pytest.mark.parametrize("pos_label", [0, 1])
def test_fit_detects_custom_threshold_with_rare_positives(convert_container, pos_label):
    # Only 76 scores are above 0.2, and the evenly spaced probe rows include none of them.
    scores = np.random.default_rng(0).uniform(0, 0.1, 200_000)
    scores[1:77] = np.r_[np.linspace(0.21, 0.49, 71), np.linspace(0.6, 0.9, 5)]
    rows = pd.DataFrame({"logit": np.log(scores / (1 - scores)), "sex": np.arange(200_000) % 2})
    model = LogisticRegression().fit(rows[["logit"]][:99], scores[:99] > 0.2)
    model.coef_[:] = 1
    model.intercept_[:] = 0
    rows["y"] = scores > 0.2
    low_threshold_model = FixedThresholdClassifier(FrozenEstimator(model), threshold=0.2)
    low_threshold_model.fit(rows[["logit"]], rows["y"])
    post_processor = FairnessThresholder(
        low_threshold_model, sensitive_feature_ids=["sex"], pos_label=pos_label
    )
    with pytest.raises(ValueError, match="Set cutoff"):
        post_processor.fit(convert_container(rows), "y")


@ignore_warnings(UnknownCategoryWarning)
@pytest.mark.parametrize("negative_label", [-1, 0])
@pytest.mark.parametrize(
    "make_regressor",
    [
        lambda y: FrozenEstimator(LinearRegression().fit(X, y)),
        lambda y: make_pipeline(StandardScaler(), LinearRegression()).fit(X, y),
        lambda y: make_pipeline(StandardScaler(), LinearRegression()),
    ],
    ids=["frozen", "pipeline", "unfitted pipeline"],
)
def test_predict_rounds_regressor_output_to_nearest_label_for_unknown_group(
    make_regressor, negative_label
):
    y = np.where(Y, 1, negative_label)
    fitted = make_threshold_optimizer(make_regressor(y), handle_unknown="ignore").fit(
        X, y, **SEX_KEYWORDS
    )
    nearest_labels = np.where(
        LinearRegression().fit(X, y).predict(X) > (1 + negative_label) / 2, 1, negative_label
    )
    assert_array_equal(fitted.predict(X, sensitive_features=["Other"] * len(X)), nearest_labels)


class ReloadedModel:
    """Like CatBoost after load_model: it reports no feature count, and ignores extra columns."""

    n_features_in_ = 0
    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        return MODEL.predict_proba(np.asarray(X, float)[:, :2])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


class ReloadedModelWithoutFeatureCount(ReloadedModel):
    n_features_in_ = None


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    "model", [ReloadedModel(), ReloadedModelWithoutFeatureCount()], ids=["0", "None"]
)
def test_fit_excludes_group_column_if_feature_count_is_unknown(
    make_postprocessor, model, container
):
    table = container(np.c_[IS_MALE, X])
    fitted = make_postprocessor(model, sensitive_feature_ids=[0]).fit(table, Y)
    assert_array_equal(fitted.predict(table), predict_from_scores(make_postprocessor()))


def test_fit_includes_group_column_if_feature_count_equals_column_count(make_postprocessor):
    table = np.c_[IS_MALE, X]
    model = LogisticRegression().fit(table, Y)
    assert_array_equal(
        make_postprocessor(model, sensitive_feature_ids=[0]).fit(table, Y).predict(table),
        predict_from_scores(make_postprocessor(), model.predict_proba(table)[:, 1]),
    )


def test_fit_treats_empty_classes_as_missing():
    class Regressor:
        """Like CatBoostRegressor."""

        classes_ = np.array([])

        def predict(self, X):
            return MODEL.predict_proba(X)[:, 1]

    assert_array_equal(
        fit_and_predict(make_threshold_optimizer(Regressor())),
        predict_from_scores(make_threshold_optimizer()),
    )


class ScoreNetwork:
    """Like a plain Keras model or a native booster: `predict` returns scores."""

    def __init__(self, columns):
        self.columns = columns

    def predict(self, X):
        return MODEL.predict_proba(X)[:, self.columns]


class KerasClassifier(ClassifierMixin, BaseEstimator):
    """Like Keras's SKLearnClassifier: `decision_function` returns the last layer's two outputs."""

    def __init__(self, softmax=True):
        self.softmax = softmax

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.n_features_in_ = X.shape[1]
        return self

    def decision_function(self, X):
        logits = X[:, :1] + np.c_[np.zeros(len(X)), MODEL.decision_function(X)]
        return MODEL.predict_proba(X) if self.softmax else logits

    def predict(self, X):
        return self.classes_[self.decision_function(X).argmax(axis=1)]


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize(
    "model",
    [
        MODEL.predict_proba,
        ScoreNetwork([0, 1]),
        ScoreNetwork([1]),
        ScoreNetwork(1),
        KerasClassifier().fit(X, Y),
        KerasClassifier(),
    ],
    ids=["function", "softmax", "sigmoid", "booster", "classifier", "unfitted classifier"],
)
def test_fit_reads_probabilities_in_any_shape_from_any_method(make_postprocessor, model, pos_label):
    expected = fit_and_predict(make_postprocessor(MODEL, pos_label=pos_label))
    assert not np.array_equal(expected, MODEL.predict(X))
    assert_array_equal(fit_and_predict(make_postprocessor(model, pos_label=pos_label)), expected)


@pytest.mark.parametrize("pos_label", [0, 1])
def test_fit_uses_difference_of_two_logit_columns(make_postprocessor, pos_label):
    fitted = make_postprocessor(KerasClassifier(softmax=False).fit(X, Y), pos_label=pos_label)
    expected = make_margin_post_processor(make_postprocessor, MODEL, pos_label=pos_label)
    assert_array_equal(fit_and_predict(fitted), fit_and_predict(expected))
    if hasattr(fitted, "threshold_"):
        assert fitted.threshold_ == pytest.approx(expected.threshold_)


def test_fit_raises_for_three_score_columns(make_postprocessor):
    with pytest.raises(ValueError, match=r"column|shape"):
        fit_and_predict(make_postprocessor(ScoreNetwork([0, 1, 1])))


def test_fit_applies_predefined_split_to_original_row_indices(make_postprocessor):
    split = PredefinedSplit(np.arange(600) // 200)
    weights = np.arange(600) % 4
    fitted, expected = (
        make_postprocessor(LogisticRegression(), cv=cv).fit(
            X, Y, sample_weight=weights, **SEX_KEYWORDS
        )
        for cv in (split, list(split.split()))
    )
    assert_array_equal(fitted.predict(X, **SEX_KEYWORDS), expected.predict(X, **SEX_KEYWORDS))


def test_fit_indexes_precomputed_kernel_along_both_axes(make_postprocessor):
    model = SVC(kernel="precomputed")
    kernel = X @ X.T
    fitted = make_postprocessor(model, cv=StratifiedKFold()).fit(kernel, Y, **SEX_KEYWORDS)
    out_of_fold_scores = cross_val_predict(model, kernel, Y, method="decision_function")
    expected = fit_on_score_column(
        make_margin_post_processor(make_postprocessor), APPLICANTS.assign(score=out_of_fold_scores)
    )
    margins = clone(model).fit(kernel, Y).decision_function(kernel)
    assert_array_equal(
        fitted.predict(kernel, **SEX_KEYWORDS), expected.predict(margins, **SEX_KEYWORDS)
    )


def test_fit_trains_unfitted_steps_before_frozen_estimator(make_postprocessor):
    model = make_pipeline(StandardScaler(), FrozenEstimator(MODEL))
    fitted = make_postprocessor(model, cv=None).fit(X, Y, **SEX_KEYWORDS)
    assert_allclose(fitted.estimator_[0].mean_, X.mean(axis=0))
    assert not hasattr(model[0], "mean_")
    scores = MODEL.predict_proba(StandardScaler().fit_transform(X))[:, 1]
    assert_array_equal(
        fitted.predict(X, **SEX_KEYWORDS), predict_from_scores(make_postprocessor(), scores)
    )


@pytest.mark.parametrize("pos_label", [0, 1])
def test_fit_uses_predicted_labels_as_scores(pos_label):
    options = {"pos_label": pos_label, "prefit": True}
    from_labels = ThresholdOptimizer(estimator=MODEL, predict_method="predict", **options)
    scores = (MODEL.predict(X) == pos_label).astype(float)
    from_scores = ThresholdOptimizer(**options).fit(scores, Y, **SEX_KEYWORDS)
    assert_allclose(
        from_labels.fit(X, Y, **SEX_KEYWORDS).predict_proba(X, **SEX_KEYWORDS),
        from_scores.predict_proba(scores, **SEX_KEYWORDS),
    )


class ScorePredictor:
    """It has `classes_`, but its `predict` returns scores."""

    classes_ = np.array([0, 1])

    def __init__(self, predict):
        self.predict = predict


@ignore_warnings(UnknownCategoryWarning)
@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize(
    "predict",
    [MODEL.decision_function, MODEL.predict_proba, ScoreNetwork(1).predict],
    ids=["log odds", "two probabilities", "one probability"],
)
def test_fit_reads_scores_from_predict_of_model_with_classes(
    make_postprocessor, predict, pos_label
):
    fitted = make_postprocessor(
        ScorePredictor(predict), pos_label=pos_label, handle_unknown="ignore"
    )
    reference = make_postprocessor(MODEL, pos_label=pos_label)
    if predict == MODEL.decision_function:
        reference = make_margin_post_processor(make_postprocessor, MODEL, pos_label=pos_label)
    assert_array_equal(fit_and_predict(fitted), fit_and_predict(reference))
    assert_array_equal(fitted.predict(X, sensitive_features=["Other"] * len(X)), MODEL.predict(X))


def test_fit_raises_if_predict_returns_unknown_labels(make_postprocessor):
    with pytest.raises(ValueError, match="neither scores nor its classes_"):
        fit_and_predict(
            make_postprocessor(ScorePredictor(lambda X: np.where(MODEL.predict(X), "yes", "no")))
        )


class LossyCopyModel:
    def __init__(self, sign=1):
        self.sign = sign

    def __deepcopy__(self, memo):
        return LossyCopyModel()

    def predict(self, X):
        return MODEL.predict_proba(self.sign * np.asarray(X))[:, 1]


def test_fit_raises_if_copy_of_model_scores_differently(make_postprocessor, convert_container):
    rows = convert_container(APPLICANTS[[*FEATURES, "sex", "y"]])
    with pytest.raises(TypeError, match="deep copy returns different scores"):
        make_postprocessor(LossyCopyModel(-1), sensitive_feature_ids=["sex"]).fit(rows, "y")


def fit_for_json(estimator_class, model, features=X):
    params = {} if estimator_class is FairnessThresholder else {"prefit": hasattr(model, "coef_")}
    return estimator_class(estimator=model, **params).fit(features, Y, **SEX_KEYWORDS)


def load_json(fitted, estimator, edit_score_pipeline=None):
    state = json.loads(fitted.to_json())
    models = {"estimator": estimator}
    if edit_score_pipeline:
        edit_score_pipeline(state["_fit"]["intake"])
    if isinstance(fitted, GroupBlindOptimizer):
        models["group_estimator"] = fitted.group_estimator_
    return type(fitted).from_json(json.dumps(state), **models)


@pytest.mark.parametrize(
    "estimator_class", [FairnessThresholder, ThresholdOptimizer, GroupBlindOptimizer]
)
@pytest.mark.parametrize("model", [MODEL, LogisticRegression()], ids=["prefit", "unfitted"])
def test_from_json_raises_for_model_of_other_fit(estimator_class, model):
    fitted = fit_for_json(estimator_class, model)
    assert load_json(fitted, LogisticRegression().fit(X, Y)).to_json() == fitted.to_json()
    for other_model, message in [
        (LogisticRegression().fit(X[:550], Y[:550]), "differs from the stored fingerprint"),
        (LogisticRegression().fit(X[:, :1], Y), "1 features; expected 2"),
        (LogisticRegression().fit(X, 2 * Y - 1), r"classes \[-1, 1\]; expected \[0, 1\]"),
        (SVC().fit(X, Y), "no method predict_proba"),
        (LogisticRegression(), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_json(fitted, other_model)


def test_from_json_accepts_model_reloaded_by_joblib_or_skops(tmp_path):
    fitted = fit_for_json(
        FairnessThresholder, make_pipeline(StandardScaler(), LogisticRegression())
    )
    joblib.dump(fitted.estimator_, tmp_path / "model")
    saved = skops.io.dumps(fitted.estimator_)
    for model in (joblib.load(tmp_path / "model"), skops.io.loads(saved)):
        assert load_json(fitted, model).to_json() == fitted.to_json()


def test_from_json_raises_for_other_function():
    fitted = fit_for_json(FairnessThresholder, ScoreNetwork(1).predict)
    assert load_json(fitted, ScoreNetwork(1).predict).threshold_ == fitted.threshold_
    with pytest.raises(ValueError, match="differs from the stored fingerprint"):
        load_json(fitted, ScoreNetwork(0).predict)


@pytest.mark.parametrize(
    ("features", "other_features", "message"),
    [
        (X, X[:, :1], "1 features; expected 2"),
        (
            APPLICANTS[FEATURES],
            APPLICANTS[FEATURES[::-1]],
            r"features \['b', 'a'\]; expected \['a', 'b'\]",
        ),
        (APPLICANTS[FEATURES], APPLICANTS[["score"]], "1 features; expected 2"),
    ],
    ids=["array", "reordered", "other names"],
)
def test_from_json_checks_features_without_fingerprint(features, other_features, message):
    """Formats 1 and 2 have no fingerprint."""

    def remove_fingerprint(pipeline_state):
        pipeline_state["model"]["fingerprint"] = None

    fitted = fit_for_json(FairnessThresholder, LogisticRegression(), features)
    assert load_json(fitted, fitted.estimator_, remove_fingerprint).threshold_ == fitted.threshold_
    with pytest.raises(ValueError, match=message):
        load_json(fitted, LogisticRegression().fit(other_features, Y), remove_fingerprint)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("layout.header.width", 10**12),
        ("layout.header.width", 3),
        ("layout.model", [0, 2]),
        ("layout.model", [0, 0]),
        ("layout.model", [0]),
        ("layout.groups", [-1]),
        ("attributes", []),
        ("groups", ["Male", "Male"]),
        ("groups", ["Male", None]),
        ("model.method", "fit"),
        ("model.reading", "labels"),
        ("model.boundary.cutoff", 1.5),
        ("model.boundary.cutoff", {"$float": ["nan"]}),
        ("model.boundary.probability", False),
        ("model.fingerprint.outputs", None),
        ("model.fingerprint.schema.row_shape", {"$tuple": [10**12]}),
    ],
    ids=str,
)
def test_from_json_raises_for_invalid_score_pipeline(path, value):
    def set_value(record):
        *parents, key = path.split(".")
        for parent in parents:
            record = record[parent]
        record[key] = value

    with pytest.raises(ValueError, match=r"not a saved FairnessThresholder.*_fit\.intake"):
        load_json(fit_for_json(FairnessThresholder, MODEL), MODEL, set_value)
