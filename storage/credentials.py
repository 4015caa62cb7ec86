"""Takes credentials out of URLs and messages, so that they reach the file system and nothing else."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl, unquote

# An AWS secret may hold slashes, so the password runs to the "@" and not to the first "/".
_URL = re.compile(
    r"(?P<scheme>\w[\w+.-]*://)"
    r"(?:(?P<user>[^/@:]+)(?::(?P<password>[^@]*))?@)?(?P<rest>[^?]*)\??(?P<query>.*)"
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s:]+:[^@\s]*@")
_SECRET_OPTION = re.compile("secret|token|password|key|sig|credential", re.IGNORECASE)
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


def split_url(url: str) -> tuple[str, dict[str, object]]:
    """Return the URL without its login and query, which is safe to show, and those parts as fsspec's options."""
    match = _URL.fullmatch(url)
    if not match or match["scheme"] == "file://":
        return url, {}
    names = ("key", "secret") if match["scheme"].startswith("s3") else ("username", "password")
    login = {name: unquote(value) for name, value in zip(names, match.group("user", "password"), strict=True) if value}
    query = {name: _parse_option(name, value) for name, value in parse_qsl(match["query"])}
    return match["scheme"] + match["rest"], {**login, **query}


def _parse_option(name: str, text: str) -> object:
    """Convert an option's text to a number or a boolean if it is one, since to Python the text `false` is true."""
    # A password, a user's name or a profile's name is text even if it looks like a number.
    if _SECRET_OPTION.search(name) or name.endswith(("name", "profile")):
        return text
    return int(text) if text.isdecimal() else _BOOLEANS.get(text.lower(), text)


def scrub(text: str, options: dict[str, object]) -> str:
    """Mask the secrets that servers echo in error messages: those in a file system's `options`, and logins in URLs."""
    for name, value in options.items():
        if isinstance(value, dict):
            text = scrub(text, value)
        elif isinstance(value, str) and value and _SECRET_OPTION.search(name):
            text = text.replace(value, "***")
    return _LOGIN_IN_URL.sub("***@", text)
