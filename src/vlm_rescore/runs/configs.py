"""A run's `config.json` and `config.yaml`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.runs.settings import Name, Resolution, read_settings, validated
from vlm_rescore.storage.formats import MAX_SETTINGS_BYTES
from vlm_rescore.storage.location import File

CONFIG_FILES = ("config.json", "config.yaml")
POLICY = "image_resize_strategy"
TAGS = ("experiment_tag", "config_line_no", "model_split")

_SETTLE = "Correct the one that is wrong, or record the frame with `pin`."
_Tag = str | int | float | None


class Config(BaseModel):
    """The keys that we use. Each may stand under `model` or at the top."""

    model_config = ConfigDict(defer_build=True, frozen=True, coerce_numbers_to_str=True)

    image_resize_strategy: Name = None
    size: Resolution = Field(None, validation_alias=AliasChoices("default_image_size", "vision_default_image_size"))
    vision_backbone_id: str | None = None
    model_id: str | None = None
    model_family: str | None = None
    run_id: str | None = None
    experiment_tag: _Tag = None
    config_line_no: _Tag = None
    model_split: _Tag = None


def read_values(file: File) -> dict[str, Any]:
    if file.name.endswith(".json"):
        return read_settings(file)
    from vlm_rescore.runs.yaml_configs import decode_yaml  # Most batches have no need to import PyYAML.

    return decode_yaml(file.read(MAX_SETTINGS_BYTES), file)


def read_config(file: File) -> Config:
    top = read_values(file)
    under = top["model"] if isinstance(top.get("model"), dict) else {}
    config = validated(Config, top | {key: value for key, value in under.items() if value is not None}, file)
    at_top = validated(Config, {POLICY: top.get(POLICY)}, file).image_resize_strategy
    if at_top not in (None, config.image_resize_strategy):
        detail = f"{POLICY} is {config.image_resize_strategy} under `model` and {at_top} at the top"
        raise Refusal(Cause.CONFIGS_DISAGREE, file, detail, _SETTLE)
    return config


def agreed_config(files: Sequence[File]) -> Config:
    """One config from several that describe the same model. They must agree on all that sets the frame."""
    configs = {file: read_config(file) for file in files}
    for key in (POLICY, "size", "vision_backbone_id"):
        stated = {getattr(config, key): file for file, config in configs.items() if getattr(config, key)}
        if len(stated) > 1:
            (first, here), (second, there), *_ = stated.items()
            raise Refusal(Cause.CONFIGS_DISAGREE, here, f"{key} is {first} here, and {second} in {there}", _SETTLE)
    values: dict[str, Any] = {}
    for config in reversed(configs.values()):
        values |= config.model_dump(exclude_none=True)
    return Config.model_construct(**values)
