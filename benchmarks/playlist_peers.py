"""The curation process in NumPy, and its shuffles for jaxbayes. Removal is certain.

Every contender takes (runs, seed), and returns the mean, standard error and three quantiles of the
bad songs left and the songs heard, as (day, quantity, statistic).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender, in_fresh_process
from jaxbayes.threads import map_on_cores

Simulator = Callable[[int, int], np.ndarray]

SONGS, BAD, PLAYS, DAYS = 960, 274, 40, 60
WEIGHTS = {"3 weights": np.resize([1.0, 2, 4], SONGS), "960 weights": np.geomspace(1, 10, SONGS)}
ARTISTS, CLUSTERING, ORDERS, RECENT_DAYS = 96, 0.5, 5, 3


def summarise(counts: np.ndarray) -> np.ndarray:
    """From the number of runs with each value, as (day, quantity, value)."""
    values, runs = np.arange(counts.shape[-1]), counts[0, 0].sum()
    mean = counts @ values / runs
    se = np.sqrt(np.maximum(counts @ values**2 / runs - mean**2, 0) / (runs - 1))
    below = counts.cumsum(axis=-1)
    return np.stack([mean, se, *((below < q * runs).sum(axis=-1) for q in (0.025, 0.5, 0.975))], -1)


def load_jaxbayes(shuffle: str) -> Simulator:
    import pandas  # noqa: F401  (imports are timed apart, for every contender)

    import jaxbayes.playlist.process.batches  # noqa: F401
    from jaxbayes import playlist

    kinds: dict[str, Any] = {name: playlist.Weighted(values) for name, values in WEIGHTS.items()}
    kinds["artists"] = playlist.SpreadArtists(ARTISTS, CLUSTERING)
    kinds["fewer repeats"] = playlist.FewerRepeats(ORDERS, RECENT_DAYS)
    setting = {"songs": SONGS, "bad": BAD, "plays_per_day": PLAYS, "days": DAYS}

    def simulate(runs: int, seed: int) -> np.ndarray:
        result = playlist.simulate(
            **setting, runs=runs, shuffle=kinds.get(shuffle, shuffle), seed=seed
        )
        return result.by_day.drop(columns="day").to_numpy().reshape(DAYS, 2, 5)

    return simulate


def load_numpy() -> Simulator:
    def some_runs(runs: int, rng: np.random.Generator) -> np.ndarray:
        good, counts = SONGS - BAD, np.zeros((DAYS, 2, SONGS + 1), np.int64)
        bad, unheard = np.full(runs, BAD), np.full(runs, good)
        for day in range(DAYS):
            removed = rng.hypergeometric(bad, good, PLAYS)
            unheard -= rng.hypergeometric(unheard, good - unheard, PLAYS - removed)
            bad -= removed
            counts[day] = [
                np.bincount(x, minlength=SONGS + 1) for x in (bad, SONGS - bad - unheard)
            ]
        return counts

    def simulate(runs: int, seed: int) -> np.ndarray:
        pieces = np.random.default_rng(seed).spawn(40)
        return summarise(sum(map_on_cores(partial(some_runs, runs // 40), pieces)))

    return simulate


def load_numba(kernel: str, *arguments: Any) -> Simulator:
    from benchmarks import playlist_numba

    return partial(playlist_numba.simulate, getattr(playlist_numba, kernel), arguments)


def contenders(shuffle: str) -> list[Contender]:
    def numba(name: str, kernel: str, *arguments: Any) -> Contender:
        return Contender(f"Numba, {name}", partial(load_numba, kernel, *arguments))

    if shuffle in WEIGHTS:
        table = in_fresh_process(_alias, WEIGHTS[shuffle])  # keeps JAX out of the peers' memory
        peers = [numba("rejection from an alias table", "weighted", *table)]
    elif shuffle == "uniform":
        peers = [Contender("NumPy hypergeometric", load_numpy), numba("counts", "counts")]
        peers.append(numba("counts, with our generator written in", "tuned_counts"))
    else:
        peers = [numba("songs", shuffle.replace(" ", "_"))]
    return [Contender("jaxbayes", partial(load_jaxbayes, shuffle)), *peers]


def _alias(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from jaxbayes.playlist.process.day import alias_table

    limit, other = np.divmod(alias_table(weights, len(weights)).entries, 2**32)
    return limit / 2**32, other.astype(int)
