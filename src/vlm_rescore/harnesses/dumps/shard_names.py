"""Reading, from a file's name, which shard or which part of a standard split the file holds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from vlm_rescore.datasets import screenspot

_WORD = r"(?<![a-z])(?:rank|shard|chunk|part|split|gpu|cuda|worker|proc|process|node|piece|slice)"
_TOTAL = r"[-_. ]?of[-_. ]?(?P<total>\d{1,5})"
_NAMED_NUMBERS = (
    re.compile(rf"(?i)(?<!\d)(?P<number>\d{{1,5}}){_TOTAL}(?!\d)"),
    re.compile(rf"(?i)(?P<word>{_WORD})[-_.= ]?(?P<number>\d{{1,5}})(?!\d)"),
    re.compile(rf"(?i)(?P<word>{_WORD})[-_](?P<number>a[a-z]?|[b-z])(?![a-z\d])"),  # as `split` names its pieces
)
_TOTAL_THEN_NUMBER = re.compile(r"(?i)(?:^|(?<=[a-z][-_.]))(?P<total>\d{1,3})_(?P<number>\d{1,3})(?=\.[a-z.]+$)")
_BARE_NUMBER = re.compile(r"(?i)(?<!\d)(?<!\d\.)\d{1,5}(?![\da-z]|\.\d)")
_NO_SHARD = re.compile(
    r"(?i)(?:seed|step|epoch|ep|iter|checkpoint|ckpt|prompt|run|exp|trial|round|stage|temp|v)[-_=]?$"
)
_PLACEHOLDER = "\0"
_TIME = re.compile(r"\d{6,}|\d\d[-_:]\d\d[-_:]\d\d")


class ShardName(NamedTuple):
    """The name of a shard's file, taken apart."""

    pattern: str
    """The name with a placeholder for its shard number, which is the same for a whole series."""
    number: int
    total: int | None = None
    word: str = ""
    """What stands before the number, such as `rank`."""
    digits: int = 1

    def numbered(self, number: int) -> str:
        """Return the name of the series' file with another shard number."""
        return self.pattern.replace(_PLACEHOLDER, f"{number:0{self.digits}}")

    @property
    def without_time(self) -> str:
        """The pattern without any timestamp, since the ranks of one evaluation finish at different times."""
        return _TIME.sub("", self.pattern)


def named_shard(name: str) -> ShardName | None:
    """Return the shard that a name states explicitly, as `rank3`, `2of4` and `00002-of-00004` do, or None."""
    for pattern in _NAMED_NUMBERS:
        if matches := list(pattern.finditer(name)):
            return _shard(name, matches[-1])
    return None


def possible_shards(name: str) -> list[ShardName]:
    """Return each way to read a bare number in a name as a shard number, as in `preds_2.json` or `4_2.jsonl`."""
    shards = []
    pair = _TOTAL_THEN_NUMBER.search(name)
    if pair and int(pair["number"]) < int(pair["total"]):
        shards.append(_shard(name, pair))
    for match in _BARE_NUMBER.finditer(name):
        if not _NO_SHARD.search(name, 0, match.start()):
            pattern = f"{name[: match.start()]}{_PLACEHOLDER}{name[match.end() :]}"
            shards.append(ShardName(pattern, int(match[0])))
    return shards


def without_part(name: str) -> str | None:
    """Return a name's words without those that name a part of ScreenSpot, or None if it has no such words."""
    words = re.findall(r"[a-z]+|\d+", name.lower())
    others = [word for word in words if word not in screenspot.part_words()]
    return " ".join(others) if len(others) < len(words) else None


def missing_shards(names: Sequence[str]) -> list[str]:
    """Return the names of the files that are missing from a numbered series of shards, such as `2of4.json`."""
    shards = _series(names)
    if not shards:
        return []
    numbers, first = {shard.number for shard in shards}, shards[0]
    is_named_like_2of4 = re.search(_TOTAL, first.pattern, re.IGNORECASE)
    is_named_like_4_2 = first.total and not first.word and not is_named_like_2of4  # The total precedes the number.
    from_zero = 0 in numbers or first.word == "rank" or is_named_like_4_2
    start = 0 if from_zero else 1
    end = max(max(numbers) + 1, start + (first.total or 0))
    if first.total and not from_zero and first.total not in numbers and len(numbers) == first.total - 1:
        # With shards 1 to 3 of 4, the missing one is 0 or 4, since the count may start at zero or at one.
        return [f"{first.numbered(0)} or {first.numbered(first.total)}"]
    return [first.numbered(number) for number in range(start, end) if number not in numbers]


def combined_name(names: Sequence[str]) -> str:
    """Return one name for several files, with + in place of the words that differ: `preds_rank+.json`."""
    if len(names) == 1:
        return names[0]
    words = [re.findall(r"\d+|[^\W\d_]+|.", name) for name in names]
    start = _common_start(words)
    end = _common_start([name[len(start) :][::-1] for name in words])[::-1]
    return "".join([*start, "+", *end])


def _possible_shards_by_pattern(name: str) -> dict[str, ShardName]:
    """Return each way to read a name as a shard, starting from its last number.

    The keys are the name with that number replaced by a placeholder. The two readings of the 2 in `4_2` have the same
    key. "Shard 2 of 4" is kept, because it comes after the bare "shard 2" in the reversed list.
    """
    return {shard.pattern: shard for shard in reversed(possible_shards(name))}


def _series(names: Sequence[str]) -> list[ShardName]:
    """Return the shard of each name if the names form one numbered series, and otherwise an empty list.

    Either every name states its shard, as `rank3` does, or there are several names that differ only in one bare number.
    """
    named = [shard for shard in map(named_shard, names) if shard]
    if len(named) == len(names):
        return named
    if len(names) == 1:
        return []
    # Take the first pattern (a name without its shard number) that all names share.
    possible = [_possible_shards_by_pattern(name) for name in names]
    shared = next((pattern for pattern in possible[0] if all(pattern in by_pattern for by_pattern in possible)), None)
    return [by_pattern[shared] for by_pattern in possible] if shared else []


def _shard(name: str, match: re.Match[str]) -> ShardName:
    """Return the shard that `match` found in `name`. The letters a, b, ... count as 0, 1, ..."""
    parts, digits = match.groupdict(), match["number"]
    number = int(digits) if digits.isdecimal() else ord(digits[-1].lower()) - ord("a")
    pattern = f"{name[: match.start('number')]}{_PLACEHOLDER}{name[match.end('number') :]}"
    return ShardName(
        pattern,
        number,
        total=int(parts["total"]) if parts.get("total") else None,
        word=(parts.get("word") or "").lower(),
        digits=len(digits),
    )


def _common_start(names: Sequence[Sequence[str]]) -> list[str]:
    """Return the words that all names begin with."""
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))]
