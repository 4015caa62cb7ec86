"""A dump's schema: which of its fields has which role. `harnesses/dumps/inference.py` works it out."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Role = Literal[
    "answer", "prediction", "ground truth", "image", "expression", "id", "annotation id", "sample", "width", "height",
    "size", "duration", "correct", "iou", "subset", "split", "dataset", "group", "element",
]  # fmt: skip
"""What a field is for. `answer` is the model's text, and `prediction` is the numbers that a script took from it."""

FieldPath = tuple[str | int, ...]
"""The keys and list positions that lead from a row to a value."""
EACH = "*"
"""The step of a path that stands for every item of a list."""


class DumpField(Struct, frozen=True, array_like=True):
    """A field of a dump: where it is in each row, and what it holds."""

    name: str
    paths: tuple[FieldPath, ...]
    """The path of the value, or one path for each number of a box or a point that is spread over several fields."""
    type: Literal["text", "numbers", "samples"] = "text"
    """What the field holds. `samples` is a list of several answers to one example."""
    evidence: Literal["name", "content", "name and content", "choice"] = "name"
    """What showed that the field has its role. `choice` means that the user said so."""
    format: tuple[str, ...] = ()
    """The words in its name, or in the user's choice, that give an order or units, such as `xywh`."""


class DumpSchema(Struct, frozen=True, array_like=True):
    """The fields of a dump, each with its role, and what else its first rows show."""

    kind: str
    """The name of the kind of target."""
    roles: tuple[tuple[Role, DumpField], ...]
    evaluation_fields: tuple[DumpField, ...] = ()
    """The fields that may identify an evaluation, such as a model or a training step."""
    ties: tuple[tuple[Role, tuple[str, ...]], ...] = ()
    """Each role that several fields could have, with the names of those fields."""
    field_names: tuple[str, ...] = ()
    screens: str | None = None
    """The family of ScreenSpot sets that the rows seem to come from."""
    is_osworld: bool = False
    unsupported: str | None = None
    """The evidence that the ground truth is of an unsupported kind, if it is."""
    has_stages: bool = False
    """Whether several texts lead to one prediction, as in a method that asks twice."""

    def get(self, role: Role) -> DumpField | None:
        """Return the field that has this role, or None."""
        return next((field for name, field in self.roles if name == role), None)

    def has(self, *roles: Role) -> bool:
        """Return whether any of the roles has a field, or has several possible fields."""
        return any(name in roles for name, _ in (*self.roles, *self.ties))

    @property
    def has_answers(self) -> bool:
        """Return whether the dump has the model's text or a script's predictions."""
        return self.has("answer", "prediction")
