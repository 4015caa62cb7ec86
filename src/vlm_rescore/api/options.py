"""From what a caller passes to what the rest of the package takes. A wrong value is a `UsageError`."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vlm_rescore.analysis.labels import Label
from vlm_rescore.benchmarks.base import Benchmark
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.core.errors import UsageError
from vlm_rescore.runs.pins import Pin
from vlm_rescore.runs.results import Where
from vlm_rescore.runs.settings import explain
from vlm_rescore.storage.location import Location, locate

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
Patterns = str | Sequence[str]
"""Each a name, a glob, or a part of a name."""
ColumnFields = Mapping[str, str] | str | Sequence[str]
"""For each column, the field that holds it: a mapping, or `NAME=FIELD` texts."""

Labels = Mapping[str, str] | str | Sequence[str]
"""For each field, the regular expression that finds it in a run's name: a mapping, or `NAME=REGEX` texts."""
M = TypeVar("M", bound=BaseModel)


def as_urls(paths: Paths) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def as_location(path: Path) -> Location:
    return locate(os.fspath(path))


def as_patterns(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def as_labels(label: Labels) -> list[Label]:
    pairs = label.items() if isinstance(label, Mapping) else (text.partition("=")[::2] for text in as_patterns(label))
    return [Label.of(name.strip(), regex) for name, regex in pairs]


def as_model(model: type[M], **options: object) -> M:
    """An option that is None takes the model's default."""
    given = {}
    for name, value in options.items():
        if value is not None:
            given[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    with as_usage_errors():
        return model.model_validate(given)


def as_choices(column: ColumnFields | None, **decoding: object) -> dict[str, object]:
    """Those that were given, as a pin holds them."""
    columns = _as_columns(column) if column else None
    pin = as_model(Pin, columns=columns, **decoding)
    return pin.model_dump(exclude_none=True)


def as_where(where: ColumnFields | None) -> Where:
    pairs = where.items() if isinstance(where, Mapping) else [text.split("=", 1) for text in as_patterns(where or ())]
    if any(len(pair) != 2 for pair in pairs):
        raise UsageError("--where takes FIELD=VALUE, such as step=100")
    return tuple((name.strip(), str(value)) for name, value in pairs)


def benchmark_named(name: str) -> Benchmark[Any]:
    if name not in BENCHMARKS:
        raise UsageError(f"There is no benchmark {name}. There are {', '.join(BENCHMARKS)}.")
    return BENCHMARKS[name]


def output_file(out: Path, *suffixes: str) -> Location:
    """The suffix is insisted on, so that a slip of the hand cannot replace a metrics file."""
    if not os.fspath(out).lower().endswith(suffixes):
        raise UsageError(f"--out must end in {' or '.join(suffixes)}.")
    return as_location(out)


@contextlib.contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise UsageError(explain(error)) from None


def _as_columns(column: ColumnFields) -> dict[str, str]:
    if isinstance(column, Mapping):
        return {name.strip(): field.strip() for name, field in column.items()}
    columns = {}
    for text in as_patterns(column):
        name, equals, field = text.partition("=")
        if not equals:
            raise UsageError("--column takes NAME=FIELD, such as model_output=response.text")
        columns[name.strip()] = field.strip()
    return columns
