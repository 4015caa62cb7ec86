"""Sherlock: abductive reasoning about images, as retrieval, localization and comparison."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, NamedTuple

import polars as pl

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.scored import REAL, Scored
from vlm_rescore.benchmarks.sherlock import keys, predictions, tasks, validation
from vlm_rescore.benchmarks.sherlock.predictions import TASK_FILE
from vlm_rescore.benchmarks.submissions import Packing
from vlm_rescore.benchmarks.truth_files import truth_place
from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.benchmarks import SomeRetrievalSplits
from vlm_rescore.core.words import abbreviate
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric
from vlm_rescore.storage.archives import open_zip
from vlm_rescore.storage.cache import Arrays
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

_ID_TO_SCORE = re.compile(rb'\W*\{\s*"[0-9a-f]{16,}"\s*:')
_COLUMNS = {
    "retrieval": ("im2txt", "txt2im", "p_at_1"),
    "localization": ("gt_bbox", "auto_bbox", "oracle_bbox"),
    "comparison": ("model", "human", "oracle"),
}
_REMEDY = "Put the leaderboard's <split>_<task>/ folders, with their answer keys and instance ids, there."


class _Loaded(NamedTuple):
    """A result's split, the tasks that have an answer key, and each predicted task's name, key and scores."""

    split: str
    keyed_tasks: list[str]
    parts: Iterator[tuple[str, Arrays, Floats]]


class Sherlock(Benchmark[_Loaded]):
    """The Sherlock benchmark."""

    name = "sherlock"
    protocol = 3
    looks_for = "comparison.npy, or *predictions*.zip"
    columns: ClassVar[Mapping[str, pl.DataType]] = {name: REAL for names in _COLUMNS.values() for name in names}

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return a result for each predictions zip, and one for the folder's own score files."""
        zips = [file for file in folder.ending(".zip") if "predictions" in file.name]
        results = [ResultFiles(folder.at, (file,), name=file.stem, run=folder.at) for file in zips]
        has_score_files = folder.pick("comparison.npy", "comparison.json", "retrieval_0.npy")
        if has_score_files:
            # A folder such as `test_set_predictions` is named for its split, so the folder above it is the run's.
            run = folder.at.parent if folder.at.name.endswith("_set_predictions") else folder.at
            results.append(ResultFiles(folder.at, folder.matching(TASK_FILE), run=run))
        return results

    def recognizes(self, result: ResultFiles) -> bool:
        """Return whether the content is Sherlock's, since other files can have these names."""
        first = result.predictions[0]
        if not first.name.endswith(".zip"):
            return any(file.name.endswith(".npy") or _ID_TO_SCORE.match(file.head(256)) for file in result.predictions)
        if first.name.endswith("_set_predictions.zip"):
            return True
        with open_zip(first) as archive:
            return any(TASK_FILE.fullmatch(name.rpartition("/")[2]) for name in archive.members)

    def given(self, path: Location, tree: Tree) -> ResultFiles:
        """Return the result in a folder of score files, or in a zip."""
        parts = tree[path].matching(TASK_FILE)
        return ResultFiles(path, parts) if parts else super().given(path, tree)

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the answer keys and instance ids of the split that the result's path names, or of the only split."""
        place = truth_place(result, place)
        splits, named = keys.files_by_split(place, tree), keys.split_named(result.predictions[0].path)
        wanted = [named] if named else list(splits)
        if len(wanted) > 1:
            remedy = "Name the folder or zip validation_set_predictions or test_set_predictions."
            raise Refusal(Cause.AMBIGUOUS_TRUTH, result.folder, f"{place} has the splits {abbreviate(wanted)}", remedy)
        if not wanted or wanted[0] not in splits:
            raise Skipped(Cause.NO_TRUTH, place, f"it has no {''.join(wanted) or '<split>'}_*_answer_key.json", _REMEDY)
        return tuple(splits[wanted[0]])

    def load(self, result: ResultFiles) -> _Loaded:
        """Return the split, the tasks that have an answer key, and an iterator over the predicted tasks.

        The tasks are large, so they are read one at a time.
        """
        split = result.truth[0].name.partition("_")[0]
        truth = {file.stem.removeprefix(f"{split}_"): file for file in result.truth}

        def parts() -> Iterator[tuple[str, Arrays, Floats]]:
            """Yield each predicted task's name, its answer key, and the model's score for each of its instances."""
            for name, source, data in predictions.parts(result.predictions):
                key_file, ids_file = truth.get(f"{name}_answer_key"), truth.get(f"{name}_instance_ids")
                if not key_file or not ids_file:
                    detail = f"{split}_{name}_answer_key.json or {split}_{name}_instance_ids.json is missing"
                    raise Skipped(Cause.NO_TRUTH, result.truth[0].parent.parent, detail, _REMEDY)
                key = keys.load_key(name, key_file, ids_file, result.cache)
                yield name, key, predictions.scores(source, data, int(key["length"]), ids_file)

        keyed_tasks = [name.removesuffix("_answer_key") for name in truth if name.endswith("_answer_key")]
        return _Loaded(split, keyed_tasks, parts())

    def score(self, loaded: _Loaded) -> Scored:
        """Return the scored rows of every predicted task, with the task as their subset.

        Warn about tied scores, and mark the result as partial if it has only some of the retrieval splits.
        """
        split, tasks_with_answer_key, predicted_tasks = loaded
        scorers = {"retrieval": tasks.retrieval, "localization": tasks.localization, "comparison": tasks.comparison}
        # A task's name may end in the number of its split, as in `retrieval_0`.
        tables = {
            name: scorers[name.partition("_")[0]](answer_key, scores) for name, answer_key, scores in predicted_tasks
        }
        labelled = [
            rows.with_columns(id=f"{name}/" + pl.col("id"), subset=pl.lit(name)) for name, rows in tables.items()
        ]
        all_columns = pl.DataFrame(schema=dict(self.columns))  # gives null columns to the tasks without predictions
        rows = pl.concat([all_columns, *labelled], how="diagonal")
        warnings: list[ResultWarning] = []
        scored_splits, all_splits = len(_retrieval_splits(tables)), len(_retrieval_splits(tasks_with_answer_key))
        if is_partial := 0 < scored_splits < all_splits:
            warnings.append(SomeRetrievalSplits(scored_splits, all_splits))
        warnings += tasks.tie_warnings(rows)
        rows = rows.drop(tasks.TIE_BOUNDS, strict=False)  # these columns serve only the warning about ties
        return Scored(rows, f"sherlock-{split}", warnings, partial=is_partial)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return each task's metrics, and the mean over the retrieval splits.

        Single retrieval splits are not shown by default (`headline`), and nor are the human and oracle scores, which do
        not measure the model.
        """
        names = sorted(rows["subset"].unique(), key=lambda name: (len(name), name))
        splits = _retrieval_splits(names)
        groups = {"retrieval": splits} if splits else {}
        groups |= {name: [name] for name in names}
        metrics = []
        for group, subsets in groups.items():
            for column in _COLUMNS[group.partition("_")[0]]:
                is_rank = column in ("im2txt", "txt2im")
                metrics.append(
                    Metric(
                        f"{group}/{column}",
                        [Mean(column, subset) for subset in subsets],
                        scale=1 if is_rank else 100,
                        lower_is_better=is_rank,
                        headline=group not in splits and column not in ("human", "oracle", "oracle_bbox"),
                    )
                )
        return metrics

    def faults(self, submission: Location, truth: Location | None) -> list[str]:
        """Return what the leaderboard would reject in a zip file, or in a folder once it is packed."""
        if submission.is_folder():
            return self.packing(submission, truth, None).faults
        return validation.faults(submission.file(), truth)

    def packing(self, folder: Location, truth: Location | None, zip_name: str | None) -> Packing:
        """Return the files of the submission for a folder of predictions."""
        return validation.packing(folder, truth, zip_name)


def _retrieval_splits(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.startswith("retrieval")]
