"""Reword messages for the Prefect UI, where options are the fields of a form and a state's message is one line."""

from __future__ import annotations

import re

from pydantic import BaseModel

from vlm_rescore.core.errors import Refusal

_FLAG = re.compile(r"(?<!\S)(?P<article>(?:the|an?|another|fewer) )?--(?P<name>[a-z]+(?:-[a-z]+)?)(?![\w-])")


def with_form_titles(message: str, parameters: BaseModel) -> str:
    """Return the message with each flag replaced by the title of its field in the form of `parameters`."""
    fields = type(parameters).model_fields
    flags_without_field = []

    def field_title(flag: re.Match[str]) -> str:
        name = flag["name"].replace("-", "_")
        if name not in fields:
            flags_without_field.append(f"--{flag['name']}")
            return flag[0]
        title = fields[name].title or name.replace("_", " ").title()
        return f"{flag['article'] or 'the field '}“{title}”"

    text = _FLAG.sub(field_title, message)
    if flags_without_field:
        text = text.removesuffix(".")
        text += f". The form has no field for {flags_without_field[0]}, so do that in a terminal."
    return f"T{text[1:]}" if text.startswith("the field") else text


def in_one_line(refusal: Refusal) -> str:
    """Return a refusal's message and its remedy as one line."""
    lines = [line.strip() for line in str(refusal).split("\n") if line.strip()]
    return " ".join(line if line.endswith((".", "?", ":")) else f"{line}." for line in lines)
