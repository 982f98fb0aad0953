"""A table taken as far as the engine's door, for tests that need no draws."""

import numpy as np

from jaxbayes.engagement.design import Users
from jaxbayes.engagement.integral import solve, standard_form
from jaxbayes.engagement.line import Line
from jaxbayes.engagement.prepare import prepare
from jaxbayes.engagement.spec import read_spec
from jaxbayes.readers.sources import open_source


def prepared(data, **options):
    source = open_source(data)
    return prepare(source, read_spec(source.head, **options))


def pseudo_rows(found):
    return Users.from_pseudo_rows(found.design, found.pseudo_rows), found.pseudo_rows.weights


def log_likelihood(users, weights, centre, loading, scatter_variance, shift=0.0, spread=1.0):
    """Of standardised parameters, as a density in the columns' own units."""
    rows, design = users.rows(slice(None)), users.design
    if "group" in rows:
        shift, spread = shift[rows["group"]], spread[rows["group"]]
    line = Line(centre[:, None], loading[:, None], scatter_variance[:, None], shift, spread)
    parts = standard_form(line, rows, design.known.linked(design.columns))
    return np.sum(weights * (solve(*parts, True).log_density - np.log(design.unit) @ rows["seen"]))
