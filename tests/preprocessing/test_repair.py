"""DisparateImpactRemover and DependenceRemover: shared tests, then the tests of each."""

import pickle

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import threadpoolctl
from evenhand.exceptions import MissingValueWarning, UnknownCategoryWarning
from evenhand.preprocessing import DependenceRemover, DisparateImpactRemover
from expected_warnings import ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.stats import ks_2samp
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

REMOVER_TYPES = [DisparateImpactRemover, DependenceRemover]


def make_dataset(row_count=3000, seed=0):
    """Return columns of every type, each of which differs by sex, and a label."""
    random = np.random.default_rng(seed)
    is_male = random.random(row_count) < 0.6
    skill = random.normal(size=row_count)
    jobs = np.where(random.random(row_count) < 0.2 + 0.4 * is_male, "builder", "clerk")
    X = pd.DataFrame(
        {
            "sex": np.where(is_male, "Male", "Female"),
            "pay": skill + is_male + random.normal(size=row_count) / 2,
            "children": random.poisson(1 + is_male).astype(np.int16),
            "bonus": np.where(
                random.random(row_count) < 0.4 - 0.3 * is_male, np.nan, skill + 2 * is_male
            ),
            "car": random.random(row_count) < 0.3 + 0.4 * is_male,
            "job": pd.Series(np.where(skill > 1, "manager", jobs)).mask(
                random.random(row_count) < 0.1
            ),
            "band": pd.cut(skill + is_male, [-9, 0, 1, 9], labels=["low", "middle", "high"]),
        }
    )
    return X, (skill + random.normal(size=row_count) / 2 > 0) * 1


X, Y = make_dataset()


def make_remover(remover_type, **options):
    return remover_type(sensitive_feature_ids=["sex"], **options).set_output(transform="pandas")


@pytest.fixture(params=REMOVER_TYPES)
def remover_type(request):
    return request.param


@pytest.fixture(scope="module", params=REMOVER_TYPES)
def fitted(request):
    return make_remover(request.param).fit(X, Y)


@pytest.fixture(params=["all rows", "subsample"])
def _sampling(request, remover_type, monkeypatch):
    if request.param == "subsample":
        monkeypatch.setattr(remover_type, "_max_sample_size", 500)
        monkeypatch.setattr("evenhand.preprocessing._repair.subsampling._FREQUENCY_MULTIPLIER", 100)


def compute_max_ks_statistic(column, groups):
    """Return the largest KS statistic against the first group. NaN and categories are encoded."""
    codes = pd.factorize(np.asarray(column), sort=True)[0]
    first, *others = (codes[groups == group] for group in np.unique(groups))
    return max(ks_2samp(first, other, method="asymp").statistic for other in others)


EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "the check transforms groups of zero weight",
    "check_complex_data": "the check's table has only one column",
}


