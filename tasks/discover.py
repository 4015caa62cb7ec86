"""The step that finds every result under the runs roots, and the run that each belongs to."""

from __future__ import annotations

import difflib
import hashlib
import itertools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vlm_rescore.analysis.name_patterns import match_pattern
from vlm_rescore.benchmarks.registry import BENCHMARKS, benchmark_of_dump
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.outcomes import Problem, ResultOutcome
from vlm_rescore.core.short_names import ShortNames
from vlm_rescore.core.steps import checkpoint_of
from vlm_rescore.core.warnings.base import BatchWarning, sort_and_merge
from vlm_rescore.core.warnings.discovery import SameFolder, UnreadableFile, UnreadableFolder
from vlm_rescore.core.words import abbreviate
from vlm_rescore.harnesses.dumps import finding as dumps
from vlm_rescore.runs.configs import CONFIG_FILES
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.runs.transforms import TRANSFORM_FILE
from vlm_rescore.storage.concurrency import catch_refusal, catch_refusals
from vlm_rescore.storage.location import File, Location, is_within, locate
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.store.roots import DEFAULT_NAME
from vlm_rescore.storage.tree import Folder, Tree
from vlm_rescore.storage.walking import walk
from vlm_rescore.tasks import metrics_names
from vlm_rescore.tasks.batch import Batch, Workers
from vlm_rescore.tasks.by_content import broken_dumps, recognize_in_workers
from vlm_rescore.tasks.discovered import DiscoveredResult, Discovery
from vlm_rescore.tasks.open_store import StoreSnapshot
from vlm_rescore.tasks.run_folders import RunFolders

_KNOWN_FILES = frozenset((*CONFIG_FILES, TRANSFORM_FILE, "metrics.json", "metrics_v2.json"))
"""Files that belong beside a result, and so never draw a warning about an unused file."""
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


def discover(batch: Batch, stored: StoreSnapshot | None = None, workers: Workers | None = None) -> Discovery:
    """Search the batch's runs roots, or the one folder of `--try-one`, and return the results in them.

    With `stored`, files that are unchanged since the last batch are not opened. With `workers`, new files are opened in
    parallel.
    """
    search = _Search(batch, stored)
    if batch.only:
        folder, root = _folder_named(batch.only, batch, stored)
        roots_by_start = {folder: root}
    else:
        roots_by_start = {root: root for root in batch.roots}

    benchmark_folders = {benchmark.folder_name for benchmark in BENCHMARKS.values()}
    walked = walk(search.tree, roots_by_start, should_skip=search.run_folders.skips, wanted_names=benchmark_folders)

    results: list[DiscoveredResult] = []
    metrics_files: list[File] = []
    unreachable = walked.unreachable
    folders = [_FolderInRoot(roots_by_start[start], folder) for start, folder in walked.folders]
    for listed, answer in search.results_by_folder(folders, workers):
        if isinstance(answer, Refusal):
            unreachable.append(listed.folder.at)
            search.warnings.append(UnreadableFolder(str(listed), answer.file, answer.detail))
        else:
            results += answer
            # Metrics files that no result uses count as orphans, but a broken link may hide the result that does.
            if not listed.folder.broken_links:
                metrics_files += listed.folder.matching(metrics_names.pattern(batch.suffix))
    results = sorted(_without_linked_duplicates(results, search.tree), key=lambda discovered: discovered.identity)

    # The store and the metrics files are UTF-8, and cannot name such a result.
    misnamed = [discovered for discovered in results if _NOT_UTF8.search("/".join(discovered.identity))]
    roots_with_results = {discovered.root for discovered in results}
    # These count as unreachable, so that the results that the store knows there are not recorded as vanished.
    starts_without_results = [start for start, root in roots_by_start.items() if root not in roots_with_results]
    walk_warnings = [warning for warning in walked.warnings if _is_worth_showing(warning, results)]
    return Discovery(
        search.tree,
        results=[discovered for discovered in results if discovered not in misnamed],
        searched=list(roots_by_start),
        unreachable=unreachable + search.unreadable + starts_without_results,
        excluded=[*filter(search.run_folders.is_excluded, walked.skipped), *search.excluded_files],
        skipped=sorted((at for at in walked.skipped if search.may_hold_results(at)), key=str),
        warnings=walk_warnings + sort_and_merge(search.warnings),
        problems=[*map(_not_utf8_problem, misnamed), *map(_no_results_problem, starts_without_results)],
        metrics_files=metrics_files,
    )


class _FolderInRoot(NamedTuple):
    """A listed folder, with the runs root that it lies in."""

    root: Location
    folder: Folder

    def __str__(self) -> str:
        return str(self.folder.at)


