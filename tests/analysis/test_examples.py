"""The `examples` command: kinds of miss, bands, whole answers and pictures."""

import hashlib
import shutil
import subprocess

import numpy as np
import pytest
import statsmodels.api as sm
from PIL import Image, ImageColor

import vlm_rescore
from conftest import need
from lab import cli, put
from simulated_dumps import box_rows, put_lines
from vlm_rescore.core.warnings.comparison import NothingShared, PartlyShared


def scored(root):
    assert cli("run", "--runs-root", root, "--no-prefect").code == 0
    return vlm_rescore.open_store(root)


def two_objects_per_image(answers):
    """Each image has its target at the top left, and another annotated object at the bottom right."""
    rows = []
    for number, answer in enumerate(answers):
        image = {"image": f"pictures/{number}.png", "width": 400, "height": 200, "colour": ("red", "blue")[number % 2]}
        reply = f"<think>{'Let me see. ' * 20}</think>{answer}"
        rows.append(image | {"id": f"q{number}", "gt": [40, 40, 80, 80], "query": "the left $5 mug", "response": reply})
        other = [300, 100, 360, 160]
        rows.append(image | {"id": f"r{number}", "gt": other, "query": "a jug", "response": f"It is {other}"})
    return rows


MISSES = {
    "no answer": "I cannot see it.",
    "another annotated object": [301, 100, 360, 161],
    "too large": [10, 10, 120, 120],
    "too small": [50, 50, 70, 70],
    "near but off": [60, 50, 100, 90],
    "elsewhere": [200, 10, 240, 50],
}


@pytest.fixture
def mugs(tmp_path):
    put_lines(
        tmp_path / "runs/ours/preds.jsonl",
        two_objects_per_image([*MISSES.values(), [200, 10, 240, 50], [40, 40, 80, 80]]),
    )
    put_lines(tmp_path / "runs/base/preds.jsonl", two_objects_per_image(["None."] * 6 + [[40, 40, 80, 80]] * 2))
    put(tmp_path / "runs/rescore_pin.json", {"answers": "pixels"})
    return scored(tmp_path / "runs")


def test_misses_are_sorted_into_kinds(mugs):
    assert dict(mugs.examples("ours", by="error").select("band", "n").rows()) == dict.fromkeys(MISSES, 1) | {
        "elsewhere": 2
    }
    against = mugs.examples("ours", by="error", against="base").row(0, named=True)
    assert (against["band"], against["old_share"], against["delta"]) == ("no answer", 6 / 16, -5 / 16)


def test_clicks_are_sorted_by_their_distance(tmp_path):
    clicks = {
        "(150, 150)": None,
        "(205, 150)": "off by under 1%",
        "(230, 240)": "off by 1 to 5%",
        "(799, 599)": "off by over 20%",
    }
    rows = [{"gt_xyxy": [100, 100, 200, 200], "img_size": [1600, 1200], "response": click} for click in clicks]
    put_lines(tmp_path / "ours/preds.jsonl", rows), put(tmp_path / "rescore_pin.json", {"answers": "pixels"})
    assert scored(tmp_path).examples("ours")["error"].to_list() == list(clicks.values())


def test_bands_by_any_label_have_a_paired_difference(mugs):
    spatial = mugs.examples("ours", by="spatial", against="base")
    assert spatial.select("band", "n", "accuracy", "delta").rows() == [
        ("no spatial word", 8, 1, 0),
        ("a spatial word", 8, 1 / 8, -1 / 8),
    ]
    fitted = sm.OLS(-np.eye(8)[6], np.ones(8)).fit(cov_type="cluster", cov_kwds={"groups": np.arange(8)}, use_t=True)
    assert spatial.select("ci_low", "ci_high").row(1) == pytest.approx(fitted.conf_int()[0])
    assert mugs.examples("ours", by="colour").select("band", "accuracy").rows() == [("blue", 5 / 8), ("red", 0.5)]
    with pytest.raises(vlm_rescore.Refusal, match=r"Choose from .*colour"):
        mugs.examples("ours", by="color")


@pytest.mark.parametrize(
    ("run", "against", "sizes"),
    [("whole", "part", [(150, 50, 50)]), ("part", "whole", [(50, 150, 50)]), ("whole", "same", [])],
)
def test_examples_against_a_run_warn_if_only_some_are_shared(tmp_path, run, against, sizes):
    for name, rows in {"whole": box_rows(right=0.5), "same": box_rows(), "part": box_rows()[:50]}.items():
        put_lines(tmp_path / f"qwen3-vl-{name}/refcoco_val.jsonl", rows)
    put_lines(tmp_path / "qwen3-vl-whole/refcocog_val.jsonl", box_rows(split="refcocog_val"))
    store = scored(tmp_path)
    done = cli("examples", run, "--against", against, "--runs-root", tmp_path, "--by", "size")
    assert [(warning.ours, warning.theirs, warning.shared) for warning in done.noted(PartlyShared)] == sizes
    assert len(done.noted(NothingShared)) == (run == "whole")
    assert len(store.examples(run, against=against).warnings) == len(sizes) + (run == "whole")


def test_whole_answers_come_only_from_the_file_that_was_scored(mugs, tmp_path):
    (row,) = mugs.examples("ours", against="base").to_dicts()
    assert (row["source_id"], row["is_whole"]) == ("q6", True)
    assert [row[key].count("Let me see.") for key in ("answer", "old_answer")] == [20, 20]
    put_lines(tmp_path / "runs/ours/preds.jsonl", two_objects_per_image(["Something else."] * 8))
    done = cli("examples", "ours", "--runs-root", tmp_path / "runs", "--example-id", 13, "--format", "json")
    assert (done.json[0]["answer"], "only excerpts" in done) == ("…[200, 10, 240, 50]", True)
    assert "only excerpts" in mugs.examples("ours", example_id="13").warnings[0]


def test_examples_are_drawn_on_images_found_under_the_dataset_root(mugs, tmp_path):
    need(shutil.which("pdftotext"), "pdftotext")
    for folder, size in (("data/a/thumbnails", (50, 50)), ("data/some/where/pictures", (400, 200))):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", size, "purple" if size[0] == 400 else "red").save(tmp_path / folder / "6.png")
    roots = "--runs-root", tmp_path / "runs", "--dataset-root", tmp_path / "data"
    done = cli("examples", "ours", *roots, "--against", "base", "--example-id", 13, 1, "--out", tmp_path / "grid.pdf")
    assert "with 2 examples" in done and "no image was found for 1 example" in done
    text = subprocess.check_output(["pdftotext", tmp_path / "grid.pdf", "-"], text=True)
    assert text.count("the left $5 mug") == 2 and "IoU 1.00" in text
    assert cli("show", "ours", *roots, "--example-id", 13, "--out", tmp_path / "one.png").code == 0
    picture = Image.open(tmp_path / "one.png")
    assert picture.convert("RGB").getpixel((3 * picture.width // 4, picture.height // 2)) == ImageColor.getrgb("purple")
    image = tmp_path / "data/some/where/pictures/6.png"
    before = hashlib.sha256(image.read_bytes()).digest()
    assert cli("examples", "ours", *roots, "--example-id", 13, "--out", image).code == 2
    assert hashlib.sha256(image.read_bytes()).digest() == before
