"""Warnings about a comparison, a table or a curve, and about the store that they were read from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.words import abbreviate, count


class RootIsGone(ComparisonWarning):
    """A runs root that the store knows cannot be reached, so its results are not ranked."""

    root: str

    remedy = "Mount it again. If it has moved, use `store move`."
    needs_action = True

    def __str__(self) -> str:
        return f"{self.root} is gone, so its results are not ranked. If it has moved, give its new path to `store move`"


class ScoresAreOutdated(ComparisonWarning):
    """An earlier release computed some stored scores in a way that has since been corrected, so they are not ranked."""

    results: Sequence[str]
    why: str

    remedy = "Use `run`, which scores them again."
    needs_action = True

    def __str__(self) -> str:
        return (
            f"the stored scores of {count(len(self.results), 'result')} ({abbreviate(self.results)}) are outdated, "
            f"and are not ranked: {self.why}. Use `run` to score them again"
        )


class FileIsDamaged(ComparisonWarning):
    """A file of the store cannot be read, so its contents are left out."""

    file: str

    remedy = "Use `run`, which moves the file aside and scores its results again."
    needs_action = True

    def __str__(self) -> str:
        return f"{self.file} is damaged, so its contents are left out. Delete it, or use `run` to move it aside"


class FileIsMissing(ComparisonWarning):
    """A file that the store should have is missing, so the results that it held are not ranked."""

    file: str

    remedy = "If the store is a copy, copy all of it. Otherwise use `run`, which scores those results again."
    needs_action = True

    def __str__(self) -> str:
        return f"{self.file} is missing, so its results are not ranked. Copy the whole store, or use `run` again"


class WithoutScore(ComparisonWarning):
    """Some of the selected results have no score, for example because they are blocked, so they are left out."""

    reasons: Mapping[str, str]
    """Why each result has no score, by the result's title."""

    remedy = "Use `summary` to see why, and what to do."

    def __str__(self) -> str:
        results = [f"{title} ({reason})" for title, reason in self.reasons.items()]
        return f"{count(len(results), 'result')} without a score: {abbreviate(results)}"


class UnlikeExampleSets(ComparisonWarning):
    """Runs were scored on different numbers of examples of one dataset, so their scores are not directly comparable."""

    pool: str
    """The benchmark or dataset."""
    metric: str
    runs: Mapping[int, str]
    """For each number of examples, one run that has that many."""

    remedy = "Use `compare --baseline`, which compares runs on the examples that they share."

    def __str__(self) -> str:
        sizes = abbreviate([f"{examples:,} examples for {run}" for examples, run in sorted(self.runs.items())])
        return (
            f"{self.pool} was scored on different sets of examples ({self.metric}: {sizes}); --baseline compares runs "
            "on the examples that they share"
        )


class SameAnswers(ComparisonWarning):
    """Two results of one run have exactly the same answers, as after VLMEvalKit's `--reuse`. They are counted once."""

    result: str
    counted_as: str

    remedy = "Nothing is needed."

    def __str__(self) -> str:
        return (
            f"{self.result} has exactly the same answers as {self.counted_as} (as after --reuse), and is counted once"
        )


class CopiesCountOnce(ComparisonWarning):
    """Several runs have the same answers, so they count as one run."""

    run: str
    copies: Sequence[str]

    remedy = "If they should differ, check that each evaluation loaded the right model."

    def __str__(self) -> str:
        copies = abbreviate(self.copies, 2, longest=300)
        return (
            f"{self.run} has the same answers as {count(len(self.copies), 'other run')} ({copies}), so they count as "
            "one run"
        )


class ResultsArePartial(ComparisonWarning):
    """Some results cover only a part of their split, so their scores are not the split's scores."""

    results: Sequence[str]

    remedy = "Evaluate the whole split before you quote them."

    def __str__(self) -> str:
        results = abbreviate(self.results, 1, longest=300)
        return (
            f"{count(len(self.results), 'partial result')} ({results}): a score on a part of a split is not the score "
            "of the whole split"
        )


class NoCounterpart(ComparisonWarning):
    """The baseline has no result on a dataset, so no run is compared with it there."""

    baseline: str
    dataset: str

    remedy = "Evaluate the baseline on that dataset, or choose another baseline."

    def __str__(self) -> str:
        return f"the baseline {self.baseline} has no result on {self.dataset}, so no run is compared with it there"


class RowsAreGone(ComparisonWarning):
    """Two results cannot be compared, because the store's per-row scores of one were pruned or are damaged."""

    result: str
    other: str

    remedy = (
        "Use `run --force` to score the current results again. The rows of a superseded score cannot be restored "
        "once they are pruned."
    )

    def __str__(self) -> str:
        return (
            f"{self.result} is not compared with {self.other}, because stored per-row scores that this needs were "
            "pruned or are damaged"
        )


class NothingShared(ComparisonWarning):
    """Two results cannot be compared, because they have no example in common."""

    result: str
    other: str

    remedy = "Evaluate both models on the same examples."

    def __str__(self) -> str:
        return f"{self.result} is not compared with {self.other}, because they have no example in common"


