"""FairnessMetrics.adverse_impact and FairnessMetrics.to_html."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from evenhand import metrics
from evenhand.exceptions import MissingValueWarning, UndefinedMetricWarning
from evenhand.metrics import FairnessMetrics
from numpy.testing import assert_allclose
from scipy.stats import beta

BANDS = ["young", "middle", "old"]


def make_audit(groups, **options):
    """Make an audit from each group's numbers of selected rows and of all rows."""
    decisions = [int(row < selected) for selected, size in groups.values() for row in range(size)]
    names = [name for name, (_, size) in groups.items() for _ in range(size)]
    return FairnessMetrics(None, decisions, sensitive_features=names, **options)


class PageParser(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.rows = [[""]]
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))
        if tag in ("tr", "h2", "h3", "p"):
            self.rows.append([] if tag == "tr" else [""])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        if text := data.strip("\n"):
            self.rows[-1][-1] += text


def test_adverse_impact_compares_with_the_highest_rate_of_an_eligible_group():
    groups = {"a": (250, 500), "b": (270, 900), "c": (18, 50), "d": (200, 500), "e": (6, 10)}
    table = make_audit(groups).adverse_impact()
    assert table["verdict"].tolist() == [
        "not below",
        "below the threshold",
        "below, but within sampling error",
        "not below",
        "too small to judge",
    ]
    assert table[["selected", "count"]].to_numpy().tolist() == [*map(list, groups.values())]
    expected = make_audit(groups, reference_group="a").report("di", confidence=0.95)
    assert_allclose(table.filter(like="impact_ratio"), expected.filter(like="di"))
    assert_allclose(table["impact_ratio"], [1, 0.6, 0.72, 0.8, 1.2])
    assert make_audit(groups).adverse_impact(min_share=0)["impact_ratio"].max() == 1
    assert make_audit(groups).adverse_impact(0.5)["verdict"][1] == "not below"


def test_ratio_is_not_rounded_across_four_fifths():
    for size in range(5, 40):
        table = make_audit({"a": (5, size), "b": (4, size)}).adverse_impact()
        assert set(table["verdict"]) == {"not below"}
    rows = PageParser(make_audit({"a": (5000, 5000), "b": (3999, 5000)}).to_html()).rows
    assert ["b", "5,000", "3,999", "80.0%", "79.98%"] in [row[:5] for row in rows]


def test_adverse_impact_passes_no_group_without_a_reference_group():
    for groups, verdict in [("ab", "no ratio"), (range(60), "too small to judge")]:
        audit = make_audit(dict.fromkeys(groups, (int(groups != "ab"), 2)))
        with pytest.warns(UndefinedMetricWarning, match="no ratios"):
            assert set(audit.adverse_impact()["verdict"]) == {verdict}
        assert "No group that" not in audit.to_html()
        assert "group is below the threshold" not in audit.to_html()


def test_adverse_impact_has_a_row_for_missing_groups(convert_container):
    rows = pd.DataFrame({"sex": ["f", "m", None, "", None], "site": [1, 1, 1, 2, 2]})
    converted = convert_container(rows.assign(hired=[0, 1, 1, 0, 1], weight=[1, 1, 2, 3, 0]))
    with pytest.warns(MissingValueWarning, match=r"missing values: 'sex' in 2 rows\."):
        audit = FairnessMetrics(
            converted.hired,
            sensitive_features=converted[["sex", "site"]],
            sample_weight=converted.weight,
            weight_type="frequency",
        )
    table = FairnessMetrics.from_json((audit + audit).to_json()).adverse_impact()
    assert table["group"].tolist() == ["f", "m", None, 1, 2]
    assert table.loc[2, ["count", "selected", "verdict"]].tolist() == [10, 4, "unknown group"]
    page = [row[:4] for row in PageParser(audit.to_html()).rows]
    assert ["Group not known", "5", "2", "40.0%"] in page
    assert ["Recorded results", "7", "3", "42.9%"] in page


def test_adverse_impact_counts_a_decision_that_only_ungrouped_rows_have():
    with pytest.warns(MissingValueWarning, match="Excluded"):
        audit = make_audit({"a": (2, 2), "b": (2, 2), None: (0, 3)})
    assert audit.adverse_impact()["count"].tolist() == [2, 2, 3]


