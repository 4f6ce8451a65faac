"""Programs written for fairlearn give the same tables after a change of import."""

import importlib
import inspect
import pickle
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING

import fairlearn.metrics
import numpy as np
import pandas as pd
import pytest
from evenhand import metrics
from fairlearn.experimental.enable_metric_frame_plotting import plot_metric_frame
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn import metrics as sk
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

GROUPS = list("aabb")
DECISIONS = [1, 0, 1, 1]
NUMERIC_COLUMNS = ["age", "education-num", "hours-per-week"]
METHODS = ("between_groups", "to_overall")


def import_library(package):
    names = ("metrics", "preprocessing", "postprocessing")
    return SimpleNamespace(**{name: importlib.import_module(f"{package}.{name}") for name in names})


def iterate_tables(frame):
    yield from (frame.overall, frame.by_group, frame.group_min(), frame.group_max())
    for method in METHODS:
        yield from (frame.difference(method), frame.ratio(method))
    yield frame.sensitive_levels, frame.control_levels, frame.n_boot, frame.ci_quantiles


def iterate_intervals(frame):
    yield from (*frame.overall_ci, *frame.by_group_ci, *frame.group_min_ci(), *frame.group_max_ci())
    for method in METHODS:
        yield from (*frame.difference_ci(method), *frame.ratio_ci(method))


def assert_same(actual_results, expected_results, **tolerance):
    tolerance = tolerance or {"rtol": 1e-9, "atol": 1e-12}
    for actual, expected in zip(actual_results, expected_results, strict=True):
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, expected, check_index_type=True, **tolerance)
        elif isinstance(expected, pd.Series):
            pd.testing.assert_series_equal(actual, expected, check_index_type=True, **tolerance)
        elif isinstance(expected, tuple):
            assert actual == expected
        else:
            assert np.asarray(actual).dtype == np.asarray(expected).dtype
            assert_allclose(actual, expected, **tolerance)


def run_basic_audit(library, adult):
    module = library.metrics
    X = scale(adult[NUMERIC_COLUMNS])
    y = (adult["class"] == ">50K").astype(int)
    model = LogisticRegression().fit(X, y)
    rows = {"y_true": y, "y_pred": model.predict(X), "sensitive_features": adult["sex"]}
    yield from iterate_tables(module.MetricFrame(metrics=sk.accuracy_score, **rows))
    yield from iterate_tables(module.MetricFrame(metrics=module.count, **rows))
    functions = {
        "n": module.count,
        "f1": sk.f1_score,
        "selected": module.selection_rate,
        "fnr": module.false_negative_rate,
    }
    yield from iterate_tables(module.MetricFrame(metrics=functions, **rows))
    mixed_frame = module.MetricFrame(metrics={"matrix": sk.confusion_matrix, **functions}, **rows)
    yield from (
        mixed_frame.overall,
        mixed_frame.by_group,
        mixed_frame.difference(),
        mixed_frame.group_max("coerce"),
    )
    for name in fairlearn.metrics.__all__:
        if name.endswith(("_difference", "_ratio", "_min", "_max")):
            yield getattr(module, name)(**rows, sample_weight=adult["age"])

    optimizer = library.postprocessing.ThresholdOptimizer(estimator=model, prefit=True)
    optimizer.fit(X, y, sensitive_features=adult["sex"])
    library.postprocessing.plot_threshold_optimizer(optimizer, show_plot=False)
    rows["y_pred"] = optimizer.predict(X, sensitive_features=adult["sex"], random_state=0)
    assert module.MetricFrame(metrics=module.selection_rate, **rows).difference() < 0.03


def run_intersectional_audit(library, adult):
    module = library.metrics
    bands = pd.cut(adult["age"], [0, 40, 100])
    rows = adult.assign(
        band=bands, white=adult["race"] == "White", long=adult["hours-per-week"] // 41 > 0
    )
    rows = rows[rows["white"] | rows["long"] | (rows["sex"] == "Male")]  # Empties some subgroups.
    functions = {
        "recall": partial(sk.recall_score, zero_division=0),
        "selected": module.selection_rate,
    }
    options = {
        "y_true": rows["class"] == ">50K",
        "y_pred": rows["education-num"] > 9,
        "sensitive_features": rows[["sex", "white"]],
    }
    for control in (rows["long"], rows[["long", "band"]]):
        yield from iterate_tables(
            module.MetricFrame(metrics=module.count, control_features=control, **options)
        )
        yield from iterate_tables(
            module.MetricFrame(metrics=functions, control_features=control, **options)
        )
    return module.MetricFrame(
        metrics=functions,
        control_features=rows["long"],
        sample_params={"selected": {"sample_weight": rows["age"]}},
        n_boot=12,
        ci_quantiles=[0.6, 0.4],
        random_state=0,
        **options,
        **{"weight_type": "sampling"} if module is metrics else {},
    )


