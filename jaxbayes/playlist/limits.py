"""The playlist family's limits, and the checks of its common arguments."""

from typing import Any

import numpy as np

from jaxbayes.checks import whole_number
from jaxbayes.errors import InputError

MOST_SONGS = 1_000_000  # the simulator packs counts into 20 bits
MOST_DAYS = 36_500
MOST_PLAYS = 10**12


def song_count(songs: Any) -> int:
    return whole_number("songs", songs, least=1, most=MOST_SONGS)


def bad_count(bad: Any, songs: int) -> int:
    count = whole_number("bad", bad, least=0)
    if count > songs:
        raise InputError(f"bad is {count:,}, but there are only {songs:,} songs. Check both.")
    return count


def day_count(days: Any) -> int:
    return whole_number("days", days, least=0, most=MOST_DAYS)


def day_length(plays_per_day: Any, least: int = 1) -> int:
    return whole_number("plays_per_day", plays_per_day, least=least, most=MOST_SONGS)


def whole_numbers(name: str, values: Any, *, least: int = 0, most: int = MOST_PLAYS) -> np.ndarray:
    """An array of any shape. The error names the first value that is wrong."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} is ragged. Give a number or an array of numbers.") from None
    if array.dtype.kind in "iuf":
        wrong = ~((array == np.floor(array)) & (array >= least) & (array <= most))
    else:
        wrong = np.ones(array.shape, bool)
    for value in array[wrong].tolist():
        whole_number(name, value, least=least, most=most)
    return array.astype(np.int64)


def broadcast(**arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    try:
        return np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"The shapes do not broadcast: {shapes}.") from None


def beta_prior(prior: Any) -> tuple[float, float]:
    try:
        bad, good = map(float, prior)
    except (TypeError, ValueError):
        bad = good = np.nan
    if isinstance(prior, str) or not (0 < bad <= 1e9 and 0 < good <= 1e9):
        raise InputError(
            f"prior is {prior!r}. Give two positive numbers, the bad and good songs of a "
            "Beta prior, such as (1, 20)."
        )
    return bad, good
