"""The charts of playlist results. Import this only when a picture is asked for."""

from __future__ import annotations

import textwrap
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import betainc

from jaxbayes.canvas import BLUE, GREY, INK, ORANGE, Panel, label
from jaxbayes.digits import brief, percent, plain

if TYPE_CHECKING:
    import pandas as pd

_PALE = "#bcd2ea"
_MOST_BARS = 120


class Distribution(Protocol):
    """What a chart asks of the distribution of a count."""

    @property
    def exact(self) -> bool: ...
    def mean(self) -> float: ...
    def cdf(self, k: ArrayLike) -> np.ndarray: ...
    def ppf(self, q: ArrayLike) -> np.ndarray: ...
    def interval(self, confidence: float) -> tuple[int, int]: ...


def band(law: Distribution) -> tuple[float, int, int]:
    return law.mean(), *law.interval(0.95)


def curve_points(last: int) -> np.ndarray:
    """Whole numbers from 0, closest at the start, for a curve that is costly to work out."""
    return np.unique(np.ceil(np.linspace(0, 1, 25) ** 2 * last).astype(int))


def heard_bars(heard: int, unheard: int) -> Panel:
    def draw(axes: Axes) -> None:
        bars = axes.bar([0, 1], [heard, unheard], 0.6, color=[BLUE, _PALE])
        axes.bar_label(bars, fmt="{:,.0f}", padding=2)
        _finish(axes, "Songs heard", "", "Songs")
        axes.set_xticks([0, 1], ["heard", "not yet heard"])

    return Panel(draw, "")


def chances(law: Distribution, title: str) -> Panel:
    first, last = law.interval(0.999)
    step = 1 + (last - first) // (_MOST_BARS if law.exact else _MOST_BARS // 3)
    edges = np.arange(first, last + step + 1, step) - 0.5
    heights, (low, high) = np.diff(law.cdf(edges)) / step, law.interval(0.95)

    def draw(axes: Axes) -> None:
        inside = (edges[1:] > low) & (edges[:-1] < high)
        axes.stairs(heights, edges, fill=True, color=_PALE)
        axes.stairs(heights * inside, edges, fill=True, color=BLUE, label="95% interval")
        axes.axvline(law.mean(), ymax=0.85, color=ORANGE, lw=1.2, label=f"mean {plain(law.mean())}")
        axes.set_ylim(0, 1.3 * heights.max())
        if last - first < 4:
            axes.set_xlim(max(first - 2, 0) - 0.7, last + 2.7)
        _finish(axes, title, "Songs", "Chance", shares="y")

    return Panel(draw, f"The chance of each number. The 95% interval is {low:,} to {high:,}.")


def prior_and_posterior(
    edges: np.ndarray,
    cdf: np.ndarray,
    beta: tuple[float, float],
    title: str,
    xlabel: str,
    caption: str,
) -> Panel:
    """Densities of a share, from the posterior's `cdf` at these `edges` and a Beta prior."""
    posterior, prior = (np.diff(below) / np.diff(edges) for below in (cdf, betainc(*beta, edges)))

    def draw(axes: Axes) -> None:
        name = "prior, Beta({:g}, {:g})".format(*beta)
        axes.plot((edges[1:] + edges[:-1]) / 2, prior, color=GREY, ls="--", label=name, zorder=3)
        axes.stairs(posterior, edges, fill=True, color=BLUE, alpha=0.85, label="posterior")
        axes.set_ylim(0, 1.25 * max(posterior.max(), min(prior.max(), 2 * posterior.max())))
        _finish(axes, title, xlabel, "Density", "x")
        axes.set_yticks([])

    return Panel(draw, caption)


def fan(
    title: str, xlabel: str, x: ArrayLike, bands: ArrayLike, caption: str, level: float = 0.95
) -> Panel:
    """`bands` is (mean, low and high; x)."""
    kept = np.unique(np.linspace(0, np.size(x) - 1, 400).astype(int))
    places, (mean, low, high) = np.asarray(x)[kept], np.asarray(bands)[:, kept]

    def draw(axes: Axes) -> None:
        axes.plot(places, mean, color=BLUE, label="mean", marker="o" if len(places) < 3 else "")
        axes.fill_between(places, low, high, color=_PALE, lw=0, label=f"{percent(level)} interval")
        axes.set_ylim(0, 1.2 * max(1, high.max()))
        _finish(axes, title, xlabel, "Songs")

    return Panel(draw, caption)


def by_when(days: np.ndarray, share: np.ndarray, caption: str) -> Panel:
    """The chance of being done by each day."""

    def draw(axes: Axes) -> None:
        axes.step(days, share, where="post", color=BLUE)
        for level, colour in (0.5, GREY), (0.95, ORANGE):
            if len(reached := np.flatnonzero(share >= level - 1e-9)):
                day = days[reached[0]]
                name = f"{percent(level)} by day {day:,.0f}"
                axes.plot(day, share[reached[0]], "o", color=colour, ms=5, label=name)
        axes.set_ylim(0, 1.19)
        _finish(axes, "Days until clean", "Day", "Chance by then", shares="y")

    return Panel(draw, caption)


