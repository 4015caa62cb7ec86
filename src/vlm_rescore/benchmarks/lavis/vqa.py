"""VQAv2 and OK-VQA: an answer scores by how many of ten annotators gave it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, ClassVar, NamedTuple

import msgspec
import polars as pl

from vlm_rescore.benchmarks.lavis.folders import JsonResults, check_known, merged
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

_TRUTH = "the VQA annotations file"


class _Prediction(msgspec.Struct, gc=False):
    question_id: int | str
    answer: str | int | None


class _Given(msgspec.Struct, gc=False):
    answer: str


class _Annotation(msgspec.Struct, gc=False):
    question_id: int | str
    answer_type: str
    answers: Annotated[list[_Given], msgspec.Meta(min_length=1)]
    image_id: int | str | None = None


class _Annotations(msgspec.Struct):
    annotations: list[_Annotation] = []  # the questions file, which often lies beside it, has none


class _Question(NamedTuple):
    answer_type: str
    image: str
    answers: list[str]


_Loaded = tuple[dict[str, _Prediction], File, dict[str, _Question], list[ResultWarning]]


class Vqa(JsonResults[_Loaded]):
    name = "lavis-vqa"
    looks_for = "result/<name>.json with question_id and answer"
    keys = ("question_id", "answer")
    columns: ClassVar[Mapping[str, pl.DataType]] = {"accuracy": REAL}

    def truth(self, result: ResultFiles, place: Location | None, tree: Tree) -> tuple[File, ...]:
        return truth_files(truth_place(result, place), tree, ".json", _TRUTH)

    def load(self, result: ResultFiles) -> _Loaded:
        rows, warnings = merged(result, list[_Prediction], lambda row: row.question_id)
        file = choose_truth(result, lambda file: len(_questions(file).keys() & rows.keys()) / len(rows), _TRUTH)
        questions = _questions(file)
        check_known(result, rows, questions, file)
        if absent := [key for key in questions if key not in rows]:
            detail = f"it lacks {len(absent):,} of the {len(questions):,} questions of {file}: {abbreviate(absent)}"
            raise Refusal(Cause.MISSING_IDS, result.predictions[0], detail, "Evaluate on the whole split.")
        return rows, file, questions, warnings

    def score(self, loaded: _Loaded) -> Scored:
        rows, file, questions, warnings = loaded
        given = (rows[key].answer for key in questions)
        answers = ("" if answer is None else normalize(str(answer)) for answer in given)
        types, images, truths = zip(*questions.values(), strict=True)
        accuracy = [_accuracy(true.count(answer), len(true)) for answer, true in zip(answers, truths, strict=True)]
        table = rows_of(list(questions), list(types), cluster=list(images), accuracy=accuracy)
        return Scored(table, f"{self.name}-{file.stem}", warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        groups = {"agg_metrics": None} | {kind: kind for kind in sorted(rows["subset"].unique())}
        return [Metric(key, [Mean("accuracy", kind)], scale=100, digits=2) for key, kind in groups.items()]


def _accuracy(matches: int, annotators: int) -> float:
    """The mean of min(1, matches / 3) with each annotator left out in turn."""
    return (matches * min(1, (matches - 1) / 3) + (annotators - matches) * min(1, matches / 3)) / annotators


@lru_cache(maxsize=4)  # Annotations of the size of VQAv2's take over two seconds to load, and all results share them.
def _questions(file: File) -> dict[str, _Question]:
    questions: dict[str, _Question] = {}
    content = read_json(file, _Annotations | list[msgspec.Raw])  # type: ignore[arg-type]
    if isinstance(content, list):  # some other kind of file
        return {}
    for entry in content.annotations:
        answers = [given.answer for given in entry.answers]
        if len(set(answers)) > 1:  # a quirk of the official scorer: a unanimous answer keeps its punctuation
            answers = list(map(strip_punctuation, answers))
        image = entry.question_id if entry.image_id is None else entry.image_id
        questions[str(entry.question_id)] = _Question(entry.answer_type, str(image), answers)
    return questions
