"""Whether draws can be trusted: R-hat, effective sample sizes, divergences, and a verdict.

The measures are those of Vehtari and others (2021). ArviZ gives the same numbers one scalar at a
time, which takes longer than sampling them does.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from jaxbayes.threads import map_on_cores

MOST_RHAT = 1.01
LEAST_ESS = 400
MEASURES = ("mcse", "ess_bulk", "ess_tail", "rhat")
_FAILED = (math.inf, 0.0, 0.0, math.inf)
_FEWEST_DRAWS = 8
_FIRST_LAGS = 14
_VALUES_AT_ONCE = 32_768


@dataclass(frozen=True)
class Diagnostics:
    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float
    divergences: int
    worst: str  # the value with the highest R-hat
    interrupted: bool
    faults: tuple[str, ...] = ()  # what is known to be wrong, though the draws may not show it

    @property
    def ok(self) -> bool:
        return not self._problems()

    @property
    def verdict(self) -> str:
        if problems := self._problems():
            return f"NOT CONVERGED: do not rely on these draws. {' '.join(problems)}"
        return (
            f"Converged: R-hat at most {self.max_rhat:.3f}, at least "
            f"{self._least_ess:,.0f} effective draws, no divergences."
        )

    def __str__(self) -> str:
        return self.verdict

    def mixes_slowly(self, chains: int, draws: int) -> bool:
        """Allowing for a run so short that it misses the usual limits however well it mixes."""
        ess = self._least_ess
        return self.max_rhat > max(MOST_RHAT, 1 + 5 / draws) or ess < min(
            LEAST_ESS, chains * draws / 10
        )

    @property
    def _least_ess(self) -> float:
        return min(self.min_ess_bulk, self.min_ess_tail)

    def _problems(self) -> list[str]:
        ess = self._least_ess
        problems = list(self.faults)
        if self.faults and not ess:  # no draws were made
            return problems
        if self.interrupted:
            problems.append("The run was interrupted; these are the draws so far.")
        if self.divergences:
            problems.append(
                f"{self.divergences:,} draws diverged: the posterior has a funnel or a hard edge. "
                "Declare any bounds, write a hierarchy in non-centred form, or tighten the priors."
            )
        if self.max_rhat > MOST_RHAT:
            problems.append(
                f"The chains disagree about {self.worst} (R-hat {self.max_rhat:.3f}, above "
                f"{MOST_RHAT}): take more draws, and check that the data and priors determine it."
            )
        if ess < LEAST_ESS:
            problems.append(
                f"There are only {ess:,.0f} effective draws, and {LEAST_ESS} are needed: "
                "take more draws."
            )
        return problems


def diagnose(
    names: list[str],
    table: np.ndarray,
    divergences: int,
    interrupted: bool,
    faults: tuple[str, ...],
) -> Diagnostics:
    if np.isnan(table).all():  # nothing moved at all
        return Diagnostics(math.inf, 0.0, 0.0, divergences, names[0], interrupted, faults)
    _, bulk, tail, rhat = table.T
    worst = int(np.nanargmax(rhat))
    least = float(np.nanmin(bulk)), float(np.nanmin(tail))
    return Diagnostics(float(rhat[worst]), *least, divergences, names[worst], interrupted, faults)


def measure(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """MEASURES for each scalar of (chain, draw, ...), as (scalar, measure). NaN for a constant."""
    parts = [np.moveaxis(v.reshape(*v.shape[:2], -1), -1, 0) for v in draws.values()]
    scalars = np.concatenate(parts, dtype=float)
    table = np.full((len(scalars), len(MEASURES)), np.nan)
    with np.errstate(all="ignore"):
        spread = np.ptp(scalars, axis=(1, 2))
    broken = ~np.isfinite(spread) | (scalars.shape[2] < _FEWEST_DRAWS)
    table[broken] = _FAILED

    def fill(rows: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            found = _measures(scalars[rows], spread[rows, None])
        table[rows] = np.where(np.isnan(found), _FAILED, found)

    (moving,), step = np.nonzero(~broken & (spread > 0)), 1 + _VALUES_AT_ONCE // scalars[0].size
    map_on_cores(fill, (moving[start : start + step] for start in range(0, len(moving), step)))
    return dict(zip(draws, np.split(table, np.cumsum([*map(len, parts)])[:-1]), strict=True))


def _measures(draws: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """From (scalar, chain, draw). Squares are taken in units of `spread`, to keep them finite."""
    half, (scalars, chains) = draws.shape[2] // 2, draws.shape[:2]
    halves = np.stack([draws[..., :half], draws[..., -half:]], axis=2).reshape(scalars, -1)
    count = halves.shape[1]
    rows = count * np.arange(scalars)[:, None]
    order = halves.argsort(axis=1) + rows
    ordered = halves.take(order)
    # No draw lies between a quantile and the draw below it.
    tails = [halves <= ordered[:, [int(share * (count - 1))]] for share in (0.05, 0.95)]
    # Outwards from the median, the distances are two sorted runs, which a stable sort merges.
    outwards = np.r_[count // 2 - 1 : -1 : -1, count // 2 : count]
    median = ordered[:, count // 2 - 1 : count // 2 + 1].mean(axis=1, keepdims=True)
    distances = np.abs(ordered.take(outwards, axis=1) - median)
    nearest = distances.argsort(axis=1, kind="stable") + rows
    folded = _normal_scores(distances.take(nearest), order.take(outwards, axis=1).take(nearest))
    series = np.stack([(halves - median) / spread, _normal_scores(ordered, order), *tails, folded])
    series = series.reshape(-1, scalars, 2 * chains, half)
    means = series.mean(axis=-1)
    series -= means[..., None]
    within, between = np.vecdot(series, series).mean(axis=-1) / half, means.var(axis=-1, ddof=1)
    rhat = np.sqrt((between / within + 1) * (half - 1) / half)
    mean, bulk, *tail = _ess(series[:4], between[:4])
    sd = spread[:, 0] * np.sqrt((within[0] + between[0] * (1 - 0.5 / chains)) * count / (count - 1))
    return np.column_stack([sd / np.sqrt(mean), bulk, np.minimum(*tail), np.fmax(*rhat[[1, 4]])])


def _normal_scores(ordered: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Of sorted rows, put back in their `places`. Ties share their mean rank."""
    count, scores = ordered.shape[1], np.empty(ordered.size)
    starts = np.ones(ordered.size + 1, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts[:-1].reshape(ordered.shape)[:, 1:])
    (edges,) = starts.nonzero()
    by_row = np.tile(_by_twice_the_rank(count), len(ordered))
    scores[places.ravel()] = by_row.take(edges[:-1] + edges[1:]).repeat(edges[1:] - edges[:-1])
    return scores.reshape(ordered.shape)


