"""`bad_left`: how many bad songs remain."""

from typing import Any

import numpy as np

from jaxbayes.checks import fraction
from jaxbayes.errors import InputError
from jaxbayes.playlist.counting import log_sum, occupied
from jaxbayes.playlist.distribution import Discrete, Law
from jaxbayes.playlist.exact import from_counts, from_songs, uneven
from jaxbayes.playlist.exact.logs import Log, NamedPlays, read_log
from jaxbayes.playlist.limits import beta_prior, song_count


class BadLeft(Discrete):
    """The posterior of the number of bad songs still in the playlist."""

    def __init__(
        self,
        songs: int,
        log: Log,
        log_joint: np.ndarray,
        prior: tuple[float, float],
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


def bad_left(
    songs: int, log: Any, *, prior: tuple[float, float] = (1, 1), removal: float | str = 1.0
) -> BadLeft:
    """The distribution of the bad songs left in a playlist that began with `songs`.

    Args:
        log: `(plays, removed)` for each day, so `[(21, 6)]` for one sample; or
            `(day, song, removed)` for each play; or a table or CSV file with those columns.
        prior: a Beta prior on the share of songs that were bad.
        removal: the chance that a bad song is removed when it plays. With song names it is
            estimated if it is "estimate", or if it is higher than the log allows.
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
        log_joint = from_counts.log_joint(songs, history, prior, chance)
        return BadLeft(songs, history, log_joint, prior, chance)
    heard = history.named.heard()
    estimate = estimate or from_songs.is_overstated(chance, heard, prior)
    log_joint, removals, weights = from_songs.infer(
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
    prior: tuple[float, float],
    removal: float,
) -> np.ndarray:
    """Average the posterior with those in which the songs heard last have a share of their own."""

    def chances(songs: int, among: np.ndarray) -> np.ndarray:
        its_prior = prior if among.any() else (1, 1)
        logs = from_songs.infer(songs, plays.heard(among), its_prior, removal).log_joint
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
