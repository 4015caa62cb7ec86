"""Separation of a model's final answer from its reasoning, which may hold other boxes. It takes linear time."""

from __future__ import annotations

import re
from collections import Counter

_REASONING = re.compile(
    r"(?i)think|thought|reason|analy|reflect|scratch|draft|deliberat|(?<![a-z])(?:cot|plan|planning)(?![a-z])"
)
_HOLDS_THE_ANSWER = re.compile(
    r"(?i)answer|final|solution|result|output|response|box|ref|point|loc|det|coord|region|tool|action|click|json|^s$"
)
"""Tags of these names are never reasoning."""
_LABEL_KEY = r"""(?:label|name|caption|description|category)["']\s{0,3}:\s{0,3}"""
_TAG = re.compile(
    # As `<think>`, `◁/think▷`, `<|end_of_thought|>`, `<|think_end|>` or `[/THINK]`.
    r"[<◁\[](?:(?<!\[)|(?=/?[A-Z]{3}))\|?(?P<end>/|(?i:end_(?:of_)?))?(?i:begin_of_|start_)?"
    r"(?P<name>[A-Za-z][\w:]{0,30}?)(?:_start|_begin|(?P<suffix>_end))?\|?[>▷\]]"
)
_OTHER_THAN_ANSWER_TAG = re.compile(r"[<◁\[](?!/?answer>)[|/A-Za-z]")
_LABEL = re.compile(rf"""{_LABEL_KEY}(?:"(?:[^"\\]|\\.)*+"|'[^']*+')""")
_REASONING_IN_JSON = re.compile(
    r'"(?:think|thought|reason|analysis|rationale)\w{0,4}"\s{0,3}:\s{0,3}"(?:[^"\\]|\\.)*+"'
)
_CHANNELS = {"<|channel|>analysis": "<think>", "<|channel|>final": "</think>"}
_ANSWER_MARKER = re.compile(
    r"<answer>|<\|begin_of_box\|>|<tool_call>|\\boxed|[Aa](?:nswer|ction)\*{0,2}:"
    r"|[Ff]inal (?:[Aa]nswer|[Bb]ounding|b?box|coordinate|point)"
)
_MAY_BE_LISTED = ("<|begin_of_box|>", "<tool_call>")
_COORDINATES = re.compile(r"[0-9](?!\.[0-9])\W{1,40}+(?:[0-9]|loc|patch_index|\w{1,16}+\W{0,2}[:=])")
_GIVEN_AS_FINAL = re.compile(r"<answer>[^<]*+</answer>|\n\**Final [Aa]nswer\**:(?s:.*+)")
_PROSE = re.compile(r"[^\W\d_]{2}")


def strip_reasoning(text: str) -> str | None:
    """Return the part of a reply that holds the final answer, or None if the reply ends inside its reasoning."""
    # Some models mark their reasoning and their answer as channels, which are rewritten as `<think>` tags.
    if "<|channel|>" in text:
        for channel, tag in _CHANNELS.items():
            text = text.replace(channel, tag)
    # `</think>` also counts inside a label: some models label one box with their thoughts, and then give their answer.
    *_, after_thinking = text.rpartition("</think>")
    if _COORDINATES.search(after_thinking):
        text = after_thinking
    if '"' in text or "'" in text:
        # Drop JSON fields that hold reasoning, and tags inside an object's label, which are not the reply's own.
        text = _LABEL.sub(_without_tags, _REASONING_IN_JSON.sub("", text))
    parts, unfinished = _outside_the_reasoning(text)
    if unfinished is not None:  # the model may merely have forgotten to close its reasoning
        parts += _GIVEN_AS_FINAL.findall(unfinished)
    for part in reversed(parts):
        if _COORDINATES.search(part):
            return _after_the_last_marker(part)
    return parts[-1] if unfinished is None else None


def _without_tags(label: re.Match[str]) -> str:
    """Return a JSON label without its tags. A model may repeat its prompt in a label, including the prompt's tags."""
    return _ANSWER_MARKER.sub("", _TAG.sub("", label[0]))


def _outside_the_reasoning(text: str) -> tuple[list[str], str | None]:
    """Return the pieces of text between blocks of reasoning, and the unclosed block that the text ends in, if any."""
    if not _OTHER_THAN_ANSWER_TAG.search(text):  # as in nearly every reply, once `</think>` is cut off
        return [text], None
    tags = list(_TAG.finditer(text))
    unfamiliar = _unfamiliar_reasoning(text, tags)
    parts, start, is_inside = [], 0, False
    for tag in tags:
        if tag["name"] not in unfamiliar and not _REASONING.search(tag["name"]):
            continue
        if _is_closing_tag(tag):  # there need be no opening tag, since that may have been in the prompt
            start, is_inside = tag.end(), False
        elif not is_inside:
            parts.append(text[start : tag.start()])
            start, is_inside = tag.end(), True
    if is_inside:
        return parts, text[start:]
    return [*parts, text[start:]], None


def _unfamiliar_reasoning(text: str, tags: list[re.Match[str]]) -> set[str]:
    """Return the name of the reply's first tag if it acts as reasoning: it holds prose, and coordinates follow it."""
    if not tags or _HOLDS_THE_ANSWER.search(tags[0]["name"]):
        return set()
    name = tags[0]["name"]
    if Counter(tag["name"] for tag in tags)[name] != 2:
        return set()
    opening, closing = (tag for tag in tags if tag["name"] == name)
    is_reasoning = _is_closing_tag(closing) and _PROSE.search(text, opening.end(), closing.start())
    return {name} if is_reasoning and _COORDINATES.search(text, closing.end()) else set()


def _is_closing_tag(tag: re.Match[str]) -> bool:
    return bool(tag["end"] or tag["suffix"])


def _after_the_last_marker(text: str) -> str:
    """Return the text after the last marker, such as `<answer>` or `Final answer`, that is followed by coordinates."""
    end = len(text)
    for marker in reversed(list(_ANSWER_MARKER.finditer(text))):
        if _COORDINATES.search(text, marker.end(), end):
            # Several such boxes or tool calls are a list and not corrections, so the first one counts.
            return text.partition(marker[0])[2] if marker[0] in _MAY_BE_LISTED else text[marker.end() :]
        end = marker.start()
    return text
