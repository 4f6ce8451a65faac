"""Data for examples."""

from evenhand.datasets._adult import load_adult

__all__ = ["load_adult"]
