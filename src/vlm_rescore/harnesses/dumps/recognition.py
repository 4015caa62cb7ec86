"""Recognizing dumps among the other files of a tree, by the schema of their first rows."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache

from msgspec import Struct

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Failure, NotFound, Refusal, Skipped
from vlm_rescore.harnesses.dumps import field_names as names
from vlm_rescore.harnesses.dumps.field_samples import field_samples, values_at
from vlm_rescore.harnesses.dumps.inference import infer_schema
from vlm_rescore.harnesses.dumps.span_fields import share_with_spans
from vlm_rescore.harnesses.dumps.target_kinds import with_kind_of_whole_file
from vlm_rescore.runs.configs import CONFIG_FILES
from vlm_rescore.runs.dump_schema import DumpSchema, Role
from vlm_rescore.runs.pins import PIN_FILE
from vlm_rescore.runs.transforms import TRANSFORM_FILE
from vlm_rescore.storage.location import File
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.user_tables.reading import LARGEST_WORKBOOK_BYTES, may_be_a_table, read_first_rows
from vlm_rescore.storage.user_tables.table import RowTest, Table, plain

OUR_FILES = ("metrics_", ".", PIN_FILE, TRANSFORM_FILE, *CONFIG_FILES)
_NEVER_A_DUMP = re.compile(
    r"(?:tokenizer|vocab|added_tokens|special_tokens_map|trainer_state|chat_template|metrics|metadata-.*|.*config|.*\.index)\.json"
    r"|results\+rank.*|\d{8}_\d{6}_(?:samples_.*|results\.json)|~\$.*"  # the harnesses' own, and a spreadsheet's lock
)
_OF_VLMEVALKIT = re.compile("_(RefCOCO|ScreenSpot)")
_SHORT_HEAD_BYTES, _LONG_HEAD_BYTES = 2**15, 2**20
"""How much of a file is read. The larger amount is read only if the smaller holds too few rows or no answer."""
_FEWEST_ROWS = 8
_LEAST_SHARE_WITH_COORDINATES = 0.3
_LARGEST_SEARCHED_BYTES = 64 * 2**20
_KEY = re.compile(rb'"([A-Za-z][\w .-]{1,40})"\s*:')
EXAMPLE_ROLES: tuple[Role, ...] = ("image", "expression", "ground truth", "id")


class FirstRows(Struct, frozen=True, array_like=True):
    """What the first rows of a file show. The store's cache keeps this until the file changes."""

    schema: DumpSchema | None = None
    """None if the file seems to be a dump but cannot be read. Scoring it will report the reason."""
    first_examples: int = 0
    """A hash of the first few examples, or 0 if the rows do not identify their examples."""
    evaluation: tuple[str, ...] = ()
    """The top-level values that identify the evaluation, such as `model=qwen` or `step=100`."""

    @property
    def is_a_dump(self) -> bool:
        """Whether the file holds answers. Otherwise it holds only ground truth."""
        return self.schema is None or self.schema.has_answers


@lru_cache(maxsize=1024)
def may_be_a_dump(name: str) -> bool:
    """Return whether a file with this name is worth opening to see if it is a dump."""
    return may_be_a_table(name) and not name.startswith(OUR_FILES) and not _NEVER_A_DUMP.fullmatch(name)


def first_rows_key(chosen: Mapping[str, str]) -> str:
    """Return the name under which a file's `FirstRows` is cached, given the columns that a pin chooses."""
    return f"first rows {sorted(chosen.items())}"


def recognize(file: File, memory: Memory, chosen: Mapping[str, str]) -> FirstRows | None:
    """Return what a file's first rows show, or None if it holds neither answers nor ground truth.

    This raises only if the storage fails. `chosen` holds the fields that the user has named in a pin (a saved setting),
    by what they hold. `memory` caches the answer until the file changes.
    """
    return memory.recall(first_rows_key(chosen), [file], FirstRows | None, lambda: _recognize(file, chosen))


