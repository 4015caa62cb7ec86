"""Step 3 of reading a dump: which files and rows make up a result."""

import gzip
import json
import random
import subprocess
import sys
import unicodedata

import pytest

import vlm_rescore
from lab import cli, get, put
from simulated_dumps import box_rows, click_rows, own_rows, put_lines
from vlm_rescore.core.warnings.examples import LastAnswerCounts, OneShard, PartOfSplit, TruthJoined
from vlm_rescore.datasets import splits

ROWS, WEAK = own_rows(), own_rows(right=0.4)


def run(root):
    return cli("run", "--runs-root", root, "--no-prefect", "--workers", 1)


def scores(root):
    """Each scored result's name, with its number of examples and its accuracy."""
    if "scored" not in run(root).states:
        return {}
    rows = vlm_rescore.open_store(runs_root=root).compare(metric="accuracy").to_dicts()
    return {row["name"]: (row["n"], round(row["new"], 3)) for row in rows}


def without(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


@pytest.mark.parametrize("seed", [0, 1])
def test_every_layout_has_its_right_outcome(shared, tmp_path, seed):
    subprocess.run([sys.executable, shared / "tools/make_layouts.py", tmp_path, "--seed", str(seed)], check=True)
    done = run(tmp_path / "runs")
    rows = vlm_rescore.open_store(runs_root=tmp_path / "runs").compare(metric="accuracy").to_dicts()
    for folder, right in get(tmp_path / "expected.json").items():
        scored = sorted((row for row in rows if row["run"] == folder), key=lambda row: row["new"])
        if not scored and right["may_refuse"]:
            assert any(outcome.problem for outcome in done.batch if outcome.run == folder), folder
            continue
        for row, result in zip(scored, sorted(right["results"], key=lambda one: one["accuracy"]), strict=True):
            assert (row["new"], row["n"]) == (pytest.approx(result["accuracy"]), result.get("rows", row["n"])), folder
            assert all(row[key] == result[key] for key in ("split", "partial") if key in result), folder
    done = cli("summary", "--runs-root", tmp_path / "runs", "--verbose")
    assert "refcoco_testA_3of4.jsonl" in done and "on 5,657 examples" in done


@pytest.mark.parametrize(
    "pattern",
    [
        "preds.rank{0}", "Shard-{1}", "chunk{0:03}_preds", "preds_{1}of3", "data-{0:05}-of-00003", "3_{0}", "preds_{0}",
        "gpu{0}", "preds.{0}", "part_{letter}", "rank{0}_20260101_12000{0}", "qwen3_7b_{1}",
    ],
)  # fmt: skip
def test_spellings_of_shard_names(tmp_path, pattern):
    files = [tmp_path / f"{pattern.format(n, n + 1, letter='abc'[n])}.jsonl" for n in range(3)]
    for n, file in enumerate(files):
        put_lines(file, ROWS[n::3])
    assert list(scores(tmp_path).values()) == [(200, 0.8)]
    files[1].unlink()
    done = run(tmp_path)
    assert (done.code, done.causes) == (1, ["missing shard"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("eval_4b", ROWS[:100]), ("eval_9b", WEAK[100:])),
        (("100", ROWS[:100]), ("200", WEAK[100:])),
        (("part1", ROWS), ("part2", WEAK)),
        (("preds_0", ROWS), ("preds_1", WEAK[::-1])),
        (("preds_0", ROWS), ("preds_1", WEAK[50:150])),
        (
            ("p_0", without(ROWS, "id")),
            ("p_1", [row | {"expression": f"Find {n}"} for n, row in enumerate(without(WEAK, "id")[::-1])]),
        ),
        (("1", [row | {"step": 1} for row in ROWS[:100]]), ("2", [row | {"step": 2} for row in WEAK[100:]])),
        (("a_rank0_20260101", ROWS), ("a_rank0_20260102", WEAK[::-1])),
    ],
)
def test_files_that_are_no_shards(tmp_path, first, second):
    for name, rows in (first, second):
        put_lines(tmp_path / f"{name}.jsonl", rows)
    put(tmp_path / "rescore_pin.json", {"answers": "1000"})
    found = {name: n for name, (n, _) in scores(tmp_path).items()}
    assert found == {f"{name}.jsonl": len(rows) for name, rows in (first, second)}


