"""Bayesian fits over very many rows.

Names load on first use, so importing the package starts no JAX backend.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxbayes.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    from jaxbayes import engagement, playlist
    from jaxbayes.engagement.result import load
    from jaxbayes.engine.api import sample, sample_rows
    from jaxbayes.engine.cluster import join_cluster
    from jaxbayes.engine.many import sample_many
    from jaxbayes.engine.model import Model
    from jaxbayes.engine.monte_carlo import monte_carlo
    from jaxbayes.engine.posterior import Posterior

__version__ = "0.3.0"
__all__ = [
    "ConvergenceWarning",
    "InputError",
    "Model",
    "Posterior",
    "engagement",
    "join_cluster",
    "load",
    "monte_carlo",
    "playlist",
    "sample",
    "sample_many",
    "sample_rows",
]

_HOMES = {
    "Model": "engine.model",
    "Posterior": "engine.posterior",
    "join_cluster": "engine.cluster",
    "load": "engagement.result",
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
