"""The metric functions of fairlearn that are computed from confusion counts or sums."""
