"""Rows on the devices, in blocks: cache-sized on a CPU, and very large on a GPU."""

import gc
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine import cluster
from jaxbayes.engine.arrays import Tree, aligned_zeros
from jaxbayes.engine.devices import FullDeviceError, Placement, clear_failures
from jaxbayes.engine.rows import ALWAYS_HELD_BYTES, WEIGHT, Chunk, Rows
from jaxbayes.engine.tracing import compiled
from jaxbayes.engine.transforms import Array
from jaxbayes.threads import map_on_cores

BlockDensity = Callable[[Tree, dict[str, jax.Array]], jax.Array]  # a number for each row
Result = TypeVar("Result")

_MOST_ATTEMPTS = 6  # with ever shorter blocks
_WIDEST_BLOCK = 2**23  # values; each turn of a loop makes a GPU wait for the host
_PIECE_BYTES = 2**24
_USUAL_SAMPLE = 2**16  # rows
_COPIED_AT_ONCE = 2**19  # values


class Blocks(NamedTuple):
    """Rows as (block, ..., row in block), so that each value of a row is one vector.

    Only the blocks within `span` are read. The rest is room to grow without compiling again.
    """

    columns: dict[str, Array]
    weights: Array
    span: Array
    prior_weight: Array  # of all the Blocks that are added up, one has 1 here and the others 0

    def parts(self, count: int) -> list["Blocks"]:
        """The same sum, cut up for several cores."""
        start, stop = np.asarray(self.span)
        edges = np.linspace(start, stop, count + 1).astype(np.int32)
        weights = np.eye(count, 1) * np.asarray(self.prior_weight)
        return [self._replace(span=edges[i : i + 2], prior_weight=weights[i]) for i in range(count)]

    def at(self, index: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        """In compiled code, one block's columns and weights."""
        pick = partial(jax.lax.dynamic_index_in_dim, index=index, keepdims=False)
        return jax.tree.map(partial(pick, allow_negative_indices=False), self[:2])

    def add_up(
        self, of_block: Callable[[dict[str, jax.Array], jax.Array], Tree], like: Tree
    ) -> Tree:
        """In compiled code, the sum of `of_block(columns, weights)`, which is shaped as `like`."""

        def add_block(index: jax.Array, total: Tree) -> Tree:
            return jax.tree.map(jnp.add, total, of_block(*self.at(index)))

        zeros = jax.tree.map(jnp.zeros_like, like)
        return jax.lax.fori_loop(self.span[0], self.span[1], add_block, zeros)


@dataclass(frozen=True)
class Blocking:
    capacity: int  # blocks
    length: int  # rows in each

    @classmethod
    def for_rows(
        cls,
        count: int,
        total: int,
        filler: Chunk,
        accelerated: bool,
        owner: Hashable,
        longest: float = math.inf,
    ) -> "Blocking":
        """For `count` of `total` rows. There are few sizes, since each is a program of its own."""
        length = cached_length(total, filler)
        if accelerated:
            most = min(count / 4, _WIDEST_BLOCK / sum(value.size for value in filler.values()))
            length = 2 ** int(math.log2(max(length, min(most, longest))))
        blocks, used = math.ceil(count / length), compiled((cls, owner, length), set[int])
        # Reuse a size that is compiled already, or else leave room for a quarter more rows.
        # Spare room costs memory only on a GPU.
        roomy = math.ceil(1.25 * blocks)
        roomy = roomy if accelerated else max(16, 2 ** math.ceil(math.log2(roomy)))
        most = (1 if accelerated else 4) * roomy
        used.add(capacity := min((n for n in tuple(used) if blocks <= n <= most), default=roomy))
        return cls(capacity, length)

    def fold(self, pieces: Iterable[Chunk], filler: Chunk, has_prior: bool) -> Blocks:
        """Every piece but the last must be a whole number of blocks."""
        folded = {
            name: aligned_zeros((self.capacity, *value.shape, self.length), value.dtype)
            for name, value in filler.items()
        }
        count, copies = 0, list[tuple[np.ndarray, np.ndarray]]()
        for piece in pieces:
            full, rest = divmod(len(piece[WEIGHT]), self.length)
            for name, rows in piece.items():
                by_row = np.moveaxis(folded[name][count:], -1, 1)
                whole = rows[: full * self.length].reshape(full, *by_row.shape[1:])
                parts = 1 + whole.size // _COPIED_AT_ONCE
                copies += zip(
                    *(np.array_split(a, parts) for a in (by_row[:full], whole)), strict=True
                )
                if rest:
                    by_row[full, :rest] = rows[-rest:]
                    by_row[full, rest:] = 0 if name is WEIGHT else filler[name]
            count += full + bool(rest)
            spread = map_on_cores if len(copies) > len(piece) else lambda f, items: [*map(f, items)]
            spread(lambda pair: np.copyto(*pair), copies)
            copies.clear()
        weights = folded.pop(WEIGHT)
        return Blocks(folded, weights, np.array([0, count], np.int32), np.array([float(has_prior)]))


def cached_length(total: int, filler: Chunk) -> int:
    """The rows in a block on a CPU. A GPU's block is a multiple of it."""
    width = max(value.size for value in filler.values())
    return 8 if total <= 90 else 512 if width <= 12 else 128 if width <= 512 else 32


class Load(NamedTuple):
    """The rows that are on the devices at one time."""

    blocks: Blocks
    shares: list[Blocks]  # the same on the host, for each of this process's devices


class Supply:
    """Puts rows on the devices: all at once, or a load at a time in each pass."""

    def __init__(
        self,
        rows: Rows,
        owner: Hashable,
        placement: Placement,
        memory: float,
        *,
        hold: bool,
        like: Blocking | None = None,
    ) -> None:
        self.rows, self._owner, self._placement, self._memory = rows, owner, placement, memory
        owners = [device.process_index for device in placement.devices]
        counts = rows.counts if placement.split else [rows.total] * cluster.size()
        # The most rows that any device gets. Every process must use the same shape.
        most = max(math.ceil(counts[owner] / owners.count(owner)) for owner in owners)
        self.bytes = max(counts) * rows.row_bytes
        accelerated, on_devices = placement.accelerated, sum(placement.memories) / 2
        if any(cluster.gathered(lambda: rows.streamed)):
            self.fits = self.bytes <= min(cluster.gathered(lambda: min(memory, on_devices)))
            wanted = hold or accelerated or self.bytes <= ALWAYS_HELD_BYTES
            self.streamed = not (wanted and self.fits)
        else:  # they are in the host's memory already, so only a device may lack the room
            self.fits = True
            self.streamed = not hold and self.bytes > min(cluster.gathered(lambda: on_devices))

        piece_bytes = min(_PIECE_BYTES * (16 if accelerated else 1), memory / 4)
        piece = max(1, int(piece_bytes / rows.row_bytes))
        at_once = min(most, piece) if self.streamed else most
        if like is None or accelerated or at_once > like.capacity * like.length:
            like = Blocking.for_rows(
                at_once, rows.total, rows.filler, accelerated, owner, placement.longest_block
            )
        self.blocking = like
        length = self.blocking.length
        at_once, piece = (length * math.ceil(count / length) for count in (at_once, piece))
        # One device's load is folded piece by piece, so that it is never in memory twice.
        self._pieces = [min(piece, at_once - start) for start in range(0, at_once, piece)]
        self.load_count = math.ceil(most / at_once)
        self.cuts = at_once, owners, counts  # which decide the rows of each load
        self._held = None if self.streamed else list(self._read())

    def held(self) -> "Supply":
        return Supply(self.rows, self._owner, self._placement, self._memory, hold=True)

    def of(self, few: Rows, placement: Placement) -> "Supply":
        """Other rows in blocks that samples share, where the spare room costs nothing."""
        like = self.blocking
        if self._placement.accelerated:
            like = Blocking.for_rows(
                _USUAL_SAMPLE, self.rows.total, self.rows.filler, False, self._owner
            )
        return Supply(few, self._owner, placement, math.inf, hold=True, like=like)

    def loads(self) -> Iterator[Load]:
        return self._read() if self._held is None else iter(self._held)

    def filled(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The columns and weights of rows that one device holds, without the spare blocks."""
        [share] = next(self.loads()).shares
        return jax.tree.map(lambda blocks: blocks[: share.span[1]], share[:2])

    def example(self) -> Blocks:
        """Blocks of the shape that every load has."""
        if self._held:
            return self._held[0].blocks
        shares = [self._fold([], own, first=True) for own in self._placement.local]
        return Blocks(*self._placement.put_shares(shares))

    def _read(self) -> Iterator[Load]:
        pieces, shares = self.rows.pieces(cycle(self._pieces)), list[Blocks]()

        def fold(load: int) -> None:
            shares[:] = [
                self._fold(islice(pieces, len(self._pieces)), own, first=load == 0)
                for own in self._placement.local
            ]
            if load == self.load_count - 1:
                next(pieces, None)  # the reader's last checks come after its last row

        for load in range(self.load_count):
            cluster.gathered(partial(fold, load))
            yield Load(self._placement.put_shares(shares), list(shares))

    def _fold(self, pieces: Iterable[Chunk], own: Placement, *, first: bool) -> Blocks:
        leads = own.devices[0] == self._placement.devices[0]
        return self.blocking.fold(pieces, self.rows.filler, has_prior=first and leads)


def with_blocks_that_fit(
    placement: Placement,
    supply_on: Callable[[Placement], Supply | None],
    run: Callable[[Placement, Supply | None], Result],
) -> Result:
    """`run`, begun again with shorter blocks whenever its programs outgrow an accelerator."""
    if not placement.accelerated:
        return run(placement, supply_on(placement))
    placement = replace(placement, room=min(cluster.gathered(lambda: min(placement.memories))))
    for _ in range(_MOST_ATTEMPTS - 1):
        supply = supply_on(placement)
        try:
            with clear_failures():
                return run(placement, supply)
        except FullDeviceError as error:
            # All processes compile alike, but only one may have failed while running.
            if supply is None or (error.excess is None and cluster.size() > 1):
                raise
            if supply.blocking.length <= cached_length(supply.rows.total, supply.rows.filler):
                raise
            longest = supply.blocking.length / (2 * (error.excess or 1))
        placement, supply = replace(placement, longest_block=longest), None
        gc.collect()  # so that the rows are not on the device twice
    return run(placement, supply_on(placement))
