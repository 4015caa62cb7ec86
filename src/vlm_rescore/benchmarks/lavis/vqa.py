"""Score VQAv2 and OK-VQA, where the score of an answer depends on how many of ten annotators gave it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import polars as pl

from vlm_rescore.benchmarks.lavis.folders import JsonResults, check_known_ids, merge_shards
from vlm_rescore.benchmarks.lavis.vqa_text import normalize, strip_punctuation
from vlm_rescore.benchmarks.scored import REAL, Scored, rows_of
from vlm_rescore.benchmarks.truth_files import choose_truth, truth_files, truth_place
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.words import abbreviate
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree

_TRUTH_DESCRIPTION = "the VQA annotations file"


class _Prediction(msgspec.Struct, gc=False):
    """One row of a result."""

    question_id: int | str
    answer: str | int | None


class _AnnotatorAnswer(msgspec.Struct, gc=False):
    """One annotator's answer."""

    answer: str


class _Annotation(msgspec.Struct, gc=False):
    """One question of the annotations file."""

    question_id: int | str
    answer_type: str
    answers: Annotated[list[_AnnotatorAnswer], msgspec.Meta(min_length=1)]
    image_id: int | str | None = None


class _Annotations(msgspec.Struct):
    """The annotations file."""

    annotations: list[_Annotation] = []  # The questions file, which is often in the same folder, has none.


class _Question(NamedTuple):
    """A question's ground truth, with the annotators' answers as the official scorer compares them."""

    answer_type: str
    image: str
    answers: list[str]


class _Loaded(NamedTuple):
    """A result's predictions and their questions, both by id."""

    predictions: dict[str, _Prediction]
    truth_file: File
    questions: dict[str, _Question]
    warnings: list[ResultWarning]


class Vqa(JsonResults[_Loaded]):
    """LAVIS's VQA task."""

    name = "lavis-vqa"
    looks_for = "result/<name>.json with question_id and answer"
    keys = ("question_id", "answer")
    columns: ClassVar[Mapping[str, pl.DataType]] = {"accuracy": REAL}

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        """Return the JSON files that may hold the annotations."""
        return truth_files(truth_place(result, place), tree, ".json", _TRUTH_DESCRIPTION)

    def load(self, result: ResultFiles) -> _Loaded:
        """Read the predictions and their annotations, and refuse a result that lacks any question."""
        rows, warnings = merge_shards(result, list[_Prediction], lambda row: row.question_id)
        file = choose_truth(
            result, lambda file: len(_read_questions(file).keys() & rows.keys()) / len(rows), _TRUTH_DESCRIPTION
        )
        questions = _read_questions(file)
        check_known_ids(result, rows, questions, file)
        if absent := [key for key in questions if key not in rows]:
            detail = f"it lacks {len(absent):,} of the {len(questions):,} questions of {file}: {abbreviate(absent)}"
            raise Refusal(Cause.MISSING_IDS, result.predictions[0], detail, "Evaluate on the whole split.")
        return _Loaded(rows, file, questions, warnings)

    def score(self, loaded: _Loaded) -> Scored:
        """Return each question's accuracy, with its answer type as its subset."""
        rows, file, questions, warnings = loaded
        predicted = (rows[key].answer for key in questions)
        answers = ("" if answer is None else normalize(str(answer)) for answer in predicted)
        types, images, truths = zip(*questions.values(), strict=True)
        accuracy = [_accuracy(votes.count(answer), len(votes)) for answer, votes in zip(answers, truths, strict=True)]
        table = rows_of(list(questions), list(types), cluster=list(images), accuracy=accuracy)
        return Scored(table, f"{self.name}-{file.stem}", warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the accuracy in percent, overall (which LAVIS calls `agg_metrics`) and for each answer type."""
        groups = {"agg_metrics": None} | {kind: kind for kind in sorted(rows["subset"].unique())}
        return [Metric(key, [Mean("accuracy", kind)], scale=100, digits=2) for key, kind in groups.items()]


def _accuracy(matches: int, annotators: int) -> float:
    """Return the mean of min(1, matches / 3), with each annotator left out in turn."""
    return (matches * min(1, (matches - 1) / 3) + (annotators - matches) * min(1, matches / 3)) / annotators


@lru_cache(maxsize=4)  # Annotations of the size of VQAv2's take over two seconds to load, and all results share them.
def _read_questions(file: File) -> dict[str, _Question]:
    """Return the questions of an annotations file by id. Any other kind of JSON file has none."""
    questions: dict[str, _Question] = {}
    content = read_json(file, _Annotations | list[msgspec.Raw])  # type: ignore[arg-type]
    if isinstance(content, list):  # This is some other kind of file.
        return {}
    for entry in content.annotations:
        answers = [vote.answer for vote in entry.answers]
        if len(set(answers)) > 1:  # As in the official scorer, a unanimous answer keeps its punctuation.
            answers = list(map(strip_punctuation, answers))
        image = entry.question_id if entry.image_id is None else entry.image_id
        questions[str(entry.question_id)] = _Question(entry.answer_type, str(image), answers)
    return questions
