"""How a table becomes the model's input. It is saved with a fit, so new users are read alike."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.engagement.inputs.covariates import Covariates
from jaxbayes.engagement.inputs.transforms import Transform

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


class Limit(NamedTuple):
    column: str
    side: int  # 1 if the true value is below the one given, and -1 if above
    where: Stated  # a column of flags, or the limit itself
    flag: int = 1  # the flag that marks a limit


@dataclass(frozen=True)
class Variant:
    knots: int = 0
    components: int = 1
    outliers: bool = False
    limits: tuple[Limit, ...] = ()
    blocks: tuple[tuple[str, ...], ...] = ()  # of columns that share noise
    covariates: tuple[str, ...] = ()

    @property
    def named(self) -> list[str]:
        """The signal columns that it mentions."""
        return [*(limit.column for limit in self.limits), *(n for b in self.blocks for n in b)]

    @property
    def flags(self) -> list[str]:
        return [limit.where for limit in self.limits if isinstance(limit.where, str)]

    @property
    def pieces(self) -> int:
        return (self.knots + 1) * self.components


class Resampling(NamedTuple):
    """How far a score moves between two observations of a user, by their count of sessions."""

    column: str
    table: np.ndarray  # (count, mean score and sd; class)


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
    variant: Variant = field(default_factory=Variant)
    covariates: Covariates = field(default_factory=Covariates)
    outcome: str | None = None
    usual_errors: dict[str, float] = field(default_factory=dict)  # the rms of each column of errors
    floor: float = 0.0  # the least share of a column's variance that is noise
    pooled: bool = False  # whether the groups borrow from each other
    resampling: Resampling | None = None

    @property
    def inputs(self) -> list[str]:
        """The columns that users are read from."""
        others = *self.known.sources, *self.variant.flags, *self.variant.covariates
        return [*self.columns, *others, *filter(None, [self.group])]

    @property
    def linked(self) -> tuple[int, ...]:
        """The columns whose noise is correlated with another's."""
        sharing = {self.columns.index(name) for block in self.variant.blocks for name in block}
        return tuple(sorted({*self.known.linked(self.columns), *sharing}))

    @property
    def compresses(self) -> bool:
        """Whether means and covariances are all that the likelihood sees of the rows."""
        variant = self.variant
        return not (self.known.sources or variant.limits or variant.outliers or variant.pieces > 1)

    def own_units(self, column: int, standardised: np.ndarray) -> np.ndarray:
        values = self.origin[column] + self.unit[column] * standardised
        transform = self.transforms.get(self.columns[column])
        return values if transform is None else transform.undo(values)
