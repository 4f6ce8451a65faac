"""The rate of false certificates, their accuracy cost, and the calibration of break_probability_.

The trials are in tests/support/confidence_simulation.py.
"""

import itertools

import pandas as pd
from confidence_simulation import (
    TREE,
    compute_weighted_coverage,
    load_adult_population,
    run_trials,
    simulate_population,
    summarize_trials,
)

ADULT_TOLS = {"spd": 0.05, "di": 0.2, "eod": 0.05}
SIMULATION_TOLS = {"spd": 0.1, "di": 0.3}
#: The number of trials for each number of rows per group.
PREFIT_TRIAL_COUNTS = {300: 100, 1500: 60, 8000: 10}
UNFITTED_TRIAL_COUNTS = {300: 30, 1500: 15, 8000: 3}


def evaluate_on_adult(prefit_trial_count=300):
    """Yield results for samples of 5,000 rows with a fitted model, and of 10,000 with a tree."""
    cases = [
        *(("sex", metric, None) for metric in ADULT_TOLS),
        ("race", "spd", None),
        ("race", "di", None),
        ("sex", "spd", TREE),
    ]
    for attribute, metric, model in cases:
        population = load_adult_population(attribute, model)
        row_count = 5000 if model is None else 10_000
        trial_count = prefit_trial_count if model is None else 60
        case = {"by": attribute, "metric": metric, "model": "tree" if model else "fitted"}
        for rule_kind in ("FairnessThresholder", "deterministic"):
            results = run_trials(
                population, rule_kind, metric, ADULT_TOLS[metric], row_count, trial_count
            )
            yield case | {"rule": rule_kind} | summarize_trials(results)


def evaluate_rule_kind(population, rule_kind, group_count):
    """Pool the trials of every metric and sample size, and add the worst of those settings.

    "certified" is for the largest sample size only.
    """
    trial_counts = PREFIT_TRIAL_COUNTS if population.model is None else UNFITTED_TRIAL_COUNTS
    all_results = []
    largest_sample_results = []
    summaries = []
    for metric, tol in SIMULATION_TOLS.items():
        for group_size, trial_count in trial_counts.items():
            row_count = group_size * group_count
            results = list(run_trials(population, rule_kind, metric, tol, row_count, trial_count))
            summaries.append(summarize_trials(results))
            all_results += results
            if group_size == max(trial_counts):
                largest_sample_results += results
    maxima = pd.DataFrame(summaries).max()
    return summarize_trials(all_results) | {
        "certified": summarize_trials(largest_sample_results)["certified"],
        "max false certificates": maxima["false certificates"],
        "below parity": maxima["below parity"],
    }


def evaluate_on_simulations():
    settings = itertools.product((2, 5, 20, 50), (False, True), (True, False))
    for group_count, has_ties, is_prefit in settings:
        population = simulate_population(group_count, has_ties, is_prefit)
        rule_kinds = ["FairnessThresholder"] if group_count == 2 else []
        rule_kinds += ["deterministic", "randomized"] if has_ties else ["deterministic"]
        for rule_kind in rule_kinds:
            case = {"groups": group_count, "tied": has_ties, "fitted": is_prefit, "rule": rule_kind}
            yield case | evaluate_rule_kind(population, rule_kind, group_count)


if __name__ == "__main__":
    for evaluate in (evaluate_on_adult, evaluate_on_simulations):
        print(pd.DataFrame(evaluate()).round(3).to_string(index=False), end="\n\n", flush=True)
    print(f"Weighted intervals cover {compute_weighted_coverage():.1%}.")
