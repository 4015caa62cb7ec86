"""Listing the fields of a dump, nested ones included, each with its values in a few rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vlm_rescore.datasets.true_shapes import box_in_text, number_lists
from vlm_rescore.grounding import syntax
from vlm_rescore.grounding.answers import final_part
from vlm_rescore.grounding.syntax import POINT_SYNTAXES
from vlm_rescore.harnesses.dumps.field_names import BOX, GENERIC, PARTS, TRUE, words_of
from vlm_rescore.runs.dump_schema import EACH, FieldPath
from vlm_rescore.storage.user_tables.table import plain

SAMPLE_ROWS = 24
_DEEPEST = 8
_EMPTY: tuple[object, ...] = (None, "", [], {})
_TWO_DIGITS = re.compile(r"[0-9][^0-9]*+[0-9]")
_IMAGE_FILE = re.compile(r"(?i).*\.(?:jpe?g|png|webp|bmp)")
_VIDEO_FILES = (".mp4", ".mkv", ".avi", ".webm", ".mov")

Columns = Mapping[str, Sequence[Any]]


@dataclass(frozen=True, eq=False)
class FieldSample:
    """One field of a dump, with its values in the sampled rows."""

    name: str
    paths: tuple[FieldPath, ...]
    """The way from a row to its value, or one for each number of a box that is spread over several fields."""
    values: Sequence[Any]

    @cached_property
    def words(self) -> frozenset[str]:
        """The words of its name, in lower case."""
        return words_of(self.name)

    def has_word_in(self, words: frozenset[str]) -> bool:
        """Return whether its name contains any of `words`."""
        return not self.words.isdisjoint(words)

    @cached_property
    def last_name(self) -> str:
        """The part of its name after the last dot."""
        return plain(self.name).rpartition(".")[2]

    @property
    def is_nested(self) -> bool:
        return len(self.paths[0]) > 1

    @cached_property
    def filled(self) -> list[Any]:
        """The values that are neither null nor empty."""
        return [value for value in self.values if value not in _EMPTY]

    @cached_property
    def distinct(self) -> int:
        """The number of different values that are not empty."""
        return len(set(map(repr, self.filled)))

    @property
    def is_constant(self) -> bool:
        """Whether it has values, and all that are not empty are equal."""
        return bool(self.filled) and all(value == self.filled[0] for value in self.filled)

    @cached_property
    def is_scalar(self) -> bool:
        return bool(self.filled) and all(isinstance(value, (str, int, float)) for value in self.filled)

    @cached_property
    def texts(self) -> list[str]:
        """The values that are text. Of a list of texts, the first is taken."""
        firsts = (value[0] if isinstance(value, list) else value for value in self.filled)
        return [value for value in firsts if isinstance(value, str)]

    @cached_property
    def numbers(self) -> int:
        """The median count of numbers in a value. A value that holds anything but numbers counts as 0."""
        counts = sorted(sum(map(len, lists)) if lists else 0 for lists in map(number_lists, self.filled))
        return counts[len(counts) // 2] if counts else 0

    @cached_property
    def has_several_items(self) -> bool:
        """Whether any value is a list of several texts or of several lists."""
        if len(self.paths) != 1:  # The field is joined from separate coordinates, so its lists are not the dump's own.
            return False
        lists = (value for value in self.filled if isinstance(value, list) and len(value) > 1)
        return any(isinstance(value[0], str | list) for value in lists)

    @cached_property
    def share_with_coordinates(self) -> float:
        """The share of its values that hold a point or a box anywhere, even inside the model's reasoning."""
        if self.numbers > 1:  # The field is numeric, and a typical value has enough numbers for a point.
            return len(self.filled) / len(self.values)
        if self.numbers == 1 or self.holds_image_names:  # Digits in an image's name are not coordinates.
            return 0.0
        return sum(map(_has_coordinates, self.texts)) / max(1, len(self.filled))

    @cached_property
    def has_any_coordinates(self) -> bool:
        """Whether any value holds a point or a box. Unlike `share_with_coordinates`, this stops at the first."""
        if self.numbers > 1:  # The field is numeric, and a typical value has enough numbers for a point.
            return True
        if self.numbers == 1 or self.holds_image_names:  # Digits in an image's name are not coordinates.
            return False
        return any(map(_has_coordinates, self.texts))

    @cached_property
    def holds_boxes(self) -> bool:
        """Whether most values are boxes or lists of boxes, as numbers or as text."""
        is_mostly_null = 2 * sum(value is None for value in self.values) > len(self.values)
        if is_mostly_null and not self.has_word_in(TRUE):  # Such a field counts only if it is named as ground truth.
            return False
        numbers_per_value = self.numbers
        if numbers_per_value > 5:
            # Not every long list is a polygon or a list of boxes. The field must be named as boxes and hold lists of
            # four numbers, or have only general words in its name, such as `gt` or `list`.
            are_boxes = self.has_word_in(BOX) and set(map(len, number_lists(self.filled) or [])) == {4}
            return are_boxes or self.words <= GENERIC
        if numbers_per_value:
            return numbers_per_value in (4, 5)  # A fifth number may be an angle or a confidence.
        if self.share_with_coordinates <= 0.5:
            return False
        # Only the last 10,000 characters of each text are searched.
        texts_with_box = sum(bool(box_in_text(text[-10_000:])) for text in self.texts)
        return 2 * texts_with_box > len(self.filled)

    @cached_property
    def holds_points(self) -> bool:
        """Whether its values are pairs of numbers, or texts that answer with a point more often than with a box."""
        if not self.texts:
            return self.numbers == 2
        shapes = filter(None, (syntax.first_point_or_box(final_part(text)) for text in self.texts))
        are_points = [name in POINT_SYNTAXES for _, name in shapes]
        return 2 * sum(are_points) > len(are_points)

    @cached_property
    def holds_image_names(self) -> bool:
        return bool(self.texts) and all(_IMAGE_FILE.fullmatch(text[-1000:]) for text in self.texts)

    @property
    def holds_video_names(self) -> bool:
        return bool(self.texts) and all(text.lower().endswith(_VIDEO_FILES) for text in self.texts)

    @property
    def holds_prose(self) -> bool:
        """Whether most values are text of several words."""
        return not self.numbers and 2 * sum(" " in text for text in self.texts) > len(self.filled)


