"""ThresholdOptimizer's Bernoulli draws match predict_proba for any split into batches."""

import unicodedata
import uuid

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from datasets import APPLICANTS, make_applicant_frame
from entry_points import compute_to_numpy, fit_on_score_column
from evenhand.postprocessing import ThresholdOptimizer
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal


class RandomizedPredictor:
    """A fitted ThresholdOptimizer and the rows to predict."""

    def __init__(self, rows):
        self.fitted = fit_on_score_column(ThresholdOptimizer(constraints="equalized_odds"), rows)
        self.scores, self.sex, self.y = (rows[name].to_numpy() for name in ("score", "sex", "y"))
        self.probabilities = self.fitted.predict_proba(self.scores, sensitive_features=self.sex)[
            :, 1
        ]
        self.randomized_indices = np.flatnonzero(
            (self.probabilities > 0) & (self.probabilities < 1)
        )
        self.ids = np.arange(len(rows))

    def predict(self, rows=slice(None), **options):
        return self.fitted.predict(self.scores[rows], sensitive_features=self.sex[rows], **options)

    def split_batches(self, batch_size):
        return np.split(self.ids, range(batch_size, len(self.ids), batch_size))

    def assert_rates_match(self, decisions):
        """Assert that each selection rate is within five standard errors of its probability."""
        for probability, rows in pd.Series(decisions).groupby(self.probabilities):
            assert abs(rows.mean() - probability) <= 5 * np.sqrt(
                probability * (1 - probability) / len(rows)
            )


@pytest.fixture(scope="module")
def continuous_predictor():
    """The women's scores are noisy, so that most of the men's decisions are randomized."""
    rows = make_applicant_frame(2000)
    noisy_scores = (rows["score"] + 3 * np.random.default_rng(1).random(len(rows))) / 4
    predictor = RandomizedPredictor(
        rows.assign(score=rows["score"].where(rows["sex"] == "Male", noisy_scores))
    )
    assert len(predictor.randomized_indices) > 500
    return predictor


@pytest.fixture(scope="module")
def tied_predictor():
    predictor = RandomizedPredictor(APPLICANTS.assign(score=(3 * APPLICANTS["score"]).round() / 3))
    assert 100 < len(predictor.randomized_indices) < 500
    return predictor


@pytest.mark.parametrize("batch_size", [1, 2, 7, 2000])
def test_seeded_predict_matches_the_probabilities_for_any_batch_size(
    continuous_predictor, batch_size
):
    continuous_predictor.assert_rates_match(
        np.concatenate(
            [
                continuous_predictor.predict(rows, random_state=0)
                for rows in continuous_predictor.split_batches(batch_size)
            ]
        )
    )


def test_predict_is_reproducible_only_with_the_same_seed(continuous_predictor):
    first, repeated, other = (continuous_predictor.predict(random_state=seed) for seed in (0, 0, 1))
    assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert not np.array_equal(continuous_predictor.predict(), continuous_predictor.predict())


def test_seeded_predict_requires_row_ids_for_one_row_of_tied_scores(tied_predictor):
    with pytest.raises(ValueError, match="row_ids"):
        tied_predictor.predict(tied_predictor.randomized_indices[:1], random_state=0)


def test_predict_accepts_tied_scores_without_row_ids_in_other_cases(tied_predictor):
    tied_predictor.assert_rates_match(tied_predictor.predict(random_state=0))
    state = np.random.RandomState(0)
    tied_predictor.assert_rates_match(
        [
            tied_predictor.predict(row, random_state=state)[0]
            for row in tied_predictor.split_batches(1)
        ]
    )
    assert tied_predictor.predict(tied_predictor.randomized_indices[:1])[0] in (0, 1)
    deterministic_index = np.setdiff1d(tied_predictor.ids, tied_predictor.randomized_indices)[:1]
    assert (
        tied_predictor.predict(deterministic_index, random_state=0)
        == tied_predictor.probabilities[deterministic_index]
    )


@pytest.mark.parametrize("ids", [np.arange(600), np.arange(600) << 40, np.arange(600).astype(str)])
def test_predict_with_row_ids_is_independent_of_the_batch(tied_predictor, ids):
    expected = tied_predictor.predict(row_ids=ids)
    tied_predictor.assert_rates_match(expected)
    single_row_decisions = [
        tied_predictor.predict(row, row_ids=ids[row], random_state=0)[0]
        for row in tied_predictor.split_batches(1)
    ]
    assert_array_equal(single_row_decisions, expected)
    order = np.random.default_rng(0).permutation(600)[:100]
    assert_array_equal(tied_predictor.predict(order, row_ids=ids[order]), expected[order])
    assert not np.array_equal(tied_predictor.predict(row_ids=ids, random_state=1), expected)


def test_draw_depends_on_the_row_id_and_not_on_the_score(continuous_predictor):
    by_probability = pd.Series(continuous_predictor.randomized_indices).groupby(
        continuous_predictor.probabilities[continuous_predictor.randomized_indices]
    )
    rows = max((rows.to_numpy() for _, rows in by_probability), key=len)
    assert len(set(continuous_predictor.scores[rows])) > 100
    assert len(set(continuous_predictor.predict(rows, row_ids=np.full(len(rows), 7)))) == 1


