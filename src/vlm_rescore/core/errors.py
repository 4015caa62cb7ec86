"""The errors that we raise. Each names a file, what was wrong with it and what to do."""

from __future__ import annotations

from typing import ClassVar, Literal

from vlm_rescore.core.causes import Cause

STILL_WRITTEN = "If it is still being written, the next run will pick it up."


class Refusal(Exception):
    """The error that is raised when no trustworthy score can be given. In a batch, it stops only one result."""

    cause: Cause
    """The kind of fault, such as `missing shard`. It is a string that never changes, so code can test it."""
    file: str
    """The path or URL of the file or folder that is at fault."""
    detail: str
    """What is wrong with that file."""
    remedy: str
    """What to do about it."""

    state: ClassVar[Literal["blocked", "failed", "skipped"]] = "blocked"
    """The state that a result gets when this error stops it."""

    def __init__(self, cause: Cause, file: object, detail: str, remedy: str) -> None:
        self.cause = cause
        self.file = str(file)
        self.detail = detail
        self.remedy = remedy
        # Refusals are pickled between processes, and unpickling calls the class with `args`. A subclass with
        # other parameters must therefore set `args` to match them.
        super().__init__(cause, self.file, detail, remedy)

    def __str__(self) -> str:
        return f"{self.cause}: {self.file}: {self.detail}\n{self.remedy}"


class Failure(Refusal):
    """The file system or a process failed. The inputs may be fine."""

    state = "failed"


class NotFound(Refusal):
    """A file or folder does not exist."""


class Skipped(Refusal):
    """A result cannot be scored, as when its ground truth is missing. That alone does not make a batch fail."""

    state = "skipped"


class UsageError(Refusal):
    """The command or its parameters are wrong, and nothing was attempted."""

    def __init__(self, message: str) -> None:
        super().__init__(Cause.WRONG_USAGE, "", message, "")
        self.args = (message,)

    def __str__(self) -> str:
        return self.detail


class BadArgument(UsageError, ValueError):
    """A wrong argument to the Python API. It is also a `ValueError`, as Python callers expect."""


class ResultsStopped(Refusal):
    """The data of a failed Prefect task or flow run in which some results were stopped. `result` is what it did."""

    def __init__(self, headline: str, result: object) -> None:
        super().__init__(Cause.RESULTS_STOPPED, file="", detail=headline, remedy="")
        self.args = (headline, result)  # Unpickling calls the class with these.
        self.result = result

    def __str__(self) -> str:
        return self.detail

    def __repr__(self) -> str:
        """Return the headline without the result, which may be thousands of records."""
        return f"ResultsStopped({self.detail!r})"


def timed_out(item: object, seconds: float) -> Failure:
    """Return the error for work on `item` that did not end within the time limit."""
    remedy = "Check that its storage responds. If it is only slow, raise --timeout."
    return Failure(Cause.TIMED_OUT, item, f"the work on it did not end within {seconds:g} s", remedy)
