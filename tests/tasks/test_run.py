"""The main job, on sound trees."""

import os
import stat

import polars as pl
import pytest
from PIL import Image

from lab import MISS, accuracy, cli, cli_process, editing, get, metrics, put, snapshot, summary_of
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.warnings.examples import MatchedByContent, RanksDisagree
from vlm_rescore.core.warnings.published import PublishedDiffers


@pytest.mark.parametrize("policy", ["letterbox", "resize-naive", "resize-crop"])
def test_a_result_is_scored_in_its_frame(lab, policy):
    refcoco, ocid = lab.add("run", policy), lab.add("run", policy, family="ocid-ref", right=60)
    lab.config("run", policy, experiment_tag="ablation", config_line_no=3)
    done = lab.run()
    assert done.code == 0
    assert "75.00" in done.out
    got = metrics(refcoco)
    assert got["summary"] == {"accuracy__RefCOCO": 0.75, "accuracy__RefCOCO+": 0.75}
    assert (got["dataset"], got["n_examples"], got["model"]) == ("refcoco-full-v2", 120, "model")
    assert got["experiment_tags"] == {"experiment_tag": "ablation", "config_line_no": 3}
    assert got["counts"] == {"correct": 90, "incorrect": 30, "invalid": 0}
    assert f"frame:{policy}(config)" in got["provenance"]["signature"]
    assert metrics(ocid)["summary"] == {f"accuracy__OCIDRef-{name}": 0.5 for name in ("Minimum", "Maximum", "All")}
    assert summary_of("refcoco", refcoco, "--truth", lab.data) == got["summary"]


def test_the_bug_report_that_began_it(lab):
    """One right answer that was published as 0, in a dataset with no RefCOCO+ rows."""
    box = [0.3, 0.1, 0.6, 112 / 480]
    Image.new("1", (640, 480)).save(lab.data / "mug.png")
    put(
        lab.metadata(), {"7": {"ref_expression": "mug", "img_path": "mug.png", "bbox": box, "refer_dataset": "RefCOCO"}}
    )
    folder = lab.runs / "run/eval_results/latest/refcoco-full/refcoco/refcoco-full/model"
    lab.config("run", "letterbox")
    put(
        folder / "results+rank-0.json",
        {"7": {"ref_exp": "mug", "model_output": "[0.3, 0.2, 0.6, 0.3]", "ground_truth_bbox": box}},
    )
    original = put(folder / "metrics.json", {"summary": {"accuracy__RefCOCO": 0.0}}).read_bytes()
    assert lab.run().code == 0
    (row,) = lab.compare()
    assert [row[key] for key in ("published", "old", "new", "n", "ci_low", "p_value")] == [0, 0, 1, 1, None, None]
    ious = pl.read_parquet(lab.store / "examples/refcoco/*.parquet").select("iou", "image_iou", "old_iou").row(0)
    assert ious == pytest.approx((1, 1, 1 / 6))
    assert (folder / "metrics.json").read_bytes() == original


def test_a_dry_run_leaves_no_trace(lab):
    lab.add("sound")
    lab.add("lost", None)
    before = snapshot(lab.root, times=True)
    done = cli_process("run", *lab.roots, "--dry-run", env=os.environ | {"PREFECT_HOME": str(lab.root / "home")})
    assert done.code == 1
    assert [line.split()[0] for line in done.out.splitlines()[:2]] == ["blocked", "new"]
    assert cli("backfill", "--runs-root", lab.runs, "--dry-run").code == 1
    assert "Would write" in cli("build-metadata", "--root-dir", lab.data, "--dry-run")
    assert snapshot(lab.root, times=True) == before


def test_try_one(lab):
    chosen, other = lab.add("team/a b"), lab.add("team/c")
    assert cli("run", *lab.roots, "--try-one", "team/a b/").code == 0
    assert accuracy(chosen) == 0.75
    assert not (other / "image_transform.json").exists()
    (lab.runs / "best").symlink_to(lab.runs / "team/c")
    for name in ("best", lab.runs / "team/c"):
        assert lab.run("--try-one", name).code == 0
    assert {(row["run"], row["state"]) for row in lab.compare()} == {("team/a b", "scored"), ("team/c", "current")}
    assert lab.run("--try-one", "team/none").code == lab.run("--try-one", "../data").code == 2


def test_the_flat_layout_takes_the_config_with_its_model_id(lab):
    lab.config("a", "resize-crop")
    flat = lab.runs / "evaluations/refcoco/refcoco-full"
    by_model, by_run = (lab.add("", None, answers_in="resize-crop", folder=flat / name) for name in ("a-model", "a"))
    assert lab.run().code == 0
    assert accuracy(by_model) == accuracy(by_run) == 0.75
    lab.config("twin", "letterbox", model_id="a-model")
    done = lab.run()
    assert done.code == 1
    assert done.causes == ["configs disagree"]


def test_a_slim_result_uses_the_slim_file_with_its_ids(lab):
    folder = lab.add("run", keep=40, right=30)
    for size in (20, 40, 80):
        put(lab.metadata(name=f"metadata-slim-{size}.json"), dict(list(lab.dataset().items())[:size]))
    assert lab.run().code == 0
    assert (accuracy(folder), metrics(folder)["dataset"]) == (0.75, "refcoco-slim-v2")
    assert lab.compare()[0]["dataset"] == "refcoco-slim-40"


