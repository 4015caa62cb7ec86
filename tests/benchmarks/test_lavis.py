import sys
import types
from pathlib import Path

import numpy as np
import pytest

from conftest import FIXTURES, need_captions
from lab import cli, get, put, summary_of
from vlm_rescore.benchmarks.lavis import caption
from vlm_rescore.benchmarks.lavis.vqa_text import normalize
from vlm_rescore.core.warnings.benchmarks import CorpusTooSmall
from vlm_rescore.core.warnings.discovery import TolokaWithoutHeader, UnknownLavisFile


def assert_official(data, expected, benchmark, predictions, truth):
    found = summary_of(f"lavis-{benchmark}", data / predictions, *(("--truth", data / truth) if truth else ()))
    assert found == pytest.approx(get(data / "expected.json")[expected], rel=1e-13)


@pytest.mark.parametrize(("task", "truth"), [("retrieval", "retrieval/annotations.json"), ("classification", None)])
def test_the_official_scores(task, truth):
    assert_official(FIXTURES / "lavis", task, task, task, truth)


@pytest.mark.parametrize(
    ("expected", "benchmark", "predictions", "truth"),
    [
        ("okvqa", "vqa", "okvqa", "okvqa"),
        ("okvqa_retyped", "vqa", "okvqa/retyped_vqa_result.json", "okvqa/annotations.json"),
        ("aokvqa", "aokvqa", "aokvqa/result/val_vqa_result.json", None),
    ],
)
def test_the_official_scores_on_real_annotations(shared, expected, benchmark, predictions, truth):
    assert_official(shared / "data/lavis", expected, benchmark, predictions, truth)


@pytest.mark.parametrize(
    ("answer", "normal"),
    [
        ("Dont", "don't"),
        ("couldnt've couldn'tve couldntve", "couldn't've couldn't've couldntve"),
        ("somebody'd", "somebodyd"),
        ("im its oclock twas", "im its o'clock 'twas"),
        ("The  two\tdogs.", "2 dogs"),
        ("none", "0"),
        ("3.5 t-shirts", "3.5 t shirts"),
        ("t-shirt - red", "tshirt red"),
        ("1,000 x-rays", "1000 xrays"),
    ],
)
def test_vqa_normalization(answer, normal):
    assert normalize(answer) == normal


@pytest.fixture
def annotations(tmp_path):
    answers = {1: ["don't"] * 2 + ["no"] * 8, 2: ["t-shirt"] * 10, 3: ["t-shirt"] * 3 + ["top"] * 7}
    rows = [
        {
            "question_id": key,
            "answer_type": "other" if key > 1 else "yes/no",
            "answers": [{"answer": each} for each in given],
        }
        for key, given in answers.items()
    ]
    return put(tmp_path / "annotations.json", {"annotations": rows})


def vqa(**answers):
    return [{"question_id": int(key[1:].rstrip("_")), "answer": answer} for key, answer in answers.items()]


def test_vqa_from_shards_where_the_first_answer_wins(tmp_path, annotations):
    put(tmp_path / "job/result/test_rank0.json", vqa(q1="dont", q2="t-shirt"))
    shard = put(tmp_path / "job/result/test_rank1.json", vqa(q3="t-shirt", q1="no"))
    # Two matches earn 0.6 and three 0.9. A unanimous truth keeps the hyphen that the prediction loses.
    for path in (tmp_path / "job", shard):
        assert summary_of("lavis-vqa", path, "--truth", annotations) == {"agg_metrics": 50, "other": 45, "yes/no": 60}
    shard.rename(shard.with_name("test_rank2.json"))
    assert cli("score", "lavis-vqa", tmp_path / "job", "--truth", annotations).causes == ["missing shard"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (vqa(q1="a", q2="b"), "missing ids"),
        (vqa(q1="a", q2="b", q3="c", q4="d"), "unknown ids"),
        (vqa(q1="a", q2="b", q3="c", q3_="d"), "conflicting ids"),
        ([], "no rows"),
    ],
)
def test_vqa_refusals(tmp_path, annotations, rows, cause):
    done = cli("score", "lavis-vqa", put(tmp_path / "rows.json", rows), "--truth", annotations)
    assert done.code == 1
    assert done.causes == [cause]


def retrieval(tmp_path, scores, name="score_i2t.npy"):
    truth = put(
        tmp_path / "truth.json", [{"video": "v", "caption": ["a", "b"]}] * 11 + [{"video": "v", "caption": "c"}]
    )
    np.save(tmp_path / name, scores)
    return cli("score", "lavis-retrieval", tmp_path / name, "--truth", truth, "--format", "json")


def test_a_tie_counts_against_the_true_match(tmp_path):
    assert set(retrieval(tmp_path, np.zeros((12, 23))).json["summary"].values()) == {0}
    scores = (np.arange(12)[:, None] == np.arange(23) // 2).astype(np.float32)
    assert set(retrieval(tmp_path, scores).json["summary"].values()) == {100}  # its own captions may tie freely
    scores[0, 2] = 1
    found = retrieval(tmp_path, scores).json["summary"]
    assert (found["txt_r1"], found["img_r1"], found["txt_r5"]) == pytest.approx((1100 / 12, 2200 / 23, 100))
    (tmp_path / "score_i2t.npy").unlink()
    assert retrieval(tmp_path, scores.T, "score_t2i.npy").json["summary"] == found


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (np.zeros((12, 22)), "wrong length"),
        (np.zeros((23, 12)), "wrong length"),
        (np.full((12, 23), np.nan), "NaN scores"),
    ],
)
def test_retrieval_refusals(tmp_path, scores, cause):
    done = retrieval(tmp_path, scores)
    assert done.code == 1
    assert done.causes == [cause]


