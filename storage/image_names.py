"""Decides what the store keeps of an image's name, and which names may be opened.

A result may name its images by signed URLs, whose login, query or folders grant access. Grouping needs only a name that
is the same for the same image, and drawing needs only a path, or a file name to look for under the dataset root.
"""

from __future__ import annotations

import hashlib
import re

import polars as pl

from vlm_rescore.storage.credentials import split_url

_IS_MORE_THAN_A_PATH = r"://|^data:|\?[^/]*=|^[\s\S]{500}"
_WEB_ADDRESS = re.compile(r"(?is)(https?://)(?:[^/?#]*@)?([\w.:\[\]-]*)([^?#;]*)")
_IMAGE_FILE = re.compile(r"(?i)[\w .+%(),-]{1,200}\.(?:jpe?g|png|webp|bmp|gif|tiff?|avif)")
_PLAIN_FOLDER = re.compile(r"[A-Za-z][a-z]{0,13}[0-9]{0,4}(?:[-_][a-z]{1,14}[0-9]{0,4}){0,2}|[0-9]{0,6}")
_HASHED = re.compile(r"~[0-9a-f]{16}")


def storable(names: pl.Series) -> pl.Series:
    """Return image names without the parts of URLs that could be secret, such as logins. Plain paths are unchanged."""
    distinct = names.unique().cast(pl.String)
    urls = distinct.filter(distinct.str.contains(_IS_MORE_THAN_A_PATH)).to_list()
    changed = {name: safe_name for name in urls if (safe_name := _without_secrets(name)) != name}
    return names.cast(pl.String).replace(changed) if changed else names


def may_be_opened(name: str, *prefixes: str) -> bool:
    """Return whether an image is on a disk, on S3 or under one of `prefixes`.

    Other addresses are never opened, so that the text of a result cannot make us contact any host that it likes.
    """
    return "://" not in name or name.startswith(("s3://", *filter(None, prefixes)))


def _without_secrets(name: str) -> str:
    """Return one URL without the parts that could be secret.

    If it does not end in an image's file name, those parts may be all that tells images apart, so they are hashed.
    """
    if web_address := _WEB_ADDRESS.match(name):
        scheme, host, path = web_address.groups()
        *folders, file = path.split("/")
        if not _IMAGE_FILE.fullmatch(file):
            is_already_hashed = _HASHED.fullmatch(name.removeprefix(f"{scheme}{host}/"))
            return name if is_already_hashed else f"{scheme}{host}/{_hash(name)}"
        safe_folders = [_hash_unless_plain(folder) for folder in folders[1:]]  # The path starts with a slash.
        return "/".join([scheme + host, *safe_folders, file])
    # Any other name is hashed unless it is an image's path. One of 500 characters or more is not taken for a path.
    without_login, _ = split_url(name)
    path = without_login.partition("?")[0]
    is_a_file = len(path) < 500 and not path.startswith("data:") and _IMAGE_FILE.fullmatch(path.rpartition("/")[2])
    return path if is_a_file else _hash(name)


def _hash_unless_plain(folder: str) -> str:
    """Return a folder's name if it is made of plain words or is already a hash, and otherwise its hash."""
    return folder if _PLAIN_FOLDER.fullmatch(folder) or _HASHED.fullmatch(folder) else _hash(folder)


def _hash(text: str) -> str:
    return "~" + hashlib.sha256(text.encode()).hexdigest()[:16]
