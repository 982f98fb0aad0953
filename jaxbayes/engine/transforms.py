"""Named, constrained parameters as one flat vector without constraints."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.errors import InputError

Array: TypeAlias = Any  # of NumPy or JAX: the same code serves the host and compiled programs
Params: TypeAlias = Mapping[str, Any]  # arrays by name, or dicts of them
Shape: TypeAlias = tuple[int, ...]

SEPARATOR = "."  # between the parts of a nested name


class Transform(Protocol):
    """A smooth map from free numbers on to a constrained set. Equal ones share compiled code."""

    requirement: ClassVar[str]  # completes "init['x'] ..." when a start lies outside the set

    def free_shape(self, shape: Shape) -> Shape: ...

    def constrain(self, free: Array) -> tuple[Array, Array]:
        """The values, and terms that add up to the log Jacobian. Both keep any leading axes."""

    def unconstrain(self, value: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Interval:
    """Each bound is one number or one for each entry, and is infinite where there is none."""

    low: tuple[float, ...] = (-math.inf,)
    high: tuple[float, ...] = (math.inf,)
    requirement: ClassVar[str] = "is on or outside its bounds. Start it strictly inside them"

    def free_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        xp, (low, high) = free.__array_namespace__(), np.broadcast_arrays(self.low, self.high)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)

        def choose(entries: np.ndarray, chosen: Array, other: Array) -> Array:
            return chosen if entries.all() else xp.where(entries, chosen, other)

        value, terms = free, xp.zeros_like(free)
        if (one_sided := has_low != has_high).any():
            distance = xp.exp(choose(one_sided, free, 0.0))
            value = choose(one_sided, low + high + np.where(has_low, 1, -1) * distance, value)
            terms = choose(one_sided, free, terms)
        if (two_sided := has_low & has_high).any():
            log_share = -xp.logaddexp(0.0, -free)
            value = choose(two_sided, low + (high - low) * xp.exp(log_share), value)
            terms = choose(two_sided, 2 * log_share - free, terms)
        return value, terms

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        value, has_low, has_high = value.ravel(), np.isfinite(self.low), np.isfinite(self.high)
        above, below = value - self.low, self.high - value
        free = np.log(np.where(has_low, above, 1)) - np.log(np.where(has_high, below, 1))
        return np.where(has_low, free, np.where(has_high, -free, value))


@dataclass(frozen=True)
class Simplex:
    """Positive shares that add up to 1 along the last axis, from their log ratios to the last."""

    requirement: ClassVar[str] = "is not a simplex. Start it at positive shares that add up to 1"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        xp = free.__array_namespace__()
        logs = xp.concatenate([free, xp.zeros((*free.shape[:-1], 1))], axis=-1)
        logs = logs - logs.max(axis=-1, keepdims=True)
        logs = logs - xp.log(xp.exp(logs).sum(axis=-1, keepdims=True))
        return xp.exp(logs), logs

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return np.log(value[..., :-1] / value[..., -1:])


@dataclass(frozen=True)
class Ordered:
    """Values that rise along the last axis: the first, and then the logs of the gaps."""

    positive: bool = False
    requirement: ClassVar[str] = "is not in order. Start it at values that strictly rise"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1])

    def constrain(self, free: Array) -> tuple[Array, Array]:
        xp, first = free.__array_namespace__(), int(not self.positive)
        gaps = xp.concatenate([free[..., :first], xp.exp(free[..., first:])], axis=-1)
        return xp.cumsum(gaps, axis=-1), free[..., first:]

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        gaps, first = np.diff(value, prepend=0.0), int(not self.positive)
        return np.concatenate([gaps[..., :first], np.log(gaps[..., first:])], axis=-1)


@dataclass(frozen=True)
class CholeskyCorr:
    """The lower Cholesky factor of a correlation matrix: each row is scaled to length 1.

    The density is that of the entries below the diagonal, as in Stan and NumPyro.
    """

    requirement: ClassVar[str] = (
        "is not the lower Cholesky factor of a correlation matrix. Start it at np.eye(size)"
    )

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-2] * (shape[-2] - 1) // 2)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        xp, size = free.__array_namespace__(), math.isqrt(2 * free.shape[-1]) + 1
        places = np.zeros((size, size), int)
        places[np.tril_indices(size, -1)] = range(free.shape[-1])
        # sinh gives the free numbers light tails under an LKJ prior.
        rows = xp.sinh(free)[..., places] * np.tri(size, k=-1) + np.eye(size)
        squares = (rows**2).sum(axis=-1)
        stretches = xp.logaddexp(free, -free), -(np.arange(size) + 2) / 2 * xp.log(squares)
        return rows / xp.sqrt(squares)[..., None], xp.concatenate(stretches, axis=-1)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        rows = value / np.diagonal(value, axis1=-2, axis2=-1)[..., None]
        return np.arcsinh(rows[..., *np.tril_indices(value.shape[-2], -1)])


CONSTRAINTS: dict[str, Transform] = {
    "simplex": Simplex(),
    "ordered": Ordered(),
    "positive_ordered": Ordered(positive=True),
    "cholesky_corr": CholeskyCorr(),
}


@dataclass(frozen=True)
class Parameter:
    path: tuple[str, ...]
    shape: Shape
    transform: Transform

    @property
    def name(self) -> str:
        return SEPARATOR.join(self.path)

    @property
    def size(self) -> int:
        return math.prod(self.transform.free_shape(self.shape))

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            free = self.transform.unconstrain(value)
            again = self.transform.constrain(free)[0]
        if not (np.isfinite(free).all() and np.allclose(again.ravel(), value.ravel(), atol=1e-2)):
            raise InputError(f"init[{self.name!r}] {self.transform.requirement}.")
        return free.ravel()


@dataclass(frozen=True)
class Layout:
    """Where each parameter lies in a *position*, the flat vector that samplers move."""

    parameters: tuple[Parameter, ...]

    @classmethod
    def of(cls, init: Params, bounds: Params | None) -> "Layout":
        values = _starting_values(init)
        if not isinstance(bounds, Mapping | None):
            raise InputError("bounds is not a dict. Write it like {'sigma': (0, None)}.")
        given, names = flat(bounds or {}), [SEPARATOR.join(path) for path in values]
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"bounds names {listed(unknown)}, but init has only {listed(names)}.")
        return cls(
            tuple(
                Parameter(path, value.shape, _transform(name, given.get(name), value.shape))
                for name, (path, value) in zip(names, values.items(), strict=True)
            )
        )

    @property
    def size(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    def unpack(self, position: Array) -> tuple[dict[str, Any], Array]:
        """Named values and the log Jacobian (up to a constant). Leading axes are kept."""
        values: dict[str, Any] = {}
        leading, log_jacobian = position.shape[:-1], 0.0
        # The gradient of a split is one concatenation, where slices give a sum of paddings.
        ends = np.cumsum([parameter.size for parameter in self.parameters])
        parts = position.__array_namespace__().split(position, ends[:-1], axis=-1)
        for parameter, part in zip(self.parameters, parts, strict=True):
            free = part.reshape(leading + parameter.transform.free_shape(parameter.shape))
            value, terms = parameter.transform.constrain(free)
            home = values
            for key in parameter.path[:-1]:
                home = home.setdefault(key, {})
            home[parameter.path[-1]] = value.reshape(leading + parameter.shape)
            log_jacobian = log_jacobian + terms.sum(axis=tuple(range(len(leading), terms.ndim)))
        return values, log_jacobian

    def pack(self, init: Params) -> np.ndarray:
        values = _starting_values(init)
        if {path: value.shape for path, value in values.items()} != {
            parameter.path: parameter.shape for parameter in self.parameters
        }:
            raise InputError("The starts in init differ. Give each the same names and shapes.")
        return np.concatenate([p.unconstrain(values[p.path]) for p in self.parameters])


def flat(nested: Params) -> dict[str, Any]:
    """Nested dicts as one, under names like "layer.weights"."""
    return {SEPARATOR.join(map(str, path)): value for path, value in _by_path(nested).items()}


def _by_path(nested: Params) -> dict[tuple[str, ...], Any]:
    found: dict[tuple[str, ...], Any] = {}
    for name, value in nested.items():
        inner = _by_path(value) if isinstance(value, Mapping) else {(): value}
        found |= {(name, *path): leaf for path, leaf in inner.items()}
    return found


def _starting_values(init: Params) -> dict[tuple[str, ...], np.ndarray]:
    given = _by_path(init) if isinstance(init, Mapping) else None
    if given is None or not all(isinstance(name, str) for path in given for name in path):
        raise InputError("init is not a dict of named values. Write it like {'mu': 0.0}.")
    values = {}
    for path, value in given.items():
        name = SEPARATOR.join(path)
        try:
            values[path] = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            raise InputError(
                f"init[{name!r}] is not numeric. Give a number, an array, or a dict of those."
            ) from None
        if not np.isfinite(values[path]).all():
            raise InputError(f"init[{name!r}] is not finite. Give finite starting values.")
    if not any(value.size for value in values.values()):
        raise InputError("init holds no parameter. Write it like {'mu': 0.0}.")
    return values


def _transform(name: str, bound: object, shape: Shape) -> Transform:
    if bound is None:
        return Interval()
    if isinstance(bound, str) and bound in CONSTRAINTS:
        try:
            CONSTRAINTS[bound].free_shape(shape)
        except IndexError:
            raise InputError(
                f"init[{name!r}] has the shape {shape}, which has too few axes for {bound!r}."
            ) from None
        return CONSTRAINTS[bound]
    try:
        low, high = (
            np.broadcast_to(np.asarray(default if given is None else given, float), shape)
            for given, default in zip(bound, (-np.inf, np.inf), strict=True)  # type: ignore[call-overload]
        )
    except (TypeError, ValueError):
        raise InputError(
            f"bounds[{name!r}] is {bound!r}. Give (low, high), each None, a number, or an array "
            f"of shape {shape}; or one of {listed(CONSTRAINTS)}."
        ) from None
    if not (low < high).all():
        raise InputError(
            f"bounds[{name!r}] is {bound!r}. The low bound must be below the high one."
        )
    sides = (side.ravel()[: 1 if len(np.unique(side)) == 1 else None] for side in (low, high))
    return Interval(*(tuple(side.tolist()) for side in sides))
