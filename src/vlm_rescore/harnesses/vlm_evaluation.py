"""TRI-ML's vlm-evaluation harness. A result is a folder of rank files, and its ground truth is the metadata."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import MisplacedRankFiles
from vlm_rescore.datasets import metadata, metadata_v2
from vlm_rescore.grounding.box_answers import trim
from vlm_rescore.grounding.conventions import STRICT
from vlm_rescore.harnesses.base import Harness
from vlm_rescore.harnesses.rank_files import merge
from vlm_rescore.harnesses.saved_answers import HarnessBoxes, SavedAnswers, as_answers
from vlm_rescore.runs.declarations import DecodingHints
from vlm_rescore.runs.pins import pins_above
from vlm_rescore.runs.results import Backfill, Metadata, ResultFiles, RunFiles
from vlm_rescore.runs.run_frames import experiment_tags, transform_to_backfill
from vlm_rescore.runs.transforms import TRANSFORM_FILE
from vlm_rescore.storage.formats import decode_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

_RANK_FILE = re.compile(r"results\+rank-?\d+\.json")
_SLIM_FILE = re.compile(r"metadata-slim-\d+\.json")
_ONE_EVALUATION_HOURS = 1
"""The ranks of one evaluation have equal shares of the work, and finish within minutes of each other."""


class _Metrics(msgspec.Struct):
    summary: dict[str, object]
    dataset: str = ""


class VlmEvaluation(Harness):
    """Reads the results for one family of datasets, which is `refcoco` or `ocid-ref`."""

    name = "vlm-evaluation"
    has_metadata = True
    follows_its_run = True

    def __init__(self, family: str) -> None:
        """Look for the results on one family of datasets, which is `refcoco` or `ocid-ref`."""
        self.family = family
        self.looks_for = f"{family}/{family}-full/<model id>/results+rank-<n>.json (or {family}-slim)"
        # The groups are the path above the family's folder, the dataset, and the model id, which may hold one slash.
        self._layout = re.compile(rf"(?s)(.*)/{family}/({family}-(?:full|slim)[^/]*)/([^/]+(?:/[^/]+)?)")

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return the result in a folder whose path ends in `<family>/<dataset>/<model id>`, if it holds one."""
        layout_match = self._layout.fullmatch(folder.at.path) if f"/{self.family}/" in folder.at.path else None
        if layout_match is None or not (folder.matching(_RANK_FILE) or "metrics.json" in folder.files):
            return []
        above, dataset, model_id = layout_match.groups()
        # The run's folder is the one that holds `eval_results`, which may be up to four folders above the family's.
        run_match = re.fullmatch(r"(?s)(.*)/eval_results(?:/[^/]+){0,4}", above)
        return [
            replace(
                self._rank_files_in(folder, dataset),
                published=folder.pick("metrics.json", "metrics_old.json"),
                run=folder.at.with_path(run_match[1]) if run_match else None,
                model_id=model_id,
            )
        ]

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Warn of unused rank files if the dataset family is in the name of their folder or of the two above it."""
        nearest_folders = "/".join(folder.at.path.lower().split("/")[-3:])
        if self.family in nearest_folders and folder.matching(_RANK_FILE):
            return [MisplacedRankFiles(str(folder.at), self.looks_for)]
        return []

    def given(self, path: Location, tree: Tree) -> list[ResultFiles]:
        """Return the result that a user means by naming its folder, one of its rank files or its metrics file."""
        if path.is_folder():
            folder = tree[path]
        elif _RANK_FILE.fullmatch(path.file().name) or path.name.startswith("metrics"):
            folder = tree[path.parent]
        else:
            return []
        results = self.find(folder, tree)
        if not results and folder.matching(_RANK_FILE):
            # The rank files were copied out of the harness's layout, so the full dataset is assumed.
            return [self._rank_files_in(folder, f"{self.family}-full")]
        return results

    def _rank_files_in(self, folder: Folder, dataset: str) -> ResultFiles:
        return ResultFiles(
            folder.at, folder.matching(_RANK_FILE), dataset=dataset, source=self.name, needs_metadata=True
        )

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the metadata files in `place`. A result on a slim dataset (a subset) also needs the slim ones."""
        if place is None:
            remedy = "Give --dataset-root: the folder that holds datasets/."
            raise Refusal(Cause.NO_DATASET_ROOT, result.folder, f"{self.name}'s results need its metadata", remedy)
        folder = tree[_metadata_folder(place)]
        full = folder.inputs(metadata.V1, metadata.V2)
        if not full:
            raise metadata.missing(folder.at / metadata.V1)
        if "-slim" not in result.dataset:
            return full
        slim = folder.matching(_SLIM_FILE)
        if not slim:
            raise metadata.missing(folder.at / "metadata-slim-<n>.json")
        return full + slim

    def metadata(self, place: Location, suffix: str) -> Metadata:
        return metadata_v2.bring_up_to_date(_metadata_folder(place), suffix)

    def run_files(self, result: ResultFiles, tree: Tree, configs: tuple[File, ...]) -> RunFiles:
        return RunFiles(configs, tree[result.folder].input(TRANSFORM_FILE), pins=pins_above(result, tree))

    def backfill(self, result: ResultFiles) -> Backfill:
        return transform_to_backfill(result)

    def load(self, result: ResultFiles) -> SavedAnswers:
        """Merge a result's rank files, and recompute the boxes that the harness scored with its strict parser."""
        merged = merge(result)
        index, answers = merged.index, as_answers(merged.answers)
        dataset = result.dataset
        is_full_dataset = index.file.name in (metadata.V1, metadata.V2)
        if not is_full_dataset:
            # Subsets of different sizes are different datasets: metadata-slim-1024.json gives `refcoco-slim-1024`.
            dataset = dataset.partition("-slim")[0] + index.file.stem.removeprefix("metadata")
        harness_predictions = trim(answers.parsed(STRICT).numbers, STRICT)
        return SavedAnswers(
            dataset=dataset,
            examples=index.examples,
            texts=merged.answers,
            answers=answers,
            hints=DecodingHints(prescribed_convention=STRICT),
            harness_boxes=HarnessBoxes(harness_predictions, index.boxes),
            own_ids=merged.own_ids,
            ambiguous_rows=merged.ambiguous_rows,
            tags=experiment_tags(result),
            warnings=merged.warnings,
            mismatch=_mismatch_if_written_far_apart(result),
        )

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        """Return the scores that the harness itself reported, or none if no metrics file has them."""
        # A dataset name that ends in "-v2" marks corrected scores. The harness's own may then be in metrics_old.json.
        for file in result.published:
            saved = _read_metrics(file)
            if not saved.dataset.endswith("-v2"):
                return saved.summary
        return {}


