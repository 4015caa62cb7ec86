"""The candidate decodings that the audit tries for boxes and points."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from vlm_rescore.grounding.audit.candidates import Candidate, Sample
from vlm_rescore.grounding.audit.fitted_scales import (
    MIN_UNFAMILIAR_CHANGE,
    fitted_scales,
    scale_of_boxes,
    scale_of_points,
)
from vlm_rescore.grounding.boxes import ORDERS, Sizes, centres
from vlm_rescore.grounding.conventions import CONVENTIONS, scale_name
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import FRAMES, WHOLE_VIDEO
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.pixel_limits import MAX_PIXELS, MIN_PIXELS, USUAL_LIMITS, PixelLimits
from vlm_rescore.grounding.resize_fitting import FittedResize, fit_resizes
from vlm_rescore.grounding.syntax import Syntax
from vlm_rescore.grounding.targets import Targets

_RESIZING = CONVENTIONS["qwen2.5-vl"]
_CANVASES = ((512, 512), (640, 640), (896, 896), (1024, 1024), (1333, 800))
_OTHER_ORDERS = tuple(order for order in ORDERS if order != "xyxy")
_MIN_CHANGE = 0.03
"""The smallest change in log scale that a fitted resize with familiar values must make."""
_LARGEST_PLAUSIBLE_FRACTION = 2
_MIN_SHARE_OF_LARGER_NUMBERS = 0.1
"""The answers count as fractions unless this share of them have larger numbers."""
_WHOLE_IMAGE = Frame("resize-naive")
_ALL_FRAMES = [Frame(name) for name in FRAMES]
_OTHER_POINT_NAMES = ("pixels", "1000", "molmo", "1", "gemini", "pixels,yxyx", "1,yxyx")

_FAMILIES = [
    family for family in CONVENTIONS.values() if not family.has_pixel_limits and family.default_frame != WHOLE_VIDEO
]
_PIXELS_AND_THOUSANDTHS_IN_OTHER_ORDERS = tuple(
    scale_name(scale, order) for scale in ("pixels", 1000) for order in _OTHER_ORDERS
)


def usual_box_candidates(sample: Sample, in_use: Decoding) -> list[Candidate]:
    """Return the decoding in use, each convention that suits the answers in every frame, and fitted scales.

    If a frame is in use, scales are fitted only in that one. `unusual_box_candidates` fits them in the others.
    """
    targets, share_not_fractions = sample.targets, _share_of_larger_numbers(sample)
    names = _names_on_the_right_scale(sample, in_use, share_not_fractions)
    syntaxes = _common_syntaxes(sample, names)
    cache_key = in_use, names, syntaxes
    decodings = targets.derived.get(cache_key, lambda: _box_decodings(targets, in_use, names, syntaxes))
    candidates = [Candidate(sample, decoding) for decoding in decodings]
    if share_not_fractions >= _MIN_SHARE_OF_LARGER_NUMBERS:
        candidates += fitted_scales(sample, [in_use.frame] if in_use.frame else _ALL_FRAMES, scale_of_boxes)
    return candidates


def unusual_box_candidates(sample: Sample, in_use: Decoding) -> list[Candidate]:
    """Return the rarer decodings of boxes, with scales fitted in the frames that `usual_box_candidates` left out."""
    other_frames = _frames_to_try(in_use)[1:] if in_use.frame else []
    return _unusual_candidates(sample, in_use, fitted_scales(sample, other_frames, scale_of_boxes))


def unusual_point_candidates(sample: Sample, in_use: Decoding) -> list[Candidate]:
    """Return the rarer decodings of points, with scales fitted in every frame."""
    return _unusual_candidates(sample, in_use, fitted_scales(sample, _ALL_FRAMES, scale_of_points))


def _unusual_candidates(sample: Sample, in_use: Decoding, at_fitted_scales: Iterable[Candidate]) -> list[Candidate]:
    """Return candidates for the rarer ways to write an answer: other coordinate orders, and padded canvases.

    If the answers' numbers are too large to be fractions, resizes fitted to them are added, and so are the candidates
    `at_fitted_scales`, whose scales are ranges such as 0 to 448.
    """
    are_fractions = _share_of_larger_numbers(sample) < _MIN_SHARE_OF_LARGER_NUMBERS
    candidates = []
    # Other orders are tried as fractions or, if the numbers are larger, as percentages.
    scale = 1 if are_fractions else 100
    for order in _OTHER_ORDERS:
        reordered = Decoding.named(answers=scale_name(scale, order))
        candidates += [Candidate(sample, decoding) for decoding in _in_frames(reordered, _ALL_FRAMES)]
    if not are_fractions:
        candidates += [*_fitted_resizes(sample, in_use), *at_fitted_scales]
    return candidates + _padded_canvas_candidates(sample, in_use, are_fractions=are_fractions)


def _padded_canvas_candidates(sample: Sample, in_use: Decoding, *, are_fractions: bool) -> list[Candidate]:
    """Return a candidate for each common size of canvas to which a model may have padded the image.

    The answers are read as coordinates relative to the canvas. The decoding in use is kept if it is relative and its
    scale suits the answers. Otherwise they are read as fractions (LLaVA's convention) or, if larger, as thousandths.
    """
    is_relative = not in_use.convention.is_in_pixels
    expects_fractions = in_use.convention.scale == 1
    if is_relative and expects_fractions == are_fractions:
        decoding = in_use
    else:
        decoding = Decoding.named(answers="llava" if are_fractions else "1000")
    canvases = (Frame("pad-bottom-right", canvas_wh=size) for size in _CANVASES)
    return [Candidate(sample, decoding.with_frame(canvas), is_fitted=True) for canvas in canvases]


def usual_point_candidates(sample: Sample, in_use: Decoding) -> list[Candidate]:
    """Return the decoding in use, and then the common conventions for points.

    The syntax of a point says nothing about its convention, so all are tried on the whole image. Those that put most
    points inside it are also tried in the other frames. Pixel conventions are the exception, since no model that
    answers in pixels pads or crops a screenshot.
    """
    frames = _frames_to_try(in_use)
    candidates = [Candidate(sample, decoding) for decoding in _in_frames(in_use, frames)]
    targets = sample.targets
    for decoding in targets.derived.get(("point decodings", in_use), lambda: _point_decodings(targets, in_use)):
        on_the_image = Candidate(sample, decoding)
        candidates.append(on_the_image)
        most_points_are_inside = on_the_image.is_possible
        if most_points_are_inside and not decoding.convention.is_in_pixels:
            candidates += [Candidate(sample, decoding.with_frame(frame)) for frame in frames if frame != _WHOLE_IMAGE]
    return candidates


def _point_decodings(targets: Targets, in_use: Decoding) -> list[Decoding]:
    """Return the distinct conventions for points, other than the one in use, on the whole image."""
    decodings = [Decoding.named(answers=name) for name in _OTHER_POINT_NAMES] + _usual_resizes(in_use)
    return [decoding.with_frame(_WHOLE_IMAGE) for decoding in _distinct_decodings(targets, in_use, decodings)]


def _frames_to_try(in_use: Decoding) -> list[Frame]:
    """Return the frames to try, with the one in use first."""
    if in_use.frame is None:
        return _ALL_FRAMES
    # The model's input size is dropped, so that the frame in use is recognized in the list and not tried twice.
    frame_in_use = replace(in_use.frame, target_hw=None)
    return [in_use.frame, *(frame for frame in _ALL_FRAMES if frame != frame_in_use)]


def _in_frames(decoding: Decoding, frames: list[Frame]) -> list[Decoding]:
    """Return the decoding in each of the frames that can make a difference to it."""
    if decoding.convention.is_in_pixels:  # padding at the right and bottom moves no pixel
        frames = [frame for frame in frames if frame.name != "pad-bottom-right" or frame == decoding.frame]
    return [decoding.with_frame(frame) for frame in frames]


def _share_of_larger_numbers(sample: Sample) -> float:
    """Return the share of the parsed answers that have a number too large to be a fraction."""
    largest = sample.parsed().numbers.max(axis=0)
    parsed_count = int((~np.isnan(largest)).sum())
    return float((largest > _LARGEST_PLAUSIBLE_FRACTION).sum()) / max(1, parsed_count)


def _names_on_the_right_scale(sample: Sample, in_use: Decoding, share_not_fractions: float) -> tuple[str, ...]:
    """Return the names of the coordinate conventions that are worth trying, given the range of the answers' numbers.

    `share_not_fractions` is the share of answers that have a number too large to be a fraction. The result is empty if
    the answers are fractions and the decoding in use already reads them as such.
    """
    if share_not_fractions >= 0.99:  # Nearly all answers have larger numbers, which rules out fractions.
        names = tuple(family.name for family in _FAMILIES if family.scale != 1)
        return names + _PIXELS_AND_THOUSANDTHS_IN_OTHER_ORDERS
    if share_not_fractions >= 0.01:  # The answers are mixed, so any scale is possible.
        return tuple(family.name for family in _FAMILIES) + _PIXELS_AND_THOUSANDTHS_IN_OTHER_ORDERS
    # Nearly all answers are fractions.
    largest_of_each_answer = sample.parsed(in_use.convention).numbers.max(axis=0)
    are_read_as_fractions = in_use.convention.scale == 1 and np.mean(largest_of_each_answer <= 1) > 0.995
    if are_read_as_fractions:
        return ()
    # `strict` and `llava` both write four fractions. Kosmos-2 writes a box as the tokens of two grid cells.
    has_grid_cells = "<patch_index" in " ".join(sample.answers.texts)
    return ("strict", "llava", "kosmos-2") if has_grid_cells else ("strict", "llava")


def _common_syntaxes(sample: Sample, names: Sequence[str]) -> frozenset[Syntax]:
    """Return those syntaxes of the named conventions that at least a tenth of the answers are written in.

    Only up to 256 evenly spaced answers are parsed.
    """
    subsample = sample.answers.sample(np.arange(0, len(sample.answers), 1 + len(sample.answers) // 256))
    convention_by_syntax = {CONVENTIONS[name].syntax: CONVENTIONS[name] for name in names if name in CONVENTIONS}
    return frozenset(
        syntax
        for syntax, convention in convention_by_syntax.items()
        if subsample.parsed(convention).found_in(syntax).mean() >= 0.1
    )


def _box_decodings(
    targets: Targets, in_use: Decoding, names: Sequence[str], common_syntaxes: frozenset[Syntax]
) -> list[Decoding]:
    """Return the decoding in use and those named conventions that could parse the answers, each in every frame.

    A model family's convention comes first if its syntax is one of the `common_syntaxes` of the answers. Conventions
    that read plain square brackets follow, and all others are dropped. Of those that decode alike, the first is kept.
    """
    decodings = [Decoding.named(answers=name) for name in names]
    if "pixels" in names:  # The pixels may also be those of the image after Qwen's resize.
        decodings += _usual_resizes(in_use)
    in_common_syntax, in_square_brackets = [], []
    for decoding in decodings:
        convention = decoding.convention
        is_model_family = convention.name in CONVENTIONS
        if is_model_family and convention.syntax in common_syntaxes:
            in_common_syntax.append(decoding)
        elif convention.syntax == "square brackets":
            in_square_brackets.append(decoding)
    distinct = _distinct_decodings(targets, in_use, [*in_common_syntax, *in_square_brackets])
    frames = _frames_to_try(in_use)
    return [framed for decoding in (in_use, *distinct) for framed in _in_frames(decoding, frames)]


def _distinct_decodings(targets: Targets, in_use: Decoding, decodings: list[Decoding]) -> list[Decoding]:
    """Return the decodings that differ in their arithmetic from the one in use and from each earlier one."""
    distinct = {_conversion_key(targets, in_use): in_use}
    for decoding in decodings:
        distinct.setdefault(_conversion_key(targets, decoding), decoding)
    return list(distinct.values())[1:]


def _conversion_key(targets: Targets, decoding: Decoding) -> Hashable:
    """Return a key that is equal for decodings that convert these answers alike, whatever their names and limits."""
    unnamed = replace(decoding.convention, name="", default_frame=None, default_limits=None)
    seen_sizes = targets.seen_size(decoding.with_frame(_WHOLE_IMAGE)).tobytes() if unnamed.is_in_pixels else None
    return unnamed, seen_sizes


def _usual_resizes(in_use: Decoding) -> list[Decoding]:
    """Return the decodings of Qwen's resize with each of the usual pixel limits."""
    return [_qwen_decoding(in_use, minimum, maximum) for minimum, maximum in USUAL_LIMITS]


def _qwen_decoding(in_use: Decoding, minimum: int, maximum: int) -> Decoding:
    """Return the decoding of Qwen's resize with `minimum` and `maximum` as its `min_pixels` and `max_pixels`.

    The user may save this decoding in place of the one in use, so it states every limit that is needed to reproduce it.
    A limit can be omitted (None) if it is Qwen's default and the decoding in use has that value too.
    """
    minimum_in_use, maximum_in_use = in_use.limits.bounds
    can_omit_minimum = minimum == MIN_PIXELS and minimum_in_use == MIN_PIXELS
    can_omit_maximum = maximum == MAX_PIXELS and maximum_in_use == MAX_PIXELS
    limits = PixelLimits(
        min_pixels=None if can_omit_minimum else minimum,
        max_pixels=None if can_omit_maximum else maximum,
        resized_twice=in_use.limits.resized_twice,
    )
    return Decoding(frame=None, convention=_RESIZING, limits=limits)


def _fitted_resizes(sample: Sample, in_use: Decoding) -> Iterator[Candidate]:
    """Yield the resizes of the image under which the centres of most answers land on those of their targets."""
    targets = sample.targets
    if targets.units_if_unsized:  # the image sizes are unknown
        return
    with np.errstate(all="ignore"):
        answered = centres(sample.parsed().numbers)

    def decoding(limits: PixelLimits) -> Decoding:
        if _is_qwen_resize(limits):
            return _qwen_decoding(in_use, *limits.bounds).with_frame(_WHOLE_IMAGE)
        return Decoding.resized(limits)

    for fitted in fit_resizes(answered, centres(targets.boxes), sample.tolerance, targets.sizes):
        if _is_more_than_drift(fitted, targets.sizes):
            alternatives = tuple(map(decoding, fitted.alternatives))
            yield Candidate(sample, decoding(fitted.limits), is_fitted=True, alternatives=alternatives)


def _is_qwen_resize(limits: PixelLimits) -> bool:
    """Return whether a fitted resize is Qwen's alone. Only a model that uses Qwen's resize has `defaults`."""
    return limits.defaults is not None and not limits.longest_side


def _is_more_than_drift(fitted: FittedResize, sizes: Sizes) -> bool:
    """Return whether a fitted resize changes the image sizes enough to count as a decoding of its own.

    A stretch to a fixed screen size counts unless the screen is about square. Qwen's resize with limits in common use
    always counts. Any other resize must differ clearly from the default sizes, measured as the log of their ratio.
    """
    limits = fitted.limits
    if limits.screen:  # a square screen is the same as a scale, which is fitted separately
        return bool(abs(np.log(limits.screen[0] / limits.screen[1])) >= _MIN_CHANGE)
    is_qwen_resize = _is_qwen_resize(limits)
    if is_qwen_resize and fitted.is_familiar:
        return True
    default_sizes = PixelLimits(defaults=limits.defaults).resize(sizes)
    change = np.abs(np.log(limits.resize(sizes) / default_sizes)).max()
    required_change = _MIN_CHANGE if is_qwen_resize or fitted.is_familiar else MIN_UNFAMILIAR_CHANGE
    return bool(change >= required_change)
