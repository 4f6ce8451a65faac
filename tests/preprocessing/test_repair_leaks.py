"""The repairs must not make the group easier to predict than it was."""

import dask.array
import numpy as np
import pandas as pd
import pytest
from evenhand.exceptions import MissingValueWarning
from evenhand.preprocessing import DependenceRemover, DisparateImpactRemover
from expected_warnings import ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

ROW_COUNT = 12_000
RANDOM = np.random.default_rng(0)
GROUPS, ROW_IDS = RANDOM.integers(2, size=ROW_COUNT), np.arange(ROW_COUNT)
VALUES = RANDOM.normal(0.6 * GROUPS)
GRIDS = {
    "one decimal": VALUES.round(1),
    "two decimals": VALUES.round(2),
    "multiples of 0.25": (4 * VALUES).round() / 4,
    "multiples of 500": (4 * VALUES).round() * 500,
    "arbitrary values": np.array([0, 1.7, 5, 40.1])[np.digitize(VALUES, [-0.5, 0.3, 1])],
}
FEATURES = GRIDS | {
    "continuous": VALUES,
    "zero-inflated": np.maximum(VALUES, 0),
    "heaped": GRIDS["multiples of 500"]
    + (ROW_IDS % 50 == 0) * RANDOM.integers(500, size=ROW_COUNT),
    "missing values": np.where(RANDOM.random(ROW_COUNT) < 0.1 + 0.1 * GROUPS, np.nan, VALUES),
    "independent": np.c_[VALUES > 0, RANDOM.normal(0.3 * GROUPS).round()],
    "multiple": np.c_[VALUES.round(), 12 * VALUES.round()],
    "reversed": np.c_[VALUES.round(), 1990 - VALUES.round()],
    "continuous reversed": np.c_[VALUES, -12 * VALUES],
    "complement": np.c_[VALUES > 0, VALUES <= 0],
    "rounded copy": np.c_[VALUES.round(), VALUES],
    "rounded copy of a grid": np.c_[GRIDS["one decimal"], GRIDS["one decimal"].round()],
    "exponential": np.c_[VALUES, np.exp(VALUES)],
    "clipped copy": np.c_[VALUES.clip(0), VALUES],
}
BINARY = np.c_[GROUPS, VALUES > 0]


@pytest.fixture(params=[DisparateImpactRemover, DependenceRemover])
def remover(request):
    return request.param(sensitive_feature_ids=[0])


def make_remover(repair=1.0):
    return DisparateImpactRemover(sensitive_feature_ids=[0], repair=repair)


def compute_group_auc(features, groups=GROUPS):
    middle = len(groups) // 2
    tree = DecisionTreeClassifier(min_samples_leaf=10, random_state=0)
    tree.fit(features[:middle], groups[:middle])
    return roc_auc_score(groups[middle:], tree.predict_proba(features[middle:])[:, 1])


@pytest.mark.parametrize("fit_size", [1500, ROW_COUNT])
@pytest.mark.parametrize("name", FEATURES)
def test_disparate_impact_remover_does_not_raise_group_auc(name, fit_size):
    X = np.c_[GROUPS, FEATURES[name]]
    remover, baseline = make_remover().fit(X[:fit_size]), compute_group_auc(X[:, 1:])
    for repair in (0.3, 0.8, 1):
        output = remover.set_params(repair=repair).transform(X, row_ids=ROW_IDS)
        assert compute_group_auc(output) < baseline


@pytest.mark.parametrize("fit_size", [100, 300, 1000])
def test_disparate_impact_remover_leaves_most_independent_columns_unchanged(fit_size):
    noise = np.random.default_rng(1).normal(size=(2000, 90))
    X = pd.DataFrame(
        np.c_[GROUPS[:2000], noise[:, :30], noise[:, 30:60].round(1), noise[:, 60:] > 0]
    )
    X = X.astype(dict.fromkeys(range(61, 91), "category"))
    is_unchanged = (make_remover().fit(X[:fit_size]).transform(X) == X.to_numpy()[:, 1:]).all(
        axis=0
    )
    assert is_unchanged.reshape(3, 30).mean(axis=1).min() > 0.7


