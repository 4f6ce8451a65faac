"""Statistical quality of the results, on real and simulated data."""