@ignore_warnings(MissingValueWarning, UnknownCategoryWarning)
@estimator_checks.parametrize_with_checks(
    [remover_type(sensitive_feature_ids=[1]) for remover_type in REMOVER_TYPES],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_loaded_model_gives_same_output(fitted):
    for loaded in (pickle.loads(pickle.dumps(fitted)), type(fitted).from_json(fitted.to_json())):
        assert_frame_equal(loaded.transform(X), fitted.transform(X), check_exact=True)
    assert b"preprocessing._" not in pickle.dumps(fitted)


def test_pickle_size_is_bounded_for_large_input(remover_type):
    rows = np.random.default_rng(0).normal(size=(400_000, 3)).cumsum(axis=1)
    rows[:, 0] = rows[:, 0] > 0
    sizes = [
        len(pickle.dumps(remover_type(sensitive_feature_ids=[0]).fit(rows[:row_count])))
        for row_count in (10**5, None)
    ]
    assert sizes[1] < min(1.2 * sizes[0], 250_000)


@pytest.mark.usefixtures("_sampling")
def test_fit_is_independent_of_row_order_and_partitions(remover_type, convert_to_dask):
    rows = np.r_[: len(X), [7] * 300, np.tile(np.arange(20), 9)]
    shuffled = np.random.default_rng(0).permutation(rows)
    expected = make_remover(remover_type).fit(X.iloc[rows], Y[rows]).to_json()
    assert make_remover(remover_type).fit(X.iloc[shuffled], Y[shuffled]).to_json() == expected
    lazy = convert_to_dask(X.assign(y=Y).iloc[shuffled].reset_index(drop=True))
    assert make_remover(remover_type).fit(lazy[list(X)], lazy["y"]).to_json() == expected


@pytest.mark.parametrize("row_ids", [None, np.arange(len(X))], ids=["by content", "by id"])
def test_transform_is_independent_of_batch(fitted, row_ids, convert_to_dask):
    expected = fitted.transform(X, row_ids=row_ids)
    for rows in ([5], np.arange(len(X))[::-1], np.arange(3, 14), np.arange(0)):
        output = fitted.transform(X.iloc[rows], row_ids=None if row_ids is None else row_ids[rows])
        assert_frame_equal(output, expected.iloc[rows], check_exact=True)
    assert_frame_equal(fitted.transform(convert_to_dask(X), row_ids=row_ids).compute(), expected)


@pytest.mark.usefixtures("simd_level")
def test_transform_is_independent_of_threads_and_simd_level(fitted):
    repeated_rows = pd.concat([X] * 7, ignore_index=True)
    assert_frame_equal(
        fitted.transform(repeated_rows)[: len(X)], fitted.transform(X), check_exact=True
    )
    with threadpoolctl.threadpool_limits(1, user_api="evenhand"):
        expected = fitted.transform(repeated_rows)
    with threadpoolctl.threadpool_limits(3, user_api="evenhand"):
        assert_frame_equal(
            clone(fitted).fit(X, Y).transform(repeated_rows), expected, check_exact=True
        )


def test_random_state_determines_draws(remover_type):
    outputs = [
        make_remover(remover_type, random_state=seed).fit_transform(X, Y) for seed in (1, 1, 2)
    ]
    assert outputs[0].equals(outputs[1])
    assert not outputs[0].equals(outputs[2])
    unseeded = make_remover(remover_type, random_state=None).fit(X, Y)
    assert unseeded.transform(X).equals(unseeded.transform(X))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        lambda X: X.to_numpy(object),
        lambda X: X.to_numpy(object).tolist(),
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype({"job": "category", "band": object, "car": float, "children": float}),
    ],
)
def test_fit_transform_gives_same_values_for_each_container(fitted, convert):
    expected = type(fitted)(sensitive_feature_ids=[0]).fit_transform(X, Y)
    output = type(fitted)(sensitive_feature_ids=[0]).fit_transform(
        convert(X), np.array(["no", "yes"])[Y]
    )
    assert_frame_equal(pd.DataFrame(output), pd.DataFrame(expected), check_exact=True)
    assert_array_equal(expected[:, 0], fitted.transform(X)["pay"])


def test_fit_transform_returns_lazy_array_for_dask_array(remover_type, synchronous_dask):
    numbers = X[["car", "pay", "bonus"]].to_numpy(np.float32)
    lazy = dask.array.from_array(numbers, (700, 2))
    remover = remover_type(sensitive_feature_ids=[0])
    output = remover.fit_transform(lazy, Y)
    assert output.dtype == np.float32
    assert_array_equal(output.compute(), clone(remover).fit_transform(numbers, Y))


def test_fit_detects_text_column_that_is_missing_in_one_partition(remover_type, convert_to_dask):
    rows = X.astype({"job": object})
    rows.loc[:1600, "job"] = None
    assert (
        make_remover(remover_type).fit(convert_to_dask(rows)).to_json()
        == make_remover(remover_type).fit(rows).to_json()
    )


