"""Why a file's own per-row scores differ from ours, and when a rule counts as having reproduced them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from vlm_rescore.core.arrays import Indices, Mask
from vlm_rescore.core.audit_records import DisagreementCause
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.harnesses.saved_answers import SavedAnswers

_MOST_UNEXPLAINED = 0.1
"""Of the rows on which the file differs from us."""
_MOST_UNREPRODUCED = 0.02
"""Of all rows."""
_FEWEST_HITS = 3
_HITS_FOR_EACH_ERROR = 10
"""Any rule that misses nearly everything comes close to a file with few hits, so it must match those hits too."""
_FEWEST_OF_A_FORMAT = 5
_NOT_OF_THE_FORMAT = re.compile(r"(?<![</\w])\w+|[\s.\-]+")


@dataclass(frozen=True)
class Differences:
    causes: Mapping[int, DisagreementCause] = field(default_factory=dict)
    """For each row that the file scores otherwise. All are `unexplained` unless its scores were reproduced."""
    details: Mapping[DisagreementCause, str] = field(default_factory=dict)
    """What the script did, where a cause has more to say than its name."""


def if_reproduced(
    causes: Mapping[int, DisagreementCause], details: Mapping[DisagreementCause, str], errors: int, rows: int
) -> Differences:
    """Return the causes if the rule that gave them is wrong on few rows, and else call every row unexplained."""
    left = sum(cause == "unexplained" for cause in causes.values())
    if errors > _MOST_UNREPRODUCED * rows or left > _MOST_UNEXPLAINED * len(causes):
        return Differences(dict.fromkeys(causes, "unexplained"))
    return Differences(causes, details)


def is_too_little_evidence(reported_hits: Mask, errors: int) -> bool:
    """Return whether a file has too few hits for its scores alone to tell a rule with so many errors."""
    return bool(reported_hits.sum() < _FEWEST_HITS + _HITS_FOR_EACH_ERROR * errors)


def unreadable_formats(saved: SavedAnswers, hits: Mask) -> Mask:
    """Return the rows that are written in a way on which the script never scores a hit, though `hits` has some."""
    assert saved.reported
    if (hits & ~saved.reported.hit).sum() < _FEWEST_OF_A_FORMAT:
        return np.zeros(len(hits), bool)
    formats = saved.answers.derived.get("formats", lambda: _formats(saved.answers))
    expected, scored = np.bincount(formats, hits), np.bincount(formats, saved.reported.hit)
    is_unread: Mask = (scored == 0) & (expected > 0) & (expected[scored == 0].sum() >= _FEWEST_OF_A_FORMAT)
    return is_unread[formats]


def _formats(answers: Answers) -> Indices:
    """Return a number for each way of writing an answer: its tags and brackets after the reasoning, without words."""
    marks = [_NOT_OF_THE_FORMAT.sub("", text.rpartition("</think>")[2][-300:]) for text in answers.texts]
    kinds = [" ".join(sorted(set(re.findall(r"</?\w+|[\[({`]", own)))) for own in marks]
    return np.unique(kinds, return_inverse=True)[1]
