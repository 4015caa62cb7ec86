"""The frame that a run states in its transform file or its config, and the transform file to backfill."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.decoding import TransformContradictsConfig
from vlm_rescore.grounding.frame_names import FRAMES
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.runs.configs import POLICY, TAGS, agreed_config
from vlm_rescore.runs.declarations import RunFrame, read_declarations
from vlm_rescore.runs.results import Backfill, NewFile, ResultFiles
from vlm_rescore.runs.transforms import TRANSFORM_FILE, Transform, from_config, read_transform
from vlm_rescore.storage.location import File

T = TypeVar("T")
_PIN_IT = f"record the frame with `pin`. It is one of {', '.join(FRAMES)}."


def run_frame(result: ResultFiles) -> RunFrame:
    """Return the frame that the transform file states, else the config."""
    try:
        transform, file = _transform_in_force(result)
        warnings = _against_the_config(result, transform)
        return RunFrame(
            _frame(transform, file), "transform" if file == result.run_files.transform else "config", warnings=warnings
        )
    except Failure:
        raise
    except Refusal as refusal:  # its traceback would keep every caller's data alive
        return RunFrame(fault=refusal.with_traceback(None))


def experiment_tags(result: ResultFiles) -> dict[str, object]:
    config = _if_readable(lambda: agreed_config(result.run_files.configs))
    return config.model_dump(include=set(TAGS), exclude_none=True) if config else {}


def transform_to_backfill(result: ResultFiles) -> Backfill:
    """The transform file that the config calls for, unless it is there, or someone else's is."""
    declared = read_declarations(result, run_frame(result))
    has_default_frame = declared.decoding and declared.decoding.convention.default_frame and not declared.run.is_broken
    fault = None if declared.frame or has_default_frame else declared.run.fault
    warnings = () if "frame" in declared.choices else declared.run.warnings
    configured = _if_readable(lambda: _from_the_config(result))
    if configured is None or configured.policy not in FRAMES:
        return Backfill(None, None, fault, warnings)

    saved = _if_readable(lambda: _from_the_file(result))
    is_outdated = saved is not None and saved.is_ours and saved != configured
    new_file = None
    if is_outdated or result.run_files.transform is None:
        new_file = NewFile(result.folder / TRANSFORM_FILE, configured.encode(), replaces=is_outdated)
    return Backfill(new_file, configured.policy, fault, warnings)


def _from_the_file(result: ResultFiles) -> Transform | None:
    file = result.run_files.transform
    return read_transform(file) if file else None


def _from_the_config(result: ResultFiles) -> Transform:
    if configs := result.run_files.configs:
        return from_config(agreed_config(configs), configs, result.model_id)
    remedy = f"Restore the run's config, or {_PIN_IT}"
    if result.runs:
        raise Refusal(Cause.MISSING_CONFIG, result.runs[0], "it has no config.json or config.yaml", remedy)
    detail = f"no run's config has the model_id or run_id {result.model_id}"
    raise Refusal(Cause.MISSING_CONFIG, result.folder, detail, remedy)


def _transform_in_force(result: ResultFiles) -> tuple[Transform, File]:
    """A file that we backfilled only echoes the config, so it counts only once the config is gone."""
    saved, files = _from_the_file(result), result.run_files
    if files.transform and saved and saved.policy and not (saved.is_ours and files.configs):
        return saved, files.transform
    return _from_the_config(result), files.configs[0]


def _frame(transform: Transform, file: File) -> Frame:
    if transform.policy is None:
        raise Refusal(Cause.MISSING_POLICY, file, f"it has no {POLICY}", f"Add it to the config, or {_PIN_IT}")
    if transform.policy not in FRAMES:
        detail = f"the policy is {transform.policy[:60]!r}"
        raise Refusal(Cause.UNKNOWN_POLICY, file, detail, f"If that is a slip, correct it. Otherwise {_PIN_IT}")
    return Frame.named(transform.policy, transform.target_resolution)


def _against_the_config(result: ResultFiles, transform: Transform) -> list[ResultWarning]:
    configured = _if_readable(lambda: _from_the_config(result))
    if configured is None or configured.policy == transform.policy:
        return []
    return [TransformContradictsConfig(transform.policy, configured.policy)]


def _if_readable(read: Callable[[], T]) -> T | None:
    """A file that may turn out not to be needed blocks nothing yet, unless the storage itself is at fault."""
    try:
        return read()
    except Failure as failure:
        if failure.cause is not Cause.PERMISSION_DENIED:
            raise
    except Refusal:
        pass
    return None
