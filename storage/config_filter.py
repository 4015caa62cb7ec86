"""Decides which fields of a config the store may keep.

Configs hold tokens and passwords, under any name. Grouping runs needs only flags, numbers and short names made of
words, such as `Qwen/Qwen2.5-VL-3B` or `mlp2x_gelu`, so a field is kept only if its key and its value have that form. A
password can have that form too, so fields that are labelled as secrets are left out as well.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

_LONGEST_VALUE = 200
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,12}(?:\.[0-9]*)?(?:e[-+]?[0-9]{1,3})?|nan|inf)")
_PART = r"[^\W_]+"
_SEPARATOR = r"(?:[-_./+&%,()]{1,3}|[%,)]? (?:[&+] |\()?|[:@](?=[0-9]))"
# An optional scheme or leading slash, and then parts with separators between them.
_NAME = re.compile(rf"(?:[a-z0-9]{{2,5}}://|[.~]{{0,2}}/\.?|_{{1,2}})?{_PART}(?:{_SEPARATOR}{_PART})*[/_%+)]{{0,2}}")
# The pieces of `InternVL2` are `Intern`, `VL` and `2`.
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
# Not hexadecimal, no five consonants in a row, no letter three times in a row, and a vowel after any j or q.
_SPELLING = re.compile(r"(?=face|.*[g-z])(?!.*[^aeiouy]{5})(?!.*(.)\1\1)(?!.*[jq][^aeiouw])[a-z]{3,14}")
_CLASS_NAME = re.compile(
    r"[A-Z][A-Za-z0-9]{0,24}"
    r"(?:For(?:[A-Z][a-z]+|LM|2){1,4}|Model|Config|Processor|Tokenizer|Trainer|Layer|Block)(?:Fast)?"
)
# These lengths are in characters. A part is a run of letters and digits between separators.
_SHORT_PART = 8
_LONG_PART = 15
_SHORT_NAME = 12
_MOST_SPACES = 2
_MOST_PIECES = 4
_LONGEST_SEARCHED_TEXT = 10 * _LONGEST_VALUE

_SECRET_WORDS = "token|secret|passw|pwd|passphrase|credential|auth|cookie|bearer|session|private|webhook|dsn|login"
_SECRET_LABEL = re.compile(
    rf"(?i){_SECRET_WORDS}|keys?(?![a-z])|(?<![a-z])(?:pass|pat|sas|sig|signature)(?![a-z])"
    r"|(?<![a-z])(?:env|environ|environment|env_vars|headers)\."
)
_NOT_SECRET = re.compile(r"(?i)tokeniz|author(?!iz)|pass_?(?:at(?![a-z])|@|rate)")
_COUNT_OF_TOKENS = re.compile(r"(?i)tokens|token_?(?:len|id|dim|num|count|size)")
_TOKEN_PREFIX = re.compile(r"(?<![A-Za-z0-9])(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-)[\w-]{8}")


def secret_keys(fields: Mapping[str, str]) -> set[str]:
    """Return the dotted keys of the fields that their own key, or a neighbouring field, labels as secrets."""
    secret = {key for key, value in fields.items() if _is_labelled_secret(key, value)}
    for key, value in fields.items():
        section, _, name = key.rpartition(".")
        if name.lower() in ("name", "key") and _is_labelled_secret(value, ""):  # as in {name: HF_TOKEN, value: ...}
            secret.update(f"{section}.{other}".lstrip(".") for other in ("value", "Value", "default"))
    return secret


def allowed_fields(fields: Mapping[str, str]) -> dict[str, str]:
    """Return the fields that may be stored. Keys are dotted paths, and a list is written as `[a, b]`."""
    secret = secret_keys(fields)
    return {key: value for key, value in fields.items() if key not in secret and _is_allowed(key, value)}


@lru_cache(maxsize=2**14)
def _is_allowed(key: str, value: str) -> bool:
    """Return whether both the key and the value consist only of booleans, numbers and names."""
    if len(value) > _LONGEST_VALUE or not (key.isdecimal() or _is_a_name(key)):
        return False
    texts = _texts_in(value)
    # The keys in a list of mappings, such as `name` and `value`, do not say what their text is.
    if texts and _is_inside_a_list_item(key):
        return False
    return all(map(_is_a_name, texts))


def _is_inside_a_list_item(key: str) -> bool:
    """Return whether a dotted key leads through a list's index, as `env.0.value` does."""
    return any(step.isdecimal() for step in key.split(".")[:-1])


