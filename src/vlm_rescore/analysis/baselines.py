"""Finds the results that `--baseline` refers to, and matches each score to the most similar of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from vlm_rescore.analysis.copies import find_copies
from vlm_rescore.analysis.fields import training_run_of
from vlm_rescore.analysis.pairing import pool_of
from vlm_rescore.analysis.selection import ResultScore, match_results, require_scored
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ResultOutcome
from vlm_rescore.core.words import abbreviate
from vlm_rescore.storage.store.store import Store


def find_baselines(store: Store, pattern: str, outcomes: Collection[ResultOutcome]) -> list[ResultOutcome]:
    """Return the scored results that a `--baseline` pattern matches, leaving out runs that only copy another match."""
    matches = match_results("--baseline", [pattern], require_scored("--baseline", pattern, outcomes))
    if len({training_run_of(outcome) for outcome in matches}) == 1:
        return matches  # Copies are looked for only between different training runs.
    copies = find_copies(store, matches).originals(matches).keys()  # `originals` maps each copy to its original.
    runs_with_own_answers = {outcome.run for outcome in matches if outcome.identity not in copies}
    return [outcome for outcome in matches if outcome.run in runs_with_own_answers]


def ambiguous_baseline(bases: Sequence[ResultOutcome]) -> UsageError:
    """Return the error for a `--baseline` that matches several results equally well."""
    titles = abbreviate([base.title for base in bases], longest=500)
    return UsageError(f"--baseline matches several {bases[0].dataset} results. Name one: {titles}.")


class _Similarity(NamedTuple):
    """How well a result of the baseline matches a score. It compares as a tuple, so earlier fields matter more."""

    is_same_result: bool
    has_same_examples: bool
    has_same_dataset: bool
    has_same_name: bool
    shared_folders: int
    examples: int


def match_to_baselines(
    result_scores: Sequence[ResultScore], bases: Mapping[ResultOutcome, Sequence[ResultScore]]
) -> dict[ResultOutcome, list[ResultScore]]:
    """Group `result_scores` by the result in `bases` that is most similar to each.

    A score with no match is left out.
    """
    matched: dict[ResultOutcome, list[ResultScore]] = defaultdict(list)
    for result_score in result_scores:
        similarity = {
            base: _measure_similarity(result_score, base_scores)
            for base, base_scores in bases.items()
            if may_cover(base_scores, result_score)
        }
        best = [base for base in similarity if similarity[base] == max(similarity.values())]
        if len(best) > 1:
            raise ambiguous_baseline(best)
        if best:
            matched[best[0]].append(result_score)
    return matched


def may_cover(base_scores: Sequence[ResultScore], result_score: ResultScore) -> bool:
    """Return whether the baseline's result, which has `base_scores`, may share examples with `result_score`.

    It must be on the same benchmark and split. A score whose `split` is None may have examples of any split.
    """
    if pool_of(base_scores[0].outcome) != pool_of(result_score.outcome):
        return False
    split = result_score.score.split
    return not split or any(other.score.split in (split, None) for other in base_scores)


def _measure_similarity(result_score: ResultScore, base_scores: Sequence[ResultScore]) -> _Similarity:
    """Return how closely the baseline's result, which has `base_scores`, matches the result of `result_score`."""
    outcome, base, score = result_score.outcome, base_scores[0].outcome, result_score.score
    base_folders_below_run = set(base.result.removeprefix(base.run).split("/"))
    base_sets = {other.score.example_set for other in base_scores}
    return _Similarity(
        is_same_result=base.identity == outcome.identity,
        has_same_examples=score.example_set is not None and score.example_set in base_sets,
        has_same_dataset=base.dataset == outcome.dataset,
        has_same_name=base.name == outcome.name,
        shared_folders=len(base_folders_below_run & set(outcome.result.split("/"))),
        examples=max((other.score.n for other in base_scores if other.score.split == score.split), default=0),
    )