def _metadata_folder(place: Location) -> Location:
    """Return the folder of the metadata, given that folder or a file in it."""
    return place.parent if place.name.endswith(".json") else place


def _mismatch_if_written_far_apart(result: ResultFiles) -> Refusal | None:
    """Return a refusal if the rank files were written too far apart in time to be from one evaluation."""
    oldest = min(result.predictions, key=lambda file: file.modified)
    newest = max(result.predictions, key=lambda file: file.modified)
    hours = (newest.modified - oldest.modified) / 3600
    if hours < _ONE_EVALUATION_HOURS:
        return None
    detail = f"{newest.name} was written {hours:,.0f} hours after {oldest.name}"
    remedy = "Evaluate again into an empty folder. If the files do belong together, `touch` them."
    return Refusal(Cause.TWO_EVALUATIONS, result.folder, detail, remedy)


def _read_metrics(file: File) -> _Metrics:
    """Read the summary in a `metrics.json`. Its `examples`, which come last and fill the file, are skipped."""
    # Only the first 8 KiB are parsed if the summary and the dataset come before `examples` there.
    head, start_of_examples, _ = file.ends()[:8192].partition(b',\n  "examples": {')
    head_is_enough = start_of_examples and b'\n  "summary"' in head and b'\n  "dataset"' in head
    return decode_json(head + b"}" if head_is_enough else file.read(), _Metrics, file)
