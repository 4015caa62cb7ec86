"""Convert an `eval` folder to the form that ARCTIC's leaderboard takes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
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
    """Return the submission for one task and protocol, with its faults.

    The extraction script writes every task, split and view into one folder, so only some of its sequences are used.
    """
    tree = Tree()
    folder = folder / "eval" if "eval" in tree[folder].folders else folder
    by_sequence = sequences.files_by_sequence(tree[folder], tree)
    task, protocol = _task_and_protocol(by_sequence, f"{zip_name} {folder.parent.name}", folder)
    chosen = _test_sequences(by_sequence, task, protocol, truth)
    members = {}
    for name, files in chosen.items():
        for key in (IMAGES, *PREDICTED[task]):
            if key in files:
                path = f"{task}_{protocol}_test/eval/{name}/{files[key].parent.name}/{key}.pt"
                members[path] = partial(_submission_file, files, key)
    submission = Packing(members)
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


def _test_sequences(by_sequence: _Sequences, task: str, protocol: str, truth: Location | None) -> _Sequences:
    """Return the sequences of the test split that have predictions for this task, in this protocol's views."""
    predicted = {
        name: files
        for name, files in by_sequence.items()
        if task in sequences.tasks_in(files) and int(name.rpartition("_")[2]) in VIEWS[protocol]
    }
    test_takes = validation.takes_of_test_split(truth, protocol)[1] if truth else set()
    if test_takes:
        return {name: files for name, files in predicted.items() if sequences.take_of(name) in test_takes}
    # The test split is the one without targets.
    return {name: files for name, files in predicted.items() if not sequences.has_targets(files)} or predicted


def _task_and_protocol(by_sequence: _Sequences, names: str, folder: Location) -> tuple[str, str]:
    """Return the task and the protocol in `names`, such as `pose_p1_test.zip`, or else the folder's only ones."""
    if named := validation.TASK.search(names):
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
    """Return a `.pt` file in frame order, as 32-bit floats, without the last batch's padding.

    A file that cannot be put in order is left as it is, for the validator to report.
    """
    value = decode_pt(files[key].read(), files[key])
    order = _frame_order(files[IMAGES]) if IMAGES in files else None
    is_scalar = not isinstance(value, list) and not value.ndim
    if order is None or is_scalar or len(value) < len(order):
        return encode_pt(value)
    return encode_pt([value[frame] for frame in order] if isinstance(value, list) else value[order])


def _frame_order(file: File) -> Indices | None:
    """Return the indices that sort a file of image names by frame number, or None if it is invalid."""
    with contextlib.suppress(Refusal):
        images = decode_pt(file.read(), file)
        if isinstance(images, list) and images:
            return np.argsort(list(map(validation.frame_number, images)), kind="stable")
    return None
