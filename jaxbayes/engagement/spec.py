"""What the user says of the noise and of the model's variant, and the combinations refused."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from msgspec import Meta

from jaxbayes.checks import listed, one_of, whole_number
from jaxbayes.engagement.likelihoods import Kind
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table, loosely

MOST_KNOTS, MOST_COMPONENTS = 15, 8

_USUAL_KNOTS = 5


Data = object  # a path or a glob, a frame, a dict of columns or an array, as `open_source` takes
Column = str | int  # as a user names it; the columns of a bare array go by number
Stated = str | float  # a column's name, or one number for all rows
Finite = Annotated[float, Meta(ge=-1e308, le=1e308)]


@dataclass(frozen=True)
class KnownNoise:
    errors: dict[str, str | Annotated[float, Meta(ge=0, le=1e308)]]
    correlations: list[tuple[str, str, str | Annotated[float, Meta(ge=-1, le=1)]]]
    matrix: list[list[Finite]] | None

    @property
    def sources(self) -> list[str]:
        """The columns that hold errors or correlations."""
        stated = [*self.errors.values(), *(value for _, _, value in self.correlations)]
        return [value for value in stated if isinstance(value, str)]

    def linked(self, columns: tuple[str, ...]) -> tuple[int, ...]:
        """The columns whose known noise is correlated with another's."""
        linked = {columns.index(name) for *pair, _ in self.correlations for name in pair}
        if self.matrix is not None:
            linked |= set(np.nonzero(self.matrix - np.diag(np.diag(self.matrix)))[0].tolist())
        return tuple(sorted(linked))


class Limit(NamedTuple):
    column: str
    side: Literal[-1, 1]  # 1 if the true value is below the one given, and -1 if above
    where: str | Finite  # a column of flags, or the limit itself
    flag: Literal[0, 1] = 1  # the flag that marks a limit


@dataclass(frozen=True)
class Variant:
    knots: Annotated[int, Meta(ge=0, le=MOST_KNOTS)] = 0
    components: Annotated[int, Meta(ge=1, le=MOST_COMPONENTS)] = 1
    outliers: bool = False
    limits: tuple[Limit, ...] = ()
    blocks: tuple[tuple[str, ...], ...] = ()  # of columns that share noise
    covariates: tuple[str, ...] = ()

    @property
    def named(self) -> list[str]:
        """The signal columns that it mentions."""
        return [*(limit.column for limit in self.limits), *(n for b in self.blocks for n in b)]

    @property
    def flags(self) -> list[str]:
        return [limit.where for limit in self.limits if isinstance(limit.where, str)]

    @property
    def pieces(self) -> int:
        return (self.knots + 1) * self.components


@dataclass(frozen=True)
class Noise:
    kind: str  # one of the option's names, or "chosen" for a list, or "matrix"
    chosen: tuple[str, ...]
    known: KnownNoise

    @property
    def named(self) -> list[str]:
        """The signal columns that these options mention."""
        pairs = [name for *pair, _ in self.known.correlations for name in pair]
        return [*self.chosen, *self.known.errors, *pairs]

    @property
    def is_stated(self) -> bool:
        """Whether anything was said about the noise, which ties the fit to the columns' units."""
        return bool(self.known.errors) or self.kind not in ("auto", "diagonal")

    @property
    def is_default(self) -> bool:
        return self.kind == "auto" and not self.known.errors

    def scattered(self, columns: tuple[str, ...]) -> np.ndarray:
        """Which columns have a noise level to estimate."""
        if self.kind == "chosen":
            return np.isin(columns, self.chosen)
        if self.kind == "auto" and len(columns) == 2 and self.known.errors:
            return np.array([False, True])
        return np.full(len(columns), self.kind not in ("none", "matrix"))

    def scatter_map(self, columns: tuple[str, ...], unit: np.ndarray) -> np.ndarray:
        """(column, free level): the standardised sd that one unit of each level gives a column."""
        if self.kind == "equal":
            return (unit.min() / unit)[:, None]
        return np.eye(len(columns))[:, self.scattered(columns)]

    def describe(self, columns: tuple[str, ...]) -> str:
        scattered = self.scattered(columns)
        parts = ["known errors"] if self.known.errors else []
        if self.kind == "matrix":
            parts.append("a known covariance")
        elif self.kind == "equal":
            parts.append("one level for all columns")
        elif scattered.all():
            parts.append("its own level in each column")
        elif scattered.any():
            parts.append(f"scatter in {', '.join(np.array(columns)[scattered])}")
        return " and ".join(parts)

    def check_against(self, columns: tuple[str, ...]) -> None:
        if outside := [name for name in dict.fromkeys(self.named) if name not in columns]:
            raise InputError(
                f"errors, error_corr or noise names {listed(outside)}, but the columns fitted are "
                f"{listed(columns)}. Add it to columns, or leave it out."
            )
        if self.known.matrix is not None and len(self.known.matrix) != len(columns):
            raise InputError(
                f"The noise matrix has {len(self.known.matrix)} rows for the {len(columns)} "
                f"columns {listed(columns)}. Give a row for each, in that order."
            )
        quiet = [n for n, has in zip(columns, self.scattered(columns), strict=True) if not has]
        quiet = [name for name in quiet if not self.known.errors.get(name)]
        if self.kind != "matrix" and len(quiet) > 1:
            raise InputError(
                f"The columns {listed(quiet)} have neither errors nor scatter, and at most one "
                "column can be exact. Give errors= for them, or name them in noise=."
            )


