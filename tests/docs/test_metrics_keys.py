"""The reference page on the metrics file lists exactly the keys that real metrics files have."""

import re
import shutil
import sys
from types import SimpleNamespace

import pytest

from conftest import FIXTURES, REPOSITORY, need_captions, need_module
from lab import Lab, cli, get, put
from simulated_dumps import box_rows, click_rows, own_rows
from simulated_lists import set_rows, span_rows
from simulated_logs import OBJECTS, lmms_eval_log, scaled, vlmevalkit_file
from vlm_rescore.benchmarks.registry import BENCHMARKS

SCORE_MAPS = ("summary", "old_summary", "summary_clamped", "image_space")
# The keys of these objects come from the user's files, or are values that the page describes elsewhere.
FREE_MAPS = (*SCORE_MAPS, "published", "experiment_tags", "invalid_reasons", "read_as", "provenance.pin.columns")
NEED_EXTRAS = {"lavis-caption", "arctic"}


def documented():
    """Return the keys of each table on the page, by the names in backticks in its heading."""
    tables = {}
    for section in re.split(r"(?m)^#+ ", (REPOSITORY / "docs/reference/metrics-file.md").read_text()):
        names = tuple(re.findall(r"`(.+?)`", section.partition("\n")[0]))
        tables.setdefault(names, set()).update(re.findall(r"(?m)^\| `(.+?)` \|", section))
    return tables


def documented_paths():
    tables = {names: keys for names, keys in documented().items() if not BENCHMARKS.keys() & set(names)}
    return {".".join([*names, key]) for names, keys in tables.items() for key in keys}


def paths_in(value, benchmark, path=""):
    """Yield the dotted path of every key below a JSON value."""
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, benchmark, f"{path}[]")
    elif path == "examples":
        for row in value.values():
            yield from (f"examples.<id>.{'<column>' if key in BENCHMARKS[benchmark].columns else key}" for key in row)
    elif isinstance(value, dict) and path not in FREE_MAPS:
        for key, member in value.items():
            child = f"{path}.{key}" if path else key
            yield child
            yield from paths_in(member, benchmark, child)


def metrics_in(content):
    """Return the names of a file's metrics, without their subsets."""
    names = {key.partition("__")[0] for name in SCORE_MAPS for key in content.get(name, ())}
    return {"<answer type>" if name == "yes/no" else re.sub(r"^retrieval_\d+", "retrieval", name) for name in names}


def metrics_files(lab):
    """Return the benchmark and the content of each metrics file in the tree."""
    benchmarks = {row["result"]: row["benchmark"] for row in lab.compare()}
    files = lab.runs.rglob("metrics_v2*.json")
    return [(benchmarks[str(file.parent.relative_to(lab.runs))], get(file)) for file in files]


def assert_metrics_match(files, benchmarks):
    assert {benchmark for benchmark, _ in files} == benchmarks
    tables = {names: keys for names, keys in documented().items() if benchmarks & set(names)}
    assert {name for names in tables for name in names} == benchmarks
    for names, keys in tables.items():
        assert {key for benchmark, content in files if benchmark in names for key in metrics_in(content)} == keys


def add_localization_results(lab):
    lab.add("crop", "resize-crop")
    lab.add("ocid", family="ocid-ref")
    answers = [scaled(box) for box, _ in OBJECTS]
    lmms_eval_log(lab.runs / "lmms", answers, "qwen3_vl")
    vlmevalkit_file(lab.runs / "kit", answers, "Qwen3-VL-8B-Instruct")
    put(lab.runs / "clicks/screenspot.json", click_rows("screenspot"))
    put(lab.runs / "sets/answers.json", set_rows()[0])
    put(lab.runs / "spans/answers.json", [row | {"gt": [row["gt"], [0, 1]]} for row in span_rows()[0]])
    put(lab.runs / "disagrees/refcoco_val.json", [row | {"correct": n % 2} for n, row in enumerate(box_rows())])
    put(
        lab.runs / "two-boxes/answers.json",
        [row | {"response": row["response"] + " [1, 2, 3, 4]"} for row in own_rows()],
    )
    rows = own_rows(330)
    for shard in range(33):
        put(lab.runs / f"sharded/answers_rank{shard}.json", rows[shard::33])
    pins = {
        "qwen": "--answers qwen2.5-vl --min-pixels 3136 --max-pixels 200704 --frame resize-naive --reason known",
        "shrunk": "--answers pixels --longest-side 500 --column model_output=response",
        "stretched": "--answers pixels --screen 1000x1000",
        "retina": "--answers pixels --scale-factor 2",
    }
    for run, flags in pins.items():
        put(lab.runs / run / "answers.json", own_rows())
        assert cli("pin", lab.runs / run / "answers.json", *flags.split()).code == 0


