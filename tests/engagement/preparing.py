"""A table taken as far as the engine's door, for tests that need no draws."""

import numpy as np

from jaxbayes.engagement.integral import Line, solve, standard_form
from jaxbayes.engagement.noise import read_noise
from jaxbayes.engagement.preparation import prepare
from jaxbayes.readers.sources import read_table


def prepared(data, columns=None, group=None, noise="auto", transform="auto", **known):
    table = read_table(data)
    stated = read_noise(table, noise, known.get("errors"), known.get("error_corr"))
    return prepare(table, columns, {"id": None, "group": group}, None, stated, transform), stated


def log_likelihood(users, weights, centre, loading, scatter_variance, shift=0.0, spread=1.0):
    """Of standardised parameters, as a density in the columns' own units."""
    rows, design = users.rows(slice(None)), users.design
    if "group" in rows:
        shift, spread = shift[rows["group"]], spread[rows["group"]]
    line = Line(centre[:, None], loading[:, None], scatter_variance[:, None], shift, spread)
    parts = standard_form(line, rows, design.known.linked(design.columns))
    return np.sum(weights * (solve(*parts, True).log_density - np.log(design.unit) @ rows["seen"]))
