"""Comparing fits by how well they predict rows that none of them has seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxbayes.engagement.design import Design
from jaxbayes.engagement.result import Fit
from jaxbayes.errors import InputError
from jaxbayes.readers.sources import open_source


def compare_models(fits: Mapping[str, Fit], held_out: Any) -> pd.DataFrame:
    """A row for each fit, best first: `elpd`, its `difference` from the best, and an `se`.

    `elpd` is the log predictive density, summed over the held-out rows.
    """
    if (
        not isinstance(fits, Mapping)
        or len(fits) < 2
        or not all(isinstance(f, Fit) for f in fits.values())
    ):
        raise InputError("fits is not a dict of two or more fits, like {'line': a, 'curve': b}.")
    first, *others = (fit.design for fit in fits.values())
    if any(_scale(design) != _scale(first) for design in others):
        raise InputError(
            "These fits differ in their columns, transforms or limits, so their densities cannot "
            "be compared. Fit them to the same rows, with the same columns= and transform=."
        )
    source = open_source(held_out, first.columns, first.asked_for)
    densities = np.array([fit.log_predictive(source) for fit in fits.values()])
    if densities.shape[1] < 2:
        raise InputError("held_out has fewer than two rows. Give rows that no fit has seen.")
    gaps = densities - densities[densities.sum(axis=1).argmax()]
    table = {
        "elpd": densities.sum(axis=1),
        "difference": gaps.sum(axis=1),
        "se": gaps.std(axis=1, ddof=1) * np.sqrt(gaps.shape[1]),
    }
    return pd.DataFrame(table, list(fits)).sort_values("elpd", ascending=False)


def _scale(design: Design) -> tuple[Any, ...]:
    transforms = {name: (t.kind, t.knots.tobytes()) for name, t in design.transforms.items()}
    return {*design.columns}, transforms, {*design.variant.limits}
