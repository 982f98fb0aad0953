"""Shuffling a playlist daily and removing bad songs: what is heard, what is left, when to stop.

Only the simulations import JAX, and only when they run.
"""

from jaxbayes.playlist.distribution import Discrete
from jaxbayes.playlist.exact.forecasting import Forecast, forecast
from jaxbayes.playlist.exact.heard import distinct_heard, heard_once, repeats
from jaxbayes.playlist.exact.heard_in_log import heard_so_far
from jaxbayes.playlist.exact.remaining import BadLeft, bad_left
from jaxbayes.playlist.exact.share import bad_share, clean_run_needed, running_share
from jaxbayes.playlist.exact.stopping import Decision, should_stop
from jaxbayes.playlist.exports import Status, status
from jaxbayes.playlist.rules import StopRule
from jaxbayes.playlist.simulation.result import Simulation
from jaxbayes.playlist.simulation.shuffles import FewerRepeats, SpreadArtists, Weighted
from jaxbayes.playlist.simulation.simulating import simulate
from jaxbayes.playlist.simulation.sweeps import sweep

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
