"""What is corrected together, what a sentence may claim, and what a table shows by default."""

import pytest

import vlm_rescore
from lab import cli, put
from simulated_dumps import box_rows, click_rows, put_lines

CELLS = [f"{group} {element}" for group in ("Mobile", "Desktop", "Web") for element in ("text", "icon")]


@pytest.fixture(scope="module")
def clicks_root(tmp_path_factory):
    """Three runs on all of ScreenSpot-v2, of which two miss some more examples."""
    root = tmp_path_factory.mktemp("clicks")
    for name, every in {"a": 10**6, "b": 101, "c": 53}.items():
        rows = click_rows(step=1)
        rows = [row | ({} if number % every else {"response": "click(-5, 5)"}) for number, row in enumerate(rows)]
        put_lines(root / f"qwen3-vl-{name}/screenspot_v2.jsonl", rows)
    vlm_rescore.run(root, no_prefect=True)
    return root


@pytest.fixture
def clicks(clicks_root):
    return vlm_rescore.open_store(clicks_root)


def test_hidden_rows_do_not_change_a_p_value(clicks, clicks_root):
    alone = clicks.compare(baseline="qwen3-vl-a", metric="accuracy").filter(run="qwen3-vl-b").row(0, named=True)
    assert (alone["p_value"], alone["comparisons"]) == (pytest.approx(alone["p_uncorrected"]), 2)
    assert 0 < alone["p_value"] < 0.05
    for metric in ((), "*"):
        for rows in (
            clicks.compare(baseline="qwen3-vl-a", metric=metric).filter(run="qwen3-vl-b"),
            clicks.compare(baseline="qwen3-vl-a", metric=metric, pairs=True).filter(run="qwen3-vl-b"),
            clicks.table(metric=metric).filter(group="qwen3-vl-b"),
        ):
            assert rows.filter(metric="accuracy")["p_value"].item() == pytest.approx(alone["p_value"])
    assert set(clicks.compare(baseline="qwen3-vl-a").filter(metric="accuracy__web_icon")["comparisons"]) == {22}
    assert "Holm's correction for 2 comparisons" in cli(
        "compare", "--runs-root", clicks_root, "--baseline", "qwen3-vl-a"
    )


def test_the_parts_of_a_total_are_their_own_family(lab):
    for right in (80, 90):
        lab.add(f"run{right}", right=right, family="ocid-ref")
    lab.run()
    assert {(row["metric"], row["comparisons"]) for row in lab.compare()} == {
        ("accuracy__OCIDRef-All", 2),
        ("accuracy__OCIDRef-Minimum", 4),
        ("accuracy__OCIDRef-Maximum", 4),
    }


def test_a_small_lead_is_not_called_better(lab):
    lab.add("padded", "letterbox", right=82), lab.add("stretched", "resize-naive", right=80)
    lab.run()
    text = "padded now ranks first, but is not significantly better than the former leader, stretched (+1.67 ± 3.41"
    assert text in cli("compare", "--store", lab.store, "--metric", "RefCOCO")


def row_of(clicks, columns):
    columns = [{"split": column} if isinstance(column, str) else column for column in columns]
    table = clicks.table(spec={"columns": columns, "average": True, "rows": [{"name": "b", "run": "*-b"}]})
    return table["metric"].to_list()[:-1], table["mean"].to_list()


def test_a_spec_takes_the_headings_that_we_print(clicks_root, clicks):
    printed = cli("table", "--runs-root", clicks_root, "--format", "markdown").out.splitlines()[0]
    headings = [heading.strip() for heading in printed.split("|")[2:-1]]
    assert headings == [*CELLS, "All text", "All icon", "Overall"]
    keys = [*(f"accuracy__{cell.lower().replace(' ', '_')}" for cell in CELLS), "accuracy__text", "accuracy__icon"]
    for columns in (
        headings,
        [f"ScreenSpot-v2 {heading}" for heading in headings],
        [{"split": "ScreenSpot-v2", "metric": heading} for heading in headings],
    ):
        assert row_of(clicks, columns)[0] == [*keys, "accuracy"]


@pytest.mark.parametrize(
    ("columns", "averaged"),
    [([*CELLS, "Overall"], range(6)), ([*CELLS, "All text", "Overall"], range(6)), ([CELLS[0], "Overall"], [1])],
)
def test_an_average_counts_no_example_twice(clicks, columns, averaged):
    *means, average = row_of(clicks, columns)[1]
    assert average == pytest.approx(sum(means[place] for place in averaged) / len(averaged))


def test_a_table_shows_the_last_checkpoint_unless_asked(tmp_path):
    for step, rights in {1: (0.9, 0.8), 2: (1.0, None), 3: (0.5, 0.6)}.items():
        for split, right in zip(("refcoco_val", "refcocog_val"), rights, strict=True):
            if right:
                put_lines(tmp_path / f"qwen3-vl-step{step}/{split}.jsonl", box_rows(right=right, split=split))
    vlm_rescore.run(tmp_path, no_prefect=True)
    store = vlm_rescore.open_store(tmp_path)
    for which, steps in {None: {3}, "best": {1}, "all": {1, 2, 3}}.items():
        assert set(store.table(checkpoints=which)["step"]) == steps
    assert set(store.table(run=["step1", "step2"])["step"]) == {1, 2}
    assert "chosen on these same examples" in store.table(checkpoints="best").warnings[0]
    spec = {"columns": [{"split": "RefCOCO val"}], "rows": [{"name": "Ours", "run": "qwen3-vl"}]}
    assert [store.table(spec=spec, checkpoints=which)["step"].item() for which in ("last", "best")] == [3, 2]
    done = cli("table", "--runs-root", tmp_path, "--spec", put(tmp_path / "t.yaml", spec))
    assert "Only part of the split was evaluated: RefCOCO val (n=150)." in done
    assert cli("table", "--runs-root", tmp_path, "--group-by", "frame", "--checkpoints", "all").code == 2


def test_the_api_returns_the_warnings_that_the_command_prints(tmp_path):
    for name, rows in {"base": 150, "ours-step1": 120, "ours-step2": 100}.items():
        put_lines(tmp_path / f"qwen3-vl/{name}/refcoco_val.jsonl", box_rows(right=rows / 200)[:rows])
    vlm_rescore.run(tmp_path, no_prefect=True)
    store = vlm_rescore.open_store(tmp_path)
    for table, command in (
        (store.compare(), "compare"),
        (store.compare(baseline="base"), "compare --baseline base"),
        (store.compare(pairs=True), "compare --pairs"),
        (store.compare(by="step", baseline="1"), "compare --by step --baseline 1"),
        (store.table(), "table"),
        (store.curve(baseline="base"), "curve --baseline base"),
    ):
        printed = " ".join(cli(*command.split(), "--runs-root", tmp_path, "--format", "json").err.split())
        assert table.warnings, command
        assert printed == " ".join(f"Warning: {warning}" for warning in table.warnings)
