"""The records that are sent to workers. They hold the locations of files, and never their content."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File, Location


@dataclass(frozen=True, kw_only=True)
class Job:
    """A result that needs scoring, with everything that a worker needs to score it."""

    outcome: ResultOutcome
    """The planned outcome, which is new or stale. If it is already refused, only its metrics file is updated."""
    result: ResultFiles
    output: Location | None
    """The metrics file to write, or None if nothing is written to the tree."""
    store: Location | None
    """The store, or None in a dry run."""
    root_name: str = ""
    """The name of the runs root in the store."""
    shares_folder: bool = False
    """Whether the folder has other results. Their metrics files are then named and written together, later."""
    force: bool = False
    run_decoding: str | None = None
    listing: str = ""
    """A hash of its files' names and times. If they are refused, they are not read again until it changes."""
    known_digests: Mapping[File, str] = field(default_factory=dict)
    """The hashes of ground-truth files, so that a worker need not read a huge file only to hash it."""

    def __str__(self) -> str:
        return self.outcome.title

    def refused(self, refusal: Refusal, outcome: ResultOutcome | None = None) -> ResultOutcome:
        """Return `outcome`, by default the job's planned one, with the refusal recorded in it.

        A result that has a score from earlier is marked as blocked, even if the refusal would only skip it.
        """
        refused = (outcome or self.outcome).refused(refusal)
        has_earlier_score = bool(refused.score_id)
        return refused.replace(state="blocked") if refused.state == "skipped" and has_earlier_score else refused


@dataclass(frozen=True)
class Chunk:
    """Jobs that one worker does together."""

    jobs: list[Job]

    def __str__(self) -> str:
        return str(self.jobs[0])
