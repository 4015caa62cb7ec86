"""The audit itself. It compares candidate decodings on a sample of the answers, and looks for a systematic error."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.verdicts import Verdict
from vlm_rescore.grounding.answers import Answers, final_part
from vlm_rescore.grounding.audit.candidates import Candidate, DriftEstimate, Gain, Sample
from vlm_rescore.grounding.audit.findings import (
    AlternativeFitsBetter,
    AuditFindings,
    CloseAlternative,
    DecodingFit,
    FewAnswersRead,
    Finding,
    Fits,
    PossibleDrift,
    TooFewImages,
    Undecided,
    UnexplainedDrift,
    UnreadBoxes,
)
from vlm_rescore.grounding.audit.image_sizes import drift_of_some_sizes, lags_on_some_sizes
from vlm_rescore.grounding.audit.mixed_formats import answers_in_another_format
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.problems import AnswerProblem
from vlm_rescore.grounding.targets import Targets

_MIN_IMAGES = 20
_Z_SUSPECT = 4.0
"""The z-score that makes a result suspect. It is high, since hundreds of results each face many candidates."""
_Z_CONFIRMED = 3.0
"""The z-score by which a decoding must beat each clearly different alternative to be confirmed."""
_Z_APART = 2.0
"""The z-score that tells two decodings apart if they put most answers in nearly the same place."""
_Z_PLAUSIBLE = 1.0
"""The z-score at which an alternative that would give another score keeps a decoding from being confirmed."""
_MIN_GAIN = 0.003
"""The smallest gain in mean fit by which a known decoding can beat the one in use."""
_MIN_DRIFT_GAIN = 0.015
"""The smallest gain in mean fit from undoing a drift that counts. Real models are a pixel or two off anyway."""
_MAX_INDISTINGUISHABLE_GAP = _MIN_DRIFT_GAIN
"""Two decodings whose mean fits differ by this much never count as indistinguishable."""
_MAX_ACCURACY_SPREAD, _MAX_FITTED_ACCURACY_SPREAD = 0.009, 0.006
"""How far another plausible resize may move the accuracy, for a known and for a fitted decoding.

