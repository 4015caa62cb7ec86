"""Results with identical answers count once, in every mean, test and rank."""

import pytest

import vlm_rescore
from lab import cli, put
from simulated_dumps import box_rows, put_lines


def scored(root, rights):
    for name, right in rights.items():
        put_lines(root / name / "refcoco_val.jsonl", box_rows(right=right))
    put(root / "rescore_pin.json", {"answers": "qwen3-vl"})
    vlm_rescore.run(root, no_prefect=True)
    return vlm_rescore.open_store(root)


def means(store, **options):
    return {
        group: (round(mean, 6), runs) for group, mean, runs in store.table(**options)["group", "mean", "runs"].rows()
    }


def of_rows(store, *patterns):
    rows = [{"name": pattern, "run": pattern} for pattern in patterns]
    return means(store, spec={"columns": [{"split": "refcoco_val"}], "rows": rows})


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Each experiment has the base model's evaluation beside its own. The last one evaluated it in another way."""
    rights = {f"t{number}/base": 0.6 for number in range(3)} | {"t3/base": 0.2}
    rights |= {"t0/ours-checkpoint-9": 0.9, "t1/ours-checkpoint-9": 0.8, "t2/ours-checkpoint-9": 0.4}
    return scored(tmp_path_factory.mktemp("sweep"), rights)


def test_copies_share_one_rank_and_one_test(sweep):
    rows = sweep.compare(metric="accuracy")
    assert rows["rank_new"].to_list() == [1, 2, 3, 3, 3, 4, 5]
    assert rows["copy_of"].to_list() == [None, None, None, "t0/base", "t0/base", None, None]
    assert "t0/base has the same answers as 2 other runs (t1/base, t2/base), so they count as one run" in rows.warnings
    assert set(sweep.compare(metric="accuracy", baseline="t3/base")["comparisons"]) == {4}
    assert set(sweep.compare(metric="accuracy", baseline="t1/base")["comparisons"]) == {4}
    assert sweep.compare(pairs=True).height == 10


def test_a_name_of_several_copies_will_do_as_a_baseline(sweep):
    assert set(sweep.compare(metric="accuracy", baseline="t[012]/base")["baseline_new"]) == {0.6}


def test_the_default_table_has_one_row_for_the_copies(sweep):
    table = sweep.table(metric="accuracy")
    assert sorted(table["mean"]) == [0.2, 0.4, 0.6, 0.8, 0.9]
    assert "Left out: 2 copies of t0/base (the same answers)." in table.warnings


def test_an_experiment_is_not_averaged_with_its_copy_of_the_baseline(sweep):
    by_experiment = means(sweep, label=r"t=^t(\d)", group_by="t", metric="accuracy")
    assert by_experiment == {"0": (0.9, 1), "1": (0.8, 1), "2": (0.4, 1), "3": (0.2, 1)}
    assert of_rows(sweep, "t1/*") == {"t1/*": (0.8, 1)}


def test_a_differing_result_is_not_a_seed_of_a_model_that_was_copied_everywhere(sweep):
    assert of_rows(sweep, "*/base") == {"*/base": (0.6, 1)}


@pytest.mark.parametrize(
    ("others", "patterns"),
    [
        ({"a/ours-step9": 0.8, "b/base": 0.6}, ["a/*"]),
        ({"a/ours": 0.8, "b/base": 0.6}, ["a/*", "b/*"]),
        ({"a/ours": 0.8, "b/base": 0.6, "c/base": 0.6}, ["a/*"]),
    ],
)
def test_each_sign_of_a_shared_baseline(tmp_path, others, patterns):
    assert of_rows(scored(tmp_path, {"a/base": 0.6, **others}), *patterns)["a/*"] == (0.8, 1)


def test_a_seed_counts_once_however_often_it_was_copied(tmp_path):
    rights = {"seed0": 0.6, "seed0-again": 0.6, "seed0-once-more": 0.6, "seed1": 0.8, "backup": 0.8}
    assert of_rows(scored(tmp_path, rights), "seed*") == {"seed*": (0.7, 2)}


def test_copies_are_known_by_their_answers_and_not_by_their_bytes_or_scores(tmp_path):
    put_lines(tmp_path / "b/refcoco_val.jsonl", [row | {"note": "again"} for row in box_rows(right=0)[::-1]])
    put_lines(tmp_path / "c/refcoco_val.jsonl", [row | {"response": "[1, 1, 2, 2]"} for row in box_rows(right=0)])
    rows = scored(tmp_path, {"a": 0}).compare(metric="accuracy")
    assert dict(rows["run", "copy_of"].rows()) == {"a": None, "b": "a", "c": None}
    assert "partial; copy]" in cli("compare", "--runs-root", tmp_path)


def test_two_evaluations_of_one_file_are_not_copies_because_they_tie(tmp_path):
    answers = {"first": "[1, 1, 2, 2]", "second": "[2, 2, 3, 3]"}
    rows = [row | {"model": model, "response": answer} for model, answer in answers.items() for row in box_rows()]
    put_lines(tmp_path / "run/refcoco_val.jsonl", rows)
    assert scored(tmp_path, {}).compare(metric="accuracy")["new", "copy_of"].rows() == [(0, None), (0, None)]
