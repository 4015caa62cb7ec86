"""Inference and the audit of points, on simulated models that are often weak and always a little biased."""

import numpy as np
import pytest

import simulated_inference as simulated
from simulation import simulate
from vlm_rescore.grounding.answers import Answers
from vlm_rescore.grounding.audit.candidates import Candidate, Sample
from vlm_rescore.grounding.audit.compare_decodings import audit
from vlm_rescore.grounding.audit.image_sizes import drift_of_some_sizes
from vlm_rescore.grounding.box_kind import BoxKind
from vlm_rescore.grounding.conventions import ANY_SYNTAX
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.point_kind import PointKind
from vlm_rescore.grounding.targets import Targets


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


def test_two_screen_sizes_with_the_same_scale_error_add_up():
    """Each size has 4 rows of 1,000 that are off by a factor of 2. Neither reaches half a percent alone."""
    sizes = np.repeat([[1000.0, 2000, 3000], [1000, 2000, 3000]], [992, 4, 4], axis=1)
    middles = np.random.default_rng(0).integers(200, 400, (2, 1000)).astype(float)
    targets = Targets(np.concatenate([middles - 5, middles + 5]), sizes, np.arange(1000))
    points = middles * np.where(sizes > 1000, 2, 1)
    sample = Sample(PointKind(), Answers([str(point) for point in points.T.tolist()]), targets)
    drift = drift_of_some_sizes(Candidate(sample, Decoding.named("resize-naive", "pixels")))
    assert drift.scale_xy == pytest.approx((2, 2))
