"""The harness that reads dumps, from a result's files to `SavedAnswers`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs

from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.commands import as_flags, score_command
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.decoding import BenchmarkIsClicks
from vlm_rescore.core.warnings.examples import OneShard
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.datasets import image_lookup
from vlm_rescore.datasets.box_formats import BoxFormat
from vlm_rescore.datasets.true_shapes import NOT_SUPPORTED
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.boxes import Boxes
from vlm_rescore.grounding.conventions import ANY_SYNTAX
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import ListKind
from vlm_rescore.grounding.model_names import family_mentioned_in
from vlm_rescore.harnesses.ambiguity import Ambiguous
from vlm_rescore.harnesses.answered import answered_examples
from vlm_rescore.harnesses.base import Harness
from vlm_rescore.harnesses.dumps import evaluations, field_names, finding, reported, shard_names, truth_files
from vlm_rescore.harnesses.dumps.examples import declared_format, examples_of
from vlm_rescore.harnesses.dumps.field_samples import field_samples, values_at
from vlm_rescore.harnesses.dumps.grouping import DumpGroup
from vlm_rescore.harnesses.dumps.recognition import read_schema
from vlm_rescore.harnesses.dumps.result_schema import chosen_columns, schema_of
from vlm_rescore.harnesses.dumps.roles import list_field_names
from vlm_rescore.harnesses.dumps.rows import DumpRows, one_row_for_each_sample, read_dump_rows
from vlm_rescore.harnesses.saved_answers import ListedPredictions, ReportedScores, SavedAnswers, ScriptPredictions
from vlm_rescore.runs.declarations import DecodingHints
from vlm_rescore.runs.dump_schema import DumpSchema, Role
from vlm_rescore.runs.results import ResultFiles, RunFiles, Where
from vlm_rescore.runs.transforms import TRANSFORM_FILE
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Folder, Tree
from vlm_rescore.storage.user_tables.table import LIST_NAME, ROW_KEY
from vlm_rescore.storage.user_tables.text_columns import as_text


class Dumps(Harness):
    """Reads the dumps that hold one kind of target."""

    name = finding.SOURCE
    protocol = 2

    def __init__(self, kind: TargetKind) -> None:
        """Create a reader of dumps with this kind of target. `kind.is_spatial` is false only for time spans."""
        self._kind = kind
        self._truth_column = "box" if kind.is_spatial else "span"
        self.follows_its_run = kind.is_spatial  # A run's config may declare how its images were cropped or padded.
        self.looks_for = f"tables with a model's {kind.words.several} and their ground truth"

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return nothing, because dumps are recognized by their content and not by their names. See `finding`."""
        return []

    def given(self, path: Location, tree: Tree) -> list[ResultFiles]:
        """Return the dumps in a folder, or a single file as a result of its own."""
        if path.is_folder():
            return finding.find_dumps(finding.candidates_in(tree[path], tree), tree.memory).results
        return [replace(finding.as_result(DumpGroup((path.file(),), None)), is_one_file=True)]

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the files that may hold the dump's ground truth or its images' sizes.

        `place` is the path given with `--truth`. If it names a file, the files beside the dump are left out.
        """
        provided = image_lookup.annotation_files(place, tree, of_refcoco=True)
        # Paths are compared as plain `Location`s, because a `File` never equals one.
        provided_locations = (Location(file.fs, file.prefix, file.path) for file in provided)
        if place and place in provided_locations:
            return provided
        beside = result.truth
        if result.is_one_file and not beside and not schema_of(result).has("ground truth"):
            beside = finding.truth_files_beside(result.predictions[0], tree)
        return tuple(dict.fromkeys((*beside, *provided)))

    def image_folders(self, place: Location | None, tree: Tree) -> tuple[Location, ...]:
        return image_lookup.image_folders(place, tree)

    def run_files(self, result: ResultFiles, tree: Tree, configs: tuple[File, ...]) -> RunFiles:
        return replace(super().run_files(result, tree, configs), transform=tree[result.folder].input(TRANSFORM_FILE))

    def load(self, result: ResultFiles) -> SavedAnswers:
        """Read a dump's answers, its ground truth, and whatever predictions and scores its script saved."""
        rows, schema, warnings = self._read(result)
        example_rows, truth = examples_of(rows, schema, result)
        texts = _as_replies(rows.values["answer" if "answer" in rows.values else "prediction"])
        hints = _decoding_hints(rows, result)
        if not self._kind.is_spatial:  # A model's usual decoding is about images, and does not apply to time spans.
            hints = replace(hints, model=None)
        # `scored_rows` are the positions in `rows` that remain without repeats and rows whose target is unknown.
        saved, scored_rows = answered_examples(example_rows, truth, texts, hints, result, self._kind.benchmark)

        # If the rows are a whole standard split, no shard is missing, whatever the files' names suggest.
        is_whole_split = saved.examples.split and not saved.partial
        if not is_whole_split:
            warnings += _check_shards(result)
        # ScreenSpot and OSWorld officially score clicks, so scoring them in another way gets a warning.
        is_screenspot_or_osworld = truth.screens or schema.is_osworld
        if is_screenspot_or_osworld and not example_rows.are_clicks:
            warnings.append(BenchmarkIsClicks(benchmark="points", file=str(result.predictions[0])))

        saved = _with_script_predictions(saved, rows, scored_rows, schema, truth.format, example_rows.list_kind)
        saved = self._with_reported_scores(saved, rows, scored_rows, result)
        labels = _label_columns(rows, schema) if result.with_labels else pl.DataFrame()
        truth_as_written = example_rows.shapes
        answers_equal_truth = truth_as_written is not None and self._are_the_truth(
            saved.answers, truth_as_written.numbers[:, scored_rows]
        )
        return replace(
            saved,
            schema=schema,
            labels=labels[scored_rows] if labels.width else labels,
            are_the_truth=answers_equal_truth,
            partial=saved.partial or any(warning.makes_result_partial for warning in warnings),
            warnings=[*warnings, *saved.warnings],
        )

    def _with_reported_scores(
        self, saved: SavedAnswers, rows: DumpRows, scored_rows: Indices, result: ResultFiles
    ) -> SavedAnswers:
        """Return `saved` with the dump's own scores: those of each row, their mean, and the accuracy that it states.

        `scored_rows` are the positions in `rows` of the examples of `saved`. The mean is taken over all of `rows`.
        """
        ious = rows.values.get("iou") if self._kind.words.overlap == "IoU" else None
        row_scores = reported.reported_scores(rows.values.get("correct"), ious, self._kind.threshold)
        # The accuracy that a file states is that of all its rows. It does not apply if `where` selects one
        # evaluation, or `turn` one of several answers to each example.
        is_selection = bool(result.where) or result.turn is not None
        stated_accuracy = None if is_selection else _overall_score(rows, row_scores)
        return replace(
            saved,
            reported=row_scores and row_scores.of_rows(scored_rows),
            recomputed={"accuracy": float(row_scores.hit.mean())} if row_scores else {},
            published={} if stated_accuracy is None else {"accuracy": stated_accuracy},
        )

    def _read(self, result: ResultFiles) -> tuple[DumpRows, DumpSchema, list[ResultWarning]]:
        """Return the rows of the one evaluation that `result` stands for, joined to any separate ground truth."""
        schema = self._checked_schema(result)
        # A separate table is always joined, but annotations in COCO's format only if the dump has no ground truth.
        is_joined = bool(result.truth) and bool(truth_files.truth_tables(result) or not schema.has("ground truth"))
        rows = read_dump_rows(result.predictions, schema, all_columns=is_joined or result.with_labels)
        rows = evaluations.selected(rows, result.where)
        selections = evaluations.evaluations_in(rows, [field.name for field in schema.evaluation_fields])
        if len(selections) > 1:
            raise _several_evaluations_refusal(result, selections)
        warnings: Sequence[ResultWarning] = ()
        if is_joined:
            chosen = truth_files.columns_of_truth_file(chosen_columns(result), schema.field_names)
            rows, schema, warnings = truth_files.with_truth_file(rows, schema, result, chosen)
        # `screens` marks rows that seem to come from ScreenSpot, whose ground truth ships with this package.
        if not (schema.has("ground truth") or schema.screens):
            fields = list_field_names(schema.field_names)
            detail = f"it has answers, but no field holds ground-truth boxes or spans. Its fields are: {fields}"
            flag = f"--column {self._truth_column}=FIELD"
            remedy = f"{image_lookup.PROVIDE_TARGETS} If a field has the ground truth, add {flag}"
            raise Skipped(Cause.NO_TRUTH, result.predictions[0], detail, remedy)
        return one_row_for_each_sample(rows, schema), schema, list(warnings)

    def _checked_schema(self, result: ResultFiles) -> DumpSchema:
        """Return the dump's schema, set to the kind of target that this reader scores.

        A dump is refused if its ground truth is of an unsupported kind (such as masks), if its fields are ambiguous, if
        it has no answers, or if its answers are points and this reader scores boxes.
        """
        schema, file = self._schema_for_images_or_spans(result), result.predictions[0]
        # The dump's own unsupported targets do not matter if the ground truth comes from a separate file.
        uses_truth_file = bool(result.truth) and not schema.has("ground truth")
        if schema.unsupported and not uses_truth_file:
            raise Skipped(Cause.UNSUPPORTED_TARGET, file, schema.unsupported, NOT_SUPPORTED)
        if schema.ties:  # Several fields could have the same role.
            raise self._tie_refusal(result, *schema.ties[0])
        if not schema.has_answers:
            raise _no_answers_refusal(file)
        # On images, the reader's kind (box, set of boxes or point) overrides the inferred one, except on point answers.
        overrides_inferred_kind = self._kind.is_spatial and schema.kind != self._kind.name
        if overrides_inferred_kind and _holds_points(file, schema):
            remedy = f"Score them with: {score_command('points', str(file))}"
            raise Refusal(Cause.ANSWERS_ARE_POINTS, file, "its answers are points, and not boxes", remedy)
        return structs.replace(schema, kind=self._kind.name)

    def _schema_for_images_or_spans(self, result: ResultFiles) -> DumpSchema:
        """Return the dump's schema, read as time spans if this reader scores those. Other readers refuse time spans."""
        schema, file = schema_of(result), result.predictions[0]
        file_kind = KINDS[schema.kind]
        # Time spans are the only kind of target that is not spatial.
        file_has_spans, scores_spans = not file_kind.is_spatial, not self._kind.is_spatial
        if scores_spans and not file_has_spans:  # Spans look like points, so the file is read again as spans.
            return schema_of(result, as_spans=True)
        if file_has_spans and not scores_spans:
            detail = f"it holds {file_kind.words.several}, and not {self._kind.words.several}"
            remedy = f"Score them with: {score_command(file_kind.benchmark, str(file))}"
            raise Refusal(Cause.WRONG_COLUMNS, file, detail, remedy)
        return schema

    def _tie_refusal(self, result: ResultFiles, role: Role, tied: Sequence[str]) -> Ambiguous:
        """Return the refusal for a role that several fields could have. Each of those fields is an option."""
        column = self._truth_column if role == "ground truth" else "model_output"
        options = {}
        for name in tied:
            chosen = {**result.chosen, "columns": {**chosen_columns(result), column: name}}
            options[as_flags({"column": f"{column}={name}"})] = replace(result, chosen=chosen)
        detail = f"{abbreviate(tied, 8)} could each hold the {role}"
        remedy = "Choose one by giving --column to `score` or to `pin`."
        return Ambiguous(Cause.WRONG_COLUMNS, result.predictions[0], detail, remedy, options, kind=Skipped)

    def _are_the_truth(self, answers: Answers, truth: Boxes) -> bool:
        """Return whether at least 90% of the answers equal their ground truth, which marks training data."""
        predicted = self._kind.parse(answers, ANY_SYNTAX).numbers
        # Ground truth with no number above 1.5 is taken to be in fractions.
        are_fractions = np.nanmax(truth, initial=0) <= 1.5
        tolerance = 1e-6 if are_fractions else 0.501  # Other units may have been rounded to whole numbers.
        # Points are compared with the centre of their target. Other kinds keep their numbers as they are.
        predicted, truth = self._kind.numbers_to_compare(predicted), self._kind.numbers_to_compare(truth)
        return bool(np.mean(np.abs(predicted - truth).max(axis=0) <= tolerance) >= 0.9)


