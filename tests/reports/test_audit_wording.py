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
        "letterbox with strict answers reaches 75.0% accuracy in image space, with no systematic error, and no other "
        "decoding fits better",
    ),
    (
        findings.AlternativeFitsBetter(CROPPED, 0.9, 0.5, 0.25),
        "resize-crop with llava answers reaches 50.0% accuracy at IoU 0.9 in image space, against 25.0% for the "
        "decoding in use",
    ),
    (
        findings.AlternativeFitsBetter(CROPPED, None, 0.8262, 0.8258),
        "resize-crop with llava answers fits better than the decoding in use, although both reach 82.6% accuracy in "
        "image space",
    ),
    (
        findings.UnexplainedDrift(DRIFT, PADDED),
        "letterbox with strict answers fits best, but the answers are systematically off "
        "(predicted x = 0.90 * true x +0.05, predicted y = 1.00 * true y +0.00), "
        "and no known scale, frame or max_pixels explains it",
    ),
    (
        findings.PossibleDrift(DRIFT),
        "the answers may be systematically off (predicted x = 0.90 * true x +0.05, predicted y = 1.00 * true y +0.00)",
    ),
    (
        findings.CloseAlternative(PADDED, CROPPED),
        "letterbox with strict answers and resize-crop with llava answers fit about equally well",
    ),
    (findings.UnreadBoxes(0.25), "25% of the answers hold coordinates that could not be read"),
    (findings.UnreadBoxes(0.003), "less than 1% of the answers hold coordinates that could not be read"),
    (findings.TooFewImages(20), "there are too few examples: the audit needs 20 images"),
    (
        Undecided.DOES_NOT_LOCALIZE,
        "the model does not localize: no decoding does better than the same answers shuffled across images",
    ),
    (Undecided.NOTHING_FITS, "no known decoding fits the answers"),
    (Undecided.SQUARE_IMAGES, "the images are square or nearly square, so the frames give the same boxes"),
    (Undecided.MIXED_SCALES, "no single decoding suits both scales"),
    (Undecided.TOO_FEW_HITS, "too few answers are correct to rule out a systematic error"),
]


def reason_for(finding, read_share=1.0, few_read=None):
    audit = AuditFindings(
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
    return audits.to_record(audit).reason


@pytest.mark.parametrize(("finding", "words"), FINDINGS)
def test_the_words_of_a_finding(finding, words):
    assert reason_for(finding) == words


def test_few_answers_read_comes_first():
    points = findings.FewAnswersRead(AnswerProblem.A_POINT, "[0.4, 0.5]")
    assert reason_for(Undecided.NOTHING_FITS, 0, points).startswith(
        "only 0% of the answers could be read as boxes (most are points rather than boxes, as in '[0.4, 0.5]'); "
    )
