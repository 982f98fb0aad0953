"""Days until a goal is met, simulated in NumPy in a time that does not grow with the playlist."""

import numpy as np

_LONGEST_LEAP = 0.05  # as a share of the time that a bad song typically survives


def days_until(
    most: np.ndarray,
    bad: np.ndarray,
    good: np.ndarray,
    plays: int,
    removal: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each run, the first day that ends with at most `most` bad songs left.

    Where one day changes little, several are taken at once, with each bad song surviving
    independently at the rate of the leap's middle.
    """
    days = np.zeros(len(bad), np.int64)
    (active,) = (bad > most).nonzero()
    most, bad, good = most[active], bad[active], good[active]
    while len(active):
        size = good + bad
        leap = np.maximum(1, _LONGEST_LEAP * size / (plays * removal)).astype(np.int64)
        single = leap == 1
        exposed, chance = bad.copy(), np.full(len(bad), removal)
        exposed[single] = rng.hypergeometric(
            bad[single], good[single], np.minimum(plays, size[single])
        )
        middle = size - (bad - 1) * _LONGEST_LEAP / 2
        rate = removal * np.minimum(1, plays / middle[~single])
        chance[~single] = -np.expm1(leap[~single] * np.log1p(-rate))
        removed, needed = rng.binomial(exposed, chance), bad - most
        done = removed >= needed
        within = rng.beta(needed[done], removed[done] - needed[done] + 1)
        leap[done] = np.ceil(leap[done] * within)
        days[active] += leap
        active, most, bad, good = (part[~done] for part in (active, most, bad - removed, good))
    return days
