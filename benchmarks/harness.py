"""Runs each contender in a process of its own, so that its first call is truly cold."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_SLOW_SECONDS = 30  # a contender slower than this runs only once


@dataclass(frozen=True)
class Contender:
    """`load` does the imports and returns a function of (data, seed), which is what is timed."""

    name: str
    load: Callable[[], Callable[[Any, int], Any]]


@dataclass(frozen=True)
class Timing:
    name: str
    importing: float
    cold: float
    warm: float | None
    peak_mib: float
    result: Any = field(repr=False)


def time_side_by_side(
    contenders: list[Contender], make_data: Callable[[int], Any], repeats: int
) -> list[Timing]:
    """Contenders take turns, and each is represented by its run with the median cold time."""
    runs: list[list[Timing]] = [[] for _ in contenders]
    for _ in range(repeats):
        for contender, done in zip(contenders, runs, strict=True):
            if not done or done[0].cold < _SLOW_SECONDS:
                done.append(in_fresh_process(_time, contender, make_data))
    return [sorted(done, key=lambda run: run.cold)[len(done) // 2] for done in runs]


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def peak_mib() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def compare_samplers(title: str, timings: list[Timing]) -> list[dict[str, Any]]:
    """Print ESS per second against the first contender's, once the posteriors agree."""
    from arviz_stats.base import array_stats as stats

    ours, rows = timings[0].result, []
    for timing in timings:
        draws = timing.result  # (parameter, chain, draw)
        error = np.hypot(stats.mcse(draws), stats.mcse(ours))
        gap = np.max(np.abs(draws.mean(axis=(1, 2)) - ours.mean(axis=(1, 2))) / error)
        widths = draws.std(axis=(1, 2)) / ours.std(axis=(1, 2))
        if gap > 5 or np.abs(np.log(widths)).max() > 0.2:
            raise SystemExit(f"{timing.name} disagrees: {gap:.1f} errors apart, sds x {widths}")
        ess = min(stats.ess(draws).min(), stats.ess(draws, method="tail", prob=(0.05, 0.95)).min())
        rows.append(
            {
                "sampler": timing.name,
                "import s": timing.importing,
                "cold s": timing.cold,
                "warm s": timing.warm,
                "ESS": ess,
                "cold ESS/s": ess / timing.cold,
                "peak MiB": timing.peak_mib,
            }
        )
    for row in rows:
        row["our lead, cold"] = rows[0]["cold ESS/s"] / row["cold ESS/s"]
        row["our lead, warm"] = (
            row["warm s"]
            and rows[0]["warm s"]
            and (rows[0]["ESS"] / rows[0]["warm s"] / (row["ESS"] / row["warm s"]))
        )
    return show(title, rows)


def show(title: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Print a Markdown table."""

    def cell(value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or "not run"
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
    return [{"table": title} | row for row in rows]


def _time(contender: Contender, make_data: Callable[[int], Any]) -> Timing:
    importing, run = timed(contender.load)
    cold, result = timed(run, make_data(0), 0)
    warm = timed(run, make_data(1), 1)[0] if cold < _SLOW_SECONDS else None
    return Timing(contender.name, importing, cold, warm, peak_mib(), result)
