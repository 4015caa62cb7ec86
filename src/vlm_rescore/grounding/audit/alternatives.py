"""The other decodings that a result's answers might have been meant in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.grounding.audit.candidates import Candidate, Sample
from vlm_rescore.grounding.boxes import ORDERS, Boxes, Order, Sizes, as_xyxy, centres, iou, sides
from vlm_rescore.grounding.conventions import CONVENTIONS, convention_named, scale_name
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import FRAMES, WHOLE_VIDEO
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.pixel_limits import MAX_PIXELS, MIN_PIXELS, USUAL_LIMITS, PixelLimits
from vlm_rescore.grounding.resize_fitting import FittedResize, fit_resizes
from vlm_rescore.grounding.syntax import Syntax
from vlm_rescore.grounding.targets import Targets

_RESIZING = CONVENTIONS["qwen2.5-vl"]
_USUAL_SCALES = (
    224, 256, 336, 384, 448, 500, 512, 640, 672, 768, 800, 896, 1008, 1024, 1120, 1280, 1344, 1536, 2000, 2048,
)  # fmt: skip
_CANVASES = ((512, 512), (640, 640), (896, 896), (1024, 1024), (1333, 800))
_OTHER_ORDERS = tuple(order for order in ORDERS if order != "xyxy")
_FITTED_ORDERS: tuple[Order, ...] = ("xyxy", "yxyx", "xywh")
_LEAST_CHANGE, _LEAST_UNFAMILIAR_CHANGE = 0.03, 0.18
"""In log scale. A model's own answers can drift by several percent, and no fitted resize may excuse that."""
_RATIO_WINDOW = 0.06
_WHOLE_IMAGE = Frame("resize-naive")
_OTHER_POINT_NAMES = ("pixels", "1000", "molmo", "1", "gemini", "pixels,yxyx", "1,yxyx")

_FAMILIES = [
    family for family in CONVENTIONS.values() if not family.has_pixel_limits and family.default_frame != WHOLE_VIDEO
]
_REORDERED = tuple(scale_name(scale, order) for scale in ("pixels", 1000) for order in _OTHER_ORDERS)


class _Placed(NamedTuple):
    """Boxes, with the values from which a scale is fitted."""

    boxes: Boxes
    centres: Floats
    distances: Floats
    """The sum of each centre's x and y."""

    @classmethod
    def of(cls, boxes: Boxes) -> _Placed:
        middle = centres(boxes)
        return cls(boxes, middle, middle[0] + middle[1])


_ScaleFinder = Callable[[_Placed, _Placed], float | None]
"""From the answers' numbers and the ground truth in fractions, to the scale at which most of them meet."""


def usual_for_boxes(sample: Sample, in_use: Decoding) -> list[Candidate]:
    """The decoding in use first, if it has a frame, and then each convention that suits the answers, in each frame."""
    larger = _share_of_larger_numbers(sample)
    names = _names_on_the_right_scale(sample, in_use, larger)
    settings = in_use, names, _common_syntaxes(sample, names)
    decodings = sample.targets.derived.get(settings, lambda: _box_decodings(sample.targets, *settings))
    candidates = [Candidate(sample, decoding) for decoding in decodings]
    if larger >= 0.1:
        candidates += _fitted_scales(sample, _frames(in_use), scale_of_boxes)
    return candidates


def unusual(sample: Sample, in_use: Decoding, find_scale: _ScaleFinder | None = None) -> list[Candidate]:
    """Return other orders, fitted resizes and padded canvases, and fitted scales where the usual ones had none."""
    are_fractions, frames = _share_of_larger_numbers(sample) < 0.1, [Frame(name) for name in FRAMES]
    candidates = []
    for order in _OTHER_ORDERS:
        reordered = Decoding.named(None, scale_name(1 if are_fractions else 100, order))
        candidates += [Candidate(sample, decoding) for decoding in _in_frames(reordered, frames)]
    if not are_fractions:
        candidates += _fitted_resizes(sample, in_use)
        if find_scale:
            candidates += _fitted_scales(sample, frames, find_scale)

    if not in_use.convention.is_in_pixels and (in_use.convention.scale == 1) == are_fractions:
        on_a_canvas = in_use
    else:
        on_a_canvas = Decoding.named(None, "llava" if are_fractions else "1000")
    for size in _CANVASES:
        candidates.append(
            Candidate(sample, on_a_canvas.in_frame(Frame("pad-bottom-right", canvas_wh=size)), is_fitted=True)
        )
    return candidates


def usual_for_points(sample: Sample, in_use: Decoding) -> list[Candidate]:
    """Models that point differ in no syntax that we tell apart, and none that answers in pixels pads or crops."""
    frames = _frames(in_use)
    candidates = [Candidate(sample, decoding) for decoding in _in_frames(in_use, frames)]
    for decoding in sample.targets.derived.get(("points", in_use), lambda: _point_decodings(sample.targets, in_use)):
        on_the_image = Candidate(sample, decoding)
        candidates.append(on_the_image)
        if on_the_image.is_possible and not decoding.convention.is_in_pixels:
            candidates += [Candidate(sample, decoding.in_frame(frame)) for frame in frames if frame != _WHOLE_IMAGE]
    return candidates


