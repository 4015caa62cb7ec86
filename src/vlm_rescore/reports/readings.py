"""How a result was read, and why its own file marks some rows otherwise."""

from __future__ import annotations

import re
from typing import get_args

from vlm_rescore.benchmarks.scored import Grounded
from vlm_rescore.core.audit_records import DecodingSummary, Disagreement
from vlm_rescore.core.drawn_examples import DrawnExample
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.grounding.answers import final_part
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.reports.audits import limits_in_words
from vlm_rescore.reports.text import frame_with_answers, tally, with_detail
from vlm_rescore.runs.dump_schema import DumpSchema, Role

_ORIGINS = {
    "flag": "from the flags",
    "pin": "from a pin",
    "transform": "from image_transform.json",
    "config": "from the run's config",
    "log": "from what the log says of its model",
    "name": "from the model's name",
    "inferred": "inferred from the answers",
    "saved": "as its own script saved the predictions",
    "default": "by default",
}
_CAUSES = {
    "unread_answer": "{} script could not read the answer",
    "other_answer": "{} script read other numbers of the reply",
    "other_frame": "{} script decoded the coordinates differently",
    "other_metric": "{} script used another metric",
    "rounding": "rounding at the threshold",
    "unexplained": "we do not know why",
}
_LONGEST_ANSWER = 70
_EXAMPLES_OF_A_CAUSE = 2


def reading_of(grounded: Grounded) -> DecodingSummary:
    specimen = grounded.specimen
    return DecodingSummary(
        fields=schema_in_words(grounded.schema) if grounded.schema else "",
        answer=excerpt(specimen.answer),
        read_as=_place(specimen),
    ).replace(**grounded.decision.decoding.limits.choices)


def schema_in_words(schema: DumpSchema) -> str:
    """Return each field's role and, for those that the score rests on, its type and the evidence for it."""
    said = []
    for role, field in sorted(schema.roles, key=lambda pair: get_args(Role).index(pair[0])):
        is_plain = field.evidence == "name" or role in ("correct", "iou")
        pair = f"{KINDS[schema.kind].words.source if role == 'image' else role}={field.name}"
        said.append(pair if is_plain else f"{pair} ({field.type}, by {field.evidence})")
    return ", ".join(said)


def disagreements_of(grounded: Grounded) -> tuple[Disagreement, ...]:
    """The commonest cause first."""
    found = []
    for cause, rows in sorted(grounded.disagreements.items(), key=lambda pair: len(pair[1]), reverse=True):
        examples = []
        for row, is_gain in rows[:_EXAMPLES_OF_A_CAUSE]:
            mark = "now right" if is_gain else "now wrong"
            examples.append(f"id {grounded.examples.table['id'][row]}, {mark}: {excerpt(grounded.texts[row])}")
        gained = sum(row.is_gain for row in rows)
        found.append(
            Disagreement(cause, gained, len(rows) - gained, tuple(examples), grounded.cause_details.get(cause, ""))
        )
    return tuple(found)


def decoding_in_words(
    frame: str | None, answers: str | None, reading: DecodingSummary | None, origin: str | None
) -> str:
    stated = limits_in_words(reading.limits) if reading else ""
    decoding = with_detail(frame_with_answers(frame, answers or "strict"), stated)
    return f"{decoding}, {_ORIGINS.get(origin or '', 'as last scored')}"


def decoding_of(outcome: ResultOutcome) -> str:
    return decoding_in_words(outcome.frame, outcome.answers, outcome.reading, outcome.decided_by)


def lines(decoding: str, reading: DecodingSummary) -> list[tuple[str, str]]:
    """Each under its heading."""
    said = [("Fields", reading.fields), ("Decoding", decoding), ("Example", f"{reading.answer} is {reading.read_as}")]
    return [(heading, fact) for heading, fact in said if fact]


def cause_in_words(disagreement: Disagreement) -> str:
    moves = [(kind, rows) for kind, rows in (("gained", disagreement.gained), ("lost", disagreement.lost)) if rows]
    return f"{cause_phrase(disagreement.cause, disagreement.detail)} ({tally(moves)})"


def cause_phrase(cause: str, detail: str = "", whose: str = "its") -> str:
    if detail and cause in ("other_frame", "other_metric"):
        return f"{whose} script {'took' if cause == 'other_frame' else 'used'} {detail}"
    return _CAUSES.get(cause, cause).format(whose)


def excerpt(answer: str) -> str:
    """Around the first number of its final part."""
    text = " ".join((final_part(answer) or answer)[:2000].split())
    first_digit = re.search(r"\d", text)
    if len(text) > _LONGEST_ANSWER and first_digit and first_digit.start() > _LONGEST_ANSWER // 3:
        text = "…" + text[first_digit.start() - _LONGEST_ANSWER // 3 :]
    return text if len(text) <= _LONGEST_ANSWER else f"{text[:_LONGEST_ANSWER]}…"


def _place(example: DrawnExample) -> str:
    if example.predicted is None:
        return "a decline" if example.lists and example.new_hit else "not read"
    x, y, width, height = example.canvas_xywh
    edges = zip(example.predicted, (x, y) * 2, (width, height) * 2, strict=True)
    pixels = [start + fraction * side for fraction, start, side in edges]
    return KINDS[example.kind].in_words(pixels)
