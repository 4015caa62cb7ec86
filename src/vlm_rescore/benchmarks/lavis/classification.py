"""LAVIS results that carry their own truth: A-OKVQA and classification."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import ClassVar

import msgspec
import polars as pl

from vlm_rescore.analysis.metrics import Mean, Metric
from vlm_rescore.benchmarks.base import REAL, Scored, rows_of
from vlm_rescore.benchmarks.lavis.folders import JsonResults, merged
from vlm_rescore.errors import Refusal, Skipped
from vlm_rescore.results import Result

_Label = int | float | str | None


class _Answer(msgspec.Struct):
    question_id: int | str
    pred_ans: str | None
    gt_ans: list[str] | None


class _Choice(msgspec.Struct):
    instance_id: int | str
    prediction: _Label
    target: _Label


def _no_truth(result: Result, key: str) -> Skipped:
    return Skipped(
        "no truth", result.predictions[0], f"some rows have no {key}", "Evaluate on a split with public answers."
    )


class Aokvqa(JsonResults[tuple[dict[str, _Answer], list[str]]]):
    name = "lavis-aokvqa"
    looks_for = "result/<name>.json with pred_ans and gt_ans"
    keys = ("question_id", "pred_ans")
    columns: ClassVar[Mapping[str, pl.DataType]] = {"accuracy": REAL}

    def load(self, result: Result) -> tuple[dict[str, _Answer], list[str]]:
        rows, warnings = merged(result, list[_Answer], lambda row: row.question_id)
        if not all(row.gt_ans for row in rows.values()):
            raise _no_truth(result, "gt_ans")
        return rows, warnings

    def score(self, loaded: tuple[dict[str, _Answer], list[str]]) -> Scored:
        rows, warnings = loaded
        accuracy = [min(1.0, sum(row.pred_ans == true for true in row.gt_ans or ()) / 3) for row in rows.values()]
        return Scored(rows_of(list(rows), accuracy=accuracy), self.name, warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        return [Metric(key, [Mean("accuracy")], scale=100, headline=key == "acc") for key in ("agg_metrics", "acc")]


class Classification(JsonResults[tuple[dict[str, _Choice], list[str]]]):
    name = "lavis-classification"
    looks_for = "result/<name>.json with prediction and target"
    keys = ("instance_id", "prediction", "target")
    columns: ClassVar[Mapping[str, pl.DataType]] = {"accuracy": REAL}

    def load(self, result: Result) -> tuple[dict[str, _Choice], list[str]]:
        rows, warnings = merged(result, list[_Choice], lambda row: row.instance_id)
        if any(row.target is None for row in rows.values()):
            raise _no_truth(result, "target")
        for key, row in rows.items():
            if row.prediction is None:
                raise Refusal(
                    "NaN scores", result.predictions[0], f"the prediction for {key} is NaN or null", "Evaluate again."
                )
        return rows, warnings

    def score(self, loaded: tuple[dict[str, _Choice], list[str]]) -> Scored:
        rows, warnings = loaded
        targets = {key: _as_text(row.target) for key, row in rows.items()}
        accuracy = [float(_as_text(row.prediction) == targets[key]) for key, row in rows.items()]
        # Nothing in the file names its dataset, so a hash of its truth keeps unlike results from being ranked.
        dataset = f"{self.name}-{hashlib.sha256(repr(sorted(targets.items())).encode()).hexdigest()[:6]}"
        return Scored(rows_of(list(rows), accuracy=accuracy), dataset, warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        return [Metric(key, [Mean("accuracy")], fraction=True, headline=key == "acc") for key in ("agg_metrics", "acc")]


def _as_text(label: _Label) -> str:
    """2, 2.0 and "2" are one class."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
