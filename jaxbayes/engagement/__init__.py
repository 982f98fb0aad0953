"""Each user's unobserved engagement, from noisy attributes that lie along a line or a curve."""

from jaxbayes.engagement.check import Check
from jaxbayes.engagement.comparison import compare_models
from jaxbayes.engagement.fitting import fit
from jaxbayes.engagement.result import Fit
from jaxbayes.engagement.simulation import simulate

__all__ = ["Check", "Fit", "compare_models", "fit", "simulate"]
