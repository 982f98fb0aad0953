"""Tables drawn from each variant with fixed priors, as the manual describes them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import squareform
from scipy.special import expit

PRIORS = {
    "slope": "normal(1, 0.25)",
    "intercept": "normal(0, 1)",
    "noise_sd": "lognormal(-0.6, 0.25)",
    "mu": "normal(0, 1)",
    "sigma": "lognormal(0, 0.2)",
    "scale": (0, 1),
}
CASES = (
    "groups and gaps",
    "two columns",
    "equal noise",
    "noise near 0",
    "pooled groups",
    "curve",
    "outliers",
    "limits",
    "components",
    "shared noise",
    "covariates",
)
MIXED = "yes/no and counts"  # beside a normal column; `fit` alone samples these, one at a time
WRONG = "wrong likelihood"  # the fit is told that the errors are a tenth smaller than they are
_KNOTS = np.array([-1.125, 0.0, 1.125])


class Replication(NamedTuple):
    users: pd.DataFrame
    options: dict[str, Any]  # of `fit`
    truth: dict[str, Any]  # as it is reported
    scores: np.ndarray


def draw(case: str, count: int, rng: np.random.Generator, errors: bool = False) -> Replication:
    """`errors` adds known ones, which keeps the rows from being compressed."""
    while case == MIXED:
        if mixed := _draw_mixed(count, rng):
            return mixed
    while True:
        found = _draw(case, count, rng, errors or case in ("two columns", WRONG))
        # Leaving tables out for what is in them does not disturb the calibration.
        if case != "pooled groups" or found.users["a"].corr(found.users["b"]) > 0.5:
            return found


def with_shape(draws: Any) -> dict[str, Any]:
    """A mixture's third and fourth moments stand for its components, which have no true order."""
    found = {name: draws[name] for name in draws if not name.startswith("component_")}
    if "component_mean" in draws:
        weight, m, sd = (draws[f"component_{name}"] for name in ("weight", "mean", "sd"))
        found["skewness"] = (weight * (m**3 + 3 * m * sd**2)).sum(axis=-1)
        found["kurtosis"] = (weight * (m**4 + 6 * (m * sd) ** 2 + 3 * sd**4)).sum(axis=-1)
    return found


def _draw(case: str, count: int, rng: np.random.Generator, errors: bool) -> Replication:
    size = {"two columns": 2, "shared noise": 4 if errors else 5}.get(case, 4)
    names, priors = list("abcde"[:size]), dict(PRIORS)
    options = {"columns": names, "anchor": "a", "noise": "diagonal", "transform": "none"}
    slope, intercept = np.r_[1, rng.normal(1, 0.25, size - 1)], np.r_[0, rng.normal(size=size - 1)]
    noise_sd = rng.lognormal(-0.6, 0.25, size)
    if case == "two columns":
        noise_sd[0], options["noise"] = 0.0, ["b"]
    if case == "equal noise":
        noise_sd[:], options["noise"] = noise_sd[0], "equal"
    if case == "noise near 0":
        noise_sd[0] = abs(rng.normal(0, 0.2))
        priors["noise_sd"] = dict.fromkeys(names, PRIORS["noise_sd"]) | {"a": "halfnormal(0.2)"}
    truth = {"slope": slope, "intercept": intercept, "noise_sd": noise_sd}
    theta, scores, extra = _engagement(case, count, rng, truth)
    values = intercept + np.outer(theta, slope)
    noise = noise_sd * rng.standard_normal((count, size))
    if "group" in extra:
        options["group"] = "group"
    if case == "pooled groups":
        del priors["mu"], priors["sigma"]
    if case == "components":
        options["components"] = 2
    if case == "covariates":
        options["covariates"] = ["tenure", "paid"]
    if case == "curve":
        if (bends := _bends(slope * truth["sigma"], rng)) is None:
            return _draw(case, count, rng, errors)
        at = np.r_[-2.25, _KNOTS, 2.25]
        heights = intercept + np.outer(truth["mu"] + truth["sigma"] * at, slope)
        values, truth["height"] = values + _bent(scores) @ bends, (heights + _bent(at) @ bends).T
        options |= {"curve": "piecewise", "knots": len(_KNOTS)}
    if case == "shared noise":
        block = slice(1, size - 1)
        truth["noise_corr"], root = _uniform_correlations(size - 2, rng)
        noise[:, block] = noise[:, block] / noise_sd[block] @ root.T * noise_sd[block]
        options["shared_noise"] = [names[block]]
    values += noise
    if errors:
        values[:, :2] += _known_errors(case, count, rng, extra, options)
    if case == "outliers":
        share, width = rng.beta(1, 3) / 2, 0.5 + rng.lognormal(0.5, 1, size)
        centre, wild = rng.normal(0, width / 2), rng.random(count) < share
        values[wild] = centre + width * rng.standard_t(2, (wild.sum(), size))
        truth |= {"outlier_share": share, "outlier_centre": centre, "outlier_scale": width}
        options["outliers"] = True
    if case == "limits":
        limit = rng.normal(-1, 1, count)
        extra["faint"], values[:, 3] = values[:, 3] < limit, np.maximum(values[:, 3], limit)
        options["upper_limits"] = {"d": "faint"}
    if case == "groups and gaps":
        values[:, 1:][rng.random((count, size - 1)) < 0.2] = np.nan
    users = pd.DataFrame(values, columns=names).assign(**extra)
    return Replication(users, options | {"priors": priors}, with_shape(truth), scores)


