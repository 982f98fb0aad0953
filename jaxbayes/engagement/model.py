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
from jaxbayes.engagement.statistics import compress, pairwise_correlation
from jaxbayes.engagement.users import Users
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.sampling import sample_rows


def sample_posterior(
    prepared: Prepared,
    scatter_map: np.ndarray,
    pivot: bool,
    anchor: int | None,
    priors: Any,
    **engine_options: Any,
) -> Posterior:
    users, design = prepared.users, prepared.users.design
    stand_ins, weights = compress(users)
    correlation, together = pairwise_correlation(stand_ins.standardised(slice(None)), weights)
    require_overlap(design.columns, together)
    # Priors in the anchor's units need those before any draw is made.
    in_units = isinstance(priors, Mapping) and priors.keys() & {*IN_ANCHOR_UNITS}
    units_of = 0 if anchor is None and in_units else anchor
    log_prior = choose_priors({} if priors is None else priors, design, anchor or 0, scatter_map)

    # The largest group comes first, since it sets the scale of engagement while sampling.
    rank = np.argsort(np.argsort(-prepared.counts, kind="stable")).astype(np.int32)
    rows, shared_noise = engine_rows(users if users.stated else stand_ins, rank)
    data = {
        "noise": shared_noise,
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
        partial(row_logdensity, linked=design.known.linked(design.columns), pivot=pivot),
        rows,
        starting_values(correlation, scatter_map, len(design.groups)),
        log_prior=log_prior,
        data=data,
        weights=None if users.stated else weights,
        derived=derived,
        labels=labels,
        **engine_options,
    )


def engine_rows(users: Users, rank: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
    """What differs by row, with the row first, and the known noise that all rows share."""
    rows = users.rows(slice(None))
    if rows["seen"].all():
        del rows["seen"]
    if "group" in rows:
        rows["group"] = rank[rows["group"]]
    shared = {name: rows.pop(name)[..., 0] for name in list(rows) if rows[name].shape[-1] == 1}
    return {name: np.moveaxis(values, -1, 0) for name, values in rows.items()}, shared
