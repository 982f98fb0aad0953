"""Claims: with known errors per row, 100k users, we are 50x the fastest peer, and 5x on NUTS."""

from functools import partial
from typing import Any

from benchmarks.engagement_peers import JAXBAYES, JAXBAYES_NUTS, NUMPYRO, NUTPIE, make_users
from benchmarks.harness import compare_samplers, time_side_by_side


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for users in (10_000, 100_000):
        data = partial(make_users, users, True)
        timings = time_side_by_side([JAXBAYES, JAXBAYES_NUTS, NUTPIE, NUMPYRO], data, repeats)
        rows += compare_samplers(f"Known errors per row, {users:,} users", timings)
    return rows