def _draw_mixed(count: int, rng: np.random.Generator) -> Replication | None:
    """From the default priors. None for a table that is left out for what is in it.

    Centres beyond 9 would always be left out, as a yes/no column or a count would hardly vary.
    """
    sds = np.array([1, 3, 3, 1.5])
    centre, loading = rng.normal(0, 10 * sds), rng.normal(0, sds)
    while (far := np.abs(centre) > [np.inf, 9, 9, 9]).any():
        centre[far] = rng.normal(0, 10 * sds[far])
    loading[1:3] = 10 * np.tanh(loading[1:3] / 10)
    noise_sd, dispersion = abs(rng.normal()), 1e-5 + rng.gamma(3, 0.5) ** 2
    theta = rng.standard_normal(count)
    a, b, c, d = centre[:, None] + loading[:, None] * theta
    columns = {"a": rng.normal(a, noise_sd), "b": rng.random(count) < expit(b)}
    columns["c"] = rng.random(count) < expit(c)
    columns["d"] = rng.poisson(np.exp(d) * rng.gamma(1 / dispersion, dispersion, count))
    values = np.array([*columns.values()], float)
    means, largest = values[1:].mean(axis=1), np.sort(values[3])[-5:]
    if (
        (means < 0.15).any()
        or (means > [0.85, 0.85, 20]).any()
        or largest[-1] > 10 + 5 * largest[0]
    ):
        return None
    if not ((sizes := np.abs(np.corrcoef(values)[0, 1:])) > 0.2).all() or sizes.max() > 0.65:
        return None
    kinds, sign = {"b": "binary", "c": "binary", "d": "count"}, np.sign(loading[0])
    options = {"columns": [*columns], "anchor": "a", "noise": "diagonal", "transform": "none"}
    options |= {"likelihoods": kinds, "priors": {"scale": (0, 1)}}
    slope = loading / loading[0]
    truth = {"slope": slope, "intercept": centre - slope * centre[0], "loading": sign * loading}
    truth |= {"noise_sd": np.r_[noise_sd, 0, 0, 0], "mu": centre[0], "dispersion": dispersion}
    return Replication(pd.DataFrame(columns), options, truth, sign * theta)


