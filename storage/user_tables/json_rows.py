"""Finding the rows of a JSON or JSON Lines file, however deeply they are nested."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, NamedTuple, TypedDict

import msgspec
from msgspec import Raw

from vlm_rescore.storage.formats import decode_json, decode_json_lines
from vlm_rescore.storage.user_tables.table import LIST_NAME, ROW_KEY, RowTest, Table

_Row = dict[str, Any]
_DEEPEST = 8
_LARGEST_HEADING_BYTES = 2**18
_MOST_HEADING_VALUES = 100
_SAMPLE_BYTES = 2**20


def is_json_lines(start: bytes) -> bool:
    """Return whether one object follows another on a new line. Many scripts name such a file `.json`."""
    start = start[:_SAMPLE_BYTES].lstrip()
    # The plain search for a line that opens an object rules out most files before the slower pattern runs.
    return start.startswith(b"{") and b"\n{" in start and re.search(rb"\}\s*\n\{", start) is not None


def read_json_rows(data: bytes, source: object, is_row: RowTest, keys: Collection[str] | None, *, lines: bool) -> Table:
    """Return a table of the objects in JSON data that pass `is_row`, and their siblings, however deeply they lie.

    With `keys`, only those fields are decoded. `lines` says that the data is JSON Lines. `source` names the file in a
    refusal.
    """
    finder = _RowFinder(is_row, keys)
    if not lines:
        document = decode_json(data, dict[str, Raw] | list[Raw], source)  # type: ignore[arg-type]
        return _as_table(list(finder.rows_in(document, path=(), inherited={})), finder.heading)
    objects = decode_json_lines(data, finder.row_type, source)
    if any(map(is_row, objects)):
        return Table.of_rows(objects, {})
    # No line is a row itself, so the rows are searched for inside the lines.
    raw_lines = decode_json_lines(data, Raw, source)
    return _as_table(list(finder.rows_in(raw_lines, path=(), inherited={})), heading={})


def read_single_list(
    data: bytes, is_row: RowTest, keys: Collection[str], undecoded: Collection[str] = (), *, lines: bool
) -> Table | None:
    """Read a file that has just one list of rows, or return None to leave the file to the slower `read_json_rows`.

    The list may stand alone or be a member of the outermost object. `lines` says that the data is JSON Lines. Only
    `keys` are read, and those that are also in `undecoded` stay JSON text. `is_row` must accept the fields found.
    """
    names = tuple(sorted(keys))
    try:
        decoder = _single_list_decoder(names, frozenset(undecoded), lines=lines)
        document = decoder.decode_lines(data) if lines else decoder.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    lists = [document] if isinstance(document, list) else [rows for rows in document.values() if type(rows) is list]
    if len(lists) != 1:
        return None
    rows = lists[0]
    columns = _columns_with_values(rows, names)
    if not is_row(columns):
        return None
    finder = _RowFinder(is_row, keys)
    if isinstance(document, dict):
        list_name = next(name for name, member in document.items() if member is rows)
        del document[list_name]
        # The other members are turned back into JSON text, which is what the finder searches. The search also fills
        # `finder.heading` with the values that describe the whole file.
        other_members = _members_of(Raw(msgspec.json.encode(document)))
        has_more_rows = any(finder.rows_in(other_members, path=(), inherited={}))
        if has_more_rows:
            return None
        columns[LIST_NAME] = [list_name] * len(rows)
    row_numbers = range(1, len(rows) + 1)
    return Table(columns, row_numbers, finder.heading, undecoded)


def _columns_with_values(rows: Sequence[object], keys: Sequence[str]) -> dict[str, list[Any]]:
    """Return a column for each of `keys` for which some row has a value.

    Each row is a struct whose attribute `field_<n>` holds the value of `keys[n]`, or None if it lacks that key.
    """
    columns = {key: list(map(attrgetter(f"field_{index}"), rows)) for index, key in enumerate(keys)}
    return {key: values for key, values in columns.items() if any(value is not None for value in values)}


@lru_cache(maxsize=64)
def _single_list_decoder(keys: tuple[str, ...], undecoded: frozenset[str], *, lines: bool) -> msgspec.json.Decoder[Any]:
    """Return a JSON decoder for one row if `lines` is set, or else for a list of rows, alone or inside an object.

    A row becomes a struct whose attribute `field_<n>` holds the value of `keys[n]`, or None if it lacks that key.
    The values of the keys in `undecoded` stay JSON text (`Raw`).
    """
    key_by_attribute = {f"field_{index}": key for index, key in enumerate(keys)}
    fields = [(name, Raw if key in undecoded else Any, None) for name, key in key_by_attribute.items()]
    row: Any = msgspec.defstruct("Row", fields, rename=key_by_attribute, gc=False)
    # Beside the list of rows, the outermost object may have other objects and single values, such as settings.
    outer_member = list[row] | dict[str, Raw] | str | int | float | bool | None
    return msgspec.json.Decoder(row if lines else list[row] | dict[str, outer_member])


class _RowList(NamedTuple):
    """One list of rows in a file."""

    rows: list[_Row]
    shared: _Row
    """The fields that stand above the list, and so belong to each of its rows."""


def _as_table(lists: Sequence[_RowList], heading: Mapping[str, object]) -> Table:
    """Return the rows of all lists as columns, with each list's shared fields repeated on its rows."""
    all_keys = chain.from_iterable(chain(shared, *rows) for rows, shared in lists)
    columns: dict[str, list[Any]] = {key: [] for key in dict.fromkeys(all_keys)}
    for rows, shared in lists:
        for key, values in columns.items():
            # This is `row.get(key, shared.get(key))` for each row, without a loop in Python.
            values += map(dict.get, rows, repeat(key), repeat(shared.get(key)))
    row_count = sum(len(rows) for rows, _ in lists)
    return Table(columns, range(1, row_count + 1), heading)