@pytest.mark.parametrize(
    ("values", "fit_size"),
    [
        (VALUES + 0.6 * GROUPS, 100),
        ((VALUES + 0.6 * GROUPS).round(2), 100),
        ((VALUES - 0.6 * GROUPS) * (1 + 2 * GROUPS), 100),
        (np.where(ROW_IDS % 2 * GROUPS, np.nan, VALUES - 0.6 * GROUPS), 100),
        (2 * (5 * VALUES - 3 * GROUPS).round() + GROUPS, 1000),
    ],
    ids=["location", "location on a grid", "spread", "missing rate", "parity"],
)
def test_disparate_impact_remover_repairs_real_differences_after_small_fit(values, fit_size):
    X = np.c_[GROUPS, values]
    output = make_remover().fit(X[:fit_size]).transform(X, row_ids=ROW_IDS)
    assert compute_group_auc(output) < 0.65 < compute_group_auc(X[:, 1:])


def test_disparate_impact_remover_repairs_weak_evidence_among_real_differences():
    weak = np.tile(np.linspace(0, 1, 100), 2) + np.repeat([0, 0.05], 100)
    groups = np.repeat([0, 1], 100)
    strong = np.random.default_rng(0).normal(groups[:, None], size=(200, 4))
    assert_array_equal(make_remover().fit_transform(np.c_[groups, weak])[:, 0], weak)
    output = make_remover().fit_transform(np.c_[groups, weak, strong])[:, 0]
    assert_allclose(output[:100].mean(), output[100:].mean(), atol=0.005)


