"""What all figures share: their size, their type, and how they are saved."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any, cast

import matplotlib
from matplotlib.figure import Figure

COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
"""Those of ICML's two-column style, and just under CVPR's."""

_STYLE = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a name or an expression is only that
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "vlm-rescore",
}
_WITH_NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def rendered(draw: Callable[[], Figure], form: str, dpi: int = 300) -> bytes:
    """Whatever the user's matplotlibrc says, the same data gives the same bytes."""
    stream = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(cast(Any, _STYLE))
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(stream, format=form, dpi=dpi, metadata=_WITH_NO_DATE[form])
    return stream.getvalue()
