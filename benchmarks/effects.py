"""Claim: an effect for each user, in the time of GPBoost's point estimate, well ahead of NumPyro.

NumPyro needs many minutes for the two larger models. Unless JAXBAYES_BENCH_FULL is set it makes a
run of a tenth of the length on them, whose time and ESS are scaled up and marked as estimated.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Contender, least_ess, show, time_side_by_side, timed
from benchmarks.samplers import CHAINS, load_numpyro

WARMUP, DRAWS, SHORTER = 500, 1000, 10
USERS = (100_000, 5000)
AGAINST_GPBOOST = (("logistic", 1_000_000, 50_000), ("Poisson", 1_000_000, 50_000))
LARGEST = ("logistic", 10_000_000, 1_000_000)


def run(repeats: int) -> list[dict[str, Any]]:
    return [*against_gpboost(repeats), *against_numpyro()]


def against_gpboost(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for family, count, users in (*AGAINST_GPBOOST, LARGEST):
        alone = (family, count, users) == LARGEST
        loaders = (_jaxbayes,) if alone else (_jaxbayes, _gpboost)
        contenders = [Contender(load.__name__, partial(load, family)) for load in loaders]
        data = partial(simulated, family=family, count=count, users=users)
        ours, *peer = time_side_by_side(contenders, data, 1 if alone else repeats)
        row = {"model": family, "rows": count, "users": users, "cold s": ours.cold}
        row |= {"warm s": ours.warm, "peak MiB": ours.peak_mib, "GPBoost s": None}
        row |= dict.fromkeys(["times GPBoost, cold", "times GPBoost, warm"])
        if peer:
            slopes = ours.result[0]["b"][..., 1:]
            # Its one node biases the intercept and the sd, and the slopes much less.
            if (gap := np.abs(slopes.mean((0, 1)) - peer[0].result[1:]).max()) > 0.01:
                raise SystemExit(f"GPBoost's slopes are {gap:.3f} from our means")
            row["GPBoost s"] = best = min(peer[0].cold, peer[0].warm or np.inf)
            row["times GPBoost, cold"] = ours.cold / best
            row["times GPBoost, warm"] = ours.warm and ours.warm / best
        rows.append(row)
    return show("An intercept for each user, written in NumPyro, against a point estimate", rows)


def against_numpyro() -> list[dict[str, Any]]:
    cases = {"users": ("logistic", partial(simulated, count=USERS[0], users=USERS[1]))}
    if "JAXBAYES_REFERENCE_DATA" in os.environ:
        cases |= {"VerbAgg": ("logistic", verbagg), "InstEval": ("normal", insteval)}
    rows = []
    for name, (family, data) in cases.items():
        shorter = 1 if name == "VerbAgg" or "JAXBAYES_BENCH_FULL" in os.environ else SHORTER
        contenders = [
            Contender("jaxbayes", partial(_jaxbayes, family)),
            Contender("NumPyro", partial(_numpyro, family, shorter)),
        ]
        ours, peer = time_side_by_side(contenders, data, 1, warm=False)
        (draws, sampler), (theirs, seconds) = ours.result, peer.result
        gaps = [
            np.abs((v - theirs[n].mean((0, 1))).mean((0, 1)) / v.std((0, 1)))
            for n, v in draws.items()
        ]
        if (gap := np.hstack(gaps).max()) > 5 / np.sqrt(least_ess(theirs)) + 0.1:
            raise SystemExit(f"NumPyro's means for {name} are {gap:.2f} sds from ours")
        ess = least_ess(draws), shorter * least_ess(theirs)
        rows.append(
            {"model": name, "sampler": sampler, "our s": ours.cold, "our ESS": ess[0]}
            | {"NumPyro": "in full" if shorter == 1 else "estimated", "its s": seconds}
            | {"its ESS": ess[1], "our lead": ess[0] / ours.cold / (ess[1] / seconds)}
        )
    return show("Effects, cold. ESS is the least over the coefficients and sds", rows)


def simulated(seed: int, count: int, users: int, family: str = "logistic") -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    x, user = rng.standard_normal((count, 5)), rng.integers(users, size=count)
    x[:, 0] = 1
    linear = x @ [-0.5, 0.5, -0.3, 0.2, 0] + 0.8 * rng.standard_normal(users)[user]
    y = rng.logistic(size=count) < linear if family == "logistic" else rng.poisson(np.exp(linear))
    return {"x": x, "groups": {"user": user}, "counts": {"user": users}, "y": y.astype(np.int64)}


def verbagg(_seed: int) -> dict[str, Any]:
    return _reference("verbagg", "r2 == 'Y'", ["Anger", "Gender == 'M'"], ["id", "item"])


def insteval(_seed: int) -> dict[str, Any]:
    return _reference("insteval", "y", ["service"], ["s", "d"])


def _reference(name: str, y: str, x: list[str], factors: list[str]) -> dict[str, Any]:
    import pandas as pd

    table = pd.read_csv(Path(os.environ["JAXBAYES_REFERENCE_DATA"], "engine", f"{name}.csv"))
    groups = {factor: pd.factorize(table[factor])[0] for factor in factors}
    return {
        "x": np.column_stack([np.ones(len(table)), *map(table.eval, x)]).astype(float),
        "groups": groups,
        "counts": {factor: int(codes.max()) + 1 for factor, codes in groups.items()},
        "y": table.eval(y).to_numpy(int),
    }


def _model(family: str) -> Callable[..., None]:
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import plate, sample

    def model(x: Any, groups: Any, counts: Any, y: Any) -> None:
        linear = x @ sample("b", dist.Normal(0, 5).expand([x.shape[1]]))
        for name, codes in groups.items():
            sd = sample(f"sd {name}", dist.HalfNormal(2))
            with plate(f"{name} plate", counts[name]):  # centred suits NumPyro best on these data
                linear += sample(f"u {name}", dist.Normal(0, sd))[codes]
        if family == "normal":
            sample("y", dist.Normal(linear, sample("sd", dist.HalfNormal(2))), obs=y)
        elif family == "Poisson":
            sample("y", dist.Poisson(jnp.exp(linear)), obs=y)
        else:
            sample("y", dist.Bernoulli(logits=linear), obs=y)

    return model


def _shared(draws: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.asarray(v) for name, v in draws.items() if not name.startswith("u ")}


def _jaxbayes(family: str) -> Callable[..., Any]:
    import jaxbayes.engine.frontends.numpyro
    import jaxbayes.engine.frontends.numpyro_grouped
    import jaxbayes.engine.hierarchy.fitting  # noqa: F401  (imports are not timed)
    from jaxbayes import from_numpyro, sample

    model = _model(family)

    def fit(data: Any, seed: int) -> Any:
        post = sample(from_numpyro(model, **data), seed=seed, progress=False)
        return _shared(post.draws), post.sampler

    return fit


def _numpyro(family: str, shorter: int) -> Callable[..., Any]:
    load_numpyro()
    import jax
    from numpyro.infer import MCMC, NUTS, init_to_median

    model = _model(family)

    def fit(data: Any, seed: int) -> Any:
        """The draws, and the seconds that a full run takes."""
        warmup, draws = WARMUP if shorter == 1 else 150, DRAWS // shorter
        kernel = NUTS(partial(model, **data), init_strategy=init_to_median)
        mcmc = MCMC(
            kernel, num_warmup=warmup, num_samples=draws, num_chains=CHAINS, progress_bar=False
        )

        def finished(step: Callable[..., None]) -> None:
            step(jax.random.key(seed))
            jax.block_until_ready(mcmc.last_state)

        if shorter == 1:
            seconds = timed(finished, mcmc.run)[0]
        else:  # the rest of the warm-up is counted at the pace of sampling, which flatters NumPyro
            seconds = timed(finished, mcmc.warmup)[0]
            mcmc.num_samples = 2  # each length is compiled anew, which must not count as pace
            compiling, mcmc.num_samples = timed(finished, mcmc.run)[0], draws
            pace = (timed(finished, mcmc.run)[0] - compiling) / (draws - 2)
            seconds += pace * (WARMUP - warmup + DRAWS)
        return _shared(mcmc.get_samples(group_by_chain=True)), seconds

    return fit


def _gpboost(family: str) -> Callable[..., Any]:
    import gpboost

    def fit(data: Any, _seed: int) -> Any:
        likelihood = "bernoulli_logit" if family == "logistic" else "poisson"
        model = gpboost.GPModel(group_data=data["groups"]["user"], likelihood=likelihood)
        model.fit(y=data["y"], X=data["x"])
        return np.ravel(model.get_coef())[: data["x"].shape[1]]

    return fit
