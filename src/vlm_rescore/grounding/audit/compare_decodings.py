"""The audit itself: it tries rival decodings on a sample of the answers, and looks for a systematic error."""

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
"""High, because hundreds of results are each tested against many decodings, and a false alarm costs trust."""
_Z_CONFIRMED = 3.0
_Z_APART = 2.0
"""For decodings that put nearly all answers in nearly the same place."""
_Z_LEANING = 1.0
"""Enough to doubt a decoding, where its rival would give another score."""
_GAIN_THAT_MATTERS = 0.003
"""In fit. A known decoding that gains this much is told apart from the one in use."""
_DRIFT_THAT_MATTERS = 0.015
"""In fit. Real models are a pixel or two off by themselves, which is no fault of the decoding."""
_MOST_LEFT_TO_CHANCE, _MOST_LEFT_TO_A_FIT = 0.009, 0.006
"""In accuracy: how far another plausible resize may move the score. Only some of a fitted value's range is tried."""
_MOST_UNREAD = 0.02
_CHI_SQUARE_1_PERCENT = 13.3
_MOST_FITS_LISTED = 6


class _Judgement(NamedTuple):
    verdict: Verdict
    finding: Finding
    suggested: Candidate | None = None
    is_clear: bool = True


def audit(kind: TargetKind, answers: Answers, in_use: Decoding, targets: Targets) -> AuditFindings:
    """With no frame in use, it judges the decoding that fits best, and suggests that."""
    rows, sampled_targets = targets.sample
    sample = Sample(kind, answers.sample(rows), sampled_targets)
    comparison = _Comparison(answers, targets, kind.usual_candidates(sample, in_use), in_use)
    judgement = comparison.judge()
    if kind.has_frames and (judgement.verdict != "confirmed" or _may_hide_a_resize(comparison.judged, in_use)):
        candidates = comparison.candidates + kind.unusual_candidates(sample, in_use)
        comparison = _Comparison(answers, targets, candidates, in_use)
        judgement = comparison.judge()
        if judgement.verdict == "confirmed" and (drift := drift_of_some_sizes(comparison.judged)):
            judgement = _Judgement("inconclusive", PossibleDrift(drift), comparison.judged, is_clear=False)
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
    strays = answers_in_another_format(comparison.judged) if judgement.verdict != "suspect" else None
    return findings.with_reservations([strays] if strays else [])


def _may_hide_a_resize(judged: Candidate, in_use: Decoding) -> bool:
    """Whether a decoding that fits may do so merely because it is near the resize that was really used."""
    decoding = judged.decoding
    if judged.is_fitted or (decoding.convention.scale == "pixels" and decoding.limits.choices):
        return True
    if not in_use.frame and (decoding.convention.is_in_pixels or judged.frame.name == "pad-bottom-right"):
        return True
    return lags_on_some_sizes(judged)