@pytest.mark.slow
def test_the_real_blip2_captions(shared):
    need_captions()
    data = shared / "data/lavis"
    done = cli(
        "score",
        "lavis-caption",
        data / "caption",
        "--truth",
        data / "caption/coco_karpathy_test_gt.json",
        "--format",
        "json",
    )
    found, expected = done.json["summary"], get(data / "expected.json")["caption"]
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-12)
    assert found["agg_metrics"] == found["CIDEr"] + found["Bleu_4"]
    assert round(done.json["published"]["CIDEr"], 4) == 1.3645
    assert found["METEOR"] == pytest.approx(done.json["published"]["METEOR"], abs=5e-4)


@pytest.mark.slow
def test_cider_on_one_image_is_zero_with_a_warning(tmp_path):
    need_captions()
    put(tmp_path / "result/test_epochbest.json", [{"image_id": 1, "caption": "a dog runs"}])
    truth = put(tmp_path / "gt.json", {"annotations": [{"image_id": 1, "id": 1, "caption": "a dog runs"}]})
    done = cli("score", "lavis-caption", tmp_path / "result/test_epochbest.json", "--truth", truth, "--format", "json")
    assert (done.json["summary"]["CIDEr"], done.warnings) == (0, [CorpusTooSmall(1)])


def test_a_line_break_in_a_caption_shifts_no_other():
    need_captions()
    said = {"1": ["A dog\r\nruns\u2028here."], "2": [""], "3": ["Café, open!"]}
    assert caption._tokenized(said) == {"1": ["a dog runs here"], "2": [""], "3": ["café open"]}


def test_spice_is_opt_in_and_keeps_each_score_with_its_image(monkeypatch):
    """Against a stand-in, since the real one downloads CoreNLP. Like that, it answers in order of id."""

    class Spice:
        def compute_score(self, references, said):
            return None, [{"All": {"f": float(key)}} for key in sorted(said)]

    monkeypatch.setitem(sys.modules, "pycocoevalcap.spice.spice", types.SimpleNamespace(Spice=Spice))
    said = {"2": ["b"], "1": ["a"]}
    assert caption._spice(said, said) == [None, None]
    monkeypatch.setenv("VLM_RESCORE_SPICE", "1")
    assert caption._spice(said, said) == [2.0, 1.0]


def answered(*pairs):
    return [{"question_id": at, "pred_ans": said, "gt_ans": truth} for at, (said, truth) in enumerate(pairs)]


LEFT = ["left", "first", "the first", "the first", "1", "Input A", "3d model"]
GQA = answered(("The Two dogs.", "2 dogs"), ("t shirt", "T-shirt"), ("no", "yes"), ("red car", "red"), (None, "a"))
OPEN_QA = {
    # Both sides are normalized, and must then be equal: the first two are.
    "gqa": (GQA, 40),
    "msvd": (answered(("man", "man"), ("woman", "man")), 50),
    # A word of the first, "one" as 1 in the second, and the whole of the third. Synonyms are not normalized.
    "discrn": (
        answered(*((said, LEFT) for said in ("It is the left.", "one", "A 3D model", "Input A", "lefty", ""))),
        50,
    ),
    "discrn-of-ten": (answered(*[("b", list("bcdefghijk"))] * 20), 100),
    # Exact matches only: 1, 2/3, 0.
    "aokvqa": (answered(("cat", ["cat"] * 10), ("cat", ["cat"] * 2 + ["dog"] * 8), ("Cat", ["cat"] * 10)), 500 / 9),
    "aokvqa-part": (answered(("cat", ["cat"] * 10)), 100),
}


def test_tasks_that_share_a_file_name_each_go_by_their_own_rule(lab):
    for run, (rows, _) in OPEN_QA.items():
        put(lab.runs / run / "result/val_vqa_result.json", rows)
    put(lab.runs / "gqa-worse/result/val_vqa_result.json", [row | {"pred_ans": "no"} for row in GQA])
    assert lab.run().code == 0
    rows = {row["run"]: row for row in lab.compare("--metric", "acc")}
    assert {run: rows[run]["new"] for run in OPEN_QA} == pytest.approx({run: acc for run, (_, acc) in OPEN_QA.items()})
    assert {run: row["rank_new"] for run, row in rows.items()} == dict.fromkeys(OPEN_QA, 1) | {"gqa-worse": 2}


def test_what_cannot_be_scored_is_named_and_fails_no_batch(lab):
    put(lab.runs / "pnp/result/test_vqa_result.json", GQA)
    put(lab.runs / "pnp/result/test_vqa_result_rank0.json", GQA)
    put(lab.runs / "pnp/result/test_caption_result.json", [{"question_id": 1, "caption": ["answer", "image_id"]}])
    put(lab.runs / "hidden/result/test_vqa_result.json", answered(("yes", None)))
    put(lab.runs / "numbers/result/val_vqa_result.json", answered((3, 3)))
    put(lab.runs / "cut/result/val_epoch0.json", b"")
    put(lab.runs / "other/result/settings.json", {"lr": 1})
    put(lab.runs / "toloka/answer.csv", b"\0\0\0")
    done = lab.run("--verbose")
    assert (done.code, done.states) == (0, {"scored": 1, "skipped": 2})
    assert done.causes == ["no truth", "unknown LAVIS task"]
    assert "hidden/result/test_vqa_result.json: some rows have no gt_ans" in done
    assert [(Path(note.file).name, list(note.keys)) for note in done.noted(UnknownLavisFile)] == [
        ("val_epoch0.json", []),
        ("test_caption_result.json", ["question_id", "caption"]),
    ]
    assert done.noted(TolokaWithoutHeader)
    assert "settings.json" not in done
    assert "rank0" not in done
