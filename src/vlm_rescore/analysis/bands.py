"""Breaks a run's accuracy down into bands of examples, such as by target size, each with a paired difference."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import polars as pl
from msgspec import Struct

from vlm_rescore.analysis import misses
from vlm_rescore.core.words import natural_order
from vlm_rescore.datasets.examples import ASPECT_LIMITS, ASPECTS
from vlm_rescore.grounding.grading import TargetKind
from vlm_rescore.stats import statistics
from vlm_rescore.stats.metrics import label_codes

BUILT_IN = ("error", "size", "length", "aspect", "spatial")
UNKNOWN = "unknown"

_SPATIAL_WORDS = (
    "left|right|top|bottom|middle|center|centre|upper|lower|front|back|behind|above|below|under|beneath|between|beside"
    "|next to|near|nearest|closest|closer|far|farthest|furthest|corner|foreground|background|side"
    "|(?:left|right|top|bottom)most"
)
_SHARE_OF_THE_IMAGE = (
    (pl.col("right") - pl.col("left")) * (pl.col("bottom") - pl.col("top")) / (pl.col("width") * pl.col("height"))
)


class _Binning(NamedTuple):
    """A way to sort examples into named bands by comparing a measured value with increasing limits."""

    measure: pl.Expr
    limits: Sequence[float]
    names: Sequence[str]

    @property
    def band(self) -> pl.Expr:
        """An expression for the name of each example's band. It is null where the measure is unknown."""
        limits_reached = pl.sum_horizontal((self.measure >= limit).cast(pl.Int8) for limit in self.limits)
        name_by_limits_reached = dict(enumerate(self.names))
        return pl.when(self.measure.is_not_null()).then(limits_reached.replace_strict(name_by_limits_reached))


_BINNINGS = {
    "length": _Binning(
        pl.col("expression").str.count_matches(r"\S+"),
        (3, 5, 8, 12),
        ("1 or 2 words", "3 or 4 words", "5 to 7 words", "8 to 11 words", "12 words or more"),
    ),
    "aspect": _Binning(pl.col("width") / pl.col("height"), ASPECT_LIMITS, ASPECTS),
    "spatial": _Binning(
        pl.col("expression").str.contains(rf"(?i)\b(?:{_SPATIAL_WORDS})\b").cast(pl.Int8),
        (1,),
        ("no spatial word", "a spatial word"),
    ),
}


def _size_binning(limits: Sequence[float]) -> _Binning:
    """Return the bands of target size, with `limits` as fractions of the image. A target with no area is in none."""
    ends = [f"{100 * limit:g}" for limit in limits]
    names = [f"under {ends[0]}%", *(f"{low} to {high}%" for low, high in pairwise(ends)), f"over {ends[-1]}%"]
    return _Binning(pl.when(_SHARE_OF_THE_IMAGE > 0).then(_SHARE_OF_THE_IMAGE), limits, names)


class Band(Struct, kw_only=True):
    """One band of a result's examples. Its fields are the keys of `examples --by`."""

    run: str
    result: str
    name: str
    dataset: str
    space: str
    band: str
    n: int
    accuracy: float | None
    old_accuracy: float | None
    mean_iou: float | None
    share: float
    """The fraction of all the result's examples that are in this band."""
    old_share: float | None = None
    """For a kind of miss, the fraction of examples on which the other run makes it."""
    delta: float | None = None
    """The difference in accuracy or, for a kind of miss, the difference in `share`."""
    ci_low: float | None = None
    ci_high: float | None = None


def split_into_bands(examples: pl.DataFrame, by: str, kind: TargetKind) -> list[Band]:
    """Split one result's examples into groups, such as ranges of target size, and return the accuracy of each.

    `by` is a built-in grouping such as `size` or `error`, or a column of `examples`.
    """
    if by == "error":
        return _split_by_kind_of_miss(examples)
    binning = _size_binning(kind.size_limits) if by == "size" else _BINNINGS.get(by)
    if binning:
        names = examples.select(binning.band.fill_null(UNKNOWN)).to_series()
        in_order = [name for name in (*binning.names, UNKNOWN) if name in names]
    else:
        names = examples[by].cast(pl.String).replace("", None).fill_null(UNKNOWN)
        in_order = sorted(names.unique(), key=natural_order)
    bands = []
    for name in in_order:
        rows = examples.filter(names == name)
        band = _make_band(name, rows, examples)
        bands.append(_add_difference(band, ours=rows["hit"], theirs=rows["old_hit"], images=rows["image"]))
    return bands


def _split_by_kind_of_miss(examples: pl.DataFrame) -> list[Band]:
    """Return a band for each kind of miss.

    A run's accuracy on its misses is always 0, so two runs are compared by how often each makes that kind of miss.
    """
    bands = []
    for kind in misses.IN_ORDER:
        ours = examples["error"].eq_missing(kind)
        theirs = examples["old_error"].eq_missing(kind) if "old_error" in examples else None
        if ours.any() or (theirs is not None and theirs.any()):
            band = _make_band(kind, examples.filter(ours), examples)
            if theirs is not None:
                band.old_share = _mean(theirs)
                band = _add_difference(band, ours, theirs, examples["image"])
            bands.append(band)
    return bands


def _make_band(name: str, rows: pl.DataFrame, examples: pl.DataFrame) -> Band:
    """Return the band called `name`, which holds `rows` of a result's `examples`."""
    return Band(
        **examples.select("run", "result", "name", "dataset", "space").row(0, named=True),
        band=name,
        n=rows.height,
        accuracy=_mean(rows["hit"]),
        old_accuracy=_mean(rows["old_hit"]),
        mean_iou=_mean(rows["iou"]),
        share=rows.height / examples.height,
    )


def _mean(values: pl.Series) -> float | None:
    return cast(float | None, values.mean())


def _add_difference(band: Band, ours: pl.Series, theirs: pl.Series, images: pl.Series) -> Band:
    """Fill in the band's mean difference of `ours` minus `theirs`, with a paired interval that is clustered by image.

    The band is left as it is if `theirs` lacks a value. A band whose examples are all on one image gets no interval.
    """
    if theirs.has_nulls():
        return band
    differences = (ours.cast(pl.Float64) - theirs.cast(pl.Float64)).to_numpy()
    names, clusters = label_codes(images)
    band.delta = float(differences.mean())
    if len(names) > 1:
        margin = statistics.margin(statistics.paired_error(differences, clusters), len(names))
        band.ci_low, band.ci_high = band.delta - margin, band.delta + margin
    return band
