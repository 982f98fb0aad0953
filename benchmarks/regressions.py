"""Claim: the whole posterior of a tall regression, for the time of glum's point estimate."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender, show, time_side_by_side

PRIOR_SD = 2.0
CASES = (
    ("logistic", 1_000_000, 10),
    ("Poisson", 1_000_000, 10),
    ("logistic", 10_000_000, 10),
    ("Poisson", 10_000_000, 10),
    ("logistic", 1_000_000, 100),
    ("logistic", 1_000_000, 300),
)


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for family, count, size in CASES:
        contenders = [Contender(f.__name__, partial(f, family)) for f in (_jaxbayes, _glum)]
        data = partial(make_rows, family=family, count=count, size=size)
        ours, glum = time_side_by_side(contenders, data, repeats if count * size < 5e7 else 1)
        mean, sd, sampler = ours.result
        if (gap := np.abs((mean - glum.result) / sd).max()) > 0.15:
            raise SystemExit(f"glum's estimate is {gap:.2f} posterior sds from our mean")
        rows.append(
            {"model": family, "rows": count, "coefficients": size, "sampler": sampler}
            | {
                "cold s": ours.cold,
                "warm s": ours.warm,
                "glum s": min(glum.cold, glum.warm or np.inf),
            }
        )
        rows[-1] |= {
            f"times glum, {k}": (getattr(ours, k) or np.nan) / rows[-1]["glum s"]
            for k in ("cold", "warm")
        }
        rows[-1] |= {"peak MiB": ours.peak_mib}
    return show("Regressions written in NumPyro, against glum's point estimate", rows)


def make_rows(seed: int, family: str, count: int, size: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, size))
    linear = x @ np.linspace(-1, 1, size) * (10 / size) ** 0.5
    y = (
        rng.logistic(size=count) < linear
        if family == "logistic"
        else rng.poisson(np.exp(linear / 4))
    )
    return {"x": x, "y": y.astype(np.int64)}


def _jaxbayes(family: str) -> Callable[..., Any]:
    import numpyro
    import numpyro.distributions as dist

    import jaxbayes.engine.frontends.numpyro  # noqa: F401  (imports are not timed)
    from jaxbayes import from_numpyro, sample

    def model(x: Any, y: Any) -> None:
        linear = x @ numpyro.sample("beta", dist.Normal(0, PRIOR_SD).expand([x.shape[1]]))
        law = (
            dist.Bernoulli(logits=linear) if family == "logistic" else dist.Poisson(jnp.exp(linear))
        )
        numpyro.sample("y", law, obs=y)

    import jax.numpy as jnp

    def fit(rows: Any, seed: int) -> Any:
        post = sample(from_numpyro(model, **rows), seed=seed)
        return post["beta"].mean((0, 1)), post["beta"].std((0, 1)), post.sampler

    return fit


def _glum(family: str) -> Callable[..., Any]:
    from glum import GeneralizedLinearRegressor

    def fit(rows: Any, _seed: int) -> Any:
        penalty = {"alpha": 1 / (PRIOR_SD**2 * len(rows["y"])), "l1_ratio": 0}
        name = "binomial" if family == "logistic" else "poisson"
        fitted = GeneralizedLinearRegressor(
            family=name, fit_intercept=False, gradient_tol=1e-6, **penalty
        )
        return fitted.fit(rows["x"], rows["y"]).coef_

    return fit
