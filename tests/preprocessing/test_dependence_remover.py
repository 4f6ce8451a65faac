"""DependenceRemover on redundant columns, noisy labels, small groups and edited models."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from evenhand._serialization.schema import dump_record, load_record
from evenhand.exceptions import EvenhandWarning
from evenhand.preprocessing import DependenceRemover
from evenhand.preprocessing._repair.sequential.model import SequentialTransport
from expected_warnings import ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import OneHotEncoder

# Discrete tables and missing groups warn, which test_repair.py checks.
pytestmark = ignore_warnings(EvenhandWarning)

FIT_ROW_COUNT = 5000
TEST_ROW_COUNT = 6000


def make_remover():
    return DependenceRemover(sensitive_feature_ids=["group"]).set_output(transform="pandas")


def make_frame(groups, columns):
    return pd.DataFrame({f"x{index}": column for index, column in enumerate(columns)}).assign(
        group=groups
    )


def repair_test_rows(X, y=None, fit_row_count=FIT_ROW_COUNT):
    remover = make_remover().fit(X[:fit_row_count], None if y is None else y[:fit_row_count])
    return remover.transform(X[fit_row_count:], row_ids=X.index[fit_row_count:])


def compute_test_auc(features, target):
    """Train boosted trees on two thirds of the rows, and test them on the rest."""
    categorical = features.select_dtypes("category")
    features = features.assign(**{name: features[name].cat.codes for name in categorical})
    features = features.to_numpy(float)
    target = np.asarray(target)
    split = len(target) * 2 // 3
    model = HistGradientBoostingClassifier(learning_rate=0.3, max_iter=25, early_stopping=False)
    model.fit(features[:split], target[:split])
    return roc_auc_score(target[split:], model.decision_function(features[split:]))


def make_redundant_tables():
    """Return the groups, a label, and the columns of each table by its name."""
    row_count = FIT_ROW_COUNT + TEST_ROW_COUNT
    random = np.random.default_rng(0)
    groups = random.integers(2, size=row_count)
    x, other, noise, label_noise = random.normal(size=(4, row_count))
    x += groups / 2
    age = np.clip(40 + 12 * x, 17, 90).round()
    first_count = random.poisson(3 + groups)
    second_count = random.poisson(5, row_count)
    city = np.clip(15 * (x + 3), 0, 99).astype(int)

    def encode_as_category(values):
        return pd.Categorical(random.permutation(100)[values.astype(int)].astype(str))

    def mask_values(values):
        return np.where(random.random(row_count) < 0.2, np.nan, values)

    tables = {
        "multiple": [x, 12 * x],
        "exponential": [x, np.exp(x)],
        "decreasing": [x, np.exp(-x)],
        "birth year": [age, 2020 - age],
        "sum": [x, other, x + other],
        "integer sum": [first_count, second_count, first_count + second_count],
        "small noise": [x, x + noise / 100],
        "correlation 0.99": [x, x + noise / 7],
        "rounded": [x, x.round(1)],
        "binned": [x, np.floor(2 * x)],
        "binned first": [np.floor(2 * x), x],
        "category of a number": [age, encode_as_category(age)],
        "nested categories": [encode_as_category(city // 5), encode_as_category(city)],
        "missing values": [mask_values(x), mask_values(12 * x), mask_values(-x)],
        "square": [x, x**2],
        "product": [x, other, x * other],
        "integer product": [first_count, second_count, first_count * second_count],
    }
    return groups, (x + other / 2 + label_noise > 0) * 1, tables


GROUPS, LABELS, TABLES = make_redundant_tables()


@pytest.mark.parametrize("y", [None, LABELS], ids=["without y", "with y"])
@pytest.mark.parametrize("name", TABLES)
def test_transform_hides_group_in_redundant_columns(name, y):
    output = repair_test_rows(make_frame(GROUPS, TABLES[name]), y)
    assert compute_test_auc(output, GROUPS[FIT_ROW_COUNT:]) <= 0.56


@pytest.mark.parametrize(
    ("name", "coefficients", "expected", "tolerance"),
    [
        ("multiple", [12, -1], 0, 1e-12),
        ("birth year", [1, 1], 2020, 0),
        ("integer sum", [1, 1, -1], 0, 0),
        ("sum", [1, 1, -1], 0, 0.1),
    ],
)
def test_transform_keeps_linear_relation(name, coefficients, expected, tolerance):
    output = repair_test_rows(make_frame(GROUPS, TABLES[name]), LABELS)
    assert np.quantile(np.abs(output @ coefficients - expected), 0.9) <= tolerance


def test_transform_keeps_adult_education_consistent(adult):
    names = ["education", "education-num"]
    X = adult[[*names, "age"]].assign(group=adult["sex"])[:10_000]
    output = repair_test_rows(X, adult["class"])
    assert output[names].drop_duplicates().shape == (16, 2)


def test_transform_keeps_difference_of_correlated_columns():
    X = make_frame(GROUPS, TABLES["correlation 0.99"])
    output = repair_test_rows(X)
    assert (output["x1"] - output["x0"]).corr(X["x1"] - X["x0"]) > 0.8


@pytest.mark.parametrize("fit_row_count", [300, 3000])
def test_transform_does_not_reveal_independent_group(fit_row_count):
    output = repair_test_rows(
        make_frame(GROUPS[::-1], TABLES["sum"])[: fit_row_count + TEST_ROW_COUNT],
        None,
        fit_row_count,
    )
    assert compute_test_auc(output, GROUPS[::-1][output.index]) <= 0.56


@pytest.mark.parametrize("fit_row_count", [100, 600, 2000])
@pytest.mark.parametrize("group_count", [2, 5])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_transform_keeps_independent_columns(fit_row_count, group_count, is_weighted):
    # The tests have false positives, so this bounds their rate over many samples.
    unchanged_count = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        x, other, flag, category = random.normal(size=(4, fit_row_count))
        columns = [x.round(1), (x + other).round(1), flag > 1, pd.Categorical(category.round())]
        X = make_frame(random.integers(group_count, size=fit_row_count), columns)
        weights = random.lognormal(size=fit_row_count) if is_weighted else None
        remover = make_remover().fit(X, x + random.normal(size=fit_row_count) > 0, weights)
        output = remover.transform(X, row_ids=X.index)
        unchanged_count += (output == X[output.columns]).all(axis=1).mean() > 0.95
    assert unchanged_count >= 23


def test_transform_changes_only_columns_that_depend_on_group():
    x, other, _ = TABLES["sum"]
    X = make_frame(GROUPS, [x, other.round()])
    output = repair_test_rows(X, fit_row_count=1000)
    assert_array_equal(output["x1"], X["x1"][1000:].clip(*X["x1"][:1000].agg(["min", "max"])))
    assert compute_test_auc(output, GROUPS[1000:]) <= 0.55


def make_group_differences():
    """Return tables in which the groups have the same mean in every column, by their names."""
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, len(GROUPS)))
    is_exclusive = GROUPS & (random.random(len(GROUPS)) < 0.6)
    return {
        "spread": [x * (1 + GROUPS)],
        "interaction": [x, x * (GROUPS - 0.5) + noise],
        "heaping": [np.where(is_exclusive, (2 * x).round() * 2, (4 * x).round()).clip(-4, 4)],
    }


@pytest.mark.parametrize("columns", make_group_differences().values(), ids=make_group_differences())
def test_transform_removes_differences_other_than_mean(columns):
    X = make_frame(GROUPS, columns)
    assert compute_test_auc(X.drop(columns="group"), GROUPS) > 0.58
    assert compute_test_auc(repair_test_rows(X, fit_row_count=2000), GROUPS[2000:]) <= 0.55


def test_transform_removes_differences_that_are_significant_only_together():
    values = np.random.default_rng(0).normal(size=(60, len(GROUPS))) + GROUPS / 10
    output = repair_test_rows(make_frame(GROUPS, values), fit_row_count=1000)
    assert abs(output.mean(axis=1).groupby(GROUPS[1000:]).mean().diff()[1]) < 0.05


def test_transform_removes_difference_that_many_categories_explain():
    X = make_frame(GROUPS, TABLES["category of a number"][::-1])
    output = repair_test_rows(X, fit_row_count=400)
    before, after = (table["x1"].groupby(X["group"]).mean().diff()[1] for table in (X, output))
    assert abs(after) < before / 2


def test_transform_repairs_few_rows_of_disjoint_groups():
    X = make_frame([0, 0, 0, 1, 1, 1], [[1, 2, 3, 11, 12, 13]])
    rows = X.loc[np.tile(X.index, 500)].reset_index(drop=True)
    output = make_remover().fit(X).transform(rows, row_ids=rows.index)
    assert_allclose(output["x0"].groupby(rows["group"]).mean(), 7, atol=0.5)


@pytest.mark.parametrize("name", ["square", "product"])
def test_transform_lowers_group_auc_of_nonlinear_columns_after_small_fit(name):
    X = make_frame(GROUPS, TABLES[name])
    outputs = [repair_test_rows(X[start:], fit_row_count=180) for start in range(0, 1080, 180)]
    aucs = [compute_test_auc(output, GROUPS[output.index]) for output in outputs]
    assert np.mean(aucs) < compute_test_auc(X.drop(columns="group"), GROUPS)


def test_fit_does_not_count_copies_of_continuous_rows_as_evidence():
    X = make_frame(GROUPS, TABLES["product"])
    copies = np.repeat(np.arange(1000), 20)
    expected = make_remover().fit(X[:1000], LABELS[:1000]).transform(X, row_ids=X.index)
    actual = make_remover().fit(X.iloc[copies], LABELS[copies]).transform(X, row_ids=X.index)
    assert (actual == expected).all(axis=1).mean() > 0.95
    assert compute_test_auc(actual[1000:], GROUPS[1000:]) <= 0.56


@pytest.mark.usefixtures("simd_level")
def test_fit_with_regressions_ignores_row_order_batches_and_threads():
    X = make_frame(GROUPS, [*TABLES["sum"], *TABLES["missing values"], TABLES["square"][1]])
    remover = make_remover().fit(X, LABELS)
    with threadpoolctl.threadpool_limits(1, user_api="evenhand"):
        assert make_remover().fit(X[::-1], LABELS[::-1]).to_json() == remover.to_json()
    expected = remover.transform(X, row_ids=X.index)[5:12]
    for model in (remover, pickle.loads(pickle.dumps(remover))):
        assert_frame_equal(model.transform(X[5:12], row_ids=X.index[5:12]), expected)


@pytest.mark.parametrize("positive_rate", [0.5, 0.1])
def test_fit_transform_does_not_leak_labels_through_categories(positive_rate):
    random = np.random.default_rng(0)
    columns = random.integers(300, size=(5, 2000)).astype(str)
    X = make_frame(GROUPS[:2000], columns)
    y = random.random(2000) < positive_rate
    output = make_remover().fit_transform(X, y)
    assert_frame_equal(output, make_remover().fit(X, y).transform(X))
    assert_frame_equal(output, make_remover().fit_transform(X))
    one_hot = OneHotEncoder().fit_transform(output)
    assert cross_val_score(LogisticRegression(), one_hot, y, scoring="roc_auc").mean() < 0.55


@pytest.mark.parametrize("is_weighted", [False, True])
def test_fit_ignores_labels_that_only_noise_columns_predict(is_weighted):
    random = np.random.default_rng(0)
    X = make_frame(GROUPS[:500], random.normal(size=(100, 500)))
    y = random.integers(2, size=500)
    weights = random.lognormal(size=500) if is_weighted else None
    assert make_remover().fit(X, y, weights)._fitted.score is None


def test_transform_keeps_label_signal_of_many_categories():
    random = np.random.default_rng(0)
    codes = random.integers(100, size=len(GROUPS))
    effects = random.normal(size=100)
    y = effects[codes] + random.normal(size=len(GROUPS)) > 0
    output = repair_test_rows(make_frame(GROUPS, [codes.astype(str)]), y)
    assert roc_auc_score(y[FIT_ROW_COUNT:], effects[output["x0"].astype(int)]) > 0.75


@pytest.mark.parametrize("dtypes", [("float64", "float32"), ("float32", "float64")])
def test_transform_gives_same_output_in_other_precision(dtypes):
    # Each group reaches the same decimals with other float64 rounding errors.
    tenths = np.round(10 * TABLES["multiple"][0])
    values = np.where(GROUPS, tenths / 10, tenths * 0.1)
    fit_table, transform_table = (make_frame(GROUPS, [values.astype(dtype)]) for dtype in dtypes)
    remover = make_remover().fit(fit_table)
    expected, actual = (remover.transform(X, row_ids=X.index) for X in (fit_table, transform_table))
    assert_array_equal(actual.astype("float32"), expected.astype("float32"))
    assert compute_test_auc(actual, GROUPS) <= 0.54


@pytest.mark.parametrize("decimals", [0, 8])
@pytest.mark.parametrize(("group", "row_count"), [("c", 1), ("c", 90), (None, 2000)])
def test_transform_excludes_small_and_missing_groups_from_target(group, row_count, decimals):
    random = np.random.default_rng(0)
    groups = np.array([group] * row_count + ["a", "b"] * 5000, object)
    is_outlier = np.arange(len(groups)) < row_count
    values = (random.normal(50, 5, len(groups)) + 950 * is_outlier).round(decimals)
    X = make_frame(groups, [values, 12 * values, np.where(is_outlier, "rare", "common")])
    output = make_remover().fit_transform(X, values > 50, row_ids=X.index)
    assert_allclose(output[["x0", "x1"]].mean(), [50, 600], rtol=0.005)
    assert output["x0"].max() <= values[~is_outlier].max()
    assert (output["x2"] == "common").all()
    if row_count > 1:
        assert_allclose(output["x0"][is_outlier].std(), 5, rtol=0.3)


@pytest.mark.parametrize("groups", [[None] * 3000, np.arange(3000) % 150], ids=["missing", "small"])
def test_fit_uses_small_or_missing_groups_without_others(groups):
    X = make_frame(groups, [np.random.default_rng(0).normal(50, 5, 3000)])
    output = make_remover().fit_transform(X)["x0"]
    assert_allclose([output.mean(), output.std()], [50, 5], atol=0.75)


@pytest.fixture(scope="module")
def stored_model():
    groups = np.where(np.arange(len(GROUPS)) < 20, 2, GROUPS)
    X = make_frame(groups, [*TABLES["multiple"], np.where(GROUPS, "a", "b")])
    return dump_record(make_remover().fit(X, LABELS)._fitted)


def replace_first(value):
    return lambda array: np.insert(array[1:], 0, value)


@pytest.mark.parametrize(
    ("path", "edit", "message"),
    [
        (["seed"], lambda _: -1, "seed"),
        (["scales"], lambda scales: scales[1:], "scales must have 3"),
        (["scales", 0, "edges"], np.flip, "sorted"),
        (["scales", 0, "levels"], replace_first(999), "levels"),
        (["scales", 0, "values"], replace_first(np.inf), "finite"),
        (["scales", 2, "values"], replace_first(7), "categories"),
        (["score"], lambda _: None, "links must have"),
        (["score", "lengths"], replace_first(2**31), "splits"),
        (["score", "terms"], replace_first(np.nan), "terms"),
        (["links"], lambda links: links[::-1], "earlier columns"),
        (["links", 1, "splits"], replace_first(5), "existing leaves"),
        (["links", 1, "pooled"], replace_first(1), "pooled"),
        (["links", 1, "min_spans"], lambda array: array[1:], "min_spans"),
        (["links", 1, "target"], lambda array: array[1:], "target"),
        (["links", 1, "cells"], replace_first(10**6), "cells"),
        (["links", 1, "own_corners"], np.flip, "own_corners"),
        (["links", 1, "sizes"], replace_first(-1), "sizes"),
        (["links", 2, "regression", "columns"], replace_first(9), "earlier columns"),
        (["links", 2, "regression", "terms"], lambda array: array[1:], "terms"),
    ],
)
def test_check_invariants_raises_for_edited_model(stored_model, path, edit, message):
    state = container = copy.deepcopy(stored_model)
    for key in path[:-1]:
        container = container[key]
    container[path[-1]] = edit(container[path[-1]])
    with pytest.raises(ValueError, match=message):
        load_record(SequentialTransport, state)
