"""One adapter per container library. No other module depends on which library data is from.

Direct column access is 3 to 70 times as fast as access through narwhals.
"""

from functools import lru_cache

import numpy as np

from evenhand._data.adapters._arrow import ARROW_ADAPTER
from evenhand._data.adapters._numpy import (
    NUMPY_ADAPTER,
    ContainerAdapter,
    convert_to_array,
    convert_to_numeric,
)
from evenhand._data.adapters._pandas import PANDAS_ADAPTER
from evenhand._data.adapters._polars import POLARS_ADAPTER
from evenhand._typing import TableLike

__all__ = ["ContainerAdapter", "convert_to_array", "convert_to_numeric", "get_adapter"]

_ADAPTERS = {"pandas": PANDAS_ADAPTER, "polars": POLARS_ADAPTER, "pyarrow": ARROW_ADAPTER}


def get_adapter(data: TableLike) -> ContainerAdapter:
    """Return the adapter for `data`. NumPy's is the fallback for lists and unknown types."""
    return NUMPY_ADAPTER if type(data) is np.ndarray else _find_adapter(data.__class__)


@lru_cache(maxsize=128)
def _find_adapter(data_type: type) -> ContainerAdapter:
    packages = (base.__module__.partition(".")[0] for base in data_type.__mro__)
    return next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), NUMPY_ADAPTER)
