"""Default priors on the standardised parameters, and replacements in the user's own units."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.checks import listed, one_of
from jaxbayes.engagement.design import Design
from jaxbayes.engagement.parts import largest_first
from jaxbayes.errors import InputError
from jaxbayes.readers.table import loosely

Params = dict[str, jax.Array]
LogDensity = Callable[[jax.Array], jax.Array]

PER_COLUMN = ("slope", "intercept", "noise_sd")
IN_ANCHOR_UNITS = ("slope", "intercept", "mu", "sigma")

_POSITIVE = ("noise_sd", "sigma")
_LOADING_SDS = {"normal": 1.0, "amount": 1.0, "binary": 3.0, "count": 1.5}
_FOLD = 0.005  # wider ones let chains stray to the negative side, where the whitening is wrong


def _gaussian(x: jax.Array, mean: jax.Array | float, sd: jax.Array | float) -> jax.Array:
    return -0.5 * ((x - mean) / sd) ** 2


def _student_t(x: jax.Array, df: float, centre: float, scale: float) -> jax.Array:
    return -0.5 * (df + 1) * jnp.log1p(((x - centre) / scale) ** 2 / df)


# name: (arguments, whether it needs a positive value, log density up to a constant)
_FAMILIES: dict[str, tuple[tuple[str, ...], bool, Callable[..., jax.Array]]] = {
    "flat": ((), False, lambda x: 0.0 * x),
    "normal": (("mean", "sd"), False, _gaussian),
    "student_t": (("df", "centre", "scale"), False, _student_t),
    "cauchy": (("centre", "scale"), False, lambda x, c, scale: _student_t(x, 1, c, scale)),
    "halfnormal": (("sd",), True, lambda x, sd: _gaussian(x, 0, sd)),
    "halfcauchy": (("scale",), True, lambda x, scale: _student_t(x, 1, 0, scale)),
    "exponential": (("scale",), True, lambda x, scale: -x / scale),
    "lognormal": (("mean", "sd"), True, lambda x, m, sd: _gaussian(jnp.log(x), m, sd) - jnp.log(x)),
}


@dataclass(frozen=True)
class _Named:
    """Equal priors let a fit reuse the trace of another."""

    family: str
    values: tuple[float, ...]

    def __call__(self, x: jax.Array) -> jax.Array:
        return _FAMILIES[self.family][2](x, *self.values)


@dataclass(frozen=True)
class Priors:
    """Each replacement is a density and the columns it holds for. It is the engine's log_prior."""

    anchor: int
    replaced: tuple[tuple[str, tuple[int, ...], LogDensity], ...]
    scales: dict[int, tuple[float, float]] = field(compare=False)  # a mean and sd, by column

    def data(self, design: Design, scatter_map: np.ndarray) -> dict[str, np.ndarray]:
        """The mean and sd that the defaults are for, standardised: 0 and 1 unless stated."""
        own = zip(design.origin, design.unit, strict=True)
        mean, sd = np.transpose([self.scales.get(i, usual) for i, usual in enumerate(own)])
        sd = sd / design.unit * [_LOADING_SDS[kind] for kind in design.kinds]
        by_level = np.where(scatter_map > 0, sd[:, None] / scatter_map.clip(1e-300), np.inf)
        return {
            "prior_mean": (mean - design.origin) / design.unit,
            "prior_sd": sd,
            "prior_scatter": by_level.min(axis=0),
        }

    def __call__(self, params: Params, data: Params) -> jax.Array:
        terms = {
            "loading": _gaussian(params["loading"], 0, data["prior_sd"]),
            "centre": _gaussian(params["centre"], data["prior_mean"], 10 * data["prior_sd"]),
            "scatter": _gaussian(params["scatter"], 0, data["prior_scatter"]),
        }
        if "shift" in params:
            terms["shift"] = _student_t(params["shift"], 3, 0, 2.5)
            terms["log_spread"] = _gaussian(params["log_spread"], 0, 1)
        for name, columns, density in self.replaced:
            self._replace(terms, name, np.array(columns), density, params, data)
        # Only the size of a scatter matters. Leaving it signed removes the edge at 0, and this
        # factor favours one sign without changing the size's prior, as s(x) + s(-x) = 1.
        fold = -jnp.logaddexp(0.0, -params["scatter"] / _FOLD)
        return jnp.concatenate([fold, *terms.values()]).sum()

    def _replace(
        self,
        terms: Params,
        name: str,
        columns: np.ndarray,
        density: LogDensity,
        params: Params,
        data: Params,
    ) -> None:
        """Swap default terms for `density` of the reported value, times its Jacobian."""
        centre = data["origin"] + data["unit"] * params["centre"]
        loading = data["unit"] * params["loading"]
        mu, sigma = centre[self.anchor], jnp.abs(loading[self.anchor])
        slope = loading / loading[self.anchor]
        shift, spread = largest_first(params) if "shift" in params else (jnp.zeros(1), jnp.ones(1))
        density = jax.vmap(density)
        if name == "slope":
            term = density(slope[columns]) - jnp.log(sigma)
            terms["loading"] = terms["loading"].at[columns].set(term)
        elif name == "intercept":
            terms["centre"] = (
                terms["centre"].at[columns].set(density((centre - slope * mu)[columns]))
            )
        elif name == "noise_sd":
            level = data["scatter_map"][columns].argmax(axis=1)
            noise_sd = data["unit"][columns] * jnp.sqrt(scatter_variance(params, data)[columns])
            terms["scatter"] = terms["scatter"].at[level].set(density(noise_sd))
        elif name == "mu":
            term = density(mu + loading[self.anchor] * shift)
            terms["centre"] = terms["centre"].at[self.anchor].set(term[0])
            terms["shift"] = term[1:] + jnp.log(sigma)
        else:
            term = density(sigma * spread)
            terms["loading"] = terms["loading"].at[self.anchor].set(term[0])
            terms["log_spread"] = term[1:] + jnp.log(sigma * spread[1:])


