"""Claim: an effect for each user, in the time of GPBoost's point estimate, well ahead of NumPyro.

`python -m benchmarks.effects TABLE...` runs only some of the tables.
"""

import argparse
import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Contender, least_ess, show, time_side_by_side
from benchmarks.samplers import CHAINS, load_numpyro

WARMUP, DRAWS = 500, 1000
USERS = (100_000, 5000)
AGAINST_GPBOOST = (("logistic", 1_000_000, 50_000), ("Poisson", 1_000_000, 50_000))
LARGEST = ("logistic", 10_000_000, 1_000_000)
TABLES = ("GPBoost", "largest", "users", "VerbAgg", "InstEval")


def run(repeats: int, tables: Collection[str] = TABLES) -> list[dict[str, Any]]:
    sizes = [*AGAINST_GPBOOST * ("GPBoost" in tables), *[LARGEST] * ("largest" in tables)]
    models = [name for name in ("users", "VerbAgg", "InstEval") if name in tables]
    if "JAXBAYES_REFERENCE_DATA" not in os.environ and {*models} - {"users"}:
        print("VerbAgg and InstEval are left out, as JAXBAYES_REFERENCE_DATA is not set.")
        models = [name for name in models if name == "users"]
    rows = against_gpboost(sizes, repeats) if sizes else []
    return rows + [row for name in models for row in against_numpyro(name)]


def against_gpboost(sizes: list[tuple[str, int, int]], repeats: int) -> list[dict[str, Any]]:
    rows = []
    for family, count, users in sizes:
        alone = (family, count, users) == LARGEST
        loaders = (_jaxbayes,) if alone else (_jaxbayes, _gpboost)
        contenders = [Contender(load.__name__, partial(load, family)) for load in loaders]
        data = partial(simulated, family=family, count=count, users=users)
        ours, *peer = time_side_by_side(contenders, data, 1 if alone else repeats, warm=not alone)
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


def against_numpyro(name: str) -> list[dict[str, Any]]:
    family, data = {
        "users": ("logistic", partial(simulated, count=USERS[0], users=USERS[1])),
        "VerbAgg": ("logistic", verbagg),
        "InstEval": ("normal", insteval),
    }[name]
    contenders = [Contender(load.__name__, partial(load, family)) for load in (_jaxbayes, _numpyro)]
    ours, peer = time_side_by_side(contenders, data, 1, warm=False)
    (draws, sampler), theirs = ours.result, peer.result
    ess = least_ess(draws), least_ess(theirs)
    gaps = [(v.mean((0, 1)) - theirs[n].mean((0, 1))) / v.std((0, 1)) for n, v in draws.items()]
    if (gap := np.abs(np.hstack(gaps)).max()) > 5 * np.sqrt(1 / ess[0] + 1 / ess[1]):
        raise SystemExit(f"NumPyro's means for {name} are {gap:.2f} sds from ours")
    row = {"model": name, "sampler": sampler, "our s": ours.cold, "our ESS": ess[0]}
    row |= {"NumPyro s": peer.cold, "its ESS": ess[1]}
    row["our lead"] = ess[0] / ours.cold / (ess[1] / peer.cold)
    return show("Effects, cold. ESS is the least over the coefficients and sds", [row])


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


def _numpyro(family: str) -> Callable[..., Any]:
    load_numpyro()
    import jax
    from numpyro.infer import MCMC, NUTS, init_to_median

    model = _model(family)

    def fit(data: Any, seed: int) -> Any:
        kernel = NUTS(partial(model, **data), init_strategy=init_to_median)
        mcmc = MCMC(
            kernel, num_warmup=WARMUP, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False
        )
        mcmc.run(jax.random.key(seed))
        return _shared(mcmc.get_samples(group_by_chain=True))

    return fit


def _gpboost(family: str) -> Callable[..., Any]:
    import gpboost

    def fit(data: Any, _seed: int) -> Any:
        likelihood = "bernoulli_logit" if family == "logistic" else "poisson"
        model = gpboost.GPModel(group_data=data["groups"]["user"], likelihood=likelihood)
        model.fit(y=data["y"], X=data["x"])
        return np.ravel(model.get_coef())[: data["x"].shape[1]]

    return fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.effects")
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    run(arguments.repeats, arguments.tables)
