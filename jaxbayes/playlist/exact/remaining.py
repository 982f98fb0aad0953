"""`bad_left` and `heard_so_far`: what a log says of the bad songs left and the songs heard."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxbayes.checks import fraction, seed_number
from jaxbayes.errors import InputError
from jaxbayes.playlist.combinatorics import log_sum, occupied
from jaxbayes.playlist.distribution import Discrete, Law
from jaxbayes.playlist.exact import likelihood, uneven
from jaxbayes.playlist.logs import Log, LogLike, NamedPlays, read_log
from jaxbayes.playlist.options import Prior, beta_prior, song_count

if TYPE_CHECKING:
    from jaxbayes.canvas import Panel


class BadLeft(Discrete):
    """The posterior of the number of bad songs still in the playlist."""

    def __init__(
        self,
        songs: int,
        log: Log,
        log_joint: np.ndarray,
        prior: Prior,
        removal: float,
        removal_interval: tuple[float, float] | None = None,
        uneven_plays: bool = False,
    ) -> None:
        self.log_evidence = float(log_sum(log_joint))
        super().__init__(lambda: Law.starting_at(0, np.exp(log_joint - self.log_evidence)))
        self.log, self.log_joint, self.prior = log, log_joint, prior
        self.removed = log.total_removed
        self.songs_left = songs - self.removed
        self.unheard = None if log.named is None else songs - log.named.heard().songs
        self.removal, self.removal_interval = removal, removal_interval
        self.uneven_plays = uneven_plays

    @property
    def assumptions(self) -> str:
        """What the answer takes for granted, because the log cannot show it."""
        log, parts = self.log, []
        if log.named is None and len(log.days) > 1:
            parts.append("the playlist is shuffled afresh each day")
        elif log.named is None and log.plays.any():
            parts.append(f"the {log.plays.sum():,} plays were all of different songs")
        if log.named is None:
            parts.append("every song is as likely to play as any other")
        else:
            like = "those heard most recently" if self.uneven_plays else "those heard"
            parts.append(f"unheard songs are bad as often as {like}")
        if self.removal == 1:
            parts.append("you remove every bad song the first time it plays")
        elif self.removal_interval is None:
            parts.append(f"you remove a bad song on {100 * self.removal:g}% of its plays")
        *others, last = parts
        text = f"This assumes that {', that '.join(others)}{', and that ' * bool(others)}{last}."
        if log.named is None:
            text += (
                " Counts cannot show whether that is so. If some songs seldom play or some bad "
                "ones slip by, more are left: a log that names the songs allows for both."
            )
        return text

    def __str__(self) -> str:
        return f"{self.finding}\n{self.assumptions}"

    @property
    def finding(self) -> str:
        text = (
            f"Bad songs left among {self.songs_left:,}, after {self.removed:,} removed: {self!r}."
        )
        if self.removal_interval is not None:
            low, high = self.removal_interval
            text += (
                f"\nFrom the log, a bad song is removed on {self.removal:.0%} of its plays "
                f"(95% interval {low:.0%} to {high:.0%}). Plays of songs removed only later: "
                f"{self.log.spared:,}."
            )
        if self.uneven_plays:
            text += (
                "\nThe log shows that some songs play more often than others, which is allowed for."
            )
        return text

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        songs, bad = self.songs_left + self.removed, self.mapped(self.removed, 1)
        last = min(songs, max(10, 2 * int(bad.ppf(0.9995))))
        edges = np.append(np.arange(0, last + 1, 1 + last // 400), last + 1)
        mean, low, high = np.array(plots.band(bad)) / songs
        caption = f"After the log: {mean:.1%} (95% interval {low:.1%} to {high:.1%})."
        words = "The share that was bad", "Share of the songs at the start", caption
        share = plots.prior_and_posterior(
            edges / (songs + 1), bad.cdf(edges - 1), self.prior, *words
        )

        named = self.unheard is not None and self.removal == 1
        pool = (self.unheard or 0) if named else self.songs_left
        clean = plots.curve_points(min(pool, int(np.clip(3 * self.log.plays.sum(), 300, 2000))))
        bands = np.transpose([*map(plots.band, self._after_clean_songs(clean, pool))])
        caption = (
            f"The bad songs left, if so many more {'unheard' if named else 'different'} songs play "
            "and none is removed."
        )
        ahead = plots.fan(
            "Belief as clean songs play", "Further clean songs", clean, bands, caption
        )
        return [share, plots.chances(self, "Bad songs left"), ahead]

    def _after_clean_songs(self, counts: np.ndarray, pool: int) -> Iterator[Discrete]:
        """Bayes' rule for so many more different songs of the pool, none of them removed."""
        bad = np.arange(min(pool + 1, len(self.log_joint)))
        if len(bad) > 1000:  # clean songs move the posterior towards 0, so the grid is finest there
            grid = np.geomspace(1, len(bad), 700).astype(int) - 1
            bad = np.union1d(grid, self.ppf(np.linspace(0.001, 0.999, 300)))
        log_prior = self.log_joint[bad] + np.log(np.gradient(bad) if len(bad) > 1 else 1)
        for plays in counts.tolist():
            logs = log_prior + log_sum(
                likelihood.unnoticed(bad, pool - bad, plays, self.removal)[1]
            )
            yield Discrete.of(Law(bad, np.exp(logs - log_sum(logs))))


