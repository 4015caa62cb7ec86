"""Schedules, the Prefect server that we start, and recipes for SLURM and systemd."""
