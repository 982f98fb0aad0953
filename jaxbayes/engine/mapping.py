"""Running a JAX function for each draw of a posterior, in bounded memory."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.devices import place
from jaxbayes.engine.tracing import compiled, trace
from jaxbayes.engine.transforms import Params
from jaxbayes.errors import InputError
from jaxbayes.threads import each_on_cores

OfDraw = Callable[[Tree, Tree], dict[str, jax.Array]]  # of one draw, and of what all draws share

MOST_KEPT_BYTES = 2**33
_VALUES_AT_ONCE, _MOST_DRAWS_AT_ONCE = 2**21, 256
_WINDOW_VALUES = 2**26


class Terms(NamedTuple):
    """The log likelihood of some observations under every draw."""

    name: str
    values: np.ndarray  # (draw, observation, ...)
    weights: np.ndarray | None = None  # how many times each counts
    places: np.ndarray | None = None  # among all observations, if they do not come in order
    # Each one's log density given all the data, where `values` has left it out of its group.
    fitted: np.ndarray | None = None


def for_each_draw(
    function: OfDraw, example: Tree, shared: Tree
) -> Callable[[Tree, Tree], dict[str, np.ndarray]]:
    """`function`, for draws stacked along a first axis. `example` is one draw."""
    with jax.enable_x64(True):
        traced = trace(lambda *arguments: function(*arguments), example, shared)
    size = max(1, sum(math.prod(out.shape) for out in traced.outputs.values()))
    batch = min(_MOST_DRAWS_AT_ONCE, 2 ** max(0, int(math.log2(_VALUES_AT_ONCE / size))))

    def over_batch(draws: Tree, shared: Tree) -> dict[str, jax.Array]:
        return jax.lax.map(lambda draw: traced(draw, shared), draws)

    host, effort = place("auto", large=False), "least" if traced.cost.work < 1000 else "full"
    program = compiled((for_each_draw, traced), lambda: host.on_demand(over_batch, effort))  # type: ignore[arg-type]

    def call(draws: Tree, shared: Tree) -> dict[str, np.ndarray]:
        count = len(jax.tree.leaves(draws)[0])
        if 8 * count * size > MOST_KEPT_BYTES:
            raise InputError(
                f"{count:,} draws of {size:,} values would take {count * size / 2**27:,.0f} GiB, "
                f"and the limit is {MOST_KEPT_BYTES // 2**30}. Ask for fewer draws, or fewer rows."
            )
        found = {n: np.empty((count, *o.shape), o.dtype) for n, o in traced.outputs.items()}

        def fill(start: int) -> None:
            chosen = np.arange(start, start + batch).clip(max=count - 1)
            results = program(jax.tree.map(lambda leaf: leaf[chosen], draws), shared)
            for name, values in results.items():
                found[name][start : start + batch] = values[: count - start]

        threads = None if traced.cost.work * count > 10_000_000 else 1
        list(each_on_cores(fill, range(0, count, batch), threads))
        return found

    return call


def map_draws(function: OfDraw, draws: Tree, shared: Tree) -> dict[str, np.ndarray]:
    return for_each_draw(function, jax.tree.map(lambda leaf: leaf[0], draws), shared)(draws, shared)


def map_run(
    function: OfDraw, shared: Tree, names: list[str], draws: Params
) -> dict[str, np.ndarray]:
    """For draws as (chain, draw, ...). The results come in the order of `names`."""
    run = next(iter(draws.values())).shape[:2]
    flat = {
        name: values.reshape(math.prod(run), *values.shape[2:]) for name, values in draws.items()
    }
    found = map_draws(function, flat, shared)
    return {n: found[n].reshape(run + found[n].shape[1:]) for n in names if n in found}


def terms_in_windows(function: OfDraw, draws: Tree, shared: Tree) -> Iterator[Terms]:
    """For a likelihood that cannot be cut into rows. A large one is worked out repeatedly."""
    example, count = jax.tree.map(lambda leaf: leaf[0], draws), len(jax.tree.leaves(draws)[0])
    with jax.enable_x64(True):
        shapes = jax.eval_shape(lambda *arguments: function(*arguments), example, shared)
    for name, shape in shapes.items():
        length = shape.shape[0] if shape.shape else 1
        width = max(1, min(length, _WINDOW_VALUES * length // max(1, count * shape.size)))

        def window(draw: Tree, given: Tree, name: str = name, width: int = width) -> Tree:
            values = jnp.atleast_1d(function(draw, given[0])[name])
            return {name: values.at[given[1] + jnp.arange(width)].get(mode="clip")}

        mapped = for_each_draw(window, example, (shared, np.int64(0)))
        for start in range(0, length, width):
            yield Terms(name, mapped(draws, (shared, np.int64(start)))[name][:, : length - start])


def keys_for(count: int, seed: int) -> np.ndarray:
    """The words of a random key for each draw."""
    return np.random.default_rng(seed).integers(2**32, size=(count, 2), dtype=np.uint32)


def as_key(words: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")
