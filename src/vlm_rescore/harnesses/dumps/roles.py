"""Keeping track of which field of a dump has which role, while its schema is inferred."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.words import abbreviate
from vlm_rescore.grounding.boxes import EDGES
from vlm_rescore.harnesses.dumps import field_names as names
from vlm_rescore.harnesses.dumps.field_samples import Columns, FieldSample, values_at
from vlm_rescore.runs.dump_schema import EACH, DumpField, FieldPath, Role
from vlm_rescore.storage.location import File
from vlm_rescore.storage.user_tables.table import LIST_NAME, ROW_KEY, plain


class Roles:
    """The fields that have been assigned a role so far. It starts with those that the user chose."""

    def __init__(self, fields: list[FieldSample], columns: Columns, chosen: Mapping[str, str], file: File) -> None:
        self._all, self._columns, self._file = fields, columns, file
        self.fields: dict[Role, FieldSample] = {}
        self.ties: dict[Role, list[FieldSample]] = {}
        """The equally likely fields for each role that could not be given to a single one."""
        self.chosen: dict[Role, str] = {}
        """The user's name for each role that they chose a field for, such as `box_xywh`."""
        self.evaluation = [self._field("evaluation", chosen["evaluation"])] if "evaluation" in chosen else []
        """The field that the user chose to tell evaluations apart, if any."""
        self._assign_chosen(chosen)

    def _assign_chosen(self, chosen: Mapping[str, str]) -> None:
        """Assign the fields that the user named. `chosen` maps each NAME of `--column NAME=FIELD` to its FIELD."""
        # The ground-truth box may have a field for each edge. An edge that is not chosen is in the field of its name.
        if any(edge in chosen for edge in EDGES):
            paths = tuple(self._field(edge, chosen.get(edge, edge)).paths[0] for edge in EDGES)
            self.fields["ground truth"] = FieldSample("box_xyxy", paths, values_at(self._columns, paths))
        for column, wanted in chosen.items():
            if column not in ("evaluation", *EDGES):
                role = self._role_of(column)
                self.fields[role], self.chosen[role] = self._field(column, wanted), column
        # The field that the user calls the model's output may hold numbers that a script has already parsed.
        if "answer" in self.chosen and is_parsed(self.fields["answer"]) and "prediction" not in self.chosen:
            self.fields["prediction"], self.chosen["prediction"] = self.fields.pop("answer"), self.chosen.pop("answer")

    def get(self, role: Role) -> FieldSample | None:
        return self.fields.get(role)

    def unassigned(self) -> list[FieldSample]:
        """Return the file's own fields that have no role yet, and are not among several equal candidates for one."""
        taken = {field.paths for field in (*self.fields.values(), *self.evaluation)}
        taken |= {field.paths for tied in self.ties.values() for field in tied}
        return [field for field in self._all if field.paths not in taken and field.name != ROW_KEY]

    def assign(self, role: Role, candidates: Sequence[FieldSample]) -> None:
        """Give a role to its only candidate, or record a tie between several. A role that has a field keeps it."""
        if role not in self.fields and len(candidates) == 1:
            self.fields[role] = candidates[0]
        elif role not in self.fields and candidates:
            self.ties[role] = list(candidates)

    def describe(self, role: Role) -> DumpField:
        """Return the schema's record of the field that has this role."""
        field = self.fields[role]
        return DumpField(
            field.name,
            field.paths,
            type=self._value_type(role),
            evidence=self._evidence(role),
            format=tuple(sorted(self._format_words(role))),
        )

    def _format_words(self, role: Role) -> Collection[str]:
        """Return the words that declare the order or the units of a field's numbers, such as `xywh` or `pixels`.

        They come from the user's NAME in `--column NAME=FIELD` if it has any, and otherwise from the field's own name.
        Only the user's name can declare units.
        """
        orders = names.ORDERS | {"hw", "wh"}  # of a box's coordinates, or of an image's height and width
        users_name = self.chosen.get(role, "")
        if declared_by_user := names.words_of(users_name) & (orders | names.UNITS):
            return declared_by_user
        return self.fields[role].words & (orders | {"shape"})  # A field named `shape` suggests the order `hw`.

    def _value_type(self, role: Role) -> Literal["text", "numbers", "samples"]:
        """Return what the role's field holds in each row: text, numbers, or a list of several sampled answers."""
        if role in ("answer", "prediction") and self._holds_samples(role):
            return "samples"
        if role == "ground truth":  # It may be saved as numbers or as text, so its content decides.
            return "numbers" if self.fields[role].numbers else "text"
        return "numbers" if role in ("prediction", "iou", "width", "height", "size", "duration") else "text"

    def _evidence(self, role: Role) -> Literal["name", "content", "name and content", "choice"]:
        """Return what showed that a field has this role."""
        field = self.fields[role]
        if self.chosen.get(role):
            return "choice"
        is_found_mainly_by_content = role in ("answer", "prediction", "ground truth", "correct", "iou")
        if is_found_mainly_by_content:
            has_telling_name = field.has_word_in(names.GENERIC | names.CORRECT | {"iou"})
            return "name and content" if has_telling_name else "content"
        is_key_of_row = field.name == ROW_KEY  # We add this column if the file maps keys to rows.
        return "name" if with_usual_name([field], role) or is_key_of_row else "content"

    def _holds_samples(self, role: Role) -> bool:
        """Return whether the role's field holds a list of several sampled answers to each example.

        `role` is "answer" for the model's text, or "prediction" for the coordinates that a script parsed from it.
        """
        field, prediction = self.fields[role], self.get("prediction")
        if not field.has_several_items:
            return False
        if role == "answer" and prediction is not None and not prediction.has_several_items:
            return False  # Several texts that lead to one prediction are the steps of a method.
        if field.has_word_in(names.SAMPLES):  # Its name says so, as `rollouts` does.
            return True
        if role == "prediction":
            return False  # Several predicted boxes may all belong to one answer.
        # Without such a name, texts count as samples only if the file has them in one list, equally long in every row.
        texts_per_row = {len(value) if isinstance(value, list) else 1 for value in field.filled}
        is_collected_from_objects = EACH in field.paths[0]  # as with `steps.*.text`
        return len(texts_per_row) == 1 and not is_collected_from_objects

    def _role_of(self, column: str) -> Role:
        """Return the role that a name in `--column NAME=FIELD` stands for, or refuse an unknown name."""
        role, *details = column.split("_")
        if role == "box" and set(details) <= names.ORDERS | names.UNITS:
            return "ground truth"
        if column not in names.COLUMNS:
            remedy = f"Use one of {', '.join([*names.COLUMNS, 'box_xyxy', 'box_xywh', *EDGES, 'evaluation'])}."
            raise Refusal(Cause.WRONG_COLUMNS, self._file, f"{column} is not a name that --column accepts", remedy)
        return names.COLUMNS[column]

    def _field(self, column: str, wanted: str) -> FieldSample:
        """Return the field that the user means by `wanted`, or refuse if no field or several fields match.

        The user gave `--column {column}={wanted}`. `wanted` may be only the end of a dotted name, such as `box` for
        `result.box`, and may give positions in lists, as in `steps.2.box`.
        """
        # A field has one path into the rows, or one for each coordinate if it is a box joined from several fields.
        # Such a coordinate can also be named by itself.
        paths_by_name: dict[str, tuple[FieldPath, ...]] = {
            ".".join(map(str, path)): (path,) for field in self._all for path in field.paths
        }
        paths_by_name |= {field.name: field.paths for field in self._all}
        matches = _matching_names(wanted, paths_by_name)
        distinct_paths = {paths_by_name[name] for name in matches}  # Several names may lead to the same field.
        if len(distinct_paths) != 1:
            detail = f"{len(distinct_paths)} fields are called {wanted}. Its fields are: {list_field_names(self._all)}"
            remedy = f"Name exactly one of them with --column {column}=FIELD"
            raise Refusal(Cause.WRONG_COLUMNS, self._file, detail, remedy)
        paths = tuple(_with_list_positions(path, wanted) for path in distinct_paths.pop())
        # The field keeps the user's name for it, with any list positions. A short name such as `box` is completed.
        full_name = matches[0]
        is_short_name = "." not in wanted and not wanted.endswith(full_name)
        return FieldSample(full_name if is_short_name else wanted, paths, values_at(self._columns, paths))


