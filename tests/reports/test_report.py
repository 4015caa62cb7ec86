"""The report in a browser, on 200 simulated runs with long names. Its scores are checked against the commands'."""

import re
import shlex
import shutil
import subprocess
from itertools import product
from types import SimpleNamespace
from urllib.parse import urlencode
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

from conftest import REPOSITORY, need
from firefox import firefox_tab
from lab import Lab, classification, cli, editing, put, unpacked
from simulated_dumps import box_rows, put_lines
from simulated_logs import OBJECTS, lmms_eval_log, scaled
from simulated_tree import write_tree
from vlm_rescore.stats import statistics

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=alert(1)><!--<script>&'\""
ANSWER = "</script></code><img src=x onerror=alert(2)>"
METRICS = [f"accuracy__{name}" for name in ("RefCOCO", "RefCOCO+", "RefCOCOg")] + [
    f"accuracy__OCIDRef-{name}" for name in ("Maximum", "Medium", "Minimum", "All")
]
CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.replace(/\\s+/g, ' ').trim()))"


def name_of(model, size, seed):
    backbone = {
        "pad": "clip-vit-l-336px-letterbox",
        "stretch": "siglip-vit-so400m-384px-resize-naive",
        "crop": "in1k-vit-l-resize-crop",
    }[model]
    return f"llava-lvis4v-lrv+simulated-{backbone}+{size}b+stage-finetune+x{seed}"


PADDED, CROPPED, STRETCHED = name_of("pad", 7, 1), name_of("crop", 7, 1), name_of("stretch", 7, 1)
NO_CONFIG, SUSPECT, PINNED, MISQUOTED, BROKEN, DROPPED = (name_of("pad", 13, seed) for seed in range(2, 8))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    runs, data = write_tree(root, runs=200, shrink=50)
    store, out = runs / ".vlm-rescore", root / "report.html"
    (runs / name_of("pad", 7, 0)).rename(runs / HOSTILE)
    for rank in (runs / HOSTILE).rglob("results+*"):
        with editing(rank) as rows:
            for row in rows.values():
                row["model_output"] += f" # {ANSWER}"
    (runs / NO_CONFIG / "config.json").unlink()
    for run, policy in ((SUSPECT, "resize-naive"), (PINNED, "resize-naive")):
        with editing(runs / run / "config.json") as config:
            config["model"]["image_resize_strategy"] = policy
    with editing(next((runs / MISQUOTED).rglob("refcoco-full/*/metrics.json"))) as published:
        published["summary"]["accuracy__RefCOCO"] = 0.123
    for rank in (runs / DROPPED).rglob("results+*"):  # right under the old protocol, and so wrong under the new one
        with editing(rank) as rows:
            for row in rows.values():
                row["model_output"] = str(row["ground_truth_bbox"])
    command = "run", "--runs-root", runs, "--dataset-root", data, "--no-prefect", "--workers", 1
    cli(*command)
    cli("pin", runs / PINNED, "--frame", "letterbox", "--reason", "it was trained with padding")
    next((runs / BROKEN).rglob("refcoco-full/*/results+rank-0.json")).write_text("{")
    cli(*command)
    (root / "empty").mkdir()
    assert cli("run", "--runs-root", root / "empty", "--store", store, "--no-prefect").code == 1
    assert cli("report", "--store", store, "--out", out).code == 0

    def ask(command, *more):
        return cli(command, "--store", store, "--format", "json", *more).json

    return SimpleNamespace(root=root, out=out, ask=ask)


