"""Encoding of `examples` in the metrics file of a vlm-evaluation result, with each row as that harness saves it.

Only the answers differ between models, so the text around them is encoded once for a dataset and frame.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import msgspec
import polars as pl

from vlm_rescore.benchmarks.localization.grading import Grading

_WHOLE_NUMBER = re.compile(rb'"(-?(?:0|[1-9][0-9]*))"')


def as_json(grading: Grading) -> bytes:
    """Return the `examples` object of a metrics file, with each row on one line as vlm-evaluation saves it.

    The ground-truth boxes are in the model's frame. All but the answers is cached, since it recurs across models.
    """
    saved = grading.saved
    cache, own_ids = saved.examples.targets.derived, tuple(saved.own_ids or ())
    template = cache.get(("template", own_ids), lambda: _template(saved.examples.table, own_ids))
    # The template has two placeholders for each row: its answer, and then its ground-truth box.
    values = [b""] * (2 * len(saved.texts))
    values[0::2] = _encode_each(saved.answers.texts)
    values[1::2] = cache.get(("encoded boxes", grading.frame), lambda: _encode_each(grading.true_boxes.T.tolist()))
    return template % tuple(values)


def _template(examples: pl.DataFrame, own_ids: Sequence[str]) -> bytes:
    """Return the JSON object of all rows, with a `%s` for each answer and each ground-truth box.

    `own_ids` are the ids in the result's files. If there are none, the examples' ids are used.
    """
    ids, expressions = _encode_each(own_ids or examples["id"].to_list()), _encode_each(examples["expression"].to_list())
    lines = []
    for key, expression in zip(ids, expressions, strict=True):
        # An id that is a whole number is written without its quotes.
        example_id = key[1:-1] if _WHOLE_NUMBER.fullmatch(key) else key
        start = b'    %s: {"example_id": %s, "ref_exp": %s' % (key, example_id, expression)
        lines.append(start.replace(b"%", b"%%") + b',"model_output":%s, "ground_truth_bbox": %s}')
    return b"{\n" + b",\n".join(lines) + b"\n  }"


def _encode_each(values: Iterable[object]) -> list[bytes]:
    """Return the JSON of each value. Encoded JSON holds no line break, so the lines can be split."""
    return msgspec.json.Encoder().encode_lines(values).split(b"\n")[:-1]
