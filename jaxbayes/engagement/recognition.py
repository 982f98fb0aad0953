"""Which columns get a likelihood of their own, as yes/no answers, counts or amounts.

A count's likelihood takes its luck to be its own. Totals over the same sessions share theirs, so
they keep normal scores, a floor under their noise, and intervals from the count of sessions.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import scipy  # whose `optimize` is slow to import, and is loaded only when it is used
from scipy.special import roots_hermitenorm

from jaxbayes.engagement.design import SAMPLED_USERS, Design, Users
from jaxbayes.engagement.identification import NEAR_COPY, filled_together
from jaxbayes.engagement.intervals import session_column
from jaxbayes.engagement.likelihoods import Kind, Likelihood
from jaxbayes.engagement.pseudo_rows import pairwise_correlation
from jaxbayes.engagement.rough import rough_fit
from jaxbayes.engagement.signals import Signals
from jaxbayes.engagement.spec import KnownNoise, Spec
from jaxbayes.engagement.transforms import (
    ColumnTransform,
    Moments,
    scores_above_zero,
    why_not_normal,
)
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table

_MOST_COLUMNS = 30  # each adds to the compiled program, and many together are nearly normal
_FEWEST_VALUES = {"binary": 20, "count": 50, "amount": 50}
_LEAST_ZEROS, _MOST_NEGATIVE = 0.3, 0.05  # as shares of an amount's values
_SMALL_MEDIAN, _LARGEST_MEDIAN = 10, 100  # above the first a count must also be far from normal
_MOST_CDF_GAP = 0.02  # beyond what chance gives
_BINARY_COPY = 0.9  # a correlation
_GLANCE = 200
_SAMPLE_CELLS = 80_000


def choose_likelihoods(
    table: Table,
    signals: Signals,
    raw: Signals,
    spec: Spec,
    guard: Callable[[Signals], tuple[Signals, float]],
) -> tuple[Signals, float, dict[str, Likelihood]]:
    """Also what `guard` gives, the signals kept and the floor of their noise, if that is needed."""
    stated = _stated_kinds(table, raw, spec)
    likely = {} if spec.normal_only else _likely_kinds(raw, spec)
    if not (stated or likely):
        return *guard(signals), {}
    if spec.guarded:
        signals = _without_binary_copies(signals, stated | likely, spec.named)
    guarded, floor = guard(signals)
    apart = _have_their_own_noise(raw, [*signals.values])
    kept = signals if apart else guarded
    if len(kept.values) < len(signals.values):
        apart = _have_their_own_noise(raw, [*kept.values])
    kinds = stated | {
        name: kind
        for name, guess in likely.items()
        if name in kept.values and (apart or guess == "binary")
        if (kind := _confirmed(raw, name, guess))
    }
    if not kinds:
        return guarded, floor, {}
    found = {n: _likelihood_of(kinds[n], raw.values[n]) for n in kept.values if n in kinds}
    return kept, 0.0 if apart else floor, found


def transform_for(kind: Kind, values: np.ndarray, moments: Moments) -> ColumnTransform | None:
    """What takes a column to the scale of its likelihood, if anything must."""
    if kind == "amount":
        return scores_above_zero(values, moments)
    if kind == "binary" and (moments.low, moments.high) != (0, 1):
        codes = np.array([[moments.low, moments.high], [0.0, 1.0]])
        return ColumnTransform("codes", "two values", codes)
    return None


def passed_over(raw: Signals, spec: Spec) -> list[str]:
    """The columns that might have had a likelihood of their own, but for another option."""
    likely = _likely_kinds(raw, spec) if spec.normal_only else {}
    return [name for name, guess in likely.items() if _confirmed(raw, name, guess)]


def _stated_kinds(table: Table, raw: Signals, spec: Spec) -> dict[str, Kind]:
    """Those that the user asked for, once the values are seen to suit them."""
    stated: dict[str, Kind] = {n: k for n, k in spec.likelihoods.items() if k != "normal"}
    for name, kind in stated.items():
        values = raw.values[name][~np.isnan(raw.values[name])]
        low, high = raw.moments[name].low, raw.moments[name].high
        if kind == "binary":
            wrong, wanted = (
                (values > low) & (values < high),
                f"only two values, like {low:g} and {high:g}",
            )
        elif kind == "count":
            wrong, wanted = (values < 0) | (values % 1 != 0), "whole numbers from 0"
        else:
            wrong, wanted = (values < 0) & (high <= 0), "some amounts above 0"
        if wrong.any():
            raise InputError(
                f"{table.source}, column {name!r} cannot be {kind!r}: it holds "
                f"{values[wrong][0]:g}. Give {wanted}, or leave it out of likelihoods."
            )
    return stated


def _likely_kinds(raw: Signals, spec: Spec) -> dict[str, Kind]:
    """By quick tests of each column's values. A count has more tests to pass."""
    if not spec.recognises or not 3 <= len(raw.values) <= _MOST_COLUMNS:
        return {}
    kinds = {n: _kind_of(v, raw.moments[n]) for n, v in raw.values.items()}
    return {name: kind for name, kind in kinds.items() if kind and name not in spec.likelihoods}


