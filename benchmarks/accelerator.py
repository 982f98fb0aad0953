"""The jobs that a GPU is for, with NumPyro on the same card. A CPU gets 100 times less."""

import time
from functools import partial
from typing import Any
from unittest import mock

from benchmarks import gradient
from benchmarks.engagement_peers import JAXBAYES, NUMPYRO, make_users, noise_options
from benchmarks.harness import (
    compare_samplers,
    estimate,
    in_fresh_process,
    show,
    time_side_by_side,
    timed,
)
from benchmarks.playlist_peers import DAYS


def run(_repeats: int) -> list[dict[str, Any]]:
    scale = 100 if in_fresh_process(_backend) != "cpu" else 1
    users, data = 10_000 * scale, partial(make_users, errors=True)
    timings = time_side_by_side([JAXBAYES], partial(data, count=users), 1)
    timings.append(estimate(NUMPYRO, data, users, 3000))
    jobs = [in_fresh_process(job, 1_000_000 * scale) for job in (_tall_fit, _simulation)]
    return [
        *compare_samplers(f"Known errors per row, {users:,} users", timings),
        *gradient.run(1, 500_000 * scale),
        *show("Once on the device", jobs),
    ]


def _backend() -> str:
    import jax

    return jax.default_backend()


def _tall_fit(users: int) -> dict[str, Any]:
    from jaxbayes import engagement
    from jaxbayes.engine import run

    data, search, began = make_users(0, users, errors=True), run.find_regions, []

    def timed_search(*arguments: Any) -> Any:
        began.append(time.perf_counter())
        return search(*arguments)

    with mock.patch.object(run, "find_regions", timed_search):
        found = engagement.fit(data, **noise_options(data), draws=400).diagnostics
    ess = min(found.min_ess_bulk, found.min_ess_tail)
    seconds = time.perf_counter() - began[0]
    return {"job": f"fit {users:,} users", "seconds": seconds, "result": f"ESS {ess:,.0f}"}


def _simulation(runs: int) -> dict[str, Any]:
    from jaxbayes import playlist

    simulate = partial(
        playlist.simulate, songs=960, bad=274, plays_per_day=40, days=DAYS, runs=runs
    )
    seconds = min(timed(simulate)[0] for _ in range(2))
    rate = f"{runs * DAYS / seconds / 1e6:,.0f} million listener-days/s"
    return {"job": f"simulate {runs:,} runs", "seconds": seconds, "result": rate}
