"""Writes `metrics_v2.json`, whose keys `metrics_keys.py` describes.

The file holds no time, so the same inputs always give the same bytes.
"""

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
"""Shards beyond this many share one entry in the provenance, which keeps the file small. The store lists them all."""
# The opening brace, with the `stale` key if the file has one.
_OPENING = re.compile(rb'\A\s*\{(\s*"stale":\s*"(?:[^"\\]|\\.)*",)?')


class Provenance(msgspec.Struct, kw_only=True):
    """The file's `provenance`: the tool, the protocol, the decoding and the inputs that gave its scores."""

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


class _WithProvenance(msgspec.Struct):
    """The part of a metrics file that shows whether we wrote it."""

    provenance: dict[str, object] = {}


class _Inputs(msgspec.Struct):
    inputs: list[dict[str, str]] = []


class _Sources(msgspec.Struct):
    """The parts of a metrics file that say what was scored."""

    dataset: str = ""
    provenance: _Inputs = msgspec.field(default_factory=_Inputs)


def provenance(job: Job, scored: Scored, inputs: Sequence[Input]) -> Provenance:
    """Return the record of how a result was scored: its protocol, its input files and its decoding.

    Its signature is one line that sums these up with the tool's version.
    """
    protocol = BENCHMARKS[job.outcome.benchmark].protocol_of(job.result)
    origin = Provenance(protocol=protocol, inputs=_input_entries(inputs, job.result.folder))
    settings = {"protocol": str(protocol)}
    if scored.localization:
        decision = scored.localization.decision
        decoding = decision.decoding
        origin.frame = str(decoding.frame)
        origin.target_resolution = decoding.known_frame.target_hw
        origin.answers, origin.decided_by = decoding.convention.name, decision.decided_by
        origin.pin = decision.pin.model_dump(exclude_none=True) if decision.pin else None
        settings |= {"frame": f"{origin.frame}({origin.decided_by})", "answers": origin.answers}
        settings |= _limit_settings(decoding.limits)
    data_hashes = "".join(file.sha256 for file in inputs if file.role in ("predictions", "metadata"))
    settings |= {"data": hashlib.sha256(data_hashes.encode()).hexdigest()[:8], TOOL: __version__}
    origin.signature = str(Signature(scored.dataset, settings))
    return origin


def _limit_settings(limits: PixelLimits) -> dict[str, str]:
    """Return the limits on the image's size that are set, as the settings of a signature."""
    settings = {**limits.choices, "resized": "twice" if limits.resized_twice else None}
    return {name: str(value) for name, value in settings.items() if value}


def _input_entries(inputs: Sequence[Input], folder: Location) -> list[dict[str, str]]:
    """Return the provenance's entry for each input. It has no path above `folder`, so moving a tree changes none.

    To keep the file small, the predictions files after the first `_MOST_SHARDS` share one entry with a combined hash.
    """
    entries = []
    for file in inputs:
        if file.role != "published":  # None of our scores depends on the reported ones.
            is_inside = file.file.startswith(f"{folder}/")
            name = file.file.removeprefix(f"{folder}/") if is_inside else file.name
            entries.append({"role": file.role, "file": name, "sha256": file.sha256})
    shards = [entry for entry in entries if entry["role"] == "predictions"]
    if len(shards) <= _MOST_SHARDS:
        return entries
    rest = shards[_MOST_SHARDS:]
    digest = hashlib.sha256("".join(entry["sha256"] for entry in rest).encode()).hexdigest()
    others = [entry for entry in entries if entry["role"] != "predictions"]
    return [*shards[:_MOST_SHARDS], {"role": "predictions", "more_files": str(len(rest)), "sha256": digest}, *others]


def encode(job: Job, scored: Scored, score: Score, origin: Provenance) -> bytes:
    """Return the content of a result's metrics file, as JSON.

    A file that lists no examples is kept small: if it is too long, it omits the image-space scores of the subsets.
    """
    result = job.result
    content = {
        "dataset": f"{result.dataset or scored.dataset}-v2",  # The ending marks the scores as corrected.
        "n_examples": scored.rows.height,
        "model": result.model_id or job.outcome.run.rpartition("/")[2],
        "experiment_tags": scored.tags,
        **score.to_json_entries(),
        "provenance": origin,
    }
    text = msgspec.json.format(msgspec.json.encode(content))
    examples = _encode_examples(scored)
    if examples is None:
        if len(text) >= _SMALL_FILE_BYTES:  # There are very many subsets. The store keeps their image-space scores.
            overall = {key: value for key, value in score.image_space.items() if not parse_metric_key(key).subset}
            text = msgspec.json.format(msgspec.json.encode(content | {"image_space": overall}))
        return text + b"\n"
    # The examples are already JSON, so they are spliced in before the closing brace.
    return b"".join((text.removesuffix(b"\n}"), b',\n  "examples": ', examples, b"\n}\n"))


