"""Find the training step in a path, in the forms that trainers and their users write."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_EPOCH = r"(?:[-_]epoch[-_=]?\d+)"
_LOGGED = r"(?:-[a-z_]*(?:loss|acc|accuracy)[a-z_]*=(?:-?\d+\.\d+|inf|nan))"
_WEIGHTS = r"(?:\.(?:pt|pth|ckpt)(?![a-z\d]))"
# This matches everything that changes from one checkpoint to the next, so that the rest names the training run.
_STEP = re.compile(
    rf"""(?ix)
    (?:
        (?:^|[-_.]+) checkpoint_ (?:\d{{1,2}}_(?=\d{{3,7}}(?!\d)) | \d+_(?=\d+\.pt))  # fairseq: checkpoint_1_500.pt
      | (?:^|[-_.]+) epoch[-_=]?\d+ [-_] step[-_=]?                                    # Lightning: epoch=1-step=500
      | (?:^|[-_.]+) (?:checkpoint|ckpt|global[-_]?step|step|iter) [-_=]?
      | ^steps [-_=]?                               # inside a name it is a setting, as in warmup_steps100
    )
    (?P<step>\d{{1,15}}) (?![a-z\d]|\.\d)
    {_EPOCH}? {_LOGGED}* {_WEIGHTS}?                # Prismatic: step-000500-epoch-01-loss=0.4100.pt
    """
)
_VERL_DUMP = re.compile(r"(\d{1,7})\.jsonl")
_DAY, _TIME = r"20\d\d-?\d\d-?\d\d", r"\d\d[-_:]?\d\d(?:[-_:]?\d\d(?:\.\d+)?)?"
# Early lmms-eval named a folder for the time, the model, and a hash of the arguments with the checkpoint's path.
_EVALUATION_FOLDER = re.compile(rf"T?{_DAY}(?:[-_T ]{_TIME})?|(?:{_DAY}|\d{{4}})_\d{{4,6}}_.*_model_args_[\da-f]+")
_MAY_NAME_A_STEP = re.compile(r"checkpoint|ckpt|step|iter|\d\.jsonl$")


class Checkpoint(NamedTuple):
    """A path, split into its training run and its step."""

    training_run: str
    """The path without its step, which is the same for all checkpoints of one run."""
    step: int | None
    """The training step, or None if the path has none."""


@lru_cache(maxsize=4096)
def checkpoint_of(path: str) -> Checkpoint:
    """Split a path into its training run and its step.

    `ours/checkpoint-500/eval` is step 500 of `ours/eval`, and `ours-global_step_200` is step 200 of `ours`.
    """
    if not _MAY_NAME_A_STEP.search(path.lower()):
        return Checkpoint(path, None)
    names = path.split("/")
    matches = [(depth, match) for depth, name in enumerate(names) for match in _STEP.finditer(name)]
    if not matches:
        dump = _VERL_DUMP.fullmatch(names[-1])
        if dump:  # verl names each dump for its step alone, as in 500.jsonl
            return Checkpoint("/".join(names[:-1]) or ".", int(dump[1]))
        return Checkpoint(path, None)

    # The last step counts. lmms-eval repeats the checkpoint's name below its output folder, so it can occur twice.
    # A different step belongs to an earlier stage of training, and stays in the name.
    _, last_match = matches[-1]
    step = int(last_match["step"])
    matches = [(depth, match) for depth, match in matches if int(match["step"]) == step]
    for depth, match in reversed(matches):
        names[depth] = names[depth][: match.start()] + names[depth][match.end() :]
    step_depths = {depth for depth, _ in matches}
    for depth in step_depths:
        names[depth] = names[depth].strip("-_.")

    # A timestamp below the checkpoint is when it was evaluated, and is dropped. One above it tells training runs apart.
    below = min(step_depths) + 1
    names[below:] = [name for name in names[below:] if not _EVALUATION_FOLDER.fullmatch(name)]
    return Checkpoint("/".join(filter(None, names)) or ".", step)
