"""Shuffling a playlist daily and removing bad songs: what is heard, what is left, when to stop.

Only the simulations import JAX, and only when they run. `status` and `sweep`, which need pandas,
load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jaxbayes.playlist.distribution import Discrete
from jaxbayes.playlist.exact.heard import distinct_heard, heard_once, repeats
from jaxbayes.playlist.exact.remaining import BadLeft, bad_left, heard_so_far
from jaxbayes.playlist.exact.share import bad_share, clean_run_needed, running_share
from jaxbayes.playlist.exact.stopping import Decision, should_stop
from jaxbayes.playlist.forecasting import Forecast, forecast
from jaxbayes.playlist.options import StopRule
from jaxbayes.playlist.scenario import FewerRepeats, SpreadArtists, Weighted
from jaxbayes.playlist.simulation import Simulation, simulate

if TYPE_CHECKING:
    from jaxbayes.playlist.exports import Status, status
    from jaxbayes.playlist.sweeps import sweep

__all__ = [
    "BadLeft",
    "Decision",
    "Discrete",
    "FewerRepeats",
    "Forecast",
    "Simulation",
    "SpreadArtists",
    "Status",
    "StopRule",
    "Weighted",
    "bad_left",
    "bad_share",
    "clean_run_needed",
    "distinct_heard",
    "forecast",
    "heard_once",
    "heard_so_far",
    "repeats",
    "running_share",
    "should_stop",
    "simulate",
    "status",
    "sweep",
]

_HOMES = {"Status": "exports", "status": "exports", "sweep": "sweeps"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
