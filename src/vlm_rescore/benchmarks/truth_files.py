"""Find the ground truth of a result among the files that a user has provided."""

from __future__ import annotations

from collections.abc import Callable

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal, Skipped
from vlm_rescore.core.words import abbreviate
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File, Location
from vlm_rescore.storage.tree import Tree


def truth_place(result: ResultFiles, place: Location | None) -> Location:
    """Return `place`, where the ground truth should be, or skip the result if the user gave none."""
    if place is None:
        remedy = "Give --dataset-root."
        raise Skipped(Cause.NO_DATASET_ROOT, result.folder, "its ground truth is in a separate file", remedy)
    return place


def truth_files(place: Location, tree: Tree, suffix: str, description: str) -> tuple[File, ...]:
    """Return the files in `place` that end in `suffix`, or `place` itself if it is a file."""
    if files := tree[place].ending(suffix):
        return files
    if file := place.as_file():
        return (file,)
    raise Skipped(Cause.NO_TRUTH, place, f"it holds no {suffix} file", f"Put {description} there.")


def choose_truth(result: ResultFiles, agreement: Callable[[File], float], description: str) -> File:
    """Return the ground truth file for which `agreement`, the share of the predictions that it covers, is highest.

    A tie goes to the file that a folder in the result's path is named after, and is otherwise refused. If no file
    covers half of the predictions, the result is skipped with a request for `description`, the missing ground truth.
    """
    predictions = result.predictions[0]
    shares = {file: agreement(file) for file in result.truth}
    best_share = max(shares.values())
    if best_share < 0.5:
        detail = f"its ids or sizes do not match {abbreviate(shares)}"
        raise Skipped(Cause.NO_TRUTH, predictions, detail, f"Provide {description} for this dataset and split.")
    best = [file for file, share in shares.items() if share == best_share]
    chosen = [file for file in best if file.stem in predictions.path.split("/")] or best
    if len(chosen) > 1:
        remedy = "Keep one of them, or put the result in a folder that is named after the right one."
        raise Refusal(Cause.AMBIGUOUS_TRUTH, predictions, f"{abbreviate(best)} fit it equally well", remedy)
    return chosen[0]