class _Candidate(NamedTuple):
    """A result that a benchmark has found, with the name of that benchmark."""

    benchmark: str
    result: ResultFiles


class _FolderFiles(NamedTuple):
    """A folder's files that may be results: those recognized by name, and other tables that may be dumps."""

    listed: _FolderInRoot
    by_name: list[_Candidate]
    other_tables: dict[File, Mapping[str, str] | None]

    def __str__(self) -> str:
        return str(self.listed)


class _Search:
    """The state of one search: its settings, what the store already knows, and the warnings so far."""

    def __init__(self, batch: Batch, stored: StoreSnapshot | None) -> None:
        self.tree = Tree(batch.timeout, _memory(batch, stored))
        self.unreadable: list[Location] = []
        self.excluded_files: list[Location] = []
        self.warnings: list[BatchWarning] = []
        self.avoid: set[Location] = set()
        """The folders of the store and of the datasets, which are not searched."""
        if batch.dataset_root:
            self.avoid |= {(batch.dataset_root / name).real() for name in ("datasets", "download")}
        self._known_stamps: dict[tuple[str, str], str] = {}
        """The stamp that each predictions file had when it was scored, by its benchmark and its path."""
        self._scored_dumps: dict[str, list[ResultOutcome]] = defaultdict(list)
        """The last outcomes of the dumps that have a score, by their folder."""
        if stored:
            self.avoid.add(stored.store.at.real())
            for outcome in stored.previous.values():
                for file in outcome.files("predictions"):
                    self._known_stamps[outcome.benchmark, file.file] = file.stamp
                if outcome.is_present and outcome.score_id and outcome.source == dumps.SOURCE:
                    self._scored_dumps[outcome.folder].append(outcome)
        self.run_folders = RunFolders(self.tree, batch, self.avoid)

    def results_by_folder(
        self, folders: Sequence[_FolderInRoot], workers: Workers | None
    ) -> Iterator[tuple[_FolderInRoot, list[DiscoveredResult] | Refusal]]:
        """Yield each folder with its results, or with the refusal that says why it could not be read."""
        readable = []
        for listed, files in zip(folders, catch_refusals(self.classify_files, folders, self.tree.timeout), strict=True):
            if isinstance(files, Refusal):
                yield listed, files
            else:
                readable.append(files)
        if workers:
            recognize_in_workers((files.other_tables for files in readable), self.tree.memory, workers)
        answers = catch_refusals(self.results_in, readable, self.tree.timeout)
        yield from zip((files.listed for files in readable), answers, strict=True)

    def results_in(self, files: _FolderFiles) -> list[DiscoveredResult]:
        """Return the results in one folder, each with its run, and warn of files that are unreadable or unused."""
        listed, by_name, other_tables = files
        by_content = dumps.find_dumps(other_tables, self.tree.memory)
        for file, refusal in by_content.unreadable:
            self.unreadable.append(file)
            self.warnings.append(UnreadableFile(str(file), refusal.detail))
        candidates_in_folder = [*by_name, *self._dump_candidates(files, by_content)]
        self._warn_of_unused_files(listed.folder, candidates_in_folder)
        results = []
        for name, result in _with_unique_names(candidates_in_folder):
            run_name, runs = self.run_folders.run_of(listed.root, result)
            # A result that is alone gets the plain name metrics_v2.json. A harness's result keeps that name even if
            # there are dumps beside it.
            is_a_dump = result.source == dumps.SOURCE
            is_alone = len(candidates_in_folder) == 1 if is_a_dump else len(by_name) == 1
            results.append(DiscoveredResult(name, listed.root, replace(result, runs=runs), run_name, is_alone))
        return results

    def may_hold_results(self, skipped: Location) -> bool:
        """Return whether a folder that was skipped might hold results, so that the user should hear of it."""
        return not (skipped in self.avoid or skipped.name == DEFAULT_NAME or self.run_folders.is_excluded(skipped))

    def classify_files(self, listed: _FolderInRoot) -> _FolderFiles:
        """Sort a folder's files into results that a benchmark knows by name, and tables that may be dumps.

        Tables that the user excluded are recorded in `excluded_files` instead.
        """
        folder = listed.folder
        # Several benchmarks may claim the same file by its name. Its content then decides between them.
        by_first_file: dict[tuple[File, ...], list[_Candidate]] = defaultdict(list)
        for name, benchmark in BENCHMARKS.items():
            for result in benchmark.find(folder, self.tree):
                by_first_file[result.predictions[:1]].append(_Candidate(name, result))
        by_name = [candidate for candidate in map(self._choose_benchmark, by_first_file.values()) if candidate]
        taken = {file.name for _, result in by_name for file in (*result.predictions, *result.published)}
        files = _FolderFiles(listed, by_name, other_tables={})
        for file, columns in dumps.candidates_in(folder, self.tree).items():
            if file.name in taken:
                continue
            if self.run_folders.is_excluded(file):
                self.excluded_files.append(file)
            else:
                files.other_tables[file] = columns
        return files

    def _dump_candidates(self, files: _FolderFiles, found: dumps.FoundDumps) -> list[_Candidate]:
        """Return a folder's dumps, which are tables of predictions that are recognized by their columns.

        Besides those just `found`, they include the broken ones: dumps that were scored before, and now have a file
        whose columns are not recognized. These are kept so that they are reported as blocked, and not as gone. A broken
        dump replaces any found dump that shares a file with it.
        """
        recognized = {file for result in found.results if result.schema for file in result.predictions}
        unreadable = {file for file, _ in found.unreadable}
        unrecognized = {
            file: columns
            for file, columns in files.other_tables.items()
            if file not in recognized and file not in unreadable
        }
        scored_before = self._scored_dumps.get(str(files.listed), ()) if unrecognized else ()
        broken_by_benchmark = broken_dumps(scored_before, unrecognized=unrecognized, files=files.other_tables)
        broken = [_Candidate(name, result) for name, results in broken_by_benchmark.items() for result in results]
        broken_files = {file for candidate in broken for file in candidate.result.predictions}
        intact = (result for result in found.results if broken_files.isdisjoint(result.predictions))
        return broken + [_Candidate(benchmark_of_dump(result.schema).name, result) for result in intact]

    def _recognizes(self, candidate: _Candidate) -> bool:
        """Return whether the content of a candidate's first file belongs to its benchmark. The answer is cached."""
        ask = partial(BENCHMARKS[candidate.benchmark].recognizes, candidate.result)
        return self.tree.memory.recall(f"is of {candidate.benchmark}", candidate.result.predictions[:1], bool, ask)

    def _choose_benchmark(self, candidates: list[_Candidate]) -> _Candidate | None:
        """Of the benchmarks that claim one predictions file, return the first that recognizes its content.

        If none does, return the one that scored the file before, or None. A file that is unchanged since it was scored
        keeps its benchmark and is not opened. An unreadable file draws a warning, unless it was scored before.
        """
        # Without a predictions file, there is no content to check.
        if not candidates[0].result.predictions:
            return candidates[0]
        file = candidates[0].result.predictions[0]
        scored_before = next(
            (candidate for candidate in candidates if (candidate.benchmark, str(file)) in self._known_stamps), None
        )
        if scored_before and self._known_stamps[scored_before.benchmark, str(file)] == file.stamp:
            return scored_before
        for candidate in candidates:
            is_recognized = catch_refusal(self._recognizes, candidate)
            if isinstance(is_recognized, Refusal):
                if not scored_before:
                    self.warnings.append(UnreadableFile(str(file), is_recognized.detail))
                break
            if is_recognized:
                return candidate
        return scored_before  # A result that was scored and is now garbled must be reported as blocked, not as gone.

    def _warn_of_unused_files(self, folder: Folder, candidates_in_folder: list[_Candidate]) -> None:
        """Add a warning for each file that looks like a result, but is not part of one."""
        taken = _KNOWN_FILES.union(
            file.name for candidate in candidates_in_folder for file in candidate.result.predictions
        )
        others = Folder(folder.at, {name: file for name, file in folder.files.items() if name not in taken})
        if not others.files:
            return
        warnings: list[BatchWarning] = []
        for benchmark in BENCHMARKS.values():
            warnings += [
                warning for warning in benchmark.warnings_about_unused_files(others) if warning not in warnings
            ]
        self.warnings += warnings


