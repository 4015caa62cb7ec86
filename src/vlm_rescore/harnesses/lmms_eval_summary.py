"""Read lmms-eval's `<time>_results.json`, which has the model, its arguments and the reported scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import STILL_WRITTEN, Refusal
from vlm_rescore.runs import models
from vlm_rescore.runs.declarations import DecodingHints
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.formats import read_json
from vlm_rescore.storage.location import File


class Summary(msgspec.Struct):
    """The parts of `<time>_results.json` that we use."""

    results: dict[str, dict[str, Any]] = {}
    config: dict[str, Any] = {}
    samples: dict[str, dict[str, int]] = msgspec.field(default={}, name="n-samples")


def read_summary(result: ResultFiles) -> Summary:
    """Return a result's results file, or an empty summary if it has none."""
    return read_json(result.published[0], Summary) if result.published else Summary()


def decoding_hints(config: Mapping[str, Any], file: File, *, has_docs: bool) -> DecodingHints:
    """Return the hints about the decoding that the logged model and its arguments give.

    lmms-eval runs Qwen2.5-VL with a chat class, the default from v0.4 on, or with a simple class. The chat class
    resizes each image twice: in qwen-vl-utils and then in the processor. If the log does not show which class ran, the
    number of resizes is a guess, and is marked as unknown.
    """
    backend, flags = config.get("model_backend"), config.get("resolved_cli_args")
    if backend:  # From v0.7 on, the log names the class.
        resized_twice = ".chat." in str(backend)
    elif isinstance(flags, dict):
        resized_twice = not flags.get("force_simple")  # This flag turns the chat class off.
    else:
        # v0.3 saves each row's `doc`, and v0.5 does not. v0.3.3 to v0.3.5 resize once, but v0.3.1 and v0.3.2 twice.
        resized_twice = not has_docs
    arguments = model_arguments(config.get("model_args"))
    hints = models.from_lmms_eval(str(config.get("model", "")), arguments, file, resized_twice=resized_twice)
    model_resizes = hints.is_logged and hints.model is not None and hints.model.convention.has_pixel_limits
    log_tells_class = bool(backend or flags)
    return replace(hints, resizing_is_unknown=model_resizes and not log_tells_class)


def expected_row_count(summary: Summary, task: str) -> int | None:
    """Return how many rows a task's log should have, if known. The harness's own count ignores --offset."""
    sizes, offset = summary.samples.get(task, {}), summary.config.get("offset")
    if isinstance(offset, int) and {"effective", "original"} <= sizes.keys():
        return min(sizes["effective"], sizes["original"] - offset)
    return sizes.get("effective")


def check_complete(rows: pl.DataFrame, evaluated: int | None, file: File) -> None:
    """Refuse a log that is empty, or that does not have the `evaluated` number of rows."""
    if rows.is_empty() or evaluated not in (None, rows.height):
        detail = f"it has {rows.height:,} rows"
        if evaluated is not None:
            detail += f", but its results file reports {evaluated:,}"
        raise Refusal(Cause.INCOMPLETE_LOG, file, detail, f"{STILL_WRITTEN} Otherwise evaluate again.")


def model_arguments(saved: object) -> dict[str, object]:
    """Parse `--model_args`, which the harness may save as it was typed: `pretrained=x,max_pixels=1`."""
    if isinstance(saved, dict):
        return saved
    pairs = (part.partition("=") for part in str(saved or "").split(","))
    return {key.strip(): value.strip() for key, _, value in pairs if key}


Reply = str | list[str | list[str] | None] | None


def reply_text(reply: Reply | list[str]) -> str:
    """Return the text of a reply. Versions of the harness differ in how many lists they put around it."""
    if isinstance(reply, list):
        return reply_text(reply[0]) if reply else ""
    return reply or ""
