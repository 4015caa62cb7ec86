"""The steps of a batch, a module each, as plain functions. `prefect_tasks` makes named Prefect tasks of them."""
