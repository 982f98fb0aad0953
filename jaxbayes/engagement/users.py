"""The users of a table as arrays, and any slice of them as rows for the integral."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxbayes.engagement.design import Design, Stated
from jaxbayes.engagement.groups import match_groups
from jaxbayes.engagement.integral import Line, standard_form
from jaxbayes.engagement.statistics import StandIns
from jaxbayes.engagement.transforms import Transform
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table
from jaxbayes.threads import map_on_cores

Selection = slice | np.ndarray

_NEARLY_NOISELESS = 1e-8  # as a share of the column's variance
_CHUNK_VALUES = 131_072


@dataclass(frozen=True, eq=False)
class Users:
    design: Design
    values: list[np.ndarray]  # by column, transformed, NaN where missing
    group: np.ndarray | None  # an index into design.groups, or one past the end if unknown
    stated: dict[str, np.ndarray]  # the columns of errors and correlations

    @classmethod
    def standing_in(cls, design: Design, points: StandIns) -> "Users":
        """`points` have the design's origin taken off already."""
        centred = replace(design, origin=np.zeros(len(design.columns)))
        return cls(centred, list(points.values), points.group if design.groups else None, {})

    def __len__(self) -> int:
        return len(self.values[0])

    def chunks(self, rows: np.ndarray | None = None) -> Iterator[Selection]:
        """All users, or the given ones, in pieces that fit the cache."""
        step = max(256, _CHUNK_VALUES // len(self.values))
        for start in range(0, len(self) if rows is None else len(rows), step):
            yield slice(start, start + step) if rows is None else rows[start : start + step]

    def standardised(self, rows: Selection) -> np.ndarray:
        """(column, row)"""
        values = np.stack([column[rows] for column in self.values])
        values -= self.design.origin[:, None]
        values /= self.design.unit[:, None]
        return values

    def rows(self, rows: Selection) -> dict[str, np.ndarray]:
        """Standardised, with the row on the last axis. Noise that all share has length 1 there."""
        values = self.standardised(rows)
        seen = ~np.isnan(values)
        values[~seen] = 0.0
        group = {} if self.group is None else {"group": self.group[rows]}
        return {"values": values, "seen": seen, **group, **self.known_noise(rows)}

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
        if linked := known.linked(design.columns):
            width = len(self.values[0][rows]) if self.stated else 1
            covariance = np.repeat(matrix[np.ix_(linked, linked)][..., None], width, axis=-1)
            for first, second, correlation in known.correlations:
                a, b = design.columns.index(first), design.columns.index(second)
                i, j = linked.index(a), linked.index(b)
                covariance[[i, j], [j, i]] += read(correlation) * sd[a] * sd[b]
            noise["covariance"] = covariance
        return noise


def transformed(table: Table, name: str, transform: Transform | None) -> np.ndarray:
    values = table.numbers(name)
    if transform is None:
        return values
    if transform.kind == "log1p":
        _refuse(table, name, values, values < 0, "is negative. Use transform='rank', not 'log1p'")
    return transform(values)


def read_users(table: Table, design: Design, read: Users | None = None) -> Users:
    """Checks stated errors wherever they are needed. `read` holds signals and groups, if known."""
    if read is not None:
        values, group = read.values, read.group
    else:
        transforms = design.transforms
        values = map_on_cores(lambda n: transformed(table, n, transforms.get(n)), design.columns)
        group = None if design.group is None else match_groups(table, design.group, design.groups)
    seen = {
        n: ~np.isnan(v) for n, v in zip(design.columns, values, strict=True) if design.known.sources
    }
    stated = {source: table.numbers(source) for source in design.known.sources}
    for name, source in design.known.errors.items():
        if isinstance(source, str):
            bad = ~(stated[source] >= 0) & seen[name]
            problem = f"cannot be the error of {name!r}. Give an sd of 0 or more, or blank both"
            _refuse(table, source, stated[source], bad, problem)
    for first, second, source in design.known.correlations:
        if isinstance(source, str):
            bad = ~(np.abs(stated[source]) <= 1) & seen[first] & seen[second]
            _refuse(table, source, stated[source], bad, "is no correlation. Give one from -1 to 1")
    filled = {n: np.nan_to_num(v) if np.isnan(v).any() else v for n, v in stated.items()}
    return Users(design, values, group, filled)


def needs_pivot(table: Table, users: Users, scattered: np.ndarray) -> bool:
    """Whether a cell can be nearly noiseless. Refuses a row whose density does not exist."""
    design = users.design
    linked = design.known.linked(design.columns)
    if not users.stated and not linked and np.count_nonzero(~scattered) < 2:
        return bool(users.known_noise(slice(0))["variance"].min() < _NEARLY_NOISELESS)
    zero = np.zeros((len(scattered), 1))
    least = np.inf
    for chunk in users.chunks():
        assert isinstance(chunk, slice)
        rows = users.rows(chunk)
        known = standard_form(Line(zero, zero, zero), rows, linked)[2]
        least = min(least, known.min())
        if known.min() > _NEARLY_NOISELESS:
            continue
        rounding = 1e-12 * rows["variance"].max(axis=0) if linked else 0.0
        if (impossible := (known < -rounding).any(axis=0)).any():
            raise InputError(
                f"{table.place(None, chunk.start + int(impossible.argmax()))}: the error "
                "correlations contradict each other. They must form a valid correlation matrix."
            )
        total = standard_form(Line(zero, zero, scattered[:, None] * 1.0), rows, linked)[2]
        if (singular := (total <= rounding).sum(axis=0) > 1).any():
            raise InputError(
                f"{table.place(None, chunk.start + int(singular.argmax()))}: two columns have no "
                "noise at all, so the line would have to pass exactly through the row. Give them "
                "errors above 0, or name one of them in noise= so that it has scatter."
            )
    return bool(least < _NEARLY_NOISELESS)


def _refuse(table: Table, name: str, values: np.ndarray, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        cell = "a blank" if np.isnan(values[row]) else f"{values[row]:g}"
        raise InputError(f"{table.place(name, row)}: {cell} {problem}.")