def bad_left(
    songs: int, log: LogLike, *, prior: Prior = (1, 1), removal: float | str = 1.0
) -> BadLeft:
    """The distribution of the bad songs left in a playlist that began with `songs`.

    Args:
        songs: the size of the playlist before any removal.
        log: `(plays, removed)` for each day, so `[(21, 6)]` for one sample; or
            `(day, song, removed)` for each play; or a table or CSV file with those columns.
        prior: a Beta prior on the share of songs that were bad.
        removal: the chance that a bad song is removed when it plays. With song names it is
            estimated if it is "estimate", or if it is higher than the log allows.

    Returns:
        The posterior. Printing it also says what it assumes.

    Example:
        bad_left(960, [(21, 6)]).interval(0.95)  # 128 to 474
    """
    songs, prior = song_count(songs), beta_prior(prior)
    estimate = isinstance(removal, str) and removal == "estimate"
    chance = 1.0 if estimate else fraction("removal", removal, ends=True)
    history = read_log(log, songs)
    if chance == 0 and history.total_removed:
        day = history.days[int(history.removed.nonzero()[0][0])]
        raise InputError(f"Day {day} of the log has a removal, but removal is 0. Raise it.")
    if history.named is None:
        if estimate:
            raise InputError("removal cannot be estimated from counts. Name the songs in the log.")
        log_joint = likelihood.from_counts(songs, history, prior, chance)
        return BadLeft(songs, history, log_joint, prior, chance)
    heard = history.named.heard()
    estimate = estimate or likelihood.is_overstated(chance, heard, prior)
    log_joint, removals, weights = likelihood.from_songs(
        songs, heard, prior, None if estimate else chance
    )
    interval = None
    if estimate:
        from scipy.special import betaincinv

        chance = float(weights @ removals)
        # The interval is that of the Beta distribution with the posterior's mean and variance.
        size = chance * (1 - chance) / (weights @ (removals - chance) ** 2) - 1
        low, high = betaincinv(chance * size, (1 - chance) * size, [0.025, 0.975])
        interval = float(low), float(high)
    rises = uneven.rises(history.named, prior)
    is_uneven = uneven.is_clear(rises) or uneven.plays_are_uneven(history.named, songs)
    if is_uneven and rises and songs > heard.songs:
        log_joint = _averaged(log_joint, rises, history.named, songs, prior, chance)
    return BadLeft(songs, history, log_joint, prior, chance, interval, is_uneven)


def _averaged(
    log_joint: np.ndarray,
    rises: list[uneven.Rise],
    plays: NamedPlays,
    songs: int,
    prior: Prior,
    removal: float,
) -> np.ndarray:
    """Average the posterior with those in which the songs heard last have a share of their own."""

    def chances(songs: int, among: np.ndarray) -> np.ndarray:
        its_prior = prior if among.any() else (1, 1)
        logs = likelihood.from_songs(songs, plays.heard(among), its_prior, removal).log_joint
        found = np.exp(logs - log_sum(logs))
        return found[: occupied(found).stop]

    log_odds = np.array([0, *(rise.log_odds for rise in rises)])
    log_weights, evidence = log_odds - log_sum(log_odds), log_sum(log_joint)
    mixed = np.zeros(songs + 1)
    for (latest, _), weight in zip(rises, np.exp(log_weights[1:]), strict=True):
        if weight > 1e-4:
            early = int((~latest).sum())
            left = np.convolve(chances(early, ~latest), chances(songs - early, latest))
            mixed[: len(left)] += weight * left
    size = max(len(log_joint), occupied(mixed).stop)
    plain = np.pad(log_joint, (0, size - len(log_joint)), constant_values=-np.inf)
    with np.errstate(divide="ignore"):
        return np.logaddexp(plain + log_weights[0], np.log(mixed[:size]) + evidence)


def heard_so_far(
    songs: int,
    log: LogLike,
    *,
    prior: Prior = (1, 1),
    removal: float | str = 1.0,
    seed: int = 0,
) -> Discrete:
    """The distribution of the songs heard, removed ones included. Arguments are as in `bad_left`.

    A log that names songs gives the number itself. Daily counts give it by simulation.

    Example:
        heard_so_far(960, [(40, 12), (40, 10)]).interval(0.95)
    """
    left = bad_left(songs, log, prior=prior, removal=removal)
    songs, unheard = left.songs_left + left.removed, left.unheard
    rng = np.random.default_rng(seed_number(seed))
    if unheard is not None:
        return Discrete(lambda: Law.starting_at(songs - unheard, np.ones(1)))
    return Discrete(lambda: Law.from_runs(songs - _unheard_draws(left, rng)))


def _unheard_draws(left: BadLeft, rng: np.random.Generator) -> np.ndarray:
    """Draw the number of bad songs, then replay each day given what the log says of it."""
    log = left.log
    budget = 2_000_000 if left.removal == 1 else 400_000
    runs = int(np.clip(budget // max(1, len(log.days)), 1000, 20_000))
    bad = left.removed + left.ppf((np.arange(runs) + 0.5) / runs)
    good = left.songs_left + left.removed - bad
    unheard_bad, unheard_good = bad.copy(), good.copy()
    for plays, removed in zip(log.plays, log.removed, strict=True):
        missed = np.zeros(runs, np.int64)
        if left.removal < 1:
            _, first, same = np.unique(bad, return_index=True, return_inverse=True)
            counts, logs = likelihood.unnoticed(
                bad[first] - removed, good[first], plays - removed, left.removal
            )
            below = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)[same]
            missed = counts[same, (below < rng.random((runs, 1)) * below[:, -1:]).sum(axis=1)]
        unheard_bad -= rng.hypergeometric(unheard_bad, bad - unheard_bad, removed + missed)
        unheard_good -= rng.hypergeometric(
            unheard_good, good - unheard_good, plays - removed - missed
        )
        bad = bad - removed
    return unheard_bad + unheard_good
