"""Measurement of time and peak memory, and printing of Markdown tables."""

import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import threadpoolctl

type NamedFunction = tuple[str, Callable[[], object]]


@dataclass(kw_only=True)
class Case:
    """One row of the speed table."""

    call_name: str
    data_label: str
    function: Callable[[], object]
    peer: NamedFunction | None = None
    #: An operation that every implementation must perform, such as one pass over the input.
    lower_bound: NamedFunction | None = None
    #: Takes evenhand's result and the peer's, and raises if they disagree.
    check: Callable[[object, object], None] | None = None
    threads: int | None = None


def measure_time(function, seconds=0.5):
    """Return the result and the median time of calls repeated for at least `seconds`.

    Makes at least five calls, unless they take more than three times `seconds` in total.
    """
    times = []
    total = 0
    result = None
    while total < seconds or (len(times) < 5 and total < 3 * seconds):
        result = None  # Frees the previous result, as a caller's loop would.
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return result, statistics.median(times)


def measure_peak_bytes(function):
    """Return the peak increase in resident memory during a call, or NaN outside Linux."""
    if sys.platform != "linux":
        return float("nan")

    def read_status_bytes(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return 1024 * int(next(line for line in lines if line.startswith(field)).split()[1])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status_bytes("VmRSS")
    function()
    return max(read_status_bytes("VmHWM") - before, 0)


def format_duration(seconds):
    unit, scale = next(
        (unit, scale)
        for unit, scale in [("s", 1), ("ms", 1e3), ("µs", 1e6)]
        if seconds * scale >= 1 or unit == "µs"
    )
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def run_cases(cases):
    titles = [
        "Call",
        "Data",
        "evenhand",
        "Peer",
        "Speed-up",
        "Lower bound",
        "Over bound",
        "Peak MB",
    ]
    print_row(*titles)
    print_row(*["---"] * len(titles))
    for case in cases:
        time.sleep(0.2)  # BLAS threads spin for a while after a peer has used them.
        with threadpoolctl.threadpool_limits(case.threads, user_api="evenhand"):
            result, seconds = measure_time(case.function)
            peak_bytes = measure_peak_bytes(case.function)
        bound_cells = ["", ""]
        peer_cells = ["", ""]
        if case.lower_bound:
            bound_seconds = measure_time(case.lower_bound[1])[1]
            bound_cells = [
                f"{case.lower_bound[0]} {format_duration(bound_seconds)}",
                f"{seconds / bound_seconds:.2f}x",
            ]
        if case.peer:
            peer_result, peer_seconds = measure_time(case.peer[1])
            case.check(result, peer_result)
            ratio = peer_seconds / seconds
            peer_cells = [
                f"{case.peer[0]} {format_duration(peer_seconds)}",
                f"{ratio:,.{int(ratio < 20)}f}x",
            ]
        data_label = case.data_label + (f", {case.threads} thread" if case.threads else "")
        print_row(
            case.call_name,
            data_label,
            format_duration(seconds),
            *peer_cells,
            *bound_cells,
            f"{peak_bytes / 1e6:.0f}",
        )
