"""One tree with every kind of source, at realistic file sizes, on a disk and on an S3 server. All results are equal."""

import gzip
import json
import shutil

import polars as pl
import pytest

from conftest import FIXTURES, S3_KEY, S3_SECRET, need_module
from lab import cli, put, snapshot, unpacked
from simulated_dumps import box_rows, click_rows, put_lines
from simulated_lists import set_rows, span_rows
from simulated_tree import write_tree
from vlm_rescore.benchmarks.registry import BENCHMARKS

RUNS, DATA = "ROOT/vlm_runs", "ROOT/vlm_eval_data"
ZIP = f"{RUNS}/zipped/validation_set_predictions.zip"
RUN = f"run --runs-root {RUNS} --dataset-root {DATA} --no-prefect"
SUITE = [
    f"build-metadata --dataset-root {DATA} --no-prefect",
    f"backfill --runs-root {RUNS} --no-prefect",
    f"pack sherlock {RUNS}/clip/validation_set_predictions --out {ZIP} --truth {DATA}",
    f"validate sherlock {ZIP} --truth {DATA}",
    f"{RUN} --workers 2",
    f"{RUN} --workers 1",
    f"compare --runs-root {RUNS} --format json",
    f"compare --runs-root {RUNS} --baseline Qwen3-VL-jsonl --format json",
    f"table --runs-root {RUNS} --format json",
    f"audit --runs-root {RUNS} --format json",
    f"examples Qwen3-VL-shards --runs-root {RUNS} --format json",
    f"score {RUNS}/Qwen3-VL-parquet/refcoco_val.parquet --format json",
    f"show *resize-crop* --runs-root {RUNS} --benchmark refcoco --out ROOT/example.png",
    f"pin {RUNS}/Qwen3-VL-csv --answers gemini",
    f"{RUN} --try-one Qwen3-VL-csv",
    f"pin {RUNS}/Qwen3-VL-csv --clear",
    f"{RUN} --try-one Qwen3-VL-csv",
    f"store forget Qwen3-VL-gz --runs-root {RUNS}",
    f"store prune --runs-root {RUNS}",
    f"compare --runs-root {RUNS} --format json",
]


def add_dumps(runs):
    rows = box_rows(1400)
    table = pl.DataFrame(rows).with_columns(pl.col("gt_bbox").cast(pl.List(pl.String)).list.join(" "))
    lines = put_lines(runs / "Qwen3-VL-jsonl/refcoco_val.jsonl", rows)
    put(runs / "Qwen3-VL-json/refcoco_val.json", {"results": rows}, indent=2)
    put(runs / "Qwen3-VL-gz/refcoco_val.jsonl.gz", gzip.compress(lines.read_bytes(), compresslevel=0))
    put(runs / "Qwen3-VL-csv/refcoco_val.csv", table.write_csv().encode())
    for form in ("parquet", "xlsx"):
        (runs / f"Qwen3-VL-{form}").mkdir()
    table.write_parquet(runs / "Qwen3-VL-parquet/refcoco_val.parquet", compression="uncompressed")
    table.write_excel(runs / "Qwen3-VL-xlsx/refcoco_val.xlsx")
    for rank in range(2):
        put_lines(runs / f"Qwen3-VL-shards/refcoco_val_rank{rank}.jsonl", rows[rank::2])
    put_lines(runs / "Qwen3-VL-clicks/screenspot_v2.jsonl", click_rows(step=1))
    put_lines(runs / "moments/answers.jsonl", span_rows()[0])
    put_lines(runs / "several/answers.jsonl", set_rows()[0])


def add_other_benchmarks(root, shared):
    places = {
        FIXTURES / "sherlock/validation_set_predictions": "vlm_runs/clip/validation_set_predictions",
        FIXTURES / "sherlock": "vlm_eval_data/datasets/sherlock",
        FIXTURES / "lavis/retrieval/score_i2t.npy": "vlm_runs/itm/score_i2t.npy",
        FIXTURES / "lavis/retrieval/annotations.json": "vlm_eval_data/datasets/lavis-retrieval/coco.json",
        FIXTURES / "lavis/classification/result": "vlm_runs/nlvr/result",
        FIXTURES / "arctic/logs": "vlm_runs/hands",
        FIXTURES / "arctic/data": "vlm_eval_data/datasets/arctic",
        shared / "data/lavis/okvqa/result": "vlm_runs/pica/result",
        shared / "data/lavis/okvqa": "vlm_eval_data/datasets/lavis-vqa",
        shared / "data/lavis/aokvqa/result": "vlm_runs/aok/result",
        shared / "data/toloka/test_public_crowd_baseline.csv": "vlm_runs/crowd/answer.csv",
        shared / "data/toloka/test_public.csv": "vlm_eval_data/datasets/toloka/test_public.csv",
    }
    for source, target in places.items():
        for file in [source] if source.is_file() else filter(lambda path: path.is_file(), source.rglob("*")):
            put(root / target / file.relative_to(source), file.read_bytes())


def results_of(root):
    """What each command gave, with no time and no root in it."""
    results = []
    for command in SUITE:
        done = cli(*command.replace("ROOT", root).split())
        assert done.code == 0, (command, done.out, done.err)
        if done.batch:
            outcomes = [(each.title, each.state, each.cause, each.signature, each.warnings) for each in done.batch]
            results.append(json.dumps([outcomes, done.batch.warnings]).replace(root, "ROOT"))
        else:
            results.append("" if command.startswith("store") else done.out.replace(root, "ROOT"))
    return results


@pytest.mark.slow
def test_every_command_gives_the_same_on_s3_as_on_a_disk(tmp_path, s3, shared, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # the two roots differ in length, and so would be wrapped differently
    need_module("torch")
    disk = tmp_path / "tree"
    runs, _ = write_tree(disk, shrink=70)
    add_dumps(runs), add_other_benchmarks(disk, shared)
    for name in ("harness-logs.tar.gz", "gui-harness-logs.tar.gz"):
        unpacked(shared, name, runs)
    assert min(file.stat().st_size for file in runs.glob("*/eval_results/*/refcoco-full/**/metrics.json")) > 2**16
    s3.put(f"{disk}/", "lab/tree", recursive=True)
    login = {"AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET, "AWS_ENDPOINT_URL": s3.endpoint_url}
    for name, value in login.items():
        monkeypatch.setenv(name, value)
    s3.clear_instance_cache()

    on_disk, on_s3 = results_of(str(disk)), results_of("s3://lab/tree")
    for command, expected, got in zip(SUITE, on_disk, on_s3, strict=True):
        assert got == expected, command
    rows = json.loads(on_s3[-1])
    assert {row["benchmark"] for row in rows} == set(BENCHMARKS) - {"lavis-caption"}  # which needs Java
    assert {row["source"] for row in rows} == {None, "vlm-evaluation", "lmms-eval", "vlmevalkit", "table"}
    dumps = {row["run"]: row["new"] for row in rows if row["benchmark"] == "boxes" and row["metric"] == "accuracy"}
    assert (len(dumps), set(dumps.values())) == (6, {0.8})

    s3.get("lab/tree/", f"{tmp_path}/downloaded/", recursive=True)
    trees = []
    for root in (disk, tmp_path / "downloaded"):
        shutil.rmtree(root / "vlm_runs/.vlm-rescore")
        trees.append({name: digest for name, (digest, _) in snapshot(root).items() if digest})
    assert trees[0] == trees[1]
