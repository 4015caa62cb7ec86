"""The one grading. What differs between kinds of target, such as boxes and points, is behind `TargetKind`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.grounding.answers import Answers, ParsedNumbers
from vlm_rescore.grounding.boxes import ORDERS, Boxes, Sizes
from vlm_rescore.grounding.conventions import ANY_SYNTAX, CONVENTIONS, Convention, convention_named, scale_name
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import WHOLE_VIDEO
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.predictions import Predictions
from vlm_rescore.grounding.shapes import Shapes
from vlm_rescore.grounding.targets import Targets

if TYPE_CHECKING:
    from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate, Sample

NO_ANSWER = "no answer"


class Words(NamedTuple):
    """What messages call the parts of a kind of target."""

    one: str
    several: str
    overlap: str | None
    """The measure of how well an answer meets its target, or None if it only hits or misses."""
    source: str = "image"


class TargetKind(ABC):
    """A kind of target. `kinds.py` lists them, and no other module branches on which one it has."""

    name: ClassVar[str]
    """As `Grader` takes it."""
    benchmark: ClassVar[str]
    """The benchmark of dumps with such targets, as `score` takes it."""
    words: ClassVar[Words]
    threshold: float
    """The least overlap that is correct."""

    mark: ClassVar[Literal["outline", "dot", "bar"]] = "outline"
    """How a prediction is drawn."""
    size_limits: ClassVar[Sequence[float]] = (0.05, 0.1, 0.2, 0.4)
    """Between the bands of a target's size, as shares of its image."""
    misses: ClassVar[Sequence[str]]
    """The kinds of error, in the order in which they are listed."""

    has_outlines: ClassVar[bool] = False
    """Whether the ground truth may be a polygon, or be absent."""
    has_frames: ClassVar[bool] = True
    """Whether a run's config and its model's family say anything about its answers."""
    whole_frame: ClassVar[Frame] = Frame("resize-naive")
    nearby: ClassVar[float] = 15
    """In pixels: how close two decodings put an answer if they are hard to tell apart."""
    own_units: ClassVar[Convention] = CONVENTIONS["pixels"]
    """Those in which ground truth needs no size."""
    any_syntax: ClassVar[Convention] = ANY_SYNTAX
    """The convention that the audit starts from where nothing names one."""
    tolerance: ClassVar[float] = 0.2
    """How far a good answer's centre may be from its target's, as a share of the target's side."""
    audit_thresholds: ClassVar[Sequence[float]] = (0.5,)
    """The overlap at which the audit quotes accuracy, and then any stricter one that shows a small error."""

    @abstractmethod
    def parse(self, answers: Answers, convention: Convention) -> ParsedNumbers:
        """The numbers of each answer, as it wrote them."""

    @abstractmethod
    def untrimmed(self, parsed: ParsedNumbers, decoding: Decoding, seen_size: Sizes) -> Boxes:
        """In 0..1 of the frame. `seen_size` is as `Targets.seen_size` returns it."""

    @abstractmethod
    def trim(self, untrimmed: Boxes, convention: Convention) -> Boxes:
        """NaN for those that cannot count."""

    @abstractmethod
    def read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> Predictions:
        """The three steps above, with the reason for each answer that was not read."""

    @abstractmethod
    def overlap(self, predicted: Boxes, truth: Boxes) -> Floats:
        """How well each prediction meets a true box, from 0 to 1. Both are in the same units."""

    @abstractmethod
    def fit(self, pixels: Boxes, truth: Boxes) -> Floats:
        """The audit's measure of the same, which also tells near decodings apart."""

    @abstractmethod
    def hits(self, pixels: Boxes, truth: Boxes, slack: int) -> Mask:
        """Return which predictions are correct. `slack` makes the test slightly stricter (-1) or more lenient (1)."""

    @property
    def test(self) -> str:
        """What makes an answer correct, in words."""
        return f"{self.words.overlap} of at least {self.threshold}"

    @abstractmethod
    def usual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        """Return the decodings that the audit always tries, with the one in use first."""

    def unusual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        """Return those that are worth their time only where the usual ones leave a doubt."""
        return []

    @abstractmethod
    def drift(self, candidate: Candidate) -> DriftEstimate | None:
        """Return the systematic error that is left under a decoding, or None if too few answers hit to tell."""

    def kinds_of_misses(self, predicted: Boxes, truth: Boxes, sizes: Sizes, is_another_object: Mask) -> list[str]:
        """Return one of `misses` for each prediction, as if it were wrong. A `Matching` has its own."""
        raise NotImplementedError

    def with_threshold(self, threshold: float) -> TargetKind:
        """Return the kind with another least IoU, if it has one."""
        return self

    def can_use(self, decoding: Decoding) -> bool:
        """Return whether a decoding that someone declared means anything for this kind."""
        return WHOLE_VIDEO not in (decoding.convention.default_frame, decoding.frame and decoding.frame.name)

    def other_formats(self, decoding: Decoding) -> list[Decoding]:
        """Return the other orders and scales that some of a result's answers may be in."""
        convention = decoding.convention
        scale = "pixels" if convention.is_in_pixels else convention.scale
        names = [scale_name(scale, order) for order in ORDERS if order != convention.order]
        names += [scale_name(other, convention.order) for other in ("pixels", 1000) if other != scale]
        return [Decoding(decoding.frame, convention_named(name)) for name in names]

    def grade(self, answers: Answers, decoding: Decoding, targets: Targets) -> Grades:
        frame = decoding.known_frame
        predictions = self.read(answers, decoding, targets.seen_size(decoding))
        in_image = targets.to_image(predictions.in_frame, frame)
        overlap = self.overlap_in_image(in_image, targets)
        return Grades(predictions, in_image, overlap, overlap >= self.threshold)

    def overlap_of_all(self, answers: Answers, decoding: Decoding, targets: Targets, pixels: Boxes | None) -> Floats:
        """Return the overlap that `grade` would give. `pixels` are the predictions, if they are already placed."""
        if pixels is None:
            pixels = self.in_image(self.parse(answers, decoding.convention), decoding, targets)
        return self.overlap_in_image(pixels, targets)

    def count_with_several(self, answers: Answers, convention: Convention) -> int:
        """Return how many answers list several predictions where only the first is graded."""
        return 0

    def lands_squarely(self, pixels: Boxes, truth: Boxes) -> Mask:
        """Return which predictions meet their targets too well for chance."""
        return self.overlap(pixels, truth) >= 0.8

    def in_words(self, pixels: Sequence[float]) -> str:
        """Return one prediction as messages give it."""
        return f"the box {list(map(round, pixels))}"

    def compared(self, numbers: Boxes) -> Floats:
        """Return the numbers that an answer would share with its target if it were a copy of it."""
        return numbers

    def overlap_in_image(self, pixels: Boxes, targets: Targets) -> Floats:
        return self.overlap(pixels, targets.boxes)

    def in_image(self, parsed: ParsedNumbers, decoding: Decoding, targets: Targets) -> Boxes:
        frame = decoding.known_frame
        untrimmed = self.untrimmed(parsed, decoding, targets.seen_size(decoding))
        return targets.to_image(self.trim(untrimmed, decoding.convention), frame)


class Matching(NamedTuple):
    """How the items of answers that are lists meet those of their ground truth."""

    predicted: Shapes
    """In pixels of the original image, or in seconds."""
    is_matched: Mask
    is_found: Mask
    """For each true item."""
    overlap: Floats
    columns: Mapping[str, Floats | Mask]
    """For each example, what the kind's metrics are the means of. NaN leaves an example out."""
    misses: Indices
    """For each example, the place of its kind of error in the kind's `misses`, as if it were wrong."""


@dataclass(frozen=True)
class Grades:
    """Each answer against its whole target, on the original image."""

    predictions: Predictions
    in_image: Boxes
    """The predictions, in pixels."""
    overlap: Floats
    correct: Mask
    matching: Matching | None = None
