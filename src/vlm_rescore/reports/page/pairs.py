"""Builds the data from which the page computes the paired interval of any two runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from vlm_rescore.analysis import error_vectors
from vlm_rescore.analysis.selection import Space
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.reports.page.contents import Contents


def build_blocks(contents: Contents) -> list[dict[str, Any]]:
    """Return the data from which the page computes the confidence interval between any two results.

    It has a vector for each main score of each result, with an entry for each cluster of examples. The distance between
    two vectors gives the standard error of the results' difference. Vectors that can be compared form one block.
    """
    main_scores: dict[Identity, list[MetricScore]] = defaultdict(list)
    for outcome, official_score, image_space_score in contents.result_scores.values():
        if outcome.is_scored and official_score.headline:
            main_scores[outcome.identity].append(official_score)
            if image_space_score:
                main_scores[outcome.identity].append(image_space_score)
    results = [(contents.outcomes[contents.index[identity]], scores) for identity, scores in main_scores.items()]
    return list(_blocks(contents, error_vectors.read_vectors(contents.store, results)))


def _blocks(contents: Contents, vectors: dict[MetricScore, error_vectors.Vector]) -> Iterator[dict[str, Any]]:
    """Yield the vectors of each leaderboard column's scores, in the form that the page's script reads.

    The script computes paired confidence intervals from them. Each block has the results that share their examples and
    their `space`, which is the way of scoring: official, or on the original image.
    """
    for number, column in enumerate(contents.columns):
        result_scores = [line.result_score for line in column.section.lines]
        has_image_space = any(result_score.in_image for result_score in result_scores)
        spaces: tuple[Space, ...] = contents.spaces if has_image_space else ("official",)
        for space in spaces:
            scores = [result_score.in_space(space) for result_score in result_scores]
            for block in error_vectors.make_blocks(scores, vectors):
                yield {
                    "column": number,
                    "space": space,
                    "results": [contents.index[result_scores[member].outcome.identity] for member in block.members],
                    "vectors": block.vectors.astype(block.vectors.dtype.newbyteorder("<")).tobytes(),
                    "scales": block.scales,
                    "criticalT": block.critical_t,
                    "sizes": None if block.sizes is None else block.sizes.tolist(),
                }
