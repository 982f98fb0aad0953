"""Each group's estimate of an effect, in the form that a posterior keeps and saves."""

from __future__ import annotations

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

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        index = pd.DataFrame(self.labels).set_index(list(self.labels)).index
        return pd.DataFrame(self.values, index, COLUMNS, copy=True)

    def plain(self) -> Estimates:
        """As a file holds it. A label that is neither a number nor a date becomes its text."""
        labels = {n: v.astype(str) if v.dtype == object else v for n, v in self.labels.items()}
        return replace(self, labels=labels)
