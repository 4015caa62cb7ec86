"""Warnings about a result's rows, its examples and their ground truth."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.words import abbreviate, count


class RepeatedRows(ResultWarning):
    """Some rows repeat an earlier row's example and answer. Each such example counts once."""

    rows: int

    remedy = "Nothing is needed. Distributed samplers repeat rows to give their shards equal lengths."

    def __str__(self) -> str:
        return f"left out {count(self.rows, 'exact repeat')} of earlier rows"


class RanksDisagree(ResultWarning):
    """A few examples have different answers in different rank files.

    The answer in the file that sorts last was used.
    """

    ids: Sequence[str]

    remedy = (
        "Nothing is needed if a distributed sampler repeated those examples. Otherwise, evaluate again into an "
        "empty folder."
    )

    def __str__(self) -> str:
        return (
            f"the rank files have different answers for {count(len(self.ids), 'id')} ({abbreviate(self.ids)}); the "
            "file that sorts last was used"
        )


class ShardsDisagree(ResultWarning):
    """Some examples have different answers in different shards of a LAVIS result. The first answer was used."""

    ids: Sequence[str]

    remedy = (
        "Nothing is needed if a distributed sampler repeated those examples. Otherwise, evaluate again into an "
        "empty folder."
    )

    def __str__(self) -> str:
        return (
            f"the shards have different answers for {count(len(self.ids), 'id')} ({abbreviate(self.ids)}); the first "
            "answer was used"
        )


class LastAnswerCounts(ResultWarning):
    """A few examples, under 1%, are repeated with different answers. The last answer to each was used."""

    examples: int

    remedy = (
        "Nothing is needed if a distributed sampler repeated them. If they are samples, add a field such as "
        "`sample` that numbers them."
    )

    def __str__(self) -> str:
        return f"the rows repeat {count(self.examples, 'example')} with different answers; the last answer was used"


class OneShard(ResultWarning):
    """One file was given to `score`, and its name says that it is one shard of several."""

    remedy = "Give `score` the folder, to score all the shards together."
    makes_result_partial = True

    def __str__(self) -> str:
        return "the file's name says that it is one shard of several; give its folder to score them together"


class TruthJoined(ResultWarning):
    """The answers have no ground truth of their own, so it was taken from another file that has the same ids."""

    file_name: str
    key: str
    """The field that both files have."""

    remedy = "Check that this is the right file. If it is not, give `score` the right one with `--truth`."

    def __str__(self) -> str:
        return f"the ground truth was taken from {self.file_name}, joined by the field {self.key}"


class MatchedByContent(ResultWarning):
    """The result's ids are not those in vlm-evaluation's metadata, so its rows were matched by expression and box."""

    metadata_file: str

    remedy = (
        "Nothing is needed: RefCOCO's ids change whenever the metadata is built again. To match by id, use the "
        "`--dataset-root` that the run was evaluated with."
    )

    def __str__(self) -> str:
        return f"the ids are not those in {self.metadata_file}, so the rows were matched by expression and box"


class PartialRun(ResultWarning):
    """lmms-eval evaluated only a part of the task, as it does with `--limit` or `--offset`."""

    rows: int
    rows_of_the_task: int

    remedy = "Evaluate the whole task before you compare the score with others."
    makes_result_partial = True

    def __str__(self) -> str:
        return f"only {self.rows:,} of the task's {self.rows_of_the_task:,} rows were evaluated (--limit or --offset)"


class RowsOutsideSplit(ResultWarning):
    """A log has rows that are not in the standard split that it names.

    The reported score counts them, and our scores do not.
    """

    split: str
    outside: int
    rows: int

    remedy = "Quote the new score, which covers only examples of the standard split."

    def __str__(self) -> str:
        return (
            f"{self.outside:,} of the {self.rows:,} rows for {self.split} are not in that standard split; the "
            "reported score counts them, but the old and new scores leave them out"
        )


class PartOfSplit(ResultWarning):
    """The result has only some of the examples of a standard split, so its score is not the split's score."""

    split: str
    examples: int
    size: int

    remedy = "Evaluate the whole split, or compare runs on the examples that they share with `compare --baseline`."
    makes_result_partial = True

    def __str__(self) -> str:
        return f"the result has only {self.examples:,} of the {self.size:,} examples of {self.split}"