def _matching_names(wanted: str, field_names: Collection[str]) -> list[str]:
    """Return the dotted names that `wanted` may mean, ignoring case and positions in lists."""
    if wanted in field_names:
        return [wanted]
    # Positions become wildcards, so that `steps.2.box` matches `steps.*.box` and `steps.0.box`.
    pattern = plain(re.sub(r"\.(?:\d+|\*)(?=\.)", ".*", wanted))
    patterns = {name: plain(re.sub(r"\.0(?=\.)", ".*", name)) for name in field_names}
    if matches := [name for name in field_names if f".{patterns[name]}".endswith(f".{pattern}")]:
        return matches
    # A path may also start at the top of the file, above its rows.
    return [name for name in field_names if pattern.endswith(f".{patterns[name]}")]


def list_field_names(fields: Sequence[FieldSample | str]) -> str:
    """Return the fields' names as text for a message, without the columns that we added."""
    listed = [field if isinstance(field, str) else field.name for field in fields]
    return abbreviate([name for name in listed if name not in (LIST_NAME, ROW_KEY)], 30)


def _with_list_positions(path: FieldPath, wanted: str) -> FieldPath:
    """Return `path` with each wildcard replaced by the list position in `wanted`, such as the 2 of `steps.2.box`."""
    if EACH not in path:
        return path
    wildcard_indices = [index for index, step in enumerate(path) if step == EACH]
    # `wanted` may start at the top of the file, above its rows, so only its last positions belong to `path`.
    positions = re.findall(r"\.(\d+|\*)(?=\.)", wanted)[-len(wildcard_indices) :]
    steps = list(path)
    for index, position in zip(wildcard_indices, positions, strict=False):
        if position != EACH:
            steps[index] = int(position)
    return tuple(steps)


def is_parsed(field: FieldSample) -> bool:
    """Return whether a field holds numbers that a script parsed, and not model text that consists of numbers."""
    return field.numbers > 1 and (not field.texts or not field.has_word_in(names.TEXT) or field.has_word_in(names.BOX))


def with_usual_name(fields: Sequence[FieldSample], role: Role) -> list[FieldSample]:
    """Return the fields with the most preferred of the role's usual names. Top-level fields beat nested ones."""
    present = {field.last_name for field in fields}
    best_name = next((name for name in names.NAMES.get(role, "").split() if name in present), None)
    named = [field for field in fields if field.last_name == best_name]
    return [field for field in named if not field.is_nested] or named
