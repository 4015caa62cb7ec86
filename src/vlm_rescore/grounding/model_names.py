"""Recognition of a model's convention and frame from its name. docs/decoding.md gives the source of each row."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vlm_rescore.grounding.conventions import CONVENTIONS
from vlm_rescore.grounding.decoding import Decoding
from vlm_rescore.grounding.frame_names import FrameName, normalize_name
from vlm_rescore.grounding.frames import Frame

_NEVER_MATCHES = "(?!)"
_MAX_NAME_LENGTH = 1000


class Model(NamedTuple):
    """A family of models, and the names by which it is recognized."""

    answers: str
    """The name of the family's convention."""
    checkpoint: str
    """A pattern for the names that the makers or VLMEvalKit give its checkpoints, in upper or lower case."""
    lmms_eval: str = _NEVER_MATCHES
    """A pattern for lmms-eval's `--model`, if that class runs no other family."""
    frame: FrameName = "resize-naive"


MODELS = (
    Model("ui-tars-1.5", r"UI-TARS-1\.5-.*"),
    Model("ui-tars", r"UI-TARS-\d+B-.*"),
    Model("molmo", r"Molmo(E-1B|-7B-[DO]|-72B)-0924"),
    Model("molmo2", r"Molmo2-(O-)?\d+B"),
    Model("qwen2.5-vl", r"Qwen2\.5-VL-\d+B-Instruct(-AWQ)?|MiMo-VL-7B-(SFT|RL)(-\d+)?", "qwen2_5_vl"),
    Model("qwen2-vl", "Qwen2-VL-.*", "qwen2_vl"),
    Model("qwen3-vl", r"Qwen3-VL-.*|Qwen3\.5-.*", "qwen3_vl|qwen3_5"),
    Model("qwen-vl", "qwen_base|qwen_chat", "qwen_vl"),
    Model("llava", r"llava[-_]v1\.5[-_](7|13)b", frame="letterbox"),
    Model("internvl", "InternVL.*", "internvl(2|3|3_5|_hf)"),
    Model("glm-4v", r"GLM-?4[._][1-9]V.*", "glm4v"),
    Model("cogvlm", "cogvlm-grounding-generalist(-hf)?"),
    Model("deepseek-vl2", "deepseek[-_]vl2.*"),
    Model("paligemma", "paligemma.*"),
    Model("gemini", "Gemini.*", "gemini(_api)?"),
    Model("minigpt-v2", "MiniGPT-4-v2"),
    Model("ovis2.5", r"Ovis2\.5-.*"),
    Model("kimi-vl", "(api-)?Kimi-VL.*"),
    Model("seed", r"(Doubao-)?Seed-?1[.-][56].*|Doubao-1[.-]5-thinking-vision.*"),
)
LLAVA_HF = Model("llava", r"llava-1\.5-(7|13)b-hf", frame="resize-crop")
"""LLaVA in transformers. Its processor crops unless told to pad, and lmms-eval's class is known not to pad."""
_MENTIONS = {
    # Models that were built on another come first, since their names often mention the base model too.
    "ui-tars-1.5": r"ui_?tars_?v?(1_?5|2(?![b\d]))",
    "ui-tars": r"ui_?tars",
    "ui-venus-1.5": r"(ui_?)?venus_?v?1_?5",
    "ui-venus-72b": r"(ui_?)?venus_?((ground|navi)_?)?72_?b",
    "ui-venus": r"(ui_?)?venus",
    "gta1": r"gta_?1",
    "zonui": r"zon_?ui",
    "mai-ui": r"mai_?ui",
    "uground": r"uground",
    "os-atlas": r"os_?atlas",
    "aguvis": r"aguvis",
    "seeclick": r"see_?click",
    "showui": r"show_?ui",
    "molmo2": r"molmo_?2(?![b\d])",
    "molmo": r"molmo",
    "qwen2.5-vl": r"qwen_?2_?5_?vl|mimo_?vl",
    "qwen2-vl": r"qwen_?2_?vl",
    "qwen3-vl": r"qwen_?3_?vl|qwen_?3_5(?!_?vl)",
    "qwen-vl": r"qwen_?vl_?chat",
    "internvl": r"intern_?vl",
    "glm-4v": r"glm_?4_[1-9]v",
    "cogvlm": r"cogvlm",
    "deepseek-vl2": r"deepseek_?vl_?2",
    "paligemma": r"paligemma",
    "florence-2": r"florence_?2",
    "kosmos-2": r"kosmos_?2",
    "gemini": r"gemini",
    "minigpt-v2": r"minigpt_?(4_)?v2",
    "ovis2.5": r"ovis_?2_5",
    "kimi-vl": r"kimi_?vl",
    "shikra": r"shikra",
    "ferret": r"ferret",
    "llava": r"llava_?v?1_?5",
}
"""A pattern for how people name each family in a path, where `_` stands for any punctuation between words."""
_MENTION_PATTERNS = {family: re.compile(f"(?<![a-z])(?:{pattern})") for family, pattern in _MENTIONS.items()}


def model_named(model_id: str) -> Decoding | None:
    """Return the decoding of a model that is given by its id on the Hub or its folder, such as `Qwen/Qwen3-VL-8B`.

    Return None for an unknown model, and for the name of a convention, such as `qwen2.5-vl`, which is no model's id.
    """
    if normalize_name(model_id) in CONVENTIONS:
        return None
    checkpoint = checkpoint_name(model_id)
    model = first_matching(checkpoint, [LLAVA_HF, *MODELS])
    return Decoding(Frame(model.frame), CONVENTIONS[model.answers]) if model else family_mentioned_in([checkpoint])


def family_mentioned_in(names: Iterable[str]) -> Decoding | None:
    """Return the decoding of the first family that any of the names mentions. A fine-tuned model may differ from it."""
    return next(filter(None, map(_decoding_mentioned_in, names)), None)


def _decoding_mentioned_in(name: str) -> Decoding | None:
    """Return the decoding of the first family that a name mentions, if any."""
    words = re.sub(r"[\W_]+", "_", name[:_MAX_NAME_LENGTH].lower())
    for family, pattern in _MENTION_PATTERNS.items():
        if pattern.search(words):
            convention = CONVENTIONS[family]
            # The transformers version of LLaVA crops the image, so its frame differs from that of the original.
            is_llava_hf = family == "llava" and "hf" in words.split("_")
            frame = LLAVA_HF.frame if is_llava_hf else convention.default_frame
            return Decoding(Frame(frame or "resize-naive"), convention)
    return None


def checkpoint_name(path: str) -> str:
    """Return the checkpoint's name from an id on the Hub, a folder, or a path in the Hub's cache."""
    if cached := re.search(r"models--[^/]+?--([^/]+)", path):
        return cached[1]
    return path.rstrip("/").rpartition("/")[2]


def first_matching(checkpoint: str, models: Sequence[Model]) -> Model | None:
    """Return the first of the models whose pattern matches the checkpoint's name."""
    return next((row for row in models if re.fullmatch(row.checkpoint, checkpoint, re.IGNORECASE)), None)
