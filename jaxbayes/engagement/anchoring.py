"""Between the sampled parameters and the reported ones: the sign, the anchor and its units."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbayes.engagement.integral import Line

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


def to_reported(
    line: Line,
    origin: np.ndarray,
    unit: np.ndarray,
    shares: np.ndarray,
    anchor: int | None,
    rising: int | None,
) -> dict[str, np.ndarray]:
    """`line` holds standardised draws, (chain, draw, column or group).

    Theta is in the units of the column `anchor`, and scores rise with the column `rising`. Either
    is chosen if it is None.

    The likelihood is the same when engagement changes sign, so each draw is turned to agree with
    the rest. Forcing one loading to be positive while sampling would create a false mode instead.
    """
    flat = line.loading.reshape(-1, len(unit))
    rising = choose_anchor(flat)[0] if rising is None else rising
    anchor = rising if anchor is None else anchor
    signs = _signs(flat)
    signs = (signs * np.copysign(1, signs @ flat[:, rising])).reshape(*line.loading.shape[:2], 1)
    mean = (line.shift @ shares)[..., None]
    sd = np.sqrt((line.spread**2 + (line.shift - mean) ** 2) @ shares)[..., None]
    centre, loading = origin + unit * line.centre, unit * line.loading
    its_centre, its_loading = centre[..., [anchor]], loading[..., [anchor]]
    slope = loading / its_loading
    per_group: Any = slice(None) if len(shares) > 1 else 0
    return {
        "slope": slope,
        "intercept": centre - slope * its_centre,
        "noise_sd": unit * np.sqrt(line.scatter_variance),
        "mu": (its_centre + its_loading * line.shift)[..., per_group],
        "sigma": (np.abs(its_loading) * line.spread)[..., per_group],
        "loading": signs * loading * sd,
    }


def to_population(
    draws: Mapping[str, np.ndarray],
    origin: np.ndarray,
    unit: np.ndarray,
    shares: np.ndarray,
    anchor: int,
) -> Line:
    """Reported draws as (column or group, draw), where the population has mean 0 and sd 1."""
    count = draws["slope"][..., 0].size
    flat = {name: np.atleast_3d(values).reshape(count, -1).T for name, values in draws.items()}
    mean, sd = shares @ flat["mu"], flat["loading"][anchor]
    origin, unit = origin[:, None], unit[:, None]
    return Line(
        centre=(flat["intercept"] + flat["slope"] * mean - origin) / unit,
        loading=flat["loading"] / unit,
        scatter_variance=(flat["noise_sd"] / unit) ** 2,
        shift=(flat["mu"] - mean) / sd,
        spread=flat["sigma"] / np.abs(sd),
    )


def _signs(loading: np.ndarray) -> np.ndarray:
    """The sign that turns each draw towards the draws' common direction."""
    direction = np.linalg.eigh(np.nan_to_num(loading.T @ loading))[1][:, -1]
    return np.where(loading @ direction < 0, -1.0, 1.0)