class _Comparison:
    """The candidates of one result. The one in use is judged or, with no frame in use, the best."""

    def __init__(self, answers: Answers, targets: Targets, candidates: list[Candidate], in_use: Decoding) -> None:
        self._answers, self._targets = answers, targets
        self._overlaps: dict[Candidate, Floats] = {}
        possible = [
            candidate for candidate in candidates if candidate.is_possible and targets.can_place(candidate.decoding)
        ]
        is_first_needed = in_use.frame or all(candidate.is_fitted for candidate in possible)
        self.candidates = list(dict.fromkeys([candidates[0], *possible])) if is_first_needed else possible
        self.best = _best(self.candidates)
        self.judged = candidates[0] if in_use.frame else self.best
        self._sample = self.judged.sample
        seen_size = self._sample.targets.seen_size(self.judged.decoding)
        self.predictions = self._sample.kind.read(self._sample.answers, self.judged.decoding, seen_size)
        self.read_share = float(self.predictions.was_read.mean())

    def judge(self) -> _Judgement:
        judged, best = self.judged, self.best
        if self._sample.targets.images.max() + 1 < _MIN_IMAGES:
            return _Judgement("inconclusive", TooFewImages(_MIN_IMAGES))

        estimate = self._sample.kind.drift(best)
        if estimate and _is_clearly_off(estimate, best):
            return _Judgement("suspect", UnexplainedDrift(estimate.drift, None if best is judged else best.decoding))
        if not _is_clear_gain(best.gain_over_chance, 0.01):
            holds_boxes = self.read_share >= 0.5
            return _Judgement("inconclusive", Undecided.DOES_NOT_LOCALIZE if holds_boxes else Undecided.NOTHING_FITS)
        if _is_clear_gain(best.gain_over(judged), _GAIN_THAT_MATTERS):
            return _Judgement("suspect", self._lead_of_the_best(), best, self._is_best_clear())
        if doubt := self._doubt(estimate if best is judged else self._sample.kind.drift(judged)):
            return _Judgement("inconclusive", doubt, best, self._is_best_clear())
        return _Judgement("confirmed", Fits(judged.decoding, self._accuracy(judged)), judged)

    def fits(self) -> tuple[DecodingFit, ...]:
        """Of the one judged, the best, and the next best that give other boxes."""
        twins: dict[Candidate, list[Candidate]] = {self.judged: [], self.best: []}
        for candidate in self._by_fit():
            leader = next((listed for listed in twins if candidate.gives_the_same_boxes(listed)), None)
            if leader is None:
                if len(twins) >= _MOST_FITS_LISTED:
                    break
                twins[candidate] = []
            elif candidate not in twins:
                twins[leader].append(candidate)
        fits = [self._fit(candidate, its_twins) for candidate, its_twins in twins.items()]
        return tuple(sorted(fits, key=lambda listed: listed.fit, reverse=True))

    def indistinguishable(self) -> DecodingFit | None:
        """Of those that cannot be told from the judged one, that whose accuracy differs most."""
        judged = self.judged
        twins = [
            candidate
            for candidate in self.candidates
            if abs(candidate.mean_fit - judged.mean_fit) < _DRIFT_THAT_MATTERS
            and (judged.is_fitted or not candidate.is_fitted)
            and not candidate.gives_the_same_boxes(judged)
            and _cannot_be_told_apart(candidate, judged)
        ]
        furthest = max([judged, *twins], key=lambda candidate: abs(self._accuracy(candidate) - self._accuracy(judged)))
        return None if furthest is judged else self._fit(furthest)

    def _fit(self, candidate: Candidate, twins: Sequence[Candidate] = ()) -> DecodingFit:
        return DecodingFit(
            candidate.decoding,
            accuracy=self._accuracy(candidate),
            mean_iou=float(self._overlap(candidate).mean()),
            fit=candidate.mean_fit,
            z=None if candidate is self.judged else candidate.gain_over(self.judged).z,
            same_as=tuple(twin.decoding for twin in twins),
        )

    def few_read(self) -> FewAnswersRead | None:
        if self.read_share >= 0.5 and self._unread_share < 0.1:
            return None
        problems = self.predictions.problems
        times = Counter(problems.values())
        commonest = max(AnswerProblem, key=lambda problem: times[problem])
        row = next(row for row, problem in problems.items() if problem is commonest)
        text = self._sample.answers.texts[row]
        return FewAnswersRead(commonest, (final_part(text) or text)[:300])

    @cached_property
    def _unread_share(self) -> float:
        """Of answers that hold a box in some syntax, though the decoding found none in range."""
        holds_a_box = self._sample.parsed().found
        problems = self.predictions.problems
        unread = [row for row, problem in problems.items() if problem is not AnswerProblem.EMPTY_OR_REVERSED]
        return int(holds_a_box[unread].sum()) / len(holds_a_box)

    def _doubt(self, estimate: DriftEstimate | None) -> Finding | None:
        """What keeps a decoding that nothing clearly beats from being confirmed."""
        sizes = self._sample.targets.sizes
        if not self._targets.unsized and np.mean(sizes.min(axis=0) / sizes.max(axis=0) > 0.97) >= 0.98:
            return Undecided.SQUARE_IMAGES
        if self._unread_share > _MOST_UNREAD or self.predictions.mixed_scales:
            return UnreadBoxes(self._unread_share) if self._unread_share else Undecided.MIXED_SCALES
        if close := self._close_rivals(self.judged):
            return CloseAlternative(self.judged.decoding, close[0].decoding)
        if other := self._other_value_that_matters(self.judged):
            return CloseAlternative(self.judged.decoding, other)
        if estimate is None:
            return Undecided.TOO_FEW_HITS
        if estimate.chi_square > _CHI_SQUARE_1_PERCENT and estimate.gain.size > _DRIFT_THAT_MATTERS / 3:
            return PossibleDrift(estimate.drift)
        return None

    def _close_rivals(self, candidate: Candidate) -> list[Candidate]:
        """Those that may well be better by enough to matter. A fitted one is a little better by chance alone."""

        def is_close(rival: Candidate) -> bool:
            gain = rival.gain_over(candidate)
            if gain.z <= -_Z_CONFIRMED:
                return False
            if rival.is_fitted or rival.share_nearby(candidate) > 0.5:
                return gain.z > _Z_APART and gain.size > _GAIN_THAT_MATTERS / 2
            return True

        return [rival for rival in self._by_fit() if rival is not candidate and is_close(rival)]

    def _other_value_that_matters(self, candidate: Candidate) -> Decoding | None:
        """Returns a fitted resize that the answers do not rule out, and that gives another score than the candidate."""
        others = [Candidate(self._sample, other) for other in candidate.alternatives]
        least_z = -_Z_LEANING if candidate.is_fitted else _Z_LEANING
        others += [
            rival for rival in self.candidates if rival.is_fitted_resize and rival.gain_over(candidate).z > least_z
        ]
        accuracy = self._accuracy(candidate)
        most = _MOST_LEFT_TO_A_FIT if candidate.is_fitted_resize else _MOST_LEFT_TO_CHANCE
        matter = (other for other in others if abs(self._accuracy(other) - accuracy) > most)
        return next((other.decoding for other in matter), None)

    def _is_best_clear(self) -> bool:
        """Whether no decoding that gives quite other boxes fits nearly as well."""
        return not self._other_value_that_matters(self.best) and not any(
            rival.gain_over(self.best).z > -1.5 and rival.share_nearby(self.best) <= 0.5
            for rival in self._close_rivals(self.best)
        )

    def _lead_of_the_best(self) -> AlternativeFitsBetter:
        best, judged = self.best, self.judged
        is_small = self._accuracy(best) - self._accuracy(judged) < 0.02
        stricter = next(iter(self._sample.kind.audit_thresholds[1:]), None) if is_small else None
        return AlternativeFitsBetter(
            best.decoding, stricter, self._accuracy(best, stricter), self._accuracy(judged, stricter)
        )

    def _by_fit(self) -> list[Candidate]:
        return sorted(self.candidates, key=lambda candidate: candidate.mean_fit, reverse=True)

    def _accuracy(self, candidate: Candidate, threshold: float | None = None) -> float:
        threshold = threshold or self._sample.kind.audit_thresholds[0]
        return int(np.count_nonzero(self._overlap(candidate) >= threshold)) / len(self._targets)

    def _overlap(self, candidate: Candidate) -> Floats:
        """On every row, so that the figures quoted are those that rescoring would give."""
        if candidate not in self._overlaps:
            kind, targets = self._sample.kind, self._targets
            pixels = candidate.pixels if targets is self._sample.targets else None
            self._overlaps[candidate] = kind.overlap_of_all(self._answers, candidate.decoding, targets, pixels)
        return self._overlaps[candidate]


