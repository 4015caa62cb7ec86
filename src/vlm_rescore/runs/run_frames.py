"""Find the frame that a run's transform file or config declares, and the transform file that should be written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
_PIN_REMEDY = f"record the frame with `pin`. It is one of {', '.join(FRAMES)}."


def run_frame(result: ResultFiles) -> RunFrame:
    """Return the frame that the transform file declares, or else the one that the config declares.

    If they declare no valid frame, the reason is returned as `fault`. Only a `Failure` of the storage is raised.
    """
    try:
        transform, file = _effective_transform(result)
        warnings = _config_warnings(result, transform)
        return RunFrame(
            _frame_of(transform, file),
            "transform" if file == result.run_files.transform else "config",
            warnings=warnings,
        )
    except Failure:  # It is a subclass of `Refusal`, so the next clause would otherwise catch it.
        raise
    except Refusal as refusal:  # The traceback is dropped, since it would keep every caller's data in memory.
        return RunFrame(fault=refusal.with_traceback(None))


def experiment_tags(result: ResultFiles) -> dict[str, object]:
    """Return the experiment tags in the run's config, which the metrics file repeats."""
    config = _if_readable(lambda: agreed_config(result.run_files.configs))
    return config.model_dump(include=set(TAGS), exclude_none=True) if config else {}


def transform_to_backfill(result: ResultFiles) -> Backfill:
    """Return the resize policy that the run's config implies, with a transform file to write for it if one is needed.

    One is needed if there is none, or if the one that we wrote is outdated. Any reason why the result's frame is
    unknown, and any warnings about the frame, are returned too.
    """
    refusal, warnings = _frame_problems(result)
    configured = _if_readable(lambda: _config_transform(result))
    if configured is None or configured.policy not in FRAMES:
        return Backfill(new_file=None, policy=None, refusal=refusal, warnings=warnings)

    saved = _if_readable(lambda: _saved_transform(result))
    is_outdated = saved is not None and saved.is_ours and saved != configured
    new_file = None
    if is_outdated or result.run_files.transform is None:
        new_file = NewFile(result.folder / TRANSFORM_FILE, configured.encode(), replaces=is_outdated)
    return Backfill(new_file, configured.policy, refusal, warnings)


def _frame_problems(result: ResultFiles) -> tuple[Refusal | None, Sequence[ResultWarning]]:
    """Return the reason why the result's frame is unknown (None if it is known), and the warnings about that frame."""
    # `declared.run` is what the run's transform file or config says, and `declared.choices` what the user chose.
    declared = read_declarations(result, run_frame(result))
    has_default_frame = declared.decoding and declared.decoding.convention.default_frame
    # The coordinate convention's default frame can stand in for a missing frame, but not for an invalid one.
    is_frame_known = declared.frame or (has_default_frame and not declared.run.is_broken)
    user_overrides_frame = "frame" in declared.choices
    refusal = None if is_frame_known else declared.run.fault
    warnings = () if user_overrides_frame else declared.run.warnings
    return refusal, warnings


def _saved_transform(result: ResultFiles) -> Transform | None:
    file = result.run_files.transform
    return read_transform(file) if file else None


def _config_transform(result: ResultFiles) -> Transform:
    """Return the transform that the run's config implies, or raise a refusal if there is no config."""
    if configs := result.run_files.configs:
        return from_config(agreed_config(configs), configs, result.model_id)
    remedy = f"Restore the run's config, or {_PIN_REMEDY}"
    if result.runs:
        raise Refusal(Cause.MISSING_CONFIG, result.runs[0], "it has no config.json or config.yaml", remedy)
    detail = f"no run's config has the model_id or run_id {result.model_id}"
    raise Refusal(Cause.MISSING_CONFIG, result.folder, detail, remedy)


def _effective_transform(result: ResultFiles) -> tuple[Transform, File]:
    """Return the image transform that applies, and its file: the transform file if it has a policy, else the config.

    A transform file that we wrote only repeats the config, so it applies only if the config is gone.
    """
    saved, files = _saved_transform(result), result.run_files
    repeats_config = saved and saved.is_ours and files.configs
    if files.transform and saved and saved.policy and not repeats_config:
        return saved, files.transform
    return _config_transform(result), files.configs[0]


def _frame_of(transform: Transform, file: File) -> Frame:
    """Return the frame of a transform, or raise a refusal that names `file` if its policy is missing or unknown."""
    if transform.policy is None:
        raise Refusal(Cause.MISSING_POLICY, file, f"it has no {POLICY}", f"Add it to the config, or {_PIN_REMEDY}")
    if transform.policy not in FRAMES:
        detail = f"the policy is {transform.policy[:60]!r}"
        raise Refusal(Cause.UNKNOWN_POLICY, file, detail, f"If it is misspelt, correct it. Otherwise {_PIN_REMEDY}")
    return Frame.named(transform.policy, transform.target_resolution)


def _config_warnings(result: ResultFiles, transform: Transform) -> list[ResultWarning]:
    """Return a warning if the transform's policy differs from the config's."""
    configured = _if_readable(lambda: _config_transform(result))
    if configured is None or configured.policy == transform.policy:
        return []
    return [TransformContradictsConfig(transform.policy, configured.policy)]


def _if_readable(read: Callable[[], T]) -> T | None:
    """Return `read()`, or None if its file is invalid or forbidden, since the file may not be needed.

    Any other failure of the storage is raised.
    """
    try:
        return read()
    except Failure as failure:
        if failure.cause is not Cause.PERMISSION_DENIED:
            raise
    except Refusal:
        pass
    return None
