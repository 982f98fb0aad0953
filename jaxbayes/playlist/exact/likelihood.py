"""The chance of a log together with each number of bad songs left, from counts or named songs."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxbayes.errors import InputError
from jaxbayes.playlist.combinatorics import (
    log_beta_binomial,
    log_choose,
    log_hypergeometric,
    log_power,
    log_sequence_chance,
    log_sum,
    smooth_on_range,
)
from jaxbayes.playlist.logs import HeardSongs, Log
from jaxbayes.playlist.options import Prior


def from_counts(songs: int, log: Log, prior: Prior, removal: float) -> np.ndarray:
    """The log chance of the log together with 0, 1, ... bad songs being left.

    A day's likelihood has two factors: the chance that its removals happen, and the chance that
    its other plays, drawn from what is left after them, remove nothing.
    """
    gone, spared = log.removed.cumsum(), log.plays - log.removed
    total = log.total_removed
    most_bad = songs if removal < 1 else songs - _fewest_good(songs, log, gone, spared)
    bad = np.arange(total, most_bad + 1)
    removals = log_choose(bad, total) - log_choose(songs, total) + log_power(removal, total)
    orders = log_choose(log.plays, log.removed).sum()
    if removal == 1:
        quiets = _all_good(songs, bad, gone, spared)
    else:
        quiets = _all_missed(songs, bad, gone, spared, removal)
    return log_beta_binomial(bad, songs, prior) + removals + orders + quiets


def _all_good(songs: int, bad: np.ndarray, gone: np.ndarray, spared: np.ndarray) -> np.ndarray:
    """The second factor, over all days, if removal is certain. Days of one length share a term."""
    lengths = Counter(spared.tolist())

    def ways(bad: np.ndarray) -> np.ndarray:
        by_length = (times * log_choose(songs - bad, plays) for plays, times in lengths.items())
        return sum(by_length, np.zeros(len(bad)))

    return smooth_on_range(ways, bad, len(lengths), 2000) - log_choose(songs - gone, spared).sum()


def _all_missed(
    songs: int, bad: np.ndarray, gone: np.ndarray, spared: np.ndarray, removal: float
) -> np.ndarray:
    """The second factor, over all days, if bad songs can play and stay."""
    days = Counter(zip(gone.tolist(), spared.tolist(), strict=True))

    def chance(bad: np.ndarray) -> np.ndarray:
        by_day = (
            times * log_sum(unnoticed(bad - removed, songs - bad, plays, removal)[1])
            for (removed, plays), times in days.items()
        )
        return sum(by_day, np.zeros(len(bad)))

    terms = sum(_window(plays) + 1 for _, plays in days)
    return smooth_on_range(chance, bad, terms, 2000 if terms < 10_000 else 400)


def unnoticed(
    bad: np.ndarray, good: np.ndarray, plays: int, removal: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each playlist: numbers of bad songs among `plays`, and the log chance of each number
    together with none of them being removed."""
    bad, good, miss = bad[:, None], good[:, None], 1 - removal
    width = _window(plays) if miss else 0
    # The likeliest number x solves (bad - x)(plays - x) miss = x (good - plays + x).
    linear, constant = good - plays + miss * (bad + plays), miss * bad * plays
    root = np.sqrt(linear**2.0 + 4 * removal * constant)
    # Each form of the root is used where it does not cancel.
    likeliest = np.where(
        linear > 0,
        2 * constant / np.maximum(root + linear, 1e-9),
        (root - linear) / max(2 * removal, 1e-9),
    )
    first = (likeliest.astype(np.int64) - width // 2).clip(0, plays - width) if miss else 0 * bad
    played = first + np.arange(width + 1)
    return played, log_hypergeometric(played, bad, good, plays) + log_power(miss, played)


def _window(plays: int) -> int:
    """How far the plausible numbers of bad songs among so many plays can lie apart."""
    return min(plays, int(16 * plays**0.5) + 30)


def _fewest_good(songs: int, log: Log, gone: np.ndarray, spared: np.ndarray) -> int:
    """If every bad song that plays is removed, the songs that a day spared are all good."""
    good = np.maximum.accumulate(spared)
    if (impossible := gone + good > songs).any():
        day = int(impossible.argmax())
        raise InputError(
            f"Day {log.days[day]} of the log is impossible: {gone[day]:,} songs had been removed "
            f"and {good[day]:,} found good, but there are only {songs:,}. Check the log, or give "
            "a removal below 1 if bad songs sometimes survive a play."
        )
    return int(good.max(initial=0))


# The posterior of the bad songs left, from a log that names each song played. The order of play
# says nothing about which songs are bad, so the shuffle drops out. A song kept after k plays is
# good, or is bad and was missed k times.


MOST_KEPT, MOST_KEPT_TO_ESTIMATE = 100_000, 20_000
_REMOVAL_PRIOR = (2, 1)  # mild, but rules out that nearly all songs are bad and hardly any removed
_NODES = 32
_NEGLIGIBLE = 100  # below the largest log term
_FIRST_TRY = 256
_CONTRADICTED = 3.0  # a log likelihood ratio that the true removal passes under once in 100 logs


class SongEvidence(NamedTuple):
    log_joint: np.ndarray  # for 0, 1, ... bad songs left
    removals: np.ndarray  # values of the removal chance, and their posterior weights
    weights: np.ndarray


def from_songs(songs: int, log: HeardSongs, prior: Prior, removal: float | None) -> SongEvidence:
    """A `removal` of None is estimated."""
    removed, kept = log.removed, len(log.kept)
    limit = MOST_KEPT_TO_ESTIMATE if removal is None else MOST_KEPT
    if removal != 1 and kept > limit:
        raise InputError(
            f"The log keeps {kept:,} different songs, and the limit with imperfect removal is "
            f"{limit:,}. Give daily counts and a removal chance instead."
        )
    if removal is None:
        removals, log_weights = _quadrature(log, prior)
    else:
        removals, log_weights = np.array([removal]), np.zeros(1)
    log_weights = log_weights + log_power(removals, removed) + log_power(1 - removals, log.spared)
    doubtful = log.kept[:0] if removal == 1 else log.kept  # the plays of songs that may be bad
    missed = np.arange(len(doubtful) + 1)
    chances = log_sequence_chance(removed + missed, kept - missed, prior)
    ways = _plausible_ways(doubtful, 1 - removals, log_weights, chances)
    heard = ways + chances[: ways.shape[1]]
    weights = np.exp(log_sum(heard) - log_sum(heard.ravel()))

    unheard, mixed, by_missed = songs - removed - kept, log_sum(ways.T), log_sum(heard.T)
    missed = missed[: np.flatnonzero(by_missed > by_missed.max() - _NEGLIGIBLE)[-1] + 1]

    def all_ways(left: np.ndarray) -> np.ndarray:
        pieces = np.array_split(left, 1 + len(left) * len(missed) // 2**20)
        return np.concatenate(
            [
                log_sum(mixed[missed] + log_choose(unheard, piece[:, None] - missed))
                for piece in pieces
            ]
        )

    left = np.arange(unheard + len(missed))
    found = smooth_on_range(all_ways, left, len(missed), max(2000, 5_000_000 // len(missed)))
    chance = log_sequence_chance(removed + left, songs - removed - left, prior)
    return SongEvidence(found + chance, removals, weights)


def _plausible_ways(
    plays: np.ndarray, miss: np.ndarray, log_weights: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """(miss, j): the log of the ways that j kept songs are bad, each weighted by its misses.

    Each j costs a pass over the songs, so it ends once the rest, times `chances`, are negligible.
    """
    odds = np.maximum(miss ** plays[:, None], 1e-150)
    j, mean = np.arange(len(plays) + 1), odds.sum(axis=0) / max(1, len(plays))
    # By Maclaurin's inequality, songs that all had the mean odds would have no fewer ways.
    ceiling = log_choose(len(plays), j) + log_sum(log_weights + log_power(mean, j[:, None]))
    most = min(len(plays), _FIRST_TRY)
    while True:
        ways = log_weights[:, None] + _log_ways(plays, odds, most)
        floor = (ways + chances[: most + 1]).max() - _NEGLIGIBLE
        needed = np.flatnonzero(ceiling + chances >= floor)[-1]
        if needed <= most:
            return ways
        most = min(needed, 4 * most)


def _log_ways(plays: np.ndarray, odds: np.ndarray, most: int) -> np.ndarray:
    """The log coefficients, up to z^most, of the product over songs of 1 + odds z, for each miss.

    Songs are multiplied in as ratios of neighbouring coefficients, which cannot underflow.
    """
    ratios = np.zeros((most, odds.shape[1]))
    if most:
        commonest = plays == np.bincount(plays).argmax()
        count = int(commonest.sum())
        j = np.arange(1, min(count, most) + 1)[:, None]
        ratios[:count] = (count + 1 - j) / j * odds[commonest.argmax()]
        for size, its_odds in enumerate(odds[~commonest], count):
            divisor = 1 + its_odds / ratios[: min(size, most - 1)]
            ratios[: size + 1] += its_odds
            ratios[1 : size + 1] /= divisor
    return np.vstack([np.zeros(odds.shape[1]), np.log(ratios).cumsum(axis=0)]).T


def is_overstated(removal: float, log: HeardSongs, prior: Prior) -> bool:
    """Whether the log shows that bad songs are removed less often than this."""
    if removal == 1 or not log.spared:
        return log.spared > 0
    profile = _profile(np.linspace(0.02, 1, 50) * removal, log, prior)
    return bool(profile.max() - profile[-1] > _CONTRADICTED)


def _profile(removals: np.ndarray, log: HeardSongs, prior: Prior) -> np.ndarray:
    """The log posterior of each removal chance, at the bad share that suits it best."""
    removal, share = removals[:, None], 1 / (1 + np.exp(np.linspace(12, -8, 600)))
    profile = log_power(removal * share, log.removed) + log_power(1 - removal, log.spared)
    profile += log_power(share, prior[0]) + log_power(1 - share, prior[1])
    for plays, songs in zip(*np.unique(log.kept, return_counts=True), strict=True):
        profile += songs * np.log1p(-share * (1 - (1 - removal) ** plays))
    return profile.max(axis=1)


def _quadrature(log: HeardSongs, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes over the plausible removal chances, and log weights with the prior."""
    edges = np.linspace(0, 1, 201)
    profile = _profile((edges[:-1] + edges[1:]) / 2, log, prior)
    (plausible,) = (profile > profile.max() - 20).nonzero()
    low, high = edges[max(0, plausible[0] - 1)], edges[min(200, plausible[-1] + 2)]
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    nodes = low + (high - low) * (nodes + 1) / 2
    a, b = _REMOVAL_PRIOR
    log_prior = np.log(a) + log_power(nodes, a - 1) + log_power(1 - nodes, b - 1)
    return nodes, np.log(weights * (high - low) / 2) + log_prior
