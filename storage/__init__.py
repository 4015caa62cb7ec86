"""File access, all through fsspec: locations, the tree walker, atomic writes and the Parquet store."""