def _as_replies(values: Sequence[Any]) -> list[str]:
    """Return a column of answers as text, with an empty text for a missing one."""
    return list(values) if set(map(type, values)) == {str} else as_text(values).fill_null("").to_list()


def _several_evaluations_refusal(result: ResultFiles, selections: Sequence[Where]) -> Ambiguous:
    """Return the refusal for a file with several evaluations. The `--where` flags for each one are an option."""
    options = {}
    for where in selections:
        flags = " ".join(as_flags({"where": "=".join(pair)}) for pair in where)
        options[flags] = replace(result, where=result.where + where)
    detail = f"it holds {len(selections)} evaluations"
    remedy = "Choose one with --where, or score them all with `run`."
    return Ambiguous(Cause.NOT_ONE_RESULT, result.predictions[0], detail, remedy, options)


def _with_script_predictions(
    saved: SavedAnswers,
    rows: DumpRows,
    scored_rows: Indices,
    schema: DumpSchema,
    truth_format: BoxFormat,
    list_kind: ListKind | None,
) -> SavedAnswers:
    """Return `saved` with any predictions that the script saved. They are the answers if the dump has no text.

    `scored_rows` are the positions in `rows` of the examples of `saved`. `list_kind` is None unless each example has a
    list of boxes or spans.
    """
    field = schema.get("prediction")
    if field is None or "prediction" not in rows.values:
        return saved
    numbers, listed = _saved_predictions(rows.values["prediction"], scored_rows, list_kind)
    order = declared_format(field).order
    predictions = ScriptPredictions(
        field.name, numbers, order, truth_format, follow_stages=schema.has_stages, listed=listed
    )
    saved = replace(saved, script_predictions=predictions)
    return saved if "answer" in rows.values else saved.with_predictions_as_answers()


