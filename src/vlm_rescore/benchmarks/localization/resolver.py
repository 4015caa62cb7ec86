"""The one place where a result's decoding is chosen. It reads no file, and never chooses by the higher score."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vlm_rescore.benchmarks.localization.decoding_checks import DecodingChecks, are_fractions, localizes
from vlm_rescore.benchmarks.localization.list_reproduction import predictions_follow_the_text
from vlm_rescore.benchmarks.localization.resolved import ResolvedDecoding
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
from vlm_rescore.grounding.audit.findings import (
    AuditFindings,
    Fits,
    LostWithoutCause,
    Undecided,
)
from vlm_rescore.grounding.conventions import ANY_SYNTAX, convention_named
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.harnesses.saved_answers import SavedAnswers
from vlm_rescore.runs.declarations import DecidedBy, Declarations
from vlm_rescore.stats.statistics import paired_error

_FRACTIONS = convention_named("1")
_Z_CLEAR = 3.0
"""The number of standard errors from which one way of resizing counts as clearly better."""


@dataclass(frozen=True)
class Unresolved:
    """The refusal of a result for which no source gave a decoding."""

    refusal: Refusal
    findings: AuditFindings
    """What the audit found. If it suggests a decoding, that one has been tried and is not suspect."""


def resolve_decoding(
    kind: TargetKind, saved: SavedAnswers, declared: Declarations, run_decoding: Decoding | None = None
) -> ResolvedDecoding | Unresolved:
    """Return the decoding from the first source that has one, or else the reason why there is none.

    `declared` is what flags, pin files and the run's files state, and `run_decoding` is the decoding of a checkpoint's
    training run. Raise `Refusal` if what is declared does not apply to this kind of target.
    """
    checks = DecodingChecks(kind, saved, declared)
    sources = _Sources(kind, saved, declared, run_decoding, checks)
    user_chose_frame = "frame" in declared.choices  # this overrides the run's files, with their faults and warnings
    if declared.run.is_broken and not user_chose_frame:
        return sources.unresolved(declared.run.fault)
    declared_decoding = declared.decoding or Decoding(declared.frame, _FRACTIONS)
    if not kind.can_use(declared_decoding):
        file = saved.hints.refusal_if_unresolved.file if saved.hints.refusal_if_unresolved else saved.dataset
        detail = f"{as_flags(declared.choices)} does not apply to {kind.words.several}"
        raise Refusal(
            Cause.UNKNOWN_DECODING, file, detail, "Remove that flag or pin, or give this file one that applies."
        )
    has_declared_convention = declared.decoding or saved.hints.prescribed_convention
    # For answers between 0 and 1, a declared frame is enough.
    if has_declared_convention or (declared.frame and are_fractions(kind, saved.answers)):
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
        return sources.unresolved(saved.hints.refusal_if_unresolved or declared.run.fault)
    run_warnings = () if user_chose_frame else declared.run.warnings
    warnings = [*run_warnings, *resolved.warnings]
    decided_by = declared.source or resolved.decided_by
    return replace(resolved, decided_by=decided_by, warnings=warnings, pin=declared.pin, script=checks.script)


class _Sources:
    """The sources of one result's decoding. Each returns a `ResolvedDecoding`, or None if it has none."""

    def __init__(
        self,
        kind: TargetKind,
        saved: SavedAnswers,
        declared: Declarations,
        run_decoding: Decoding | None,
        checks: DecodingChecks,
    ) -> None:
        """Take everything from which a result's decoding can be chosen.

        `declared` is what flags, pins and the run's files state, and `run_decoding` is what the other checkpoints of
        its training run show. `checks` tests a candidate decoding against the answers.
        """
        self._kind, self._saved, self._declared, self._run_decoding = kind, saved, declared, run_decoding
        self._hints, self._targets = saved.hints, saved.examples.targets
        self._checks = checks

    def declared(self) -> ResolvedDecoding | None:
        """Return the decoding that flags, pins or the run's files declare, or None if it cannot be used.

        If neither they nor the log give a frame, the convention's default frame is used, or else the whole image or
        video. A decoding cannot be used if it needs image sizes that are missing.
        """
        prescribed_by_harness = self._hints.prescribed_convention
        decoding = self._declared.decoding or Decoding(self._declared.frame, prescribed_by_harness or _FRACTIONS)
        decoding = self._completed_from_log(decoding)
        if decoding.frame is None and decoding.convention.default_frame:
            decoding = decoding.with_frame(Frame(decoding.convention.default_frame))
        warnings: list[ResultWarning] = []
        if decoding.frame is None:
            if prescribed_by_harness:  # Such a result must have a known frame, so the whole image is never assumed.
                return None
            decoding = decoding.with_frame(self._kind.whole_frame)
            if self._kind.is_spatial:
                warnings.append(WholeImageAssumed())
        if not self._saved.can_place(decoding):
            return None
        resolved = self._checks.audited(decoding, source=self._declared.run.source or "default")
        return self._resolve_double_resize(replace(resolved, warnings=warnings))

    def _completed_from_log(self, decoding: Decoding) -> Decoding:
        """Fill in the frame and pixel limits that a decoding leaves open, from the model that the harness's log names.

        The model's pixel limits are used only if it has the same coordinate convention as the decoding.
        """
        model = self._hints.model
        if not (model and self._hints.is_logged):
            return decoding
        if model.convention == decoding.convention:
            declared_limits = {name: getattr(decoding.limits, name) for name in decoding.limits.choices}
            decoding = replace(decoding, limits=replace(model.limits, **declared_limits))
        return replace(decoding, frame=decoding.frame or model.frame)

    def final_predictions(self) -> ResolvedDecoding | None:
        """Return the decoding of the evaluation script's saved predictions, if they supersede the model's text.

        They must also find their targets more often than chance would.
        """
        if self._declares_padding_or_crop():  # Saved predictions are read on the whole image.
            return None
        if not self._predictions_supersede_text():
            return None
        resolved = self._decoding_of_saved_predictions()
        return resolved if resolved and localizes(resolved.findings) else None

    def _predictions_supersede_text(self) -> bool:
        """Return whether the evaluation script saved final predictions that are not just parsed from the model's text.

        That is so for methods that crop and ask again, or that vote over several answers.
        """
        predictions = self._saved.script_predictions
        if predictions is None:
            return False
        script_parsing = self._checks.script
        sets_or_spans = predictions.listed
        if sets_or_spans and self._saved.has_text:  # Look for the saved sets of boxes or time spans in the text.
            best_decoding_of_text = self._checks.search(self._saved.answers).fits[0].decoding
            return not predictions_follow_the_text(sets_or_spans.kind, self._saved, best_decoding_of_text)
        if script_parsing:  # This records how single boxes or points compare with the text.
            return not script_parsing.follows_the_text
        # Without a comparison, they are final if the method has several stages, or if they are pixels with decimals.
        return predictions.are_final

    def likely_unless_contradicted(self) -> ResolvedDecoding | None:
        """Return the first likely decoding that the answers do not contradict."""
        for resolved in self._likely_decodings():
            if not self._checks.is_contradicted(resolved):
                return self._resolve_double_resize(resolved)
        return None

    def inferred(self) -> ResolvedDecoding | None:
        """Return the decoding that the answers themselves show, with a warning if the named model's usual one differs.

        That is the best fit if the audit confirms it, or else plain fractions if the answers are between 0 and 1.
        A checkpoint whose training run has a known decoding never gets a fitted scale. That could correct the
        checkpoint's own error of scale, and so inflate its score.
        """
        resolved = self._inferred_from(self._saved.answers) or self._as_fractions()
        if resolved is None:
            return None
        has_fitted_scale = resolved.decoding.limits.choices.keys() & {"scale_factor", "screen"}
        if self._run_decoding and has_fitted_scale:
            return None
        model = self._hints.model
        if model and self._saved.has_text and resolved.decoding.choices != model.choices:
            warning = AnswersContradictName(as_flags(model.choices), as_flags(resolved.decoding.choices))
            return replace(resolved, warnings=[warning])
        return resolved

    def likely_despite_drift(self) -> ResolvedDecoding | None:
        """Return the training run's or the logged model's decoding, even though the answers fit it poorly.

        A checkpoint whose answers have drifted from it is a weak model, and its score should show that. Return None if
        the answers are impossible or mostly unreadable under it. A decoding from the training run comes with a warning.
        """
        preferred = self._run_decoding or (self._hints.model if self._hints.is_logged else None)
        if preferred is None:
            return None
        preferred = self._in_declared_frame(preferred)
        resolved = next((likely for likely in self._likely_decodings() if likely.decoding == preferred), None)
        if resolved is None or not resolved.findings.is_possible or resolved.findings.is_mostly_unread:
            return None
        return replace(resolved, warnings=[DecodingOfTrainingRun()]) if self._run_decoding else resolved

    def saved_predictions(self) -> ResolvedDecoding | None:
        """Return the decoding of the script's predictions, as a last resort when no decoding fits the text.

        The predictions are scored as they stand if the file reports its own hits, or if they find their targets more
        often than chance would. Failing that, a decoding is inferred for predictions that differ from the text.
        """
        predictions = self._saved.script_predictions
        if predictions is None or self._declares_padding_or_crop():  # Saved predictions are read on the whole image.
            return None
        resolved = self._decoding_of_saved_predictions()
        if resolved and (self._saved.reported or localizes(resolved.findings)):
            return resolved
        script = self._checks.script
        return self._inferred_from(predictions.answers) if script and not script.follows_the_text else None

    def same_units(self) -> ResolvedDecoding | None:
        """Return a default decoding for videos, images of unknown size and square images, where no frame is in doubt.

        The answers are read in seconds for videos and in fractions for square images. If the sizes are unknown, they
        are read in the ground truth's units. Return None if they do no better than chance, or need a correction.
        """
        is_video = not self._kind.is_spatial
        truth_units = self._targets.units_if_unsized  # "pixels" or "fractions", and None if the sizes are known
        sizes_are_unknown = truth_units is not None
        pixels_or_seconds = self._kind.native_convention
        if sizes_are_unknown:
            convention = pixels_or_seconds if truth_units == "pixels" else _FRACTIONS
        else:
            convention = pixels_or_seconds if is_video else _FRACTIONS
        decoding = self._in_declared_frame(Decoding(self._kind.whole_frame, convention))
        if not self._saved.can_place(decoding):
            return None
        resolved = self._checks.audited(decoding, source="default")
        are_square = resolved.findings.finding is Undecided.SQUARE_IMAGES  # all frames of a square image are the same
        if not (is_video or sizes_are_unknown or are_square):
            return None
        if not localizes(resolved.findings):
            return None
        needs_no_correction = self._checks.is_sound(resolved)
        return resolved if needs_no_correction else None

    def unresolved(self, refusal: Refusal | None) -> Unresolved:
        """Return the refusal for a result without a decoding, with the audit's suggestion if that is worth trying.

        A refusal that asks for missing image sizes replaces `refusal` if the answers need those sizes, unless the run's
        config is broken.
        """
        findings, missing_sizes = self._checks.search(self._saved.answers), self._saved.missing_sizes
        likeliest = self._declared.decoding or findings.suggested
        has_coordinates = self._kind.parse(self._saved.answers, ANY_SYNTAX).found.any()
        works_without_sizes = likeliest and self._saved.can_place(likeliest)
        needs_sizes = has_coordinates and not works_without_sizes
        if missing_sizes and needs_sizes and not self._declared.run.is_broken:
            refusal = missing_sizes.refusal
        assert refusal  # A caller may pass None only if the missing sizes are the reason.
        return Unresolved(refusal, self._with_checked_suggestion(findings))

    def _with_checked_suggestion(self, findings: AuditFindings) -> AuditFindings:
        """Return the audit's findings, without their suggested decoding if it is not worth trying.

        If that decoding misses many reported hits for no known reason, a finding says how many it misses.
        """
        suggested, reported = findings.suggested, self._saved.reported
        if suggested is None:
            return findings
        if reported and self._saved.can_place(suggested):
            as_if_user_chose_it = self._checks.audited(suggested, source="flag")
            if self._checks.loses_reported_hits(as_if_user_chose_it):
                lost = reported.hit & ~self._kind.grade(self._saved.answers, suggested, self._targets).correct
                findings = findings.with_further_findings([LostWithoutCause(int(lost.sum()))])
        return findings if self._checks.is_worth_suggesting(suggested) else replace(findings, suggested=None)

    def _likely_decodings(self) -> Iterator[ResolvedDecoding]:
        """Yield the audited decodings of the evaluation script, the training run and the named model, in that order.

        Each is put in any declared frame, and is left out if it needs image sizes that are missing. One that equals the
        model's usual decoding is attributed to the log or the name that identifies the model.
        """
        model = self._hints.model
        model_source: DecidedBy = "log" if self._hints.is_logged else "name"
        candidates: list[tuple[Decoding | None, DecidedBy]] = [
            (self._checks.script.conversion if self._checks.script else None, "inferred"),
            (self._run_decoding, "inferred"),
            (model, model_source),
        ]
        for decoding, source in candidates:
            if decoding and self._saved.can_place(self._in_declared_frame(decoding)):
                decided_by = model_source if decoding == model else source
                yield self._checks.audited(self._in_declared_frame(decoding), decided_by)

    def _inferred_from(self, answers: Answers) -> ResolvedDecoding | None:
        """Return the decoding that fits these answers clearly better than any other, put in any declared frame.

        Return None if there is no such decoding, or if it fails one of three checks:

        1. A second audit, with the decoding in use, confirms it.
        2. It keeps nearly all the hits that the file itself reports, except those lost for a known reason.
        3. It needs no image sizes that are missing.
        """
        findings = self._checks.search(answers)
        has_clear_best_fit = isinstance(findings.finding, Fits)
        if not (has_clear_best_fit and findings.suggested):
            return None
        resolved = self._checks.audited(self._in_declared_frame(findings.suggested), "inferred", answers)
        if resolved.findings.verdict != "confirmed":
            return None
        if self._checks.loses_reported_hits(resolved):
            return None
        lacks_image_sizes = not self._saved.can_place(resolved.decoding)
        return None if lacks_image_sizes else resolved

    def _as_fractions(self) -> ResolvedDecoding | None:
        """Return the decoding of answers between 0 and 1 as fractions of the declared or the named model's frame.

        Return None if no model is named, or if the answers contradict that decoding or cannot be placed under it.
        """
        model = self._hints.model
        if not (model and are_fractions(self._kind, self._saved.answers)):
            return None
        resolved = self._checks.audited(Decoding(self._declared.frame or model.frame, _FRACTIONS), source="inferred")
        if self._checks.is_contradicted(resolved) or not self._saved.can_place(resolved.decoding):
            return None
        return resolved

    def _decoding_of_saved_predictions(self) -> ResolvedDecoding | None:
        """Return the first decoding under which the script's predictions can be scored as they stand."""
        predictions = self._saved.script_predictions
        assert predictions
        for decoding in filter(self._saved.can_place, predictions.decodings):
            resolved = self._checks.audited(decoding, "saved", predictions.answers)
            if self._checks.is_sound(resolved):
                return replace(resolved, warnings=[SavedPredictionsScored(predictions.field)])
        return None

    def _declares_padding_or_crop(self) -> bool:
        """Return whether a frame other than the whole image or video is declared."""
        return self._declared.frame not in (None, self._kind.whole_frame)

    def _in_declared_frame(self, decoding: Decoding) -> Decoding:
        """Return the decoding in the declared frame, or unchanged if no frame is declared."""
        return decoding.with_frame(self._declared.frame) if self._declared.frame else decoding

    def _resolve_double_resize(self, resolved: ResolvedDecoding) -> ResolvedDecoding:
        """Decide whether qwen-vl-utils resized the images before the model's processor did, if the log does not say.

        The assumed way stays unless the other is clearly better. If neither is, a warning gives the other's score.
        """
        assumed = resolved.decoding
        if not (self._hints.resizing_is_unknown and assumed.convention.has_pixel_limits):
            return resolved
        other = replace(assumed, limits=replace(assumed.limits, resized_twice=not assumed.limits.resized_twice))
        assumed_grades = self._kind.grade(self._saved.answers, assumed, self._targets)
        other_grades = self._kind.grade(self._saved.answers, other, self._targets)
        gains = other_grades.overlap - assumed_grades.overlap
        margin = _Z_CLEAR * paired_error(gains, self._targets.images)
        if gains.mean() > margin:
            return self._checks.audited(other, resolved.decided_by)
        if gains.mean() < -margin or other_grades.correct.sum() == assumed_grades.correct.sum():
            return resolved
        warning = ResizingUnknown(assumed.limits.resized_twice, float(other_grades.correct.mean()))
        return replace(resolved, warnings=[*resolved.warnings, warning])
