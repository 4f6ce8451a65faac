"""The migration from format 2 to format 3. Each new key gets the value that keeps the results."""

from collections.abc import Callable

import numpy as np

from evenhand._serialization.schema import State


def migrate(class_name: str, old_state: State) -> State:
    state = dict(old_state)
    if class_name != "FairnessScorer":  # Its `_requests` are its own, and a dict already.
        _migrate_requests(state)
    if class_name == "TradeOffCurve":
        return _add_empty_baseline(state)
    is_fitted = "_fit" in state
    if class_name in ("FairnessThresholder", "GroupBlindOptimizer", "ThresholdOptimizer"):
        # Format 2 fitted with sampling weights. An unfitted estimator gets the default.
        state["weight_type"] = "sampling" if is_fitted else None
    if is_fitted and class_name in _FIT_MIGRATIONS:
        state["_fit"] = _FIT_MIGRATIONS[class_name](state["_fit"])
    return state


def _migrate_requests(state: State) -> None:
    """A pickle holds scikit-learn's request objects, whose layout depends on its version."""
    requests = state.pop("_requests", {})
    if (request := state.pop("_metadata_request", None)) is not None:
        requests = {
            method: method_request.requests
            for method, method_request in vars(request).items()
            if method != "owner" and hasattr(method_request, "requests")
        }
    # Format 2 also stored None for every parameter that was never set.
    requests = {
        method: {name: alias for name, alias in aliases.items() if alias is not None}
        for method, aliases in requests.items()
    }
    if any(requests.values()):
        state["_requests"] = {method: aliases for method, aliases in requests.items() if aliases}


def _add_empty_baseline(state: State) -> State:
    """Format 2's baseline was always the model's decisions, which empty rules represent."""
    baseline = {
        "thresholds": np.empty((0, 2)),
        "flipped": np.empty((0, 2), bool),
        "shares": np.empty((0, 2)),
        "p_ignore": np.empty(0),
        "constant": np.empty(0),
    }
    return state | {"_baseline": baseline}


def _migrate_audit(fit: State) -> State:
    """Format 2 treated all weights as sampling weights, and stored counts for a warning."""
    tally = {"orders": None, **fit["tally"]}
    del tally["incomplete"]
    weights = {"is_integer_valued": False, "exceeds_one": True}  # Unused with "sampling".
    return fit | {"tally": tally, "weight_type": "sampling", "weights": weights}


def _migrate_post_processor(fit: State) -> State:
    model = fit["intake"]["model"] | {"fingerprint": None}
    problem = fit["rule"]["problem"] | {"weight_type": "sampling"}
    return fit | {
        "intake": fit["intake"] | {"model": model},
        "rule": fit["rule"] | {"problem": problem},
    }


def _migrate_group_blind_optimizer(fit: State) -> State:
    fit = _migrate_post_processor(fit)
    proxy = fit["rule"]["proxy"] | {"fingerprint": None}
    return fit | {"rule": fit["rule"] | {"proxy": proxy, "held_out_counts": None}}


def _migrate_repair(fit: State) -> State:
    """Format 2 did not record whether rows were repeated, and always keyed a row by its values."""
    return fit | {"schema": fit["schema"] | {"min_batch_size": 0}}


def _migrate_disparate_impact_remover(fit: State) -> State:
    columns = [_migrate_marginal(column) for column in fit["columns"]]
    return _migrate_repair(fit) | {"columns": columns, "derivations": []}


def _migrate_marginal(marginal: State) -> State:
    if marginal["numeric"] is None:
        return marginal
    new_fields = {
        "has_float32_knots": False,
        "grid": np.empty(0),
        "grid_ranks": np.empty(0),
        "knot_targets": np.empty(0),
    }
    return marginal | {"numeric": marginal["numeric"] | new_fields}


def _migrate_dependence_remover(fit: State) -> State:
    return _migrate_repair(fit) | {"links": [_migrate_link(link) for link in fit["links"]]}


def _migrate_link(link: State) -> State:
    """Format 2 had no regressions or smoothing, and all groups defined the output distribution."""
    return link | {
        "regression": None,
        "min_spans": np.zeros(np.size(link["splits"]) // 3 + 1, np.uint16),
        "target": np.empty(0, np.uint16),
    }


#: The migration of `_fit`, by public class name.
_FIT_MIGRATIONS: dict[str, Callable[[State], State]] = {
    "DependenceRemover": _migrate_dependence_remover,
    "DisparateImpactRemover": _migrate_disparate_impact_remover,
    "FairnessMetrics": _migrate_audit,
    "FairnessThresholder": _migrate_post_processor,
    "GroupBlindOptimizer": _migrate_group_blind_optimizer,
    "ThresholdOptimizer": _migrate_post_processor,
}
