"""Inference and the audit of points, on simulated models that are often weak and always a little biased."""

import numpy as np
import pytest

import simulated_inference as simulated
from simulation import simulate
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit.compare_decodings import audit
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.conventions import ANY_SYNTAX
from vlm_rescore.grounding.decoding import Decoding


@pytest.mark.parametrize("name", simulated.SIMULATIONS)
def test_inference_is_right_or_declines(name):
    seen = simulated.infer_many(0, 30 if "resizes" in name else 40, *simulated.SIMULATIONS[name])
    assert seen["under 20%", "wrong"] == seen["20% or more", "wrong"] == 0
    assert seen["20% or more", "right"] > (1 if "arbitrary" in name else 2) * seen["20% or more", "declines"]


def test_the_audit_of_points_raises_no_false_alarm_and_confirms_nothing_costly():
    seen = simulated.audit_points(0, 40)
    assert (seen["right", "suspect"], seen["costly", "confirmed"]) == (0, 0)
    assert min(seen["right", "confirmed"], seen["costly", "suspect"]) > 15


def test_a_decoding_that_the_answers_alone_rule_out_is_never_suggested():
    """A weak model whose boxes are too small would gain from having its far corner taken for a size."""
    plain, targets = simulate(np.random.default_rng(0), 2000, "resize-naive", skill=0.9, scale=1000, size_bias=0.55)
    found = audit(BoxKind(), Answers(plain.texts), Decoding(None, ANY_SYNTAX), targets)
    assert {fit.decoding.convention.order for fit in found.fits}.isdisjoint({"xywh"})
