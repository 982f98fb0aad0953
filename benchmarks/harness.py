"""Runs each contender in a process of its own, so that its first call is truly cold."""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SLOW_SECONDS = 30  # a contender slower than this runs only once
_PROBE_SECONDS = 4


class Length(NamedTuple):
    draws: int = 1000
    probing: bool = False  # no warm-up and shallow trees, only to time the gradient


class Sampled(NamedTuple):
    draws: np.ndarray  # (parameter, chain, draw)
    gradients: float = 0  # warm-up is counted at the rate of sampling, which flatters a peer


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
    estimated: bool = False


def time_side_by_side(
    contenders: list[Contender], make_data: Callable[[int], Any], repeats: int, warm: bool = True
) -> list[Timing]:
    """Contenders take turns, and each is represented by its run with the median cold time."""
    runs: list[list[Timing]] = [[] for _ in contenders]
    for _ in range(repeats):
        for contender, done in zip(contenders, runs, strict=True):
            if not done or done[0].cold < _SLOW_SECONDS:
                done.append(in_fresh_process(_time, contender, make_data, warm))
    return [sorted(done, key=lambda run: run.cold)[len(done) // 2] for done in runs]


def estimate(contender: Contender, make_data: Callable[..., Any], rows: int, fewer: int) -> Timing:
    """For a run too long to wait for: a full one on `fewer` rows gives the ESS and the number of
    gradients, and short ones on all rows give the time that a gradient takes."""
    return in_fresh_process(_estimate, contender, make_data, rows, fewer)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def peak_mib() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's peak too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def least_ess(draws: dict[str, np.ndarray]) -> float:
    """The least bulk or tail ESS over arrays of (chain, draw, ...), by ArviZ."""
    from arviz_stats.base import array_stats as stats

    scalars = np.vstack([np.moveaxis(v.reshape(*v.shape[:2], -1), -1, 0) for v in draws.values()])
    return min(stats.ess(scalars).min(), stats.ess(scalars, method="tail", prob=(0.05, 0.95)).min())


def compare_samplers(title: str, timings: list[Timing], **facts: Any) -> list[dict[str, Any]]:
    """Print ESS per second against the first contender's, once the posteriors agree."""
    from arviz_stats.base import array_stats as stats

    ours, rows = timings[0].result.draws, []
    for timing in timings:
        draws = timing.result.draws
        error = np.hypot(stats.mcse(draws), stats.mcse(ours))
        gap = np.max(np.abs(draws.mean(axis=(1, 2)) - ours.mean(axis=(1, 2))) / error)
        widths = draws.std(axis=(1, 2)) / ours.std(axis=(1, 2))
        if not timing.estimated and (gap > 5 or np.abs(np.log(widths)).max() > 0.2):
            raise SystemExit(f"{timing.name} disagrees: {gap:.1f} errors apart, sds x {widths}")
        ess = least_ess({"all": np.moveaxis(draws, 0, -1)})
        rows.append(
            {
                "sampler": timing.name + (", estimated" if timing.estimated else ""),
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
    return [row | facts for row in show(title, rows)]


def show(title: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Print a Markdown table."""

    def cell(value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or "not run"
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
    return [{"table": title} | row for row in rows]


def _time(contender: Contender, make_data: Callable[[int], Any], again: bool) -> Timing:
    importing, run = timed(contender.load)
    cold, result = timed(run, make_data(0), 0)
    warm = None
    if again and cold < _SLOW_SECONDS:  # the median of several where that is quick
        warm = np.median([timed(run, make_data(n), n)[0] for n in range(1, 6 if cold < 2 else 2)])
    return Timing(contender.name, importing, cold, warm, peak_mib(), result)


def _estimate(contender: Contender, make_data: Callable[..., Any], rows: int, fewer: int) -> Timing:
    importing, run = timed(contender.load)
    small, result = timed(run, make_data(0, fewer), 0)
    data, draws = make_data(0, rows), 4
    least, first = min((timed(run, data, 0, Length(2, True)) for _ in range(2)), key=lambda t: t[0])
    while (probe := timed(run, data, 0, Length(draws := 3 * draws, True)))[
        0
    ] < least + _PROBE_SECONDS:
        pass
    each = (probe[0] - least) / (probe[1].gradients - first.gradients)
    cold = small + result.gradients * each * (1 - fewer / rows)
    return Timing(contender.name, importing, cold, None, peak_mib(), result, estimated=True)
