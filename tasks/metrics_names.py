"""Chooses the names of metrics files.

They never contain the whole name of a predictions file, since a lab's glob for its results could then match them.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from zlib import crc32

_WORD = re.compile(r"[^\W_]+")
_LONGEST_PART_BYTES = 80
"""A file's name may have two such parts, and must stay within 255 bytes."""


def file_name(suffix: str, *parts: str) -> str:
    """Return `metrics_<suffix>.json`, with each of `parts` that is not empty before the extension."""
    return ".".join(filter(None, [f"metrics_{suffix}", *parts, "json"]))


@cache
def pattern(suffix: str) -> re.Pattern[str]:
    """Return the pattern of all names that a batch with this suffix might write."""
    return re.compile(rf"(?s)metrics_{re.escape(suffix)}(?:\.(.+))?\.json")


def may_be_ours(name: str, suffix: str, sources: Sequence[str]) -> bool:
    """Return whether we could have given a metrics file this name: whether it adds only words of `sources`.

    `sources` are the file's dataset and the names of its predictions. A copy that a user made has our provenance too,
    but its name has a word such as `backup`.
    """
    match = pattern(suffix).fullmatch(name)
    if match is None:
        return False
    after_suffix = match[1] or ""
    known = {word for source in sources for word in _WORD.findall(source.casefold())}
    return known.issuperset(_WORD.findall(after_suffix.casefold()))


def names_in_a_folder(datasets: Mapping[str, str], suffix: str) -> dict[str, str]:
    """Return a metrics file name for each result that shares a folder. Both mappings are keyed by the result's name.

    A name has `suffix`, the dataset and, if results have the same dataset, a label that tells them apart.
    """
    parts = {name: _shortened(re.sub(r"[^\w+-]", "-", dataset)) for name, dataset in datasets.items()}
    # Some file systems ignore case, so names that differ only in case clash too.
    clashing: dict[str, list[str]] = defaultdict(list)
    for name, part in parts.items():
        clashing[part.casefold()].append(name)
    return {
        name: file_name(suffix, parts[name], label)
        for names in clashing.values()
        for name, label in zip(names, _labels(names), strict=True)
    }


def _labels(names: Sequence[str]) -> list[str]:
    """Return a different label for each name.

    The words that all names share are dropped. A label is then the shortest run of leading words that starts no other
    name, or else all the words. Labels that are still equal get their name's checksum.
    """
    words = [_WORD.findall(name.casefold()) for name in names]
    common = set(words[0]).intersection(*words)
    distinctive = [tuple(word for word in name_words if word not in common) for name_words in words]
    prefix_counts = Counter(kept[:length] for kept in distinctive for length in range(1, len(kept) + 1))
    labels = []
    for kept in distinctive:
        prefixes = (kept[:length] for length in range(1, len(kept)))
        shortest_unique = next((prefix for prefix in prefixes if prefix_counts[prefix] == 1), kept)
        labels.append(_shortened("-".join(shortest_unique)))
    repeats = Counter(labels)
    return [
        label if repeats[label] == 1 else f"{label}_{_checksum(name)}".lstrip("_")
        for name, label in zip(names, labels, strict=True)
    ]


def _shortened(part: str) -> str:
    """Return a part of a file name, cut short and followed by its checksum if it is too long."""
    if len(part.encode()) <= _LONGEST_PART_BYTES:
        return part
    return f"{part.encode()[:_LONGEST_PART_BYTES].decode(errors='ignore')}_{_checksum(part)}"


def _checksum(text: str) -> str:
    return f"{crc32(text.encode()):08x}"
