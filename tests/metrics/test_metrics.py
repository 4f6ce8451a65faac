"""The metric functions and FairnessMetrics.report."""

import inspect
import warnings
from decimal import Decimal

import fairlearn.metrics
import numpy as np
import oracles
import pandas as pd
import pytest
from evenhand import metrics
from evenhand.exceptions import MissingValueWarning, UndefinedMetricWarning
from evenhand.metrics import FairnessMetrics
from expected_warnings import ignore_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm
from strategies import random_generators, scored_rows

GAPS = [name for name in metrics.__all__ if name.endswith(("_difference", "_ratio"))]
RATES = [name for name in metrics.__all__ if name.endswith("_rate")]
AABB = {"sensitive_features": list("aabb")}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("two_attributes", [False, True])
def test_functions_agree_with_fairlearn_on_real_data(real_scores, weighted, two_attributes):
    scores, y, groups = real_scores
    second = groups["many"] == pd.Series(groups["many"]).mode()[0]
    features = pd.DataFrame({"a": groups["two"], "b": second}) if two_attributes else groups["two"]
    options = (
        {"sample_weight": np.random.default_rng(0).exponential(size=len(y))} if weighted else {}
    )
    for name in GAPS + RATES:
        variants = (
            [{}]
            if name in RATES
            else [
                {"sensitive_features": features, "method": method}
                for method in ("between_groups", "to_overall")
            ]
        )
        for variant in variants + [{**variants[0], "agg": "mean"}] * ("odds" in name):
            actual, expected = (
                getattr(module, name)(y, (scores > 0.4).astype(int), **variant, **options)
                for module in (metrics, fairlearn.metrics)
            )
            assert type(actual) is np.float64
            assert actual == pytest.approx(expected, abs=1e-12), (name, variant.keys())


def test_functions_agree_with_fairlearn_on_diabetes(diabetes_scores):
    test_functions_agree_with_fairlearn_on_real_data(
        diabetes_scores, weighted=True, two_attributes=True
    )


def test_functions_accept_the_parameters_of_fairlearn():
    for name in GAPS + RATES:
        expected = inspect.signature(getattr(fairlearn.metrics, name)).parameters.keys() - {
            "other_params"
        }
        assert expected <= inspect.signature(getattr(metrics, name)).parameters.keys()


@ignore_warnings(UndefinedMetricWarning)
@ignore_warnings(MissingValueWarning)
@given(scored_rows(), random_generators)
def test_report_agrees_with_the_definitions_for_one_or_several_batches(rows, random):
    decisions = (rows.scores > 0.5).astype(int)

    def make_audit(part, weights=rows.row_weights):
        return FairnessMetrics(
            rows.y[part],
            decisions[part],
            sensitive_features=rows.groups[part],
            sample_weight=weights[part],
            weight_type="sampling",
        )

    single_batch = make_audit(slice(None))
    report = single_batch.report("all", "all", 0.9)
    reference = single_batch.reference_group
    assert reference == np.bincount(rows.groups, rows.row_weights).argmax()
    for row in report.to_dict("records"):
        in_group = rows.groups == row["group"]
        pair = np.isin(rows.groups, [row["group"], reference])
        tn, fp, fn, tp = (
            rows.row_weights[in_group & (2 * rows.y + decisions == cell)].sum() for cell in range(4)
        )
        with np.errstate(invalid="ignore"):
            expected = oracles.compute_rates(
                rows.y[in_group], decisions[in_group], rows.row_weights[in_group]
            ) | {
                "tp": tp,
                "tn": tn,
                "fp": fp,
                "fn": fn,
                "count": rows.row_weights[in_group].sum(),
                "size_ratio": rows.row_weights[in_group].sum() / rows.row_weights.sum(),
                "tnr": tn / (tn + fp),
                "fnr": fn / (fn + tp),
                "fdr": fp / (fp + tp),
                "for": fn / (fn + tn),
                "ppv": tp / (tp + fp),
                "npv": tn / (tn + fn),
                "rejection_rate": np.average(
                    1 - decisions[in_group], weights=rows.row_weights[in_group]
                ),
            }
        if row["group"] != reference:
            for metric in ("spd", "di", "eod", "aaod"):
                expected[metric] = oracles.compute_bias(
                    metric,
                    rows.y[pair],
                    decisions[pair],
                    rows.groups[pair] == reference,
                    rows.row_weights[pair],
                )
        assert {name: row[name] for name in expected} == pytest.approx(expected, nan_ok=True)

    first, *others = np.array_split(random.permutation(len(decisions)), 5)
    updated = make_audit(first)
    for part in others:
        updated.update(
            rows.y[part],
            decisions[part],
            sensitive_features=rows.groups[part],
            sample_weight=rows.row_weights[part],
        )
    for merged in (updated, sum(map(make_audit, [first, *others]))):
        pd.testing.assert_frame_equal(merged.report("all", "all", 0.9), report)
    repeated = make_audit(
        np.repeat(np.arange(len(decisions)), rows.row_weights.astype(int)), np.ones(len(decisions))
    )
    pd.testing.assert_frame_equal(repeated.report("all", "all"), single_batch.report("all", "all"))


