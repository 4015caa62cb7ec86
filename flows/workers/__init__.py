"""The workers that a batch spreads its work over: a thread, processes, or a Dask cluster."""
