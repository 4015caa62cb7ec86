"""Read and validate the small files that people edit: configs, transform files and pins."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, PositiveInt, ValidationError

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.grounding.frame_names import normalize_name
from vlm_rescore.storage.formats import MAX_SETTINGS_BYTES, decode_json
from vlm_rescore.storage.location import File

M = TypeVar("M", bound=BaseModel)


def _normalize_name(value: object) -> object:
    """Return the usual spelling of the name of a frame or a convention. Other types are left for pydantic to refuse."""
    if type(value) not in (str, int):
        return value
    # Normalizing turns a space into a hyphen, which is not wanted after a comma.
    return normalize_name(str(value)).replace(",-", ",") or None


def _height_and_width(value: object) -> object:
    """Return [height, width] from any of the ways in which configs write an image size."""
    if value is None:
        return None
    sides = list(value) if isinstance(value, list | tuple) else [value]
    if len(sides) == 1:  # One number means a square.
        return sides * 2
    if len(sides) == 3:  # timm gives the channels first.
        return sides[1:]
    return sides


Name = Annotated[str | None, BeforeValidator(_normalize_name)]
Resolution = Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(_height_and_width)]


def read_settings(file: File) -> dict[str, Any]:
    """Return the JSON object in a small settings file."""
    return decode_json(file.read(MAX_SETTINGS_BYTES), dict[str, Any], file)


def validated(model: type[M], values: object, source: object) -> M:
    """Return `values` as an instance of `model`, or raise a refusal that names the file `source`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise Refusal(Cause.BAD_SETTING, source, describe_errors(error), "Correct that value.") from None


def describe_errors(error: ValidationError) -> str:
    """Return which fields are wrong and why. Their values are left out, since they may be huge or secret."""
    faults = []
    for fault in error.errors(include_input=False):
        place = ".".join(map(str, fault["loc"]))
        reason = str(fault["ctx"]["error"]) if fault["type"] == "value_error" else fault["msg"]
        faults.append(f"{place}: {reason}" if place else reason)
    return "; ".join(faults)
