"""Wiring: the order of the steps, with Prefect (`prefect_flows`) and without (`direct`), and their parameters."""
