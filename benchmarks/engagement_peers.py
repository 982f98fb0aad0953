"""The engagement model for each sampler: the same algebra, priors and precision.

Peers also get standardised columns and start at the truth. Two columns do not identify a line,
so there the noise of the first is known to all.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import samplers
from benchmarks.harness import Contender, Length, Sampled

Data = dict[str, np.ndarray]
Fit = Callable[..., Sampled]

SLOPES, NOISE_SD = np.array([1.0, 0.8, 0.5, 1.5]), 0.5
FULL = Length()


def make_users(seed: int, count: int, *, errors: bool, size: int = 4) -> Data:
    rng = np.random.default_rng(seed)
    theta, data = rng.standard_normal(count), {}
    for column, slope in enumerate(np.resize(SLOPES, size)):
        sd = 0.0 if errors and size == 2 and column == 0 else NOISE_SD
        if errors:
            data[f"x{column}_err"] = rng.uniform(0.1, 0.6, count)
            sd = np.hypot(sd, data[f"x{column}_err"])
        data[f"x{column}"] = 1 + slope * theta + sd * rng.standard_normal(count)
    return data


def noise_options(names: Any) -> dict[str, Any]:
    errors = {name: f"{name}_err" for name in names if f"{name}_err" in names}
    return {"errors": errors or ({"x0": NOISE_SD} if len(names) == 2 else None)}


def load_jaxbayes(sampler: str = "auto") -> Fit:
    import jaxbayes.engagement.sampling
    import jaxbayes.engine.api

    def fit(data: Data, seed: int) -> Sampled:
        found = jaxbayes.engagement.fit(data, **noise_options(data), sampler=sampler, seed=seed)
        draws = dict(found.posterior)
        noise_sd = draws["noise_sd"][..., int(len(found.columns) == 2) :]
        return Sampled(
            _stacked(draws["slope"], draws["intercept"], noise_sd, draws["mu"], draws["sigma"])
        )

    return fit


def load_numpyro(as_in_manual: bool = False) -> Fit:
    sample = samplers.load_numpyro()
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    def model(size: int, inputs: Data) -> None:
        centre = numpyro.sample("centre", dist.Normal(0, 10).expand([size]))
        loading = numpyro.sample("loading", dist.Normal(0, 1).expand([size]))
        scatter = numpyro.sample("scatter", dist.HalfNormal(1).expand([size - (size == 2)]))
        if as_in_manual:
            covariance = jnp.outer(loading, loading) + jnp.diag(scatter**2)
            numpyro.sample("rows", dist.MultivariateNormal(centre, covariance), obs=inputs["x"].T)
        else:
            numpyro.factor("rows", log_likelihood(jnp, size, centre, loading, scatter, inputs))

    return _as_fit(lambda size, *rest: sample(partial(model, size), *rest), not as_in_manual)


def load_nutpie() -> Fit:
    sample = samplers.load_nutpie()
    import pymc as pm
    import pytensor.tensor as pt

    def build(size: int, inputs: Any) -> None:
        centre = pm.Normal("centre", 0, 10, shape=size)
        loading = pm.Normal("loading", 0, 1, shape=size)
        scatter = pm.HalfNormal("scatter", 1, shape=size - (size == 2))
        pm.Potential("rows", log_likelihood(pt, size, centre, loading, scatter, inputs))

    return _as_fit(lambda size, *rest: sample(partial(build, size), *rest))


def load_stan(name: str) -> Fit:
    sample = samplers.load_stan(name)

    def run(size: int, inputs: Data, *rest: Any) -> samplers.Draws:
        sizes = {"size": size, "fixed": int(size == 2), "rows": np.shape(inputs.get("x", [[]]))[1]}
        return sample({"known": []} | inputs | sizes, *rest)

    return _as_fit(run)


def stan(name: str) -> list[Contender]:
    return [Contender("Stan, precompiled", partial(load_stan, name))] if samplers.has_stan() else []


JAXBAYES = Contender("jaxbayes", load_jaxbayes)
JAXBAYES_NUTS = Contender("jaxbayes, NUTS", partial(load_jaxbayes, "nuts"))
NUMPYRO = Contender("NumPyro", load_numpyro)
NUMPYRO_MANUAL = Contender("NumPyro, MultivariateNormal", partial(load_numpyro, as_in_manual=True))
NUTPIE = Contender("PyMC with nutpie", load_nutpie)


def log_likelihood(xp: Any, size: int, centre: Any, loading: Any, scatter: Any, inputs: Any) -> Any:
    level = xp.concatenate([inputs["known"], scatter**2]) if size == 2 else scatter**2
    if "squares" in inputs:
        weight = 1 / level
        pull = weight * loading
        q = 1 + (pull * loading).sum()
        squares = inputs["squares"] + xp.outer(centre, centre)
        spread = (xp.diagonal(squares) * weight).sum() - pull @ squares @ pull / q
        return -0.5 * inputs["count"] * (xp.log(q) - xp.log(weight).sum() + spread)
    variance, residual = inputs["variance"] + level[:, None], inputs["x"] - centre[:, None]
    weight = 1 / variance
    pull = weight * loading[:, None]
    q, b = 1 + (pull * loading[:, None]).sum(axis=0), (pull * residual).sum(axis=0)
    product = math.prod((variance[j] for j in range(size)), start=q)  # one log, as we take
    return -0.5 * (xp.log(product) + (residual**2 * weight).sum(axis=0) - b * b / q).sum()


def _as_fit(sample: Callable[..., samplers.Draws], summarise: bool = True) -> Fit:
    def fit(data: Data, seed: int, length: Length = FULL) -> Sampled:
        inputs, origin, unit = _standardise(data, summarise)
        size, fixed = len(unit), int(len(unit) == 2)
        truth = {
            "centre": np.full(size, 1e-3),  # nutpie refuses a start where a gradient is exactly 0
            "loading": np.resize(SLOPES, size) / unit,
            "scatter": NOISE_SD / unit[fixed:],
        }
        draws, gradients = sample(size, inputs, truth, seed, length)
        centre, loading = (np.asarray(draws[name]) * unit for name in ("centre", "loading"))
        centre, slope = centre + origin, loading / loading[..., :1]
        intercept, noise_sd = centre - slope * centre[..., :1], np.asarray(draws["scatter"])
        mu, sigma = centre[..., 0], np.abs(loading[..., 0])
        return Sampled(_stacked(slope, intercept, noise_sd * unit[fixed:], mu, sigma), gradients)

    return fit


def _standardise(data: Data, summarise: bool) -> tuple[Data, np.ndarray, np.ndarray]:
    names, errors = [name for name in data if not name.endswith("_err")], "x0_err" in data
    x = np.stack([data[name] for name in names])
    origin = x.mean(axis=1)
    x -= origin[:, None]
    squares = x @ x.T / x.shape[1]
    unit = np.sqrt(squares.diagonal())
    known = {"known": (0 if errors else NOISE_SD / unit[:1]) ** 2 * np.ones(1)}
    inputs = known if len(names) == 2 else {}
    if summarise and not errors:
        count = np.array(float(x.shape[1]))
        return inputs | {"squares": squares / np.outer(unit, unit), "count": count}, origin, unit
    if errors:
        inputs["variance"] = (np.stack([data[f"{n}_err"] for n in names]) / unit[:, None]) ** 2
    return inputs | {"x": x / unit[:, None]}, origin, unit


def _stacked(slope: Any, intercept: Any, noise_sd: Any, mu: Any, sigma: Any) -> np.ndarray:
    return np.moveaxis(np.dstack([slope[..., 1:], intercept[..., 1:], noise_sd, mu, sigma]), -1, 0)
