"""FairnessMetrics: an audit from confusion counts, with its reports."""