def test_files_whose_headings_name_other_models_are_not_joined(tmp_path):
    for n, model in enumerate("ab"):
        put(tmp_path / f"preds_{n}.json", {"model": model, "results": ROWS[n::2]})
    assert len(scores(tmp_path)) == 2


def test_ranks_may_have_their_own_seeds(tmp_path):
    for n in range(2):
        put_lines(tmp_path / f"rank{n}.jsonl", [row | {"seed": n} for row in ROWS[n::2]])
    assert scores(tmp_path) == {"rank+.jsonl": (200, 0.8)}


def test_the_parts_of_a_standard_split_are_joined(tmp_path):
    rows = click_rows(step=1)
    for part, prefix in (("desktop", "pc_"), ("mobile", "mobile_"), ("web", "web_")):
        put_lines(tmp_path / f"ours_{part}.jsonl", [row for row in rows if row["img_filename"].startswith(prefix)])
    (outcome,) = run(tmp_path).batch
    assert (outcome.name, outcome.dataset, outcome.partial) == ("ours_+.jsonl", "screenspot_v2", False)


def test_rows_that_are_a_whole_split_lack_no_shard(tmp_path):
    for n in (1, 2):
        put_lines(tmp_path / f"rank{n}.jsonl", click_rows(step=1)[n - 1 :: 2])
    assert run(tmp_path).states == {"scored": 1}


def test_one_shard_can_be_scored_by_name_and_is_called_so(tmp_path):
    done = cli("score", put_lines(tmp_path / "preds_2of4.jsonl", ROWS))
    assert (done.code, bool(done.noted(OneShard))) == (0, True)


@pytest.mark.parametrize("seed", range(6))
def test_sharding_reordering_and_repeating_never_change_the_score(tmp_path, seed):
    rng = random.Random(seed)
    rows = rng.choice(
        [ROWS, without(ROWS, "id"), without(ROWS, "image", "expression"), click_rows(step=6, with_ids=True)]
    )
    whole = vlm_rescore.score(put_lines(tmp_path / "whole.jsonl", rows))
    mixed = rows + rng.choices(rows, k=rng.randrange(len(rows)))
    rng.shuffle(mixed)
    cuts = [0, *sorted(rng.sample(range(1, len(mixed)), rng.randrange(5))), len(mixed)]
    numbers = rng.sample(range(len(cuts) - 1), len(cuts) - 1)
    for number, start, end in zip(numbers, cuts, cuts[1:], strict=False):
        put_lines(tmp_path / f"mixed/rank{number}.jsonl", mixed[start:end])
    sharded = vlm_rescore.score(tmp_path / "mixed")
    assert (sharded.rows.height, sharded.summary) == (len(rows), pytest.approx(whole.summary))


def test_a_few_repeats_with_other_answers_count_by_the_last(tmp_path):
    done = cli("score", put_lines(tmp_path / "a.jsonl", [*ROWS, ROWS[1] | {"response": "No."}]), "--format", "json")
    assert (done.json["summary"]["accuracy"], done.noted(LastAnswerCounts)[0].examples) == (0.795, 1)


def test_two_evaluations_with_no_telling_field_are_refused_with_both_scores(tmp_path):
    file = put_lines(tmp_path / "a.jsonl", [row | {"noise": n} for n, rows in enumerate((WEAK, ROWS)) for row in rows])
    done = cli("score", file)
    assert done.causes == ["conflicting ids"]
    assert "the first answers would score 40.00 on 200 examples; the second answers would score 80.00" in done
    assert cli("pin", file, "--column", "evaluation=noise").code == 0
    assert scores(tmp_path) == {"a.jsonl.noise=0": (200, 0.4), "a.jsonl.noise=1": (200, 0.8)}