@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array]
)
def test_row_ids_are_compared_by_value(tied_predictor, container):
    numbers = tied_predictor.ids.tolist()
    texts = [f"person {number}" for number in tied_predictor.ids]
    padded = [f" {text}\t" for text in texts]
    floats = list(map(float, numbers))
    for ids, equivalent_ids in [
        (numbers, numbers),
        (numbers, floats),
        (texts, texts),
        (texts, padded),
    ]:
        assert_array_equal(
            tied_predictor.predict(row_ids=container(equivalent_ids)),
            tied_predictor.predict(row_ids=np.array(ids, object)),
        )


UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, str(index)) for index in range(600)]
NAMES = [f"Jos\N{LATIN SMALL LETTER E WITH ACUTE} {index}" for index in range(600)]
NFD_NAMES = [unicodedata.normalize("NFD", name) for name in NAMES]


@pytest.mark.parametrize(
    ("row_ids", "text_ids"),
    [
        (UUIDS, list(map(str, UUIDS))),
        (pa.array([value.bytes for value in UUIDS], pa.uuid()), list(map(str, UUIDS))),
        (pl.Series([value.bytes for value in UUIDS]), list(map(str, UUIDS))),
        ([name.encode() for name in NAMES], NAMES),
        (np.array([name.encode() for name in NFD_NAMES]), NAMES),
        (
            pa.array([f"{index:016}".encode() for index in range(600)]),
            [f"{index:016}" for index in range(600)],
        ),
        (NFD_NAMES, NAMES),
        (pl.Series(NFD_NAMES), NAMES),
    ],
    ids=[
        "UUID objects",
        "Arrow UUIDs",
        "binary UUIDs",
        "bytes",
        "NFD bytes",
        "16 bytes of text",
        "NFD",
        "Polars NFD",
    ],
)
def test_predict_gives_equal_decisions_for_each_encoding_of_row_ids(
    tied_predictor, row_ids, text_ids
):
    assert_array_equal(
        tied_predictor.predict(row_ids=row_ids), tied_predictor.predict(row_ids=text_ids)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"row_ids": [1, None, 3]},
        {"row_ids": [1, np.nan, 3]},
        {"row_ids": ["a", "", "c"]},
        {"row_ids": pl.Series(["a", None, "c"])},
        {"row_ids": pa.array(["a", "b", " "])},
        {"row_ids": [1, 2]},
        {"row_ids": [1, 2, 3], "random_state": np.random.RandomState(0)},
    ],
)
def test_predict_raises_for_invalid_row_ids(tied_predictor, options):
    with pytest.raises(ValueError, match=r"row_ids|numbers of samples"):
        tied_predictor.predict(tied_predictor.randomized_indices[:3], **options)


@pytest.mark.usefixtures("synchronous_dask")
@pytest.mark.parametrize("chunks", [20, 250])
def test_predict_and_score_with_row_ids_are_equal_on_dask_and_in_memory(tied_predictor, chunks):
    expected = tied_predictor.predict(row_ids=tied_predictor.ids)
    X = da.from_array(tied_predictor.scores, chunks)
    for ids in (tied_predictor.ids, da.from_array(tied_predictor.ids, 170)):
        inputs = {"sensitive_features": tied_predictor.sex, "row_ids": ids}
        assert_array_equal(compute_to_numpy(tied_predictor.fitted.predict(X, **inputs)), expected)
        for scores in (X, tied_predictor.scores):
            assert tied_predictor.fitted.score(scores, tied_predictor.y, **inputs) == np.mean(
                expected == tied_predictor.y
            )


@pytest.mark.usefixtures("synchronous_dask")
def test_score_on_dask_uses_the_decisions_of_predict(continuous_predictor):
    rows = continuous_predictor.randomized_indices[:400]
    X = da.from_array(continuous_predictor.scores[rows], 4)
    groups = {"sensitive_features": continuous_predictor.sex[rows]}
    decisions = compute_to_numpy(continuous_predictor.fitted.predict(X, random_state=0, **groups))
    assert continuous_predictor.fitted.score(X, decisions, **groups) == 1
    assert decisions.mean() == pytest.approx(
        continuous_predictor.probabilities[rows].mean(), abs=0.1
    )


@settings(max_examples=settings().max_examples // 4)
@given(st.integers(1, 300), st.integers(0, 2**32 - 1))
def test_predict_matches_the_probabilities_for_any_batch_size_and_seed(
    continuous_predictor, batch_size, seed
):
    batches = continuous_predictor.split_batches(batch_size)
    continuous_predictor.assert_rates_match(
        np.concatenate([continuous_predictor.predict(rows, random_state=seed) for rows in batches])
    )
    by_id = [
        continuous_predictor.predict(rows, row_ids=rows, random_state=seed) for rows in batches
    ]
    assert_array_equal(
        np.concatenate(by_id),
        continuous_predictor.predict(row_ids=continuous_predictor.ids, random_state=seed),
    )
