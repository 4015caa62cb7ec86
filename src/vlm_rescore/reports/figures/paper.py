"""Holds what all figures share: their widths, their font and line settings, and the way they are saved."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any, cast

import matplotlib
from matplotlib.figure import Figure

COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
"""The widths of a column and of the page in ICML's style. CVPR's are slightly larger."""

_STYLE = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a name or an expression must not start a formula
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "vlm-rescore",
}
_WITH_NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def render_figure(draw: Callable[[], Figure], form: str, dpi: int = 300) -> bytes:
    """Call `draw` and return its figure as a PDF, PNG or SVG file.

    The user's matplotlibrc is ignored and no date is written, so the same data always gives the same bytes.
    """
    stream = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(cast(Any, _STYLE))
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(stream, format=form, dpi=dpi, metadata=_WITH_NO_DATE[form])
    return stream.getvalue()
