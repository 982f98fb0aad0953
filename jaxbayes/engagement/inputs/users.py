"""The users of a table as arrays, and any slice of them as rows for the integral."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxbayes.engagement.inputs.design import Design, Stated
from jaxbayes.engagement.inputs.statistics import StandIns

Selection = slice | np.ndarray

_CHUNK_VALUES = 131_072


@dataclass(frozen=True, eq=False)
class Users:
    design: Design
    values: list[np.ndarray]  # by column, transformed, NaN where missing
    group: np.ndarray | None  # an index into design.groups, or one past the end if unknown
    stated: dict[str, np.ndarray] = field(default_factory=dict)  # errors and correlations
    covariates: list[np.ndarray] = field(default_factory=list)
    limits: dict[int, np.ndarray] = field(default_factory=dict)  # by column: the side, or 0
    outcome: np.ndarray | None = None  # read only for a sample

    @classmethod
    def standing_in(cls, design: Design, points: StandIns) -> "Users":
        """`points` have the design's origin taken off already, and covariates after the signals."""
        size, group = len(design.columns), points.group if design.groups else None
        centred = replace(design, origin=np.zeros(size))
        return cls(centred, [*points.values[:size]], group, covariates=[*points.values[size:]])

    @classmethod
    def from_arrays(cls, design: Design, arrays: dict[Any, np.ndarray]) -> "Users":
        values, stated, covariates, limits = (
            {key: array for (its_kind, key), array in arrays.items() if its_kind == kind}
            for kind in range(4)
        )
        group, outcome = arrays.get((4, "group")), arrays.get((4, "outcome"))
        return cls(
            design, [*values.values()], group, stated, [*covariates.values()], limits, outcome
        )

    def arrays(self) -> dict[Any, np.ndarray]:
        """All that has an entry for each user."""
        others = {"group": self.group, "outcome": self.outcome}
        kinds: tuple[dict[Any, np.ndarray], ...] = (
            dict(enumerate(self.values)),
            self.stated,
            dict(enumerate(self.covariates)),
            self.limits,
            {name: values for name, values in others.items() if values is not None},
        )
        return {(kind, key): v for kind, named in enumerate(kinds) for key, v in named.items()}

    def __len__(self) -> int:
        return len(self.values[0])

    def chunks(self, rows: np.ndarray | None = None, weight: int = 1) -> Iterator[Selection]:
        """All users, or the given ones, in pieces that fit the cache."""
        step = max(256, _CHUNK_VALUES // (len(self.values) * weight))
        for start in range(0, len(self) if rows is None else len(rows), step):
            yield slice(start, start + step) if rows is None else rows[start : start + step]

    def own_units(self, column: int) -> np.ndarray:
        transform = self.design.transforms.get(self.design.columns[column])
        return self.values[column] if transform is None else transform.undo(self.values[column])

    def standardised(self, rows: Selection) -> np.ndarray:
        """(column, row)"""
        values = np.stack([column[rows] for column in self.values])
        values -= self.design.origin[:, None]
        values /= self.design.unit[:, None]
        return values

    def standardised_covariates(self, rows: Selection) -> list[np.ndarray]:
        moments = zip(self.design.covariates.mean, self.design.covariates.sd, strict=True)
        return [
            (term[rows] - m) / sd for term, (m, sd) in zip(self.covariates, moments, strict=False)
        ]

    def rows(self, rows: Selection) -> dict[str, np.ndarray]:
        """Standardised, with the row on the last axis. Noise that all share has length 1 there."""
        values = self.standardised(rows)
        seen = ~np.isnan(values)
        values[~seen] = 0.0
        found = {"values": values, "seen": seen, **self.known_noise(rows)}
        if self.group is not None:
            found["group"] = self.group[rows]
        if self.covariates:
            found["covariates"] = np.array(self.standardised_covariates(rows))
        if self.limits:
            found["limit"] = np.zeros(values.shape)
            for column, side in self.limits.items():
                found["limit"][column] = side[rows]
            seen &= found["limit"] == 0
        return found

    def known_noise(self, rows: Selection) -> dict[str, np.ndarray]:
        design, known = self.design, self.design.known

        def read(value: Stated) -> np.ndarray:
            return self.stated[value][rows] if isinstance(value, str) else np.array([value])

        errors = [read(known.errors.get(name, 0.0)) for name in design.columns]
        sd = np.stack(np.broadcast_arrays(*errors)) / design.unit[:, None]
        size = len(design.columns)
        matrix = np.zeros((size, size)) if known.matrix is None else np.array(known.matrix)
        matrix /= np.outer(design.unit, design.unit)
        noise = {"variance": sd**2 + matrix.diagonal()[:, None]}
        if known.linked(design.columns):
            linked = design.linked
            width = len(self.values[0][rows]) if self.stated else 1
            covariance = np.repeat(matrix[np.ix_(linked, linked)][..., None], width, axis=-1)
            for first, second, correlation in known.correlations:
                a, b = design.columns.index(first), design.columns.index(second)
                i, j = linked.index(a), linked.index(b)
                covariance[[i, j], [j, i]] += read(correlation) * sd[a] * sd[b]
            noise["covariance"] = covariance
        return noise
