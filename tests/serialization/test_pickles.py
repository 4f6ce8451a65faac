"""Models saved in every format so far load, and give the results that they gave then.

Running this file saves the current format. Never replace the files of a released one.
"""

import gzip
import json
import pickle
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_models
from evenhand._serialization.migrations import FORMAT
from saved_models import ADULT, CASES, NUMERIC_FEATURES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
STORED_DIRECTORY = Path(__file__).parent / "stored"
LAST_RELEASED = 2
#: By format and case: the pickle, its results and its layout.
STORED = defaultdict(dict)
for path in sorted(STORED_DIRECTORY.glob("format-*-cases.pickle")):
    STORED[int(path.name.split("-")[1])] |= pickle.loads(path.read_bytes())
#: By format and case: the result of `to_json`.
STORED_JSON = {
    int(path.name.split(".")[0].split("-")[1]): json.loads(gzip.decompress(path.read_bytes()))
    for path in sorted(STORED_DIRECTORY.glob("format-*.json.gz"))
}
WEIGHTED_CASE = "audit: several attributes"
INTERVAL_SUFFIXES = ("_low", "_high")


def assert_same(actual, expected, location):
    """Assert equal types and values, up to rounding. A dict may have additional keys."""
    if type(actual) is int and location.rpartition(", ")[2] in ("count", "tp", "tn", "fp", "fn"):
        actual = type(expected)(actual)  # In format 1's reports, integer counts were floats.
    assert type(actual) is type(expected), location
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, location
            assert_same(actual[key], value, f"{location}, {key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), location
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, location)
    elif (
        isinstance(expected, float)
        and location.startswith(WEIGHTED_CASE)
        and location.endswith(INTERVAL_SUFFIXES)
    ):
        # Format 1 took its intervals from Kish's size alone, which can be too large.
        is_wider = (
            actual <= expected + 1e-12 if location.endswith("_low") else actual >= expected - 1e-12
        )
        assert is_wider or np.isnan([actual, expected]).all(), location
    elif isinstance(expected, float):
        tolerance = 1e-6 if location.startswith("remover: array, transform") else 1e-9  # float32
        assert actual == pytest.approx(expected, rel=tolerance, abs=1e-10, nan_ok=True), location
    else:
        assert actual == expected, location


def collect_key_paths(state):
    """Return the paths to all keys in nested dicts."""
    if isinstance(state, dict):
        return {
            (key, *path) for key, value in state.items() for path in {(), *collect_key_paths(value)}
        }
    return set().union(*map(collect_key_paths, state)) if isinstance(state, list | tuple) else set()


@pytest.mark.parametrize(
    ("format_version", "name"),
    [(format_version, name) for format_version in STORED for name in STORED[format_version]],
)
def test_stored_pickle_gives_the_stored_results_also_after_a_round_trip(format_version, name):
    saved, expected, _ = STORED[format_version][name]
    for pickled in (saved, pickle.dumps(pickle.loads(saved))):
        assert_same(saved_models.compute_case_results(name, pickle.loads(pickled)), expected, name)


@pytest.mark.parametrize(
    ("format_version", "name"),
    [
        (format_version, name)
        for format_version in STORED_JSON
        for name in STORED_JSON[format_version]
    ],
)
def test_from_json_gives_the_stored_results(format_version, name):
    saved, expected, _ = STORED[format_version][name]
    unpickled = pickle.loads(saved)
    models = saved_models.get_external_models(unpickled)
    loaded = type(unpickled).from_json(STORED_JSON[format_version][name], **models)
    assert_same(saved_models.compute_case_results(name, loaded), expected, name)


def test_format_1_pickle_gives_the_stored_results():
    saved, expected = pickle.loads((STORED_DIRECTORY / "format-1.pickle").read_bytes())
    remover, learner, thresholder, optimizer, audit = pickle.loads(saved).values()
    X = NUMERIC_FEATURES.assign(sex=ADULT["sex"])
    score = 1 / (1 + np.exp(1 - X["age"] - X["education-num"] - (X["sex"] == "Male")))
    scored = pd.DataFrame({"score": score, "sex": X["sex"]})[:200]
    actual = {
        "transform": remover.transform(X[:20]),
        "partial_fit": remover.partial_fit(X[:99]).beta_,
        "memberships": learner.transform(X[:20]),
        "probabilities": learner.predict_proba(X[:20]),
        "loss_curve": learner.loss_curve_,
        "decisions": thresholder.predict(scored),
        "groups": thresholder.groups_,
        "curve": thresholder.curve_[::20],
        "rules": optimizer.rules_,
        "report": (audit + audit).report("all", "all", 0.9),
    }
    for name, result in actual.items():
        assert_same(saved_models.convert_to_builtins(pd.DataFrame(result)), expected[name], name)
    # Seeded draws may differ from format 1, but only in rows whose decision is random.
    probabilities = optimizer.predict_proba(scored)[:, 1]
    decisions = np.array(expected["coins"][0])
    assert np.all(np.abs(probabilities - (decisions == ">50K")) < 1)


def test_every_format_is_stored():
    assert sorted(STORED) == list(range(1, FORMAT + 1)), "Run this file to store the current one."
    assert sorted(STORED_JSON) == list(range(2, FORMAT + 1))


@pytest.mark.parametrize("name", CASES)
def test_state_layout_matches_the_current_format(name):
    assert collect_key_paths(saved_models.fit_case(name).__getstate__()) == STORED[FORMAT][name][2]


@pytest.mark.parametrize(
    "name", ["remover: array", "optimizer: flip", "audit: labels only", "scorer: routed"]
)
def test_setstate_raises_for_a_newer_format(name):
    model = saved_models.fit_case(name)
    with pytest.raises(ValueError, match="newer evenhand"):
        model.__setstate__(model.__getstate__() | {"_format": FORMAT + 1})


def test_format_1_optimizer_requires_row_ids_for_one_seeded_row():
    """Format 1 does not store whether the scores are tied."""
    optimizer = pickle.loads(STORED[1]["optimizer: equalized odds"][0])
    scores = saved_models.SCORES.to_numpy()
    sex = saved_models.SEX.to_numpy()
    probabilities = optimizer.predict_proba(scores, sensitive_features=sex)[:, 1]
    row = np.abs(probabilities - 0.5).argmin(keepdims=True)
    with pytest.raises(ValueError, match="row_ids"):
        optimizer.predict(scores[row], sensitive_features=sex[row], random_state=0)
    assert len(optimizer.predict(scores[row], sensitive_features=sex[row], row_ids=[7])) == 1


def store_current_format():
    cases = {}
    texts = {}
    for name in CASES:
        model = saved_models.fit_case(name)
        saved = pickle.dumps(model, protocol=4)
        results = saved_models.compute_case_results(name, pickle.loads(saved))
        cases[name] = saved, results, collect_key_paths(model.__getstate__())
        if hasattr(model, "to_json") and "_fit" in vars(model):
            texts[name] = model.to_json()
    compressed_texts = gzip.compress(json.dumps(texts, indent=0).encode(), mtime=0)
    (STORED_DIRECTORY / f"format-{FORMAT}.json.gz").write_bytes(compressed_texts)
    (STORED_DIRECTORY / f"format-{FORMAT}-cases.pickle").write_bytes(
        pickle.dumps(cases, protocol=4)
    )


if __name__ == "__main__":
    if FORMAT <= LAST_RELEASED:
        sys.exit(f"Format {FORMAT} is released, so its files must stay as they are.")
    store_current_format()
