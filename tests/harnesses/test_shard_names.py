"""What the names of files say about shards."""

import pytest

from vlm_rescore.harnesses.dumps.shard_names import missing_shards, possible_shards


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("a_rank0 a_rank1", ""),
        ("a_rank0 a_rank2", "a_rank1"),
        ("a_rank1 a_rank2", "a_rank0"),
        ("part1 part2", ""),
        ("Part2", "Part1"),
        ("0of3 1of3", "2of3"),
        ("1of3 3of3", "2of3"),
        ("1of3 2of3", "0of3 or 3of3"),
        ("x-00000-of-00003 x-00002-of-00003", "x-00001-of-00003"),
        ("3_0 3_1", "3_2"),
        ("3_1 3_2", "3_0"),
        ("preds_0 preds_1 preds_3", "preds_2"),
        ("preds_7", ""),
        ("desktop web", ""),
    ],
)
def test_missing_shards(names, missing):
    found = missing_shards([f"{name}.jsonl" for name in names.split()])
    assert " ".join(found).replace(".jsonl", "") == missing


@pytest.mark.parametrize("name", ["eval_4b.json", "seed_1.json", "step-2.json", "v2.json", "temp_0.7.json"])
def test_numbers_that_are_no_shards(name):
    assert possible_shards(name) == []
