"""Rescore saved vision-language predictions in the frame the model answered in.

The names in `__all__` are the whole Python API. Every submodule is private.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from vlm_rescore.core.errors import Refusal
from vlm_rescore.core.version import __version__

if TYPE_CHECKING:
    from vlm_rescore.api.batches import run
    from vlm_rescore.api.scoring import score
    from vlm_rescore.api.store_view import open_store
    from vlm_rescore.grounding.grader import Grader

__all__ = ["Grader", "Refusal", "__version__", "open_store", "run", "score", "write_image_transform"]
# These import NumPy and Polars, which a harness that only writes a transform should not wait for.
_LAZY = {"Grader": "grounding.grader", "run": "api.batches", "score": "api.scoring", "open_store": "api.store_view"}


def __getattr__(name: str) -> object:
    """Import a public name when it is first used."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def write_image_transform(
    folder: str | os.PathLike[str],
    policy: str,
    target_resolution: tuple[int, int] | None = None,
    *,
    vision_backbone: str | None = None,
    model_id: str | None = None,
    model_family: str | None = None,
) -> None:
    """Write `image_transform.json`, which records how a harness fitted the images to the model's input.

    A harness calls this when it creates a result's folder. It is safe to call from every rank.

    Args:
        folder: The result's folder, as a path or an fsspec URL. It is created if it does not exist.
        policy: How the images were fitted: `letterbox`, `resize-naive` or `resize-crop`.
        target_resolution: The model's input size as (height, width), if known.
        vision_backbone: The name of the model's vision backbone, which is saved in the file.
        model_id: The model's id, which is saved in the file.
        model_family: The model's family, which is saved in the file.

    Raises:
        Refusal: The policy is unknown, or the folder already has a different transform.
    """
    from vlm_rescore.runs.transforms import write_declared_transform  # Imported here to keep `import vlm_rescore` fast.

    write_declared_transform(
        os.fspath(folder),
        policy=policy,
        target_resolution=target_resolution,
        vision_backbone=vision_backbone,
        model_id=model_id,
        model_family=model_family,
    )
