"""RefCOCO and OCID-Ref, as the vlm-evaluation harness saves them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar

import msgspec
import polars as pl

from vlm_rescore.analysis.metrics import Mean, Metric
from vlm_rescore.benchmarks.base import FLAG, TEXT, Benchmark, FrameUnknown, Result, Scored
from vlm_rescore.benchmarks.localization import metadata
from vlm_rescore.benchmarks.localization.grading import Graded
from vlm_rescore.benchmarks.localization.predictions import Predictions, load_predictions
from vlm_rescore.errors import Refusal, UsageError
from vlm_rescore.grounding import figures as grounding
from vlm_rescore.grounding.audit import audit
from vlm_rescore.records import Example
from vlm_rescore.storage.formats import decode_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

_RANK_FILE = re.compile(r"results\+rank-?\d+\.json")
_IOU = pl.Float32()


class _Metrics(msgspec.Struct):
    summary: dict[str, object]
    dataset: str = ""


class Localization(Benchmark[Predictions]):
    framed = True
    columns: ClassVar[Mapping[str, pl.DataType]] = {
        "reason": TEXT,
        "aspect": TEXT,
        "hit": FLAG,
        "old_hit": FLAG,
        "iou": _IOU,
        "old_iou": _IOU,
        "image_iou": _IOU,
        **dict.fromkeys(grounding.THRESHOLDS.values(), FLAG),
    }

    def __init__(self, name: str, threshold: float, pooled: str | None = None) -> None:
        self.name, self.threshold, self.pooled = name, threshold, pooled
        self.looks_for = f"{name}/{name}-full/<model id>/results+rank-<n>.json (or {name}-slim)"
        self._layout = re.compile(rf"(.*)/{name}/({name}-(?:full|slim)[^/]*)/([^/]+(?:/[^/]+)?)")

    def find(self, folder: Folder, tree: Tree) -> list[Result]:
        place = folder.files and self._layout.fullmatch(folder.at.path)
        if not place or not (_rank_files(folder) or "metrics.json" in folder.files):
            return []
        above, dataset, model_id = place.groups()
        nested = re.fullmatch(r"(.*)/eval_results(?:/[^/]+){0,3}", above)
        run = Location(folder.at.fs, folder.at.prefix, nested[1]) if nested else None
        published = folder.pick("metrics.json", "metrics_old.json")
        return [
            Result(folder.at, _rank_files(folder), dataset=dataset, published=published, run=run, model_id=model_id)
        ]

    def given(self, path: Location, tree: Tree) -> Result:
        folder = tree[path if path.is_folder() else path.file().parent]
        return (self.find(folder, tree) or [Result(folder.at, _rank_files(folder), dataset=f"{self.name}-full")])[0]

    def truth(self, result: Result, place: Location, tree: Tree) -> tuple[File, ...]:
        folder = tree[place.parent if place.name.endswith(".json") else place]
        full = folder.pick(metadata.V1, metadata.V2)
        if not full:
            raise metadata.missing(folder.at / metadata.V1)
        if "-slim" not in result.dataset:
            return full
        slim = folder.pick(*filter(re.compile(r"metadata-slim-\d+\.json").fullmatch, folder.files))
        if not slim:
            raise metadata.missing(folder.at / "metadata-slim-<n>.json")
        return full + slim

    def derive(self, place: Location, suffix: str) -> tuple[Location, bytes] | None:
        target = place / f"metadata-full-{suffix}.json"
        v1, v2 = (place / metadata.V1).as_file(), target.as_file()
        if v2:
            metadata.full_entries(v1, v2)
            return None
        if not v1:
            raise metadata.missing(place / metadata.V1)
        return target, metadata.build_v2(v1)

    def load(self, result: Result) -> Predictions:
        return load_predictions(result)

    def score(self, loaded: Predictions) -> Scored:
        checked = audit(loaded.answers, loaded.truth.scenes, loaded.reading)
        if loaded.reading.frame is None:
            raise FrameUnknown(loaded.folder, checked)
        graded = Graded(loaded, loaded.reading.frame, self.threshold)
        rows = graded.rows()
        warnings = [*loaded.warnings, *grounding.answer_warnings(rows["reason"]), *graded.clamping(self._groups(rows))]
        return Scored(rows, loaded.dataset, warnings, checked, graded.flips(), graded.examples_json())

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        groups = self._groups(rows)
        bands = [band for band in grounding.ASPECTS if (rows["aspect"] == band).any()]
        return [
            *(Metric(f"accuracy{suffix}", [Mean("hit", subset)], fraction=True) for suffix, subset in groups.items()),
            *grounding.image_metrics(groups, headline=self.threshold),
            *(Metric(band, [Mean("hit", band, by="aspect")], view="aspect", fraction=True) for band in bands),
        ]

    def published(self, result: Result, scored: Scored) -> Mapping[str, object]:
        # The original scripts put their scores in metrics.json, marked "-v2", and moved what it held aside.
        for file in result.published:
            if not (saved := _read_metrics(file)).dataset.endswith("-v2"):
                return saved.summary
        return {}

    def example(self, loaded: Predictions, example_id: str | None) -> Example:
        if loaded.reading.frame is None:
            raise Refusal("unknown frame", loaded.folder, "nothing names its frame", "Record one with `pin`.")
        graded = Graded(loaded, loaded.reading.frame, self.threshold)
        if example_id is None:
            return (graded.flips() or [graded.example(0)])[0]
        if (row := loaded.keys.index_of(example_id)) is None:
            raise UsageError(f"{loaded.folder} has no example {example_id}. Its ids are like {loaded.keys[0]}.")
        return graded.example(row)

    def _groups(self, rows: pl.DataFrame) -> dict[str, str | None]:
        """Each key's suffix, and the subset that it covers."""
        groups = {f"__{subset}": subset for subset in sorted(rows["subset"].unique())}
        return groups | ({f"__{self.pooled}": None} if self.pooled else {})


def _read_metrics(file: File) -> _Metrics:
    """The harness puts `examples`, which is nearly all of the file, last. Then it need not be read."""
    head, examples, _ = file.head(8192).partition(b',\n  "examples": {')
    is_whole = examples and b'\n  "summary"' in head and b'\n  "dataset"' in head
    return decode_json(head + b"}" if is_whole else file.read(), _Metrics, file)


def _rank_files(folder: Folder) -> tuple[File, ...]:
    return folder.pick(*filter(_RANK_FILE.fullmatch, folder.files))
