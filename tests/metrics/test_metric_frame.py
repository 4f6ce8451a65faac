"""MetricFrame's fast paths against the functions themselves, and its handling of real data."""

import pickle
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from evenhand import metrics
from evenhand.exceptions import MissingValueWarning, UndefinedMetricWarning
from evenhand.metrics import MetricFrame
from evenhand.metrics._metric_frame import evaluation, from_rows
from expected_warnings import ignore_warnings
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn import metrics as sk

AVERAGED_METRICS = [
    sk.precision_score,
    sk.recall_score,
    sk.f1_score,
    partial(sk.fbeta_score, beta=0.5),
    sk.jaccard_score,
]
CLASSIFICATION_METRICS = [
    sk.accuracy_score,
    sk.balanced_accuracy_score,
    partial(sk.balanced_accuracy_score, adjusted=True),
    sk.cohen_kappa_score,
    sk.hamming_loss,
    sk.matthews_corrcoef,
    sk.zero_one_loss,
    # These are called on the counts.
    partial(sk.accuracy_score, normalize=False),
    partial(sk.cohen_kappa_score, weights="quadratic"),
    partial(sk.f1_score, average=None),
    partial(sk.recall_score, average="macro", labels=[0, 2]),
    sk.confusion_matrix,
]
RATES = [getattr(metrics, name) for name in metrics.__all__ if name.endswith("_rate")]
REGRESSION_METRICS = [
    metrics.mean_prediction,
    sk.mean_absolute_error,
    sk.mean_absolute_percentage_error,
    partial(sk.mean_pinball_loss, alpha=0.9),
    sk.mean_squared_error,
    sk.mean_squared_log_error,
    sk.r2_score,
    sk.root_mean_squared_error,
    sk.root_mean_squared_log_error,
]
SCORE_METRICS = [
    sk.average_precision_score,
    partial(sk.average_precision_score, pos_label=0),
    sk.brier_score_loss,
    partial(sk.brier_score_loss, pos_label=0),
    partial(sk.log_loss, labels=[0, 1]),
    sk.roc_auc_score,
]
averaged_metrics = st.builds(
    partial,
    st.sampled_from(AVERAGED_METRICS[:-1]),
    zero_division=st.sampled_from(["warn", 0, 1, np.nan]),
) | st.builds(partial, st.just(sk.jaccard_score), zero_division=st.sampled_from(["warn", 1]))
multiclass_metrics = st.builds(
    partial, averaged_metrics, average=st.sampled_from(["micro", "macro", "weighted"])
)
binary_metrics = st.builds(
    partial, averaged_metrics | st.sampled_from(RATES), pos_label=st.sampled_from([0, 1])
)
#: For each kind of data: its functions, and how to draw y_true and y_pred.
DATA_KINDS = {
    "two classes": (
        binary_metrics | multiclass_metrics | st.sampled_from(CLASSIFICATION_METRICS),
        lambda random, row_count: random.integers(2, size=(2, row_count)),
    ),
    "four classes": (
        multiclass_metrics | st.sampled_from(CLASSIFICATION_METRICS),
        lambda random, row_count: random.integers(4, size=(2, row_count)),
    ),
    "numbers": (
        st.sampled_from(REGRESSION_METRICS),
        lambda random, row_count: random.integers(4, size=(2, row_count)) / 4,
    ),
    "scores": (
        st.sampled_from(SCORE_METRICS),
        lambda random, row_count: (
            random.integers(2, size=row_count),
            random.integers(6, size=row_count) / 5,
        ),
    ),
    "probabilities of three classes": (
        st.builds(
            partial, st.sampled_from([sk.log_loss, sk.brier_score_loss]), labels=st.just([0, 1, 2])
        ),
        lambda random, row_count: (
            random.integers(3, size=row_count),
            random.dirichlet([1, 1, 1], row_count),
        ),
    ),
}


def make_frame(function, y_true, y_pred, groups="aabb", **options):
    groups = list(groups) if isinstance(groups, str) else groups
    return MetricFrame(
        metrics=function, y_true=y_true, y_pred=y_pred, sensitive_features=groups, **options
    )


