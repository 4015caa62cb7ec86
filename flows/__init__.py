"""Wiring: the order of the steps, and the ways to run them."""
