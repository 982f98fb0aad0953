"""The likelihoods of yes/no columns and of counts, for NumPy or JAX arrays.

The line gives such a column's log odds, or the log of its mean: its height. A count is negative
binomial, with the variance `mean + dispersion * mean**2`.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from scipy.special import betainc, expit

Kind = Literal["binary", "count"]

LOGISTIC_SD = 1.7  # of the normal noise that a logistic curve is nearest to

_HIGHEST = 100.0  # a height, beyond which a count's variance would soon overflow


@dataclass(frozen=True)
class Likelihood:
    kind: Kind
    most: Annotated[float, Meta(ge=1, le=1e308)] = 1.0  # a larger count is taken for this one

    def mean(self, height: np.ndarray) -> np.ndarray:
        return expit(height) if self.kind == "binary" else np.exp(np.minimum(height, _HIGHEST))

    def variance(self, mean: np.ndarray, dispersion: np.ndarray | float) -> np.ndarray:
        return mean * (1 - mean if self.kind == "binary" else 1 + dispersion * mean)

    def information(self, mean: np.ndarray, dispersion: np.ndarray | float) -> np.ndarray:
        """What a cell tells of its height, as a precision."""
        return mean * (1 - mean) if self.kind == "binary" else mean / (1 + dispersion * mean)

    def cdf(
        self, value: np.ndarray, mean: np.ndarray, dispersion: np.ndarray | float
    ) -> np.ndarray:
        if self.kind == "binary":
            found = np.where(value >= 1, 1.0, 1 - mean)
        else:
            found = betainc(1 / dispersion, value.clip(0) + 1, 1 / (1 + dispersion * mean))
        return np.where(value < 0, 0.0, found)