class _RowFinder:
    """Searches JSON for rows, and collects in `heading` the single values that stand beside them."""

    def __init__(self, is_row: RowTest, keys: Collection[str] | None) -> None:
        self._is_row = is_row
        self.row_type: Any = _Row if keys is None else _row_with(frozenset(keys))
        self._decode = msgspec.json.Decoder(self.row_type).decode
        self.heading: dict[str, object] = {}
        """The texts and numbers found outside the rows, which describe the whole file, by their dotted keys."""

    def rows_in(self, node: dict[str, Raw] | list[Raw], path: tuple[str, ...], inherited: _Row) -> Iterator[_RowList]:
        """Yield the lists of rows in `node`, searching its members if it is not such a list itself.

        `path` has the keys that lead to `node`, with "" for each step into a list. `inherited` has the fields of the
        objects around it, which its rows share.
        """
        if len(path) > _DEEPEST:
            return
        if rows := self._as_rows(node) or self._as_columns(node):
            list_name = "/".join(filter(None, path))
            yield _RowList(rows, shared={**inherited, LIST_NAME: list_name} if path else {})
        elif isinstance(node, dict):
            yield from self._in_members(node, path, inherited)
        elif node and _is_container(node[0]):
            for item in filter(_is_container, node):
                parent_fields = self._decode(item) if _is_object(item) else {}  # An image may enclose its examples.
                yield from self.rows_in(_members_of(item), (*path, ""), inherited | parent_fields)

    def _in_members(self, members: Mapping[str, Raw], path: tuple[str, ...], inherited: _Row) -> Iterator[_RowList]:
        """Yield the lists of rows that are nested anywhere in one JSON object, whose keys and values are `members`.

        `path` has the keys that lead to the object, with "" for each step into a list. `inherited` has fields that
        its rows share, as the rows in `{"image": "a.jpg", "objects": [...]}` share their image.
        """
        for key, member in members.items():
            row_lists = []
            if _is_container(member):
                # In the example, `objects` is itself among the inherited fields, and must not be copied to each row.
                shared = {name: value for name, value in inherited.items() if name != key}
                row_lists = list(self.rows_in(_members_of(member), (*path, key), shared))
            if not row_lists:
                self._add_to_heading(member, (*path, key))
            yield from row_lists

    def _add_to_heading(self, member: Raw, path: tuple[str, ...]) -> None:
        """Keep the texts and numbers in a value without rows, such as an overall accuracy, under their dotted keys.

        A value inside a list does not describe the whole file, and a very large one is not worth decoding.
        """
        is_inside_list = "" in path[:-1]  # `path` has the keys that lead to the value, and "" for a step into a list.
        if not is_inside_list and len(member) <= _LARGEST_HEADING_BYTES:
            self.heading |= _single_values(msgspec.json.decode(member), name=".".join(path), depth=_DEEPEST)

    def _as_rows(self, node: dict[str, Raw] | list[Raw]) -> list[_Row]:
        """Return the rows if `node` is a list of rows, or an object whose values are rows. Otherwise return none.

        The rows of an object get their key as a further field. A list counts only if it starts with an object.
        """
        if isinstance(node, list):
            try:
                rows = list(map(self._decode, node))
            except msgspec.ValidationError:  # Some items are not objects.
                if not _is_object(node[0]):
                    return []
                rows = [self._decode(item) for item in node if _is_object(item)]
            return rows if any(map(self._is_row, rows)) else []
        keyed = {key: self._decode(member) for key, member in node.items() if _is_object(member)}
        row_count = sum(map(self._is_row, keyed.values()))
        are_mostly_rows = row_count >= 2 and row_count > len(node) / 2
        if not are_mostly_rows:
            return []
        return [row | {ROW_KEY: key} for key, row in keyed.items()]

    def _as_columns(self, node: dict[str, Raw] | list[Raw]) -> list[_Row]:
        """Return the rows of an object that has a list for each field, as in `{"gt": [...], "pred": [...]}`.

        The fields are the lists of the most common length. There must be at least two, and none may be of objects.
        """
        if isinstance(node, list) or not self._is_row(node):
            return []
        columns = {key: msgspec.json.decode(member) for key, member in node.items() if _starts_with(member, "[")}
        lengths = Counter(len(values) for values in columns.values() if len(values) > 4)  # Four would be one box.
        if not lengths:
            return []
        [(row_count, _)] = lengths.most_common(1)
        columns = {key: values for key, values in columns.items() if len(values) == row_count}
        has_list_of_objects = any(isinstance(values[0], dict) for values in columns.values())
        if len(columns) < 2 or not self._is_row(columns) or has_list_of_objects:
            return []
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


