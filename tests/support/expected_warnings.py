"""Any warning fails a test, unless the test expects it or ignores its class."""

import pytest
from evenhand.exceptions import (
    AlreadyFairWarning,
    ConstantPredictionWarning,
    ConvergenceWarning,
    InfeasibleConstraintWarning,
    PooledGroupsWarning,
)

#: The warnings of post-processors and of the prototype learner about a fit on arbitrary data.
SEARCH_WARNINGS = (
    AlreadyFairWarning,
    InfeasibleConstraintWarning,
    PooledGroupsWarning,
    ConstantPredictionWarning,
)
SHORT_FIT_WARNINGS = ConvergenceWarning, ConstantPredictionWarning


def ignore_warnings(*categories):
    filters = [f"ignore::{category.__module__}.{category.__name__}" for category in categories]
    return pytest.mark.filterwarnings(*filters)
