"""Short names for runs whose paths are long, and the rule by which commands resolve them.

A short name is some of a run's words, in their order, and may end in `@500` for a training step, `@all` for every
checkpoint or `@final` for a run with no step. It is resolved without a table of names, so one that was
printed by an earlier batch still works.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from vlm_rescore.core.steps import checkpoint_of

_WORD = re.compile(r"[^-_+/ ]+")
_WORD_WITH_SEPARATOR = re.compile(r"[^-_+/ ]*[-_+/ ]+|[^-_+/ ]+")
_PART_WITH_SEPARATOR = re.compile(r"[+/]?[^+/]+")
_SUFFIX = re.compile(r"(?s)(.*?)(?:@(\d{1,15}|all|final))?")
_SHORT_ENOUGH = 40
"""If no run's name has more characters than this, names are not shortened."""
_USEFUL_PREFIX = 20
"""A shared prefix of this many characters is worth leaving out, even if a few runs do not have it."""
_SHARE_OF_RUNS = 0.8
"""A prefix counts as shared if this share of the runs has it, so that one odd folder does not lengthen every name."""


class ShortNames:
    """The short names of a set of runs."""

    def __init__(self, runs: Iterable[str]) -> None:
        self._runs = set(runs)
        self.is_needed = any(len(run) > _SHORT_ENOUGH for run in self._runs)
        """Whether any name is long enough for names to be shortened."""
        self._short_names: dict[str, str] = {}

    def of_run(self, run: str) -> str:
        """Return a name that selects this run and no other. Where no shorter one does, that is its full name."""
        if run not in self._short_names:
            training_run, step = checkpoint_of(run)
            suffixes = ["", "@final"] if step is None else [f"@{step}"]
            self._short_names[run] = self._shorten(training_run, suffixes, {run})
        return self._short_names[run] or run

    def of_training_run(self, training_run: str) -> str:
        """Return a name that selects all checkpoints of a training run, and nothing else."""
        checkpoints = {run for run in self._by_training_run.get(training_run, ()) if run != training_run}
        return self._shorten(training_run, ["", "@all"], checkpoints) or training_run

    @cached_property
    def left_out(self) -> list[str]:
        """The text that short names omit because the runs' full names share it: their prefix, then any later parts."""
        if not self.is_needed:
            return []
        later_parts = [part.lstrip("+/") for part in self._shared_parts]
        return [self._prefix, *later_parts] if self._prefix else later_parts

    @cached_property
    def has_steps(self) -> bool:
        """Whether any run is a checkpoint with a training step."""
        return any(checkpoint_of(run).step is not None for run in self._runs)

    def runs_named(self, name: str) -> set[str]:
        """Return the runs that a short name selects. It may end in a suffix that picks checkpoints, as in `ours@500`.

        Of the training runs that have its words in the same order, only the closest count: `ours` selects `lab/ours`,
        and not `lab/ours-v2`, which has the same words and more. The suffix then picks among their runs.
        """
        stem, suffix = _SUFFIX.fullmatch(name.strip()).groups()  # type: ignore[union-attr]
        wanted = _WORD.findall(stem)
        if not wanted:
            return set()
        runs_by_words = self._matches_by_words(wanted, suffix)
        # A match qualifies for `@500` if it has any checkpoint. So if the closest match lacks step 500, nothing is
        # selected, rather than step 500 of another training run.
        candidates = [words for words in runs_by_words if suffix is None or self._qualifies_for(suffix, words)]
        closest = [words for words in candidates if not any(other < words for other in candidates)]
        return {run for words in closest for run in runs_by_words[words]}

    def _matches_by_words(self, wanted: Sequence[str], suffix: str | None) -> dict[frozenset[str], set[str]]:
        """Find the training runs whose names have the `wanted` words in that order.

        Return the set of all words in each such name, mapped to those of its runs that `suffix` (as in `@500`) picks.
        """
        with_each_word = sorted((self._by_word.get(word, set()) for word in wanted), key=len)
        runs_by_words: dict[frozenset[str], set[str]] = defaultdict(set)
        for training_run in set.intersection(*with_each_word):
            words = _WORD.findall(training_run)
            if _are_in_order(wanted, words):
                runs_by_words[frozenset(words)].update(_runs_at(suffix, self._by_training_run[training_run]))
        return runs_by_words

    def _qualifies_for(self, suffix: str, words: frozenset[str]) -> bool:
        """Return whether the runs with these words include checkpoints or, for `@final`, a run without a step."""
        needs_step = suffix != "final"
        return (words, needs_step) in self._words_and_has_step

    def _shorten(self, training_run: str, suffixes: Sequence[str], runs: set[str]) -> str:
        """Return a short name that selects exactly `runs`, or '' if there is none or none is needed.

        It is the shortened name of `training_run` with the first of `suffixes`, such as `@500`, that does so.
        """
        if not self.is_needed or not runs:
            return ""
        stem = self._stem(training_run)
        is_short_already = stem == training_run and len(stem) <= _SHORT_ENOUGH and runs == {stem}
        if is_short_already:
            return ""
        for name in (stem + suffix for suffix in suffixes):
            looks_like_a_glob = re.search(r"[*?[]", name)
            if not looks_like_a_glob and self._selected_by(name) == runs:
                return name
        return ""

    def _selected_by(self, name: str) -> set[str]:
        """Return the runs that a command selects by `name`: as a full name, a part of one, or else a short name."""
        if name in self._runs:
            return {name}
        if name in self._by_training_run:
            return set(self._by_training_run[name])
        # Searching one string first keeps this quick for thousands of runs.
        if name in self._all_names:
            return {run for run in self._runs if name in run}
        return self.runs_named(name)

    @cached_property
    def _all_names(self) -> str:
        """All names in one string, in which one search shows whether any of them contains some text."""
        return "\0".join(self._runs)

    def _stem(self, training_run: str) -> str:
        """Return a training run's name without repeated folders, and without the text that other runs' names share."""
        rest = _without_repeats(training_run).removeprefix(self._prefix)
        stem = "".join(part for part in _PART_WITH_SEPARATOR.findall(rest) if part not in self._shared_parts)
        return stem.strip("-_+/ ") or training_run

    @cached_property
    def _prefix(self) -> str:
        """The leading words that most training runs' names share, and short names omit. For one name, its folder."""
        names = sorted(self._names)
        if len(names) == 1:
            return names[0][: names[0].rfind("/") + 1]
        # Names with a common prefix are neighbours when sorted, so a prefix that most have is one of the middle name's.
        candidates = _prefixes_of(names[len(names) // 2]) if names else []
        uses = {prefix: _count_with_prefix(names, prefix) for prefix in candidates}
        shared = sorted((prefix for prefix in uses if uses[prefix] >= _SHARE_OF_RUNS * len(names)), key=len)
        if not shared:
            return ""
        # Take the shortest prefix of a useful length, and extend it as far as the same names share it.
        useful = next((prefix for prefix in shared if len(prefix) >= _USEFUL_PREFIX), shared[-1])
        longest = max((prefix for prefix in shared if uses[prefix] == uses[useful]), key=len)
        return _leaving_a_word(longest, names)

    @cached_property
    def _shared_parts(self) -> list[str]:
        """The parts that the training runs' names share after their common prefix, each starting with `/` or `+`.

        For `lab/a/eval` and `lab/b/eval`, that is `/eval`. The first part after the prefix never counts as shared.
        """
        endings = [name.removeprefix(self._prefix) for name in self._names if name.startswith(self._prefix)]
        if len(endings) < 2:
            return []
        parts_of_each = [_PART_WITH_SEPARATOR.findall(ending)[1:] for ending in endings]
        return [part for part in parts_of_each[0] if all(part in parts for parts in parts_of_each)]

    @cached_property
    def _names(self) -> list[str]:
        """The names of the training runs, without their repeated folders."""
        return [_without_repeats(training_run) for training_run in sorted(self._by_training_run)]

    @cached_property
    def _by_training_run(self) -> dict[str, list[str]]:
        """The runs of each training run."""
        runs = defaultdict(list)
        for run in self._runs:
            runs[checkpoint_of(run).training_run].append(run)
        return dict(runs)

    @cached_property
    def _by_word(self) -> dict[str, set[str]]:
        """The training runs that have each word in their name."""
        training_runs = defaultdict(set)
        for training_run in self._by_training_run:
            for word in _WORD.findall(training_run):
                training_runs[word].add(training_run)
        return dict(training_runs)

    @cached_property
    def _words_and_has_step(self) -> set[tuple[frozenset[str], bool]]:
        """For each run, the words of its training run and whether it has a step."""
        checkpoints = map(checkpoint_of, self._runs)
        return {(frozenset(_WORD.findall(training_run)), step is not None) for training_run, step in checkpoints}


def _without_repeats(path: str) -> str:
    """Return a path without the folders that only repeat words from above them, as in `Run-A/run-a`."""
    folders, seen = [], set[str]()
    for folder in path.split("/"):
        words = set(_WORD.findall(folder.lower()))
        if not words <= seen:
            folders.append(folder)
        seen |= words
    return "/".join(folders)


def _prefixes_of(name: str) -> list[str]:
    """Return the prefixes of a name that end at a separator: `a-` and `a-b/` for `a-b/c`."""
    words = _WORD_WITH_SEPARATOR.findall(name)
    return ["".join(words[:number]) for number in range(1, len(words))]


def _leaving_a_word(prefix: str, names: Iterable[str]) -> str:
    """Return `prefix`, shortened if need be so that each name keeps at least its last word when it is removed.

    For example, `lab/ours-` would leave nothing of the name `lab/ours`, so it becomes `lab/`.
    """
    emptied_names = [name for name in names if prefix.startswith(name)]
    if not emptied_names:
        return prefix
    shortest_name = min(emptied_names, key=len)
    return max(_prefixes_of(shortest_name), key=len, default="")


def _count_with_prefix(names: Iterable[str], prefix: str) -> int:
    """Return how many names have another word directly after `prefix`."""
    return len(list(filter(re.compile(re.escape(prefix) + _WORD.pattern).match, names)))


def _are_in_order(wanted: Sequence[str], words: Sequence[str]) -> bool:
    """Return whether `wanted` is a subsequence of `words`."""
    rest = iter(words)  # each `in` consumes the iterator up to its match
    return all(word in rest for word in wanted)


def _runs_at(suffix: str | None, runs: Iterable[str]) -> list[str]:
    """Return the runs of one training run that the text after the `@` of a short name selects.

    A number selects that step, `all` every run with a step, and `final` the runs without one. No suffix selects the
    runs without a step or, if there are none, all runs.
    """
    steps = {run: checkpoint_of(run).step for run in runs}
    if suffix is None:
        return [run for run, step in steps.items() if step is None] or list(steps)
    if suffix == "all":
        return [run for run, step in steps.items() if step is not None]
    return [run for run, step in steps.items() if step == (None if suffix == "final" else int(suffix))]
