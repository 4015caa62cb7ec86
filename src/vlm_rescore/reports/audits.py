"""Put an audit's findings into words, and into the `Audit` record that the store and the metrics file keep.

The findings themselves are in `grounding`, which returns records and leaves all text for people to this layer.
"""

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
    FurtherFinding,
    Undecided,
)
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetNouns
from vlm_rescore.grounding.pixel_limits import PixelLimits
from vlm_rescore.grounding.problems import AnswerProblem

_MOST_EQUIVALENTS = 6
_UNDECIDED = {
    Undecided.DOES_NOT_LOCALIZE: (
        "the model does not localize: no decoding does better than the same answers shuffled across {source}s"
    ),
    Undecided.NOTHING_FITS: "no known decoding fits the answers",
    Undecided.SQUARE_IMAGES: "the images are square or nearly square, so the frames give the same boxes",
    Undecided.MIXED_SCALES: "no single decoding suits both scales",
    Undecided.TOO_FEW_HITS: "too few answers are correct to rule out a systematic error",
}


def to_record(audit: AuditFindings) -> Audit:
    """Return the stored record of an audit. Its reason lists any further findings, and then the main one.

    The `best_*` fields hold the decoding that the audit suggests. Each of its size limits has its own field, such as
    `best_max_pixels`.
    """
    reasons = [_describe_further_finding(further_finding, audit.words) for further_finding in audit.further_findings]
    if audit.few_read:
        reasons.append(_describe_few_read(audit.few_read, audit.read_share, audit.words))
    if audit.mixed_scales:
        reasons.append(str(ScalesAreMixed(*audit.mixed_scales)))
    reasons.append(_describe_finding(audit.finding, audit.words))
    best = audit.suggested
    best_limits = best.limits.choices if best else {}
    return Audit(
        verdict=audit.verdict,
        reason="; ".join(reasons),
        best_frame=str(best.frame) if best else None,
        best_answers=best.convention.name if best else None,
        readings=tuple(map(_candidate_record, audit.fits)),
        is_clear=audit.is_clear,
        read_share=audit.read_share,
    ).replace(**{f"best_{name}": value for name, value in best_limits.items()})


def frame_with_answers(frame: object, convention: str) -> str:
    """Return a frame and a coordinate convention in words, such as `letterbox with llava answers`."""
    if convention[0].isdigit():  # "with 1000 answers" would read as a count.
        return f"{frame} with answers on the scale {convention}"
    if convention.startswith("pixels"):
        return f"{frame} with answers in {convention}"
    return f"{frame} with {convention} answers"


def describe_limits(limits: Mapping[str, object]) -> str:
    """Return size limits in words, such as `min_pixels 3,136, max_pixels 401,408`."""
    return ", ".join(
        f"{name} {value:,}" if isinstance(value, int) else f"{name} {value}" for name, value in limits.items()
    )


def _describe_decoding(decoding: Decoding) -> str:
    """Return a decoding's frame, coordinate convention and size limits in words."""
    return frame_with_answers(decoding.frame, decoding.convention.name) + _limits_suffix(decoding.limits)


