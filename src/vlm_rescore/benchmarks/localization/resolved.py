"""The record of the decoding that was chosen for a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vlm_rescore.benchmarks.localization.script_predictions import ScriptParsing
from vlm_rescore.core.warnings.base import ResultWarning
from vlm_rescore.grounding.audit.findings import (
    AuditFindings,
)
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.runs.declarations import DecidedBy
from vlm_rescore.runs.pins import Pin


@dataclass(frozen=True)
class ResolvedDecoding:
    """The decoding of a result, where it came from, and what the audit says about it."""

    decoding: Decoding
    decided_by: DecidedBy
    findings: AuditFindings
    warnings: Sequence[ResultWarning] = ()
    uses_saved_predictions: bool = False
    """Whether the decoding applies to the script's saved predictions, which are then scored in place of the text."""
    pin: Pin | None = None
    script: ScriptParsing | None = None
    """How the evaluation script got its saved predictions from the text, if the file has both."""
