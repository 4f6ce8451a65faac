"""CorrelationRemover: removes linear dependence on the sensitive features."""
