"""Bayesian fits over very many rows.

Names load on first use, so importing the package starts no JAX backend.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxbayes.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    from jaxbayes import engagement, playlist
    from jaxbayes.engine.api import sample, sample_rows
    from jaxbayes.engine.cluster import join_cluster
    from jaxbayes.engine.effects import Effect
    from jaxbayes.engine.frontends import from_numpyro
    from jaxbayes.engine.frontends.pymc import from_pymc
    from jaxbayes.engine.loo import compare
    from jaxbayes.engine.many import sample_many
    from jaxbayes.engine.model import Model
    from jaxbayes.engine.monte_carlo import monte_carlo
    from jaxbayes.engine.posterior import Posterior
    from jaxbayes.loading import load

__version__ = "0.4.0"
__all__ = [
    "ConvergenceWarning",
    "Effect",
    "InputError",
    "Model",
    "Posterior",
    "compare",
    "engagement",
    "from_numpyro",
    "from_pymc",
    "join_cluster",
    "load",
    "monte_carlo",
    "playlist",
    "sample",
    "sample_many",
    "sample_rows",
]

_HOMES = {
    "Effect": "engine.effects",
    "Model": "engine.model",
    "Posterior": "engine.posterior",
    "compare": "engine.loo",
    "from_numpyro": "engine.frontends",
    "from_pymc": "engine.frontends.pymc",
    "join_cluster": "engine.cluster",
    "load": "loading",
    "monte_carlo": "engine.monte_carlo",
    "sample": "engine.api",
    "sample_many": "engine.many",
    "sample_rows": "engine.api",
}


def __getattr__(name: str) -> Any:
    if name in ("engagement", "playlist"):
        return import_module(f"jaxbayes.{name}")
    if name in _HOMES:
        return getattr(import_module(f"jaxbayes.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
