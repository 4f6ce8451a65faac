"""The results printed in MATLAB's manual page for fairnessThresholder."""

import numpy as np
import pytest
from evenhand.exceptions import PooledGroupsWarning
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder
from expected_warnings import ignore_warnings
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

PRESSURE_COLUMNS = ["Diastolic", "Systolic"]


def approx_four_decimals(value):
    return pytest.approx(value, abs=5e-5)


@pytest.fixture(scope="module")
def patients(external_data):
    table = external_data.read_table("patients.csv")
    return table, table.query("split == 'train'"), table.query("split == 'validation'")


def test_thresholder_matches_matlab_for_a_logistic_score_function(patients):
    table, train, validation = patients
    model = LogisticRegression(alpha=1e-12, solver="newton-cholesky", tol=1e-10)
    model.fit(train[PRESSURE_COLUMNS], train["Smoker"] == "Nonsmoker")
    thresholder = FairnessThresholder(
        lambda rows: model.predict_proba(rows[PRESSURE_COLUMNS])[:, 1],
        sensitive_feature_ids=["Gender"],
        pos_label="Nonsmoker",
        bias_metric_range=[0.9, 1.1],
        max_thresholds=100,
    ).fit(validation, "Smoker")
    assert thresholder.reference_groups_ == ["Female"]
    assert (
        thresholder.threshold_,
        thresholder.bias_metric_value_,
        thresholder.validation_loss_,
    ) == approx_four_decimals((0.8087, 0.9538, 0.16))
    assert (
        "".join(label[0] for label in thresholder.predict(table[:30]))
        == "SNSNNNSNNNNNNSNSSNNNNNNSSNNNNS"
    )


def test_thresholder_matches_matlab_for_a_linear_svm(patients):
    _, train, validation = patients
    X, X_validation = (
        (rows[PRESSURE_COLUMNS] - train[PRESSURE_COLUMNS].mean()) / train[PRESSURE_COLUMNS].std()
        for rows in (train, validation)
    )
    model = SVC(kernel="linear", tol=1e-10).fit(X, train["Smoker"])
    y = validation["Smoker"]
    groups = validation["Gender"]
    audit = FairnessMetrics(
        y, model.predict(X_validation), sensitive_features=groups, pos_label="Nonsmoker"
    )
    assert audit.report("StatisticalParityDifference")["spd"].tolist() == approx_four_decimals(
        [0, -0.064412]
    )
    thresholder = FairnessThresholder(
        model, bias_metric="StatisticalParityDifference", pos_label="Nonsmoker", max_thresholds=100
    )
    thresholder.fit(X_validation, y, sensitive_features=groups)
    assert (
        thresholder.threshold_,
        thresholder.bias_metric_value_,
        thresholder.validation_loss_,
    ) == approx_four_decimals((0.5115, -0.0209, 0.12))


class LeafFrequencyTree(ClassifierMixin, BaseEstimator):
    """The decision tree of MATLAB's manual. X has the class counts of each row's leaf."""

    def fit(self, X, y):
        self.classes_ = np.array(["good", "poor"])
        return self

    def predict_proba(self, X):
        good = X["leaf_good"] / X["leaf_n"]
        return np.c_[good, 1 - good]

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


@ignore_warnings(PooledGroupsWarning)
def test_thresholder_matches_matlab_for_a_tree_with_several_reference_groups(external_data):
    splits = dict(list(external_data.read_table("credit.csv").groupby("split")))
    tree = LeafFrequencyTree().fit(None, None)
    test = splits["test"]
    thresholder = FairnessThresholder(
        tree,
        sensitive_feature_ids=["Industry"],
        pos_label="good",
        reference_groups=[6, 11],
        bias_metric="spd",
        bias_metric_range=[-0.005, 0.005],
        max_thresholds=100,
    ).fit(splits["validation"], "Rating")
    assert thresholder.favor_ == "reference"
    assert thresholder.threshold_ == pytest.approx(0.544, abs=0.002)
    assert (
        thresholder.bias_metric_value_,
        thresholder.validation_loss_,
        thresholder.loss(test, "Rating"),
    ) == approx_four_decimals((0.0034, 0.1198, 0.1183))

    def compute_by_industry(rows, predictions, metric):
        audit = FairnessMetrics(
            rows["Rating"],
            predictions,
            sensitive_features=rows["Industry"],
            pos_label="good",
            reference_group=11,
        )
        return audit.report(metric)[metric]

    labels = (
        "-0.075908 -0.14063 -0.062963 -0.1762 -0.10257 -0.027057 -0.035678 -0.08278 -0.15604 "
        "-0.19972 0 -0.058364"
    )
    original = "0.96499 1.0755 0.94643 1.0541 1.0262 1.0186 0.99692 1.077 1.0392 1.0781 1 1.0392"
    adjusted = "0.95014 1.0634 0.94643 1.0392 1.0132 1.0186 0.96067 1.077 1.0103 1.0635 1 1.0225"
    assert_allclose(
        compute_by_industry(splits["train"], None, "spd"),
        np.array(labels.split(), float),
        rtol=5e-5,
    )
    predictions_by_model = {"original": tree.predict(test), "adjusted": thresholder.predict(test)}
    assert_allclose(
        compute_by_industry(test, predictions_by_model, "di"),
        np.array(f"{original} {adjusted}".split(), float),
        rtol=5e-5,
    )


def test_thresholder_adjusts_a_weighted_boosted_ensemble_on_a_census_table(adult):
    train, validation = train_test_split(adult.dropna(), test_size=0.4, random_state=0)
    text_columns = ["education", "occupation", "workclass"]
    predictors = [*text_columns, "capital-gain", "capital-loss", "education-num", "hours-per-week"]
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), text_columns), remainder="passthrough"
    )
    model = make_pipeline(encoder, AdaBoostClassifier(random_state=0))
    model.fit(train[predictors], train["class"], adaboostclassifier__sample_weight=train["fnlwgt"])
    thresholder = FairnessThresholder(
        model, sensitive_feature_ids=["sex"], pos_label=">50K", response_method="decision_function"
    )
    thresholder.fit(validation, "class", sample_weight=validation["fnlwgt"])
    assert (thresholder.status_, thresholder.reference_groups_) == ("adjusted", ["Male"])
    decisions = thresholder.predict(validation.drop(columns="class")) == ">50K"
    female, male = (
        np.average(decisions[rows], weights=validation["fnlwgt"][rows])
        for rows in (validation["sex"] == sex for sex in ("Female", "Male"))
    )
    assert 0.8 <= female / male == pytest.approx(thresholder.bias_metric_value_)
    assert thresholder.bias_metric_value_ <= 1.25
