"""Small facts about files, saved in the store's cache so that the next batch need not open the files again."""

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
    """A key-value cache that is saved as one file of a `Cache`.

    A key is a *question*: some text, with the versions of the files that the answer depends on. When one of those files
    changes, the key changes too, so an outdated answer is never returned.
    """

    def __init__(self, cache: Cache | None = None, name: str = "") -> None:
        """Load the values saved as `name` in `cache`. Without a cache, values last only as long as this object."""
        self._cache, self._name = cache or Cache(), name
        saved = self._cache.get(name)
        self._loaded = msgspec.msgpack.decode(saved, type=dict[bytes, bytes]) if saved else {}
        self._used: dict[bytes, bytes] = {}

    def recall(self, question: str, files: Iterable[File], shape: Any, compute: Callable[[], T]) -> T:
        """Return the value cached under the key `question` for these versions of `files`, or compute and cache it.

        `shape` is its type. A new value is encoded and decoded too, so that it has the same form as a cached one.
        """
        key = _key(_question_parts(question, files))
        if saved := self._used.get(key) or self._loaded.get(key):
            with contextlib.suppress(msgspec.ValidationError):  # A development build may have saved another type.
                self._used[key] = saved
                return cast(T, msgspec.msgpack.decode(saved, type=shape))
        self._used[key] = msgspec.msgpack.encode(compute())
        return cast(T, msgspec.msgpack.decode(self._used[key], type=shape))

    def remembers(self, question: str, files: Iterable[File]) -> bool:
        """Return whether `recall` has an answer to `question` about these versions of `files`."""
        return self.knows(_question_parts(question, files))

    @property
    def encoded_answers(self) -> Mapping[bytes, bytes]:
        """The answers that have been used or computed, in the form that `learn` takes."""
        return self._used

    def learn(self, encoded_answers: Mapping[bytes, bytes]) -> None:
        """Add the answers that a memory in another process has computed."""
        self._used.update(encoded_answers)

    def knows(self, question: Iterable[str]) -> bool:
        """Return whether a value is cached under the key `question`, whose strings name all that it depends on."""
        key = _key(question)
        return key in self._used or key in self._loaded

    def keep(self, question: Iterable[str], answer: object) -> None:
        """Cache the value `answer` under the key `question`, whose strings must name all that it depends on."""
        self._used[_key(question)] = msgspec.msgpack.encode(answer)

    def answer(self, question: Iterable[str], shape: Any) -> Any:
        """Return the value, of the type `shape`, that is cached under the key `question`, and mark it as used."""
        key = _key(question)
        self._used[key] = self._used.get(key) or self._loaded[key]
        return msgspec.msgpack.decode(self._used[key], type=shape)

    def save(self, *, drop_unused: bool) -> None:
        """Write the cached values if they have changed. `drop_unused` leaves out those not used since loading."""
        answers = self._used if drop_unused else self._loaded | self._used
        if answers != self._loaded:
            self._cache.put(self._name, msgspec.msgpack.encode(answers))


def _question_parts(question: str, files: Iterable[File]) -> list[str]:
    """Return the parts of the key for a question about these versions of `files`."""
    return [question, *(file.version for file in files)]


def _key(question: Iterable[str]) -> bytes:
    """Return a short hash of a question's parts."""
    return hashlib.blake2b("\0".join(question).encode(errors="surrogatepass"), digest_size=12).digest()
