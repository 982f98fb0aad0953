"""Each group's estimate of an effect, in the form that a posterior keeps and saves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

LEVEL = 0.95
COLUMNS = ["mean", "sd", "low", "high"]


@dataclass(frozen=True, eq=False)
class Estimates:
    values: np.ndarray  # (group, column)
    labels: dict[str, np.ndarray]  # the levels of the index

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Estimates:
        levels = {name: frame.index.get_level_values(name).to_numpy() for name in frame.index.names}
        return cls(frame.to_numpy(copy=True), levels)

    @classmethod
    def of_draws(
        cls, draws: np.ndarray, axes: Mapping[str, Sequence[object]], level: float
    ) -> Estimates:
        """From (draw, ...), with the labels of each later axis."""
        grids = np.meshgrid(*(np.asarray(labels) for labels in axes.values()), indexing="ij")
        labels = {axis: grid.ravel() for axis, grid in zip(axes, grids, strict=True)}
        return cls(summarised(draws.reshape(len(draws), -1), level).T, labels)

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        index = pd.DataFrame(self.labels).set_index(list(self.labels)).index
        return pd.DataFrame(self.values, index, COLUMNS, copy=True)

    def plain(self) -> Estimates:
        """As a file holds it. A label that is neither a number nor a date becomes its text."""
        labels = {
            n: np.array([*map(_text, v)]) if v.dtype == object else v
            for n, v in self.labels.items()
        }
        return replace(self, labels=labels)


def _text(label: object) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def summarised(values: np.ndarray, level: float) -> np.ndarray:
    """The mean, the sd and the ends of an interval, over the first axis."""
    ends = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="hazen")
    return np.array([values.mean(axis=0), values.std(axis=0), *ends])
