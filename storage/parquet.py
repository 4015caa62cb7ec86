"""Converts records to Parquet and back. A table's schema is derived from its record, and enforced on every write."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet
from msgspec import inspect

from vlm_rescore.storage import parquet_checksum

S = TypeVar("S", bound=msgspec.Struct)

_SLICE_ROWS = 1000
"""Records are converted by way of JSON, this many at a time, so that the JSON takes little memory."""
# Without Arrow's own schema in the file, every reader sees plain strings where we held dictionaries.
_WRITE_OPTIONS = {"store_schema": False, "write_page_checksum": True, "write_statistics": False, "compression": "zstd"}
_SCALAR_TYPES = {
    inspect.StrType: pa.string(),
    inspect.LiteralType: pa.string(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BoolType: pa.bool_(),
    inspect.DateTimeType: pa.timestamp("us", "UTC"),
}


@functools.cache
def schema_of(record: type[msgspec.Struct]) -> pa.Schema:
    """Return the Arrow schema that has a column for each field of a record type."""
    type_info = inspect.type_info(record)
    assert isinstance(type_info, inspect.StructType)
    return pa.schema([_arrow_field(member.name, member.type) for member in type_info.fields])


def _arrow_field(name: str, annotation: inspect.Type) -> pa.Field:
    """Return the Arrow field for one annotated field of a record."""
    if isinstance(annotation, inspect.UnionType):  # The only unions in records are `X | None`.
        return _arrow_field(name, annotation.types[0]).with_nullable(True)
    if isinstance(annotation, inspect.VarTupleType):
        return pa.field(name, pa.list_(_arrow_field("element", annotation.item_type).type), nullable=False)
    if isinstance(annotation, inspect.StructType):
        # Parquet cannot hold a required field inside a struct that is null.
        members = [_arrow_field(member.name, member.type).with_nullable(True) for member in annotation.fields]
        return pa.field(name, pa.struct(members), nullable=False)
    return pa.field(name, _SCALAR_TYPES[type(annotation)], nullable=False)


@functools.cache
def empty_table(record: type[msgspec.Struct]) -> pl.DataFrame:
    """Return a table with the columns of a record type and no rows."""
    # `Schema.empty_table` would be simpler, but it imports pandas where that is installed, which is slow.
    return pl.read_parquet(_encode(schema_of(record), []))


def conform(table: pl.DataFrame, record: type[msgspec.Struct]) -> pl.DataFrame:
    """Return a table with the schema of `record`: unknown fields are dropped, and absent ones get their defaults."""
    if table.schema == empty_table(record).schema:
        return table
    return to_frame(to_records(table, record), record)


def select_or_null(rows: pl.DataFrame, columns: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Return the given columns of `rows`. A column that `rows` lacks is filled with nulls of the given type."""
    return rows.select(name if name in rows else pl.lit(None, dtype).alias(name) for name, dtype in columns.items())


def read(data: bytes, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Decode those of `columns` that a file has, or all of its columns. Raise an error if it is damaged."""
    has_checksum = parquet_checksum.check(data)
    if not has_checksum:
        # Older files have only the checksums of their pages, which Arrow checks and Polars does not.
        return pl.DataFrame(read_arrow(data, columns))
    rows = pl.scan_parquet(data)
    return (rows.select(pl.selectors.by_name(columns, require_all=False)) if columns else rows).collect()


def read_arrow(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """Decode a file's `columns`, or all of them, as an Arrow table. Raise an error if it is damaged."""
    parquet_checksum.check(data)
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    return file.read(columns, use_threads=False)


def verify(data: bytes) -> None:
    """Raise an error if any part of a file is damaged."""
    has_checksum = parquet_checksum.check(data)
    if not has_checksum:
        read_arrow(data)  # Reading an older file checks the checksums of its pages.


def row_groups(data: bytes) -> Iterator[pl.DataFrame]:
    """Decode a file a row group at a time. The caller must `verify` it first."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    for group in range(file.num_row_groups):
        yield pl.DataFrame(file.read_row_group(group, use_threads=False))


def distinct_values(data: bytes, column: str) -> list[str]:
    """Return the distinct values of a text column, and raise an error if the file is damaged."""
    parquet_checksum.check(data)
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data), read_dictionary=[column], page_checksum_verification=True)
    chunks = file.read([column], use_threads=False)[column].chunks
    return list(dict.fromkeys(value for chunk in chunks for value in chunk.dictionary.to_pylist()))


def encode_records(records: Sequence[msgspec.Struct]) -> bytes:
    """Return a Parquet file of one or more records of the same type."""
    schema = schema_of(type(records[0]))
    slices = (records[start : start + _SLICE_ROWS] for start in range(0, len(records), _SLICE_ROWS))
    return _encode(schema, (_to_arrow(part, schema) for part in slices), use_dictionary=False)


def _to_arrow(records: Sequence[msgspec.Struct], schema: pa.Schema) -> pa.Table:
    """Convert records to an Arrow table, and raise an error if they do not fit `schema`.

    Arrow cannot take records directly. By way of JSON, both halves of the conversion run in native code, and no Python
    dict is built for each record.
    """
    lines = msgspec.json.Encoder().encode_lines(records)
    read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parse_options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
    table = pyarrow.json.read_json(pa.BufferReader(lines), read_options, parse_options)
    return pa.Table.from_arrays(table.columns, schema=schema)


def encode_rows(rows: pl.DataFrame) -> bytes:
    """Return a Parquet file of per-example rows. Only the columns whose values repeat get a dictionary."""
    # The `answer` column holds the model's text, which seldom repeats.
    repetitive = [
        name for name, dtype in rows.schema.items() if not (name == "answer" or dtype.is_float() or dtype == pl.Boolean)
    ]
    floats = [name for name, dtype in rows.schema.items() if dtype == pl.Float32]
    table = rows.to_arrow()
    return _encode(
        table.schema, [table], use_dictionary=repetitive, use_byte_stream_split=floats, write_batch_size=2**16
    )


def without_rows(data: bytes, column: str, values: Collection[str]) -> bytes:
    """Return a copy of a Parquet file, with the same schema, without the rows whose `column` is one of `values`."""
    table = read_arrow(data)
    is_kept = ~read(data, [column]).to_series().is_in(list(values))
    return _encode(table.schema, [table.filter(is_kept.to_arrow())])


def _encode(schema: pa.Schema, tables: Iterable[pa.Table], **options: object) -> bytes:
    """Return a Parquet file of `tables`, with its checksum. `options` are those of Arrow's `ParquetWriter`."""
    sink = pa.BufferOutputStream()
    with pyarrow.parquet.ParquetWriter(sink, schema, **_WRITE_OPTIONS, **options) as writer:
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata(parquet_checksum.PLACEHOLDER)
    return parquet_checksum.fill_in(memoryview(sink.getvalue()))


def to_records(table: pl.DataFrame, record: type[S]) -> list[S]:
    """Convert each row of a table to a record, by way of JSON so that no Python dict is built for each row."""
    decode = msgspec.json.Decoder(record).decode_lines
    records = []
    for rows in table.iter_slices(_SLICE_ROWS):
        records += decode(rows.write_ndjson())
    return records


def to_frame(records: Sequence[S], record: type[S]) -> pl.DataFrame:
    """Convert records of the type `record` to a table."""
    return pl.read_parquet(encode_records(records)) if records else empty_table(record)
