"""The base of the localization benchmarks. A subclass adds the metrics and columns of its kind of target."""

from __future__ import annotations

import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.localization import drawn, harness_rows, stored_rows
from vlm_rescore.benchmarks.localization.ambiguous import refusal_with_scores
from vlm_rescore.benchmarks.localization.checkpoints import training_run_decoding
from vlm_rescore.benchmarks.localization.grading import Grading, without_undecidable_rows
from vlm_rescore.benchmarks.localization.resolved import ResolvedDecoding
from vlm_rescore.benchmarks.localization.resolver import Unresolved, resolve_decoding
from vlm_rescore.benchmarks.scored import DisagreeingRow, FrameUnknown, LocalizationDetails, Scored
from vlm_rescore.core.arrays import Mask
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.commands import as_flags
from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.errors import Refusal, Skipped, UsageError
from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.decoding import IndistinguishableDecoding
from vlm_rescore.core.words import abbreviate
from vlm_rescore.datasets.examples import ASPECTS
from vlm_rescore.grounding.audit.findings import AuditFindings
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.harnesses.ambiguity import Ambiguous
from vlm_rescore.harnesses.base import Harness
from vlm_rescore.harnesses.dumps.harness import Dumps
from vlm_rescore.harnesses.saved_answers import SavedAnswers
from vlm_rescore.runs.declarations import Declarations, RunFrame, read_declarations
from vlm_rescore.runs.results import Backfill, Metadata, ResultFiles, RunFiles
from vlm_rescore.runs.run_frames import run_frame
from vlm_rescore.stats.metrics import Mean, Metric
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree

_MAX_LABEL_VALUES = 100
"""A field with more distinct values than this is an id or a measurement, and not a label to group rows by."""


class AnswersToGrade(NamedTuple):
    """A loaded result, with its decoding or the reason why it has none."""

    result: ResultFiles
    saved: SavedAnswers
    resolved: ResolvedDecoding | Unresolved


