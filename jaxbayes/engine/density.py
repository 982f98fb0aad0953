"""A model's log density, traced: pure functions of a flat position, with the data as arguments."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import Fixed, Tree, whole_numbers, with_fixed
from jaxbayes.engine.blocks import Blocks, cached_length
from jaxbayes.engine.lookups import first_stray, has_lookups
from jaxbayes.engine.model import Model
from jaxbayes.engine.rows import WEIGHT, Rows
from jaxbayes.engine.tracing import Cost, Traced, compiled, shapes_of, trace, with_fewest_fixed
from jaxbayes.engine.transforms import Array, Layout
from jaxbayes.errors import InputError

_CHECKED_AT_ONCE = 2**16  # rows


@dataclass(frozen=True)
class Density:
    """Equal densities share compiled code."""

    layout: Layout
    outside_rows: Traced  # of (params, data)
    of_row: Traced | None = None  # of (params, row, data)
    precompute: Traced | None = None
    rows_at_once: int | None = None  # for a row density that is vectorised already
    fixed: Fixed = ()  # those that the trace needed to know, such as a shape
    row_size: int = 1

    @classmethod
    def of(cls, model: Model, rows: Rows | None = None) -> "Density":
        """Whole numbers in `data` are inputs like the rest, unless the model needs their values."""
        traced = partial(cls._traced, model, rows)
        return with_fewest_fixed(traced, whole_numbers(model.data))

    @classmethod
    def _traced(cls, model: Model, rows: Rows | None, fixed: Fixed) -> "Density":
        params, data = model.layout.unpack(model.starts[0])[0], model.data
        prior, likelihood = model.log_prior or (lambda *_: 0.0), model.log_likelihood
        if rows is None or likelihood is None:

            def whole(*arguments: Tree) -> Array:
                terms = _as_floats(likelihood(*arguments)) if likelihood else 0.0
                return _one_number(prior(*arguments)) + sum(map(jnp.sum, jax.tree.leaves(terms)))

            function = whole if likelihood else prior
            return cls(
                model.layout, _trace(function, _one_number, fixed, params, data), fixed=fixed
            )
        row = {name: value for name, value in rows.filler.items() if name is not WEIGHT}
        length = cached_length(rows.total, rows.filler) if model.vectorised else None
        if length:
            row = {name: np.repeat(value[..., None], length, -1) for name, value in row.items()}
        shared = model.precompute and _trace(model.precompute, _as_floats, fixed, params, data)
        check = _one_number if length is None else _for_each_row(length)
        of_row = _trace(likelihood, check, fixed, shared.outputs if shared else params, row, data)
        outside_rows = _trace(prior, _one_number, fixed, params, data)
        return cls(
            model.layout, outside_rows, of_row, shared or None, length, fixed, model.row_size
        )

    @property
    def calls_python(self) -> bool:
        return any(part and part.callbacks for part in self.parts)

    @property
    def parts(self) -> tuple[Traced | None, ...]:
        return self.outside_rows, self.of_row, self.precompute

    def cost(self, rows: int) -> Cost:
        found = [part.cost if part else Cost() for part in self.parts]
        work = (
            found[0].work
            + found[2].work
            + (rows and rows * found[1].work / (self.rows_at_once or 1))
        )
        return Cost(work, sum(c.turns for c in found), any(c.open_ended for c in found))

    def value_and_gradient(
        self, position: jax.Array, data: Tree, blocks: Blocks | None
    ) -> tuple[jax.Array, jax.Array]:
        if blocks is None:
            return jax.value_and_grad(lambda at: self._before_rows(at, data)[0])(position)
        (value, params), pull_back = jax.vjp(lambda at: self._before_rows(at, data), position)
        # Differentiating inside the loop keeps every intermediate value in the cache.
        of_block = jax.value_and_grad(self._block_sum)
        total, gradient = blocks.add_up(partial(of_block, params, data), (value, params))
        weight = blocks.prior_weight[0]
        return weight * value + total, pull_back((weight, gradient))[0]

    def values(self, positions: jax.Array, data: Tree, blocks: Blocks | None) -> jax.Array:
        """At many positions. Each block is read once for them all."""
        values, params = self._for_each(self._before_rows)(positions, data)
        if blocks is None:
            return values
        of_block = self._for_each(self._block_sum)
        return blocks.prior_weight[0] * values + blocks.add_up(
            partial(of_block, params, data), values
        )

    def value(self, position: jax.Array, data: Tree, blocks: Tree) -> jax.Array:
        """Over blocks' columns and weights with no loop, so it can be differentiated twice."""
        value, params = self._before_rows(position, data)
        if blocks is None:
            return value
        return value + jax.vmap(self._block_sum, (None, None, 0, 0))(params, data, *blocks).sum()

    def row_terms(self, positions: jax.Array, data: Tree) -> Callable[[Tree], jax.Array]:
        """A function from a block's columns to each row's log density, as (position, row)."""
        params = jax.vmap(self._before_rows, (0, None))(positions, data)[1]
        return partial(self._for_each(self._of_block), params, data)

    def row_inputs(self, position: jax.Array, data: Tree) -> jax.Array:
        """The parameters as the rows get them, constrained or precomputed, in one vector."""
        return jnp.hstack([*map(jnp.ravel, jax.tree.leaves(self._before_rows(position, data)[1]))])

    @property
    def row_input_count(self) -> int:
        given = self.precompute and jax.tree.leaves(self.precompute.outputs)
        return sum(math.prod(leaf.shape) for leaf in given) if given else self.layout.size

    def refuse_stray_indices(self, position: np.ndarray, data: Tree, rows: Rows | None) -> None:
        params = self.layout.unpack(position)[0]
        for part in filter(None, (self.outside_rows, self.precompute)):
            if has_lookups(part) and (stray := first_stray(part, params, {"data": data}, None)):
                raise InputError(stray.described())
        if rows is None or self.of_row is None or self.row_size > 1 or not has_lookups(self.of_row):
            return
        if self.precompute:
            params = jax.tree.map(lambda leaf: np.full(leaf.shape, 0.5), self.precompute.outputs)
        length, before = self.rows_at_once or 1, rows.first
        size = 1024 if rows.total < _CHECKED_AT_ONCE else _CHECKED_AT_ONCE
        for piece in rows.pieces(repeat(size)):
            count = len(piece.pop(WEIGHT))
            if count < size:
                piece = {n: np.resize(v, (size, *v.shape[1:])) for n, v in piece.items()}
            if self.rows_at_once:
                blocks = {n: v.reshape(-1, length, *v.shape[1:]) for n, v in piece.items()}
                piece = {name: np.moveaxis(values, 1, -1) for name, values in blocks.items()}
            if stray := first_stray(self.of_row, params, {"rows": piece, "data": data}, "rows"):
                first = before + stray.item * length
                place = f"row {first}" if length == 1 else f"rows {first} to {first + length - 1}"
                raise InputError(stray.described(f", in {place},"))
            before += count

    def _for_each(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Along its first argument. Packs fill the cache by themselves, so there it takes turns."""
        over = jax.lax.map if self.row_size > 1 else lambda each, items: jax.vmap(each)(items)
        return lambda items, *others: over(lambda item: function(item, *others), items)

    def _before_rows(self, position: jax.Array, data: Tree) -> tuple[jax.Array, Tree]:
        params, log_jacobian = self.layout.unpack(position)
        for_rows = params if self.precompute is None else self.precompute(params, data)
        return self.outside_rows(params, data) + log_jacobian, for_rows

    def _block_sum(self, params: Tree, data: Tree, columns: Tree, weights: jax.Array) -> jax.Array:
        return (self._of_block(params, data, columns) * weights).sum()

    def _of_block(self, params: Tree, data: Tree, columns: Tree) -> jax.Array:
        of_row, length = self.of_row, self.rows_at_once
        assert of_row is not None
        if length is None:
            return jax.vmap(of_row, (None, -1, None))(params, columns, data)
        if jax.tree.leaves(columns)[0].shape[-1] == length:
            return of_row(params, columns, data)
        parts = jax.tree.map(lambda c: c.reshape(*c.shape[:-1], -1, length), columns)
        return jax.vmap(of_row, (None, -2, None))(params, parts, data).ravel()


def _trace(
    function: Callable[..., Tree], check: Callable[[Tree], Tree], fixed: Fixed, *arguments: Tree
) -> Traced:
    """The last argument is the data. The trace always takes it, and `function` does unless None."""
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)

    def given(*arguments: Tree) -> list[Tree]:
        return [
            *arguments[:-1],
            *([] if arguments[-1] is None else [with_fixed(arguments[-1], fixed)]),
        ]

    def build() -> Traced:
        return trace(lambda *arguments: check(function(*given(*arguments))), *shapes)

    if not isinstance(function, jax.stages.Wrapped) or fixed:
        return build()
    # JAX keeps the trace of a jitted function, and while it does, ours holds too.
    return compiled((function, function.trace(*given(*shapes)).jaxpr, shapes_of(shapes)), build)


def _one_number(value: Tree) -> jax.Array:
    if value is None or isinstance(value, tuple | list | dict):
        raise InputError(
            f"The log density returned {type(value).__name__}. Return one number. "
            "If it is a NumPyro model, write jb.sample(jb.from_numpyro(model, ...))."
        )
    if jnp.size(value) != 1:
        raise InputError(
            f"The log density returned an array of shape {jnp.shape(value)}. "
            "Return one number: add up the terms with .sum()."
        )
    return jnp.asarray(value, dtype=float).reshape(())


def _for_each_row(length: int) -> Callable[[Tree], jax.Array]:
    def check(value: Tree) -> jax.Array:
        if getattr(value, "shape", None) != (length,):
            raise InputError("The log density is vectorised. Return one number for each row.")
        return jnp.asarray(value, dtype=float)

    return check


def _as_floats(value: Tree) -> Tree:
    if value is None:
        raise InputError("A function of the model returned None. Return its result.")
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype=float), value)
