"""Claim: 1,000 fits of 500 users each are 10x a NumPyro loop that reuses its compiled model."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks import samplers
from benchmarks.engagement_peers import NOISE_SD, SLOPES, log_likelihood
from benchmarks.harness import in_fresh_process, peak_mib, show, timed
from jaxbayes.threads import core_count

FITS, USERS, PEER_FITS = 1000, 500, 60


def run(_repeats: int) -> list[dict[str, Any]]:
    rows = [*in_fresh_process(_jaxbayes), *in_fresh_process(_numpyro)]
    for row in rows:
        row["ESS/s"] = row["fits"] * row["ESS of each"] / row["seconds"]
    for row in rows:
        row["our lead, cold"], row["our lead, warm"] = (
            own["ESS/s"] / row["ESS/s"] for own in rows[:2]
        )
    return show(f"Many fits of {USERS} users in two groups", rows)


def _jaxbayes() -> list[dict[str, Any]]:
    import jaxbayes.engagement.sampling  # noqa: F401 (imports are not timed)
    from jaxbayes.engagement import sweep

    rows = []
    for seed, name in enumerate(("jaxbayes, compiling included", "jaxbayes, again")):
        seconds, table = timed(partial(sweep, users=USERS, difference=0.1, fits=FITS, seed=seed))
        rows.append(_row(name, FITS, seconds, table["ess"][0]))
    return rows


def _numpyro() -> list[dict[str, Any]]:
    """`MCMC.run` compiles on every call, for seconds, unless all of it is inside `jax.jit`.

    Its compiling and its diagnostics are left out.
    """
    samplers.load_numpyro()
    import jax
    from numpyro.infer import MCMC, NUTS

    from jaxbayes.engine.diagnostics import measure

    @jax.jit
    def chain(key: Any, init: Any, groups: Any) -> Any:
        kernel = NUTS(potential_fn=partial(_potential, groups), dense_mass=True)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
        mcmc.run(key, init_params=init)
        return mcmc.get_samples()

    def fit(seed: int) -> np.ndarray:
        inputs = _experiment(seed)
        return np.array(
            [np.asarray(chain(jax.random.key(4 * seed + c), *inputs)) for c in range(4)]
        )

    fit(0)
    rows = []
    for name, threads in (("NumPyro, in a loop", 1), ("NumPyro, a thread a core", core_count())):
        with ThreadPoolExecutor(threads) as pool:
            seconds, draws = timed(lambda: list(pool.map(fit, range(PEER_FITS))))
        ess = np.mean([measure({"x": x})["x"][:, 1:3].min() for x in draws])
        rows.append(_row(name, PEER_FITS, seconds, ess))
    return rows


def _potential(groups: Any, x: Any) -> Any:
    import jax.numpy as jnp

    centre, loading, scatter, shift, spread = x[:4], x[4:8], jnp.exp(x[8:12]), x[12], x[13]
    prior = -0.5 * ((centre / 10) ** 2 + loading**2 + scatter**2).sum() + x[8:12].sum()
    prior += -2 * jnp.log1p((shift / 2.5) ** 2 / 3) - 0.5 * spread**2
    lines = (centre, loading), (centre + loading * shift, loading * jnp.exp(spread))
    return -prior - sum(
        log_likelihood(jnp, 4, own - group["mean"], slope, scatter, group)
        for (own, slope), group in zip(lines, groups, strict=True)
    )


def _experiment(seed: int) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """A start at the truth, and each group's sufficient statistics."""
    rng = np.random.default_rng(seed)
    theta = rng.standard_normal(USERS) + 0.1 * (np.arange(USERS) % 2)
    x = np.outer(SLOPES, theta) + NOISE_SD * rng.standard_normal((4, USERS))
    unit = x.std(axis=1)
    parts = [((x - x.mean(axis=1, keepdims=True)) / unit[:, None])[:, g::2] for g in (0, 1)]
    groups = [
        {"mean": p.mean(axis=1), "squares": np.cov(p, bias=True), "count": np.array(USERS / 2)}
        for p in parts
    ]
    return np.concatenate([np.zeros(4), SLOPES / unit, np.log(NOISE_SD / unit), [0, 0]]), groups


def _row(name: str, fits: int, seconds: float, ess: float) -> dict[str, Any]:
    return {
        "sampler": name,
        "fits": fits,
        "seconds": seconds,
        "ESS of each": ess,
        "peak MiB": peak_mib(),
    }
