"""The order of the steps (`pipeline`), the Prefect flows around it, their parameters and their workers."""