def _without_binary_copies(signals: Signals, kinds: dict[str, Kind], named: list[str]) -> Signals:
    """Two answers that nearly always agree are one answer, which would count twice."""
    names = [name for name in signals.values if kinds.get(name) == "binary"]
    if len(names) < 2:
        return signals
    names.sort(key=lambda name: (name not in named, -signals.moments[name].seen))
    sample = _sample(signals, names, _SAMPLE_CELLS // len(names))
    correlation, together = pairwise_correlation(sample, np.ones(sample.shape[1]))
    alike = (np.abs(correlation) > _BINARY_COPY) & (together >= 100)
    for (first, original), (second, copy) in combinations(enumerate(names), 2):
        both = signals.values.keys() >= {original, copy}
        if alike[first, second] and both and copy not in named and len(signals.values) > 3:
            signals = signals.without(copy, f"a near copy of {original}")
    return signals


def _have_their_own_noise(raw: Signals, names: list[str]) -> bool:
    """Whether engagement is all that these columns share, allowing for their ties."""
    sample = _sample(raw, names, max(_SAMPLE_CELLS // len(names), 10 * len(names)))
    tested = filled_together(~np.isnan(sample), 500)
    sample = sample[tested][:, ~np.isnan(sample[tested]).any(axis=0)]
    if len(sample) < 3 or sample.shape[1] < 3 * len(sample) or not np.ptp(sample, axis=1).all():
        return True
    rough = rough_fit(sample)
    if rough.misfits or rough.closest > NEAR_COPY:
        return False
    names = [names[index] for index in tested]
    origin, unit = np.zeros(len(names)), np.ones(len(names))
    bare = Design(tuple(names), (), None, None, (), KnownNoise({}, [], None), {}, origin, unit)
    return session_column(Users(bare, [*sample], None), rough.loading) is None


def _confirmed(raw: Signals, name: str, guess: Kind) -> Kind | None:
    if guess != "count" or _could_be_a_count(raw, name):
        return guess
    return "amount" if _is_often_zero(raw.values[name], raw.moments[name]) else None


def _could_be_a_count(raw: Signals, name: str) -> bool:
    """Whether some negative binomial with a lognormal mean has the column's distribution.

    A rating, an age or the days since a visit has another.
    """
    (values,) = _sample(raw, [name], SAMPLED_USERS)
    values = np.sort(values[~np.isnan(values)])
    if len(values) < _FEWEST_VALUES["count"]:
        return False
    knots = values[(np.linspace(0, 0.999, 30) * len(values)).astype(int)]
    knots = np.unique([knots, knots - 1])
    below = np.searchsorted(values, knots, "right") / len(values)
    (z, weights), count = roots_hermitenorm(27), Likelihood("count")

    def gaps(parameters: np.ndarray) -> np.ndarray:
        centre, loading, sd = parameters
        cdf = count.cdf(knots[:, None], centre + loading * z, 1e-6 + sd**2)
        return cdf @ weights / weights.sum() - below

    start = [np.log(np.minimum(values, knots[-1] + 1).mean() + 1e-3) - 0.3, 0.7, 0.5]
    found = scipy.optimize.least_squares(gaps, start, max_nfev=30, ftol=1e-3)
    return bool(np.abs(found.fun).max() < _MOST_CDF_GAP + 1.2 / np.sqrt(len(values)))


def _likelihood_of(kind: Kind, values: np.ndarray) -> Likelihood:
    """A count is capped well above all but a few users, so that none can stretch the scale."""
    if kind != "count":
        return Likelihood(kind)
    few = max(3 / np.count_nonzero(values == values), 1e-3)
    return Likelihood(
        kind, 10 + 5 * float(np.nanquantile(values, max(0.5, 1 - few), method="lower"))
    )


def _kind_of(values: np.ndarray, moments: Moments) -> Kind | None:
    parts = values[:_GLANCE], values
    if not any(((some > moments.low) & (some < moments.high)).any() for some in parts):
        return "binary" if moments.seen >= _FEWEST_VALUES["binary"] else None
    if _looks_like_a_count(values, moments):
        return "count"
    return "amount" if _is_often_zero(values, moments) else None


def _looks_like_a_count(values: np.ndarray, moments: Moments) -> bool:
    if moments.low < 0 or moments.low % 1 or moments.high % 1 or (values[:_GLANCE] % 1 > 0).any():
        return False
    if moments.seen < _FEWEST_VALUES["count"] or (np.floor(values) < values).any():
        return False
    some = values[:: 1 + len(values) // SAMPLED_USERS]
    if moments.sd**2 < 0.7 * moments.mean or len(np.unique(some[some == some])) < 3:
        return False
    median = np.nanmedian(some)
    return bool(
        median <= _SMALL_MEDIAN
        or (median <= _LARGEST_MEDIAN and why_not_normal(some, moments, None))
    )


def _is_often_zero(values: np.ndarray, moments: Moments) -> bool:
    """A few values may be negative, as refunds are."""
    if not moments.low <= 0 < moments.high or moments.seen < _FEWEST_VALUES["amount"]:
        return False
    some = values[np.random.default_rng(0).integers(len(values), size=4 * _GLANCE)]
    if not (some == 0).any():
        return False
    seen = np.count_nonzero(values == values)
    zeros, negative = np.count_nonzero(values == 0), np.count_nonzero(values < 0)
    return bool(zeros >= _LEAST_ZEROS * seen and negative <= _MOST_NEGATIVE * (seen - zeros))


def _sample(signals: Signals, names: list[str], size: int) -> np.ndarray:
    return np.array([*Subsample.of({n: signals.values[n] for n in names}, size).columns.values()])
