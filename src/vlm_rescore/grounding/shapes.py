"""Any number of boxes for each example, and the matching of two such lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from vlm_rescore.core.arrays import Floats, Indices, Mask
from vlm_rescore.grounding.boxes import Boxes, as_boxes

_MAX_PAIRS_AT_ONCE = 2**19

Similarity = Callable[[Boxes, Boxes], Floats]


@dataclass(frozen=True, eq=False)
class Shapes:
    """The boxes of all examples in one array, in the order of the examples. A time span is a box of height 1."""

    boxes: Boxes
    counts: Indices
    """The number of boxes of each example."""

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[Sequence[float]]]) -> Shapes:
        """Build the shapes from a list of boxes for each example."""
        return cls(as_boxes(list(chain.from_iterable(lists))), np.fromiter(map(len, lists), np.intp, len(lists)))

    @cached_property
    def rows(self) -> Indices:
        """Return the row of the example that each box belongs to."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def starts(self) -> Indices:
        """Return the index of each example's first box."""
        return np.cumsum(self.counts) - self.counts

    def indices_of(self, rows: Indices) -> Indices:
        """Return the indices of the boxes of these examples, one example after the other."""
        counts = self.counts[rows]
        starts_in_result = np.cumsum(counts) - counts
        # A box's index is its position in the result, shifted by the difference between its example's two starts.
        shifts: Indices = np.repeat(self.starts[rows] - starts_in_result, counts)
        return shifts + np.arange(len(shifts))

    def of_rows(self, rows: Indices) -> Shapes:
        """Return the shapes of some of the examples."""
        return Shapes(self.boxes[:, self.indices_of(rows)], self.counts[rows])

    def count(self, chosen: Mask) -> Indices:
        """Return how many of the chosen boxes each example has."""
        return np.bincount(self.rows[chosen], minlength=len(self.counts))

    def index_of_first(self, ranks: Floats | None = None) -> Indices:
        """Return the index of each example's first box, or of its box with the lowest rank, or -1 if it has none."""
        has_any = self.counts > 0
        indices = np.where(has_any, self.starts, -1)
        if ranks is not None and has_any.any():
            starts = indices[has_any]
            lowest_rank_of_example = np.repeat(np.minimum.reduceat(ranks, starts), self.counts[has_any])
            # Unlike `==`, "not above" also holds for a lowest rank of NaN, which thus selects the example's first box.
            lowest_boxes = np.flatnonzero(~(ranks > lowest_rank_of_example))
            indices[has_any] = lowest_boxes[lowest_boxes.searchsorted(starts)]  # the first one in each example
        return indices

    def at(self, indices: Indices) -> Boxes:
        """Return the boxes at these indices, with NaN for -1."""
        return np.append(self.boxes, np.full((4, 1), np.nan), axis=1)[:, indices]


def pairs(predicted: Shapes, truth: Shapes) -> Iterator[tuple[Indices, Indices]]:
    """Pair each prediction with each ground-truth box of its example, and yield the indices of the two sides.

    To limit memory, the pairs come in pieces of about `_MAX_PAIRS_AT_ONCE`.
    """
    cumulative_pairs = np.cumsum(truth.counts[predicted.rows])
    pairs_at_cuts = np.arange(_MAX_PAIRS_AT_ONCE, cumulative_pairs.max(initial=0), _MAX_PAIRS_AT_ONCE)
    cuts = cumulative_pairs.searchsorted(pairs_at_cuts)
    for predictions in np.split(np.arange(len(predicted.rows)), cuts):
        rows = predicted.rows[predictions]
        yield np.repeat(predictions, truth.counts[rows]), truth.indices_of(rows)


def match_greedily(predicted: Shapes, truth: Shapes, similarity: Similarity, threshold: float) -> tuple[Mask, Mask]:
    """Return which predictions and which ground-truth boxes are matched, taking the most similar pair first.

    A pair that is the best for both of its boxes would be taken whatever happens to the others. So each round takes all
    such pairs, of all examples at once.
    """
    similar_pairs = []
    for predictions, targets in pairs(predicted, truth):
        values = similarity(predicted.boxes[:, predictions], truth.boxes[:, targets])
        is_similar = values >= threshold
        similar_pairs.append((predictions[is_similar], targets[is_similar], values[is_similar]))
    predictions, targets, values = map(np.concatenate, zip(*similar_pairs, strict=True))
    order = np.argsort(-values, kind="stable")
    predictions, targets = predictions[order], targets[order]
    is_prediction_matched = np.zeros(len(predicted.rows), bool)
    is_target_matched = np.zeros(len(truth.rows), bool)
    while len(predictions):
        # The pairs are sorted by similarity, so the first pair of each box is its best.
        _, best_of_predictions = np.unique(predictions, return_index=True)
        _, best_of_targets = np.unique(targets, return_index=True)
        best = np.intersect1d(best_of_predictions, best_of_targets, assume_unique=True)
        is_prediction_matched[predictions[best]] = is_target_matched[targets[best]] = True
        is_unmatched = ~is_prediction_matched[predictions] & ~is_target_matched[targets]
        predictions, targets = predictions[is_unmatched], targets[is_unmatched]
    return is_prediction_matched, is_target_matched