@pytest.mark.parametrize(
    "make_ordered",
    [
        lambda values: pd.Categorical(values, BANDS, ordered=True),
        lambda values: pl.Series(values, dtype=pl.Enum(BANDS)),
        lambda values: pa.array(pd.Categorical(values, BANDS, ordered=True)),
    ],
)
def test_reports_keep_the_order_of_ordered_categories(make_ordered):
    def make_batch(bands, **options):
        groups = {"band": make_ordered(bands), "sex": ["m", "f"]}
        return FairnessMetrics([1, 1], sensitive_features=groups, **options)

    audit = make_batch(["old", "old"]) + make_batch(["middle", "young"])
    for table in (audit.report(), FairnessMetrics.from_json(audit.to_json()).adverse_impact()):
        assert table["group"].tolist() == [*BANDS, "f", "m"]
    assert audit.report(None, "count")["count"].tolist() == [1, 1, 2, 2, 2]
    labels = audit.plot("di", attribute="band").get_yticklabels()
    assert [label.get_text() for label in labels] == ["young", "middle", "old (reference)"]
    intersected = make_batch(["old", "old"], intersect=True) + make_batch(
        ["young"] * 2, intersect=True
    )
    expected = [(band, sex) for band in ("young", "old") for sex in "fm"]
    assert intersected.report()["group"].tolist() == expected


def test_repr_prints_integer_counts_without_decimals():
    assert re.search(r" 30 ", repr(make_audit({"a": (10, 30)})))
    halves = make_audit({"a": (1, 3)}, sample_weight=[0.5] * 3)
    assert halves.adverse_impact()["count"].tolist() == [1.5]


def test_to_html_loads_no_resource_and_escapes_names():
    names = ["<b>x</b>", '"><img src=x>', "Zoë & 李"]
    audit = FairnessMetrics(
        ["<i>", "<i>", "n"] * 3,
        {"<script>": ["<i>", "n", "n"] * 3},
        sensitive_features={"<u>": np.repeat(names, 3)},
        pos_label="<i>",
    )
    page = audit.to_html(title="</title><a>")
    parsed = PageParser(page)
    assert page.isascii()
    assert not parsed.tags & {"b", "i", "u", "a", "img", "script", "link"}
    assert not parsed.attributes & {"src", "href"}
    assert not re.search(r"url\(|@import|\b(spd|di|tpr|fpr|fnr|nan)\b", page, re.IGNORECASE)
    for name in names:
        assert [name, "3", "66.7%", "50.0%", "0.0%"] in parsed.rows


@pytest.mark.parametrize("option", ["threshold", "min_share", "confidence"])
def test_adverse_impact_raises_for_percentages(option):
    with pytest.raises(ValueError, match=option):
        make_audit({"a": (1, 2)}).adverse_impact(**{option: 80})


def test_pos_label_is_audited_against_all_other_classes():
    y, predicted, groups = np.random.default_rng(0).integers(4, size=(3, 200))
    multiclass = FairnessMetrics(y, predicted, sensitive_features=groups, pos_label=2)
    binary = FairnessMetrics(y == 2, predicted == 2, sensitive_features=groups)
    pd.testing.assert_frame_equal(multiclass.report("all", "all"), binary.report("all", "all"))
    rate = metrics.false_positive_rate
    assert rate(y, predicted, pos_label=2) == rate(y == 2, predicted == 2)
    with pytest.raises(ValueError, match="use different labels"):
        rate([0, 1, 0, 1], [-1, 1, 1, 1], pos_label=1)
    with pytest.raises(ValueError, match="not one of the labels"):
        rate(y, predicted, pos_label=7)


def make_counted_audit(selected, sizes, groups=None, **options):
    """Make an audit with two frequency-weighted rows for each group."""
    groups = np.arange(len(selected)) if groups is None else groups
    return FairnessMetrics(
        np.repeat([1, 0], len(selected)),
        sensitive_features=np.tile(groups, 2),
        sample_weight=np.r_[selected, np.subtract(sizes, selected)],
        **{"weight_type": "frequency"} | options,
    )


def compute_pairwise_bounds(rates, sizes, references, level):
    """Solve the MOVER equation of every pair by bisection, and return each group's minimum."""
    selected = rates * sizes
    lower = np.nan_to_num(beta.ppf(level, selected, sizes - selected + 1))[references]
    upper = np.nan_to_num(beta.isf(level, selected + 1, sizes - selected), nan=1)
    low, high = np.full((2, len(rates), len(lower)), [[[-30.0]], [[30.0]]])
    for _ in range(60):
        middle = (low + high) / 2
        gaps = np.exp(middle) * rates[references] - rates[:, None]
        margins = np.hypot((upper - rates)[:, None], np.exp(middle) * (rates[references] - lower))
        low, high = np.where(gaps > margins, [low, middle], [middle, high])
    return np.exp(high).min(axis=1)