def make_rows(row_count=600):
    random = np.random.default_rng(0)
    score = random.random(row_count)
    return pd.DataFrame(
        {
            "y": (random.random(row_count) < score).astype(int),
            "score": score,
            "decision": (score > 0.6).astype(int),
            "sex": random.choice(["f", "m"], row_count),
            "site": random.choice([1, 2, 3], row_count),
            "weight": random.exponential(size=row_count),
        }
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", DATA_KINDS)
@settings(max_examples=2 * settings.default.max_examples)
@given(
    data=st.data(), row_count=st.integers(1, 40), seed=st.integers(0, 2**32), weighted=st.booleans()
)
def test_metric_frame_fast_path_equals_calling_the_function_on_each_group(
    kind, data, row_count, seed, weighted
):
    functions, draw_inputs = DATA_KINDS[kind]
    function = data.draw(functions)
    random = np.random.default_rng(seed)
    y_true, y_pred = draw_inputs(random, row_count)
    site, group = random.integers([[2], [3]], size=(2, row_count))
    assume("classes" not in kind or y_pred.ndim > 1 or set(y_true) == set(y_pred))
    weights = random.choice([0, 0.25, 1, 3.5], row_count) if weighted else None
    assume(weights is None or weights.any())
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(from_rows, "call_on_slots")
        options = {"control_features": site, "sample_params": {"sample_weight": weights}}
        actual = make_frame(function, y_true, y_pred, group, **options)

    def check_value(value, rows):
        if not (weights[rows] if weighted else rows).any():
            assert np.isnan(value)
            return
        params = {"sample_weight": weights[rows]} if weighted else {}
        assert_allclose(value, function(y_true[rows], y_pred[rows], **params), 1e-9, 1e-7)

    for (site_value, group_value), value in actual.by_group.items():
        check_value(value, (site == site_value) & (group == group_value))
    for site_value, value in actual.overall.items():
        check_value(value, site == site_value)


def test_r2_fast_path_is_accurate_for_many_chunks_and_a_large_offset():
    rows = make_rows(50_000)
    y = 1e9 + rows.score
    predicted = 1e9 + rows.score + rows.weight / 10
    weights = {"sample_weight": rows.weight}
    actual = make_frame(sk.r2_score, y, predicted, rows.sex, sample_params=weights)
    assert_allclose(actual.overall, sk.r2_score(y, predicted, **weights), 1e-6)
    constant = make_frame(
        sk.r2_score, np.full(len(y), 0.1), predicted, rows.sex, sample_params=weights
    )
    float32_columns = np.tile(rows[["score", "weight", "site"]].to_numpy(np.float32), (3, 1)).T
    chunked, unchunked = (
        make_frame(sk.r2_score, *columns)
        for columns in (float32_columns, float32_columns.astype(float, "C"))
    )
    assert_series_equal(chunked.by_group, unchunked.by_group)
    assert [*constant.by_group, constant.overall] == [0, 0, 0]


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_metric_frame_handles_many_classes_in_many_groups():
    y, groups = np.random.default_rng(0).integers([[60], [30]], size=(2, 3000))
    predicted = np.where(groups % 3 == y % 3, y, y[::-1])
    f1 = partial(sk.f1_score, average="macro")
    expected = [f1(y[groups == group], predicted[groups == group]) for group in range(30)]
    assert_allclose(make_frame(f1, y, predicted, groups).by_group, expected)


def test_log_loss_clips_at_the_epsilon_of_the_input_dtype():
    y = np.array([0, 1, 0, 1])
    wrong = np.array([1, 0, 0.5, 0.5], np.float32)
    assert_allclose(make_frame(sk.log_loss, y, wrong).overall, sk.log_loss(y, wrong), 1e-6)


def test_metric_frame_calls_the_function_for_an_unsupported_argument():
    rows = make_rows()
    partial_auc = partial(sk.roc_auc_score, max_fpr=0.3)
    expected = rows.groupby("sex")[["y", "score"]].apply(
        lambda subset: partial_auc(subset.y, subset.score)
    )
    assert_allclose(make_frame(partial_auc, rows.y, rows.score, rows.sex).by_group, expected)


def test_custom_metric_receives_ordered_copies_of_each_group_once():
    calls = []
    y = np.arange(10).reshape(5, 2)

    def record_call(y_true, y_pred, ids):
        calls.append((y_true[:, 0].tolist(), y_pred.tolist(), ids.tolist()))
        y_true[:] = -1
        return 0

    make_frame(record_call, y, list("vwxyz"), "babab", sample_params={"ids": pl.Series(range(5))})
    assert calls == [
        ([2, 6], ["w", "y"], [1, 3]),
        ([0, 4, 8], ["v", "x", "z"], [0, 2, 4]),
        ([0, 2, 4, 6, 8], list("vwxyz"), [0, 1, 2, 3, 4]),
    ]
    assert y.min() == 0


def test_metric_error_names_the_metric_and_the_group():
    def divide_by_sum(y_true, y_pred):
        return 1 / int(y_pred.sum())

    with pytest.raises(
        ZeroDivisionError, match="'divide_by_sum' failed on the group 'b': division"
    ):
        make_frame(divide_by_sum, [1, 0, 1, 0], [1, 0, 0, 0])
    with pytest.raises(ValueError, match=r"'loss' failed on the group 'a'.*one label"):
        make_frame({"loss": sk.log_loss}, [1, 1, 1, 0], [0.5] * 4)
    with pytest.raises(ValueError, match=r"'f1_score' failed on all rows.*multiclass"):
        make_frame(sk.f1_score, [0, 1, 1, 2], [0, 1, 1, 2])
    with pytest.raises(KeyError) as caught:
        make_frame(lambda *_: {}["missing"], [1, 0, 1, 0], [1, 0, 0, 0])
    assert caught.value.__notes__ == ["The metric '<lambda>' failed on the group 'a'."]


@pytest.mark.parametrize(
    ("function", "y_pred", "message"),
    [
        (metrics.selection_rate, [0.9, 0.2, 0.6, 0.1], "continuous"),
        (metrics.selection_rate, list("ynyn"), "pos_label"),
        (sk.accuracy_score, [1, -1, 1, -1], "different labels"),
        (sk.f1_score, [1, None, 1, 0], "missing value"),
        (sk.mean_squared_error, [1, np.nan, 1, 0], "NaN"),
        (metrics.mean_prediction, [1, np.nan, 1, 0], "NaN"),
        (sk.roc_auc_score, [1, np.inf, 1, 0], "infinity"),
        (sk.log_loss, [1.5, 0, 1, 0], "greater than 1"),
        (sk.f1_score, [1, 0, 1], "Inconsistent numbers"),
    ],
)
def test_metric_frame_raises_for_invalid_predictions(function, y_pred, message):
    with pytest.raises(ValueError, match=message):
        make_frame(function, [1, 0, 1, 0], y_pred)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_boot": 10}, "both n_boot and ci_quantiles"),
        ({"n_boot": 10, "ci_quantiles": [2.5, 97.5]}, "between 0 and 1"),
        ({"sample_params": {"sample_weight": [1, 1, 1, 1]}}, "under each one's name"),
        ({"sample_params": {"f1": {"pos_label": 0}}}, "functools.partial"),
        ({"sample_params": {"f1": {"sample_weight": [1, -1, 1, 1]}}}, "not negative"),
        ({"control_features": {"sensitive_feature_0": [1, 1, 2, 2]}}, "different names"),
        ({"control_features": ["x", "X", "x", "x"]}, "both 'x' and 'X'"),
        ({"control_features": pd.Series([1, 1, 2, 2], [3, 2, 1, 0])}, "different orders"),
    ],
)
def test_metric_frame_raises_for_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_frame({"f1": sk.f1_score}, pd.Series([1, 0, 1, 0]), [1, 0, 1, 0], **options)


