"""A user's function, traced, and compared by what it computes.

Keying compiled code on the function object would return a stale posterior after a global that it
reads has changed, and would compile every fresh lambda again. The trace has neither fault.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from jaxbayes.errors import InputError


@dataclass(frozen=True)
class Traced:
    fingerprint: bytes
    jaxpr: Any = field(compare=False, repr=False)
    work: float = field(compare=False)  # roughly, the arithmetic operations in one call

    def __call__(self, *arguments: Any) -> jax.Array:
        return jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(arguments))[0]


def trace(name: str, function: Callable[..., Any], *arguments: Any, data: Any) -> Traced:
    """Trace `function(*arguments[, data])`. The result always takes `data`, even if None."""
    if not callable(function):
        raise InputError(f"{name} is not a function. Pass the function itself, not its value.")

    def scalar(arguments: tuple[Any, ...], data: Any) -> jax.Array:
        value = function(*arguments) if data is None else function(*arguments, data)
        if value is None or isinstance(value, tuple | list | dict):
            raise InputError(f"{name} returned {type(value).__name__}. Return one number.")
        if jnp.size(value) != 1:
            raise InputError(
                f"{name} returned an array of shape {jnp.shape(value)}. "
                "Return one number: add up the terms with .sum()."
            )
        return jnp.asarray(value, dtype=float).reshape(())

    jaxpr = jax.make_jaxpr(scalar)(arguments, data)
    digest = hashlib.sha256(f"{jax.tree.structure((arguments, data))}{jaxpr}".encode())
    for constant in _constants(jaxpr):
        if jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key):
            constant = jax.random.key_data(constant)
        digest.update(np.asarray(constant).tobytes())
    return Traced(digest.digest(), jaxpr, _work(jaxpr))


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Every value baked into a trace; its printed form leaves arrays out."""
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal))
        for inner in _nested(equation):
            yield from _constants(inner)


def _work(jaxpr: Any) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "while" or "callback" in equation.params:
            return math.inf
        inside = sum(map(_work, _nested(equation))) * equation.params.get("length", 1)
        atoms = (*equation.invars, *equation.outvars)
        total += inside or max((getattr(atom.aval, "size", 1) for atom in atoms), default=0)
    return total


def _nested(equation: Any) -> Iterator[Any]:
    for setting in equation.params.values():
        settings = setting if isinstance(setting, tuple) else (setting,)
        yield from (inner for inner in settings if hasattr(inner, "eqns"))
