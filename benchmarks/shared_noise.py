"""Claim: with shared noise, 1M users, we are at least 2x NumPyro on the same statistics."""

from functools import partial
from typing import Any

from benchmarks.engagement_peers import JAXBAYES, NUMPYRO, NUMPYRO_MANUAL, NUTPIE, make_users
from benchmarks.harness import compare_samplers, time_side_by_side


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for users, peers in ((10_000, [NUMPYRO, NUMPYRO_MANUAL]), (1_000_000, [NUMPYRO, NUTPIE])):
        timings = time_side_by_side([JAXBAYES, *peers], partial(make_users, users, False), repeats)
        rows += compare_samplers(f"Shared noise, {users:,} users", timings)
    return rows
