"""Score questions whose results include the ground truth: A-OKVQA, GQA, MSVD-QA, MSRVTT-QA and DisCRn.

LAVIS saves them all with the same file name and keys, but scores them by three rules. The shape of `gt_ans` shows which
rule applies.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import polars as pl

from vlm_rescore.benchmarks.lavis.folders import JsonResults, hashed_dataset_name, merge_shards, no_ground_truth
from vlm_rescore.benchmarks.lavis.vqa_text import normalize_words
from vlm_rescore.benchmarks.scored import REAL, Scored, rows_of
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Skipped
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.benchmarks import NotTenAnswers
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric

_ANNOTATORS = 10
_ENOUGH_QUESTIONS = 20
"""With this many questions, ten annotators would agree on at least one. If no list has a repeat, they are synonyms."""


class _Answer(msgspec.Struct):
    """One row of a result."""

    question_id: int | str
    pred_ans: Any
    gt_ans: Any = None


class _Loaded(NamedTuple):
    """A result's rows by id, and the name of the rule that scores them."""

    rows: dict[str, _Answer]
    task: str
    warnings: list[ResultWarning]


def _score_by_votes(answer: str, votes: list[str]) -> float:
    """Score an answer by A-OKVQA's rule, in which three matching annotators give the full score."""
    return min(1.0, votes.count(answer) / 3)


def _score_by_exact_match(answer: str, truth: str) -> float:
    """Score an answer by GQA's rule, which is an exact match after normalization."""
    return float(normalize_words(answer) == normalize_words(truth))


def _score_by_synonyms(answer: str, synonyms: list[str]) -> float:
    """Score an answer by DisCRn's rule: the answer, or one of its words, must be among the synonyms."""
    normalized = normalize_words(answer)
    return float(not {normalized, *normalized.split(" ")}.isdisjoint(synonyms))


_RULES: dict[str, Callable[[str, Any], float]] = {
    "lavis-aokvqa": _score_by_votes,
    "lavis-open-qa": _score_by_exact_match,
    "lavis-discrn": _score_by_synonyms,
}


class OpenQa(JsonResults[_Loaded]):
    """LAVIS's question answering tasks that save the ground truth with each answer."""

    name = "lavis-aokvqa"
    looks_for = "result/<name>.json with pred_ans and gt_ans"
    keys = ("question_id", "pred_ans")
    columns: ClassVar[Mapping[str, pl.DataType]] = {"accuracy": REAL}
    protocol = 2

    def load(self, result: ResultFiles) -> _Loaded:
        """Return the rows by id, the name of the rule that scores them, and any warnings."""
        rows, warnings = merge_shards(result, list[_Answer], lambda row: row.question_id)
        truths = [row.gt_ans for row in rows.values()]
        if any(truth in (None, []) for truth in truths) or all(truth == "" for truth in truths):
            raise no_ground_truth(result, "gt_ans")
        task = _task_of(truths)
        if task is None or not all(isinstance(row.pred_ans, str | None) for row in rows.values()):
            detail = "its pred_ans and gt_ans do not have the format of A-OKVQA, GQA, MSVD-QA, MSRVTT-QA or DisCRn"
            raise Skipped(Cause.UNKNOWN_LAVIS_TASK, result.predictions[0], detail, "Score it with LAVIS itself.")
        if task == "lavis-aokvqa":  # Its rule expects ten annotators' answers.
            wrong_counts = [truth for truth in truths if len(truth) != _ANNOTATORS]
            if wrong_counts:
                warnings.append(NotTenAnswers(len(wrong_counts)))
        return _Loaded(rows, task, warnings)

    def score(self, loaded: _Loaded) -> Scored:
        """Return each question's accuracy."""
        rows, task, warnings = loaded
        accuracy = [0.0 if row.pred_ans is None else _RULES[task](row.pred_ans, row.gt_ans) for row in rows.values()]
        dataset = task
        if task != "lavis-aokvqa":  # the other rules each serve datasets that the file does not name
            dataset = hashed_dataset_name(task, {key: row.gt_ans for key, row in rows.items()})
        return Scored(rows_of(list(rows), accuracy=accuracy), dataset, warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the accuracy in percent, under both of LAVIS's keys."""
        return [Metric(key, [Mean("accuracy")], scale=100, headline=key == "acc") for key in ("agg_metrics", "acc")]


def _task_of(truths: Sequence[Any]) -> str | None:
    """Return the name of the rule that fits the shape of the ground truth, or None if none does."""
    if all(isinstance(truth, str) for truth in truths):
        return "lavis-open-qa"
    if not all(isinstance(truth, list) and all(isinstance(answer, str) for answer in truth) for truth in truths):
        return None
    # A list holds either annotators' votes (A-OKVQA) or synonyms (DisCRn). Three equal entries show votes. So do ten
    # entries in every list, unless there are many questions and no list has a repeat.
    most_votes = max(max(Counter(truth).values()) for truth in truths)
    has_ten_each = all(len(truth) == _ANNOTATORS for truth in truths)
    are_votes = most_votes >= 3 or (has_ten_each and (most_votes > 1 or len(truths) < _ENOUGH_QUESTIONS))
    return "lavis-aokvqa" if are_votes else "lavis-discrn"
