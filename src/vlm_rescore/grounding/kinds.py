"""The kinds of target. To add one, write a module with its `TargetKind`, and list it here."""

from __future__ import annotations

from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.set_kind import BoxSetKind
from vlm_rescore.grounding.span_kind import SpanKind

KINDS: dict[str, TargetKind] = {kind.name: kind for kind in (BoxKind(), PointKind(), BoxSetKind(), SpanKind())}