@dataclass(frozen=True)
class Spec:
    """The options of a fit, checked, with each column spelled as the table spells it."""

    columns: list[Column] | None  # as they were given
    id: str | None
    group: str | None
    outcome: str | None
    anchor: str | None
    noise: Noise
    variant: Variant
    transform: str
    stated_priors: tuple[str, ...]
    likelihoods: dict[str, Kind | Literal["normal"]]  # those stated, by column
    recognises: bool  # whether the user leaves the other columns' likelihoods to be found
    normal_only: str | None  # an option that rules those out

    @property
    def named(self) -> list[str]:
        """The signals that an option mentions, which are never set aside."""
        anchor = [] if self.anchor is None else [self.anchor]
        return [*self.noise.named, *self.variant.named, *self.likelihoods, *anchor]

    @property
    def roles(self) -> dict[str, str]:
        """The columns that have another use than as a signal, each with that use."""
        roles = dict.fromkeys(self.noise.known.sources, "a stated error")
        roles |= dict.fromkeys(self.variant.flags, "the flag of a limit")
        roles |= dict.fromkeys(self.variant.covariates, "a covariate")
        single = {"the id": self.id, "the group": self.group, "the outcome": self.outcome}
        return roles | {name: role for role, name in single.items() if name is not None}

    @property
    def guarded(self) -> bool:
        """Whether to look for columns that count the same events."""
        stated = self.variant.named or "noise_sd" in self.stated_priors
        return self.noise.is_default and not stated

    def check_variant(self, columns: tuple[str, ...]) -> None:
        variant, noise = self.variant, self.noise
        if outside := [name for name in variant.named if name not in columns]:
            raise InputError(
                f"A limit or shared_noise names {listed(outside)}, but the columns fitted are "
                f"{listed(columns)}. Add it to columns, or leave it out."
            )
        scattered = dict(zip(columns, noise.scattered(columns), strict=True))
        sharing = [name for block in variant.blocks for name in block]
        if fixed := [name for name in sharing if not scattered[name]]:
            raise InputError(
                f"shared_noise names {listed(fixed)}, where no noise is estimated. Give it scatter "
                "with noise=, or state the correlation with error_corr=."
            )
        apart = len(columns) - len(sharing) + len(variant.blocks)
        if variant.blocks and apart < (3 if all(scattered.values()) else 2):
            raise InputError(
                f"shared_noise leaves only {apart} columns or blocks with noise of their own, and "
                "it takes three to tell engagement from shared noise. Add a column, or split a "
                "block."
            )
        exact = [
            n
            for n in columns
            if not (scattered[n] or noise.known.errors.get(n) or noise.known.matrix)
        ]
        if variant.knots and exact:
            raise InputError(
                "curve='piecewise' cannot be combined with a column that has no noise "
                f"({exact[0]!r}), because its density would jump at each knot. Give it errors= or "
                "scatter."
            )


