"""How a table becomes the model's input. It is saved with a fit, so new users are read alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from msgspec import Meta

from jaxbayes.engagement.covariates import Covariates
from jaxbayes.engagement.experiment import Experiment
from jaxbayes.engagement.groups import Label, match_groups
from jaxbayes.engagement.likelihoods import LOGISTIC_SD, Likelihood
from jaxbayes.engagement.partial import Habits
from jaxbayes.engagement.pseudo_rows import PseudoRows
from jaxbayes.engagement.spec import Finite, KnownNoise, Stated, Variant
from jaxbayes.engagement.transforms import ColumnTransform
from jaxbayes.errors import InputError
from jaxbayes.readers.activity import Activity, Window
from jaxbayes.readers.events import EventColumns
from jaxbayes.readers.table import Table, loosely
from jaxbayes.threads import map_on_cores

SAMPLED_USERS = 30_000  # enough to see a misfit far smaller than any that counts

Time = str | float | date | np.datetime64
Selection = slice | np.ndarray

_CHUNK_VALUES = 131_072
_USUAL_COUNT_NOISE = 0.6  # the sd of the log of a count of about 3


@dataclass(frozen=True, eq=False)
class Design:
    columns: tuple[str, ...]
    asked_for: tuple[str, ...]  # as given, before any was set aside; they name a bare array
    id: str | None
    group: str | None
    groups: tuple[Label, ...]
    known: KnownNoise
    transforms: dict[str, ColumnTransform]
    origin: np.ndarray  # the mean and sd of each column after its transform
    unit: np.ndarray
    variant: Variant = field(default_factory=Variant)
    covariates: Covariates = field(default_factory=Covariates)
    outcome: str | None = None
    usual_errors: dict[str, Finite] = field(default_factory=dict)  # the rms of a column of errors
    floor: Annotated[float, Meta(ge=0, le=1)] = 0.0  # the least share of a variance that is noise
    pooled: bool = False  # whether the groups borrow from each other
    likelihoods: dict[str, Likelihood] = field(default_factory=dict)  # with origin 0 and unit 1

    @property
    def kinds(self) -> tuple[str, ...]:
        """Each column's likelihood."""
        own = self.likelihoods
        return tuple(own[name].kind if name in own else "normal" for name in self.columns)

    @property
    def normal(self) -> np.ndarray:
        return np.array(self.kinds) == "normal"

    @property
    def noisy(self) -> np.ndarray:
        """The columns that have a noise of some sd, which yes/no columns and counts do not."""
        return np.isin(self.kinds, ("normal", "amount"))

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
        by_row = self.known.sources or self.likelihoods or variant.limits or variant.outliers
        return not (by_row or variant.pieces > 1)

    def expected(self, heights: np.ndarray) -> np.ndarray:
        """From the line's heights by column to standardised cells: chances, and mean counts."""
        if not self.likelihoods:
            return heights
        own = [self.likelihoods.get(name) for name in self.columns]
        return np.array(
            [h if its is None else its.expected(h) for its, h in zip(own, heights, strict=True)]
        )

    def strengths(self, loading: np.ndarray) -> np.ndarray:
        """Loadings, with the column last, on roughly the one scale of a correlation."""
        noise = np.where(np.array(self.kinds) == "binary", LOGISTIC_SD, _USUAL_COUNT_NOISE)
        return np.where(self.noisy, loading, loading / np.hypot(loading, noise))

    def own_units(self, column: int, standardised: np.ndarray) -> np.ndarray:
        values = self.origin[column] + self.unit[column] * standardised
        transform = self.transforms.get(self.columns[column])
        return values if transform is None else transform.undo(values)


@dataclass(frozen=True)
class EventPlan:
    """How an event log becomes a table of users."""

    columns: EventColumns
    window: Window
    open_ended: bool  # whether the window moves on with the log
    variances: tuple[Annotated[float, Meta(gt=0, le=1e308)], ...] = ()  # of a score, by class
    habits: Habits | None = None  # to score users who were seen for part of the window
    experiment: Experiment | None = None  # for groups within a trend

    @property
    def label(self) -> str | None:
        """The name of the column of groups."""
        if self.window.trend:
            return "period"
        return "cohort" if self.window.cohort else self.columns.group

    def table(self, source: str, user: str, rows: Activity) -> Table:
        labels = ({self.label: rows.labels} if self.label else {}) | rows.about
        user = "id" if loosely(user) in {*map(loosely, labels), *rows.signals} else user
        return Table.of(
            f"the users of {source}", pa.table({user: rows.ids, **labels, **rows.signals})
        )


@dataclass(frozen=True, eq=False)
class Users:
    """The users of a table as arrays. `rows` gives a slice of them as the integral takes it."""

    design: Design
    values: list[np.ndarray]  # by column, transformed, NaN where missing
    group: np.ndarray | None  # an index into design.groups, or one past the end if unknown
    stated: dict[str, np.ndarray] = field(default_factory=dict)  # errors and correlations
    covariates: list[np.ndarray] = field(default_factory=list)
    limits: dict[int, np.ndarray] = field(default_factory=dict)  # by column: the side, or 0
    outcome: np.ndarray | None = None  # read only for a sample

    @classmethod
    def from_pseudo_rows(cls, design: Design, points: PseudoRows) -> Self:
        """`points` have the design's origin taken off already, and covariates after the signals."""
        size, group = len(design.columns), points.group if design.groups else None
        centred = replace(design, origin=np.zeros(size))
        return cls(centred, [*points.values[:size]], group, covariates=[*points.values[size:]])

    @classmethod
    def from_arrays(cls, design: Design, arrays: dict[Any, np.ndarray]) -> Self:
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

    def own_units(self, column: int, rows: Selection = slice(None)) -> np.ndarray:
        values = self.values[column][rows]
        transform = self.design.transforms.get(self.design.columns[column])
        return values if transform is None else transform.undo(values)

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
        """Standardised, with the row on the last axis. Constant noise has length 1 there."""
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


