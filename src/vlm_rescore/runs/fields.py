"""Flatten a run's config into the fields that the store keeps for grouping runs."""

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

_MAX_SECTION_SIZE = 1000
"""A nested mapping with more entries is a vocabulary or a table of labels, and its entries are not fields."""
_MAX_VALUES = 100_000
"""Flattening stops after this many values, because YAML's aliases can make a small file stand for billions."""
_KEY_CHARACTERS_PER_VALUE = 20
"""This many characters of a dotted key count as one value towards `_MAX_VALUES`."""

_RUN_SPECIFIC_KEY = re.compile(
    r"(?i)(?:^|\.)(?:\w*seed\w*|run_?(?:id|name)|(?:hub_)?model_id|experiment_tag|config_line_no|wandb[._](?:run_)?(?:id|name)"
    r"|(?:out|output|save|log|logging|run|run_root|work|checkpoint|ckpt)_?(?:dir|path|folder))$"
)
"""Keys such as seeds, names and output folders, which differ between runs of the same recipe."""

Value = str | int | float | None


class Description(NamedTuple):
    """The `config` and the `recipe` of a `ResultOutcome`: a run's fields, and a hash that its other seeds share."""

    config: tuple[ConfigField, ...]
    recipe: str


class _Setting(NamedTuple):
    """One dotted key of a config with its values, and whether it may be kept as a field."""

    key: str
    values: list[Value]
    is_list: bool = False
    is_field: bool = True


def readable_configs(files: Sequence[File]) -> list[Mapping[str, object]]:
    """Return the content of each config that can be read."""
    configs: list[Mapping[str, object]] = []
    for file in files:
        with contextlib.suppress(Refusal):
            configs.append(read_values(file))
    return configs


def describe_configs(configs: Sequence[Mapping[str, object]]) -> Description:
    """Return the config fields that the store keeps for a run, and a hash that its runs with other seeds share.

    Where configs differ, the first one wins. The hash is empty if a config is too large to be read in full.
    """
    settings: dict[str, _Setting] = {}
    is_complete = True
    for config in reversed(configs):
        flattened, has_all_values = _flatten(config)
        settings |= {setting.key: setting for setting in flattened}
        is_complete &= has_all_values
    texts = {key: _as_text(settings[key]) for key in sorted(settings)}
    fields = [ConfigField(key, text) for key, text in allowed_fields(texts).items() if settings[key].is_field]
    # The hash also covers values that the store does not keep, except secrets, which could be guessed from it.
    secret = secret_keys(texts)
    recipe = [(key, settings[key].values) for key in texts if key not in secret and not _RUN_SPECIFIC_KEY.search(key)]
    digest = hashlib.sha256(ascii(recipe).encode()).hexdigest()[:16] if recipe and is_complete else ""
    return Description(tuple(fields), digest)


def _flatten(config: Mapping[str, object]) -> tuple[list[_Setting], bool]:
    """Return a config's settings, the shallowest first, and whether all of them fitted within `_MAX_VALUES`.

    A setting has a dotted key. Its `is_field` says that the store may keep it, which is not so for a null or for the
    entries of a very large section, such as a vocabulary.
    """
    settings, budget = [], _MAX_VALUES - len(config)
    queue = deque((str(key), value, True) for key, value in config.items())
    while queue and budget > 0:
        key, value, is_field = queue.popleft()
        if isinstance(value, Value):
            settings.append(_Setting(key, [value], is_field=is_field and value is not None))
        elif isinstance(value, list) and all(isinstance(item, Value) for item in value):
            settings.append(_Setting(key, value, is_list=True, is_field=is_field))
            budget -= len(value)
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            are_fields = is_field and len(value) <= _MAX_SECTION_SIZE
            queue.extend((f"{key}.{name}", member, are_fields) for name, member in members)
            # A mapping can contain itself, and then its keys grow without end, so their length is counted too.
            budget -= len(value) + len(key) // _KEY_CHARACTERS_PER_VALUE
    return settings, not queue


def _as_text(setting: _Setting) -> str:
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in setting.values]
    return f"[{', '.join(texts)}]" if setting.is_list else texts[0]
