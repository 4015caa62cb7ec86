"""Step 2 of reading a dump: finding its rows, and decoding only the fields in use."""

import json
import tracemalloc

import polars as pl
import pytest

import vlm_rescore
from lab import put
from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Refusal
from vlm_rescore.harnesses.dumps import undecoded
from vlm_rescore.harnesses.dumps.recognition import read_schema, recognize
from vlm_rescore.harnesses.dumps.rows import one_row_for_each_sample, read_dump_rows
from vlm_rescore.storage.location import locate
from vlm_rescore.storage.memory import Memory
from vlm_rescore.storage.user_tables.json_rows import read_json_rows, read_single_list
from vlm_rescore.storage.user_tables.reading import read_rows

ROWS = [{"image": f"{n // 2}.jpg", "gt": [n, 2, 30.5, 40], "response": f"At [{n}, 1, 30, 40]"} for n in range(12)]
WITHOUT_IMAGE = [{"gt": row["gt"], "response": row["response"]} for row in ROWS]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def saved(tmp_path, content, name="preds.json"):
    return locate(str(put(tmp_path / name, content.encode() if isinstance(content, str) else content))).file()


def read(file):
    schema, _ = read_schema(file, {})
    return one_row_for_each_sample(read_dump_rows([file], schema), schema)


