"""What crosses to a worker. It holds locations, and never data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File, Location


@dataclass(frozen=True, kw_only=True)
class Job:
    """A result that is not current, with all that scoring it takes."""

    outcome: ResultOutcome
    """As planned: new or stale. If it is refused already, only its metrics file is left to see to."""
    result: ResultFiles
    output: Location | None
    """None where the tree is to be left alone."""
    store: Location | None
    """None in a dry run."""
    root_name: str = ""
    """What the store calls the runs root."""
    shares_folder: bool = False
    """Whether its metrics file is named and written later, together with its neighbours'."""
    force: bool = False
    run_decoding: str | None = None
    listing: str = ""
    """A hash of its inputs' names and times, to be kept if they are refused."""
    known_digests: Mapping[File, str] = field(default_factory=dict)
    """Of truth files, which may be huge, and which a cache may spare the worker from reading."""

    def __str__(self) -> str:
        return self.outcome.title

    def refused(self, refusal: Refusal, outcome: ResultOutcome | None = None) -> ResultOutcome:
        """Return the outcome of this refusal. A result that loses its score is blocked, never merely skipped."""
        refused = (outcome or self.outcome).refused(refusal)
        return refused.replace(state="blocked") if refused.state == "skipped" and refused.score_id else refused


@dataclass(frozen=True)
class Chunk:
    """Jobs that one worker takes together."""

    jobs: list[Job]

    def __str__(self) -> str:
        return str(self.jobs[0])
