"""The checks of a possible decoding against a result's answers and reported scores, which the resolver relies on."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from vlm_rescore.benchmarks.localization.reproduction import explain_differences
from vlm_rescore.benchmarks.localization.resolved import ResolvedDecoding
from vlm_rescore.benchmarks.localization.script_predictions import ScriptParsing, find_script_parsing
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit.compare_decodings import audit
from vlm_rescore.grounding.audit.findings import (
    AlternativeFitsBetter,
    AuditFindings,
    CloseAlternative,
    Fits,
    TooFewImages,
    Undecided,
    UnexplainedDrift,
)
from vlm_rescore.grounding.conventions import ANY_SYNTAX
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.harnesses.saved_answers import SavedAnswers
from vlm_rescore.runs.declarations import DecidedBy, Declarations

_GAIN_THAT_CONTRADICTS = 0.02
"""The gain in accuracy at which an alternative overrules a model's name. A fine-tuned model may drift slightly."""
_GAIN_TOO_LARGE_FOR_CHANCE = 0.2
"""Numbers are never scored as they stand if another decoding leads by this much accuracy."""
_SLIGHT_DRIFT = 0.05
"""The largest error in scale or offset with which numbers are still scored as they stand."""
_MIN_ACCURACY_OF_FEW = 0.3
"""The accuracy from which a result that is too small to audit counts as finding its targets."""
_FEW_ROWS = 2
"""A difference in this many rows is no evidence against a decoding."""
_MAX_HITS_LOST = 0.2
"""The largest share of the reported hits that a decoding may miss for no known reason."""
_MAX_ACCURACY_SPREAD = 0.009
"""How far the accuracies of indistinguishable decodings may differ for one of them to be inferred."""


