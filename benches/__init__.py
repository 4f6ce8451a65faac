"""Benchmarks. Run them as modules from the repository root, with tests/support on PYTHONPATH."""
