"""The speed table's rows for edge cases: contention, very wide tables and invalid input."""

import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
from evenhand.postprocessing import ThresholdOptimizer
from evenhand.preprocessing import CorrelationRemover, PrototypeRepresentationLearner
from numpy.testing import assert_allclose

from benches.harness import Case

RANDOM = np.random.default_rng(0)


@contextmanager
def repeat_in_background(call):
    """Run `call` repeatedly in another thread while the context is active."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            call()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def expect_value_error(call, message_fragment):
    def call_and_check():
        try:
            call()
        except ValueError as error:
            if message_fragment in str(error):
                return
            raise
        raise AssertionError(
            f"Expected a ValueError that contains {message_fragment!r}; the call succeeded."
        )

    return call_and_check


def make_contention_cases():
    X = RANDOM.normal(size=(40_000, 20))
    short_call = partial(CorrelationRemover(sensitive_feature_ids=[0]).fit(X).transform, X)
    learner = PrototypeRepresentationLearner(2000, max_iter=1).fit(X[:99], X[:99, 0] > 0)
    yield Case(
        call_name="CorrelationRemover.transform",
        data_label="40,000 x 20, alone",
        function=short_call,
    )
    with repeat_in_background(
        partial(learner.predict_proba, np.broadcast_to(X[0], (1_000_000, 20)))
    ):
        yield Case(
            call_name="CorrelationRemover.transform",
            data_label="40,000 x 20, beside a long call",
            function=short_call,
        )


def make_lstsq_case(label, X, ids, sensitive, others):
    def compute_residuals():
        centred = sensitive - sensitive.mean(axis=0)
        return others - centred @ np.linalg.lstsq(centred, others, rcond=1e-10)[0]

    return Case(
        call_name="CorrelationRemover.fit_transform",
        data_label=label,
        function=partial(CorrelationRemover(sensitive_feature_ids=ids).fit_transform, X),
        peer=("lstsq", compute_residuals),
        check=partial(assert_allclose, atol=1e-10),
    )


def make_wide_table_cases():
    X = RANDOM.normal(size=(20_000, 1010))
    codes = np.arange(20_000) % 1000
    sensitive = X[:, :1000]
    others = X[:, 1000:]
    yield make_lstsq_case("20,000 rows, 1,000 sensitive columns", X, range(1000), sensitive, others)
    frame = pd.DataFrame(others).add_prefix("x").assign(g=pd.Categorical(codes))
    yield make_lstsq_case(
        "20,000 rows, 1,000 categories", frame, ["g"], np.eye(1000)[codes], others
    )


def make_invalid_input_cases():
    scores, continuous = RANDOM.random((2, 2_000_000))
    optimizer = ThresholdOptimizer().fit(scores, scores > 0.5, sensitive_features=continuous > 0.5)
    yield Case(
        call_name="ThresholdOptimizer.predict, raising",
        data_label="2,000,000 distinct groups",
        function=expect_value_error(
            partial(optimizer.predict, scores, sensitive_features=continuous), "distinct"
        ),
    )
    frame = pd.DataFrame(
        np.ones((2, 20_000)), columns=[f"x{index % 19_999}" for index in range(20_000)]
    )
    yield Case(
        call_name="CorrelationRemover.fit, raising",
        data_label="20,000 columns, one name twice",
        function=expect_value_error(
            partial(CorrelationRemover(sensitive_feature_ids=["x1"]).fit, frame), "x0"
        ),
    )


def make_cases():
    yield from make_contention_cases()
    yield from make_wide_table_cases()
    yield from make_invalid_input_cases()
