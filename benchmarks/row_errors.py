"""Claim: with known errors per row, 100k users, NUTS is at least 5x the fastest peer."""

from functools import partial
from typing import Any

from benchmarks.engagement_peers import JAXBAYES, NUMPYRO, NUTPIE, make_users
from benchmarks.harness import compare_samplers, time_side_by_side


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for users in (10_000, 100_000):
        data = partial(make_users, users, True)
        timings = time_side_by_side([JAXBAYES, NUTPIE, NUMPYRO], data, repeats)
        rows += compare_samplers(f"Known errors per row, {users:,} users", timings)
    return rows
