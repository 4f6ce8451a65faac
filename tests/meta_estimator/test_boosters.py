"""XGBoost, LightGBM and CatBoost in the post-processors, as estimators and as native boosters."""

import pickle
from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from datasets import APPLICANTS
from evenhand.exceptions import UnknownCategoryWarning
from evenhand.postprocessing import FairnessThresholder, GroupBlindOptimizer, ThresholdOptimizer
from expected_warnings import SEARCH_WARNINGS, ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

pytestmark = ignore_warnings(*SEARCH_WARNINGS)

LIBRARIES = ["xgboost", "lightgbm", "catboost"]
INTERFACES = ["sklearn", "native"]
POST_PROCESSORS = [FairnessThresholder, ThresholdOptimizer, GroupBlindOptimizer]
Y = APPLICANTS["y"].to_numpy()
SEX = APPLICANTS["sex"].to_numpy(str)
IS_MALE = SEX == "Male"
WEIGHTS = 1.0 + 4 * (APPLICANTS["a"] > 0).to_numpy()
FRAME = APPLICANTS[["a", "b"]].rename(columns={"b": "b value"})
ARRAY = FRAME.to_numpy()
REGIONS = np.where(
    APPLICANTS["score"] > 0.6, "west", np.where(APPLICANTS.index % 2, "north", "east")
)
INPUTS = {
    "array": ARRAY,
    "pandas": FRAME,
    "categorical": FRAME.assign(region=pd.Categorical(REGIONS)),
    "polars": pl.from_pandas(FRAME),
}
CATBOOST_PARAMS = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "depth": 3}


def make_classifier(library, X=None, **params):
    params = {"n_estimators": 12, "learning_rate": 0.3, **params}
    if library == "xgboost":
        return xgboost.XGBClassifier(max_depth=3, enable_categorical=True, n_jobs=1, **params)
    if library == "lightgbm":
        return lightgbm.LGBMClassifier(max_depth=3, verbose=-1, n_jobs=1, **params)
    return catboost.CatBoostClassifier(
        cat_features=find_categoricals(X), **CATBOOST_PARAMS, **params
    )


def find_categoricals(X):
    return ("region",) if "region" in getattr(X, "columns", ()) else None


def train_booster(library, X, y, **params):
    if library == "xgboost":
        params = {"objective": "binary:logistic", "max_depth": 3, "nthread": 1, **params}
        return xgboost.train(params, xgboost.DMatrix(X, y, enable_categorical=True), 12)
    if library == "lightgbm":
        params = {"objective": "binary", "verbose": -1, "num_threads": 1, **params}
        return lightgbm.train(params, lightgbm.Dataset(X, y), 12)
    params = {"loss_function": "Logloss", "learning_rate": 0.3, **CATBOOST_PARAMS, **params}
    return catboost.train(catboost.Pool(X, y, find_categoricals(X)), params, iterations=12)


def fit_model(library, interface, X, y=Y):
    if interface == "native":
        return train_booster(library, X, y)
    return make_classifier(library, X).fit(X, y)


@cache
def get_fitted_model(library, interface, input_name):
    return fit_model(library, interface, INPUTS[input_name])


def predict_probability(model, X):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1]
    if isinstance(model, xgboost.Booster):
        return model.predict(xgboost.DMatrix(X, enable_categorical=True))
    return expit(model.predict(X)) if isinstance(model, catboost.CatBoost) else model.predict(X)


def make_post_processor(post_processor_class, estimator, prefit=True, **params):
    if post_processor_class is FairnessThresholder:
        return post_processor_class(estimator, cv=2, **params)
    if post_processor_class is ThresholdOptimizer:
        return post_processor_class(
            estimator=estimator, prefit=prefit, randomized=False, tol=0.05, cv=2, **params
        )
    return post_processor_class(estimator, prefit=prefit, tol=0.1, cv=2, **params)