def _saved_predictions(
    values: Sequence[Any], rows: Indices, list_kind: ListKind | None
) -> tuple[Boxes, ListedPredictions | None]:
    """Return one predicted box or point for each of `rows` and, for sets and spans, the whole lists."""
    if list_kind is None:
        return reported.predicted_numbers(values)[:, rows], None
    texts = reported.listed_predictions(values).gather(rows)
    listed = ListedPredictions(list_kind, texts, Answers(texts.to_list()))
    return list_kind.parse(listed.answers, ANY_SYNTAX).numbers, listed


def _no_answers_refusal(file: File) -> Refusal:
    """Return the refusal for a file without answers, saying what it holds instead."""
    _, table = read_schema(file, chosen={})
    fields = field_samples(table.columns)
    if not table.lines:
        return Refusal(Cause.NO_ROWS, file, "it has no rows", "Save the answers again.")
    prose = [field for field in fields if field.holds_prose and field.has_word_in(field_names.MAYBE_MODEL)]
    detail = f"no field holds a model's boxes, points or spans. Its fields are: {list_field_names(fields)}"
    if prose:
        detail = (
            f"it holds captions or other text, and no boxes or points: {prose[0].name} is {prose[0].texts[0][:60]!r}"
        )
    return Refusal(Cause.NO_COORDINATES, file, detail, "If a field has the answers, add --column model_output=FIELD")


