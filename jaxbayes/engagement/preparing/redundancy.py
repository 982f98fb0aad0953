"""Columns that count the same events.

They share noise, so a fit that takes all noise for independent locks on to them, and finds almost
none there. Near copies are set aside, and the noise of the rest is given a floor. Data that the
plain model describes are left alone, however precise they are.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxbayes.engagement.preparing.repeats import filled_together
from jaxbayes.engagement.preparing.selection import Signals
from jaxbayes.engagement.scoring.check import MOST_MISFIT
from jaxbayes.engine.subsample import Subsample

_NEAR_COPY = 0.975  # a correlation
_ACTIVITY_FLOORS = (0.3, 0.6)  # the least and the most, as shares of a column's variance
_CHANCE = 1e-4
_SAMPLE_CELLS = 80_000


class _PlainFit(NamedTuple):
    noise: np.ndarray  # as shares of each column's variance
    misfits: bool
    unexplained: float  # by the first principal component


def tame_redundancy(
    signals: Signals, raw: dict[str, np.ndarray], named: list[str], *, activity: bool
) -> float:
    """Sets near copies aside, and returns the floor. `activity` is for columns far from normal."""
    names = list(signals.values)
    size = max(_SAMPLE_CELLS // len(names), 10 * len(names))
    both = dict(enumerate([*signals.values.values(), *(raw[name] for name in names)]))
    sample = np.array([*Subsample.of(both, size).columns.values()])
    seen = ~np.isnan(sample[: len(names)])
    tested = filled_together(seen, 500)
    fitted, own = (part[tested][:, seen[tested].all(axis=0)] for part in np.split(sample, 2))
    names = [names[index] for index in tested]
    if len(names) < 3 or fitted.shape[1] < 3 * len(names) or not np.ptp(fitted, axis=1).all():
        return _ACTIVITY_FLOORS[0] if activity and len(seen) > 2 else 0.0
    correlation, kept = np.corrcoef(fitted), list(range(len(names)))
    plain = _plain_fit(correlation, fitted.shape[1])
    if plain.misfits:
        # Ties lower the correlation of normal scores, and extreme users raise that of raw values.
        trimmed = own.clip(*np.quantile(own, [0.01, 0.99], axis=1, keepdims=True))
        with np.errstate(invalid="ignore", divide="ignore"):
            closeness = np.tril(np.fmax(np.abs(correlation), np.abs(np.corrcoef(trimmed))), -1)
    while plain.misfits and (among := closeness[np.ix_(kept, kept)]).max() > _NEAR_COPY:
        pair = [kept[index] for index in np.unravel_index(among.argmax(), among.shape)]
        copy, original = sorted(
            pair, key=lambda i: (names[i] in named, signals.shapes[names[i]].seen)
        )
        if names[copy] in named:
            break
        kept.remove(copy)
        del signals.values[names[copy]]
        signals.set_aside[names[copy]] = f"a near copy of {names[original]}"
        plain = _plain_fit(correlation[np.ix_(kept, kept)], fitted.shape[1])

    least, usual = plain.noise.min(), float(np.median(plain.noise))
    if activity and (plain.misfits or least < 0.02 < plain.noise.max() / 10):
        return float(np.clip(plain.unexplained, *_ACTIVITY_FLOORS))
    return usual if plain.misfits and least < min(0.1, 0.3 * usual) else 0.0


def _plain_fit(correlation: np.ndarray, count: int) -> _PlainFit:
    """One factor by maximum likelihood, with the EM algorithm, and the test of its fit."""
    size = len(correlation)
    variances, axes = np.linalg.eigh(correlation)
    loading = axes[:, -1] * np.sqrt(variances[-1] - variances[:-1].mean())
    noise = np.full(size, variances[:-1].mean() + 1e-12)
    for _ in range(3000):
        pull = loading / noise
        variance = 1 / (1 + loading @ pull)
        cross = correlation @ pull * variance
        square = variance + pull @ cross * variance
        # Dividing by the root, and not by the square itself, rescales theta and converges sooner.
        loading, before, noise = (
            cross / square**0.5,
            noise,
            np.maximum(1 - cross**2 / square, 1e-12),
        )
        if np.abs(noise / before - 1).max() < 1e-3 / size:
            break
    model = np.outer(loading, loading) + np.diag(noise)
    ratios = np.abs(np.linalg.eigvals(np.linalg.solve(model, correlation))) + 1e-300
    chi_square = (count - 2 - 2 * size / 3) * (ratios - 1 - np.log(ratios)).sum()
    df = size * (size - 3) / 2
    large = df > 0 and chi_square > df * (1 + count * MOST_MISFIT**2)
    return _PlainFit(
        noise, bool(large and chdtrc(df, chi_square) < _CHANCE), 1 - variances[-1] / size
    )