def _encode_examples(scored: Scored) -> bytes | None:
    """Return the JSON of the file's `examples`: an object with one line for each row, keyed by the row's id.

    Return None for prediction dumps and harness logs, whose metrics files list no examples.
    """
    if scored.localization:  # A grounding benchmark has encoded its examples already, or left them as None.
        return scored.examples_json
    lines = scored.rows.drop("id").write_ndjson().encode().split(b"\n")
    ids = map(msgspec.json.encode, scored.rows["id"].to_list())
    entries = map(b": ".join, zip(ids, lines, strict=False))  # `lines` ends with an empty one.
    return b"{\n    " + b",\n    ".join(entries) + b"\n  }"


def last_written_name(outcome: ResultOutcome, suffix: str) -> str:
    """Return the name of the metrics file that was last written for a result with this suffix, or empty text."""
    return next(
        (file.name for file in outcome.files("output") if metrics_names.pattern(suffix).fullmatch(file.name)), ""
    )


def dataset_and_predictions(output: Location) -> tuple[str, list[str]]:
    """Return the dataset that a metrics file of ours is for, and the names of the predictions that it scored."""
    saved = decode_json(read_existing(output) or b"{}", _Sources, output)
    files = [file.get("file", "") for file in saved.provenance.inputs if file.get("role") == "predictions"]
    return saved.dataset, list(map(posixpath.basename, files))


def read_existing(output: Location) -> bytes | None:
    """Return the content of the metrics file at `output`, or None if there is none. Refuse if we did not write it."""
    file = output.as_file()
    if file is None:
        return None
    data = output.read()
    try:
        if decode_json(data, _WithProvenance, file).provenance.get("tool") == TOOL:
            return data
    except Refusal:
        pass
    raise _foreign_file_refusal(output)


def save(output: Location, data: bytes, old_content: bytes | None, *, force: bool) -> Input:
    """Write a metrics file, and return its record for the result's outcome.

    `old_content` is what `read_existing` returned. A file with the same content is rewritten only with `force`. A file
    that has appeared since is checked to be ours before it is replaced.
    """
    if old_content is None and not write(output, data, replace=False):
        old_content = read_existing(output)
        if old_content is None:  # A folder or a broken link has the name.
            raise _foreign_file_refusal(output)
    if old_content is not None and (force or old_content != data):
        write(output, data)
    return Input("output", str(output), len(data), output.file().stamp, hashlib.sha256(data).hexdigest())


def mark_stale(output: Location, reason: str) -> bool:
    """Add a `stale` key to our metrics file, to tell scripts that its scores no longer hold.

    Return whether the file was changed. It is not if it is absent, or already has this reason.
    """
    file = output.as_file()
    if file is None or is_marked_stale(file, reason):
        return False
    data = read_existing(output)
    if data is None:
        return False
    # The key goes first, in place of any earlier one. The lambda keeps `sub` from interpreting the JSON's backslashes.
    marked = _OPENING.sub(lambda _: _stale_opening(reason), data)
    return write(output, marked)


def is_marked_stale(file: File, reason: str) -> bool:
    """Return whether a metrics file says that it is stale for this reason. Only its first bytes are read."""
    opening = _stale_opening(reason)
    return file.head(len(opening)) == opening


def _stale_opening(reason: str) -> bytes:
    """Return the first bytes of a metrics file that is stale for this reason."""
    return b'{\n  "stale": ' + msgspec.json.encode(reason.encode(errors="replace").decode()) + b","


def _foreign_file_refusal(output: Location) -> Refusal:
    remedy = "Move it elsewhere, or choose another name with --metrics-suffix."
    detail = "nothing in it shows that vlm-rescore wrote it, so it is not replaced"
    return Refusal(Cause.FOREIGN_METRICS_FILE, output, detail, remedy)
