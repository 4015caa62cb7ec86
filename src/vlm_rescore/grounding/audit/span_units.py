"""The candidate units of time spans, and the detection of a shift that no unit explains."""

from __future__ import annotations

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
    decodings = dict.fromkeys([in_use.in_frame(PLAIN_UNITS[0].known_frame), *PLAIN_UNITS])
    known = [Candidate(sample, decoding) for decoding in decodings]
    known_gains = [candidate.gain_over_chance.size for candidate in known if _is_usable(candidate)]
    min_gain = _TIMES_BETTER * max(known_gains, default=0)
    fitted = []
    for values, decoding in ((_SAMPLED_FRAMES, _of_sampled_frames), (_FRAME_RATES, _at_a_frame_rate)):
        tried = {value: Candidate(sample, decoding(value)) for value in values}
        best = max(tried, key=lambda value: tried[value].mean_fit if _is_usable(tried[value]) else 0)
        if _is_usable(tried[best]) and tried[best].gain_over_chance.size > min_gain:
            # If a value between two familiar ones fits better, the familiar one is only near the real value.
            nearby = (decoding(best * factor) for factor in (1 / _NEIGHBOURS, _NEIGHBOURS))
            # A gain counts if it exceeds two standard errors.
            better = tuple(other for other in nearby if Candidate(sample, other).gain_over(tried[best]).z > 2)
            fitted.append(Candidate(sample, tried[best].decoding, is_fitted=True, alternatives=better))
    return known + fitted


def other_units(decoding: Decoding) -> list[Decoding]:
    """Return the units that some of a result's answers may be in. Videos can differ in their frame rates."""
    rates = map(_at_a_frame_rate, _FRAME_RATES if decoding.limits.scale_factor else ())
    return [other for other in (*PLAIN_UNITS, *rates) if other != decoding]


def shift_of_spans(candidate: Candidate) -> DriftEstimate:
    """Return the shift that fits best, as when a clip's times are counted from the start of its source.

    Models are a little early or late by themselves, so a small gain counts as none.
    """
    sample, truth = candidate.sample, candidate.sample.targets.boxes
    shifts_and_fits = [(0.0, candidate.fit)]
    # Shifted seconds fit so badly as they stand that any other unit may seem better, so seconds are tried too.
    for unshifted in (candidate, Candidate(sample, PLAIN_UNITS[0])):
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
        return DriftEstimate(Drift((1.0,), (0.0,), ["time"]), gain._replace(size=0.0), chi_square=0.0)
    return DriftEstimate(Drift((1.0,), (shift,), ["time"]), gain, chi_square=gain.z**2)


def _is_usable(candidate: Candidate) -> bool:
    """Return whether a candidate can be applied to these videos, and keeps most spans inside them."""
    return candidate.sample.targets.can_place(candidate.decoding) and candidate.is_possible


def _of_sampled_frames(frames: float) -> Decoding:
    """Return the decoding of answers that count frames, when this many were sampled from each video."""
    return Decoding.named(WHOLE_VIDEO, str(round(frames)))


def _at_a_frame_rate(rate: float) -> Decoding:
    """Return the decoding of answers that count frames, when videos were sampled at this rate."""
    return Decoding.named(WHOLE_VIDEO, "seconds", scale_factor=float(f"{1 / rate:.6g}"))
