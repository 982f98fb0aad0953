"""Songs heard, repeats and songs heard once, when nothing is removed.

Playing with replacement is the same as shuffling afresh for every play, so one model serves both.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxbayes.playlist.distribution import Discrete, DiscreteArray, Law, for_each
from jaxbayes.playlist.exact.chains import run_days
from jaxbayes.playlist.options import MOST_SONGS, broadcast, whole_numbers

# Cells of the chain to update. Only it is accurate in the far tails, but the series is quicker.
_QUICK, _AFFORDABLE = 2e7, 1e9


def distinct_heard(
    songs: ArrayLike, plays: ArrayLike, *, plays_per_day: ArrayLike | None = None
) -> Discrete | DiscreteArray:
    """The number of different songs among so many plays, if none is removed.

    Args:
        songs: the size of the playlist.
        plays: the plays so far.
        plays_per_day: the playlist is shuffled afresh after this many, so no song repeats within
            a day. Without it every play is an independent pick, as in bagging.

    Returns:
        A distribution, or an array of them if any argument is an array.

    Example:
        distinct_heard(960, 800, plays_per_day=40).mean()  # 550.2
    """
    return _broadcast(lambda it: it.unheard().mapped(it.songs, -1), songs, plays, plays_per_day)


def repeats(
    songs: ArrayLike, plays: ArrayLike, *, plays_per_day: ArrayLike | None = None
) -> Discrete | DiscreteArray:
    """The plays of songs heard before, with the arguments and result of `distinct_heard`.

    Example:
        repeats(960, 800).mean()  # 257.0
    """
    return _broadcast(
        lambda it: it.unheard().mapped(it.plays - it.songs, 1), songs, plays, plays_per_day
    )


def heard_once(
    songs: ArrayLike, plays: ArrayLike, *, plays_per_day: ArrayLike | None = None
) -> Discrete | DiscreteArray:
    """The number of songs played exactly once, with the arguments and result of `distinct_heard`.

    Example:
        heard_once(960, 800).mean()  # 347.9
    """
    return _broadcast(_Listening.once, songs, plays, plays_per_day)


def _broadcast(
    answer: Callable[["_Listening"], Discrete],
    songs: ArrayLike,
    plays: ArrayLike,
    per_day: ArrayLike | None,
) -> Discrete | DiscreteArray:
    arrays = broadcast(
        songs=whole_numbers("songs", songs, least=1, most=MOST_SONGS),
        plays=whole_numbers("plays", plays),
        plays_per_day=whole_numbers("plays_per_day", 1 if per_day is None else per_day, least=1),
    )
    return for_each(lambda n, total, day: answer(_Listening(n, total, min(day, n))), *arrays)


@dataclass(frozen=True)
class _Listening:
    songs: int
    plays: int
    per_day: int

    def unheard(self) -> Discrete:
        def stepped() -> Law:
            joint = run_days((self.songs, 0), self._days(), self._heard, lambda *_: 0)
            return joint.law_of(lambda unheard, _: unheard)

        def law() -> Law:
            steps = self.plays // self.per_day * min(self.per_day, 20 * self.per_day**0.5)
            if steps * (self._width(self._unheard_moments) + 10_000) < _QUICK:
                return stepped()
            # The count is a sum of independent trials, so its characteristic function only falls.
            found = _invert(self._unheard_moments(_ORDER))
            return stepped() if found is None else found.law

        return Discrete(law, lambda: _mean_and_variance(self._unheard_moments))

    def once(self) -> Discrete:
        if self.plays <= 2 * self.per_day:  # no song can play three times
            return self.unheard().mapped(2 * self.songs - self.plays, -2)

        def stepped() -> Law:
            # The second count is of the songs heard at most once.
            start, days = (self.songs, self.songs), self._days()
            joint = run_days(start, days, self._heard, lambda unheard, rare: rare - unheard)
            return joint.law_of(lambda unheard, rare: rare - unheard)

        def law() -> Law:
            # The chain is at its widest after about as many plays as there are songs.
            widest = _Listening(self.songs, min(self.plays, self.songs), 1)
            width = widest._width(widest._unheard_moments)
            work = self.plays * (width * (width + self.per_day) + 10_000)
            found = None if work < _QUICK else _invert(self._once_moments(_ORDER))
            if found is None:
                return stepped()
            # A repeat takes away two, so odd and even counts differ until third plays mix them.
            if found.complete or self._played_thrice() > 20:
                return found.law
            return stepped() if work < _AFFORDABLE else found.law._replace(method="approximation")

        return Discrete(law, lambda: _mean_and_variance(self._once_moments))

    def _heard(self, unheard: np.ndarray) -> np.ndarray:
        return self.songs - unheard

    def _played_thrice(self) -> float:
        """About how many songs play three times or more."""
        days = -(-self.plays // self.per_day)
        chance = self.plays / days / self.songs
        fewer = sum(math.comb(days, k) * chance**k * (1 - chance) ** (days - k) for k in range(3))
        return self.songs * (1 - fewer)

    def _days(self) -> Iterator[int]:
        full, rest = divmod(self.plays, self.per_day)
        return chain(repeat(self.per_day, full), [rest])

    def _width(self, moments: Callable[[int], list[Decimal]]) -> float:
        return min(self.songs, 20 * math.sqrt(max(0.0, _mean_and_variance(moments)[1])) + 10)

    def _unheard_moments(self, order: int) -> list[Decimal]:
        """Factorial moments: the ordered ways to choose j songs, times the chance none plays."""
        full, rest = divmod(self.plays, self.per_day)
        with _precise(order):
            return [
                math.perm(self.songs, j)
                * (self._chance(0, j, self.per_day) ** full if full else 1)
                * self._chance(0, j, rest)
                for j in range(order + 1)
            ]

    def _once_moments(self, order: int) -> list[Decimal]:
        """Likewise, with the chance that the j songs are dealt out over the days, each once."""
        full, rest = divmod(self.plays, self.per_day)

        def day(j: int, plays: int) -> list[Decimal]:
            return [self._chance(i, j, plays) / math.factorial(i) for i in range(min(j, plays) + 1)]

        def moment(j: int) -> Decimal:
            full_days = _polynomial_power(day(j, self.per_day), full, j)
            dealt = sum((a * full_days[j - i] for i, a in enumerate(day(j, rest))), Decimal(0))
            return math.perm(self.songs, j) * math.factorial(j) * dealt

        with _precise(order):
            return [moment(j) for j in range(order + 1)]

    def _chance(self, played: int, chosen: int, plays: int) -> Decimal:
        """That of `chosen` songs, a particular `played` are in a day's plays and the rest not."""
        ways = math.perm(plays, played) * math.perm(self.songs - plays, chosen - played)
        return Decimal(ways) / (math.perm(self.songs, chosen) or 1)