def _with_unique_names(candidates_in_folder: list[_Candidate]) -> list[_Candidate]:
    """Return a folder's results with distinct names, since the store tells them apart by name.

    Results of one benchmark that share a name take that of their first file. If results of different benchmarks share
    a name, the benchmark's name is put before it.
    """
    times_named = Counter(result.name for _, result in candidates_in_folder)
    times_in_benchmark = Counter((benchmark, result.name) for benchmark, result in candidates_in_folder)
    renamed = []
    for benchmark, result in candidates_in_folder:
        if times_in_benchmark[benchmark, result.name] > 1 and result.predictions:
            result = replace(result, name=result.predictions[0].name)
        elif times_named[result.name] > 1:
            result = replace(result, name=benchmark + result.name)
        renamed.append(_Candidate(benchmark, result))
    return renamed


def _memory(batch: Batch, stored: StoreSnapshot | None) -> Memory:
    """Return the cache of what files hold. Each set of roots has its own, as a search drops unused entries."""
    if stored is None:
        return Memory()
    roots = hashlib.sha256(ascii(sorted(map(str, batch.roots))).encode()).hexdigest()[:16]
    return Memory(stored.cache, f"files-{roots}.bin")


def _without_linked_duplicates(results: list[DiscoveredResult], tree: Tree) -> list[DiscoveredResult]:
    """Drop each result whose predictions file is a symlink to that of another result, so that it counts only once.

    The real file is preferred, or else the first link to it. Results are compared by their first predictions file. A
    result without a name, which only its folder identifies, takes no part in this.
    """
    kept, links = [], []
    for discovered in results:
        result = discovered.result
        # Only a result that a known harness saved, or a plain table of predictions, has a `source` and may be dropped.
        may_be_dropped = result.source and result.name
        if may_be_dropped and result.predictions[0].name in tree[result.folder].linked_files:
            links.append(discovered)
        else:
            kept.append(discovered)
    if not links:
        return results

    def real_predictions(discovered: DiscoveredResult) -> tuple[str, object]:
        """Return the first file's real path, and the field values that select this result if the file holds several."""
        return str(discovered.result.predictions[0].real()), discovered.result.where

    seen = {real_predictions(other) for other in kept if other.result.name and other.result.predictions}
    for discovered in sorted(links, key=lambda discovered: discovered.identity):
        target = real_predictions(discovered)
        if target not in seen:
            seen.add(target)
            kept.append(discovered)
    return kept


