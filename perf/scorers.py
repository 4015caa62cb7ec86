"""Sherlock, LAVIS and ARCTIC at their real sizes."""

import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from perf.measure import PRODUCT, REPOSITORY, Tree, generated, measure

RNG = np.random.default_rng(0)
# The time of the scoring alone, with a cache if one is named, once the modules that it needs have been imported.
_IMPORTS_ASIDE = """
import dataclasses, importlib, sys, time
from vlm_rescore.benchmarks.registry import BENCHMARKS
from vlm_rescore.storage.cache import Cache
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.tree import Tree
from vlm_rescore.benchmarks.evaluation import evaluate
name, predictions, truth, cache, out, *modules = sys.argv[1:]
list(map(importlib.import_module, modules))
benchmark, tree, began = BENCHMARKS[name], Tree(), time.perf_counter()
result = benchmark.given(locate(predictions), tree)
truth = benchmark.truth(result, locate(truth), tree)
evaluate(benchmark, dataclasses.replace(result, truth=truth, cache=Cache(locate(cache))))
open(out, "w").write(f"{time.perf_counter() - began:.2f} s")
"""


def _scoring_alone(name: str, predictions: Path, truth: Path, cache: Path, *modules: str) -> str:
    out = truth / "seconds"
    cost = measure(sys.executable, "-c", _IMPORTS_ASIDE, name, predictions, truth, cache, out, *modules, times=1)
    return f"{out.read_text()} without imports ({cost} with)"


def _put(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def _ids(count: int) -> list[str]:
    return RNG.bytes(16 * count).hex(" ", 16).split()


def _write_sherlock(folder: Path, task: str) -> None:
    if task == "retrieval_0":
        instances = _ids(1000)
        entries: list[object] = [[image, text] for image in instances for text in instances]
    else:  # 6,570 images, each with 3 or 4 inferences over their true boxes and 100 proposals
        entries = [
            {"type": kind, "image": f"{image}.jpg", "inst_id": inference, "bbox_idx": box}
            | ({"correct": box == row} if kind == "gt" else {"IoU": box * 0.0073})
            for image in range(6570)
            for row, inference in enumerate(_ids(3 + image % 2))
            for kind, boxes in (("gt", 3 + image % 2), ("auto", 100))
            for box in range(boxes)
        ]
    key, tree = dict(zip(_ids(len(entries)), entries, strict=True)), Tree(folder)
    place = tree.data / f"datasets/sherlock/val_{task.partition('_')[0]}"
    _put(place / f"val_{task}_answer_key.json", key)
    _put(place / f"val_{task}_instance_ids.json", sorted(key))
    tree.runs.mkdir()
    np.save(tree.runs / f"{task}.npy", RNG.random(len(key), np.float32))


def sherlock() -> Iterator[str]:
    for task, module in (("retrieval_0", "scipy.stats"), ("localization", "scipy.optimize")):
        tree = Tree(generated(f"sherlock-{task}", lambda folder, task=task: _write_sherlock(folder, task)))
        tree.reset()
        for state in ("parsing its key", "its key cached"):
            cost = _scoring_alone("sherlock", tree.runs, tree.data / "datasets/sherlock", tree.store, module)
            yield f"{task}, {state}: {cost}"


def _write_lavis(folder: Path) -> None:
    _put(folder / "captions.json", [{"image": "i", "caption": ["c"] * (5 + (image < 10))} for image in range(5000)])
    for name, shape in (("i2t", (5000, 25010)), ("t2i", (25010, 5000))):
        np.save(folder / f"score_{name}.npy", RNG.random(shape, np.float32))
    words = ["yes", "no", "2", *(f"the {word[:5]}-{word[5:9]}." for word in _ids(100_000))]
    answers = (RNG.zipf(1.2, (214_354, 11)) % len(words)).tolist()
    given = [
        {"question_id": number, "image_id": number // 5, "answer_type": "other", "question_type": "what"}
        | {
            "answers": [
                {"answer": words[word], "answer_confidence": "yes", "answer_id": n} for n, word in enumerate(row[1:])
            ]
        }
        for number, row in enumerate(answers)
    ]
    _put(folder / "annotations.json", {"annotations": given})
    _put(folder / "vqa.json", [{"question_id": number, "answer": words[row[0]]} for number, row in enumerate(answers)])


def lavis() -> Iterator[str]:
    folder, score = generated("lavis", _write_lavis), (*PRODUCT, "score")
    retrieval = measure(*score, "lavis-retrieval", folder, "--truth", folder / "captions.json")
    yield f"retrieval, 5,000 x 25,010: {retrieval}"
    vqa = measure(*score, "lavis-vqa", folder / "vqa.json", "--truth", folder / "annotations.json")
    yield f"VQA, 214,354 questions: {vqa}"


def _write_arctic(folder: Path) -> None:
    sys.path.insert(0, str(REPOSITORY / "tests"))
    import arctic_scene

    directions = RNG.normal(size=(4000, 3))
    shell = 45 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    arctic_scene.write_data(folder / "data", shell, {"p2": {"val": ["s01/box_use_01"]}}, RNG)
    targets = arctic_scene.still_scene(700, RNG)
    for side in "lr":  # the hands slide in and out of contact
        targets[f"targets.mano.cam_t.{side}"] += 0.01 * np.sin(np.arange(700) / 20)[:, None]
    fields = {
        f"pred.dist.{way}": RNG.random((700, 4000 if way[0] == "o" else 778)) / 10 for way in ("ro", "lo", "or", "ol")
    }
    for task, predicted in (("motion", arctic_scene.perfect(targets)), ("fields", fields)):
        arrays = {key: value.astype(np.float16) for key, value in (targets | predicted).items()}
        arctic_scene.write_sequence(folder / task / "eval/s01_box_use_01_0", arrays)


def arctic() -> Iterator[str]:
    if not importlib.util.find_spec("torch"):  # which is not installed unasked: on Linux it brings several GB of CUDA
        yield "not measured. It needs torch: .venv/bin/uv pip install --torch-backend cpu torch"
        return
    folder = generated("arctic", _write_arctic)
    for task in ("motion", "fields"):
        cost = _scoring_alone("arctic", folder / task, folder / "data", folder, "torch", "scipy.spatial.transform")
        yield f"{task}, 700 frames and 4,000 vertices: {cost}"
