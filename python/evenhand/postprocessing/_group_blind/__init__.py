"""GroupBlindOptimizer: one rule for all samples, which needs no group at prediction."""
