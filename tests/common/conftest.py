import warnings

import pytest
from expected_warnings import SEARCH_WARNINGS, SHORT_FIT_WARNINGS


@pytest.fixture(autouse=True)
def _ignore_fit_quality_warnings():
    """The contract compares results, whether or not a fit on its data is a useful one."""
    with warnings.catch_warnings():
        for category in (*SEARCH_WARNINGS, *SHORT_FIT_WARNINGS):
            warnings.simplefilter("ignore", category)
        yield