@pytest.mark.parametrize(
    "dtypes",
    [
        {},
        {
            "pay": "float32",
            "children": "UInt8",
            "car": "boolean",
            "job": "string",
            "bonus": "Float64",
        },
        {"children": "int32[pyarrow]", "car": "bool[pyarrow]", "job": object},
    ],
)
def test_pandas_output_keeps_names_types_and_index(remover_type, dtypes):
    rows = X.astype(dtypes).set_axis(np.arange(len(X))[::-1] // 2)
    output = make_remover(remover_type).fit_transform(rows, Y)
    assert output.dtypes.to_dict() == rows.drop(columns="sex").dtypes.to_dict()
    assert output.index.equals(rows.index)


def test_polars_output_keeps_names_and_types(remover_type):
    rows = pl.from_pandas(X).with_columns(pl.col("band").cast(pl.Enum(["low", "middle", "high"])))
    remover = remover_type(sensitive_feature_ids=["sex"]).set_output(transform="polars")
    output = remover.fit_transform(rows, Y)
    assert output.schema == rows.drop("sex").schema
    assert output.equals(remover.transform(X).cast(output.schema))
    assert output["bonus"].null_count() > 0


def test_transform_widens_dtype_that_cannot_hold_every_output(fitted):
    row = X.iloc[:1].assign(pay=1, bonus=1, job=pd.Categorical(["clerk"]))
    output = fitted.transform(row)
    assert output["pay"].dtype == output["bonus"].dtype == float
    assert set(output["job"].cat.categories) == {"builder", "clerk", "manager"}
    assert_array_equal(output["pay"], fitted.transform(row.astype({"pay": float}))["pay"])


def test_fit_with_integer_weights_equals_fit_on_repeated_rows(remover_type):
    weights = np.random.default_rng(0).integers(4, size=len(X))
    rows = np.repeat(np.arange(len(X)), weights)
    with_unweighted_values = X.assign(
        sex=X["sex"].mask(weights == 0, "Other"), job=X["job"].mask(weights == 0, "spy")
    )
    assert (
        make_remover(remover_type).fit(with_unweighted_values, Y, weights).to_json()
        == make_remover(remover_type).fit(X.iloc[rows], Y[rows]).to_json()
    )


def test_fit_is_independent_of_scale_of_fractional_weights(remover_type):
    weights = np.random.default_rng(0).random(len(X))
    small, large = (
        make_remover(remover_type).fit_transform(X, Y, weights * scale)
        for scale in (2.0**-20, 1024)
    )
    assert_frame_equal(small, large)
    means = (small["pay"] * weights).groupby(X["sex"]).sum() / pd.Series(weights).groupby(
        X["sex"]
    ).sum()
    assert_allclose(*means, atol=0.1)


def test_subsample_preserves_weight_of_frequent_row(remover_type, monkeypatch):
    monkeypatch.setattr(remover_type, "_max_sample_size", 4000)
    random = np.random.default_rng(0)
    groups = random.integers(2, size=100_000)
    values = random.random(len(groups)) * (random.random(len(groups)) < 0.3 + 0.4 * groups)
    remover = remover_type(sensitive_feature_ids=[0])
    ids = np.arange(len(groups))
    output = remover.fit_transform(np.column_stack([groups, values]), row_ids=ids)[:, 0]
    assert_allclose(*(np.mean(output[groups == group] == 0) for group in (0, 1)), atol=0.02)


def test_pipeline_routes_row_ids(remover_type):
    ids = np.arange(len(X))
    model = HistGradientBoostingClassifier(max_iter=5)
    rows = X.drop(columns="job")
    with config_context(enable_metadata_routing=True):
        remover = make_remover(remover_type).set_transform_request(row_ids=True)
        pipeline = make_pipeline(remover, model).fit(rows, Y, row_ids=ids)
        scores = pipeline.predict_proba(rows, row_ids=ids)
    assert_array_equal(scores, model.predict_proba(remover.transform(rows, row_ids=ids)))


def test_transform_raises_for_unknown_or_missing_group(fitted):
    with pytest.raises(ValueError, match=r"'sex' of X has the unknown groups 'Other'; fit saw"):
        fitted.transform(X.assign(sex="Other"))
    with pytest.raises(ValueError, match=r"unknown groups None.*missing value"):
        fitted.transform(X.assign(sex=None))
    assert fitted.transform(X.assign(sex=" " + X["sex"])).equals(fitted.transform(X))


def test_transform_ignores_whitespace_around_categories(fitted):
    assert fitted.transform(X.assign(job=" " + X["job"].astype("string"))).equals(
        fitted.transform(X.astype({"job": "string"}))
    )


@ignore_warnings(MissingValueWarning)
def test_fit_combines_sensitive_columns_and_adds_missing_group(remover_type):
    rows = X.assign(sex=X["sex"].mask(X.index < 300))
    remover = remover_type(sensitive_feature_ids=["sex", "car"]).fit(rows)
    assert remover.groups_ == [(sex, car) for sex in ("Female", "Male") for car in (0, 1)] + [None]
    assert remover.transform(rows).shape == (len(X), 5)


def test_transform_clips_values_to_fitted_range(fitted):
    rows = X.iloc[:200]
    ids = np.arange(200)
    for sign in (-1, 1):
        large_output, huge_output = (
            fitted.transform(rows.assign(pay=sign * magnitude), row_ids=ids)
            for magnitude in (9.0, 1e300)
        )
        assert_frame_equal(large_output, huge_output)
        assert large_output["pay"].between(X["pay"].min(), X["pay"].max()).all()
        assert sign * (large_output["pay"].median() - X["pay"].median()) > 0


def test_fit_transform_keeps_constant_and_empty_columns(remover_type):
    constants = {"a": 0.1, "b": 7, "c": "same", "d": np.nan, "e": True, "f": -1e308}
    rows = X.assign(**constants)
    assert_frame_equal(
        make_remover(remover_type).fit_transform(rows, Y)[[*constants]], rows[[*constants]]
    )


def test_transform_keeps_order_and_spread_of_three_row_group(remover_type):
    rows = X[["sex", "pay"]].copy()
    rows.loc[:2, ["sex", "pay"]] = [["Other", -1.5], ["Other", -1.0], ["Other", -0.5]]
    repeated_rows = rows.iloc[np.tile(np.arange(3), 500)]
    output = (
        make_remover(remover_type)
        .fit(rows)
        .transform(repeated_rows, row_ids=np.arange(1500))["pay"]
    )
    low, middle, high = output.groupby(level=0).median()
    assert low < middle < high
    assert high - low > 1


@pytest.mark.parametrize(
    ("rows", "feature_ids", "message"),
    [
        (
            X.assign(bonus=X["bonus"].mask(X.index == 9, np.inf)),
            ["sex"],
            "'bonus'.*infinity.*row 9",
        ),
        (X.assign(day=pd.Timestamp(0)), ["sex"], "'day' of X must hold numbers"),
        (X.assign(name=X.index.astype(str)), ["sex"], "'name' of X has more than 1,000"),
        (X.assign(wave=1j), ["sex"], "Complex data not supported"),
        (X, ["pay"], "'pay' of X has more than 1,000"),
        (X, [], "at least one column"),
        (X, ["race"], "not found"),
        (X[["sex"]], ["sex"], "nothing to repair"),
        (X.iloc[:0], ["sex"], "0 sample"),
    ],
)
def test_fit_raises_for_invalid_input_and_keeps_previous_state(fitted, rows, feature_ids, message):
    remover = pickle.loads(pickle.dumps(fitted)).set_params(sensitive_feature_ids=feature_ids)
    with pytest.raises(ValueError, match=message):
        remover.fit(rows)
    assert remover.transform(X).equals(fitted.transform(X))


def test_invalid_row_ids_weights_and_values_raise_and_keep_previous_state(fitted):
    remover = pickle.loads(pickle.dumps(fitted))
    with pytest.raises(ValueError, match="row_ids has 2"):
        remover.fit_transform(X.iloc[:99], row_ids=[1, 2])
    with pytest.raises(ValueError, match="sample_weight of zero"):
        remover.fit(X, Y, np.zeros(len(X)))
    with pytest.raises(ValueError, match=r"'pay'.*infinity"):
        remover.transform(X.assign(pay=-np.inf))
    assert remover.transform(X).equals(fitted.transform(X))


def test_transform_equalizes_each_feature_across_groups(remover_type):
    rows, y = make_dataset(30_000)
    test_rows, _ = make_dataset(30_000, seed=1)
    remover = make_remover(remover_type).fit(rows, y)
    for table, limit in ((rows, 0.02), (test_rows, 0.035)):
        for name, column in remover.transform(table).items():
            assert (
                compute_max_ks_statistic(column, table["sex"])
                < limit
                < compute_max_ks_statistic(table[name], table["sex"])
            )


# DisparateImpactRemover


@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 2, 2.5, -7, 1e9, np.nan]), min_size=1, max_size=7),
        min_size=2,
        max_size=4,
    )
)
def test_disparate_impact_remover_equalizes_ties_and_missing_values(values):
    rows = np.array([(group, value) for group, column in enumerate(values) for value in column])
    repeated_rows = np.tile(rows, (5000, 1))
    remover = DisparateImpactRemover(sensitive_feature_ids=[0]).fit(rows)
    output = remover.transform(repeated_rows, row_ids=np.arange(len(repeated_rows)))
    assert compute_max_ks_statistic(output[:, 0], repeated_rows[:, 0]) < 0.045


