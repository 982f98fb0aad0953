"""The engagement model handed to the engine, through the same call that users get."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxbayes.engagement.inputs.design import Design
from jaxbayes.engagement.inputs.statistics import pairwise_correlation
from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.model.anchoring import draw_last, labels_of, to_reported
from jaxbayes.engagement.model.likelihood import row_logdensity
from jaxbayes.engagement.model.parameters import Line
from jaxbayes.engagement.model.parts import Part, parts_of
from jaxbayes.engagement.model.priors import (
    IN_ANCHOR_UNITS,
    Priors,
    choose_priors,
    scatter_variance,
)
from jaxbayes.engagement.model.starts import starting_values
from jaxbayes.engagement.preparing.identification import require_overlap
from jaxbayes.engagement.preparing.preparation import Prepared
from jaxbayes.engine.api import sample_rows
from jaxbayes.engine.posterior import Posterior

_WILD = 3.5  # spreads from the median


@dataclass(frozen=True)
class Model:
    """The line's own parameters are a `centre` and a `loading` for each standardised column, and
    a signed `scatter` for each free noise level. The parts add theirs."""

    priors: Priors
    form: tuple[Any, ...]  # all that the parts' densities read of the design
    parts: list[Part] = field(compare=False)

    @classmethod
    def of(cls, design: Design, priors: Priors) -> "Model":
        parts = parts_of(design)
        named = design.columns if design.variant.blocks else ()
        return cls(priors, (*map(type, parts), design.variant, design.linked, named), parts)

    def data(self, design: Design, scatter_map: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
        """What differs from one table to the next, so that another compiles nothing."""
        noise = {} if design.known.sources else Users(design, [], None).known_noise(slice(1))
        data = {"noise": noise, "scatter_map": scatter_map, "floor": design.floor}
        data |= {"origin": design.origin, "unit": design.unit}
        data |= self.priors.data(design, scatter_map)
        return data | {n: value for part in self.parts for n, value in part.data(counts).items()}

    def log_prior(self, params: dict[str, Any], data: dict[str, Any]) -> Any:
        return sum((part.log_prior(params, data) for part in self.parts), self.priors(params, data))

    def line(self, params: dict[str, Any], data: dict[str, Any]) -> Line:
        line = Line(params["centre"], params["loading"], scatter_variance(params, data))
        for part in self.parts:
            line = part.apply(line, params, data)
        return line

    def reported(
        self,
        draws: dict[str, np.ndarray],
        data: dict[str, Any],
        design: Design,
        shares: np.ndarray,
        anchor: int | None,
        rising: int | None,
    ) -> dict[str, np.ndarray]:
        """`to_reported`, for draws as (chain, draw, ...)."""
        line, run = self.line(draw_last(draws), data), draws["centre"].shape[:2]
        found = to_reported(line, design, shares, anchor, rising)
        return {n: np.moveaxis(v, -1, 0).reshape(*run, *v.shape[:-1]) for n, v in found.items()}


def sample_posterior(
    prepared: Prepared,
    scatter_map: np.ndarray,
    anchor: int | None,
    priors: Any,
    **engine_options: Any,
) -> Posterior:
    design, points = prepared.design, prepared.stand_ins
    alike = prepared.sample if points is None else Users.standing_in(design, points)
    weights = np.ones(len(alike)) if points is None else points.weights
    correlation, together = pairwise_correlation(alike.standardised(slice(None)), weights)
    require_overlap(design.columns, together)
    if design.variant.outliers:
        correlation = _correlation_of_the_bulk(prepared.sample)
    # Priors in the anchor's units need those before any draw is made.
    in_units = isinstance(priors, Mapping) and priors.keys() & {*IN_ANCHOR_UNITS}
    units_of = 0 if anchor is None and in_units else anchor
    chosen = choose_priors({} if priors is None else priors, design, anchor or 0, scatter_map)
    model = Model.of(design, chosen)

    gaps = points is None or bool(design.variant.limits) or np.isnan(points.values).any()
    rows: Any = partial(prepared.each, partial(engine_rows, gaps=gaps))
    if points is not None and design.compresses:
        rows, engine_options["weights"] = engine_rows(alike, gaps), weights
    data = model.data(design, scatter_map, prepared.counts)
    shares = prepared.counts / prepared.counts.sum()

    of_rows, log_prior, line = _jitted(model, design.linked, prepared.pivot)
    posterior = sample_rows(
        of_rows,
        rows,
        starting_values(correlation, scatter_map, model.parts),
        log_prior=log_prior,
        precompute=line,
        vectorised=True,
        data=data,
        derived=lambda draws: model.reported(draws, data, design, shares, units_of, anchor),
        labels={name: axes for name, axes in labels_of(design).items() if axes},
        **engine_options,
    )
    return replace(posterior, model=None, positions=None)  # the model would keep the rows alive


@lru_cache(maxsize=32)
def _jitted(model: Model, linked: tuple[int, ...], pivot: bool) -> list[Any]:
    """The engine traces a jitted function only once, which is half the time of a small refit."""
    functions = partial(row_logdensity, linked=linked, pivot=pivot), model.log_prior, model.line
    return [jax.jit(function, inline=True) for function in functions]


def engine_rows(users: Users, gaps: Any) -> dict[str, Any]:
    """What differs by row, with the row first."""
    left_out = [] if users.design.known.sources else ["variance", "covariance"]
    rows = users.rows(slice(None))
    return {
        name: np.moveaxis(values, -1, 0)
        for name, values in rows.items()
        if name not in left_out and (gaps or name != "seen")
    }


def _correlation_of_the_bulk(sample: Users) -> np.ndarray:
    values = sample.standardised(slice(None))
    tame = ~(np.abs(values) > _WILD).any(axis=0)
    return pairwise_correlation(np.where(tame, values, np.nan), np.ones(len(sample)))[0]