@pytest.mark.parametrize(
    ("files", "published", "matches"),
    [
        ({"metrics.json": ("", 1.0)}, 1.0, "new"),
        ({"metrics.json": ("", 0.123)}, 0.123, "neither"),
        ({"metrics.json": ("-v2", 1.0), "metrics_old.json": ("", 0.123)}, 0.123, "neither"),
        ({"metrics.json": ("-v2", 1.0), "metrics_old.json": ("-v2", 1.0)}, None, None),
    ],
)
def test_published_is_what_the_harness_wrote(lab, files, published, matches):
    folder = lab.add("run", right=120)
    for name, (mark, value) in files.items():
        content = {"dataset": f"refcoco-full{mark}", "summary": {"accuracy__RefCOCO": value}, "examples": {"1": {}}}
        put(folder / name, content, indent=2)
    done = lab.run()
    assert (lab.compare()[0]["published"], metrics(folder)["published_matches"]) == (published, matches)
    assert bool(done.noted(PublishedDiffers)) == (matches == "neither")


def test_a_few_conflicts_between_ranks_keep_the_last_answer(lab):
    folder = lab.add("run", right=120)
    (key, row), (other, same), *_ = get(folder / "results+rank-0.json").items()
    with editing(folder / "results+rank-1.json") as rows:
        rows |= {key: row | {"model_output": MISS}, other: same}
    assert RanksDisagree([key]) in lab.run().warnings
    assert metrics(folder)["counts"]["correct"] == 119


def test_rebuilt_ids_are_matched_by_content(lab):
    folder = lab.add("run")
    put(lab.metadata(), {str(number): entry for number, entry in enumerate(reversed(lab.dataset().values()))})
    assert lab.run().noted(MatchedByContent)
    assert accuracy(folder) == 0.75
    assert metrics(folder)["examples"].keys() == lab.dataset().keys()


def test_rebuilt_ids_that_leave_the_subsets_open_are_refused(lab):
    first, second, *_ = lab.dataset().values()
    second |= {key: first[key] for key in ("ref_expression", "bbox")}
    settled, unsettled = lab.add("settled"), lab.add("unsettled", right=1)
    put(lab.metadata(), dict(enumerate(lab.dataset().values())))
    assert lab.run().causes == [Cause.FOREIGN_IDS]
    assert accuracy(settled) == 0.75
    assert not (unsettled / "metrics_v2.json").exists()


def test_build_metadata_keeps_keys_order_and_exact_values(lab):
    with_exact = next(iter(lab.dataset().values()))
    with_exact |= {"bbox_xyxy": [1.234, 2, 300, 4], "note": "kept"}
    put(lab.metadata(), lab.dataset())
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (640, 360)).save(lab.data / with_exact["img_path"], "JPEG", exif=exif)
    assert (
        cli("build-metadata", "--root-dir", lab.data, "--datasets", "refcoco", "--suffix", "v3", "--no-prefect").code
        == 0
    )
    built = get(lab.metadata(name="metadata-full-v3.json"))
    assert list(built) == list(lab.dataset())
    first, second, *_ = built.values()
    assert first == with_exact | {"image_width": 640, "image_height": 360}
    assert second["bbox_xyxy"] == [
        round(edge * side, 2) for edge, side in zip(second["bbox"], (640, 360) * 2, strict=True)
    ]


def test_backfill_alone(lab):
    refcoco, ocid = lab.add("run"), lab.add("run", family="ocid-ref")
    assert (
        cli("backfill", "--runs-root", lab.runs, "--datasets", "ocid-ref-full", "refcoco-slim", "--no-prefect").code
        == 0
    )
    transform = get(ocid / "image_transform.json")
    assert transform.pop("backfilled")["sources"]["policy"] == "image_resize_strategy in config.json"
    assert list(transform.values()) == ["letterbox", [336, 336], "clip-vit-l-336px", "model", "prismatic"]
    assert not (refcoco / "image_transform.json").exists()
    assert not lab.store.exists()


def test_files_get_the_permissions_of_the_umask(lab):
    lab.add("run")
    before = set(lab.root.rglob("*"))
    assert cli_process("run", *lab.roots, "--no-prefect", umask=0o002).code == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in set(lab.root.rglob("*")) - before} == {0o664, 0o775}


def test_roots_from_the_environment_and_another_suffix(lab, monkeypatch):
    folder, store = lab.add("run"), lab.root / "elsewhere"
    (lab.root / "second").mkdir()
    lab.add("../second/run")
    for name, value in {"RUNS_ROOT": f"{lab.runs},{lab.root}/second", "DATASET_ROOT": lab.data, "STORE": store}.items():
        monkeypatch.setenv(f"VLM_RESCORE_{name}", str(value))
    assert cli("run", "--no-prefect", "--metrics-suffix", "fixed").states == {"scored": 2}
    assert (folder / "metrics_fixed.json").exists()
    assert "run (second)" in cli("compare")


@pytest.mark.parametrize(
    "wrong",
    [
        ("--metrics-suffix", "old"),
        ("--metrics-suffix", "../x"),
        ("--workers", 0),
        ("--runs-root", "/no/such"),
        ("--nope",),
    ],
)
def test_wrong_usage_exits_2(lab, wrong):
    done = lab.run(*wrong)
    assert (done.code, done.out) == (2, "")
    assert done.err
