"""How work is spread: over a thread, processes, or a Dask cluster."""
