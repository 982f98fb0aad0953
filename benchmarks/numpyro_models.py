"""Claim: an unchanged NumPyro model gets 2x NumPyro's effective draws a second, and never fewer."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contender, Timing, least_ess, show, time_side_by_side
from benchmarks.samplers import CHAINS, load_numpyro


def run(repeats: int) -> list[dict[str, Any]]:
    from benchmarks import problems

    models = problems.SIMULATED
    if "JAXBAYES_REFERENCE_DATA" in os.environ:
        models = problems.REFERENCE + models
    rows = []
    for name in (model.__name__ for model in models):
        contenders = [Contender("jaxbayes", partial(_jaxbayes, name))]
        contenders += [Contender(m, partial(_numpyro, name, m)) for m in ("diagonal", "dense")]
        ours, *theirs = time_side_by_side(contenders, int, repeats, warm=False)
        best = max(theirs, key=_rate)
        rows.append(
            {"model": name, "sampler": ours.result[2], "our s": ours.cold, "our ESS": _ess(ours)}
            | {"NumPyro s": best.cold, "its ESS": _ess(best), "its metric": best.name}
            | {"our divergences": ours.result[1], "its divergences": best.result[1]}
            | {"our lead": _rate(ours) / _rate(best)}
        )
    mean = np.exp(np.mean(np.log([row["our lead"] for row in rows])))
    return show(f"NumPyro models, cold. The geometric mean of our lead is {mean:.2f}", rows)


def _ess(timing: Timing) -> float:
    return least_ess(timing.result[0])


def _rate(timing: Timing) -> float:
    return _ess(timing) / timing.cold


def _problem(name: str) -> tuple[Callable[..., None], dict[str, Any]]:
    from benchmarks import problems

    return (model := getattr(problems, name)), problems.case_of(model)[0]


def _jaxbayes(name: str) -> Callable[..., Any]:
    import jaxbayes.engine.frontends.numpyro  # noqa: F401  (BlackJAX's import is left to be timed)
    from jaxbayes import from_numpyro, sample

    model, arguments = _problem(name)

    def fit(_: int, seed: int) -> Any:
        post = sample(from_numpyro(model, **arguments), seed=seed)
        return post.draws, post.diagnostics.divergences, post.sampler

    return fit


def _numpyro(name: str, metric: str) -> Callable[..., Any]:
    load_numpyro()
    import jax
    from numpyro.infer import MCMC, NUTS, init_to_median, init_to_uniform

    model, arguments = _problem(name)
    # From its default start, NumPyro loses chains to false modes of these two.
    start = init_to_median if name in ("arma11", "lotka_volterra") else init_to_uniform

    def fit(_: int, seed: int) -> Any:
        kernel = NUTS(model, dense_mass=metric == "dense", init_strategy=start)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=CHAINS, progress_bar=False)
        mcmc.run(jax.random.key(seed), **arguments)
        draws = jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))
        return draws, int(mcmc.get_extra_fields()["diverging"].sum())

    return fit