def read_spec(
    table: Table,
    *,
    columns: list[Column] | None = None,
    id: Column | None = None,
    group: Column | None = None,
    outcome: Column | None = None,
    anchor: Column | None = None,
    errors: object = None,
    error_corr: object = None,
    noise: object = "auto",
    transform: str = "auto",
    curve: str = "line",
    knots: int | None = None,
    outliers: bool = False,
    upper_limits: object = None,
    lower_limits: object = None,
    components: int = 1,
    shared_noise: object = None,
    covariates: object = None,
    priors: object = None,
    likelihoods: object = "auto",
) -> Spec:
    """The arguments are those of `fit`."""
    stated = _noise(table, noise, errors, error_corr)
    curved = one_of("curve", curve, ("line", "piecewise")) == "piecewise"
    if knots is not None and not curved:
        raise InputError("knots is given, but a line has none. Add curve='piecewise'.")
    if not isinstance(outliers, bool | np.bool_):
        raise InputError(f"outliers is {outliers!r}. Give True or False.")
    limits = (
        *_limits(table, "upper_limits", upper_limits, 1),
        *_limits(table, "lower_limits", lower_limits, -1),
    )
    if curved and limits:
        raise InputError(
            "curve='piecewise' cannot be combined with upper_limits or lower_limits, because "
            "engagement could not be integrated out exactly. Leave one of them out."
        )
    knots = whole_number(
        "knots", _USUAL_KNOTS if knots is None else knots, least=1, most=MOST_KNOTS
    )
    variant = Variant(
        knots=knots if curved else 0,
        components=whole_number("components", components, least=1, most=MOST_COMPONENTS),
        outliers=bool(outliers),
        limits=limits,
        blocks=_blocks(table, shared_noise),
        covariates=_names(table, "covariates", covariates, "['tenure', 'plan']"),
    )
    one_of("transform", transform, ("auto", "none", "rank", "log1p"))
    if transform in ("rank", "log1p") and (stated.known.errors or stated.known.matrix or limits):
        raise InputError(
            f"transform={transform!r} would change the units that the stated errors or limits are "
            "in. Leave transform out, or transform the columns yourself."
        )
    id, group, outcome, anchor = (
        None if name is None else table.find(name) for name in (id, group, outcome, anchor)
    )
    replaced = tuple(priors) if isinstance(priors, Mapping) else ()
    kinds = _likelihoods(table, likelihoods)
    normal_only = {
        "a stated noise": stated.is_stated,
        "curve='piecewise'": variant.knots,
        "components": variant.components > 1,
        "outliers": variant.outliers,
        "a limit": variant.limits,
        "shared_noise": variant.blocks,
        # A stated likelihood shows that the user knows the scale that a column is fitted on.
        "priors": {*replaced} - ({"scale"} if kinds else set()),
    }
    rival = next((option for option, used in normal_only.items() if used), None)
    if rival and {*kinds.values()} - {"normal"}:
        raise InputError(
            f"A likelihood other than 'normal' cannot be combined with {rival}, which is worked "
            "out for normal columns only. Leave one of them out."
        )
    recognises = transform == "auto" and likelihoods != "normal"
    roles = id, group, outcome, anchor
    return Spec(columns, *roles, stated, variant, transform, replaced, kinds, recognises, rival)


def _likelihoods(table: Table, given: object) -> dict[str, Any]:
    if isinstance(given, str) and given in ("auto", "normal"):
        return {}
    example = "{'orders': 'count', 'age': 'normal'}, or give 'auto' or 'normal'"
    return {
        table.find(name): one_of(f"likelihoods[{name!r}]", kind, (*get_args(Kind), "normal"))
        for name, kind in _items("likelihoods", given, example)
    }


def _noise(table: Table, noise: object, errors: object, error_corr: object) -> Noise:
    stated = {
        table.find(name): _stated(table, f"errors[{name!r}]", value, 0, math.inf)
        for name, value in _items("errors", errors, "{'x': 'x_err', 'y': 0.2}")
    }
    correlations: list[tuple[str, str, Stated]] = []
    for pair, value in _items("error_corr", error_corr, "{('x', 'y'): 'corxy'}"):
        names = sorted({table.find(name) for name in pair}) if isinstance(pair, tuple) else []
        if len(names) != 2 or not stated.keys() >= {*names}:
            raise InputError(f"error_corr has the key {pair!r}. Give two columns that have errors.")
        if any([first, second] == names for first, second, _ in correlations):
            raise InputError(f"error_corr gives {pair!r} twice. Give each pair once.")
        correlations.append(
            (names[0], names[1], _stated(table, f"error_corr[{pair!r}]", value, -1, 1))
        )
    if isinstance(noise, str):
        if noise not in ("auto", "diagonal", "equal", "none") and table.has(noise):
            noise = [noise]
        else:
            kind = one_of("noise", noise.lower(), ("auto", "diagonal", "equal", "none"))
            return Noise(kind, (), KnownNoise(stated, correlations, None))
    if isinstance(noise, list | tuple | set) and all(isinstance(n, str | int) for n in noise):
        return Noise(
            "chosen", tuple(map(table.find, noise)), KnownNoise(stated, correlations, None)
        )
    return Noise("matrix", (), KnownNoise(stated, correlations, _covariance(noise)))


