"""The engagement model for each sampler: the same algebra, priors and precision.

Peers also get standardised columns and start at the truth. Every contender returns draws of the
reported parameters as (parameter, chain, draw).
"""

import math
import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender

Data = dict[str, np.ndarray]
Fit = Callable[[Data, int], np.ndarray]

NAMES = ("a", "b", "c", "d")
SLOPE, NOISE_SD = np.array([1.0, 0.8, 0.5, 1.5]), 0.5
CHAINS, DRAWS, NUMPYRO_WARMUP = 4, 1000, 500


def make_users(count: int, known_errors: bool, seed: int) -> Data:
    rng = np.random.default_rng(seed)
    theta, data = rng.standard_normal(count), {}
    for name, slope in zip(NAMES, SLOPE, strict=True):
        sd = NOISE_SD
        if known_errors:
            data[f"{name}_err"] = rng.uniform(0.1, 0.6, count)
            sd = np.hypot(NOISE_SD, data[f"{name}_err"])
        data[name] = 1 + slope * theta + sd * rng.standard_normal(count)
    return data


def load_jaxbayes(sampler: str = "auto") -> Fit:
    import arviz_stats.base  # noqa: F401  (imports are timed apart, for every contender)

    import jaxbayes.engagement.model
    import jaxbayes.engine.nuts

    def fit(data: Data, seed: int) -> np.ndarray:
        errors = {name: f"{name}_err" for name in NAMES if f"{name}_err" in data}
        draws = jaxbayes.engagement.fit(data, errors=errors, sampler=sampler, seed=seed).posterior
        return _stacked(*(draws[n] for n in ("slope", "intercept", "noise_sd", "mu", "sigma")))

    return fit


def load_numpyro(as_in_manual: bool = False) -> Fit:
    # We compile without these fusions too. With them NumPyro is slower, and runs out of memory.
    os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    jax.devices()

    def model(inputs: Data) -> None:
        size = len(NAMES)
        centre = numpyro.sample("centre", dist.Normal(0, 10).expand([size]))
        loading = numpyro.sample("loading", dist.Normal(0, 1).expand([size]))
        scatter = numpyro.sample("scatter", dist.HalfNormal(1).expand([size]))
        if as_in_manual:
            covariance = jnp.outer(loading, loading) + jnp.diag(scatter**2)
            numpyro.sample("rows", dist.MultivariateNormal(centre, covariance), obs=inputs["x"].T)
        else:
            numpyro.factor("rows", _log_likelihood(jnp, centre, loading, scatter, inputs))

    def fit(data: Data, seed: int) -> np.ndarray:
        inputs, origin, unit = _standardise(data, summarise=not as_in_manual)
        kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=_truth(unit)))
        mcmc = MCMC(
            kernel,
            num_warmup=NUMPYRO_WARMUP,
            num_samples=DRAWS,
            num_chains=CHAINS,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(seed), inputs)
        return _reported(mcmc.get_samples(group_by_chain=True), origin, unit)

    return fit


def load_nutpie() -> Fit:
    # An empty cache makes the first call cold, as it is for the others.
    cache = tempfile.TemporaryDirectory()
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache.name}"
    os.environ["NUMBA_CACHE_DIR"] = cache.name
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    kept: dict[str, Any] = {"cache": cache}

    def compile_model(inputs: Data, unit: np.ndarray) -> Any:
        with pm.Model() as model:
            size = len(NAMES)
            centre = pm.Normal("centre", 0, 10, shape=size)
            loading = pm.Normal("loading", 0, 1, shape=size)
            scatter = pm.HalfNormal("scatter", 1, shape=size)
            shared = {name: pm.Data(name, values) for name, values in inputs.items()}
            pm.Potential("rows", _log_likelihood(pt, centre, loading, scatter, shared))
        return nutpie.compile_pymc_model(model, initial_points=_truth(unit), jitter_rvs=set())

    def fit(data: Data, seed: int) -> np.ndarray:
        inputs, origin, unit = _standardise(data, summarise=True)
        if "model" not in kept:
            kept["model"] = compile_model(inputs, unit)
        trace = nutpie.sample(
            kept["model"].with_data(**inputs),
            draws=DRAWS,
            chains=CHAINS,
            seed=seed + 1,
            adaptation="low_rank",
            progress_bar=False,
        )
        return _reported(trace["posterior"], origin, unit)

    return fit


JAXBAYES = Contender("jaxbayes", load_jaxbayes)
JAXBAYES_NUTS = Contender("jaxbayes, NUTS", partial(load_jaxbayes, "nuts"))
NUMPYRO = Contender("NumPyro", load_numpyro)
NUMPYRO_MANUAL = Contender("NumPyro, MultivariateNormal", partial(load_numpyro, as_in_manual=True))
NUTPIE = Contender("PyMC with nutpie", load_nutpie)


def _log_likelihood(xp: Any, centre: Any, loading: Any, scatter: Any, inputs: Any) -> Any:
    if "squares" in inputs:
        weight = 1 / scatter**2
        pull = weight * loading
        q = 1 + (pull * loading).sum()
        squares = inputs["squares"] + xp.outer(centre, centre)
        spread = (xp.diagonal(squares) * weight).sum() - pull @ squares @ pull / q
        return -0.5 * inputs["count"] * (xp.log(q) - xp.log(weight).sum() + spread)
    variance, residual = inputs["variance"] + scatter[:, None] ** 2, inputs["x"] - centre[:, None]
    weight = 1 / variance
    pull = weight * loading[:, None]
    q, b = 1 + (pull * loading[:, None]).sum(axis=0), (pull * residual).sum(axis=0)
    product = math.prod((variance[j] for j in range(len(NAMES))), start=q)  # one log, as we take
    return -0.5 * (xp.log(product) + (residual**2 * weight).sum(axis=0) - b * b / q).sum()


def _standardise(data: Data, summarise: bool) -> tuple[Data, np.ndarray, np.ndarray]:
    x = np.stack([data[name] for name in NAMES])
    origin, unit = x.mean(axis=1), x.std(axis=1)
    x -= origin[:, None]
    x /= unit[:, None]
    if "a_err" in data:
        errors = np.stack([data[f"{name}_err"] for name in NAMES])
        inputs = {"x": x, "variance": (errors / unit[:, None]) ** 2}
    elif summarise:
        inputs = {"squares": x @ x.T / x.shape[1], "count": np.array(float(x.shape[1]))}
    else:
        inputs = {"x": x}
    return inputs, origin, unit


def _truth(unit: np.ndarray) -> Data:
    centre = np.full(len(NAMES), 1e-3)  # nutpie refuses a start where a gradient is exactly 0
    return {"centre": centre, "loading": SLOPE / unit, "scatter": NOISE_SD / unit}


def _reported(draws: Any, origin: np.ndarray, unit: np.ndarray) -> np.ndarray:
    centre, loading, noise_sd = (
        np.asarray(draws[name]) * unit for name in ("centre", "loading", "scatter")
    )
    centre, slope = centre + origin, loading / loading[..., :1]
    intercept = centre - slope * centre[..., :1]
    return _stacked(slope, intercept, noise_sd, centre[..., 0], np.abs(loading[..., 0]))


def _stacked(slope: Any, intercept: Any, noise_sd: Any, mu: Any, sigma: Any) -> np.ndarray:
    return np.moveaxis(np.dstack([slope[..., 1:], intercept[..., 1:], noise_sd, mu, sigma]), -1, 0)
