"""Read VLMEvalKit's RefCOCO predictions, in each of the formats that it saves."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import STILL_WRITTEN, Refusal
from vlm_rescore.core.metric_keys import accuracy_key
from vlm_rescore.core.warnings.base import BatchWarning
from vlm_rescore.core.warnings.discovery import PickleNotLoaded
from vlm_rescore.datasets import splits
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.boxes import Boxes, is_box
from vlm_rescore.harnesses import logs
from vlm_rescore.harnesses.base import Harness
from vlm_rescore.harnesses.saved_answers import HarnessBoxes, LoggedRows, SavedAnswers, as_answers
from vlm_rescore.runs import models
from vlm_rescore.runs.results import ResultFiles, RunFiles
from vlm_rescore.storage.concurrency import catch_refusal
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File
from vlm_rescore.storage.tree import Folder, Tree
from vlm_rescore.storage.user_tables.text_columns import LINE, read_table

_PREDICTIONS = re.compile(r"(?s)(?!metrics_|\.|~\$)(.+)_RefCOCO\.(?i:xlsx|tsv|csv|json)")
EVALUATION_FOLDER = re.compile(r"T\d{8}.*")
_NUMBER = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?"
_BOX = r"\[\s*" + r"(?:\s*,\s*|\s+)".join([f"({_NUMBER})"] * 4) + r"\s*\]"
_ANY_BRACKETS: syntax.Syntax = "other brackets"
"""The syntax of four numbers in brackets of any kind, square ones included."""


class _SplitScore(NamedTuple):
    """The accuracy and the number of rows that the harness reports for one split."""

    split: str
    percent: float | None
    rows: float | None


class _Status(msgspec.Struct):
    """The parts of `status.json` that we use."""

    argv: list[str] = []
    api_mode: bool = False


class VlmEvalKit(Harness):
    """VLMEvalKit's RefCOCO dataset."""

    name = "vlmevalkit"
    protocol = 1
    looks_for = "<model>_RefCOCO.xlsx"

    def find(self, folder: Folder, tree: Tree) -> list[ResultFiles]:
        """Return a result for each predictions file, except for copies of the files in an evaluation's folder."""
        files = [file for name, file in folder.files.items() if "_RefCOCO." in name and _PREDICTIONS.fullmatch(name)]
        results = []
        for file in files:
            if is_copy_of_evaluation_file(file, folder, tree):
                continue
            model = file.stem.removesuffix("_RefCOCO")
            results.append(
                ResultFiles(
                    folder.at,
                    (file,),
                    name=file.name if len(files) > 1 else "RefCOCO",
                    dataset="RefCOCO",
                    source=self.name,
                    published=folder.pick(f"{model}_RefCOCO_acc.csv", f"{model}_RefCOCO_acc.json")[:1],
                    run=folder.at.parent if EVALUATION_FOLDER.fullmatch(folder.at.name) else folder.at,
                    model_id=model,
                )
            )
        return results

    def recognizes(self, result: ResultFiles) -> bool:
        """Return whether the file is VLMEvalKit's, since a lab's own dump may have the same name."""
        file = result.predictions[0]
        if file.name.lower().endswith(".xlsx") or EVALUATION_FOLDER.fullmatch(file.parent.name):
            return True
        head = file.head(2**13).lower()
        if not head:  # An empty file has only its name to go by. It is refused when it is loaded.
            return True
        return all(column in head for column in (b"index", b"question", b"prediction"))

    def warnings_about_unused_files(self, folder: Folder) -> list[BatchWarning]:
        """Return a warning for each pickled predictions file, which we do not load."""
        return [PickleNotLoaded(str(file)) for file in folder.ending("_RefCOCO.pkl")]

    def run_files(self, result: ResultFiles, tree: Tree, configs: tuple[File, ...]) -> RunFiles:
        """Return the run's files, with `status.json` as its log."""
        return replace(super().run_files(result, tree, configs), log=tree[result.folder].input("status.json"))

    def load(self, result: ResultFiles) -> SavedAnswers:
        """Read the predictions, match them to the standard splits, and recompute the boxes that the harness scored."""
        file = result.predictions[0]
        rows, warnings = logs.drop_repeats(_read_rows(file), result)
        _check_complete(rows, result)
        truth = syntax.first_boxes(rows["target"].to_list(), _ANY_BRACKETS)
        logged = logs.find_examples(rows, truth, result)
        all_boxes = HarnessBoxes(_harness_boxes(rows["answer"]), truth)
        example_rows = rows.filter(logged.is_example)
        return SavedAnswers(
            dataset=result.dataset,
            examples=logged.examples,
            labels=example_rows.select(pl.col("^category$")),
            texts=example_rows["answer"],
            answers=as_answers(example_rows["answer"]),
            hints=models.from_vlmevalkit(result.model_id, file, is_served=is_served(result)),
            harness_boxes=all_boxes.of_rows(logged.is_example),
            logged_rows=LoggedRows(rows["subset"], all_boxes),
            config={"model": result.model_id},
            may_be_a_copy=True,  # The harness can reuse the answers of an earlier evaluation.
            partial=logged.is_partial,
            warnings=[*warnings, *logged.warnings],
        )

    def published(self, result: ResultFiles) -> Mapping[str, object]:
        """Return the accuracy that the harness reports for each split."""
        scores = _reported_scores(result)
        return {accuracy_key(score.split): score.percent / 100 for score in scores if score.percent is not None}