LAYOUTS = {
    "a list": ROWS,
    "under keys": {"config": [{"output": "x"}], "eval": {"results": ROWS}},
    "keyed by id": {f"q{n}": row for n, row in enumerate(ROWS)},
    "in two lists": {"first": ROWS[:5], "second": ROWS[5:]},
    "grouped by image": [{"image": f"{n}.jpg", "objects": WITHOUT_IMAGE[2 * n : 2 * n + 2]} for n in range(6)],
    "as columns": {key: [row[key] for row in ROWS] for key in ROWS[0]},
    "JSON Lines": LINES,
    "JSON Lines with a summary": LINES + '{"accuracy": 0.5}\n',
    "indented objects, one after another": "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
    "with Python's NaN": json.dumps([row | {"loss": float("nan")} for row in ROWS]),
    "after a long heading": {"timings": list(range(300_000)), "results": ROWS},
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_rows_are_found_and_numbers_stay_numbers(tmp_path, content):
    values = read(saved(tmp_path, content)).values
    assert [list(values[role]) for role in ("image", "ground truth", "answer")] == [
        [row[key] for row in ROWS] for key in ROWS[0]
    ]


def test_other_fields_are_not_decoded(tmp_path):
    file = saved(tmp_path, [row | {"logits": [0.5] * 9} for row in ROWS])
    assert list(read_rows(file, (), lambda keys: "gt" in keys, ["gt"]).columns) == ["gt"]


def shards(tmp_path, *contents):
    return [saved(tmp_path, content, f"preds_{number}.json") for number, content in enumerate(contents)]


def test_examples_are_decoded_only_if_they_are_new(tmp_path, monkeypatch):
    decoded = []
    decode = undecoded.decode_cells
    monkeypatch.setattr(undecoded, "decode_cells", lambda cells, file: decoded.extend(cells) or decode(cells, file))
    rows = [row | {"image": f"only-here-{row['image']}"} for row in ROWS]
    first, second = shards(tmp_path, rows, [row | {"response": "[1, 1, 2, 2]"} for row in rows])
    accuracies = []
    for file in (first, second):
        decoded.clear()
        accuracies.append(vlm_rescore.score("boxes", file.path, answers="pixels").summary["accuracy"])
    assert accuracies == [1, 0]
    assert len(decoded) < len(rows)


def test_shards_in_different_layouts_give_one_column(tmp_path):
    batched = [row | {"image": [row["image"]]} for row in ROWS[:4]]
    files = shards(tmp_path, batched, {"eval": {"results": ROWS[4:8]}}, [*ROWS[8:], {"image": "Total", "gt": [9] * 4}])
    rows = read_dump_rows(files, read_schema(files[1], {})[0])
    assert list(rows.values["image"]) == [row["image"] for row in ROWS]


def test_an_example_that_is_not_utf8_is_refused_with_its_own_file(tmp_path):
    files = shards(tmp_path, ROWS, json.dumps(ROWS).replace("2.jpg", "é.jpg").encode("latin-1"), ROWS)
    with pytest.raises(Refusal) as refused:
        read_dump_rows(files, read_schema(files[0], {})[0]).text("image")
    assert (refused.value.cause, refused.value.file) == (Cause.UNREADABLE_TABLE, str(files[1]))


SINGLE_LISTS = {
    "alone": ROWS,
    "with a heading": {"accuracy": 0.5, "results": ROWS, "config": {"model": "m", "size": {"max": 3}}, "seed": None},
    "with fields that some rows lack": [*ROWS, {"gt": None}, {"response": "No."}],
}
OTHER_LAYOUTS = {
    "a second list": {"results": ROWS, "failures": ROWS[:2]},
    "a second list in an object": {"results": ROWS, "more": {"failures": ROWS[:2]}},
    "a list that holds no rows": {"images": [{"image": "a.jpg", "objects": ROWS}]},
    "an item that is no object": [*ROWS, 3],
}


def has_a_box(keys):
    return "gt" in keys


@pytest.mark.parametrize("content", SINGLE_LISTS.values(), ids=SINGLE_LISTS)
def test_one_pass_over_a_single_list_gives_what_the_search_for_rows_gives(content):
    data, keys = json.dumps(content).encode(), ["gt", "response", "absent"]
    expected = read_json_rows(data, "file", has_a_box, keys, lines=False)
    assert read_single_list(data, has_a_box, keys, lines=False) == expected


@pytest.mark.parametrize("content", OTHER_LAYOUTS.values(), ids=OTHER_LAYOUTS)
def test_other_layouts_are_left_to_the_search_for_rows(content):
    assert read_single_list(json.dumps(content).encode(), has_a_box, ["gt", "response"], lines=False) is None


def test_samples_get_a_row_each_with_their_own_scores(tmp_path):
    rows = read(saved(tmp_path, [row | {"response": [row["response"], "No."], "correct": [1, 0]} for row in ROWS]))
    assert (rows.ids[:3], rows.values["answer"][1], rows.values["correct"][:3]) == (
        ["1.1", "1.2", "2.1"],
        "No.",
        [1, 0, 1],
    )
    assert (
        "correct"
        not in read(
            saved(tmp_path, [row | {"response": [row["response"], "No."], "correct": 1} for row in ROWS], "b.json")
        ).values
    )


def test_answers_that_begin_late_are_found(tmp_path):
    silent = [row | {"response": "I see nothing. " * 40} for row in ROWS * 8]
    assert recognize(saved(tmp_path, silent + ROWS * 30), Memory(), {}).is_a_dump


def test_a_small_file_of_millions_of_rows_is_told_by_its_first(tmp_path):
    pl.select(step=pl.repeat(1, 5_000_000), note=pl.repeat("fine", 5_000_000)).write_parquet(tmp_path / "log.parquet")
    tracemalloc.start()
    found = recognize(locate(str(tmp_path / "log.parquet")).file(), Memory(), {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, peak < 50e6) == (None, True)


def test_a_dump_of_millions_of_rows_is_reported(tmp_path):
    pl.select(gt=pl.repeat("[1, 2, 3, 4]", 3_000_000), response=pl.lit("At [1, 2, 3, 5]")).write_parquet(
        tmp_path / "a.parquet"
    )
    with pytest.raises(Refusal, match="3,000,000 rows") as refusal:
        read(locate(str(tmp_path / "a.parquet")).file())
    assert refusal.value.state == "skipped"


def test_a_garbled_file_is_a_dump_only_if_it_has_the_keys_of_one(tmp_path):
    garbled = recognize(saved(tmp_path, LINES.replace("At", '"', 1), "a.jsonl"), Memory(), {})
    assert (garbled.is_a_dump, garbled.schema) == (True, None)
    assert recognize(saved(tmp_path, '{"loss": 1}\n{"loss" 2}\n{"loss": 3}', "b.jsonl"), Memory(), {}) is None
