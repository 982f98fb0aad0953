"""Leave-one-out cross-validation by Pareto-smoothed importance sampling, and comparing models.

The method is that of Vehtari, Gelman and Gabry (2017). ArviZ smooths one observation at a time,
with all of them in memory; here a block of them is one array operation.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from jaxbayes.errors import InputError
from jaxbayes.threads import each_on_cores

if TYPE_CHECKING:
    import pandas as pd

    from jaxbayes.engine.mapping import Terms

_VALUES_AT_ONCE = 2**17
_FEWEST_DRAWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """How well a model predicts each observation when that one is left out of the fit."""

    pointwise: np.ndarray  # the log predictive density of each observation
    pareto_k: np.ndarray  # above `k_limit`, that observation's estimate is not reliable
    weights: np.ndarray  # how many times each counts
    p_loo: float  # the effective number of parameters
    draws: int
    unit: str = "observations"  # what is left out

    @classmethod
    def of(cls, terms: Iterable[Terms], unit: str) -> Loo:
        parts, weights, draws = list[np.ndarray](), list[np.ndarray](), 0
        places = list[np.ndarray]()
        for _, values, counts, own, fitted in terms:
            places += [] if own is None else [own]
            draws, values = len(values), values.reshape(len(values), -1)
            if draws < _FEWEST_DRAWS:
                raise InputError(
                    f"There are {draws} draws, and loo needs {_FEWEST_DRAWS}. Take more."
                )
            step = 1 + _VALUES_AT_ONCE // draws
            blocks = (values[:, start : start + step] for start in range(0, values.shape[1], step))
            parts.append(np.hstack([*each_on_cores(_smoothed, blocks)]))
            if fitted is not None:
                parts[-1][2] = fitted
            weights.append(np.ones(values.shape[1]) if counts is None else counts)
        order = np.hstack(places).argsort() if places else slice(None)
        (left_out, k, left_in), counts = np.hstack(parts)[:, order], np.hstack(weights)[order]
        if len(counts) < 2:
            raise InputError(
                "The likelihood is one number, so there is nothing to leave out. Have "
                "log_likelihood return a number for each observation, or give the model rows."
            )
        return cls(left_out, k, counts, float(counts @ (left_in - left_out)), draws, unit)

    @property
    def elpd(self) -> float:
        """The expected log predictive density of new data like these. Higher is better."""
        return float(self.weights @ self.pointwise)

    @property
    def se(self) -> float:
        return _error_of_sum(self.pointwise, self.weights)

    @property
    def k_limit(self) -> float:
        return min(0.7, 1 - 1 / math.log10(self.draws))

    @property
    def unreliable(self) -> int:
        return int((self.pareto_k > self.k_limit).sum())

    def __repr__(self) -> str:
        verdict = f"Every Pareto k is under {self.k_limit:.2f}, so the estimate is reliable."
        if self.unreliable:
            verdict = (
                f"{self.unreliable:,} have a Pareto k above {self.k_limit:.2f}, so the estimate "
                f"may be too high. The worst is at index {self.pareto_k.argmax()}."
            )
        return (
            f"elpd {self.elpd:,.1f} (standard error {self.se:,.1f}), with {self.p_loo:,.1f} "
            f"effective parameters, leaving out each of {len(self.pointwise):,} {self.unit}."
            f"\n{verdict}"
        )


class _HasLoo(Protocol):
    def loo(self) -> Loo: ...


def compare(models: Mapping[str, _HasLoo | Loo]) -> pd.DataFrame:
    """Rank models of the same observations by how well they predict those left out.

    Args:
        models: posteriors, or the results of their `loo`, by name.

    Returns:
        A row for each, the best first: `elpd`, `se`, `p_loo`, its `difference` from the best with
        `difference_se`, and how many observations are `unreliable`.

    Example:
        >>> jb.compare({"line": line_posterior, "curve": curve_posterior})
    """
    import pandas as pd

    usable = isinstance(models, Mapping) and len(models) > 1
    if not (usable and all(isinstance(m, Loo) or hasattr(m, "loo") for m in models.values())):
        raise InputError("Give two or more posteriors by name, like {'a': post_a, 'b': post_b}.")
    found = {name: m if isinstance(m, Loo) else m.loo() for name, m in models.items()}
    counts = {name: f"{len(loo.pointwise):,} {loo.unit}" for name, loo in found.items()}
    best = max(found.values(), key=lambda loo: loo.elpd)
    if not all(np.array_equal(loo.weights, best.weights) for loo in found.values()):
        raise InputError(
            f"The models leave out different things: {counts}. Fit them to the same data."
        )
    rows = {
        name: {
            "elpd": loo.elpd,
            "se": loo.se,
            "p_loo": loo.p_loo,
            "difference": loo.elpd - best.elpd,
            "difference_se": _error_of_sum(loo.pointwise - best.pointwise, best.weights),
            "unreliable": loo.unreliable,
        }
        for name, loo in found.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").sort_values("elpd", ascending=False)


def _error_of_sum(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sqrt(weights @ (values - np.average(values, weights=weights)) ** 2))


def _smoothed(terms: np.ndarray) -> np.ndarray:
    """From (draw, observation): each one's density left out, Pareto k, and density left in."""
    draws, terms = len(terms), np.array(terms.T, order="C")
    length = math.ceil(min(draws / 5, 3 * draws**0.5))
    terms.partition(length, axis=1)
    terms[:, :length].sort(axis=1)
    lowest, highest = terms[:, :1], terms.max(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        ratios = np.exp(lowest - terms)
        cutoff, tail = ratios[:, length : length + 1], ratios[:, length - 1 :: -1]
        k, scale = _fit_pareto(tail - cutoff)
        smooth = cutoff + scale * np.expm1(-k * np.log1p(-(np.arange(length) + 0.5) / length)) / k
        smooth = np.where(np.isfinite(smooth), np.minimum(smooth, 1), tail)
        # Outside the tail, a ratio times its density is the same for every draw.
        total = ratios[:, length:].sum(axis=1) + smooth.sum(axis=1)
        left_out = lowest[:, 0] + np.log((draws - length + (smooth / tail).sum(axis=1)) / total)
        left_in = highest[:, 0] + np.log(np.exp(terms - highest).mean(axis=1))
    constant = tail[:, -1] - cutoff[:, 0] < 1e-12  # as a masked observation is
    return np.array([left_out, np.where(constant, 0, np.nan_to_num(k[:, 0], nan=np.inf)), left_in])


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale for each sorted row (Zhang and Stephens, 2009), shrunk towards 0.5."""
    length = excess.shape[1]
    points = 30 + math.isqrt(length)
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = grid / (3 * excess[:, [int(length / 4 + 0.5) - 1]]) + 1 / excess[:, -1:]
    # One logarithm serves four values, which takes a third of the time.
    factors = 1 - grid[:, None] * np.pad(excess, ((0, 0), (0, -length % 4)))[..., None]
    shapes = np.log(factors.reshape(len(excess), 4, -1, points).prod(axis=1)).sum(axis=1) / length
    likelihood = length * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(likelihood - likelihood.max(axis=1, keepdims=True))
    rate = (grid * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    return (length * shape + 5) / (length + 10), -shape / rate
