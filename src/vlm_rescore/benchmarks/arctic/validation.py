"""Find what ARCTIC's leaderboard would reject. It allows ten submissions a month, so all faults are listed at once."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vlm_rescore.benchmarks.arctic.assets import SPLITS, read_splits
from vlm_rescore.benchmarks.arctic.sequences import (
    IMAGES,
    PREDICTED,
    SEQUENCE,
    VIEWS,
    array_faults,
    decode_pt,
    protocol_of,
)
from vlm_rescore.benchmarks.submissions import Members
from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.words import abbreviate
from vlm_rescore.storage.archives import open_zip
from vlm_rescore.storage.location import File, Location

TASK = re.compile(r"(pose|field)_(p1|p2)_test")
MISNAMED = "a sequence's folder must be named <subject>_<sequence>_<view>"
_TREE = "<pose|field>_<p1|p2>_test/eval/<sequence>/<preds|meta_info>/<key>.pt"


def faults(file: File, truth: Location | None) -> list[str]:
    """Return every fault of a zip file. With `truth`, also check that it covers the test split."""
    with open_zip(file) as archive:
        return archive_faults(archive, truth)


def archive_faults(archive: Members, truth: Location | None) -> list[str]:
    """Return every fault of the files of a zip, or of one that has yet to be written."""
    roots: dict[str, dict[str, str]] = {}  # Each folder of sequences has a mapping from their names to their paths.
    misplaced = []
    for name in archive.members:
        if match := re.fullmatch(
            r"(?P<path>(?P<root>.*?)/?(?P<sequence>[^/]+))/(?:preds|meta_info|targets)/[^/]+", name
        ):
            roots.setdefault(match["root"], {})[match["sequence"]] = match["path"]
        else:
            misplaced.append(name)
    all_faults = [f"these files are outside {_TREE}: {abbreviate(misplaced)}"] if misplaced else []
    if len(roots) != 1:
        all_faults.append(f"the zip must hold exactly one tree {_TREE}, and holds {len(roots)}")
    for root, sequences in roots.items():
        all_faults += _tree_faults(archive, root, sequences, truth)
    return all_faults


def takes_of_test_split(truth: Location, protocol: str) -> tuple[File, set[str]]:
    """Return the protocol file and the recordings of its test split. `truth` is that file, or ARCTIC's data folder."""
    file = (truth / f"{SPLITS}/protocol_{protocol}.json" if truth.is_folder() else truth).file()
    return file, set(read_splits(file).get("test", ()))


def frame_number(image: str) -> int:
    """Return the frame number in an image's name, or -1 if it has none."""
    match = re.search(r"(\d{1,9})\.jpg$", image)
    return int(match[1]) if match else -1


def _tree_faults(archive: Members, root: str, sequences: dict[str, str], truth: Location | None) -> Iterator[str]:
    """Yield the faults of the sequences under `root`, which are given as a mapping from name to path.

    This checks the folders' names, each sequence's files, that each take (recording) has the protocol's camera views,
    and, with `truth`, that the takes are those of the test split.
    """
    if named := TASK.search(root):
        task, protocol = named.groups()
    else:  # Continue with what the content suggests, to find the other faults too.
        task = "field" if any("pred.dist." in name for name in archive.members) else "pose"
        protocol = "p2" if all(protocol_of(name) == "p2" for name in sequences) else "p1"
    if root != f"{task}_{protocol}_test/eval":
        yield f"the sequences are in '{root}/', and must be in <pose|field>_<p1|p2>_test/eval/, the task's name first"
    takes: dict[str, set[int]] = {}
    for name, path in sorted(sequences.items()):
        name_match = SEQUENCE.fullmatch(name)
        if name_match is None:
            yield f"{name}: {MISNAMED}"
        else:
            subject, recording, view = name_match.groups()
            takes.setdefault(f"{subject}/{recording}", set()).add(int(view))
        yield from (f"{name}/{fault}" for fault in _sequence_faults(archive, path, task, name_match))
    for take, views in takes.items():
        if views != set(VIEWS[protocol]):
            yield f"{take}: it has views {sorted(views)}, but {protocol} needs exactly {list(VIEWS[protocol])}"
    if truth:
        file, listed = takes_of_test_split(truth, protocol)
        if not listed:
            yield f"{file} lists no test split to check the sequences against"
        else:
            yield from (f"{take}: this sequence of {file.name} is missing" for take in sorted(listed - takes.keys()))
            yield from (f"{take}: not in the test split of {file.name}" for take in sorted(takes.keys() - listed))


def _sequence_faults(archive: Members, path: str, task: str, name_match: re.Match[str] | None) -> Iterator[str]:
    """Yield the faults of one sequence's files: missing or unreadable ones, wrong image names, and wrong arrays.

    `name_match` splits its folder's name into subject, recording and view. It is None if that name is invalid.
    """
    images_file = f"meta_info/{IMAGES}.pt"
    shapes = {f"preds/{key}.pt": shape for key, shape in PREDICTED[task].items()}
    values: dict[str, Floats | list[str]] = {}
    for name in (images_file, *shapes):
        if f"{path}/{name}" not in archive.members:
            yield f"{name}: it is missing"
            continue
        try:
            values[name] = decode_pt(archive.read(f"{path}/{name}"), name)
        except Skipped:  # torch is not installed, which is no fault of the submission.
            raise
        except Refusal as refusal:
            yield f"{name}: {refusal.detail}"
    frames = None
    if images_file in values:
        images = values.pop(images_file)
        if not isinstance(images, list) or not images:
            yield f"{images_file}: it must be a list of image paths"
        else:
            frames = len(images)
            yield from (f"{images_file}: {fault}" for fault in _image_name_faults(images, name_match))
    for name, value in values.items():
        yield from (f"{name}: {fault}" for fault in array_faults(value, shapes[name], frames))


def _image_name_faults(images: list[str], name_match: re.Match[str] | None) -> Iterator[str]:
    """Yield the faults of a sequence's image names: repeats, wrong order, and paths that are not of this sequence.

    `name_match` splits the sequence's name into subject, recording and view. If it is None, paths are not checked.
    """
    if len(set(images)) < len(images):
        yield f"{len(images) - len(set(images)):,} image names are repeated"
    if images != sorted(images, key=frame_number):
        yield "the frames are not in order"
    if name_match:
        ending = "/".join(name_match.groups())
        if misnamed := [image for image in images if not re.search(rf"(?:^|/){re.escape(ending)}/\d+\.jpg$", image)]:
            yield f"{len(misnamed):,} image names do not end in {ending}/<frame>.jpg: {abbreviate(misnamed, 1)}"
