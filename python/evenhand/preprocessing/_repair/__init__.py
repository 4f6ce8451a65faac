"""The repairs, which give the features the same distribution in every group."""