@ignore_warnings(UndefinedMetricWarning)
@given(
    st.sampled_from(RATES),
    st.integers(1, 70),
    st.text("?bBlid", min_size=2, max_size=2),
    random_generators,
)
def test_rate_of_binary_arrays_equals_that_of_lists(name, row_count, dtypes, random):
    rate = getattr(metrics, name)
    y, decisions = (random.integers(2, size=row_count).astype(dtype) for dtype in dtypes)
    np.testing.assert_equal(rate(y, decisions), rate(y.tolist(), decisions.tolist()))


def test_binary_fast_path_skips_other_integers_and_misaligned_inputs():
    for dtype in (np.int8, np.int64):
        assert metrics.selection_rate(None, np.array([-1, 1, -1, -1], dtype)) == 0.25
        with pytest.raises(ValueError, match="pos_label"):
            metrics.selection_rate(None, np.array([0, 1, 3], dtype))
    with pytest.raises(ValueError, match="Inconsistent"):
        metrics.true_positive_rate(np.array([1, 1]), np.array([1]))
    bits = pd.Series([1, 0, 1])
    assert metrics.true_positive_rate(bits, bits.shift(1, fill_value=1)) == 0.5
    with pytest.raises(ValueError, match="different orders"):
        metrics.true_positive_rate(bits, bits.sort_values())


def test_functions_require_pos_label_for_other_labels():
    with pytest.raises(ValueError, match="pos_label"):
        metrics.demographic_parity_difference(None, list("yynn"), **AABB)
    assert metrics.demographic_parity_difference(None, list("yynn"), pos_label="y", **AABB) == 1
    for labels, pos_label in [(list("yynn"), "Y"), ([0, 0, 0, 0], "1"), (list("nnnn"), 1)]:
        with pytest.raises(ValueError, match="is not one of the labels"):
            metrics.demographic_parity_difference(None, labels, pos_label=pos_label, **AABB)
    with pytest.raises(ValueError, match="3 different labels"):
        metrics.equalized_odds_difference([0, 1, 0, 1], [-1, 1, 1, 1], **AABB)
    assert metrics.accuracy_score_difference(list("xyzz"), list("xyzx"), **AABB) == 0.5


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([0.9, 0.9, 0.1, 0.1], "continuous"),
        ([1, 1, 0, np.nan], "NaN"),
        ([1, 1, 0, np.inf], "continuous"),
        ([Decimal("0.9")] * 4, "continuous"),
    ],
)
@pytest.mark.parametrize(
    "function",
    [metrics.demographic_parity_difference, metrics.accuracy_score_ratio, FairnessMetrics],
)
def test_metrics_raise_for_continuous_or_missing_predictions(function, predictions, message):
    with pytest.raises(ValueError, match=message):
        function([1, 0, 1, 0], predictions, **AABB)


