"""ARCTIC: two hands and an articulated object, as motion reconstruction and as interaction fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar

import polars as pl

from vlm_rescore.analysis.metrics import Mean, Metric
from vlm_rescore.benchmarks.arctic import assets, figures, validation
from vlm_rescore.benchmarks.arctic.sequences import NEEDED, SEQUENCE, VIEWS, Sequence, read_sequence
from vlm_rescore.benchmarks.base import REAL, Benchmark, Scored, rows_of, truth_place
from vlm_rescore.errors import Refusal, Skipped, some
from vlm_rescore.results import Result
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

_Loaded = tuple[str, assets.Assets, Iterator[Sequence]]


class Arctic(Benchmark[_Loaded]):
    name = "arctic"
    looks_for = "eval/<subject>_<sequence>_<view>/preds/"
    columns: ClassVar[Mapping[str, pl.DataType]] = dict.fromkeys(figures.KEYS, REAL)
    tolerance = 1e-4  # the official scorer works in 32-bit floats

    def find(self, folder: Folder, tree: Tree) -> list[Result]:
        if folder.at.name != "eval":
            return []
        sequences = [tree[folder.at / name] for name in filter(SEQUENCE.fullmatch, folder.folders)]
        if not any("preds" in sequence.folders for sequence in sequences):
            return []
        files = [
            file
            for sequence in sequences
            for part in ("meta_info", "preds", "targets")
            for file in tree[sequence.at / part].ending(".pt")
            if file.stem in NEEDED
        ]
        published = tuple(
            file for file in tree[folder.at.parent / "results"].ending(".json") if "agg_metrics" in file.name
        )
        return [Result(folder.at, tuple(files), published=published, run=folder.at.parent)] if files else []

    def given(self, path: Location, tree: Tree) -> Result:
        if not path.is_folder():
            raise Refusal(
                "not one result", path.file(), "it is a file", "Name the eval folder. For a zip, use `validate`."
            )
        return super().given(path / "eval" if "eval" in tree[path].folders else path, tree)

    def truth(self, result: Result, place: Location | None, tree: Tree) -> tuple[File, ...]:
        return assets.find(truth_place(result, place), tree)

    def load(self, result: Result) -> _Loaded:
        """The dataset's name, the licensed assets, and each sequence in turn."""
        folders: dict[str, dict[str, File]] = {}
        for file in result.predictions:
            folders.setdefault(file.parent.parent.name, {})[file.stem] = file
        if not any(file.name.startswith("targets.") for file in result.predictions):
            remedy = "Only the leaderboard can score the test split. Check the submission with `validate arctic`."
            raise Skipped("no truth", result.folder, "its sequences have no targets/", remedy)
        licensed = assets.Assets(result.truth)
        protocol = "p2" if all(name.endswith("_0") for name in folders) else "p1"
        splits = {
            split: {f"{name.replace('/', '_')}_{view}" for name in names for view in VIEWS[protocol]}
            for split, names in licensed.splits(protocol).items()
        }
        split = max(splits, key=lambda each: len(splits[each] & folders.keys()))
        for cause, odd in (("unknown", folders.keys() - splits[split]), ("missing", splits[split] - folders.keys())):
            if odd:
                detail = f"against the {split} split of protocol_{protocol}.json: {some(sorted(odd))}"
                raise Refusal(
                    f"{cause} sequences", result.folder, detail, "Extract the whole of one split and protocol."
                )
        stems = {file.stem for file in result.predictions}
        tasks = [
            task
            for task, mark in (("pose", "pred.mano."), ("field", "pred.dist."))
            if any(s.startswith(mark) for s in stems)
        ]
        sequences = (read_sequence(result.folder / name, files, tasks or ["pose"]) for name, files in folders.items())
        return f"arctic-{split}_{protocol}", licensed, sequences

    def score(self, loaded: _Loaded) -> Scored:
        dataset, licensed, sequences = loaded
        tables = [pl.DataFrame(schema=dict(self.columns))]
        for sequence in sequences:
            frames, windows = figures.measure(sequence, licensed.hands, licensed.shape(sequence.object_name))
            # The views of one take share their motion, so the take is the cluster.
            name, take = sequence.at.name, sequence.at.name.rpartition("_")[0]
            ids = [f"{name}/{frame}" for frame in range(sequence.length)]
            tables.append(rows_of(ids, "+".join(sequence.tasks), cluster=take, **frames))
            if windows:
                ids = [f"{name}/{window}" for window in windows]
                tables.append(rows_of(ids, "contacts", cluster=take, **{"mdev/h": list(windows.values())}))
        return Scored(pl.concat(tables, how="diagonal").fill_nan(None), dataset)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        subsets = "+".join(rows["subset"].unique())
        keys = [key for task, keys in figures.BY_TASK.items() if task in subsets for key in keys]
        return [Metric(key, [Mean(key)], lower_is_better=not key.startswith("success")) for key in keys]

    def published(self, result: Result, scored: Scored) -> Mapping[str, object]:
        name = f"agg_metrics_{scored.dataset.removeprefix('arctic-')}.json"
        return next((read_json(file, dict[str, object]) for file in result.published if file.name == name), {})

    def faults(self, submission: Location, truth: Location | None) -> list[str]:
        return validation.faults(submission.file(), truth)
