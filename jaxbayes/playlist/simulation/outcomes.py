"""Estimates, with standard errors, from the runs of one or many settings."""

from collections.abc import Mapping

import numpy as np

from jaxbayes.engine.runs import describe, standard_error
from jaxbayes.playlist.rules import StopRule


def is_wrong(runs: Mapping[str, np.ndarray], rule: StopRule) -> np.ndarray:
    """Whether the rule stopped a run whose goal was not met."""
    return runs["stopped"] & (runs["bad_left"] > rule.goal.most_among(runs["songs_left"]))


def estimates(
    runs: Mapping[str, np.ndarray], rule: StopRule | None, level: float
) -> dict[str, dict[str, np.ndarray]]:
    """From arrays of (setting, run): for each outcome, its statistics by setting."""
    found = {name: describe(runs[name], level) for name in ("bad_left", "heard")}
    count = runs["bad_left"].shape[1]
    found["clean"] = _share(runs["bad_left"] == 0, count)
    if rule is not None:
        found["days"] = describe(runs["days"], level)
        found["stopped"] = _share(runs["stopped"], count)
        found["error_rate"] = _share(is_wrong(runs, rule), runs["stopped"].sum(axis=1))
    return found


def _share(hits: np.ndarray, among: np.ndarray | int) -> dict[str, np.ndarray]:
    share = hits.sum(axis=1) / np.where(np.asarray(among) > 0, among, np.nan)
    return {"mean": share, "se": standard_error(share * (1 - share), among)}
