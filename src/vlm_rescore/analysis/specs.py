"""Defines and validates the YAML spec that lays out a paper's table. docs/paper.md describes its keys."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from vlm_rescore.core.errors import UsageError


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class ColumnSpec(_Strict):
    """One column of the table."""

    split: str
    """A standard split, a dataset, a subset, or a heading that `table` prints."""
    name: str = ""
    group: str = ""
    metric: str | None = None


class RowSpec(_Strict):
    """One row of the table, which holds either a run's scores or published ones."""

    name: str
    group: str = ""
    run: str | None = None
    step: int | None = None
    published: list[FiniteFloat | None] | None = None
    """A score for each column as it was printed, so in percent for a metric such as accuracy."""
    cite: str | None = Field(None, pattern=r"^[\w:./+,-]+$")

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.run is None) == (self.published is None):
            raise ValueError("a row needs either run or published, and not both")
        if self.step is not None and self.run is None:
            raise ValueError("step can be given only together with run")
        return self


class TableSpec(_Strict):
    """The whole spec."""

    columns: list[ColumnSpec] = Field(min_length=1)
    rows: list[RowSpec] = Field(min_length=1)
    average: bool = False
    decimals: int | None = Field(None, ge=0, le=6)

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        for row in self.rows:
            if row.published is not None and len(row.published) != len(self.columns):
                mismatch = f"{row.name} has {len(row.published)} published scores for {len(self.columns)} columns"
                raise ValueError(f"{mismatch}; write null for a missing score")
        for (_, name), times in Counter((row.group, row.name) for row in self.rows).items():
            if times > 1:
                raise ValueError(f"{times} rows of one group are called {name}; give each a different name")
        return self


_PARTS: dict[object, type[BaseModel]] = {"columns": ColumnSpec, "rows": RowSpec}


def as_spec(values: object, source: object) -> TableSpec:
    """Return the spec that parsed YAML holds, or raise a usage error that names `source` and the first few mistakes."""
    try:
        return TableSpec.model_validate(values)
    except ValidationError as invalid:
        # A misspelt key comes first, because it usually explains a missing one.
        errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise UsageError(f"{source}: {'. '.join(map(_describe_error, errors[:5]))}.") from None


def _describe_error(error: Mapping[str, Any]) -> str:
    """Describe one of pydantic's validation errors in terms of the spec's rows, columns and keys."""
    path = error["loc"]  # such as ("rows", 0, "step") or ("decimals",)
    is_in_a_list = len(path) > 1 and path[0] in _PARTS
    if is_in_a_list:
        list_name, index, *path_in_item = path
        model, where = _PARTS[list_name], f"{list_name.removesuffix('s')} {index + 1}: "
        key = str(path_in_item[0]) if path_in_item else ""
    else:
        model, where = TableSpec, ""
        key = " ".join(map(str, path))
    if error["type"] == "extra_forbidden":
        return f"{where}there is no key {key}; the keys are {', '.join(model.model_fields)}"
    if error["type"] == "missing":
        return f"{where}{key} is missing"
    if error["type"] == "model_type":  # The value is not a mapping.
        needed = "keys, as in {name: ...}" if is_in_a_list else "the keys columns and rows"
        return f"{where}it must have {needed}"
    message = str(error["ctx"]["error"]) if error["type"] == "value_error" else error["msg"]
    return f"{where}{key}: {message}" if key else f"{where}{message}"
