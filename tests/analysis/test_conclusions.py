"""`compare --pairs`, against per-example hits from the reference scorer and statsmodels' clustered regression."""

import json
import re
from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from statsmodels.stats.multitest import multipletests

import reference
import vlm_rescore
from lab import Lab, classification, cli, put
from simulated_dumps import box_rows, put_lines
from simulated_tree import write_tree
from vlm_rescore.analysis.conclusions import conclusions
from vlm_rescore.analysis.selection import Selection
from vlm_rescore.core.warnings.comparison import PartlyShared
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.store.store import Store


def hits_of(run, entries):
    """For each metric: the old hits, the new hits and the images."""
    rows, frame, hits = {}, reference.frame_of(run), {}
    for file in run.glob("eval_results/*/*/refcoco/*/*/results+rank-*.json"):
        rows |= json.loads(file.read_bytes())
    for key, entry in entries.items():
        box = reference.parse(rows[key]["model_output"])
        truths = entry["bbox"], reference.in_frame(entry["pixels"], entry["size"], *frame)
        old, new = (box is not None and reference.overlap(box, truth) >= 0.5 for truth in truths)
        hits.setdefault(reference.keys_of(entry)[0], []).append((old, new, int(entry["img_path"][-16:-4])))
    return {metric: np.array(values, float).T for metric, values in hits.items()}


def paired_test(differences, images):
    model = sm.OLS(differences, np.ones(len(differences)))
    fitted = model.fit(cov_type="cluster", cov_kwds={"groups": images.astype(int)}, use_t=True)
    return differences.mean(), fitted.pvalues[0]


def test_pairs_agree_with_an_independent_computation(tmp_path):
    runs, data = write_tree(tmp_path, runs=6, shrink=15, seed=4)
    vlm_rescore.run(runs, data, no_prefect=True, workers=1)
    entries = reference.read_entries(data, "refcoco")
    hits = {run.name: hits_of(run, entries) for run in runs.glob("llava*")}
    rows = cli("compare", "--runs-root", runs, "--pairs", "--benchmark", "refcoco", "--format", "json").json
    assert Counter(frozenset((row["run"], row["baseline"])) for row in rows) == {
        frozenset(pair): 3 for pair in combinations(hits, 2)
    }
    sides = [(hits[row["run"]][row["metric"]], hits[row["baseline"]][row["metric"]]) for row in rows]
    signs = []
    for side, prefix in enumerate(("old_", "")):
        deltas, p = zip(*(paired_test(ours[side] - theirs[side], ours[2]) for ours, theirs in sides), strict=True)
        is_significant, corrected, *_ = multipletests(p, method="holm")
        assert [row[f"{prefix}delta"] for row in rows] == pytest.approx(deltas)
        assert [row[f"{prefix}p_value"] for row in rows] == pytest.approx(corrected)
        signs.append(np.sign(deltas) * is_significant)
    expected = [
        "same" if old == new else "reversed" if old * new else "gone" if old else "new"
        for old, new in zip(*signs, strict=True)
    ]
    assert [row["conclusion"] for row in rows] == expected
    assert len(set(expected)) > 2
    assert {row["comparisons"] for row in rows} == {45}


@pytest.fixture(scope="module")
def four_runs(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("pairs"))
    lab.add("padded", "letterbox", right=120), lab.add("stretched", "resize-naive", right=80)
    lab.add("weak", "resize-naive", right=4), lab.add("weaker", "resize-naive", right=2)
    lab.run()
    return lab


def test_changed_conclusions_come_first_and_the_rest_are_counted(four_runs):
    flags = "compare", "--store", four_runs.store, "--pairs", "--metric", "RefCOCO"
    rows, done = cli(*flags, "--format", "json").json, cli(*flags)
    assert (rows[0]["run"], rows[0]["baseline"], rows[0]["conclusion"]) == ("stretched", "padded", "new")
    assert rows[0]["delta"] == pytest.approx(-1 / 3)
    assert "padded is now significantly better than stretched (+33.33 ± " in done
    assert "Unchanged: 4 significant both times, 1 significant neither time" in done
    assert "after Holm's correction for 6 comparisons" in done
    for form in ("csv", "markdown", "latex"):
        assert "weaker" in cli(*flags, "--format", form)


def test_a_conclusion_is_reversed_or_gone(lab):
    lab.add("padded", "letterbox", right=120)
    lab.add("stretched", "resize-naive", right=100), lab.add("perfect", "resize-naive", right=120)
    lab.run()
    done = cli("compare", "--store", lab.store, "--pairs", "--baseline", "padded", "--metric", "RefCOCO")
    assert "changed 2 of 2 comparisons between runs: 1 reversed, 1 no longer significant" in done
    text = " ".join(done.out.split())
    assert re.search(r"stretched was significantly better than padded \(\+.*now significantly worse \(-16.67", text)
    assert re.search(r"perfect was significantly better than padded \(\+.*no longer is \(\+0.00 ± 0.00, p = 1", text)


