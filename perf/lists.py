"""Grading sets of boxes and time spans, beside the plain-Python reference on the same rows."""

import runpy
import timeit
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from perf.measure import REPOSITORY
from vlm_rescore.grounding.kinds import KINDS
from vlm_rescore.grounding.list_kinds import MAX_ITEMS_PER_ANSWER, ListKind
from vlm_rescore.grounding.shapes import Shapes

_ROWS = 20_000


def lists() -> Iterator[str]:
    """Both sides start from Python lists of numbers, on simulated rows with one to four true items each."""
    reference = runpy.run_path(str(REPOSITORY.parent / "shared/tools/reference_spans_and_sets.py"))
    for name, scorer, axes in (("boxes", "score_sets", 2), ("span", "score_spans", 1)):
        kind = KINDS[name]
        assert isinstance(kind, ListKind)
        for rows, guesses in ((_ROWS, 1), (_ROWS // 100, MAX_ITEMS_PER_ANSWER - 4)):
            examples = _examples(rows, guesses, axes)
            ours, theirs = (
                min(timeit.repeat(partial(score, examples), number=1, repeat=3))
                for score in (partial(_graded, kind), reference[scorer])
            )
            what = f"{rows:,} answers of {kind.words.several} with up to {guesses + 4} items"
            yield f"{what}: {ours:.3f} s, and {theirs:.3f} s for the reference"


def _examples(rows: int, guesses: int, axes: int) -> list[tuple[list[list[float]], list[list[float]]]]:
    rng, examples = np.random.default_rng(0), []
    for wanted in rng.integers(1, 5, rows):
        starts = rng.uniform(0, 400, (wanted + guesses, axes))
        items = np.hstack([starts, starts + rng.uniform(40, 200, starts.shape)])
        examples.append(((items + rng.normal(0, 5, items.shape)).tolist(), items[:wanted].tolist()))
    return examples


def _as_shapes(kind: ListKind, lists: tuple[list[list[float]], ...]) -> Shapes:
    numbers = np.fromiter(chain.from_iterable(chain.from_iterable(lists)), float).reshape(-1, len(kind.edges))
    boxes = np.zeros((4, len(numbers)))
    boxes[list(kind.edges)] = numbers.T
    return Shapes(boxes, np.fromiter(map(len, lists), np.intp))


def _graded(kind: ListKind, examples: list[tuple[list[list[float]], list[list[float]]]]) -> None:
    predicted, truth = (_as_shapes(kind, side) for side in zip(*examples, strict=True))
    kind.matching(predicted, truth, np.ones(len(examples), bool))