The limit for a fitted one is lower, because only some of the values that it might have are tried.
"""
_MAX_UNREAD = 0.02
"""A decoding is not confirmed if it rejects the coordinates of a larger share of the answers."""
_MIN_GAIN_OVER_CHANCE = 0.01
"""The gain in mean fit over shuffled answers from which a model counts as finding its targets."""
_SMALL_LEAD = 0.02
"""A smaller lead in accuracy is reported at a stricter IoU, where it shows more clearly."""
_MAX_EXAMPLE_LENGTH = 300
_CHI_SQUARE_1_PERCENT = 13.3
"""The chi-square that the four numbers of a drift exceed by chance in 1% of results."""
_MAX_FITS_LISTED = 6


class _Judgement(NamedTuple):
    """A verdict, the finding behind it, and the decoding to suggest."""

    verdict: Verdict
    finding: Finding
    suggested: Candidate | None = None
    is_clear: bool = True
    """Whether the suggestion beats every other decoding clearly enough to be accepted without review."""


def audit(kind: TargetKind, answers: Answers, in_use: Decoding, targets: Targets) -> AuditFindings:
    """Check the decoding in use against other candidates on a sample of the answers, and return the findings.

    If it names no frame (the area that the coordinates span), there is nothing to confirm. The findings then describe
    the best candidate, and the verdict is inconclusive.
    """
    rows, sampled_targets = targets.sample
    sample = Sample(kind, answers.sample(rows), sampled_targets)
    comparison, judgement = _compare_and_judge(sample, answers, in_use, targets)
    findings = AuditFindings(
        verdict=judgement.verdict if in_use.frame else "inconclusive",
        finding=judgement.finding,
        suggested=judgement.suggested.decoding if judgement.suggested else None,
        is_clear=judgement.is_clear,
        fits=comparison.fits(),
        read_share=comparison.read_share,
        few_read=comparison.few_read(),
        mixed_scales=comparison.predictions.mixed_scales,
        is_possible=comparison.judged.is_possible,
        indistinguishable=comparison.indistinguishable(),
        words=kind.words,
    )
    if judgement.verdict == "suspect":
        return findings
    # A decoding that suits most answers is still in doubt if others use another coordinate order or scale.
    mixed_formats = answers_in_another_format(comparison.judged)
    return findings.with_further_findings([mixed_formats]) if mixed_formats else findings


def _compare_and_judge(
    sample: Sample, answers: Answers, in_use: Decoding, targets: Targets
) -> tuple[_Comparison, _Judgement]:
    """Compare the decoding in use with the usual candidates on the sample, and return the comparison and its verdict.

    If that leaves doubt about coordinates in an image, the comparison is repeated with the unusual candidates added:
    rarer coordinate orders, and resizes or scales that are estimated from the answers.
    """
    kind = sample.kind
    usual = _Comparison(answers, targets, kind.usual_candidates(sample, in_use), in_use)
    judgement = usual.judge()
    needs_wider_search = kind.is_spatial and (
        judgement.verdict != "confirmed" or _may_hide_a_resize(usual.judged, in_use)
    )
    if not needs_wider_search:
        return usual, judgement

    wider = _Comparison(answers, targets, usual.candidates + kind.unusual_candidates(sample, in_use), in_use)
    judgement = wider.judge()
    # A decoding that fits overall is not confirmed if its predictions are off in scale on images of some sizes.
    if judgement.verdict == "confirmed" and (scale_error := drift_of_some_sizes(wider.judged)):
        judgement = _Judgement("inconclusive", PossibleDrift(scale_error), suggested=wider.judged, is_clear=False)
    return wider, judgement


def _may_hide_a_resize(judged: Candidate, in_use: Decoding) -> bool:
    """Return whether the audited decoding may fit only because it is near the resize that was really used.

    `judged` is the audited one: the decoding `in_use` or, if that names no frame, the best candidate.
    """
    decoding = judged.decoding
    # A number estimated from the answers, or a limit on the size of the image, may be only nearly right.
    if judged.is_fitted or (decoding.convention.scale == "pixels" and decoding.limits.choices):
        return True
    # With no frame declared, pixels or a padded square may merely resemble an unknown resize.
    if not in_use.frame and (decoding.convention.is_in_pixels or judged.frame.name == "pad-bottom-right"):
        return True
    return lags_on_some_sizes(judged)


class _Comparison:
    """The comparison of one result's candidates. It judges the one in use or, if that has no frame, the best one."""

    def __init__(self, answers: Answers, targets: Targets, candidates: list[Candidate], in_use: Decoding) -> None:
        """Rank the candidate decodings, choose the one to audit (`judged`), and decode the sampled answers with it.

        That is the one in use, which is the first candidate, or the best one if `in_use` names no frame. Alternatives
        are dropped if they put too many answers outside the frame, or need image sizes that are unknown.
        """
        self._answers, self._targets = answers, targets
        self._overlaps: dict[Candidate, Floats] = {}
        possible = [
            candidate for candidate in candidates if candidate.is_possible and targets.can_place(candidate.decoding)
        ]
        # The first candidate is always kept when it is the one to audit. It is also kept if all the possible ones
        # were estimated from the answers (`is_fitted`), because ranking needs a predefined one.
        keeps_first = in_use.frame or all(candidate.is_fitted for candidate in possible)
        self.candidates = list(dict.fromkeys([candidates[0], *possible])) if keeps_first else possible
        self.best = _best_candidate(self.candidates)
        self.judged = candidates[0] if in_use.frame else self.best
        self._sample = self.judged.sample
        seen_size = self._sample.targets.seen_size(self.judged.decoding)
        self.predictions = self._sample.kind.read(self._sample.answers, self.judged.decoding, seen_size)
        self.read_share = float(self.predictions.was_read.mean())

    def judge(self) -> _Judgement:
        """Return whether the audited decoding (`judged`) is confirmed, suspect or inconclusive, and why.

        It is suspect if the best candidate clearly beats it, or if even the best leaves a clear drift, which is a
        systematic error of scale or offset. `is_clear` says whether the suggested decoding has no close rival.
        """
        judged, best = self.judged, self.best
        image_count = self._sample.targets.images.max() + 1  # the images are numbered from 0
        if image_count < _MIN_IMAGES:
            return _Judgement("inconclusive", TooFewImages(_MIN_IMAGES))

        best_drift = self._sample.kind.drift(best)
        if best_drift and _is_clearly_off(best_drift, best):
            better_decoding = None if best is judged else best.decoding
            return _Judgement("suspect", UnexplainedDrift(best_drift.drift, better_decoding))
        if not _is_clear_gain(best.gain_over_chance, _MIN_GAIN_OVER_CHANCE):
            mostly_read = self.read_share >= 0.5
            return _Judgement("inconclusive", Undecided.DOES_NOT_LOCALIZE if mostly_read else Undecided.NOTHING_FITS)
        if _is_clear_gain(best.gain_over(judged), _MIN_GAIN):
            return _Judgement("suspect", self._better_alternative(), suggested=best, is_clear=self._is_best_clear())
        judged_drift = best_drift if best is judged else self._sample.kind.drift(judged)
        if reason := self._reason_not_to_confirm(judged_drift):
            return _Judgement("inconclusive", reason, suggested=best, is_clear=self._is_best_clear())
        return _Judgement("confirmed", Fits(judged.decoding, self._accuracy(judged)), suggested=judged)

    def fits(self) -> tuple[DecodingFit, ...]:
        """Return the fits of the audited decoding, the best, and the next best that predict differently, best first."""
        # Each listed candidate maps to the unlisted ones that give the same predictions.
        equivalents: dict[Candidate, list[Candidate]] = {self.judged: [], self.best: []}
        for candidate in self._candidates_by_fit():
            leader = next((listed for listed in equivalents if candidate.has_same_predictions(listed)), None)
            if leader is None:
                if len(equivalents) >= _MAX_FITS_LISTED:
                    break
                equivalents[candidate] = []
            elif candidate not in equivalents:
                equivalents[leader].append(candidate)
        fits = [self._fit_record(candidate, others) for candidate, others in equivalents.items()]
        return tuple(sorted(fits, key=lambda listed: listed.fit, reverse=True))

    def indistinguishable(self) -> DecodingFit | None:
        """Among the decodings that fit as well as the audited one, return the one whose accuracy differs most, or None.

        It shows how far the score depends on a choice that the answers cannot settle. A candidate with a number
        estimated from the answers (`is_fitted`) counts only if the audited one (`judged`) has such a number too.
        """
        judged = self.judged

        def is_similar(candidate: Candidate) -> bool:
            if abs(candidate.mean_fit - judged.mean_fit) >= _MAX_INDISTINGUISHABLE_GAP:
                return False
            if candidate.is_fitted and not judged.is_fitted:
                return False
            return not candidate.has_same_predictions(judged) and _are_indistinguishable(candidate, judged)

        similar = [judged, *filter(is_similar, self.candidates)]
        furthest = max(similar, key=lambda candidate: abs(self._accuracy(candidate) - self._accuracy(judged)))
        return None if furthest is judged else self._fit_record(furthest)

    def _fit_record(self, candidate: Candidate, equivalents: Sequence[Candidate] = ()) -> DecodingFit:
        """Return a candidate's scores, with the z-score of its gain over the audited decoding (`judged`).

        `equivalents` are the candidates that give the same predictions.
        """
        return DecodingFit(
            candidate.decoding,
            accuracy=self._accuracy(candidate),
            mean_iou=float(self._overlap(candidate).mean()),
            fit=candidate.mean_fit,
            z=None if candidate is self.judged else candidate.gain_over(self.judged).z,
            same_as=tuple(equivalent.decoding for equivalent in equivalents),
        )

    def few_read(self) -> FewAnswersRead | None:
        """Return the commonest problem and an answer that has it, if too few answers give a prediction.

        That is so if under half give one, or if a tenth or more have coordinates that this decoding rejects.
        """
        if self.read_share >= 0.5 and self._unread_share < 0.1:
            return None
        problems = self.predictions.problems
        counts = Counter(problems.values())
        commonest = max(AnswerProblem, key=lambda problem: counts[problem])
        row = next(row for row, problem in problems.items() if problem is commonest)
        text = self._sample.answers.texts[row]
        return FewAnswersRead(commonest, (final_part(text) or text)[:_MAX_EXAMPLE_LENGTH])

    @cached_property
    def _unread_share(self) -> float:
        """Return the share of answers that have coordinates in some syntax, but none that this decoding accepts."""
        holds_a_box = self._sample.parsed().found
        problems = self.predictions.problems
        # An empty or reversed box is the model's own mistake, and says nothing against the decoding.
        unread = [row for row, problem in problems.items() if problem is not AnswerProblem.EMPTY_OR_REVERSED]
        return int(holds_a_box[unread].sum()) / len(holds_a_box)

    def _reason_not_to_confirm(self, estimate: DriftEstimate | None) -> Finding | None:
        """Return the finding that keeps the audited decoding (`judged`) from being confirmed, or None if there is none.

        `estimate` is its drift (a systematic error of scale and offset), or None if too few answers hit to measure one.
        """
        sizes = self._sample.targets.sizes
        is_square = sizes.min(axis=0) / sizes.max(axis=0) > 0.97
        are_sizes_known = not self._targets.units_if_unsized  # Unknown sizes are only placeholders.
        if are_sizes_known and is_square.mean() >= 0.98:  # padding or cropping to a square changes nothing then
            return Undecided.SQUARE_IMAGES
        if self._unread_share > _MAX_UNREAD:
            return UnreadBoxes(self._unread_share)
        if self.predictions.mixed_scales:  # Some answers are fractions, and others have larger coordinates.
            return Undecided.MIXED_SCALES
        if close := self._close_alternatives(self.judged):
            return CloseAlternative(self.judged.decoding, close[0].decoding)
        if other := self._resize_with_another_score(self.judged):
            return CloseAlternative(self.judged.decoding, other)
        if estimate is None:
            return Undecided.TOO_FEW_HITS
        # A drift prevents confirmation at a third of the gain in fit that would make the result suspect.
        is_significant = estimate.chi_square > _CHI_SQUARE_1_PERCENT
        if is_significant and estimate.gain.size > _MIN_DRIFT_GAIN / 3:
            return PossibleDrift(estimate.drift)
        return None

    def _close_alternatives(self, candidate: Candidate) -> list[Candidate]:
        """Return the other decodings that could be the right one in place of `candidate`, the best first."""

        def is_close(alternative: Candidate) -> bool:
            gain = alternative.gain_over(candidate)
            is_significantly_worse = gain.z <= -_Z_CONFIRMED
            if is_significantly_worse:
                return False
            # Two kinds count only if they fit significantly better: one that was tuned on these answers (`is_fitted`),
            # as it gains a little by chance, and one that gives nearly the same predictions on most rows.
            must_be_better = alternative.is_fitted or alternative.share_nearby(candidate) > 0.5
            if must_be_better:
                return gain.z > _Z_APART and gain.size > _MIN_GAIN / 2
            return True

        return [other for other in self._candidates_by_fit() if other is not candidate and is_close(other)]

    def _resize_with_another_score(self, candidate: Candidate) -> Decoding | None:
        """Return a decoding that is also plausible but gives another accuracy than the candidate, or None.

        A fitted decoding has a setting, such as `max_pixels`, that was estimated from these answers. This tries the
        other values of the candidate's setting that the answers allow, and all fitted resizes that fit well enough.
        """
        others = [Candidate(self._sample, other) for other in candidate.alternatives]
        # To cast doubt on a known decoding, a resize must fit better. Against a fitted one, nearly as well is enough.
        min_z = -_Z_PLAUSIBLE if candidate.is_fitted else _Z_PLAUSIBLE
        others += [
            alternative
            for alternative in self.candidates
            if alternative.is_fitted_resize and alternative.gain_over(candidate).z > min_z
        ]
        accuracy = self._accuracy(candidate)
        max_difference = _MAX_FITTED_ACCURACY_SPREAD if candidate.is_fitted_resize else _MAX_ACCURACY_SPREAD
        differing = (other.decoding for other in others if abs(self._accuracy(other) - accuracy) > max_difference)
        return next(differing, None)

    def _is_best_clear(self) -> bool:
        """Return whether no decoding with clearly different predictions fits nearly as well as the best one."""
        if self._resize_with_another_score(self.best):
            return False
        # "Nearly as well" is within 1.5 standard errors, and "clearly different" is on at least half of the rows.
        return not any(
            alternative.gain_over(self.best).z > -1.5 and alternative.share_nearby(self.best) <= 0.5
            for alternative in self._close_alternatives(self.best)
        )

    def _better_alternative(self) -> AlternativeFitsBetter:
        """Return the finding that the best decoding beats the audited one, at a stricter IoU if its lead is small."""
        best, judged = self.best, self.judged
        is_small = self._accuracy(best) - self._accuracy(judged) < _SMALL_LEAD
        _usual_threshold, *stricter_thresholds = self._sample.kind.audit_thresholds
        stricter = stricter_thresholds[0] if is_small and stricter_thresholds else None
        return AlternativeFitsBetter(
            best.decoding,
            threshold=stricter,
            alternative_accuracy=self._accuracy(best, stricter),
            accuracy_in_use=self._accuracy(judged, stricter),
        )

    def _candidates_by_fit(self) -> list[Candidate]:
        """Return the candidates in descending order of fit."""
        return sorted(self.candidates, key=lambda candidate: candidate.mean_fit, reverse=True)

    def _accuracy(self, candidate: Candidate, threshold: float | None = None) -> float:
        """Return a candidate's accuracy on all rows, by default at the kind's usual threshold."""
        threshold = threshold or self._sample.kind.audit_thresholds[0]
        return int(np.count_nonzero(self._overlap(candidate) >= threshold)) / len(self._targets)

    def _overlap(self, candidate: Candidate) -> Floats:
        """Return a candidate's overlap on all rows and not only the sample, so that its accuracy equals its score."""
        if candidate not in self._overlaps:
            kind, targets = self._sample.kind, self._targets
            # If the sample holds all rows, its predictions are reused. Otherwise the answers are decoded again.
            pixels = candidate.pixels if targets is self._sample.targets else None
            self._overlaps[candidate] = kind.overlap_on_all_rows(self._answers, candidate.decoding, targets, pixels)
        return self._overlaps[candidate]


