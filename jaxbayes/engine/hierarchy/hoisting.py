"""Moving work out of the loops: out of those over nodes, and out of those over draws.

XLA does neither by itself, so the traced operations are sorted here by what they depend on.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.devices import place
from jaxbayes.engine.tracing import Jaxpr, Traced, compiled, equations, nested
from jaxbayes.engine.transforms import Array, Params

Values = dict[Var, Array]

_ROWS_AT_ONCE = 2**16
_SHORT_SUM = 4  # terms


def hoisted(
    integrand: Callable[[jax.Array], jax.Array], like: jax.Array
) -> tuple[Callable[..., jax.Array], list[Array]]:
    """`function(shared, vectors)`, with all that no vector affects worked out once, as `shared`."""
    closed = jax.make_jaxpr(integrand)(like)
    jaxpr: Jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    early, later = _split(_needed_for(jaxpr.outvars, jaxpr.eqns), known)
    _run(early, known)
    atoms = [*(atom for equation in later for atom in equation.invars), *jaxpr.outvars]
    needed = list(dict.fromkeys(a for a in atoms if not isinstance(a, Literal) and a in known))

    def function(shared: list[Array], vectors: jax.Array) -> jax.Array:
        values = dict(zip([*needed, *jaxpr.invars], [*shared, vectors], strict=True))
        return _run(later, values)[jaxpr.outvars[0]]

    return function, [jnp.asarray(known[var]) for var in needed]


@dataclass(frozen=True)
class RowDensity:
    """The log density of one row, whose log factorials are worked out once, as more columns."""

    traced: Traced  # of (params, row, data)
    params: int  # how many arrays those have
    names: tuple[str, ...]  # of the row's columns, sorted

    @property
    def read(self) -> list[str]:
        """The columns that the density depends on."""
        return self._read_by(self._jaxpr.eqns)

    def columns(self, table: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Those of `table` that the density reads, and the log factorials."""
        found = {name: table[name] for name in self._read_by(self._rest)}
        if not self._factorials:
            return found

        def of_row(row: Params) -> Params:
            values = _run(self._early, {var: row[name] for name, var in self._row.items()})
            return {name: values[var] for name, var in self._factorials.items()}

        host, count = place("auto", large=False), len(table[self.names[0]])
        program = compiled(self, lambda: host.on_demand(jax.vmap(of_row)))
        pieces = (np.arange(k, k + _ROWS_AT_ONCE) for k in range(0, count, _ROWS_AT_ONCE))
        parts = [program({n: table[n][p.clip(max=count - 1)] for n in self.names}) for p in pieces]
        return found | {n: np.concatenate([part[n] for part in parts])[:count] for n in parts[0]}

    def __call__(self, params: Params, row: Params, data: Tree) -> Array:
        """`row` has an entry from each of `columns`."""
        jaxpr, own = self._jaxpr, self._row | self._factorials
        others = [*jaxpr.constvars, *(v for v in jaxpr.invars if v not in own.values())]
        given = [*self.traced.jaxpr.consts, *jax.tree.leaves((params, data))]
        values = {v: jnp.asarray(a, v.aval.dtype) for v, a in zip(others, given, strict=True)}
        values |= {own[name]: value for name, value in row.items()}
        _run(_needed_for(jaxpr.outvars, self._rest), values)
        return _read(values, jaxpr.outvars[0])

    def _read_by(self, steps: Sequence[JaxprEqn]) -> list[str]:
        live = _needed_for(results := self._jaxpr.outvars, steps)
        read = {*map(id, results), *(id(atom) for each in live for atom in each.invars)}
        return [name for name, var in self._row.items() if id(var) in read]

    @property
    def _jaxpr(self) -> Jaxpr:
        return getattr(self.traced.jaxpr, "jaxpr", self.traced.jaxpr)

    @cached_property
    def _row(self) -> dict[str, Var]:
        return dict(zip(self.names, self._jaxpr.invars[self.params :], strict=False))

    @cached_property
    def _early(self) -> list[JaxprEqn]:
        return _split(self._jaxpr.eqns, self._row.values())[0]

    @cached_property
    def _factorials(self) -> dict[str, Var]:
        found = (var for each in self._early if _has_log_gamma(each) for var in each.outvars)
        return {f"log factorial {k}": var for k, var in enumerate(found)}

    @cached_property
    def _rest(self) -> list[JaxprEqn]:
        done = {*self._factorials.values()}
        return [each for each in self._jaxpr.eqns if done.isdisjoint(each.outvars)]


def _has_log_gamma(equation: JaxprEqn) -> bool:
    inside = (each for jaxpr in nested(equation) for each in equations(jaxpr))
    return any(each.primitive.name == "lgamma" for each in (equation, *inside))


def _needed_for(results: Sequence[Tree], steps: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    live, found = {*map(id, results)}, []
    for equation in reversed(steps):
        if live & {*map(id, equation.outvars)}:
            live |= {*map(id, equation.invars)}
            found.append(equation)
    return found[::-1]


def _split(steps: Sequence[JaxprEqn], given: Iterable[Var]) -> tuple[list[JaxprEqn], ...]:
    """The steps that need nothing but what is `given`, and the others."""
    known, early, later = {*given}, [], []
    for equation in steps:
        if all(isinstance(atom, Literal) or atom in known for atom in equation.invars):
            known |= {*equation.outvars}
            early.append(equation)
        else:
            later.append(equation)
    return early, later


def _run(steps: Iterable[JaxprEqn], values: Values) -> Values:
    """With two short cuts that XLA misses: for short products, and for the log of an `exp`."""
    logs: dict[int, Array] = {}
    for equation in steps:
        inputs, primitive = [_read(values, atom) for atom in equation.invars], equation.primitive
        if primitive.name == "dot_general" and (terms := _short_sum(inputs, equation.params)):
            found = [sum(terms[1:], terms[0])]
        elif _is_xlogy(equation) and (log := logs.get(id(equation.invars[-1]))) is not None:
            found = [jnp.where(inputs[0] == 0, 0.0, inputs[0] * log)]
        else:
            found = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
            found = found if primitive.multiple_results else [found]
        if primitive.name == "exp":
            logs[id(equation.outvars[0])] = inputs[0]
        values.update(zip(equation.outvars, found, strict=True))
    return values


def _is_xlogy(equation: JaxprEqn) -> bool:
    """JAX's own, which Poisson densities apply to a rate that is nearly always an `exp`."""
    if equation.primitive.name != "custom_jvp_call":
        return False
    inner: Jaxpr = getattr(closed := nested(equation)[0], "jaxpr", closed)
    source = inner.debug_info.func_src_info
    return source.startswith("xlogy at") and "special.py" in source


def _short_sum(factors: list[Array], settings: Tree) -> list[jax.Array]:
    """The terms of a product with few. Written out, they fuse with what surrounds them."""
    (left, right), summed = factors, settings["dimension_numbers"][0]
    if len(summed[0]) != 1 or (count := jnp.shape(left)[summed[0][0]]) > _SHORT_SUM:
        return []
    sides = [(left, summed[0][0]), (right, summed[1][0])]
    parts = (jnp.split(side, count, axis) if count else [] for side, axis in sides)
    product = partial(jax.lax.dot_general_p.bind, **settings)
    return [product(*pair) for pair in zip(*parts, strict=True)]


def _read(values: Values, atom: Var | Literal) -> Array:
    return atom.val if isinstance(atom, Literal) else values[atom]
