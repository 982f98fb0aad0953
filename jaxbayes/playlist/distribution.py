"""Distributions on whole numbers, with the methods of SciPy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxbayes.checks import fraction, seed_number
from jaxbayes.errors import InputError
from jaxbayes.playlist.display import Displayed

if TYPE_CHECKING:
    from jaxbayes.canvas import Panel

_ROUNDING = 1e-12  # a cdf that equals q in exact arithmetic must count as reaching it


class Law(NamedTuple):
    """A probability mass function, as a table."""

    values: np.ndarray  # ascending
    chances: np.ndarray
    method: str = "exact"

    @classmethod
    def starting_at(cls, low: int, chances: np.ndarray, method: str = "exact") -> Law:
        return cls(low + np.arange(len(chances)), chances / chances.sum(), method)

    @classmethod
    def from_runs(cls, runs: np.ndarray) -> Law:
        values, counts = np.unique(runs, return_counts=True)
        return cls(values.astype(np.int64), counts / len(runs), "simulation")


class Discrete(Displayed):
    """The distribution of a count, with the methods of a frozen SciPy distribution.

    The law is worked out when first needed. `moments` may give the mean and variance without it.

    Example:
        heard = distinct_heard(960, 800)
        print(heard.mean(), heard.interval(0.95), heard.cdf(550))
    """

    def __init__(
        self, law: Callable[[], Law], moments: Callable[[], tuple[float, float]] | None = None
    ) -> None:
        self._make_law, self._make_moments = law, moments

    @staticmethod
    def of(law: Law) -> Discrete:
        return Discrete(lambda: law)

    def __repr__(self) -> str:
        low, high = self.interval(0.95)
        how = "" if self.exact else f", by {self.method}"
        return f"{self.mean():,.1f} on average (95% interval {low:,} to {high:,}{how})"

    def __getstate__(self) -> dict[str, object]:
        finished = {"law": self.law, "_moments": self._moments}
        return vars(self) | finished | {"_make_law": None, "_make_moments": None}

    @cached_property
    def law(self) -> Law:
        return self._make_law()

    @property
    def method(self) -> str:
        """How probabilities and quantiles were found: "exact", "simulation" or "approximation"."""
        return self.law.method

    @property
    def exact(self) -> bool:
        return self.method == "exact"

    def mean(self) -> float:
        return self._moments[0]

    def var(self) -> float:
        return self._moments[1]

    def std(self) -> float:
        return float(np.sqrt(self.var()))

    def median(self) -> int:
        return int(self.ppf(0.5))

    def mode(self) -> int:
        return int(self.law.values[self.law.chances.argmax()])

    def support(self) -> tuple[int, int]:
        possible = self.law.values[self.law.chances > 0]
        return int(possible[0]), int(possible[-1])

    def pmf(self, k: ArrayLike) -> np.ndarray:
        index = np.searchsorted(self.law.values, k).clip(max=len(self.law.values) - 1)
        return self.law.chances[index] * (self.law.values[index] == k)

    def cdf(self, k: ArrayLike) -> np.ndarray:
        return self._below[np.searchsorted(self.law.values, k, "right")]

    def sf(self, k: ArrayLike) -> np.ndarray:
        above = np.append(self.law.chances[::-1].cumsum()[::-1], 0.0).clip(max=1)
        return above[np.searchsorted(self.law.values, k, "right")]

    def ppf(self, q: ArrayLike) -> np.ndarray:
        """The smallest value whose cdf is at least `q`."""
        q = np.asarray(q, dtype=float)
        if not ((q >= 0) & (q <= 1)).all():
            raise InputError(f"q is {q}. Give probabilities from 0 to 1.")
        index = np.searchsorted(self._below[1:], q * (1 - _ROUNDING))
        low, high = self.support()
        return np.where(q == 1, high, np.maximum(self.law.values[index], low))[()]

    def interval(self, confidence: float = 0.95) -> tuple[int, int]:
        tail = (1 - fraction("confidence", confidence, ends=True)) / 2
        return int(self.ppf(tail)), int(self.ppf(1 - tail))

    def rvs(self, size: int | tuple[int, ...] | None = None, *, seed: int = 0) -> np.ndarray:
        return self.ppf(np.random.default_rng(seed_number(seed)).random(size))

    def mapped(self, offset: int, factor: int) -> Discrete:
        """The distribution of `offset + factor * x`."""

        def law() -> Law:
            order = slice(None, None, 1 if factor > 0 else -1)
            return Law(
                (offset + factor * self.law.values)[order], self.law.chances[order], self.method
            )

        return Discrete(law, lambda: (offset + factor * self.mean(), factor**2 * self.var()))

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        return [plots.chances(self, "Distribution")]

    @cached_property
    def _below(self) -> np.ndarray:
        total = np.append(0.0, self.law.chances.cumsum())
        return total / total[-1]

    @cached_property
    def _moments(self) -> tuple[float, float]:
        if self._make_moments is not None:
            mean, variance = self._make_moments()
        else:
            mean = self.law.chances @ self.law.values
            variance = self.law.chances @ (self.law.values - mean) ** 2
        return float(mean), max(0.0, float(variance))


class NamedCounts(Displayed):
    """Several distributions on one page."""

    def __init__(self, counts: dict[str, Discrete]) -> None:
        self.counts = counts

    def __str__(self) -> str:
        return "\n".join(f"{name}: {law}." for name, law in self.counts.items())

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        return [plots.chances(law, name) for name, law in self.counts.items()]


class DiscreteArray:
    """An array of distributions. Each method of `Discrete` broadcasts over it."""

    def __init__(self, members: np.ndarray) -> None:
        self._members = members

    def __repr__(self) -> str:
        return f"Distributions with the means {self.mean()}"

    def __getitem__(
        self, index: int | slice | tuple[int | slice, ...] | np.ndarray
    ) -> Discrete | DiscreteArray:
        found = self._members[index]
        return found if isinstance(found, Discrete) else DiscreteArray(found)

    def __getattr__(self, name: str) -> Any:
        if name in ("method", "exact"):
            return self._each(lambda member: getattr(member, name))
        if name in ("mean", "var", "std", "median", "mode", "pmf", "cdf", "sf", "ppf"):
            return lambda *arguments: self._each(getattr(Discrete, name), *arguments)
        raise AttributeError(f"An array of distributions has no {name!r}; index it first.")

    def interval(self, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        tail = (1 - fraction("confidence", confidence, ends=True)) / 2
        return self.ppf(tail), self.ppf(1 - tail)

    def _each(self, function: Callable[..., object], *arguments: ArrayLike) -> np.ndarray:
        return np.array(
            np.frompyfunc(function, 1 + len(arguments), 1)(self._members, *arguments).tolist()
        )


def for_each(make: Callable[..., Discrete], *arrays: np.ndarray) -> Discrete | DiscreteArray:
    """`make` of scalars, or a DiscreteArray of it over arrays."""
    members = np.frompyfunc(lambda *values: make(*map(int, values)), len(arrays), 1)(*arrays)
    return members if isinstance(members, Discrete) else DiscreteArray(members)
