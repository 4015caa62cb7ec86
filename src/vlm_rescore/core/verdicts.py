"""The verdicts that the audit can give on a result's decoding."""

from typing import Literal

Verdict = Literal["confirmed", "inconclusive", "suspect"]
