"""Step 1: find every result under the runs roots, and the run that each belongs to."""

from __future__ import annotations

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vlm_rescore.benchmarks import BENCHMARKS
from vlm_rescore.benchmarks.base import Result
from vlm_rescore.errors import Refusal, UsageError
from vlm_rescore.records import Outcome, Problem
from vlm_rescore.runs.configs import CONFIG_FILES, read_config
from vlm_rescore.storage.location import File, Location, locate
from vlm_rescore.storage.tree import Folder, Tree, concurrently
from vlm_rescore.tasks.jobs import Found

_HUGE = re.compile(
    r"\..*|checkpoints?|ckpts?|wandb|tensorboard|lightning_logs|mlruns|__pycache__|site-packages|node_modules"
)
_CHECKPOINT = re.compile(r"(checkpoint|global_step)[-_]?\d+")


@dataclass(frozen=True)
class Survey:
    tree: Tree
    found: list[Found]
    searched: list[Location]
    """The roots that were searched whole, so that what they no longer hold has vanished."""
    unreadable: list[Location]
    notices: list[str]
    problems: list[Problem]


def discover(
    roots: Sequence[Location], *, only: str | None = None, avoid: Sequence[Location] = (), known: Iterable[Outcome] = ()
) -> Survey:
    """Search `roots`, or `only` one folder in them. `known` outcomes spare a look inside files that are unchanged."""
    search = _Search(list(dict.fromkeys(root.real() for root in roots)), avoid, known)
    starts = dict([_within(search.roots, only)]) if only else {root: root for root in search.roots}
    walk = search.tree.walk(starts, search.skips)
    candidates = [(starts[start], each) for start, folder in walk.folders if (each := search.candidates(folder))]
    results = concurrently(lambda pair: search.recognized(pair[1]), candidates)
    placed = [
        search.place(root, name, result, alone=len(held) == 1)
        for (root, _), held in zip(candidates, results, strict=True)
        for name, result in held
    ]
    # The store and the metrics files are UTF-8, and cannot name such a result.
    odd = [found for found in placed if re.search("[\ud800-\udfff]", "/".join(found.identity))]
    problems = [
        Problem("name is not UTF-8", ascii(found.identity[1]), "it was left out", "Rename it.") for found in odd
    ]
    holding = {found.root for found in placed}
    problems += [_nothing_in(start) for start, root in starts.items() if root not in holding]
    found = sorted((each for each in placed if each not in odd), key=lambda each: each.identity)
    searched = [] if only else search.roots
    return Survey(
        search.tree, found, searched, walk.unreadable + search.unreadable, walk.notices + search.notices, problems
    )


def _within(roots: Sequence[Location], wanted: str) -> tuple[Location, Location]:
    """The folder that --try-one names, and its root. It goes by the name that a whole search would give it."""
    absolute = wanted.startswith(("/", "~")) or "://" in wanted
    options = (
        [locate(wanted)]
        if absolute
        else [locate(str(root / wanted)) if root.is_local else root / wanted.strip("/") for root in roots]
    )
    for at in options:
        for folder in (at.real(), at.parent.real() / at.name, at):
            for root in roots:
                if (path := folder.below(root)) and (folder := root if path == "." else root / path).is_folder():
                    return folder, root
    raise UsageError(f"--try-one: {options[0]} is not a folder inside a runs root.")


def _nothing_in(folder: Location) -> Problem:
    marks = "; ".join(f"{each.looks_for} ({each.name})" for each in BENCHMARKS.values() if each.looks_for)
    return Problem("no results", str(folder), f"looked in every folder below it for {marks}", "Check --runs-root.")


