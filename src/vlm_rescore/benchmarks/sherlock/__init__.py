"""Sherlock: visual abductive reasoning."""