def _engagement(
    case: str, count: int, rng: np.random.Generator, truth: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Theta, the same as scores, and further columns. Adds what it draws to `truth`."""
    groups = {"groups and gaps": 3, "equal noise": 2, "pooled groups": 12}.get(case, 1)
    group = np.arange(count) % groups
    shares, within, extra = np.bincount(group) / count, rng.standard_normal(count), {}
    mu, sigma = rng.normal(size=groups), rng.lognormal(0, 0.2, groups)
    if case == "pooled groups":
        shift, log_spread = (abs(rng.normal(0, sd)) * rng.normal(size=groups) for sd in (1, 0.5))
        unit = abs(rng.normal())
        mu = rng.normal(0, 10) + unit * (shift - shares @ shift)
        sigma = unit * np.exp(log_spread - shares @ log_spread)
    if case == "components":
        weight = np.exp(rng.normal(0, 1.5, 2))
        weight, mean, sd = weight / weight.sum(), rng.normal(0, 2.5, 2), rng.lognormal(0, 0.5, 2)
        mean -= weight @ mean
        mean, sd = np.array([mean, sd]) / np.sqrt(weight @ (mean**2 + sd**2))
        own = rng.choice(2, count, p=weight)
        within = mean[own] + sd[own] * within
        truth |= {"component_weight": weight, "component_mean": mean, "component_sd": sd}
    variance = shares @ (sigma**2 + (mu - shares @ mu) ** 2)
    if case == "covariates":
        fixed = np.random.default_rng(0)
        extra = {"tenure": fixed.normal(24, 10, count), "paid": fixed.integers(2, size=count)}
        terms = np.column_stack(list(extra.values()))
        effect = rng.normal(0, 2.5, 2) / terms.std(axis=0)
        explained = (terms - terms.mean(axis=0)) @ effect
        within, variance = within + explained, variance * (1 + explained.var())
        truth["effect"] = effect / np.sqrt(1 + explained.var())
    truth |= {
        "mu": mu.squeeze(),
        "sigma": sigma.squeeze(),
        "loading": truth["slope"] * variance**0.5,
    }
    if groups > 1:
        extra["group"], truth["difference"] = group, (mu[1:] - mu[0]) / variance**0.5
    theta = mu[group] + sigma[group] * within
    return theta, (theta - shares @ mu) / variance**0.5, extra


def _known_errors(
    case: str, count: int, rng: np.random.Generator, extra: dict[str, Any], options: dict[str, Any]
) -> np.ndarray:
    sd, (first, second) = rng.uniform(0.1, 0.7, (2, count)), rng.standard_normal((2, count))
    extra["a_err"], extra["b_err"] = sd * (0.9 if case == WRONG else 1.0)
    options["errors"] = {"a": "a_err", "b": "b_err"}
    if case == "two columns":
        extra["r"], options["error_corr"] = rng.uniform(-0.3, 0.8, count), {("a", "b"): "r"}
        second = extra["r"] * first + np.sqrt(1 - extra["r"] ** 2) * second
    return (sd * [first, second]).T


def _bent(theta: np.ndarray) -> np.ndarray:
    """(theta, knot): a change of slope of 1 at each knot, less the line nearest to it."""
    tilt, level = stats.norm.sf(_KNOTS), stats.norm.pdf(_KNOTS) - _KNOTS * stats.norm.sf(_KNOTS)
    return np.maximum(theta[:, None] - _KNOTS, 0) - level - tilt * theta[:, None]


def _bends(loading: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """None as often as the prior turns such a curve down for doubling back."""
    bends = rng.normal(0, 0.5 * 1.125**0.5, (len(_KNOTS), len(loading)))
    slopes = loading + np.diff(_bent(np.r_[-2.25, _KNOTS, 2.25]), axis=0) / 1.125 @ bends
    chance = stats.logistic.cdf(slopes @ loading / (loading @ loading) / 0.05 + 2).prod()
    return bends if rng.random() < chance else None


def _uniform_correlations(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """By pair, and the Cholesky factor of their matrix."""
    while True:
        pairs = rng.uniform(-1, 1, size * (size - 1) // 2)
        if np.linalg.det(matrix := squareform(pairs) + np.eye(size)) > 0:
            return pairs, np.linalg.cholesky(matrix)