def test_rows_that_only_look_alike_are_kept_unless_a_stretch_repeats(tmp_path):
    rows = without(ROWS, "id", "image", "expression")
    assert vlm_rescore.score(put_lines(tmp_path / "a.jsonl", rows + rows[50:53])).rows.height == 203
    assert vlm_rescore.score(put_lines(tmp_path / "b.jsonl", rows[:60] + rows)).rows.height == 200
    same_target = [rows[0]] * 30
    assert vlm_rescore.score(put_lines(tmp_path / "c.jsonl", rows + same_target)).rows.height == 230


@pytest.mark.parametrize("dropped", [(), ("expression",)])
def test_a_standard_split_counts_as_often_as_it_asks(shared, tmp_path, dropped):
    with gzip.open(shared / "data/refcoco/splits/refcoco+_testB.json.gz") as handle:
        published = json.load(handle)
    rows = [
        {"image": row["img_id"] + ".jpg", "expression": row["sents"], "gt": row["bbox"], "response": "[1, 2, 3, 4]"}
        for row in published
    ]
    rows = without([row | {"image": row["image"].rsplit("_", 1)[0] + ".jpg"} for row in rows], *dropped)
    twice = rows + random.Random(0).sample(rows, len(rows))
    for name, own in (("refcoco_testB.jsonl", rows), ("refcoco+_twice.jsonl", twice)):
        score = vlm_rescore.score(put_lines(tmp_path / name, own), answers="pixels")
        assert (score.dataset, score.rows.height) == ("refcoco+_testB", len(published))
        assert "PartOfSplit" not in score.warning_codes


def test_samples_do_not_make_a_part_of_a_split_whole(tmp_path):
    rows = [row | {"rollout": n} for n in range(4) for row in click_rows(step=4)]
    done = cli("score", put_lines(tmp_path / "a.jsonl", rows))
    assert done.noted(PartOfSplit)[0] == PartOfSplit("screenspot_v2", 318, 1272)


