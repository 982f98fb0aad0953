"""Claims: 10M runs take under 1 GiB, and a 1,000-point sweep runs at half the rate or better."""

from typing import Any

import numpy as np

from benchmarks.harness import in_fresh_process, peak_mib, show, timed
from benchmarks.playlist_peers import BAD, DAYS, PLAYS, SONGS

JOBS = (("simulate", 1, 10_000_000), ("sweep", 1000, 10_000), ("sweep", 1000, 1000))


def run(repeats: int) -> list[dict[str, Any]]:
    rows = [in_fresh_process(_time, *job, repeats) for job in JOBS]
    for row in rows:
        row["share of the single rate"] = (
            row["million listener-days/s"] / rows[0]["million listener-days/s"]
        )
    return show("One setting against a grid, warm", rows)


def _time(call: str, settings: int, runs: int, repeats: int) -> dict[str, Any]:
    from jaxbayes import playlist

    options: dict[str, Any] = {"songs": SONGS, "bad": BAD, "plays_per_day": PLAYS}
    if call == "sweep":  # ten values of each, centred on the single setting
        steps = 2 * np.arange(10) - 9
        options = {
            "songs": SONGS + 40 * steps,
            "bad": BAD + 25 * steps,
            "plays_per_day": PLAYS + 3 * steps,
        }

    def job() -> str:
        return str(getattr(playlist, call)(**options, days=DAYS, runs=runs))

    job()
    seconds = np.median([timed(job)[0] for _ in range(min(repeats, 3))])
    return {
        "call": call,
        "settings": settings,
        "runs each": runs,
        "seconds": seconds,
        "million listener-days/s": settings * runs * DAYS / seconds / 1e6,
        "peak MiB": peak_mib(),
    }
