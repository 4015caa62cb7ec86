"""Records to Parquet and back. A table's schema is derived from its record, and enforced on every write."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeVar

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet
from msgspec import inspect

S = TypeVar("S", bound=msgspec.Struct)

_SCALARS = {
    inspect.StrType: pa.string(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BoolType: pa.bool_(),
    inspect.DateTimeType: pa.timestamp("us", "UTC"),
}


def _field(name: str, kind: inspect.Type) -> pa.Field:
    if isinstance(kind, inspect.UnionType):  # always `X | None`
        return _field(name, kind.types[0]).with_nullable(True)
    if isinstance(kind, inspect.VarTupleType):
        return pa.field(name, pa.list_(_field("element", kind.item_type).type), nullable=False)
    if isinstance(kind, inspect.StructType):
        # Parquet cannot hold a required field inside a struct that is null.
        members = [_field(member.name, member.type).with_nullable(True) for member in kind.fields]
        return pa.field(name, pa.struct(members), nullable=False)
    return pa.field(name, _SCALARS[type(kind)], nullable=False)


@functools.cache
def schema_of(record: type[msgspec.Struct]) -> pa.Schema:
    described = inspect.type_info(record)
    assert isinstance(described, inspect.StructType)
    return pa.schema([_field(member.name, member.type) for member in described.fields])


def encode_records(records: Sequence[msgspec.Struct]) -> bytes:
    lines = msgspec.json.Encoder().encode_lines(records)
    table = pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(schema_of(type(records[0])), unexpected_field_behavior="error"),
    )
    return _encode(table, use_dictionary=False, compression="zstd")


def encode_rows(rows: pl.DataFrame) -> bytes:
    """Per-example rows. Only labels that repeat are worth a dictionary."""
    labels = [name for name, kind in rows.schema.items() if name != "id" and not kind.is_float() and kind != pl.Boolean]
    codecs = {name: "none" if kind == pl.Float32 else "zstd" for name, kind in rows.schema.items()}  # they are noise
    return _encode(rows.to_arrow(), use_dictionary=labels, compression=codecs, write_statistics=False)


def _encode(table: pa.Table, **options: object) -> bytes:
    sink = pa.BufferOutputStream()
    # Without Arrow's own schema in the file, every reader sees plain strings where we held dictionaries.
    pyarrow.parquet.write_table(table, sink, store_schema=False, **options)
    return bytes(sink.getvalue())


def to_records(table: pl.DataFrame, record: type[S]) -> list[S]:
    return msgspec.json.Decoder(record).decode_lines(table.write_ndjson()) if table.height else []
