"""Read a run's `config.json` and `config.yaml`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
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

_DISAGREEMENT_REMEDY = "Correct the one that is wrong, or record the frame with `pin`."
_Tag = str | int | float | None


class Config(BaseModel):
    """The keys of a config that we use. Each may be under `model` or at the top level."""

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
    """Return everything in a JSON or YAML config."""
    if file.name.endswith(".json"):
        return read_settings(file)
    from vlm_rescore.runs.yaml_configs import decode_yaml  # Most batches have no need to import PyYAML.

    return decode_yaml(file.read(MAX_SETTINGS_BYTES), file)


@lru_cache(maxsize=256)  # A config is needed several times for each result, which took half of the backfill step.
def read_config(file: File) -> Config:
    """Return the keys that we use from a config. A value under `model` takes precedence over one at the top level."""
    top = read_values(file)
    model_section = top["model"] if isinstance(top.get("model"), dict) else {}
    config = validated(Config, top | {key: value for key, value in model_section.items() if value is not None}, file)
    top_policy = validated(Config, {POLICY: top.get(POLICY)}, file).image_resize_strategy
    if top_policy not in (None, config.image_resize_strategy):
        detail = f"{POLICY} is {config.image_resize_strategy} under `model` and {top_policy} at the top"
        raise Refusal(Cause.CONFIGS_DISAGREE, file, detail, _DISAGREEMENT_REMEDY)
    return config


def agreed_config(files: Sequence[File]) -> Config:
    """Merge several configs of the same model, and refuse them if they disagree on a key that affects the frame."""
    configs = {file: read_config(file) for file in files}
    for key in (POLICY, "size", "vision_backbone_id"):
        file_by_value = {getattr(config, key): file for file, config in configs.items() if getattr(config, key)}
        if len(file_by_value) > 1:
            (first, first_file), (second, second_file), *_ = file_by_value.items()
            raise Refusal(
                Cause.CONFIGS_DISAGREE,
                first_file,
                f"{key} is {first} here, and {second} in {second_file}",
                _DISAGREEMENT_REMEDY,
            )
    values: dict[str, Any] = {}
    for config in reversed(configs.values()):
        values |= config.model_dump(exclude_none=True)
    return Config.model_construct(**values)
