"""The engagement model handed to the engine, through the same call that users get."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from jaxbayes.engagement.anchoring import to_reported
from jaxbayes.engagement.identification import require_overlap
from jaxbayes.engagement.integral import Line
from jaxbayes.engagement.likelihood import group_terms, row_logdensity, scatter_variance
from jaxbayes.engagement.preparation import Prepared
from jaxbayes.engagement.priors import IN_ANCHOR_UNITS, choose_priors
from jaxbayes.engagement.starts import starting_values
from jaxbayes.engagement.statistics import pairwise_correlation
from jaxbayes.engagement.users import Users
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.sampling import sample_rows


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
    # Priors in the anchor's units need those before any draw is made.
    in_units = isinstance(priors, Mapping) and priors.keys() & {*IN_ANCHOR_UNITS}
    units_of = 0 if anchor is None and in_units else anchor
    log_prior = choose_priors({} if priors is None else priors, design, anchor or 0, scatter_map)

    # The largest group comes first, since it sets the scale of engagement while sampling.
    rank = np.argsort(np.argsort(-prepared.counts, kind="stable")).astype(np.int32)
    gaps = any(np.isnan(column).any() for column in alike.values) or points is None
    shared_noise = {} if design.known.sources else alike.known_noise(slice(1))
    rows: Any
    if points is None or design.known.sources:
        rows = partial(prepared.each, partial(engine_rows, rank=rank, gaps=gaps))
    else:
        rows = engine_rows(alike, rank, gaps)
        engine_options["weights"] = weights
    data = {
        "noise": {name: values[..., 0] for name, values in shared_noise.items()},
        "scatter_map": scatter_map,
        "origin": design.origin,
        "unit": design.unit,
    }

    def derived(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        nobody = np.zeros((*draws["centre"].shape[:2], 0))
        shift, spread = group_terms({"shift": nobody, "log_spread": nobody} | draws)
        scatter = scatter_variance(draws, data)
        line = Line(draws["centre"], draws["loading"], scatter, shift[..., rank], spread[..., rank])
        shares = prepared.counts / prepared.counts.sum()
        return to_reported(line, design.origin, design.unit, shares, units_of, anchor)

    by_column, by_group = {"column": design.columns}, {"group": design.groups}
    labels = dict.fromkeys(("slope", "intercept", "noise_sd", "loading"), by_column)
    labels |= dict.fromkeys(("mu", "sigma") if design.groups else (), by_group)
    return sample_rows(
        partial(row_logdensity, linked=design.known.linked(design.columns), pivot=prepared.pivot),
        rows,
        starting_values(correlation, scatter_map, len(design.groups)),
        log_prior=log_prior,
        data=data,
        derived=derived,
        labels=labels,
        **engine_options,
    )


def engine_rows(users: Users, rank: np.ndarray, gaps: bool) -> dict[str, Any]:
    """What differs by row, with the row first."""
    rows = users.rows(slice(None))
    if "group" in rows:
        rows["group"] = rank[rows["group"]]
    left_out = [*([] if gaps else ["seen"]), *([] if users.stated else ["variance", "covariance"])]
    return {name: np.moveaxis(v, -1, 0) for name, v in rows.items() if name not in left_out}
