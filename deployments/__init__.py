"""How the flows are run: schedules, the Prefect server that we start, and example files for SLURM and systemd."""
