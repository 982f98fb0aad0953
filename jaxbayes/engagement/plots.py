"""The data with the fitted curve: each column against the anchor, on the scale that was fitted."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from jaxbayes.canvas import BLUE, GREY, INK, ORANGE, Panel, figure, label
from jaxbayes.digits import brief, percent, plain
from jaxbayes.engagement.design import Design, Users
from jaxbayes.engagement.estimate import Estimate
from jaxbayes.engagement.line import heights_at
from jaxbayes.engagement.scores import ChosenRow
from jaxbayes.engagement.transforms import nearest_seen

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

MOST_PANELS, MOST_DOTS = 6, 2000

_FEW = 250  # dots, which can then be bolder and have error bars
_SCALES = {"rank": "spaced by rank", "log1p": "log scale"}


def plot_fit(fit: Estimate, users: Users | None, row: ChosenRow | None, level: float) -> Figure:
    panels = curve_panels(fit, users, row, level)
    picture = figure(panels, size=(4.2, 3.3) if len(panels) > 1 else (6.0, 4.4))
    keys = {
        name: key
        for axes in picture.axes
        for key, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    style: dict[str, Any] = {"frameon": False, "fontsize": 9, "ncols": 3 if len(panels) < 3 else 7}
    picture.legend(keys.values(), keys, loc="outside lower center", **style)
    return picture


def curve_panels(
    fit: Estimate, users: Users | None, row: ChosenRow | None, level: float
) -> list[Panel]:
    """Of the columns that follow engagement most closely, and the one where `row` is most odd."""
    anchor, interest = fit.columns.index(fit.anchor), np.abs(fit.scorer.central.loading[:, 0])
    if row is not None:
        interest[np.nan_to_num(np.abs(row.residuals)).argmax()] = np.inf
    shown = [int(column) for column in np.argsort(-interest) if column != anchor][:MOST_PANELS]
    return [Panel(partial(_draw, fit, users, row, level, [anchor, c]), "") for c in sorted(shown)]


def _draw(
    fit: Estimate,
    users: Users | None,
    row: ChosenRow | None,
    level: float,
    pair: list[int],
    axes: Axes,
) -> None:
    dots = np.zeros((2, 0)) if users is None else _draw_users(axes, users, pair)
    theta = np.r_[-30, np.linspace(-5, 5, 101), 30]  # the ends are out of view
    theta = theta[1:-1] if fit.likelihoods else theta  # a mean count there would be astronomical
    draws = fit.design.expected(heights_at(fit.scorer.draws, theta))[pair]
    curve = fit.design.expected(heights_at(fit.scorer.central, theta))[pair, 0]
    # Both columns are uncertain, so the band is measured across the curve.
    across = np.gradient(curve, axis=1)[::-1] * [[-1], [1]]
    across /= np.hypot(*across) + 1e-300
    offsets = ((draws - curve[:, None]) * across[:, None]).sum(axis=0)
    low, high = np.quantile(offsets, [(1 - level) / 2, (1 + level) / 2], axis=0)
    band = np.hstack([curve + low * across, (curve + high * across)[:, ::-1]])
    axes.plot(*curve, color=BLUE, lw=1.4, label="fitted curve", zorder=3)
    axes.fill(*band, color=BLUE, alpha=0.25, lw=0, label=f"{percent(level)} band", zorder=2)
    visible = dots if dots.shape[1] > 1 else curve[:, np.abs(theta) <= 2.5]
    if row is not None:
        normal = bool(fit.design.normal[pair].all())
        visible = np.hstack([visible, _draw_row(axes, row, pair, level, normal)])
    for axis, column, values in zip("xy", pair, visible, strict=True):
        start, end = np.nanmin(values), np.nanmax(values)
        margin = 0.07 * (end - start) or 1.0
        axes.set(**{f"{axis}lim": (start - margin, end + margin)})
        _mark_own_units(
            getattr(axes, f"{axis}axis"), fit.design, column, start - margin, end + margin
        )


def _draw_users(axes: Axes, users: Users, pair: list[int]) -> np.ndarray:
    design = users.design
    both = np.flatnonzero(~np.isnan(users.values[pair[0]] + users.values[pair[1]]))
    some = np.random.default_rng(0).permutation(both)[:MOST_DOTS]  # the sample may be in order
    if not len(some):
        return np.zeros((2, 0))
    points = users.standardised(some)[pair]
    sides = sum((users.limits[c][some] != 0 for c in pair if c in users.limits), 0 * some)
    if len(some) <= _FEW and design.known.errors:
        x_sd, y_sd = np.sqrt(users.known_noise(some)["variance"][pair]) + 0 * points
        axes.errorbar(
            points[0], points[1], y_sd, x_sd, fmt="none", ecolor=GREY, lw=0.6, alpha=0.5, zorder=1
        )
    for chosen, marker, name in (sides == 0, "o", "users"), (sides > 0, "X", "limits"):
        if chosen.any():
            # Counts tie, and dots drawn on top of each other would hide most of the users.
            places, ties = np.unique(points[:, chosen], axis=1, return_counts=True)
            few = len(ties) <= _FEW
            area = (12 if few else 7) * ties**0.6 * (1 if marker == "o" else 2)
            style: dict[str, Any] = {"alpha": 0.7 if few else 0.4, "lw": 0, "rasterized": not few}
            axes.scatter(
                places[0], places[1], area, c=GREY, marker=marker, label=name, zorder=1, **style
            )
    return points


def _draw_row(
    axes: Axes, row: ChosenRow, pair: list[int], level: float, normal: bool
) -> np.ndarray:
    """Returns the places that must be in view. Only normal noise is an ellipse."""
    point, fitted = row.values[pair], row.on_curve[pair]
    ring: dict[str, Any] = {"mfc": "white", "mec": INK, "ms": 5, "zorder": 6}
    axes.plot(*fitted, "o", label="its place on the curve", **ring)
    if np.isnan(point).any():
        axes.set_title(f"Row {row.number:,} has a blank here", size=8, weight="normal", c=ORANGE)
        return fitted[:, None]
    variances, directions = np.linalg.eigh(row.noise[np.ix_(pair, pair)])
    radii, angle = np.sqrt(-2 * np.log1p(-level) * variances.clip(0)), np.linspace(0, 2 * np.pi, 61)
    ellipse = point[:, None] + (directions * radii) @ [np.cos(angle), np.sin(angle)]
    name = f"row {row.number:,}"
    axes.plot(*np.c_[point, fitted], "o-", c=ORANGE, markevery=[0], ms=5, label=name, zorder=5)
    if not normal:
        return np.c_[point, fitted]
    axes.fill(*ellipse, fc=f"{ORANGE}18", ec=ORANGE, label=f"its {percent(level)} noise", zorder=4)
    return np.c_[ellipse, fitted]


def _mark_own_units(axis: Axis, design: Design, column: int, start: float, end: float) -> None:
    name, origin, unit = design.columns[column], design.origin[column], design.unit[column]
    transform = design.transforms.get(name)
    if transform and transform.kind == "codes":
        axis.set_ticks([0, 1], [brief(code) for code in transform.knots[0]])
        axis.set_label_text(label(name))
        return
    if transform is None:
        ends = design.own_units(column, np.array([start, end]))
        values = np.array(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(*ends))
    else:
        values = nearest_seen(transform, design.own_units(column, np.linspace(start, end, 60)))
        lowest, highest = transform.knots[0, [0, -1]] if transform.kind == "rank" else (0, np.inf)
        values = _rounded(values)
        values = values[(values >= lowest) & (values <= highest)]
    places = ((values if transform is None else transform(values)) - origin) / unit
    ticks: dict[float, float] = {}
    for place, value in zip(places, values, strict=True):
        crowded = transform is not None and any(abs(place - t) < (end - start) / 7 for t in ticks)
        if start <= place <= end and not crowded:
            ticks[place] = value
    texts = [brief(value) for value in ticks.values()]
    if len(set(texts)) < len(texts):  # large values, close together
        texts = [plain(value, 12) for value in ticks.values()]
    axis.set_ticks([*ticks], texts)
    scale = f"({_SCALES[transform.kind]})" if transform else ""
    axis.set_label_text((" " if len(name) < 16 else "\n").join([label(name), scale]).rstrip())


def _rounded(values: np.ndarray) -> np.ndarray:
    """To one digit, and then to more, for a column whose values all begin alike."""
    for digits in range(1, 12):
        rounded = np.unique([float(f"{value:.{digits}g}") for value in values])
        if len(rounded) >= min(6, len(np.unique(values))):
            break
    return rounded
