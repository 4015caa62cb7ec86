import csv
import io
import re

import pytest

from lab import cli, put
from vlm_rescore.core.warnings.comparison import NoCounterpart, PartlyShared, UnlikeExampleSets

HOSTILE = ["<script>alert(1)<script>", "=cmd()", "a|b", "[bold]x", "a_b_c", "50%", "x\x1b[2Jy"]


def compare(lab, *flags):
    done = cli("compare", "--store", lab.store, *flags)
    assert done.code == 0, done.err
    return done


@pytest.fixture
def rescored(lab):
    lab.add("padded", "letterbox", right=110)
    lab.add("stretched", "resize-naive", right=80)
    lab.add("stretched", "resize-naive", right=80, family="ocid-ref")
    lab.run()
    return lab


def test_a_reversal_is_flagged(rescored):
    padded, stretched = rescored.compare("--metric", "RefCOCO")
    assert (padded["run"], padded["rank_old"], padded["rank_new"], padded["reversal"]) == ("padded", 2, 1, True)
    assert padded["new"] == 55 / 60
    assert padded["gained"] - padded["lost"] == round(60 * padded["delta"])
    assert 0 < padded["ci_low"] < padded["delta"] < padded["ci_high"]
    assert padded["p_value"] == pytest.approx(2 * padded["p_uncorrected"])
    assert (stretched["delta"], stretched["p_value"], stretched["published"]) == (0, 1, None)
    assert "padded now ranks first, and is significantly better than the former leader, stretched" in compare(rescored)


def test_filters(rescored):
    assert {row["run"] for row in rescored.compare("--run", "pad*")} == {"padded"}
    assert {row["benchmark"] for row in rescored.compare("--benchmark", "ocid-ref")} == {"ocid-ref"}
    assert {row["metric"] for row in rescored.compare("--metric", "*+")} == {"accuracy__RefCOCO+"}
    (row,) = rescored.compare("--space", "image", "--run", "padded", "--metric", "accuracy@0.9__RefCOCO")
    assert row["new"] == 55 / 60
    wrong = cli("compare", "--store", rescored.store, "--run", "nope")
    assert wrong.code == 2
    assert "padded, stretched" in wrong


def test_against_a_baseline(rescored):
    rows = rescored.compare("--baseline", "stretched", "--metric", "RefCOCO")
    assert [(row["baseline_new"], row["new"], row["gained"], row["lost"]) for row in rows] == [
        (40 / 60, 55 / 60, 15, 0),
        (40 / 60, 40 / 60, 0, 0),
    ]
    old = {row["run"]: row["old"] for row in rescored.compare("--metric", "RefCOCO")}
    assert (rows[0]["baseline"], rows[0]["old"], rows[0]["baseline_old"]) == ("stretched", old["padded"], 40 / 60)
    assert rows[0]["p_value"] < 0.05
    assert rows[1]["p_value"] == 1
    assert NoCounterpart("padded", "ocid-ref-full") in compare(rescored, "--baseline", "padded").warnings


def test_different_example_sets_are_compared_on_what_they_share(rescored):
    rescored.add("slim", keep=40, right=20)
    put(rescored.metadata(name="metadata-slim-40.json"), dict(list(rescored.dataset().items())[:40]))
    rescored.run()
    assert compare(rescored).noted(UnlikeExampleSets)[0].runs == {20: "slim", 60: "padded"}
    done = compare(rescored, "--baseline", "padded", "--run", "slim", "--format", "json")
    assert [(note.ours, note.theirs) for note in done.noted(PartlyShared)] == [(40, 120)]
    assert {(row["baseline_new"], row["new"], row["n"]) for row in done.json} == {(1.0, 0.5, 20)}


def test_two_batches(rescored):
    rescored.add("padded", "letterbox", right=60)
    rescored.add("third")
    rescored.run()
    rows = rescored.compare("--batches", "previous", "latest", "--metric", "RefCOCO")
    assert [(row["run"], row["old"], row["new"], row["changed"]) for row in rows] == [
        ("third", None, 0.75, "added"),
        ("padded", 55 / 60, 0.5, "predictions"),
    ]
    assert (rows[1]["rank_old"], rows[1]["rank_new"], rows[1]["lost"]) == (1, 3, 25)
    first = min(path.stem for path in (rescored.store / "outcomes").iterdir())
    assert "Nothing to compare" in compare(rescored, "--batches", first, first)
    assert first in cli("compare", "--store", rescored.store, "--batches", "1999", "latest")


def test_the_table_fits_80_columns_with_many_long_names(lab):
    names = [f"user/project/dinosiglip-vit-so-384px+llama2-7b-pure+stage-finetune+x{n}" for n in range(7)]
    for number, name in enumerate(names):
        lab.add(name, right=60 + 2 * number)
    lab.run()
    done = compare(lab, "--top", 3)
    assert max(map(len, done.out.splitlines())) <= 80
    assert names[-1] in done.out
    assert re.search(r"\d more: narrow", done.out)
    assert all(name in compare(lab, "--top", 0).out for name in names)


def test_names_stay_text(lab):
    for number, name in enumerate(HOSTILE):
        lab.add(name, right=90 + number)
    text = lab.run().out + compare(lab).out
    assert "\x1b" not in text
    assert all(name in text for name in HOSTILE[:-1])
    assert {row["run"] for row in lab.compare()} == set(HOSTILE)

    cells = {row["run"] for row in csv.DictReader(io.StringIO(compare(lab, "--format", "csv").out))}
    assert cells == set(HOSTILE[:-1]) - {"=cmd()"} | {"'=cmd()", r"x\x1b[2Jy"}

    from markdown_it import MarkdownIt

    tokens = MarkdownIt("commonmark").enable("table").parse(compare(lab, "--format", "markdown").out)
    parts = [part for token in tokens for part in token.children or ()]
    assert {part.type for part in parts} == {"text"}
    assert set(HOSTILE[:-1]) <= {part.content for part in parts}

    latex = compare(lab, "--format", "latex").out
    assert all(text in latex for text in (r"a\_b\_c &", r"50\% &", r"a\textbar{}b &", "{[}bold{]}x &", r"\toprule"))
    assert latex.isascii()
    assert not re.search(r"(?<!\\)[_%]|[<>|]", latex.partition("\n")[2])
