"""Extraction of a reply's text from the forms in which trainers and harnesses pass it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def text_of(answer: object) -> str:
    """Return the text of an answer, or an empty text if it has none.

    For a chat message or a list of them, that is the model's last message. A list of one other item gives that item.
    """
    parts: Sequence[Any] = answer if isinstance(answer, list | tuple) else [answer]
    is_chat = parts and all(isinstance(part, Mapping) and ("role" in part or "content" in part) for part in parts)
    if is_chat:
        replies = [message for message in parts if message.get("role", "assistant") == "assistant"]
        return _message_text(replies[-1]) if replies else ""
    return _as_text(parts[0] if len(parts) == 1 else answer)


def _message_text(message: Mapping[str, Any]) -> str:
    """Return a message's content followed by its tool calls, which some trainers keep apart from the content."""
    content, calls = message.get("content"), message.get("tool_calls")
    if isinstance(content, list):
        content = "".join(_as_text(part.get("text") if isinstance(part, Mapping) else part) for part in content)
    return _as_text(content) + (f"<tool_call>{_as_text(calls)}" if calls else "")


def _as_text(value: object) -> str:
    """Return any value as a text, which is empty for None or for a value that cannot be printed."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return "" if value is None else str(value.tolist() if isinstance(value, np.ndarray) else value)
    except (ValueError, RecursionError):  # Python will not print an integer of thousands of digits, nor endless nesting
        return ""
