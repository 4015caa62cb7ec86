"""The one place where a result's decoding is chosen. It reads no file, and never chooses by the higher score."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vlm_rescore.benchmarks.localization.list_reproduction import predictions_follow_the_text
from vlm_rescore.benchmarks.localization.reproduction import explain_differences
from vlm_rescore.benchmarks.localization.script_predictions import ScriptParsing, find_script_parsing
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.commands import as_flags
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.decoding import (
    AnswersContradictName,
    DecodingOfTrainingRun,
    ResizingUnknown,
    SavedPredictionsScored,
    WholeImageAssumed,
)
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit.compare_decodings import audit
from vlm_rescore.grounding.audit.findings import (
    AlternativeFitsBetter,
    AuditFindings,
    CloseAlternative,
    Fits,
    LostWithoutCause,
    TooFewImages,
    Undecided,
    UnexplainedDrift,
)
from vlm_rescore.grounding.conventions import ANY_SYNTAX, convention_named
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.harnesses.saved_answers import SavedAnswers
from vlm_rescore.runs.declarations import DecidedBy, Declarations
from vlm_rescore.runs.pins import Pin
from vlm_rescore.stats.statistics import paired_error

_FRACTIONS = convention_named("1")
_Z_CLEAR = 3.0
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


@dataclass(frozen=True)
class ResolvedDecoding:
    """The decoding of a result, where it came from, and what the audit says about it."""

    decoding: Decoding
    decided_by: DecidedBy
    findings: AuditFindings
    warnings: Sequence[ResultWarning] = ()
    uses_saved_predictions: bool = False
    """Whether the decoding applies to the script's saved predictions, which are then scored in place of the text."""
    pin: Pin | None = None
    script: ScriptParsing | None = None
    """How the evaluation script got its saved predictions from the text, if the file has both."""


@dataclass(frozen=True)
class Unresolved:
    """The refusal of a result for which no source gave a decoding."""

    refusal: Refusal
    findings: AuditFindings
    """What the audit found. If it suggests a decoding, that one has been tried and is not suspect."""


def resolve_decoding(
    kind: TargetKind, saved: SavedAnswers, declared: Declarations, run_decoding: Decoding | None = None
) -> ResolvedDecoding | Unresolved:
    """Return the decoding from the first source that has one. `run_decoding` is that of a checkpoint's training run."""
    sources = _Sources(kind, saved, declared, run_decoding)
    if declared.run.is_broken and "frame" not in declared.choices:
        return sources.unresolved(declared.run.fault)
    declared_decoding = declared.decoding or Decoding(declared.frame, _FRACTIONS)
    if not kind.can_use(declared_decoding):
        file = saved.hints.otherwise.file if saved.hints.otherwise else saved.dataset
        detail = f"{as_flags(declared.choices)} does not apply to {kind.words.several}"
        raise Refusal(
            Cause.UNKNOWN_DECODING, file, detail, "Remove that flag or pin, or give this file one that applies."
        )
    if declared.decoding or saved.hints.protocol or (declared.frame and _are_fractions(kind, saved.answers)):
        resolved = sources.declared()
    else:
        resolved = (
            sources.final_predictions()
            or sources.likely_unless_contradicted()
            or sources.inferred()
            or sources.likely_despite_drift()
            or sources.same_units()
            or sources.saved_predictions()
        )
    if resolved is None:
        return sources.unresolved(saved.hints.otherwise or declared.run.fault)
    warnings = [*(() if "frame" in declared.choices else declared.run.warnings), *resolved.warnings]
    decided_by = declared.source or resolved.decided_by
    return replace(resolved, decided_by=decided_by, warnings=warnings, pin=declared.pin, script=sources.script)