def _has_coordinates(text: str) -> bool:
    end = text[-10_000:]
    return bool(_TWO_DIGITS.search(end) and syntax.first_point_or_box(end))


def field_samples(columns: Columns) -> list[FieldSample]:
    """Return every field of a table, nested ones included, with its values in an evenly spaced sample of the rows."""
    row_count = len(next(iter(columns.values()), ()))
    stride = max(1, row_count // SAMPLE_ROWS)
    columns = {key: values[::stride][:SAMPLE_ROWS] for key, values in columns.items()}
    fields = []
    for key, values in columns.items():
        for path in _paths_in(values, (key,)):
            sample = values_at(columns, (path,))
            # A list that never has several items is named by its one position: `steps.0.box` in place of `steps.*.box`.
            is_one_item = not any(isinstance(value, list) and len(value) > 1 for value in values)
            name = ".".join("0" if step == EACH and is_one_item else str(step) for step in path)
            fields.append(FieldSample(name, (path,), sample))
    return _join_coordinate_fields(fields, columns)


def values_at(columns: Columns, paths: Sequence[FieldPath]) -> Sequence[Any]:
    """Return a field's value in each row. For several paths that is a list of their values, or None if one is null."""
    if len(paths) > 1:
        parts = zip(*(values_at(columns, (path,)) for path in paths), strict=True)
        return [None if None in values else _as_one_value(values) for values in parts]
    key, *rest = paths[0]
    if key not in columns:
        return [None] * len(next(iter(columns.values()), ()))
    values = [_value_at(value, rest) for value in columns[str(key)]] if rest else columns[str(key)]
    return without_lists_of_one_text(values)


def without_lists_of_one_text(values: Sequence[Any]) -> Sequence[Any]:
    """Return the values with each `["text"]` replaced by `"text"`. Batched generation saves a reply in that way."""
    types = set(map(type, values))
    has_no_single_item_list = list not in types or (types == {list} and 1 not in set(map(len, values)))
    if has_no_single_item_list:
        return values
    return [
        value[0] if type(value) is list and len(value) == 1 and type(value[0]) is str else value for value in values
    ]


def _as_one_value(parts: Sequence[Any]) -> list[Any]:
    """Combine a row's separate coordinates into one box, or into several boxes if each coordinate is a list."""
    if all(isinstance(part, list) for part in parts):
        return list(map(list, zip(*parts, strict=False)))
    return list(map(_with_decimal_point, parts))


def _with_decimal_point(number: Any) -> Any:
    return number.replace(",", ".") if isinstance(number, str) else number


def _value_at(value: Any, path: Sequence[str | int]) -> Any:
    """Return what `path` leads to inside one value, or None if it leads nowhere.

    A step is a key, a list index or `EACH`. `EACH` follows the rest of the path in every item of a list, and gives the
    list of what it finds, or the value itself if there is just one.
    """
    for depth, step in enumerate(path):
        if step == EACH:
            items = [_value_at(item, path[depth + 1 :]) for item in (value if isinstance(value, list) else [value])]
            return items[0] if len(items) == 1 else items
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _paths_in(values: Sequence[Any], path: FieldPath) -> Iterator[FieldPath]:
    """Yield the path of each field nested in `values`, which are the rows' values at `path`.

    A key is a field if at least 30% of the objects have it. `path` itself is a field if it has no such key, as when the
    keys vary by row, or if some rows hold text there.
    """
    if {list, dict}.isdisjoint(map(type, values)):
        yield path
        return
    # The first 8 objects of each list are sampled.
    in_lists = [item for value in values if isinstance(value, list) for item in value[:8] if isinstance(item, dict)]
    objects = in_lists or [value for value in values if isinstance(value, dict)]
    path_to_objects = (*path, EACH) if in_lists else path
    key_counts = Counter(key for value in objects for key in value)
    common_keys = [key for key, times in key_counts.items() if times >= 0.3 * len(objects) and len(path) < _DEEPEST]
    if not common_keys or any(isinstance(value, str) for value in values):
        yield path
    for key in common_keys:
        yield from _paths_in([value.get(key) for value in objects], (*path_to_objects, key))


def _join_coordinate_fields(fields: list[FieldSample], columns: Columns) -> list[FieldSample]:
    """Return the fields with separate coordinates joined: `gt_x1` to `gt_y2` become one field, `gt_xyxy`."""
    unassigned = {plain(field.name): field for field in fields}
    words = {word for name in unassigned for word in re.split("[._]", name)}
    joined = []
    for order, spellings in PARTS.items():  # such as "xyxy", with "x1 y1 x2 y2" and "left top right bottom"
        for parts in map(str.split, spellings):
            first_word = parts[0].partition("_")[0]
            if first_word not in words:  # No name can match, so the pattern need not be compiled.
                continue
            # Find each field for the first coordinate, and then look for the others with the same prefix and suffix.
            first_part = re.compile(rf"(.*[._]|){parts[0]}([._].*|)")
            for match in filter(None, map(first_part.fullmatch, list(unassigned))):
                prefix, suffix = match.groups()
                names = [prefix + part + suffix for part in parts]
                is_bare = not prefix and not suffix
                may_be_image_size = is_bare and "height" in parts  # A plain `width` and `height` may be the image's.
                if all(name in unassigned for name in names) and not may_be_image_size:
                    paths = tuple(unassigned.pop(name).paths[0] for name in names)
                    name = f"box_{order}" if is_bare and len(parts) == 4 else prefix + order + suffix
                    joined.append(FieldSample(name, paths, values_at(columns, paths)))
    parts_paths = {path for field in joined for path in field.paths}
    return [field for field in fields if field.paths[0] not in parts_paths] + joined
