"""The model as the engine samples it: its parameters, the density of a row, and starting values."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engagement import latent
from jaxbayes.engagement.anchoring import draw_last, to_reported
from jaxbayes.engagement.design import Design, Users
from jaxbayes.engagement.integral import (
    Integral,
    IntegralRules,
    Truncated,
    integrate,
    pieces_of,
    solve,
    standard_form,
    truncated_normal,
)
from jaxbayes.engagement.line import Array, Arrays, Line, mapped, of_groups
from jaxbayes.engagement.parts import Part, parts_of
from jaxbayes.engagement.priors import Priors, scatter_variance

_MOST_COLUMN_STARTS = 5


Tree = dict[str, Any]  # of arrays, as the engine passes parameters and data


@dataclass(frozen=True)
class FactorModel:
    """The line's own parameters are a `centre` and a `loading` for each standardised column, and
    a signed `scatter` for each free noise level. The parts add theirs."""

    priors: Priors
    form: tuple[Hashable, ...]  # all that the parts' densities read of the design
    parts: list[Part] = field(compare=False)

    @classmethod
    def of(cls, design: Design, priors: Priors) -> Self:
        parts = parts_of(design)
        named = design.columns if design.variant.blocks else ()
        return cls(
            priors, (*map(type, parts), design.variant, design.linked, named, design.kinds), parts
        )

    def data(self, design: Design, scatter_map: np.ndarray, counts: np.ndarray) -> Tree:
        """What differs from one table to the next, so that another compiles nothing."""
        noise = {} if design.known.sources else Users(design, [], None).known_noise(slice(1))
        data = {"noise": noise, "scatter_map": scatter_map, "floor": design.floor}
        data |= {"origin": design.origin, "unit": design.unit}
        data |= self.priors.data(design, scatter_map)
        return data | {n: value for part in self.parts for n, value in part.data(counts).items()}

    def log_prior(self, params: Tree, data: Tree) -> Any:
        return sum((part.log_prior(params, data) for part in self.parts), self.priors(params, data))

    def line(self, params: Tree, data: Tree) -> Line:
        line = Line(params["centre"], params["loading"], scatter_variance(params, data))
        for part in self.parts:
            line = part.apply(line, params, data)
        return line

    def reported(
        self,
        draws: dict[str, np.ndarray],
        data: Tree,
        design: Design,
        shares: np.ndarray,
        anchor: int | None,
        rising: int | None,
    ) -> dict[str, np.ndarray]:
        """`to_reported`, for draws as (chain, draw, ...)."""
        line, run = self.line(draw_last(draws), data), draws["centre"].shape[:2]
        found = to_reported(line, design, shares, anchor, rising)
        return {n: np.moveaxis(v, -1, 0).reshape(*run, *v.shape[:-1]) for n, v in found.items()}


def row_logdensity(
    line: Line,
    row: Arrays,
    data: Tree,
    *,
    linked: tuple[int, ...],
    pivot: bool,
    kinds: latent.Kinds = (),
) -> Array:
    """Rows lie along the last axis. Under `vmap` they would come first, and run far slower."""
    row, placed = data["noise"] | row, mapped(lambda part: part[..., None], line)
    if "group" in row:
        shift, spread = of_groups(*line.by_group, row["group"])
        placed = placed._replace(shift=shift, spread=spread)
    line = placed
    if {*kinds} - {"normal"}:
        return cast(Array, latent.log_density(line, row, data["rule"], kinds))
    if line.is_normal and "limit" not in row:
        return _integrate(*standard_form(line, row, linked), pivot).log_density
    pieces = pieces_of(line, row, IntegralRules(linked, pivot, _integrate, _truncated_normal))
    terms = pieces.log_density
    if pieces.log_background is not None:
        terms = cast(Array, jnp.vstack([terms, pieces.log_background]))
    return terms[0] if len(terms) == 1 else _log_of_sum(terms)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _integrate(residual: Array, slope: Array, noise: Array, pivot: bool) -> Integral:
    return integrate(residual, slope, noise, pivot)


@_integrate.defjvp
def _integrate_change(
    pivot: bool, form: tuple[Array, Array, Array], changes: Array
) -> tuple[Integral, Integral]:
    """Twice as fast as automatic differentiation, and right where a noise is 0."""
    mean, variance, surprise, gain, precision, log_density = solve(*form, pivot)
    residual, slope, noise = changes
    terms = (
        (surprise * mean - gain) * slope
        - surprise * residual
        + (surprise**2 - precision) / 2 * noise,
        gain * residual + (variance * surprise - mean * gain) * slope - gain * surprise * noise,
        gain**2 * noise - 2 * variance * gain * slope,
    )
    return Integral(log_density, mean, variance), Integral(*(term.sum(axis=0) for term in terms))


@jax.custom_jvp
def _truncated_normal(low: Array, high: Array) -> Truncated:
    return truncated_normal(low, high)


@_truncated_normal.defjvp
def _truncated_change(ends: Array, changes: Array) -> tuple[Truncated, Truncated]:
    (low, high), cut = ends, truncated_normal(*ends)
    mass = cut.at_high * changes[1] - cut.at_low * changes[0]
    at_low, at_high = -low * changes[0] - mass, -high * changes[1] - mass
    return cut, Truncated(mass, cut.at_low * at_low, cut.at_high * at_high)


def _log_of_sum(terms: Array) -> Array:
    top = jax.lax.stop_gradient(terms.max(axis=0))
    return top + jnp.log(jnp.exp(terms - top).sum(axis=0))


def starting_values(
    correlation: np.ndarray, scatter_map: np.ndarray, parts: list[Part]
) -> list[dict[str, np.ndarray]]:
    """The first principal component, then lines through the columns that it explains least."""
    variances, axes = np.linalg.eigh(correlation)
    loadings = [np.clip(0.9 * axes[:, -1] * np.sqrt(variances[-1]), -0.95, 0.95)]
    explained = np.abs(loadings[0])
    size = len(correlation)
    # A rival optimum is a cluster of columns that agree, so a column needs a close partner.
    partner = np.abs(correlation - np.eye(size)).max(axis=1)
    for _ in range(min(size, _MOST_COLUMN_STARTS) if size > 3 else 1):
        column = int(np.argmax(partner - explained / 2))
        loadings.append(np.copysign(0.95, loadings[0][column]) * correlation[column])
        explained = np.maximum(explained, correlation[column] ** 2)
        explained[column] = np.inf
    lines = [
        {
            "centre": np.zeros(size),
            # No loading starts at 0, where a noiseless column would have no density.
            "loading": np.copysign(np.maximum(np.abs(loading), 0.05), loading),
            "scatter": np.sqrt(1 - loading**2)[scatter_map.argmax(axis=0)],
        }
        for loading in loadings
    ]
    usual = {name: value for part in parts for name, value in part.starts()[0].items()}
    others = [lines[0] | usual | start for part in parts for start in part.starts()[1:]]
    return [line | usual for line in lines] + others
