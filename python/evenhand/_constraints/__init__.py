"""Fairness constraints on a decision rule, their certification, and the fallback if none holds."""
