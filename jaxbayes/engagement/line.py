"""The model's parameters, for standardised columns.

Each array has its own axes first. Array further ones, such as the draw and the row, broadcast.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import numpy as np

_FEW_GROUPS = 4


# The mathematics uses only what NumPy's arrays and JAX's have in common, and is typed as the first.
Array = np.ndarray
Arrays = dict[str, Array]
Parameters = TypeVar("Parameters")


class Curve(NamedTuple):
    """Straight between the knots, and on past the first and the last."""

    knots: Array
    heights: Array  # (column, knot)


class Mixture(NamedTuple):
    """Normal components that together have mean 0 and sd 1."""

    log_weight: Array
    offset: Array
    width: Array


class Background(NamedTuple):
    """Where outliers come from, by column."""

    share: Array
    centre: Array
    width: Array


class Line(NamedTuple):
    """A user is at `centre + loading theta`, and theta has mean `shift` and sd `spread`."""

    centre: Array
    loading: Array
    scatter_variance: Array
    shift: Array | None = None  # by group, until a row's own is picked; None stands for 0
    spread: Array | None = None
    effect: Array | None = None  # of each covariate on the shift
    shared: Array | None = None  # (linked, linked): the covariances of the scatter
    curve: Curve | None = None  # which then takes the place of the line nearest to it
    mixture: Mixture | None = None
    background: Background | None = None
    dispersion: Array | None = None  # of each column of counts

    @property
    def by_group(self) -> tuple[Array, Array]:
        """The shift and spread of a line that has them, as all posterior draws do."""
        assert self.shift is not None
        assert self.spread is not None
        return self.shift, self.spread

    @property
    def is_normal(self) -> bool:
        """Whether a row is one multivariate normal."""
        return self.curve is None and self.mixture is None and self.background is None


def mapped(function: Callable[[Array], Array], parameters: Parameters) -> Parameters:
    """The same parameters, with `function` applied to each array."""
    parts = cast(tuple[Array | tuple[Array, ...] | None, ...], parameters)
    return type(parameters)(
        *(
            mapped(function, p) if isinstance(p, tuple) else p if p is None else function(p)
            for p in parts
        )
    )


def along_first_axis(vector: Array, like: Array) -> Array:
    return vector.reshape((-1,) + (1,) * (np.ndim(like) - 1))


def of_groups(shift: Array, spread: Array, group: Array) -> tuple[Array, Array]:
    """Those of each `group`. A lookup's gradient is a scattered sum, which is slow."""
    xp = shift.__array_namespace__()
    if len(shift) > _FEW_GROUPS:
        both = xp.stack([shift, spread], axis=1).take(group, axis=0, mode="clip")
        return both[:, 0], both[:, 1]
    group, found = along_first_axis(group, shift), (shift[:1], spread[:1])
    for index in range(1, len(shift)):
        own = group == index
        found = xp.where(own, shift[index], found[0]), xp.where(own, spread[index], found[1])
    return found


def at_rows(line: Line, rows: Arrays) -> tuple[Line, Arrays]:
    """Both with the axes (..., draw, row), and each row's own group picked."""
    group = rows.get("group", np.zeros(1, int))
    placed = mapped(lambda part: part[..., None], line)
    cells = {name: part[..., None, :] for name, part in rows.items() if name != "group"}
    shift, spread = (part[group].T for part in line.by_group)
    return placed._replace(shift=shift, spread=spread), cells


def heights_at(line: Line, theta: np.ndarray) -> np.ndarray:
    """(column, draw, theta)"""
    if line.curve is None:
        return line.centre[..., None] + line.loading[..., None] * theta
    knots, heights = (part[..., None] for part in line.curve)
    slopes = np.diff(heights, axis=1) / np.diff(knots, axis=0)
    found = heights[:, 0] + slopes[:, 0] * (theta - knots[0])
    for index, knot in enumerate(knots[1:-1]):
        found += (slopes[:, index + 1] - slopes[:, index]) * np.maximum(theta - knot, 0)
    return found


def rescaled(line: Line, mean: np.ndarray, sd: np.ndarray) -> Line:
    """Draws of the same model for (theta - mean) / sd. A negative sd turns it round."""
    curve, mixture = line.curve, line.mixture
    if curve is not None:
        moved = (curve.knots - mean) / sd, curve.heights
        curve = Curve(*(np.where(sd < 0, part[..., ::-1, :], part) for part in moved))
    return line._replace(
        centre=line.centre + line.loading * mean,
        loading=line.loading * sd,
        shift=(line.shift - mean) / sd,
        spread=line.spread / np.abs(sd),
        effect=None if line.effect is None else line.effect / sd,
        curve=curve,
        mixture=mixture and mixture._replace(offset=mixture.offset * np.sign(sd)),
    )