@pytest.mark.parametrize("group_count", [2, 3, 4])
def test_disparate_impact_remover_maps_numbers_to_median_quantiles(group_count):
    values = np.random.default_rng(0).normal(size=(group_count, 15)) * np.c_[1 : group_count + 1]
    rows = np.column_stack([np.repeat(np.arange(group_count), 15), values.ravel()])
    target = np.median(np.sort(values), axis=0)[values.argsort().argsort()].ravel()
    for repair in (1, 0.3):
        output = DisparateImpactRemover(sensitive_feature_ids=[0], repair=repair).fit_transform(
            rows
        )
        assert_allclose(output[:, 0], repair * target + (1 - repair) * rows[:, 1])


def test_disparate_impact_remover_gives_same_output_for_large_and_small_batches():
    random = np.random.default_rng(0)
    rows = random.normal(size=(40_000, 5))
    rows[:, 0] = rows[:, 0] > 0
    rows[:, 1] = np.exp(4 * rows[:, 1])
    rows[:, 2] = rows[:, 2].clip(0)
    remover = DisparateImpactRemover(sensitive_feature_ids=[0]).fit(rows[:20_000])
    rows[::9, 3] = np.nan
    assert_array_equal(
        remover.transform(rows), np.vstack([*map(remover.transform, np.split(rows, 40))])
    )


