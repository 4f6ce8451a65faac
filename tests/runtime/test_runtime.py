"""Threads, processes, signals and memory."""

import pickle
import subprocess
import sys
import textwrap

import joblib
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from evenhand import _evenhand as core
from evenhand.exceptions import ConvergenceWarning, PooledGroupsWarning
from evenhand.metrics import FairnessMetrics
from evenhand.postprocessing import FairnessThresholder, ThresholdOptimizer
from evenhand.preprocessing import CorrelationRemover, PrototypeRepresentationLearner
from expected_warnings import ignore_warnings
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = ignore_warnings(ConvergenceWarning, PooledGroupsWarning)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and /proc")

PRELUDE = """
import contextlib, os, signal, resource, threading
import numpy as np, pandas as pd, threadpoolctl
from evenhand.metrics import *
from evenhand.postprocessing import *
from evenhand.preprocessing import *
random = np.random.default_rng(0)
X = random.normal(size=(200_000, 10))
y, groups, scores = X[:, 0] + X[:, 1] > 0, X[:, 1] > 0, 1 / (1 + np.exp(-X[:, 0] - X[:, 1]))
def read_memory_status(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return 1024 * int(line.split()[1])
"""


def run_script(script):
    """Return the words that `script` prints in a subprocess. The timeout makes a hang fail."""
    process = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


def fit_all_estimators(weighted):
    random = np.random.default_rng(0)
    X = random.normal(size=(70_001, 7))
    groups = random.choice(["a", "b", "c"], 70_001)
    scores = 1 / (1 + np.exp(X[:, 0] + (groups == "a")))
    y = random.random(len(X)) < scores
    weights = random.random(len(X)) if weighted else None
    fit_arguments = {"sensitive_features": groups, "sample_weight": weights}
    frame = pd.DataFrame(X).assign(g=groups)
    remover = CorrelationRemover(sensitive_feature_ids=[0, 1, "g"]).fit(
        frame, sample_weight=weights
    )
    learner = PrototypeRepresentationLearner(3, max_iter=30, init="k-means++", random_state=0).fit(
        X, y, **fit_arguments
    )
    postprocessors = [
        FairnessThresholder(),
        ThresholdOptimizer(),
        ThresholdOptimizer(randomized=False, tol=0.01),
    ]
    results = [
        remover.transform(frame),
        learner.transform(X),
        FairnessMetrics(y, scores > 0.5, **fit_arguments),
    ]
    return pickle.dumps(
        [
            remover,
            learner,
            *(postprocessor.fit(scores, y, **fit_arguments) for postprocessor in postprocessors),
            *results,
        ]
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_results_are_bit_identical_for_any_thread_count(weighted):
    results = set()
    for thread_count in (1, 2, 5):
        with threadpoolctl.threadpool_limits(thread_count, user_api="evenhand"):
            assert core.get_threads() == thread_count
            results.add(fit_all_estimators(weighted))
    assert len(results) == 1


@pytest.mark.parametrize("limit", [-1, 0])
def test_threadpool_limits_below_one_means_every_core(limit):
    with threadpoolctl.threadpool_limits(1), threadpoolctl.threadpool_limits(limit, "evenhand"):
        assert core.get_threads() == joblib.cpu_count()


@linux_only
def test_short_call_is_not_blocked_by_a_long_call_on_another_thread():
    script = """
    threadpoolctl.threadpool_limits(2, user_api="evenhand")
    learner = PrototypeRepresentationLearner(20_000, max_iter=1).fit(X[:9], y[:9])
    remover = CorrelationRemover(sensitive_feature_ids=[0]).fit(X[:9])
    huge_X = np.broadcast_to(X[0], (5_000_000, 10))
    long_thread = threading.Thread(target=learner.predict_proba, args=[huge_X])
    before = len(os.listdir("/proc/self/task"))
    long_thread.start()
    while len(os.listdir("/proc/self/task")) < before + 2:  # The long call starts a worker thread.
        os.sched_yield()
    for _ in range(20):
        remover.transform(X)
    print(long_thread.is_alive(), flush=True)
    os._exit(0)
    """
    assert run_script(script) == ["True"]


def test_wide_correlation_remover_matches_lstsq_for_any_thread_count():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 340))
    X[:, 250:300] = X[:, :250] @ random.normal(size=(250, 50))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    betas = []
    for thread_count in (1, 3):
        with threadpoolctl.threadpool_limits(thread_count, user_api="evenhand"):
            betas.append(CorrelationRemover(sensitive_feature_ids=range(300)).fit(X).beta_)
    assert_array_equal(*betas)
    assert_allclose(betas[0], np.linalg.lstsq(X[:, :300], X[:, 300:], rcond=1e-10)[0], atol=1e-12)