@pytest.mark.parametrize("repair", [0.5, 1])
def test_disparate_impact_remover_recomputes_derived_columns(repair):
    def make_table(age):
        band = pd.cut(age, [-np.inf, 30, 40, 50, np.inf], labels=["young", "a", "z", "old"])
        columns = {"band": band, "decade": age // 10, "age": age, "year": 2020 - age}
        return pd.DataFrame(columns | {"is_missing": age.isna()})

    age = pd.Series((40 + 10 * VALUES).round().clip(20, 65)).mask(ROW_IDS % (5 + 5 * GROUPS) == 0)
    X = make_table(age).assign(group=GROUPS)
    remover = DisparateImpactRemover(sensitive_feature_ids=["group"], repair=repair)
    remover = DisparateImpactRemover.from_json(remover.fit(X[:3000]).to_json())
    output = remover.set_output(transform="pandas").transform(X, row_ids=ROW_IDS)
    assert (output["age"] - age).abs().mean() > 1
    pd.testing.assert_frame_equal(output, make_table(output["age"]))


def test_disparate_impact_remover_repairs_rows_that_break_a_derivation_separately():
    remover = make_remover().fit(np.c_[GROUPS, VALUES, 12 * VALUES])
    output = remover.transform(np.c_[GROUPS, VALUES + 1, 12 * VALUES], row_ids=ROW_IDS)
    assert np.abs(output[:, 1] / 12 - (VALUES - 0.6 * GROUPS + 0.3)).mean() < 0.05
    assert np.median(output[:, 0] - output[:, 1] / 12) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("repair", [0.3, 0.8, 1])
@pytest.mark.parametrize("name", GRIDS)
def test_disparate_impact_remover_keeps_grid_and_order(name, repair):
    values = GRIDS[name]
    output = make_remover(repair).fit_transform(np.c_[GROUPS, values], row_ids=ROW_IDS)[:, 0]
    assert np.isin(output, values).all()
    input_gap, output_gap = (
        np.diff(pd.Series(column).groupby(GROUPS).mean()) for column in (values, output)
    )
    assert_allclose(output_gap / input_gap, 1 - repair, atol=0.04)
    ranges = pd.Series(output[GROUPS == 0]).groupby(values[GROUPS == 0]).agg(["min", "max"])
    assert (np.diff(ranges.to_numpy().ravel()) >= 0).all()


def test_disparate_impact_remover_keeps_medians_of_disjoint_discrete_groups():
    X = np.tile(np.c_[[0, 0, 0, 1, 1, 1], [1, 2, 3, 11, 12, 13]], (50, 1))
    assert_array_equal(make_remover().fit_transform(X)[:, 0], [6, 7, 8] * 100)


def test_disparate_impact_remover_keeps_relabelled_categories_consistent():
    X = pd.DataFrame({"group": GROUPS, "first": np.where(VALUES > 0, "a", "b")})
    output = make_remover().fit_transform(X.assign(second=np.where(VALUES > 0, "z", "y")))
    assert set(map(tuple, output)) == {("a", "z"), ("b", "y")}


@pytest.mark.parametrize("repair", [0.8, 1])
@pytest.mark.parametrize(("fit_dtype", "dtype"), ["df", "fd"])
def test_disparate_impact_remover_matches_ties_across_float_types(fit_dtype, dtype, repair):
    X = np.c_[GROUPS, GRIDS["one decimal"]]
    remover = make_remover(repair).fit(X.astype(fit_dtype))
    expected = remover.transform(X.astype(fit_dtype), row_ids=ROW_IDS)
    assert_allclose(remover.transform(X.astype(dtype), row_ids=ROW_IDS), expected, rtol=1e-6)


def test_disparate_impact_remover_resolves_values_that_float32_merges():
    output = make_remover().fit_transform(np.c_[GROUPS, 1e9 + VALUES])[:, 0]
    assert np.corrcoef(output, VALUES - 0.6 * GROUPS)[0, 1] > 0.99


@ignore_warnings(MissingValueWarning)
@pytest.mark.parametrize(("group", "row_count"), [(1, 1), (1, 99), (np.nan, 1), (np.nan, 6000)])
def test_disparate_impact_remover_excludes_tiny_and_missing_groups_from_target(group, row_count):
    is_outlier = np.arange(10_000) < row_count
    X = pd.DataFrame(
        {
            "group": np.where(is_outlier, group, 0),
            "number": np.where(is_outlier, 1000, 50 + VALUES[:10_000] - 0.6 * GROUPS[:10_000]),
            "category": np.where(is_outlier, "rare", "common"),
            "incomplete": np.where(is_outlier, np.nan, 1.5),
        }
    )
    output = make_remover().set_output(transform="pandas").fit_transform(X)
    assert output["number"].mean() == pytest.approx(50, abs=2 if row_count > 99 else 0.1)
    assert (output["category"] == "common").all()
    assert (output["incomplete"] == 1.5).all()


def test_disparate_impact_remover_uses_tiny_groups_if_no_others_exist():
    groups = np.arange(201)
    assert_array_equal(make_remover().fit_transform(np.c_[groups, groups**2]), 100**2)


@pytest.mark.parametrize("y", [None, VALUES[:3000]], ids=["no y", "continuous y"])
def test_transform_hides_group_of_repeated_rows_without_ids(remover, adult, y):
    groups = (adult["sex"] == "Male").to_numpy()
    X = np.c_[groups, adult[["age", "education-num", "hours-per-week"]]]
    remover.fit(X[:3000], y)
    X, groups = X[3000:][:ROW_COUNT], groups[3000:][:ROW_COUNT]
    expected = compute_group_auc(remover.transform(X, row_ids=ROW_IDS), groups)
    assert compute_group_auc(remover.transform(X), groups) == pytest.approx(expected, abs=0.03)


def test_transform_raises_for_small_batch_of_repeated_rows(remover):
    remover = type(remover).from_json(remover.fit(BINARY).to_json())
    with pytest.raises(ValueError, match=r"received 19 rows with row_ids=None.*under 20 rows"):
        remover.transform(BINARY[:19])
    assert remover.transform(BINARY[:0]).shape == (0, 1)
    assert remover.transform(BINARY[:1], row_ids=[7]).shape == (1, 1)
    assert_array_equal(remover.transform(BINARY[:20]), remover.transform(BINARY[:20]))


def test_transform_hides_group_across_small_batches(remover):
    batches = np.split(BINARY, ROW_COUNT // 20)
    assert compute_group_auc(np.vstack([*map(remover.fit(BINARY).transform, batches)])) < 0.53


def test_transform_draws_anew_in_each_dask_partition(remover):
    X = dask.array.from_array(np.tile([[0, 0], [1, 1]], (100, 1)), ((0, *[1] * 200), 2))
    output = remover.fit(BINARY).transform(X).compute(scheduler="synchronous")
    assert_allclose(output.reshape(-1, 2).mean(axis=0), [0.23, 0.84], atol=0.12)


def test_transform_accepts_one_row_without_repair():
    assert_array_equal(make_remover(0).fit(BINARY).transform(BINARY[:1]), BINARY[:1, 1:])


def test_fit_counts_integer_weights_as_repeated_rows(remover):
    remover.fit([[0, 0], [0, 1], [1, 0], [1, 1]], sample_weight=[600, 400, 300, 700])
    with pytest.raises(ValueError, match="row_ids"):
        remover.transform([[0, 1]])


def test_transform_accepts_one_row_of_weighted_continuous_data(remover):
    X = np.c_[BINARY, VALUES][:2000]
    remover.fit(X, sample_weight=1000 + ROW_IDS[:2000])
    assert_array_equal(remover.transform(X[:1]), remover.transform(X)[:1])


@pytest.mark.parametrize("row_count", [40, 100])
def test_cross_validation_works_on_small_discrete_table(remover, row_count):
    pipeline = make_pipeline(remover, LogisticRegression())
    X = BINARY[:row_count]
    assert cross_val_score(pipeline, X, X[:, 1], cv=10, error_score="raise").mean() > 0.6
