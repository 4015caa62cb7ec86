"""A batch's summary: its facts, and that the terminal, the artifacts and the report give the same ones."""

import html
import re
import shutil
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from scipy.stats import ttest_rel

import vlm_rescore
from lab import Lab, as_an_ordinary_user, cli, cli_process, put, unpacked
from simulated_dumps import box_rows, put_lines
from vlm_rescore.flows.form_messages import with_form_titles
from vlm_rescore.flows.parameters import RunParameters
from vlm_rescore.reports import artifacts
from vlm_rescore.reports.summary.build import summarize
from vlm_rescore.reports.summary.model import Item
from vlm_rescore.reports.summary.terminal import item_lines
from vlm_rescore.tasks import steps

PREFIX = "archive/Qwen3-VL-8B-Instruct-GRPO-RefCOCO-"
QUESTIONS = ["Finished", "Needs your action", "Conclusions", "New results", "Reported scores"]


def run(root, *more):
    return cli("run", "--runs-root", root, "--no-prefect", "--workers", 1, *more)


def plain(markup):
    markup = re.sub(r"(?s)<(script|style).*?</\1>", "", markup)
    return " ".join(html.unescape(re.sub(r"</?(a|b|strong|span)\b[^>]*>", "", markup)).split())


def text_of_html(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", plain(markup.replace("&lt;", "&amp;lt;")))).split())


def text_of_markdown(markdown):
    return text_of_html(MarkdownIt("commonmark").render(markdown))


def add(root, name, right, *, n=200, unread=0, seed=0):
    """Write a dump whose script scored its rows and could not read the first `unread` answers. Return the hits."""
    rows = box_rows(n, right=right, seed=seed)
    for number, row in enumerate(rows):
        parsed = [int(edge) for edge in re.findall(r"\d+", row["response"])]
        row |= {"parsed": parsed if number >= unread else [0] * 4, "correct": int(number >= unread and parsed[2] > 30)}
    put_lines(root / f"{PREFIX}{name}/refcoco_val.jsonl", rows)
    return [int(number * 37 % n < right * n) for number in range(n)]


@pytest.fixture(scope="module")
def second_night(tmp_path_factory):
    root = tmp_path_factory.mktemp("summary")
    base = add(root, "lora/base", 0.8, unread=120, seed=1)
    for step, right in ((100, 0.6), (200, 0.9), (300, 0.85)):
        add(root, f"lora/tuned-checkpoint-{step}", right, seed=step)
    add(root, "full/tuned-checkpoint-100", 0.7)
    run(root)
    add(root, "lora/tuned-checkpoint-400", 0.8, seed=400)
    put(root / f"{PREFIX}full/tuned-checkpoint-100/refcoco_val.jsonl", b'{"image": "a.jpg", "gt_bbox": [1, 2')
    return root, run(root), sum(base[120:]) / 2


def test_the_terminal_the_artifacts_and_the_report_carry_the_same_facts(second_night):
    root, done, saved = second_night
    cli("report", "--runs-root", root, "--out", root / "report.html")
    summary = summarize(done.batch)
    places = {
        "terminal": " ".join(done.out.split()),
        "summary command": " ".join(cli("summary", "--runs-root", root).out.split()),
        "artifact": text_of_markdown(artifacts.render_summary(summary, str)),
        "report": text_of_html((root / "report.html").read_text()),
    }
    facts = [
        "Finished with errors. 6 results: 1 scored, 4 current, 1 blocked.",
        "for full/tuned@100 (refcoco_val).",
        "Rescoring changed 1 of 1 comparison between runs: 1 no longer significant.",
        f"lora/tuned@400 was significantly better than lora/base (+{80 - saved:.2f}",
        "1 new. 1 checkpoint scored significantly worse than an earlier one.",
        "lora/tuned@400 scores 80.00 on refcoco_val: 5.00 below step 300, the previous checkpoint (p = 0.001), "
        "and 10.00 below step 200, the highest earlier one (p < 0.001).",
        "1 result reports a score that is wrong by a point or more (none new).",
        f"lora/base (refcoco_val): the file reports {saved:.2f}, and 80.00 is right: the evaluation script could not",
        f"Run names are shown without “{PREFIX}”.",
    ]
    for place, text in places.items():
        assert [fact for fact in facts if fact not in text] == [], (place, text)
        assert sorted(QUESTIONS, key=text.index) == QUESTIONS, place

    for place in ("artifact", "report"):  # which give the answers together, ahead of the lists
        assert "The largest fall: lora/tuned@400 on refcoco_val, -10.00 against step 200." in places[place]
        assert "The cause: the evaluation script could not read the answer." in places[place]

    in_full = [
        " ".join(cli("summary", "--runs-root", root, "--verbose").out.split()),
        text_of_markdown(artifacts.render_details(summary, str)),
        places["report"],
    ]
    items = [each for section in summary.sections for item in section.items for each in (item, *item.details)]
    for text in in_full:
        assert [item.text for item in items if " ".join(item.text.split()) not in text] == []
    assert all(f"lora/tuned@400 is {PREFIX}lora/tuned-checkpoint-400" in text for text in in_full[:2])


def test_a_checkpoint_is_tested_as_scipy_tests_it(tmp_path):
    before = add(tmp_path, "tuned-checkpoint-1", 0.82, seed=1)
    run(tmp_path)
    after = add(tmp_path, "tuned-checkpoint-2", 0.85, seed=2)
    p_value = ttest_rel(after, before).pvalue
    assert f"3.00 above step 1, the previous checkpoint and the highest earlier one (p = {p_value:.3f})" in run(
        tmp_path
    )
    add(tmp_path, "tuned-checkpoint-3", 0.845, seed=3)
    done = run(tmp_path)
    assert "0.50 below step 2, the previous checkpoint and the highest earlier one (not significant)" in done
    assert "significantly worse" not in done


def test_a_debugging_run_is_not_the_previous_checkpoint(tmp_path):
    add(tmp_path, "tuned-checkpoint-1", 0.8), add(tmp_path, "tuned-checkpoint-2", 0.7, seed=2)
    add(tmp_path, "tuned-checkpoint-3", 1, n=40)
    run(tmp_path)
    add(tmp_path, "tuned-checkpoint-4", 0.8, seed=4)
    assert "10.00 above step 2, the previous checkpoint (p < 0.001), and level with step 1, the highest" in run(
        tmp_path
    )


def test_a_real_checkpoint_that_fell_back(shared, tmp_path):
    tree = unpacked(shared, "lab-tree.tar.xz", tmp_path) / "lab-tree/Qwen2.5-VL-7B-GRPO-REC-lora"
    name = "qwen2.5-vl-7b-grpo-rec-lora-checkpoint-{}".format
    for folder in tree.iterdir():
        if folder.name not in (name(100), name(5000)):
            shutil.rmtree(folder)
    run(tree)
    shutil.copytree(tree / name(100), tree / name(6000))
    assert (
        "scores 88.90 on refcoco_val: 2.45 below step 5000, "
        "the previous checkpoint and the highest earlier one (p < 0.001)" in run(tree)
    )


def test_a_score_that_we_cannot_reproduce_is_not_called_wrong(tmp_path):
    rows = [row | {"correct": int(number % 7 == 0)} for number, row in enumerate(box_rows(210))]
    put_lines(tmp_path / "qwen3-vl/refcoco_val.jsonl", rows)
    done = run(tmp_path)
    assert "the file reports 14.29, and we get 80.00." in done
    assert "None is known to be wrong" in done


def test_a_harness_score_is_wrong_only_if_it_is_the_old_protocols(lab):
    folders = {name: lab.add(name, right=right) for name, right in (("old", 90), ("new", 96), ("neither", 102))}
    lab.run()
    rows = {(row["run"], row["metric"]): row for row in lab.compare()}
    for name, folder in folders.items():
        summary = {metric: row.get(name, 0.123) for (run_name, metric), row in rows.items() if run_name == name}
        put(folder / "metrics.json", {"summary": summary})
    done = lab.run()
    assert "Reported scores: 1 result reports a score that is wrong" in done
    assert "and 75.00 is right: the harness did not map the ground truth into the model's frame" in done
    assert "the file reports 12.30, and we get 85.00." in done


def test_the_one_line_of_a_failed_batch_has_the_fault_and_its_remedy(lab):
    lab.add("lost", None)
    line = summarize(lab.run().batch).in_one_line()
    assert re.fullmatch(
        r"Blocked: missing config for lost .*\. Restore the run's config[^:]*\. 1 result: 1 blocked\.", line
    )


def test_a_place_that_cannot_be_read_needs_action(lab):
    lab.add("sound"), lab.add("private")
    (lab.runs / "private").chmod(0)
    try:
        done = cli_process("run", *lab.roots, "--no-prefect", "--workers", 1, prefix=as_an_ordinary_user())
    finally:
        (lab.runs / "private").chmod(0o755)
    actions = " ".join(done.out.split("\n\n")[1].split())
    assert "Left out: 1 place that could not be read" in actions and "private was not searched" in actions


def test_try_one_ranks_against_the_store(lab):
    lab.add("first", right=110), lab.add("third", right=60)
    lab.run()
    lab.add("second")
    done = lab.run("--try-one", "second")
    assert "75.00 on refcoco-full RefCOCO (rank 2 of 3)" in done
    assert "1→1" not in done


def test_many_results_and_faults_fit_a_screen_and_cut_lists_say_so(tmp_path):
    lab = Lab(tmp_path)
    name = "llava-lvis4v-lrv+a-long-name-of-a-model-with-its-backbone-{}+stage-finetune".format
    for number in range(40):
        folder = lab.add(
            name(number),
            ["letterbox", "resize-naive", None, "odd"][number % 4],
            right=70 + number,
            answers_in="letterbox",
        )
        if number % 10 == 0:
            (folder / "results+rank-0.json").write_text("{")
        if number % 10 == 4:
            (folder / "results+rank-1.json").unlink()
    done = lab.run()
    assert sum(max(1, -(-len(line) // 80)) for line in done.out.splitlines()) <= 45
    assert all(question in done for question in QUESTIONS)
    paragraphs = {part.partition(":")[0]: part for part in done.out.split("\n\n")}
    for section in summarize(done.batch).sections:
        text = " ".join(paragraphs[section.title].split())
        more = re.search(r"And (\d+) more\.|(\d+) items? not shown", text)
        rest = int(more[1] or more[2]) if more else 0
        assert paragraphs[section.title].count("\n- ") + rest == len(section.items) + section.unlisted
    assert "not shown" in done or "more." in done
    everything = cli(*done.out.splitlines()[-1].split()[1:])
    assert all(name(number) in everything for number in range(40))


STEPS = ["OPEN_STORE", "DISCOVER", "JUDGE", "PLAN", "BACKFILL", "BUILD_METADATA", "MAKE_JOBS", "RECORD", "REPORT"]


@pytest.mark.parametrize("when", [*STEPS, *(f"after {step}" for step in STEPS[-2:]), "publishing"])
def test_news_is_announced_once_wherever_a_night_is_stopped(tmp_path, monkeypatch, when):
    add(tmp_path, "tuned-checkpoint-1", 0.8, n=100), add(tmp_path, "other", 0.8, n=100, seed=5)
    run(tmp_path)
    add(tmp_path, "tuned-checkpoint-2", 0.6, n=100), add(tmp_path, "other", 0.7, n=100, seed=5)
    step = getattr(steps, when.split()[-1], None)

    def stop(*inputs):
        if when.startswith("after"):
            step.action(*inputs)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        if step:
            patch.setattr(steps, when.split()[-1], replace(step, action=stop))
        vlm_rescore.run(tmp_path, no_prefect=True, workers=1, report=True, publish=None if step else stop)
    run(tmp_path, "--try-one", "checkpoint-1")  # which must not count as having told of the others
    for done in (run(tmp_path), cli("summary", "--runs-root", tmp_path)):
        assert "scores 60.00 on refcoco_val: 20.00 below step 1" in done
        assert "other went from 80.00 to 70.00 (-10.00) on refcoco_val: predictions changed." in done
    assert "New results: None since the last batch." in run(tmp_path)


def test_every_step_of_a_batch_is_among_those_that_are_stopped():
    assert {name for name in vars(steps) if name.isupper() and len(name) > 1 and "ONLY" not in name} == set(STEPS)


@pytest.mark.parametrize(
    ("remedy", "in_the_form"),
    [
        ("Use the --dataset-root of this run.", "Use the “Dataset root” of this run."),
        ("Use --store-only.", "Use the field “Store only”."),
        ("Add --column box=F", "Add --column box=F. The form has no field for --column, so do that in a terminal."),
    ],
)
def test_a_remedy_names_the_fields_of_the_form(remedy, in_the_form):
    assert with_form_titles(remedy, RunParameters()) == in_the_form


def test_details_keep_their_commands_when_there_is_room_for_more():
    item = Item("2 results are suspect.", details=[Item("a", command="pin a"), Item("b", command="pin b")])
    assert [line.strip() for line in item_lines(item, 3)][1:] == ["a", "pin a", "b", "pin b"]