def _is_worth_showing(warning: BatchWarning, results: Sequence[DiscoveredResult]) -> bool:
    """Return whether to show a warning. All are shown, except some about a link such as `last -> checkpoint-9`.

    Such a link matters only if there is a result in the checkpoint's folder, which is the warning's `counted_as`.
    """
    if isinstance(warning, SameFolder) and checkpoint_of(warning.counted_as).step is not None:
        return any(is_within(str(discovered), [warning.counted_as]) for discovered in results)
    return True


def _not_utf8_problem(discovered: DiscoveredResult) -> Problem:
    return Problem(Cause.NAME_NOT_UTF8, ascii(discovered.identity[1]), "it was left out", "Rename it.")


def _no_results_problem(folder: Location) -> Problem:
    layouts = "; ".join(f"{benchmark.looks_for} ({name})" for name, benchmark in BENCHMARKS.items())
    return Problem(
        Cause.NO_RESULTS, str(folder), f"every folder below it was searched for {layouts}", "Check --runs-root."
    )


def _folder_named(wanted: str, batch: Batch, stored: StoreSnapshot | None) -> tuple[Location, Location]:
    """Return the folder that `--try-one` means, and its runs root. `wanted` is a path or the name of a run.

    A run's folder is the deepest one that holds all of its results. If there is no such folder, raise a usage error
    that suggests names.
    """
    name = wanted.strip()
    if by_path := _folder_at(wanted, batch.roots) or _folder_at(name, batch.roots):
        return by_path
    results = discover(replace(batch, only=None), stored).results
    named = match_pattern(name, results, lambda discovered: (discovered.run_name,))
    if not named:
        with_short_name = ShortNames(discovered.run_name for discovered in results).runs_named(name)
        named = [discovered for discovered in results if discovered.run_name in with_short_name]
    matching_runs = sorted({discovered.run_name for discovered in named})
    if len(matching_runs) == 1 and len({discovered.root for discovered in named}) == 1:
        root = named[0].root
        folders_below_root = [folder for _, folder, _ in (discovered.identity for discovered in named)]
        if common := posixpath.commonpath(folders_below_root):
            return root / common, root

    runs = sorted({discovered.run_name for discovered in results})
    message = f"--try-one: {name} is neither a folder inside a runs root nor the name of one run."
    if nearest := matching_runs[:5] or difflib.get_close_matches(name, runs, cutoff=0.4):
        message += f" The nearest names are: {', '.join(nearest)}"
    elif runs:
        message += f" The runs are {abbreviate(runs, 5)}."
    raise UsageError(message)


def _folder_at(path: str, roots: Sequence[Location]) -> tuple[Location, Location] | None:
    """Return the folder at `path`, spelled as a full search would spell it, and its root. Otherwise return None."""
    if path.startswith(("/", "~")) or "://" in path:
        locations = [locate(path)]
    else:
        locations = [locate(f"{root}/{path}") if root.is_local else root / path.strip("/") for root in roots]
    for location in locations:
        # A symlink may lead out of the root, so the path is also tried with fewer of its links resolved.
        spellings = (location.real(), location.parent.real() / location.name, location)
        for spelling, root in itertools.product(spellings, roots):
            inside = spelling.below(root)
            if inside == ".":
                return root, root
            if inside and (root / inside).is_folder():
                return root / inside, root
    return None
