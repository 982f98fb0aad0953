"""A user's function, traced, and compared by what it computes; and the one cache of programs.

Keying compiled code on the function object would return a stale posterior after a global that it
reads has changed, and would compile every fresh lambda again. The trace has neither fault.
"""

import hashlib
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, jaxpr_as_fun

from jaxbayes.engine.arrays import Tree
from jaxbayes.errors import InputError

Jaxpr: TypeAlias = Any  # open or closed: JAX's releases differ in whether those are two classes
Item = TypeVar("Item")
Kept = TypeVar("Kept")

CHANGED = (
    "The model no longer computes what was fitted: a variable that it reads has changed. "
    "Restore that variable, or make this call straight after the fit."
)
_MOST_KEPT = 256
_TURNS_OF_A_WHILE = 50  # a guess, since only running it would tell
_READS_PART = ("gather", "dynamic_slice", "slice")
_cache: OrderedDict[object, Any] = OrderedDict()
_caching = threading.RLock()


class Cost(NamedTuple):
    """Roughly, for one call."""

    work: float = 0.0  # arithmetic operations
    turns: float = 0.0  # of loops, which no hardware can take side by side
    open_ended: bool = False  # a loop ends on a condition, so a wild input may take very long


@dataclass(frozen=True)
class Traced:
    digest: bytes  # the same in every process
    callbacks: tuple[Hashable, ...] = field(repr=False)  # Python's, known only by identity
    jaxpr: Jaxpr = field(compare=False, repr=False)
    cost: Cost = field(compare=False)
    outputs: Tree = field(compare=False, repr=False)  # the shapes returned, in their nesting

    def __call__(self, *arguments: Tree) -> Tree:
        values = jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.outputs), values)


def compiled(key: object, build: Callable[[], Kept]) -> Kept:
    """What `build` gave for an equal key, if that was recent."""
    with _caching:
        _cache[key] = found = _cache.pop(key) if key in _cache else build()
        if len(_cache) > _MOST_KEPT:
            _cache.popitem(last=False)
        return found


def shapes_of(arrays: Tree) -> Hashable:
    leaves, structure = jax.tree.flatten(arrays)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def trace(function: Callable[..., Tree], *arguments: Tree) -> Traced:
    """`function` must be new to JAX, such as a fresh closure, or its old trace would be reused."""
    jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)
    digest = hashlib.sha256(str(jax.tree.structure((arguments, outputs))).encode())
    for part in _parts(jaxpr):
        digest.update(part)
    callbacks = tuple(e.params["callback"] for e in equations(jaxpr) if "callback" in e.params)
    return Traced(digest.digest(), callbacks, jaxpr, _cost(jaxpr), outputs)


def with_fewest_fixed(
    build: Callable[[tuple[Item, ...]], Kept], candidates: tuple[Item, ...]
) -> Kept:
    """`build(fixed)` traces with some inputs as constants, each of which limits reuse."""
    try:
        return build(())
    except InputError:
        raise
    except Exception:  # whatever needs a value that tracing hides; any other fault is raised again
        if not candidates:
            raise
    fixed, built = candidates, build(candidates)
    for candidate in candidates:
        if fewer := tuple(each for each in fixed if each != candidate):
            with suppress(Exception):
                built, fixed = build(fewer), fewer
    return built


def require_function(name: str, function: object) -> None:
    if not callable(function):
        raise InputError(f"{name} is not a function. Pass the function itself, not its value.")


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """At any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in nested(equation):
            yield from equations(inner)


def nested(equation: JaxprEqn) -> list[Jaxpr]:
    settings = (s if isinstance(s, tuple) else (s,) for s in equation.params.values())
    return [inner for setting in settings for inner in setting if hasattr(inner, "eqns")]


def _parts(closed: Jaxpr) -> Iterator[bytes]:
    """Every operation, with its settings and wiring, and every constant.

    A custom derivative counts by its name alone. A stale one could slow a sampler, but not bias it.
    """
    jaxpr: Jaxpr = getattr(closed, "jaxpr", closed)
    numbers = {var: n for n, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    yield repr([var.aval for var in numbers]).encode()
    yield from map(_bytes, getattr(closed, "consts", ()))

    def wiring(atoms: list[Any]) -> bytes:
        found = (_bytes(a.val) if isinstance(a, Literal) else numbers[a] for a in atoms)
        return b",".join(b"#%d" % each if isinstance(each, int) else each for each in found)

    for equation in jaxpr.eqns:
        settings = [(name, _setting(value)) for name, value in sorted(equation.params.items())]
        yield f"{equation.primitive.name}{settings}".encode() + wiring(equation.invars)
        for inner in nested(equation):
            yield from _parts(inner)
        for var in equation.outvars:
            numbers[var] = len(numbers)
    yield wiring(jaxpr.outvars)


def _setting(value: object) -> object:
    if isinstance(value, tuple):
        return [*map(_setting, value)]
    if isinstance(value, np.ndarray):
        return _bytes(value)
    opaque = hasattr(value, "eqns") or callable(value) or hasattr(value, "call_wrapped")
    return None if opaque else value


def _bytes(constant: Any) -> bytes:
    if jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key):
        constant = jax.random.key_data(constant)
    array = np.asarray(constant)
    return f"{array.dtype.str}{array.shape}".encode() + array.tobytes()


def _cost(jaxpr: Jaxpr) -> Cost:
    work, turns, open_ended = 0.0, 0.0, False
    for equation in jaxpr.eqns:
        name, inside = equation.primitive.name, [*map(_cost, nested(equation))]
        if "callback" in equation.params:
            return Cost(math.inf, math.inf, open_ended=True)
        if inside and not name.startswith("scatter"):
            repeats = _TURNS_OF_A_WHILE if name == "while" else equation.params.get("length", 1)
            work += repeats * sum(each.work for each in inside)
            turns += repeats * (sum(each.turns for each in inside) + (name in ("while", "scan")))
            open_ended |= name == "while" or any(each.open_ended for each in inside)
        else:
            atoms = (*equation.invars[name in _READS_PART :], *equation.outvars)
            work += max((getattr(atom.aval, "size", 1) for atom in atoms), default=0)
    return Cost(work, turns, open_ended)
