"""A score's signature: the settings behind it on one line, such as `refcoco-full|protocol:2|frame:letterbox(pin)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Signature(NamedTuple):
    """The dataset and the settings that a score was computed with."""

    dataset: str
    settings: Mapping[str, str]

    def __str__(self) -> str:
        return "|".join([self.dataset, *(f"{key}:{value}" for key, value in self.settings.items())])

    @classmethod
    def parse(cls, text: str) -> Signature:
        """Return the signature that `str()` turned into `text`."""
        dataset, *parts = text.split("|")
        pairs = (part.partition(":") for part in parts)
        return cls(dataset, {key: value for key, _, value in pairs})

    def without_data_and_version(self) -> Signature:
        """Return the signature without the hash of the input files and the version of vlm-rescore."""
        settings = {key: value for key, value in self.settings.items() if key not in ("data", "vlm-rescore")}
        return Signature(self.dataset, settings)
