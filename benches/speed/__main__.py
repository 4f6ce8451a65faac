"""Time every public call beside its fastest peer and its lower bound, and check their results."""

import argparse
import warnings

from evenhand import _evenhand as core

from benches import harness
from benches.speed import (
    correlation_remover,
    edge_cases,
    group_blind,
    metric_frame,
    metric_functions,
    postprocessing,
    prototypes,
    repair,
)

PARTS = {
    "remover": correlation_remover.make_cases,
    "prototypes": prototypes.make_cases,
    "repair": repair.make_cases,
    "thresholder": postprocessing.make_thresholder_cases,
    "optimizer": postprocessing.make_optimizer_cases,
    "trade-offs": postprocessing.make_trade_off_cases,
    "blind": group_blind.make_cases,
    "metrics": metric_functions.make_cases,
    "metric-frame": metric_frame.make_cases,
    "limits": edge_cases.make_cases,
}
OPTIONAL_PARTS = {"oxonfair-5-groups": postprocessing.make_five_group_cases}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS | OPTIONAL_PARTS)}")
    parser.add_argument("--simd", choices=core.get_simd_levels(), default=core.get_simd_levels()[0])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    core.set_simd_level(options.simd)
    print(f"{options.simd}, {core.get_threads()} threads\n")
    harness.run_cases(
        case for part in options.parts or PARTS for case in (PARTS | OPTIONAL_PARTS)[part]()
    )
