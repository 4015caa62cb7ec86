"""The steps of a batch, as plain functions. `steps.py` names them, and `flows/pipeline.py` puts them in order."""
