"""Grading inside a training loop: the same verdicts as a batch, and rows in memory."""

import random
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

import vlm_rescore
from simulated_dumps import box_rows, click_rows, put_lines
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.grounding.frame_names import FRAMES

WAYS_TO_WRITE = (
    "[{}, {}, {}, {}]",
    '<think>Not [1, 2, 3, 4].</think>\n[{{"bbox_2d": [{}, {}, {}, {}], "label": "a mug"}}]',
    "<box>({},{}),({},{})</box>",
    "[{}, {}, {}, {};1, 2, 3, 4]",
    "<think>[{}, {}, {}, {}]",
    "({}, {})",
    "None.",
)


def simulated_rows(convention, rng):
    rows = []
    for _ in range(18):
        size = rng.randint(300, 2000), rng.randint(300, 2000)
        box = [rng.uniform(0.1, 0.3), rng.uniform(0.1, 0.3), rng.uniform(0.7, 0.9), rng.uniform(0.7, 0.9)]
        scales = size * 2 if convention.is_in_pixels else [convention.scale] * 4
        said = [round(abs(rng.gauss(edge, 0.1)) * scale, 2) for edge, scale in zip(box, scales, strict=True)]
        truth = [round(edge * side) for edge, side in zip(box, size * 2, strict=True)]
        rows.append(
            {"box_xyxy": truth, "wh": size, "response": rng.choice(WAYS_TO_WRITE[:1] * 3 + WAYS_TO_WRITE).format(*said)}
        )
    return rows


@pytest.mark.parametrize(("benchmark", "target"), [("boxes", "box"), ("points", "point")])
def test_the_grader_gives_a_batchs_verdict_on_every_row(tmp_path, benchmark, target):
    rng, verdicts = random.Random(0), []
    for name, convention in CONVENTIONS.items():
        if name == "seconds":
            continue
        rows = simulated_rows(convention, rng)
        file = put_lines(tmp_path / f"{name}.jsonl", rows)
        examples = [(row["response"], row["box_xyxy"], row["wh"]) for row in rows]
        for frame in (None, *FRAMES):
            choices = {"answers": name, "frame": frame, "max_pixels": 401_408 if convention.has_pixel_limits else None}
            scored = vlm_rescore.score(benchmark, file, **choices).rows
            grader = vlm_rescore.Grader(**choices, target=target)
            together, one_by_one = grader.many(*zip(*examples, strict=True)), [grader(*example) for example in examples]
            expected = scored.select("hit", "reason").rows()
            assert list(zip(together.correct, together.problem, strict=True)) == expected, choices
            assert [(grade.correct, grade.problem) for grade in one_by_one] == expected, choices
            assert target == "point" or [grade.iou for grade in one_by_one] == scored["iou"].to_list()
            verdicts += scored["hit"].to_list()
    assert 0.2 < np.mean(verdicts) < 0.8


def with_arrays(rows):
    return [row | {"gt_bbox": np.array(row["gt_bbox"]), "picture": Image.new("1", (1, 1))} for row in rows]


@pytest.mark.parametrize("as_table", [list, iter, with_arrays, pl.DataFrame, pd.DataFrame, pa.Table.from_pylist])
def test_rows_in_memory_are_scored_as_their_file_is(tmp_path, as_table):
    rows = box_rows()
    rows[0]["response"], rows[1]["response"] = None, "<think>Let me see"
    of_the_file = vlm_rescore.score("boxes", put_lines(tmp_path / "rows.jsonl", rows))
    assert (of_the_file.decided_by, "RepliesCutOff" in of_the_file.warning_codes) == ("inferred", True)
    assert vlm_rescore.score("boxes", as_table(rows)).to_json_entries() == of_the_file.to_json_entries()


def test_rows_need_no_benchmark_and_take_no_folders_pin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rescore_pin.json").write_text('{"answers": "gemini"}')
    score = vlm_rescore.score(click_rows())
    assert (score.dataset, score.decided_by) == ("screenspot_v2", "inferred")
    for wrong in ([], [1, 2], 7):
        with pytest.raises(vlm_rescore.Refusal, match="a list of dicts"):
            vlm_rescore.score("boxes", wrong)


def test_flat_keys_suit_every_logger():
    subsets = ["RefCOCO+", "a/b", "a b"]
    flat = vlm_rescore.score([row | {"subset": subsets[n % 3]} for n, row in enumerate(box_rows())]).flat()
    assert all(re.fullmatch(r"[a-z]\w*", key, re.ASCII) and type(value) is float for key, value in flat.items())
    assert (flat["accuracy"], flat["image_accuracy_at_0_5"], flat["read_share"]) == (0.8, 0.8, 1)
    assert {"accuracy__RefCOCO_plus", "accuracy__a_b", "accuracy__a_b_"} < flat.keys()
