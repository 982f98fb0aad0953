"""The results of Monte Carlo runs: kept run by run, or counted by value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbayes.checks import interval_level
from jaxbayes.engine.transforms import Array

if TYPE_CHECKING:
    import pandas as pd

_OFFSET = 2**31  # a key is the entry in its high word, and the value plus this in its low word
_UNMERGED_CELLS = 500_000
_COUNTED_WIDTH = 2048


@dataclass(frozen=True, eq=False, repr=False)
class Runs(Mapping[str, np.ndarray]):
    """A mapping from each result's name to its values, of shape ([setting,] run, ...)."""

    results: dict[str, np.ndarray]
    tallies: dict[str, Tally]
    by_setting: bool

    def __getitem__(self, name: str) -> np.ndarray:
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row for each scalar, and setting: mean, its standard error, sd and quantiles."""
        import pandas as pd

        frames = {}
        for name, values in self.items():
            values = values if self.by_setting else values[None]
            for index in np.ndindex(values.shape[2:]):
                label = f"{name}[{', '.join(map(str, index))}]" if index else name
                frames[label] = pd.DataFrame(describe(values[:, :, *index], level))
        if not frames:
            return pd.DataFrame()
        table = pd.concat(frames, names=["result", "setting"])
        return table if self.by_setting else table.droplevel("setting")


def describe(values: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """For (setting, run). A quantile is the smallest value with that share at or below it."""
    tail, runs = (1 - interval_level(level)) / 2, values.shape[1]
    ranks = [quantile_rank(share, runs) - 1 for share in (tail, 0.5, 1 - tail)]
    values = values.view(np.uint8) if values.dtype == bool else values
    low, median, high = np.sort(values, axis=1)[:, ranks].T.astype(float)
    mean = values.mean(axis=1, dtype=float)
    pieces = range(0, runs, 2**16)  # bounds the memory for very many runs
    variance = (
        sum(((values[:, i : i + 2**16] - mean[:, None]) ** 2).sum(axis=1) for i in pieces) / runs
    )
    se = standard_error(variance, runs)
    return {
        "mean": mean,
        "se": se,
        "sd": se * runs**0.5,
        "low": low,
        "median": median,
        "high": high,
    }


class Counted(NamedTuple):
    """A batch's values as counts: each entry's lowest value, and (entry, how far above it)."""

    low: Array
    counts: Array

    @classmethod
    def on_device(cls, values: Array, runs: Array) -> Counted:
        """In compiled code, from the first `runs` of (entry, run). Very high values are missed."""
        import jax.numpy as jnp

        values = values.astype(np.int32)
        low, real = values.min(axis=1), jnp.arange(values.shape[1]) < runs
        cell = jnp.arange(len(values))[:, None], (values - low[:, None]).astype(np.uint32)
        counts = jnp.zeros((len(values), _COUNTED_WIDTH), np.int32)
        return cls(low, counts.at[cell].add(real.astype(np.int32), mode="drop"))

    def misses_some_of(self, runs: int) -> bool:
        return bool(self.counts.sum() < runs * len(self.low))


@dataclass(frozen=True, eq=False)
class Tally:
    """How many runs gave each value, for each entry of a result."""

    keys: np.ndarray  # ascending
    counts: np.ndarray

    @classmethod
    def of_batch(cls, result: np.ndarray | Counted, entries: int | None, runs: int) -> Tally:
        """From the leading entries and runs of a result, which the device may have counted."""
        if isinstance(result, Counted):
            return cls._from_counts(result.low[:entries], result.counts[:entries])
        return cls.of(result[:entries, :runs])

    @classmethod
    def of(cls, values: np.ndarray) -> Tally:
        """From (entry, run)."""
        entry, low = np.arange(len(values)), values.min(axis=1).astype(np.int64)
        width = int((values.max(axis=1) - low).max()) + 1
        if width > 4 * values.shape[1]:
            return cls(*np.unique((entry[:, None] << 32) + _OFFSET + values, return_counts=True))
        cells = (values + (entry * width - low)[:, None]).ravel()
        return cls._from_counts(
            low, np.bincount(cells, minlength=len(low) * width).reshape(-1, width)
        )

    @classmethod
    def _from_counts(cls, low: np.ndarray, counts: np.ndarray) -> Tally:
        entry, above_low = counts.nonzero()
        keys = (entry << 32) + _OFFSET + low[entry] + above_low
        return cls(keys, counts[entry, above_low].astype(np.int64))

    @classmethod
    def merged(cls, parts: list[Tally]) -> Tally:
        keys = np.concatenate([part.keys for part in parts])
        order = np.argsort(keys, kind="stable")  # which merges the sorted parts, and so is quick
        keys, counts = keys[order], np.concatenate([part.counts for part in parts])[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        return cls(keys[starts], np.add.reduceat(counts, starts))

    @property
    def runs(self) -> int:
        return int(self.counts[self._entries == 0].sum())

    def mean(self) -> np.ndarray:
        return np.bincount(self._entries, self.counts * self._values) / self.runs

    def se(self) -> np.ndarray:
        """The standard error of the mean."""
        squares = self.counts * (self._values - self.mean()[self._entries]) ** 2
        return standard_error(np.bincount(self._entries, squares) / self.runs, self.runs)

    def quantile(self, level: float) -> np.ndarray:
        """The smallest value that at least this share of the runs did not exceed."""
        rank = quantile_rank(level, self.runs)
        before = self.runs * np.arange(self._entries[-1] + 1)
        return self._values[np.searchsorted(self.counts.cumsum(), before + rank)]

    @property
    def _entries(self) -> np.ndarray:
        return self.keys >> 32

    @property
    def _values(self) -> np.ndarray:
        return (self.keys & 0xFFFFFFFF) - _OFFSET


def add_part(parts: list[Tally], part: Tally) -> None:
    """Merge once the new parts outweigh the merged one, which keeps the total work linear."""
    parts.append(part)
    if (len(parts) - 1) * len(part.keys) > max(_UNMERGED_CELLS, len(parts[0].keys)):
        parts[:] = [Tally.merged(parts)]


def quantile_rank(level: float, runs: int) -> int:
    """Counting from 1, the first sorted run with at least this share at or below it."""
    return max(1, int(np.ceil(level * runs - 1e-6)))


def standard_error(variance: np.ndarray, runs: np.ndarray | int) -> np.ndarray:
    """Of a mean of `runs` values with this variance about it. NaN for fewer than two."""
    return np.sqrt(variance / np.where(np.asarray(runs) > 1, runs - 1, np.nan))
