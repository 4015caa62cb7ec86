"""Describe how a result's answers were decoded."""

from __future__ import annotations

import re
from typing import get_args

from vlm_rescore.benchmarks.scored import LocalizationDetails
from vlm_rescore.core.audit_records import DecodingSummary
from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.grounding.answers import final_part
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.reports.audits import describe_limits, frame_with_answers
from vlm_rescore.reports.text import with_detail
from vlm_rescore.runs.dump_schema import DumpSchema, Role

_ORIGINS = {
    "flag": "from the flags",
    "pin": "from a pin",
    "transform": "from image_transform.json",
    "config": "from the run's config",
    "log": "from what the log says of its model",
    "name": "from the model's name",
    "inferred": "inferred from the answers",
    "saved": "for the predictions that the evaluation script saved",
    "default": "by default",
}
_LONGEST_ANSWER = 70
_CHARACTERS_BEFORE_NUMBER = _LONGEST_ANSWER // 3
_MOST_CHARACTERS_SEARCHED = 2000


def summarize_decoding(localization: LocalizationDetails) -> DecodingSummary:
    """Return the stored record of how a result's answers were decoded, with one example and any size limits."""
    size_limits = localization.decision.decoding.limits.choices
    example = localization.typical_example
    return DecodingSummary(
        fields=_describe_fields(localization.schema) if localization.schema else "",
        answer=excerpt(example.answer),
        read_as=_describe_prediction(example),
    ).replace(**size_limits)


def describe_decoding(
    frame: str | None, answers: str | None, summary: DecodingSummary | None, decided_by: str | None
) -> str:
    """Return a decoding and its origin in words, such as `letterbox with strict answers, from the flags`.

    `answers` names the answers' coordinate convention, which is `strict` if none is given. `summary` supplies any
    resize limits, and `decided_by` says where the decoding came from.
    """
    limits = describe_limits(summary.limits) if summary else ""
    decoding = with_detail(frame_with_answers(frame, answers or "strict"), limits)
    return f"{decoding}, {_ORIGINS.get(decided_by or '', 'as last scored')}"


def describe_decoding_of(outcome: ResultOutcome) -> str:
    """Return the decoding of a stored result, and its origin, in words."""
    return describe_decoding(outcome.frame, outcome.answers, outcome.reading, outcome.decided_by)


def decoding_facts(decoding: str, summary: DecodingSummary) -> list[tuple[str, str]]:
    """Return a heading and a text for each of: the fields of a dump, the `decoding` in words, and an example."""
    facts = [
        ("Fields", summary.fields),
        ("Decoding", decoding),
        ("Example", f'"{summary.answer}" was read as {summary.read_as}'),
    ]
    return [(heading, text) for heading, text in facts if text]


def excerpt(answer: str) -> str:
    """Return a short piece of an answer on one line: the text around the first number after any reasoning."""
    after_reasoning = final_part(answer) or answer
    text = " ".join(after_reasoning[:_MOST_CHARACTERS_SEARCHED].split())
    first_digit = re.search(r"\d", text)
    if len(text) > _LONGEST_ANSWER and first_digit and first_digit.start() > _CHARACTERS_BEFORE_NUMBER:
        text = "…" + text[first_digit.start() - _CHARACTERS_BEFORE_NUMBER :]
    return text if len(text) <= _LONGEST_ANSWER else f"{text[:_LONGEST_ANSWER]}…"


def _describe_fields(schema: DumpSchema) -> str:
    """Return `role=name` for each field of a dump.

    A field that was not recognized by its name alone also gets its type and how it was recognized, unless it holds the
    script's own per-row scores.
    """
    descriptions = []
    for role, field in sorted(schema.roles, key=lambda pair: get_args(Role).index(pair[0])):
        role_name = KINDS[schema.kind].words.source if role == "image" else role
        description = f"{role_name}={field.name}"
        if field.evidence != "name" and role not in ("correct", "iou"):
            description += f" ({field.type}, by {field.evidence})"
        descriptions.append(description)
    return ", ".join(descriptions)


def _describe_prediction(example: DrawnExample) -> str:
    """Return an example's prediction in words, in pixels of its original image."""
    if example.predicted is None:
        # A list with no prediction can be right only if the model said that the target is absent.
        return "a decline" if example.lists and example.new_hit else "not read"
    x, y, width, height = example.canvas_xywh
    left, top, right, bottom = example.predicted  # These are fractions of the model's frame.
    pixels = [x + left * width, y + top * height, x + right * width, y + bottom * height]
    return KINDS[example.kind].in_words(pixels)