class DecodingChecks:
    """The evidence for and against the decodings of one result. Each audit is run only once."""

    def __init__(self, kind: TargetKind, saved: SavedAnswers, declared: Declarations) -> None:
        self._kind, self._saved, self._declared = kind, saved, declared
        self._hints, self._targets = saved.hints, saved.examples.targets
        self._audits: dict[tuple[Answers, Decoding], AuditFindings] = {}

    @cached_property
    def script(self) -> ScriptParsing | None:
        """Return how the evaluation script got its saved predictions from the text, if the file has both."""
        return find_script_parsing(self._kind, self._saved)

    def search(self, answers: Answers) -> AuditFindings:
        """Return the findings of an audit that searches for the decoding that fits the answers best.

        If a second decoding fits about as well but gives a clearly different accuracy, the findings leave the choice
        between the two open.
        """
        # The search starts with no frame, and with the declared convention or else the one that the harness prescribes.
        convention = (
            self._declared.decoding.convention if self._declared.decoding else self._hints.prescribed_convention
        )
        without_frame = Decoding(frame=None, convention=convention or self._kind.any_syntax)
        findings = self._audit(answers, without_frame)
        best, similar = findings.finding, findings.indistinguishable
        if not (isinstance(best, Fits) and similar):
            return findings
        gives_another_score = abs(similar.accuracy - best.accuracy) > _MAX_ACCURACY_SPREAD
        # `z` is the other decoding's fit minus the best one's, in standard errors.
        fits_about_as_well = (similar.z or 0) > -1
        if gives_another_score and fits_about_as_well:
            return replace(findings, finding=CloseAlternative(best.decoding, similar.decoding), is_clear=False)
        return findings

    def audited(self, decoding: Decoding, source: DecidedBy, answers: Answers | None = None) -> ResolvedDecoding:
        """Audit a decoding on the model's text, and return it with the findings and its `source`, such as a flag.

        `answers` replaces the text, as when the evaluation script's saved predictions are audited.
        """
        uses_saved_predictions = answers is not None and answers is not self._saved.answers
        findings = self._audit(self._saved.answers if answers is None else answers, decoding)
        return ResolvedDecoding(decoding, source, findings, uses_saved_predictions=uses_saved_predictions)

    def _audit(self, answers: Answers, decoding: Decoding) -> AuditFindings:
        """Return the audit of these answers under a decoding, which is run only once."""
        if (answers, decoding) not in self._audits:
            self._audits[answers, decoding] = audit(self._kind, answers, decoding, self._targets)
        return self._audits[answers, decoding]

    def is_contradicted(self, resolved: ResolvedDecoding) -> bool:
        """Return whether the answers, the reported hits or the audit show that a decoding is wrong."""
        findings = resolved.findings
        predictions_leave_the_frame = not findings.is_possible
        return (
            predictions_leave_the_frame
            or findings.is_mostly_unread
            or self.loses_reported_hits(resolved)
            or self._misreads_fractions(resolved)
            or self._is_overruled_by_audit(resolved)
        )

    def _misreads_fractions(self, resolved: ResolvedDecoding) -> bool:
        """Return whether the model answers in fractions, but a decoding expects pixels or a scale such as 0 to 1000."""
        if resolved.uses_saved_predictions:  # The decoding applies to the evaluation script's numbers, not to the text.
            return False
        convention = resolved.decoding.convention
        accepts_fractions = convention.scale == 1 or convention.takes_fractions
        return not accepts_fractions and are_fractions(self._kind, self._saved.answers)

    def _is_overruled_by_audit(self, resolved: ResolvedDecoding) -> bool:
        """Return whether the audit's evidence is strong enough to reject a decoding.

        If the audit found an alternative that fits better, the size of its lead decides. Otherwise, and always for a
        decoding that comes from a harness's log, the audit's verdict decides.
        """
        findings, finding = resolved.findings, resolved.findings.finding
        is_from_harness_log = resolved.decided_by == "log"  # A log is strong evidence of which model answered.
        if is_from_harness_log or not isinstance(finding, AlternativeFitsBetter):
            return findings.verdict == "suspect"
        # A model's name does not give the pixel limits of Qwen's resize, so limits that clearly fit better always win.
        convention, alternative_convention = resolved.decoding.convention, finding.alternative.convention
        both_use_qwen_resize = convention.has_pixel_limits and alternative_convention.has_pixel_limits
        if both_use_qwen_resize and findings.is_clear:
            return True
        accuracy_gain = finding.alternative_accuracy - finding.accuracy_in_use
        hits_gained = accuracy_gain * len(self._targets)
        return accuracy_gain >= _GAIN_THAT_CONTRADICTS and hits_gained > _FEW_ROWS

    def is_sound(self, resolved: ResolvedDecoding) -> bool:
        """Return whether a decoding may be used uncorrected: any drift is slight, and no other fits much better.

        Drift is a systematic error in the scale or offset of the predictions. With drift, another decoding may lead
        only slightly. Without it, a larger lead is tolerated, as long as nothing contradicts this decoding.
        """
        finding = resolved.findings.finding
        best_accuracy = max(fit.accuracy for fit in resolved.findings.fits)
        lead = best_accuracy - _accuracy_of_audited_decoding(resolved.findings)
        if isinstance(finding, UnexplainedDrift):
            drift = [*(scale - 1 for scale in finding.drift.scale_xy), *finding.drift.offset_xy]
            return max(map(abs, drift)) < _SLIGHT_DRIFT and lead < _GAIN_THAT_CONTRADICTS
        return not self.is_contradicted(resolved) and lead < _GAIN_TOO_LARGE_FOR_CHANCE

    def loses_reported_hits(self, resolved: ResolvedDecoding) -> bool:
        """Return whether a decoding misses many rows that the file reports as hits, for no other known reason.

        A wrong decoding seldom hits, so this is evidence against the decoding even on few rows.
        """
        reported = self._saved.reported
        if reported is None or resolved.uses_saved_predictions:
            return False
        grades = self._kind.grade(self._saved.answers, resolved.decoding, self._targets)
        tolerated = max(_FEW_ROWS, _MAX_HITS_LOST * reported.hit.sum())
        if np.count_nonzero(reported.hit & ~grades.correct) <= tolerated:
            return False
        causes = explain_differences(self._kind, self._saved, grades, self.script).causes
        # `other_frame` means that the script converted the numbers to other positions than this decoding does. That is
        # no evidence on one axis, such as time, where wrong units often hit by chance.
        relevant_causes = ("other_frame", "unexplained") if self._kind.is_spatial else ("unexplained",)
        return bool(sum(cause in relevant_causes for row, cause in causes.items() if reported.hit[row]) > tolerated)

    def is_worth_suggesting(self, decoding: Decoding) -> bool:
        """Return whether a decoding would be usable, and neither suspect nor contradicted, if the user declared it."""
        resolved = self.audited(decoding, "flag")
        is_usable = self._saved.can_place(decoding) and resolved.findings.verdict != "suspect"
        return is_usable and not self.is_contradicted(resolved)


def _accuracy_of_audited_decoding(findings: AuditFindings) -> float:
    """Return the accuracy of the audited decoding. It alone has no z-score, as the others are compared with it."""
    return next(fit.accuracy for fit in findings.fits if fit.z is None)


def localizes(findings: AuditFindings) -> bool:
    """Return whether the predictions find their targets more often than chance would."""
    if isinstance(findings.finding, TooFewImages):  # The audit cannot tell, so a fixed accuracy is required instead.
        return _accuracy_of_audited_decoding(findings) >= _MIN_ACCURACY_OF_FEW
    return findings.finding not in (Undecided.DOES_NOT_LOCALIZE, Undecided.NOTHING_FITS)


def are_fractions(kind: TargetKind, answers: Answers) -> bool:
    """Return whether over 90% of the answers that have a positive coordinate have none above 1."""
    largest_of_answer = kind.parse(answers, ANY_SYNTAX).numbers.max(axis=0)
    has_positive = largest_of_answer > 0
    return bool(np.count_nonzero(has_positive & (largest_of_answer <= 1)) > 0.9 * np.count_nonzero(has_positive))
