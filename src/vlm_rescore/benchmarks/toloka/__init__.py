"""Toloka's visual question answering challenge."""
