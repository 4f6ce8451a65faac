"""95% intervals cover the true value in at least 93% of seeded draws."""

import numpy as np
import pytest
from evenhand.exceptions import UndefinedMetricWarning
from evenhand.metrics import FairnessMetrics
from expected_warnings import ignore_warnings

DRAW_COUNT = 2000
#: A group's fraction of positive labels, true positive rate and false positive rate.
REFERENCE = (0.5, 0.75, 0.3)


def make_audit(groups, y, decisions, weights):
    return FairnessMetrics(
        y, decisions, sensitive_features=groups, sample_weight=weights, reference_group=0
    )


@ignore_warnings(UndefinedMetricWarning)
@pytest.mark.parametrize("other", [REFERENCE, (0.4, 0.6, 0.2), (0.5, 0.6, 0.45)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("size", [30, 3000])
def test_report_intervals_have_nominal_coverage(size, weighted, other):
    random = np.random.default_rng(size)
    # Cells are (group, label, decision). Weighted by their probabilities, they are the population.
    cells = np.indices((2, 2, 2)).reshape(3, -1)
    probabilities = np.array(
        [
            [(1 - p) * (1 - fpr), (1 - p) * fpr, p * (1 - tpr), p * tpr]
            for p, tpr, fpr in (REFERENCE, other)
        ]
    )
    expected = make_audit(*cells, probabilities.ravel()).report("all", "all").iloc[1]

    def draw_audit():
        rows = np.concatenate(
            [4 * group + random.choice(4, size, p=probabilities[group]) for group in (0, 1)]
        )
        return make_audit(*cells[:, rows], random.gamma(2, size=2 * size) if weighted else None)

    reports = [draw_audit().report("all", "all", 0.95) for _ in range(DRAW_COUNT)]
    names = [name.removesuffix("_low") for name in reports[0] if name.endswith("_low")]
    assert len(names) == 16
    values = np.array([report.iloc[1, 3:].to_numpy(float) for report in reports])
    column = {name: values[:, index] for index, name in enumerate(reports[0].columns[3:])}
    for name in names:
        defined = ~np.isnan(column[name])
        covered = (column[f"{name}_low"] - 1e-12 <= expected[name]) & (
            expected[name] <= column[f"{name}_high"] + 1e-12
        )
        assert covered[defined].mean() >= 0.93, name


def test_report_interval_is_wide_for_one_success_in_one_trial():
    report = FairnessMetrics([1], sensitive_features=["a"]).report(None, "selection_rate", 0.95)
    assert report.loc[0, ["selection_rate_low", "selection_rate_high"]].tolist() == pytest.approx(
        [0.2065, 1], abs=1e-4
    )
