"""Fuzz the answer parsers: `pip install atheris`, then `python tests/fuzz_answers.py -max_total_time=300`.

No text may raise or give a box outside its frame, and `strict` must agree with Python's own parser.
What it finds belongs in grounding/test_parse_answers.py.
"""

import ast
import sys
import warnings

import atheris
import numpy as np

with atheris.instrument_imports(include=["vlm_rescore"]):
    from vlm_rescore.grounding.answers import Answers
    from vlm_rescore.grounding.box_answers import read_boxes
    from vlm_rescore.grounding.conventions import CONVENTIONS
    from vlm_rescore.grounding.decoding import Decoding

# The patterns run in native code, where coverage cannot guide the fuzzer, so bytes also select whole tokens.
TOKENS = [*"[](){}<>,;.-+_#\\'\" \n\r\t\f01", ", ", "0.25", ".5", "1e-1", "999", "True", "0x1", "1j", "</think>", "٣"]
TOKENS += ["<loc0102>", "<loc_7>", "<patch_index_0105>", "<30>", "(1,2)", "[0, 0, 1, 1]", "[0.1, 0.2, ", "0.8, 0.9]"]
TOKENS += ['"x_min": ', '"y_min": ', "x_max=", "y_max=", "x:", "y:", "w:", "h:", "<box>", "<answer>", " to ", "1e999"]


def by_python(text):
    try:
        with warnings.catch_warnings(action="ignore"):
            box = ast.literal_eval(text)
        return (
            box
            if type(box) is list and len(box) == 4 and 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1
            else None
        )
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def check(data):
    spelled = [TOKENS[byte % len(TOKENS)] for byte in data]
    texts = [data.decode(errors="ignore"), "".join(spelled)]
    sound = ["[", "0", ",", "0.1", ",", "1", ",", ".9", "]"]
    for start in range(0, len(data), 3):
        at, extra = data[start] % 10, spelled[start + 1 : start + 3]
        texts += ["".join([*sound[:at], *extra[:n], *sound[at + drop :]]) for n in (1, 2) for drop in (0, 1)]
    answers, canvas = Answers(texts), np.full((2, len(texts)), 640.0)
    for name, convention in CONVENTIONS.items():
        read = read_boxes(answers, Decoding(None, convention), canvas)
        boxes = read.in_frame
        valid = ~np.isnan(boxes[0])
        assert ((boxes[:, valid] >= 0) & (boxes[:, valid] <= 1)).all()
        assert sorted(read.problems) == np.flatnonzero(~valid).tolist()
        for text, box, is_valid in zip(texts, boxes.T.tolist(), valid, strict=True) if name == "strict" else ():
            assert (box if is_valid else None) == by_python(text), repr(text)


warnings.simplefilter("error", RuntimeWarning)
atheris.Setup([*sys.argv, "-len_control=0", "-max_len=1500"], check)
atheris.Fuzz()
