"""A real lab's tree of dumps, beside the plain script that only counts its hits. Both are in ../shared."""

import importlib.util
import json
import os
import shutil
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import vlm_rescore
from perf.measure import PRODUCT, REPOSITORY, Cost, generated, measure, median_of

_SHARED = REPOSITORY.parent / "shared"
_REFERENCE = _SHARED / "tools/reference_clicks.py"
_ABSENT = "not measured. It needs other people's files, in ../shared"
_COPIES = 5


def _write_copies(folder: Path) -> None:
    """Write copies of the tree that share their examples, and differ in their answers and their scores.

    In each file of copy n, every answer gets n trailing spaces, and the first n right answers are replaced by none.
    """
    with tarfile.open(_SHARED / "data/lab-tree.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for file in sorted((folder / "lab-tree").rglob("*.json")):
        for copy in range(_COPIES):
            dump = json.loads(file.read_bytes())
            for row in dump["results"]:
                row["model_output"] += " " * copy
            for row in [row for row in dump["results"] if row["correct"]][:copy]:
                row.update(model_output="Not found.", extracted_answer=[0] * len(row["extracted_answer"]), correct=0)
            dump["accuracy"] = 100 * sum(row["correct"] for row in dump["results"]) / len(dump["results"])
            target = folder / f"copies/{copy}" / file.relative_to(folder / "lab-tree")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(json.dumps(dump, indent=2))


def _write_ten_times(folder: Path) -> None:
    copies = generated("lab-copies", _write_copies) / "copies"
    _reset(copies)
    for number in range(10):
        shutil.copytree(copies, folder / f"copies/{number}", copy_function=os.link)


def _reset(root: Path) -> None:
    shutil.rmtree(root / ".vlm-rescore", ignore_errors=True)
    for written in list(root.rglob("metrics_v2*.json")):
        written.unlink()


def _one_turn(root: Path, unchanged_runs: int = 1) -> tuple[Cost, Cost, Cost]:
    """Return the costs of the script, of a first run and of a run with nothing changed."""
    _reset(root)
    script = measure(sys.executable, "-B", _REFERENCE, root, times=1)
    command = (*PRODUCT, "run", "--runs-root", root, "--no-prefect")
    return script, measure(*command, times=1), measure(*command, times=unchanged_runs)


def lab() -> Iterator[str]:
    """Time a first and an unchanged run against the script. They take turns, as a shared machine's speed drifts."""
    if not _SHARED.is_dir():
        yield _ABSENT
        return
    root = generated("lab-copies", _write_copies) / "copies"
    turns = [_one_turn(root) for _ in range(5)]
    script, first, unchanged = map(median_of, zip(*turns, strict=True))
    yield f"the script: {script}"
    yield f"a first run on {_COPIES} copies: {first}, which is {first.seconds / script.seconds:.2f} of that"
    yield f"unchanged: {unchanged}, which is {unchanged.seconds / script.seconds:.2f} of that"
    yield f"the store has {sum(path.is_file() for path in (root / '.vlm-rescore').rglob('*'))} files"


def lab_scaling() -> Iterator[str]:
    """Time the lab's tree at ten times its size."""
    if not _SHARED.is_dir():
        yield _ABSENT
        return
    root = generated("lab-ten-times", _write_ten_times) / "copies"
    script, first, unchanged = _one_turn(root, unchanged_runs=3)
    yield f"the script: {script}"
    yield f"a first run on {10 * _COPIES} copies: {first}"
    yield f"unchanged: {unchanged}"


def grader() -> Iterator[str]:
    if not _SHARED.is_dir():
        yield _ABSENT
        return
    found = importlib.util.spec_from_file_location("reference_clicks", _REFERENCE)
    reference = importlib.util.module_from_spec(found)
    found.loader.exec_module(reference)
    tree, sizes = generated("lab-copies", _write_copies) / "lab-tree", reference.image_sizes()
    for target, pattern in (("box", "*REC-lora/*/*refcoco_val.json"), ("point", "*Click/*/*.json")):
        rows = [row for file in sorted(tree.glob(pattern)) for row in json.loads(file.read_bytes())["results"]]
        chosen = rows[:: len(rows) // 1000][:1000]
        examples = [(row["model_output"], row["ground_truth"], sizes[row["image"].split("/")[-1]]) for row in chosen]
        yield f"{target}: {_beside_the_script(reference, target, examples)}"


def _beside_the_script(reference: Any, target: str, examples: list[tuple[Any, ...]]) -> str:
    ours, columns = vlm_rescore.Grader("qwen2.5-vl", target=target), list(zip(*examples, strict=True))

    def by_the_script(text: str, truth: list[float], size: tuple[int, int]) -> bool:
        answer = reference.answer_in_pixels(text, size)
        if answer is None:
            return False
        return (
            reference.is_click(answer, truth)
            if target == "point"
            else len(answer) == 4 and reference.iou(answer, truth) >= 0.5
        )

    script, single, together = _fastest(
        lambda: [by_the_script(*example) for example in examples],
        lambda: [ours(*example) for example in examples],
        lambda: ours.many(*columns),
    )
    each = 1e6 / len(examples)
    return (
        f"the script takes {script * each:.1f} µs an answer; a call {single * each:.0f} µs, or {single / script:.1f} "
        f"times that; `many` {together * each:.1f} µs, or {together / script:.2f} times"
    )


def _fastest(*actions: Callable[[], object]) -> list[float]:
    """Of fifteen turns each."""
    seconds: list[list[float]] = [[] for _ in actions]
    for _ in range(15):
        for action, own in zip(actions, seconds, strict=True):
            began = time.perf_counter()
            action()
            own.append(time.perf_counter() - began)
    return list(map(min, seconds))