def add_other_results(lab):
    copies = {
        "sherlock/validation_set_predictions": lab.runs / "sherlock/validation_set_predictions",
        "sherlock": lab.data / "datasets/sherlock",
        "lavis/retrieval": lab.runs / "retrieval",
        "lavis/classification": lab.runs / "classification",
    }
    for source, target in copies.items():
        shutil.copytree(FIXTURES / source, target)
    put(lab.data / "datasets/lavis-retrieval/coco.json", get(FIXTURES / "lavis/retrieval/annotations.json"))
    header = b"image,left,top,right,bottom\n"
    put(lab.data / "datasets/toloka/test.csv", header + b"a.jpg,10,10,50,50\nb.jpg,10,10,50,50\n")
    put(lab.runs / "toloka/answer.csv", header + b"a.jpg,10,10,50,40\n")
    question = {"question_id": 1, "answer_type": "yes/no", "answers": [{"answer": "no"}] * 10}
    put(lab.data / "datasets/lavis-vqa/annotations.json", {"annotations": [question]})
    put(lab.runs / "vqa/result/val_vqa_result.json", [{"question_id": 1, "answer": "no"}])
    put(lab.runs / "gqa/result/val_vqa_result.json", [{"question_id": 1, "pred_ans": "a", "gt_ans": "a"}])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The metrics files of every benchmark that needs no extra, and one that was marked as stale."""
    lab = Lab(tmp_path_factory.mktemp("metrics"))
    add_localization_results(lab)
    add_other_results(lab)
    broken = lab.add("broken")
    assert set(lab.run().states) == {"scored"}
    written = metrics_files(lab)
    put(broken / "results+rank-0.json", b"{")
    assert lab.run().states["blocked"] == 1
    return [*written, ("refcoco", get(broken / "metrics_v2.json"))]


def test_the_page_has_exactly_the_keys_of_real_files(files):
    assert {path for benchmark, content in files for path in paths_in(content, benchmark)} == documented_paths()


def test_the_page_has_exactly_the_metrics_of_each_benchmark(files):
    assert_metrics_match(files, BENCHMARKS.keys() - NEED_EXTRAS)


@pytest.mark.slow
def test_the_benchmarks_that_need_extras(lab, monkeypatch):
    need_captions()
    need_module("torch")
    # The real SPICE downloads CoreNLP, so a stand-in takes its place.
    spice = SimpleNamespace(compute_score=lambda references, captions: (None, [{"All": {"f": 0.5}}]))
    monkeypatch.setitem(sys.modules, "pycocoevalcap.spice.spice", SimpleNamespace(Spice=lambda: spice))
    monkeypatch.setenv("VLM_RESCORE_SPICE", "1")
    captions = [{"image_id": 1, "caption": "a dog runs"}]
    put(lab.runs / "captions/result/test.json", captions)
    put(lab.data / "datasets/lavis-caption/truth.json", {"annotations": captions})
    shutil.copytree(FIXTURES / "arctic/logs", lab.runs / "hands")
    shutil.copytree(FIXTURES / "arctic/data", lab.data / "datasets/arctic")
    assert lab.run().states == {"scored": 3}
    files = metrics_files(lab)
    assert {path for benchmark, content in files for path in paths_in(content, benchmark)} <= documented_paths()
    assert_metrics_match(files, NEED_EXTRAS)
