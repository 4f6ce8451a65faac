"""How often `adverse_impact` flags a group when none is below the threshold, and its power."""

import numpy as np
from evenhand.metrics import FairnessMetrics
from evenhand.metrics._confusion.family_wise import compute_adjusted_upper_bounds
from scipy.stats import binom

from benches.harness import print_row

SAMPLE_COUNT = 2000
THRESHOLD = 0.8
HIGH_RATE = 0.3


def simulate_flags(rates, group_size, random, **options):
    """Return, by sample and group, the verdict's flag and that of the single interval."""
    group_count = len(rates)
    decisions = np.repeat([1, 0], group_count)
    groups = np.tile(np.arange(group_count), 2)
    flags = []
    for selected in random.binomial(group_size, rates, size=(SAMPLE_COUNT, group_count)):
        audit = FairnessMetrics(
            decisions,
            sensitive_features=groups,
            sample_weight=np.r_[selected, group_size - selected],
            weight_type="frequency",
            **options,
        )
        table = audit.adverse_impact(THRESHOLD)
        is_flagged = table["verdict"].to_numpy() == "below the threshold"
        flags.append([is_flagged, table["impact_ratio_high"].to_numpy() < THRESHOLD])
    return np.swapaxes(flags, 0, 1)


def compute_two_group_error_rate(group_size):
    """Sum the probabilities of all flagged outcomes, for two groups with a ratio of THRESHOLD."""
    selected = np.arange(group_size + 1)
    counts = np.zeros((len(selected), 3, 2, 2))
    counts[:, 0, 0] = group_size - selected[:, None]
    counts[:, 0, 1] = selected[:, None]
    probabilities = binom.pmf(selected, group_size, THRESHOLD * HIGH_RATE)
    reference_probabilities = binom.pmf(selected, group_size, HIGH_RATE)
    error_rate = 0
    for reference in selected[1:][reference_probabilities[1:] > 1e-9]:
        bounds = compute_adjusted_upper_bounds(counts, selected == reference, level=0.05)
        error_rate += reference_probabilities[reference] * probabilities[bounds < THRESHOLD].sum()
    return error_rate


def format_flag_rates(flags):
    verdict_rate, interval_rate = flags.any(axis=-1).mean(axis=-1)
    return f"{verdict_rate:.1%} ({interval_rate:.1%})"


def main():
    random = np.random.default_rng(0)
    print(f"Samples with any flag, of {SAMPLE_COUNT:,}. In parentheses: by single intervals.\n")
    titles = [
        "Groups",
        "Equal rates, 100 rows each",
        "Half at the threshold, 100 rows",
        "Half at the threshold, 5,000 rows",
        "All but `reference_group` at the threshold, 5,000 rows",
    ]
    print_row(*titles)
    print_row(*["---"] * len(titles))
    for group_count in (2, 3, 5, 10, 20, 50):
        index = np.arange(group_count)
        half_low = HIGH_RATE * np.where(index < group_count // 2, 1, THRESHOLD)
        others_low = HIGH_RATE * np.where(index == 0, 1, THRESHOLD)
        results = [
            simulate_flags(np.full(group_count, HIGH_RATE), 100, random),
            simulate_flags(half_low, 100, random),
            simulate_flags(half_low, 5000, random),
            simulate_flags(others_low, 5000, random, reference_group=0),
        ]
        print_row(str(group_count), *map(format_flag_rates, results))

    print(f"\nExactly, for two groups of 5,000 rows: {compute_two_group_error_rate(5000):.2%}")

    print("\nPower: 20 groups of 500 rows, of which one has a ratio of 0.5.\n")
    print_row("Rate of the others", "That group is flagged")
    print_row("---", "---")
    for rate in (0.3, 0.5):
        flags = simulate_flags(np.r_[rate / 2, np.full(19, rate)], 500, random)
        print_row(f"{rate:g}", format_flag_rates(flags[..., :1]))


if __name__ == "__main__":
    main()