@lru_cache(maxsize=64)
def _row_with(keys: frozenset[str]) -> Any:
    """Return a type for which the decoder skips the values of all other keys."""
    return TypedDict("Row", dict.fromkeys(keys, Any), total=False)  # type: ignore[operator]


def _members_of(container: Raw) -> dict[str, Raw] | list[Raw]:
    """Split an object or a list into its members, without decoding them."""
    return msgspec.json.decode(container, type=dict[str, Raw] if _is_object(container) else list[Raw])


def _starts_with(value: Raw, character: str) -> bool:
    return memoryview(value)[0] == ord(character)


def _is_object(value: Raw) -> bool:
    return _starts_with(value, "{")


def _is_container(value: Raw) -> bool:
    return _is_object(value) or _starts_with(value, "[")


def _single_values(value: object, name: str, depth: int) -> dict[str, object]:
    """Return the texts and numbers in `value` under dotted names, down to `depth` levels of objects.

    Lists are skipped, and so are objects with more than `_MOST_HEADING_VALUES` members.
    """
    if isinstance(value, str | int | float):
        return {name: value}
    values: dict[str, object] = {}
    if isinstance(value, dict) and depth and len(value) <= _MOST_HEADING_VALUES:
        for key, member in value.items():
            values |= _single_values(member, f"{name}.{key}", depth - 1)
    return values
