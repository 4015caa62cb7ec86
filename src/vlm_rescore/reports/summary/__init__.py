"""The summary of a batch, as shown in the terminal, the Prefect UI and the report."""