class Localization(Benchmark[AnswersToGrade]):
    """A benchmark that finds and loads results through its harnesses, and grades all of them in one way."""

    kind: TargetKind
    protocol = 3
    tolerance = 1e-6  # published scores may come from a spreadsheet, which keeps fewer digits

    def __init__(
        self, name: str, harnesses: Sequence[Harness], kind: TargetKind, overall: str | None = None, pool: str = ""
    ) -> None:
        """Create a benchmark that reads the files of these harnesses.

        `overall` is the name that metric keys give all subsets together. It may be empty, or None for no such score.
        Results with the same `pool` are compared on the examples that they share.
        """
        self.name = name
        self.has_metadata = any(harness.has_metadata for harness in harnesses)
        self.looks_for = ", or ".join(harness.looks_for for harness in harnesses)
        self._harnesses = harnesses
        self.kind = kind
        self._overall = overall
        self._pool = pool or name

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        if not folder.files:  # Most folders of a tree only hold other folders.
            return []
        return [result for harness in self._harnesses for result in harness.find(folder, tree)]

    def recognizes(self, result: ResultFiles) -> bool:
        return self._harness(result).recognizes(result)

    def knows_by_name(self, file: File, tree: Tree) -> bool:
        """Return whether a file's name and folder show that it belongs to this benchmark."""
        for harness in self._harnesses:
            if isinstance(harness, Dumps):  # a dump may have any name
                continue
            if any(result.has_file(file.real()) and harness.recognizes(result) for result in harness.given(file, tree)):
                return True
        # Otherwise, the file may be part of a result that a search of its whole folder finds.
        return super().knows_by_name(file, tree)

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        return [warning for harness in self._harnesses for warning in harness.warnings_about_unused_files(folder)]

    def given(self, path: Location, tree: Tree) -> ResultFiles:
        """Return the result at a path that the user named, or refuse the path if it has none or several."""
        detail = f"it is not a result of {self.name} (expected {self.looks_for})"
        for harness in self._harnesses:
            results = harness.given(path, tree)
            if len(results) == 1:
                return results[0]
            if results:
                detail = f"it holds several results: {abbreviate([result.name for result in results])}"
                break
        remedy = "Give the path of one file of predictions. If it is a table of answers, do not name a benchmark."
        raise Refusal(Cause.NOT_ONE_RESULT, path, detail, remedy)

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        return self._harness(result).truth(result, place, tree)

    def image_folders(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        return self._harness(result).image_folders(place, tree)

    def metadata(self, place: Location, suffix: str) -> Metadata | None:
        return next((harness.metadata(place, suffix) for harness in self._harnesses if harness.has_metadata), None)

    def run_files(self, result: ResultFiles, tree: Tree) -> RunFiles:
        return self._harness(result).run_files(result, tree, super().run_files(result, tree).configs)

    def backfill(self, result: ResultFiles) -> Backfill | None:
        return self._harness(result).backfill(result)

    def check_choices(self, chosen: Mapping[str, object]) -> None:
        """Accept every flag, since all of them apply to localization."""

    def pool(self, dataset: str) -> str:
        return self._pool

    def protocol_of(self, result: ResultFiles) -> int:
        return self.protocol + self._harness(result).protocol

    def published(self, result: ResultFiles, scored: Scored) -> Mapping[str, object]:
        return scored.published or self._harness(result).published(result)

    def load(self, result: ResultFiles) -> AnswersToGrade:
        """Read a result's answers and resolve their decoding. A file whose answers copy its ground truth is skipped."""
        try:
            saved, declared = self._read(result)
        except Ambiguous as ambiguous:
            raise refusal_with_scores(ambiguous, self._accuracy) from None
        if saved.are_the_truth and not declared.decoding:
            detail = "nearly every answer is a copy of its ground truth, so the file seems to be training data"
            raise Skipped(
                Cause.ANSWERS_ARE_TRUTH, result.predictions[0], detail, "To ignore its folder, use --exclude."
            )
        return AnswersToGrade(result, saved, resolve_decoding(self.kind, saved, declared, result.run_decoding))

    def shared_decoding(self, checkpoints: Sequence[ResultFiles]) -> Decoding | None:
        """Return the decoding that a training run's readable checkpoints suggest together, if there is one."""
        loaded = (catch_refusal(self._read, result) for result in checkpoints)
        readable = (checkpoint for checkpoint in loaded if not isinstance(checkpoint, Refusal))
        return training_run_decoding(self.kind, readable)

    def score(self, loaded: AnswersToGrade) -> Scored:
        """Grade a loaded result, and gather its rows, warnings and findings."""
        grading = without_undecidable_rows(self._grade(loaded))
        saved, resolved = grading.saved, grading.resolved
        rows = stored_rows.rows_of_examples(grading, self.kind_columns(grading))
        findings = resolved.findings.with_further_findings(list(grading.further_findings()))
        warnings = [*resolved.warnings, *saved.warnings, *_warnings_of_guessed_decoding(resolved, findings)]
        is_from_vlm_evaluation = saved.examples.official_boxes is not None  # Only that harness has such boxes.
        # The subsets' row masks are cached with the ground truth, which all results on these examples share.
        subsets = saved.examples.targets.derived.get((self, "subsets"), lambda: self._rows_of_subsets(rows))
        return Scored(
            rows,
            saved.dataset,
            [*warnings, *grading.warnings()],
            localization=_localization_details(grading, findings),
            published=saved.published,
            examples_json=harness_rows.as_json(grading) if is_from_vlm_evaluation else None,
            recomputed=grading.recomputed(),
            # For a model that saw a crop, these are the accuracies with the ground truth clamped to that crop.
            summary_clamped=_accuracies(grading.clamped.hit, subsets) if grading.clamped else None,
            causes={accuracy_key(name): grading.causes(row_mask) for name, row_mask in subsets.items()},
            answers_id=_answers_id(saved, resolved.decoding) if saved.may_be_a_copy else None,
            config=saved.config,
            tags=saved.tags,
            partial=saved.partial,
            mismatch=saved.mismatch,
        )

    @abstractmethod
    def kind_columns(self, grading: Grading) -> dict[str, object]:
        """Return the stored columns that are particular to this kind of target."""

    def example(self, loaded: AnswersToGrade, example_id: str | None) -> DrawnExample:
        """Return the example with this id for drawing, or an informative one if the id is None."""
        if isinstance(loaded.resolved, Unresolved):
            raise loaded.resolved.refusal  # `_grade` would refuse too, but with the audit's findings attached.
        grading = self._grade(loaded)
        result, saved = loaded.result, grading.saved
        row = drawn.most_informative_row(grading) if example_id is None else saved.row_of(example_id)
        if row is None:
            raise UsageError(
                f"{result.folder} has no example with the id {example_id}. Its ids look like {saved.id_of(0)}."
            )
        return drawn.example(grading, row)

    def as_saved(self, result: ResultFiles) -> pl.DataFrame:
        """Return what the store leaves out: each example's whole answer, its id in the file, and labels to group by."""
        saved, _ = self._read(replace(result, with_labels=True))
        ids = saved.examples.table["id"]
        labels = pl.DataFrame([column for column in saved.labels if column.n_unique() <= _MAX_LABEL_VALUES])
        # The file's ids are in `source_ids` if our ids are row numbers, and in `own_ids` if they differ in another way.
        own_ids = pl.Series(saved.own_ids, dtype=pl.String) if saved.own_ids else ids
        source_ids = own_ids if saved.source_ids is None else saved.source_ids
        table = pl.DataFrame({"id": ids, "answer": saved.texts, "source_id": source_ids})
        return table.with_columns(labels=labels.to_struct()) if labels.width else table

    def _read(self, result: ResultFiles) -> tuple[SavedAnswers, Declarations]:
        """Return a result's saved answers, and what flags, pin files and the run's config say about their decoding."""
        harness = self._harness(result)
        saved = harness.load(result)
        # Only for some harnesses does the training run's config or transform file say how the images were resized.
        frame_of_run = run_frame(result) if harness.follows_its_run else RunFrame()
        return saved, read_declarations(result, frame_of_run)

    def _grade(self, loaded: AnswersToGrade) -> Grading:
        """Grade a loaded result, or refuse it if its decoding is unresolved."""
        if isinstance(loaded.resolved, Unresolved):
            raise FrameUnknown(loaded.resolved.refusal, loaded.resolved.findings)
        return Grading(self.kind, loaded.saved, loaded.resolved)

    def _accuracy(self, result: ResultFiles) -> tuple[float, int]:
        """Return a result's accuracy and number of examples, or refuse it, also if the audit rejects its decoding."""
        grading = self._grade(self.load(result))
        if grading.resolved.findings.verdict == "suspect":
            raise Refusal(Cause.UNKNOWN_DECODING, result.predictions[0], "the audit rejects its decoding", "")
        return float(grading.official.hit.mean()), len(grading.official.hit)

    def _harness(self, result: ResultFiles) -> Harness:
        return next(harness for harness in self._harnesses if harness.name == result.source)

    def _rows_of_subsets(self, rows: pl.DataFrame) -> dict[str, Mask]:
        """Return a mask of the rows of each subset, by the name that metric keys give it."""
        return {
            name: (rows["subset"] == subset).to_numpy() if subset else np.ones(rows.height, bool)
            for name, subset in self._subsets(rows).items()
        }

    def _subsets(self, rows: pl.DataFrame) -> dict[str, str | None]:
        """Return each subset by the name that metric keys give it. None stands for all rows.

        `_overall` is the name for all rows together, or None if the benchmark has no such score. That entry comes
        first if its name is empty, and otherwise last.
        """
        subsets: dict[str, str | None] = {name: name for name in sorted(rows["subset"].unique()) if name}
        if self._overall is None:
            return subsets
        if self._overall == "":
            return {"": None, **subsets}
        return {**subsets, self._overall: None}


def aspect_ratio_metrics(rows: pl.DataFrame) -> list[Metric]:
    """Return the accuracy metrics of the bands of aspect ratio that the rows have."""
    present = set(rows["aspect"].unique())
    return [
        Metric(band, [Mean("hit", band, by="aspect")], view="aspect", fraction=True)
        for band in ASPECTS
        if band in present
    ]


def _warnings_of_guessed_decoding(
    resolved: ResolvedDecoding, findings: AuditFindings
) -> list[IndistinguishableDecoding]:
    """Return a warning if the decoding was guessed, and another one fits as well but gives a different accuracy."""
    is_guessed = resolved.decided_by in ("name", "inferred")  # from the model's name, or from its answers
    other = findings.indistinguishable
    if other and is_guessed:
        return [IndistinguishableDecoding(as_flags(other.decoding.choices), other.accuracy)]
    return []


def _localization_details(grading: Grading, findings: AuditFindings) -> LocalizationDetails:
    """Return how the answers were decoded, the examples to draw, and the rows whose reported scores differ."""
    saved = grading.saved
    disagreements = defaultdict(list)
    for row, cause in grading.differences.causes.items():
        disagreements[cause].append(DisagreeingRow(row, is_gain=bool(grading.official.hit[row])))
    return LocalizationDetails(
        grading.resolved,
        findings,
        grading.predictions,
        saved.examples,
        flips=drawn.changed_examples(grading),
        texts=saved.texts,
        schema=saved.schema,
        typical_example=drawn.typical_example(grading),
        disagreements=disagreements,
        cause_details=grading.differences.details,
        several_boxes=grading.kind.count_with_several(saved.answers, grading.decoding.convention),
        corrects_its_file=_corrects_its_file(grading, findings),
    )


def _corrects_its_file(grading: Grading, findings: AuditFindings) -> bool:
    """Return whether the scores saved in a result's file are shown to be wrong, rather than just different from ours.

    The difference must have a known cause and change the number of hits, and our own decoding must be trustworthy.
    """
    known_causes = set(grading.differences.causes.values()) - {"unexplained", "rounding"}
    reported = grading.saved.reported
    if not known_causes or not reported:
        return False
    # Only a standard split prescribes a metric. On its own data, which has no split, a lab may count hits as it likes.
    uses_custom_metric = "other_metric" in known_causes and grading.saved.examples.table["split"].has_nulls()
    if uses_custom_metric or reported.hit.sum() == grading.official.hit.sum():
        return False
    is_declared = grading.resolved.decided_by in ("flag", "pin", "transform", "config")
    return findings.verdict == "confirmed" or (is_declared and findings.verdict != "suspect")


def _accuracies(hits: Mask, subsets: Mapping[str, Mask]) -> dict[str, float]:
    return {accuracy_key(name): float(hits[rows].mean()) for name, rows in subsets.items()}


def _answers_id(saved: SavedAnswers, decoding: Decoding) -> str:
    """Return a hash that is equal for results with the same examples, decoding and answers."""
    content = saved.examples.id, decoding.choices, saved.texts.to_list()
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:24]
