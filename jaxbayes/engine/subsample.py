"""A random sample of rows that arrive in chunks, whatever order they were sorted in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbayes.engine import cluster

_MARGIN = 1.2


@dataclass(frozen=True)
class Subsample:
    """Every row has a random key, and those with the smallest are kept.

    Uniform keys give a uniform sample. Dividing each by a row's importance favours that row.
    """

    size: int
    keys: np.ndarray
    columns: dict[Any, np.ndarray]

    @classmethod
    def of(
        cls, columns: dict[Any, np.ndarray], size: int, rows_before: int | None = None
    ) -> "Subsample":
        """`rows_before` counts this process's earlier chunks. None is for rows that all hold."""
        count = len(next(iter(columns.values())))
        rng = np.random.default_rng(0 if rows_before is None else [rows_before, cluster.rank()])
        # A larger key than this cannot end among the smallest, so it need not be drawn.
        largest = min(1.0, _MARGIN * (size + 100) / max(1, (rows_before or 0) + count))
        gaps = rng.geometric(largest, int(count * largest + 6 * (count * largest) ** 0.5) + 10)
        rows = gaps.cumsum() - 1
        rows = rows[rows < count]
        keys = rng.uniform(0, largest, len(rows))
        return cls(size, keys, {name: column[rows] for name, column in columns.items()})

    @classmethod
    def merged(cls, parts: list["Subsample"]) -> "Subsample":
        size, keys = parts[0].size, np.concatenate([part.keys for part in parts])
        kept = keys <= (np.partition(keys, size - 1)[size - 1] if len(keys) > size else np.inf)
        columns = {
            name: np.concatenate([part.columns[name] for part in parts])[kept]
            for name in parts[0].columns
            if all(name in part.columns for part in parts)
        }
        return cls(size, keys[kept], columns)

    @classmethod
    def gathered(
        cls, chunks: Iterable[dict[Any, np.ndarray]], size_for: Callable[[Any], int]
    ) -> "Subsample | None":
        """Of this process's chunks, in bounded memory. `size_for` gets a chunk."""
        samples, before = list[Subsample](), 0
        for chunk in chunks:
            samples.append(cls.of(chunk, size_for(chunk), before))
            before += len(next(iter(chunk.values())))
            if sum(map(len, samples)) > 2 * samples[0].size:
                samples = [cls.merged(samples)]
        return cls.merged(samples) if samples else None

    def __len__(self) -> int:
        return len(self.keys)