MIXED_METRICS = {
    "n": metrics.count,
    "selected": metrics.selection_rate,
    "f1": sk.f1_score,
    "error": sk.mean_absolute_error,
    "auc": sk.roc_auc_score,
    "median": sk.median_absolute_error,
}


@pytest.mark.parametrize(
    "convert", [list, np.asarray, pl.Series, pa.array, pd.Categorical, pd.Series.convert_dtypes]
)
def test_by_group_is_equal_for_every_container(convert):
    rows = make_rows()
    columns = [rows[name].rename(None) for name in ("y", "decision", "sex")]
    assert_frame_equal(
        make_frame(MIXED_METRICS, *map(convert, columns)).by_group,
        make_frame(MIXED_METRICS, *columns).by_group,
    )


def test_metric_frame_excludes_rows_with_a_missing_group_or_label(convert_container):
    rows = make_rows()
    rows["sex"] = rows.sex.where(rows.index >= 10).replace("m", " m ")
    rows["y"] = rows.y.where(rows.decision == 1, rows.y.where(rows.index % 2 == 0))
    grouped = make_rows()[10:]
    converted = convert_container(rows)
    labeled = grouped[rows.y[10:].notna()]
    message = f"Excluded 10 rows .* {len(grouped) - len(labeled)} rows have no label"
    with pytest.warns(MissingValueWarning, match=message):
        actual = make_frame(MIXED_METRICS, converted.y, converted.decision, converted.sex)
    for subset, names in [(grouped, list(MIXED_METRICS)[:2]), (labeled, list(MIXED_METRICS)[2:])]:
        expected = make_frame(MIXED_METRICS, subset.y, subset.decision, subset.sex)
        assert_frame_equal(actual.by_group[names], expected.by_group[names])
        assert_series_equal(actual.overall[names], expected.overall[names])


