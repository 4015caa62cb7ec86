"""Convert a caller's options to the types that the rest of the package takes. A wrong value raises `UsageError`."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from vlm_rescore.analysis.labels import Label
from vlm_rescore.analysis.selection import Selection, Space
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.errors import UsageError
from vlm_rescore.runs.pins import Pin
from vlm_rescore.runs.results import Where
from vlm_rescore.runs.settings import describe_errors
from vlm_rescore.storage.location import Location, locate

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
Patterns = str | Sequence[str]
"""One or more patterns, each of which is a name, a glob or a part of a name."""
ColumnFields = Mapping[str, str] | str | Sequence[str]
"""The field that holds each column, as a mapping or as `NAME=FIELD` strings."""

Labels = Mapping[str, str] | str | Sequence[str]
"""The regular expression that finds each field in a run's name, as a mapping or as `NAME=REGEX` strings."""
M = TypeVar("M", bound=BaseModel)


def as_urls(paths: Paths) -> list[str]:
    """Return one path, or several, as a list of strings."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def as_location(path: Path) -> Location:
    """Return the location of a path or an fsspec URL."""
    return locate(os.fspath(path))


def as_patterns(patterns: Patterns) -> list[str]:
    """Return one pattern, or several, as a list."""
    return [patterns] if isinstance(patterns, str) else list(patterns)


def as_labels(label: Labels) -> list[Label]:
    """Parse the values of `--label`."""
    if isinstance(label, Mapping):
        return [Label.of(name.strip(), regex) for name, regex in label.items()]
    parts = (text.partition("=") for text in as_patterns(label))
    return [Label.of(name.strip(), regex) for name, _, regex in parts]


def as_selection(
    run: Patterns = (), benchmark: Patterns = (), metric: Patterns = (), space: Space | None = None, label: Labels = ()
) -> Selection:
    """Return the selection of results and metrics that these options describe."""
    if space not in (None, *get_args(Space)):
        raise UsageError("--space must be official or image.")
    return Selection(
        as_patterns(run), as_patterns(benchmark), as_patterns(metric), space or "official", as_labels(label)
    )


def as_model(model: type[M], **options: object) -> M:
    """Validate the options as a pydantic model. An option that is None takes the model's default."""
    values = {}
    for name, value in options.items():
        if value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    with as_usage_errors():
        return model.model_validate(values)


def as_choices(column: ColumnFields | None, **decoding: object) -> dict[str, object]:
    """Validate the options that say how to read answers, and return those that are set, as a pin file saves them."""
    columns = _as_columns(column) if column else None
    pin = as_model(Pin, columns=columns, **decoding)
    return pin.model_dump(exclude_none=True)


def as_where(where: ColumnFields | None) -> Where:
    """Parse the values of `--where` into pairs of a field and its value."""
    pairs = where.items() if isinstance(where, Mapping) else [text.split("=", 1) for text in as_patterns(where or ())]
    if any(len(pair) != 2 for pair in pairs):
        raise UsageError("--where takes FIELD=VALUE, such as step=100")
    return tuple((name.strip(), str(value)) for name, value in pairs)


def benchmark_named(name: str) -> Benchmark[Any]:
    """Return the benchmark with this name, or raise an error that lists the known names."""
    if name not in BENCHMARKS:
        raise UsageError(f"There is no benchmark {name}. Choose one of {', '.join(BENCHMARKS)}.")
    return BENCHMARKS[name]


def output_file(out: Path, *suffixes: str) -> Location:
    """Return the location of `--out`, which must end in one of `suffixes`.

    The check stops a mistyped command from replacing a file of results.
    """
    if not os.fspath(out).lower().endswith(suffixes):
        raise UsageError(f"--out must end in {' or '.join(suffixes)}.")
    return as_location(out)


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    """Turn pydantic's validation errors into `UsageError`."""
    try:
        yield
    except ValidationError as error:
        raise UsageError(describe_errors(error)) from None


def _as_columns(column: ColumnFields) -> dict[str, str]:
    """Parse the values of `--column` into a mapping from each column to its field."""
    if isinstance(column, Mapping):
        return {name.strip(): field.strip() for name, field in column.items()}
    columns = {}
    for text in as_patterns(column):
        name, equals, field = text.partition("=")
        if not equals:
            raise UsageError("--column takes NAME=FIELD, such as model_output=response.text")
        columns[name.strip()] = field.strip()
    return columns
