"""The plotting functions of fairlearn."""