def waiting(law: Distribution, caption: str) -> Panel:
    marked = law.ppf([0.5, 0.95])
    days = np.union1d(np.linspace(0, max(4, int(law.ppf(0.998))), 300).astype(int), marked)
    return by_when(days, law.cdf(days), caption)


def _finish(axes: Axes, title: str, xlabel: str, ylabel: str, shares: str = "") -> None:
    """`shares` names the axes that hold shares. The others hold counts."""
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        if name in shares:
            end = min(axis.get_view_interval()[1], 1)  # any room above is for the legend
            places = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, end)
            kept = [place for place in places if place <= end * 1.001]
            axis.set_ticks(kept, [percent(place) for place in kept])
        else:
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
            axis.set_major_formatter("{x:,.0f}")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper right", ncols=2, borderaxespad=0).set_in_layout(False)


# A sweep's outcomes over the two options with most values, a map for each setting of the rest.


_MOST_MAPS = 12
_MOST_LABELS = 8  # along an axis, and for numbers in the cells
_SHARES = "clean", "error_rate", "stopped"


def heat_maps(
    frame: pd.DataFrame, varied: list[str], titles: dict[str, str]
) -> tuple[list[Panel], str]:
    """Maps of the first few columns in `titles`, and a caption for them all."""
    outcomes = [*titles][:4]
    by_size = sorted(varied, key=lambda name: -frame[name].nunique(dropna=False))
    x, y, *rest = [*dict.fromkeys([*by_size, "songs", "bad"])][: max(2, len(by_size))]
    parts = [*frame.groupby(rest, sort=False, dropna=False)] if rest else [((), frame)]
    shown = parts[:_MOST_MAPS]
    if len(shown) > 1:
        outcomes = outcomes[: 1 if 2 * len(shown) > _MOST_MAPS else 2]
    panels = []
    for setting, part in shown:
        where = ", ".join(f"{_words(n)}: {_text(v)}" for n, v in zip(rest, setting, strict=True))
        for name in outcomes:
            ends = frame[name].min(), frame[name].max()
            panels.append(Panel(partial(_draw, part, x, y, name, titles[name], where, ends), ""))
    caption = "Each cell is a mean over runs. Darker is more, on one scale for each outcome."
    if len(parts) > len(shown):
        caption += f" These are the first {len(shown)} of {len(parts):,} maps."
    return panels, caption


def _draw(
    part: pd.DataFrame,
    x: str,
    y: str,
    name: str,
    title: str,
    where: str,
    ends: tuple[float, float],
    axes: Axes,
) -> None:
    (column, across), (row, up) = (part[n].factorize(use_na_sentinel=False) for n in (x, y))
    cells = np.full((len(up), len(across)), np.nan)
    cells[row, column] = part[name]
    low, high = np.nan_to_num(ends)
    high = high if high > low else low + 1
    image = axes.imshow(
        cells, "Blues", vmin=low, vmax=high, origin="lower", aspect="auto", interpolation="nearest"
    )
    text = (lambda value: f"{value:.0%}") if name in _SHARES else _mean
    if max(cells.shape) <= _MOST_LABELS:
        for (i, j), value in np.ndenumerate(cells):
            colour = "white" if value > low + 0.6 * (high - low) else INK
            shown = text(value) if np.isfinite(value) else brief(value)
            axes.text(j, i, shown, ha="center", va="center", color=colour, size=8)
    else:
        bar = axes.figure.colorbar(image, ax=axes)
        bar.ax.yaxis.set_major_formatter(lambda value, _: text(value))
    for axis, option, values in (axes.xaxis, x, across), (axes.yaxis, y, up):
        ticks = range(0, len(values), 1 + (len(values) - 1) // _MOST_LABELS)
        width = max(8, 44 // len(ticks)) if axis is axes.xaxis else 18
        texts = [
            textwrap.fill(label(_text(values[i]), 70), width, break_long_words=False) for i in ticks
        ]
        axis.set_ticks(ticks, texts, size=8)
        axis.set_label_text(_words(option).capitalize())
    axes.set_title("\n".join([title, *textwrap.wrap(label(where, 120), 40)]))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _mean(value: float) -> str:
    return brief(round(value, 2))


def _words(option: str) -> str:
    return "bad songs" if option == "bad" else option.replace("_", " ")


def _text(value: object) -> str:
    if isinstance(value, str):
        return value.replace("(", " (")  # so that it can wrap
    return "none" if value is None or value != value else f"{value:,.7g}"
