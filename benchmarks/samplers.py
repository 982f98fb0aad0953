"""The peers' samplers, each set up as well as we know how, for any model."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import Length

CHAINS = 4
Draws = tuple[Any, float]  # (chain, draw, ...) by name, and the gradients taken


def load_numpyro() -> Callable[..., Draws]:
    # We compile without these fusions too. With them NumPyro is slower, and runs out of memory.
    os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    import jax
    from numpyro.infer import MCMC, NUTS, init_to_value

    method = "parallel" if jax.default_backend() == "cpu" else "vectorized"

    def sample(model: Any, inputs: Any, init: Any, seed: int, length: Length) -> Draws:
        probing = {"max_tree_depth": 3, "step_size": 1e-6} if length.probing else {}
        kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=init), **probing)
        warmup = 0 if length.probing else 500
        mcmc = MCMC(
            kernel,
            num_warmup=warmup,
            num_samples=length.draws,
            num_chains=CHAINS,
            chain_method=method,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(seed), inputs, extra_fields=["num_steps"])
        steps = int(mcmc.get_extra_fields()["num_steps"].sum())
        return mcmc.get_samples(group_by_chain=True), steps * (1 + warmup / length.draws)

    return sample


def load_nutpie() -> Callable[..., Draws]:
    # An empty cache makes the first call cold, as it is for the others.
    cache = tempfile.TemporaryDirectory()
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache.name}"
    os.environ["NUMBA_CACHE_DIR"] = cache.name
    import nutpie
    import pymc as pm

    warnings.filterwarnings("ignore", "Found chain dimension")  # as it does for a probe
    kept: dict[str, Any] = {"cache": cache}

    def sample(build: Any, inputs: Any, init: Any, seed: int, length: Length) -> Draws:
        if "model" not in kept:
            with pm.Model() as model:
                build({name: pm.Data(name, values) for name, values in inputs.items()})
            kept["model"] = nutpie.compile_pymc_model(model, initial_points=init, jitter_rvs=set())
        warmup = 1 if length.probing else 400
        trace = nutpie.sample(
            kept["model"].with_data(**inputs),
            draws=length.draws,
            tune=warmup,
            chains=CHAINS,
            seed=seed + 1,
            adaptation="diag" if length.probing else "low_rank",
            progress_bar=False,
            **{"maxdepth": 3} if length.probing else {},
        )
        steps = int(trace["sample_stats"]["n_steps"].sum())
        return trace["posterior"], steps * (1 if length.probing else 1 + warmup / length.draws)

    return sample


def has_stan() -> bool:
    try:
        import cmdstanpy

        return bool(cmdstanpy.cmdstan_path())
    except (ImportError, ValueError):
        return False


def load_stan(name: str) -> Callable[..., Draws]:
    """Compiling, which takes about half a minute, is not counted against Stan."""
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    source, built = Path(__file__).with_name("stan") / f"{name}.stan", Path("build/stan")
    built.mkdir(parents=True, exist_ok=True)
    if not (copy := built / source.name).exists() or copy.read_text() != source.read_text():
        copy.write_text(source.read_text())
    model = cmdstanpy.CmdStanModel(stan_file=copy, stanc_options={"O1": True})

    def sample(inputs: Any, init: Any, seed: int, length: Length) -> Draws:
        probing = {"max_treedepth": 3, "step_size": 1e-6, "adapt_engaged": False}
        warmup = 0 if length.probing else 500
        fit = model.sample(
            inputs,
            chains=CHAINS,
            seed=seed + 1,
            inits=init,
            iter_warmup=warmup,
            iter_sampling=length.draws,
            metric="dense_e",
            sig_figs=12,
            show_progress=False,
            **probing if length.probing else {},
        )
        draws = {n: v.reshape(CHAINS, length.draws, -1) for n, v in fit.stan_variables().items()}
        return draws, fit.method_variables()["n_leapfrog__"].sum() * (1 + warmup / length.draws)

    return sample
