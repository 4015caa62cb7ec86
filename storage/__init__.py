"""File access, on any fsspec file system: locations, listings, atomic writes, the cache and the Parquet store."""
