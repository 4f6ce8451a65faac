"""ThresholdOptimizer: one threshold, or a mixture of thresholds, for each group."""
