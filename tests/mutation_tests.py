"""Apply mutations to a copy of the Rust core, and check that a property test fails for each.

No mutation is in code that another mutation's test depends on, so one build serves for all.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
#: The file, the original text, the mutated text, and part of the name of the test that must fail.
MUTATIONS = [
    (
        "preprocessing/correlation/summary.rs",
        "(old_weight / new_weight).sqrt()",
        "(old_weight / new_weight)",
        "correlation_remover_matches_fairlearn_at_every_simd_level",
    ),
    (
        "preprocessing/prototypes/pass.rs",
        "doubled / 2.0",
        "doubled / 2.02",
        "gradient_matches_finite_differences",
    ),
    (
        "postprocessing/reject_option.rs",
        "compute_certainty(score) < threshold",
        "compute_certainty(score) <= threshold",
        "threshold_sweep_equals_brute_force",
    ),
    (
        "postprocessing/threshold_optimizer/deterministic.rs",
        "leave: rates.high + ROUNDING_TOLERANCE",
        "leave: rates.high + 0.1",
        "single_thresholds_equal_brute_force",
    ),
    (
        "postprocessing/threshold_optimizer/randomized.rs",
        ".min(left + tol)",
        ".min(left)",
        "equal_a_linear_program",
    ),
    ("statistics/rates.rs", "Self::For => (r#fn, tn)", "Self::For => (r#fn, tp)", "report_agrees"),
]


def build_and_run_tests(directory, environment):
    """Build the copy, and yield "passed", "failed" or "error" for each mutation's test."""
    install = ["pip", "install", "--quiet", "--no-deps", "--upgrade", "--target"]
    install += [directory / "installed", directory / "source"]
    subprocess.run([sys.executable, "-m", *install], env=environment, check=True)
    for *_, test in MUTATIONS:
        report = directory / "report.xml"
        report.unlink(missing_ok=True)
        command = [sys.executable, "-m", "pytest", "-x", "-k", test, f"--junitxml={report}"]
        process = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True)
        yield read_test_result(test, process.returncode, report)


def read_test_result(test, exit_code, report):
    """Return the result of `test`. A crash, collection error or fixture error is not a failure."""
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    matching_cases = [case for case in cases if test in case.get("name")]
    if any(case.find("failure") is not None for case in matching_cases):
        return "failed"
    return (
        "passed"
        if exit_code == 0 and any(case.find("skipped") is None for case in matching_cases)
        else "error"
    )


def main(directory):
    source_copy = directory / "source"
    shutil.copytree(ROOT, source_copy, ignore=shutil.ignore_patterns(".*", "target", "*.so"))
    # With the project's target directory, cargo would reuse the mutated build for the next one.
    environment = os.environ | {
        "CARGO_TARGET_DIR": str(directory / "target"),
        "PYTHONPATH": str(directory / "installed"),
    }
    for (*_, test), result in zip(
        MUTATIONS, build_and_run_tests(directory, environment), strict=True
    ):
        if result != "passed":
            return f"{test} must pass without mutations; its result was: {result}."
    for name, original, mutated, _ in MUTATIONS:
        file = source_copy / "rust/core/src" / name
        assert original in file.read_text(), (
            f"{name} does not contain {original!r}: update MUTATIONS"
        )
        file.write_text(file.read_text().replace(original, mutated))
    missed_count = 0
    for (name, _, mutated, _), result in zip(
        MUTATIONS, build_and_run_tests(directory, environment), strict=True
    ):
        print("caught" if result == "failed" else f"MISSED ({result})", name, mutated, flush=True)
        missed_count += result != "failed"
    return missed_count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(main(Path(directory)))
