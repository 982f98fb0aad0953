"""Synthetic users, and sweeps over simulated experiments with two groups."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from jaxbayes.checks import fraction, interval_level, seed_number, whole_number
from jaxbayes.engagement import discrete
from jaxbayes.engagement.conditional import noise_covariance
from jaxbayes.engagement.design import Design, Users
from jaxbayes.engagement.line import Line, heights_at
from jaxbayes.engagement.pseudo_rows import simplex
from jaxbayes.engagement.result import Fit
from jaxbayes.engagement.spec import KnownNoise, Noise, Variant
from jaxbayes.engine.posterior import Posterior
from jaxbayes.errors import InputError

MOST_CELLS = 10**9
USUAL_SLOPE, USUAL_NOISE_SD = (1.0, 0.8, 0.5, 1.5), 0.5

_DEFAULT_NAMES = ("spend", "logins", "features", "minutes")
MOST_FITS, MOST_USERS = 10**6, 10**9

_GROUPS = ("control", "treatment")
_PATTERNS = 1000  # of missing cells
_SIMULATED_USERS = 20_000


def simulate(
    *,
    users: int = 1000,
    slope: Sequence[float] = USUAL_SLOPE,
    intercept: float | Sequence[float] = 0.0,
    noise_sd: float | Sequence[float] = USUAL_NOISE_SD,
    mu: float | Mapping[Any, float] = 0.0,
    sigma: float | Mapping[Any, float] = 1.0,
    columns: Sequence[str] | None = None,
    errors: tuple[float, float] | None = None,
    missing: float = 0.0,
    truth: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """Draw users from the model.

    Args:
        users: how many.
        slope, intercept, noise_sd: a column is `intercept + slope * theta`, plus normal noise.
        columns: the names of the columns.
        mu, sigma: the mean and sd of engagement. A dict by label makes groups of equal size, and
            a column `group`.
        errors: adds a known error to every cell, its sd uniform on (low, high), and a column
            `<name>_err` for each signal.
        missing: the chance that a cell is blank.
        truth: adds each user's true engagement as `theta`.
        seed: the same one gives the same users.

    Returns:
        A frame with a row for each user, as `fit` takes it.

    Example:
        >>> jb.engagement.simulate(users=500, mu={"control": 0, "treatment": 0.2}, missing=0.1)
    """
    size = np.size(slope)
    count = whole_number("users", users, least=1, most=MOST_CELLS // max(size, 1))
    rng = np.random.default_rng(seed_number(seed))
    if columns is None:
        columns = _DEFAULT_NAMES[:size] if size <= 4 else [f"x{i + 1}" for i in range(size)]
    if len(set(columns)) != size or not size:
        raise InputError(f"There are {size} slopes and the columns {columns}. Give a name to each.")
    slopes = _checked_numbers("slope", slope, size)
    intercepts = _checked_numbers("intercept", intercept, size)
    noise_sds = _checked_numbers("noise_sd", noise_sd, size, low=0)
    error_range = None if errors is None else _checked_numbers("errors", errors, 2, low=0)
    chance = _checked_numbers("missing", missing, 1, low=0, high=1)[0]

    by_group = [given for given in (mu, sigma) if isinstance(given, Mapping)]
    labels = list(by_group[0]) if by_group else [None]
    if not labels or any(given.keys() != {*labels} for given in by_group):
        raise InputError("mu and sigma name different groups, or none. Give both the same labels.")
    mus, sigmas = ([g[k] for k in labels] if isinstance(g, Mapping) else g for g in (mu, sigma))
    group = np.arange(count) % len(labels)
    theta = _checked_numbers("sigma", sigmas, len(labels), low=0)[group] * rng.standard_normal(
        count
    )
    theta += _checked_numbers("mu", mus, len(labels))[group]

    frame: dict[str, np.ndarray] = {}
    stated = {}
    for name, its_slope, its_intercept, sd in zip(
        columns, slopes, intercepts, noise_sds, strict=True
    ):
        if error_range is not None:
            stated[f"{name}_err"] = rng.uniform(error_range.min(), error_range.max(), count)
            sd = np.hypot(sd, stated[f"{name}_err"])
        frame[name] = its_intercept + its_slope * theta + sd * rng.standard_normal(count)
        if chance:
            frame[name][rng.random(count) < chance] = np.nan
    frame |= stated
    if by_group:
        frame["group"] = pd.Series(labels).take(group).array
    if truth:
        frame["theta"] = theta
    return pd.DataFrame(frame, copy=False)


def _checked_numbers(
    name: str, given: ArrayLike, size: int, low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    try:
        values = np.broadcast_to(np.asarray(given, dtype=float), size)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {given!r}. Give one number, or {size} of them.") from None
    if not (np.isfinite(values) & (values >= low) & (values <= high)).all():
        raise InputError(f"{name} is {given!r}. Give finite numbers from {low} to {high}.")
    return values


@dataclass(frozen=True, eq=False)
class UserSource:
    """A line with normal noise, for an engagement with an sd of 1.

    Its trials are drawn as sufficient statistics, so any number of users costs the same.
    """

    names: tuple[str, ...]
    loading: np.ndarray
    covariance: np.ndarray  # of all the noise
    noise: Noise  # what a fit is told of it
    blocks: tuple[tuple[str, ...], ...] = ()
    seen: np.ndarray | float = 1.0  # the chance that a cell of each column is there

    def __post_init__(self) -> None:
        unknown = self.noise.kind != "equal" and self.noise.scattered(self.names).all()
        if np.count_nonzero(self.loading) < 2 + unknown or (unknown and self.pivot):
            raise InputError(
                "A sweep needs three columns that follow engagement, and noise in each. "
                "Two will do in a fit whose noise is stated."
            )

    @classmethod
    def stated(cls, slope: ArrayLike | None, noise_sd: ArrayLike | None) -> Self:
        slope = USUAL_SLOPE if slope is None else slope
        loading = _checked_numbers("slope", slope, np.size(slope))
        noise_sd = USUAL_NOISE_SD if noise_sd is None else noise_sd
        sds = _checked_numbers("noise_sd", noise_sd, len(loading), low=0)
        noise = Noise("diagonal", (), KnownNoise({}, [], None))
        return cls(tuple(map(str, range(len(loading)))), loading, np.diag(sds**2), noise)

    @classmethod
    def fitted(cls, fit: Fit) -> Self:
        """Errors that differ by row are taken at their usual size."""
        design, line = fit.design, fit.scorer.central
        variant, known = design.variant, design.known
        by_row = any(isinstance(value, str) for *_, value in known.correlations)
        if variant.knots or variant.outliers or variant.limits or by_row:
            raise InputError(
                "A sweep cannot simulate a curve, outliers, limits, or error correlations that "
                "differ by row. State slope and noise_sd, or give a fit without those."
            )
        if design.likelihoods:
            noise = Noise("diagonal", (), known)
            covariance = np.diag(_equivalent_noise(design, line))
            return cls(design.columns, line.loading[:, 0], covariance, noise, seen=_seen(fit))
        stated = {name: np.array([design.usual_errors.get(name, 0.0)]) for name in known.sources}
        users = Users(design, [np.zeros(1)], None, stated)
        units, sds = np.outer(design.unit, design.unit), fit.posterior["noise_sd"][0, 0]
        bare = line._replace(scatter_variance=0 * line.scatter_variance, shared=None)
        told = KnownNoise({}, [], (units * noise_covariance(users, bare)).tolist())
        kind = "equal" if sds[0] and np.ptp(sds) < 1e-9 * sds[0] else "chosen"
        noise = Noise(kind, tuple(np.array(design.columns)[sds > 0]), told)
        loading, covariance = design.unit * line.loading[:, 0], noise_covariance(users, line)
        return cls(design.columns, loading, units * covariance, noise, variant.blocks, _seen(fit))

    @property
    def anchor(self) -> int:
        """The column that follows engagement most closely."""
        return int(np.argmax(self.loading**2 / (self.loading**2 + self.covariance.diagonal())))

    @property
    def pivot(self) -> bool:
        return not self.covariance.diagonal().all()

    def worth(self, factor: float) -> float:
        """What a user tells of their group's mean, over what one with no missing cell would."""
        if np.min(self.seen) == 1:
            return 1.0
        total = np.outer(self.loading, self.loading) + factor**2 * self.covariance
        patterns = np.random.default_rng(0).random((_PATTERNS, len(total))) < self.seen
        whole, *each = (
            self.loading[seen] @ np.linalg.solve(total[np.ix_(seen, seen)], self.loading[seen])
            for seen in (np.ones(len(total), bool), *patterns)
        )
        return float(np.mean(each) / whole)

    def trial(
        self, users: int, factor: float, difference: float, rng: np.random.Generator
    ) -> tuple[Users, np.ndarray]:
        """Points with the moments of such users, and their weights. `factor` scales the noise."""
        size, counts = len(self.names), np.array([users - users // 2, users // 2])
        loading = self.loading * np.sign(self.loading[self.anchor])
        within = 1 - difference**2 / 4  # so that the population's variance is 1
        root = np.linalg.cholesky(within * np.outer(loading, loading) + factor**2 * self.covariance)
        points = []
        for count, shift in zip(counts, (-difference / 2, difference / 2), strict=True):
            # Bartlett's root of a Wishart matrix, which the squares about the mean are.
            squares = np.tril(rng.standard_normal((size, size)), -1)
            np.fill_diagonal(squares, np.sqrt(rng.chisquare(count - 1 - np.arange(size))))
            standard = rng.standard_normal((size, 1)) + squares @ simplex(size)
            points.append(shift * loading[:, None] + root @ standard / np.sqrt(count))
        values, weights = np.hstack(points), np.repeat(counts / (size + 1), size + 1)
        origin = values @ weights / users
        unit = np.sqrt((values - origin[:, None]) ** 2 @ weights / users)
        if (known := self.noise.known).matrix:
            known = replace(known, matrix=(factor**2 * np.array(known.matrix)).tolist())
        variant = Variant(blocks=self.blocks)
        design = Design(self.names, (), None, "group", _GROUPS, known, {}, origin, unit, variant)
        return Users(design, [*values], np.repeat([0, 1], size + 1)), weights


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
    """Simulate two groups and fit them, many times over, to plan an experiment.

    Args:
        fit: gives the line and its noise. Or state `slope` and `noise_sd`, as for `simulate`.
            Columns that are not normal are simulated as normal ones that tell as much.
        users: in both groups together, which are of one size.
        difference: between the groups' mean engagement, in population sds.
        noise: a factor on every column's noise.
        fits: for each row.
        power: what `users_needed` is worked out for.
        level: the probability of the intervals.
        chains, draws, seed, progress: as in `jaxbayes.sample`.

    Returns:
        A row for each combination of `users`, `noise` and `difference`, with the bias, coverage,
        power and width of the comparison, and `users_needed`.

    Example:
        >>> jb.engagement.sweep(users=[2000, 20_000], difference=0.05, fits=30)
    """
    if fit is not None and not (isinstance(fit, Fit) and slope is None and noise_sd is None):
        raise InputError("Give either a fit, or slope and noise_sd.")
    source = UserSource.stated(slope, noise_sd) if fit is None else UserSource.fitted(fit)
    least = 2 * (len(source.loading) + 2)
    grid = list(
        product(
            [
                whole_number("users", count, least=least, most=MOST_USERS)
                for count in np.ravel(users)
            ],
            _checked_numbers("noise", noise, np.size(noise), low=0.001, high=1000),
            _checked_numbers("difference", difference, np.size(difference), low=-1.9, high=1.9),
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


def _fit_all(
    source: UserSource,
    settings: list[tuple[int, float, float]],
    keep: Callable[[Posterior], list[float]],
    options: dict[str, Any],
) -> list[list[float]]:
    from jaxbayes.engagement.sampling import sample_each  # which imports JAX

    def derived(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        difference = np.diff(found["mu"])[..., 0] / found["loading"][..., source.anchor]
        return {"difference": difference, **{name: found[name] for name in ("loading", "noise_sd")}}

    rng = np.random.default_rng(options["seed"])
    trials = (source.trial(users, noise, gap, rng) for users, noise, gap in settings)
    with warnings.catch_warnings(action="ignore"):  # the table says how many converged
        return sample_each(
            trials,
            source.noise,
            source.anchor,
            source.pivot,
            derived=derived,
            keep=keep,
            **options,
        )


def _equivalent_noise(design: Design, line: Line) -> np.ndarray:
    """The variances of normal columns that would tell as much of a group's mean as these do.

    What a user tells of it is the share of the variance of engagement that their score explains.
    """
    rng, spreads = np.random.default_rng(0), discrete.spreads(design, line)
    heights = heights_at(line, rng.standard_normal(_SIMULATED_USERS))[:, 0]
    values, precision = rng.normal(heights, np.sqrt(spreads)[:, None]), np.zeros(len(heights))
    for column, name in enumerate(design.columns):
        cells, likelihood = (heights[column], spreads[column]), design.likelihoods.get(name)
        precision[column] = likelihood.information(*cells).mean() if likelihood else 1 / cells[1]
        if likelihood:
            values[column] = likelihood.draw(*cells, rng)
    users = Users(design, [*(design.origin + design.unit * values.T).T], None)
    alike = line._replace(shift=np.zeros((1, 1)), spread=np.ones((1, 1)), effect=None)
    unexplained = discrete.moments(alike, users)[1].mean()
    return precision @ line.loading[:, 0] ** 2 / (1 / unexplained - 1) / precision


def _seen(fit: Fit) -> np.ndarray | float:
    """How often each column is there when another is. The check omits a column with no noise."""
    if fit.checked is None:
        return 1.0
    together = fit.checked.together
    own, others = together.diagonal(), together.trace() - together.diagonal()
    return np.where(own * others > 0, (together.sum(axis=1) - own) / others.clip(1e-9), 1).round(6)
