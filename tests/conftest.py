import os

import dask
import entry_points
import matplotlib
import pytest
import real_data
from evenhand import _evenhand as core
from evenhand.datasets import load_adult
from hypothesis import HealthCheck, settings
from matplotlib import pyplot
from sklearn.ensemble import HistGradientBoostingClassifier
from strategies import make_dask_partitions

matplotlib.use("agg")

COMMON_SETTINGS = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=60, derandomize=True, **COMMON_SETTINGS)
settings.register_profile(
    "long", max_examples=1000, derandomize=False, print_blob=True, **COMMON_SETTINGS
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def adult():
    return load_adult().frame


@pytest.fixture(scope="session")
def external_data():
    """Return the `real_data` module, or skip the test if the external data sets are missing."""
    if not real_data.DATA_DIRECTORY.is_dir():
        pytest.skip("needs data sets that are not part of the project: set EVENHAND_DATA")
    return real_data


@pytest.fixture(scope="session", params=["adult", "german"])
def real_scores(request):
    return compute_test_scores(request.param)


@pytest.fixture(scope="session")
def diabetes_scores(external_data):
    return compute_test_scores("diabetes")


def compute_test_scores(name):
    """Return the scores, labels and groups of a test set from the real data set `name`."""
    X, y, groups = real_data.load_numeric_dataset(name)
    model = HistGradientBoostingClassifier(max_iter=30, class_weight="balanced", random_state=0)
    rows = slice(1, 8000, 2)
    scores = model.fit(X[:8000:2], y[:8000:2]).predict_proba(X[rows])[:, 1]
    return (
        scores,
        y[rows].to_numpy(),
        {name: column[rows].to_numpy(str) for name, column in groups.items()},
    )


@pytest.fixture(params=core.get_simd_levels())
def simd_level(request):
    core.set_simd_level(request.param)
    yield
    core.set_simd_level(core.get_simd_levels()[0])


@pytest.fixture(params=["thresholder", "optimizer"])
def make_postprocessor(request):
    """Return a factory that takes a model and options, for each kind of post-processor."""
    return (
        entry_points.make_fairness_thresholder
        if request.param == "thresholder"
        else entry_points.make_threshold_optimizer
    )


@pytest.fixture
def synchronous_dask():
    """Make Dask compute in this thread, and keep the dtype of object columns."""
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


@pytest.fixture
def convert_to_dask(synchronous_dask):
    """Return a function that splits a pandas frame or series into partitions, one of them empty."""
    return lambda rows: make_dask_partitions(
        rows, [len(rows) * tenths // 10 for tenths in (5, 5, 8)]
    )


@pytest.fixture(params=["in memory", "on Dask"])
def convert_container(request, convert_to_dask):
    """Return a function that converts pandas input to Dask, or returns it unchanged."""
    return convert_to_dask if request.param == "on Dask" else lambda rows: rows
