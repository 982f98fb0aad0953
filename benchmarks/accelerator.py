"""The jobs that a GPU is for, against the CPU and against NumPyro on the same card.

Without a GPU they run at a hundredth of the size, which shows only that this script works.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import gradient
from benchmarks.engagement_peers import JAXBAYES, NUMPYRO, make_users, noise_options
from benchmarks.harness import compare_samplers, in_fresh_process, show, time_side_by_side, timed
from benchmarks.playlist_peers import DAYS

Table = list[dict[str, Any]]
Job = Callable[[str], np.ndarray]  # from a device's name to its result

_LAST_START = 300  # seconds; with the tests before and the table then begun, within 10 minutes
_MOST_ERRORS, _MOST_ROUNDING = 5.0, 1e-9


def run(_repeats: int) -> Table:
    began, (device, name) = time.perf_counter(), in_fresh_process(_device)
    scale = 100 if device == "gpu" else 1
    print(f"On {name}")
    tables = {
        "against the CPU": partial(in_fresh_process, _against_the_cpu, device, scale),
        "against NumPyro": partial(_against_numpyro, 10_000 * scale),
        "of gradients": partial(gradient.run, 1, 200_000 * scale),
        "of the largest jobs": partial(_largest, 1_000_000 * scale),
    }
    rows: Table = []
    for title, table in tables.items():
        if time.perf_counter() - began < _LAST_START:
            rows += table()
        else:
            print(f"\nThere was no time left for the table {title}.")
    return rows


def _device() -> tuple[str, str]:
    import jax

    return jax.default_backend(), jax.devices()[0].device_kind


def _against_the_cpu(device: str, scale: int) -> Table:
    """Draws must agree within Monte Carlo error, and everything else to rounding."""
    import jaxbayes as jb

    users = make_users(0, 2000 * scale, errors=True)
    fit = partial(jb.engagement.fit, users, **noise_options(users), progress=False)
    fitted, count = fit(device="cpu"), f"{2000 * scale:,}"

    def slopes(sampler: str, on: str) -> np.ndarray:
        return fit(sampler=sampler, device=on).posterior["slope"][..., 1:]

    jobs: list[tuple[str, Job, bool]] = [
        (f"fit {count} users", partial(slopes, "auto"), True),
        (f"fit {count} users, exact", partial(slopes, "exact"), True),
        (f"NUTS, {200 * scale:,} rows in 8 groups", partial(_by_group, 200 * scale), True),
        (f"fit {4 * scale} data sets", partial(_many_fits, 4 * scale), True),
        (f"score {count} users", lambda on: fitted.score(users, device=on).to_numpy(), False),
        (f"simulate {2000 * scale:,} runs", lambda on: _simulate(2000 * scale, on).heard, False),
    ]
    rows = []
    for title, job, random in jobs:
        (cold, found), (warm, again), (_, expected), (cpu, _) = (
            timed(job, on) for on in (device, device, "cpu", "cpu")
        )
        gap = _errors_apart(found, expected) if random else np.abs(found - expected).max()
        if not gap <= (_MOST_ERRORS if random else _MOST_ROUNDING):
            raise SystemExit(f"The job '{title}' differs from the CPU's by {gap:.2g}.")
        rows.append(
            {
                "job": title,
                "cold s": cold,
                "warm s": warm,
                "CPU, warm s": cpu,
                "largest gap": f"{gap:.2g}" + " standard errors" * random,
                "repeats exactly": "yes" if np.array_equal(found, again) else "no",
            }
        )
    return show("Against the CPU", rows)


def _errors_apart(*both: np.ndarray) -> float:
    """The largest gap in a mean or a variance, between two sets of (chain, draw, parameter)."""
    from arviz_stats.base import array_stats as stats

    centre = both[1].mean(axis=(0, 1))
    offsets = [np.moveaxis(draws - centre, -1, 0) for draws in both]
    first, second = (np.concatenate([each, each**2]) for each in offsets)
    gaps = np.abs(first.mean(axis=(1, 2)) - second.mean(axis=(1, 2)))
    return float((gaps / np.hypot(stats.mcse(first), stats.mcse(second))).max())


def _by_group(count: int, device: str) -> np.ndarray:
    """Few groups are the worst case for the atomic adds in a lookup's gradient."""
    import jaxbayes as jb

    rng = np.random.default_rng(0)
    return jb.sample_rows(
        lambda params, row: -0.5 * (row["y"] - params["mean"][row["group"]]) ** 2,
        {"y": rng.normal(size=count), "group": rng.integers(8, size=count)},
        {"mean": np.zeros(8)},
        sampler="nuts",
        device=device,
        progress=False,
    )["mean"]


def _many_fits(count: int, device: str) -> np.ndarray:
    import jaxbayes as jb

    means = jb.sample_many(
        lambda params, y: -0.5 * ((y - params["mean"]) ** 2).sum(),
        {"mean": 0.0},
        list(np.random.default_rng(0).normal(size=(count, 100))),
        keep=lambda posterior: posterior["mean"],
        device=device,
        progress=False,
    )
    return np.stack(means, axis=-1)


def _simulate(runs: int, device: str = "auto") -> Any:
    from jaxbayes import playlist

    return playlist.simulate(
        songs=960, bad=274, plays_per_day=40, days=DAYS, runs=runs, device=device, progress=False
    )


def _against_numpyro(users: int) -> Table:
    data = partial(make_users, count=users, errors=True)
    timings = time_side_by_side([JAXBAYES, NUMPYRO], data, 1)
    return compare_samplers(f"Known errors per row, {users:,} users", timings)


def _largest(users: int) -> Table:
    jobs = [in_fresh_process(_tall_fit, users), in_fresh_process(_simulation, users // 10)]
    return show("Once on the device", jobs)


def _tall_fit(users: int) -> dict[str, Any]:
    """From when the rows are on the device. Compiling is counted."""
    from jaxbayes import engagement
    from jaxbayes.engine import api

    data, solve, seconds = make_users(0, users, errors=True), api.solve, []

    def timed_solve(*arguments: Any) -> Any:
        taken, posterior = timed(solve, *arguments)
        seconds.append(taken)
        return posterior

    with mock.patch.object(api, "solve", timed_solve):
        whole, fit = timed(partial(engagement.fit, data, **noise_options(data), progress=False))
    ess = min(fit.diagnostics.min_ess_bulk, fit.diagnostics.min_ess_tail)
    result = f"ESS {ess:,.0f}; {whole:.1f} s from arrays on the host"
    return {"job": f"fit {users:,} users", "seconds": sum(seconds), "result": result}


def _simulation(runs: int) -> dict[str, Any]:
    seconds = min(timed(_simulate, runs)[0] for _ in range(2))
    rate = f"{runs * DAYS / seconds / 1e6:,.0f} million listener-days/s"
    return {"job": f"simulate {runs:,} runs", "seconds": seconds, "result": rate}
