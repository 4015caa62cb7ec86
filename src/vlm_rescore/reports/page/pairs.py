"""The data from which the page works out any two runs' paired interval."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from vlm_rescore.analysis import differences
from vlm_rescore.core.outcomes import Identity
from vlm_rescore.core.scores import MetricScore
from vlm_rescore.reports.page.contents import Contents


def pairs(contents: Contents) -> list[dict[str, Any]]:
    wanted: dict[Identity, list[MetricScore]] = defaultdict(list)
    for outcome, score, in_image in contents.figures.values():
        if outcome.is_scored and score.headline:
            wanted[outcome.identity] += filter(None, (score, in_image))
    results = [(contents.outcomes[contents.place[identity]], scores) for identity, scores in wanted.items()]
    return list(_blocks(contents, differences.vectors_of(contents.store, results)))


def _blocks(contents: Contents, vectors: dict[MetricScore, differences.Vector]) -> Iterator[dict[str, Any]]:
    for number, column in enumerate(contents.columns):
        figures = [line.figure for line in column.section.lines]
        for space in contents.spaces if any(figure.in_image for figure in figures) else ("official",):
            for block in differences.blocks([figure.in_space(space) for figure in figures], vectors):
                yield {
                    "column": number,
                    "space": space,
                    "results": [contents.place[figures[member].outcome.identity] for member in block.members],
                    "vectors": block.vectors.astype(block.vectors.dtype.newbyteorder("<")).tobytes(),
                    "scales": block.scales,
                    "criticalT": block.critical_t,
                    "sizes": None if block.sizes is None else block.sizes.tolist(),
                }
