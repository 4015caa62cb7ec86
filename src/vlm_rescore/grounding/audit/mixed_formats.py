"""Detection of answers in another format than the rest. They are misses, since one decoding applies to all rows."""

from __future__ import annotations

import numpy as np

from vlm_rescore.grounding.answers import ParsedNumbers
from vlm_rescore.grounding.audit.candidates import Candidate
from vlm_rescore.grounding.audit.findings import MixedFormatAnswers
from vlm_rescore.grounding.decoding import Decoding

_MIN_SHARE = 0.03
_MIN_ROWS = 8
_TIMES_CHANCE = 4


def answers_in_another_format(judged: Candidate) -> MixedFormatAnswers | None:
    """Detect answers that use another coordinate order or scale than the `judged` decoding, or return None.

    The finding names the format under which the most misses match their targets, and its share of the good answers.
    `fit` rates each prediction from 0 to 1. Below 0.3 counts as a miss here, and above 0.5 as a good answer.
    """
    sample = judged.sample
    missed = np.flatnonzero((judged.fit < 0.3) & sample.parsed().found)
    if len(missed) < _MIN_ROWS:
        return None
    targets, parsed = sample.targets.of_rows(missed), sample.parsed().of_rows(missed)

    def count_matches(numbers: ParsedNumbers, decoding: Decoding) -> int:
        """Return how many of these answers match their targets closely under the decoding."""
        pixels = sample.kind.in_image(numbers, decoding, targets)
        return int(np.count_nonzero(sample.kind.is_close_match(pixels, targets.boxes)))

    matches = {
        other: count_matches(parsed, other)
        for other in sample.kind.other_formats(judged.decoding)
        if targets.can_place(other)
    }
    if not matches:
        return None
    other = max(matches, key=lambda decoding: matches[decoding])

    # A box that is merely too large or too small may match by luck, so a fair share of the misses must match.
    if matches[other] < max(_MIN_ROWS, 0.15 * len(missed)):
        return None
    # Chance is measured by matching the answers against the targets of other rows.
    if matches[other] < _TIMES_CHANCE * count_matches(parsed.of_rows(targets.shuffled_rows), other):
        return None
    other_fit = Candidate(sample, other).fit
    in_other_format = np.count_nonzero(other_fit > np.maximum(judged.fit, 0.5))
    in_main_format = np.count_nonzero(judged.fit > np.maximum(other_fit, 0.5))
    share = float(in_other_format / (in_other_format + in_main_format))
    return MixedFormatAnswers(share, other) if share >= _MIN_SHARE else None
