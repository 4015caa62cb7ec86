"""The steps of a batch, as plain functions. flows/ runs them, with Prefect or without."""
