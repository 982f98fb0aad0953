"""Claim: with shared noise, sampling takes the same time at 1k and at 10M users."""

from typing import Any
from unittest import mock

import numpy as np

from benchmarks.engagement_peers import make_users
from benchmarks.harness import in_fresh_process, peak_mib, show, timed


def run(repeats: int) -> list[dict[str, Any]]:
    sizes = (1_000, 100_000, 1_000_000, 10_000_000)
    rows = [in_fresh_process(_time_stages, users, repeats) for users in sizes]
    return show("Shared noise, warm, by number of users", rows)


def _time_stages(users: int, repeats: int) -> dict[str, Any]:
    from jaxbayes.engagement import fit, model

    data, engine, sampling = make_users(users, False, 0), model.sample_rows, []

    def timed_engine(*arguments: Any, **options: Any) -> Any:
        seconds, posterior = timed(lambda: engine(*arguments, **options))
        sampling.append(seconds)
        return posterior

    result = fit(data)
    with mock.patch.object(model, "sample_rows", timed_engine):
        whole = [timed(fit, data)[0] for _ in range(repeats)]
    return {
        "users": users,
        "whole fit s": np.median(whole),
        "of which sampling s": np.median(sampling),
        "scoring s": np.median([timed(result.score, data)[0] for _ in range(repeats)]),
        "peak MiB": peak_mib(),
    }
