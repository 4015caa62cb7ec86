"""`--dataset-root` and `--exclude` mean the same in every command that takes them."""

import pytest

import vlm_rescore
from lab import cli, summary_of
from simulated_dumps import box_rows, put_lines


def test_backfill_leaves_alone_what_is_excluded_and_the_dataset_roots_own_folders(lab):
    folders = [lab.add("kept"), lab.add("scratch-1"), lab.add("data/download/theirs")]
    flags = "--dataset-root", lab.runs / "data", "--exclude", "scratch*", "--no-prefect"
    assert cli("backfill", "--runs-root", lab.runs, *flags).code == 0
    assert [(folder / "image_transform.json").exists() for folder in folders] == [True, False, False]


@pytest.mark.parametrize(("flag", "glob"), [("--dataset-root", "ocid*"), ("--root-dir", "datasets/ocid-ref")])
def test_build_metadata_leaves_alone_what_is_excluded(lab, flag, glob):
    lab.dataset("refcoco"), lab.dataset("ocid-ref")
    assert cli("build-metadata", flag, lab.data, "--exclude", glob, "--no-prefect").code == 0
    assert [file.parent.name for file in lab.data.rglob("metadata-full-v2.json")] == ["refcoco"]


def test_score_takes_a_dataset_root(lab):
    assert set(summary_of(lab.add("run"), "--dataset-root", lab.data).values()) == {0.75}


def test_score_takes_its_arguments_by_position_or_by_name(tmp_path):
    file, score = put_lines(tmp_path / "refcoco_val.jsonl", box_rows()), vlm_rescore.score
    scores = [
        score(file, answers=1000),
        score("boxes", file, answers=1000),
        score("boxes", predictions=file, answers=1000),
        score(file, benchmark="boxes", answers=1000),
        score(benchmark="boxes", predictions=file, answers=1000),
        score(predictions=file, answers=1000),
    ]
    assert {each.summary["accuracy"] for each in scores} == {0.8}
    for wrong in (lambda: score(benchmark=str(file)), lambda: score(file, "boxes"), score):
        with pytest.raises(vlm_rescore.Refusal) as refusal:
            wrong()
        assert refusal.value.cause == "wrong usage"
