"""Peer libraries and NumPy implementations that the benchmarks compare with."""
