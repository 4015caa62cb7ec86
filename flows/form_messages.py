"""Reword messages for the Prefect UI, where options are the fields of a form and a state's message is one line."""

from __future__ import annotations

import re

from pydantic import BaseModel

from vlm_rescore.core.errors import Refusal

_FLAG = re.compile(r"(?<!\S)(?P<article>(?:the|an?|another|fewer) )?--(?P<name>[a-z]+(?:-[a-z]+)?)(?![\w-])")


def with_form_titles(message: str, parameters: BaseModel) -> str:
    """Return the message with each command-line flag replaced by the title of its field in Prefect's web form.

    The form has the fields of `parameters`. A flag that has no field is kept, and a sentence is added that says to use
    a terminal.
    """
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
    if text.startswith("the field"):
        return "The field" + text.removeprefix("the field")
    return text


def in_one_line(refusal: Refusal) -> str:
    """Return a refusal's message and its remedy as one line."""
    lines = [line.strip() for line in str(refusal).split("\n") if line.strip()]
    return " ".join(line if line.endswith((".", "?", ":")) else f"{line}." for line in lines)
