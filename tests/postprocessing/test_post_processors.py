"""Handling of models, columns and groups in FairnessThresholder and ThresholdOptimizer."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from evenhand.exceptions import (
    ConstantPredictionWarning,
    InfeasibleConstraintWarning,
    MissingValueWarning,
    PooledGroupsWarning,
    UnknownCategoryWarning,
)
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from expected_warnings import ignore_warnings
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FEATURES = ["age", "education-num", "hours-per-week"]


@pytest.fixture(params=["thresholder", "optimizer"])
def make_estimator(request):
    def make_estimator(estimator=None, **options):
        if request.param == "thresholder":
            return FairnessThresholder(estimator, **options)
        return ThresholdOptimizer(
            estimator=estimator,
            prefit=hasattr(estimator, "classes_"),
            randomized=False,
            tol=0.02,
            **options,
        )

    return partial(make_estimator, pos_label=">50K")


@pytest.fixture(scope="module")
def table(adult):
    return adult[["class", "sex", *FEATURES, "race"]][:1500].astype(
        {"class": str, "sex": str, "race": str}
    )


@pytest.fixture(scope="module")
def model(table):
    return LogisticRegression().fit(table[FEATURES], table["class"])


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_predict_is_equal_for_every_kind_of_model(make_estimator, table, model, container):
    scores = model.predict_proba(table[FEATURES])[:, 1]
    expected = (
        make_estimator()
        .fit(scores, table["class"], sensitive_features=table["sex"])
        .predict(scores, sensitive_features=table["sex"])
    )
    assert set(expected) == {">50K", "<=50K"}
    inference_table = container(table[["sex", *FEATURES[::-1]]])  # No label; columns reordered.

    def predict_scores(X):
        return model.predict_proba(pd.DataFrame({name: X[name].to_numpy() for name in FEATURES}))[
            :, 1
        ]

    for estimator in (model, FrozenEstimator(model), predict_scores):
        fitted = make_estimator(estimator, sensitive_feature_ids=["sex"]).fit(
            container(table), "class"
        )
        assert_array_equal(fitted.predict(inference_table), expected)
        assert fitted.score(container(table), "class") == pytest.approx(
            np.mean(expected == table["class"])
        )
    score_table = container(table[["class", "sex"]].assign(score=scores))
    assert_array_equal(
        make_estimator(sensitive_feature_ids=["sex"])
        .fit(score_table, "class")
        .predict(score_table),
        expected,
    )


def test_fit_cross_fits_an_unfitted_model_without_label_or_group_columns(make_estimator, table):
    rows = table.drop(columns="race")
    fitted = make_estimator(
        LogisticRegression(), sensitive_feature_ids=["sex"], cv=StratifiedKFold()
    )
    fitted.fit(rows, "class")
    assert list(fitted.estimator_.feature_names_in_) == FEATURES
    assert not hasattr(fitted.estimator, "coef_")
    out_of_fold = cross_val_predict(
        LogisticRegression(), rows[FEATURES], rows["class"], method="predict_proba"
    )[:, 1]
    expected = make_estimator().fit(out_of_fold, rows["class"], sensitive_features=rows["sex"])
    scores = fitted.estimator_.predict_proba(rows[FEATURES])[:, 1]
    assert_array_equal(
        fitted.predict(rows), expected.predict(scores, sensitive_features=rows["sex"])
    )
    assert np.all(
        cross_val_score(fitted, rows.drop(columns="class"), rows["class"], error_score="raise")
        > 0.7
    )
    with pytest.raises(ValueError, match="exactly one test fold"):
        fitted.set_params(cv=ShuffleSplit(2)).fit(rows, "class")


def test_set_params_raises_for_prefit_estimator(make_estimator, model):
    wrapper = make_estimator(model)
    assert clone(make_pipeline(wrapper))[0].estimator is model
    with pytest.raises(ValueError, match="never refitted"):
        wrapper.set_params(estimator__tol=2)
    assert model.tol == 1e-4
    assert make_estimator(LogisticRegression()).set_params(estimator__tol=2).estimator.tol == 2


def test_fit_passes_sample_weight_to_every_pipeline_step_or_raises(make_estimator, table):
    weights = np.arange(len(table)) % 3
    fit_model = partial(
        lambda model: make_estimator(model).fit(
            table[FEATURES], table["class"], sensitive_features=table["sex"], sample_weight=weights
        )
    )
    inner = fit_model(make_pipeline(StandardScaler(), LogisticRegression())).estimator_
    repeated = table.loc[table.index.repeat(weights)]
    expected = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        repeated[FEATURES], repeated["class"]
    )
    np.testing.assert_allclose(inner[-1].coef_, expected[-1].coef_, rtol=1e-6)
    with pytest.raises(
        ValueError, match="KNeighborsClassifier, cannot be fitted with sample_weight"
    ):
        fit_model(KNeighborsClassifier())


def test_fit_splits_extra_keywords_by_fold_for_the_model(table):
    class RecordingModel(LogisticRegression):
        def fit(self, X, y, ages, note):
            assert_array_equal(X["age"], ages)
            self.note_ = note
            return super().fit(X, y)

    optimizer = ThresholdOptimizer(estimator=RecordingModel(), pos_label=">50K")
    optimizer.fit(
        table[FEATURES],
        table["class"],
        sensitive_features=table["sex"],
        ages=table["age"],
        note="x",
    )
    assert optimizer.estimator_.note_ == "x"
    with pytest.raises(TypeError, match="'sample_weights'"):
        ThresholdOptimizer().fit(
            [0.1, 0.9], [0, 1], sensitive_features=[0, 1], sample_weights=[1, 2]
        )


@ignore_warnings(InfeasibleConstraintWarning, ConstantPredictionWarning)
def test_fit_passes_x_to_the_model_without_validation(make_estimator, table):
    with_missing = table[FEATURES].mask(table[FEATURES] > 60)
    for estimator, X in [
        (HistGradientBoostingClassifier(max_iter=20), with_missing),
        (LogisticRegression(), scipy.sparse.coo_matrix(table[FEATURES])),
        (
            lambda images: images.mean(axis=(1, 2)) / 100,
            np.repeat(table[FEATURES].to_numpy()[..., None], 2, 2),
        ),
    ]:
        fitted = make_estimator(estimator).fit(X, table["class"], sensitive_features=table["sex"])
        assert fitted.score(X, table["class"], sensitive_features=table["sex"]) > 0.7


def test_fit_excludes_rows_with_a_missing_group_and_warns_once(make_estimator, table):
    with_missing = table.drop(columns="race").astype({"sex": object, "class": object})
    with_missing.loc[:4, "sex"], with_missing.loc[4, "class"] = (
        [None, np.nan, pd.NA, "", None],
        None,
    )
    with pytest.warns(
        MissingValueWarning, match="Excluded 5 rows whose group is missing"
    ) as caught:
        fitted = make_estimator(LogisticRegression(), sensitive_feature_ids=["sex"]).fit(
            with_missing, "class"
        )
    assert [record.filename for record in caught if record.category is MissingValueWarning] == [
        __file__
    ]
    assert_array_equal(
        fitted.predict(table), clone(fitted).fit(with_missing[5:], "class").predict(table)
    )


@ignore_warnings(UnknownCategoryWarning)
def test_predict_raises_or_returns_the_baseline_for_an_unknown_group(make_estimator, table, model):
    fitted = make_estimator(model, sensitive_feature_ids=["sex"]).fit(table, "class")
    with pytest.raises(ValueError, match="Unknown groups 'X'; fit saw 'Female', 'Male'"):
        fitted.predict(table.assign(sex="X"))
    assert_array_equal(
        fitted.set_params(handle_unknown="ignore").predict(table.assign(sex="X")),
        model.predict(table[FEATURES]),
    )
    with pytest.raises(ValueError, match="age"):
        fitted.predict(table.drop(columns="age"))


@ignore_warnings(MissingValueWarning)
def test_predict_uses_the_model_threshold_for_a_missing_group(table, model):
    threshold_model = FixedThresholdClassifier(model, threshold=0.3).fit(
        table[FEATURES], table["class"]
    )
    fitted = ThresholdOptimizer(
        estimator=threshold_model, prefit=True, pos_label=">50K", sensitive_feature_ids=["sex"]
    )
    fitted.set_params(handle_unknown="ignore").fit(table, "class")
    assert_array_equal(
        fitted.predict(table.assign(sex=None)), threshold_model.predict(table[FEATURES])
    )


@ignore_warnings(PooledGroupsWarning)
def test_predict_matches_group_columns_by_name(make_estimator, table, model):
    groups = pd.DataFrame({"male": table["sex"] == "Male", "white": table["race"] == "White"})
    fitted = make_estimator(model).fit(table, "class", sensitive_features=groups)
    assert_array_equal(
        fitted.predict(table, sensitive_features=groups[["white", "male"]]),
        fitted.predict(table, sensitive_features=groups.to_numpy(float)),
    )
    with pytest.raises(ValueError, match="has 1 column"):
        fitted.predict(table, sensitive_features=groups["male"])


def test_fit_raises_without_pos_label_or_for_unknown_labels(make_estimator, table, model):
    with pytest.raises(ValueError, match="pos_label must specify"):
        make_estimator(model, pos_label=None, sensitive_feature_ids=["sex"]).fit(table, "class")
    with pytest.raises(ValueError, match="y has the labels 0; the classes are"):
        make_estimator(model, sensitive_feature_ids=["sex"]).fit(table, np.zeros(len(table), int))


def test_fit_selects_columns_that_the_model_renamed(make_estimator, table):
    spaced = table.rename(columns=lambda name: name.replace("-", " "))
    features = ["age", "education num", "hours per week"]
    model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(
        spaced[features], table["class"]
    )
    shuffled = spaced[[*features[::-1], "sex", "class"]]
    expected = make_estimator(model).fit(
        spaced[features], table["class"], sensitive_features=table["sex"]
    )
    fitted = make_estimator(model, sensitive_feature_ids=["sex"]).fit(shuffled, "class")
    assert_array_equal(
        fitted.predict(shuffled),
        expected.predict(spaced[features], sensitive_features=table["sex"]),
    )


def test_predict_accepts_a_table_without_columns_that_the_model_drops(make_estimator, table):
    model = make_pipeline(make_column_transformer(("passthrough", FEATURES)), LogisticRegression())
    fitted = make_estimator(model.fit(table, table["class"]), sensitive_feature_ids=["sex"]).fit(
        table, "class"
    )
    assert_array_equal(fitted.predict(table[["sex", *FEATURES]]), fitted.predict(table))
    with pytest.raises(ValueError, match="is missing the columns 'sex'"):
        fitted.predict(table[FEATURES])


def test_fit_raises_if_probabilities_contradict_the_model_predictions(table):
    class Miscalibrated(LogisticRegression):
        def predict_proba(self, X):
            return super().predict_proba(X) ** [2, 0.5]

    model = Miscalibrated().fit(table[FEATURES], table["class"])
    with pytest.raises(ValueError, match=r"Set cutoff.*decision_function"):
        FairnessThresholder(model, sensitive_feature_ids=["sex"], pos_label=">50K").fit(
            table, "class"
        )


def test_fit_and_score_raise_for_reordered_scores_or_labels(make_estimator, table, model):
    with pytest.raises(ValueError, match="different orders"):
        make_estimator(lambda X: X["age"].sort_values() / 100, sensitive_feature_ids=["sex"]).fit(
            table, "class"
        )
    scores = model.predict_proba(table[FEATURES])[:, 1]
    fitted = make_estimator().fit(scores, table["class"], sensitive_features=table["sex"])
    with pytest.raises(ValueError, match="different orders"):
        fitted.score(scores, table["class"].sort_values(), sensitive_features=table["sex"])


@ignore_warnings(MissingValueWarning)
@pytest.mark.parametrize("pos_label", [">50K", "<=50K"])
def test_baseline_threshold_is_one_half_for_a_model_that_predicts_scores(table, model, pos_label):
    class Booster:
        def predict(self, X):
            return model.predict_proba(X[FEATURES])[:, 1]

    fitted = ThresholdOptimizer(
        estimator=Booster(), prefit=True, pos_label=pos_label, sensitive_feature_ids=["sex"]
    ).set_params(handle_unknown="ignore")
    assert_array_equal(
        fitted.fit(table, "class").predict(table.assign(sex=None)), model.predict(table[FEATURES])
    )