def _cannot_be_told_apart(one: Candidate, other: Candidate) -> bool:
    return abs(one.gain_over(other).z) <= _Z_APART and one.share_nearby(other) > 0.5


def _is_clear_gain(gain: Gain, size: float) -> bool:
    return gain.size >= size and gain.z >= _Z_SUSPECT


def _is_clearly_off(estimate: DriftEstimate, candidate: Candidate) -> bool:
    if not _is_clear_gain(estimate.gain, _DRIFT_THAT_MATTERS) or estimate.chi_square <= 3 * _CHI_SQUARE_1_PERCENT:
        return False
    # A model that does not localize even with the drift undone has no decoding to be wrong about.
    return estimate.gain.size + candidate.gain_over_chance.size > 0.04


def _best(candidates: list[Candidate]) -> Candidate:
    """The first of the known decodings that is as good as any, unless a fitted one is clearly better.

    The one in use comes first, and then the simpler ones. So among near twins the score does not choose.
    """
    known = [candidate for candidate in candidates if not candidate.is_fitted]
    fitted = [candidate for candidate in candidates if candidate.is_fitted]
    best_known = max(known, key=lambda candidate: candidate.mean_fit)
    if fitted:
        # On large images, a longest side is the same as a padded square, and it is what people do to screenshots.
        best_fitted = _first_as_good_as_any(sorted(fitted, key=lambda candidate: not candidate.is_fitted_resize))
        gain = best_fitted.gain_over(best_known)
        if gain.size >= 2 * _GAIN_THAT_MATTERS and gain.z >= _Z_CONFIRMED:
            return best_fitted
    return _first_as_good_as_any(known)


def _first_as_good_as_any(candidates: list[Candidate]) -> Candidate:
    best = max(candidates, key=lambda candidate: candidate.mean_fit)
    for candidate in candidates:
        shortfall = best.mean_fit - candidate.mean_fit
        lacks_a_limit = best.is_fitted_resize and len(candidate.decoding.choices) < len(best.decoding.choices)
        if shortfall < _GAIN_THAT_MATTERS and candidate.gives_the_same_boxes(best) and not lacks_a_limit:
            return candidate
        if shortfall < _DRIFT_THAT_MATTERS and _cannot_be_told_apart(candidate, best):
            return candidate
    return best
