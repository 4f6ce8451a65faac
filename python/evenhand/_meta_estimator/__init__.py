"""Wrapping a caller's estimator: introspection, fitting, metadata routing and scoring."""
