"""Sections of text, tables and pictures, as one HTML page or as a notebook's output."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxbayes.files import PathLike, check_page, replacing

if TYPE_CHECKING:
    from jinja2 import Environment

    from jaxbayes.canvas import Panel


class Bar(NamedTuple):
    """A cell that is drawn. Places are shares of its width."""

    start: float
    end: float
    text: str = ""
    point: float | None = None  # makes it an interval around this place
    zero: float | None = None
    muted: bool = False


@dataclass(frozen=True)
class Grid:
    """A table whose first column names the rows."""

    head: Sequence[str]
    rows: Sequence[Sequence[str | Bar]]
    caption: str = ""
    words: bool = False  # whether the cells are text, and not numbers
    folded: str = ""  # what to click to see it


@dataclass(frozen=True)
class Verdict:
    headline: str
    lines: Sequence[str] = ()
    tone: str = "plain"  # or "good", "doubtful" or "bad"


@dataclass(frozen=True)
class Facts:
    values: dict[str, str]  # by label


@dataclass(frozen=True)
class Pictures:
    panels: Sequence[Panel]
    caption: str = ""
    small: bool = False  # whether three may share a line


Block = str | list[str] | Grid | Verdict | Facts | Pictures  # a paragraph, a list, ...
Sections = Mapping[str, Sequence[Block]]  # by heading; one with no blocks is left out


def write_page(path: PathLike, title: str, sections: Sections) -> None:
    check_page(path)
    page = _templates().get_template("page.html").render(title=title, sections=sections)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def fragment(sections: Sections) -> str:
    """For a notebook. Its styles reach nothing outside it."""
    return _templates().get_template("sections.html").render(sections=sections)


def _svg(panel: Panel) -> str:
    """Matplotlib escapes the text. In HTML the namespaces are implied, and its style would leak."""
    from jaxbayes.canvas import figure

    svg = figure([panel]).svg()
    svg = "<svg " + re.findall(r'viewBox="[^"]*"', svg)[0] + svg[svg.index(">") :]
    return re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", svg)


@cache
def _templates() -> Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "svg": _svg,
        "kind": lambda block: type(block).__name__,
        "share": lambda place: f"{place:.1%}",
    }
    return environment