def is_copy_of_evaluation_file(file: File, folder: Folder, tree: Tree) -> bool:
    """Return whether a file in a model's folder is a link to, or a copy of, a file in one of its evaluations."""
    evaluations = (tree[folder.at / name] for name in folder.folders if EVALUATION_FOLDER.fullmatch(name))
    return any(original.size == file.size for evaluation in evaluations for original in evaluation.pick(file.name))


def is_served(result: ResultFiles) -> bool:
    """Return whether the model ran behind a server, which resizes images by limits of its own."""
    status = read_json(result.run_files.log, _Status) if result.run_files.log else _Status()
    return status.api_mode or any(argument.startswith("--base-url") for argument in status.argv)


def _read_rows(file: File) -> pl.DataFrame:
    """Return the file's rows under our column names. Refuse an empty file, or a row that has no ground truth box.

    The file's `answer` is the ground truth and becomes `target`. Its `prediction` is the model's text and becomes
    `answer`. A row's `subset` comes from `split`, or else `category`, or else `index` without its final number.
    """
    required = ["index", "question", "answer", "prediction"]
    table = read_table(file, numbers=[], texts=required, optional=["split", "category"])
    has_box = is_box(syntax.first_boxes(table["answer"].fill_null("").to_list(), _ANY_BRACKETS))
    if table.is_empty() or not has_box.all():
        line = table[LINE].filter(~has_box)[0] if table.height else 1
        detail = f"line {line} has no ground truth box in the column `answer`"
        raise Refusal(Cause.UNEXPECTED_CONTENT, file, detail, "Restore the file.")

    split_in_the_index = table["index"].str.replace(r"_\d+$", "")
    split_names = next((table[column] for column in ("split", "category") if column in table), split_in_the_index)
    split_names = split_names.fill_null("")
    subsets = {name: splits.split_named(name) or name for name in split_names.unique()}
    return table.select(
        pl.col("^category$"),
        id=pl.col("index").str.strip_chars(),
        subset=split_names.replace_strict(subsets),
        image=pl.lit(None, pl.String),
        expression=pl.col("question").str.extract(r"(?s)<ref>(.*)</ref>").fill_null(pl.col("question")),
        answer=pl.col("prediction").fill_null(""),
        target="answer",
    )


def _reported_scores(result: ResultFiles) -> list[_SplitScore]:
    """Return the scores of the standard splits in the `_acc` file."""
    scores = []
    for file in result.published:
        table = read_table(file, ["precision@1", "samples"], ["split"])
        for name, percent, rows in table.select("split", "precision@1", "samples").rows():
            if split := splits.split_named(name or ""):
                scores.append(_SplitScore(split, percent, rows))
    return scores


def _check_complete(rows: pl.DataFrame, result: ResultFiles) -> None:
    """Refuse predictions whose number of rows for a split differs from that in the harness's `_acc` file of scores.

    Nothing is checked if that file cannot be read.
    """
    scores = catch_refusal(_reported_scores, result)
    if isinstance(scores, Refusal):
        return
    for score in scores:
        row_count = (rows["subset"] == score.split).sum()
        if score.rows and row_count != score.rows:
            detail = f"it has {row_count:,} rows of {score.split}, but {result.published[0].name} has {score.rows:,.0f}"
            raise Refusal(Cause.INCOMPLETE_LOG, result.predictions[0], detail, f"{STILL_WRITTEN} Otherwise restore it.")


def _harness_boxes(answers: pl.Series) -> Boxes:
    """Parse boxes as the harness does: four numbers in brackets, or else the first four anywhere.

    The result is in fractions, clipped to 0..1, and with its corners in order. An answer with no box gives zeros.
    """
    boxes = logs.captured_numbers(answers, _BOX)
    unbracketed = np.flatnonzero(~is_box(boxes))
    numbers = answers.gather(unbracketed).str.extract_all(_NUMBER)
    for edge in range(4):
        boxes[edge, unbracketed] = numbers.list.get(edge, null_on_oob=True).cast(pl.Float64, strict=False).to_numpy()

    largest = np.abs(boxes).max(axis=0)
    is_in_thousandths = (largest > 1.5) & (largest <= 1000)  # These are the harness's thresholds.
    boxes = np.where(is_in_thousandths, boxes / 1000, boxes).clip(0, 1)
    boxes[:, np.isnan(largest)] = 0
    return np.concatenate([np.minimum(boxes[:2], boxes[2:]), np.maximum(boxes[:2], boxes[2:])])
