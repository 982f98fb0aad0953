"""Which columns are signals, and why the others are not."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engagement.statistics import pairwise_correlation
from jaxbayes.engagement.transforms import Shape, shape_of
from jaxbayes.engagement.users import read_column
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table

MOST_COLUMNS = 500
FEWEST_ROWS = 5
_SAMPLE_ROWS = 2000
_ID_NAME = re.compile(
    r"(?i:^$|^unnamed: \d+$|^__index_level_\d+__$|(^|[\W_])(id|uuid)$)|[a-z]I[dD]$"
)


@dataclass
class Signals:
    values: dict[str, np.ndarray] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    set_aside: dict[str, str] = field(default_factory=dict)

    @property
    def account(self) -> str:
        """What was set aside, for the end of an error message."""
        aside = ", ".join(f"{name} ({why})" for name, why in self.set_aside.items())
        return f" Set aside: {aside}." if aside else ""

    def require_two(self, table: Table) -> None:
        if len(self.values) < 2:
            raise InputError(
                f"A line needs two columns of numbers, and {table.source} gives "
                f"{listed(self.values) or 'none'}. Name two or more in columns.{self.account}"
            )


def select_signals(table: Table, columns: Any, roles: dict[str, str], named: list[str]) -> Signals:
    """`roles` are columns with another use. A column in `columns` or `named` is never dropped."""
    if len(table) < FEWEST_ROWS:
        raise InputError(
            f"{table.source} has too few rows: {len(table)}. A fit needs at least {FEWEST_ROWS}."
        )
    if columns is None:
        names = [name for name in dict.fromkeys(table.names) if name not in roles]
    else:
        names = named = _asked_for(table, columns, roles)
    if len(names) > MOST_COLUMNS:
        raise InputError(
            f"{table.source} has {len(names):,} columns to fit, and the limit is {MOST_COLUMNS}. "
            "Name the ones that matter in columns."
        )
    signals = Signals()
    for name in names:
        if (reason := _take(table, name, name in named, signals)) is None:
            continue
        if name in named:
            raise InputError(
                f"{table.source}, column {name!r} cannot be fitted: it is {reason}. "
                "Leave it out, or replace it with numbers that vary between users."
            )
        signals.set_aside[name] = reason
    signals.require_two(table)
    return signals


def exact_copies(values: dict[str, np.ndarray], shapes: dict[str, Shape]) -> dict[str, str]:
    """Columns that are an exact linear function of an earlier one, and that one's name.

    The likelihood of such a pair grows without limit as their noise goes to 0.
    """

    def correlation(names: list[str], step: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.stack([(values[n][::step] - shapes[n].mean) / shapes[n].sd for n in names])
        found, count = pairwise_correlation(rows, np.ones(rows.shape[1]))
        return (np.abs(found) > 1 - 1e-13) & (count >= FEWEST_ROWS), found == 0

    names, copies = list(values), dict[str, str]()
    if len(names) < 2:
        return copies
    exact, unknown = correlation(names, 1 + len(values[names[0]]) // _SAMPLE_ROWS)
    for later, earlier in np.argwhere(np.tril(exact | unknown, -1)):
        pair = [names[later], names[earlier]]
        if not copies.keys() & pair and correlation(pair, 1)[0][0, 1]:
            copies[pair[0]] = pair[1]
    return copies


def exact_sum(values: dict[str, np.ndarray], keep: list[str]) -> tuple[str, list[str]] | None:
    """A column that is an exact linear combination of others, and those. It only repeats them."""
    names = list(values)
    step = 1 + len(values[names[0]]) // (20 * _SAMPLE_ROWS)
    rows = np.stack([values[name][::step] for name in names])
    rows = rows[:, ~np.isnan(rows).any(axis=0)]
    if len(names) < 3 or rows.shape[1] < 3 * len(names) or not np.ptp(rows, axis=1).all():
        return None
    variances, axes = np.linalg.eigh(np.corrcoef(rows))
    (involved,) = (np.abs(axes[:, 0]) > 1e-5).nonzero()
    # A total stands alone on its side of the equation.
    signs = np.sign(axes[involved, 0])
    total = names[involved[np.argmin(signs * (np.sign(signs.sum()) or -signs[-1]))]]
    if variances[0] > 1e-13 or total in keep:
        return None
    return total, [names[index] for index in involved if names[index] != total]


def _asked_for(table: Table, columns: Any, roles: dict[str, str]) -> list[str]:
    names = [table.find(name) for name in columns]
    for position, name in enumerate(names):
        if name in roles:
            raise InputError(f"{name!r} is both in columns and {roles[name]}. Leave one out.")
        if name in names[:position]:
            raise InputError(f"columns names {name!r} twice. Name it once.")
    return names


def _take(table: Table, name: str, asked_for: bool, signals: Signals) -> str | None:
    """Add a column to the signals, or give the reason not to."""
    if not asked_for and _ID_NAME.search(name):
        return "an id"
    if not table.holds_numbers(name):
        return "text, not numbers" if asked_for else "text"
    values = read_column(table, name)
    shape = shape_of(values)
    if shape.seen < 3:
        return "nearly empty" if shape.seen else "empty"
    if shape.sd == 0:
        return "constant"
    counts_rows = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if not asked_for and counts_rows and (np.diff(values) == 1).all():
        return "a row number"
    signals.values[name], signals.shapes[name] = values, shape
    return None
