"""ARCTIC: reconstruction of two hands and an articulated object, scored as poses and as interaction fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

import polars as pl

from vlm_rescore.benchmarks.arctic import assets, metrics, packing, sequences, validation
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.scored import REAL, Scored, rows_of
from vlm_rescore.benchmarks.submissions import Packing
from vlm_rescore.benchmarks.truth_files import truth_place
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.benchmarks import OtherSequences
from vlm_rescore.core.words import abbreviate
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree


class _Loaded(NamedTuple):
    """A checked result, whose sequences have yet to be read."""

    dataset: str
    truth_assets: assets.Assets
    read_sequences: Iterator[sequences.Sequence]
    """An iterator that reads one sequence at a time, to save memory."""
    warnings: list[ResultWarning]


class Arctic(Benchmark[_Loaded]):
    """The ARCTIC benchmark."""

    name = "arctic"
    folder_name = "eval"
    looks_for = "eval/<subject>_<sequence>_<view>/preds/"
    columns: ClassVar[Mapping[str, pl.DataType]] = dict.fromkeys(metrics.KEYS, REAL)
    tolerance = 1e-4  # The official scorer works in 32-bit floats.

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return the result in an `eval` folder whose sequences have `preds/`, with the official scorer's scores."""
        if folder.at.name != self.folder_name:
            return []
        by_sequence = sequences.files_by_sequence(folder, tree)
        if not any("preds" in tree[folder.at / name].folders for name in by_sequence):
            return []
        predicted = [files for files in by_sequence.values() if sequences.tasks_in(files)]
        # A folder with only image features still counts as a result, so that `load` can say why it is skipped.
        kept = predicted or by_sequence.values()
        files = [file for by_key in kept for file in by_key.values()]
        published = tuple(
            file for file in tree[folder.at.parent / "results"].ending(".json") if "agg_metrics" in file.name
        )
        return [ResultFiles(folder.at, tuple(files), published=published, run=folder.at.parent)] if files else []

    def given(self, path: Location, tree: Tree) -> ResultFiles:
        """Return the result in an `eval` folder, or in the folder that holds it."""
        if not path.is_folder():
            raise Refusal(
                Cause.NOT_ONE_RESULT, path.file(), "it is a file", "Name the eval folder. For a zip, use `validate`."
            )
        return super().given(path / "eval" if "eval" in tree[path].folders else path, tree)

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the hand models, the object meshes and the splits."""
        return assets.find(truth_place(result, place), tree)

    def load(self, result: ResultFiles) -> _Loaded:
        """Choose the split to score, check that all of its sequences are there, and prepare to read them one by one.

        A result without predictions or ground truth is skipped. Sequences of other splits get a warning.
        """
        by_sequence: dict[str, dict[str, File]] = {}
        for file in result.predictions:
            sequence_name = file.parent.parent.name  # A file is at <sequence>/<preds|targets|meta_info>/<key>.pt.
            by_sequence.setdefault(sequence_name, {})[file.stem] = file
        if not any(map(sequences.tasks_in, by_sequence.values())):
            detail, remedy = "it has no pred.mano.* or pred.dist.* files", "Extract predictions, and not only features."
            raise Skipped(Cause.NO_PREDICTIONS, result.folder, detail, remedy)
        if not any(map(sequences.has_targets, by_sequence.values())):
            remedy = "Only the leaderboard can score the test split. Make the submission with `pack arctic`."
            raise Skipped(Cause.NO_TRUTH, result.folder, "its sequences have no targets/", remedy)
        truth_assets = assets.Assets(result.truth)
        split, names = _choose_split(result, by_sequence, truth_assets)
        tasks = sequences.tasks_in({key for name in names for key in by_sequence[name]})
        others = sorted(by_sequence.keys() - names)

        read_sequences = (
            sequences.read_sequence(result.folder / name, by_sequence[name], tasks)
            for name in by_sequence
            if name in names
        )
        return _Loaded(
            f"arctic-{split}", truth_assets, read_sequences, [OtherSequences(split, others)] if others else []
        )

    def score(self, loaded: _Loaded) -> Scored:
        """Return a row of metrics for each frame, and a row with the motion deviation for each contact window.

        A contact window is a run of frames in which a hand vertex touches one spot of the object. A frame's subset
        names its tasks, such as `pose+field`, and a window's subset is `contacts`.
        """
        dataset, truth_assets, read_sequences, warnings = loaded
        tables = [pl.DataFrame(schema=dict(self.columns))]
        for sequence in read_sequences:
            frames, windows = metrics.measure(sequence, truth_assets.hands, truth_assets.shape(sequence.object_name))
            # The views of one recording (a take) share their motion, so the take is the cluster.
            name, take = sequence.at.name, sequence.at.name.rpartition("_")[0]
            ids = [f"{name}/{frame}" for frame in range(sequence.length)]
            tables.append(rows_of(ids, "+".join(sequence.tasks), cluster=take, **frames))
            if windows:
                ids = [f"{name}/{window}" for window in windows]
                tables.append(rows_of(ids, "contacts", cluster=take, **{"mdev/h": list(windows.values())}))
        return Scored(pl.concat(tables, how="diagonal").fill_nan(None), dataset, warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the metrics of the tasks that the rows cover."""
        # A frame's subset names its tasks, such as `pose+field`.
        tasks = {task for subset in rows["subset"].unique() for task in subset.split("+")}
        keys = [key for task, task_keys in metrics.BY_TASK.items() if task in tasks for key in task_keys]
        return [Metric(key, [Mean(key)], lower_is_better=not key.startswith("success")) for key in keys]

    def published(self, result: ResultFiles, scored: Scored) -> Mapping[str, object]:
        """Return the scores in the official scorer's `agg_metrics` file for this split."""
        name = f"agg_metrics_{scored.dataset.removeprefix('arctic-')}.json"
        return next((read_json(file, dict[str, object]) for file in result.published if file.name == name), {})

    def faults(self, submission: Location, truth: Location | None) -> list[str]:
        """Return what the leaderboard would reject in a zip file, or in a folder once it is packed."""
        if submission.is_folder():
            return self.packing(submission, truth, None).faults
        return validation.faults(submission.file(), truth)

    def packing(self, folder: Location, truth: Location | None, zip_name: str | None) -> Packing:
        """Return the files of the submission for an `eval` folder."""
        return packing.packing(folder, truth, zip_name)


