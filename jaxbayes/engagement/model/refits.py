"""The engagement model fitted to many tables of one shape, in one compiled program."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from jaxbayes.engagement.inputs.noise import Noise
from jaxbayes.engagement.inputs.statistics import pairwise_correlation
from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.model.likelihood import row_logdensity
from jaxbayes.engagement.model.parts.part import Arrays
from jaxbayes.engagement.model.priors import choose_priors
from jaxbayes.engagement.model.sampling import Model, engine_rows
from jaxbayes.engagement.model.starts import starting_values
from jaxbayes.engine.many import sample_many


def sample_each(
    tables: Iterator[tuple[Users, np.ndarray]],
    noise: Noise,
    anchor: int,
    pivot: bool,
    priors: Any = None,
    derived: Callable[[Arrays], Arrays] = dict,
    **engine_options: Any,
) -> list[Any]:
    """Each table is users and their weights. Designs may differ in their numbers only.

    If the first table has no missing cell and no limit, no other may.
    """
    first, weights = next(tables)
    design, values = first.design, first.standardised(slice(None))
    gaps = bool(design.variant.limits) or np.isnan(values).any()
    levels = noise.scatter_map(design.columns, design.unit)
    model = Model.of(design, choose_priors(priors or {}, design, anchor, levels))

    def data_of(table: tuple[Users, np.ndarray]) -> Arrays:
        (users, weights), own = table, table[0].design
        counts = weights.sum()[None] if users.group is None else np.bincount(users.group, weights)
        rows = {name: np.moveaxis(v, 0, -1) for name, v in engine_rows(users, gaps).items()}
        data = model.data(own, noise.scatter_map(own.columns, own.unit), counts)
        return data | {"rows": rows, "weights": weights, "shares": counts / counts.sum()}

    def logdensity(params: Arrays, data: Arrays) -> Any:
        line = model.line(params, data)
        terms = row_logdensity(line, data["rows"], data, linked=design.linked, pivot=pivot)
        return model.log_prior(params, data) + (terms * data["weights"]).sum()

    def reported(draws: Arrays, data: Arrays) -> Arrays:
        own = replace(design, origin=data["origin"], unit=data["unit"])
        return derived(model.reported(draws, data, own, data["shares"], anchor, anchor))

    starts = starting_values(pairwise_correlation(values, weights)[0], levels, model.parts)
    datasets = map(data_of, chain([(first, weights)], tables))
    return sample_many(logdensity, starts, datasets, derived=reported, **engine_options)
