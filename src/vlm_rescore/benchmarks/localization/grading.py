"""The old and the corrected protocol, applied to one result."""

from __future__ import annotations

import io
from collections.abc import Mapping

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.localization.metadata import image_at
from vlm_rescore.benchmarks.localization.predictions import FOREIGN_IDS, USE_ITS_METADATA, Predictions
from vlm_rescore.errors import Refusal
from vlm_rescore.grounding import figures as grounding
from vlm_rescore.grounding.boxes import iou
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.records import Example


class Graded:
    def __init__(self, predictions: Predictions, frame: Frame, threshold: float) -> None:
        self._predictions, self._truth, self._frame, self._threshold = predictions, predictions.truth, frame, threshold
        scenes, answers, strict = predictions.truth.scenes, predictions.answers, CONVENTIONS["strict"]
        self._convention, self._canvas = predictions.reading.convention, scenes.canvas(frame)[1]
        self.boxes = answers.boxes(self._convention, self._canvas)
        as_published = self.boxes if self._convention == strict else answers.boxes(strict, self._canvas)
        self.old_iou = iou(as_published, predictions.truth.bbox)
        self.iou = iou(self.boxes, scenes.projected(frame))
        self.image_iou = iou(scenes.to_image(self.boxes, frame), scenes.pixels)
        self.old_hit, self.hit = self.old_iou >= threshold, self.iou >= threshold
        self._check_subsets_settled()

    def rows(self) -> pl.DataFrame:
        columns = {
            "status": grounding.status(~np.isnan(self.boxes[0]), self.hit),
            "reason": self._predictions.answers.reasons(self._convention, self._canvas, self.boxes),
            "hit": self.hit,
            "old_hit": self.old_hit,
            "iou": self.iou,
            "old_iou": self.old_iou,
            **grounding.image_columns(self.image_iou),
            # The old protocol is itself in image space: it took every answer to span the whole image.
            **grounding.image_columns(self.old_iou, prefix="old_"),
        }
        return self._truth.labels.hstack(pl.DataFrame(columns))

    def clamping(self, groups: Mapping[str, str | None]) -> list[str]:
        """A warning if the official figures owe more than a point to cutting the true boxes down to the crop."""
        if self._frame.name != "resize-crop":
            return []
        whole, moved = self.image_iou >= self._threshold, []
        for suffix, subset in groups.items():
            rows = (self._truth.labels["subset"] == subset).to_numpy() if subset else slice(None)
            if abs((official := self.hit[rows].mean()) - (fair := whole[rows].mean())) > 0.01:
                moved.append(f"{suffix.strip('_')} {100 * fair:.2f} to {100 * official:.2f}")
        advice = "only the image-space figure (compare --space image) compares across models"
        return [f"clamping true boxes to the crop moves {', '.join(moved)}; {advice}"] if moved else []

    def flips(self) -> list[Example]:
        """The clearest examples that the correction gained, and the clearest that it lost."""
        gained, lost = np.flatnonzero(self.hit & ~self.old_hit), np.flatnonzero(self.old_hit & ~self.hit)
        change = np.abs(self.iou - self.old_iou)
        return [self.example(int(rows[change[rows].argmax()])) for rows in (gained, lost) if len(rows)]

    def example(self, row: int) -> Example:
        truth, (origin, size) = self._truth, self._truth.scenes.canvas(self._frame)
        return Example(
            id=self._predictions.keys[row],
            image=str(image_at(truth.file, truth.labels["cluster"][row])),
            width=int(truth.scenes.sizes[0, row]),
            height=int(truth.scenes.sizes[1, row]),
            expression=truth.expressions[row],
            answer=self._predictions.answers.texts[row][-500:],
            canvas_xywh=(*origin[:, row].tolist(), *size[:, row].tolist()),
            predicted=None if np.isnan(self.boxes[0, row]) else tuple(self.boxes[:, row].tolist()),
            old_truth=tuple(truth.bbox[:, row].tolist()),
            new_truth=tuple(truth.scenes.projected(self._frame)[:, row].tolist()),
            old_iou=float(self.old_iou[row]),
            new_iou=float(self.iou[row]),
            old_hit=bool(self.old_hit[row]),
            new_hit=bool(self.hit[row]),
        )

    def examples_json(self) -> bytes:
        """Every row as the harness saves it, one to a line, with the true box in the model's frame.

        Only the answers differ between models, so the text around them is encoded once for a dataset and frame.
        """
        keys = self._predictions.keys
        shared = self._truth.encoded if keys is self._truth.ids else {}
        if None not in shared:
            quoted = _json(keys)
            example_id = keys.zip_with(keys.str.contains("^-?(0|[1-9][0-9]*)$"), quoted)
            expression = _json(self._truth.expressions)
            shared[None] = "    " + quoted + ': {"example_id": ' + example_id + ', "ref_exp": ' + expression
        if self._frame not in shared:
            boxes = pl.Series(np.ascontiguousarray(self._truth.scenes.projected(self._frame).T))
            shared[self._frame] = ' "ground_truth_bbox": ' + _json(boxes) + "},"
        answers = _members(self._predictions.answers.texts, "model_output")
        lines, stream = pl.DataFrame({"a": shared[None], "b": answers, "c": shared[self._frame]}), io.BytesIO()
        stream.write(b"{\n")
        lines.write_csv(stream, include_header=False, quote_style="never")
        stream.seek(-len(",\n"), io.SEEK_END)
        stream.write(b"\n  }")
        return stream.getvalue()

    def _check_subsets_settled(self) -> None:
        for rows in self._predictions.interchangeable:
            if len({(self.hit[row], self.old_hit[row]) for row in rows}) > 1:
                detail = (
                    f"matching by content cannot tell which subset earned the right answer to "
                    f"{self._truth.expressions[rows[0]]!r}, which several subsets of {self._truth.file} share"
                )
                raise Refusal(FOREIGN_IDS, self._predictions.folder, detail, USE_ITS_METADATA)


def _members(values: pl.Series, key: str) -> pl.Series:
    """`"key":value` in JSON, for each value."""
    return values.to_frame(key).to_struct().struct.json_encode().str.strip_chars("{}")


def _json(values: pl.Series) -> pl.Series:
    return _members(values, "v").str.strip_prefix('"v":')
