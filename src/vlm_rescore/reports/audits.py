"""An audit's findings in words, as the store and the metrics file keep them."""

from __future__ import annotations

from collections.abc import Mapping

from vlm_rescore.core.audit_records import Audit, CandidateFit
from vlm_rescore.core.warnings.decoding import ScalesAreMixed
from vlm_rescore.core.words import count
from vlm_rescore.grounding.audit import findings
from vlm_rescore.grounding.audit.findings import (
    AuditFindings,
    DecodingFit,
    Drift,
    FewAnswersRead,
    Finding,
    Reservation,
    Undecided,
)
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import Words
from vlm_rescore.grounding.pixel_limits import PixelLimits
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.reports.text import frame_with_answers

_MOST_TWINS = 6
_UNDECIDED = {
    Undecided.DOES_NOT_LOCALIZE: (
        "the model does not localize: no reading beats the same answers shuffled across {source}s"
    ),
    Undecided.NOTHING_FITS: "no known reading makes sense of them",
    Undecided.SQUARE_IMAGES: "the images are square, or nearly, so the frames give the same boxes",
    Undecided.MIXED_SCALES: "one reading cannot suit both",
    Undecided.TOO_FEW_HITS: "too few answers hit to rule out a systematic error",
}


def in_words(found: AuditFindings) -> Audit:
    reasons = [_reservation(reservation, found.words) for reservation in found.reservations]
    if found.few_read:
        reasons.append(_few_read(found.few_read, found.read_share, found.words))
    if found.mixed_scales:
        reasons.append(str(ScalesAreMixed(*found.mixed_scales)))
    reasons.append(_reason(found.finding, found.words))
    best = found.suggested
    return Audit(
        verdict=found.verdict,
        reason="; ".join(reasons),
        best_frame=str(best.frame) if best else None,
        best_answers=best.convention.name if best else None,
        readings=tuple(map(_evidence, found.fits)),
        is_clear=found.is_clear,
        read_share=found.read_share,
    ).replace(**{f"best_{name}": value for name, value in (best.limits.choices if best else {}).items()})


def described(decoding: Decoding) -> str:
    return frame_with_answers(decoding.frame, decoding.convention.name) + _limits(decoding.limits)


def _reason(finding: Finding, words: Words) -> str:
    space = " in image space" if words.source == "image" else ""
    match finding:
        case findings.Fits(decoding, accuracy):
            reached = f"{described(decoding)} reaches {accuracy:.1%}{space}"
            return f"{reached}, with no systematic error, and no other reading fits better"
        case findings.AlternativeFitsBetter(rival, threshold, theirs, ours):
            where = f" at IoU {threshold}" if threshold else ""
            return f"{described(rival)} reaches {theirs:.1%}{where}{space}, against {ours:.1%} as scored"
        case findings.UnexplainedDrift(drift, nearest):
            opening = f"{described(nearest)} comes nearest, but " if nearest else ""
            off = f"the answers are systematically off ({_drift(drift)})"
            known = "scale, frame or max_pixels" if words.source == "image" else "unit"
            return f"{opening}{off}, and no known {known} explains it"
        case findings.PossibleDrift(drift):
            return f"the answers may be systematically off ({_drift(drift)})"
        case findings.CloseAlternative(decoding, rival):
            return f"{described(decoding)} and {described(rival)} fit about equally well"
        case findings.UnreadBoxes(share):
            return f"{share:.0%} of the answers hold coordinates that were not read"
        case findings.TooFewImages(needed):
            return f"too few examples: it takes {needed} {words.source}s"
        case Undecided():
            return _UNDECIDED[finding].format(source=words.source)


def _reservation(reservation: Reservation, words: Words) -> str:
    match reservation:
        case findings.FailedCalls(calls):
            return f"{count(calls, 'call')} to the model failed"
        case findings.MixedFormatAnswers(share, decoding):
            other = f"another order or scale ({decoding.convention.name})"
            return f"about {share:.0%} of the answers fit {other}, and count as misses"
        case findings.AnswersAreTruth():
            return "the answers are the true targets themselves, as in training data"
        case findings.ScoredAsSaved():
            return "the script's own predictions were scored, and not the model's text"
        case findings.SizesUnknown() if words.source == "video":
            return "the videos' durations are unknown, so units that depend on them cannot be ruled out"
        case findings.SizesUnknown():
            return "the images' sizes are unknown, so a resized or padded frame cannot be ruled out"
        case findings.LostWithoutCause(rows):
            return (
                f"the file scores {count(rows, 'row')} as hits that we score as misses, for no cause that we can find"
            )


def _few_read(few: FewAnswersRead, share: float, words: Words) -> str:
    if few.commonest_problem is AnswerProblem.A_POINT:
        what = "most are points, and not boxes"
    else:
        what = f"the commonest fault: {few.commonest_problem}"
    example = " ".join(few.example.split())[:100]
    return f"only {share:.0%} of the answers were read as {words.several} ({what}, such as {example!r})"


def _drift(drift: Drift) -> str:
    axes = zip(drift.axes, drift.scale_xy, drift.offset_xy, strict=True)
    return "; ".join(f"{axis} is {scale:.2f} times the truth's, {offset:+z.2f}" for axis, scale, offset in axes)


def _limits(limits: PixelLimits) -> str:
    return f" ({limits_in_words(limits.choices)})" if limits.choices else ""


def limits_in_words(limits: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} {value:,}" if isinstance(value, int) else f"{name} {value}" for name, value in limits.items()
    )


def _evidence(fit: DecodingFit) -> CandidateFit:
    twins = dict.fromkeys(f"{twin.frame}/{twin.convention.name}" for twin in fit.same_as)
    twins.pop(f"{fit.decoding.frame}/{fit.decoding.convention.name}", None)  # itself, with limits that change nothing
    return CandidateFit(
        frame=str(fit.decoding.frame),
        answers=fit.decoding.convention.name + _limits(fit.decoding.limits),
        accuracy=fit.accuracy,
        mean_iou=fit.mean_iou,
        fit=fit.fit,
        z=fit.z,
        same_as=tuple(twins)[:_MOST_TWINS],
    )
