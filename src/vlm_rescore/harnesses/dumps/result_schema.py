"""The schema of a result: the one that discovery inferred, or one that follows the user's choice of columns."""

from __future__ import annotations

from collections.abc import Mapping

from vlm_rescore.core.errors import Refusal
from vlm_rescore.harnesses.dumps import truth_files
from vlm_rescore.harnesses.dumps.recognition import read_schema
from vlm_rescore.harnesses.dumps.target_kinds import with_kind_of_truth_files, with_kind_of_whole_file
from vlm_rescore.runs import pins
from vlm_rescore.runs.dump_schema import DumpSchema
from vlm_rescore.runs.results import ResultFiles
from vlm_rescore.storage.location import File


def schema_of(result: ResultFiles, *, as_spans: bool = False) -> DumpSchema:
    """Return which field of a result's dump has each role, such as ground truth or answer.

    The schema from when the dump was found is reused. The file is read again if there is none, if the user passed
    `--column`, or if `as_spans` asks for pairs of numbers to be read as time spans.
    """
    if result.schema and "columns" not in result.chosen and not as_spans:
        return result.schema
    file, chosen = result.predictions[0], chosen_columns(result)
    if chosen and result.truth:
        return _schema_beside_truth_file(file, chosen, as_spans=as_spans)
    return read_schema(file, chosen, as_spans=as_spans)[0]


def _schema_beside_truth_file(file: File, chosen: Mapping[str, str], *, as_spans: bool) -> DumpSchema:
    """Return the schema of a dump that has a separate ground-truth file. `chosen` has the fields that the user named.

    If the dump is refused with those fields, it is read again without the ones that refer to the ground-truth file.
    """
    fields_of_dump = read_schema(file, chosen={})[0].field_names
    try:
        return read_schema(file, chosen, as_spans=as_spans)[0]
    except Refusal:
        in_truth_file = truth_files.columns_of_truth_file(chosen, fields_of_dump)
    in_dump = {column: field for column, field in chosen.items() if column not in in_truth_file}
    return read_schema(file, in_dump, as_spans=as_spans)[0]


def whole_schema_of(result: ResultFiles) -> DumpSchema:
    """Return the schema of a file that a user names, taking its kind of target from all rows of the ground truth.

    If the file has no ground truth of its own, its separate ground-truth files are read.
    """
    schema = with_kind_of_whole_file(schema_of(result), result.predictions[0])
    tables = [] if schema.has("ground truth") else truth_files.truth_tables(result)
    truth_schemas = []
    for file in tables:
        of_first_rows, _ = read_schema(file, chosen={})
        truth_schemas.append(with_kind_of_whole_file(of_first_rows, file))
    return with_kind_of_truth_files(schema, truth_schemas)


def chosen_columns(result: ResultFiles) -> Mapping[str, str]:
    """Return the field that the user named for each role, with `--column` or else in a pin (a saved setting)."""
    pinned = next((entry.columns for entry in pins.entries_for(result) if entry.columns), {})
    given = result.chosen.get("columns")
    return {**pinned, **given} if isinstance(given, dict) else pinned
