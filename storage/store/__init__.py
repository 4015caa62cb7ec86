"""The Parquet store: its layout, its reading and writing, and its upkeep."""
