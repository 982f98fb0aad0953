"""Between the sampled parameters and the reported ones: the sign, the anchor and its units."""

from collections.abc import Mapping

import numpy as np

from jaxbayes.engagement.design import Design
from jaxbayes.engagement.line import Line, rescaled
from jaxbayes.engagement.parts import AxisLabels, parts_of

_WEAK = 0.25  # of the strongest loading


def choose_anchor(loading: np.ndarray) -> tuple[int, str | None]:
    """From draws (draw, column) of standardised loadings: the anchor, and why not the first."""
    loading = loading * _signs(loading)[:, None]
    mean = loading.mean(axis=0)
    if len(mean) == 2:
        return 0, None
    strength = np.abs(mean) / np.abs(mean).max()
    sure = np.abs(mean) > 3 * loading.std(axis=0)
    loads = (strength >= _WEAK) & (sure | (strength > 0.5))
    votes = np.sign(mean) * loads
    direction = np.sign(votes.sum()) or votes[loads.argmax()]
    anchor = int(np.argmax(votes == direction))
    if anchor == 0:
        return 0, None
    return anchor, "runs against most other columns" if loads[0] else "barely follows the others"


def draw_last(draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """From (chain, draw, ...) to (..., draw)."""
    return {
        name: np.moveaxis(values.reshape(len(values) * values.shape[1], *values.shape[2:]), 0, -1)
        for name, values in draws.items()
    }


def axes_of(design: Design) -> dict[str, AxisLabels]:
    """The axes of each reported quantity."""
    by_column, by_group = {"column": design.columns}, {"group": design.groups}
    labels: dict[str, AxisLabels] = dict.fromkeys(("slope", "intercept", "noise_sd"), by_column)
    labels |= dict.fromkeys(("mu", "sigma"), by_group if design.groups else {})
    labels["loading"] = by_column
    return labels | {
        name: axes for part in parts_of(design) for name, axes in part.labels().items()
    }


def to_reported(
    line: Line, design: Design, shares: np.ndarray, anchor: int | None, rising: int | None
) -> dict[str, np.ndarray]:
    """From sampled draws, with the draw on the last axis of both.

    Theta is in the units of the column `anchor`, and scores rise with the column `rising`. Either
    is chosen if it is None.

    The likelihood is the same when engagement changes sign, so each draw is turned to agree with
    the rest. Forcing one loading to be positive while sampling would create a false mode instead.
    """
    flat = design.strengths(line.loading.T)
    rising = choose_anchor(flat)[0] if rising is None else rising
    anchor = rising if anchor is None else anchor
    signs = _signs(flat)
    signs *= np.copysign(1, signs @ flat[:, rising])
    if line.shift is None:
        line = line._replace(shift=np.zeros((1, len(flat))), spread=np.ones((1, len(flat))))
    shift, spread = line.by_group
    mean = shares @ shift
    variance = shares @ (spread**2 + (shift - mean) ** 2)
    if line.effect is not None:
        effect = line.effect / design.covariates.sd[:, None]
        variance += ((design.covariates.covariance @ effect) * effect).sum(axis=0)
        variance += 2 * shares @ (line.shift * (design.covariates.group_means @ effect))
    line = rescaled(line, mean, signs * np.sqrt(variance))

    unit = design.unit[:, None]
    centre, loading = design.origin[:, None] + unit * line.centre, unit * line.loading
    slope, per_group = loading / loading[anchor], slice(None) if design.groups else 0
    reported = {
        "slope": slope,
        "intercept": centre - slope * centre[anchor],
        "noise_sd": unit * np.sqrt(line.scatter_variance),
        "mu": (centre[anchor] + loading[anchor] * line.shift)[per_group],
        "sigma": (np.abs(loading[anchor]) * line.spread)[per_group],
        "loading": loading,
    }
    return reported | {n: v for part in parts_of(design) for n, v in part.report(line).items()}


def to_population(
    posterior: Mapping[str, np.ndarray], design: Design, shares: np.ndarray, anchor: int
) -> Line:
    """Reported draws as a Line on which the population has mean 0 and sd 1."""
    draws = draw_last(posterior)
    mu, sigma = np.atleast_2d(draws["mu"], draws["sigma"])
    mean, sd = shares @ mu, draws["loading"][anchor]
    origin, unit = design.origin[:, None], design.unit[:, None]
    line = Line(
        centre=(draws["intercept"] + draws["slope"] * mean - origin) / unit,
        loading=draws["loading"] / unit,
        scatter_variance=(draws["noise_sd"] / unit) ** 2,
        shift=(mu - mean) / sd,
        spread=sigma / np.abs(sd),
    )
    for part in parts_of(design):
        line = part.restore(line, draws)
    return line


def _signs(loading: np.ndarray) -> np.ndarray:
    """The sign that turns each draw towards the draws' common direction."""
    direction = np.linalg.eigh(np.nan_to_num(loading.T @ loading))[1][:, -1]
    return np.where(loading @ direction < 0, -1.0, 1.0)
