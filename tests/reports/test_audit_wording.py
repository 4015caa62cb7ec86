"""The words of each finding of the audit. Other tests assert on the records."""

import pytest

from vlm_rescore.grounding.audit import findings
from vlm_rescore.grounding.audit.findings import AuditFindings, Undecided
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.reports import audits

PADDED, CROPPED = Decoding.named("letterbox"), Decoding.named("resize-crop", "llava")
DRIFT = findings.Drift((0.9, 1), (0.05, 0))
FINDINGS = [
    (
        findings.Fits(PADDED, 0.75),
        "letterbox with strict answers reaches 75.0% in image space, with no systematic error, and no other "
        "reading fits better",
    ),
    (
        findings.AlternativeFitsBetter(CROPPED, 0.9, 0.5, 0.25),
        "resize-crop with llava answers reaches 50.0% at IoU 0.9 in image space, against 25.0% as scored",
    ),
    (
        findings.UnexplainedDrift(DRIFT, PADDED),
        "letterbox with strict answers comes nearest, but the answers are systematically off (x is 0.90 times the "
        "truth's, +0.05; y is 1.00 times the truth's, +0.00), and no known scale, frame or max_pixels explains it",
    ),
    (
        findings.PossibleDrift(DRIFT),
        "the answers may be systematically off (x is 0.90 times the truth's, +0.05; "
        "y is 1.00 times the truth's, +0.00)",
    ),
    (
        findings.CloseAlternative(PADDED, CROPPED),
        "letterbox with strict answers and resize-crop with llava answers fit about equally well",
    ),
    (findings.UnreadBoxes(0.25), "25% of the answers hold coordinates that were not read"),
    (findings.TooFewImages(20), "too few examples: it takes 20 images"),
    (
        Undecided.DOES_NOT_LOCALIZE,
        "the model does not localize: no reading beats the same answers shuffled across images",
    ),
    (Undecided.NOTHING_FITS, "no known reading makes sense of them"),
    (Undecided.SQUARE_IMAGES, "the images are square, or nearly, so the frames give the same boxes"),
    (Undecided.MIXED_SCALES, "one reading cannot suit both"),
    (Undecided.TOO_FEW_HITS, "too few answers hit to rule out a systematic error"),
]


def in_words(finding, read_share=1.0, few_read=None):
    found = AuditFindings(
        verdict="inconclusive",
        finding=finding,
        suggested=None,
        is_clear=True,
        fits=(),
        read_share=read_share,
        few_read=few_read,
        mixed_scales=None,
        is_possible=True,
        indistinguishable=None,
        words=BoxKind.words,
    )
    return audits.in_words(found).reason


@pytest.mark.parametrize(("finding", "words"), FINDINGS)
def test_a_finding(finding, words):
    assert in_words(finding) == words


def test_few_answers_read_comes_first():
    points = findings.FewAnswersRead(AnswerProblem.A_POINT, "[0.4, 0.5]")
    assert in_words(Undecided.NOTHING_FITS, 0, points).startswith(
        "only 0% of the answers were read as boxes (most are points, and not boxes, such as '[0.4, 0.5]'); "
    )