def test_each_language_of_a_file_is_a_result(tmp_path):
    english = [row | {"lang": "en", "instruction": f"open {n}"} for n, row in enumerate(click_rows("screenspot_pro"))]
    chinese = [
        row | {"lang": "cn", "instruction": f"打开 {n}", "response": "No." if n % 2 else row["response"]}
        for n, row in enumerate(english)
    ]
    file = put(tmp_path / "all.json", {"details": english + chinese, "metrics": {"overall": {"action_acc": 0.6}}})
    found = scores(tmp_path)
    assert {name: n for name, (n, _) in found.items()} == {"all.json.lang=cn": 396, "all.json.lang=en": 396}
    refused = cli("score", file)
    assert refused.causes == ["not one result"]
    assert f"--where lang=en would score {100 * 316 / 396:.2f}" in refused
    assert vlm_rescore.score(file, where={"lang": "en"}).summary["accuracy"] == pytest.approx(316 / 396)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ([row | {"model": "ab"[n // 100]} for n, row in enumerate(ROWS)], ["a.json.model=a", "a.json.model=b"]),
        ([row | {"step": n % 3} for n, row in enumerate(ROWS)], ["a.json"]),
        ([row | {"step": n, "epoch": n} for n in (1, 2) for row in ROWS], ["a.json.step=1", "a.json.step=2"]),
        (
            [row | {"use_cot": n, "reasoning": f"Hm {n}"} for n in (0, 1) for row in ROWS],
            ["a.json.use_cot=0", "a.json.use_cot=1"],
        ),
        ({"ours": ROWS, "theirs": WEAK}, ["a.json.ours", "a.json.theirs"]),
        ({"refcoco_val": box_rows(), "refcoco+_val": box_rows(seed=1)}, ["a.json"]),
        ({"results": ROWS, "failures": ROWS[:20:5]}, ["a.json"]),
    ],
)
def test_what_tells_the_evaluations_of_a_file_apart(tmp_path, content, names):
    put(tmp_path / "a.json", content)
    found = scores(tmp_path)
    assert (sorted(found), {n for n, _ in found.values()} <= {100, 150, 200, 300}) == (names, True)


@pytest.mark.parametrize(("ours", "theirs"), [("uid", "uid"), ("qid", "id"), ("Key", "Key")])
def test_ground_truth_beside_the_answers(tmp_path, ours, theirs):
    put_lines(
        tmp_path / "questions.jsonl", [row | {theirs: f"q{n}"} for n, row in enumerate(without(ROWS, "id", "response"))]
    )
    put_lines(tmp_path / "other.jsonl", [{theirs: f"x{n}", "bbox": [n, 2, 300, 400]} for n in range(9)])
    answers = put_lines(
        tmp_path / "answers.jsonl", [{ours: f"q{n}", "output": row["response"]} for n, row in enumerate(ROWS)][::-1]
    )
    assert scores(tmp_path) == {"answers.jsonl": (200, 0.8)}
    assert cli("score", answers).noted(TruthJoined)[0].file_name == "questions.jsonl"
    put_lines(tmp_path / "rival.jsonl", [{theirs: f"q{n}", "bbox": [n, 2, 300, 400]} for n in range(200)])
    assert run(tmp_path).causes == ["ambiguous truth"]


def test_a_file_with_the_same_ids_for_other_images_is_not_the_ground_truth(tmp_path):
    put_lines(tmp_path / "questions.jsonl", [row | {"image": "other.jpg"} for row in without(ROWS, "response")])
    assert cli("score", put_lines(tmp_path / "answers.jsonl", without(ROWS, "gt_bbox"))).causes == ["unknown ids"]


def test_labels_that_differ_only_in_spelling_are_one(tmp_path):
    spellings = ["Café", "Café", " café ", unicodedata.normalize("NFD", "CAFÉ")]
    rows = [row | {"subset": spellings[n % 4]} for n, row in enumerate(ROWS)]
    assert vlm_rescore.score(put_lines(tmp_path / "a.jsonl", rows)).summary.keys() == {
        "accuracy",
        "accuracy__Café",
        "mean_iou",
    }


def test_a_standard_set_is_known_without_images_and_despite_resized_sizes(tmp_path):
    clicks = [row | {"img_filename": "", "img_size": [980, 560]} for row in click_rows("screenspot_pro")]
    score = vlm_rescore.score(put_lines(tmp_path / "a.jsonl", clicks))
    assert (score.dataset, score.summary["accuracy"]) == ("screenspot_pro", pytest.approx(316 / 396))
    boxes = [
        row | {"width": 644, "height": 476, "gt_bbox": list(map(int, row["gt_bbox"]))}
        for row in without(box_rows(), "image")
    ]
    score = vlm_rescore.score(put_lines(tmp_path / "refcoco.jsonl", boxes))
    assert (score.dataset, score.summary["accuracy"]) == ("refcoco_val", 0.8)


def test_rows_that_a_standard_set_lacks_keep_their_labels_and_are_never_dropped(tmp_path):
    rows = [row | {"response": str([sum(row["bbox"][axis::2]) // 2 + axis for axis in (0, 1)])} for row in click_rows()]
    new = {
        "img_filename": "new.png",
        "bbox": [5, 5, 50, 50],
        "platform": "Web",
        "ui_type": "Icon",
        "response": "(9, 9)",
    }
    before = vlm_rescore.score(put_lines(tmp_path / "a.jsonl", rows))
    after = vlm_rescore.score(put_lines(tmp_path / "b.jsonl", [new, *rows]))
    examples = [{estimate.metric: estimate.n for estimate in score.estimates} for score in (before, after)]
    assert [examples[1][key] - examples[0][key] for key in ("accuracy", "accuracy__web_icon")] == [1, 1]
    assert cli("score", put_lines(tmp_path / "c.jsonl", [new, *click_rows()])).causes == ["no image size"]


@pytest.mark.parametrize("broken", [b"", b"\0\0\0", json.dumps(ROWS).encode()[:-300], json.dumps(ROWS[:3]).encode()])
def test_a_dump_that_was_scored_and_is_now_broken_fails_the_batch(tmp_path, broken):
    put(tmp_path / "other/preds.json", ROWS)
    file = put(tmp_path / "ours/preds.json", ROWS)
    assert run(tmp_path).code == 0
    put(file, broken)
    for _ in range(2):
        done = run(tmp_path)
        assert (done.code, done.states) == (1, {"blocked": 1, "current": 1})
    put(file, ROWS)
    assert run(tmp_path).code == 0


def test_a_last_shard_that_is_emptied_fails_the_batch(tmp_path):
    files = [put_lines(tmp_path / f"rank{n}.jsonl", ROWS[n::3]) for n in range(3)]
    assert run(tmp_path).code == 0
    put(files[2], b"")
    assert run(tmp_path).states == {"blocked": 1}


@pytest.mark.parametrize("config", [b"model: [unclosed", b"image_resize_strategy: leterbox"])
def test_a_broken_config_blocks_its_dumps_until_the_frame_is_pinned(tmp_path, config):
    put_lines(tmp_path / "ours/preds.jsonl", ROWS), put(tmp_path / "ours/config.yaml", config)
    assert (run(tmp_path).code, cli("score", tmp_path / "ours/preds.jsonl").code) == (1, 1)
    cli("pin", tmp_path / "ours", "--frame", "resize-naive")
    assert scores(tmp_path) == {"preds.jsonl": (200, 0.8)}


def test_answers_to_questions_are_no_dump_for_a_few_numbers_in_them(tmp_path):
    put_lines(tmp_path / "vqa.jsonl", [{"qid": n, "pred": "Yes." if n % 5 else "In (1990, 1995)."} for n in range(60)])
    put_lines(tmp_path / "a.jsonl", ROWS)
    assert [outcome.name for outcome in run(tmp_path).batch] == ["a.jsonl"]


def test_named_shards_of_different_models_are_not_joined(tmp_path):
    for n, model in enumerate("ab"):
        put(tmp_path / f"rank{n}.json", {"model": model, "results": ROWS[n::2]})
    assert [outcome.name for outcome in run(tmp_path).batch] == ["rank0.json", "rank1.json"]


def test_a_shard_whose_first_rows_lack_a_field_does_not_hide_it(tmp_path):
    rows = [row | {"correct": n % 2} for n, row in enumerate(ROWS)]
    put_lines(tmp_path / "rank0.jsonl", without(ROWS[:100], "expression"))
    put_lines(tmp_path / "rank1.jsonl", rows[100:])
    assert vlm_rescore.score(tmp_path).old_summary["accuracy"] == 0.25


def test_a_few_retries_under_another_setting_are_no_evaluation(tmp_path):
    rows = [row | {"mode": "first"} for row in ROWS] + [row | {"mode": "retry"} for row in ROWS[:10]]
    put_lines(tmp_path / "a.jsonl", rows)
    assert scores(tmp_path) == {"a.jsonl": (200, 0.8)}


def test_a_setting_that_is_drawn_for_each_expression_is_no_evaluation(tmp_path):
    rng = random.Random(0)
    rows = [row | {"id": f"{row['id']}.{n}", "style": rng.choice("abc")} for row in ROWS for n in range(2)]
    put_lines(tmp_path / "a.jsonl", rows)
    assert scores(tmp_path) == {"a.jsonl": (400, 0.8)}


@pytest.mark.parametrize("sides", [("width", "height"), ("height", "width")])
def test_the_order_of_a_size_is_told_by_the_boxes(sides):
    rows = [without([row], "width", "height")[0] | {"size": [row[side] for side in sides]} for row in ROWS]
    assert vlm_rescore.score(rows).summary["accuracy"] == 0.8


def test_a_row_without_the_image_that_the_others_have_is_refused():
    with pytest.raises(vlm_rescore.Refusal, match="line 4: the row has no image"):
        vlm_rescore.score([*ROWS[:3], ROWS[3] | {"image": " "}, *ROWS[4:]])


def test_an_expression_is_taken_out_of_its_prompt():
    prompt = "Please provide the bounding box coordinate of the region this sentence describes: {}."
    score = vlm_rescore.score([row | {"expression": prompt.format(row["expression"])} for row in ROWS])
    assert score.localization.examples.table["expression"].to_list() == [row["expression"] for row in ROWS]


@pytest.mark.parametrize("stated", [33.5, "33.50%", 0.34])
def test_a_rounded_headline_matches_its_rows(tmp_path, stated):
    put(
        tmp_path / "a.json",
        {"accuracy": stated, "results": [row | {"correct": n % 3 == 0} for n, row in enumerate(ROWS)]},
    )
    assert vlm_rescore.score(tmp_path / "a.json", answers=1000).published_matches == "old"


def test_ground_truth_is_joined_on_several_fields_together(tmp_path):
    keys = [{"page": n // 4, "slot": n % 4} for n in range(len(ROWS))]
    put_lines(
        tmp_path / "truth.jsonl", [row | key for row, key in zip(without(ROWS, "id", "response"), keys, strict=True)]
    )
    put_lines(
        tmp_path / "a.jsonl", [{"response": row["response"]} | key for row, key in zip(ROWS, keys, strict=True)][::-1]
    )
    assert scores(tmp_path) == {"a.jsonl": (200, 0.8)}


def test_two_ids_that_pair_the_rows_differently_are_refused(tmp_path):
    put_lines(tmp_path / "truth.jsonl", [row | {"line": row["id"]} for row in without(ROWS, "response")])
    put_lines(
        tmp_path / "a.jsonl", [{"id": row["id"], "line": 199 - row["id"], "response": row["response"]} for row in ROWS]
    )
    assert run(tmp_path).causes == ["conflicting ids"]


def test_one_reversed_true_box_is_named_and_does_not_turn_the_rest_into_xywh():
    rows = [row | {"width": 2000, "height": 2000} for row in ROWS]
    with pytest.raises(vlm_rescore.Refusal, match=r"line 3: the box .* has its corners reversed"):
        vlm_rescore.score([*rows[:2], rows[2] | {"gt_bbox": [90, 90, 10, 10]}, *rows[3:]], answers="pixels")


def test_a_bare_number_is_cocos_id_for_boxes_that_are_too_coarse_to_match_alone():
    sizes = {image: (width, height) for image, width, height in splits.objects()["image_id", "width", "height"].rows()}
    rows = [row | {"image": int(row["image"][:12])} for row in box_rows()]
    for row in rows:
        row["gt_bbox"] = [
            round(edge / side, 2) for edge, side in zip(row["gt_bbox"], sizes[row["image"]] * 2, strict=True)
        ]
    assert vlm_rescore.score(rows, answers=1000).localization.examples.units_if_unsized is None


@pytest.mark.parametrize("split", ["screenspot", "screenspot_v2"])
def test_a_name_settles_the_set_of_rows_that_are_in_both(tmp_path, split):
    of_the_first = {(row["img_filename"], *row["bbox"]) for row in click_rows("screenspot", step=1)}
    rows = [row for row in click_rows() if (row["img_filename"], *row["bbox"]) in of_the_first]
    assert vlm_rescore.score(put_lines(tmp_path / f"{split}.jsonl", rows)).dataset == split
