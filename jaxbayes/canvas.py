"""Figures in one style, made without pyplot. Import this only when a picture is asked for."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from unicodedata import east_asian_width

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

BLUE, ORANGE, GREY, INK = "#2563a8", "#d4570f", "#7b8794", "#1f2933"

_WIDER_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai"),  # Linux
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),  # macOS and Windows
)
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.usetex": False,
    "text.parse_math": True,  # or the escapes of `label` would show
    "svg.fonttype": "none",  # the browser then draws the text, in any script
    "svg.hashsalt": "jaxbayes",
    "svg.image_inline": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "legend.fontsize": 8,
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["figure.facecolor", "axes.facecolor"], "white"),
}


class Panel(NamedTuple):
    draw: Callable[[Axes], None]
    caption: str  # for a page


class Picture(Figure):
    """A figure that shows in a notebook though pyplot does not know of it."""

    def svg(self) -> str:
        text = io.StringIO()
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        with _styled(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.savefig(text, format="svg", dpi=130, metadata=unsigned)
        return "<svg" + text.getvalue().partition("<svg")[2]

    def _repr_svg_(self) -> str:
        return self.svg()


def figure(
    panels: Sequence[Panel], *, across: int = 3, size: tuple[float, float] = (4.2, 3.1)
) -> Picture:
    """A grid of panels, each of `size` in inches."""
    rows = math.ceil(len(panels) / across)
    across = math.ceil(len(panels) / rows)
    with _styled():
        picture = Picture((size[0] * across, size[1] * rows), layout="constrained")
        for place, panel in enumerate(panels, 1):
            panel.draw(picture.add_subplot(rows, across, place))
    return picture


def label(name: object, most: int = 36) -> str:
    """A name as plain text, with its middle left out if it is wider than `most` letters."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    width = sum(1.8 if east_asian_width(letter) in "WF" else 1 for letter in text)
    if width > most:
        kept = int(len(text) * most / width) - 1
        text = f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"
    return text.replace("$", r"\$")


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE | {"font.family": _fonts()}):
        yield


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _WIDER_FONTS if name in installed)]