def test_undefined_rates_warn_or_raise():
    y = [1, 0, 0, 0]
    with pytest.warns(UndefinedMetricWarning, match="tpr.*'b'"):
        assert_allclose(FairnessMetrics(y, y, **AABB).report(None, "tpr")["tpr"], [1, np.nan])
    with pytest.raises(ValueError, match=r"'b'.*nothing to compare"):
        metrics.equal_opportunity_difference(y, y, **AABB)
    with pytest.warns(UndefinedMetricWarning, match="'b'.*excluded"):
        assert (
            metrics.equal_opportunity_difference([*y, 1], [*y, 0], sensitive_features=list("aabbc"))
            == 1
        )
    with pytest.raises(ValueError, match="0 in every group"):
        metrics.demographic_parity_ratio(y, [0] * 4, **AABB)
    with pytest.warns(UndefinedMetricWarning, match="false positive rate is 0 in every group"):
        assert metrics.equalized_odds_ratio([1, 0, 1, 0], [1, 0, 1, 0], **AABB) == 1
    with pytest.warns(UndefinedMetricWarning, match="no positive labels"):
        assert np.isnan(metrics.true_positive_rate([0, 0], [0, 1]))
    with pytest.warns(UndefinedMetricWarning, match="only one group"):
        assert metrics.demographic_parity_difference(y, y, sensitive_features=list("aaaa")) == 0


def test_aaod_does_not_cancel_opposite_gaps():
    with pytest.raises(ValueError, match="needs both y_true and y_pred"):
        FairnessMetrics([1, 0, 1, 0], **AABB).report("aaod")
    assert FairnessMetrics([1, 0, 1, 0], [0, 1, 1, 0], **AABB).report("aaod")["aaod"].tolist() == [
        0,
        1,
    ]


def test_functions_raise_for_differently_sorted_pandas_inputs():
    predictions = pd.Series([1, 0, 1, 0])
    groups = pd.Series(list("abab"))
    with pytest.raises(ValueError, match="same index labels in different orders"):
        metrics.demographic_parity_difference(
            None, predictions, sensitive_features=groups.sort_values()
        )
    assert (
        metrics.demographic_parity_difference(
            None, predictions, sensitive_features=groups.set_axis([7, 5, 9, 8])
        )
        == 1
    )


def test_intersect_reports_only_observed_combinations():
    attributes = np.random.default_rng(0).integers(0, 20, (400, 4))
    report = FairnessMetrics(
        np.arange(400) % 2, sensitive_features=attributes, intersect=True
    ).report(None, "count")
    assert report["group"].tolist() == sorted(set(map(tuple, attributes.tolist())))
    assert report["count"].sum() == 400


def test_fairness_metrics_audits_several_models_and_attributes():
    y = [1, 0, 1, 0, 1]
    models = {"old": [1, 0, 0, 0, 1], "new": [1, 0, 1, 1, 1]}
    groups = pd.DataFrame({"sex": list("mmfff"), "band": [1, 2, 2, None, 2]})
    with pytest.warns(MissingValueWarning, match=r"missing values: 'band' in 1 row\."):
        audit = FairnessMetrics(y, models, sensitive_features=groups, reference_group={"sex": "m"})
    assert (audit.reference_group, audit.pos_label) == ({"sex": "m", "band": 2}, 1)
    report = audit.report("spd", "count")
    assert report[["model", "attribute", "group", "count"]][:5].to_numpy().tolist() == [
        ["old", "sex", "f", 3],
        ["old", "sex", "m", 2],
        ["old", "band", 1, 1],
        ["old", "band", 2, 3],
        ["new", "sex", "f", 3],
    ]
    audit.update([1], {"new": [1], "old": [0]}, sensitive_features={"band": [1], "sex": ["m"]})
    assert audit.report(None, "tp").query("group == 'm'")["tp"].tolist() == [1, 2]
    before = audit.report(None, "count")
    with pytest.raises(ValueError, match="3 different labels"):
        audit.update([2], {"new": [1], "old": [0]}, sensitive_features=groups[:1])
    pd.testing.assert_frame_equal(audit.report(None, "count"), before)
    with pytest.raises(ValueError, match=r"Cannot add .*reference_group is"):
        audit + FairnessMetrics([1], {"old": [1], "new": [1]}, sensitive_features=groups[:1])