def _point_decodings(targets: Targets, in_use: Decoding) -> list[Decoding]:
    decodings = [Decoding.named(None, name) for name in _OTHER_POINT_NAMES] + _usual_resizes(in_use)
    return [decoding.in_frame(_WHOLE_IMAGE) for decoding in _distinct(targets, in_use, decodings)]


def _frames(in_use: Decoding) -> list[Frame]:
    frames = [Frame(name) for name in FRAMES]
    if in_use.frame is None:
        return frames
    own = replace(in_use.frame, target_hw=None)
    return [in_use.frame, *(frame for frame in frames if frame != own)]


def _in_frames(decoding: Decoding, frames: list[Frame]) -> list[Decoding]:
    if decoding.convention.is_in_pixels:  # padding at the right and bottom moves no pixel
        frames = [frame for frame in frames if frame.name != "pad-bottom-right" or frame == decoding.frame]
    return [decoding.in_frame(frame) for frame in frames]


def _share_of_larger_numbers(sample: Sample) -> float:
    """Of the answers that have numbers, those that cannot be fractions."""
    largest = sample.parsed().numbers.max(axis=0)
    return float((largest > 2).sum()) / max(1, int((~np.isnan(largest)).sum()))


def _names_on_the_right_scale(sample: Sample, in_use: Decoding, larger: float) -> tuple[str, ...]:
    """Return the conventions to try, given the share of answers whose numbers are too large to be fractions."""
    if larger >= 0.01:
        return tuple(family.name for family in _FAMILIES if family.scale != 1 or larger < 0.99) + _REORDERED
    largest = sample.parsed(in_use.convention).numbers.max(axis=0)
    if in_use.convention.scale == 1 and np.mean(largest <= 1) > 0.995:
        return ()
    has_grid_cells = "<patch_index" in " ".join(sample.answers.texts)
    return ("strict", "llava", "kosmos-2") if has_grid_cells else ("strict", "llava")


