"""Uneven plays: whether a log of named songs shows them, and what they do to the answers.

If some songs play more often than others, two things change. The last bad songs take longer to
come up. And the songs that seldom play may be bad more often than those heard so far.
"""

from typing import NamedTuple

import numpy as np

from jaxbayes.playlist.combinatorics import log_sequence_chance, log_sum
from jaxbayes.playlist.logs import NamedPlays
from jaxbayes.playlist.options import Prior

_CLEAR_Z = 3.0  # standard errors; a uniform shuffle passes it about once in 500 logs
_CLEAR_RISE = 20.0  # a Bayes factor
_LATEST_SHARES = 0.5 ** np.arange(1, 7)
_FEWEST_LATEST = 8
_LOG_ODDS_OF_A_CHANGE = np.log(0.5)  # at each cut, before the log is seen
_LOG_ODDS_OF_RISING_ON = np.log(0.25)
_LOG_WEIGHTS = np.arange(-12, 7, 0.125)
_SPREADS = np.geomspace(0.15, 3, 24)
_EXPOSURE_STEPS = 40


def plays_are_uneven(plays: NamedPlays, songs: int) -> bool:
    """A score test: do songs that have played more often also come up more often?

    Under a uniform shuffle a day is a simple random sample of the playlist, whatever was removed,
    so the earlier plays of its songs have a known mean and variance.
    """
    song, day, removed = _song_days(plays)
    order = np.argsort(song, kind="stable")
    earlier = np.empty(len(song))
    earlier[order] = np.arange(len(song)) - np.searchsorted(song[order], song[order])

    def each_morning(change: np.ndarray) -> np.ndarray:
        by_day = np.bincount(day, change)
        return by_day.cumsum() - by_day

    size, length = songs - each_morning(removed), np.bincount(day)
    mean = each_morning(np.where(removed, -earlier, 1)) / size
    square = each_morning(np.where(removed, -(earlier**2), 2 * earlier + 1)) / size
    variance = length * (size - length) / np.maximum(size - 1, 1) * (square - mean**2)
    # A few repeats among many songs are far from normal, so one is allowed for free.
    excess = earlier.sum() - length @ mean - 1
    return bool(excess > _CLEAR_Z * np.sqrt(max(variance.sum(), 0.0)))


class Rise(NamedTuple):
    """The hypothesis that songs first heard from some day on, and unheard ones, are worse."""

    latest: np.ndarray  # for each song, whether it is one of them
    log_odds: float  # against one bad share for all songs


def rises(plays: NamedPlays, prior: Prior) -> list[Rise]:
    """For the latest half, quarter, ... of the songs heard, where more of them were bad.

    Only first plays are compared, which every song has had. The share may also have changed at
    any of the earlier cuts, as it does when it rises gradually.
    """
    first = np.unique(plays.song, return_index=True)[1]
    day, bad = plays.day[first], plays.removed[first]
    sizes = (len(day) * _LATEST_SHARES).astype(int)
    cuts = np.unique(np.sort(day)[::-1][sizes[sizes >= _FEWEST_LATEST]])

    def evidence(start: int, end: float) -> float:
        among = bad[(start <= day) & (day < end)]
        return float(log_sequence_chance(among.sum(), (~among).sum(), prior))

    found, before = [], {0: 0.0}  # the log evidence of the days before each cut, with its odds
    for cut in cuts[cuts > 0]:
        ways = [logs + evidence(start, cut) for start, logs in before.items()]
        before[cut], latest = float(log_sum(np.array(ways))) + _LOG_ODDS_OF_A_CHANGE, day >= cut
        if bad[latest].mean() > bad[~latest].mean():
            found.append(Rise(latest, before[cut] + evidence(cut, np.inf) - evidence(0, np.inf)))
    if is_clear(found):  # then it may well go on rising, past anything that has been heard
        total = float(log_sum(np.array([rise.log_odds for rise in found])))
        found.append(Rise(np.zeros(len(day), bool), total + _LOG_ODDS_OF_RISING_ON))
    return found


def is_clear(found: list[Rise]) -> bool:
    return any(rise.log_odds > np.log(_CLEAR_RISE) for rise in found)


