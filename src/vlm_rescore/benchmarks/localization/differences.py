"""The causes of differences between a file's per-row scores and ours, and the evidence that a cause needs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from vlm_rescore.core.arrays import Indices, Mask
from vlm_rescore.core.audit_records import DisagreementCause
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.harnesses.saved_answers import SavedAnswers

_MAX_UNEXPLAINED = 0.1
"""The largest share of the differing rows that a rule may leave unexplained."""
_MAX_UNREPRODUCED = 0.02
"""The largest share of all rows whose reported score a rule may get wrong."""
_MIN_HITS = 3
_HITS_FOR_EACH_ERROR = 10
"""The hits that a file needs for each error of a rule. Any rule that nearly always misses fits a file of misses."""
_MIN_OF_A_FORMAT = 5
_NOT_OF_THE_FORMAT = re.compile(r"(?<![</\w])\w+|[\s.\-]+")
_TAG_OR_BRACKET = re.compile(r"</?\w+|[\[({`]")


@dataclass(frozen=True)
class Differences:
    """Why the per-row scores of a file differ from ours."""

    causes: Mapping[int, DisagreementCause] = field(default_factory=dict)
    """The cause for each row that differs. All are `unexplained` unless the file's scores were reproduced."""
    details: Mapping[DisagreementCause, str] = field(default_factory=dict)
    """What the script did, for the causes that have details."""


def describe_convention(name: str) -> str:
    """Return the words that complete "the evaluation script took ..." for coordinates in this convention."""
    if name.isdecimal():
        return f"the coordinates to be on a scale of 0 to {name}"
    if name == "pixels":
        return "the coordinates to be pixels of the original image"
    if name == "seconds":
        return "the times to be seconds"
    return f"the coordinates to follow the convention {name}"


def causes_if_reproduced(
    causes: Mapping[int, DisagreementCause], details: Mapping[DisagreementCause, str], errors: int, rows: int
) -> Differences:
    """Return the causes if the rule that gave them fits the reported scores, or else mark them all as unexplained.

    The rule is a guess at how the evaluation script scored. It must reproduce nearly all reported scores: `errors`
    counts those that it gets wrong, out of `rows`. It must also explain most of the rows whose reported score differs
    from ours: `causes` has an entry for each such row.
    """
    unexplained = sum(cause == "unexplained" for cause in causes.values())
    is_often_wrong = errors > _MAX_UNREPRODUCED * rows
    explains_too_few = unexplained > _MAX_UNEXPLAINED * len(causes)
    if is_often_wrong or explains_too_few:
        return Differences(dict.fromkeys(causes, "unexplained"))
    return Differences(causes, details)


def is_too_little_evidence(reported_hits: Mask, errors: int) -> bool:
    """Return whether a file has too few hits for its scores alone to support a rule with this many errors."""
    return bool(reported_hits.sum() < _MIN_HITS + _HITS_FOR_EACH_ERROR * errors)


def unreadable_formats(saved: SavedAnswers, hits: Mask) -> Mask:
    """Return the rows in formats for which the script reports no hit at all, although `hits` expects some.

    A format is an answer's tags and brackets. The script probably could not parse these formats, but that is assumed
    only if they have at least `_MIN_OF_A_FORMAT` of the `hits` between them.
    """
    assert saved.reported
    if (hits & ~saved.reported.hit).sum() < _MIN_OF_A_FORMAT:
        return np.zeros(len(hits), bool)
    format_of_row = saved.answers.derived.get("formats", lambda: _formats(saved.answers))
    expected_hits = np.bincount(format_of_row, weights=hits)
    has_no_reported_hit = np.bincount(format_of_row, weights=saved.reported.hit) == 0
    is_enough_evidence = expected_hits[has_no_reported_hit].sum() >= _MIN_OF_A_FORMAT
    is_unread_format: Mask = has_no_reported_hit & (expected_hits > 0) & is_enough_evidence
    return is_unread_format[format_of_row]


def _formats(answers: Answers) -> Indices:
    """Return a number for each answer, which is equal for answers that use the same set of tags and brackets.

    Only the last 300 characters after any reasoning are looked at.
    """
    endings = (text.rpartition("</think>")[2][-300:] for text in answers.texts)
    without_words = [_NOT_OF_THE_FORMAT.sub("", ending) for ending in endings]
    formats = [" ".join(sorted(set(_TAG_OR_BRACKET.findall(text)))) for text in without_words]
    return np.unique(formats, return_inverse=True)[1]