def predict_labels(fitted, X):
    if isinstance(fitted, GroupBlindOptimizer) or fitted.sensitive_feature_ids:
        return fitted.predict(X)
    return fitted.predict(X, sensitive_features=SEX)


def predict_with_function(post_processor_class, model, X):
    """Return the decisions for a function that returns the probabilities of `model`."""
    reference = make_post_processor(
        post_processor_class, lambda rows: predict_probability(model, rows)
    )
    return predict_labels(reference.fit(X, Y, sensitive_features=SEX), X)


def reload_from_json(fitted, estimator):
    models = {"estimator": estimator}
    if isinstance(fitted, GroupBlindOptimizer):
        models["group_estimator"] = fitted.group_estimator_
    return type(fitted).from_json(fitted.to_json(), **models)


def reload_natively(model, path):
    if isinstance(model, lightgbm.LGBMClassifier):  # It has no native format of its own.
        return pickle.loads(pickle.dumps(model))
    model.save_model(path)
    if isinstance(model, lightgbm.Booster):
        return lightgbm.Booster(model_file=path)
    loaded = type(model)()
    loaded.load_model(path)
    return loaded


@pytest.mark.parametrize("post_processor_class", POST_PROCESSORS)
@pytest.mark.parametrize("input_name", INPUTS)
@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("library", LIBRARIES)
def test_predict_uses_probabilities_of_prefit_booster_also_after_loading(
    library, interface, input_name, post_processor_class, tmp_path
):
    X = INPUTS[input_name]
    model = get_fitted_model(library, interface, input_name)
    fitted = make_post_processor(post_processor_class, model).fit(X, Y, sensitive_features=SEX)
    expected = predict_with_function(post_processor_class, model, X)
    assert set(expected) == {0, 1}
    reloaded = reload_from_json(fitted, reload_natively(model, str(tmp_path / "model.ubj")))
    for post_processor in (fitted, pickle.loads(pickle.dumps(fitted)), reloaded):
        assert_array_equal(predict_labels(post_processor, X), expected)


@pytest.mark.parametrize("input_name", INPUTS)
@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("library", LIBRARIES)
def test_from_json_raises_for_booster_of_other_fit(library, interface, input_name):
    X = INPUTS[input_name]
    model = get_fitted_model(library, interface, input_name)
    fitted = FairnessThresholder(model).fit(X, Y, sensitive_features=SEX)
    with pytest.raises(ValueError, match="differs from the stored fingerprint"):
        reload_from_json(fitted, fit_model(library, interface, X[:500], Y[:500]))


