"""The Parquet store: reading and writing its tables, upgrading it, and keeping it in order."""