class SongWeights(NamedTuple):
    """How the songs in the playlist are spread over a grid of weights."""

    weights: np.ndarray
    songs: np.ndarray  # the expected number at each weight
    bad: np.ndarray  # the share of the bad songs left at each weight

    def days_until(
        self,
        most: np.ndarray,
        bad: np.ndarray,
        plays: int,
        removal: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """For each run, the first day that ends with at most `most` of its `bad` songs left.

        Bad songs go independently, so that day is an order statistic of their waiting times.
        """
        scales = np.geomspace(1e-9, 1e9, 2000)
        played = -np.expm1(-scales[:, None] * self.weights) @ self.songs
        scale = np.exp(np.interp(np.log(plays), np.log(played), np.log(scales)))
        chance = -np.expm1(-scale * self.weights)  # of playing on a day, as the playlist is now
        days = np.append(0, np.geomspace(0.1, 1e13, 3000))
        stays = np.log1p(-np.minimum(removal * chance, 1 - 1e-12))
        gone = -np.expm1(days[:, None] * stays) @ self.bad
        waited = np.interp(rng.beta(bad - most, most + 1), gone, days)
        # Days shorten as the playlist does: only good songs go on taking their plays.
        good_plays = (1 - bad * (chance @ self.bad) / plays).clip(0)
        return np.ceil(waited * good_plays + (bad - most) / (removal * plays)).astype(np.int64)


def fit_weights(plays: NamedPlays, songs: int, share: float, removal: float) -> SongWeights:
    """Fit log-normal weights to how often each song played, counting the songs that never did.

    `share` is the chance that an unheard song is bad.
    """
    song, day, removed = _song_days(plays)
    length, gone = np.bincount(day), np.bincount(day, removed)
    rate = -np.log1p(-length / (songs + 1 - gone.cumsum() + gone))  # of a song with weight 1
    usual, total = rate @ length / length.sum(), rate.sum()
    # A song was exposed to the shuffle until it was removed. Like songs share one row.
    steps, kept = np.full(songs, _EXPOSURE_STEPS), np.ones(songs, int)
    steps[song[removed]] = np.rint(_EXPOSURE_STEPS * rate.cumsum()[day[removed]] / total)
    kept[song[removed]] = 0
    shape = len(length) + 1, _EXPOSURE_STEPS + 1, 2
    rows = np.ravel_multi_index((np.bincount(song, minlength=songs), steps, kept), shape)
    rows, alike = np.unique(rows, return_counts=True)
    count, steps, kept = np.unravel_index(rows, shape)

    weights = np.exp(_LOG_WEIGHTS)
    unplayed = (total * steps / _EXPOSURE_STEPS - usual * count).clip(0)
    logs = count[:, None] * np.log(-np.expm1(-usual * weights)) - unplayed[:, None] * weights
    likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
    # For each spread, centres near the one that gives the weights a mean of 1.
    centres = -(_SPREADS[:, None] ** 2) / 2 + _SPREADS[:, None] * np.linspace(-0.5, 1, 31)
    logs = -(((_LOG_WEIGHTS - centres[..., None]) / _SPREADS[:, None, None]) ** 2) / 2
    priors = np.exp(logs - log_sum(logs)[..., None]).reshape(-1, len(weights))
    best = priors[(alike @ np.log(likelihood @ priors.T + 1e-300)).argmax()]

    posterior = likelihood * best + 1e-300
    posterior /= posterior.sum(axis=1, keepdims=True)
    missed = share * (1 - removal) ** count
    bad = (kept * alike * missed / (missed + 1 - share) + 1e-300) @ posterior
    return SongWeights(weights, (kept * alike) @ posterior, bad / bad.sum())


def _song_days(plays: NamedPlays) -> NamedPlays:
    """A song counts once a day. In a log without days, each play stands for one."""
    if not plays.day.any():
        return plays._replace(day=np.arange(len(plays.song)))
    pairs = plays.day * (plays.song.max() + 1) + plays.song
    if np.diff(np.sort(pairs)).all():
        return plays
    last = np.sort(len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1])
    return NamedPlays(*(part[last] for part in plays))