def _mean_and_variance(moments: Callable[[int], list[Decimal]]) -> tuple[float, float]:
    _, first, second = moments(2)
    with _precise(2):
        return float(first), float(second + first - first**2)


# The law of a count from its factorial moments, for playlists too large to step through. The
# moments have closed forms. Turning them into cumulants cancels hundreds of digits, so that is done
# in decimal arithmetic. The cumulants are the series of the log of the characteristic function, and
# an FFT inverts that.


_ORDER = 40
_VANISHED = -37.0  # the log of a characteristic function too small to matter


class _Inversion(NamedTuple):
    law: Law
    complete: bool  # false if it rests on the function staying negligible once it has vanished


def _precise(order: int) -> AbstractContextManager[Context]:
    """A context with enough digits for moments of a million songs up to `order`."""
    return localcontext(Context(prec=40 + 7 * order, Emax=MAX_EMAX, Emin=MIN_EMIN))


def _invert(factorial_moments: list[Decimal]) -> _Inversion | None:
    """From the moments of order 0 to _ORDER. None if the series does not converge far enough."""
    with _precise(_ORDER):
        cumulants = _cumulants(factorial_moments)
        terms = np.array([float(value / math.factorial(j)) for j, value in enumerate(cumulants)])
    mean, sd = terms[1], math.sqrt(max(0.0, 2 * terms[2]))
    low = max(0, int(mean - 12 * sd - 30))
    size = 2 ** math.ceil(math.log2(24 * sd + 64))
    angle = 2 * np.pi * np.arange(size // 2 + 1) / size
    terms[1] -= low
    logs = np.polynomial.polynomial.polyval(1j * angle, terms)
    (vanished,) = (logs.real < _VANISHED).nonzero()
    used = vanished[0] if len(vanished) else len(angle)
    last_terms = np.abs(terms[-4:]) @ angle[:used] ** np.arange(_ORDER - 3, _ORDER + 1)[:, None]
    if (logs.real[:used] > 1e-9).any() or last_terms.max() > 1:
        return None
    if (last_terms * np.exp(logs.real[:used])).max() > 1e-12:
        return None
    chances = np.fft.irfft(np.exp(logs[:used]).conj(), size)
    chances[chances < 1e-13 * chances.max()] = 0.0  # rounding noise
    return _Inversion(Law.starting_at(low, chances), complete=not len(vanished))


def _polynomial_power(polynomial: list[Decimal], exponent: int, degree: int) -> list[Decimal]:
    """The coefficients up to `degree`, by Miller's recurrence: one pass for any exponent."""
    found = [Decimal(0)] * (degree + 1)
    if not any(polynomial):
        return found
    zeros = next(k for k, a in enumerate(polynomial) if a)
    first, *others = polynomial[zeros:]
    low = zeros * exponent
    for m in range(min(degree - low, len(others) * exponent) + 1):
        terms = (
            (k * (exponent + 1) - m) * a * found[low + m - k] for k, a in enumerate(others[:m], 1)
        )
        found[low + m] = sum(terms) / (m * first) if m else first**exponent
    return found


def _cumulants(factorial_moments: list[Decimal]) -> list[Decimal]:
    stirling, raw, cumulants = [1], [Decimal(1)], [Decimal(0)]
    for n in range(1, len(factorial_moments)):
        stirling = [
            k * a + b for k, (a, b) in enumerate(zip([*stirling, 0], [0, *stirling], strict=True))
        ]
        raw.append(
            sum((s * m for s, m in zip(stirling, factorial_moments, strict=False)), Decimal(0))
        )
        lower = sum(math.comb(n - 1, k - 1) * cumulants[k] * raw[n - k] for k in range(1, n))
        cumulants.append(raw[n] - lower)
    return cumulants