def _describe_finding(finding: Finding, words: TargetNouns) -> str:
    """Return the audit's main finding in words. `words` has the nouns for this kind of target."""
    space = " in image space" if words.source == "image" else ""
    match finding:
        case findings.Fits(decoding, accuracy):
            reached = f"{_describe_decoding(decoding)} reaches {accuracy:.1%} accuracy{space}"
            return f"{reached}, with no systematic error, and no other decoding fits better"
        case findings.AlternativeFitsBetter(alternative, threshold, alternative_accuracy, accuracy_in_use):
            where = f" at IoU {threshold}" if threshold else ""
            name = _describe_decoding(alternative)
            theirs, ours = f"{alternative_accuracy:.1%}", f"{accuracy_in_use:.1%}"
            if theirs == ours:
                return f"{name} fits better than the decoding in use, although both reach {ours} accuracy{where}{space}"
            return f"{name} reaches {theirs} accuracy{where}{space}, against {ours} for the decoding in use"
        case findings.UnexplainedDrift(drift, nearest):
            opening = f"{_describe_decoding(nearest)} fits best, but " if nearest else ""
            off = f"the answers are systematically off ({_describe_drift(drift)})"
            known = "scale, frame or max_pixels" if words.source == "image" else "unit"
            return f"{opening}{off}, and no known {known} explains it"
        case findings.PossibleDrift(drift):
            return f"the answers may be systematically off ({_describe_drift(drift)})"
        case findings.CloseAlternative(decoding, alternative):
            return f"{_describe_decoding(decoding)} and {_describe_decoding(alternative)} fit about equally well"
        case findings.UnreadBoxes(share):
            percent = f"{share:.0%}" if share >= 0.01 else "less than 1%"
            return f"{percent} of the answers hold coordinates that could not be read"
        case findings.TooFewImages(needed):
            return f"there are too few examples: the audit needs {needed} {words.source}s"
        case Undecided():
            return _UNDECIDED[finding].format(source=words.source)


def _describe_further_finding(further_finding: FurtherFinding, words: TargetNouns) -> str:
    """Return, in words, a finding that keeps the verdict from being `confirmed`."""
    match further_finding:
        case findings.FailedCalls(calls):
            return f"{count(calls, 'call')} to the model failed"
        case findings.MixedFormatAnswers(share, decoding):
            other = f"another order or scale ({decoding.convention.name})"
            return f"about {share:.0%} of the answers fit {other}, and count as misses"
        case findings.AnswersCopyGroundTruth():
            return "the answers are the same as the ground truth, as in training data"
        case findings.ScoredAsSaved():
            return "the predictions that the evaluation script saved were scored, and not the model's text"
        case findings.SizesUnknown() if words.source == "video":
            return "the videos' durations are unknown, so units that depend on them cannot be ruled out"
        case findings.SizesUnknown():
            return "the images' sizes are unknown, so a resized or padded frame cannot be ruled out"
        case findings.LostWithoutCause(rows):
            return f"the file scores {count(rows, 'row')} as hits that we score as misses, and we cannot find out why"


def _describe_few_read(few: FewAnswersRead, share: float, words: TargetNouns) -> str:
    """Say how few of the answers gave a prediction, and show the most common reason."""
    if few.commonest_problem is AnswerProblem.A_POINT:
        reason = "most are points rather than boxes"
    else:
        reason = f"the most common problem: {few.commonest_problem}"
    example = " ".join(few.example.split())[:100]
    return f"only {share:.0%} of the answers could be read as {words.several} ({reason}, as in {example!r})"


def _describe_drift(drift: Drift) -> str:
    """Return the line that was fitted for each axis, such as `predicted x = 0.90 * true x +0.05`."""
    axes = zip(drift.axes, drift.scale_xy, drift.offset_xy, strict=True)
    return ", ".join(f"predicted {axis} = {scale:.2f} * true {axis} {offset:+z.2f}" for axis, scale, offset in axes)


def _limits_suffix(limits: PixelLimits) -> str:
    """Return the size limits in parentheses, to follow the name of a decoding, or '' if there are none."""
    return f" ({describe_limits(limits.choices)})" if limits.choices else ""


def _candidate_record(fit: DecodingFit) -> CandidateFit:
    """Return the stored record of how well one candidate decoding fits.

    It also names a few of the decodings that are equivalent to this one, each as `frame/convention`.
    """
    equivalents = dict.fromkeys(f"{other.frame}/{other.convention.name}" for other in fit.same_as)
    # The same decoding can be among them, with size limits that change nothing.
    equivalents.pop(f"{fit.decoding.frame}/{fit.decoding.convention.name}", None)
    return CandidateFit(
        frame=str(fit.decoding.frame),
        answers=fit.decoding.convention.name + _limits_suffix(fit.decoding.limits),
        accuracy=fit.accuracy,
        mean_iou=fit.mean_iou,
        fit=fit.fit,
        z=fit.z,
        same_as=tuple(equivalents)[:_MOST_EQUIVALENTS],
    )