def _sequences_by_split(protocols: list[str], truth_assets: assets.Assets) -> dict[str, set[str]]:
    """Return the names of the sequences in each split of these protocols, under keys such as `val_p2`.

    A sequence is one camera's view of a take, or recording: `s01_box_use_01_0` is view 0 of `s01/box_use_01`.
    """
    splits: dict[str, set[str]] = {}
    for protocol in protocols:
        views = sequences.VIEWS[protocol]
        for split, takes in truth_assets.splits(protocol).items():
            splits[f"{split}_{protocol}"] = {f"{take.replace('/', '_')}_{view}" for take in takes for view in views}
    return splits


def _choose_split(
    result: ResultFiles, by_sequence: Mapping[str, Mapping[str, File]], truth_assets: assets.Assets
) -> tuple[str, set[str]]:
    """Return the split and protocol to score, such as `val_p2`, and its sequences. The folder may also hold others.

    Refuse a folder that lacks some of that split's sequences, or that has a sequence of no known split.
    """
    protocols = sorted(set(map(sequences.protocol_of, by_sequence)))
    splits = _sequences_by_split(protocols, truth_assets)
    with_targets = {name for name, files in by_sequence.items() if sequences.has_targets(files)}
    published = [file.stem.removeprefix("agg_metrics_") for file in result.published]

    def likelihood(split: str) -> tuple[bool, bool, bool, float]:
        """Rank a split by: it has targets, it has reported scores, it is a validation split, and its coverage."""
        share = len(splits[split] & with_targets) / max(1, len(splits[split]))
        return share > 0, split in published, split.startswith("val"), share

    split = max(splits, key=likelihood)
    unknown = by_sequence.keys() - set().union(*splits.values())
    missing = splits[split] - by_sequence.keys()
    if unknown or missing:
        cause = Cause.UNKNOWN_SEQUENCES if unknown else Cause.MISSING_SEQUENCES
        source = split.replace("_", " split of protocol_")  # `val_p2` becomes `val split of protocol_p2`.
        detail = f"compared with the {source}.json: {abbreviate(sorted(unknown or missing))}"
        raise Refusal(cause, result.folder, detail, "Extract the whole of one split and protocol.")
    return split, splits[split]
