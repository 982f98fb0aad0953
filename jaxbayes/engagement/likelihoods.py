"""The likelihoods of yes/no columns, of counts, and of amounts that are often zero.

The line gives each cell a height, and the column may have a `spread`.

- Yes/no: the height is the log odds.
- A count is negative binomial. The height is the log of its mean, and its variance is
  `mean + spread * mean**2`.
- An amount is a normal score, counted from where the zeros end. It is the height plus logistic
  noise with the variance `spread`, or 0 if that is negative, as in Tobin's censored regression.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from scipy.special import betainc, expit

Kind = Literal["binary", "count", "amount"]

LOGISTIC_SD = 1.7  # of the normal noise that a logistic curve is nearest to
LOGISTIC_VARIANCE = np.pi**2 / 3

_HIGHEST = 100.0  # a height, beyond which a count's variance would soon overflow


@dataclass(frozen=True)
class Likelihood:
    kind: Kind
    most: Annotated[float, Meta(ge=1, le=1e308)] = 1.0  # a larger count is taken for this one

    def expected(self, height: np.ndarray) -> np.ndarray:
        """The chance, the mean count or the median amount."""
        if self.kind == "amount":
            return np.maximum(height, 0)
        return expit(height) if self.kind == "binary" else np.exp(np.minimum(height, _HIGHEST))

    def variance(self, height: np.ndarray, spread: float) -> np.ndarray:
        """Of a cell. An amount's is rough, as the share of its noise that zeros do not hide."""
        if self.kind == "amount":
            return spread * (1 - self.cdf(0 * height, height, spread))
        mean = self.expected(height)
        return mean * (1 - mean if self.kind == "binary" else 1 + spread * mean)

    def information(self, height: np.ndarray, spread: float) -> np.ndarray:
        """What a cell tells of its height, as a precision."""
        if self.kind == "amount":
            return (1 - self.cdf(0 * height, height, spread) ** 3) * LOGISTIC_VARIANCE / 3 / spread
        mean = self.expected(height)
        return mean * (1 - mean) if self.kind == "binary" else mean / (1 + spread * mean)

    def cdf(self, value: np.ndarray, height: np.ndarray, spread: float) -> np.ndarray:
        if self.kind == "amount":
            found = expit((value - height) * np.sqrt(LOGISTIC_VARIANCE / spread))
        elif self.kind == "binary":
            found = np.where(value >= 1, 1.0, expit(-height))
        else:
            found = betainc(1 / spread, value.clip(0) + 1, 1 / (1 + spread * self.expected(height)))
        return np.where(value < 0, 0.0, found)

    def below(self, value: np.ndarray, height: np.ndarray, spread: float) -> np.ndarray:
        """The chance of a smaller value."""
        return self.cdf(value - (1e-9 if self.kind == "amount" else 1), height, spread)

    def draw(self, height: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "amount":
            return rng.logistic(height, np.sqrt(spread / LOGISTIC_VARIANCE)).clip(0)
        if self.kind == "binary":
            return (rng.logistic(height) > 0) * 1.0
        mean = self.expected(height) * rng.gamma(1 / spread, spread, height.shape)
        return np.minimum(rng.poisson(mean.clip(max=1e15)), self.most)