def test_repr_names_the_positive_class_and_repr_html_escapes_names():
    audit = FairnessMetrics(
        ["<i>", "n", "n", "n"],
        sensitive_features=["<script>", "<script>", "b", "b"],
        pos_label="<i>",
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "favourable outcome '<i>', reference '<script>'" in repr(audit)
        page = audit._repr_html_()
    assert "<script>" not in page
    assert "<i>" not in page
    assert page.count("&lt;script&gt;") == 2


@given(st.integers(1, 500), st.floats(0, 1), st.floats(0.5, 0.999))
def test_rates_have_wilson_intervals_on_the_smaller_effective_size(row_count, fraction, confidence):
    y = np.arange(row_count) < fraction * row_count
    weights = 1 + np.arange(row_count) % 3
    audit = FairnessMetrics(
        y, sensitive_features=[0] * row_count, sample_weight=weights, weight_type="sampling"
    )
    report = audit.report(None, ["selection_rate", "count"], confidence)
    rate = np.average(y, weights=weights)
    size = weights.sum() ** 2 / (weights**2).sum()
    if 0 < rate < 1:
        variance = np.sum((weights * (y - rate)) ** 2) / weights.sum() ** 2
        size = min(size, rate * (1 - rate) / variance)
    expected = oracles.compute_wilson_interval(rate, size, norm.ppf((1 + confidence) / 2))
    assert_allclose(
        report.loc[0, ["selection_rate_low", "selection_rate_high"]].astype(float),
        expected,
        atol=1e-12,
    )
    assert "count_low" not in report


@pytest.mark.parametrize("name", [*GAPS, *RATES])
def test_functions_raise_if_labels_and_predictions_are_encoded_differently(name):
    with pytest.raises(ValueError, match=r"(?=.*50K').*50K\.'"):
        getattr(metrics, name)(
            [">50K", "<=50K"] * 2,
            [">50K.", ">50K.", "<=50K.", "<=50K."],
            **{} if "loss" in name else {"pos_label": ">50K"},
            **AABB if name in GAPS else {},
        )


def test_update_raises_for_another_model_or_attribute():
    audit = FairnessMetrics([1], {"old": [1]}, sensitive_features={"sex": ["f"]})
    with pytest.raises(ValueError, match="y_pred has the columns 'new'"):
        audit.update([1], {"new": [1]}, sensitive_features={"sex": ["f"]})
    with pytest.raises(ValueError, match="sensitive_features has the columns 'race'"):
        audit.update([1], {"old": [1]}, sensitive_features={"race": ["x"]})


def test_fairness_metrics_warns_with_the_missing_count_of_each_attribute(convert_container):
    index = np.arange(20)
    missing_counts = {"race": 2, "site": 0, "sex": 9}
    rows = pd.DataFrame(
        {name: np.where(index < count, np.nan, index % 2) for name, count in missing_counts.items()}
    )
    rows = convert_container(rows.assign(y=index % 3 == 0))
    with pytest.warns(MissingValueWarning, match=r"values: 'race' in 2 rows, 'sex' in 9 rows\."):
        FairnessMetrics(rows.y, sensitive_features=rows[list(missing_counts)])


@pytest.mark.parametrize(
    ("key", "edit"),
    [
        ("counts", lambda counts: counts[:, :1]),
        ("counts", lambda counts: -counts),
        ("counts", lambda counts: counts * np.nan),
        ("counts", lambda counts: counts * [1, 0]),
        ("counts", lambda counts: counts * 0),
        ("groups", lambda groups: groups[:1] * 2),
        ("ungrouped", lambda _: np.ones((2, 1, 3, 2, 2))),
    ],
)
def test_setstate_raises_for_inconsistent_counts(key, edit):
    audit = FairnessMetrics([1, 0, 1, 1], **AABB)
    state = audit.__getstate__()
    grouped = state["_fit"]["tally"]["audited"][0]
    grouped[key] = edit(grouped[key])
    with pytest.raises(ValueError, match=key):
        audit.__setstate__(state)


def test_repr_does_not_round_numeric_groups():
    audit = FairnessMetrics([1, 0, 1, 0], [1, 0, 1, 0], sensitive_features=[1e-4, 1e-4, 2e-4, 2e-4])
    assert "0.0001" in repr(audit)
    assert "0.0002" in audit._repr_html_()
