"""Claim: with shared noise, we are 2x the peers on the same statistics, cold and warm."""

from functools import partial
from typing import Any

from benchmarks import engagement_peers as peers
from benchmarks.harness import compare_samplers, time_side_by_side


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for users, others in (
        (10_000, [peers.NUMPYRO, peers.NUMPYRO_MANUAL]),
        (1_000_000, [peers.NUMPYRO, peers.NUTPIE, *peers.stan("shared_noise")]),
    ):
        data = partial(peers.make_users, count=users, errors=False)
        timings = time_side_by_side([peers.JAXBAYES, *others], data, repeats)
        rows += compare_samplers(f"Shared noise, {users:,} users", timings)
    return rows
