"""Reference implementations that follow the definitions directly, without regard to speed."""

import itertools

import numpy as np
import scipy.optimize

EPS = np.finfo(float).eps
CONSTRAINED_RATES = {
    "demographic_parity": ["selection_rate"],
    "selection_rate_parity": ["selection_rate"],
    "true_positive_rate_parity": ["tpr"],
    "false_negative_rate_parity": ["tpr"],
    "false_positive_rate_parity": ["fpr"],
    "true_negative_rate_parity": ["fpr"],
    "disparate_impact": ["selection_rate"],
    "equalized_odds": ["tpr", "fpr"],
}


def compute_rates(y, decisions, weights):
    """Return rates by name. `decisions` may be probabilities. NaN in `y` is a missing label."""
    is_labeled = ~np.isnan(y)
    with np.errstate(invalid="ignore"):
        return {
            "selection_rate": (weights * decisions).sum() / weights.sum(),
            "tpr": (weights * decisions)[y == 1].sum() / weights[y == 1].sum(),
            "fpr": (weights * decisions)[y == 0].sum() / weights[y == 0].sum(),
            "accuracy": (weights * np.where(y == 1, decisions, 1 - decisions))[is_labeled].sum()
            / weights[is_labeled].sum(),
        }


def compute_group_rates(rate, y, decisions, groups, weights):
    masks = [groups == group for group in np.unique(groups)]
    return np.array(
        [compute_rates(y[mask], decisions[mask], weights[mask])[rate] for mask in masks]
    )


def compute_objective(name, y, decisions, weights):
    """Return the objective `name`. If `name` is a cost matrix, return the negated mean cost."""
    if not isinstance(name, str):
        is_labeled = ~np.isnan(y)
        rejected, selected = np.asarray(name)[y[is_labeled].astype(int)].T
        return -np.average(
            rejected + decisions[is_labeled] * (selected - rejected), weights=weights[is_labeled]
        )
    observed_rates = compute_rates(y, decisions, weights)
    return {
        "accuracy_score": observed_rates["accuracy"],
        "balanced_accuracy_score": (observed_rates["tpr"] + 1 - observed_rates["fpr"]) / 2,
        "selection_rate": observed_rates["selection_rate"],
        "true_positive_rate": observed_rates["tpr"],
        "true_negative_rate": 1 - observed_rates["fpr"],
    }[name]


def compute_bias(metric, y, decisions, reference, weights):
    nonreference_rates, reference_rates = (
        compute_rates(y[mask], decisions[mask], weights[mask]) for mask in (~reference, reference)
    )
    gap = {name: nonreference_rates[name] - reference_rates[name] for name in nonreference_rates}
    with np.errstate(all="ignore"):
        return {
            "spd": gap["selection_rate"],
            "di": nonreference_rates["selection_rate"] / reference_rates["selection_rate"],
            "eod": gap["tpr"],
            "aaod": (abs(gap["fpr"]) + abs(gap["tpr"])) / 2,
        }[metric]


def compute_loss(cost, y, decisions, weights):
    is_labeled = ~np.isnan(y)
    return np.average(
        cost[y[is_labeled].astype(int), decisions[is_labeled]], weights=weights[is_labeled]
    )


def apply_reject_option(scores, is_favored, threshold):
    return np.where(np.maximum(scores, 1 - scores) < threshold, is_favored, scores > 0.5).astype(
        int
    )


def enumerate_threshold_decisions(scores, flip):
    """Return every decision vector that one threshold can produce."""
    above = [(scores > threshold).astype(int) for threshold in [-np.inf, *np.unique(scores)]]
    return above + [1 - decisions for decisions in above] * flip


def enumerate_threshold_combinations(scores, groups, flip):
    masks = [groups == group for group in np.unique(groups)]
    for combination in itertools.product(
        *(enumerate_threshold_decisions(scores[mask], flip) for mask in masks)
    ):
        decisions = np.empty(len(scores), int)
        for mask, group_decisions in zip(masks, combination, strict=True):
            decisions[mask] = group_decisions
        yield decisions


def meets_constraint(constraint, tol, rows, decisions):
    observed_rates = [
        compute_group_rates(rate, rows.y, decisions, rows.groups, rows.row_weights)
        for rate in CONSTRAINED_RATES[constraint]
    ]
    return all(
        np.ptp(values) <= tol * (values.max() if constraint == "disparate_impact" else 1) + 1e-9
        for values in observed_rates
    )


def solve_mixture_program(rows, constraint, objective_name, tol, flip, budget=(0, 1)):
    """Return the optimum of a linear program over each group's mixtures of single thresholds."""
    masks = [rows.groups == group for group in np.unique(rows.groups)]
    columns = []
    for index, mask in enumerate(masks):
        for group_decisions in enumerate_threshold_decisions(rows.scores[mask], flip):
            decisions = np.zeros(len(mask))
            decisions[mask] = group_decisions
            observed_rates = compute_rates(rows.y[mask], group_decisions, rows.row_weights[mask])
            columns.append(
                [
                    index,
                    compute_objective(objective_name, rows.y, decisions, rows.row_weights),
                    np.average(decisions, weights=rows.row_weights),
                    *(observed_rates[rate] for rate in CONSTRAINED_RATES[constraint]),
                ]
            )
    group_indices, objectives, selected, *constrained_rates = np.array(columns).T
    group_indicators = (group_indices == np.arange(len(masks))[:, None]).astype(float)
    coefficient, max_gap = (1 - tol, 0) if constraint == "disparate_impact" else (1, tol)
    inequalities = [
        rate * (coefficient * a - b)
        for rate in constrained_rates
        for a, b in itertools.permutations(group_indicators, 2)
    ]
    upper_bounds = [max_gap] * len(inequalities) + [-budget[0], budget[1]]
    result = scipy.optimize.linprog(
        -objectives,
        [*inequalities, -selected, selected],
        upper_bounds,
        group_indicators,
        np.ones(len(masks)),
    )
    return -result.fun - (len(masks) - 1) * compute_objective(
        objective_name, rows.y, np.zeros(len(rows.y)), rows.row_weights
    )


def compute_memberships(X, prototypes, alpha):
    distances = np.sqrt((alpha * (X[:, None] - prototypes) ** 2).sum(axis=2))
    similarities = np.exp(distances.min(axis=1, keepdims=True) - distances)
    return similarities / similarities.sum(axis=1, keepdims=True)


def compute_prototype_terms(X, y, groups, weights, prototypes, coef, alpha, mu=0.0):
    """Return the reconstruction, label and fairness terms. A negative group code is missing."""
    soft_assignments = compute_memberships(X, prototypes, alpha)
    probabilities = np.clip(soft_assignments @ coef, EPS, 1 - EPS)
    means = [
        np.average(soft_assignments[groups == group], 0, weights[groups == group])
        for group in np.unique(groups[groups >= 0])
    ]
    gaps = [np.hypot(a - b, mu) - mu for a, b in itertools.combinations(means, 2)]
    return np.array(
        [
            np.average(((X - soft_assignments @ prototypes) ** 2).sum(axis=1), weights=weights),
            -np.average(
                np.log(np.where(y == 1, probabilities, 1 - probabilities)), weights=weights
            ),
            np.mean(gaps) if gaps else 0,
        ]
    )


def compute_wilson_interval(rate, sample_size, z):
    half_width = z * np.sqrt(rate * (1 - rate) / sample_size + z**2 / (4 * sample_size**2))
    return [
        (rate + z**2 / (2 * sample_size) + sign * half_width) / (1 + z**2 / sample_size)
        for sign in (-1, 1)
    ]
