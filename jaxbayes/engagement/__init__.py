"""Each user's unobserved engagement, from noisy attributes that lie along a line or a curve."""

from jaxbayes.engagement.check import Check
from jaxbayes.engagement.comparing import compare_columns
from jaxbayes.engagement.events import fit_events
from jaxbayes.engagement.fitting import fit
from jaxbayes.engagement.planning import simulate, sweep
from jaxbayes.engagement.result import Fit, compare_models

__all__ = [
    "Check",
    "Fit",
    "compare_columns",
    "compare_models",
    "fit",
    "fit_events",
    "simulate",
    "sweep",
]
