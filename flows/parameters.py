"""The parameters of the flows. The command line fills them in, and Prefect builds the UI's forms from them."""

from __future__ import annotations

import os
import re
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from vlm_rescore.core.errors import UsageError
from vlm_rescore.storage.credentials import split_url
from vlm_rescore.storage.location import Location, existing_folder, locate
from vlm_rescore.storage.store.roots import DEFAULT_NAME
from vlm_rescore.tasks.batch import DEFAULT_TIMEOUT, Batch

# Prefect keeps a flow run's parameters and shows them, so they are serialized without credentials.
Url = Annotated[str, PlainSerializer(lambda url: split_url(url)[0], return_type=str)]
_SUFFIX = "^[A-Za-z0-9][A-Za-z0-9_-]*$"
# With the pattern in the schema, the form checks the suffix while it is being typed.
Suffix = Annotated[str, Field(json_schema_extra={"pattern": _SUFFIX})]
RunsRoots = Annotated[
    list[Url],
    Field(
        title="Runs roots",
        description="The folders that hold runs, as paths or URLs. If empty, VLM_RESCORE_RUNS_ROOT is used.",
    ),
]
DatasetRoot = Annotated[
    Url,
    Field(
        title="Dataset root",
        description="The folder that holds datasets/, which most dumps and harness logs do not need. "
        "If empty, VLM_RESCORE_DATASET_ROOT is used.",
    ),
]
Exclude = Annotated[list[str], Field(description="Skip the folders that match these names, paths or globs.")]
DryRun = Annotated[bool, Field(title="Dry run", description="Report what would be done, and write nothing.")]


def from_environment(name: str) -> Any:
    """Return the value of `VLM_RESCORE_<NAME>`, which for `runs_root` is a list.

    Runs roots are separated by commas, since URLs contain colons and names can contain spaces.
    """
    value = os.environ.get(f"VLM_RESCORE_{name.upper()}", "")
    return [part for part in value.split(",") if part] if name == "runs_root" else value


class _Parameters(BaseModel):
    """The base of every flow's parameters.

    A user's mistakes are caught in `batch` and not in a validator, whose errors Prefect would show with a traceback.
    """

    model_config = ConfigDict(defer_build=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="after")
    def _fill_from_environment(self) -> Any:
        """Take each root or store that was left empty from the environment."""
        for name in ("runs_root", "dataset_root", "store"):
            if name in type(self).model_fields:
                value = getattr(self, name)
                # An unset variable in prefect.yaml arrives as empty text.
                value = [root for root in value if root] if isinstance(value, list) else value
                setattr(self, name, value or from_environment(name))
        return self


class RunParameters(_Parameters):
    """Find the results, and rescore those that changed."""

    runs_root: RunsRoots = []
    dataset_root: DatasetRoot = ""
    store: Url = Field(
        default="",
        description="The folder of Parquet files that holds the scores. "
        "If empty, VLM_RESCORE_STORE is used, or else .vlm-rescore under the first runs root.",
    )
    dry_run: DryRun = False
    try_one: Url | None = Field(
        default=None,
        title="Try one",
        description="Rescore only this run, given by its name or its folder. If not set, all runs are rescored.",
    )
    metrics_suffix: Suffix = Field(
        default="v2",
        title="Metrics suffix",
        description="Write the scores beside each result as metrics_<suffix>.json.",
    )
    force: bool = Field(default=False, description="Also rescore results that have not changed.")
    workers: PositiveInt | None = Field(
        default=None,
        description="The number of worker processes or SLURM jobs. If empty, there is one process for each core.",
    )
    dask: str | None = Field(
        default=None,
        description="Score on a Dask cluster. Give its scheduler's address, or `slurm` to start workers with sbatch.",
    )
    report: bool = Field(default=False, description="Write report.html in the store at the end.")
    store_only: bool = Field(
        default=False,
        title="Store only",
        description="Write only to the store, and not in the runs' folders or the dataset root.",
    )
    timeout: PositiveFloat = Field(
        default=DEFAULT_TIMEOUT,
        le=1e6,
        description="Give up on a folder or a result that takes more than this many seconds.",
    )
    exclude: Exclude = []

    def batch(self) -> Batch:
        """Check the parameters, and return the batch that they describe."""
        if self.try_one is not None and not self.try_one.strip():
            raise UsageError("--try-one is blank. Name the run to try.")
        _check_suffix("--metrics-suffix", self.metrics_suffix)
        return Batch(
            roots=_existing_runs_roots(self.runs_root),
            dataset_root=_existing_dataset_root(self.dataset_root),
            only=self.try_one,
            suffix=self.metrics_suffix,
            **self.model_dump(include={"exclude", "force", "dry_run", "store_only", "timeout"}),
        )

    def store_location(self) -> Location:
        """Return the store's location, which by default is under the first runs root."""
        return locate(self.store) if self.store else locate(self.runs_root[0]) / DEFAULT_NAME


class TryOneParameters(RunParameters):
    """Rescore one run."""

    # The UI's form omits a field that was erased. If this field had a default, erasing it would rescore every run.
    try_one: Url = Field(
        title="Run",
        description="The run to rescore, given by its name or by its folder relative to the runs root.",
        min_length=1,
        json_schema_extra={"position": -1},
    )


class BackfillParameters(_Parameters):
    """Write image_transform.json from each run's config."""

    runs_root: RunsRoots = []
    dataset_root: DatasetRoot = ""
    exclude: Exclude = []
    datasets: list[str] = Field(
        default=[], description="Use only the results on these datasets, such as refcoco-full. If empty, all are used."
    )
    dry_run: DryRun = False

    def batch(self) -> Batch:
        """Check the parameters, and return the batch that they describe."""
        return Batch(
            roots=_existing_runs_roots(self.runs_root),
            dataset_root=_existing_dataset_root(self.dataset_root),
            exclude=self.exclude,
            dry_run=self.dry_run,
        )


class MetadataParameters(_Parameters):
    """Add image sizes and pixel boxes to the harness's metadata."""

    dataset_root: DatasetRoot = ""
    exclude: Exclude = []
    datasets: list[str] = Field(
        default=[],
        description="The datasets to build: refcoco, ocid-ref or both. If empty, those that the dataset root has.",
    )
    suffix: Suffix = Field(default="v2", description="Write the metadata as metadata-full-<suffix>.json.")
    dry_run: DryRun = False

    def batch(self) -> Batch:
        """Check the parameters, and return the batch that they describe."""
        if not self.dataset_root:
            raise UsageError("Give --dataset-root, or set VLM_RESCORE_DATASET_ROOT.")
        _check_suffix("--suffix", self.suffix)
        return Batch(
            dataset_root=existing_folder(self.dataset_root, "dataset root"), exclude=self.exclude, dry_run=self.dry_run
        )


def _existing_runs_roots(urls: list[str]) -> list[Location]:
    if not urls:
        raise UsageError("Give --runs-root, or set VLM_RESCORE_RUNS_ROOT.")
    return list(dict.fromkeys(existing_folder(url, "runs root").real() for url in urls))


def _existing_dataset_root(url: str) -> Location | None:
    return existing_folder(url, "dataset root").real() if url else None


def _check_suffix(flag: str, suffix: str) -> None:
    """Refuse a suffix that is not a plain name, or that would clash with the original scripts' backup."""
    if suffix.lower() == "old":
        raise UsageError(f"{flag}: the original scripts use `old` for their backup. Choose another suffix.")
    if not re.fullmatch(_SUFFIX, suffix):
        raise UsageError(f"{flag}: use letters, digits, - and _.")