@pytest.fixture
def visit(browser):
    """Opens a report. It must ask for nothing, log nothing, and run no script of a user's."""
    events, pages = [], []

    def open_page(file, width=1366, **view):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}))
        page.on("request", lambda asked: asked.url.startswith(("data:", file.as_uri())) or events.append(asked.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.goto(f"{file.as_uri()}#{urlencode(view)}")
        page.wait_for_selector("#page h2" if "run" in view else "#shown")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert events == []


def percent(value, sign=""):
    return f"{100 * value:{sign}z.2f}"


def rows_of(page, selector):
    return page.locator(f"{selector} tr").evaluate_all(CELLS)


def names(page):
    return page.locator(".runs a.name").evaluate_all("links => links.map(link => link.title)")


def short(run):
    return run.removeprefix("llava-lvis4v-lrv+simulated-").replace("+stage-finetune", "")


@pytest.mark.parametrize("space", ["image", "official"])
def test_each_cell_is_what_compare_gives(lab, visit, space):
    page = visit(lab.out)
    assert page.input_value("#space") == "official"
    page.select_option("#space", space)
    expect(page.locator("html")).to_have_attribute("data-space", space)
    shown = dict(zip(names(page), rows_of(page, ".runs tbody"), strict=True))
    assert len(shown) == 200
    expected = lab.ask("compare")
    assert len(expected) == 199 * 7
    for row in expected:
        value, rank = row["new_in_image_space" if space == "image" else "new"], row["rank_new"]
        if space == "image" and rank:
            ranked = [other for other in expected if other["metric"] == row["metric"] and other["rank_new"]]
            rank = 1 + sum(other["new_in_image_space"] > value + 1e-10 for other in ranked)
        place, was = f"#{rank}" if rank else "unranked", f", was #{row['rank_old']}" * (rank != row["rank_old"])
        change = percent(row["delta"], "+") + "*" * (row["p_value"] < 0.05)
        cell = f"{percent(value)} {place} {percent(row['old'])} → {percent(row['new'])} {change}{was}"
        assert shown[row["run"]][1 + METRICS.index(row["metric"])] == cell
        assert row["frame"] in shown[row["run"]][0].removeprefix(short(row["run"]))
    assert "blocked" in shown[NO_CONFIG][0]
    assert "pinned" in shown[PINNED][0]


def test_a_new_leader_is_named_with_its_test(tmp_path, visit):
    lab = Lab(tmp_path)
    lab.add("stretch", "resize-naive", right=80)
    lab.add("padded", right=110)
    lab.add("crop", "resize-crop", right=60)
    lab.run()
    cli("report", "--store", lab.store, "--out", tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    text = page.text_content("#conclusions")
    assert "padded now ranks first, and is significantly better than the former leader, stretch (+25.00" in text
    page.locator("#conclusions").get_by_role("link", name="padded").first.click()
    expect(page.locator("#page h2")).to_have_text("padded")


def test_the_first_screen_answers_the_five_questions(lab, visit):
    for width, height in ((1366, 800), (375, 800)):
        page = visit(lab.out, width=width)
        box = page.locator("#answers").bounding_box()
        assert box["y"] + box["height"] < height
    assert page.inner_text("#status").startswith("Failed: no results. 400 results:")
    answers = dict(zip(*(page.locator(f"#answers {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert list(answers) == ["Needs your action", "Conclusions", "New results", "Reported scores"]
    assert "3 blocked" in answers["Needs your action"]
    assert re.match(r"None since the last batch. The batch of .* had 2 rescored\.", answers["New results"])
    assert [text.endswith("pin changed.") for text in page.locator("#news .sentence").all_inner_texts()] == [True] * 2

    commands = {(row["run"], row["suggestion"]) for row in lab.ask("audit") if row["suggestion"]}
    assert {SUSPECT, NO_CONFIG} <= {run for run, _ in commands}
    assert {command for _, command in commands} <= set(page.locator("#actions code").all_text_contents())
    warnings = page.text_content("#warnings")
    assert f"{short(MISQUOTED)} (refcoco-full): the reported scores match neither" in warnings
    assert "it was trained with padding" in warnings


def test_every_wrong_score_is_listed(lab, visit):
    page = visit(lab.out)
    doubted = {row["result"] for row in lab.ask("audit", "--verdict", "suspect")}
    wrong = {
        (row["run"], row["dataset"])
        for row in lab.ask("compare")
        if row["rank_new"] and round(abs(row["delta"]), 9) >= 0.01 and row["result"] not in doubted
    } - {(MISQUOTED, "refcoco-full")}
    assert f"{len(wrong)} results report a score that is wrong" in page.inner_text("#answers")
    page.locator("#wrong-scores").get_by_text(f"list the {len(wrong)}").click()
    listed = page.locator("#wrong-scores .details a:visible").evaluate_all("links => links.map(link => link.title)")
    assert sorted(listed) == sorted(run for run, _ in wrong)


def test_the_remedy_of_a_skipped_result_is_copied_and_runs(tmp_path, visit):
    put_lines(tmp_path / "it's ours/preds.jsonl", box_rows(right=0.03))
    assert cli("run", "--runs-root", tmp_path, "--no-prefect").states == {"skipped": 1}
    cli("report", "--runs-root", tmp_path, "--out", tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    page.get_by_role("button", name="Copy").click()
    page.focus("#find")
    page.keyboard.press("Control+V")
    done = cli(*shlex.split(page.input_value("#find"))[1:])
    assert (done.code, "accuracy" in done) == (0, True)


def test_finding_filtering_sorting_and_going_back(lab, visit):
    page = visit(lab.out)
    links = page.locator(".runs a.name")
    page.fill("#find", PADDED)  # which is also the start of ten other names
    expect(links).to_have_text([short(PADDED)])
    page.fill("#find", short(NO_CONFIG))
    expect(links).to_have_text([short(NO_CONFIG)])
    page.fill("#find", "*crop+7b*+x[0-3]")
    expect(links).to_have_count(4)
    page.fill("#find", "*CROP+13b*")
    expect(links).to_have_count(25)
    page.select_option("#only", "seed=3")
    expect(links).to_have_text([short(name_of("crop", 13, 3))])
    mailed = page.url
    page.go_back()
    expect(links).to_have_count(25)
    page.go_back()
    expect(links).to_have_count(200)
    page.goto("about:blank")
    page.goto(mailed)
    expect(links).to_have_text([short(name_of("crop", 13, 3))])

    largest = {}
    for row in lab.ask("compare"):
        if row["rank_new"]:
            largest[row["run"]] = max(largest.get(row["run"], 0), abs(row["delta"]))
    order = names(visit(lab.out, sort="change"))
    assert [largest[run] for run in order[:-1]] == sorted(largest.values(), reverse=True)
    assert {row["delta"] < 0 for row in lab.ask("compare", "--run", DROPPED, "--benchmark", "refcoco")} == {True}


@pytest.mark.parametrize("field", ["frame", "llm_backbone_id"])
def test_groups_are_those_of_table(lab, visit, field):
    page = visit(lab.out, group=field)
    shown = {row[0].split()[0]: row[1:] for row in page.locator("tr.group").evaluate_all(CELLS)}
    cells = lab.ask("table", "--group-by", field)
    assert len(cells) == 7 * (3 if field == "frame" else 2)
    for cell in cells:
        expected = f"{percent(cell['mean'])} ± {percent(cell['sd'])} mean ± sd of {cell['runs']} runs"
        assert shown[cell["group"]][METRICS.index(cell["metric"])] == expected


def test_a_run_is_opened_and_its_text_stays_text(lab, visit):
    page = visit(lab.out)
    page.locator(".runs").get_by_role("link", name=HOSTILE).click()
    expect(page.locator("#page h2")).to_have_text(HOSTILE)
    shown = {row[0]: row for row in rows_of(page, "#page")}
    for row in lab.ask("compare"):
        if row["run"] == HOSTILE:
            p = p_of(row).replace(" ", "")
            cells = shown[f"{row['metric']} (%)"]
            assert [cells[1], *cells[3:5], cells[-2]] == [str(row["n"]), percent(row["old"]), percent(row["new"]), p]
    assert shown["Decoding"][1] == "letterbox with strict answers, from the run's config"
    assert any(key.startswith("letterbox/strict") for key in shown)
    assert "added" in [row[-1] for row in shown.values()]

    cards = page.locator("#page .examples").last.locator("figure").all_inner_texts()
    listed = {row["id"]: row for row in lab.ask("examples", HOSTILE, "--benchmark", "refcoco")}
    assert sum(card.startswith("Gained") for card in cards) == 3
    assert any(card.startswith("Lost") for card in cards)
    gained = sum(row["hit"] and not row["old_hit"] for row in listed.values())
    assert f"3 of the {gained} gained" in page.inner_text("#page")
    for card in cards:
        row = listed[re.search(r"Example (-?\d+)", card)[1]]
        assert card.startswith(f"{'Gained' if row['hit'] else 'Lost'}: {row['expression']}")
        assert row["hit"] != row["old_hit"]
        assert ANSWER in card
    assert page.locator("#page image").count() >= 6
    page.go_back()
    expect(page.locator(".runs").get_by_role("link", name=HOSTILE)).to_be_focused()
    assert "--frame letterbox" in visit(lab.out, run=NO_CONFIG).inner_text("#page")


@pytest.mark.parametrize("space", ["image", "official"])
def test_two_runs_differ_as_compare_says(lab, visit, space):
    page = visit(lab.out, space=space)
    page.get_by_label(f"Compare {STRETCHED}", exact=True).check()
    page.get_by_label(f"Compare {CROPPED}", exact=True).click()
    for run in (CROPPED, HOSTILE, name_of("pad", 13, 24)):
        page.select_option("#pick-run", run)
        expect(page.locator("#page a.name").first).to_have_text(short(run))
        rows = cli(*shlex.split(page.inner_text("#page code"))[1:], "--format", "json").json
        assert {(row["run"], row["space"]) for row in rows} == {(run, space)}
        rows = {re.sub(r"@[\d.]+", "", row["metric"]): row for row in rows}
        expected = [
            [percent(row["baseline_new"]), percent(row["new"]), starred(row), interval(row), p_of(row)]
            for row in map(rows.get, METRICS)
        ]
        assert [cells[2:] for cells in rows_of(page, "#differences tbody")] == expected


def interval(row):
    return f"{percent(row['ci_low'], '+')} to {percent(row['ci_high'], '+')}"


def starred(row):
    return percent(row["delta"], "+") + "*" * (row["p_value"] < 0.05)


def p_of(row):
    return "< 0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}"


def test_other_benchmarks_are_paired_too(tmp_path, visit):
    for run, right in (("a", 3), ("b", 8), ("c", 5)):
        put(tmp_path / run / "result/val.json", classification(right))
    put(tmp_path / "d/result/val.json", classification(5)[:7])
    cli("run", "--runs-root", tmp_path, "--no-prefect", "--workers", 1)
    store, out = tmp_path / ".vlm-rescore", tmp_path / "report.html"
    cli("report", "--store", store, "--out", out)
    (row,) = cli(
        "compare", "--store", store, "--baseline", "c", "--run", "b", "--metric", "acc", "--format", "json"
    ).json
    assert rows_of(visit(out, baseline="c", run="b"), "#differences tbody")[0][-3:-1] == ["+30.00", interval(row)]
    assert "no current scores on the same examples" in visit(out, baseline="c", run="d").inner_text("#page")


def test_every_chart_is_saved_with_labels_that_differ(lab, visit):
    page = visit(lab.out, find="*clip-vit-l-336px*+x1?")
    buttons = page.get_by_role("button", name="Save as SVG").all()
    assert len(buttons) == page.locator("svg.chart").count() == 7 + 2
    for button in (buttons[0], buttons[-1]):
        with page.expect_download() as saving:
            button.click()
        drawing = ElementTree.parse(saving.value.path()).getroot()
        assert drawing.tag == "{http://www.w3.org/2000/svg}svg"
        assert saving.value.suggested_filename.endswith(".svg")
    for line in page.locator("svg.chart").first.locator("g").all():
        name, label = line.locator("title").text_content().partition(":")[0], line.locator("text").text_content()
        assert len(label) < 60
        assert all(part in label for part in re.findall(r"\+\d+b|\+x\d+", name))


def print_out(page, file):
    need(shutil.which("pdftotext"), "pdftotext")
    page.pdf(path=file, prefer_css_page_size=True)
    return subprocess.check_output(["pdftotext", "-raw", file, "-"], text=True)


def test_the_main_parts_fit_three_pages(lab, visit):
    printed = print_out(visit(lab.out), lab.root / "short.pdf")
    assert printed.count("\f") <= 3
    assert all(text in printed for text in ("Needs your action", "Reported scores", "#1", "And 180 more runs"))


def test_a_real_labs_report(shared, tmp_path, visit):
    tree = unpacked(shared, "lab-tree.tar.xz", tmp_path) / "lab-tree"
    cli("run", "--runs-root", tree, "--no-prefect", "--workers", 1)
    cli("report", "--runs-root", tree, "--out", tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.locator(".runs tbody .rank").first.inner_text().strip() == "#1"
    curves = page.locator(".curves figure")
    assert curves.count() == curves.filter(has=page.locator(".baseline")).count() > 3
    assert "original-model: 86.85" in curves.filter(has_text="RefCOCO val").text_content()
    printed = print_out(page, tmp_path / "report.pdf")
    assert (printed.count("\f") <= 3, printed.splitlines().count("training step")) == (True, curves.count())


def test_every_score_and_command_can_be_printed(lab, visit):
    page = visit(lab.out, theme="dark")
    page.select_option("#all", "yes")
    expect(page.locator("html")).to_have_attribute("data-all", "yes")
    printed = print_out(page, lab.root / "report.pdf")
    assert all("OCIDRef-All" in "".join(sheet.split()) for sheet in printed.split("\f") if "→" in sheet)
    printed = "".join(printed.split())
    for row in lab.ask("compare"):
        assert f"{percent(row['old'])}→{percent(row['new'])}" in printed
        assert short(row["run"]).replace(" ", "") in printed
    assert all("".join(row["suggestion"].split()) in printed for row in lab.ask("audit") if row["suggestion"])


def test_on_a_phone_a_laptop_and_in_the_dark(lab, visit):
    page = visit(lab.out)
    assert page.locator(".scroll:has(.runs)").evaluate("table => table.scrollWidth <= table.clientWidth")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"

    page = visit(lab.out, width=375)
    page.locator(".runs tbody td").last.scroll_into_view_if_needed()
    assert 0 <= page.locator(".runs a.name").last.bounding_box()["x"] < 100
    for each in (page, visit(lab.out, width=375, run=PADDED), visit(lab.out, width=375, run=PADDED, baseline=CROPPED)):
        assert each.evaluate("document.documentElement.scrollWidth") <= 375


def test_by_keyboard(lab, visit):
    page = visit(lab.out)
    page.keyboard.press("/")
    expect(page.locator("#find")).to_be_focused()
    page.keyboard.type("crop+7b")
    expect(page.locator(".runs a.name")).to_have_count(25)
    best = names(page)[0]
    while not page.evaluate("document.activeElement.id.startsWith('column')"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-sort=ascending] button")).to_be_focused()
    assert names(page)[-1] == best
    for key in ["Tab"] * 8 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#page h2")).to_be_focused()


def test_typing_draws_the_tables_once(lab, visit):
    page = visit(lab.out)
    page.evaluate("""() => {
        window.drawings = 0;
        new MutationObserver(() => drawings++).observe(document.getElementById("tables"), { childList: true });
        const box = document.getElementById("find");
        for (const letter of "crop+7b") { box.value += letter; box.dispatchEvent(new Event("input")); }
    }""")
    expect(page.locator(".runs a.name")).to_have_count(25)
    assert page.evaluate("drawings") == 1


def test_without_its_script_the_page_says_why_it_is_empty(lab, browser, visit):
    page = browser.new_page(java_script_enabled=False)
    page.goto(lab.out.as_uri())
    assert "script has not run" in page.inner_text("body")
    assert not page.locator("#find").is_visible()
    assert "script has not run" not in visit(lab.out).inner_text("body")


def test_only_scored_runs_are_offered_for_comparison(lab, visit):
    offered = visit(lab.out, run=PADDED, baseline=CROPPED).locator("#pick-run option").all_inner_texts()
    assert (len(offered), NO_CONFIG in offered) == (199, False)


@pytest.fixture
def mixed(tmp_path):
    """Two roots with a run of one name, a benchmark without boxes, and a partial log that moved most."""
    lab = Lab(tmp_path)
    lab.add("same-name", right=100), lab.add("../second/same-name", right=60), lab.add("gone", right=120)
    broken = lab.add("broken", right=118)
    for run, right in (("job-a", 3), ("job-b", 8)):
        put(lab.runs / run / "result/val.json", classification(right))
    boxes = [box for box, _ in OBJECTS]
    lmms_eval_log(lab.runs / "whole", ["none", *map(scaled, boxes[1:])], "qwen3_vl")
    lmms_eval_log(lab.runs / "part", map(scaled, boxes[:30]), "qwen3_vl", boxes=boxes[:30], original=len(boxes))
    lab.run("--runs-root", tmp_path / "second")
    shutil.rmtree(lab.runs / "gone"), (broken / "results+rank-0.json").unlink()
    lab.run("--runs-root", tmp_path / "second")
    cli("report", "--store", lab.store, "--out", tmp_path / "report.html")
    return tmp_path / "report.html"


def test_standard_splits_keep_their_order_however_many_runs_each_has(tmp_path, visit):
    for run, split in (("a", "refcoco_val"), ("a", "refcoco_testB"), ("b", "refcoco_testB")):
        put_lines(tmp_path / f"Qwen3-VL-{run}/{split}.jsonl", box_rows(60, split=split))
    cli("run", "--runs-root", tmp_path, "--no-prefect", "--workers", 1)
    cli("report", "--runs-root", tmp_path, "--out", tmp_path / "report.html")
    headings = visit(tmp_path / "report.html").locator(".runs thead button").all_inner_texts()
    assert [heading.split()[0] for heading in headings] == ["refcoco_val", "refcoco_testB"]


def test_a_store_with_several_roots_and_benchmarks_is_shown_correctly(mixed, visit):
    page = visit(mixed)
    findings = page.text_content("#conclusions")
    assert all(
        f"{run} was ahead when last scored, and is now {state}" in findings
        for run, state in (("gone", "vanished"), ("broken", "blocked"))
    )
    assert names(page)[:2] == ["same-name (runs)", "same-name (second)"]
    assert page.locator(".runs thead button").first.inner_text() == "RefCOCO"
    for baseline, run, difference in (
        ("same-name (runs)", "same-name (second)", "-33.33"),
        ("job-a", "job-b", "+50.00"),
    ):
        command = visit(mixed, baseline=baseline, run=run).inner_text("#page code")
        assert difference in cli(*shlex.split(command)[1:])


def test_a_training_run_is_listed_once_with_its_curve(tmp_path, visit):
    for step, right in ((100, 0.4), (200, 0.8), (300, 0.6)):
        put_lines(tmp_path / f"qwen3-vl-checkpoint-{step}/refcoco_val.jsonl", box_rows(right=right))
    cli("run", "--runs-root", tmp_path, "--no-prefect")
    cli("report", "--runs-root", tmp_path, "--out", tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.locator(".runs tbody tr:visible").count() == 1
    page.get_by_role("button", name="2 earlier checkpoints").click()
    assert page.locator(".runs tbody tr:visible").count() == 3
    dots = page.locator("figure", has_text="training step").locator("circle title")
    assert dots.all_text_contents() == ["Step 100: 40.00", "Step 200: 80.00", "Step 300: 60.00"]


def test_a_checkpoint_with_no_score_breaks_the_curve(tmp_path, visit):
    files = [put_lines(tmp_path / f"qwen3-vl-step{step}/val.jsonl", box_rows(seed=step)) for step in range(1, 6)]
    cli("run", "--runs-root", tmp_path, "--no-prefect")
    files[2].write_text('{"image": "a.jpg", "gt_bbox": [1,')
    cli("run", "--runs-root", tmp_path, "--no-prefect")
    cli("report", "--runs-root", tmp_path, "--out", tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.locator(".gap title").all_text_contents() == ["Step 3 has no score"]
    assert page.locator(".curves path[stroke-width='1.6']").count() == 2


def test_ranks_are_among_last_checkpoints_and_copies_count_once(tmp_path, visit):
    runs = {"tuned-checkpoint-1": 0.9, "tuned-checkpoint-2": 0.8, "base": 0.7, "base-again": 0.7, "weak": 0.5}
    for run, right in runs.items():
        put_lines(tmp_path / f"qwen3-vl/{run}/refcoco_val.jsonl", box_rows(right=right))
    put_lines(tmp_path / "qwen3-vl-elsewhere/baseline/refcoco_val.jsonl", box_rows(right=0.4))
    cli("run", "--runs-root", tmp_path, "--no-prefect")
    for flags, level in (((), "base: 70.00"), (("--baseline", "weak"), "weak: 50.00")):
        cli("report", "--runs-root", tmp_path, "--out", tmp_path / "report.html", *flags)
        page = visit(tmp_path / "report.html")
        assert page.locator(".baseline text").all_text_contents() == [level]
    assert page.locator(".curves svg").get_attribute("aria-label") == "qwen3-vl/tuned"
    shown = page.locator(".runs tbody tr:visible").evaluate_all(CELLS)
    assert [row[1] for row in shown] == ["80.00 #1", "70.00 #2", "50.00 #3", "40.00 #4"]
    assert "1 run with the same answers" in shown[1][0]


def test_the_pages_statistics_are_those_of_python(browser):
    source = (REPOSITORY / "src/vlm_rescore/reports/page/templates/statistics.js").read_text()
    cases = list(product([0, 1e-4, -0.01, 0.03, 0.4], [0, 1e-3, 0.011, 0.2], [2, 3, 4, 5, 30, 31, 1500, 20_001]))
    few = [case for case in cases if case[1] == 0.011 and case[2] < 6]
    test = "([delta, error, clusters]) => ({ p: pairedP(delta, error, clusters) })"
    script = (
        f"([all, few]) => {{ {source}; const rows = few.map({test}); applyHolm(rows); return [all.map({test}), rows] }}"
    )
    raw, corrected = browser.new_page().evaluate(script, [cases, few])
    expected = [statistics.p_values(*np.array(values, float).T) for values in (cases, few)]
    assert [row["p"] for row in raw] == pytest.approx(expected[0].tolist(), abs=1e-9)
    assert [row["p"] for row in corrected] == pytest.approx(statistics.holm(expected[1]).tolist(), abs=1e-9)
    assert [row["isSignificant"] for row in corrected] == (
        statistics.holm(expected[1]) < statistics.SIGNIFICANT
    ).tolist()


def test_in_firefox_in_the_dark(lab, tmp_path):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    need(firefox, "Firefox")
    with firefox_tab(firefox, tmp_path / "profile") as tab:
        tab.visit(f"{lab.out.as_uri()}#theme=dark", wait_for="#shown")
        assert tab.evaluate("document.querySelectorAll('.runs a.name').length") == 200
        assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
        tab.visit(f"{lab.out.as_uri()}#{urlencode({'run': PADDED, 'baseline': CROPPED})}", wait_for="#differences")
        assert tab.evaluate("document.querySelectorAll('#differences tbody tr').length") == 7
        assert tab.errors == []
