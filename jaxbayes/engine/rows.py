"""The rows of a model: a table, or a function that reads them in chunks for each pass."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

import numpy as np

from jaxbayes.engine import cluster
from jaxbayes.engine.arrays import Table, as_rows, as_weights, first_not_finite
from jaxbayes.engine.subsample import Subsample
from jaxbayes.errors import InputError

Chunk = dict[Any, np.ndarray]  # the columns, and the weights under the key WEIGHT
Kinds = dict[str, tuple[str, tuple[int, ...]]]

WEIGHT = None
ALWAYS_HELD_BYTES = 2**28
_SAMPLE_ROWS, _SAMPLE_BYTES = 2**15, 2**26


@dataclass(frozen=True)
class Census:
    """What the first pass over one process's rows found."""

    count: int
    checksums: tuple[int, ...]  # by chunk; left empty for a lone process's table
    sample: Subsample | None


class Rows:
    """This process's share. Rows that are the same in every process are shared out here."""

    def __init__(self, rows: Table, weights: object, memory: float, row_size: int = 1) -> None:
        """`row_size` is how many of the user's rows each of these holds."""
        self._sample_size = partial(_sample_size, _SAMPLE_ROWS // row_size)
        self.streamed, self._kept = callable(rows), list[Chunk]()
        if self.streamed and weights is not None:
            raise InputError("weights needs rows as a table. Apply them in row_logdensity instead.")
        self._read: Callable[[], Iterable[Table]] = rows if self.streamed else lambda: [rows]
        self._own_checksums = list[int]()
        self._weights, self._room = weights, min(memory, ALWAYS_HELD_BYTES)
        self._censuses = cluster.gathered(self._take_census)
        self.same_everywhere = len({census.checksums for census in self._censuses}) == 1
        self.counts = [census.count for census in self._censuses]
        if self.same_everywhere:
            self._censuses = self._censuses[:1]
        self.total = sum(census.count for census in self._censuses)
        if not self.total:
            raise InputError("rows gave no rows. It must return a fresh iterator on each call.")
        self._share = slice(0, self.counts[cluster.rank()])

    def share_out(self) -> None:
        if self.same_everywhere:
            shares = [cluster.share_of(self.total, process) for process in range(cluster.size())]
            self.counts = [share.stop - share.start for share in shares]
            self._share = shares[cluster.rank()]

    @cached_property
    def filler(self) -> Chunk:
        """A real row, where the density is finite, to stand in spare places."""
        columns = self._kept[0] if self._whole else self.sample
        index = int(np.argmax(columns[WEIGHT][:100_000]))
        return {name: column[index] for name, column in columns.items()}

    @property
    def row_bytes(self) -> int:
        return sum(value.nbytes for value in self.filler.values())

    @cached_property
    def sample(self) -> Chunk:
        """A uniform sample of all processes' rows."""
        if self._whole:
            samples = [Subsample.gathered(self._kept, self._sample_size)]
        else:
            samples = [census.sample for census in self._censuses]
        return Subsample.merged([*filter(None, samples)]).columns

    @property
    def checksums(self) -> list[tuple[int, ...]]:
        if self._whole:
            return [(_checksum(self._kept[0]),)]
        return [census.checksums for census in self._censuses]

    def chunks(self) -> Iterator[Chunk]:
        start, stop = self._share.start, self._share.stop
        for chunk in self._again() if self.streamed else self._kept:
            yield {name: column[max(0, start) : max(0, stop)] for name, column in chunk.items()}
            start, stop = start - len(chunk[WEIGHT]), stop - len(chunk[WEIGHT])

    def pieces(self, sizes: Iterator[int]) -> Iterator[Chunk]:
        """The same rows, cut to other sizes."""
        waiting, count, size = list[Chunk](), 0, next(sizes)
        for chunk in self.chunks():
            start, length = 0, len(chunk[WEIGHT])
            while start < length:
                stop = min(length, start + size - count)
                waiting.append({name: column[start:stop] for name, column in chunk.items()})
                start, count = stop, count + stop - start
                if count == size:
                    yield _joined(waiting)
                    waiting, count, size = [], 0, next(sizes)
        if waiting:
            yield _joined(waiting)

    def first_not_finite(self) -> str | None:
        before = self.first
        for chunk in self.chunks():
            if found := first_not_finite({f"rows[{n!r}]": v for n, v in chunk.items()}, before):
                return found
            before += len(chunk[WEIGHT])
        return None

    @property
    def first(self) -> int:
        """The index of this process's first row, where all hold the same ones."""
        return int(self._share.start)

    @property
    def _whole(self) -> bool:
        return not self._own_checksums and len(self._kept) == 1

    def _take_census(self) -> Census:
        if not self.streamed and cluster.size() == 1:
            self._kept = list(self._converted())
            return Census(len(self._kept[0][WEIGHT]), (), None)
        count, size = 0, 0

        def counted() -> Iterator[Chunk]:
            nonlocal count, size
            for chunk in self._converted():
                self._own_checksums.append(_checksum(chunk))
                count += len(chunk[WEIGHT])
                size += sum(column.nbytes for column in chunk.values())
                self._kept.append(chunk)
                if self.streamed and size > self._room:
                    self._kept.clear()
                yield chunk

        sample = Subsample.gathered(counted(), self._sample_size)
        self.streamed = self.streamed and size > self._room
        return Census(count, tuple(self._own_checksums), sample)

    def _converted(self) -> Iterator[Chunk]:
        kinds = None
        for rows in self._read():
            if self.streamed and is_empty(rows):
                continue
            columns = as_rows(rows)
            if self.streamed:  # a reader may fill the same buffer again
                columns = {name: column.copy("K") for name, column in columns.items()}
            kinds = same_kinds(columns, kinds)
            count = len(next(iter(columns.values())))
            yield {**columns, WEIGHT: as_weights(self._weights, count)}

    def _again(self) -> Iterator[Chunk]:
        for chunk, checksum in zip_longest(self._converted(), self._own_checksums):
            if chunk is None or _checksum(chunk) != checksum:
                raise InputError(
                    "The rows changed between two passes. rows must give the same chunks, in the "
                    "same order, each time it is called."
                )
            yield chunk


def same_kinds(columns: Chunk, before: Kinds | None) -> Kinds:
    """The type and shape of each column's entries, which must be those of the chunks `before`."""
    found = {name: (column.dtype.name, column.shape[1:]) for name, column in columns.items()}
    if before and found != before:
        raise InputError(
            f"The chunks of rows differ: one has the columns {before}, and another {found}. "
            "Give them all the same names, types and shapes."
        )
    return found


def _sample_size(wanted: int, chunk: Chunk) -> int:
    row_bytes = sum(column[0].nbytes for column in chunk.values())
    return max(256, min(wanted, _SAMPLE_BYTES // row_bytes))


def _checksum(chunk: Chunk) -> int:
    total = 0
    for column in chunk.values():
        # Any order of the values will do, and the one in memory needs no copy.
        total = zlib.crc32(column.ravel(order="K").view(np.uint8).data, total)
    return total


def _joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def is_empty(rows: Table) -> bool:
    first = next(iter(rows.values()), ()) if isinstance(rows, dict) else rows
    return hasattr(first, "__len__") and not len(first)
