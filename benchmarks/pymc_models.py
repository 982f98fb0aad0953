"""Unchanged PyMC models, against nutpie."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender, least_ess, show, time_side_by_side
from benchmarks.samplers import CHAINS, load_nutpie

MODELS = ("robust regression", "centred hierarchy", "non-centred hierarchy")


def run(repeats: int) -> list[dict[str, Any]]:
    rows = []
    for name in MODELS:
        contenders = [Contender(f.__name__, partial(f, name)) for f in (_jaxbayes, _nutpie)]
        ours, theirs = time_side_by_side(contenders, int, repeats, warm=False)
        ess, its_ess = least_ess(ours.result), least_ess(theirs.result[0])
        rows.append(
            {"model": name, "our s": ours.cold, "our ESS": ess, "nutpie s": theirs.cold}
            | {"of that, sampling": theirs.result[1], "its ESS": its_ess}
            | {"our lead": ess / ours.cold / (its_ess / theirs.cold)}
        )
    return show("PyMC models, cold", rows)


def _model(name: str) -> Any:
    import pymc as pm

    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(600, 5)), rng.integers(30, size=600)
    with pm.Model() as model:
        if name == "robust regression":
            spread = {"nu": pm.Gamma("df", 2, 0.1), "sigma": pm.HalfNormal("sigma", 2)}
            y = x.sum(axis=1) + rng.standard_t(4, 600)
            pm.StudentT("y", mu=x @ pm.Normal("beta", 0, 5, shape=5), observed=y, **spread)
            return model
        mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
        if name == "centred hierarchy":
            effect = pm.Normal("effect", mu, tau, shape=30)
        else:
            effect = mu + tau * pm.Normal("z", shape=30)
        y = rng.poisson(np.exp(rng.normal(1, 0.5, 30)[group] + 0.3 * x[:, 0]))
        pm.Poisson("y", np.e ** (effect[group] + pm.Normal("slope") * x[:, 0]), observed=y)
    return model


def _jaxbayes(name: str) -> Callable[..., Any]:
    load_nutpie()  # for its empty cache
    from jaxbayes import from_pymc, sample

    model = _model(name)
    return lambda _, seed: sample(from_pymc(model), seed=seed).draws


def _nutpie(name: str) -> Callable[..., Any]:
    kept = load_nutpie()
    import nutpie

    from benchmarks.harness import timed

    model = _model(name)

    def fit(_: int, seed: int, _kept: Any = kept) -> Any:
        options = {
            "chains": CHAINS,
            "seed": seed + 1,
            "progress_bar": False,
            "adaptation": "low_rank",
        }
        seconds, trace = timed(partial(nutpie.sample, nutpie.compile_pymc_model(model), **options))
        return {rv.name: trace["posterior"][rv.name].to_numpy() for rv in model.free_RVs}, seconds

    return fit
