"""Score Sherlock's three tasks, each from its parsed key and one predicted score for each id."""

from __future__ import annotations

import numpy as np
import polars as pl

from vlm_rescore.benchmarks.scored import rows_of
from vlm_rescore.benchmarks.sherlock.keys import MAX_CANDIDATES
from vlm_rescore.core.arrays import Floats
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.core.warnings.benchmarks import TiedAssignments
from vlm_rescore.storage.cache import Arrays

TIE_BOUNDS = ("least_gt_bbox", "most_gt_bbox")
"""The columns for the worst and the best value of `gt_bbox` that an image's tied assignments allow."""


def retrieval(key: Arrays, scores: Floats) -> pl.DataFrame:
    """Return a row for each instance, with the rank of its correct pair among the texts and among the images.

    `key` is the answer key. Its `position` is a matrix of indices into `scores`, with a row for each image, a column
    for each text and the correct pairs on the diagonal. Tied scores share their average rank.
    """
    from scipy.stats import rankdata

    negated = -scores[key["position"]]
    im2txt, txt2im = (rankdata(negated, axis=axis).diagonal() for axis in (1, 0))
    return rows_of(key["instances"].tolist(), im2txt=im2txt, txt2im=txt2im, p_at_1=(im2txt == 1).astype(float))


def localization(key: Arrays, scores: Floats) -> pl.DataFrame:
    """Return a row for each image, with the share of its inferences that are assigned to the right box.

    `gt_bbox` chooses among the ground truth boxes, and `auto_bbox` among automatic proposals. `oracle_bbox` is the best
    that any choice of proposals could score. The two columns of `TIE_BOUNDS` are the worst and the best `gt_bbox` that
    tied scores allow. `key` is the answer key.
    """
    gt_scores = dict(zip(("gt_bbox", *TIE_BOUNDS), _assignment_accuracy(key, scores), strict=True))
    auto_bbox, oracle_bbox = _proposal_accuracy(key, scores)
    return rows_of(key["images"].tolist(), **gt_scores, auto_bbox=auto_bbox, oracle_bbox=oracle_bbox).fill_nan(None)


def _assignment_accuracy(key: Arrays, scores: Floats) -> Floats:
    """Assign each image's inferences to its ground truth boxes for the greatest total score.

    Return three rows with each image's accuracy: for the chosen assignment, and for the worst and the best tied one.
    The answer key `key` holds a flattened grid of inferences by boxes for each image, one after another. `gt_position`
    is each pair's index in `scores`, and `gt_correct` marks the right pairs.
    """
    from scipy.optimize import linear_sum_assignment

    gt_scores = scores[key["gt_position"]]
    accuracy = np.full((3, len(key["images"])), np.nan)
    rng = np.random.default_rng(0)
    start = 0
    for image, shape in zip(key["gt_image"].tolist(), key["gt_shape"].tolist(), strict=True):
        cells = slice(start, start + shape[0] * shape[1])
        start = cells.stop
        grid, correct = gt_scores[cells].reshape(shape), key["gt_correct"][cells].reshape(shape)
        # The solver assigns tied boxes in their order, which in a key is often the right answer, so they are shuffled.
        shuffled = rng.permutation(shape[1])
        grid, correct = grid[:, shuffled], correct[:, shuffled]
        # A nudge too small to outweigh a real difference finds the worst and the best of the tied assignments.
        nudge = correct * (1e-12 * np.abs(grid).max() or 1.0)  # If every score is 0, any size will do.
        for row, nudged in enumerate((grid, grid - nudge, grid + nudge)):
            accuracy[row, image] = correct[linear_sum_assignment(nudged, maximize=True)].sum() / shape[0]
    return accuracy


def _proposal_accuracy(key: Arrays, scores: Floats) -> tuple[Floats, Floats]:
    """Return the share of each image's inferences whose top-scoring proposal is a hit, and of those with any hit.

    The answer key `key` lists the automatic box proposals of one inference after another. For each proposal,
    `auto_position` is its index in `scores`, and `auto_hit` says whether its IoU is above 0.5. For each inference,
    `auto_boxes` is its number of proposals and `auto_image` is its image. The first of tied proposals counts.
    """
    images = len(key["images"])
    proposed, proposal_counts, hits = scores[key["auto_position"]], key["auto_boxes"], key["auto_hit"]
    starts = np.cumsum(proposal_counts) - proposal_counts
    top_scores = np.maximum.reduceat(proposed, starts)
    top_positions = np.flatnonzero(proposed == np.repeat(top_scores, proposal_counts))
    first_top = top_positions[np.searchsorted(top_positions, starts)]
    top_is_hit = hits[first_top]
    has_any_hit = np.logical_or.reduceat(hits, starts)
    inferences = np.bincount(key["auto_image"], minlength=images)
    with np.errstate(invalid="ignore"):  # An image with no proposals gets NaN.
        auto_bbox = np.bincount(key["auto_image"], weights=top_is_hit, minlength=images) / inferences
        oracle_bbox = np.bincount(key["auto_image"], weights=has_any_hit, minlength=images) / inferences
    return auto_bbox, oracle_bbox


def tie_warnings(rows: pl.DataFrame) -> list[ResultWarning]:
    """Return a warning, with the possible range of the score, if tied assignments could change it."""
    has_localization = TIE_BOUNDS[0] in rows  # Only that task assigns inferences to boxes.
    if not has_localization:
        return []
    worst, best = map(pl.col, TIE_BOUNDS)
    tied = rows.filter(worst != best).height
    lowest, highest = rows.select(worst.mean() * 100, best.mean() * 100).row(0)
    return [TiedAssignments(tied, lowest, highest)] if tied else []


def comparison(key: Arrays, scores: Floats) -> pl.DataFrame:
    """Return a row for each item, with how well the order of its candidates agrees with the two annotators' ratings.

    `model` orders them by `scores`, `human` by the other annotator's ratings, and `oracle` by the mean rating. In the
    answer key `key`, `position` is a matrix of indices into `scores`, with a row for each item and a column for each
    candidate. `labels` has a matrix of the same shape with each annotator's ratings.
    """
    first, second = key["labels"]
    model, mean = scores[key["position"]], (first + second) / 2
    return rows_of(
        key["items"].tolist(),
        model=(_agreement(model, first) + _agreement(model, second)) / 2,
        human=(_agreement(first, second) + _agreement(second, first)) / 2,
        oracle=(_agreement(mean, first) + _agreement(mean, second)) / 2,
    )


def _agreement(scores: Floats, labels: Floats) -> Floats:
    """Return how well each item's scores order its candidates, from -1 (against the labels) to 1 (like the labels).

    Both arrays have a row for each item and `MAX_CANDIDATES` columns, and unused columns have the label NaN. Only pairs
    of candidates in which one has a higher label count. An item with no such pair gets 0.
    """
    scores = scores + np.random.RandomState(1).random(MAX_CANDIDATES) / 1e9  # This is the official way to break ties.
    labelled_higher = labels[:, :, None] > labels[:, None, :]
    scored_higher = scores[:, :, None] > scores[:, None, :]
    pairs = labelled_higher.sum(axis=(1, 2))
    agreeing = (labelled_higher & scored_higher).sum(axis=(1, 2))
    return np.where(pairs > 0, 2 * agreeing / np.maximum(pairs, 1) - 1, 0.0)
