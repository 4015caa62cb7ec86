"""What a batch is told. The command line fills these in, and Prefect makes the UI's form from them."""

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

from vlm_rescore.core.errors import Refusal, UsageError
from vlm_rescore.storage.credentials import split_url
from vlm_rescore.storage.location import Location, existing_folder, locate
from vlm_rescore.storage.store.store import DEFAULT_NAME
from vlm_rescore.tasks.batch import DEFAULT_TIMEOUT, Batch

# Prefect keeps a flow run's parameters and shows them, so they are serialized without credentials.
Url = Annotated[str, PlainSerializer(lambda url: split_url(url)[0], return_type=str)]
_SUFFIX = "^[A-Za-z0-9][A-Za-z0-9_-]*$"
# In the schema, the form checks it as it is typed.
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
    """Several runs roots are separated by commas, since URLs hold colons and names hold spaces."""
    value = os.environ.get(f"VLM_RESCORE_{name.upper()}", "")
    return [part for part in value.split(",") if part] if name == "runs_root" else value


class _Parameters(BaseModel):
    """What a person can get wrong is checked by `batch`. Prefect would report a failed validator with a traceback."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="after")
    def _fill_from_environment(self) -> Any:
        for name in ("runs_root", "dataset_root", "store"):
            if name in type(self).model_fields:
                given = getattr(self, name)
                # An unset variable in prefect.yaml arrives as empty text.
                given = [root for root in given if root] if isinstance(given, list) else given
                setattr(self, name, given or from_environment(name))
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
        if self.try_one is not None and not self.try_one.strip():
            raise UsageError("--try-one is blank. Name the run to try.")
        _check_suffix("--metrics-suffix", self.metrics_suffix)
        return Batch(
            roots=_roots(self.runs_root),
            dataset_root=_dataset_root(self.dataset_root),
            only=self.try_one,
            suffix=self.metrics_suffix,
            **self.model_dump(include={"exclude", "force", "dry_run", "store_only", "timeout"}),
        )

    def store_location(self) -> Location:
        return locate(self.store) if self.store else locate(self.runs_root[0]) / DEFAULT_NAME


class TryOneParameters(RunParameters):
    """Rescore one run."""

    # The UI's form leaves out a field that was erased, so with a default this one would mean the whole tree.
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
        return Batch(
            roots=_roots(self.runs_root),
            dataset_root=_dataset_root(self.dataset_root),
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
        if not self.dataset_root:
            raise UsageError("Give --dataset-root, or set VLM_RESCORE_DATASET_ROOT.")
        _check_suffix("--suffix", self.suffix)
        return Batch(
            dataset_root=existing_folder(self.dataset_root, "dataset root"), exclude=self.exclude, dry_run=self.dry_run
        )


def _roots(urls: list[str]) -> list[Location]:
    if not urls:
        raise UsageError("Give --runs-root, or set VLM_RESCORE_RUNS_ROOT.")
    return list(dict.fromkeys(existing_folder(url, "runs root").real() for url in urls))


def _dataset_root(url: str) -> Location | None:
    return existing_folder(url, "dataset root").real() if url else None


def _check_suffix(flag: str, suffix: str) -> None:
    if suffix.lower() == "old":
        raise UsageError(f"{flag}: `old` is what the original scripts call their backup of the published scores.")
    if not re.fullmatch(_SUFFIX, suffix):
        raise UsageError(f"{flag}: use letters, digits, - and _.")


def in_form_words(message: str, parameters: BaseModel) -> str:
    """Messages name an option by its flag. In the Prefect UI it goes by the title of its field."""
    fields, without_field = type(parameters).model_fields, []

    def title(flag: re.Match[str]) -> str:
        article, name = flag[1] or "", flag[2].replace("-", "_")
        if name not in fields:
            without_field.append(f"--{flag[2]}")
            return flag[0]
        return f"{article or 'the field '}“{fields[name].title or name.replace('_', ' ').title()}”"

    said = re.sub(r"(?<!\S)((?:the|an?|another|fewer) )?--([a-z]+(?:-[a-z]+)?)(?![\w-])", title, message)
    if without_field:
        said = f"{said.removesuffix('.')}. The form has no field for {without_field[0]}, so do that in a terminal."
    return f"T{said[1:]}" if said.startswith("the field") else said


def in_one_line(refusal: Refusal) -> str:
    """Return what went wrong and what to do, for a state's message."""
    lines = [line.strip() for line in str(refusal).split("\n") if line.strip()]
    return " ".join(line if line.endswith((".", "?", ":")) else f"{line}." for line in lines)
