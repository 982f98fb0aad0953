"""Claim: a user's own logistic regression on 1M rows is 100x the fastest peer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import samplers
from benchmarks.harness import (
    Contender,
    Length,
    Sampled,
    compare_samplers,
    estimate,
    time_side_by_side,
)

ROWS, BETA = 1_000_000, np.linspace(-1, 1, 10)


def run(repeats: int) -> list[dict[str, Any]]:
    in_full = [Contender("jaxbayes", _jaxbayes), Contender("NumPyro", _numpyro)]
    others = [Contender("PyMC with nutpie", _nutpie)]
    others += [Contender("Stan, precompiled", _stan)] if samplers.has_stan() else []
    timings = time_side_by_side(in_full, partial(_rows, count=ROWS), repeats)
    timings += [estimate(peer, _rows, ROWS, 3000) for peer in others]
    return compare_samplers(f"Logistic regression, {ROWS:,} rows, 10 coefficients", timings)


def _rows(seed: int, count: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, len(BETA)))
    return {"x": x, "y": (rng.logistic(size=count) < x @ BETA).astype(np.int64)}


def _jaxbayes() -> Callable[..., Sampled]:
    import jax.numpy as jnp

    from jaxbayes import sample_rows

    def row_logdensity(params: Any, row: Any) -> Any:
        logit = row["x"] @ params["beta"]
        return row["y"] * logit - jnp.logaddexp(0, logit)

    def log_prior(params: Any) -> Any:
        return -0.5 * ((params["beta"] / 2) ** 2).sum()

    def fit(rows: Any, seed: int) -> Sampled:
        post = sample_rows(row_logdensity, rows, {"beta": 0 * BETA}, log_prior=log_prior, seed=seed)
        return Sampled(np.moveaxis(post["beta"], -1, 0))

    return fit


def _numpyro() -> Callable[..., Sampled]:
    sample = samplers.load_numpyro()
    import numpyro
    import numpyro.distributions as dist

    def model(rows: Any) -> None:
        beta = numpyro.sample("beta", dist.Normal(0, 2).expand([len(BETA)]))
        numpyro.sample("y", dist.Bernoulli(logits=rows["x"] @ beta), obs=rows["y"])

    return _as_fit(partial(sample, model))


def _nutpie() -> Callable[..., Sampled]:
    sample = samplers.load_nutpie()
    import pymc as pm

    def build(rows: Any) -> None:
        beta = pm.Normal("beta", 0, 2, shape=len(BETA))
        pm.Bernoulli("seen", logit_p=rows["x"] @ beta, observed=rows["y"])

    return _as_fit(partial(sample, build))


def _stan() -> Callable[..., Sampled]:
    sample = samplers.load_stan("logistic")
    return _as_fit(lambda rows, *rest: sample(rows | {"rows": len(rows["y"]), "size": 10}, *rest))


def _as_fit(sample: Callable[..., samplers.Draws]) -> Callable[..., Sampled]:
    def fit(rows: Any, seed: int, length: Length = Length()) -> Sampled:  # noqa: B008
        draws, gradients = sample(rows, {"beta": BETA}, seed, length)
        return Sampled(np.moveaxis(np.asarray(draws["beta"]), -1, 0), gradients)

    return fit
