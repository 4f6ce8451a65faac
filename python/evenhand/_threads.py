"""The core's thread count, and its threadpoolctl controller."""

import os

import joblib
import threadpoolctl

from evenhand import _evenhand as core


class _ThreadpoolController(threadpoolctl.LibController):
    user_api = internal_api = "evenhand"
    filename_prefixes = ("_evenhand",)

    def get_num_threads(self) -> int:
        return core.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # As in OpenBLAS, a limit below 1 means every core.
        core.set_threads(num_threads if num_threads > 0 else joblib.cpu_count())

    def get_version(self) -> str:
        return core.__version__


def configure_threads() -> None:
    """Use every core, unless OMP_NUM_THREADS is lower, as it is in joblib's workers."""
    cpu_count = joblib.cpu_count()
    # OpenMP allows a list, with one number for each level of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    core.set_threads(min(int(limit) or cpu_count, cpu_count) if limit.isdecimal() else cpu_count)
    threadpoolctl.register(_ThreadpoolController)
