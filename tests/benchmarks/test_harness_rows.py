"""The `examples` of a metrics file are valid JSON, whatever characters their texts hold."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.localization.harness_rows import as_json
from vlm_rescore.grounding.memo import Memo


def test_texts_are_written_unchanged_for_each_result_on_the_same_examples():
    table = pl.DataFrame({"id": ["-7", "0%s"], "expression": ['100% "red" %s', "café\n"]})
    examples = SimpleNamespace(table=table, targets=SimpleNamespace(derived=Memo()))
    for frame, texts in enumerate([["%d\n\\", '","'], ["", "\u2028"]]):
        saved = SimpleNamespace(examples=examples, own_ids=None, texts=texts, answers=SimpleNamespace(texts=texts))
        grading = SimpleNamespace(saved=saved, frame=frame, true_boxes=np.full((4, 2), float(frame)))
        box = {"ground_truth_bbox": [frame] * 4}
        assert json.loads(as_json(grading)) == {
            "-7": {"example_id": -7, "ref_exp": '100% "red" %s', "model_output": texts[0], **box},
            "0%s": {"example_id": "0%s", "ref_exp": "café\n", "model_output": texts[1], **box},
        }