def _are_indistinguishable(candidate: Candidate, other: Candidate) -> bool:
    """Return whether two candidates fit about equally well, and put most answers in nearly the same place."""
    return abs(candidate.gain_over(other).z) <= _Z_APART and candidate.share_nearby(other) > 0.5


def _is_clear_gain(gain: Gain, size: float) -> bool:
    """Return whether a gain is significant, and at least this large."""
    return gain.size >= size and gain.z >= _Z_SUSPECT


def _is_clearly_off(estimate: DriftEstimate, candidate: Candidate) -> bool:
    """Return whether a candidate's drift (a systematic error of scale or offset) makes the result suspect.

    Undoing the drift must clearly improve the mean fit (0 to 1), and its scales and offsets must be far beyond chance.
    The corrected answers must also fit better than shuffled ones, or else the model is at fault and not the decoding.
    """
    undoing_it_helps = _is_clear_gain(estimate.gain, _MIN_DRIFT_GAIN)
    may_be_chance = estimate.chi_square <= 3 * _CHI_SQUARE_1_PERCENT
    if may_be_chance or not undoing_it_helps:
        return False
    corrected_gain_over_shuffled = estimate.gain.size + candidate.gain_over_chance.size
    return corrected_gain_over_shuffled > 0.04


def _best_candidate(candidates: list[Candidate]) -> Candidate:
    """Return the decoding that fits best, preferring a predefined one unless an estimated one is clearly better.

    An estimated (`is_fitted`) decoding has a number that was tuned on these answers. Of indistinguishable decodings the
    earliest wins, since `candidates` lists the one in use first and then the simpler ones.
    """
    known = [candidate for candidate in candidates if not candidate.is_fitted]
    fitted = [candidate for candidate in candidates if candidate.is_fitted]
    best_known = max(known, key=lambda candidate: candidate.mean_fit)
    if fitted:
        # On large images, resizing the longest side gives the same predictions as padding to a square. Resizes go
        # first, being usual for screenshots.
        resizes_first = sorted(fitted, key=lambda candidate: not candidate.is_fitted_resize)
        best_fitted = _first_as_good_as_any(resizes_first)
        gain = best_fitted.gain_over(best_known)
        if gain.size >= 2 * _MIN_GAIN and gain.z >= _Z_CONFIRMED:
            return best_fitted
    return _first_as_good_as_any(known)


def _first_as_good_as_any(candidates: list[Candidate]) -> Candidate:
    """Return the first candidate that fits nearly as well as the best one, and is equivalent to it.

    Equivalent means that the predictions are the same, or are close and fit neither significantly better nor worse.
    """
    best = max(candidates, key=lambda candidate: candidate.mean_fit)
    for candidate in candidates:
        shortfall = best.mean_fit - candidate.mean_fit
        # Equal predictions are not enough if the best is an estimated resize with more settings, such as a pixel limit.
        lacks_a_setting = best.is_fitted_resize and len(candidate.decoding.choices) < len(best.decoding.choices)
        if shortfall < _MIN_GAIN and candidate.has_same_predictions(best) and not lacks_a_setting:
            return candidate
        if shortfall < _MAX_INDISTINGUISHABLE_GAP and _are_indistinguishable(candidate, best):
            return candidate
    return best
