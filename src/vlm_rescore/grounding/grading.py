"""Grading of answers. Everything that differs between kinds of target, such as boxes and points, is in `TargetKind`."""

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


class TargetNouns(NamedTuple):
    """The nouns that messages use for a kind of target."""

    one: str
    """The noun for one prediction."""
    several: str
    """The noun for several predictions."""
    overlap: str | None
    """The name of the measure of how well a prediction matches its target, or None if it can only hit or miss."""
    source: str = "image"
    """The noun for what the model looks at."""


class TargetKind(ABC):
    """A kind of target, with its rules for parsing, grading and auditing. No other module branches on the kind."""

    name: ClassVar[str]
    """The value of `target` that selects this kind in `Grader`."""
    benchmark: ClassVar[str]
    """The name of the benchmark that scores dumps with this kind of target."""
    words: ClassVar[TargetNouns]
    threshold: float
    """The lowest overlap that counts as correct."""

    drawn_as: ClassVar[Literal["outline", "dot", "bar"]] = "outline"
    """How a prediction is drawn."""
    size_limits: ClassVar[Sequence[float]] = (0.05, 0.1, 0.2, 0.4)
    """The limits between the bands of target size, as shares of the image."""
    misses: ClassVar[Sequence[str]]
    """The kinds of error, in the order in which reports list them."""

    has_outlines: ClassVar[bool] = False
    """Whether the ground truth may be a polygon, or be absent."""
    is_spatial: ClassVar[bool] = True
    """Whether the frames and conventions of images apply. They do not apply to time spans."""
    whole_frame: ClassVar[Frame] = Frame("resize-naive")
    """The frame that neither pads nor crops."""
    nearby_distance: ClassVar[float] = 15
    """The distance within which two decodings give nearly the same prediction, in pixels or seconds."""
    native_convention: ClassVar[Convention] = CONVENTIONS["pixels"]
    """The convention in which answers can be compared with the ground truth without knowing any size."""
    any_syntax: ClassVar[Convention] = ANY_SYNTAX
    """The convention that the audit starts from if none is declared."""
    tolerance: ClassVar[float] = 0.2
    """How far a good answer's centre may be from its target's, as a share of the target's side."""
    audit_thresholds: ClassVar[Sequence[float]] = (0.5,)
    """The overlap at which the audit reports accuracy, followed by any stricter one that reveals small errors."""

    @abstractmethod
    def parse(self, answers: Answers, convention: Convention) -> ParsedNumbers:
        """Return the numbers of each answer, as they were written."""

    @abstractmethod
    def untrimmed(self, parsed: ParsedNumbers, decoding: Decoding, seen_size: Sizes) -> Boxes:
        """Convert parsed numbers to fractions of the frame. `seen_size` comes from `Targets.seen_size`."""

    @abstractmethod
    def trim(self, untrimmed: Boxes, convention: Convention) -> Boxes:
        """Return the predictions as they are graded, with NaN for the invalid ones."""

    @abstractmethod
    def read(self, answers: Answers, decoding: Decoding, seen_size: Sizes) -> Predictions:
        """Parse, convert and trim the answers, and record why any of them was not read."""

    @abstractmethod
    def overlap(self, predicted: Boxes, truth: Boxes) -> Floats:
        """Return how well each prediction matches its ground-truth box, from 0 to 1. Both are in the same units."""

    @abstractmethod
    def fit(self, pixels: Boxes, truth: Boxes) -> Floats:
        """Return the audit's measure of each match, from 0 to 1. It separates similar decodings better than IoU."""

    @abstractmethod
    def hits(self, pixels: Boxes, truth: Boxes, slack: int) -> Mask:
        """Return which predictions are correct. `slack` makes the test slightly stricter (-1) or more lenient (1)."""

    @property
    def criterion(self) -> str:
        """Return the description of what makes an answer correct."""
        return f"{self.words.overlap} of at least {self.threshold}"

    @abstractmethod
    def usual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        """Return the decodings that the audit always tries, with the one in use first."""

    def unusual_candidates(self, sample: Sample, in_use: Decoding) -> list[Candidate]:
        """Return the further decodings that the audit tries if the usual ones do not decide it."""
        return []

    @abstractmethod
    def drift(self, candidate: Candidate) -> DriftEstimate | None:
        """Return the systematic error that is left under a decoding, or None if too few answers hit to tell."""

    def kinds_of_misses(self, predicted: Boxes, truth: Boxes, sizes: Sizes, is_another_object: Mask) -> list[str]:
        """Return one of `misses` for each prediction, assuming that it is wrong. Lists use `Matching.misses`."""
        raise NotImplementedError

    def with_threshold(self, threshold: float) -> TargetKind:
        """Return this kind with another IoU threshold, or unchanged if it uses none."""
        return self

    def can_use(self, decoding: Decoding) -> bool:
        """Return whether a declared decoding applies to this kind of target."""
        return WHOLE_VIDEO not in (decoding.convention.default_frame, decoding.frame and decoding.frame.name)

    def other_formats(self, decoding: Decoding) -> list[Decoding]:
        """Return the other orders and scales that some of a result's answers may be in."""
        convention = decoding.convention
        scale = "pixels" if convention.is_in_pixels else convention.scale
        names = [scale_name(scale, order) for order in ORDERS if order != convention.order]
        names += [scale_name(other, convention.order) for other in ("pixels", 1000) if other != scale]
        return [Decoding(decoding.frame, convention_named(name)) for name in names]

    def grade(self, answers: Answers, decoding: Decoding, targets: Targets) -> Grades:
        """Decode the answers, and grade them against the targets on the original image."""
        frame = decoding.known_frame
        predictions = self.read(answers, decoding, targets.seen_size(decoding))
        in_image = targets.to_image(predictions.in_frame, frame)
        overlap = self.overlap_in_image(in_image, targets)
        return Grades(predictions, in_image, overlap, overlap >= self.threshold)

    def overlap_on_all_rows(
        self, answers: Answers, decoding: Decoding, targets: Targets, pixels: Boxes | None
    ) -> Floats:
        """Return the overlap that `grade` would give. `pixels` are the predictions, if the caller has them already."""
        if pixels is None:
            pixels = self.in_image(self.parse(answers, decoding.convention), decoding, targets)
        return self.overlap_in_image(pixels, targets)

    def count_with_several(self, answers: Answers, convention: Convention) -> int:
        """Return how many answers list several predictions where only the first is graded."""
        return 0

    def is_close_match(self, pixels: Boxes, truth: Boxes) -> Mask:
        """Return which predictions match their targets too well for chance."""
        return self.overlap(pixels, truth) >= 0.8

    def in_words(self, pixels: Sequence[float]) -> str:
        """Return the description of one prediction for a message."""
        return f"the box {list(map(round, pixels))}"

    def numbers_to_compare(self, numbers: Boxes) -> Floats:
        """Return the numbers that an answer would share with its target if it were a copy of it."""
        return numbers

    def overlap_in_image(self, pixels: Boxes, targets: Targets) -> Floats:
        """Return how well each prediction, in pixels of the original image, matches its target."""
        return self.overlap(pixels, targets.boxes)

    def in_image(self, parsed: ParsedNumbers, decoding: Decoding, targets: Targets) -> Boxes:
        """Convert parsed numbers to predictions in pixels of the original image."""
        frame = decoding.known_frame
        untrimmed = self.untrimmed(parsed, decoding, targets.seen_size(decoding))
        return targets.to_image(self.trim(untrimmed, decoding.convention), frame)


class Matching(NamedTuple):
    """The matches between the listed predictions and the listed targets of each example."""

    predicted: Shapes
    """The predictions, in pixels of the original image or in seconds."""
    is_matched: Mask
    """For each prediction, whether it matches a target."""
    is_found: Mask
    """For each target, whether a prediction matches it."""
    overlap: Floats
    columns: Mapping[str, Floats | Mask]
    """The per-row scores that the kind's metrics average. NaN leaves an example out."""
    misses: Indices
    """For each example, the index of its kind of error in `TargetKind.misses`, assuming that it is wrong."""


@dataclass(frozen=True)
class Grades:
    """The grades of a result's answers on the original images."""

    predictions: Predictions
    in_image: Boxes
    """The predictions, in pixels of the original image."""
    overlap: Floats
    correct: Mask
    matching: Matching | None = None