def read_schema(file: File, chosen: Mapping[str, str], *, as_spans: bool = False) -> tuple[DumpSchema, Table]:
    """Return a file's schema, and the rows that it was inferred from.

    A short start of the file usually suffices. Otherwise a longer start is read and, as a last resort, the whole file.
    `chosen` holds the fields that the user named, by what they hold. `as_spans` reads pairs of numbers as time spans,
    and not as points.
    """
    if file.name.lower().endswith(".xlsx") and file.size > LARGEST_WORKBOOK_BYTES:
        detail = f"it has {file.size:,} bytes, and the limit for a workbook is {LARGEST_WORKBOOK_BYTES:,}"
        raise Skipped(Cause.FILE_TOO_LARGE, file, detail, "If it holds a model's answers, save it as CSV.")
    # In a CSV file or a workbook, the header is found by these names. In JSON, the rows are found by these tests.
    column_names = names.HEADERS | {plain(field).rpartition(".")[2] for field in chosen.values()}
    row_tests = _row_tests({part for field in chosen.values() for part in field.split(".")})

    def schema_of(rows: Table) -> DumpSchema:
        return infer_schema(rows.columns, chosen, file, as_spans=as_spans)

    table = read_first_rows(file, _SHORT_HEAD_BYTES, column_names, row_tests)
    # A workbook or a Parquet file gives the same rows whatever length is asked for.
    if file.size <= _SHORT_HEAD_BYTES or not _is_text(file):
        return schema_of(table), table

    # Read more if there are too few rows for a schema, or if a column is named like an answer but shows none yet.
    schema = schema_of(table) if len(table.lines) >= _FEWEST_ROWS else None
    if schema is None or (not schema.has_answers and _has_an_answer_key(table.columns)):
        table = read_first_rows(file, _LONG_HEAD_BYTES, column_names, row_tests)
        if file.size <= _LONG_HEAD_BYTES:
            return schema_of(table), table
        # If the rows have not begun yet, the chosen fields are left out, as they would be refused as missing.
        schema = infer_schema(table.columns, chosen if table.lines else {}, file, as_spans=as_spans)

    has_answers_or_truth = schema.has_answers or schema.has("ground truth")
    if has_answers_or_truth or not _may_have_rows_later(file):
        return schema, table
    table = read_first_rows(file, file.size, column_names, row_tests)
    return schema_of(table), table


def _recognize(file: File, chosen: Mapping[str, str]) -> FirstRows | None:
    """Return what a file's first rows show, or None if it holds neither answers nor ground truth.

    An empty `FirstRows()` stands for a file that seems to be a dump but cannot be read. Scoring it will report why.
    """
    try:
        schema, table = read_schema(file, chosen)
    except (Failure, NotFound):  # These are faults of the storage, and say nothing about what the file holds.
        raise
    except Refusal as refusal:
        is_likely = refusal.cause == Cause.FILE_TOO_LARGE or _has_the_keys_of_a_dump(file.head(_SHORT_HEAD_BYTES))
        return FirstRows() if is_likely else None
    if not schema.has_answers and len(table.lines) < 2 and _has_the_keys_of_a_dump(file.head(_SHORT_HEAD_BYTES)):
        return FirstRows()  # It is a dump that is garbled from its first row on.
    if not (schema.has_answers or schema.has("ground truth")) or _is_derived_table(schema, file):
        return None
    if not chosen and _is_question_answering(schema, table):
        return None
    # A hash of the first three examples shows which files start with the same ones.
    fields = filter(None, map(schema.get, EXAMPLE_ROLES))
    examples = [values_at(table.columns, field.paths)[:3] for field in fields]
    return FirstRows(
        schema=with_kind_of_whole_file(schema, file),
        first_examples=zlib.crc32(ascii(examples).encode()) if examples else 0,
        evaluation=_evaluation_settings(table.heading),
    )


