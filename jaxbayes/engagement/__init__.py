"""Each user's unobserved engagement, from noisy attributes that lie along a line."""

from jaxbayes.engagement.fitting import fit
from jaxbayes.engagement.result import Fit
from jaxbayes.engagement.simulation import simulate

__all__ = ["Fit", "fit", "simulate"]
