"""Localization: boxes, points, sets of boxes and time spans."""
