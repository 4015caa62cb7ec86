"""Scores and their uncertainty, computed from per-row scores. This package knows no particular benchmark."""