@pytest.mark.parametrize("seed", range(12))
def test_adjusted_upper_bound_equals_the_minimum_over_all_references(seed):
    random = np.random.default_rng(seed)
    group_count = [2, 5, 60][seed % 3]
    sizes = np.sort(np.rint(10 ** random.uniform(0, 7, group_count)))
    # Rates that fall as sizes rise make many groups the best reference of some other.
    rates = 0.4 + 0.6 * sizes**-0.2 if seed % 2 else random.random(group_count) ** 2
    selected = np.ceil(sizes * rates) * (np.arange(group_count) % 7 != 3)
    min_share = 0.02 * (seed % 4 == 0)
    table = make_counted_audit(selected, sizes).adverse_impact(min_share=min_share)
    references = (sizes >= min_share * sizes.sum()) & (selected > 0)
    level = 0.05 / (group_count**2 // 4)
    expected = compute_pairwise_bounds(selected / sizes, sizes, references, level)
    is_compared = table["impact_ratio_low"] != 1
    assert is_compared.sum() == group_count - 1
    assert_allclose(table["adjusted_upper_bound"][is_compared], expected[is_compared], rtol=1e-5)
    assert (table["verdict"] == "below the threshold").tolist() == (expected < 0.8).tolist()


def test_adjusted_upper_bound_uses_effective_sizes_and_an_explicit_reference():
    sizes = np.array([400, 300, 200, 100])
    selected = np.array([200, 90, 150, 20])
    groups = dict(enumerate(zip(selected, sizes, strict=True)))
    weights = np.repeat([0.5, 70.5, 1e-3, 2.5], sizes)  # Constant in a group, so sizes are kept.
    table = make_audit(groups, reference_group=0, sample_weight=weights).adverse_impact()
    expected = compute_pairwise_bounds(selected / sizes, sizes, [0], 0.05 / 3)
    assert_allclose(table["adjusted_upper_bound"], [1, *expected[1:]])


@pytest.mark.parametrize("low_rate", [0.3, 0.24])
def test_adverse_impact_controls_the_family_wise_error_rate(low_rate):
    rates = np.repeat([0.3, low_rate], 10)
    samples = np.random.default_rng(0).binomial(100, rates, size=(300, 20))
    flags = [
        "below the threshold" in make_counted_audit(selected, 100).adverse_impact()["verdict"].array
        for selected in samples
    ]
    assert np.mean(flags) <= 0.05


def test_adverse_impact_handles_100_000_eligible_groups():
    selected = np.random.default_rng(0).binomial(400, 0.5, 100_000)
    selected[7] = 40
    table = make_counted_audit(selected, 400).adverse_impact(min_share=0)
    assert np.flatnonzero(table["verdict"] == "below the threshold").tolist() == [7]


def test_min_share_labels_a_group_only_if_the_evidence_is_inconclusive():
    audit = make_counted_audit([600_850, 4500, 9, 4500], [985_000, 15_000, 20, 5000])
    table = audit.adverse_impact()
    assert table["verdict"].tolist() == [
        "not below",
        "below the threshold",
        "too small to judge",
        "not below",
    ]
    assert table["impact_ratio"][0] == 1


def test_adverse_impact_uses_an_explicit_reference_group(adult):
    def make_adult_audit(**options):
        groups = adult[["race", "sex"]]
        return FairnessMetrics(adult["class"] == ">50K", sensitive_features=groups, **options)

    audit = make_adult_audit(reference_group={"race": "Other"})
    table = audit.adverse_impact()
    assert_allclose(table["impact_ratio"], audit.report("di")["di"])
    assert table["verdict"][:5].tolist() == ["too small to judge"] + ["not below"] * 4
    assert table["impact_ratio"][5:].max() == 1
    assert "<bdi>Other</bdi></strong>, which was chosen" in audit.to_html()
    with pytest.raises(ValueError, match="'Mars' is not among the groups"):
        make_adult_audit(reference_group={"race": "Mars"}).adverse_impact()


def test_adverse_impact_warns_if_the_reference_group_has_no_selected_row():
    audit = make_audit({"a": (0, 50), "b": (20, 50)}, reference_group="a")
    with pytest.warns(UndefinedMetricWarning, match="reference_group has no selected row"):
        assert set(audit.adverse_impact()["verdict"]) == {"no ratio"}
    assert "Nobody was selected in the reference group" in audit.to_html()


@pytest.mark.parametrize(
    "name", ["Unknown", "MISSING", "Not Available", "not_provided", "N/A", " ? "]
)
def test_default_reference_is_never_an_unknown_group(name):
    groups = {"Female": (45, 100), "Male": (100, 200), name: (270, 300)}
    audit = make_audit(groups)
    assert audit.reference_group == "Male"
    table = audit.adverse_impact().set_index("group").loc[["Female", "Male", name.strip()]]
    assert_allclose(table["impact_ratio"], [0.9, 1, np.nan])
    assert table["verdict"].tolist() == ["not below", "not below", "unknown group"]
    assert "Records whose group is not known: 300" in audit.to_html()
    table = make_audit(groups, reference_group=name).adverse_impact().set_index("group")
    assert table.loc["Female", "impact_ratio"] == 0.5


def test_intersection_with_an_unknown_part_is_unknown():
    groups = {"sex": ["f", "m", "m", "m"], "race": ["a", "a", "?", "?"]}
    audit = FairnessMetrics([1] * 4, sensitive_features=groups, intersect=True)
    assert audit.reference_group == ("f", "a")
    assert audit.adverse_impact()["verdict"].tolist() == ["not below", "unknown group", "not below"]


@pytest.mark.parametrize(
    ("selected", "threshold", "expected"),
    [
        (58_860, 0.8, "58.9%"),
        (79_999, 0.8, "79.999%"),
        (80_000, 0.8, "80.0%"),
        (83_334, 0.8333, "83.33%"),
    ],
)
def test_to_html_rounds_a_ratio_without_crossing_the_threshold(selected, threshold, expected):
    page = make_counted_audit([100_000, selected], 100_000, ["a", "b"]).to_html(threshold)
    assert next(row for row in PageParser(page).rows if row[0] == "b")[4] == expected


def test_to_html_explains_a_verdict_that_differs_from_the_single_interval():
    audit = make_counted_audit([20, 45] + [30] * 18, 100)
    row = audit.adverse_impact().iloc[0]
    assert row["impact_ratio_high"] < 0.8 < row["adjusted_upper_bound"]
    assert row["verdict"] == "below, but within sampling error"
    assert "<bdi>0</bdi>: the likely range is under 80%, but the upper limit" in audit.to_html()

    audit = make_counted_audit([190, 500, 16], [600, 1000, 31], ["a", "b", "c"])
    row = audit.adverse_impact(min_share=0).iloc[0]
    assert row["adjusted_upper_bound"] < 0.8 < row["impact_ratio_high"]
    assert row["verdict"] == "below the threshold"
    assert "<bdi>a</bdi>: the likely range reaches 80%" in audit.to_html(min_share=0)


@pytest.mark.parametrize(
    ("other_groups", "subject"),
    [
        ({}, "No group"),
        ({"Unknown": (0, 100)}, "No known group"),
        ({"c": (1, 3)}, "No group that is large enough to judge"),
    ],
)
def test_to_html_qualifies_the_finding_only_if_a_group_is_not_judged(other_groups, subject):
    page = make_audit({"a": (250, 500), "b": (240, 500)} | other_groups).to_html()
    assert f">{subject} is below the threshold." in page


@pytest.mark.parametrize(("selected", "size", "has_arrow"), [(240, 500, False), (2, 4, True)])
def test_to_html_marks_an_interval_that_exceeds_the_axis(selected, size, has_arrow):
    page = make_audit({"a": (250, 500), "b": (selected, size)}).to_html()
    assert page.count('class="arrow"') == page.count("An arrowhead") == has_arrow


@pytest.mark.parametrize(("size", "expected_count"), [(28, 3), (58, 2), (60, 0)])
def test_to_html_marks_error_rates_with_a_denominator_under_30(size, expected_count):
    index = np.arange(size)
    page = FairnessMetrics(index % 2, index % 3 == 0, sensitive_features=[0] * size).to_html()
    assert page.count('class="small-sample"') == expected_count
    assert ("fewer than 30 records" in page) == (expected_count > 0)
