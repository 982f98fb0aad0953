"""Claims: a 1M-row CSV is fitted, scored and reported in 2x the bare fit, reading and writing; and
50M events take bounded memory."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import in_fresh_process, peak_mib, show, timed

USERS, EVENTS = 1_000_000, (5_000_000, 50_000_000)

_BARE = """
import duckdb, jaxbayes as jb
users = duckdb.read_csv("users.csv").to_arrow_table()
jb.engagement.fit(users, columns=["spend", "logins", "features", "minutes"])
like_scores = "id, spend / 3, spend / 7, logins / 7, features / 7, minutes / 7"
duckdb.from_arrow(users).select(like_scores).write_csv("bare.csv")
"""
_WHOLE = "-m jaxbayes engagement fit users.csv --id id --scores scores.csv --report page.html"


def run(repeats: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(_write_users, Path(folder, "users.csv"))
        rows = [_compare(folder, repeats, cached) for cached in (False, True)]
        logs = []
        for events in EVENTS:
            _write_events(path := Path(folder, "events.parquet"), events)
            logs.append({"events": events, "users": events // 25} | in_fresh_process(_events, path))
    return show(f"A CSV file of {USERS:,} users, from process start", rows) + show(
        "Event logs", logs
    )


def _compare(folder: str, repeats: int, cached: bool) -> dict[str, Any]:
    def seconds(arguments: list[str], turn: int) -> float:
        cache = Path(folder, f"cache{len(arguments)}-{0 if cached else turn}")
        settings = {
            "JAX_COMPILATION_CACHE_DIR": str(cache),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command, env = [sys.executable, *arguments], os.environ | settings
        return timed(
            lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
        )[0]

    turns = [
        [seconds(job, turn) for job in (["-c", _BARE], _WHOLE.split())] for turn in range(repeats)
    ]
    bare, whole = np.median(turns, axis=0)
    return {
        "compile cache": "warm" if cached else "empty",
        "read, fit and write s": bare,
        "fit, score and report s": whole,
        "ratio": whole / bare,
        "page KB": Path(folder, "page.html").stat().st_size / 1000,
    }


def _write_users(path: Path) -> None:
    from jaxbayes.engagement import simulate

    simulate(users=USERS).round(5).rename_axis("id").to_csv(path)


def _write_events(path: Path, events: int) -> None:
    rng = np.random.default_rng(0)
    rates = rng.lognormal(size=events // 25)

    def part() -> pa.Table:
        user = np.repeat(np.arange(len(rates)), rng.poisson(rates * 1e6 / rates.sum()))
        times = np.datetime64("2024-01-01", "s") + rng.integers(180 * 86_400, size=len(user))
        return pa.table({"user": user, "at": times, "amount": rng.lognormal(size=len(user))})

    with pq.ParquetWriter(path, part().schema) as writer:
        for _ in range(events // 10**6):
            writer.write_table(part())


def _events(path: Path) -> dict[str, Any]:
    from jaxbayes.engagement import fit_events

    fitting, fit = timed(lambda: fit_events(path, user="user", time="at", sums=["amount"]))
    scoring = timed(lambda: sum(map(len, fit.score_chunks(path))))[0]
    return {"fit s": fitting, "score s": scoring, "peak MiB": peak_mib()}