def run_regression_audit(library, adult):
    module = library.metrics
    y = adult["hours-per-week"].to_numpy()
    X = adult[["age", "education-num"]].assign(male=1.0 * (adult["sex"] == "Male"))
    decorrelated = library.preprocessing.CorrelationRemover(
        sensitive_feature_ids=["male"]
    ).fit_transform(X)
    predicted = LinearRegression().fit(decorrelated, y).predict(decorrelated)

    def compute_bias(y_true, y_pred, exposure):
        return np.average(y_pred - y_true, weights=exposure)

    functions = {
        "mae": sk.mean_absolute_error,
        "r2": sk.r2_score,
        "mean": module.mean_prediction,
        "bias": compute_bias,
    }
    params = {"bias": {"exposure": adult["age"]}, "r2": {"sample_weight": adult["age"]}}
    group_array = adult[["race", "sex"]].to_numpy()
    for groups in (adult["race"].tolist(), group_array, {"years": adult["education-num"] // 6}):
        rows = {"y_true": y, "y_pred": predicted, "sensitive_features": groups}
        yield from iterate_tables(
            module.MetricFrame(metrics=functions, sample_params=params, **rows)
        )
    max_bias_difference = module.make_derived_metric(
        metric=compute_bias, transform="difference", sample_param_names=["exposure"]
    )
    yield max_bias_difference(**rows, exposure=adult["age"], method="to_overall")
    yield module.make_derived_metric(metric=sk.mean_pinball_loss, transform="ratio")(
        **rows, alpha=0.9
    )


@pytest.mark.parametrize("program", [run_basic_audit, run_regression_audit])
def test_program_gives_fairlearns_tables(program, adult):
    assert_same(
        *(program(import_library(name), adult[:3000]) for name in ("evenhand", "fairlearn"))
    )


@pytest.mark.filterwarnings("ignore:All-NaN slice:RuntimeWarning")  # From fairlearn.
def test_intersectional_audit_gives_fairlearns_tables_and_close_intervals(adult):
    frames = []

    def run_audit(package):
        frames.append((yield from run_intersectional_audit(import_library(package), adult[:6000])))
        yield from iterate_tables(frames[-1])

    assert_same(list(run_audit("evenhand")), list(run_audit("fairlearn")))
    assert_same(*map(iterate_intervals, frames), atol=0.15)


def test_intervals_without_control_features_have_fairlearns_shapes(adult):
    rows = {"y_true": adult["age"][:2000] > 40, "y_pred": adult["age"][:2000] > 30}
    rows |= {"sensitive_features": adult["sex"][:2000], "n_boot": 8, "ci_quantiles": [0.5]}
    for functions in (sk.f1_score, {"f1": sk.f1_score, "n": lambda y, _: len(y) / 1e4}):
        frames = (
            module.MetricFrame(metrics=functions, random_state=0, **rows)
            for module in (metrics, fairlearn.metrics)
        )
        assert_same(*map(iterate_intervals, frames), atol=0.04)


def test_metrics_exports_every_fairlearn_name_and_parameter():
    fairlearn_functions = {
        name: getattr(fairlearn.metrics, name) for name in fairlearn.metrics.__all__
    }
    for name, function in (fairlearn_functions | {"plot_metric_frame": plot_metric_frame}).items():
        expected = inspect.signature(function).parameters.keys() - {"other_params"}
        assert expected <= inspect.signature(getattr(metrics, name)).parameters.keys()


def test_derived_metrics_pickle_and_serve_as_scorers():
    X = np.array([[0, 1], [0, 2], [1, 3], [1, 4]])
    y = [0, 1, 0, 1]
    gap = metrics.make_derived_metric(metric=sk.recall_score, transform="difference")
    model = SimpleNamespace(predict=lambda X: X[:, 1] > 2)
    for function, expected in [(gap, -1), (metrics.zero_one_loss_ratio, 1)]:
        scorer = metrics.make_fairness_scorer(function, sensitive_feature_ids=[0])
        assert pickle.loads(pickle.dumps(scorer))(model, X, y) == expected


@pytest.mark.parametrize("kind", ["point", "bar", "barh"])
@pytest.mark.parametrize("subplots", [True, False])
def test_plot_metric_frame_draws_intervals_and_verbatim_names(kind, subplots):
    frame = metrics.MetricFrame(
        metrics={"selected": metrics.selection_rate, "accuracy": sk.accuracy_score},
        y_true=[1, 0, 1, 0] * 10,
        y_pred=[1, 0, 0, 1, 1] * 8,
        sensitive_features=["$\\x$", "b"] * 20,
        n_boot=20,
        ci_quantiles=[0.9, 0.1],
    )
    axes = metrics.plot_metric_frame(frame, kind=kind, subplots=subplots, plot_ci_labels=True)
    ax = axes[-1] if subplots else axes
    ax.figure.canvas.draw()
    endpoints = np.array(ax.collections[-1].get_segments())[:, :, int(kind != "barh")]
    assert_allclose(endpoints.T, [table["accuracy"] for table in frame.by_group_ci[::-1]])


def test_plot_metric_frame_accepts_intervals_from_a_metric():
    functions = {"mean": metrics.mean_prediction, "range": lambda _, p: [p.min(), p.max()]}
    rows = {"y_true": None, "y_pred": [1, 3, 4, 8], "sensitive_features": list("aabb")}
    frame = metrics.MetricFrame(metrics=functions, **rows)
    (ax,) = metrics.plot_metric_frame(frame, conf_intervals="range")
    assert np.array(ax.collections[0].get_segments())[:, :, 1].tolist() == [[1, 3], [4, 8]]
    with pytest.raises(ValueError, match="low end and then a high end"):
        metrics.plot_metric_frame(frame, conf_intervals="mean")


def test_roc_and_comparison_plots_match_fairlearn(adult):
    y = (adult["class"][:500] == ">50K").astype(int)
    groups = adult["sex"][:500]
    models = {f"over {age}": (adult["age"][:500] > age).astype(int) for age in (30, 40)}
    plot_data = []
    for module in (metrics, fairlearn.metrics):
        curves = module.plot_roc_curve_by_group(y, adult["age"][:500], sensitive_features=groups)
        points = module.plot_model_comparison(
            y_preds=models,
            y_true=y,
            sensitive_features=groups,
            x_axis_metric=sk.accuracy_score,
            y_axis_metric=module.selection_rate_difference,
            point_labels=True,
            ax=curves.figure.add_subplot(),
        )
        texts = [*points.texts, *curves.get_legend().get_texts(), points.yaxis.label]
        lines = [line.get_xydata().astype(float) for line in curves.lines]
        plot_data.append(
            [tuple(text.get_text() for text in texts), points.collections[0].get_offsets(), *lines]
        )
    assert_same(*plot_data)


def assert_same_results(program):
    """`program` takes the metrics module, and returns a list of results."""
    assert_same(program(metrics), program(fairlearn.metrics))


@pytest.mark.parametrize(
    "y_true",
    [[0.1, 0.2, 0.3, 0.4], list("wxyz"), [-1, 1, 1, -1], np.arange(4), np.eye(4), [None] * 4],
    ids=["continuous", "text", "signed", "range", "table", "missing"],
)
def test_selection_rate_ignores_the_values_of_y_true(y_true):
    rows = {"y_true": y_true, "y_pred": DECISIONS, "sensitive_features": GROUPS}
    assert metrics.selection_rate(y_true, DECISIONS) == 0.75
    assert metrics.demographic_parity_difference(**rows) == 0.5
    assert metrics.selection_rate_ratio(**rows) == 0.5
    frame = metrics.MetricFrame(metrics=metrics.selection_rate, **rows)
    assert frame.by_group.tolist() == [0.5, 1]


def test_selection_rate_distinguishes_an_unpredicted_class_from_a_misspelled_one(convert_container):
    rows = convert_container(
        pd.DataFrame({"y": list("xyzz"), "p": list("xyxy"), "x": "x", "g": GROUPS})
    )

    def compute_by_group(y_true, y_pred, pos_label):
        function = partial(metrics.selection_rate, pos_label=pos_label)
        frame = metrics.MetricFrame(
            metrics=function, y_true=y_true, y_pred=y_pred, sensitive_features=rows.g
        )
        return frame.overall

    for function in (partial(metrics.selection_rate, sample_weight=None), compute_by_group):
        assert function(rows.y, rows.p, pos_label="z") == 0
        for y_pred in (rows.p, rows.x):
            with pytest.raises(ValueError, match="pos_label='w' is not one of the labels"):
                function(rows.y, y_pred, pos_label="w")
    assert metrics.selection_rate([0.5, 1.5], ["no", "no"], pos_label="yes") == 0


def test_selection_rate_and_mean_prediction_accept_scalars():
    assert_same_results(
        lambda module: [
            module.selection_rate(1, 1),
            module.selection_rate("a", "b", pos_label="a", sample_weight=2),
            module.selection_rate(0, DECISIONS),
            module.selection_rate([], DECISIONS),
            module.mean_prediction(1, np.float64(2.5), sample_weight=3),
        ]
    )


@pytest.mark.parametrize(("y_true", "y_pred"), [("abab", "acaa"), ([0, 1, 0, 1], [0, 2, 0, 0])])
def test_accuracy_accepts_partly_overlapping_classes(y_true, y_pred):
    rows = {"y_true": list(y_true), "y_pred": list(y_pred), "sensitive_features": GROUPS}
    assert_same_results(
        lambda module: [
            module.accuracy_score_difference(**rows),
            module.MetricFrame(metrics=sk.accuracy_score, **rows).by_group,
        ]
    )


@pytest.mark.parametrize("y_true", [[-1, 1, 1, -1], [1, 2, 2, 1], list("nyyn"), [2, 5, 5, 2]])
def test_accuracy_raises_for_another_coding(y_true):
    with pytest.raises(ValueError, match="use different labels"):
        metrics.accuracy_score_difference(y_true, DECISIONS, sensitive_features=GROUPS)


def test_scalar_results_are_numpy_scalars():
    rows = {"y_true": [1, 0, 1, 0], "y_pred": DECISIONS, "sensitive_features": GROUPS}

    def compute_scalars(module):
        return [
            module.accuracy_score_group_min(**rows, method=None),
            module.zero_one_loss_group_max(**rows, method=None),
            module.equalized_odds_difference(**rows, agg="mean"),
            module.make_derived_metric(metric=module.count, transform="group_min")(**rows),
            module.true_positive_rate(np.array([1, 1]), np.array([1, 0])),
            module.mean_prediction(DECISIONS, DECISIONS),
        ]

    assert_same_results(compute_scalars)
    assert [value.item() for value in compute_scalars(metrics)] == [0.5, 0.5, 0.5, 2, 0.5, 0.75]


def test_metric_frame_accepts_no_metrics():
    rows = {"y_true": DECISIONS, "y_pred": DECISIONS, "sensitive_features": GROUPS}
    frame = metrics.MetricFrame(metrics={}, n_boot=2, ci_quantiles=[0.5], **rows)
    frame = pickle.loads(pickle.dumps(frame))
    for table in (frame.by_group, *frame.by_group_ci):
        assert (table.index.tolist(), table.shape) == (["a", "b"], (2, 0))
    assert [len(series) for series in (frame.overall, frame.ratio(), *frame.ratio_ci())] == [0] * 3


def test_metric_frame_passes_text_as_string_arrays(convert_container):
    def count_prefixes(y_true, y_pred, notes):
        assert [array.dtype.kind for array in (y_true, y_pred, notes)] == ["U"] * 3
        return np.char.startswith(y_pred, "ye").sum()

    rows = convert_container(pd.DataFrame({"text": ["yes", "no", "yet", "yes"], "group": GROUPS}))
    frame = metrics.MetricFrame(
        metrics=count_prefixes,
        y_true=rows.text,
        y_pred=rows.text,
        sensitive_features=rows.group,
        sample_params={"notes": rows.text.astype("category")},
    )
    assert frame.by_group.tolist() == [1, 2]


def test_metric_frame_keeps_objects_if_a_string_array_would_be_mostly_padding():
    texts = ["x" * 1_000_000] + ["y"] * 99_999
    frame = metrics.MetricFrame(
        metrics=lambda _, y_pred: y_pred.dtype.kind,
        y_true=None,
        y_pred=texts,
        sensitive_features=np.arange(len(texts)) % 2,
    )
    assert frame.overall == "O"


def test_make_fairness_scorer_accepts_fixed_rows_in_permutation_importance():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 2))
    y = (X[:, 0] > 0).astype(int)
    fixed = {"sensitive_features": X.sum(axis=1) > 0, "sample_weight": random.random(200)}
    model = LogisticRegression().fit(X, y)
    scorer = metrics.make_fairness_scorer("demographic_parity_difference", **fixed)
    scorers = {
        "actual": scorer,
        "expected": sk.make_scorer(
            fairlearn.metrics.demographic_parity_difference, greater_is_better=False, **fixed
        ),
    }
    results = permutation_importance(model, X, y, scoring=scorers, n_repeats=2, random_state=0)
    assert_allclose(results["actual"].importances, results["expected"].importances, atol=1e-12)
    assert repr(scorer).endswith("sensitive_features=..., sample_weight=...)")
    with pytest.raises(ValueError, match="sensitive_features is fixed"):
        scorer(model, X, y, sensitive_features=y)
    with pytest.raises(ValueError, match="Inconsistent numbers of samples"):
        scorer(model, X[:50], y[:50])
    with pytest.raises(ValueError, match="not both"):
        metrics.make_fairness_scorer("demographic_parity_ratio", sensitive_feature_ids=[0], **fixed)


