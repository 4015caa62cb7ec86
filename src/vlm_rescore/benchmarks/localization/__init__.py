"""The localization benchmarks, whose answers are boxes, points, sets of boxes or time spans."""
