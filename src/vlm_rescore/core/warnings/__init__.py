"""Warnings, by subject."""
