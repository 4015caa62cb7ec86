"""Find the ground truth for lmms-eval's log of OSWorld-G, which has the instructions but no targets or images."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl
from msgspec import structs

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Skipped
from vlm_rescore.datasets.example_rows import ExampleRows, Origins
from vlm_rescore.datasets.screenspot import instruction_hash
from vlm_rescore.harnesses.dumps.examples import example_rows
from vlm_rescore.harnesses.dumps.recognition import read_schema
from vlm_rescore.harnesses.dumps.rows import read_dump_rows
from vlm_rescore.harnesses.dumps.truth_files import truth_tables
from vlm_rescore.runs.results import ResultFiles

_REMEDY = "Put OSWorld-G.json in datasets/points/ of the dataset root. `score` takes it as --truth."


def osworld_example_rows(ids: pl.Series, instructions: pl.Series, origins: Origins, result: ResultFiles) -> ExampleRows:
    """Return the example for each instruction, from the ground truth file that has every one of them exactly once."""
    wanted, detail = list(map(instruction_hash, instructions)), "it has no ground truth"
    for file in truth_tables(result):
        schema, _ = read_schema(file, {})
        if not (schema.get("ground truth") and schema.get("expression")):
            continue
        truth = read_dump_rows([file], schema)
        hashes = pl.Series(map(instruction_hash, truth.values["expression"]), dtype=pl.Int64)
        row_by_hash = {hashes[row]: row for row in hashes.is_unique().arg_true()}
        if missing := [row for row, instruction in enumerate(wanted) if instruction not in row_by_hash]:
            first = instructions[missing[0]]
            detail = f"{file.name} lacks or repeats {len(missing):,} of its instructions, such as {first!r}"
            continue
        matched = truth.of_rows(np.array([row_by_hash[instruction] for instruction in wanted], np.intp))
        rows = example_rows(matched, structs.replace(schema, kind="point", is_osworld=True))
        return replace(rows, table=rows.table.with_columns(id=ids), origins=origins)
    raise Skipped(Cause.NO_TRUTH, result.predictions[0], detail, _REMEDY)
