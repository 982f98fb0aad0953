"""Which columns are signals, and why the others are not."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxbayes.checks import listed
from jaxbayes.engagement.spec import Column, Spec
from jaxbayes.engagement.survey import Survey, named_like_a_count, named_like_an_id
from jaxbayes.engagement.transforms import ColumnTransform, Moments, moments_of
from jaxbayes.errors import InputError
from jaxbayes.readers.sources import Source
from jaxbayes.readers.table import Table
from jaxbayes.threads import map_on_cores

MOST_COLUMNS = 500
FEWEST_ROWS = 5

_SAMPLE_ROWS = 2000
_INDEX_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__", re.IGNORECASE)
_CODE_NAME = re.compile(
    r"(.*[\W_])?((zip|post|postal)[\W_]?code|zip|phone[\W_]?(number|no)|latitude|longitude)",
    re.IGNORECASE,
)
_TIME_NAME = re.compile(r"date|stamp|epoch|(^|[\W_])(at|on|ts|dt|time|day|month|year|cohort)$")
_SECONDS = 6e8, 2.3e9  # since 1970: from 1989 to 2042
_ID_IF_DISTINCT = re.compile(
    r"(id|key|code|number|num|no|nr|index|user|customer|client|account|member|visitor|person)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Candidates:
    """What the names and the first rows say."""

    reasons: dict[str, str | None]  # for each column, why it is no signal
    named: list[str]  # by an option, and so never dropped
    unsure: list[str]  # blank so far

    @property
    def names(self) -> list[str]:
        return [name for name, reason in self.reasons.items() if reason is None]


@dataclass(frozen=True)
class Signals:
    values: dict[str, np.ndarray]  # of the survey's sample
    moments: dict[str, Moments]
    set_aside: dict[str, str]  # column: reason

    def without(self, name: str, reason: str) -> Self:
        values = {other: column for other, column in self.values.items() if other != name}
        return replace(self, values=values, set_aside=self.set_aside | {name: reason})

    def transformed(self, transforms: dict[str, ColumnTransform]) -> Self:
        found = map_on_cores(lambda name: transforms[name](self.values[name]), transforms)
        values = dict(zip(transforms, found, strict=True))
        moments = dict(zip(transforms, map_on_cores(moments_of, found), strict=True))
        return replace(self, values=self.values | values, moments=self.moments | moments)

    @property
    def account(self) -> str:
        """What was set aside, for the end of an error message."""
        aside = ", ".join(f"{name} ({why})" for name, why in self.set_aside.items())
        return f" Set aside: {aside}." if aside else ""

    def require_two(self, table: Table, fewest: int = 2) -> None:
        """One is enough where there is no line to fit."""
        if fewest < 2 and not self.values:
            raise InputError(f"{table.source} has no column of numbers to compare.{self.account}")
        if len(self.values) < fewest:
            raise InputError(
                f"A line needs two columns of numbers, and {table.source} gives "
                f"{listed(self.values) or 'none'}. Name two or more in columns, or compare groups "
                f"in a single one with compare_columns.{self.account}"
            )


def candidate_signals(source: Source, spec: Spec, fewest: int = 2) -> Candidates:
    table, columns, roles, named = source.head, spec.columns, spec.roles, spec.named
    if len(table) < FEWEST_ROWS and not source.streamed:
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
    reasons = {name: _ruled_out(table, name, name in named) for name in names}
    aside = {name: reason for name, reason in reasons.items() if reason}
    _refuse_named(table, aside, named)
    if len(aside) == len(names):
        Signals({}, {}, aside).require_two(table, fewest)
    unnamed = [name for name in names if name not in aside and name not in named]
    return Candidates(reasons, named, [n for n in unnamed if source.streamed and table.is_blank(n)])


def usable_signals(
    table: Table, candidates: Candidates, survey: Survey, fewest: int = 2
) -> Signals:
    set_aside = {}
    for name, reason in candidates.reasons.items():
        reason = reason or ("text" if name in survey.text else None)
        if reason := reason or _useless(survey.moments[name], name in candidates.named):
            set_aside[name] = reason
    values = {n: survey.sample.columns[n] for n in candidates.names if n not in set_aside}
    signals = Signals(values, survey.moments, set_aside)
    _refuse_named(table, signals.set_aside, candidates.named)
    signals.require_two(table, fewest)
    return signals


def _asked_for(table: Table, columns: list[Column], roles: dict[str, str]) -> list[str]:
    names = [table.find(name) for name in columns]
    for position, name in enumerate(names):
        if name in roles:
            raise InputError(f"{name!r} is both in columns and {roles[name]}. Leave one out.")
        if name in names[:position]:
            raise InputError(f"columns names {name!r} twice. Name it once.")
    return names


def _refuse_named(table: Table, set_aside: dict[str, str], named: list[str]) -> None:
    for name, reason in set_aside.items():
        if name in named:
            raise InputError(
                f"{table.source}, column {name!r} cannot be fitted: it is {reason}. "
                "Leave it out, or replace it with numbers that vary between users."
            )


def _ruled_out(table: Table, name: str, asked_for: bool) -> str | None:
    by_name = not asked_for and not named_like_a_count(name)
    if by_name and (named_like_an_id(name) or _INDEX_NAME.fullmatch(name)):
        return "an id"
    if not table.holds_numbers(name):
        return "text, not numbers" if asked_for else "text"
    if not by_name:
        return None
    if _CODE_NAME.fullmatch(name):
        return "an address or a phone number"
    some = table.numbers(name)[:: 1 + len(table) // _SAMPLE_ROWS]
    whole = (some % 1 == 0).all()
    if _ID_IF_DISTINCT.search(name) and whole and len(np.unique(some)) == len(some) >= 20:
        return "an id"
    return "a date or time" if _holds_times(name, some[some > 0]) else None


def _holds_times(name: str, values: np.ndarray) -> bool:
    """Whether numbers are points in time. Zeros, which stand for never, are not passed."""
    if len(values) < 3:
        return False
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    named = bool(_TIME_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
    whole = (values % 1 == 0).all()

    def within(first: float, last: float) -> bool:
        return bool(first <= low and high <= last)

    for unit in 1, 1e3, 1e6, 1e9:
        if within(*np.multiply(_SECONDS, unit)):
            return named or bool(whole and high - low > 86_400 * unit)
    for unit in 1, 1e6:  # 20240131, or that and the time of day
        if whole and within(19000101 * unit, 21000101 * unit):
            month, day = values // unit // 100 % 100, values // unit % 100
            return bool(np.mean((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)) > 0.98)
    # Years, days since 1970, a spreadsheet's days, and months as 202401.
    spans = (1900, 2100), (10_000, 25_000), (30_000, 55_000), (190001, 210012)
    return named and any(within(*span) for span in spans)


def _useless(moments: Moments, asked_for: bool) -> str | None:
    if moments.seen < 3:
        return "nearly empty" if moments.seen else "empty"
    if moments.sd == 0:
        return "constant"
    counts_rows = moments.low in (0, 1) and moments.high - moments.low == moments.seen - 1
    evenly = math.isclose(moments.sd**2, (moments.seen**2 - 1) / 12)
    return "a row number" if counts_rows and evenly and not asked_for else None
