"""A config's fields, which the store keeps for grouping runs."""

import contextlib
import hashlib
import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import ConfigField
from vlm_rescore.runs.configs import read_values
from vlm_rescore.storage.config_filter import allowed_fields, secret_keys
from vlm_rescore.storage.location import File

_LARGEST_SECTION = 1000
"""A nested mapping with more is a vocabulary or a table of labels, and is no field."""
_MOST_VALUES = 100_000
"""YAML's aliases can make a small file stand for billions."""

_NAMES_A_RUN = re.compile(
    r"(?i)(?:^|\.)(?:\w*seed\w*|run_?(?:id|name)|(?:hub_)?model_id|experiment_tag|config_line_no|wandb[._](?:run_)?(?:id|name)"
    r"|(?:out|output|save|log|logging|run|run_root|work|checkpoint|ckpt)_?(?:dir|path|folder))$"
)

Value = str | int | float | None


class Description(NamedTuple):
    """Its fields are those of `ResultOutcome`."""

    config: tuple[ConfigField, ...]
    recipe: str


class _Setting(NamedTuple):
    key: str
    values: list[Value]
    is_list: bool = False
    is_field: bool = True


def readable_configs(files: Sequence[File]) -> list[Mapping[str, object]]:
    configs: list[Mapping[str, object]] = []
    for file in files:
        with contextlib.suppress(Refusal):
            configs.append(read_values(file))
    return configs


def described(configs: Sequence[Mapping[str, object]]) -> Description:
    """Where configs differ, the first wins."""
    settings: dict[str, _Setting] = {}
    is_whole = True
    for config in reversed(configs):
        own, was_read_whole = _settings(config)
        settings |= {setting.key: setting for setting in own}
        is_whole &= was_read_whole
    texts = {key: _as_text(settings[key]) for key in sorted(settings)}
    fields = [ConfigField(key, text) for key, text in allowed_fields(texts).items() if settings[key].is_field]
    # Values that are not kept still count, except passwords and the like, which could be guessed from a hash.
    secret = secret_keys(texts)
    recipe = [(key, settings[key].values) for key in texts if key not in secret and not _NAMES_A_RUN.search(key)]
    digest = hashlib.sha256(ascii(recipe).encode()).hexdigest()[:16] if recipe and is_whole else ""
    return Description(tuple(fields), digest)


def _settings(config: Mapping[str, object]) -> tuple[list[_Setting], bool]:
    """The shallowest first, and whether that is all of them."""
    settings, room = [], _MOST_VALUES - len(config)
    waiting = deque((str(key), value, True) for key, value in config.items())
    while waiting and room > 0:
        key, value, is_field = waiting.popleft()
        if isinstance(value, Value):
            settings.append(_Setting(key, [value], is_field=is_field and value is not None))
        elif isinstance(value, list) and all(isinstance(item, Value) for item in value):
            settings.append(_Setting(key, value, is_list=True, is_field=is_field))
            room -= len(value)
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            are_fields = is_field and len(value) <= _LARGEST_SECTION
            waiting.extend((f"{key}.{name}", member, are_fields) for name, member in members)
            room -= len(value) + len(key) // 20  # or a mapping that holds itself would give endless keys
    return settings, not waiting


def _as_text(setting: _Setting) -> str:
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in setting.values]
    return f"[{', '.join(texts)}]" if setting.is_list else texts[0]