def compute_mean(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    return np.mean(y_pred)


def compute_mean_difference(y_true: ArrayLike, y_pred: ArrayLike, *, sensitive_features) -> float:
    return metrics.selection_rate_difference(y_true, y_pred, sensitive_features=sensitive_features)


class AnnotatedModel(LogisticRegression):
    def predict(self, X: ArrayLike, sensitive_features: ArrayLike = None, random_state=None):
        return np.asarray(DECISIONS)


@pytest.mark.parametrize("routing", [False, True])
def test_scorer_accepts_annotations_under_type_checking(routing):
    X = np.c_[[0, 0, 1, 1]]
    model = AnnotatedModel().fit(X, DECISIONS)
    derived = metrics.make_derived_metric(metric=partial(compute_mean), transform="difference")
    with config_context(enable_metadata_routing=routing):
        for function in (derived, compute_mean_difference):
            scorer = metrics.make_fairness_scorer(function)
            assert scorer(model, X, DECISIONS, sensitive_features=GROUPS) == -0.5


def test_scorer_accepts_a_pipeline_with_annotations_under_type_checking():
    class SeededModel(LogisticRegression):
        def predict(self, X: ArrayLike, random_state=None):
            return np.asarray(DECISIONS)

    X = np.c_[[0, 0, 1, 1]]
    pipeline = make_pipeline(SeededModel()).fit(X, DECISIONS)
    scorer = metrics.make_fairness_scorer("selection_rate_ratio", sensitive_feature_ids=[0])
    for routing in (False, True):
        with config_context(enable_metadata_routing=routing):
            assert scorer(pipeline, X, DECISIONS) == 0.5


def test_plot_model_comparison_accepts_annotations_under_type_checking():
    ax = metrics.plot_model_comparison(
        y_preds=[DECISIONS],
        y_true=DECISIONS,
        sensitive_features=GROUPS,
        x_axis_metric=compute_mean,
        y_axis_metric=compute_mean_difference,
    )
    assert ax.collections[0].get_offsets().tolist() == [[0.75, 0.5]]


INVALID_MATHTEXT = "_Income $10k_$50k"


def draw_with_user_text(plot_name, text):
    rows = {"y_true": [1, 0, 1, 0], "sensitive_features": {text: [text, text, "b", "b"]}}
    if plot_name == "roc":
        return metrics.plot_roc_curve_by_group(y_score=DECISIONS, title=text, **rows)
    if plot_name == "audit":
        rows["y_true"] = labels = [text, "n", text, "n"]
        return metrics.FairnessMetrics(y_pred={text: labels}, pos_label=text, **rows).plot("di")
    if plot_name == "comparison":
        return metrics.plot_model_comparison(
            y_preds={text: DECISIONS},
            x_axis_metric=sk.accuracy_score,
            y_axis_metric=metrics.selection_rate_ratio,
            axis_labels=[text, text],
            point_labels=True,
            legend=True,
            label=text.lstrip("_"),  # For matplotlib, a leading underscore hides an artist.
            **rows,
        )
    frame = metrics.MetricFrame(
        metrics={text: sk.accuracy_score}, y_pred=DECISIONS, n_boot=3, ci_quantiles=[0.5], **rows
    )
    options = {"title": [text] if plot_name == "bar" else text, "xlabel": text, "ylabel": text}
    return metrics.plot_metric_frame(frame, kind=plot_name, ci_labels_legend=text, **options)[0]


@pytest.mark.parametrize("plot_name", ["roc", "audit", "comparison", "point", "bar"])
def test_plots_draw_user_text_verbatim(plot_name):
    ax = draw_with_user_text(plot_name, INVALID_MATHTEXT)
    ax.figure.canvas.draw()
    legend = [text.get_text().replace("\\$", "$") for text in ax.get_legend().get_texts()]
    expected_count = 2 if plot_name in ("point", "bar") else 1
    assert sum(INVALID_MATHTEXT[1:] in text for text in legend) == expected_count