class PartlyShared(ComparisonWarning):
    """Two results have only some examples in common, and are compared on those alone."""

    result: str
    other: str
    ours: int
    """The number of examples in `result`."""
    theirs: int
    """The number of examples in `other`."""
    shared: int

    remedy = "For a comparison on the whole split, evaluate both models on all of it."

    def __str__(self) -> str:
        return (
            f"{self.result} has {self.ours:,} examples and {self.other} has {self.theirs:,}; they are compared on the "
            f"{self.shared:,} that they share"
        )


class OnlySeedsDiffer(ComparisonWarning):
    """A run differs significantly from the baseline, but their configs differ only in seed and name.

    The test covers the sampling of examples, and not of seeds.
    """

    runs: Sequence[str]

    remedy = "Compare groups of runs with `compare --by FIELD`, which takes the variation between runs into account."

    def __str__(self) -> str:
        return (
            f"{abbreviate(self.runs)}: the config is the same as the baseline's, so the significant difference (*) "
            "shows only how much seeds differ. Use --by with a config field to take the variation between runs into "
            "account"
        )


class StandingChanged(ComparisonWarning):
    """A result has a different state in the two batches that are compared, such as scored in one and blocked in the
    other.
    """

    result: str
    was: str
    now: str

    remedy = "Use `explain` to see the result's history."

    def __str__(self) -> str:
        return f"{self.result} was {self.was} in the first batch, and {self.now} in the second"


class TooFewRuns(ComparisonWarning):
    """A group has fewer than three runs, which is too few to estimate how much its runs vary."""

    group: str
    runs: int

    remedy = "Train more seeds for that group."

    def __str__(self) -> str:
        effect = "there is no interval" if self.runs == 1 else "the interval is very wide"
        return f"{self.group} has {count(self.runs, 'run')}, too few to tell how much runs vary, so {effect}"


class NoSpread(ComparisonWarning):
    """In some groups all runs have the same score, so the variation between runs cannot be estimated."""

    remedy = "Check that the runs are not copies of each other."

    def __str__(self) -> str:
        return "in some groups all runs have the same score, as copies would, so there is no interval"


class SeveralResultsARun(ComparisonWarning):
    """Some runs have several results for one cell of a table.

    Each such run counts once, with the mean of its results.
    """

    group: str
    column: str

    remedy = "To keep the results apart, select fewer of them, or group by a field in which they differ."

    def __str__(self) -> str:
        return f"some runs of {self.group} have several results for {self.column}; each counts with their mean"


class Confounded(ComparisonWarning):
    """Two groups also differ in other config fields than the one that defines them, so the cause of a difference is
    unclear.
    """

    group: str
    baseline: str
    fields: Sequence[str]

    remedy = "Compare runs that differ in one field only. Select them with `--run`."

    def __str__(self) -> str:
        return (
            f"{self.group} also differs from {self.baseline} in {abbreviate(self.fields)}, which may be the real "
            "cause of a difference"
        )


class LabelUnmatched(ComparisonWarning):
    """The pattern of a `--label` does not match the names of some runs, so they have no value for that label."""

    label: str
    runs: Sequence[str]

    remedy = "Change the pattern, or leave those runs out with `--run`."

    def __str__(self) -> str:
        return f"the label {self.label} does not match {count(len(self.runs), 'run')}: {abbreviate(self.runs, 20, 300)}"


class SeveralAtAStep(ComparisonWarning):
    """A training run has several results on one split at the same step. Its curve shows only one of them."""

    run: str
    step: int
    used: str

    remedy = "Check that the result that the warning names is the one that you want."

    def __str__(self) -> str:
        return f"{self.run} has several results on one split at step {self.step:,}; {self.used} was used"


class TooFewExamples(ComparisonWarning):
    """A result has far fewer examples than the others on its split, so it is left out of the curves."""

    result: str
    split: str
    examples: int
    usual: int

    remedy = "Evaluate that checkpoint on the same examples as the others."

    def __str__(self) -> str:
        return (
            f"{self.result} is left out of the curves of {self.split}: it has {self.examples:,} examples, and the "
            f"others have {self.usual:,}"
        )


class GapsInCurve(ComparisonWarning):
    """A training run has no score on a split at some of its steps, so its curve has gaps."""

    run: str
    split: str
    steps: Sequence[int]

    remedy = "Use `summary` to see whether those results are blocked. If they are missing, evaluate those checkpoints."

    def __str__(self) -> str:
        return (
            f"{self.run} has no score on {self.split} at {count(len(self.steps), 'step')} ({abbreviate(self.steps, 8)})"
        )


class NoBaselineLine(ComparisonWarning):
    """The baseline has no result on the examples of a plot, so its line is not drawn there."""

    baseline: str
    split: str

    remedy = "Evaluate the baseline on the same examples."

    def __str__(self) -> str:
        return (
            f"the baseline {self.baseline} has no result on the examples of {self.split}, so its line is not drawn "
            "there"
        )


class NoCurve(ComparisonWarning):
    """A training run has no curve on a split, because its checkpoints share no example or the store lacks the per-row
    scores of one.
    """

    run: str
    split: str

    remedy = "Evaluate all checkpoints on the same examples. If the store lacks per-row scores, use `run --force`."

    def __str__(self) -> str:
        return (
            f"{self.run} has no curve on {self.split}: its checkpoints have no example in common, or the store lacks "
            "the per-row scores of one"
        )