def _common_syntaxes(sample: Sample, names: Sequence[str]) -> frozenset[Syntax]:
    """Return those syntaxes of the named families that at least a tenth of the answers are written in."""
    few = sample.answers.sample(np.arange(0, len(sample.answers), 1 + len(sample.answers) // 256))
    families = {CONVENTIONS[name].syntax: CONVENTIONS[name] for name in names if name in CONVENTIONS}
    return frozenset(name for name, family in families.items() if few.parsed(family).found_in(name).mean() >= 0.1)


def _box_decodings(
    targets: Targets, in_use: Decoding, names: Sequence[str], common_syntaxes: frozenset[Syntax]
) -> list[Decoding]:
    """Families in whose own syntax the answers are come first. Of those that decode alike, only the first stays."""
    decodings = [Decoding.named(None, name) for name in names] + (_usual_resizes(in_use) if "pixels" in names else [])
    in_own_syntax, others = [], []
    for decoding in decodings:
        convention = decoding.convention
        if convention.syntax in common_syntaxes and convention.name in CONVENTIONS:
            in_own_syntax.append(decoding)
        elif convention.syntax == "square brackets":  # a family with a syntax of its own is not meant by another's
            others.append(decoding)
    distinct, frames = _distinct(targets, in_use, [*in_own_syntax, *others]), _frames(in_use)
    return [framed for decoding in (in_use, *distinct) for framed in _in_frames(decoding, frames)]


def _distinct(targets: Targets, in_use: Decoding, decodings: list[Decoding]) -> list[Decoding]:
    distinct = {_arithmetic(targets, in_use): in_use}
    for decoding in decodings:
        distinct.setdefault(_arithmetic(targets, decoding), decoding)
    return list(distinct.values())[1:]


def _arithmetic(targets: Targets, decoding: Decoding) -> Hashable:
    """Equal for decodings that differ only in their names, or in limits that resize none of these images otherwise."""
    unnamed = replace(decoding.convention, name="", default_frame=None, default_limits=None)
    return unnamed, targets.seen_size(decoding.in_frame(_WHOLE_IMAGE)).tobytes() if unnamed.is_in_pixels else None


def _usual_resizes(in_use: Decoding) -> list[Decoding]:
    return [_resized(in_use, least, most) for least, most in USUAL_LIMITS]


def _resized(in_use: Decoding, least: int, most: int) -> Decoding:
    """A limit is spelled out unless it is the default, and is also what a pin would leave in place."""
    least_in_use, most_in_use = in_use.limits.bounds
    limits = PixelLimits(
        None if least == MIN_PIXELS == least_in_use else least,
        None if most == MAX_PIXELS == most_in_use else most,
        in_use.limits.resized_twice,
    )
    return Decoding(None, _RESIZING, limits)


def _fitted_scales(sample: Sample, frames: list[Frame], find_scale: _ScaleFinder) -> Iterator[Candidate]:
    """For each frame and order, the scale at which most answers land on their objects."""
    for order in _FITTED_ORDERS:
        with np.errstate(all="ignore"):
            numbers = _Placed.of(as_xyxy(sample.parsed().numbers, order))
        for frame in frames:
            scale = find_scale(numbers, _projected(sample.targets, frame))
            if not scale or not 2 < scale < 10**6:
                continue
            # A padded square that is smaller than every image is a longest side, which is fitted as a resize.
            is_padded = frame.name == "pad-bottom-right" and order == "xyxy"
            is_a_resize = (
                is_padded and np.log(sample.targets.sizes.max(axis=0).min() / scale) > _LEAST_UNFAMILIAR_CHANGE
            )
            if not is_a_resize:
                convention = convention_named(scale_name(_round_scale(scale), order))
                yield Candidate(sample, Decoding(frame, convention), is_fitted=True)


def _projected(targets: Targets, frame: Frame) -> _Placed:
    return targets.derived.get((_Placed, frame), lambda: _Placed.of(targets.projected(frame)))


def _round_scale(scale: float) -> int:
    nearest = min(_USUAL_SCALES, key=lambda usual_scale: abs(usual_scale - scale))
    return nearest if abs(nearest / scale - 1) < 0.006 else round(scale)


def _fitted_resizes(sample: Sample, in_use: Decoding) -> Iterator[Candidate]:
    """Yields the resizes of the image under which the centres of most answers land on those of their targets."""
    targets = sample.targets
    if targets.unsized:
        return
    with np.errstate(all="ignore"):
        said = centres(sample.parsed().numbers)

    def decoding(limits: PixelLimits) -> Decoding:
        if limits.defaults and not limits.longest_side:
            return _resized(in_use, *limits.bounds).in_frame(_WHOLE_IMAGE)
        return Decoding.resized(limits)

    for fitted in fit_resizes(said, centres(targets.boxes), sample.tolerance, targets.sizes):
        if _is_more_than_drift(fitted, targets.sizes):
            alternatives = tuple(map(decoding, fitted.alternatives))
            yield Candidate(sample, decoding(fitted.limits), is_fitted=True, alternatives=alternatives)


def _is_more_than_drift(fitted: FittedResize, sizes: Sizes) -> bool:
    """Whether a resize differs clearly from leaving the images as they are, and from a scale such as 1000."""
    limits = fitted.limits
    if limits.screen:  # a square one is a scale, which is fitted by itself
        return bool(abs(np.log(limits.screen[0] / limits.screen[1])) >= _LEAST_CHANGE)
    is_qwens = limits.defaults and not limits.longest_side
    if is_qwens and fitted.is_familiar:
        return True
    change = np.abs(np.log(limits.resize(sizes) / PixelLimits(defaults=limits.defaults).resize(sizes))).max()
    return bool(change >= (_LEAST_CHANGE if is_qwens or fitted.is_familiar else _LEAST_UNFAMILIAR_CHANGE))


def _commonest_log_ratios(numbers: _Placed, truth: _Placed) -> Floats | None:
    """Return the ratios of the numbers to the truth that lie in the fullest narrow window, in order."""
    with np.errstate(all="ignore"):
        log_ratios: Floats = np.log(numbers.distances / truth.distances)
    ordered = np.sort(log_ratios.compress(np.isfinite(log_ratios)))
    if len(ordered) < 15:
        return None
    in_window = ordered.searchsorted(ordered + _RATIO_WINDOW) - np.arange(len(ordered))
    first = int(in_window.argmax())
    return ordered[first : first + in_window[first]]


def scale_of_points(numbers: _Placed, truth: _Placed) -> float | None:
    """Return the commonest ratio itself, since the targets are too small for a rough ratio to hit any."""
    ratios = _commonest_log_ratios(numbers, truth)
    scale = None if ratios is None else float(np.exp(np.median(ratios)))
    return scale if scale and abs(scale - 1000) >= 10 else None  # any model is off by a few thousandths


def scale_of_boxes(numbers: _Placed, truth: _Placed) -> float | None:
    """Return the commonest ratio, refined on the centres of the answers that it makes hits."""
    ratios = _commonest_log_ratios(numbers, truth)
    if ratios is None:
        return None
    with np.errstate(all="ignore"):
        ratio = np.exp(ratios[0] + _RATIO_WINDOW / 2)
        for _ in range(2):
            hits = (iou(numbers.boxes / ratio, truth.boxes) >= 0.5).nonzero()[0]
            if len(hits) < max(10, 0.03 * len(truth.distances)):
                return None
            said, true = numbers.centres.take(hits, axis=1), truth.centres.take(hits, axis=1)
            weights = true / (sides(truth.boxes.take(hits, axis=1)) + 0.05 * true.max()) ** 2
            ratio = np.vdot(weights, said) / np.vdot(weights, true)
    return float(ratio)
