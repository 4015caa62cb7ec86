"""Escape users' text, such as run names and model answers, so that it stays plain text in every output format."""

from __future__ import annotations

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = {ord(character): f"\\{character}" for character in "\\`*_[]|~$#!:@"} | {
    ord("&"): "&amp;",
    ord("<"): "&lt;",
    ord(">"): "&gt;",
}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ they would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "→": r"$\to$", "±": r"$\pm$"}
    | {"†": r"$^\dagger$", "‡": r"$^\ddagger$", "§": r"$^\S$", "¶": r"$^\P$", "↓": r"$\downarrow$"}
)


def terminal(text: str) -> str:
    """Return text with its control characters spelled out, so that it cannot move the cursor or fake a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def markdown(text: str) -> str:
    """Return text that Markdown shows literally."""
    return terminal(text).translate(_MARKDOWN)


def latex(text: str) -> str:
    """Return text that LaTeX typesets literally, with arrows and footnote signs as their commands."""
    return terminal(text).translate(_LATEX)


def spreadsheet(text: str) -> str:
    """Return text for a CSV cell, with an apostrophe in front if a spreadsheet would take it for a formula.

    CSV is often printed in a terminal, so control characters other than tabs and line breaks are spelled out.
    """
    text = re.sub(r"[^\t\n]+", lambda line: terminal(line[0]), text.replace("\r\n", "\n"))
    looks_like_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t")
    return f"'{text}" if looks_like_formula else text
