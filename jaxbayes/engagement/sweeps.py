"""`sweep`: simulate two groups and fit them, many times over, to plan an experiment."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxbayes.checks import fraction, interval_level, seed_number, whole_number
from jaxbayes.engagement.design import Design, KnownNoise, Variant
from jaxbayes.engagement.result import Fit
from jaxbayes.engagement.simulation import checked_numbers
from jaxbayes.engagement.statistics import compress
from jaxbayes.engagement.users import Users
from jaxbayes.engine.posterior import Posterior
from jaxbayes.errors import InputError

MOST_FITS, MOST_CELLS = 10**6, 10**11
_GROUPS = ("control", "treatment")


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
    loading, sds = _line(fit, slope, noise_sd)
    least = 2 * (len(loading) + 2)
    grid = list(
        product(
            [whole_number("users", count, least=least) for count in np.ravel(users)],
            checked_numbers("noise", noise, np.size(noise), low=0.001, high=1000),
            checked_numbers("difference", difference, np.size(difference), low=-1.9, high=1.9),
        )
    )
    fits, level = whole_number("fits", fits, least=2), interval_level(level)
    sds_needed = ndtri((1 + level) / 2) + ndtri(fraction("power", power))
    cells = fits * len(loading) * sum(count for count, *_ in grid)
    if not 0 < fits * len(grid) <= MOST_FITS or cells > MOST_CELLS:
        raise InputError(
            f"The sweep has {fits * len(grid):,} fits of {cells:,} cells in all, and the limits "
            f"are {MOST_FITS:,} and {MOST_CELLS:,}. Change the grid, or fits."
        )

    def keep(posterior: Posterior) -> list[float]:
        found = posterior["difference"]
        ends = np.quantile(found, [(1 - level) / 2, (1 + level) / 2])
        diagnostics = posterior.diagnostics
        ess = min(diagnostics.min_ess_bulk, diagnostics.min_ess_tail)
        return [found.mean(), found.std(), *ends, diagnostics.ok, ess]

    settings = [setting for setting in grid for _ in range(fits)]
    options = {"chains": chains, "draws": draws, "seed": seed_number(seed), "progress": progress}
    found = np.reshape(_fit_all(loading, sds, settings, keep, options), (len(grid), fits, -1))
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


def _line(fit: Fit | None, slope: Any, noise_sd: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each column's loading and noise, the strongest column first and rising."""
    if fit is None:
        slope = (1.0, 0.8, 0.5, 1.5) if slope is None else slope
        loading = checked_numbers("slope", slope, np.size(slope))
        noise = checked_numbers(
            "noise_sd", 0.5 if noise_sd is None else noise_sd, len(loading), low=0
        )
    elif not isinstance(fit, Fit) or slope is not None or noise_sd is not None:
        raise InputError("Give either a fit, or slope and noise_sd.")
    elif fit.design.variant != Variant() or fit.design.known != KnownNoise({}, [], None):
        raise InputError(
            "A sweep needs a fit of a plain line with no stated errors. State slope and noise_sd."
        )
    else:
        loading, noise = (fit.posterior[name].mean(axis=(0, 1)) for name in ("loading", "noise_sd"))
    if np.count_nonzero(loading) < 3 or not noise.all():
        raise InputError("A sweep needs three columns that follow engagement, and noise in each.")
    order = np.argsort(-np.abs(loading) / noise, kind="stable")
    return np.abs(loading[order]), noise[order]


def _fit_all(
    loading: np.ndarray,
    noise_sd: np.ndarray,
    settings: list[Any],
    keep: Any,
    options: dict[str, Any],
) -> list[Any]:
    from jaxbayes.engagement.likelihood import row_logdensity
    from jaxbayes.engagement.model import Model, engine_rows, model_data
    from jaxbayes.engagement.parts import parts_of
    from jaxbayes.engagement.priors import choose_priors
    from jaxbayes.engagement.starts import starting_values
    from jaxbayes.engine.many import sample_many

    size, rng = len(loading), np.random.default_rng(options["seed"])
    names, known = tuple(map(str, range(size))), KnownNoise({}, [], None)
    design = Design(names, (), None, "group", _GROUPS, known, {}, np.zeros(size), np.ones(size))
    model, halves = (
        Model(choose_priors({}, design, 0, np.eye(size)), parts_of(design)),
        np.ones(2) / 2,
    )

    def datasets() -> Iterator[dict[str, Any]]:
        for users, factor, difference in settings:
            group = np.arange(users) % 2
            within = np.sqrt(1 - difference**2 / 4)  # so that the population's sd is 1
            theta = difference * (group - 0.5) + within * rng.standard_normal(users)
            values = factor * noise_sd[:, None] * rng.standard_normal((size, users))
            values += np.outer(loading, theta)
            own = replace(design, origin=values.mean(axis=1), unit=values.std(axis=1))
            points = compress(values, group, own.origin)
            rows = engine_rows(Users.standing_in(own, points), gaps=False)
            data = model_data(own, model.parts, np.eye(size), np.bincount(group))
            yield data | {"rows": {n: v.T for n, v in rows.items()}, "weights": points.weights}

    def logdensity(params: dict[str, Any], data: dict[str, Any]) -> Any:
        terms = row_logdensity(model.line(params, data), data["rows"], data, linked=(), pivot=False)
        return model.log_prior(params, data) + terms @ data["weights"]

    def derived(draws: dict[str, np.ndarray], data: dict[str, Any]) -> dict[str, np.ndarray]:
        own = replace(design, origin=data["origin"], unit=data["unit"])
        found = model.reported(draws, data, own, halves, anchor=0, rising=0)
        difference = np.diff(found["mu"])[..., 0] / found["loading"][..., 0]
        return {"difference": difference, **{name: found[name] for name in ("loading", "noise_sd")}}

    standardised = loading / np.hypot(loading, settings[0][1] * noise_sd)
    correlation = np.outer(standardised, standardised)
    np.fill_diagonal(correlation, 1.0)
    starts = starting_values(correlation, np.eye(size), model.parts)
    with warnings.catch_warnings(action="ignore"):  # the table says how many converged
        return sample_many(logdensity, starts, datasets(), derived=derived, keep=keep, **options)
