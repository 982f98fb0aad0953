"""Exact counts of whole numbers, for a result too large to keep run by run."""

from dataclasses import dataclass

import numpy as np

_OFFSET = 2**31  # a key is the entry in its high word, and the value plus this in its low word


@dataclass(frozen=True, eq=False)
class Tally:
    """How many runs gave each value, for each entry of a result."""

    keys: np.ndarray  # ascending
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Tally":
        """From (entry, run)."""
        entry, low = np.arange(len(values)), values.min(axis=1).astype(np.int64)
        width = int((values.max(axis=1) - low).max()) + 1
        if width > 4 * values.shape[1]:
            return cls(*np.unique((entry[:, None] << 32) + _OFFSET + values, return_counts=True))
        cells = (values + (entry * width - low)[:, None]).ravel()
        return cls.from_counts(
            low, np.bincount(cells, minlength=len(low) * width).reshape(-1, width)
        )

    @classmethod
    def from_counts(cls, low: np.ndarray, counts: np.ndarray) -> "Tally":
        """From each entry's lowest value, and (entry, how far above it)."""
        entry, above_low = counts.nonzero()
        keys = (entry << 32) + _OFFSET + low[entry] + above_low
        return cls(keys, counts[entry, above_low].astype(np.int64))

    @classmethod
    def merged(cls, parts: list["Tally"]) -> "Tally":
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


def quantile_rank(level: float, runs: int) -> int:
    """Counting from 1, the first sorted run with at least this share at or below it."""
    return max(1, int(np.ceil(level * runs - 1e-6)))


def standard_error(variance: np.ndarray, runs: np.ndarray | int) -> np.ndarray:
    """Of a mean of `runs` values with this variance about it. NaN for fewer than two."""
    return np.sqrt(variance / np.where(np.asarray(runs) > 1, runs - 1, np.nan))
