"""Claim: on a million users, the surrogate is 5x as fast as exact draws, for every variant."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.engagement_peers import make_users, noise_options
from benchmarks.harness import Contender, show, time_side_by_side

USERS = 1_000_000
VARIANTS = ("errors per row", "curve", "outliers", "limits", "mixture")
_FEWER_DRAWS = 200  # for the curve, whose exact draws would take several minutes


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for variant in VARIANTS:
        draws, data = _FEWER_DRAWS if variant == "curve" else 1000, partial(_users, variant)
        [ours] = time_side_by_side([Contender("auto", partial(_fit, "auto", 1000))], data, repeats)
        [exact] = time_side_by_side(
            [Contender("exact", partial(_fit, "exact", draws))], data, 1, warm=False
        )
        (mean, sd, sampler), (exact_mean, *_) = ours.result, exact.result
        if (gap := np.abs((mean - exact_mean) / sd).max()) > 5 / draws**0.5:
            raise SystemExit(f"For {variant}, the means are {gap:.2f} posterior sds apart")
        rows.append(
            {"variant": variant, "sampler": sampler, "cold s": ours.cold, "warm s": ours.warm}
            | {
                "exact draws": 4 * draws,
                "exact, cold s": exact.cold,
                "lead, cold": exact.cold / ours.cold,
            }
        )
    return show(f"Engagement, {USERS:,} users", rows)


def _users(variant: str, seed: int) -> tuple[Any, dict[str, Any]]:
    from tests.engagement.populations import population

    if variant == "errors per row":
        return (users := make_users(seed, USERS, errors=True)), noise_options(users)
    return (made := population(variant, USERS, seed)).users, made.options


def _fit(sampler: str, draws: int) -> Callable[..., Any]:
    import jaxbayes.engagement.sampling
    import jaxbayes.engine.api

    def fit(data: Any, seed: int) -> Any:
        with warnings.catch_warnings(action="ignore" if draws < 1000 else "default"):
            post = jaxbayes.engagement.fit(
                data[0], **data[1], sampler=sampler, draws=draws, seed=seed
            ).posterior
        table = post.summary().query("sd > 0")
        return table["mean"].to_numpy(), table["sd"].to_numpy(), post.sampler

    return fit
