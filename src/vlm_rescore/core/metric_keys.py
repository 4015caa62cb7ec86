"""A metric's key, such as `accuracy@0.5__RefCOCO`. Only this module builds or parses one."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple


class MetricKey(NamedTuple):
    """The parts of a key: `accuracy@0.5__RefCOCO` has the measure, the threshold and the subset, in that order."""

    measure: str
    threshold: str = ""
    subset: str = ""

    def __str__(self) -> str:
        return f"{self.quantity}__{self.subset}" if self.subset else self.quantity

    @property
    def quantity(self) -> str:
        """The key without its subset, such as `accuracy@0.5`."""
        return f"{self.measure}@{self.threshold}" if self.threshold else self.measure


@cache
def parse_metric_key(text: str) -> MetricKey:
    """Split a metric's key into its parts."""
    quantity, _, subset = text.partition("__")
    measure, _, threshold = quantity.partition("@")
    return MetricKey(measure, threshold, subset)


def accuracy_key(subset: str) -> str:
    """Return the key of the official accuracy on a subset, such as `accuracy__RefCOCO`."""
    return str(MetricKey("accuracy", subset=subset))
