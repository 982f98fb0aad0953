"""The model handed to the engine, through the calls that users get: once, or for many tables."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import jax
import numpy as np

from jaxbayes.engagement.anchoring import axes_of
from jaxbayes.engagement.design import Users
from jaxbayes.engagement.identification import require_overlap
from jaxbayes.engagement.latent import Kinds, rule_for
from jaxbayes.engagement.line import Arrays
from jaxbayes.engagement.model import (
    FactorModel,
    Tree,
    row_logdensity,
    starting_values,
)
from jaxbayes.engagement.prepare import Prepared
from jaxbayes.engagement.priors import IN_ANCHOR_UNITS, choose_priors
from jaxbayes.engagement.pseudo_rows import PseudoRows, pairwise_correlation
from jaxbayes.engagement.rough import on_link_scales, rough_fit_of, steepness
from jaxbayes.engagement.spec import Noise
from jaxbayes.engine.api import sample_rows
from jaxbayes.engine.many import sample_many
from jaxbayes.engine.modes import TALL_ROWS
from jaxbayes.engine.posterior import Posterior

_CHEAP_ROWS = 100  # for any sampler
_WORTH_REPEATING = 1_200_000  # rows times users: few copies, or a posterior that is nearly normal
_WILD = 3.5  # spreads from the median


def sample_posterior(
    prepared: Prepared,
    scatter_map: np.ndarray,
    anchor: int | None,
    priors: Mapping[str, object] | None,
    **engine_options: Any,
) -> Posterior:
    design, points = prepared.design, prepared.pseudo_rows
    alike = prepared.sample if points is None else Users.from_pseudo_rows(design, points)
    weights = np.ones(len(alike)) if points is None else points.weights
    correlation, together = pairwise_correlation(alike.standardised(slice(None)), weights)
    require_overlap(design.columns, together)
    if design.variant.outliers:
        correlation = _correlation_of_the_bulk(prepared.sample)
    # Priors in the anchor's units need those before any draw is made.
    in_units = isinstance(priors, Mapping) and priors.keys() & {*IN_ANCHOR_UNITS}
    units_of = 0 if anchor is None and in_units else anchor
    chosen = choose_priors({} if priors is None else priors, design, anchor or 0, scatter_map)
    model = FactorModel.of(design, chosen)

    gaps = points is None or bool(design.variant.limits) or bool(np.isnan(points.values).any())
    rows: Any = partial(prepared.each, partial(engine_rows, gaps=gaps))
    if points is not None and design.compresses:
        rows, engine_options["weights"] = engine_rows(alike, gaps), weights
    data = model.data(design, scatter_map, prepared.counts)
    starts = starting_values(correlation, scatter_map, model.parts)
    merged = prepared.rows
    if prepared.alike and (engine_options["sampler"] == "auto" or not design.normal.any()):
        few = _tall_enough(prepared.alike)
        rows = engine_rows(Users.from_pseudo_rows(design, few), gaps)
        engine_options["weights"], merged = few.weights, len(few.weights)
    if design.likelihoods:
        rough = rough_fit_of(prepared.sample)
        # Each start is costly here, and rival optima come from columns that share noise.
        starts = [
            on_link_scales(s, prepared.sample) for s in starts[: None if rough.misfits else 2]
        ]
        data["rule"] = rule_for(steepness(prepared.sample, rough.loading), prepared.rows, merged)
    shares = prepared.counts / prepared.counts.sum()

    of_rows, log_prior, line = _jitted(model, design.linked, prepared.pivot, design.kinds)
    posterior = sample_rows(
        of_rows,
        rows,
        starts,
        log_prior=log_prior,
        precompute=line,
        vectorised=True,
        data=data,
        derived=lambda draws: model.reported(draws, data, design, shares, units_of, anchor),
        labels={name: axes for name, axes in axes_of(design).items() if axes},
        **engine_options,
    )
    return replace(
        posterior, model=None, positions=None, require_unchanged=None
    )  # the model would keep the rows alive


def _tall_enough(points: PseudoRows) -> PseudoRows:
    """The engine tries its cheapest sampler only on many rows, so merging must leave enough."""
    count, users = len(points.weights), points.weights.sum()
    if not (_CHEAP_ROWS < count < TALL_ROWS <= users and count * users > _WORTH_REPEATING):
        return points
    copies = np.arange(TALL_ROWS) % count
    weights = (points.weights / np.bincount(copies))[copies]
    return PseudoRows(points.values[:, copies], points.group[copies], weights)


@lru_cache(maxsize=32)
def _jitted(
    model: FactorModel, linked: tuple[int, ...], pivot: bool, kinds: Kinds
) -> list[Callable[..., object]]:
    """The engine traces a jitted function only once, which is half the time of a small refit."""
    of_rows = partial(row_logdensity, linked=linked, pivot=pivot, kinds=kinds)
    functions = of_rows, model.log_prior, model.line
    return [jax.jit(function, inline=True) for function in functions]


def engine_rows(users: Users, gaps: bool) -> Arrays:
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


def sample_each(
    tables: Iterator[tuple[Users, np.ndarray]],
    noise: Noise,
    anchor: int,
    pivot: bool,
    priors: Mapping[str, object] | None = None,
    derived: Callable[[Arrays], Arrays] = dict,
    **engine_options: Any,
) -> list[Any]:
    """Each table is users and their weights. Designs may differ in their numbers only.

    If the first table has no missing cell and no limit, no other may.
    """
    first, weights = next(tables)
    design, values = first.design, first.standardised(slice(None))
    gaps = bool(design.variant.limits) or bool(np.isnan(values).any())
    levels = noise.scatter_map(design.columns, design.unit)
    model = FactorModel.of(design, choose_priors(priors or {}, design, anchor, levels))

    def data_of(table: tuple[Users, np.ndarray]) -> Tree:
        (users, weights), own = table, table[0].design
        counts = weights.sum()[None] if users.group is None else np.bincount(users.group, weights)
        rows = {name: np.moveaxis(v, 0, -1) for name, v in engine_rows(users, gaps).items()}
        data = model.data(own, noise.scatter_map(own.columns, own.unit), counts)
        return data | {"rows": rows, "weights": weights, "shares": counts / counts.sum()}

    def logdensity(params: Tree, data: Tree) -> jax.Array:
        line = model.line(params, data)
        terms = row_logdensity(line, data["rows"], data, linked=design.linked, pivot=pivot)
        return model.log_prior(params, data) + (terms * data["weights"]).sum()

    def reported(draws: Arrays, data: Tree) -> Arrays:
        own = replace(design, origin=data["origin"], unit=data["unit"])
        return derived(model.reported(draws, data, own, data["shares"], anchor, anchor))

    starts = starting_values(pairwise_correlation(values, weights)[0], levels, model.parts)
    datasets = map(data_of, chain([(first, weights)], tables))
    return sample_many(logdensity, starts, datasets, derived=reported, **engine_options)
