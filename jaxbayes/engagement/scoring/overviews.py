"""Tables about the population as a whole: its groups, and each column along engagement."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbayes.checks import interval_level
from jaxbayes.engagement.inputs.design import Design
from jaxbayes.engagement.inputs.groups import index_of
from jaxbayes.engagement.model.parameters import Line
from jaxbayes.engagement.scoring.predictions import curve_bands
from jaxbayes.errors import InputError


class Comparison(pd.DataFrame):
    """An ordinary frame, but for printing: it wraps, where pandas would hide its middle columns."""

    @property
    def _constructor(self) -> type["Comparison"]:
        return Comparison

    def __repr__(self) -> str:
        width, rows = pd.get_option("display.width"), pd.get_option("display.max_rows")
        return str(self.to_string(line_width=width, max_rows=rows, float_format="{:.4g}".format))


def compare_groups(
    design: Design, line: Line, means: np.ndarray, baseline: Any, level: float
) -> pd.DataFrame:
    if not design.groups:
        raise InputError("This fit has no groups to compare. Fit again with group=.")
    tail = (1 - interval_level(level)) / 2
    base = 0 if baseline is None else index_of(baseline, design.groups)
    others = [index for index in range(len(design.groups)) if index != base]
    difference = line.shift[others] - line.shift[base]
    low, high = np.quantile(difference, [tail, 1 - tail], axis=1)
    if design.covariates.adjustment is not None:
        means = means - design.covariates.adjustment
    own = (means[others] - means[base]).T
    return Comparison(
        {
            "group": [design.groups[index] for index in others],
            "baseline": design.groups[base],
            "difference": difference.mean(axis=1),
            "low": low,
            "high": high,
            "prob_greater": (difference > 0).mean(axis=1),
        }
        | {f"{name}_difference": values for name, values in zip(design.columns, own, strict=True)}
    )


def curve_table(design: Design, line: Line, theta: Any, level: float) -> pd.DataFrame:
    try:
        at = np.ravel(np.linspace(-3, 3, 61) if theta is None else theta).astype(float)
    except (TypeError, ValueError):
        at = np.zeros(0)
    if not (len(at) and np.isfinite(at).all()):
        raise InputError("theta is not understood. Give finite scores, like [-2, 0, 2].")
    bands = curve_bands(design, line, at, interval_level(level))
    places = {
        "column": np.repeat(design.columns, len(at)),
        "theta": np.tile(at, len(design.columns)),
    }
    values = dict(zip(("value", "low", "high"), bands.reshape(3, -1), strict=True))
    return pd.DataFrame(places | values)