def test_joblib_workers_divide_the_cores():
    def get_thread_count():
        import evenhand

        return evenhand._evenhand.get_threads()

    assert set(joblib.Parallel(2)(joblib.delayed(get_thread_count)() for _ in range(4))) == {
        max(joblib.cpu_count() // 2, 1)
    }


@linux_only
def test_fit_works_in_a_child_forked_after_a_fit():
    script = """
    from evenhand import _evenhand
    _evenhand.set_threads(3)
    fit = lambda: CorrelationRemover(sensitive_feature_ids=[0]).fit(X).beta_.tobytes()
    expected = fit()
    if os.fork() == 0:
        signal.alarm(300)
        os._exit(fit() != expected or len(os.listdir("/proc/self/task")) < 3)
    print(os.wait()[1])
    """
    assert run_script(script) == ["0"]


@linux_only
def test_sigint_stops_a_fit_and_keeps_the_previous_state():
    # The signal comes from a Python thread, so this also needs the GIL to be released.
    script = """
    learner = PrototypeRepresentationLearner(max_iter=1).fit(X, y, sensitive_features=groups)
    learner.set_params(n_prototypes=500, max_iter=10**9, tol=0)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        learner.fit(X, y, sensitive_features=groups)
    except KeyboardInterrupt:
        print(len(learner.coef_), learner.transform(X).shape[1])
    """
    assert run_script(script) == ["2", "2"]


@linux_only
@pytest.mark.parametrize(
    "problem",
    [
        "ids, X = range(3000), random.random((6000, 3001), 'f')",
        "ids, X = [0], pd.DataFrame(random.random((1000, 20_000), 'f')).astype({0: str})",
    ],
    ids=["many columns", "many categories"],
)
def test_signal_stops_a_wide_correlation_remover_fit(problem):
    # A handler runs repeatedly at one instruction only if the call there checks for signals.
    script = f"""
    {problem}
    threadpoolctl.threadpool_limits(2, user_api="evenhand")
    instructions = []
    def handle_alarm(_, frame):
        instructions.append((frame, frame.f_lasti))
        if "evenhand" in frame.f_globals["__name__"] and instructions[-4:] == instructions[-1:] * 4:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, 0.05)
    signal.signal(signal.SIGALRM, handle_alarm)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    remover = CorrelationRemover(sensitive_feature_ids=ids)
    try:
        remover.fit(X)
    except KeyboardInterrupt:
        print(hasattr(remover, "beta_"))
    """
    assert run_script(script) == ["False"]


@linux_only
def test_memory_does_not_grow_over_ten_thousand_calls():
    script = """
    X, y, scores, text = X[:200], y[:200], scores[:200], pd.Series(groups[:200]).astype(str)
    def run_all_calls(step):
        CorrelationRemover(sensitive_feature_ids=[0]).fit_transform(X)
        PrototypeRepresentationLearner(max_iter=1).fit(X, y, sensitive_features=text).predict(X)
        postprocessor = (FairnessThresholder, ThresholdOptimizer)[step % 2]()
        postprocessor.fit(scores, y, sensitive_features=text.tolist())
        postprocessor.predict(scores, sensitive_features=text)
        demographic_parity_difference(y, y, sensitive_features=text)
    for step in range(11_000):
        run_all_calls(step)
        if step in (999, 10_999):
            print(read_memory_status("VmRSS"))
    """
    before, after = map(int, run_script(script))
    assert after - before < 2_000_000


@linux_only
def test_peak_memory_of_the_transformers():
    script = """
    X = random.normal(size=(1_000_000, 20))
    y, learner = X[:, 0] > 0, PrototypeRepresentationLearner(40, max_iter=1)
    for run_case in (
        lambda X, y: CorrelationRemover(sensitive_feature_ids=[0]).fit_transform(X),
        lambda X, y: learner.fit(X, y, sensitive_features=y),
    ):
        run_case(X[:50_000], y[:50_000])
        open("/proc/self/clear_refs", "w").write("5")
        before = read_memory_status("VmRSS")
        run_case(X, y)
        print((read_memory_status("VmHWM") - before) / X.nbytes)
    """
    remover, learner = map(float, run_script(script))
    assert 0.9 < remover < 1.1 * 19 / 20
    assert 0.9 < learner < 1.2


@linux_only
def test_oversized_allocation_raises_memory_error():
    script = """
    fitted = CorrelationRemover(sensitive_feature_ids=[0]).fit(X)
    huge_X = np.broadcast_to(X[0].astype("f"), (30_000_000, 10))
    many_scores = np.resize(scores, 30_000_000)
    labels, many_groups = many_scores > 0.5, np.resize(groups, len(many_scores))
    resource.setrlimit(resource.RLIMIT_AS, (read_memory_status("VmSize") + 200_000_000,) * 2)
    for call in (
        lambda: fitted.transform(huge_X),
        lambda: PrototypeRepresentationLearner().fit(huge_X),
        lambda: PrototypeRepresentationLearner(10**6).fit(X[:9]),
        lambda: PrototypeRepresentationLearner(10**15).fit(X),
        lambda: CorrelationRemover(sensitive_feature_ids=range(9000)).fit(np.ones((2, 9001))),
        lambda: FairnessThresholder().fit(many_scores, labels, sensitive_features=many_groups),
        lambda: ThresholdOptimizer().fit(many_scores, labels, sensitive_features=many_groups),
    ):
        try:
            call()
        except MemoryError:
            print("MemoryError")
    print(len(fitted.transform(X)))
    """
    assert run_script(script) == ["MemoryError"] * 7 + ["200000"]


@linux_only
@pytest.mark.parametrize(
    ("call", "max_megabytes"),
    [
        ("PrototypeRepresentationLearner(20_000, max_iter=3).fit(X[:9], y[:9])", 400),
        ("CorrelationRemover(sensitive_feature_ids=range(400)).fit(X.reshape(-1, 500))", 100),
        ("CorrelationRemover(sensitive_feature_ids=[0]).fit_transform(X)", 100),
    ],
    ids=["prototypes", "wide", "threads"],
)
def test_address_space_limit_never_aborts_the_process(call, max_megabytes):
    script = f"""
    threadpoolctl.threadpool_limits(3, user_api="evenhand")
    size = read_memory_status("VmSize")
    hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
    allocations = []
    for available_bytes in np.geomspace(1e6, {max_megabytes}e6, 24):
        if os.fork() == 0:
            resource.setrlimit(resource.RLIMIT_AS, (size, hard_limit))
            with contextlib.suppress(MemoryError):  # Exhaust malloc's free lists.
                while True:
                    allocations.append(np.empty(10_000))
            resource.setrlimit(resource.RLIMIT_AS, (size + int(available_bytes), hard_limit))
            try:
                {call}
            except MemoryError:
                os._exit(7)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert set(run_script(script)) == {"7", "0"}
