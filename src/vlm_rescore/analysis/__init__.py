"""Compares, ranks and groups the results in a store. Formatting the outcome is left to `reports`."""