def test_custom_metric_receives_unlabeled_rows_with_a_warning():
    with pytest.warns(MissingValueWarning, match="missing in 1 row.*unchanged"):
        actual = make_frame(lambda y, _: np.isnan(y).sum(), [1, None, 0, 1], [1, 0, 1, 0])
    assert actual.by_group.tolist() == [1, 0]


@pytest.mark.parametrize("function", [sk.recall_score, sk.precision_recall_fscore_support])
def test_metric_frame_normalizes_labels(function):
    function = partial(function, pos_label=" yes", average="binary")
    padded = make_frame(function, ["yes", " yes", "yes ", "no"], ["yes ", "no", " yes", "no"])
    normalized = make_frame(function, ["yes", "yes", "yes", "no"], ["yes", "no", "yes", "no"])
    assert_series_equal(padded.by_group, normalized.by_group)
    assert 0.5 in np.ravel(normalized.by_group["a"])


def test_difference_does_not_report_parity_for_undefined_groups():
    with pytest.warns(UndefinedMetricWarning, match="'true_positive_rate'.*'b'.*nan"):
        actual = make_frame(metrics.true_positive_rate, [1, 1, 0, 0], [1, 0, 1, 0])
    with pytest.warns(UndefinedMetricWarning, match="NaN for the groups 'b'"):
        assert np.isnan(actual.difference())
    with pytest.warns(UndefinedMetricWarning, match="'precision_score'.*'b'.*gets 0"):
        assert make_frame(sk.precision_score, [1, 0, 1, 0], [1, 0, 0, 0]).difference() == 1
    with pytest.raises(ValueError, match="zero_one_loss_ratio is undefined"):
        metrics.zero_one_loss_ratio([1, 0, 1, 0], [1, 0, 1, 0], sensitive_features=list("aabb"))


@pytest.mark.parametrize("order", ["y", "site"])
def test_summary_path_on_dask_gathers_no_rows(convert_to_dask, monkeypatch, order):
    rows = make_rows().sort_values(order)  # A class or group is missing from some partitions.

    def compute_tables(rows):
        for functions, column in [
            ({"f1": sk.f1_score, "matrix": sk.confusion_matrix}, "decision"),
            ({"log": sk.log_loss, "r2": sk.r2_score, "brier": sk.brier_score_loss}, "score"),
        ]:
            weights = {name: {"sample_weight": rows.weight} for name in functions}
            options = {"control_features": rows.site, "sample_params": weights}
            yield make_frame(functions, rows.y, rows[column], rows.sex, **options).by_group

    monkeypatch.delattr(evaluation.MetricEvaluator, "_rows")
    for lazy, eager in zip(
        compute_tables(convert_to_dask(rows)), compute_tables(rows), strict=True
    ):
        assert_frame_equal(lazy, eager)
    assert metrics.count(convert_to_dask(rows).y, convert_to_dask(rows).score) == len(rows)
    assert_allclose(metrics.mean_prediction(None, convert_to_dask(rows).score), rows.score.mean())


