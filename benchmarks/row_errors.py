"""Claims: with known errors per row, we are 50x the fastest peer at 100k users and 100x at 1M."""

from functools import partial
from typing import Any

from benchmarks.engagement_peers import JAXBAYES, JAXBAYES_NUTS, NUMPYRO, NUTPIE, make_users, stan
from benchmarks.harness import compare_samplers, estimate, time_side_by_side


def run(repeats: int) -> list[dict[str, Any]]:
    rows, data = [], partial(make_users, errors=True)
    for users, measured, estimated in (
        (100_000, [JAXBAYES, JAXBAYES_NUTS, NUMPYRO], [NUTPIE, *stan("row_errors")]),
        (1_000_000, [JAXBAYES], [NUMPYRO, NUTPIE]),
    ):
        timings = time_side_by_side(measured, partial(data, count=users), repeats)
        timings += [estimate(peer, data, users, 3000) for peer in estimated]
        rows += compare_samplers(f"Known errors per row, {users:,} users", timings)
    return rows
