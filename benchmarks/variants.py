"""Claim: each variant at 100k users is 10x NumPyro, given the same integrated likelihood."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import samplers
from benchmarks.harness import (
    Contender,
    Length,
    Sampled,
    compare_samplers,
    estimate,
    in_fresh_process,
    show,
    time_side_by_side,
    timed,
)

USERS = 100_000
VARIANTS = ("curve", "outliers", "limits", "mixture", "shared", "covariates")
_FEWER, _IN_FULL = 2000, "mixture"


def run(_repeats: int) -> list[dict[str, Any]]:
    rows = []
    for variant in VARIANTS:
        data = partial(_population, variant)
        ours = time_side_by_side([Contender("jaxbayes", _jaxbayes)], partial(data, count=USERS), 1)
        peer = Contender("NumPyro", _numpyro)
        if variant == _IN_FULL:
            theirs = time_side_by_side([peer], partial(data, count=USERS), 1, warm=False)
        else:
            theirs = [estimate(peer, data, USERS, _FEWER)]
        if variant in ("shared", "covariates"):
            helped = Contender("NumPyro, given our statistics", partial(_numpyro, compressed=True))
            theirs += time_side_by_side([helped], partial(data, count=USERS), 1)
        rows += compare_samplers(f"Variant: {variant}, {USERS:,} users", ours + theirs)
    return rows + show(
        "Pooled groups", [in_fresh_process(_pooled, groups) for groups in (100, 1000)]
    )


def _pooled(groups: int) -> dict[str, Any]:
    from jaxbayes.engagement import fit, simulate

    means = np.random.default_rng(0).normal(0, 0.3, groups)
    users = simulate(users=USERS, mu=dict(enumerate(means)))
    seconds, found = timed(lambda: fit(users, group="group").diagnostics)
    ess = min(found.min_ess_bulk, found.min_ess_tail)
    return {"groups": groups, "cold s": seconds, "ESS": ess}


def _population(variant: str, seed: int, count: int) -> Any:
    from tests.engagement.populations import population

    return population(variant, count, seed)


def _jaxbayes() -> Callable[..., Sampled]:
    import jaxbayes.engagement.sampling
    import jaxbayes.engine.api

    def fit(made: Any, seed: int) -> Sampled:
        return Sampled(
            _varying(jaxbayes.engagement.fit(made.users, **made.options, seed=seed).posterior)
        )

    return fit


def _numpyro(compressed: bool = False) -> Callable[..., Sampled]:
    """It gets our rows, prior and likelihood, with its derivative rules, and our first start."""
    sample = samplers.load_numpyro()
    import jax
    import numpyro
    import numpyro.distributions as dist

    from jaxbayes import engagement

    if not compressed:
        mock.patch("jaxbayes.engagement.design.Design.compresses", False).start()

    def fit(made: Any, seed: int, length: Length = Length()) -> Sampled:  # noqa: B008
        with mock.patch(
            "jaxbayes.engagement.sampling.sample_rows", side_effect=StopIteration
        ) as call:
            try:
                engagement.fit(made.users, **made.options)
            except StopIteration:
                (density, rows, starts), given = call.call_args
        rows, data = next(rows()) if callable(rows) else rows, given["data"]

        def model(columns: Any) -> None:
            params = {
                name: numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), v.shape))
                for name, v in starts[0].items()
            }
            line = given["precompute"](params, data)
            terms = density(line, columns, data)
            total = (terms * given.get("weights", 1.0)).sum()
            numpyro.factor("all", total + given["log_prior"](params, data))

        columns = {name: np.moveaxis(values, 0, -1) for name, values in rows.items()}
        draws, gradients = sample(model, *jax.device_put((columns, starts[0])), seed, length)
        reported = given["derived"]({name: np.asarray(values) for name, values in draws.items()})
        return Sampled(_varying(reported), gradients)

    return fit


def _varying(draws: Any) -> np.ndarray:
    scalars = np.dstack([values.reshape(*values.shape[:2], -1) for values in draws.values()])
    return np.moveaxis(scalars[..., scalars.std(axis=(0, 1)) > 1e-12], -1, 0)
