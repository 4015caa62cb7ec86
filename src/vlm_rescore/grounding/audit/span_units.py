"""The candidate units of time spans, and the detection of a shift that no unit explains."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate, Sample
from vlm_rescore.grounding.audit.findings import Drift
from vlm_rescore.grounding.boxes import centres
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import WHOLE_VIDEO

PLAIN_UNITS = [Decoding.named(WHOLE_VIDEO, name) for name in ("seconds", "100", "1", "1000")]
_SAMPLED_FRAMES = (8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 128, 160, 200, 256, 300, 384, 512, 768)
_FRAME_RATES = (1 / 60, 0.25, 0.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 16, 20, 24, 25, 30, 50, 60, 100, 1000)
"""The frame rates to try. They include those that stand for minutes, short clips and milliseconds."""
_TIMES_BETTER = 1.5
_NEIGHBOURS = 1.05
_SHIFTS_TRIED = 40
_MIN_GAIN_OF_A_SHIFT = 0.08


def span_candidates(sample: Sample, in_use: Decoding) -> list[Candidate]:
    """Return the decodings of time spans to compare: the one in use, the plain units, and perhaps frame numbers.

    The plain units are seconds, and fractions of the video on a scale of 1, 100 or 1000. Stretching the answers of a
    weak model can raise its IoU merely by covering more of each video. So frame numbers are included only if they beat
    the same answers shuffled across videos by much more than any plain unit does.
    """
    whole_video = PLAIN_UNITS[0].known_frame  # Every unit has this coordinate frame, which covers the whole video.
    distinct_decodings = dict.fromkeys([in_use.with_frame(whole_video), *PLAIN_UNITS])
    known = [Candidate(sample, decoding) for decoding in distinct_decodings]
    known_gains = [candidate.gain_over_chance.size for candidate in known if _is_usable(candidate)]
    min_gain = _TIMES_BETTER * max(known_gains, default=0)
    fitted = [
        _fit_frame_numbers(sample, _SAMPLED_FRAMES, _of_sampled_frames, min_gain),
        _fit_frame_numbers(sample, _FRAME_RATES, _at_a_frame_rate, min_gain),
    ]
    return known + [candidate for candidate in fitted if candidate is not None]


def _fit_frame_numbers(
    sample: Sample, values: Sequence[float], decoding_for: Callable[[float], Decoding], min_gain: float
) -> Candidate | None:
    """Return the best decoding of answers as video frame numbers, or None unless it beats chance by over `min_gain`.

    `values` are the familiar frame counts or frame rates to try. The real value may be none of them, so the values
    just below and above the best are tried too. Any that fits better by two standard errors is listed as an
    alternative.
    """
    tried = {value: Candidate(sample, decoding_for(value)) for value in values}
    best_value = max(tried, key=lambda value: tried[value].mean_fit if _is_usable(tried[value]) else 0)
    best = tried[best_value]
    if not (_is_usable(best) and best.gain_over_chance.size > min_gain):
        return None
    nearby = (decoding_for(best_value * factor) for factor in (1 / _NEIGHBOURS, _NEIGHBOURS))
    better = tuple(other for other in nearby if Candidate(sample, other).gain_over(best).z > 2)
    return Candidate(sample, best.decoding, is_fitted=True, alternatives=better)


def other_units(decoding: Decoding) -> list[Decoding]:
    """Return the decodings of time spans, other than this one, that some of a run's answers may need.

    If this one counts frames at some frame rate, the other rates are included, since videos can differ in theirs.
    """
    counts_frames = bool(decoding.limits.scale_factor)
    rates = [_at_a_frame_rate(rate) for rate in _FRAME_RATES] if counts_frames else []
    return [other for other in (*PLAIN_UNITS, *rates) if other != decoding]


def shift_of_spans(candidate: Candidate) -> DriftEstimate:
    """Return the constant time by which spans are off, as when a clip's times are counted from the start of its source.

    Models are a little early or late by themselves, so a small gain counts as none.
    """
    sample, truth = candidate.sample, candidate.sample.targets.boxes
    shifts_and_fits = [(0.0, candidate.fit)]
    # Shifted seconds fit so badly as they stand that any other unit may seem better, so seconds are tried too.
    in_seconds = Candidate(sample, PLAIN_UNITS[0])
    for unshifted in (candidate, in_seconds):
        # A span is held as a box whose x axis is time, so `pixels` are seconds here.
        errors = (centres(unshifted.pixels) - centres(truth))[0]
        errors = errors[np.isfinite(errors)]
        if not len(errors):
            continue
        for shift in np.quantile(errors, np.linspace(0.05, 0.95, _SHIFTS_TRIED)).tolist():
            shifted = unshifted.pixels - np.array([[shift], [0], [shift], [0]])
            shifts_and_fits.append((shift, sample.kind.fit(shifted, truth)))
    shift, fit = max(shifts_and_fits, key=lambda tried: tried[1].sum())
    gain = sample.gain(fit, candidate.fit)
    if gain.size < _MIN_GAIN_OF_A_SHIFT:
        no_shift = Drift(scale_xy=(1.0,), offset_xy=(0.0,), axes=["time"])
        return DriftEstimate(no_shift, gain._replace(size=0.0), chi_square=0.0)
    return DriftEstimate(Drift(scale_xy=(1.0,), offset_xy=(shift,), axes=["time"]), gain, chi_square=gain.z**2)


def _is_usable(candidate: Candidate) -> bool:
    """Return whether a candidate can be applied to these videos, and keeps most spans inside them."""
    return candidate.sample.targets.can_place(candidate.decoding) and candidate.is_possible


def _of_sampled_frames(frames: float) -> Decoding:
    """Return the decoding of answers that count frames, when this many were sampled from each video."""
    return Decoding.named(WHOLE_VIDEO, str(round(frames)))


def _at_a_frame_rate(rate: float) -> Decoding:
    """Return the decoding of answers that count frames, when videos were sampled at this rate."""
    return Decoding.named(WHOLE_VIDEO, "seconds", scale_factor=float(f"{1 / rate:.6g}"))
