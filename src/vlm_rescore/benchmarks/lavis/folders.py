"""Read what all LAVIS job folders have: `result/<name>.json`, its shards for each rank, and `evaluate.txt`."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.scored import Scored
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import STILL_WRITTEN, Refusal, Skipped
from vlm_rescore.core.warnings.base import BatchWarning, ResultWarning
from vlm_rescore.core.warnings.discovery import UnknownLavisFile
from vlm_rescore.core.warnings.examples import ShardsDisagree
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.formats import decode_json, read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

T = TypeVar("T")
Row = TypeVar("Row")

_FILE = re.compile(r"(?s)(?P<name>.+?)(?:_rank(?P<rank>\d+))?\.json")
_LAVIS_NAME = re.compile(r"_epoch|_result$")
_EPOCH = re.compile(r"(?P<split>.+)_epoch(?P<epoch>\d+)")
_MERGED = -1
"""The rank that stands for the merged file, which has all the shards' rows."""


class JsonResults(Benchmark[T]):
    """A benchmark whose results are lists of JSON objects.

    All tasks use the same file names, so each is recognized by its `keys`.
    """

    keys: ClassVar[Sequence[str]]

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return the results in a folder named `result`."""
        return _results_in(folder, tree) if folder.at.name == "result" else []

    def recognizes(self, result: ResultFiles) -> bool:
        """Return whether the file's first rows have this task's keys."""
        return set(self.keys).issubset(_read_start(result.predictions[0]).keys)

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Return a warning for each file in a `result` folder that looks like LAVIS's but is of an unknown task."""
        if folder.at.name != "result":
            return []
        warnings: list[BatchWarning] = []
        for name, file_by_rank in _files_by_name(folder).items():
            file = file_by_rank[min(file_by_rank)]  # This is the merged file, or else the first shard.
            opening_bracket, keys = _read_start(file)
            is_known = any(set(task.keys).issubset(keys) for task in JsonResults.__subclasses__())
            # LAVIS writes its results as JSON lists, so a JSON object is reported only if it is named like one of them.
            may_be_lavis = opening_bracket != "{" or _LAVIS_NAME.search(name)
            if may_be_lavis and not is_known:
                warnings.append(UnknownLavisFile(str(file), keys))
        return warnings

    def given(self, path: Location, tree: Tree) -> ResultFiles:
        """Return the result that the user means by a file, a `result` folder or a job folder."""
        if not path.is_folder():
            # Naming one shard selects all of them, since a score on a part could be mistaken for the whole.
            match = _FILE.fullmatch(path.name)
            results = _results_in(tree[path.parent], tree)
            named = [result for result in results if match and result.name == match["name"]]
            return named[0] if named else super().given(path, tree)
        folder = tree[path / "result" if "result" in tree[path].folders else path]
        results = [result for result in _results_in(folder, tree) if self.recognizes(result)]
        if len(results) != 1:
            names = abbreviate([result.name for result in results])
            detail = f"it holds several results: {names}" if results else f"it holds no {self.looks_for}"
            raise Refusal(Cause.NOT_ONE_RESULT, path, detail, "Name the predictions file itself.")
        return results[0]

    def published(self, result: ResultFiles, scored: Scored) -> Mapping[str, object]:
        """Return the scores that `evaluate.txt` reports."""
        return logged_scores(result, {metric.key for metric in self.metrics(scored.rows)})


class _FileStart(NamedTuple):
    """The start of a JSON file: its opening bracket, and the keys of its first rows."""

    bracket: str
    keys: tuple[str, ...]


def _read_start(file: File) -> _FileStart:
    head = file.head(2**14).replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff \t\r\n")
    return _FileStart(head[:1], tuple(dict.fromkeys(re.findall(r'"(\w+)"\s*:', head))))


def _files_by_name(folder: Folder) -> dict[str, dict[int, File]]:
    """Return each result's files by the rank of the process that wrote them, or `_MERGED` for the merged file."""
    files: dict[str, dict[int, File]] = {}
    for file in folder.ending(".json"):
        match = _FILE.fullmatch(file.name)
        is_metrics_file = file.name.startswith("metrics_")  # We write `metrics_v2.json` beside each result.
        if match and not is_metrics_file:
            files.setdefault(match["name"], {})[int(match["rank"] or _MERGED)] = file
    return files


