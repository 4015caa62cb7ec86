"""Records to Parquet and back. A table's schema is derived from its record, and enforced on every write."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet
from msgspec import inspect

S = TypeVar("S", bound=msgspec.Struct)

_SLICE = 1000
_CHECKSUM_MARK = "crc32 of this file: "
_CHECKSUM_DIGITS = 8
_CHECKSUM = {"vlm-rescore": f"{_CHECKSUM_MARK}00000000"}
# Without Arrow's own schema in the file, every reader sees plain strings where we held dictionaries.
_OPTIONS = {"store_schema": False, "write_page_checksum": True, "write_statistics": False, "compression": "zstd"}
_SCALARS = {
    inspect.StrType: pa.string(),
    inspect.LiteralType: pa.string(),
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


@functools.cache
def empty_table(record: type[msgspec.Struct]) -> pl.DataFrame:
    # By way of a file, because `Schema.empty_table` imports pandas where that is installed.
    return pl.read_parquet(_encode(pa.Table.from_batches([], schema_of(record))))


def as_declared(table: pl.DataFrame, record: type[msgspec.Struct]) -> pl.DataFrame:
    """A table of an earlier or a later version in today's schema: unknown fields go, and absent ones get defaults."""
    if table.schema == empty_table(record).schema:
        return table
    return to_frame(to_records(table, record), record)


def with_columns(rows: pl.DataFrame, columns: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """The same for per-example rows. An absent column is null."""
    return rows.select(name if name in rows else pl.lit(None, kind).alias(name) for name, kind in columns.items())


def read(data: bytes, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Decode a file of the store, and raise an error if it is damaged or lacks one of `columns`."""
    if _check_file_checksum(data):
        return pl.read_parquet(data, columns=list(columns) if columns else None)
    # Older files have only checksums of their pages, which Arrow checks and Polars does not.
    return pl.DataFrame(checked_table(data, columns))


def checked_table(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """Decode a file of the store with Arrow, and raise an error if it is damaged or lacks one of `columns`."""
    _check_file_checksum(data)
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    table = file.read(columns, use_threads=False)
    if columns and table.num_columns != len(columns):
        raise ValueError(f"it lacks one of the columns {columns}")
    return table


def verify(data: bytes) -> None:
    """Raise an error if any part of a file is damaged."""
    if not _check_file_checksum(data):
        checked_table(data)


def distinct_values(data: bytes, column: str) -> list[str]:
    """Return the distinct values of a text column, in their order in the file."""
    return read(data, [column]).to_series().unique(maintain_order=True).to_list()


def has_file_checksum(data: bytes) -> bool:
    """Return whether a file has a checksum of all its bytes, as every file has since format 4."""
    return _checksum_offset(data) is not None


def _check_file_checksum(data: bytes) -> bool:
    """Raise an error if the file does not match its checksum, and return whether it has one."""
    offset = _checksum_offset(data)
    if offset is not None and data[offset : offset + _CHECKSUM_DIGITS] != _file_checksum(data, offset):
        raise ValueError("it does not match its checksum")
    return offset is not None


def _with_checksum(file: pa.Buffer) -> bytes:
    """Return a newly written file with its checksum filled in.

    Parquet's own checksums leave out the footer, where a damaged name would look like a column that is absent.
    """
    data = bytearray(file)
    offset = _checksum_offset(data)
    assert offset is not None
    data[offset : offset + _CHECKSUM_DIGITS] = _file_checksum(data, offset)
    return bytes(data)


def _file_checksum(data: bytes | bytearray, offset: int) -> bytes:
    """Return the CRC-32 of all of a file except the checksum itself, which is at `offset`."""
    view = memoryview(data)
    return b"%08x" % zlib.crc32(view[offset + _CHECKSUM_DIGITS :], zlib.crc32(view[:offset]))


def _checksum_offset(data: bytes | bytearray) -> int | None:
    """Return where the checksum is in the file's footer, or None if it has none."""
    footer_start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    label_start = data.rfind(_CHECKSUM_MARK.encode(), max(0, footer_start))
    return None if label_start < 0 else label_start + len(_CHECKSUM_MARK)


def encode_records(records: Sequence[msgspec.Struct]) -> bytes:
    """In slices, so that the text and the table in between stay small."""
    schema, sink = schema_of(type(records[0])), pa.BufferOutputStream()
    with pyarrow.parquet.ParquetWriter(sink, schema, use_dictionary=False, **_OPTIONS) as writer:
        for start in range(0, len(records), _SLICE):
            lines = msgspec.json.Encoder().encode_lines(records[start : start + _SLICE])
            read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
            parse_options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
            writer.write_table(pyarrow.json.read_json(pa.BufferReader(lines), read_options, parse_options).cast(schema))
        writer.add_key_value_metadata(_CHECKSUM)
    return _with_checksum(sink.getvalue())


def encode_rows(rows: pl.DataFrame) -> bytes:
    """Per-example rows. Only labels that repeat are worth a dictionary."""
    varied = [
        name for name, kind in rows.schema.items() if name in ("id", "answer") or kind.is_float() or kind == pl.Boolean
    ]
    noise = [name for name, kind in rows.schema.items() if kind == pl.Float32]
    labels = [name for name in rows.columns if name not in varied]
    return _encode(rows.to_arrow(), use_dictionary=labels, use_byte_stream_split=noise, write_batch_size=2**16)


def without(data: bytes, column: str, values: Collection[str]) -> bytes:
    """A file with the same schema, less the rows that have one of these values."""
    table = checked_table(data)
    is_kept = ~read(data, [column]).to_series().is_in(list(values))
    return _encode(table.filter(is_kept.to_arrow()))


def _encode(table: pa.Table, **options: object) -> bytes:
    sink = pa.BufferOutputStream()
    with pyarrow.parquet.ParquetWriter(sink, table.schema, **_OPTIONS, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(_CHECKSUM)
    return _with_checksum(sink.getvalue())


def to_records(table: pl.DataFrame, record: type[S]) -> list[S]:
    """In slices, so that the text in between stays small."""
    decode = msgspec.json.Decoder(record).decode_lines
    records = []
    for rows in table.iter_slices(_SLICE):
        records += decode(rows.write_ndjson())
    return records


def to_frame(records: Sequence[S], record: type[S]) -> pl.DataFrame:
    return pl.read_parquet(encode_records(records)) if records else empty_table(record)
