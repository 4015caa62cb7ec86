"""The least that any rescorer must do: decode each result's rank files, and write its rows out again."""

import gc
import multiprocessing
import sys
from pathlib import Path

import msgspec


class Row(msgspec.Struct, gc=False):
    example_id: int
    ref_exp: str
    model_output: str
    ground_truth_bbox: tuple[float, float, float, float]


def copy(folder: Path, out: Path) -> None:
    gc.disable()
    rows: dict[str, Row] = {}
    for file in folder.glob("results+rank-*.json"):
        rows |= msgspec.json.decode(file.read_bytes(), type=dict[str, Row])
    out.write_bytes(msgspec.json.encode(rows))


if __name__ == "__main__":
    runs, target = map(Path, sys.argv[1:])
    target.mkdir(exist_ok=True)
    folders = [file.parent for file in runs.rglob("results+rank-0.json")]
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.starmap(copy, [(folder, target / f"{number}.json") for number, folder in enumerate(folders)], 1)
