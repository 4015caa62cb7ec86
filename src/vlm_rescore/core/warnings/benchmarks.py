"""Warnings about the results of Toloka, Sherlock, LAVIS and ARCTIC."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.words import abbreviate, count


class ImagesUnanswered(ResultWarning):
    """A Toloka answer file has no row for some images of the ground truth, so those images score 0."""

    unanswered: int
    images: int

    remedy = "Add a row for every image."

    def __str__(self) -> str:
        return f"{self.unanswered:,} of {self.images:,} images have no row in the answers, and score 0"


class ImagesWithoutBox(ResultWarning):
    """Some boxes in a Toloka answer file are empty or have their edges reversed, so those images score 0."""

    invalid: int
    images: int

    remedy = "Write each box so that left is less than right, and top is less than bottom."

    def __str__(self) -> str:
        return f"{self.invalid:,} of {self.images:,} images have an empty or reversed box, and score 0"


class SomeRetrievalSplits(ResultWarning):
    """A Sherlock result has only some of the retrieval splits, so its retrieval scores are not the leaderboard's."""

    scored: int
    offered: int
    """The number of retrieval splits in the answer keys."""

    remedy = "Save the scores of every retrieval split."
    makes_result_partial = True

    def __str__(self) -> str:
        return (
            f"the retrieval scores are the mean of only {self.scored} of the {self.offered} splits, so they are not "
            "the leaderboard's scores"
        )


class TiedAssignments(ResultWarning):
    """In Sherlock's localization task, tied scores allow several assignments, and the leaderboard may choose another
    one than we do.
    """

    images: int
    lowest: float
    highest: float

    remedy = "Break the ties in the model's scores, or quote the range that the warning gives."

    def __str__(self) -> str:
        return (
            f"tied scores decide the assignment in {count(self.images, 'image')}, and the leaderboard breaks ties "
            f"differently, so its localization/gt_bbox may be anywhere from {self.lowest:.2f} to {self.highest:.2f}"
        )


class SomeImagesCaptioned(ResultWarning):
    """Only some images of the ground truth have a predicted caption, and the scores cover only those."""

    captioned: int
    images: int

    remedy = "Caption every image of the split before you compare the scores with others."
    makes_result_partial = True

    def __str__(self) -> str:
        return f"only {self.captioned:,} of {self.images:,} images have a prediction, and only those were scored"


class CorpusTooSmall(ResultWarning):
    """There are too few captions for CIDEr, which weighs each word by how rare it is among all the images scored."""

    images: int

    remedy = "Score more images, or ignore CIDEr."

    def __str__(self) -> str:
        return (
            f"CIDEr is not meaningful on {count(self.images, 'image')}, because it weighs words by how rare they are "
            "in the whole set"
        )


class NotTenAnswers(ResultWarning):
    """A LAVIS result was scored as A-OKVQA, but some of its questions do not have ten ground-truth answers."""

    questions: int

    remedy = "Check that the file is an A-OKVQA result, and that its `gt_ans` lists are complete."

    def __str__(self) -> str:
        return (
            f"the result was scored as A-OKVQA, although {self.questions:,} of its questions do not have ten "
            "ground-truth answers"
        )


class OtherSequences(ResultWarning):
    """An ARCTIC folder also holds sequences of another split or protocol, which were not scored."""

    split: str
    others: Sequence[str]

    remedy = "To score the other sequences, extract each split and protocol into a folder of its own."

    def __str__(self) -> str:
        return f"only {self.split} was scored, and sequences outside it were left out: {abbreviate(self.others)}"
