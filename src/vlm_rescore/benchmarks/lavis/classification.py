"""Score classification, such as SNLI-VE and NLVR2. A result includes its own ground truth."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import msgspec
import polars as pl

from vlm_rescore.benchmarks.lavis.folders import JsonResults, hashed_dataset_name, merge_shards, no_ground_truth
from vlm_rescore.benchmarks.scored import REAL, Scored, rows_of
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.stats.metrics import Mean, Metric

_Label = int | float | str | None


class _Choice(msgspec.Struct):
    """One row of a result."""

    instance_id: int | str
    prediction: _Label
    target: _Label


class _Loaded(NamedTuple):
    """A result's rows by id."""

    rows: dict[str, _Choice]
    warnings: list[ResultWarning]


class Classification(JsonResults[_Loaded]):
    """LAVIS's classification task."""

    name = "lavis-classification"
    looks_for = "result/<name>.json with prediction and target"
    keys = ("instance_id", "prediction", "target")
    columns: ClassVar[Mapping[str, pl.DataType]] = {"accuracy": REAL}

    def load(self, result: ResultFiles) -> _Loaded:
        """Return the rows by id and any warnings. Every row must have a target and a prediction."""
        rows, warnings = merge_shards(result, list[_Choice], lambda row: row.instance_id)
        if any(row.target is None for row in rows.values()):
            raise no_ground_truth(result, "target")
        for key, row in rows.items():
            if row.prediction is None:
                detail = f"the prediction for {key} is NaN or null"
                raise Refusal(Cause.NAN_SCORES, result.predictions[0], detail, "Evaluate again.")
        return _Loaded(rows, warnings)

    def score(self, loaded: _Loaded) -> Scored:
        """Return whether each prediction equals its target."""
        rows, warnings = loaded
        targets = {key: _as_text(row.target) for key, row in rows.items()}
        accuracy = [float(_as_text(row.prediction) == targets[key]) for key, row in rows.items()]
        return Scored(rows_of(list(rows), accuracy=accuracy), hashed_dataset_name(self.name, targets), warnings)

    def metrics(self, rows: pl.DataFrame) -> list[Metric]:
        """Return the accuracy, under both of LAVIS's keys."""
        return [Metric(key, [Mean("accuracy")], fraction=True, headline=key == "acc") for key in ("agg_metrics", "acc")]


def _as_text(label: _Label) -> str:
    """Return a label as text, so that 2, 2.0 and "2" are the same class."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
