"""Input handling: container adapters, then columns and tables, then encoded datasets."""
