"""The strict convention against Python's own parser, which is what vlm-evaluation uses."""

import random

import numpy as np
import polars as pl
import pytest

import reference
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.box_answers import read_boxes
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.harnesses.saved_answers import as_answers


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("parse", [Answers, lambda texts: as_answers(pl.Series(texts))])
def test_the_strict_parser_gives_the_reference_verdict(parse):
    rng = random.Random(0)
    lows = ["0", "0.0", "0.1", ".25", "1e-1", "00.3", "-0.0", "+0.2", "0x0", "0_0", "False", "(0.1)", "- 0", "0.", "00"]
    highs = ["1", "1.0", "0.9", ".75", "9E-1", "True", "1.", "0b1", "01", "1.0000000000000001", "0.5+0", "1j", "2"]
    noise = [*" \t\n\r\f\v,.[](){}-+e_#\\'\"0;\0\xa0\ufeff٣", "# note\n", "\\\n", "nan", "None", "]]", "\r\n"]
    texts = []
    for _ in range(30_000):
        numbers = [*rng.choices(lows, k=2), *rng.choices(highs, k=2)]
        if rng.random() < 0.4:
            numbers = [str(round(rng.uniform(low, low + 0.55), rng.randint(1, 18))) for low in (0, 0, 0.5, 0.5)]
        text = "[" + rng.choice([", ", ", ", ",", " ,\n"]).join(numbers) + "]"
        for _ in range(rng.choice([0, 1, 1, 2])):
            at = rng.choice([0, len(text) - 1, len(text), rng.randrange(len(text))])
            text = text[:at] + rng.choice(noise) + text[at + (rng.random() < 0.2) :]
        texts.append(f"({text})" if rng.random() < 0.03 else text)
    boxes = read_boxes(parse(texts), Decoding.named("resize-naive"), np.ones((2, len(texts)))).in_frame.T
    ours = [None if np.isnan(box[0]) else box.tolist() for box in boxes]
    assert [text for text, box in zip(texts, ours, strict=True) if box != reference.parse(text)] == []
    assert 0.2 < np.mean([box is not None for box in ours]) < 0.8
