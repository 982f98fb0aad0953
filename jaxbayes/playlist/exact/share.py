"""The share of bad songs, treating the songs played as a sample from an endless playlist."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxbayes.checks import fraction, one_of
from jaxbayes.errors import InputError
from jaxbayes.playlist.combinatorics import log_beta_binomial
from jaxbayes.playlist.display import Displayed
from jaxbayes.playlist.options import (
    MOST_PLAYS,
    Goal,
    Prior,
    beta_prior,
    broadcast,
    song_count,
    whole_numbers,
)

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

    from jaxbayes.canvas import Panel


class CleanRun(int):
    """A number of clean songs. `probability` is how sure the goal is after them."""

    probability: float

    def __repr__(self) -> str:
        return f"{int(self)} (the goal is then met with probability {self.probability:.3g})"

    def __str__(self) -> str:
        return str(int(self))


@dataclass(eq=False)
class _ShownShare(Displayed):
    """What `plot` and `report` show of SciPy's distribution."""

    law: rv_frozen
    prior: Prior

    def __str__(self) -> str:
        mean, (low, high) = self.law.mean(), self.law.interval(0.95)
        return f"Bad share: {100 * mean:.3g}% (95% interval {100 * low:.3g}% to {100 * high:.3g}%)."

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        edges = np.linspace(0, min(1, 2 * self.law.ppf(0.9995)), 400)
        words = "The share of bad songs", "Share", str(self)
        return [plots.prior_and_posterior(edges, self.law.cdf(edges), self.prior, *words)]


def bad_share(played: ArrayLike, bad: ArrayLike, *, prior: Prior = (1, 1)) -> rv_frozen:
    """The Beta posterior of the share of bad songs.

    Args:
        played, bad: the different songs played, and the bad ones among them. They broadcast.
        prior: the bad and good songs of a Beta prior.

    Returns:
        A frozen SciPy distribution. A single one also has `plot` and `report`.

    Example:
        bad_share(played=21, bad=6).interval(0.95)  # 0.139 to 0.502
    """
    from scipy.stats import beta

    a, b = _posterior(played, bad, prior)
    law = beta(a, b)
    if not a.ndim:
        shown = _ShownShare(law, beta_prior(prior))
        vars(law).update(plot=shown.plot, report=shown.report)
    return law


def running_share(
    clean: ArrayLike, *, played: ArrayLike = 0, bad: ArrayLike = 0, prior: Prior = (1, 1)
) -> np.ndarray:
    """The mean of `bad_share` after `clean` more clean songs, which may be an array.

    Example:
        running_share(range(100), prior=(1, 20))  # 1/21, 1/22, ...
    """
    a, b = _posterior(played, bad, prior)
    a, b, clean = broadcast(bad=a, played=b, clean=whole_numbers("clean", clean))
    return a / (a + b + clean)


def clean_run_needed(
    *,
    share: float = 0.01,
    confidence: float = 0.95,
    prior: Prior = (1, 20),
    by: str = "probability",
    songs: int | None = None,
) -> CleanRun:
    """How many different songs must all be clean to show that the bad share is below `share`.

    Args:
        prior: the bad and good songs of a Beta prior.
        by: "probability" makes that as sure as `confidence`. "mean" only brings the posterior
            mean below `share`, which is far less sure: see the result's `probability`.
        songs: the size of a finite playlist, played without repeats. `share=0` then means that
            no bad song is left.

    Returns:
        An int, whose `probability` is how sure the goal then is.

    Example:
        clean_run_needed(share=0.01, confidence=0.95)  # 279
    """
    one_of("by", by, ("probability", "mean"))
    confidence, (a, b) = fraction("confidence", confidence), beta_prior(prior)
    size = None if songs is None else song_count(songs)
    if share == 0 and (size is None or by == "mean"):
        raise InputError("share is 0, which needs a finite playlist. Give songs=, by probability.")
    goal = Goal.checked(0, fraction("share", share, ends=True) or None)

    def probability(clean: int) -> float:
        if size is None:
            from scipy.special import betainc

            return float(betainc(a, b + clean, share))
        left = np.arange(min(size - clean, int(goal.most_among(size))) + 1)
        return min(1.0, float(np.exp(log_beta_binomial(left, size - clean, (a, b + clean))).sum()))

    def enough(clean: int) -> bool:
        if by == "probability":
            return probability(clean) >= confidence - 1e-11  # an exact tie is enough
        return a / (a + b + clean) * (1 if size is None else 1 - clean / size) < share

    most = MOST_PLAYS if size is None else size
    needed = CleanRun(bisect_left(range(most + 1), True, key=enough))
    if needed > most:
        raise InputError(f"share is {share}, which needs over {most:,} clean songs. Raise it.")
    needed.probability = probability(needed)
    return needed


def _posterior(played: ArrayLike, bad: ArrayLike, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    a, b = beta_prior(prior)
    played, bad = broadcast(played=whole_numbers("played", played), bad=whole_numbers("bad", bad))
    if (over := bad > played).any():
        raise InputError(
            f"bad is {bad[over][0]}, but only {played[over][0]} songs were played. Check both."
        )
    return a + bad, b + played - bad