class NonstandardBoxes(ResultWarning):
    """A log's ground-truth boxes are not those of the standard split that it names. They were used as they are."""

    remedy = "Compare the score only with results on the same examples."

    def __str__(self) -> str:
        return "the ground-truth boxes are not those of a standard split"


class SplitUnknown(ResultWarning):
    """The ground-truth boxes are RefCOCO's, but they do not show which dataset and split the result is on."""

    remedy = "Put the split, such as `refcoco+_val`, in the file's name."

    def __str__(self) -> str:
        return (
            "the ground-truth boxes are RefCOCO's, but do not show which split this is; put the split, such as "
            "refcoco+_val, in the file's name"
        )


class TruthUnitsInferred(ResultWarning):
    """The ground-truth boxes do not fit their images as pixels, so they were read as percent or thousandths of the
    image.
    """

    units: str

    remedy = "Check the units. To declare them, use a flag such as `--column box_xyxy_percent=FIELD`."

    def __str__(self) -> str:
        return f"the ground-truth boxes were read as {self.units} of the image, because they do not fit it as pixels"


class SizesUnknown(ResultWarning):
    """No image size or video duration is known, so only the decodings that need none were considered."""

    source: str = "image"
    """What the examples are: `image` or `video`."""

    remedy = "Save each image's width and height, or each video's duration, with its answer."

    def __str__(self) -> str:
        size = "size" if self.source == "image" else "duration"
        return f"no {self.source}'s {size} is known, so only the decodings that need no {size} were considered"


class PolygonsRepaired(ResultWarning):
    """The evaluation script converted the ground-truth polygons as if they were xywh boxes, which moved one corner of
    each. We undid that before scoring.
    """

    polygons: int

    code = "PolygonsMended"
    remedy = "Correct the script, so that it converts only boxes."

    def __str__(self) -> str:
        return (
            f"a conversion from xywh had moved a corner of {count(self.polygons, 'ground-truth polygon')}, and was "
            "undone"
        )


class NoRefusalRows(ResultWarning):
    """An OSWorld-G result lacks the 54 examples that have no target, which the model should decline to answer."""

    remedy = "Evaluate those examples too, or compare the score only with others that leave them out."

    def __str__(self) -> str:
        return "the result lacks OSWorld-G's 54 examples that have no target, which changes the score"


class ScreenSpotVersionUnknown(ResultWarning):
    """The rows fit both ScreenSpot and ScreenSpot-v2, so the result is not assigned to either."""

    remedy = "Put the version, such as `screenspot_v2`, in the file's name, or evaluate the whole set."

    def __str__(self) -> str:
        return "the rows are in both ScreenSpot and ScreenSpot-v2, so the version is unknown"


class RowsDifferFromSet(ResultWarning):
    """Some rows have a ground-truth box that the standard set does not have. The file's own box was used for them."""

    split: str
    rows: int

    remedy = "Check that the evaluation used an unchanged copy of the set."

    def __str__(self) -> str:
        return (
            f"the ground-truth box of {count(self.rows, 'row')} is not in {self.split}, so the box in the file was used"
        )


class RowsUnidentified(ResultWarning):
    """Some rows have no ground truth and cannot be matched to one example of the standard set. They were left out."""

    unidentified: int
    rows: int

    remedy = "Save the ground truth with each answer."

    def __str__(self) -> str:
        return (
            f"left out {self.unidentified:,} of the {self.rows:,} rows, which have no ground truth and cannot be "
            "matched to an example"
        )


class RowsAmbiguous(ResultWarning):
    """Some rows have no ground truth, and their instruction fits several examples of the standard set.

    They score the same against each of those.
    """

    rows: int

    remedy = "Nothing is needed, since the accuracy does not depend on which example is meant."

    def __str__(self) -> str:
        return (
            f"the instruction of {count(self.rows, 'row')} fits several examples of the set; the accuracy is the same "
            "whichever is meant"
        )


class ExamplesUnanswered(ResultWarning):
    """Some examples in the ground-truth file have no answer. They were left out of the score."""

    unanswered: int
    examples: int

    remedy = "Evaluate the missing examples before you compare the score with others."
    makes_result_partial = True

    def __str__(self) -> str:
        return (
            f"{self.unanswered:,} of the {self.examples:,} examples in the ground truth have no answer, and were left "
            "out"
        )
