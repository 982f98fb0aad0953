"""The tables in which a simulated posterior rule looks up each day's factors."""

import math
from typing import Any

import numpy as np

from jaxbayes.engine.arrays import aligned_zeros
from jaxbayes.errors import InputError
from jaxbayes.playlist.counting import log_beta_binomial, log_choose, log_factorial
from jaxbayes.playlist.rules import StopRule

MOST_CELLS = 400_000_000
# For a day that the rule thinks impossible, so that it goes by what is least contradicted.
_IMPOSSIBLE = -1000.0
_BLOCK_CELLS = 2**15  # worked on together, to stay within the cache

Sizes = tuple[int, int, int]  # (plays, removed so far, bad at the start)


def tables(
    rule: StopRule,
    songs: int,
    removal: float,
    used: Sizes,
    shape: Sizes,
    belief: np.ndarray | None = None,
) -> dict[str, Any]:
    """The table of quiet plays has this `shape`, of which only the `used` corner takes memory."""
    if removal == 1:  # then what was removed before makes no difference
        used, shape = (used[0], 1, used[2]), (shape[0], 1, shape[2])
    if math.prod(shape) > MOST_CELLS:
        raise InputError(
            f"The posterior rule would need a table of {math.prod(shape):,} cells "
            f"for {songs:,} songs, and the limit is {MOST_CELLS:,}. Simulate fewer songs or "
            "shorter days; a rule that believes in removal=1 needs far less."
        )
    quiet = aligned_zeros(shape, np.dtype(np.float32))
    corner = quiet[: used[0], : used[1], : used[2]]
    if removal == 1:
        _fill_for_certain_removal(corner[:, 0], songs)
    else:
        _fill_for_chance_removal(corner, songs, 1 - removal)
    bad = np.arange(shape[2])
    possible = bad.clip(max=songs)
    if belief is None:
        belief = log_beta_binomial(np.arange(songs + 1), songs, rule.prior)
    belief = np.pad(belief, (0, songs + 1 - len(belief)), constant_values=-np.inf)
    start = belief[possible] + log_factorial(possible)
    return {
        "start": np.where(bad <= songs, start, -np.inf),
        "quiet": quiet,
        # With `start`, a window on this gives the log of bad! / (bad - removed)!.
        "left": np.append(np.full(shape[2], -np.inf), -log_factorial(bad)),
        "most": rule.goal.most_among(songs - bad).astype(np.int32),
        "confidence": rule.confidence,
    }


def _fill_for_certain_removal(quiet: np.ndarray, songs: int) -> None:
    """The log chance that so many plays are all good."""
    good = songs - np.arange(quiet.shape[1])
    for plays, row in enumerate(quiet):
        np.maximum(log_choose(good, plays) - log_choose(songs, plays), _IMPOSSIBLE, out=row)


def _fill_for_chance_removal(quiet: np.ndarray, songs: int, miss: float) -> None:
    """The log chance that so many plays remove nothing, by conditioning on the first of them.

    After that play the playlist is as if one more song had been removed, so each row comes from
    the next, in place. Rows end where the plays would be more than the songs.
    """
    lengths, rows, _ = quiet.shape
    removed, bad = np.ogrid[: min(rows + lengths, songs + 1), : songs + 1]
    size = (songs - removed).clip(1)
    to_good, to_bad = (bad >= removed) * (songs - bad) / size, miss * (bad - removed).clip(0) / size
    chance, step = np.ones((len(removed), songs + 2)), max(1, _BLOCK_CELLS // songs)
    for plays in range(1, lengths):
        height = len(removed) - plays
        for top in range(0, height, step):
            end = min(height, top + step)
            block, after = np.s_[top:end, top : songs + 1], chance[top + 1 : end + 1, top:]
            found = to_bad[block] * after[:, :-1]
            found += to_good[block] * after[:, 1:]
            chance[block] = found
            with np.errstate(divide="ignore"):
                logs = np.log(found[: max(0, rows - top)])
            np.maximum(logs, _IMPOSSIBLE, out=quiet[plays][block])