def _evaluation_settings(top_level_values: Mapping[str, object]) -> tuple[str, ...]:
    """Return, as `key=value`, the values beside a file's rows that identify its evaluation, such as `model_name=qwen`.

    A key qualifies if it consists of words such as `model`, `step` or `prompt`, apart from fillers such as `name`.
    The seed and the run are left out, since the shards of one evaluation may differ in them.
    """
    identifying_words = names.EVALUATION - {"seed", "run"}
    settings = []
    for key in sorted(top_level_values):
        innermost_key = key.rpartition(".")[2]
        words = names.words_of(innermost_key) - names.EVALUATION_FILLERS
        if words and words <= identifying_words:
            settings.append(f"{key}={top_level_values[key]}")
    return tuple(settings)


def _is_question_answering(schema: DumpSchema, table: Table) -> bool:
    """Return whether a file looks like VQA answers: few of its answers hold coordinates or time spans.

    A file with ground truth, parsed predictions or rows from ScreenSpot is about grounding, whatever its answers hold.
    """
    answer = schema.get("answer")
    is_from_screenspot = bool(schema.screens)
    if answer is None or schema.has("ground truth", "prediction") or is_from_screenspot:
        return False
    answers = next(field for field in field_samples(table.columns) if field.paths == answer.paths)
    return max(answers.share_with_coordinates, share_with_spans(answers)) < _LEAST_SHARE_WITH_COORDINATES


def _row_tests(chosen_keys: Collection[str]) -> list[RowTest]:
    """Return tests of whether a JSON object with some keys is a row. The most reliable test comes first.

    `chosen_keys` are the keys in the field names that the user gave.
    """

    def has_a_chosen_key(keys: Collection[str]) -> bool:
        return any(key in chosen_keys for key in keys)

    return [
        lambda keys: _has_a_truth_key(keys) and (_has_an_answer_key(keys) or has_a_chosen_key(keys)),
        *([has_a_chosen_key] if chosen_keys else []),
        _has_a_truth_key,
        _has_an_answer_key,
        bool,  # Any object that has a key will do.
    ]


def _has_a_truth_key(keys: Collection[str]) -> bool:
    """Return whether any key is named like a ground-truth field, and not like a model's output."""
    # `bottom` stands for a box that has a key for each edge. The three words after it name time spans.
    truth_words = names.MAYBE_TRUE | names.BOX | {"bottom", "targets", "relevant", "timestamps"}
    output_words = names.MODEL | {"correct"}  # `correct` also names a per-row score.
    return any(words & truth_words and not words & output_words for words in map(names.words_of, keys))


def _has_an_answer_key(keys: Collection[str]) -> bool:
    return any(names.words_of(key) & (names.MODEL | {"answer"}) for key in keys)


def _has_the_keys_of_a_dump(data: bytes) -> bool:
    """Return whether keys for an answer and for a box each occur several times in some JSON text."""
    keys = {key.decode() for key, times in Counter(_KEY.findall(data)).items() if times > 2}
    return _has_an_answer_key(keys) and any(names.words_of(key) & (names.TRUE | names.BOX) for key in keys)


def _is_text(file: File) -> bool:
    return not file.name.lower().endswith((".xlsx", ".parquet"))


def _may_have_rows_later(file: File) -> bool:
    """Return whether a JSON object has the keys of a dump anywhere. Only the ends of a huge file are searched."""
    if not file.name.lower().endswith(".json") or not file.head(100).lstrip().startswith(b"{"):
        return False
    return _has_the_keys_of_a_dump(file.read() if file.size <= _LARGEST_SEARCHED_BYTES else file.ends())


def _is_derived_table(schema: DumpSchema, file: File) -> bool:
    """Return whether the file only repeats a result: one of our own tables, or VLMEvalKit's copy of its answers."""
    fields = set(schema.field_names)
    is_ours = "score_id" in fields or fields >= {"old_hit", "reason"}
    return is_ours or (fields >= {"index", "question", "prediction"} and bool(_OF_VLMEVALKIT.search(file.name)))