def _items(option: str, given: object, example: str) -> list[tuple[object, object]]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{option} is not a dict. Write it like {example}.")
    return list((given or {}).items())


def _stated(table: Table, label: str, value: object, low: float, high: float) -> Stated:
    if isinstance(value, str):
        return table.find(value)
    if not isinstance(value, Real):
        raise InputError(f"{label} is not a column's name or a number. Put arrays in the table.")
    if not (low <= float(value) <= high and math.isfinite(value)):
        span = f"from {low} to {high}" if high < math.inf else "that is finite and not negative"
        raise InputError(f"{label} is {value}. Give a number {span}.")
    return float(value)


def _covariance(noise: object) -> list[list[float]]:
    try:
        matrix = np.array(noise, dtype=float)
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
        raise InputError(
            "noise is not understood. Give 'auto', 'diagonal', 'equal', 'none', a list of the "
            "columns that have scatter, or a square covariance matrix."
        )
    sd = np.sqrt(np.abs(matrix.diagonal()))
    scaled = matrix / np.outer(*[np.where(sd > 0, sd, 1.0)] * 2)
    if not np.allclose(scaled, scaled.T) or np.linalg.eigvalsh(scaled)[0] < -1e-10:
        raise InputError(
            "The noise matrix is not a covariance. It must be symmetric, with no negative "
            "variance in any direction."
        )
    return ((matrix + matrix.T) / 2).tolist()


def _limits(table: Table, option: str, given: object, side: Literal[-1, 1]) -> list[Limit]:
    items = list(given.items()) if isinstance(given, Mapping) else []
    usable = all(
        isinstance(v, str) or (isinstance(v, Real) and np.isfinite(float(v))) for _, v in items
    )
    if not (given is None or isinstance(given, Mapping)) or not usable:
        raise InputError(
            f"{option} is not understood. Give a column that is true where the value is a limit, "
            "like {'y': 'is_limit'}, or the limit itself, like {'y': 0.5}."
        )
    return [
        Limit(table.find(name), side, *_flags(table, v))
        if isinstance(v, str)
        else Limit(table.find(name), side, float(v))
        for name, v in items
    ]


def _flags(table: Table, given: str) -> tuple[str, Literal[0, 1]]:
    """The column, and the value in it that marks a limit."""
    if not table.has(given) and (negated := re.fullmatch(r"(?i:not\s+|[~!])(.+)", given.strip())):
        return table.find(negated[1]), 0
    if re.fullmatch(
        r"(\w+[ _])?(?<!non[ _])(?<!not[ _])(detected|observed|measured)", loosely(given)
    ):
        raise InputError(
            f"The column {given!r} seems to mark the values that are not limits. "
            f"Write 'not {given}', or rename it if it does mark the limits."
        )
    return table.find(given), 1


def _blocks(table: Table, given: object) -> tuple[tuple[str, ...], ...]:
    example = "[('orders', 'items'), ('spend', 'spend_with_tax')]"
    if isinstance(given, list | tuple) and given and all(isinstance(n, str | int) for n in given):
        given = [given]
    if not isinstance(given, list | tuple | None):
        raise InputError(f"shared_noise is {given!r}. Write it like {example}.")
    blocks = tuple(_names(table, "shared_noise", block, example) for block in given or ())
    names = [name for block in blocks for name in block]
    if min(map(len, blocks), default=2) < 2 or len(set(names)) < len(names):
        raise InputError("Each block of shared_noise needs two columns or more, and none in two.")
    return blocks


def _names(table: Table, option: str, given: object, example: str) -> tuple[str, ...]:
    given = [given] if isinstance(given, str) else () if given is None else given
    if not isinstance(given, list | tuple):
        raise InputError(f"{option} is {given!r}. Write it like {example}.")
    return tuple(dict.fromkeys(map(table.find, given)))
