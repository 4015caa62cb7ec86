"""The audit: do the answers themselves agree with the frame and convention in use? It never changes a score."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from vlm_rescore.analysis.statistics import paired_z
from vlm_rescore.grounding.answers import Answers, valid_boxes
from vlm_rescore.grounding.boxes import Boxes, Floats, iou
from vlm_rescore.grounding.conventions import CONVENTIONS, Convention
from vlm_rescore.grounding.frames import FRAMES, Frame
from vlm_rescore.grounding.readings import Reading
from vlm_rescore.grounding.truth import GroundTruth
from vlm_rescore.records import Audit, Evidence, Verdict

MIN_IMAGES = 20
Z_SUSPECT = 4.0
"""High, because hundreds of results are each tested against several readings, and a false alarm costs trust."""
Z_CONFIRMED = 3.0
GAIN_THAT_MATTERS = 0.01
SAME_SHARE = 0.98
SAME_PIXELS = 15
"""Rounding a side to Qwen's 28-pixel grid moves an edge by up to 14."""
_SAMPLE = 1000


@dataclass
class _Trial:
    """One reading, tried."""

    frame: Frame
    answers: str
    convention: Convention
    iou: Floats
    fit: Floats
    sample: Boxes
    same_as: list[_Trial] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.frame.name} with {self.answers} answers"


def fit(overlap: Floats) -> Floats:
    """Accuracy averaged over IoU thresholds from 0.25 to 1. Unlike mean IoU, it gives a stray box almost nothing."""
    return np.maximum(overlap - 0.25, 0.0) / 0.75


def audit(answers: Answers, truth: GroundTruth, in_use: Reading) -> Audit:
    trials = _distinct(list(_trials(answers, truth, in_use)), truth, keep_first=in_use.frame is not None)
    best = max(trials, key=lambda trial: trial.fit.mean())
    judged = trials[0] if in_use.frame else best
    z = {id(trial): paired_z(trial.fit - judged.fit, truth.images) for trial in trials if trial is not judged}
    verdict: Verdict = "inconclusive"
    reason, suggested = "", None
    if truth.images.max() + 1 < MIN_IMAGES:
        reason = f"too few examples: it takes {MIN_IMAGES} images"
    elif not _clearly(best.fit - _shuffled_fit(best, answers, truth), truth):
        reason = "the model does not localize: no reading beats the same answers shuffled across images"
    elif best is not judged and _clearly(best.fit - judged.fit, truth):
        verdict, suggested = "suspect", best
        reason = f"{best} reaches {_percent(best)} in image space, against {_percent(judged)} as scored"
    elif any(twin.frame.name != judged.frame.name for twin in judged.same_as):
        reason, suggested = "the images are square, or nearly, so the frames give the same boxes", best
    elif close := [trial for trial in trials if z.get(id(trial), -np.inf) > -Z_CONFIRMED]:
        reason, suggested = f"{judged} and {close[0]} fit about equally well", best
    else:
        verdict, suggested = "confirmed" if in_use.frame else "inconclusive", best
        reason = f"{best} reaches {_percent(best)} in image space, and clearly beats every other reading"
    evidence = [
        Evidence(
            frame=trial.frame.name,
            answers=trial.answers,
            accuracy=float(np.mean(trial.iou >= 0.5)),
            mean_iou=float(trial.iou.mean()),
            fit=float(trial.fit.mean()),
            z=z.get(id(trial)),
            same_as=tuple(f"{twin.frame.name}/{twin.answers}" for twin in trial.same_as),
        )
        for trial in trials
    ]
    evidence.sort(key=lambda reading: -reading.fit)
    best_frame, best_answers = (suggested.frame.name, suggested.answers) if suggested else (None, None)
    return Audit(verdict, reason, best_frame, best_answers, tuple(evidence))


def _percent(trial: _Trial) -> str:
    return f"{np.mean(trial.iou >= 0.5):.1%}"


def _clearly(gain: Floats, truth: GroundTruth) -> bool:
    return bool(gain.mean() >= GAIN_THAT_MATTERS) and paired_z(gain, truth.images) >= Z_SUSPECT


def _sampled(rows: int) -> slice:
    return slice(None, None, max(1, rows // _SAMPLE))


def _trials(answers: Answers, truth: GroundTruth, in_use: Reading) -> Iterator[_Trial]:
    """The reading in use first, then each plausible convention in each frame."""
    frames = [in_use.frame] if in_use.frame else []
    frames += [Frame(name) for name in FRAMES if not in_use.frame or name != in_use.frame.name]
    for name, convention in _plausible(answers, truth, in_use).items():
        boxes = None
        for frame in frames:
            if boxes is None or not isinstance(convention.scale, int):
                boxes = answers.boxes(convention, truth.canvas(frame)[1])
            pixels = truth.to_image(boxes, frame)
            overlap = iou(pixels, truth.boxes)
            yield _Trial(frame, name, convention, overlap, fit(overlap), pixels[:, _sampled(len(answers))].copy())


def _plausible(answers: Answers, truth: GroundTruth, in_use: Reading) -> dict[str, Convention]:
    """The convention in use, and those whose syntax and range suit a fair share of the answers."""
    chosen = {in_use.answers: in_use.convention}
    rows = _sampled(len(answers))
    largest = np.broadcast_to(truth.sizes[:, rows].max(axis=0), truth.sizes[:, rows].shape)
    # Answers that are nearly all bare lists of fractions leave nothing for another syntax or scale to find.
    if in_use.convention.scale == 1 and answers.plain_share >= SAME_SHARE:
        written = answers.numbers(in_use.convention.syntax)[:, rows]
        if np.mean(written.max(axis=0) <= 1) >= SAME_SHARE:
            return chosen
    for name, convention in CONVENTIONS.items():
        if name in chosen or convention in chosen.values():
            continue
        written = answers.numbers(convention.syntax)[:, rows]
        suits = ~np.isnan(valid_boxes(written, convention, largest)[0])
        if convention.scale != 1:
            suits &= written.max(axis=0) > 1  # fractions would pass as tiny boxes on any larger scale
        if suits.mean() >= 0.1:
            chosen[name] = convention
    return chosen


def _distinct(trials: list[_Trial], truth: GroundTruth, *, keep_first: bool) -> list[_Trial]:
    """Merge readings that give nearly the same boxes. The one in use stands for its group, otherwise the best."""
    tolerance = np.minimum(SAME_PIXELS, 0.04 * truth.sizes[:, _sampled(len(truth.images))].max(axis=0))

    def same(a: Boxes, b: Boxes) -> bool:
        alike = (np.abs(a - b).max(axis=0) <= tolerance) | (np.isnan(a[0]) & np.isnan(b[0]))
        return bool(alike.mean() >= SAME_SHARE)

    # Rounded, so that a trifle does not outweigh the order of the table.
    rest = sorted(trials[keep_first:], key=lambda trial: -round(float(trial.fit.mean()), 2))
    distinct: list[_Trial] = []
    for trial in trials[:keep_first] + rest:
        if leader := next((leader for leader in distinct if same(leader.sample, trial.sample)), None):
            leader.same_as.append(trial)
        else:
            distinct.append(trial)
    return distinct


def _shuffled_fit(trial: _Trial, answers: Answers, truth: GroundTruth) -> Floats:
    """The fit when each example gets the answer to another: what knowing only where objects tend to be would earn."""
    numbers = answers.numbers(trial.convention.syntax).take(truth.shuffle, axis=1)
    boxes = valid_boxes(numbers, trial.convention, truth.canvas(trial.frame)[1])
    return fit(iou(truth.to_image(boxes, trial.frame), truth.boxes))
