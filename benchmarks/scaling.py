"""How the lead changes with the number of users and of attributes."""

from functools import partial
from typing import Any

from benchmarks.engagement_peers import JAXBAYES, NUMPYRO, make_users, stan
from benchmarks.harness import compare_samplers, estimate, time_side_by_side

USERS, ATTRIBUTES = (1000, 10_000, 100_000, 1_000_000, 10_000_000), (2, 4, 8, 16, 32)
USUAL_USERS, USUAL_ATTRIBUTES = 100_000, 4
_LONGEST_PEER_RUN, _LARGEST_PEER_RUN = 1000, 1_000_000  # rows with errors of their own


def run(_repeats: int) -> list[dict[str, Any]]:
    grid = {(users, USUAL_ATTRIBUTES) for users in USERS} | {(USUAL_USERS, k) for k in ATTRIBUTES}
    rows = []
    for errors in (False, True):
        for users, size in sorted(grid):
            data, peers = partial(make_users, errors=errors, size=size), [NUMPYRO]
            peers += [] if errors else stan("shared_noise")
            in_full = not errors or users <= _LONGEST_PEER_RUN
            contenders = [JAXBAYES, *(peers if in_full else ())]
            timings = time_side_by_side(contenders, partial(data, count=users), 1)
            if not in_full and users <= _LARGEST_PEER_RUN:
                timings += [estimate(peer, data, users, _LONGEST_PEER_RUN) for peer in peers]
            noise = "Known errors per row" if errors else "Shared noise"
            title = f"{noise}, {users:,} users, {size} attributes"
            rows += compare_samplers(title, timings, noise=noise, users=users, attributes=size)
    return rows
