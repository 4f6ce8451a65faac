"""MetricFrame: any metric by group, with fast paths for the common functions."""
