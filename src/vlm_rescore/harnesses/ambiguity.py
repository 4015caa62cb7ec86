"""The refusal for files that can be read in several ways."""

from __future__ import annotations

from collections.abc import Mapping

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.runs.results import ResultFiles


class Ambiguous(Refusal):
    """A refusal with `options`: each way to read the files, under the words or flags that describe it.

    The scorer tries each option, and tells the user what those that work would score.
    """

    def __init__(
        self,
        cause: Cause,
        file: object,
        detail: str,
        remedy: str,
        options: Mapping[str, ResultFiles],
        kind: type[Refusal] = Refusal,
    ) -> None:
        """Create the refusal for files that can be read in several ways.

        `options` has each way, under the words or flags that describe it. `kind` is the class of the refusal that the
        user finally gets.
        """
        super().__init__(cause, file, detail, remedy)
        self.args = (cause, self.file, detail, remedy, options, kind)  # Unpickling calls the class with these.
        self.options, self.kind = options, kind
