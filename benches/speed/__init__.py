"""Run time and peak memory. `python -m benches.speed` prints the main table."""
