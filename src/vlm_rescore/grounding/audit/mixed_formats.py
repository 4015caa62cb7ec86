"""Answers that are written otherwise than the rest. One decoding holds for a whole result, so they count as misses."""

from __future__ import annotations

import numpy as np

from vlm_rescore.grounding.answers import ParsedNumbers
from vlm_rescore.grounding.audit.candidates import Candidate
from vlm_rescore.grounding.audit.findings import MixedFormatAnswers
from vlm_rescore.grounding.decoding import Decoding

_LEAST_SHARE = 0.03
_FEWEST_ROWS = 8
_TIMES_CHANCE = 4


def answers_in_another_format(judged: Candidate) -> MixedFormatAnswers | None:
    """The other order or scale under which the most misses land squarely on their targets, if that is no chance."""
    sample = judged.sample
    missed = np.flatnonzero((judged.fit < 0.3) & sample.parsed().found)
    if len(missed) < _FEWEST_ROWS:
        return None
    targets, parsed = sample.targets.of_rows(missed), sample.parsed().of_rows(missed)

    def landed(numbers: ParsedNumbers, decoding: Decoding) -> int:
        pixels = sample.kind.in_image(numbers, decoding, targets)
        return int(np.count_nonzero(sample.kind.lands_squarely(pixels, targets.boxes)))

    rescued = {
        other: landed(parsed, other) for other in sample.kind.other_formats(judged.decoding) if targets.can_place(other)
    }
    if not rescued:
        return None
    other = max(rescued, key=lambda decoding: rescued[decoding])

    # A box that is merely too large or too small may land by luck, so a fair part of the misses must.
    if rescued[other] < max(_FEWEST_ROWS, 0.15 * len(missed)):
        return None
    if rescued[other] < _TIMES_CHANCE * landed(parsed.of_rows(targets.shuffled_rows), other):
        return None
    theirs, ours = Candidate(sample, other).fit, judged.fit
    strays, usual = np.count_nonzero(theirs > np.maximum(ours, 0.5)), np.count_nonzero(ours > np.maximum(theirs, 0.5))
    share = float(strays / (strays + usual))
    return MixedFormatAnswers(share, other) if share >= _LEAST_SHARE else None