def scatter_variance(params: Mapping[str, Any], data: Mapping[str, Any]) -> Any:
    """By column, for NumPy or JAX arrays."""
    if len(params["scatter"]) == len(data["scatter_map"]):  # the map is the identity
        return params["scatter"] ** 2 + data["floor"]
    return data["scatter_map"] ** 2 @ (params["scatter"] ** 2 + data["floor"])


def choose_priors(given: object, design: Design, anchor: int, scatter_map: np.ndarray) -> Priors:
    if not isinstance(given, Mapping):
        raise InputError("priors is not a dict. Write it like {'slope': 'normal(0, 2)'}.")
    replaced: list[tuple[str, tuple[int, ...], LogDensity]] = []
    for name, prior in given.items():
        one_of("A key of priors", name, (*PER_COLUMN, "mu", "sigma", "scale"))
        if name == "scale":
            continue
        if name == "noise_sd":
            # One column for each free level, which under noise="equal" is the first.
            free = [int(level.argmax()) for level in (scatter_map > 0).T]
        else:
            free = [column for column in range(len(design.columns)) if column != anchor]
        if not free:
            raise InputError("priors has 'noise_sd', but no noise is estimated here. Leave it out.")
        for columns, its_prior in _by_column(name, prior, design, free):
            replaced.append((name, columns, _density(name, its_prior)))
    stated = _by_column("scale", given.get("scale", {}), design, range(len(design.columns)))
    scales = {column: _scale(pair) for columns, pair in stated for column in columns}
    return Priors(anchor, tuple(replaced), scales)


def _by_column(
    name: str, given: object, design: Design, free: Iterable[int]
) -> list[tuple[tuple[int, ...], object]]:
    if name in ("mu", "sigma") or not isinstance(given, Mapping):
        return [(tuple(free), given)]
    known = {loosely(design.columns[column]): column for column in free}
    label = f"A column in priors[{name!r}]"
    return [((known[one_of(label, loosely(n), known)],), own) for n, own in given.items()]


def _scale(pair: Any) -> tuple[float, float]:
    numbers = np.iterable(pair) and all(isinstance(n, Real) for n in pair)
    if not (numbers and len(pair) == 2 and np.isfinite(pair).all() and pair[1] > 0):
        raise InputError(
            f"priors['scale'] has {pair!r}. Give a mean and a positive sd, like (0, 1), or such "
            "a pair for each column, like {'spend': (100, 40)}."
        )
    return float(pair[0]), float(pair[1])


def _density(name: str, prior: object) -> LogDensity:
    if callable(prior) and not hasattr(prior, "rvs"):
        return partial(prior)  # equal to no other, as the globals that it reads may have changed
    usable = {
        family: f"{family}({', '.join(arguments)})"
        for family, (arguments, positive, _) in _FAMILIES.items()
        if name in _POSITIVE or not positive
    }
    problem = InputError(
        f"The prior for {name} is {prior!r}. Give a JAX function for its log density, or one of "
        f"{listed(usable.values())}, with positive scales."
    )
    match = re.fullmatch(r"(\w+) *(?:\((.*)\))?", loosely(prior))
    if not match or match[1] not in usable:
        raise problem
    arguments = _FAMILIES[match[1]][0]
    try:
        values = dict(
            zip(arguments, map(float, filter(None, (match[2] or "").split(","))), strict=True)
        )
    except ValueError:
        raise problem from None
    scales = [value for key, value in values.items() if key not in ("mean", "centre")]
    if not np.isfinite([*values.values()]).all() or min(scales, default=1) <= 0:
        raise problem
    return _Named(match[1], tuple(values.values()))