@pytest.mark.parametrize("post_processor_class", POST_PROCESSORS)
@pytest.mark.parametrize("input_name", INPUTS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_fit_trains_unfitted_booster_with_weights(library, input_name, post_processor_class):
    X = INPUTS[input_name]
    model = make_classifier(library, X)
    fitted = make_post_processor(post_processor_class, model, prefit=False)
    fitted.fit(X, Y, sensitive_features=SEX, sample_weight=WEIGHTS)
    expected = clone(model).fit(X, Y, sample_weight=WEIGHTS)
    assert_allclose(fitted.estimator_.predict_proba(X), expected.predict_proba(X))
    reloaded = reload_from_json(fitted, fitted.estimator_)
    assert_array_equal(predict_labels(reloaded, X), predict_labels(fitted, X))


@pytest.mark.parametrize("input_name", ["categorical", "polars"])
@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("library", LIBRARIES)
def test_predict_matches_reordered_columns_by_name(library, interface, input_name):
    X = INPUTS[input_name]
    model = get_fitted_model(library, interface, input_name)
    table = X.assign(sex=SEX) if input_name == "categorical" else X.with_columns(sex=SEX)
    reversed_table = table[list(table.columns)[::-1]]
    fitted = FairnessThresholder(model, sensitive_feature_ids=["sex"]).fit(reversed_table, Y)
    expected = predict_with_function(FairnessThresholder, model, X)
    assert_array_equal(fitted.predict(table), expected)
    assert_array_equal(fitted.predict(reversed_table), expected)
    with pytest.raises((ValueError, catboost.CatBoostError, lightgbm.basic.LightGBMError)):
        fitted.predict(table[list(table.columns)[1:]])


@pytest.mark.parametrize("names", [None, [0, 1, 2], ["0", "1", "2"], ["sex", "a", "b"]], ids=str)
@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("library", LIBRARIES)
def test_fit_excludes_group_column_for_booster_fitted_on_array(library, interface, names):
    model = get_fitted_model(library, interface, "array")
    table = np.c_[IS_MALE, ARRAY]
    table = table if names is None else pd.DataFrame(table, columns=names)
    fitted = FairnessThresholder(model, sensitive_feature_ids=[0]).fit(table, Y)
    expected = predict_with_function(FairnessThresholder, model, ARRAY)
    assert_array_equal(fitted.predict(table), expected)


@pytest.mark.parametrize("names", [[1, 2], [2, 1], [1, 0]], ids=str)
@pytest.mark.parametrize("library", LIBRARIES)
def test_fit_matches_integer_column_names(library, names):
    X = pd.DataFrame(ARRAY, columns=names)
    model = fit_model(library, "sklearn", X)
    group_name = 3 - sum(names)
    table = X.join(pd.Series(IS_MALE, name=group_name))[[0, 1, 2]]
    fitted = FairnessThresholder(model, sensitive_feature_ids=[group_name]).fit(table, Y)
    assert_array_equal(fitted.predict(table), predict_with_function(FairnessThresholder, model, X))


@pytest.mark.parametrize("post_processor_class", POST_PROCESSORS)
@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1]], ids=str)
@pytest.mark.parametrize(
    ("library", "interface"),
    [("lightgbm", "sklearn"), ("catboost", "sklearn"), *((name, "native") for name in LIBRARIES)],
)
def test_predict_returns_labels_of_y(library, interface, labels, post_processor_class, tmp_path):
    y = np.take(labels, Y)
    # XGBoost, and LightGBM's native interface, accept only 0 and 1.
    accepts_labels = interface == "sklearn" or library == "catboost"
    model = fit_model(library, interface, ARRAY, y if accepts_labels else Y)
    fitted = make_post_processor(post_processor_class, model, pos_label=labels[1])
    fitted.fit(ARRAY, y, sensitive_features=SEX)
    expected = np.take(labels, predict_with_function(post_processor_class, model, ARRAY))
    reloaded = reload_from_json(fitted, reload_natively(model, str(tmp_path / "model.ubj")))
    assert predict_labels(fitted, ARRAY).tolist() == expected.tolist()
    assert predict_labels(reloaded, ARRAY).tolist() == expected.tolist()


@ignore_warnings(UnknownCategoryWarning)
@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize(
    ("library", "params", "cutoff"),
    [
        ("xgboost", {}, 0.5),
        ("xgboost", {"objective": "binary:logitraw", "verbosity": 0}, 0),
        ("xgboost", {"objective": "reg:squarederror"}, 0.5),
        ("lightgbm", {}, 0.5),
        ("lightgbm", {"objective": "regression"}, 0.5),
        ("catboost", {}, 0),
        ("catboost", {"loss_function": "CrossEntropy"}, 0),
        ("catboost", {"loss_function": "RMSE"}, 0.5),
    ],
    ids=str,
)
def test_predict_applies_cutoff_of_objective_to_unknown_group(library, params, cutoff, pos_label):
    model = train_booster(library, ARRAY, Y, **params)
    fitted = make_post_processor(
        ThresholdOptimizer, model, handle_unknown="ignore", pos_label=pos_label
    ).fit(ARRAY, Y, sensitive_features=SEX)
    scores = model.predict(xgboost.DMatrix(ARRAY) if library == "xgboost" else ARRAY)
    assert_array_equal(fitted.predict(ARRAY, sensitive_features=["?x"] * len(Y)), scores > cutoff)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("library", LIBRARIES)
