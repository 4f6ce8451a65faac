import io

import numpy as np
import pandas as pd
import pytest
from evenhand import demo
from evenhand.exceptions import AlreadyFairWarning, UndefinedMetricWarning
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from evenhand.preprocessing import CorrelationRemover, plot_correlations
from expected_warnings import ignore_warnings
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose

pytestmark = ignore_warnings(AlreadyFairWarning, UndefinedMetricWarning)
#: The second name is invalid mathtext, so rendering it as mathtext would raise.
NAMES = ["$10k-$50k", r"$\nosuch{$", "_hidden"]
RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 3, 600)
GROUPS = np.take(NAMES, CODES)
SCORES = (RANDOM.random(600) + CODES / 4) / 1.5
Y = RANDOM.random(600) < SCORES


def render_text(figure):
    figure.savefig(io.BytesIO(), format="png")
    texts = [text for text in figure.findobj(Text) if text.get_visible()]
    assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())
    return " ".join(text.get_text() for text in texts)


def test_fairness_metrics_plot_has_a_bar_per_model_and_group():
    audit = FairnessMetrics(
        Y, {NAMES[1]: SCORES > 0.5, "_new": SCORES > 0.3}, sensitive_features={"$a$": GROUPS}
    )
    ax = audit.plot("di", confidence=0.9)
    assert_allclose([bar.get_width() for bar in ax.patches], audit.report("di")["di"])
    assert all(
        name in render_text(ax.figure)
        for name in [*NAMES, "_new", "$a$", "Favourable outcome: True"]
    )
    user_axes = pyplot.subplots()[1]
    assert audit.plot("count", attribute="$a$", ax=user_axes) is user_axes


def test_fairness_metrics_plot_draws_every_attribute_by_default():
    groups = {"income": GROUPS, "parity": np.arange(600) % 2, "half": np.arange(600) < 250}
    audit = FairnessMetrics(Y, SCORES > 0.5, sensitive_features=groups)
    report = audit.report("di")
    ax = audit.plot("di", confidence=0.9)
    assert_allclose([bar.get_width() for bar in ax.patches], report["di"])
    assert len({bar.get_y() for bar in ax.patches}) == 7
    assert all(name in render_text(ax.figure) for name in groups)
    assert render_text(ax.figure).count("(reference)") == 3
    bars = audit.plot("di", attribute="half").patches
    assert_allclose([bar.get_width() for bar in bars], report["di"][5:])


def test_fairness_metrics_plot_labels_an_undefined_bar():
    ax = FairnessMetrics([1, 0, 0, 0], [1, 0, 0, 0], sensitive_features=list("aabb")).plot(
        "tpr", confidence=0.9
    )
    assert "undefined" in render_text(ax.figure)


@pytest.mark.parametrize("bounds", [(0.8, 1.25), (0, np.inf)])
def test_fairness_thresholder_plot_marks_the_selected_threshold(bounds):
    fitted = FairnessThresholder(
        reference_groups=NAMES[1], bias_metric_range=bounds, pos_label=False
    )
    text = render_text(
        fitted.fit(1 - SCORES, Y, sensitive_features=CODES.clip(0, 1).choose(NAMES[:2]))
        .plot()
        .figure
    )
    assert NAMES[1] in text
    assert ("Chosen" in text) == (fitted.status_ == "adjusted") == (bounds[0] > 0)


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": "equalized_odds"},
        {"randomized": False, "tol": 0.1, "objective": "balanced_accuracy_score"},
    ],
)
def test_threshold_optimizer_plot_draws_a_curve_and_point_per_group(options):
    fitted = ThresholdOptimizer(grid_size=5, **options).fit(SCORES, Y, sensitive_features=GROUPS)
    ax = fitted.plot()
    assert all(name in render_text(ax.figure) for name in NAMES)
    assert [len(line.get_xdata()) for line in ax.lines] == [6, 1] * 3
    assert_allclose(
        [line.get_xdata()[0] for line in ax.lines[1::2]],
        fitted.rules_["selection_rate" if "tol" in options else "fpr"],
    )


def test_plot_correlations_shows_input_and_output():
    X = pd.DataFrame({NAMES[1]: SCORES, "group": GROUPS, "constant": 0.1})
    figure = plot_correlations(CorrelationRemover(sensitive_feature_ids=["group"]).fit(X), X)
    assert "group = $10k-$50k" in render_text(figure)
    before, after = (ax.images[0].get_array().filled(np.nan) for ax in figure.axes[:2])
    assert before[0, 3] == pytest.approx(np.corrcoef(CODES == 0, SCORES)[0, 1])
    assert_allclose(after[:3, 3], 0, atol=1e-12)
    assert np.isnan(after[4]).all()


def test_demo_reduces_the_gap_with_each_method_and_saves_its_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["demo", "--plots", str(tmp_path)])
    demo.main()
    mitigated = [
        line.split()[2:] for line in capsys.readouterr().out.splitlines() if line.startswith("+ ")
    ]
    assert len(mitigated) == 6
    assert len(list(tmp_path.glob("*.png"))) == 4
    assert all(float(accuracy) > 0.78 and abs(float(gap)) < 0.08 for accuracy, gap, *_ in mitigated)
