"""Normalize answers exactly as the official VQA scorer does, including its quirks."""

from __future__ import annotations

import re
from functools import lru_cache

_PUNCTUATION = frozenset(';/[]"{}()=+\\_-><@`,?!')
_GROUPED_DIGITS = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_ARTICLES = ("a", "an", "the")
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't haven't he'd he'd've
    he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't mightn't've might've mustn't must've needn't not've
    o'clock oughtn't 'ow's'at shan't she'd've should've shouldn't shouldn't've somebody'd've somebody'll somebody's
    someone'd someone'd've someone'll someone's something'd something'd've something'll that's there'd there'd've
    there're there's they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll what're what's
    what've when's where'd where's where've who'd who'd've who'll who's who've why'll why're why's won't would've
    wouldn't wouldn't've y'all y'all'll y'all'd've you'd you'd've you'll you're you've
"""
_WORDS = {
    "none": "0",
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
    **{
        word[:at] + word[at + 1 :]: word for word in _CONTRACTIONS.split() for at in range(len(word)) if word[at] == "'"
    },
    "somebody'd": "somebodyd",  # The official table has this one entry backwards.
}


@lru_cache(maxsize=2**16)  # Answers repeat, and this saves about a third of the time to load the annotations.
def strip_punctuation(text: str) -> str:
    """Strip punctuation as the official VQA scorer does. Decimal points are kept.

    A symbol is removed if it stands beside a space anywhere in the text, or if the text has a number such as `1,000`.
    Otherwise it becomes a space.
    """
    grouped = _GROUPED_DIGITS.search(text)
    stripped = text
    for symbol in _PUNCTUATION.intersection(text):
        stripped = stripped.replace(symbol, "" if grouped or f"{symbol} " in text or f" {symbol}" in text else " ")
    return _FULL_STOP.sub("", stripped)


def normalize_words(answer: str) -> str:
    """Return an answer in lower case, without punctuation or articles, and with standard numbers and contractions."""
    words = strip_punctuation(answer).lower().split()
    return " ".join(_WORDS.get(word, word) for word in words if word not in _ARTICLES)


def normalize(answer: str) -> str:
    """Return `normalize_words` of an answer, after replacing line breaks and tabs by spaces."""
    return normalize_words(answer.replace("\n", " ").replace("\t", " ").strip())