def _holds_points(file: File, schema: DumpSchema) -> bool:
    """Return whether the answers in the file's first rows are mostly points."""
    answer = schema.get("answer") or schema.get("prediction")
    _, first_rows = read_schema(file, chosen={})
    fields = field_samples(first_rows.columns)
    return any(field.holds_points for field in fields if answer and field.paths == answer.paths)


def _check_shards(result: ResultFiles) -> list[ResultWarning]:
    """Refuse a result that lacks a shard. If the user named a single shard, only return a warning."""
    if result.is_one_file:
        shard = shard_names.named_shard(result.predictions[0].name)
        return [OneShard()] if shard and shard.total != 1 else []
    if missing := result.missing_shards:
        detail = f"it lacks {count(len(missing), 'shard')}: {abbreviate(missing)}"
        remedy = (
            "If the evaluation is still running, the next run will pick it up. Otherwise restore it, or evaluate again."
        )
        raise Refusal(Cause.MISSING_SHARD, result.folder / result.name, detail, remedy)
    return []


def _overall_score(rows: DumpRows, scores: ReportedScores | None) -> float | None:
    """Return the mean of the accuracies that the files report, weighted by rows, or None if one reports none.

    `rows.headings` holds each file's top-level values, and `scores` the per-row scores that the files report.
    """
    total = 0.0
    for position, heading in enumerate(rows.headings):
        is_in_file = rows.origins.file_of_row == position
        declared = reported.overall_score(heading, scores.hit[is_in_file] if scores else None)
        if declared is None:
            return None
        total += declared * int(is_in_file.sum())
    return total / len(rows)


def _decoding_hints(rows: DumpRows, result: ResultFiles) -> DecodingHints:
    """Return the model that the dump names, if any, and the refusal to raise if its decoding stays unknown.

    The model's name is looked for in the file's top-level values, then in fields whose first and last rows agree,
    and then in the file's path.
    """
    declared = [value for key, value in rows.headings[0].items() if "model" in field_names.words_of(key)]
    for name, values in rows.others.items():
        # A model may be named by the JSON keys that lead to the rows, or by a field such as `model` or `checkpoint`.
        may_name_model = name == LIST_NAME or field_names.words_of(name) & field_names.NAMES_A_MODEL
        if may_name_model and values[0] == values[-1]:
            declared.append(values[0])
    file = result.predictions[0]
    nearest_path_parts = reversed(file.path.split("/")[-4:])
    named = family_mentioned_in([*(name for name in declared if isinstance(name, str)), *nearest_path_parts])
    detail = "no flag, pin or model name says how its coordinates are written, and the answers do not show it"
    undecided = Skipped(Cause.UNKNOWN_DECODING, file, detail, "Give --answers to `score` or to `pin`.")
    return DecodingHints(model=named, refusal_if_unresolved=undecided)


def _label_columns(rows: DumpRows, schema: DumpSchema) -> pl.DataFrame:
    """Return, as text, the fields by which a user may want to group the examples."""
    grouping = ("element", "subset", "split", "dataset", "group")
    used = {field.paths for role, field in schema.roles if role not in grouping}
    fields = [field for field in field_samples(rows.others) if field.paths not in used and field.is_scalar]
    columns = (as_text(values_at(rows.others, field.paths)).alias(field.name) for field in fields)
    return pl.DataFrame([column for column in columns if column.name not in (LIST_NAME, ROW_KEY)])
