"""Recognizing the fields of a dump that hold time spans, which look just like points."""

from __future__ import annotations

from collections.abc import Sequence

from vlm_rescore.datasets.listed_targets import targets_in
from vlm_rescore.grounding.failed_calls import is_failed_call
from vlm_rescore.grounding.span_kind import SpanKind
from vlm_rescore.harnesses.dumps import field_names as names
from vlm_rescore.harnesses.dumps.field_samples import FieldSample

_MAYBE_TRUE = names.MAYBE_TRUE | {"targets", "relevant"}
_FEWEST_IN_ORDER = 12
"""How many pairs must all ascend to count as spans."""


def is_about_videos(fields: Sequence[FieldSample]) -> bool:
    """Return whether any field is named after videos, or holds the names of video files."""
    return any(field.has_word_in(names.VIDEO) or field.holds_video_names for field in fields)


def share_with_spans(field: FieldSample) -> float:
    """Return the share of a field's non-empty values whose first span starts before it ends."""
    # Replies are read from `texts`, which takes the first of a list of replies. `filled` is every non-empty value.
    holds_replies = bool(field.texts) and field.numbers == 0  # Text such as "[1, 2]" counts as numbers.
    values = field.texts if holds_replies else field.filled
    # Only the last 10,000 characters of a text are parsed.
    span_lists = [targets_in(SpanKind(), value[-10_000:] if isinstance(value, str) else value) for value in values]
    # A time span is kept as a box, whose left edge is its start and whose right edge is its end.
    in_order = sum(spans[0][0] < spans[0][2] for spans in span_lists if spans)
    return in_order / max(1, len(field.filled))


def true_spans(unassigned: Sequence[FieldSample], *, has_videos: bool) -> list[FieldSample]:
    """Return the fields that most likely hold the ground-truth time spans, of those that have no role yet.

    A word such as `gt` in a field's name declares ground truth, and one such as `label` only suggests it. Likewise,
    `pred` declares a model's output, and `answer` only suggests it.
    """
    eligible = [field for field in unassigned if field.has_word_in(names.TRUE) or not field.has_word_in(names.MODEL)]
    eligible = [field for field in eligible if not field.has_word_in(names.NEVER_SPANS | names.BOX | names.POINT)]
    if not has_videos:  # Pairs of numbers may then be points, so both the name and the values must fit.
        return [field for field in eligible if field.has_word_in(_MAYBE_TRUE) and _can_only_be_spans(field)]
    spans = [field for field in eligible if share_with_spans(field) >= 0.9]
    maybe_true = [field for field in spans if field.has_word_in(_MAYBE_TRUE)]
    has_predictions = any(field.has_word_in(names.MODEL) and share_with_spans(field) for field in unassigned)
    by_likelihood = (
        [field for field in maybe_true if field.has_word_in(names.TRUE)],
        maybe_true,
        [field for field in spans if field.has_word_in(names.SPAN) and not field.has_word_in(names.MAYBE_MODEL)],
        # A field such as `answer` can be the ground truth if another field holds the predictions.
        [field for field in spans if field.has_word_in(names.MAYBE_MODEL)] if has_predictions else [],
    )
    return next(filter(None, by_likelihood), [])


def _can_only_be_spans(field: FieldSample) -> bool:
    """Return whether a field holds spans even though nothing else in the dump suggests a video."""
    if field.has_word_in(names.SPAN):
        return share_with_spans(field) >= 0.9
    # Half of all points have x below y, so it takes many pairs, all ascending, to rule out points.
    return field.numbers == 2 and len(field.filled) >= _FEWEST_IN_ORDER and share_with_spans(field) == 1


def answer_texts(unassigned: Sequence[FieldSample]) -> list[FieldSample]:
    """Return the fields that may hold the model's text, preferring those named `raw`."""
    texts = [field for field in _model_fields(unassigned) if field.texts and not _is_parsed(field)]
    return [field for field in texts if "raw" in field.words] or texts


def predictions(unassigned: Sequence[FieldSample]) -> list[FieldSample]:
    """Return the fields that may hold the spans that a script parsed, preferring those with generic names."""
    parsed = [field for field in _model_fields(unassigned) if _is_parsed(field)]
    return [field for field in parsed if field.words <= names.GENERIC] or parsed


def _model_fields(unassigned: Sequence[FieldSample]) -> list[FieldSample]:
    """Return the fields that are named like a model's output, and hold a span or a failed call."""
    named = [field for field in unassigned if field.has_word_in(names.MAYBE_MODEL)]
    named = [field for field in named if not field.has_word_in(names.TRUE | names.NEVER_SPANS)]
    return [field for field in named if share_with_spans(field) > 0 or any(map(is_failed_call, field.texts))]


def _is_parsed(field: FieldSample) -> bool:
    """Return whether a field holds spans that a script parsed, and not model text that consists of numbers."""
    return field.numbers > 1 and (len(field.paths) > 1 or not (field.texts and field.has_word_in(names.TEXT)))
