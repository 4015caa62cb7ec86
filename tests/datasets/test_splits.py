"""The packaged RefCOCO splits."""

import gzip
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from conftest import REPOSITORY
from vlm_rescore.datasets import splits

PUBLISHED_SIZES = dict(zip(splits.SPLITS, (10_834, 5_657, 5_095, 10_758, 5_726, 4_889, 4_896, 9_602), strict=True))


def test_the_splits_have_their_published_sizes():
    table = splits.objects()
    assert dict(table.group_by("split").agg(pl.col("expressions").sum()).rows()) == PUBLISHED_SIZES
    assert (table.height, table["image_id"].n_unique()) == (22_768, 6_549)


def test_the_script_builds_the_packaged_table(shared, tmp_path):
    command = [sys.executable, REPOSITORY / "scripts/build_splits.py", shared / "data/refcoco/splits", tmp_path / "t"]
    subprocess.run(command, check=True)
    packaged = REPOSITORY / "src/vlm_rescore/datasets/refcoco_splits.parquet"
    assert pl.read_parquet(tmp_path / "t").equals(pl.read_parquet(packaged))


@pytest.mark.parametrize("split", splits.SPLITS)
def test_a_box_in_32_bits_finds_its_image_size(shared, split):
    rows = json.loads(gzip.decompress((shared / f"data/refcoco/splits/{split}.json.gz").read_bytes()))
    sizes = np.array([(row["width"], row["height"]) for row in rows]).T
    x, y, w, h = np.array([row["bbox"] for row in rows], np.float32).T.astype(float)
    fractions = (np.array([x, y, x + w, y + h]) / np.tile(sizes, (2, 1))).astype(np.float32).astype(float)
    found = splits.agreed_values(splits.candidates(fractions, splits.FLOAT_ERROR).filter(split=split), len(rows))
    assert found.select("width", "height").rows() == list(zip(*sizes.tolist(), strict=True))
    assert found["left"].to_list() == pytest.approx([row["bbox"][0] for row in rows])


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("RefCOCO+ test-A", "refcoco+_testA"),
        ("refcoco_plus_grounding_testB", "refcoco+_testB"),
        ("refcoco_grounding_val", "refcoco_val"),
        ("refcocog_bbox_rec_test", "refcocog_test"),
        ("refcocop_val", "refcoco+_val"),
        ("refcoco_bbox_rec_test", None),
        ("gqa_val", None),
    ],
)
def test_the_names_of_splits(name, split):
    assert splits.split_named(name) == split
