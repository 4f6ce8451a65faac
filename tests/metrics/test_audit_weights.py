"""`weight_type` in FairnessMetrics."""

import pickle

import numpy as np
import pandas as pd
import pytest
from evenhand.metrics import FairnessMetrics
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

ROWS = pd.DataFrame({"y": [1, 0, 1, 0], "group": list("aabb"), "count": [6000, 4000, 3000, 7000]})


def make_audit(rows=ROWS, **options):
    return FairnessMetrics(
        rows.y, rows.y, sensitive_features=rows.group, sample_weight=rows["count"], **options
    )


def test_adverse_impact_treats_frequency_weights_as_rows(convert_container):
    row = make_audit(convert_container(ROWS), weight_type="frequency").adverse_impact().iloc[1]
    assert_allclose(row.filter(like="impact_ratio").astype(float), [0.5, 0.483, 0.517], atol=5e-4)
    assert row["verdict"] == "below the threshold"
    row = make_audit(convert_container(ROWS), weight_type="sampling").adverse_impact().iloc[1]
    assert_allclose(row.filter(like="impact_ratio").astype(float), [0.5, 0.05, 3.11], atol=5e-3)
    assert row["verdict"] == "below, but within sampling error"


def test_frequency_weights_equal_repeated_rows_after_merging_and_saving():
    first = ROWS[:3]
    second = ROWS[3:]
    repeated = make_audit(ROWS.loc[ROWS.index.repeat(ROWS["count"])].assign(count=1))
    updated = make_audit(first, weight_type="frequency").update(
        second.y, second.y, sensitive_features=second.group, sample_weight=second["count"]
    )
    for audit in (
        updated,
        make_audit(first) + make_audit(second, weight_type="frequency"),
        pickle.loads(pickle.dumps(updated)),
        FairnessMetrics.from_json(updated.to_json()),
    ):
        assert audit.weight_type == "frequency"
        assert_frame_equal(audit.report("all", "all", 0.9), repeated.report("all", "all", 0.9))
        assert_frame_equal(audit.adverse_impact(), repeated.adverse_impact())
    assert "that many identical records" in updated.to_html()
    actual, expected = (
        audit.plot("di", confidence=0.9).collections[0].get_segments()
        for audit in (updated, repeated)
    )
    assert_allclose(actual, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda audit: audit.report(confidence=0.95),
        lambda audit: audit.plot("di", confidence=0.95),
        FairnessMetrics.adverse_impact,
        FairnessMetrics.to_html,
    ],
)
def test_intervals_raise_for_integer_weights_without_weight_type(convert_container, call):
    rows = ROWS.assign(count=[1, 1, 1, 2])
    for audit in (make_audit(convert_container(rows)), make_audit(rows[:3]) + make_audit(rows[3:])):
        with pytest.raises(ValueError, match="requires weight_type"):
            call(FairnessMetrics.from_json(audit.to_json()))


def test_point_estimates_need_no_weight_type():
    audit = make_audit()
    assert audit.weight_type is None
    assert audit.report("di")["di"].tolist() == [1, 0.5]
    assert "0.5" in repr(audit)


def test_fractional_batch_implies_sampling_weights():
    rows = ROWS.assign(count=[6, 4, 3, 7.5])
    audit = make_audit(rows[:3]) + make_audit(rows[3:])
    expected = make_audit(rows, weight_type="sampling").adverse_impact()
    assert_frame_equal(audit.adverse_impact(), expected)


def test_conflicting_weight_types_raise_and_change_nothing():
    audit = make_audit(weight_type="frequency")
    before = audit.to_json()
    with pytest.raises(ValueError, match="requires integers"):
        audit.update([1], [1], sensitive_features=ROWS.group[:1], sample_weight=[0.5])
    with pytest.raises(ValueError, match="requires integers"):
        audit + make_audit(ROWS.assign(count=np.full(4, 0.5)))
    with pytest.raises(ValueError, match="weight_type is 'frequency' and 'sampling'"):
        audit + make_audit(weight_type="sampling")
    with pytest.raises(ValueError, match="weight_type must be"):
        make_audit(weight_type="count")
    assert audit.to_json() == before
