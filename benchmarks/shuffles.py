"""Claims: uniform shuffles are at least 5x NumPy and Numba, and the others level with Numba."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import show, time_side_by_side
from benchmarks.playlist_peers import DAYS, contenders

RUNS = {
    "uniform": 1_000_000,
    "3 weights": 200_000,
    "960 weights": 100_000,
    "artists": 100_000,
    "fewer repeats": 200_000,
}


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for shuffle, runs in RUNS.items():
        timings = time_side_by_side(contenders(shuffle), partial(_same, runs), repeats)
        ours = timings[0]
        for timing in timings:
            (mean, se), (our_mean, our_se) = (t.result[..., :2].T for t in (timing, ours))
            if (np.abs(mean - our_mean) > 5 * np.hypot(se, our_se)).any():
                raise SystemExit(f"{timing.name} disagrees on the shuffle {shuffle}")
            warm = timing.warm or timing.cold
            rows.append(
                {
                    "shuffle": shuffle,
                    "runs": runs,
                    "simulator": timing.name,
                    "cold s": timing.cold,
                    "warm s": warm,
                    "million listener-days/s": runs * DAYS / warm / 1e6,
                    "peak MiB": timing.peak_mib,
                    "our lead, cold": timing.cold / ours.cold,
                    "our lead, warm": warm / (ours.warm or ours.cold),
                }
            )
    return show("Playlist simulation, with summaries for each day", rows)


def _same(runs: int, _seed: int) -> int:
    return runs