def test_fit_uses_native_booster_without_prefit(library, is_frozen):
    booster = get_fitted_model(library, "native", "array")
    model = FrozenEstimator(booster) if is_frozen else booster
    fitted = make_post_processor(ThresholdOptimizer, model, prefit=False)
    fitted.fit(ARRAY, Y, sensitive_features=SEX)
    expected = predict_with_function(ThresholdOptimizer, booster, ARRAY)
    assert_array_equal(predict_labels(fitted, ARRAY), expected)


class BoosterWrapper:
    def __init__(self, booster):
        self.booster = booster

    def predict(self, X):
        return self.booster.predict(X)


@pytest.mark.parametrize("is_nested", [False, True])
def test_fit_keeps_best_iteration_of_lightgbm_booster(is_nested):
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "learning_rate": 0.5, "num_threads": 1},
        lightgbm.Dataset(ARRAY[:300], Y[:300]),
        valid_sets=[lightgbm.Dataset(ARRAY[300:], Y[300:])],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.current_iteration()
    model = BoosterWrapper(booster) if is_nested else booster
    fitted = FairnessThresholder(model).fit(ARRAY, Y, sensitive_features=SEX)
    for loaded in (fitted, pickle.loads(pickle.dumps(fitted)), reload_from_json(fitted, model)):
        assert_array_equal(loaded.estimator_.predict(ARRAY), booster.predict(ARRAY))


@pytest.mark.parametrize("post_processor_class", POST_PROCESSORS)
@pytest.mark.parametrize("mode", ["prefit", "unfitted", "pipeline"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_fit_supports_early_stopping(library, mode, post_processor_class):
    model = make_classifier(library, n_estimators=100, early_stopping_rounds=3)
    validation_X = ARRAY[::3] + 0.3
    validation_y = Y[::3]
    params = {"eval_set": [(validation_X, validation_y)], "verbose": False}
    if library == "lightgbm":
        params = {"eval_X": validation_X, "eval_y": validation_y}
    expected = clone(model).fit(ARRAY, Y, sample_weight=WEIGHTS, **params)
    if mode == "prefit":
        model = expected
        params = {}
    elif mode == "pipeline":
        model = make_pipeline(make_column_transformer(("passthrough", [0, 1])), model)
        params = {f"{model.steps[-1][0]}__{name}": value for name, value in params.items()}
    fitted = make_post_processor(post_processor_class, model, prefit=mode == "prefit")
    fitted.fit(ARRAY, Y, sensitive_features=SEX, sample_weight=WEIGHTS, **params)
    assert_allclose(fitted.estimator_.predict_proba(ARRAY), expected.predict_proba(ARRAY))


@pytest.mark.parametrize("enable_routing", [False, True])
@pytest.mark.parametrize("library", LIBRARIES)
def test_fit_routes_weights_to_nested_booster(library, enable_routing):
    classifier = make_classifier(library)
    pipeline = make_pipeline(make_column_transformer((StandardScaler(), [0, 1])), classifier)
    model = CalibratedClassifierCV(pipeline, cv=2, ensemble=False)
    with config_context(enable_metadata_routing=enable_routing):
        fitted = FairnessThresholder(model, cv=None)
        fitted.fit(ARRAY, Y, sensitive_features=SEX, sample_weight=WEIGHTS)
    nested = fitted.estimator_.calibrated_classifiers_[0].estimator[-1]
    scaled = StandardScaler().fit(ARRAY, sample_weight=WEIGHTS).transform(ARRAY)
    expected = clone(classifier).fit(scaled, Y, sample_weight=WEIGHTS)
    assert_allclose(nested.predict_proba(scaled), expected.predict_proba(scaled))
    assert type(nested) is type(classifier)
    assert b"_metadata_request" not in pickle.dumps(fitted)
