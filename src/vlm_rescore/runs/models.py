"""Work out a model's decoding from what a harness's log says about the model."""

import re
from collections.abc import Mapping
from dataclasses import replace

from vlm_rescore.core.causes import Cause
from vlm_rescore.core.errors import Skipped
from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frames import Frame
from vlm_rescore.grounding.model_names import (
    LLAVA_HF,
    MODELS,
    Model,
    checkpoint_name,
    family_mentioned_in,
    first_matching,
)
from vlm_rescore.grounding.pixel_limits import PixelLimits
from vlm_rescore.runs.declarations import DecodingHints

_LMMS_EVAL_LIMITS = {"min_pixels": 200_704, "max_pixels": 1_605_632}
_VLMEVALKIT_LIMITS = PixelLimits(1_003_520, 12_845_056)


def from_lmms_eval(model: str, arguments: Mapping[str, object], log: object, *, resized_twice: bool) -> DecodingHints:
    """Return the hints for lmms-eval's model class `model` with its `--model_args`. A refusal names the file `log`."""
    model_path = next((str(arguments[key]) for key in ("pretrained", "model", "model_version") if key in arguments), "")
    name = f"{model} {model_path}".strip()
    logged_limits = [arguments.get(key, default) for key, default in _LMMS_EVAL_LIMITS.items()]
    try:
        min_pixels, max_pixels = (int(float(str(limit))) for limit in logged_limits)
    except (ValueError, OverflowError):  # A limit is not a finite number, so the resizing is unknown.
        return _unknown_model_hints(name, log)

    if known := next((row for row in MODELS if re.fullmatch(row.lmms_eval, model)), None):
        limits = PixelLimits(min_pixels, max_pixels, resized_twice)
    else:
        # A general class, such as a server's client, logs no pixel limits, and only the checkpoint names the model.
        limits = None
        # The class `llava_hf` has an entry of its own, as it is known to crop images instead of padding them.
        known = first_matching(checkpoint_name(model_path), [LLAVA_HF] if model == "llava_hf" else MODELS)
    return _known_model_hints(known, limits, log) or _unknown_model_hints(name, log)


def from_vlmevalkit(name: str, log: object, *, is_served: bool) -> DecodingHints:
    """Return the hints for a VLMEvalKit model. `is_served` means that a server resized the images."""
    limits = None if is_served else _VLMEVALKIT_LIMITS
    return _known_model_hints(first_matching(name, MODELS), limits, log) or _unknown_model_hints(name, log)


def _known_model_hints(model: Model | None, limits: PixelLimits | None, log: object) -> DecodingHints | None:
    """Return the decoding of the model that the file `log` names, with a refusal in case the answers contradict it.

    Return None if the decoding cannot be told, for want of the `model` or of the pixel `limits` that it needs.
    """
    if model is None:
        return None
    decoding = Decoding(Frame(model.frame), CONVENTIONS[model.answers])
    if decoding.convention.has_pixel_limits:
        if not limits:
            return None
        decoding = replace(decoding, limits=limits)
    return DecodingHints(model=decoding, is_logged=True, refusal_if_unresolved=_contradiction_refusal(log))


def _unknown_model_hints(name: str, log: object) -> DecodingHints:
    """Return the hints for a model whose decoding the log does not give. Its name may still suggest a family."""
    detail = f"the log does not say how {name or 'its model'} resizes images and writes boxes"
    remedy = "Record the model's frame and convention with `pin`. Use the audit's suggestion if you do not know them."
    usual_decoding = family_mentioned_in([name])
    # A decoding with the model's default pixel limits is no guide, since a harness or a server usually sets others.
    if usual_decoding and usual_decoding.convention.has_pixel_limits:
        usual_decoding = None
    return DecodingHints(model=usual_decoding, refusal_if_unresolved=Skipped(Cause.UNKNOWN_MODEL, log, detail, remedy))


def _contradiction_refusal(log: object) -> Skipped:
    """Return the refusal for answers that do not fit the logged model, or any other decoding."""
    detail = "the answers do not fit the model that the log names, and no other decoding clearly fits them"
    return Skipped(Cause.UNKNOWN_DECODING, log, detail, "Give --answers to `score` or to `pin`.")
