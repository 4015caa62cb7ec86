"""Convert an `eval` folder to the form that ARCTIC's leaderboard takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from vlm_rescore.benchmarks.arctic import sequences, validation
from vlm_rescore.benchmarks.arctic.sequences import IMAGES, PREDICTED, SEQUENCE, VIEWS, decode_pt, encode_pt
from vlm_rescore.benchmarks.submissions import Packing
from vlm_rescore.core.arrays import Indices
from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.core.words import abbreviate, count
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree

_Sequences = Mapping[str, Mapping[str, File]]


def packing(folder: Location, truth: Location | None, zip_name: str | None) -> Packing:
    """Return the files of ARCTIC's leaderboard zip for one task and protocol, with its faults and warnings.

    The extraction script writes every task, split and view into one folder, so only some of its sequences are used.
    """
    tree = Tree()
    folder = folder / "eval" if "eval" in tree[folder].folders else folder
    by_sequence = sequences.files_by_sequence(tree[folder], tree)
    task, protocol = _task_and_protocol(by_sequence, zip_name, folder)
    chosen = _test_sequences(by_sequence, task, protocol, truth)
    submission = Packing(_zip_members(chosen, task, protocol))
    misnamed = [
        name for name in tree[folder].folders if not SEQUENCE.fullmatch(name) and "preds" in tree[folder / name].folders
    ]
    submission.faults += [f"{name}: {validation.MISNAMED}" for name in misnamed]
    if chosen:
        submission.faults += validation.archive_faults(submission, truth)
    else:
        submission.faults.append(f"it has no {task} predictions of {protocol}'s test split")
    if others := sorted(by_sequence.keys() - chosen.keys()):
        submission.warnings.append(
            f"Left out {count(len(others), 'sequence')} of another split, view or task: {abbreviate(others)}"
        )
    if not truth:
        have_targets = any(map(sequences.has_targets, chosen.values()))
        about_targets = " They have targets, unlike those of the test split." if have_targets else ""
        submission.warnings.append(
            f"Without --truth, the sequences were not checked against the test split.{about_targets}"
        )
    return submission


def _zip_members(by_sequence: _Sequences, task: str, protocol: str) -> Mapping[str, Callable[[], bytes]]:
    """Return, by path in the zip, a function that makes each sequence's file of image names or of predictions."""
    members = {}
    for name, files in by_sequence.items():
        for key in (IMAGES, *PREDICTED[task]):
            if key in files:
                path = f"{task}_{protocol}_test/eval/{name}/{files[key].parent.name}/{key}.pt"
                members[path] = partial(_submission_file, files, key)
    return members


def _test_sequences(by_sequence: _Sequences, task: str, protocol: str, truth: Location | None) -> _Sequences:
    """Return the sequences of the test split that have predictions for this task, in this protocol's views.

    The test split is the one that `truth` lists, or else the sequences without targets. If all have targets, all count.
    """
    predicted = {
        name: files
        for name, files in by_sequence.items()
        if task in sequences.tasks_in(files) and int(name.rpartition("_")[2]) in VIEWS[protocol]
    }
    if truth:
        _, test_takes = validation.takes_of_test_split(truth, protocol)
        if test_takes:
            return {name: files for name, files in predicted.items() if sequences.take_of(name) in test_takes}
    without_targets = {name: files for name, files in predicted.items() if not sequences.has_targets(files)}
    return without_targets or predicted


def _task_and_protocol(by_sequence: _Sequences, zip_name: str | None, folder: Location) -> tuple[str, str]:
    """Return the task and the protocol to submit, such as `pose` and `p1`.

    They come from a name like `pose_p1_test`, of the zip or of the folder above `folder`. Without such a name, the
    sequences must all be of one task and protocol.
    """
    if named := validation.TASK.search(f"{zip_name} {folder.parent.name}"):
        return named[1], named[2]
    submissions = {
        (task, sequences.protocol_of(name)) for name, files in by_sequence.items() for task in sequences.tasks_in(files)
    }
    if not submissions:
        raise UsageError(f"{folder} holds no <subject>_<sequence>_<view>/preds/ with pred.mano.* or pred.dist.* files.")
    if len(submissions) > 1:
        zips = " or ".join(sorted(f"{task}_{protocol}_test.zip" for task, protocol in submissions))
        raise UsageError(f"{folder} holds several submissions. Choose one by the name of `pack`'s --out: {zips}.")
    return submissions.pop()


def _submission_file(files: Mapping[str, File], key: str) -> bytes:
    """Return a sequence's `.pt` file `key`, re-encoded in frame order and without the last batch's padding.

    A file that cannot be put in order is left as it is, for the validator to report.
    """
    value = decode_pt(files[key].read(), files[key])
    order = _frame_order(files[IMAGES]) if IMAGES in files else None
    is_scalar = not isinstance(value, list) and not value.ndim
    if order is None or is_scalar or len(value) < len(order):
        return encode_pt(value)
    # `order` has an index for each image, so the padding after the last image's row drops out.
    return encode_pt([value[frame] for frame in order] if isinstance(value, list) else value[order])


def _frame_order(file: File) -> Indices | None:
    """Return the indices that sort a file of image names by frame number, or None if it is invalid."""
    with contextlib.suppress(Refusal):
        images = decode_pt(file.read(), file)
        if isinstance(images, list) and images:
            return np.argsort(list(map(validation.frame_number, images)), kind="stable")
    return None