def _results_in(folder: Folder, tree: Tree) -> list[ResultFiles]:
    """Return the results in a folder, each as its merged file or else as its shards."""
    files, log = _files_by_name(folder), tree[folder.at.parent].pick("evaluate.txt")
    results = []
    for name, file_by_rank in files.items():
        ranks = [_MERGED] if _MERGED in file_by_rank else sorted(file_by_rank)
        predictions = tuple(file_by_rank[rank] for rank in ranks)
        # The log's last line for a split is that of its last epoch, and says nothing of the earlier ones.
        published = () if _has_a_later_epoch(name, files) else log
        results.append(ResultFiles(folder.at, predictions, name, published=published, run=folder.at.parent))
    return results


def _has_a_later_epoch(name: str, names: Iterable[str]) -> bool:
    """Return whether `names` has a later epoch of the same split."""
    this = _EPOCH.fullmatch(name)
    if this is None:
        return False
    others = map(_EPOCH.fullmatch, names)
    return any(
        other and other["split"] == this["split"] and int(other["epoch"]) > int(this["epoch"]) for other in others
    )


def logged_scores(result: ResultFiles, keys: set[str]) -> Mapping[str, object]:
    """Return the scores of the last line of `evaluate.txt` that has some of `keys` and is not of another split."""
    for file in result.published:
        for line in reversed([line for line in file.read().splitlines() if line.strip()]):
            entry = decode_json(line, dict[str, Any], file)
            # A line has its scores at the top level, or under the name of a split. A result's name is that of its
            # split, with or without a suffix such as `_epoch3`.
            of_own_split = [value for split, value in entry.items() if f"{result.name}_".startswith(f"{split}_")]
            for scores in (*of_own_split, entry):
                # Every task logs `agg_metrics`, so that key does not show which task a line is of.
                if isinstance(scores, dict) and scores.keys() & (keys - {"agg_metrics"}):
                    return scores
    return {}


def merge_shards(
    result: ResultFiles, shape: type[list[Row]], id_of: Callable[[Row], object]
) -> tuple[dict[str, Row], list[ResultWarning]]:
    """Return a result's rows by id, and any warnings. If shards repeat an id, the first one wins, as in LAVIS.

    `shape` is the type that each file's JSON is decoded as. Without several shards, conflicting rows are refused.
    """
    first = result.predictions[0]
    matches = (_FILE.fullmatch(file.name) for file in result.predictions)
    ranks = [int(match["rank"]) for match in matches if match and match["rank"]]
    if ranks != list(range(len(ranks))):
        remedy = f"{STILL_WRITTEN} Otherwise restore the shard."
        raise Refusal(Cause.MISSING_SHARD, first, f"there are shards for ranks {abbreviate(ranks, 16)} only", remedy)
    rows: dict[str, Row] = {}
    conflicts = []
    for file in result.predictions:
        for row in read_json(file, shape):
            row_id = str(id_of(row))
            if rows.setdefault(row_id, row) != row:
                conflicts.append(row_id)
    if conflicts and len(ranks) < 2:
        detail = f"it has different answers for {count(len(conflicts), 'id')} ({abbreviate(conflicts)})"
        raise Refusal(Cause.CONFLICTING_IDS, first, detail, "Keep one answer for each id.")
    if not rows:
        raise Refusal(Cause.NO_ROWS, first, "it is an empty list", "Evaluate again.")
    return rows, [ShardsDisagree(conflicts)] if conflicts else []


def check_known_ids(
    result: ResultFiles, rows: Mapping[str, object], truth: Mapping[str, object], truth_file: File
) -> None:
    """Refuse a result that has ids which the ground truth lacks."""
    if unknown := [key for key in rows if key not in truth]:
        detail = f"{truth_file} lacks {count(len(unknown), 'id')}: {abbreviate(unknown)}"
        raise Refusal(Cause.UNKNOWN_IDS, result.predictions[0], detail, "Give the ground truth of its own split.")


def no_ground_truth(result: ResultFiles, key: str) -> Skipped:
    """Return the refusal for a result in which some rows lack their ground truth field `key`."""
    detail = f"some rows have no {key}, as on a test split"
    return Skipped(Cause.NO_TRUTH, result.predictions[0], detail, "Evaluate on a split with public answers.")


def hashed_dataset_name(task: str, truths: Mapping[str, object]) -> str:
    """Return a dataset name with a hash of the ground truth, for files that do not name their dataset.

    The hash keeps results on different datasets from being ranked together.
    """
    return f"{task}-{hashlib.sha256(repr(sorted(truths.items())).encode()).hexdigest()[:6]}"