@pytest.mark.parametrize(
    "function", [sk.accuracy_score, sk.mean_squared_error, lambda y, p: np.mean(y == p)]
)
def test_bootstrap_has_the_standard_error_of_a_proportion(function):
    rows = make_rows(2000)
    options = {"n_boot": 400, "ci_quantiles": [0.159, 0.841], "random_state": 0}
    actual = make_frame(function, rows.y, rows.decision, rows.sex, **options)
    errors = np.sqrt(actual.by_group * (1 - actual.by_group) / rows.sex.value_counts())
    low, high = actual.by_group_ci
    assert_allclose((high - low) / 2, errors, 0.2)
    assert_allclose((high + low) / 2, actual.by_group, atol=0.003)
    assert (
        make_frame(function, rows.y, rows.decision, rows.sex, **options).ratio_ci()
        == actual.ratio_ci()
    )


@pytest.mark.filterwarnings("ignore")
def test_bootstrap_handles_a_group_that_is_missing_from_a_resample():
    rows = make_rows(100)
    rows.loc[[0, 1], ["sex", "y", "decision"]] = [["x", 0, 0], ["x", 1, 1]]
    functions = MIXED_METRICS | {"log": sk.log_loss, "custom": lambda y, p: sk.log_loss(y, p)}
    actual = make_frame(
        functions,
        rows.y,
        rows.decision,
        rows.sex,
        n_boot=20,
        ci_quantiles=[0.1, 0.9],
        random_state=0,
    )
    for table in [*actual.by_group_ci, *actual.difference_ci(), *actual.group_min_ci()]:
        assert np.isfinite(table.to_numpy()).all()


def test_metric_frame_pickles_without_its_functions_or_rows():
    rows = make_rows(20_000)
    actual = make_frame(lambda y, p: p.mean(), rows.y, rows.score, rows[["sex", "site"]])
    saved = pickle.dumps(actual)
    assert len(saved) < 2000
    assert b"evenhand.metrics._" not in saved
    assert_series_equal(pickle.loads(saved).by_group, actual.by_group)


@pytest.mark.parametrize("function", [sk.f1_score, sk.r2_score, lambda y, p: p[0]])
@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.int8])
def test_metric_frame_allocates_under_twice_the_input_size(function, dtype):
    columns = np.random.default_rng(0).integers(2, size=(3, 1_000_000)).astype(dtype)
    tracemalloc.start()
    make_frame(function, *columns)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * columns.nbytes


def test_by_group_raises_for_too_many_combinations_but_difference_works():
    features = np.arange(300)[:, None].repeat(4, axis=1)
    with warnings.catch_warnings(action="error"):
        actual = make_frame(metrics.selection_rate, None, np.arange(300) % 2, features)
    assert actual.difference() == 1
    with pytest.raises(ValueError, match="8,100,000,000 combinations"):
        _ = actual.by_group


BOOTSTRAP = {"n_boot": 20, "ci_quantiles": [0.1, 0.5, 0.9], "random_state": 0}


def compute_weighted_error(y_true, y_pred, sample_weight=None):
    return np.average(np.abs(y_true - y_pred), weights=sample_weight)


@ignore_warnings(UndefinedMetricWarning, MissingValueWarning)
@pytest.mark.parametrize("order", ["score", "y", "site"])
@pytest.mark.parametrize("weight_type", [None, "frequency", "sampling"])
def test_seeded_bootstrap_on_dask_equals_the_in_memory_result(convert_to_dask, order, weight_type):
    rows = make_rows(120).assign(weight=np.arange(120) % 4)
    rows.loc[:3, ["sex", "y"]] = [["rare", 0], ["rare", 1], ["rare", 1], [None, 0]]
    rows["y"] = (rows.y + 1).mask(rows.index == 50)  # One class does not identify its column.
    rows["decision"] += 1
    rows = rows.sort_values(order)
    functions_by_column = {
        "decision": [
            sk.accuracy_score,
            partial(metrics.selection_rate, pos_label=2),
            partial(sk.cohen_kappa_score, weights="linear"),
        ],
        "score": [sk.log_loss, sk.roc_auc_score, sk.r2_score, compute_weighted_error],
    }

    def compute_intervals(rows, column):
        functions = dict(enumerate(functions_by_column[column]))
        weights = {name: {"sample_weight": rows.weight} for name in functions if weight_type}
        options = BOOTSTRAP | {"n_boot": 6, "sample_params": weights, "weight_type": weight_type}
        result = make_frame(
            functions | {"n": metrics.count}, rows.y, rows[column], rows.sex, **options
        )
        return pd.concat(result.by_group_ci)

    for column in functions_by_column:
        actual = compute_intervals(convert_to_dask(rows), column)
        assert_frame_equal(actual, compute_intervals(rows, column), rtol=1e-12)