def test_disparate_impact_remover_keeps_order_of_new_rows_within_group():
    for row_count in (40, 5000):
        rows = make_dataset(row_count, seed=0)[0][["sex", "pay"]]
        test_rows = make_dataset(2000, seed=1)[0][["sex", "pay"]].sort_values("pay")
        output = make_remover(DisparateImpactRemover).fit(rows).transform(test_rows)
        assert output["pay"].groupby(test_rows["sex"]).is_monotonic_increasing.all()


def test_disparate_impact_remover_pools_categories_with_minimal_changes():
    rows, _ = make_dataset(30_000)
    output = make_remover(DisparateImpactRemover).fit_transform(rows)
    for name in ("band", "car"):
        pooled = rows[name].value_counts(normalize=True).sort_index()
        assert_allclose(output[name].value_counts(normalize=True).sort_index(), pooled, atol=0.01)
        group_frequencies = pd.crosstab(rows["sex"], rows[name], normalize="index")
        min_change_rates = (group_frequencies - pooled).clip(lower=0).sum(axis=1)
        assert_allclose(
            (output[name] != rows[name]).groupby(rows["sex"]).mean(), min_change_rates, atol=0.01
        )


@ignore_warnings(UnknownCategoryWarning)
def test_disparate_impact_remover_is_identity_for_zero_repair():
    test_rows = make_dataset(seed=1)[0].assign(pay=lambda rows: rows["pay"] * 9)
    test_rows.loc[:9, ["job", "pay"]] = "pilot", np.nan
    remover = make_remover(DisparateImpactRemover, repair=0).fit(X)
    assert_frame_equal(
        remover.transform(test_rows), test_rows.drop(columns="sex"), check_exact=True
    )