@lru_cache(maxsize=2**14)
def _is_labelled_secret(key: str, value: str) -> bool:
    """Return whether the key, or a word of the value before its last, is a label such as `token` or `password`."""
    if value in ("true", "false"):
        return False
    # A number under a key such as `max_tokens` is a count, but text under such a key may be a secret.
    may_be_a_count = bool(value) and not _texts_in(value)
    key_label = _COUNT_OF_TOKENS.sub("", key) if may_be_a_count else key
    # Several words may be a command line, in which a secret follows its label.
    words = value[:_LONGEST_SEARCHED_TEXT].split()[:-1]
    # Harmless words that contain a label, such as `tokenizer` and `author`, are removed before the search.
    return any(_SECRET_LABEL.search(_NOT_SECRET.sub("", label)) for label in (key_label, *words))


def _texts_in(value: str) -> list[str]:
    """Return the items of a config value, which is one item or a list `[a, b]`, that are not booleans or numbers."""
    items = value[1:-1].split(", ") if value.startswith("[") and value.endswith("]") else [value]
    return [item for item in items if item not in ("", "true", "false") and not _NUMBER.fullmatch(item)]


def _is_a_name(text: str) -> bool:
    """Return whether a text looks like a name or a path made of words, and not like a token or a hash."""
    if not _NAME.fullmatch(text) or text.count(" ") > _MOST_SPACES or _TOKEN_PREFIX.search(text):
        return False
    parts = re.findall(_PART, text)
    letters_in_words = list(map(_letters_in_words, parts))
    length = sum(map(len, parts))
    # A long text is taken to be random if under 15% of its letters and digits belong to words.
    if length > _SHORT_NAME and sum(letters_in_words) < 0.15 * length:
        return False
    if length > _SHORT_NAME and text.isupper() and any(map(str.isdecimal, text)):  # as in a licence key
        return False
    return all(map(_is_a_part_of_a_name, parts, letters_in_words))


def _is_a_part_of_a_name(part: str, letters_in_words: int) -> bool:
    """Return whether a run of letters and digits looks like part of a name, and not like random text.

    The longer it is, the more of it must be words: `384px` is short, `InternVL2` is mostly words, and `maxGradientNorm`
    is all words. A class name such as `Qwen2VLForConditionalGeneration` is accepted too.
    """
    # The pieces of `InternVL2` are `Intern`, `VL` and `2`. Random text breaks into many pieces.
    pieces = _PIECE.findall(part)
    has_few_pieces = len(pieces) <= _MOST_PIECES
    if len(part) <= _SHORT_PART:
        return has_few_pieces
    is_mostly_words = letters_in_words >= len(part) / 2
    if len(part) <= _LONG_PART and has_few_pieces and is_mostly_words and _has_few_letters_outside_words(pieces):
        return True
    return _is_all_words(part) or bool(_CLASS_NAME.fullmatch(part))


def _has_few_letters_outside_words(pieces: list[str]) -> bool:
    """Return whether the pieces that are not words have no more letters than an abbreviation, as in `Intern`, `VL`."""
    letters_outside_words = sum(len(piece) for piece in pieces if piece.isalpha() and not _is_a_word(piece))
    starts_with_capitalized_word = pieces[0].istitle() and _is_a_word(pieces[0])
    longest_abbreviation = 4 if starts_with_capitalized_word else 2
    return letters_outside_words <= longest_abbreviation


def _is_all_words(part: str) -> bool:
    return _letters_in_words(part) == len(part)


def _letters_in_words(part: str) -> int:
    """Return how many characters of a run of letters and digits belong to words.

    A word in capitals counts only if it is the whole run.
    """
    if not part.isascii():  # Tokens and keys are always ASCII.
        return len(part) if len(part) <= _LONG_PART else 0
    words = filter(_is_a_word, _PIECE.findall(part))
    return sum(len(word) for word in words if word == part or not word.isupper())


def _is_a_word(piece: str) -> bool:
    """Return whether a run of letters is spelled like a word, with at least one vowel in five letters."""
    lower = piece.lower()
    return bool(_SPELLING.fullmatch(lower)) and 5 * sum(map(lower.count, "aeiouy")) >= len(lower)