class _Search:
    def __init__(self, roots: list[Location], avoid: Sequence[Location], known: Iterable[Outcome]) -> None:
        self.roots, self.tree = roots, Tree()
        self.notices: list[str] = []
        self.unreadable: list[Location] = []
        self._avoid = {place.real() for place in avoid}
        self._known = {
            (outcome.benchmark, each.file): each.stamp
            for outcome in known
            for each in outcome.inputs
            if each.role == "predictions"
        }

    def skips(self, folder: Location) -> bool:
        # A model id may well be "checkpoint-500", and then stands in a folder named for its dataset.
        is_checkpoint = _CHECKPOINT.fullmatch(folder.name) and not re.search("-(full|slim)", folder.parent.name)
        return bool(_HUGE.fullmatch(folder.name) or is_checkpoint or folder in self._avoid)

    def candidates(self, folder: Folder) -> list[tuple[str, Result]]:
        try:
            return [(name, result) for name, each in BENCHMARKS.items() for result in each.find(folder, self.tree)]
        except Refusal as refusal:
            self._could_not_read(folder.at, refusal)
            return []

    def recognized(self, candidates: list[tuple[str, Result]]) -> list[tuple[str, Result]]:
        """Of the benchmarks that claim the same files, the one that the content bears out."""
        claims: dict[tuple[File, ...], list[tuple[str, Result]]] = defaultdict(list)
        for name, result in candidates:
            claims[result.predictions].append((name, result))
        held = []
        for files, rivals in claims.items():
            before = [claim for claim in rivals if files and (claim[0], str(files[0])) in self._known]
            if before and self._known[before[0][0], str(files[0])] == files[0].stamp:
                held.append(before[0])
                continue
            try:
                now = [(name, result) for name, result in rivals if BENCHMARKS[name].recognizes(result)]
            except Refusal as refusal:
                now = []
                self._could_not_read(files[0].parent, refusal)
            held += (now or before)[:1]  # a result that was scored and is now garbled is blocked, not gone
        names = Counter(result.name for _, result in held)
        return [
            (name, replace(each, name=f"{name}{each.name}") if names[each.name] > 1 else each) for name, each in held
        ]

    def place(self, root: Location, benchmark: str, result: Result, *, alone: bool) -> Found:
        run = self._run_of(root, result, BENCHMARKS[benchmark].framed)
        runs = (run,) if run else tuple(self._runs_by_id.get(result.model_id, ()))
        path = runs[0].below(root) if len(runs) == 1 else None
        name = path if path and path != "." else runs[0].name if len(runs) == 1 else result.model_id
        return Found(benchmark, root, result, name, runs, alone)

    def _run_of(self, root: Location, result: Result, framed: bool) -> Location | None:
        if framed:
            # A runs root may itself lie in some unrelated folder called eval_results.
            return result.run if result.run and (result.run.below(root) or self._has_config(result.run)) else None
        parts = (result.folder.below(root) or ".").split("/")
        above = [root / "/".join(parts[:depth]) for depth in range(len(parts), 0, -1) if parts != ["."]]
        owners = [at for at in above if "eval_results" in self.tree[at].folders or self._has_config(at)]
        return owners[0] if owners else result.run or result.folder

    def _has_config(self, folder: Location) -> bool:
        return bool(self.tree[folder].pick(*CONFIG_FILES))

    @cached_property
    def _runs_by_id(self) -> dict[str, list[Location]]:
        """For the flat layout. Only a tree that has such a result pays for reading every config."""

        def ids(folder: Folder) -> set[str | None]:
            names: set[str | None] = set()
            for file in folder.pick(*CONFIG_FILES):
                with contextlib.suppress(Refusal):  # not every config.json is a run's
                    names |= {read_config(file).model_id, read_config(file).run_id}
            return names

        folders = [folder for _, folder in self.tree.walk(self.roots, self.skips).folders if folder.pick(*CONFIG_FILES)]
        runs: dict[str, list[Location]] = defaultdict(list)
        for folder, names in zip(folders, concurrently(ids, folders), strict=True):
            for name in filter(None, names):
                runs[name].append(folder.at)
        return runs

    def _could_not_read(self, folder: Location, refusal: Refusal) -> None:
        self.unreadable.append(folder)
        self.notices.append(f"{refusal.file} may hold a result, but {refusal.detail}")