def transformed(table: Table, name: str, transform: ColumnTransform | None) -> np.ndarray:
    values = table.numbers(name)
    if transform is None:
        return values
    if transform.kind == "log1p":
        _refuse(table, name, values, values < 0, "is negative. Use transform='rank', not 'log1p'")
    return transform(values)


def as_cells(
    values: np.ndarray, likelihood: Likelihood, transform: ColumnTransform | None
) -> np.ndarray:
    """A column's values, as its own likelihood takes them."""
    if transform is not None:
        return transform(values)
    return np.minimum(values, likelihood.most) if likelihood.kind == "count" else values


def _read_with_likelihood(table: Table, name: str, design: Design) -> np.ndarray:
    values, remedy = table.numbers(name), "or fit with likelihoods='normal'"
    likelihood, transform = design.likelihoods[name], design.transforms.get(name)
    if likelihood.kind == "binary":
        no, yes = (0, 1) if transform is None else transform.knots[0]
        wrong = np.abs((values - no) * (values - yes)) > 0
        _refuse(table, name, values, wrong, f"is not yes or no. Give {yes:g} or {no:g}, {remedy}")
    elif likelihood.kind == "count":
        _refuse(table, name, values, values < 0, f"is not a count. Give 0 or more, {remedy}")
    return as_cells(values, likelihood, transform)


def read_users(
    table: Table, design: Design, read: Users | None = None, without: str | None = None
) -> Users:
    """`read` holds the signals and groups, if known. The column `without` counts as blank."""

    def signal(name: str) -> np.ndarray:
        if name == without:
            return np.full(len(table), np.nan)
        if name in design.likelihoods:
            return _read_with_likelihood(table, name, design)
        return transformed(table, name, design.transforms.get(name))

    if read is not None:
        values, group = list(read.values), read.group
    else:
        values = map_on_cores(signal, design.columns)
        group = None if design.group is None else match_groups(table, design.group, design.groups)
    limits = _read_limits(table, design, values)
    stated = _read_errors(table, design, values, limits) if design.known.sources else {}
    return Users(design, values, group, stated, design.covariates.read(table), limits)


def with_outcome(users: Users, table: Table) -> Users:
    name = users.design.outcome
    usable = name is not None and table.has(name) and table.holds_numbers(name)
    return replace(users, outcome=table.numbers(name)) if name and usable else users


def _read_limits(table: Table, design: Design, values: list[np.ndarray]) -> dict[int, np.ndarray]:
    """Values beyond a limit given as a number are moved to it."""
    limits, count = dict[int, np.ndarray](), np.zeros(len(table), np.int8)
    for name, side, where, flag in design.variant.limits:
        column = design.columns.index(name)
        if isinstance(where, float):
            beyond = side * values[column] <= side * where
            values[column] = np.where(beyond, where, values[column])
        elif (beyond := ~np.isnan(values[column])).any():
            flags = table.numbers(where)
            _refuse(
                table,
                where,
                flags,
                (flags * (1 - flags) != 0) & (flags == flags),
                "is no flag. Give 1 or 0, true or false",
            )
            beyond &= flags == flag
        limits[column] = limits.get(column, 0) + side * beyond.astype(np.int8)
        count = count + beyond
    if (count > 1).any():
        raise InputError(
            f"{table.place(None, int((count > 1).argmax()))} has two limits, which cannot be "
            "combined exactly. Blank all but one limited cell in each row."
        )
    return limits


def _read_errors(
    table: Table, design: Design, values: list[np.ndarray], limits: dict[int, np.ndarray]
) -> dict[str, np.ndarray]:
    """They are checked wherever they are needed. A limit may have none."""
    seen = {name: ~np.isnan(v) for name, v in zip(design.columns, values, strict=True)}
    plain = {name: seen[name] & (limits.get(i, 0) == 0) for i, name in enumerate(design.columns)}
    stated = {source: np.full(len(table), np.nan) for source in design.known.sources}
    uses = [((name,), source) for name, source in design.known.errors.items()]
    for names, source in [*uses, *(((a, b), source) for a, b, source in design.known.correlations)]:
        needed = np.all([plain[name] for name in names], axis=0)
        if isinstance(source, str) and (needed.any() or table.has(source)):
            given = stated[source] = table.numbers(source)
            wrong = given < 0 if len(names) == 1 else np.abs(given) > 1
            problem = f"cannot be the error of {names[0]!r}. Give an sd of 0 or more, or blank both"
            problem = problem if len(names) == 1 else "is no correlation. Give one from -1 to 1"
            bad = (wrong & np.all([seen[name] for name in names], axis=0)) | (
                np.isnan(given) & needed
            )
            _refuse(table, source, given, bad, problem)
        if isinstance(source, str) and limits:
            limited = np.isnan(stated[source]) & seen[names[0]] & ~plain[names[0]]
            stated[source] = np.where(limited, 0.0, stated[source])
    usual = design.usual_errors  # for a cell that is to be predicted; other blanks play no part
    return {
        n: np.nan_to_num(v, nan=usual.get(n, 0.0)) if np.isnan(v).any() else v
        for n, v in stated.items()
    }


def _refuse(table: Table, name: str, values: np.ndarray, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        cell = "a blank" if np.isnan(values[row]) else f"{values[row]:g}"
        raise InputError(f"{table.place(name, row)}: {cell} {problem}.")
