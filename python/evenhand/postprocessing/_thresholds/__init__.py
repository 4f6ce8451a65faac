"""Thresholds on the scores of each group: shared by the optimizers and by their baseline."""