@lru_cache(maxsize=4)
def _by_twice_the_rank(count: int) -> np.ndarray:
    return ndtri(((np.arange(2 * count) + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _ess(centred: np.ndarray, between: np.ndarray) -> np.ndarray:
    """From (..., chain, draw), and the variance of the chains' means. A few lags usually do."""
    chains, length = centred.shape[-2:]
    lags = (length - 1) // 2 * 2
    products = [
        np.vecdot(centred[..., lag:], centred[..., : length - lag])
        for lag in range(min(lags, _FIRST_LAGS))
    ]
    time, cut_short = _correlation_time(np.stack(products, -1).mean(axis=-2), between, length)
    if lags > _FIRST_LAGS and cut_short.any():
        spectrum = np.fft.rfft(centred[cut_short], size := 1 << (2 * length - 1).bit_length())
        power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
        sums = np.fft.irfft(power, size)[..., :lags]
        time[cut_short] = _correlation_time(sums, between[cut_short], length)[0]
    return chains * length / np.maximum(time, 1 / math.log10(chains * length))


def _correlation_time(
    sums: np.ndarray, between: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Autocorrelations are added in pairs, made non-increasing, until a pair is not positive.

    Also returns whether the lags ran out first.
    """
    total = sums[..., :1] / length + between[..., None]
    correlation = 1 - (sums[..., :1] / (length - 1) - sums / length) / total
    correlation[..., 0] = 1.0
    pairs = correlation[..., ::2] + correlation[..., 1::2]
    counted = np.logical_and.accumulate(pairs > 0, axis=-1)
    cut_short, counted[..., -1] = counted[..., -1].copy(), False
    following = np.take_along_axis(correlation, 2 * counted.sum(axis=-1, keepdims=True), axis=-1)
    time = 2 * (np.minimum.accumulate(pairs, axis=-1) * counted).sum(axis=-1) - 1
    return np.where(total[..., 0] > 0, time + np.maximum(following[..., 0], 0), 1.0), cut_short
