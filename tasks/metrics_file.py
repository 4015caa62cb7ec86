"""`metrics_v2.json`. It holds no time, so the same inputs give the same bytes."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Sequence

import msgspec

from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.benchmarks.scored import Scored
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.metric_keys import parse_metric_key
from vlm_rescore.core.outcomes import Input, ResultOutcome
from vlm_rescore.core.signatures import Signature
from vlm_rescore.core.version import __version__
from vlm_rescore.grounding.pixel_limits import PixelLimits
from vlm_rescore.reports.score import Score
from vlm_rescore.storage.formats import decode_json
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.writes import write
from vlm_rescore.tasks import metrics_names
from vlm_rescore.tasks.jobs import Job

TOOL = "vlm-rescore"
_SMALL_FILE_BYTES = 19_000
_MOST_SHARDS = 32
"""Further ones share an entry in the provenance, which keeps the file small. The store lists them all."""
_OPENING = re.compile(rb'\A\s*\{(\s*"stale":\s*"(?:[^"\\]|\\.)*",)?')


class Provenance(msgspec.Struct, kw_only=True):
    tool: str = TOOL
    version: str = __version__
    protocol: int
    signature: str = ""
    frame: str | None = None
    target_resolution: tuple[int, int] | None = None
    answers: str | None = None
    decided_by: str | None = None
    pin: object = None
    inputs: list[dict[str, str]]


class _Marked(msgspec.Struct):
    provenance: dict[str, object] = {}


class _Inputs(msgspec.Struct):
    inputs: list[dict[str, str]] = []


class _Sources(msgspec.Struct):
    dataset: str = ""
    provenance: _Inputs = msgspec.field(default_factory=_Inputs)


def provenance(job: Job, scored: Scored, inputs: Sequence[Input]) -> Provenance:
    protocol = BENCHMARKS[job.outcome.benchmark].protocol_of(job.result)
    origin = Provenance(protocol=protocol, inputs=_named(inputs, job.result.folder))
    settings = {"protocol": str(protocol)}
    if scored.grounded:
        decision = scored.grounded.decision
        decoding = decision.decoding
        origin.frame = str(decoding.frame)
        origin.target_resolution = decoding.known_frame.target_hw
        origin.answers, origin.decided_by = decoding.convention.name, decision.decided_by
        origin.pin = decision.pin.model_dump(exclude_none=True) if decision.pin else None
        settings |= {"frame": f"{origin.frame}({origin.decided_by})", "answers": origin.answers}
        settings |= _limits(decoding.limits)
    scored_from = "".join(file.sha256 for file in inputs if file.role in ("predictions", "metadata"))
    settings |= {"data": hashlib.sha256(scored_from.encode()).hexdigest()[:8], TOOL: __version__}
    origin.signature = str(Signature(scored.dataset, settings))
    return origin


def _limits(limits: PixelLimits) -> dict[str, str]:
    settings = {**limits.choices, "resized": "twice" if limits.resized_twice else None}
    return {name: str(value) for name, value in settings.items() if value}


def _named(inputs: Sequence[Input], folder: Location) -> list[dict[str, str]]:
    """With no path above the result, so that the file stays the same when the tree moves."""
    named = []
    for file in inputs:
        if file.role != "published":  # no figure of ours depends on it
            is_inside = file.file.startswith(f"{folder}/")
            name = file.file.removeprefix(f"{folder}/") if is_inside else file.name
            named.append({"role": file.role, "file": name, "sha256": file.sha256})
    shards = [entry for entry in named if entry["role"] == "predictions"]
    if len(shards) <= _MOST_SHARDS:
        return named
    rest = shards[_MOST_SHARDS:]
    digest = hashlib.sha256("".join(entry["sha256"] for entry in rest).encode()).hexdigest()
    others = [entry for entry in named if entry["role"] != "predictions"]
    return [*shards[:_MOST_SHARDS], {"role": "predictions", "more_files": str(len(rest)), "sha256": digest}, *others]


def encode(job: Job, scored: Scored, score: Score, origin: Provenance) -> bytes:
    result = job.result
    head = {
        "dataset": f"{result.dataset or scored.dataset}-v2",
        "n_examples": scored.rows.height,
        "model": result.model_id or job.outcome.run.rpartition("/")[2],
        "experiment_tags": scored.tags,
        **score.figures(),
        "provenance": origin,
    }
    text = msgspec.json.format(msgspec.json.encode(head))
    examples = _examples(scored)
    if examples is None:
        if len(text) >= _SMALL_FILE_BYTES:  # it has a great many subsets, and the store has their other thresholds
            overall = {key: value for key, value in score.image_space.items() if not parse_metric_key(key).subset}
            text = msgspec.json.format(msgspec.json.encode(head | {"image_space": overall}))
        return text + b"\n"
    return b"".join((text.removesuffix(b"\n}"), b',\n  "examples": ', examples, b"\n}\n"))


def _examples(scored: Scored) -> bytes | None:
    """Return None for dumps and logs, whose rows the `examples` command exports."""
    if scored.grounded:
        return scored.examples_json
    lines = scored.rows.drop("id").write_ndjson().encode().split(b"\n")
    rows = zip(map(msgspec.json.encode, scored.rows["id"].to_list()), lines, strict=False)
    return b"{\n    " + b",\n    ".join(map(b": ".join, rows)) + b"\n  }"


def last_name(outcome: ResultOutcome, suffix: str) -> str:
    """Return the name of the file that was last written for a result with this suffix, or empty text."""
    return next(
        (file.name for file in outcome.files("output") if metrics_names.pattern(suffix).fullmatch(file.name)), ""
    )


def sources_of(output: Location) -> tuple[str, list[str]]:
    """Return the dataset of a metrics file of ours, and the names of the predictions that it was made from."""
    saved = decode_json(existing(output) or b"{}", _Sources, output)
    files = [file.get("file", "") for file in saved.provenance.inputs if file.get("role") == "predictions"]
    return saved.dataset, list(map(posixpath.basename, files))


def existing(output: Location) -> bytes | None:
    """The metrics file that is there, which must be one that we wrote."""
    file = output.as_file()
    if file is None:
        return None
    data = output.read()
    try:
        if decode_json(data, _Marked, file).provenance.get("tool") == TOOL:
            return data
    except Refusal:
        pass
    raise _not_ours(output)


def save(output: Location, data: bytes, there: bytes | None, *, force: bool) -> Input:
    """`there` is what `existing` gave. A file that has appeared since is looked at before it is replaced."""
    if there is None and not write(output, data, replace=False):
        there = existing(output)
        if there is None:  # a folder or a broken link has the name
            raise _not_ours(output)
    if there is not None and (force or there != data):
        write(output, data)
    return Input("output", str(output), len(data), output.file().stamp, hashlib.sha256(data).hexdigest())


def mark_stale(output: Location, reason: str) -> bool:
    """Tell users' scripts that the figures in our file no longer hold. The answer is whether that is news."""
    file = output.as_file()
    if file is None or is_marked_stale(file, reason):
        return False
    data = existing(output)
    return data is not None and write(output, _OPENING.sub(lambda _: _stale_opening(reason), data))


def is_marked_stale(file: File, reason: str) -> bool:
    """Return whether a metrics file says that it is stale for this reason. Only its first bytes are read."""
    opening = _stale_opening(reason)
    return file.head(len(opening)) == opening


def _stale_opening(reason: str) -> bytes:
    return b'{\n  "stale": ' + msgspec.json.encode(reason.encode(errors="replace").decode()) + b","


def _not_ours(output: Location) -> Refusal:
    remedy = "Move it away, or choose another name with --metrics-suffix."
    return Refusal(
        Cause.FOREIGN_METRICS_FILE, output, "it has no vlm-rescore provenance, so it is not replaced", remedy
    )
