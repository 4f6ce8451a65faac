"""The function that a Dask task runs."""

import uuid
from collections.abc import Callable

from sklearn import config_context, get_config


class ConfiguredTask[**Parameters, Result]:
    """Calls a function under the scikit-learn configuration of the thread that created the task.

    That configuration is thread-local, so a worker would otherwise use the defaults.
    """

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        self._function = function
        self._config = get_config()
        self._token = uuid.uuid4().hex
        self.__name__ = "evenhand"
        self.__wrapped__ = function  # Dask reads the signature, to find `partition_info`.

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with config_context(**self._config):
            return self._function(*args, **kwargs)

    def __dask_tokenize__(self) -> str:
        return self._token  # Dask would otherwise pickle the model to name the task.
