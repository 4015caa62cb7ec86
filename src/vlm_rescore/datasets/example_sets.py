"""Sharing the preparation of a set of examples between the results that answer it.

A lab evaluates hundreds of checkpoints on a handful of benchmarks. Matching a file's rows to a standard set, and all
that follows from that, costs more than grading the answers, and is the same for each checkpoint.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, TypeVar, cast

T = TypeVar("T")

_MOST_KEPT = 16
"""Enough for the standard splits of RefCOCO and ScreenSpot together."""


def prepare_once(key: Hashable, prepare: Callable[[], T]) -> T:
    """Return `prepare()`, or what it returned for an equal `key` a short while ago in this process.

    `key` must hold everything that the returned value depends on. A refusal is not kept, since it names one file.
    """
    # `prepare` is passed in a list that is emptied on use, so that the cache does not keep its data in memory.
    return cast(T, _prepare(_Request(key, [prepare])))


def digest_of(values: object) -> bytes:
    """Return a hash of large values, such as lists, bytes and arrays, to stand for them in a key."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # Otherwise the bytes depend on which equal values are the same object.
    pickler.dump(values)
    return digest.digest()


@dataclass(frozen=True)
class _Request:
    key: Hashable
    prepare: list[Callable[[], Any]] = field(compare=False)
    """Emptied on use. The cache keeps the request, and the function refers to all of a file's rows."""


@lru_cache(maxsize=_MOST_KEPT)
def _prepare(request: _Request) -> Any:
    return request.prepare.pop()()
