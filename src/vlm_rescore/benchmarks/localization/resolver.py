"""The one place where a result's decoding is chosen. It reads no file, and never chooses by the higher score."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vlm_rescore.benchmarks.localization.list_reproduction import predictions_follow_the_text
from vlm_rescore.benchmarks.localization.reproduction import explain_differences
from vlm_rescore.benchmarks.localization.script_predictions import ScriptUse, script_use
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
"""In accuracy. A fine-tuned model drifts by a few pixels from its family, which is no reason to leave it."""
_GAIN_TOO_LARGE_FOR_CHANCE = 0.2
_SLIGHT_DRIFT = 0.05
_LEAST_ACCURACY_OF_FEW = 0.3
_FEW_ROWS = 2
_MOST_HITS_LOST = 0.2
_MOST_LEFT_TO_CHANCE = 0.009


@dataclass(frozen=True)
class ResolvedDecoding:
    decoding: Decoding
    decided_by: DecidedBy
    findings: AuditFindings
    warnings: Sequence[ResultWarning] = ()
    is_of_predictions: bool = False
    """Whether it decodes the script's saved predictions, which are then scored in place of the model's text."""
    pin: Pin | None = None
    script: ScriptUse | None = None


@dataclass(frozen=True)
class Unresolved:
    refusal: Refusal
    findings: AuditFindings
    """Any decoding that it suggests has been tried, and the audit does not reject it."""


def resolve_decoding(
    kind: TargetKind, saved: SavedAnswers, declared: Declarations, of_its_run: Decoding | None = None
) -> ResolvedDecoding | Unresolved:
    """Return the decoding from the first source that has one. `of_its_run` is that of a checkpoint's training run."""
    sources = _Sources(kind, saved, declared, of_its_run)
    if declared.run.is_broken and "frame" not in declared.choices:
        return sources.unresolved(declared.run.fault)
    stated = declared.decoding or Decoding(declared.frame, _FRACTIONS)
    if not kind.can_use(stated):
        file = saved.hints.otherwise.file if saved.hints.otherwise else saved.dataset
        detail = f"{as_flags(declared.choices)} means nothing for {kind.words.several}"
        raise Refusal(Cause.UNKNOWN_DECODING, file, detail, "Give this file a flag or a pin that does.")
    if declared.decoding or saved.hints.protocol or (declared.frame and _are_fractions(kind, saved.answers)):
        resolved = sources.declared()
    else:
        resolved = (
            sources.final_predictions()  # of a method that zooms or votes, whose text is only one step
            or sources.likely_unless_contradicted()  # the script's own conversion, the run's, or the named model's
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
    """Each public method is one source of a decoding, and returns None if it has none."""

    def __init__(
        self, kind: TargetKind, saved: SavedAnswers, declared: Declarations, of_its_run: Decoding | None
    ) -> None:
        self._kind, self._saved, self._declared, self._of_its_run = kind, saved, declared, of_its_run
        self._hints, self._targets = saved.hints, saved.examples.targets
        self._audits: dict[tuple[Answers, Decoding], AuditFindings] = {}

    def declared(self) -> ResolvedDecoding | None:
        """Complete what was declared with the logged model's frame and limits, or with the convention's own frame."""
        hints, warnings = self._hints, list[ResultWarning]()
        decoding = self._declared.decoding or Decoding(self._declared.frame, hints.protocol or _FRACTIONS)
        if hints.model and hints.is_logged:
            if hints.model.convention == decoding.convention:
                stated = {name: getattr(decoding.limits, name) for name in decoding.limits.choices}
                decoding = replace(decoding, limits=replace(hints.model.limits, **stated))
            decoding = replace(decoding, frame=decoding.frame or hints.model.frame)
        if decoding.frame is None and decoding.convention.default_frame:
            decoding = decoding.in_frame(Frame(decoding.convention.default_frame))
        elif decoding.frame is None and not hints.protocol:
            decoding = decoding.in_frame(self._kind.whole_frame)
            warnings += [WholeImageAssumed()] if self._kind.has_frames else []
        if decoding.frame is None or not self._saved.can_place(decoding):
            return None
        resolved = self._tried(decoding, self._declared.run.source or "default")
        return self._with_resizing_settled(replace(resolved, warnings=warnings))

    def final_predictions(self) -> ResolvedDecoding | None:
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
        for resolved in self._likely():
            if not self._is_contradicted(resolved):
                return self._with_resizing_settled(resolved)
        return None

    def inferred(self) -> ResolvedDecoding | None:
        resolved = self._inferred_from(self._saved.answers)
        if resolved and self._of_its_run and resolved.decoding.limits.choices.keys() & {"scale_factor", "screen"}:
            return None  # such a decoding can undo a checkpoint's drift, and would flatter it
        model = self._hints.model
        if resolved is None and model and _are_fractions(self._kind, self._saved.answers):
            resolved = self._tried(Decoding(self._declared.frame or model.frame, _FRACTIONS), "inferred")
            resolved = (
                None if self._is_contradicted(resolved) or not self._saved.can_place(resolved.decoding) else resolved
            )
        if resolved and model and self._saved.has_text and resolved.decoding.choices != model.choices:
            warning = AnswersContradictName(as_flags(model.choices), as_flags(resolved.decoding.choices))
            return replace(resolved, warnings=[warning])
        return resolved

    def likely_despite_drift(self) -> ResolvedDecoding | None:
        """A model whose answers have drifted is a weak model. It keeps its run's decoding, or the logged one."""
        kept = self._of_its_run or (self._hints.model if self._hints.is_logged else None)
        resolved = next((one for one in self._likely() if kept and one.decoding == self._framed(kept)), None)
        if resolved is None or not resolved.findings.is_possible or resolved.findings.is_mostly_unread:
            return None
        return replace(resolved, warnings=[DecodingOfTrainingRun()]) if self._of_its_run else resolved

    def saved_predictions(self) -> ResolvedDecoding | None:
        predictions = self._saved.script_predictions
        if predictions is None or self._declared.frame not in (None, self._kind.whole_frame):
            return None
        resolved = self._as_saved()
        if resolved and (self._saved.reported or _localizes(resolved.findings)):
            return resolved
        return self._inferred_from(predictions.answers) if self.script and not self.script.follows_the_text else None

    def same_units(self) -> ResolvedDecoding | None:
        """Compare answers with the ground truth as they stand, where the images give no frame to choose between."""
        is_in_own_units = self._targets.unsized == "pixels" or not (self._targets.unsized or self._kind.has_frames)
        as_they_stand = self._kind.own_units if is_in_own_units else _FRACTIONS
        decoding = self._framed(Decoding(self._kind.whole_frame, as_they_stand))
        if not self._saved.can_place(decoding):
            return None
        resolved = self._tried(decoding, "default")
        has_no_choice = is_in_own_units or self._targets.unsized or resolved.findings.finding is Undecided.SQUARE_IMAGES
        return resolved if has_no_choice and _localizes(resolved.findings) and self._is_sound(resolved) else None

    def unresolved(self, refusal: Refusal | None) -> Unresolved:
        findings, missing_sizes = self._search(self._saved.answers), self._saved.missing_sizes
        wanted = self._declared.decoding or findings.suggested
        has_numbers = self._kind.parse(self._saved.answers, ANY_SYNTAX).found.any()
        needs_sizes = not (wanted and self._saved.can_place(wanted)) and has_numbers
        if missing_sizes and needs_sizes and not self._declared.run.is_broken:
            refusal = missing_sizes.refusal
        assert refusal
        best, reported = findings.suggested, self._saved.reported
        if best and reported and self._saved.can_place(best) and self._loses_reported_hits(self._tried(best, "flag")):
            lost = reported.hit & ~self._kind.grade(self._saved.answers, best, self._targets).correct
            findings = findings.with_reservations([LostWithoutCause(int(lost.sum()))])
        if findings.suggested and not self._is_worth_suggesting(findings.suggested):
            findings = replace(findings, suggested=None)
        return Unresolved(refusal, findings)

    @cached_property
    def script(self) -> ScriptUse | None:
        return script_use(self._kind, self._saved)

    def _likely(self) -> Iterator[ResolvedDecoding]:
        model = self._hints.model
        candidates: list[tuple[Decoding | None, DecidedBy]] = [
            (self.script.conversion if self.script else None, "inferred"),
            (self._of_its_run, "inferred"),
            (model, "log" if self._hints.is_logged else "name"),
        ]
        for decoding, source in candidates:
            if decoding and self._saved.can_place(self._framed(decoding)):
                yield self._tried(self._framed(decoding), candidates[-1][1] if decoding == model else source)

    def _inferred_from(self, answers: Answers) -> ResolvedDecoding | None:
        findings = self._search(answers)
        if not (isinstance(findings.finding, Fits) and findings.suggested):
            return None
        resolved = self._tried(self._framed(findings.suggested), "inferred", answers)
        is_confirmed = resolved.findings.verdict == "confirmed" and not self._loses_reported_hits(resolved)
        return resolved if is_confirmed and self._saved.can_place(resolved.decoding) else None

    def _search(self, answers: Answers) -> AuditFindings:
        """Audit with no decoding in use, which finds the one that fits best."""
        first = self._declared.decoding.convention if self._declared.decoding else self._hints.protocol
        findings = self._audit(answers, Decoding(None, first or self._kind.any_syntax))
        best, twin = findings.finding, findings.indistinguishable
        # A decoding that fits about as well must not move the score by more than a warning can excuse.
        if (
            isinstance(best, Fits)
            and twin
            and abs(twin.accuracy - best.accuracy) > _MOST_LEFT_TO_CHANCE
            and (twin.z or 0) > -1
        ):
            return replace(findings, finding=CloseAlternative(best.decoding, twin.decoding), is_clear=False)
        return findings

    def _as_saved(self) -> ResolvedDecoding | None:
        predictions = self._saved.script_predictions
        assert predictions
        for decoding in filter(self._saved.can_place, predictions.decodings):
            resolved = self._tried(decoding, "saved", predictions.answers)
            if self._is_sound(resolved):
                return replace(resolved, warnings=[SavedPredictionsScored(predictions.field)])
        return None

    def _framed(self, decoding: Decoding) -> Decoding:
        return decoding.in_frame(self._declared.frame) if self._declared.frame else decoding

    def _tried(self, decoding: Decoding, source: DecidedBy, answers: Answers | None = None) -> ResolvedDecoding:
        is_of_predictions = answers is not None and answers is not self._saved.answers
        findings = self._audit(self._saved.answers if answers is None else answers, decoding)
        return ResolvedDecoding(decoding, source, findings, is_of_predictions=is_of_predictions)

    def _audit(self, answers: Answers, decoding: Decoding) -> AuditFindings:
        if (answers, decoding) not in self._audits:
            self._audits[answers, decoding] = audit(self._kind, answers, decoding, self._targets)
        return self._audits[answers, decoding]

    def _is_contradicted(self, resolved: ResolvedDecoding) -> bool:
        findings, finding = resolved.findings, resolved.findings.finding
        if not findings.is_possible or findings.is_mostly_unread or self._loses_reported_hits(resolved):
            return True
        convention = resolved.decoding.convention
        wants_larger_numbers = (
            convention.scale != 1 and not convention.takes_fractions and not resolved.is_of_predictions
        )
        if wants_larger_numbers and _are_fractions(self._kind, self._saved.answers):
            return True
        if isinstance(finding, AlternativeFitsBetter) and resolved.decided_by != "log":
            if convention.has_pixel_limits and finding.rival.convention.has_pixel_limits and findings.is_clear:
                return True  # a name gives a family, and each run chooses its own limits
            gain = finding.alternative_accuracy - finding.accuracy_in_use
            return gain >= _GAIN_THAT_CONTRADICTS and gain * len(self._targets) > _FEW_ROWS
        return findings.verdict == "suspect"

    def _is_sound(self, resolved: ResolvedDecoding) -> bool:
        """Return whether numbers can be scored as they stand: they may drift slightly, but nothing fits better."""
        finding = resolved.findings.finding
        lead = max(fit.accuracy for fit in resolved.findings.fits) - _accuracy(resolved.findings)
        if isinstance(finding, UnexplainedDrift):
            drift = [*(scale - 1 for scale in finding.drift.scale_xy), *finding.drift.offset_xy]
            return max(map(abs, drift)) < _SLIGHT_DRIFT and lead < _GAIN_THAT_CONTRADICTS
        return not self._is_contradicted(resolved) and lead < _GAIN_TOO_LARGE_FOR_CHANCE

    def _loses_reported_hits(self, resolved: ResolvedDecoding) -> bool:
        """A wrong decoding seldom hits, so the script's hits speak against one that misses them, even on few rows."""
        reported = self._saved.reported
        if reported is None or resolved.is_of_predictions:
            return False
        grades = self._kind.grade(self._saved.answers, resolved.decoding, self._targets)
        tolerated = max(_FEW_ROWS, _MOST_HITS_LOST * reported.hit.sum())
        if np.count_nonzero(reported.hit & ~grades.correct) <= tolerated:
            return False
        causes = explain_differences(self._kind, self._saved, grades, self.script).causes
        # On one axis, such as time, wrong units do often hit by chance.
        telling = ("other_frame", "unexplained") if self._kind.has_frames else ("unexplained",)
        return bool(sum(cause in telling for row, cause in causes.items() if reported.hit[row]) > tolerated)

    def _is_worth_suggesting(self, decoding: Decoding) -> bool:
        resolved = self._tried(decoding, "flag")
        is_usable = self._saved.can_place(decoding) and resolved.findings.verdict != "suspect"
        return is_usable and not self._is_contradicted(resolved)

    def _with_resizing_settled(self, resolved: ResolvedDecoding) -> ResolvedDecoding:
        """Where a log does not say how often images were resized, the other way wins only if it is clearly better."""
        assumed = resolved.decoding
        if not (self._hints.resizing_is_unknown and assumed.convention.has_pixel_limits):
            return resolved
        other = replace(assumed, limits=replace(assumed.limits, resized_twice=not assumed.limits.resized_twice))
        ours, theirs = (self._kind.grade(self._saved.answers, decoding, self._targets) for decoding in (assumed, other))
        gains = theirs.overlap - ours.overlap
        margin = _Z_CLEAR * paired_error(gains, self._targets.images)
        if gains.mean() > margin:
            return self._tried(other, resolved.decided_by)
        if gains.mean() < -margin or theirs.correct.sum() == ours.correct.sum():
            return resolved
        warning = ResizingUnknown(assumed.limits.resized_twice, float(theirs.correct.mean()))
        return replace(resolved, warnings=[*resolved.warnings, warning])


def _accuracy(findings: AuditFindings) -> float:
    return next(fit.accuracy for fit in findings.fits if fit.z is None)


def _localizes(findings: AuditFindings) -> bool:
    if isinstance(findings.finding, TooFewImages):
        return _accuracy(findings) >= _LEAST_ACCURACY_OF_FEW
    return findings.finding not in (Undecided.DOES_NOT_LOCALIZE, Undecided.NOTHING_FITS)


def _are_fractions(kind: TargetKind, answers: Answers) -> bool:
    """Return whether nearly all coordinates are between 0 and 1."""
    largest = kind.parse(answers, ANY_SYNTAX).numbers.max(axis=0)
    return bool(np.count_nonzero((largest > 0) & (largest <= 1)) > 0.9 * np.count_nonzero(largest > 0))