@pytest.mark.parametrize("function", [sk.f1_score, metrics.selection_rate])
def test_frequency_bootstrap_of_counts_equals_that_of_the_repeated_rows(function):
    rows = make_rows(200).assign(weight=np.arange(200) % 5)
    repeated = rows.loc[rows.index.repeat(rows.weight)]
    weights = {"sample_params": {"sample_weight": rows.weight}, "weight_type": "frequency"}
    actual = make_frame(function, rows.y, rows.decision, rows.sex, **weights, **BOOTSTRAP)
    expected = make_frame(function, repeated.y, repeated.decision, repeated.sex, **BOOTSTRAP)
    assert_frame_equal(pd.DataFrame(actual.by_group_ci), pd.DataFrame(expected.by_group_ci))


@pytest.mark.parametrize(
    "function", [metrics.selection_rate, sk.mean_squared_error, compute_weighted_error]
)
def test_frequency_bootstrap_has_the_standard_error_of_the_total_count(function):
    options = {
        "sample_params": {"sample_weight": [6e9, 4e9, 3e9, 7e9]},
        "n_boot": 400,
        "ci_quantiles": [0.159, 0.841],
        "random_state": 0,
    }
    low, high = make_frame(
        function, [0] * 4, [1, 0, 1, 0], weight_type="frequency", **options
    ).by_group_ci
    assert_allclose((high - low) / 2, np.sqrt([0.24e-10, 0.21e-10]), rtol=0.2)
    assert_allclose((high + low) / 2, [0.6, 0.3], atol=1e-5)
    with pytest.raises(ValueError, match="n_boot requires weight_type"):
        make_frame(function, [0] * 4, [1, 0, 1, 0], **options)


def test_seeded_bootstrap_of_selection_rate_does_not_depend_on_other_metrics():
    rows = make_rows(200)
    functions = {"selected": metrics.selection_rate, "f1": sk.f1_score}
    together = make_frame(functions, rows.y, rows.decision, rows.sex, **BOOTSTRAP)
    alone = make_frame(metrics.selection_rate, None, rows.decision, rows.sex, **BOOTSTRAP)
    assert [series["selected"] for series in together.difference_ci()] == alone.difference_ci()


def test_frequency_bootstrap_keeps_another_parameter_with_the_same_array():
    weights = np.array([600, 400, 300, 700])
    result = make_frame(
        lambda y_true, y_pred, sample_weight, exposure: exposure.sum(),
        [0] * 4,
        [0] * 4,
        sample_params={"sample_weight": weights, "exposure": weights},
        weight_type="frequency",
        **BOOTSTRAP,
    )
    assert result.overall_ci == [2000] * 3


@pytest.mark.parametrize(
    ("weight_type", "message"), [("frequency", "requires integers"), ("count", "must be")]
)
def test_metric_frame_raises_for_invalid_weight_type(weight_type, message):
    options = {"sample_params": {"sample_weight": [0.5] * 4}, "weight_type": weight_type}
    with pytest.raises(ValueError, match=message):
        make_frame(sk.accuracy_score, [0] * 4, [0] * 4, **options)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("values", [np.zeros(2)]),
        ("resamples", [np.zeros((20, 2))]),
        ("quantiles", [1.5]),
        ("n_boot", None),
        ("names", []),
    ],
)
def test_setstate_raises_for_inconsistent_results(key, value):
    result = make_frame(sk.accuracy_score, [0, 1, 0, 1], [0, 1, 1, 1], **BOOTSTRAP)
    state = result.__getstate__()
    state["_fit"][key] = value
    with pytest.raises(ValueError, match=r"_fit: "):
        result.__setstate__(state)
