"""`sweep`: simulate two groups and fit them, many times over, to plan an experiment."""

import warnings
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxbayes.checks import fraction, interval_level, seed_number, whole_number
from jaxbayes.engagement.planning.simulation import checked_numbers
from jaxbayes.engagement.planning.trials import Source
from jaxbayes.engagement.result import Fit
from jaxbayes.engine.posterior import Posterior
from jaxbayes.errors import InputError

MOST_FITS, MOST_USERS = 10**6, 10**9


def sweep(
    fit: Fit | None = None,
    *,
    users: int | Sequence[int],
    difference: float | Sequence[float],
    noise: float | Sequence[float] = 1.0,
    slope: Sequence[float] | None = None,
    noise_sd: float | Sequence[float] | None = None,
    fits: int = 200,
    power: float = 0.8,
    level: float = 0.95,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """A row for each combination of `users`, `noise` and `difference`: bias, coverage and power.

    Args:
        fit: gives the line and its noise. Or state `slope` and `noise_sd`, as for `simulate`.
        users: in both groups together, which are of one size.
        difference: between the groups' mean engagement, in population sds.
        noise: a factor on every column's noise.
        fits: for each row.
        power: what `users_needed` is worked out for.
    """
    if fit is not None and not (isinstance(fit, Fit) and slope is None and noise_sd is None):
        raise InputError("Give either a fit, or slope and noise_sd.")
    source = Source.stated(slope, noise_sd) if fit is None else Source.fitted(fit)
    least = 2 * (len(source.loading) + 2)
    grid = list(
        product(
            [
                whole_number("users", count, least=least, most=MOST_USERS)
                for count in np.ravel(users)
            ],
            checked_numbers("noise", noise, np.size(noise), low=0.001, high=1000),
            checked_numbers("difference", difference, np.size(difference), low=-1.9, high=1.9),
        )
    )
    fits, level = whole_number("fits", fits, least=2), interval_level(level)
    sds_needed = ndtri((1 + level) / 2) + ndtri(fraction("power", power))
    if not 0 < fits * len(grid) <= MOST_FITS:
        raise InputError(
            f"The sweep has {fits * len(grid):,} fits, and the limit is {MOST_FITS:,}. "
            "Change the grid, or fits."
        )

    def keep(posterior: Posterior) -> list[float]:
        found = posterior["difference"]
        ends = np.quantile(found, [(1 - level) / 2, (1 + level) / 2])
        diagnostics = posterior.diagnostics
        ess = min(diagnostics.min_ess_bulk, diagnostics.min_ess_tail)
        return [found.mean(), found.std(), *ends, diagnostics.ok, ess]

    worth = {factor: source.worth(factor) for factor in {factor for _, factor, _ in grid}}
    as_complete = [(max(least, round(n * worth[factor])), factor, gap) for n, factor, gap in grid]
    settings = [setting for setting in as_complete for _ in range(fits)]
    options = {"chains": chains, "draws": draws, "seed": seed_number(seed), "progress": progress}
    found = np.reshape(_fit_all(source, settings, keep, options), (len(grid), fits, -1))
    mean, sd, low, high, ok, ess = np.moveaxis(found, -1, 0)
    table = pd.DataFrame(grid, columns=["users", "noise", "difference"])
    truth = table[["difference"]].to_numpy()
    outcomes = {
        "bias": mean - truth,
        "coverage": (low <= truth) & (truth <= high),
        "power": ((low > 0) & (truth >= 0)) | ((high < 0) & (truth <= 0)),
    }
    for name, values in outcomes.items():
        table[name], table[f"{name}_se"] = values.mean(1), values.std(1, ddof=1) / fits**0.5
    needed = table["users"] * (sds_needed * sd.mean(axis=1) / table["difference"]) ** 2
    return table.assign(
        width=(high - low).mean(axis=1),
        users_needed=np.ceil(needed).replace(np.inf, np.nan),
        converged=ok.mean(axis=1),
        ess=ess.mean(axis=1),
    )


def _fit_all(source: Source, settings: list[Any], keep: Any, options: dict[str, Any]) -> list[Any]:
    from jaxbayes.engagement.model.refits import sample_each  # which imports JAX

    def derived(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        difference = np.diff(found["mu"])[..., 0] / found["loading"][..., source.anchor]
        return {"difference": difference, **{name: found[name] for name in ("loading", "noise_sd")}}

    rng = np.random.default_rng(options["seed"])
    trials = (source.trial(users, noise, gap, rng) for users, noise, gap in settings)
    with warnings.catch_warnings(action="ignore"):  # the table says how many converged
        return sample_each(
            trials, source.noise, source.anchor, source.pivot, derived=derived, keep=keep, **options
        )
