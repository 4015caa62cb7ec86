"""What a batch found out by opening files, kept in the store's cache so that the next one need not open them."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import msgspec

from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import File

T = TypeVar("T")


class Memory:
    def __init__(self, cache: Cache | None = None, name: str = "") -> None:
        """Without a cache it remembers for as long as it lives."""
        self._cache, self._name = cache or Cache(), name
        saved = self._cache.get(name)
        self._earlier = msgspec.msgpack.decode(saved, type=dict[bytes, bytes]) if saved else {}
        self._in_use: dict[bytes, bytes] = {}

    def recall(self, question: str, files: Iterable[File], shape: Any, find_out: Callable[[], T]) -> T:
        """The answer, of the type `shape`, that was found while `files` were as they are now."""
        key = _key(_about(question, files))
        if known := self._in_use.get(key) or self._earlier.get(key):
            with contextlib.suppress(msgspec.ValidationError):  # a development build may have kept another shape
                self._in_use[key] = known
                return cast(T, msgspec.msgpack.decode(known, type=shape))
        self._in_use[key] = msgspec.msgpack.encode(find_out())
        return cast(T, msgspec.msgpack.decode(self._in_use[key], type=shape))

    def remembers(self, question: str, files: Iterable[File]) -> bool:
        return self.knows(_about(question, files))

    @property
    def findings(self) -> Mapping[bytes, bytes]:
        """For another process's memory to `learn`."""
        return self._in_use

    def learn(self, findings: Mapping[bytes, bytes]) -> None:
        self._in_use.update(findings)

    def knows(self, question: Iterable[str]) -> bool:
        key = _key(question)
        return key in self._in_use or key in self._earlier

    def keep(self, question: Iterable[str], answer: object) -> None:
        self._in_use[_key(question)] = msgspec.msgpack.encode(answer)

    def answer(self, question: Iterable[str], shape: Any) -> Any:
        key = _key(question)
        self._in_use[key] = self._in_use.get(key) or self._earlier[key]
        return msgspec.msgpack.decode(self._in_use[key], type=shape)

    def save(self, *, forget_the_rest: bool) -> None:
        kept = self._in_use if forget_the_rest else self._earlier | self._in_use
        if kept != self._earlier:
            self._cache.put(self._name, msgspec.msgpack.encode(kept))


def _about(question: str, files: Iterable[File]) -> list[str]:
    return [question, *(file.version for file in files)]


def _key(question: Iterable[str]) -> bytes:
    return hashlib.blake2b("\0".join(question).encode(errors="surrogatepass"), digest_size=12).digest()