def test_a_baseline_keeps_only_its_own_pairs(four_runs):
    rows = vlm_rescore.open_store(four_runs.store).compare(pairs=True, baseline="weak", run="*ed", metric="RefCOCO")
    assert sorted(rows.select("run", "baseline", "baseline_new", "comparisons").rows()) == [
        (run, "weak", 2 / 60, 2) for run in ("padded", "stretched")
    ]


@pytest.mark.parametrize(
    "flags", [("--by", "frame"), ("--batches", "previous", "latest"), ("--space", "image"), ("--metric", "*@0.9*")]
)
def test_what_pairs_cannot_do_is_refused(four_runs, flags):
    assert cli("compare", "--store", four_runs.store, "--pairs", *flags).code == 2


def share_of_trials_with_a_change(store, trials, kept):
    """Equal models, whose skill varies by image. Rescoring keeps the share `kept` of the hits, and redraws the rest."""
    rng, outcomes = np.random.default_rng(0), store.latest(brief=True).values()
    counts = Counter()

    def redrawn(read, *arguments):
        old = rng.random(120) < skill
        new = np.where(rng.random(120) < kept, old, rng.random(120) < skill)
        return read(*arguments).with_columns(old_hit=pl.Series(old), hit=pl.Series(new))

    clusters = store.columns("refcoco", next(iter(outcomes)).score_id, ["cluster"])["cluster"]
    images = clusters.cast(pl.String).rank("dense") - 1
    store.rows, store.columns = partial(redrawn, store.rows), partial(redrawn, store.columns)
    for _ in range(trials):
        skill = rng.beta(2.8, 1.2, 30)[images.to_numpy()]
        found = conclusions(store, outcomes, Selection())
        counts["changed"] += bool(found.changed)
        counts["significant"] += any(pair.p_value < 0.05 for pair in found.pairs)
    return counts["changed"] / trials, counts["significant"] / trials


def test_equal_models_seldom_get_a_changed_conclusion(four_runs):
    store = Store(locate(str(four_runs.store)))
    changed, significant = share_of_trials_with_a_change(store, trials=200, kept=0.8)
    assert 0 < changed <= 0.10
    assert significant <= 0.05 + 2 * (0.05 * 0.95 / 200) ** 0.5


def test_a_training_run_stands_for_its_last_checkpoint_unless_a_step_is_named(tmp_path):
    for name, right in {"base": 0.3, "ours-checkpoint-100": 0.9, "ours-checkpoint-200": 0.6}.items():
        put_lines(tmp_path / f"qwen3-vl/{name}/refcoco_val.jsonl", box_rows(right=right))
    vlm_rescore.run(tmp_path, no_prefect=True)
    store = vlm_rescore.open_store(tmp_path)

    def deltas(**options):
        return sorted(round(delta, 6) for delta in store.compare(pairs=True, **options)["delta"])

    assert deltas() == [0.3]
    assert deltas(checkpoints="best") == deltas(run=["base", "checkpoint-100"]) == [0.6]
    assert deltas(run=["checkpoint-100", "checkpoint-200"]) == [-0.3]
    assert deltas(checkpoints="all") == [-0.3, 0.3, 0.6]


def test_runs_on_different_examples_are_paired_on_those_that_they_share(tmp_path):
    put_lines(tmp_path / "qwen3-vl-a/refcoco_val.jsonl", box_rows(right=0.3)[:100])
    put_lines(tmp_path / "qwen3-vl-b/refcoco_val.jsonl", box_rows(right=0.6)[40:][::-1])
    put_lines(tmp_path / "qwen3-vl-c/refcocog_val.jsonl", box_rows(split="refcocog_val"))
    vlm_rescore.run(tmp_path, no_prefect=True)
    done = cli("compare", "--runs-root", tmp_path, "--pairs", "--format", "json")
    (row,) = done.json
    shared = np.arange(40, 100)
    delta, p = paired_test((shared * 37 % 150 < 90).astype(float) - (shared * 37 % 150 < 45), shared)
    assert (row["n"], row["delta"], row["p_value"]) == pytest.approx((60, delta, p))
    assert (row["old_delta"], row["conclusion"]) == (row["delta"], "same")
    assert done.noted(PartlyShared)[0].shared == 60


def test_a_benchmark_with_one_protocol_has_pairs_too(lab):
    put(lab.runs / "a/result/val_epochbest.json", classification(2))
    put(lab.runs / "b/result/val_epochbest.json", classification(9)[::-1])
    lab.run()
    (row,) = lab.compare("--pairs")
    delta, p = paired_test(np.array([0, 0, *[1] * 7, 0], float), np.arange(10))
    assert (row["old_delta"], row["delta"], row["p_value"]) == pytest.approx((delta, delta, p))
