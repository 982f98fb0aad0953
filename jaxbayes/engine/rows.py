"""Sums over rows, taken in blocks that fit the cache."""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine import devices

RowDensity = Callable[[Any, Any], jax.Array]

_ALIGNMENT = 64  # JAX uses a host buffer in place only if it starts on such a boundary


class Blocks(NamedTuple):
    """Rows as (block, ..., row in block), so that each value of a row is one vector.

    Only the first `count` blocks are read. The rest is room to grow without compiling again.
    """

    columns: dict[str, Any]
    weights: Any
    count: Any


def to_blocks(columns: dict[str, np.ndarray], weights: np.ndarray, model: Hashable) -> Blocks:
    length = _block_length(len(weights), max(column[0].size for column in columns.values()))
    count = math.ceil(len(weights) / length)
    capacity = _capacity(count, _capacities_used(model, length))
    # Spare places repeat a real row, at weight 0, so that the density is finite there too.
    filler = int(np.argmax(weights))
    return Blocks(
        {name: _fold(rows, rows[filler], capacity, length) for name, rows in columns.items()},
        _fold(weights, 0.0, capacity, length),
        np.int32(count),
    )


def sum_and_gradient(row_density: RowDensity, params: Any, blocks: Blocks) -> tuple[jax.Array, Any]:
    """Differentiating inside the loop keeps every intermediate value in the cache."""
    of_block = jax.value_and_grad(partial(_block_sum, row_density))
    return _add_up(partial(of_block, params), blocks, (jnp.zeros(()), params))


def sums(row_density: RowDensity, many_params: Any, blocks: Blocks) -> jax.Array:
    """For each set of parameters along the first axis. Each block is read once for them all."""
    of_block = jax.vmap(partial(_block_sum, row_density), (0, None, None))
    count = len(jax.tree.leaves(many_params)[0])
    return _add_up(partial(of_block, many_params), blocks, jnp.zeros(count))


def _block_sum(row_density: RowDensity, params: Any, columns: Any, weights: jax.Array) -> jax.Array:
    return (jax.vmap(row_density, in_axes=(None, -1))(params, columns) * weights).sum()


def _add_up(of_block: Callable[[Any, jax.Array], Any], blocks: Blocks, like: Any) -> Any:
    def add_block(index: jax.Array, total: Any) -> Any:
        block = jax.tree.map(
            lambda array: jax.lax.dynamic_index_in_dim(
                array, index, keepdims=False, allow_negative_indices=False
            ),
            (blocks.columns, blocks.weights),
        )
        return jax.tree.map(jnp.add, total, of_block(*block))

    return jax.lax.fori_loop(0, blocks.count, add_block, jax.tree.map(jnp.zeros_like, like))


def _block_length(row_count: int, width: int) -> int:
    """Few lengths, since each is a program of its own."""
    if row_count <= 90:
        return 8
    if devices.on_accelerator():
        return 65_536
    return 512 if width <= 16 else 128 if width <= 64 else 32


@lru_cache(maxsize=256)
def _capacities_used(model: Hashable, length: int) -> set[int]:
    return set()


def _capacity(count: int, used: set[int]) -> int:
    """Reuse a size that is compiled already, or else leave room for a quarter more rows."""
    roomy = max(16, 2 ** math.ceil(math.log2(1.25 * count)))
    capacity = min((size for size in tuple(used) if count <= size <= 4 * roomy), default=roomy)
    used.add(capacity)
    return capacity


def _fold(rows: np.ndarray, filler: Any, capacity: int, length: int) -> np.ndarray:
    inner = rows.shape[1:]
    folded = _aligned_zeros((capacity, *inner, length), rows.dtype)
    by_row = np.moveaxis(folded, -1, 1)
    full, rest = divmod(len(rows), length)
    by_row[:full] = rows[: full * length].reshape(full, length, *inner)
    if rest:
        by_row[full, :rest] = rows[full * length :]
        by_row[full, rest:] = filler
    return folded


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Pages that are never written cost no memory, as long as nothing copies the array."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
