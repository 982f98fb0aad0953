"""Indices that lie outside the array that they look into.

JAX clamps such an index or drops its update, and says nothing. So a traced function is run once
more here, through an interpreter that watches its lookups. Sampling itself pays nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxbayes.engine.arrays import Tree, named_leaves
from jaxbayes.engine.devices import place
from jaxbayes.engine.tracing import Jaxpr, Traced, compiled, equations, nested

_PARAMS = "params"  # an index that depends on these is the model's own business
_MOVES = {"broadcast_in_dim", "convert_element_type", "dynamic_slice", "gather", "reshape"}
_MOVES |= {"slice", "squeeze", "transpose"}
_WRITTEN_OUT = 8  # entries: in a constant so short, -1 was typed to mean the last
_MODE = jax.lax.GatherScatterMode


class Stray(NamedTuple):
    value: int
    length: int
    sources: tuple[str, ...]  # the arrays that the index comes from
    item: int  # along the axis that was mapped: which row, or which data set
    row: int  # along the index's own first axis
    output: int  # the first result that it changes

    def described(self, place: str = "") -> str:
        origin = f" from {' and '.join(self.sources)}" if self.sources else ""
        remedy = (
            "A missing label is often coded -1: drop those rows, or give them a code of their own."
            if self.value < 0
            else "Number groups from 0, not 1, and give the array an entry for each."
        )
        return (
            f"The index {self.value}{origin}{place} is out of range for an array of "
            f"{self.length}, whose indices run from 0 to {self.length - 1}. {remedy}"
        )


def has_lookups(traced: Traced) -> bool:
    """Whether any index is given by the data, which needs no compiling to tell."""

    def find() -> bool:
        if not any(map(_is_lookup, equations(traced.jaxpr))):
            return False
        watcher, count = _Watcher(), len(traced.jaxpr.in_avals)
        leaves = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in traced.jaxpr.in_avals]
        jax.eval_shape(lambda *values: watcher.call(traced, values, [""] * count), *leaves)
        return bool(watcher.sources)

    return compiled((has_lookups, traced), find)


def first_stray(
    traced: Traced, params: Tree, others: dict[str, Tree], mapped: str | None
) -> Stray | None:
    """The first index out of range that changes the result of `traced(params, *others)`.

    The arrays of `others[mapped]` have an axis more in front, each entry of which is checked.
    """
    names = [_PARAMS] * len(jax.tree.leaves(params))
    names += [name for label, tree in others.items() for name in named_leaves(tree, label)]
    # At a start of 0, a factor in the model could hide what a stray index does.
    arguments = jax.tree.map(_nudged, params), *others.values()
    axes = None, *(0 if label == mapped else None for label in others)
    sources = compiled((first_stray, traced, *names), list[tuple[str, ...]])

    def strays(*arguments: Tree) -> jax.Array:
        watcher = _Watcher()
        watcher.call(traced, jax.tree.leaves(arguments), names)
        sources[:] = watcher.sources
        return jnp.array(watcher.found, int).reshape(-1, 3)

    def matters(*arguments: Tree) -> jax.Array:
        disturbed = _Watcher(disturb=True).call(traced, jax.tree.leaves(arguments), names)
        pairs = zip(disturbed, jax.tree.leaves(traced(*arguments)), strict=True)
        return jnp.array([(~jnp.isclose(a, b, 1e-12, 1e-12)).any() for a, b in pairs])

    def run(function: Any) -> np.ndarray:
        def build() -> Any:
            each = jax.vmap(function, axes) if mapped else lambda *given: function(*given)[None]
            return place("auto", large=False).on_demand(each)

        return compiled((function.__qualname__, traced, mapped, *names), build)(*arguments)

    found = run(strays)
    # An index that a mask makes harmless is a common way to pad.
    suspect = found[..., 1].any(axis=1, keepdims=True)
    if not suspect.any() or not (changed := run(matters) & suspect).any():
        return None
    item = int(changed.any(axis=1).argmax())
    lookup = int(found[item, :, 1].argmax())
    value, length, row = found[item, lookup].tolist()
    return Stray(value, length, sources[lookup], item, row, int(changed[item].argmax()))


class _Value(NamedTuple):
    array: Any
    sources: frozenset[str] = frozenset()
    given: bool = False  # whether these are the user's own numbers, at most moved about


@dataclass
class _Watcher:
    disturb: bool = False  # change what each stray lookup gives, to see whether that matters
    found: list[jax.Array] = field(default_factory=list)  # each lookup's (stray, length or 0, row)
    sources: list[tuple[str, ...]] = field(default_factory=list)

    def call(self, traced: Traced, leaves: Sequence[Any], names: Sequence[str]) -> list[Any]:
        inputs = [_Value(a, frozenset([n]), True) for a, n in zip(leaves, names, strict=True)]
        return [value.array for value in self._run(traced.jaxpr, inputs)]

    def _run(self, closed: Jaxpr, inputs: list[_Value]) -> list[_Value]:
        jaxpr: Jaxpr = getattr(closed, "jaxpr", closed)
        constants = [
            _Value(c, frozenset([""]), np.size(c) > _WRITTEN_OUT)
            for c in getattr(closed, "consts", ())
        ]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], constants + inputs, strict=True))
        makers = {var: equation for equation in jaxpr.eqns for var in equation.outvars}

        def read(atom: Any) -> _Value:
            return _Value(atom.val) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            operands = [*map(read, equation.invars)]
            if _wraps_negatives(equation, makers) and operands[1].given:
                results = [operands[1]]  # so that a code of -1 is seen, and not read as the last
            else:
                results = self._apply(equation, operands)
            values |= zip(equation.outvars, results, strict=True)
        return [*map(read, jaxpr.outvars)]

    def _apply(self, equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        name, inner = equation.primitive.name, nested(equation)
        if any(_is_lookup(each) for jaxpr in inner for each in equations(jaxpr)):
            if name == "scan":
                return self._scan(equation, operands)
            if name == "cond":  # every branch is watched; one that is not taken will not matter
                outcomes = zip(*(self._run(branch, operands[1:]) for branch in inner), strict=True)
                return [
                    _Value(
                        jax.lax.select_n(operands[0].array, *(jnp.asarray(v.array) for v in each)),
                        operands[0].sources.union(*(value.sources for value in each)),
                    )
                    for each in outcomes
                ]
            if name.startswith(("jit", "custom_jvp_call", "custom_vjp_call", "checkpoint")):
                return self._run(inner[0], operands)
        arrays = [operand.array for operand in operands]
        results = _evaluate(equation, arrays, equation.params)
        if _is_lookup(equation):
            indices = operands[1:] if name == "dynamic_slice" else operands[1:2]
            origin = frozenset[str]().union(*(index.sources for index in indices))
            if origin and _PARAMS not in origin:
                results = self._watch(equation, arrays, results[0])
                self.sources.append(tuple(sorted(origin - {""})))
        sources = frozenset[str]().union(*(operand.sources for operand in operands))
        return [_Value(each, sources, name in _MOVES and operands[0].given) for each in results]

    def _watch(self, equation: JaxprEqn, arrays: list[Any], result: jax.Array) -> list[jax.Array]:
        name, settings, shape = equation.primitive.name, equation.params, np.shape(arrays[0])
        if name == "dynamic_slice":
            index, axes = jnp.array(arrays[1:]), range(len(shape))
        else:
            numbers, index = settings["dimension_numbers"], arrays[1]
            axes = getattr(numbers, "start_index_map", None) or numbers.scatter_dims_to_operand_dims
        lengths = np.array([shape[axis] for axis in axes])
        spans = [settings["slice_sizes"][axis] if "slice_sizes" in settings else 1 for axis in axes]
        stray = (index < 0) | (index > lengths - spans)
        first = stray.argmax()
        row = first // (stray.size // len(stray) if stray.ndim > 1 else stray.size)
        self.found.append(
            jnp.array([index.ravel()[first], (stray * lengths).ravel()[first], row], int)
        )
        if not self.disturb:
            return [result]
        if name == "dynamic_slice":
            return [result + stray.any().astype(result.dtype)]
        if name == "gather":
            blank = [jnp.zeros_like(arrays[0]), index]
            marks = _evaluate(
                equation, blank, settings | {"mode": _MODE.FILL_OR_DROP, "fill_value": 1}
            )
            return [result + marks[0]]
        return _evaluate(equation, arrays, settings | {"mode": _MODE.CLIP})

    def _scan(self, equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        [body] = nested(equation)
        sliced = sum(
            getattr(a.aval, "ndim", 0) > b.ndim
            for a, b in zip(equation.invars, body.in_avals, strict=True)
        )
        carried = sum(
            getattr(a.aval, "ndim", 0) == b.ndim
            for a, b in zip(equation.outvars, body.out_avals, strict=True)
        )
        shared = len(operands) - sliced - carried
        inner = _Watcher(self.disturb, sources=self.sources)

        def step(carry: list[Any], items: list[Any]) -> Any:
            inputs = operands[:shared]
            for operand, array in zip(operands[shared:], carry + items, strict=True):
                inputs.append(operand._replace(array=array))
            for k in range(shared, shared + carried):  # only a counter stays free of parameters
                counter = jnp.issubdtype(jnp.result_type(inputs[k].array), int)
                inputs[k] = _Value(inputs[k].array, frozenset([] if counter else [_PARAMS]))
            inner.found.clear()
            del inner.sources[len(self.found) :]
            results = [value.array for value in inner._run(body, inputs)]
            return results[:carried], (results[carried:], list(inner.found))

        arrays = [operand.array for operand in operands[shared:]]
        length, reverse = equation.params["length"], equation.params["reverse"]
        carry, (stacked, found) = jax.lax.scan(
            step, arrays[:carried], arrays[carried:], length, reverse
        )
        self.found += [each[row := each[:, 1].argmax()].at[2].set(row) for each in found]
        sources = frozenset[str]().union(*(operand.sources for operand in operands))
        return [_Value(array, sources) for array in carry + stacked]


def _nudged(values: np.ndarray) -> np.ndarray:
    noise = 1e-3 * (1.5 + np.cos(np.arange(np.size(values)))).reshape(np.shape(values))
    return np.where(values == 0, noise, values) if values.dtype.kind == "f" else values


def _evaluate(equation: JaxprEqn, arrays: list[Any], settings: dict[str, Any]) -> list[Any]:
    primitive = equation.primitive
    result = primitive.bind(*arrays, **primitive.get_bind_params(settings))
    return result if primitive.multiple_results else [result]


def _is_lookup(equation: JaxprEqn) -> bool:
    """Not one whose author chose what happens out of range, with `mode=`."""
    name, settings = equation.primitive.name, equation.params
    if not all(atom.aval.size for atom in equation.invars if hasattr(atom.aval, "size")):
        return False
    if name == "gather":
        # `vmap` of a plain lookup also clips, but collapses no axis.
        clips = (
            settings["mode"] == _MODE.CLIP and settings["dimension_numbers"].collapsed_slice_dims
        )
        fills = (
            settings["mode"] == _MODE.FILL_OR_DROP
            and settings["fill_value"] == settings["fill_value"]
        )
        return not (clips or fills)
    return name == "dynamic_slice" or (
        name.startswith("scatter") and settings["mode"] != _MODE.CLIP
    )


def _wraps_negatives(equation: JaxprEqn, makers: dict[Any, JaxprEqn]) -> bool:
    """Whether this is JAX's own `index + length if index < 0 else index`."""
    if equation.primitive.name != "select_n" or len(equation.invars) != 3:
        return False
    test, index, wrapped = equation.invars
    steps = [makers.get(atom) for atom in (test, wrapped) if not isinstance(atom, Literal)]
    return [step.primitive.name for step in steps if step and step.invars[0] is index] == [
        "lt",
        "add",
    ]
