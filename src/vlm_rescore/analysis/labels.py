"""Implements `--label`, which takes a field such as the seed from a run's name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from vlm_rescore.analysis.fields import BUILT_IN_FIELDS
from vlm_rescore.core.errors import UsageError
from vlm_rescore.core.outcomes import ConfigField, ResultOutcome
from vlm_rescore.core.warnings.base import ComparisonWarning
from vlm_rescore.core.warnings.comparison import LabelUnmatched
from vlm_rescore.core.words import abbreviate, natural_order


@dataclass(frozen=True)
class Label:
    """A field whose value is found by a regular expression."""

    name: str
    pattern: re.Pattern[str]
    """The expression. The value is its first group that matched, or the whole match if it has no groups."""

    @classmethod
    def of(cls, name: str, regex: str) -> Label:
        """Return the label for `--label NAME=REGEX`, or raise a usage error if either part is invalid."""
        if not name or not regex:
            raise UsageError(r"--label takes NAME=REGEX, such as 'seed=seed(\d+)'.")
        if name in BUILT_IN_FIELDS and name != "step":
            raise UsageError(f"--label: every result has a field called {name} already. Choose another name.")
        try:
            return cls(name, re.compile(regex))
        except re.error as error:
            raise UsageError(f"--label {name}: {regex} is not a valid regular expression: {error}.") from None

    def value_of(self, outcome: ResultOutcome) -> str | None:
        """Return what the label's regex finds in the run's name or else in the rest of the result's path, or None.

        The value is the first non-empty group, or the whole match if the regex has no groups. For a label called
        `step`, anything but a number raises a usage error.
        """
        match = self.pattern.search(outcome.run) or self.pattern.search(f"{outcome.result}/{outcome.name}")
        if match is None:
            return None
        value = next(filter(None, match.groups()), None) if self.pattern.groups else match[0]
        if self.name == "step" and not (value or "").isdecimal():
            raise UsageError(
                f"--label step: the pattern finds {value!r} in {outcome.run}. Put only the number in parentheses."
            )
        return value or None

    def apply_to(self, outcome: ResultOutcome) -> ResultOutcome:
        """Return the result with the label's value added to its config. A label called `step` sets its step."""
        value = self.value_of(outcome)
        if value is None:
            return outcome
        if self.name == "step":
            # The checkpoints of one training run have the same name once the step is removed.
            return outcome.replace(step=int(value), training_run=self.pattern.sub("", outcome.run, 1).strip("-_./"))
        others = (field for field in outcome.config if field.key != self.name)
        return outcome.replace(config=(*others, ConfigField(self.name, value)))


def with_labels(outcomes: Iterable[ResultOutcome], labels: Sequence[Label]) -> list[ResultOutcome]:
    """Return the results with all labels applied. A label that matches no result raises a usage error."""
    labelled = list(outcomes)
    for label in labels:
        if labelled and not any(map(label.value_of, labelled)):
            runs = abbreviate(dict.fromkeys(outcome.run for outcome in labelled))
            raise UsageError(f"--label {label.name}: {label.pattern.pattern} matches no run. The runs are {runs}.")
        labelled = list(map(label.apply_to, labelled))
    return labelled


def unmatched_label_warnings(outcomes: Collection[ResultOutcome], labels: Sequence[Label]) -> list[ComparisonWarning]:
    """Return a warning for each label that some scored runs do not match."""
    warnings: list[ComparisonWarning] = []
    for label in labels:
        runs = {outcome.run for outcome in outcomes if outcome.is_scored and label.value_of(outcome) is None}
        if runs:
            warnings.append(LabelUnmatched(label.name, sorted(runs, key=natural_order)))
    return warnings