def test_disparate_impact_remover_halves_differences_for_half_repair():
    rows, _ = make_dataset(30_000)
    output = make_remover(DisparateImpactRemover, repair=0.5).fit_transform(rows)

    def compute_mean_differences(table):
        indicators = table[["pay", "children", "car"]].assign(job=table["job"] == "builder")
        return (
            indicators.assign(bonus=table["bonus"].isna())
            .groupby(rows["sex"])
            .mean()
            .diff()
            .iloc[1]
        )

    assert_allclose(
        compute_mean_differences(output), compute_mean_differences(rows) / 2, atol=0.025
    )


@pytest.mark.parametrize("repair", [-0.1, 1.5, np.nan, "all"])
def test_disparate_impact_remover_raises_for_invalid_repair(repair):
    with pytest.raises((ValueError, TypeError), match="repair must"):
        make_remover(DisparateImpactRemover, repair=repair).fit(X)


@ignore_warnings(UnknownCategoryWarning)
def test_disparate_impact_remover_draws_unknown_category_from_pooled_frequencies():
    remover = make_remover(DisparateImpactRemover).fit(X)
    output = remover.transform(X.assign(job="pilot", pay=np.nan), row_ids=X.index)
    frequencies = [
        table["job"].value_counts(True, dropna=False).sort_index() for table in (output, X)
    ]
    assert_allclose(*frequencies, atol=0.03)
    assert output["pay"].isna().all()


# DependenceRemover


def compute_group_auc(output, groups):
    split_index = len(output) // 2
    model = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    model.fit(output[:split_index], groups[:split_index])
    return roc_auc_score(groups[split_index:], model.predict_proba(output[split_index:])[:, 1])


def test_dependence_remover_hides_group_in_interaction():
    random = np.random.default_rng(0)
    groups = random.integers(2, size=30_000)
    feature, noise = random.normal(size=(2, 30_000))
    rows = np.column_stack([groups, feature, feature * (2 * groups - 1) + noise])
    aucs = [
        compute_group_auc(
            remover_type(sensitive_feature_ids=[0]).fit(rows[:20_000]).transform(rows[20_000:]),
            groups[20_000:],
        )
        for remover_type in REMOVER_TYPES
    ]
    assert aucs[0] > 0.8
    assert aucs[1] < 0.55


def test_dependence_remover_hides_group_and_keeps_accuracy_on_adult(adult):
    rows = adult.drop(columns="class")
    y = adult["class"]
    output = make_remover(DependenceRemover).fit(rows[:30_000], y[:30_000]).transform(rows)
    assert compute_group_auc(output[30_000:], rows["sex"][30_000:]) < 0.55
    model = HistGradientBoostingClassifier(max_iter=40, random_state=0).fit(
        output[:30_000], y[:30_000]
    )
    assert model.score(output[30_000:], y[30_000:]) > 0.83
    assert all(output[name].isin(rows[name][:30_000]).all() for name in output)


@ignore_warnings(UnknownCategoryWarning)
def test_dependence_remover_maps_unknown_category_to_mode_and_nan_to_median():
    remover = make_remover(DependenceRemover).fit(X, Y)
    ids = np.arange(len(X))
    imputed = X.assign(job=X["job"].mode()[0], children=X["children"].median())
    output = remover.transform(X.assign(job="pilot", children=np.nan), row_ids=ids)
    assert_frame_equal(output, remover.transform(imputed, row_ids=ids))


@pytest.mark.parametrize(
    "y",
    [
        X["pay"] * 1e200,
        X["band"],
        np.where(X.index % 3, Y, np.nan),
        np.full(len(X), np.nan),
        np.ones(len(X)),
    ],
    ids=["numbers", "three classes", "some missing", "all missing", "constant"],
)
@ignore_warnings(MissingValueWarning)
def test_dependence_remover_accepts_each_label_type(y):
    output = make_remover(DependenceRemover).fit_transform(X, y)
    assert compute_max_ks_statistic(output["pay"], X["sex"]) < 0.05
    assert output["pay"].corr(X["pay"]) > 0.7