class _Sources:
    """The sources of one result's decoding. Each returns a `ResolvedDecoding`, or None if it has none."""

    def __init__(
        self, kind: TargetKind, saved: SavedAnswers, declared: Declarations, run_decoding: Decoding | None
    ) -> None:
        self._kind, self._saved, self._declared, self._run_decoding = kind, saved, declared, run_decoding
        self._hints, self._targets = saved.hints, saved.examples.targets
        self._audits: dict[tuple[Answers, Decoding], AuditFindings] = {}

    def declared(self) -> ResolvedDecoding | None:
        """Return the declared decoding, completed with the logged model's frame and limits or with a default frame."""
        hints, warnings = self._hints, list[ResultWarning]()
        decoding = self._declared.decoding or Decoding(self._declared.frame, hints.protocol or _FRACTIONS)
        if hints.model and hints.is_logged:
            if hints.model.convention == decoding.convention:
                limits = {name: getattr(decoding.limits, name) for name in decoding.limits.choices}
                decoding = replace(decoding, limits=replace(hints.model.limits, **limits))
            decoding = replace(decoding, frame=decoding.frame or hints.model.frame)
        if decoding.frame is None and decoding.convention.default_frame:
            decoding = decoding.in_frame(Frame(decoding.convention.default_frame))
        elif decoding.frame is None and not hints.protocol:
            decoding = decoding.in_frame(self._kind.whole_frame)
            warnings += [WholeImageAssumed()] if self._kind.has_frames else []
        if decoding.frame is None or not self._saved.can_place(decoding):
            return None
        resolved = self._audited(decoding, self._declared.run.source or "default")
        return self._resolve_double_resize(replace(resolved, warnings=warnings))

    def final_predictions(self) -> ResolvedDecoding | None:
        """Return the decoding of the script's predictions if they, and not the text, are the final answers.

        That is so for methods that crop and ask again, or that vote over several answers.
        """
        predictions = self._saved.script_predictions
        if predictions is None or self._declared.frame not in (None, self._kind.whole_frame):
            return None
        is_final = not self.script.follows_the_text if self.script else predictions.are_final
        if predictions.listed and self._saved.has_text:
            likeliest = self._search(self._saved.answers).fits[0].decoding
            is_final = not predictions_follow_the_text(predictions.listed.kind, self._saved, likeliest)
        resolved = self._as_saved() if is_final else None
        return resolved if resolved and _localizes(resolved.findings) else None

    def likely_unless_contradicted(self) -> ResolvedDecoding | None:
        """Return the first likely decoding that the answers do not contradict."""
        for resolved in self._likely():
            if not self._is_contradicted(resolved):
                return self._resolve_double_resize(resolved)
        return None

    def inferred(self) -> ResolvedDecoding | None:
        """Return the decoding that fits the answers best, if the audit confirms it."""
        resolved = self._inferred_from(self._saved.answers)
        if resolved and self._run_decoding and resolved.decoding.limits.choices.keys() & {"scale_factor", "screen"}:
            return None  # such a decoding could undo a checkpoint's own drift, and so inflate its score
        model = self._hints.model
        if resolved is None and model and _are_fractions(self._kind, self._saved.answers):
            resolved = self._audited(Decoding(self._declared.frame or model.frame, _FRACTIONS), "inferred")
            if self._is_contradicted(resolved) or not self._saved.can_place(resolved.decoding):
                return None
        if resolved and model and self._saved.has_text and resolved.decoding.choices != model.choices:
            warning = AnswersContradictName(as_flags(model.choices), as_flags(resolved.decoding.choices))
            return replace(resolved, warnings=[warning])
        return resolved

    def likely_despite_drift(self) -> ResolvedDecoding | None:
        """Return the training run's or the logged model's decoding, even though the answers have drifted from it.

        A checkpoint whose answers have drifted is a weak model, and its score should show that.
        """
        preferred = self._run_decoding or (self._hints.model if self._hints.is_logged else None)
        resolved = next(
            (
                likely
                for likely in self._likely()
                if preferred and likely.decoding == self._in_declared_frame(preferred)
            ),
            None,
        )
        if resolved is None or not resolved.findings.is_possible or resolved.findings.is_mostly_unread:
            return None
        return replace(resolved, warnings=[DecodingOfTrainingRun()]) if self._run_decoding else resolved

    def saved_predictions(self) -> ResolvedDecoding | None:
        """Return the decoding of the script's predictions, as a last resort when no decoding fits the text."""
        predictions = self._saved.script_predictions
        if predictions is None or self._declared.frame not in (None, self._kind.whole_frame):
            return None
        resolved = self._as_saved()
        if resolved and (self._saved.reported or _localizes(resolved.findings)):
            return resolved
        return self._inferred_from(predictions.answers) if self.script and not self.script.follows_the_text else None

    def same_units(self) -> ResolvedDecoding | None:
        """Return the decoding that takes the answers as they stand, if the images leave no frame to choose."""
        is_in_native_units = self._targets.unsized == "pixels" or not (self._targets.unsized or self._kind.has_frames)
        convention = self._kind.native_convention if is_in_native_units else _FRACTIONS
        decoding = self._in_declared_frame(Decoding(self._kind.whole_frame, convention))
        if not self._saved.can_place(decoding):
            return None
        resolved = self._audited(decoding, "default")
        has_no_choice = (
            is_in_native_units or self._targets.unsized or resolved.findings.finding is Undecided.SQUARE_IMAGES
        )
        return resolved if has_no_choice and _localizes(resolved.findings) and self._is_sound(resolved) else None

    def unresolved(self, refusal: Refusal | None) -> Unresolved:
        """Return the refusal for a result without a decoding, with the audit's suggestion if that is worth trying."""
        findings, missing_sizes = self._search(self._saved.answers), self._saved.missing_sizes
        wanted = self._declared.decoding or findings.suggested
        has_numbers = self._kind.parse(self._saved.answers, ANY_SYNTAX).found.any()
        needs_sizes = not (wanted and self._saved.can_place(wanted)) and has_numbers
        if missing_sizes and needs_sizes and not self._declared.run.is_broken:
            refusal = missing_sizes.refusal
        assert refusal
        best, reported = findings.suggested, self._saved.reported
        if best and reported and self._saved.can_place(best) and self._loses_reported_hits(self._audited(best, "flag")):
            lost = reported.hit & ~self._kind.grade(self._saved.answers, best, self._targets).correct
            findings = findings.with_further_findings([LostWithoutCause(int(lost.sum()))])
        if findings.suggested and not self._is_worth_suggesting(findings.suggested):
            findings = replace(findings, suggested=None)
        return Unresolved(refusal, findings)

    @cached_property
    def script(self) -> ScriptParsing | None:
        """Return how the evaluation script got its saved predictions from the text, if the file has both."""
        return find_script_parsing(self._kind, self._saved)

    def _likely(self) -> Iterator[ResolvedDecoding]:
        """Yield the decodings of the script's conversion, of the training run and of the named model, in that order."""
        model = self._hints.model
        model_source: DecidedBy = "log" if self._hints.is_logged else "name"
        candidates: list[tuple[Decoding | None, DecidedBy]] = [
            (self.script.conversion if self.script else None, "inferred"),
            (self._run_decoding, "inferred"),
            (model, model_source),
        ]
        for decoding, source in candidates:
            if decoding and self._saved.can_place(self._in_declared_frame(decoding)):
                yield self._audited(self._in_declared_frame(decoding), model_source if decoding == model else source)

    def _inferred_from(self, answers: Answers) -> ResolvedDecoding | None:
        """Return the decoding that fits these answers best, if a second audit with it in use confirms it."""
        findings = self._search(answers)
        if not (isinstance(findings.finding, Fits) and findings.suggested):
            return None
        resolved = self._audited(self._in_declared_frame(findings.suggested), "inferred", answers)
        is_confirmed = resolved.findings.verdict == "confirmed" and not self._loses_reported_hits(resolved)
        return resolved if is_confirmed and self._saved.can_place(resolved.decoding) else None

    def _search(self, answers: Answers) -> AuditFindings:
        """Audit the answers with no decoding in use, which finds the one that fits best."""
        first = self._declared.decoding.convention if self._declared.decoding else self._hints.protocol
        findings = self._audit(answers, Decoding(None, first or self._kind.any_syntax))
        best, similar = findings.finding, findings.indistinguishable
        # If an indistinguishable decoding gives a clearly different score, a warning is not enough, so neither is used.
        if (
            isinstance(best, Fits)
            and similar
            and abs(similar.accuracy - best.accuracy) > _MAX_ACCURACY_SPREAD
            and (similar.z or 0) > -1
        ):
            return replace(findings, finding=CloseAlternative(best.decoding, similar.decoding), is_clear=False)
        return findings

    def _as_saved(self) -> ResolvedDecoding | None:
        """Return the first decoding under which the script's predictions can be scored as they stand."""
        predictions = self._saved.script_predictions
        assert predictions
        for decoding in filter(self._saved.can_place, predictions.decodings):
            resolved = self._audited(decoding, "saved", predictions.answers)
            if self._is_sound(resolved):
                return replace(resolved, warnings=[SavedPredictionsScored(predictions.field)])
        return None

    def _in_declared_frame(self, decoding: Decoding) -> Decoding:
        """Return the decoding in the declared frame, or unchanged if no frame is declared."""
        return decoding.in_frame(self._declared.frame) if self._declared.frame else decoding

    def _audited(self, decoding: Decoding, source: DecidedBy, answers: Answers | None = None) -> ResolvedDecoding:
        """Audit a decoding on the model's text, or on other `answers`, and return it with the findings."""
        uses_saved_predictions = answers is not None and answers is not self._saved.answers
        findings = self._audit(self._saved.answers if answers is None else answers, decoding)
        return ResolvedDecoding(decoding, source, findings, uses_saved_predictions=uses_saved_predictions)

    def _audit(self, answers: Answers, decoding: Decoding) -> AuditFindings:
        """Return the audit of these answers under a decoding, which is run only once."""
        if (answers, decoding) not in self._audits:
            self._audits[answers, decoding] = audit(self._kind, answers, decoding, self._targets)
        return self._audits[answers, decoding]

    def _is_contradicted(self, resolved: ResolvedDecoding) -> bool:
        """Return whether the answers or the reported hits show that a decoding is wrong."""
        findings, finding = resolved.findings, resolved.findings.finding
        if not findings.is_possible or findings.is_mostly_unread or self._loses_reported_hits(resolved):
            return True
        convention = resolved.decoding.convention
        wants_larger_numbers = (
            convention.scale != 1 and not convention.takes_fractions and not resolved.uses_saved_predictions
        )
        if wants_larger_numbers and _are_fractions(self._kind, self._saved.answers):
            return True
        if isinstance(finding, AlternativeFitsBetter) and resolved.decided_by != "log":
            if convention.has_pixel_limits and finding.alternative.convention.has_pixel_limits and findings.is_clear:
                return True  # a name gives only the family, and each run chooses its own limits
            gain = finding.alternative_accuracy - finding.accuracy_in_use
            return gain >= _GAIN_THAT_CONTRADICTS and gain * len(self._targets) > _FEW_ROWS
        return findings.verdict == "suspect"

    def _is_sound(self, resolved: ResolvedDecoding) -> bool:
        """Return whether numbers can be scored as they stand: any drift is slight, and nothing fits much better."""
        finding = resolved.findings.finding
        lead = max(fit.accuracy for fit in resolved.findings.fits) - _accuracy(resolved.findings)
        if isinstance(finding, UnexplainedDrift):
            drift = [*(scale - 1 for scale in finding.drift.scale_xy), *finding.drift.offset_xy]
            return max(map(abs, drift)) < _SLIGHT_DRIFT and lead < _GAIN_THAT_CONTRADICTS
        return not self._is_contradicted(resolved) and lead < _GAIN_TOO_LARGE_FOR_CHANCE

    def _loses_reported_hits(self, resolved: ResolvedDecoding) -> bool:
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
        # On one axis, such as time, wrong units do often hit by chance.
        relevant_causes = ("other_frame", "unexplained") if self._kind.has_frames else ("unexplained",)
        return bool(sum(cause in relevant_causes for row, cause in causes.items() if reported.hit[row]) > tolerated)

    def _is_worth_suggesting(self, decoding: Decoding) -> bool:
        """Return whether a decoding would be usable, and neither suspect nor contradicted, if the user declared it."""
        resolved = self._audited(decoding, "flag")
        is_usable = self._saved.can_place(decoding) and resolved.findings.verdict != "suspect"
        return is_usable and not self._is_contradicted(resolved)

    def _resolve_double_resize(self, resolved: ResolvedDecoding) -> ResolvedDecoding:
        """Decide whether images were resized once or twice, if the log does not say.

        The assumed way stays unless the other is clearly better. If neither is, a warning gives the other's score.
        """
        assumed = resolved.decoding
        if not (self._hints.resizing_is_unknown and assumed.convention.has_pixel_limits):
            return resolved
        other = replace(assumed, limits=replace(assumed.limits, resized_twice=not assumed.limits.resized_twice))
        assumed_grades, other_grades = (
            self._kind.grade(self._saved.answers, decoding, self._targets) for decoding in (assumed, other)
        )
        gains = other_grades.overlap - assumed_grades.overlap
        margin = _Z_CLEAR * paired_error(gains, self._targets.images)
        if gains.mean() > margin:
            return self._audited(other, resolved.decided_by)
        if gains.mean() < -margin or other_grades.correct.sum() == assumed_grades.correct.sum():
            return resolved
        warning = ResizingUnknown(assumed.limits.resized_twice, float(other_grades.correct.mean()))
        return replace(resolved, warnings=[*resolved.warnings, warning])


def _accuracy(findings: AuditFindings) -> float:
    """Return the accuracy of the decoding that the audit judged."""
    return next(fit.accuracy for fit in findings.fits if fit.z is None)


def _localizes(findings: AuditFindings) -> bool:
    """Return whether the predictions find their targets more often than chance would."""
    if isinstance(findings.finding, TooFewImages):
        return _accuracy(findings) >= _MIN_ACCURACY_OF_FEW
    return findings.finding not in (Undecided.DOES_NOT_LOCALIZE, Undecided.NOTHING_FITS)


def _are_fractions(kind: TargetKind, answers: Answers) -> bool:
    """Return whether nearly all coordinates are between 0 and 1."""
    largest = kind.parse(answers, ANY_SYNTAX).numbers.max(axis=0)
    return bool(np.count_nonzero((largest > 0) & (largest <= 1)) > 0.9 * np.count_nonzero(largest > 0))
