"""The YAML that lays out a paper's table (docs/paper.md)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from vlm_rescore.core.errors import UsageError


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class ColumnSpec(_Strict):
    split: str
    """Or, outside the standard splits, a dataset or a subset."""
    name: str = ""
    group: str = ""
    metric: str | None = None


class RowSpec(_Strict):
    name: str
    group: str = ""
    run: str | None = None
    step: int | None = None
    published: list[FiniteFloat | None] | None = None
    """As they were printed: percentages, for a metric that is shown as one."""
    cite: str | None = Field(None, pattern=r"^[\w:./+,-]+$")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.run is None) == (self.published is None):
            raise ValueError("a row needs either run or published, and not both")
        if self.step is not None and self.run is None:
            raise ValueError("step can be given only together with run")
        return self


class TableSpec(_Strict):
    columns: list[ColumnSpec] = Field(min_length=1)
    rows: list[RowSpec] = Field(min_length=1)
    average: bool = False
    decimals: int | None = Field(None, ge=0, le=6)

    @model_validator(mode="after")
    def _has_rows_that_fit(self) -> Self:
        for row in self.rows:
            if row.published is not None and len(row.published) != len(self.columns):
                figures = f"{row.name} has {len(row.published)} published scores for {len(self.columns)} columns"
                raise ValueError(f"{figures}; write null for a missing score")
        for (_, name), times in Counter((row.group, row.name) for row in self.rows).items():
            if times > 1:
                raise ValueError(f"{times} rows of one group are called {name}; give each a different name")
        return self


_PARTS: dict[object, type[BaseModel]] = {"columns": ColumnSpec, "rows": RowSpec}


def as_spec(values: object, source: object) -> TableSpec:
    try:
        return TableSpec.model_validate(values)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise UsageError(f"{source}: {'. '.join(map(_fault, faults[:5]))}.") from None


def _fault(fault: Mapping[str, Any]) -> str:
    path = fault["loc"]
    is_in_a_list = len(path) > 1 and path[0] in _PARTS
    where = f"{path[0].removesuffix('s')} {path[1] + 1}: " if is_in_a_list else ""
    key = " ".join(map(str, path[2:3] if is_in_a_list else path))
    if fault["type"] == "extra_forbidden":
        keys = (_PARTS[path[0]] if is_in_a_list else TableSpec).model_fields
        return f"{where}there is no key {key}; the keys are {', '.join(keys)}"
    if fault["type"] == "missing":
        return f"{where}{key} is missing"
    if fault["type"] == "model_type":
        needed = "keys, as in {name: ...}" if is_in_a_list else "the keys columns and rows"
        return f"{where}it must have {needed}"
    message = str(fault["ctx"]["error"]) if fault["type"] == "value_error" else fault["msg"]
    return f"{where}{key}: {message}" if key else f"{where}{message}"
