"""How a table becomes the model's input. It is saved with a fit, so new users are read alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbayes.engagement.transforms import Transform

Stated = str | float  # a column's name, or one number for all rows


@dataclass(frozen=True)
class KnownNoise:
    errors: dict[str, Stated]
    correlations: list[tuple[str, str, Stated]]
    matrix: list[list[float]] | None

    @property
    def sources(self) -> list[str]:
        """The columns that hold errors or correlations."""
        stated = [*self.errors.values(), *(value for _, _, value in self.correlations)]
        return [value for value in stated if isinstance(value, str)]

    def linked(self, columns: tuple[str, ...]) -> tuple[int, ...]:
        """The columns whose known noise is correlated with another's."""
        linked = {columns.index(name) for *pair, _ in self.correlations for name in pair}
        if self.matrix is not None:
            linked |= set(np.nonzero(self.matrix - np.diag(np.diag(self.matrix)))[0].tolist())
        return tuple(sorted(linked))


@dataclass(frozen=True, eq=False)
class Design:
    columns: tuple[str, ...]
    asked_for: tuple[str, ...]  # as given, before any was set aside; they name a bare array
    id: str | None
    group: str | None
    groups: tuple[Any, ...]
    known: KnownNoise
    transforms: dict[str, Transform]
    origin: np.ndarray  # the mean and sd of each column after its transform
    unit: np.ndarray

    @property
    def inputs(self) -> list[str]:
        """The columns that users are read from."""
        return [*self.columns, *self.known.sources, *filter(None, [self.group])]
